//! Keeps, drops and renames columns.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{FieldRef, Schema, SchemaRef};

use crate::column::{ColumnPath, Names, PathIndex, places_by_name, prune};
use crate::dataset::Dataset;
use crate::dataset::description::listed;
use crate::dataset::fingerprint::Fingerprint;
use crate::dataset::nested::{batch_of, leaf_paths, lift, lifted_at};
use crate::dataset::origin::Origin;
use crate::dataset::tables::{Mapped, Mapping};
use crate::error::{Result, bail};
use crate::source::Table;

/// A column or field to keep, and its new name if it has one.
pub(in crate::dataset) type ColumnPick = (Option<String>, Names);

impl Dataset {
    /// Only these columns and fields, in this order. A field stays in its struct, and a path may hold `*`.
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
        let picks = picks(&columns, &crate::column::all_paths(self.outline().schema.fields()), "select")?;
        self.pick(&picks, describe(&picks), false)
    }

    /// All but these columns and fields.
    pub fn drop(&self, columns: impl IntoIterator<Item = impl Into<ColumnPath>>) -> Result<Self> {
        let dropped = self.expand(&columns.into_iter().map(Into::into).collect::<Vec<_>>(), "drop")?;
        self.pick(&self.all_but(&dropped)?, format!("drop({})", listed(&dropped)), false)
    }

    pub(super) fn all_but(&self, dropped: &[Names]) -> Result<Vec<ColumnPick>> {
        let mut leaves = leaf_paths(self.outline().schema.fields());
        let dropped: HashSet<&[String]> = dropped.iter().map(Vec::as_slice).collect();
        leaves.retain(|leaf| !(1..=leaf.len()).any(|len| dropped.contains(&leaf[..len])));
        if leaves.is_empty() {
            bail!(Value, "drop would leave no column");
        }
        Ok(leaves.into_iter().map(|leaf| (None, leaf)).collect())
    }

    /// The keyword `columns`.
    pub(in crate::dataset) fn keep_columns(&self, picks: &[ColumnPick]) -> Result<Self> {
        self.pick(picks, describe(picks), true)
    }

    pub(super) fn pick(&self, picks: &[ColumnPick], description: String, is_keyword: bool) -> Result<Self> {
        let (schema, sources) = renamed_schema(&self.outline().schema, picks)?;
        let renaming = Arc::new(Renaming {
            schema: schema.clone(),
            places: places_by_name(schema.fields()),
            sources,
            description,
            is_keyword,
        });
        Ok(self.derive(self.outline().with_columns(schema, |path| Some(renaming.source(path))), renaming.clone()))
    }
}

/// Resolves the columns that a user asks for.
pub(in crate::dataset) fn picks(
    columns: &[(Option<String>, ColumnPath)],
    known: &[Names],
    option: &str,
) -> Result<Vec<ColumnPick>> {
    let (known, mut picks) = (PathIndex::new(known), Vec::new());
    for (name, path) in columns {
        match name {
            Some(_) => picks.push((name.clone(), known.resolve(path, option)?)),
            None => picks.extend(known.expand(path, option)?.into_iter().map(|path| (None, path))),
        }
    }
    Ok(picks)
}

fn describe(picks: &[ColumnPick]) -> String {
    let shown = |(name, path): &ColumnPick| {
        name.as_ref().map_or(path.clone(), |name| vec![format!("{name}={}", path.join("."))])
    };
    format!("select({})", listed(&picks.iter().map(shown).collect::<Vec<_>>()))
}

/// The schema of `picks`, and what each of its columns is. A path with no new name stays nested in its column.
fn renamed_schema(inner: &SchemaRef, picks: &[ColumnPick]) -> Result<(SchemaRef, Vec<Names>)> {
    let unnamed: Vec<Names> = picks.iter().filter(|(name, _)| name.is_none()).map(|(_, path)| path.clone()).collect();
    let kept = prune(inner, &unnamed);
    let places = places_by_name(kept.fields());
    let (mut fields, mut sources) = (Vec::<FieldRef>::new(), Vec::new());
    let (mut columns_kept, mut names) = (HashSet::new(), HashSet::new());
    for (name, path) in picks {
        if name.is_none() && !columns_kept.insert(&path[0]) {
            continue;
        }
        let (field, source) = match name {
            None => (kept.field(places[&path[0]]).clone(), &path[..1]),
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

/// Columns that are each a column or a field of the input, under a name of their own.
struct Renaming {
    schema: SchemaRef,
    places: HashMap<String, usize>,
    sources: Vec<Names>,
    description: String,
    is_keyword: bool,
}

impl Renaming {
    fn source(&self, path: &[String]) -> Names {
        [&self.sources[self.places[&path[0]]], &path[1..]].concat()
    }
}

impl Origin for Arc<Renaming> {
    fn describe(&self) -> String {
        self.description.clone()
    }

    fn identity(&self) -> Option<String> {
        let leaves: Vec<_> =
            leaf_paths(self.schema.fields()).into_iter().map(|leaf| (self.source(&leaf), leaf)).collect();
        Some(format!("select {}", serde_json::json!(leaves)))
    }

    fn fingerprint(&self, own: &Dataset) -> Fingerprint {
        let (before, identity) = (own.input().fingerprint(), self.identity().unwrap_or_default());
        if self.is_keyword { before.with_values(&identity) } else { before.with_step(&identity) }
    }

    fn keeps_rows(&self) -> bool {
        true
    }

    fn table(&self, own: &Dataset) -> Result<Arc<dyn Table>> {
        Ok(Mapped::over(own.input().table()?, own.schema(), self.clone()))
    }

    fn source_of(&self, path: &[String]) -> Option<Names> {
        Some(self.source(path))
    }
}

impl Mapping for Renaming {
    fn needed(&self, inner: &SchemaRef, wanted: &SchemaRef) -> SchemaRef {
        prune(inner, &leaf_paths(wanted.fields()).iter().map(|leaf| self.source(leaf)).collect::<Vec<_>>())
    }

    fn apply(&self, chunk: &RecordBatch, _rows: &[Range<u64>], wanted: &SchemaRef) -> Result<RecordBatch> {
        let places = places_by_name(chunk.schema_ref().fields());
        let rename = |field: &FieldRef| {
            let path = self.source(std::slice::from_ref(field.name()));
            lift(chunk.column(places[&path[0]]), &path[1..], field.data_type())
        };
        batch_of(wanted, wanted.fields().iter().map(rename).collect::<Result<_>>()?, chunk.num_rows())
    }
}
