//! Categorical encoding: turns the values of text or integer columns into the codes of vocabularies.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::DataType;
use serde::{Deserialize, Serialize};

use super::declare::by_leaf;
use crate::column::{ColumnPath, FieldIndex, Names, all_paths, innermost, prune};
use crate::dataset::Dataset;
use crate::dataset::description::listed;
use crate::dataset::exec::{Conversion, Conversions};
use crate::dataset::fit::Fitted;
use crate::dataset::info::{DatasetInfo, into_paths};
use crate::dataset::nested::{ReplaceDepth, leaf_paths, retyped};
use crate::dataset::vocabulary::{Coding, Vocabulary};
use crate::error::{Result, bail, error};
use crate::meaning::Meaning;
use crate::source::check;

/// Each vocabulary, with the columns that share it.
///
/// A vocabulary that lists every value counts the values of the second input. A fitted one counts those of the last.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Encode(pub Vec<(Vec<Names>, Vocabulary)>);

impl Dataset {
    /// Encodes categorical columns of text or integers as `int64` codes, each with its own vocabulary. A path may
    /// contain `*`.
    ///
    /// An automatic vocabulary is fitted on the training set, whether it comes before or after the split. But one that
    /// has no code for unknown values lists every value if it comes before the split.
    ///
    /// ```
    /// let rare = sheaf::Vocabulary::auto().reserved(1).unknown(0).min_count(5);
    /// let data = sheaf::Dataset::open("data/reviews.parquet")?.encode(["user.country"], &rare)?;
    /// let (train, test) = data.split(0.2, 0)?;
    /// assert_eq!(train.vocabulary()?, test.vocabulary()?);
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn encode(
        &self,
        columns: impl IntoIterator<Item = impl Into<ColumnPath>>,
        vocabulary: &Vocabulary,
    ) -> Result<Self> {
        let (data, node) = self.resolve_encode(columns, vocabulary)?;
        data.encoded(node, &data)
    }

    /// As [`Self::encode`], with one vocabulary for all the columns, as a candidate item and a history of items need.
    pub fn encode_shared(
        &self,
        columns: impl IntoIterator<Item = impl Into<ColumnPath>>,
        vocabulary: &Vocabulary,
    ) -> Result<Self> {
        let (data, node) = self.resolve_encode(columns, vocabulary)?;
        let paths: Vec<Names> = node.0.into_iter().flat_map(|(paths, _)| paths).collect();
        data.encoded(Encode(Vec::from_iter((!paths.is_empty()).then(|| (paths, vocabulary.clone())))), &data)
    }

    fn resolve_encode(
        &self,
        columns: impl IntoIterator<Item = impl Into<ColumnPath>>,
        vocabulary: &Vocabulary,
    ) -> Result<(Self, Encode)> {
        let vocabulary = vocabulary.clone().of_dataset(false);
        let entries: Vec<_> = into_paths(columns).into_iter().map(|path| (path, vocabulary.clone())).collect();
        if entries.is_empty() {
            bail!(Value, "encode needs at least one column");
        }
        self.resolve_vocabularies(&entries, "encode")
    }

    /// Returns the dataset, with the leaves that must be text read as text, and the node for the leaves in `entries`.
    pub(in crate::dataset) fn resolve_vocabularies(
        &self,
        entries: &[(ColumnPath, Vocabulary)],
        option: &str,
    ) -> Result<(Self, Encode)> {
        let fields = self.info().schema.fields();
        let index = FieldIndex::new(fields);
        let field = |path: &Names| index.field_at(path).expect("the path is resolved");
        let leaf = |path: &Names| innermost(field(path).data_type());
        let is_readable = |path: &Names| check(&vec![field(path).clone()].into(), "").is_ok();
        // Another dataset's vocabularies apply to rows that lack some of its columns, such as the label.
        let known = all_paths(fields);
        let mut entries = entries.to_vec();
        entries.retain(|(path, vocabulary)| !vocabulary.is_of_dataset() || path.expand(&known, option).is_ok());
        let has_words = |path: &Names| leaf(path).is_string() || leaf(path).is_integer() || !is_readable(path);
        let mut named = entries.iter().filter_map(|(path, _)| path.find(&known));
        if let Some(path) = named.find(|path| has_float_or_time_intervals(leaf(path))) {
            let error = error!(
                Type,
                "{option} cannot take intervals, as pandas.cut makes; name them first, with \
                 pandas.cut(...).cat.rename_categories(str), or pass labels=False to pandas.cut for their numbers"
            );
            return Err(error.in_column(path.join(".")));
        }
        let mut node = Encode::default();
        let mut as_text = Vec::new();
        for (path, vocabulary) in by_leaf(&entries, fields, option, has_words)? {
            // The column is already encoded with this vocabulary.
            if let Some(coding) = self.info().coding(&path)
                && vocabulary.values().is_some()
                && coding.vocabulary()? == vocabulary
            {
                continue;
            }
            if !is_readable(&path) || (vocabulary.is_for_text() && !leaf(&path).is_string()) {
                as_text.push(path.clone());
            }
            node.0.push((vec![path], vocabulary.clone()));
        }
        Ok((self.reading_as_text(&as_text)?, node))
    }

    /// Applies `node`, whose vocabularies count the values of `counted`.
    pub(in crate::dataset) fn encoded(&self, node: Encode, counted: &Self) -> Result<Self> {
        match node.0.iter().any(|(_, vocabulary)| vocabulary.values().is_none()) {
            _ if node.0.is_empty() => Ok(self.clone()),
            true => Self::new(node, vec![self.clone(), counted.training(Fitted::Codes)?]),
            false => self.then(node),
        }
    }
}

/// pandas stores intervals as their two ends. Integer ends can be encoded, like the fields of any struct.
fn has_float_or_time_intervals(data_type: &DataType) -> bool {
    let DataType::Struct(ends) = data_type else { return false };
    ends.iter().map(|end| end.name().as_str()).eq(["left", "right"])
        && ends.iter().all(|end| end.data_type().is_floating() || end.data_type().is_temporal())
}

impl Encode {
    pub fn paths(&self) -> impl Iterator<Item = &Names> {
        self.0.iter().flat_map(|(paths, _)| paths)
    }

    /// The columns whose codes depend on which rows are trained on.
    pub fn fitted_paths(&self) -> impl Iterator<Item = &Names> {
        self.0.iter().filter(|(_, vocabulary)| vocabulary.is_fitted()).flat_map(|(paths, _)| paths)
    }

    pub(in crate::dataset) fn describe(&self) -> String {
        format!("encode({})", listed(&Vec::from_iter(self.paths().cloned())))
    }

    pub(in crate::dataset) fn bind(&self, inputs: &[Dataset]) -> Result<(DatasetInfo, Arc<Conversions>)> {
        let data = &inputs[0];
        let mut codings: Vec<(Names, Arc<Coding>)> = Vec::new();
        data.check_has(self.paths(), "encode")?;
        let counted_by = |is_fitted: bool| if is_fitted { inputs.last() } else { inputs.get(1) }.unwrap_or(data);
        for is_fitted in [false, true] {
            let own = self.0.iter().filter(|(_, vocabulary)| vocabulary.is_fitted() == is_fitted);
            let paths: Vec<Names> = own.flat_map(|(paths, _)| paths).cloned().collect();
            counted_by(is_fitted).check_has(&paths, "the vocabulary of the training set")?;
            for of in [data, counted_by(is_fitted)] {
                check(prune(&of.info().schema, &paths).fields(), "")?;
            }
        }
        let [coded, listed, fitted] =
            [data, counted_by(false), counted_by(true)].map(|of| FieldIndex::new(of.info().schema.fields()));
        for (paths, vocabulary) in &self.0 {
            let fields = [&coded, if vocabulary.is_fitted() { &fitted } else { &listed }];
            let coding = Arc::new(Coding::new(vocabulary.clone(), fields, counted_by(vocabulary.is_fitted()), paths)?);
            codings.extend(paths.iter().map(|path| (path.clone(), coding.clone())));
        }
        let convert = |(path, coding): (Names, Arc<Coding>)| Conversion {
            path,
            field: Box::new(|field| Ok(retyped(field, DataType::Int64))),
            values: Box::new(move |values| coding.vocabulary()?.codes(values)),
            meaning: Meaning::default(),
        };
        let columns = codings.iter().cloned().map(convert).collect();
        let all = codings.clone();
        let (mut info, conversions) =
            Conversions::bind(data.info(), ReplaceDepth::Values, columns, move |wanted, _| {
                Coding::find_all(wanted.iter().map(|&at| &all[at].1))
            })?;
        info.vocabularies.extend(codings);
        let positions: HashMap<Names, usize> = leaf_paths(info.schema.fields()).into_iter().zip(0..).collect();
        info.vocabularies.sort_by_key(|(path, _)| positions.get(path));
        Ok((info, conversions.taking_dictionaries()))
    }
}
