//! Maps each position of a window to a time step. The loader and the replay buffer both use it.
//!
//! ```text
//! series      a b c        offsets -2..5 from anchor 0
//! shown   a a a b c c c
//! real    . . x x x . .
//! ```

use std::ops::Range;

use serde::Serialize;

use crate::limits::MAX_BATCH_BYTES;

/// Longer than any series, and small enough not to overflow.
const MAX_OFFSET: i64 = 1 << 60;

/// The offsets of a span, as runs of consecutive steps.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Offsets {
    pub runs: Vec<Range<i64>>,
    #[serde(skip)]
    pub len: usize,
}

/// `len` consecutive positions of a window, starting at `at`.
#[derive(Clone, Copy)]
pub(crate) struct WindowPart {
    pub at: usize,
    pub len: usize,
    /// The first time step that they show if they are real, and otherwise the nearest time step of the series.
    pub time_step: usize,
    /// Whether the positions are inside the series.
    pub real: bool,
}

impl Offsets {
    pub(super) fn new(offsets: impl IntoIterator<Item = i64>) -> Self {
        let offsets = offsets.into_iter();
        let mut all = Self { runs: Vec::new(), len: offsets.size_hint().0 };
        if all.len <= MAX_BATCH_BYTES {
            for offset in offsets.map(|offset| offset.clamp(-MAX_OFFSET, MAX_OFFSET)) {
                match all.runs.last_mut() {
                    Some(run) if run.end == offset => run.end += 1,
                    _ => all.runs.push(offset..offset + 1),
                }
            }
            all.len = all.runs.iter().map(|run| (run.end - run.start) as usize).sum();
        }
        all
    }

    pub(super) fn before(steps: usize) -> Self {
        Self { runs: std::iter::once(-(steps.min(MAX_BATCH_BYTES) as i64)..0).collect(), len: steps }
    }

    pub(super) fn ahead(steps: usize) -> Self {
        Self { runs: std::iter::once(0..steps.min(MAX_BATCH_BYTES) as i64).collect(), len: steps }
    }

    /// How far a window extends before its anchor, and from its anchor on.
    pub fn reach(&self) -> (usize, usize) {
        let first = self.runs.iter().map(|run| run.start).fold(0, i64::min);
        let end = self.runs.iter().map(|run| run.end).fold(0, i64::max);
        (-first as usize, end as usize)
    }

    /// Visits the parts of the window around `anchor` in order, for a series of `length`. An empty series has no parts.
    #[inline(always)]
    pub fn for_each_part(&self, anchor: usize, length: usize, mut visit: impl FnMut(WindowPart)) {
        if length == 0 {
            return;
        }
        let mut at = 0;
        for run in &self.runs {
            let first = anchor as i64 + run.start;
            let end = anchor as i64 + run.end;
            let real_first = 0.clamp(first, end);
            let real_end = (length as i64).clamp(first, end);
            let before = (real_first - first) as usize;
            let within = (real_end - real_first) as usize;
            let after = (end - real_end) as usize;
            if before > 0 {
                visit(WindowPart { at, len: before, time_step: 0, real: false });
            }
            if within > 0 {
                visit(WindowPart { at: at + before, len: within, time_step: real_first as usize, real: true });
            }
            if after > 0 {
                visit(WindowPart { at: at + before + within, len: after, time_step: length - 1, real: false });
            }
            at += before + within + after;
        }
    }
}
