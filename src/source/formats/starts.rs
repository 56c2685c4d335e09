//! Splits rows into sections of a fixed length, however they are chunked.

use std::ops::Range;

use arrow_array::RecordBatch;

use crate::error::Result;

/// Sections have a fixed length, so that the order of batches does not depend on how a table is chunked.
pub(super) const SECTION_ROWS: usize = 1 << 16;

/// The first row of each of several consecutive runs, followed by the total number of rows.
pub(super) struct Starts(Vec<usize>);

impl Starts {
    pub fn new(lengths: impl Iterator<Item = usize>) -> Self {
        let mut starts = vec![0];
        lengths.for_each(|len| starts.push(starts[starts.len() - 1] + len));
        Self(starts)
    }

    pub fn total(&self) -> usize {
        self.0[self.0.len() - 1]
    }

    /// The runs that overlap `rows`, each with the overlap relative to the run's start.
    pub fn overlaps(&self, rows: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
        let first = self.0.partition_point(|&start| start <= rows.start) - 1;
        (first..self.0.len() - 1).take_while(move |&run| self.0[run] < rows.end).map(move |run| {
            let start = self.0[run];
            let end = self.0[run + 1];
            (run, rows.start.max(start) - start..rows.end.min(end) - start)
        })
    }

    /// Calls `read` for each run that overlaps a section's `rows`, with the overlap relative to the run's start.
    pub fn read(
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
