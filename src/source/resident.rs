//! Arrow batches that are in memory.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::compute::take_record_batch;
use arrow_array::{RecordBatch, UInt64Array};
use arrow_schema::{Schema, SchemaRef};

use super::conform::conform;
use super::digest::Digest;
use super::part::Part;
use super::schema::normalize;
use super::size::array_bytes;
use super::table::Section;
use crate::error::Result;
use crate::memory::Arena;

/// Sections have a fixed length, so that the order of batches does not depend on how a table is chunked.
const SECTION_ROWS: usize = 1 << 16;
/// More ranges of one batch than this are copied together, since each chunk has a cost of its own.
const MAX_SLICES: usize = 32;

pub(super) struct Resident {
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
    /// The first row of each batch, and then the number of rows.
    starts: Vec<usize>,
}

impl Resident {
    pub fn new(schema: SchemaRef, mut batches: Vec<RecordBatch>) -> Self {
        batches.retain(|batch| batch.num_rows() > 0);
        let mut starts = vec![0];
        batches.iter().for_each(|batch| starts.push(starts[starts.len() - 1] + batch.num_rows()));
        Self { schema, batches, starts }
    }

    /// The batches that hold `rows`, each with its own rows among them.
    fn overlaps(&self, rows: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
        let first = self.starts.partition_point(|&start| start <= rows.start) - 1;
        (first..self.batches.len()).take_while(move |&batch| self.starts[batch] < rows.end).map(move |batch| {
            let (start, end) = (self.starts[batch], self.starts[batch + 1]);
            (batch, rows.start.max(start) - start..rows.end.min(end) - start)
        })
    }
}

impl Part for Resident {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn sections(&self, wanted: &Schema) -> Vec<Section> {
        let (columns, total) = (wanted_columns(&self.schema, wanted), self.starts[self.batches.len()]);
        let bytes_in = |(batch, rows): (usize, Range<usize>)| -> u64 {
            columns.iter().map(|&column| array_bytes(self.batches[batch].column(column), rows.clone())).sum()
        };
        let section = |start: usize| {
            let rows = start..total.min(start + SECTION_ROWS);
            Section { rows: rows.len() as u64, bytes: self.overlaps(rows).map(bytes_in).sum() }
        };
        (0..total).step_by(SECTION_ROWS).map(section).collect()
    }

    fn read(&self, section: usize, rows: &[Range<usize>], wanted: &Schema, _: &Arena) -> Result<Vec<RecordBatch>> {
        let (first, columns) = (section * SECTION_ROWS, wanted_columns(&self.schema, wanted));
        let pieces: Vec<_> = rows.iter().flat_map(|rows| self.overlaps(first + rows.start..first + rows.end)).collect();
        let mut chunks = Vec::new();
        for same in pieces.chunk_by(|a, b| a.0 == b.0) {
            let rows: Vec<_> = same.iter().map(|(_, rows)| rows.clone()).collect();
            chunks.extend(slices(&self.batches[same[0].0].project(&columns)?, &rows)?);
        }
        Ok(chunks)
    }

    fn fingerprint(&self) -> u64 {
        let mut digest = Digest::default();
        // What cannot be normalized cannot be read either, so it need not be told apart.
        if let Ok(schema) = normalize(&self.schema).map(Arc::new) {
            self.batches.iter().filter_map(|batch| conform(batch, &schema).ok()).for_each(|batch| digest.add(&batch));
        }
        digest.finish()
    }
}

/// The places in `schema` of the columns that `wanted` has.
pub(super) fn wanted_columns(schema: &Schema, wanted: &Schema) -> Vec<usize> {
    let names: HashSet<&String> = wanted.fields().iter().map(|field| field.name()).collect();
    (0..schema.fields().len()).filter(|&column| names.contains(schema.field(column).name())).collect()
}

/// The `rows` of a batch, in its own memory where they are few ranges.
pub(super) fn slices(batch: &RecordBatch, rows: &[Range<usize>]) -> Result<Vec<RecordBatch>> {
    match rows.len() > MAX_SLICES {
        true => Ok(vec![copy_rows(batch, rows)?]),
        false => Ok(rows.iter().map(|rows| batch.slice(rows.start, rows.len())).collect()),
    }
}

/// The `rows` of a batch, in memory of their own.
pub(super) fn copy_rows(batch: &RecordBatch, rows: &[Range<usize>]) -> Result<RecordBatch> {
    let indices = UInt64Array::from_iter_values(rows.iter().cloned().flatten().map(|row| row as u64));
    match batch.num_columns() {
        0 => Ok(batch.slice(0, indices.len())),
        _ => Ok(take_record_batch(batch, &indices)?),
    }
}
