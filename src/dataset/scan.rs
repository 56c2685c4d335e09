//! Passes over a table that hold only a few steps of it at a time.

use std::ops::Range;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use rayon::prelude::*;

use crate::error::{Error, Result};
use crate::source::{Section, Table};

/// About the most decoded data that one step reads.
pub(super) const STEP_BYTES: u64 = 8 << 20;
/// The most rows of one step, for columns that take little or no room until they are worked on.
const STEP_ROWS: u64 = 1 << 18;

pub(super) fn count_rows(table: &dyn Table) -> u64 {
    table.sections(table.schema()).iter().map(|section| section.rows).sum()
}

/// Each section beside its rows' positions.
pub(super) fn placed(sections: &[Section]) -> impl Iterator<Item = (Range<u64>, &Section)> {
    sections.iter().scan(0, |next, section| {
        *next += section.rows;
        Some((*next - section.rows..*next, section))
    })
}

/// The share of `bytes` that falls to `part` of `whole` rows.
pub(super) fn share(bytes: u64, part: u64, whole: u64) -> u64 {
    (u128::from(bytes) * u128::from(part)).div_ceil(u128::from(whole.max(1))) as u64
}

/// Cuts the rows of the sections that `wanted` accepts into steps: small sections join, large ones are split.
pub(super) fn steps_where(sections: &[Section], limit: u64, wanted: impl Fn(usize) -> bool) -> Vec<Range<u64>> {
    let (mut steps, mut open_bytes) = (Vec::<Range<u64>>::new(), 0);
    for (_, (rows, section)) in placed(sections).enumerate().filter(|(index, _)| wanted(*index)) {
        open_bytes += section.bytes;
        match steps.last_mut() {
            Some(open) if open.end == rows.start && open_bytes <= limit / 4 && rows.end - open.start <= STEP_ROWS => {
                open.end = rows.end;
            }
            _ => {
                let pieces = section.bytes.div_ceil(limit).max(section.rows.div_ceil(STEP_ROWS)).min(section.rows);
                let cut = |piece| rows.start + share(section.rows, piece, pieces);
                steps.extend((0..pieces).map(|piece| cut(piece)..cut(piece + 1)));
                open_bytes = section.bytes;
            }
        }
    }
    steps
}

/// All the rows of a table, in steps.
pub(crate) fn steps(table: &dyn Table, wanted: &SchemaRef) -> Vec<Range<u64>> {
    steps_where(&table.sections(wanted), STEP_BYTES, |_| true)
}

/// Does `work` on a few items at a time in parallel, and gives the results to `merge` in order.
pub(super) fn in_waves<I: Sync, T: Send>(
    items: &[I],
    work: impl Fn(&I) -> Result<T> + Sync,
    mut merge: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    items.chunks((2 * rayon::current_num_threads()).min(16)).try_for_each(|wave| {
        let results: Vec<_> = wave.par_iter().with_max_len(1).map(&work).collect();
        results.into_iter().try_for_each(|result| merge(result?))
    })
}

/// Gives each chunk of `steps` and its first row to `work` in parallel, and the results to `merge` in order.
pub(crate) fn scan<T: Send>(
    table: &dyn Table,
    wanted: &SchemaRef,
    steps: &[Range<u64>],
    work: impl Fn(u64, &RecordBatch) -> Result<T> + Sync,
    mut merge: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let step = |rows: &Range<u64>| -> Result<Vec<T>> {
        let mut next = rows.start;
        let each = |chunk: RecordBatch| {
            let first = next;
            next += chunk.num_rows() as u64;
            work(first, &chunk).map_err(|error| locate(table, error, |row| first + row))
        };
        table
            .read(std::slice::from_ref(rows), wanted)?
            .into_iter()
            .filter(|chunk| chunk.num_rows() > 0)
            .map(each)
            .collect()
    };
    in_waves(steps, step, |results| results.into_iter().try_for_each(&mut merge))
}

/// Names the file and the row there, if `error` has a row that `position` can find in `table`.
pub(crate) fn locate(table: &dyn Table, error: Error, position: impl FnOnce(u64) -> u64) -> Error {
    match error.row() {
        Some(row) if error.file().is_none() => table.locate(position(row), error),
        _ => error,
    }
}

/// The table's row that is the `nth` of those in `ranges`.
pub(super) fn nth_row(ranges: &[Range<u64>], mut nth: u64) -> u64 {
    for range in ranges {
        if nth < range.end - range.start {
            return range.start + nth;
        }
        nth -= range.end - range.start;
    }
    ranges.last().map_or(0, |range| range.end - 1)
}

/// Adds rows to sorted ranges, joining those that touch.
pub(super) fn push_range(ranges: &mut Vec<Range<u64>>, rows: Range<u64>) {
    match ranges.last_mut() {
        Some(last) if last.end == rows.start => last.end = rows.end,
        _ if rows.is_empty() => {}
        _ => ranges.push(rows),
    }
}
