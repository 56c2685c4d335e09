//! Arrow batches that are in memory.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::compute::take_record_batch;
use arrow_array::{RecordBatch, UInt64Array};
use arrow_schema::{Schema, SchemaRef};

use super::conform::conform;
use super::digest::Digest;
use super::ipc::IpcFile;
use super::part::Part;
use super::schema::normalize;
use super::size::array_bytes;
use super::table::Section;
use crate::error::Result;
use crate::memory::{Arena, check_available};

/// Sections have a fixed length, so that the order of batches does not depend on how a table is chunked.
const SECTION_ROWS: usize = 1 << 16;
/// More ranges of one batch than this are copied together, since each chunk has a cost of its own.
const MAX_SLICES: usize = 32;

/// Where each of some consecutive runs of rows starts, and then the number of rows.
struct Starts(Vec<usize>);

impl Starts {
    fn new(lengths: impl Iterator<Item = usize>) -> Self {
        let mut starts = vec![0];
        lengths.for_each(|len| starts.push(starts[starts.len() - 1] + len));
        Self(starts)
    }

    fn total(&self) -> usize {
        self.0[self.0.len() - 1]
    }

    /// The runs that hold `rows`, each with its own rows among them.
    fn overlaps(&self, rows: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
        let first = self.0.partition_point(|&start| start <= rows.start) - 1;
        (first..self.0.len() - 1).take_while(move |&run| self.0[run] < rows.end).map(move |run| {
            let (start, end) = (self.0[run], self.0[run + 1]);
            (run, rows.start.max(start) - start..rows.end.min(end) - start)
        })
    }

    /// Gives `read` each run that holds some of a section's `rows`, with its own rows among them.
    fn read(
        &self,
        section: usize,
        rows: &[Range<usize>],
        read: impl Fn(usize, &[Range<usize>]) -> Result<Vec<RecordBatch>>,
    ) -> Result<Vec<RecordBatch>> {
        let first = section * SECTION_ROWS;
        let pieces: Vec<_> = rows.iter().flat_map(|rows| self.overlaps(first + rows.start..first + rows.end)).collect();
        let mut chunks = Vec::new();
        for same in pieces.chunk_by(|a, b| a.0 == b.0) {
            let rows: Vec<_> = same.iter().map(|(_, rows)| rows.clone()).collect();
            chunks.extend(read(same[0].0, &rows)?);
        }
        Ok(chunks)
    }
}

pub(super) struct Resident {
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
    starts: Starts,
}

impl Resident {
    pub fn new(schema: SchemaRef, mut batches: Vec<RecordBatch>) -> Self {
        batches.retain(|batch| batch.num_rows() > 0);
        Self { schema, starts: Starts::new(batches.iter().map(RecordBatch::num_rows)), batches }
    }

    fn sections_of(&self, columns: &[usize]) -> Vec<Section> {
        let bytes_in = |(batch, rows): (usize, Range<usize>)| -> u64 {
            columns.iter().map(|&column| array_bytes(self.batches[batch].column(column), rows.clone())).sum()
        };
        let section = |start: usize| {
            let rows = start..self.starts.total().min(start + SECTION_ROWS);
            Section { rows: rows.len() as u64, bytes: self.starts.overlaps(rows).map(bytes_in).sum() }
        };
        (0..self.starts.total()).step_by(SECTION_ROWS).map(section).collect()
    }

    /// The same part, read from `file`, which has its rows and its fingerprint.
    pub fn moved_to(self, file: IpcFile) -> Moved {
        let starts = Starts::new(file.sections(&Schema::empty()).iter().map(|section| section.rows as usize));
        let columns = (0..self.schema.fields().len()).map(|column| self.sections_of(&[column])).collect();
        Moved { file, starts, sections: self.sections_of(&[]), columns }
    }
}

impl Part for Resident {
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
        // What cannot be normalized cannot be read either, so it need not be told apart.
        if let Ok(schema) = normalize(&self.schema).map(Arc::new) {
            self.batches.iter().filter_map(|batch| conform(batch, &schema).ok()).for_each(|batch| digest.add(&batch));
        }
        digest.finish()
    }
}

/// A table that is too large to copy in memory. It has the sections of a [`Resident`], and so gives the same batches.
pub(super) struct Moved {
    file: IpcFile,
    /// Of the file's own sections.
    starts: Starts,
    /// With no column, and with each one alone.
    sections: Vec<Section>,
    columns: Vec<Vec<Section>>,
}

impl Part for Moved {
    fn schema(&self) -> &SchemaRef {
        self.file.schema()
    }

    fn sections(&self, wanted: &Schema) -> Vec<Section> {
        let mut sections = self.sections.clone();
        for column in wanted_columns(self.schema(), wanted) {
            sections.iter_mut().zip(&self.columns[column]).for_each(|(section, own)| section.bytes += own.bytes);
        }
        sections
    }

    fn read(&self, section: usize, rows: &[Range<usize>], wanted: &Schema, arena: &Arena) -> Result<Vec<RecordBatch>> {
        self.starts.read(section, rows, |stored, rows| self.file.read(stored, rows, wanted, arena))
    }

    fn fingerprint(&self) -> u64 {
        self.file.fingerprint()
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

/// The `rows` of a batch, which are sorted and not empty, in memory of their own.
pub(super) fn copy_rows(batch: &RecordBatch, rows: &[Range<usize>]) -> Result<RecordBatch> {
    let bytes_in = |rows: &Range<usize>| -> u64 {
        batch.columns().iter().map(|column| array_bytes(column, rows.clone())).sum::<u64>() + 8 * rows.len() as u64
    };
    // Measuring each of many small ranges would cost as much as copying them.
    let (span, count) = (rows[0].start..rows[rows.len() - 1].end, rows.iter().map(Range::len).sum::<usize>());
    check_available((bytes_in(&span) as f64 * count as f64 / span.len() as f64) as usize)?;
    let indices = UInt64Array::from_iter_values(rows.iter().cloned().flatten().map(|row| row as u64));
    match batch.num_columns() {
        0 => Ok(batch.slice(0, indices.len())),
        _ => Ok(take_record_batch(batch, &indices)?),
    }
}
