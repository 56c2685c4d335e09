//! Turns a column of text, or a pair of them, into ids.

use std::sync::Arc;

use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, Int32Array, ListArray, RecordBatch};
use arrow_schema::{DataType, Field, FieldRef, Fields, Schema};
use serde::{Deserialize, Serialize};

use super::BoundStep;
use super::kept::Remark;
use crate::column::{ColumnPath, Names, all_paths};
use crate::dataset::description::{listed, spelled};
use crate::dataset::nested::{column, lifted_at};
use crate::dataset::outline::Outline;
use crate::dataset::{Dataset, Step};
use crate::error::{Result, bail, error};
use crate::meaning::{IGNORED_LABEL, Meaning, Role};
use crate::source::is_json_text;
use crate::text::{Append, EncodedTexts, TextEncoder, TextKind, TextOptions, Tokenizer};
use crate::type_name::type_name;

/// The bytes of ids for each byte of text, at about three bytes a token. Streamed orders depend on it.
pub(super) const GROWTH: f64 = 4.0 / 3.0;
const TYPE_IDS: &str = "token_type_ids";

/// The options of [`Dataset::tokenize`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[must_use]
pub struct Tokenize {
    columns: Vec<ColumnPath>,
    tokenizer: Tokenizer,
    into: String,
    #[serde(flatten)]
    options: TextOptions,
}

impl Tokenize {
    /// Tokenises the text in `column`.
    pub fn new(column: impl Into<ColumnPath>, tokenizer: &Tokenizer) -> Self {
        let options = TextOptions::default();
        Self { columns: vec![column.into()], tokenizer: tokenizer.clone(), into: "input_ids".into(), options }
    }

    /// Tokenises two texts as one row, with `token_type_ids` if the tokenizer gives them.
    pub fn pair(first: impl Into<ColumnPath>, second: impl Into<ColumnPath>, tokenizer: &Tokenizer) -> Self {
        let mut pair = Self::new(first, tokenizer);
        pair.columns.push(second.into());
        pair
    }

    /// The name of the ids, by default `input_ids`.
    pub fn into_column(mut self, name: impl Into<String>) -> Self {
        self.into = name.into();
        self
    }

    /// Cuts the text so that a row, with all that is added to it, has at most this many ids.
    pub fn max_length(mut self, length: usize) -> Self {
        self.options.max_length = Some(length);
        self
    }

    /// Whether the tokenizer puts its special tokens around the text, which it does by default.
    pub fn special_tokens(mut self, adds: bool) -> Self {
        self.options.special_tokens = adds;
        self
    }

    /// Puts this id after each text.
    pub fn append(mut self, id: u32) -> Self {
        self.options.append = Some(Append::Id(id));
        self
    }

    /// Puts this token after each text. `"eos"` stands for the tokenizer's end token.
    pub fn append_token(mut self, token: &str) -> Self {
        self.options.append = Some(if token == "eos" { Append::Eos } else { Append::Token(token.into()) });
        self
    }

    /// Says that the texts need no end token, which a causal pack otherwise asks for.
    pub fn append_nothing(mut self) -> Self {
        self.options.append = Some(Append::Nothing);
        self
    }

    pub(in crate::dataset) fn describe(&self) -> String {
        format!("tokenize({})", listed(&Vec::from_iter(self.columns.iter().map(|path| vec![path.to_string()]))))
    }

    pub(crate) fn columns(&self) -> &[ColumnPath] {
        &self.columns
    }

    pub(in crate::dataset) fn bind(&self, inputs: &[Dataset]) -> Result<(Outline, Arc<BoundStep>)> {
        let fields = inputs[0].outline().schema.fields();
        let is_pair = match self.columns.len() {
            count @ (1 | 2) => count == 2,
            count => bail!(Value, "tokenize takes one column or a pair, and has {count}"),
        };
        if is_pair && self.into == TYPE_IDS {
            bail!(Value, "into='{TYPE_IDS}' is the name of a pair's other column");
        }
        let columns = self.columns.iter().map(|path| column_of_text(fields, path)).collect::<Result<Vec<_>>>()?;
        let kind = TextKind { is_pair, is_target: self.into == "labels" };
        let encoder = TextEncoder::new(&self.tokenizer, &self.options, kind)?;
        let role = if encoder.is_unended { Role::UnendedIds } else { Role::Ids };
        let mut made = vec![match self.into.as_str() {
            "labels" => labels_field(Role::TargetLabels),
            name => {
                let ids = ids_field(name, Some(role), encoder.padding_id.map(i64::from));
                Meaning { tokens: Some(self.tokenizer.token_ids()?), ..Meaning::of(&ids) }.given_to(ids)
            }
        }];
        if encoder.gives_type_ids {
            made.push(ids_field(TYPE_IDS, None, None));
        }
        refuse_overwriting(fields, &columns, &made, "give tokenize another name with into=, or ")?;
        let remarks = vec![cut_rows(&columns[0], self.options.max_length)];
        let step = Tokenizing { columns, into: self.into.clone(), made, encoder };
        inputs[0].bind_step(Arc::new(step), |bound| bound.remarks = remarks)
    }
}

impl Dataset {
    /// Replaces text by the ids that Hugging Face's `tokenizers` gives, as lists of `int32`.
    ///
    /// ```
    /// use sheaf::{Dataset, Tokenize, Tokenizer};
    ///
    /// let tokenizer = Tokenizer::open("data/tokenizer")?;
    /// let notes = Dataset::open("data/notes.jsonl")?.tokenize(Tokenize::new("text", &tokenizer).append(0))?;
    /// assert_eq!(notes.filter("length(input_ids) > 1")?.len()?, 300);
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn tokenize(&self, tokenize: Tokenize) -> Result<Self> {
        let fields = self.outline().schema.fields();
        let mut doubtful =
            tokenize.columns.iter().map(|path| find_column(fields, path, "tokenize")).collect::<Result<Vec<_>>>()?;
        // One stray cell among numbers is no fault in text.
        doubtful.retain(|(_, field)| crate::source::check(&vec![field.clone()].into(), "").is_err());
        self.reading_as_text(&Vec::from_iter(doubtful.into_iter().map(|(path, _)| path)))?.then(tokenize)
    }
}

fn column_of_text(fields: &Fields, path: &ColumnPath) -> Result<Names> {
    let (names, field) = find_column(fields, path, "tokenize")?;
    let found = match field.data_type() {
        _ if is_json_text(&field) => "values of several types".to_owned(),
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Null => return Ok(names),
        other => type_name(other),
    };
    Err(error!(Type, "expected text, found {found}").in_column(names.join(".")))
}

struct Tokenizing {
    columns: Vec<Names>,
    into: String,
    made: Vec<Field>,
    encoder: TextEncoder,
}

impl Tokenizing {
    fn text<'a>(&self, texts: &'a [ArrayRef], which: usize, row: usize) -> Result<&'a str> {
        if texts[which].is_null(row) {
            let path = self.columns[which].join(".");
            return Err(error!(Value, "expected text, found null: where='{path} is not null' leaves such rows out")
                .in_column(path));
        }
        Ok(texts[which].as_string::<i64>().value(row))
    }
}

impl Step for Tokenizing {
    fn describe(&self) -> String {
        format!("tokenize({})", listed(&self.columns))
    }

    fn fingerprint(&self) -> Option<String> {
        Some(format!("tokenize {} {} {}", spelled(&self.columns), self.encoder.fingerprint, self.into))
    }

    fn reads(&self) -> Vec<ColumnPath> {
        self.columns.iter().cloned().map(ColumnPath::from).collect()
    }

    fn removes(&self) -> Vec<ColumnPath> {
        self.reads()
    }

    fn makes(&self, _read: &Schema) -> Result<Vec<Field>> {
        Ok(self.made.clone())
    }

    fn apply(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let as_text = |path: &Names| Ok(cast(&column(rows, path)?, &DataType::LargeUtf8)?);
        let texts = self.columns.iter().map(as_text).collect::<Result<Vec<_>>>()?;
        let (mut encoded, mut ends, mut were_cut) = (EncodedTexts::default(), Vec::new(), Vec::new());
        for row in 0..rows.num_rows() {
            let mut encode = || {
                let second = (texts.len() == 2).then(|| self.text(&texts, 1, row)).transpose()?;
                self.encoder.encode(self.text(&texts, 0, row)?, second, &mut encoded)
            };
            were_cut.push(encode().map_err(|error| error.in_column(self.columns[0].join(".")).at_row(row as u64))?);
            ends.push(encoded.ids.len());
        }
        let lists = [encoded.ids, encoded.type_ids].into_iter().take(self.made.len()).map(|ids| id_lists(ids, &ends));
        lists.chain([Ok(Arc::new(BooleanArray::from(were_cut)) as ArrayRef)]).collect()
    }

    fn growth(&self, _made: usize) -> Result<f64> {
        Ok(GROWTH)
    }

    fn is_costly(&self) -> bool {
        true
    }

    fn is_kept(&self) -> bool {
        true
    }
}

// What `chat` shares with this step.

/// The one column that `path` names, and its field.
pub(super) fn find_column(fields: &Fields, path: &ColumnPath, option: &str) -> Result<(Names, FieldRef)> {
    let names = path.resolve(&all_paths(fields), option)?;
    let field = lifted_at(fields, &names);
    Ok((names, field))
}

/// A column that is `made` may only take the place of one that is `read`.
pub(super) fn refuse_overwriting(fields: &Fields, read: &[Names], made: &[Field], other_fix: &str) -> Result<()> {
    let is_lost = |name: &&String| fields.find(name).is_some() && !read.contains(&vec![name.to_string()]);
    match made.iter().map(Field::name).find(is_lost) {
        Some(name) => {
            Err(error!(Value, "new ids would replace this column: {other_fix}call drop('{name}') first")
                .in_column(name))
        }
        None => Ok(()),
    }
}

pub(super) fn cut_rows(column: &Names, max_length: Option<usize>) -> Remark {
    Remark {
        column: column.join("."),
        finding: format!("were cut to max_length={}", max_length.unwrap_or_default()),
        cure: "raise it, or leave it out and filter by length(input_ids)",
    }
}

fn item() -> FieldRef {
    Arc::new(Field::new_list_field(DataType::Int32, true))
}

pub(super) fn ids_field(name: &str, role: Option<Role>, padding: Option<i64>) -> Field {
    Meaning { role, padding, ..Meaning::default() }.given_to(Field::new(name, DataType::List(item()), true))
}

pub(super) fn labels_field(role: Role) -> Field {
    ids_field("labels", Some(role), Some(IGNORED_LABEL))
}

/// The lists of `ids` that end at `ends`.
pub(super) fn id_lists(mut ids: Vec<i32>, ends: &[usize]) -> Result<ArrayRef> {
    let offsets = std::iter::once(&0).chain(ends).map(|&end| i32::try_from(end)).collect::<Result<Vec<_>, _>>();
    let offsets =
        offsets.map_err(|_| error!(Limit, "{} rows have more than {} tokens", ends.len(), i32::MAX).at_row(0))?;
    ids.shrink_to_fit();
    Ok(Arc::new(ListArray::new(item(), OffsetBuffer::new(offsets.into()), Arc::new(Int32Array::from(ids)), None)))
}
