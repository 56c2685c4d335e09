//! A preparation as JSON, to be saved with a model.

use serde::{Deserialize, Serialize};

use super::Preparation;
use super::steps::{Steps, makes_columns};
use crate::dataset::node::Node;
use crate::dataset::ops::columns::Label;
use crate::dataset::stored::{StoredSchema, from_text, source_of_ipc, to_ipc, to_text};
use crate::dataset::walks::json_hash;
use crate::dataset::{Dataset, Map};
use crate::error::{Error, Result, bail, error};
use crate::memory::Threads;
use crate::panics::catch_decoder_panic;

const FORMAT_VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
struct StoredPreparation {
    format_version: u64,
    /// A hash of the other fields as this release serialises them, so whitespace and key order do not matter.
    checksum: String,
    columns: StoredSchema,
    steps: Vec<Node>,
    /// For each join, its table as a Base64 Arrow stream, and the table's vocabularies and scales.
    tables: Vec<(String, Label)>,
}

impl StoredPreparation {
    fn checksum(&self) -> Result<String> {
        Ok(format!("{:016x}", json_hash(&(&self.columns, &self.steps, &self.tables))?))
    }
}

impl Preparation {
    /// JSON that [`Self::from_json`] reads, in this release and every later one. It includes joined tables and
    /// tokenizers.
    ///
    /// Functions are not saved, so each `map` needs a key by which to supply its function when loading.
    pub fn to_json(&self) -> Result<String> {
        let Steps { columns, nodes } = &self.0.steps;
        for (node, _) in nodes {
            match node {
                Node::Map(map) if map.key.is_none() => {
                    bail!(
                        Value,
                        "{} cannot be saved without a key; pass key=, and name it in functions=",
                        map.describe()
                    )
                }
                Node::Custom(custom) => bail!(Value, "{} cannot be saved; make it a map with a key", custom.describe()),
                _ => {}
            }
        }
        let table = |table: &Dataset| Ok((to_text(&to_ipc(table.reader()?)?), Label::of_copy(table)?));
        let mut stored = StoredPreparation {
            format_version: FORMAT_VERSION,
            checksum: String::new(),
            columns: StoredSchema::new(columns.clone()),
            steps: nodes.iter().map(|(node, _)| node.clone()).collect(),
            tables: nodes.iter().filter_map(|(_, table)| table.as_ref()).map(table).collect::<Result<_>>()?,
        };
        stored.checksum = stored.checksum()?;
        serde_json::to_string(&stored).map_err(|cause| error!(Bug, "a preparation cannot be written: {cause}"))
    }

    /// The inverse of [`Self::to_json`]. `functions` has each `map`'s function, under its [`Map::key`].
    ///
    /// Loading does not call the functions, run other code or open any file.
    pub fn from_json(text: &str, functions: impl IntoIterator<Item = Map>) -> Result<Self> {
        let stored: StoredPreparation = crate::versions::from_json(text, "preparation", FORMAT_VERSION)?;
        let damaged = |cause: &str| error!(Value, "the preparation is damaged: {cause}");
        if stored.checksum != stored.checksum()? {
            return Err(damaged("its checksum does not match its contents"));
        }
        let functions = Vec::from_iter(functions);
        let mut tables = stored.tables.into_iter();
        let mut nodes = Vec::new();
        for mut node in stored.steps {
            let mut table = None;
            match &mut node {
                Node::Map(map) => {
                    let key =
                        map.key.as_deref().filter(|_| !map.is_whole).ok_or_else(|| damaged("a map has no key"))?;
                    let missing = || {
                        error!(Key, "the preparation has a map with the key '{key}'; pass functions={{'{key}': ...}}")
                    };
                    map.function = Some(functions.iter().find(|own| own.has_key(key)).ok_or_else(missing)?.clone());
                }
                Node::Join(_) => {
                    let (rows, label) = tables.next().ok_or_else(|| damaged("a join has no table"))?;
                    let rows = catch_decoder_panic(|| Dataset::open(source_of_ipc(from_text(&rows)?)?)?.then(label));
                    table = Some(rows.map_err(|error| damaged(error.message()))?);
                }
                other if !makes_columns(other) || other.is_fitted_later() => {
                    return Err(damaged("it contains a step that cannot be in a preparation"));
                }
                _ => {}
            }
            nodes.push((node, table));
        }
        // Binding needs the thread pool's deep stacks.
        let bind = || catch_decoder_panic(|| Self::new(Steps { columns: stored.columns.schema, nodes }));
        Threads::shared().run(bind).map_err(|error: Error| damaged(&error.to_string()))
    }
}

impl Node {
    fn is_fitted_later(&self) -> bool {
        match self {
            Self::Scale(scale) => scale.fitted_paths().next().is_some(),
            Self::Encode(encode) => encode.0.iter().any(|(_, vocabulary)| vocabulary.values().is_none()),
            _ => false,
        }
    }
}
