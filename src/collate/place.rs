//! Copies runs of cells to their output positions, and fills the gaps between them.
//!
//! A padded row, a window, a packed segment and a replay slice are all such runs.

use crate::memory::{LINES_IN_FLIGHT, prefetch, prefetched_by};
use crate::tensor::{CACHE_LINE, Converter};

/// Consecutive cells of one chunk, and their output position.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Run {
    pub chunk: u32,
    /// The pick that the run belongs to.
    pub pick: u32,
    pub start: usize,
    pub len: usize,
    /// The first cell's position in the output.
    pub at: usize,
    /// False for a copy of an edge value, which pads a position outside its series.
    pub real: bool,
}

/// How one cell is copied.
#[derive(Clone, Copy)]
pub(crate) struct CellCopy<'a> {
    /// The cell's size in bytes, in the source and in the output.
    pub from: usize,
    pub to: usize,
    pub converter: Option<&'a Converter>,
    /// The bytes of the fill value.
    pub fill: &'a [u8],
}

/// Below this many output bytes per run, filling everything first costs less than filling each gap.
const SHORT_RUN_BYTES: usize = 512;
const MAX_UNSHARED_BYTES: usize = 4 << 20;
/// Prefetching from a source of up to this size only costs time.
const CPU_CACHE_BYTES: usize = 128 << 10;

/// Writes all of `out`. The runs must be sorted and disjoint. Returns whether every value fitted its dtype.
///
/// ```text
/// source  a b c d e      runs  cd at 0, a at 4      out  c d . . a .
/// ```
pub(crate) fn place<'a>(
    runs: &[Run],
    source: impl Fn(u32) -> &'a [u8] + Sync,
    cells: CellCopy,
    out: &mut [u8],
) -> bool {
    let (Some(first), Some(last)) = (runs.first(), runs.last()) else {
        fill(out, cells.fill);
        return true;
    };
    // Small data, or values that all the chunks share.
    let is_cached =
        source(first.chunk).len() <= CPU_CACHE_BYTES && std::ptr::eq(source(first.chunk), source(last.chunk));
    let source = |run: &Run| &source(run.chunk)[run.start * cells.from..];
    place_from(runs, &source, is_cached, cells, (0, out))
}

/// `source` returns a run's bytes, followed by the rest of their chunk.
///
/// `out` starts at cell `first`. On a loader's thread, a large output is written in parallel.
fn place_from<'a>(
    runs: &[Run],
    source: &(impl Fn(&Run) -> &'a [u8] + Sync),
    is_cached: bool,
    cells: CellCopy,
    (first, out): (usize, &mut [u8]),
) -> bool {
    if out.len() > MAX_UNSHARED_BYTES && runs.len() > 1 && rayon::current_thread_index().is_some() {
        let half = runs.len() / 2;
        let (before, after) = out.split_at_mut((runs[half].at - first) * cells.to);
        let (first_fit, others_fit) = rayon::join(
            || place_from(&runs[..half], source, is_cached, cells, (first, before)),
            || place_from(&runs[half..], source, is_cached, cells, (runs[half].at, after)),
        );
        return first_fit && others_fit;
    }
    let copied = runs.iter().map(|run| run.len).sum::<usize>();
    let ahead = (LINES_IN_FLIGHT / (copied * cells.from / runs.len().max(1) / CACHE_LINE + 2)).max(2);
    let prefetch_one = |run: &Run| {
        if !is_cached {
            let start = source(run).as_ptr();
            let end = start.wrapping_add((run.len * cells.from).clamp(CACHE_LINE, LINES_IN_FLIGHT / 2 * CACHE_LINE));
            let mut line = start.wrapping_sub(start.addr() % CACHE_LINE);
            while line < end {
                prefetch(line);
                line = line.wrapping_add(CACHE_LINE);
            }
        }
    };
    let short = out.len() < runs.len() * SHORT_RUN_BYTES;
    if short && copied * cells.to < out.len() {
        fill(out, cells.fill);
    }
    let mut filler = [0; CACHE_LINE];
    fill(&mut filler, cells.fill);
    let mut written = 0;
    let mut all_fit = true;
    for run in prefetched_by(ahead, runs, prefetch_one) {
        let source = source(run);
        let at = (run.at - first) * cells.to;
        let len = run.len * cells.to;
        if !short && written < at {
            fill(&mut out[written..at], cells.fill);
        }
        written = at + len;
        match cells.converter {
            None if short => copy_short(source, len, &filler, &mut out[at..]),
            None => out[at..written].copy_from_slice(&source[..len]),
            Some(converter) => all_fit &= converter.run(&source[..run.len * cells.from], &mut out[at..written]),
        }
    }
    if !short {
        fill(&mut out[written..], cells.fill);
    }
    all_fit
}

/// Copies `len` bytes, and may overwrite the next [`CACHE_LINE`] bytes of `out` with `filler`.
///
/// Copying a whole cache line and overwriting the excess avoids an unpredictable branch on the length.
#[inline(always)]
fn copy_short(source: &[u8], len: usize, filler: &[u8; CACHE_LINE], out: &mut [u8]) {
    match source.first_chunk::<CACHE_LINE>() {
        Some(line) if len <= CACHE_LINE && out.len() >= 2 * CACHE_LINE => {
            out[..CACHE_LINE].copy_from_slice(line);
            out[len..][..CACHE_LINE].copy_from_slice(filler);
        }
        _ => out[..len].copy_from_slice(&source[..len]),
    }
}

/// The mask value for a copy of an edge value, until [`super::missing::fill_from_edges`] clears it.
pub(crate) const EDGE_COPY: u8 = 2;

/// Writes all of a mask that has `flags` bytes for each cell.
pub(crate) fn place_mask(runs: &[Run], flags: usize, out: &mut [u8]) {
    static ONES_THEN_ZEROS: [[u8; CACHE_LINE]; 2] = [[1; CACHE_LINE], [0; CACHE_LINE]];
    out.fill(0);
    for run in runs {
        let out = &mut out[run.at * flags..];
        let len = run.len * flags;
        match out.first_chunk_mut::<CACHE_LINE>() {
            Some(line) if len <= CACHE_LINE && run.real => {
                line.copy_from_slice(&ONES_THEN_ZEROS.as_flattened()[CACHE_LINE - len..][..CACHE_LINE])
            }
            _ => out[..len].fill(if run.real { 1 } else { EDGE_COPY }),
        }
    }
}

/// As [`place_mask`], with 0 for a copy of an edge value. This is faster when most cells are real.
pub(super) fn mask_gaps(runs: &[Run], flags: usize, out: &mut [u8]) {
    out.fill(1);
    let mut written = 0;
    for run in runs.iter().filter(|run| run.real) {
        if written < run.at {
            out[written * flags..run.at * flags].fill(0);
        }
        written = run.at + run.len;
    }
    out[written * flags..].fill(0);
}

/// Fills `out` with copies of one element.
#[inline]
pub(crate) fn fill(out: &mut [u8], element: &[u8]) {
    fn repeat<const N: usize>(out: &mut [u8], element: &[u8]) {
        out.as_chunks_mut::<N>().0.fill(element.try_into().expect("one element's bytes"));
    }
    match element.len() {
        _ if element.iter().all(|&byte| byte == element[0]) => out.fill(element[0]),
        2 => repeat::<2>(out, element),
        4 => repeat::<4>(out, element),
        _ => repeat::<8>(out, element),
    }
}
