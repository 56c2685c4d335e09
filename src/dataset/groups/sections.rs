//! Splits rows, or chunks of rows, at group boundaries.

use std::ops::Range;

use arrow_array::RecordBatch;

use crate::column::{Names, prune};
use crate::dataset::scan::{share, with_ranges};
use crate::error::Result;
use crate::source::{Sizing, Table};

const MIN_SECTION_BYTES: u64 = 64 << 10;

/// The cumulative decoded size at any row, assuming that the rows of a section are equally large.
pub(super) struct Sizes(Vec<(Range<u64>, u64, u64)>);

impl Sizes {
    pub fn of(table: &dyn Table, paths: &[Names], sizing: Sizing) -> Result<Self> {
        let sections = table.sections_by(&prune(table.schema(), paths), sizing)?;
        let mut sizes = Vec::with_capacity(sections.len());
        let mut before = 0;
        for (rows, section) in with_ranges(&sections) {
            sizes.push((rows, before, section.bytes));
            before += section.bytes;
        }
        Ok(Self(sizes))
    }

    fn before(&self, row: u64) -> u64 {
        let section = self.0.get(self.0.partition_point(|(rows, ..)| rows.end < row));
        section.map_or(0, |(rows, before, bytes)| before + share(*bytes, row - rows.start, rows.end - rows.start))
    }

    pub fn between(&self, start: u64, end: u64) -> u64 {
        self.before(end) - self.before(start)
    }
}

/// The first group of each section, and then the number of groups. The order of streamed batches depends on it.
pub(super) fn section_starts(sizes: &Sizes, offsets: &[u64]) -> Vec<usize> {
    let mut starts = vec![0];
    let mut open_from = 0;
    for (group, &end) in offsets.iter().enumerate().skip(1) {
        let before = sizes.before(end);
        if before - open_from >= MIN_SECTION_BYTES || group + 1 == offsets.len() {
            starts.push(group);
            open_from = before;
        }
    }
    starts
}

/// Splits chunks into runs of whole groups, each returned as its record batches and its offsets.
pub(super) fn whole_groups(
    chunks: Vec<RecordBatch>,
    sizes: impl Iterator<Item = u64>,
) -> Vec<(Vec<RecordBatch>, Vec<i64>)> {
    let mut sizes = sizes.map(|size| size as usize).peekable();
    let mut runs = Vec::<(Vec<RecordBatch>, Vec<i64>)>::new();
    let mut missing = 0;
    for chunk in chunks {
        let start = missing.min(chunk.num_rows());
        if let Some((pieces, _)) = runs.last_mut().filter(|_| start > 0) {
            pieces.push(chunk.slice(0, start));
            missing -= start;
        }
        let mut end = start;
        let mut offsets = vec![0];
        while let Some(size) = sizes.next_if(|size| end + size <= chunk.num_rows()) {
            end += size;
            offsets.push((end - start) as i64);
        }
        if end > start {
            runs.push((vec![chunk.slice(start, end - start)], offsets));
        }
        if let Some(size) = sizes.next_if(|_| end < chunk.num_rows()) {
            runs.push((vec![chunk.slice(end, chunk.num_rows() - end)], vec![0, size as i64]));
            missing = size - (chunk.num_rows() - end);
        }
    }
    runs
}
