//! Copies runs of cells to their places, with fill around them.
//!
//! A padded row, a window, a packed segment and a replay slice are all such runs.

use crate::memory::prefetch;
use crate::tensor::Converter;

/// Consecutive cells of one chunk, and where they go.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Run {
    pub chunk: u32,
    /// The pick that it belongs to.
    pub pick: u32,
    pub start: usize,
    pub len: usize,
    /// The first cell's position in the output.
    pub at: usize,
    /// False for a copy of an edge value, which stands outside its series.
    pub real: bool,
}

/// How one cell is copied.
#[derive(Clone, Copy)]
pub(crate) struct Cells<'a> {
    /// Its bytes in the source and in the output.
    pub from: usize,
    pub to: usize,
    pub converter: Option<&'a Converter>,
    /// One element of the fill.
    pub fill: &'a [u8],
}

/// Below this many bytes of output a run, one fill of everything costs less than one for each gap.
const SHORT_RUN_BYTES: usize = 512;
const CACHE_LINE: usize = 64;

/// Writes all of `out`. The runs are apart and in order. Says whether every value fitted its dtype.
///
/// ```text
/// source  a b c d e      runs  cd at 0, a at 4      out  c d . . a .
/// ```
pub(crate) fn place<'a>(runs: &[Run], source: impl Fn(u32) -> &'a [u8], cells: Cells, out: &mut [u8]) -> bool {
    let short = out.len() < runs.len() * SHORT_RUN_BYTES;
    let (ahead, most_lines) = if short { (12, 4) } else { (3, 24) };
    let ask_for = |run: &Run| {
        let first = source(run.chunk).as_ptr().wrapping_add(run.start * cells.from);
        let lines = (first as usize % CACHE_LINE + run.len * cells.from).div_ceil(CACHE_LINE).min(most_lines);
        (0..lines).for_each(|line| prefetch(first.wrapping_add(line * CACHE_LINE)));
    };
    runs.iter().take(ahead).for_each(ask_for);
    let gaps = runs.iter().map(|run| run.len).sum::<usize>() * cells.to < out.len();
    if short && gaps {
        fill(out, cells.fill);
    }
    let (mut written, mut all_fit) = (0, true);
    for (position, run) in runs.iter().enumerate() {
        runs.get(position + ahead).inspect(|later| ask_for(later));
        let (at, from) = (run.at * cells.to, &source(run.chunk)[run.start * cells.from..][..run.len * cells.from]);
        if !short && written < at {
            fill(&mut out[written..at], cells.fill);
        }
        written = at + run.len * cells.to;
        match cells.converter {
            None => out[at..written].copy_from_slice(from),
            Some(converter) => all_fit &= converter.run(from, &mut out[at..written]),
        }
    }
    if !short {
        fill(&mut out[written..], cells.fill);
    }
    all_fit
}

/// What a mask holds for a copy of an edge value, until [`super::missing::fill_from_edges`] has seen it.
pub(crate) const EDGE_COPY: u8 = 2;

/// Writes all of a mask that has `flags` bytes for each cell.
pub(crate) fn place_mask(runs: &[Run], flags: usize, out: &mut [u8]) {
    out.fill(0);
    for run in runs {
        out[run.at * flags..][..run.len * flags].fill(if run.real { 1 } else { EDGE_COPY });
    }
}

/// Repeats one element all over `out`.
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
