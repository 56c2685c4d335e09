//! Turns the values of text or integer columns into the codes of vocabularies.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, FieldRef};

use super::declare::by_leaf;
use crate::column::{ColumnPath, Names, field_at, innermost};
use crate::dataset::Dataset;
use crate::dataset::description::listed;
use crate::dataset::nested::{ReplaceDepth, retyped};
use crate::dataset::scan::in_parallel;
use crate::dataset::tables::{Change, Changes};
use crate::dataset::vocabulary::{Coding, Vocabulary};
use crate::error::Result;

type Codings = Vec<(Names, Arc<Coding>)>;

impl Dataset {
    /// The keyword `vocabulary`, resolved. Automatic ones count this dataset's values.
    pub(in crate::dataset) fn codings(&self, vocabularies: &[(ColumnPath, Vocabulary)]) -> Result<Codings> {
        let fields = self.outline().schema.fields();
        let leaf = |path: &Names| innermost(field_at(fields, path).expect("the path is resolved").data_type());
        let has_words = |path: &Names| leaf(path).is_string() || leaf(path).is_integer();
        let mut codings = Vec::new();
        for (path, vocabulary) in by_leaf(vocabularies, fields, "vocabulary", has_words)? {
            // Its values are those codes already.
            if let Some(coding) = self.outline().coding(&path)
                && vocabulary.values().is_some()
                && coding.vocabulary()? == vocabulary
            {
                continue;
            }
            vocabulary.check(leaf(&path)).map_err(|error| error.in_column(path.join(".")))?;
            codings.push((path.clone(), Arc::new(Coding::new(vocabulary.clone(), self, &path))));
        }
        Ok(codings)
    }

    pub(in crate::dataset) fn encode(&self, codings: Codings) -> Result<Self> {
        if codings.is_empty() {
            return Ok(self.clone());
        }
        let paths: Vec<Names> = codings.iter().map(|(path, _)| path.clone()).collect();
        let changes = Changes {
            changes: codings.clone(),
            description: format!("vocabulary({})", listed(&paths)),
            is_keyword: true,
        };
        let mut outline = changes.outline(self)?;
        outline.vocabularies.extend(codings);
        let leaves = crate::dataset::nested::leaf_paths(outline.schema.fields());
        outline.vocabularies.sort_by_cached_key(|(path, _)| leaves.iter().position(|leaf| leaf == path));
        Ok(self.derive(outline, Arc::new(changes)))
    }
}

impl Change for Arc<Coding> {
    const DEPTH: ReplaceDepth = ReplaceDepth::Values;

    fn field(&self, field: &FieldRef) -> Result<FieldRef> {
        Ok(retyped(field, DataType::Int64))
    }

    fn prepare(changes: &[&(Names, Self)], _all: Option<&[RecordBatch]>) -> Result<()> {
        in_parallel(changes.to_vec(), |(_, coding)| coding.coder().map(drop)).map(drop)
    }

    fn values(&self, values: &ArrayRef) -> Result<ArrayRef> {
        self.coder()?.codes(values)
    }

    fn identity(&self) -> String {
        self.declared.clone().without_counts().to_json()
    }
}
