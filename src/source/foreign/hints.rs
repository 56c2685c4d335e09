//! Hints for errors about a column, based on which library wrote the files.

use std::collections::BTreeSet;

use arrow_schema::Schema;

use crate::error::{Error, ErrorKind};

/// Explains why a column that the user expects is missing.
#[derive(Clone, Default)]
pub(crate) struct ColumnHints {
    is_lerobot: bool,
    /// The names of indexes that pandas describes in the metadata but does not store.
    range_indexes: BTreeSet<String>,
}

impl ColumnHints {
    pub(in crate::source) fn new<'a>(is_lerobot: bool, schemas: impl Iterator<Item = &'a Schema>) -> Self {
        Self { is_lerobot, range_indexes: schemas.filter_map(range_index).collect() }
    }

    pub fn add_to(&self, error: Error) -> Error {
        let concerns = |name: &&String| {
            error.column() == Some(name.as_str())
                || (error.kind() == ErrorKind::Key && error.message().contains(&format!("'{name}'")))
        };
        let hint = match self.range_indexes.iter().find(concerns) {
            Some(name) => format!("pandas does not store '{name}', since it is a RangeIndex; save with index=True"),
            None if self.is_lerobot => "this is the root of a LeRobot dataset, which sheaf.lerobot opens".to_owned(),
            None => return error,
        };
        if error.message().ends_with(&hint) {
            return error;
        }
        let stop = if error.message().ends_with('?') { "" } else { ";" };
        error.reworded(|message| format!("{message}{stop} {hint}"))
    }
}

fn range_index(schema: &Schema) -> Option<String> {
    let notes: serde_json::Value = serde_json::from_str(schema.metadata().get("pandas")?).ok()?;
    let index = &notes["index_columns"][0];
    index["name"].as_str().filter(|_| index["kind"] == "range").map(str::to_owned)
}
