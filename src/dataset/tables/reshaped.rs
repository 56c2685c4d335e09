//! Columns that are changed in their place, value by value, as specs, vocabularies and scaling do.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{FieldRef, Schema, SchemaRef};

use super::{Mapped, Mapping};
use crate::column::{FieldIndex, Names, innermost, prune};
use crate::dataset::Dataset;
use crate::dataset::fingerprint::Fingerprint;
use crate::dataset::nested::{ReplaceDepth, leaf_paths, replace_field, replace_in};
use crate::dataset::origin::{Origin, Outline};
use crate::dataset::scan::share;
use crate::error::Result;
use crate::source::{Section, Sizing, Table, added};

/// What is done to the field at one path.
pub(in crate::dataset) trait Change: Send + Sync + Sized + 'static {
    const DEPTH: ReplaceDepth;

    fn field(&self, field: &FieldRef) -> Result<FieldRef>;

    /// Runs the passes that the values of `changes` depend on. `all` has every row, if they are at hand.
    fn prepare(_changes: &[&(Names, Self)], _all: Option<&[RecordBatch]>) -> Result<()> {
        Ok(())
    }

    /// An error gives the position in `values` as its row.
    fn values(&self, values: &ArrayRef) -> Result<ArrayRef>;

    /// Text that differs whenever its result could.
    fn identity(&self) -> String;
}

pub(in crate::dataset) struct Changes<C> {
    pub changes: Vec<(Names, C)>,
    /// The step as a user would write it.
    pub description: String,
    /// A keyword changes no order, so a loader's state does not hold it.
    pub is_keyword: bool,
}

impl<C: Change> Changes<C> {
    /// The outline of `input` after them, in which they have no vocabulary.
    pub fn outline(&self, input: &Dataset) -> Result<Outline> {
        let before = input.outline();
        let (mut fields, index) = (before.schema.fields().to_vec(), FieldIndex::new(before.schema.fields()));
        for (path, change) in &self.changes {
            let at = index.place_of(&path[0]);
            let changed = replace_field(&fields[at], &path[1..], C::DEPTH, &|field| change.field(field));
            fields[at] = changed.map_err(|error| error.in_column(path.join(".")))?;
        }
        let schema = Arc::new(Schema::new_with_metadata(fields, before.schema.metadata().clone()));
        let mut outline = Outline { schema, ..before.clone() };
        outline.vocabularies.retain(|(path, _)| !self.touches(path));
        if let Some(series) = &mut outline.series {
            series.time.take_if(|time| self.touches(time));
        }
        Ok(outline)
    }

    fn touches(&self, leaf: &[String]) -> bool {
        self.changes.iter().any(|(path, _)| leaf.starts_with(path))
    }

    fn among(&self, wanted: &Schema) -> Vec<&(Names, C)> {
        let wanted = FieldIndex::new(wanted.fields());
        self.changes.iter().filter(|(path, _)| wanted.field_at(path).is_some()).collect()
    }
}

impl<C: Change> Origin for Arc<Changes<C>> {
    fn describe(&self) -> String {
        self.description.clone()
    }

    fn identity(&self) -> Option<String> {
        let each: Vec<_> = self.changes.iter().map(|(path, change)| (path, change.identity())).collect();
        Some(serde_json::json!(each).to_string())
    }

    fn fingerprint(&self, own: &Dataset) -> Fingerprint {
        let (before, identity) = (own.input().fingerprint(), Origin::identity(self).unwrap_or_default());
        if self.is_keyword { before.with_values(&identity) } else { before.with_step(&identity) }
    }

    fn keeps_rows(&self) -> bool {
        true
    }

    fn table(&self, own: &Dataset) -> Result<Arc<dyn Table>> {
        Ok(Mapped::over(own.input().table()?, own.schema(), self.clone()))
    }

    fn source_of(&self, path: &[String]) -> Option<Names> {
        (!self.touches(path)).then(|| path.to_vec())
    }
}

impl<C: Change> Mapping for Changes<C> {
    fn needed(&self, inner: &SchemaRef, wanted: &SchemaRef) -> SchemaRef {
        prune(inner, &leaf_paths(wanted.fields()))
    }

    fn sections(&self, inner: &dyn Table, wanted: &SchemaRef, sizing: Sizing) -> Result<Vec<Section>> {
        let changed: Vec<Names> = self.among(wanted).into_iter().map(|(path, _)| path.clone()).collect();
        let is_changed: HashSet<&Names> = changed.iter().collect();
        let (before, after) = (FieldIndex::new(inner.schema().fields()), FieldIndex::new(wanted.fields()));
        // Text that becomes codes is as large as its keys, however long its words are.
        let (coded, others): (Vec<Names>, Vec<Names>) = leaf_paths(wanted.fields())
            .into_iter()
            .partition(|leaf| is_changed.contains(leaf) && is_coded(&before, &after, leaf));
        let sections = match sizing == Sizing::Stated || coded.is_empty() {
            true => inner.sections_by(&self.needed(inner.schema(), wanted), sizing)?,
            false => {
                let mut codes = inner.sections(&prune(inner.schema(), &coded));
                let each_row = (coded.len() * size_of::<i64>()) as u64;
                codes.iter_mut().for_each(|section| section.bytes = section.bytes.max(section.rows * each_row));
                added(&inner.sections_by(&prune(inner.schema(), &others), sizing)?, &codes)
            }
        };
        with_growth(sections, inner, &changed, wanted, sizing)
    }

    fn may_shrink(&self, inner: &Schema, wanted: &Schema) -> bool {
        let (before, after) = (FieldIndex::new(inner.fields()), FieldIndex::new(wanted.fields()));
        self.among(wanted).into_iter().any(|(path, _)| is_coded(&before, &after, path))
    }

    fn prepare(&self, wanted: &SchemaRef, all: Option<&[RecordBatch]>) -> Result<()> {
        C::prepare(&self.among(wanted), all)
    }

    fn apply(&self, chunk: &RecordBatch, _rows: &[Range<u64>], wanted: &SchemaRef) -> Result<RecordBatch> {
        let changes = self.among(wanted);
        let paths: Vec<&Names> = changes.iter().map(|(path, _)| path).collect();
        replace_in(chunk, wanted, &paths, C::DEPTH, &|index, field, values| {
            let (_, change) = changes[index];
            Ok((change.field(field)?, change.values(values)?))
        })
    }
}

fn is_coded(before: &FieldIndex, after: &FieldIndex, leaf: &Names) -> bool {
    let is_text = |fields: &FieldIndex| fields.field_at(leaf).is_some_and(|own| innermost(own.data_type()).is_string());
    is_text(before) && !is_text(after)
}

/// Counts each of `paths` that is wider in `wanted` than in `inner` at its new size.
pub(in crate::dataset) fn with_growth(
    mut sections: Vec<Section>,
    inner: &dyn Table,
    paths: &[Names],
    wanted: &Schema,
    sizing: Sizing,
) -> Result<Vec<Section>> {
    let (before, after) = (FieldIndex::new(inner.schema().fields()), FieldIndex::new(wanted.fields()));
    for path in paths {
        let width = |fields: &FieldIndex| innermost(fields.field_at(path)?.data_type()).primitive_width();
        let Some((old, new)) = width(&before).zip(width(&after)).filter(|(old, new)| old < new) else {
            continue;
        };
        let mut growth = inner.sections_by(&prune(inner.schema(), std::slice::from_ref(path)), sizing)?;
        growth.iter_mut().for_each(|own| own.bytes = share(own.bytes, (new - old) as u64, old as u64));
        sections = added(&sections, &growth);
    }
    Ok(sections)
}
