//! A table with some of its columns changed value by value, as specs and vocabularies do.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{FieldRef, Schema, SchemaRef};
use rayon::prelude::*;

use super::nested::{Reach, batch_of, leaf_paths, lift, replace, replace_field};
use super::scan::{locate, nth_row, share};
use crate::column::{Names, field_at, innermost, prune};
use crate::error::{Error, Result};
use crate::source::{Section, Table};

/// What is done to the field at one path.
pub(super) trait Change: Send + Sync {
    const REACH: Reach;

    fn field(&self, field: &FieldRef) -> Result<FieldRef>;

    /// An error gives the position in `values` as its row.
    fn values(&self, values: &ArrayRef) -> Result<ArrayRef>;
}

/// The schema after `changes`.
pub(super) fn reshape_schema<C: Change>(schema: &SchemaRef, changes: &[(Names, C)]) -> Result<SchemaRef> {
    let mut fields = schema.fields().to_vec();
    for (path, change) in changes {
        let at = schema.index_of(&path[0])?;
        let changed = replace_field(&fields[at], &path[1..], C::REACH, &|field| change.field(field));
        fields[at] = changed.map_err(|error| error.in_column(path.join(".")))?;
    }
    Ok(Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone())))
}

struct Reshaped<C> {
    inner: Arc<dyn Table>,
    schema: SchemaRef,
    changes: Vec<(Names, C)>,
}

pub(super) fn reshape<C: Change + 'static>(inner: Arc<dyn Table>, changes: Vec<(Names, C)>) -> Result<Arc<dyn Table>> {
    if changes.is_empty() {
        return Ok(inner);
    }
    Ok(Arc::new(Reshaped { schema: reshape_schema(inner.schema(), &changes)?, inner, changes }))
}

impl<C: Change> Reshaped<C> {
    fn changes_in(&self, wanted: &Schema) -> impl Iterator<Item = &(Names, C)> {
        self.changes.iter().filter(|(path, _)| field_at(wanted.fields(), path).is_some())
    }

    fn change(&self, chunk: RecordBatch, wanted: &SchemaRef) -> Result<RecordBatch> {
        let (schema, mut columns, rows) = chunk.into_parts();
        let mut fields = schema.fields().to_vec();
        for (path, change) in self.changes_in(wanted) {
            let at = schema.index_of(&path[0])?;
            let mut apply = |field: &FieldRef, values: &ArrayRef| Ok((change.field(field)?, change.values(values)?));
            let changed = replace(&fields[at], &columns[at], &path[1..], C::REACH, &mut apply);
            (fields[at], columns[at]) = changed.map_err(|error| error.in_column(path.join(".")))?;
        }
        let conformed = columns.iter().zip(wanted.fields()).map(|(values, field)| lift(values, &[], field.data_type()));
        batch_of(wanted, conformed.collect::<Result<_>>()?, rows)
    }
}

impl<C: Change> Table for Reshaped<C> {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn sections(&self, wanted: &SchemaRef) -> Vec<Section> {
        let flat = self.inner.schema();
        let mut sections = self.inner.sections(&prune(flat, &leaf_paths(wanted.fields())));
        // A column that widens is counted at its new size.
        for (path, _) in self.changes_in(wanted) {
            let width = |schema: &Schema| innermost(field_at(schema.fields(), path)?.data_type()).primitive_width();
            let Some((old, new)) = width(flat).zip(width(wanted)).filter(|(old, new)| old < new) else { continue };
            for (section, own) in sections.iter_mut().zip(self.inner.sections(&prune(flat, std::slice::from_ref(path))))
            {
                section.bytes += share(own.bytes, (new - old) as u64, old as u64);
            }
        }
        sections
    }

    fn read(&self, ranges: &[Range<u64>], wanted: &SchemaRef) -> Result<Vec<RecordBatch>> {
        let mut done = 0;
        let numbered = |chunk: RecordBatch| {
            done += chunk.num_rows() as u64;
            (done - chunk.num_rows() as u64, chunk)
        };
        let chunks = self.inner.read(ranges, &prune(self.inner.schema(), &leaf_paths(wanted.fields())))?;
        let change = |(first, chunk): (u64, RecordBatch)| {
            self.change(chunk, wanted).map_err(|error| locate(self, error, |row| nth_row(ranges, first + row)))
        };
        // Collected first, so that the error is that of the earliest row whatever the threads do.
        let changed: Vec<_> =
            chunks.into_iter().map(numbered).collect::<Vec<_>>().into_par_iter().map(change).collect();
        changed.into_iter().collect()
    }

    fn locate(&self, row: u64, error: Error) -> Error {
        self.inner.locate(row, error)
    }
}
