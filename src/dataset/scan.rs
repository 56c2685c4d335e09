//! Passes over a table that keep only a few pieces in memory at a time.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{Schema, SchemaRef};

use crate::error::{Error, Result};
use crate::memory::{Budget, SpareRoom, in_order};
use crate::source::{Section, Sizing, Table, total_bytes};

/// About the maximum decoded size of one piece.
pub(super) const PIECE_BYTES: u64 = 8 << 20;
/// The maximum rows of one piece, for columns that take little or no memory until they are processed.
const PIECE_ROWS: u64 = 1 << 18;

/// The maximum size of one piece of a large read, for files with long pages.
const LARGE_PIECE_BYTES: u64 = 128 << 20;
/// Unless a loader sets a budget, rewriting uses about this much memory. Data of up to a quarter of that is
/// not spilled to disk.
pub(super) const DEFAULT_MEMORY: u64 = Budget::DEFAULT.reading();

pub(super) fn count_rows(table: &dyn Table) -> u64 {
    table.sections(&Arc::new(Schema::empty())).iter().map(|section| section.rows).sum()
}

/// Each section with its range of rows.
pub(super) fn with_ranges(sections: &[Section]) -> impl Iterator<Item = (Range<u64>, &Section)> {
    sections.iter().scan(0, |next, section| {
        *next += section.rows;
        Some((*next - section.rows..*next, section))
    })
}

/// `bytes * part / whole`, rounded up and without overflow.
pub(super) fn share(bytes: u64, part: u64, whole: u64) -> u64 {
    (u128::from(bytes) * u128::from(part)).div_ceil(u128::from(whole.max(1))) as u64
}

/// Divides the sections that `wanted` accepts into pieces: small sections are merged, and large ones are split.
pub(super) fn pieces_where(sections: &[Section], limit: u64, wanted: impl Fn(usize) -> bool) -> Vec<Range<u64>> {
    pieces_within(sections, Section { rows: PIECE_ROWS, bytes: limit }, wanted)
}

fn pieces_within(sections: &[Section], most: Section, wanted: impl Fn(usize) -> bool) -> Vec<Range<u64>> {
    let mut pieces = Vec::<Range<u64>>::new();
    let mut open_bytes = 0;
    for (_, (rows, section)) in with_ranges(sections).enumerate().filter(|(index, _)| wanted(*index)) {
        open_bytes += section.bytes;
        match pieces.last_mut() {
            Some(open)
                if open.end == rows.start && open_bytes <= most.bytes / 4 && rows.end - open.start <= PIECE_ROWS =>
            {
                open.end = rows.end;
            }
            _ => {
                let count = section.bytes.div_ceil(most.bytes).max(section.rows.div_ceil(most.rows)).min(section.rows);
                let start = |piece| rows.start + share(section.rows, piece, count);
                pieces.extend((0..count).map(|piece| start(piece)..start(piece + 1)));
                open_bytes = section.bytes;
            }
        }
    }
    pieces
}

/// All the rows of a table, in pieces.
pub(crate) fn pieces(table: &dyn Table, wanted: &SchemaRef) -> Result<Vec<Range<u64>>> {
    Ok(pieces_where(&table.sections_by(wanted, Sizing::FOR_PIECES)?, PIECE_BYTES, |_| true))
}

/// As [`pieces`], with fewer splits within a row group, since each split decodes its dictionaries again.
///
/// These pieces depend on the memory and the threads, so a pass over them must give the same result for any split.
pub(super) fn large_pieces(table: &dyn Table, wanted: &SchemaRef) -> Result<Vec<Range<u64>>> {
    let sections = table.sections_by(wanted, Sizing::FOR_PIECES)?;
    let held_at_once = 2 * rayon::current_num_threads() as u64 * PIECE_BYTES;
    let times = (Budget::current().reading().min(total_bytes(&sections) / 2) / held_at_once).clamp(1, 4);
    Ok(pieces_within(&sections, Section { rows: times * PIECE_ROWS, bytes: times * PIECE_BYTES }, |_| true))
}

/// Runs `work` on as many pieces at a time as the threads and the memory allow, and merges the results in order.
pub(super) fn each_piece<I: Sync, T: Send>(
    pieces: &[I],
    work: impl Fn(&I) -> Result<T> + Sync,
    merge: impl FnMut(T) -> Result<()> + Send,
) -> Result<()> {
    let fitting = (2 * Budget::current().reading() / PIECE_BYTES).max(2) as usize;
    in_order(pieces, fitting.min(2 * rayon::current_num_threads()), work, merge)
}

/// Calls `work` in parallel with each chunk of `pieces` and its first row, and `merge` with the results in order.
pub(crate) fn scan<T: Send>(
    table: &dyn Table,
    wanted: &SchemaRef,
    pieces: &[Range<u64>],
    work: impl Fn(u64, &RecordBatch) -> Result<T> + Sync,
    merge: impl FnMut(T) -> Result<()> + Send,
) -> Result<()> {
    // Plain numbers are the same either way, and an encoded read reuses their memory.
    scan_as(table, wanted, !has_text(wanted), pieces, work, merge)
}

/// Whether [`Table::read_encoded`] may return any column in another type.
pub(super) fn has_text(wanted: &Schema) -> bool {
    wanted.fields().iter().any(|field| field.data_type().is_string())
}

/// As [`scan`]. With `keeps_dictionaries`, the chunks come from [`Table::read_encoded`].
pub(super) fn scan_as<T: Send>(
    table: &dyn Table,
    wanted: &SchemaRef,
    keeps_dictionaries: bool,
    pieces: &[Range<u64>],
    work: impl Fn(u64, &RecordBatch) -> Result<T> + Sync,
    mut merge: impl FnMut(T) -> Result<()> + Send,
) -> Result<()> {
    let read = if keeps_dictionaries { Table::read_encoded } else { Table::read };
    let piece = |rows: &Range<u64>| -> Result<Vec<T>> {
        let mut results = Vec::new();
        let mut first = rows.start;
        for chunk in read(table, std::slice::from_ref(rows), wanted)? {
            if chunk.num_rows() > 0 {
                results.push(work(first, &chunk).map_err(|error| locate(table, error, |row| first + row))?);
                first += chunk.num_rows() as u64;
            }
        }
        Ok(results)
    };
    each_piece(pieces, piece, |results| results.into_iter().try_for_each(&mut merge))
}

/// Calls `read` on pieces of `ranges`, two at a time, for a table whose output is smaller than its input from `inner`.
///
/// The output is about `output_bytes` in total, and the memory for the `needed` columns stays in proportion to that.
pub(super) fn in_pieces(
    inner: &dyn Table,
    (ranges, needed): (&[Range<u64>], &SchemaRef),
    output_bytes: u64,
    read: impl Fn(&[Range<u64>]) -> Result<Vec<RecordBatch>> + Sync,
) -> Result<Vec<RecordBatch>> {
    let sections = inner.sections_by(needed, Sizing::FOR_PIECES)?;
    let limit = (output_bytes / 3).clamp(PIECE_BYTES, LARGE_PIECE_BYTES);
    if inner.is_scattered() && is_most(ranges, sections.iter().map(|section| section.rows).sum()) {
        return read(ranges);
    }
    let mut pieces = Vec::<Vec<Range<u64>>>::new();
    let mut open_bytes = limit;
    for (rows, section) in with_ranges(&sections) {
        let own = clipped(ranges, &rows);
        let count = total_rows(&own);
        if count == 0 {
            continue;
        }
        let bytes = share(section.bytes, count, section.rows);
        let piece_count = bytes.div_ceil(limit).clamp(1, count);
        for piece in 0..piece_count {
            if open_bytes + bytes / piece_count > limit / 2 {
                pieces.push(Vec::new());
                open_bytes = 0;
            }
            open_bytes += bytes / piece_count;
            let open = pieces.last_mut().expect("one is open");
            let numbers = share(count, piece, piece_count)..share(count, piece + 1, piece_count);
            for rows in nth_rows(&own, numbers) {
                push_range(open, rows);
            }
        }
    }
    let mut chunks = Vec::new();
    let keep = |more: Vec<RecordBatch>| {
        chunks.extend(more);
        Ok(())
    };
    // Each piece is read into the memory that an earlier one has freed.
    let spare = SpareRoom::default();
    spare.set(if pieces.len() > 2 { limit as usize } else { 0 });
    in_order(&pieces, 2, |piece| read(piece), keep)?;
    Ok(chunks)
}

pub(super) fn total_rows(ranges: &[Range<u64>]) -> u64 {
    ranges.iter().map(|range| range.end - range.start).sum()
}

/// Whether `ranges` cover so many of `rows` that reading all the rows costs little more.
pub(super) fn is_most(ranges: &[Range<u64>], rows: u64) -> bool {
    2 * total_rows(ranges) >= rows
}

/// The decoded size of the rows in `ranges`.
pub(super) fn bytes_of(sections: &[Section], ranges: &[Range<u64>]) -> u64 {
    with_ranges(sections)
        .map(|(rows, section)| share(section.bytes, total_rows(&clipped(ranges, &rows)), section.rows))
        .sum()
}

/// The intersection of sorted `ranges` with `rows`.
pub(crate) fn clipped(ranges: &[Range<u64>], rows: &Range<u64>) -> Vec<Range<u64>> {
    let later = &ranges[ranges.partition_point(|range| range.end <= rows.start)..];
    let within = later.iter().take_while(|range| range.start < rows.end);
    within.map(|range| range.start.max(rows.start)..range.end.min(rows.end)).collect()
}

/// The rows whose indices among the rows of `ranges` are `numbers`.
fn nth_rows(ranges: &[Range<u64>], numbers: Range<u64>) -> Vec<Range<u64>> {
    let mut rows = Vec::new();
    let mut before = 0;
    for range in ranges {
        let len = range.end - range.start;
        let within = |number: u64| range.start + number.saturating_sub(before).min(len);
        push_range(&mut rows, within(numbers.start)..within(numbers.end));
        before += len;
    }
    rows
}

/// Pairs each chunk that was read for `ranges` with the ranges of its own rows.
pub(super) fn with_rows(chunks: Vec<RecordBatch>, ranges: &[Range<u64>]) -> Vec<(RecordBatch, Vec<Range<u64>>)> {
    let mut ranges = ranges.iter().cloned();
    let mut open = 0..0;
    let each = |chunk: RecordBatch| {
        let mut own = Vec::new();
        let mut missing = chunk.num_rows() as u64;
        while missing > 0 {
            if open.is_empty() {
                open = ranges.next().expect("a table returns the requested rows");
            }
            let taken = missing.min(open.end - open.start);
            own.push(open.start..open.start + taken);
            open.start += taken;
            missing -= taken;
        }
        (chunk, own)
    };
    chunks.into_iter().filter(|chunk| chunk.num_rows() > 0).map(each).collect()
}

/// Adds the file and its row number to `error`, if the error has a row that `position` can map into `table`.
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

/// Sorted rows as ranges, with adjacent rows merged.
pub(crate) fn ranges_of(rows: impl IntoIterator<Item = u64>) -> Vec<Range<u64>> {
    let mut ranges = Vec::new();
    for row in rows {
        push_range(&mut ranges, row..row + 1);
    }
    ranges
}

/// Appends rows to sorted ranges, merging adjacent ranges.
pub(super) fn push_range(ranges: &mut Vec<Range<u64>>, rows: Range<u64>) {
    match ranges.last_mut() {
        Some(last) if last.end == rows.start => last.end = rows.end,
        _ if rows.is_empty() => {}
        _ => ranges.push(rows),
    }
}
