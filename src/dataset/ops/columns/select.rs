//! Keeps, drops and renames columns.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{FieldRef, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use crate::column::{ColumnPath, Names, PathIndex, all_paths, positions_by_name, prune};
use crate::dataset::Dataset;
use crate::dataset::description::listed;
use crate::dataset::exec::Mapping;
use crate::dataset::info::{DatasetInfo, into_paths, is_default};
use crate::dataset::nested::{batch_of, leaf_paths, leaves_except, lift, lifted_at};
use crate::error::{Result, bail};

/// A column or field to keep, and its new name if it has one.
type ColumnPick = (Option<String>, Names);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Select {
    pub picks: Vec<ColumnPick>,
    /// The dropped columns, if the user called `drop`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dropped: Vec<Names>,
}

impl Dataset {
    /// Keeps only these columns and fields, in this order. A field stays in its struct, and a path may contain `*`.
    ///
    /// ```
    /// let data = sheaf::Dataset::open("data/reviews.parquet")?.select(["user.*", "stars"])?.drop(["user.age"])?;
    /// assert_eq!(data.schema().fields().len(), 2);
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn select(&self, columns: impl IntoIterator<Item = impl Into<ColumnPath>>) -> Result<Self> {
        self.select_as(columns.into_iter().map(|path| (None::<String>, path)))
    }

    /// As [`Self::select`], where a column or field that is given a name becomes a column of that name.
    pub fn select_as(
        &self,
        columns: impl IntoIterator<Item = (Option<impl Into<String>>, impl Into<ColumnPath>)>,
    ) -> Result<Self> {
        let columns: Vec<_> = columns.into_iter().map(|(name, path)| (name.map(Into::into), path.into())).collect();
        if columns.is_empty() {
            bail!(Value, "select needs at least one column");
        }
        self.pick(picks(&columns, &all_paths(self.info().schema.fields()), "select")?)
    }

    /// Keeps all but these columns and fields.
    pub fn drop(&self, columns: impl IntoIterator<Item = impl Into<ColumnPath>>) -> Result<Self> {
        let dropped = self.expand(&into_paths(columns), "drop")?;
        self.then(Select { picks: self.all_but(&dropped)?, dropped })
    }

    pub(in crate::dataset) fn all_but(&self, dropped: &[Names]) -> Result<Vec<ColumnPick>> {
        let leaves = leaves_except(self.info().schema.fields(), dropped);
        if leaves.is_empty() {
            bail!(Value, "drop would leave no column");
        }
        Ok(leaves.into_iter().map(|leaf| (None, leaf)).collect())
    }

    pub(in crate::dataset) fn pick(&self, picks: Vec<ColumnPick>) -> Result<Self> {
        self.then(Select { picks, dropped: Vec::new() })
    }

    /// Only these paths, under their own names.
    pub(in crate::dataset) fn only(&self, paths: impl IntoIterator<Item = Names>) -> Result<Self> {
        self.pick(paths.into_iter().map(|path| (None, path)).collect())
    }
}

impl Select {
    pub(in crate::dataset) fn describe(&self) -> String {
        let shown = |(name, path): &ColumnPick| {
            name.as_ref().map_or(path.clone(), |name| vec![format!("{name}={}", path.join("."))])
        };
        match self.dropped.is_empty() {
            true => format!("select({})", listed(&self.picks.iter().map(shown).collect::<Vec<_>>())),
            false => format!("drop({})", listed(&self.dropped)),
        }
    }

    pub(in crate::dataset) fn bind(&self, inputs: &[Dataset]) -> Result<(DatasetInfo, Arc<Renaming>)> {
        inputs[0].check_has(self.picks.iter().map(|(_, path)| path), "select")?;
        let (schema, sources) = renamed_schema(&inputs[0].info().schema, &self.picks)?;
        let renaming = Arc::new(Renaming { positions: positions_by_name(schema.fields()), sources });
        Ok((inputs[0].info().with_columns(schema, |path| Some(renaming.source(path))), renaming.clone()))
    }
}

/// Resolves the columns that a user requests.
pub(crate) fn picks(
    columns: &[(Option<String>, ColumnPath)],
    known: &[Names],
    option: &str,
) -> Result<Vec<ColumnPick>> {
    let known = PathIndex::new(known);
    let mut picks = Vec::new();
    for (name, path) in columns {
        match name {
            Some(_) => picks.push((name.clone(), known.resolve(path, option)?)),
            None => picks.extend(known.expand(path, option)?.into_iter().map(|path| (None, path))),
        }
    }
    Ok(picks)
}

/// The schema of `picks`, and the source of each of its columns. A path with no new name stays nested in its column.
fn renamed_schema(inner: &SchemaRef, picks: &[ColumnPick]) -> Result<(SchemaRef, Vec<Names>)> {
    let unnamed: Vec<Names> = picks.iter().filter(|(name, _)| name.is_none()).map(|(_, path)| path.clone()).collect();
    let kept = prune(inner, &unnamed);
    let positions = positions_by_name(kept.fields());
    let mut fields = Vec::<FieldRef>::new();
    let mut sources = Vec::new();
    let mut columns_kept = HashSet::new();
    let mut names = HashSet::new();
    for (name, path) in picks {
        if name.is_none() && !columns_kept.insert(&path[0]) {
            continue;
        }
        let (field, source) = match name {
            None => (kept.field(positions[&path[0]]).clone(), &path[..1]),
            Some(name) => (lifted_at(inner.fields(), path).as_ref().clone().with_name(name), &path[..]),
        };
        if !names.insert(field.name().clone()) {
            bail!(Value, "columns gives the name '{}' twice", field.name());
        }
        fields.push(field.into());
        sources.push(source.to_vec());
    }
    Ok((Arc::new(Schema::new(fields)), sources))
}

/// Maps each output column to a column or a field of the input.
pub(crate) struct Renaming {
    positions: HashMap<String, usize>,
    sources: Vec<Names>,
}

impl Renaming {
    pub fn source(&self, path: &[String]) -> Names {
        [&self.sources[self.positions[&path[0]]], &path[1..]].concat()
    }
}

impl Mapping for Renaming {
    fn passes_through(&self, wanted: &SchemaRef) -> bool {
        leaf_paths(wanted.fields()).iter().all(|leaf| self.source(leaf) == *leaf)
    }

    fn needed(&self, inner: &SchemaRef, wanted: &SchemaRef) -> SchemaRef {
        prune(inner, &leaf_paths(wanted.fields()).iter().map(|leaf| self.source(leaf)).collect::<Vec<_>>())
    }

    fn apply(&self, chunk: &RecordBatch, _rows: &[Range<u64>], wanted: &SchemaRef) -> Result<RecordBatch> {
        let positions = positions_by_name(chunk.schema_ref().fields());
        let rename = |field: &FieldRef| {
            let path = self.source(std::slice::from_ref(field.name()));
            lift(chunk.column(positions[&path[0]]), &path[1..], field.data_type())
        };
        batch_of(wanted, wanted.fields().iter().map(rename).collect::<Result<_>>()?, chunk.num_rows())
    }
}
