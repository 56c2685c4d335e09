//! Follows the picked rows down a column's nested lists, to runs of cells and their positions in the batch.
//!
//! ```text
//! lists   [a b c] [] [d]                  a window at offsets -1..2 of [a b c], anchor 0
//! runs    abc at 0, d at 6                ab at 1
//! batch   a b c   . . .   d . .           . a b
//! ```

use std::ops::Range;

use super::place::Run;
use super::rows::Rows;
use super::view::{ChunkLocation, Level, View};
use crate::error::Result;
use crate::layout::{Axis, Column, FillRule, Holdout, Offsets, Overflow, Rule, WindowPart, check_batch_bytes};
use crate::memory::{prefetched, prefetched_by};

/// How many rows ahead the list offsets are prefetched.
const ROWS_AHEAD: usize = 48;

/// The runs of one column, sorted by output position.
pub(super) struct Trace {
    pub runs: Vec<Run>,
    /// The size of the batch axis and of each traced axis. A jagged column has only its total length.
    pub shape: Vec<usize>,
    /// Each slot's length on the outermost axis, if the column needs it.
    pub lengths: Vec<i64>,
    /// The cells that are not padding.
    pub filled: usize,
    /// The filled cells plus the copies of edge values.
    covered: usize,
    cell_bytes: usize,
}

impl Trace {
    pub fn new(rows: &Rows, column: &Column, cell_bytes: usize, truncated: &mut Vec<bool>) -> Result<Self> {
        let views = &rows.chunks.views[column.reading];
        let per_segment = rows.segments.filter(|_| column.time_axis().is_none());
        let shape = [rows.slots].into_iter().chain(per_segment).collect();
        // With one row per slot, the first axis is traced directly from the rows.
        let starts_from_rows = per_segment.is_none() && !column.rules.is_empty();
        let runs = if starts_from_rows { Vec::new() } else { rows.runs(per_segment) };
        let mut trace = Self { runs, shape, lengths: Vec::new(), filled: 0, covered: 0, cell_bytes };
        for (level, rule) in column.rules.iter().enumerate() {
            let lists = std::mem::take(&mut trace.runs);
            let picked = PickedLists { rows, views, level, lists: &lists, are_rows: starts_from_rows && level == 0 };
            match rule {
                Rule::Pad(axis) => trace.pad(&picked, axis, truncated)?,
                Rule::Jagged(axis) => trace.jagged(&picked, axis, truncated),
                Rule::Window { offsets, known } if column.missing == FillRule::Edge => {
                    trace.window::<true>(&picked, offsets, *known)?
                }
                Rule::Window { offsets, known } => trace.window::<false>(&picked, offsets, *known)?,
                Rule::Segment => trace.segment(&picked, truncated)?,
            }
            if level == column.time_axis().unwrap_or(0) && (column.lengths || matches!(rule, Rule::Jagged(_))) {
                trace.count(&picked);
            }
        }
        let add = |(filled, covered), run: &Run| (filled + usize::from(run.real) * run.len, covered + run.len);
        (trace.filled, trace.covered) = trace.runs.iter().fold((0, 0), add);
        Ok(trace)
    }

    pub fn cells(&self) -> usize {
        self.shape.iter().fold(1, |cells, &size| cells.saturating_mul(size))
    }

    /// Whether the runs cover every cell.
    pub fn has_no_gap(&self) -> bool {
        self.covered == self.cells()
    }

    fn add_axis(&mut self, size: usize) -> Result<()> {
        self.shape.push(size);
        check_batch_bytes(self.cells().saturating_mul(self.cell_bytes.max(1)))
    }

    fn count(&mut self, picked: &PickedLists) {
        let by_slot = |runs: &[Run]| {
            let mut items = vec![0; picked.rows.slots];
            for run in runs.iter().filter(|run| run.real) {
                items[picked.rows.picks[run.pick as usize].slot as usize] += run.len as i64;
            }
            items
        };
        self.lengths = by_slot(&self.runs);
        // With a time axis of 1, each of a row's features has counted the same time steps.
        if picked.level > 0 {
            self.lengths
                .iter_mut()
                .zip(by_slot(picked.lists))
                .for_each(|(length, features)| *length /= features.max(1));
        }
    }

    /// Adds one truncated run per list, still at the list's own position. Returns the longest run's length.
    fn truncate(&mut self, picked: &PickedLists, axis: &Axis, truncated: &mut Vec<bool>) -> usize {
        self.runs.reserve(picked.len());
        let mut longest = 0;
        picked.for_each(
            #[inline(always)]
            |list, items| {
                let items = picked.rows.before_holdout(list.pick, items, axis.holdout);
                let kept = kept(items.clone(), axis);
                if kept.len() < items.len() {
                    picked.rows.mark_truncated(truncated, list.pick);
                }
                longest = longest.max(kept.len());
                self.runs.push(Run { start: kept.start, len: kept.len(), ..list });
            },
        );
        longest
    }

    fn pad(&mut self, picked: &PickedLists, axis: &Axis, truncated: &mut Vec<bool>) -> Result<()> {
        // Vectors are often stored as plain lists. Lists that need no padding are copied together, as one run.
        let is_full = |&len: &usize| len <= axis.cut && axis.width(len) == len && axis.holdout == Holdout::Never;
        if let Some(width) = picked.common_length().filter(is_full) {
            let items = |lists: &Run| {
                let start = picked.level(lists).range(lists.start).start;
                Run { start, len: lists.len * width, at: lists.at * width, ..*lists }
            };
            self.runs.extend(picked.lists.iter().filter(|lists| lists.len > 0).map(items));
            return self.add_axis(width);
        }
        let width = axis.width(self.truncate(picked, axis, truncated));
        self.add_axis(width)?;
        for run in &mut self.runs {
            run.at = run.at * width + axis.start(run.len, width);
        }
        Ok(())
    }

    fn jagged(&mut self, picked: &PickedLists, axis: &Axis, truncated: &mut Vec<bool>) {
        self.truncate(picked, axis, truncated);
        let mut total = 0;
        for run in &mut self.runs {
            run.at = total;
            total += run.len;
        }
        self.shape = vec![total];
    }

    /// With `EDGE`, the positions outside a series get copies of its nearest value.
    fn window<const EDGE: bool>(&mut self, picked: &PickedLists, offsets: &Offsets, known: bool) -> Result<()> {
        self.add_axis(offsets.len)?;
        self.runs.reserve(picked.len() * (offsets.runs.len() + usize::from(EDGE)));
        let is_past = picked.rows.is_forecast_past(offsets);
        picked.for_each(
            #[inline(always)]
            |list, items| {
                let visible = picked.rows.visible(list.pick, items.len(), known);
                let anchor = picked.rows.picks[list.pick as usize].start as usize;
                offsets.for_each_part(
                    anchor,
                    visible,
                    #[inline(always)]
                    |part: WindowPart| {
                        let start = items.start + part.time_step;
                        let at = list.at * offsets.len + part.at;
                        if part.real {
                            self.runs.push(Run { start, len: part.len, at, ..list });
                        } else if EDGE && !(is_past && anchor == 0) {
                            self.runs.extend((at..at + part.len).map(|at| Run {
                                start,
                                len: 1,
                                at,
                                real: false,
                                ..list
                            }));
                        }
                    },
                );
            },
        );
        Ok(())
    }

    fn segment(&mut self, picked: &PickedLists, truncated: &mut Vec<bool>) -> Result<()> {
        let pack = picked.rows.layout.pack().expect("segments belong to packs");
        self.add_axis(pack.length)?;
        let mut end = 0;
        picked.for_each(|list, items| {
            let pick = picked.rows.picks[list.pick as usize];
            if pack.overflow == Overflow::Truncate
                && pack.strategy == crate::Strategy::BestFit
                && items.len() > pack.length
            {
                picked.rows.mark_truncated(truncated, list.pick);
            }
            let at = end.max(list.at * pack.length);
            end = at + pick.len as usize;
            self.runs.push(Run { start: items.start + pick.start as usize, len: pick.len as usize, at, ..list });
        });
        Ok(())
    }
}

/// The items of a list that remain after truncation.
#[inline]
pub(super) fn kept(items: Range<usize>, axis: &Axis) -> Range<usize> {
    let len = items.len().min(axis.cut);
    if axis.keep_end { items.end - len..items.end } else { items.start..items.start + len }
}

/// The lists of one level that are in the batch.
struct PickedLists<'a> {
    rows: &'a Rows<'a>,
    views: &'a [View],
    level: usize,
    lists: &'a [Run],
    /// Whether the lists are the rows themselves, in which case `lists` is empty.
    are_rows: bool,
}

impl PickedLists<'_> {
    fn len(&self) -> usize {
        if self.are_rows { self.rows.locations.len() } else { self.lists.len() }
    }

    #[inline(always)]
    fn level(&self, lists: &Run) -> &Level {
        &self.views[lists.chunk as usize].levels[self.level]
    }

    /// The runs of lists, with their offsets prefetched.
    #[inline(always)]
    fn runs(&self) -> impl Iterator<Item = &Run> {
        prefetched(self.lists, |lists| self.level(lists).prefetch(lists.start))
    }

    /// The common length of the lists, if they are contiguous inner lists that all have the same length.
    fn common_length(&self) -> Option<usize> {
        let first = self.lists.iter().find(|lists| lists.len > 0).filter(|_| self.level > 0)?;
        let length = self.level(first).range(first.start).len();
        let alike = |lists: &Run| self.level(lists).all_have(length, lists.start..lists.start + lists.len);
        self.runs().all(alike).then_some(length)
    }

    /// Visits each list as a run of length one, with the range of its items.
    #[inline(always)]
    fn for_each(&self, mut visit: impl FnMut(Run, Range<usize>)) {
        if self.are_rows {
            let outermost = |location: &ChunkLocation| &self.views[location.chunk].levels[0];
            let locations = prefetched_by(ROWS_AHEAD, &self.rows.locations, |location| {
                outermost(location).prefetch(location.index)
            });
            for ((location, picked), pick) in locations.zip(self.rows.picks).zip(0..) {
                let at = picked.slot as usize;
                let list = Run { chunk: location.chunk as u32, pick, start: location.index, len: 1, at, real: true };
                visit(list, outermost(location).range(location.index));
            }
            return;
        }
        for run in self.runs() {
            for within in 0..run.len {
                visit(Run { at: run.at + within, ..*run }, self.level(run).range(run.start + within));
            }
        }
    }
}
