//! Arrow batches that are in memory.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::compute::take_record_batch;
use arrow_array::{RecordBatch, UInt64Array};
use arrow_schema::{Schema, SchemaRef};

use super::starts::{SECTION_ROWS, Starts};
use crate::error::Result;
use crate::memory::{Arena, check_available};
use crate::source::digest::Digest;
use crate::source::rows::reader::FileReader;
use crate::source::rows::table::Section;
use crate::source::schema::conform::conform;
use crate::source::schema::normal::normalize;
use crate::source::schema::size::array_bytes;

/// More ranges of one batch than this are copied into one chunk, since each chunk has overhead.
const MAX_SLICES: usize = 32;

pub(in crate::source) struct InMemoryTable {
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
    starts: Starts,
}

impl InMemoryTable {
    pub fn new(schema: SchemaRef, mut batches: Vec<RecordBatch>) -> Self {
        batches.retain(|batch| batch.num_rows() > 0);
        Self { schema, starts: Starts::new(batches.iter().map(RecordBatch::num_rows)), batches }
    }

    pub fn sections_of(&self, columns: &[usize]) -> Vec<Section> {
        let bytes_in = |(batch, rows): (usize, Range<usize>)| -> u64 {
            columns.iter().map(|&column| array_bytes(self.batches[batch].column(column), rows.clone())).sum()
        };
        let section = |start: usize| {
            let rows = start..self.starts.total().min(start + SECTION_ROWS);
            Section { rows: rows.len() as u64, bytes: self.starts.overlaps(rows).map(bytes_in).sum() }
        };
        (0..self.starts.total()).step_by(SECTION_ROWS).map(section).collect()
    }
}

impl FileReader for InMemoryTable {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn sections(&self, wanted: &Schema) -> Vec<Section> {
        self.sections_of(&wanted_columns(&self.schema, wanted))
    }

    fn read(&self, section: usize, rows: &[Range<usize>], wanted: &Schema, _: &Arena) -> Result<Vec<RecordBatch>> {
        let columns = wanted_columns(&self.schema, wanted);
        self.starts.read(section, rows, |batch, rows| slices(&self.batches[batch].project(&columns)?, rows))
    }

    fn fingerprint(&self) -> u64 {
        let mut digest = Digest::default();
        // Data that cannot be normalized cannot be read either, so it needs no distinct hash.
        if let Ok(schema) = normalize(&self.schema).map(Arc::new) {
            self.batches.iter().filter_map(|batch| conform(batch, &schema).ok()).for_each(|batch| digest.add(&batch));
        }
        digest.finish()
    }
}

/// The indices in `schema` of the columns in `wanted`.
pub(in crate::source) fn wanted_columns(schema: &Schema, wanted: &Schema) -> Vec<usize> {
    let names: HashSet<&String> = wanted.fields().iter().map(|field| field.name()).collect();
    (0..schema.fields().len()).filter(|&column| names.contains(schema.field(column).name())).collect()
}

/// The `rows` of a batch: zero-copy slices if there are few ranges, and otherwise one copy.
pub(in crate::source) fn slices(batch: &RecordBatch, rows: &[Range<usize>]) -> Result<Vec<RecordBatch>> {
    match rows.len() > MAX_SLICES {
        true => Ok(vec![copy_rows(batch, rows)?]),
        false => Ok(rows.iter().map(|rows| batch.slice(rows.start, rows.len())).collect()),
    }
}

/// Copies the `rows` of a batch, which are sorted and not empty.
pub(in crate::source) fn copy_rows(batch: &RecordBatch, rows: &[Range<usize>]) -> Result<RecordBatch> {
    let bytes_in = |rows: &Range<usize>| -> u64 {
        batch.columns().iter().map(|column| array_bytes(column, rows.clone())).sum::<u64>() + 8 * rows.len() as u64
    };
    // Measuring each of many small ranges would cost as much as copying them.
    let span = rows[0].start..rows[rows.len() - 1].end;
    let count = rows.iter().map(Range::len).sum::<usize>();
    check_available((bytes_in(&span) as f64 * count as f64 / span.len() as f64) as usize)?;
    let indices = UInt64Array::from_iter_values(rows.iter().cloned().flatten().map(|row| row as u64));
    match batch.num_columns() {
        0 => Ok(batch.slice(0, indices.len())),
        _ => Ok(take_record_batch(batch, &indices)?),
    }
}
