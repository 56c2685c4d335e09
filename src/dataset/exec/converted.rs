//! Columns whose values are converted within their nesting, as by specs, vocabularies and scaling.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{FieldRef, Schema, SchemaRef};

use super::Mapping;
use crate::column::{FieldIndex, Names, innermost, prune};
use crate::dataset::info::DatasetInfo;
use crate::dataset::nested::{ReplaceDepth, leaf_paths, replace_field, replace_in, retyped};
use crate::dataset::scan::share;
use crate::error::Result;
use crate::meaning::Meaning;
use crate::source::{Section, Sizing, Table, added};

type Convert<T> = Box<dyn Fn(&T) -> Result<T> + Send + Sync>;

/// The conversion of the field at one path.
pub(in crate::dataset) struct Conversion {
    pub path: Names,
    /// Converts the field, at the depth at which the values are converted.
    pub field: Convert<FieldRef>,
    /// An error's row is the index in the values.
    pub values: Convert<ArrayRef>,
    /// The column's meaning after the conversion.
    pub meaning: Meaning,
}

/// Runs the passes that the conversions at the given indices depend on. It also gets all the rows, if they are in
/// memory.
type Prepare = dyn Fn(&[usize], Option<&[RecordBatch]>) -> Result<()> + Send + Sync;

pub(crate) struct Conversions {
    depth: ReplaceDepth,
    columns: Vec<Conversion>,
    prepare: Box<Prepare>,
    takes_dictionaries: bool,
}

impl Conversions {
    /// Returns the info after the conversions, in which the converted columns have no vocabulary, and the conversions.
    pub(in crate::dataset) fn bind(
        before: &DatasetInfo,
        depth: ReplaceDepth,
        columns: Vec<Conversion>,
        prepare: impl Fn(&[usize], Option<&[RecordBatch]>) -> Result<()> + Send + Sync + 'static,
    ) -> Result<(DatasetInfo, Arc<Self>)> {
        let mut fields = before.schema.fields().to_vec();
        let index = FieldIndex::new(before.schema.fields());
        for Conversion { path, field, meaning, .. } in &columns {
            let at = index.index_of(&path[0]);
            let convert = |named: &FieldRef| {
                let converted = replace_field(named, &[], depth, field)?;
                Ok(Arc::new(meaning.given_to(converted.as_ref().clone())))
            };
            let changed = replace_field(&fields[at], &path[1..], ReplaceDepth::Field, &convert);
            fields[at] = changed.map_err(|error| error.in_column(path.join(".")))?;
        }
        let schema = Arc::new(Schema::new_with_metadata(fields, before.schema.metadata().clone()));
        let mut info = DatasetInfo { schema, ..before.clone() };
        let own = Self { depth, columns, prepare: Box::new(prepare), takes_dictionaries: false };
        info.vocabularies.retain(|(path, _)| !own.touches(path));
        if let Some(series) = &mut info.series {
            series.time.take_if(|time| own.touches(time));
        }
        Ok((info, Arc::new(own)))
    }

    /// Declares that these conversions, which must not be shared yet, all accept dictionary-encoded text.
    pub(in crate::dataset) fn taking_dictionaries(mut self: Arc<Self>) -> Arc<Self> {
        Arc::get_mut(&mut self).expect("they are new").takes_dictionaries = true;
        self
    }

    pub(in crate::dataset) fn touches(&self, leaf: &[String]) -> bool {
        self.columns.iter().any(|column| leaf.starts_with(&column.path))
    }

    /// The indices of the conversions whose columns are in `wanted`.
    fn among(&self, wanted: &Schema) -> Vec<usize> {
        let wanted = FieldIndex::new(wanted.fields());
        (0..self.columns.len()).filter(|&at| wanted.field_at(&self.columns[at].path).is_some()).collect()
    }
}

impl Mapping for Conversions {
    fn needed(&self, inner: &SchemaRef, wanted: &SchemaRef) -> SchemaRef {
        prune(inner, &leaf_paths(wanted.fields()))
    }

    fn sections(&self, inner: &dyn Table, wanted: &SchemaRef, sizing: Sizing) -> Result<Vec<Section>> {
        let changed: Vec<Names> = self.among(wanted).into_iter().map(|at| self.columns[at].path.clone()).collect();
        let is_changed: HashSet<&Names> = changed.iter().collect();
        let before = FieldIndex::new(inner.schema().fields());
        let after = FieldIndex::new(wanted.fields());
        // Text that is encoded as codes takes the size of its dictionary keys, however long its strings are.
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
        let before = FieldIndex::new(inner.fields());
        let after = FieldIndex::new(wanted.fields());
        self.among(wanted).into_iter().any(|at| is_coded(&before, &after, &self.columns[at].path))
    }

    fn passes_through(&self, wanted: &SchemaRef) -> bool {
        self.among(wanted).is_empty()
    }

    fn takes_dictionaries(&self, inner: &Schema, wanted: &SchemaRef) -> bool {
        self.takes_dictionaries && self.may_shrink(inner, wanted)
    }

    fn prepare(&self, wanted: &SchemaRef, all: Option<&[RecordBatch]>) -> Result<()> {
        (self.prepare)(&self.among(wanted), all)
    }

    fn apply(&self, chunk: &RecordBatch, _rows: &[Range<u64>], wanted: &SchemaRef) -> Result<RecordBatch> {
        let columns: Vec<&Conversion> = self.among(wanted).into_iter().map(|at| &self.columns[at]).collect();
        let paths: Vec<&Names> = columns.iter().map(|column| &column.path).collect();
        replace_in(chunk, wanted, &paths, self.depth, &|index, field, values| {
            let values = (columns[index].values)(values)?;
            Ok((retyped(field, values.data_type().clone()), values))
        })
    }
}

fn is_coded(before: &FieldIndex, after: &FieldIndex, leaf: &Names) -> bool {
    let is_text = |fields: &FieldIndex| fields.field_at(leaf).is_some_and(|own| innermost(own.data_type()).is_string());
    is_text(before) && !is_text(after)
}

/// Adds to `sections` the growth of each of `paths` whose dtype is wider in `wanted` than in `inner`.
pub(in crate::dataset) fn with_growth(
    mut sections: Vec<Section>,
    inner: &dyn Table,
    paths: &[Names],
    wanted: &Schema,
    sizing: Sizing,
) -> Result<Vec<Section>> {
    let before = FieldIndex::new(inner.schema().fields());
    let after = FieldIndex::new(wanted.fields());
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
