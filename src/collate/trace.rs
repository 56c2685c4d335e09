//! Follows the picked rows down a column's lists, to runs of cells and their places in the batch.
//!
//! ```text
//! lists   [a b c] [] [d]                  a window at offsets -1..2 of [a b c], anchor 0
//! runs    abc at 0, d at 6                ab at 1
//! batch   a b c   . . .   d . .           . a b
//! ```

use std::ops::Range;

use super::place::Run;
use super::rows::Rows;
use super::view::{Level, View};
use crate::error::Result;
use crate::layout::{Axis, Column, FillRule, Offsets, Overflow, Rule, check_batch_bytes};
use crate::memory::prefetched;

/// The runs of one column, in order of their places.
pub(super) struct Trace {
    pub runs: Vec<Run>,
    /// The size of the batch's axis and of each axis walked. A jagged column has just its total.
    pub shape: Vec<usize>,
    /// Each slot's values on the outermost axis, if the column needs them.
    pub lengths: Vec<i64>,
    /// The cells that are not padding.
    pub filled: usize,
    cell_bytes: usize,
}

impl Trace {
    pub fn new(rows: &Rows, column: &Column, cell_bytes: usize, cut: &mut Vec<bool>) -> Result<Self> {
        let views = &rows.chunks.views[column.reading];
        let per_segment = rows.segments.filter(|_| column.time_axis().is_none());
        let shape = [rows.slots].into_iter().chain(per_segment).collect();
        let mut trace = Self { runs: rows.runs(per_segment), shape, lengths: Vec::new(), filled: 0, cell_bytes };
        for (level, rule) in column.rules.iter().enumerate() {
            let lists = std::mem::take(&mut trace.runs);
            let step = Step { rows, views, level, lists: &lists };
            match rule {
                Rule::Pad(axis) => trace.pad(&step, axis, cut)?,
                Rule::Jagged(axis) => trace.jagged(&step, axis, cut),
                Rule::Window { offsets, known } => {
                    trace.window(&step, offsets, *known, column.missing == FillRule::Edge)?
                }
                Rule::Segment => trace.segment(&step, cut)?,
            }
            if level == column.time_axis().unwrap_or(0) && (column.lengths || matches!(rule, Rule::Jagged(_))) {
                trace.count(&step);
            }
        }
        trace.filled = trace.runs.iter().map(|run| if run.real { run.len } else { 0 }).sum();
        Ok(trace)
    }

    pub fn cells(&self) -> usize {
        self.shape.iter().fold(1, |cells, &size| cells.saturating_mul(size))
    }

    fn add_axis(&mut self, size: usize) -> Result<()> {
        self.shape.push(size);
        check_batch_bytes(self.cells().saturating_mul(self.cell_bytes.max(1)))
    }

    fn count(&mut self, step: &Step) {
        let by_slot = |runs: &[Run]| {
            let mut items = vec![0; step.rows.slots];
            for run in runs.iter().filter(|run| run.real) {
                items[step.rows.picks[run.pick as usize].slot as usize] += run.len as i64;
            }
            items
        };
        self.lengths = by_slot(&self.runs);
        // Under a time axis of 1, each of a row's features has counted the same steps.
        if step.level > 0 {
            self.lengths.iter_mut().zip(by_slot(step.lists)).for_each(|(length, features)| *length /= features.max(1));
        }
    }

    /// One run for each list, which still has the list's own place.
    fn cut(&mut self, step: &Step, axis: &Axis, cut: &mut Vec<bool>) -> usize {
        self.runs.reserve(step.lists.len());
        let mut longest = 0;
        step.for_each(|list, items| {
            let kept = kept(items.clone(), axis);
            if kept.len() < items.len() {
                step.rows.mark(cut, list.pick);
            }
            longest = longest.max(kept.len());
            self.runs.push(Run { start: kept.start, len: kept.len(), ..list });
        });
        longest
    }

    fn pad(&mut self, step: &Step, axis: &Axis, cut: &mut Vec<bool>) -> Result<()> {
        // Vectors are often stored as plain lists. Full lists need no fill between them, so their runs stay whole.
        if let Some(width) = step.common_length().filter(|&len| len <= axis.cut && axis.width(len) == len) {
            let items = |lists: &Run| {
                let start = step.level(lists).range(lists.start).start;
                Run { start, len: lists.len * width, at: lists.at * width, ..*lists }
            };
            self.runs.extend(step.lists.iter().filter(|lists| lists.len > 0).map(items));
            return self.add_axis(width);
        }
        let width = axis.width(self.cut(step, axis, cut));
        self.add_axis(width)?;
        for run in &mut self.runs {
            run.at = run.at * width + if axis.pad_left { width - run.len } else { 0 };
        }
        Ok(())
    }

    fn jagged(&mut self, step: &Step, axis: &Axis, cut: &mut Vec<bool>) {
        self.cut(step, axis, cut);
        let mut total = 0;
        for run in &mut self.runs {
            run.at = total;
            total += run.len;
        }
        self.shape = vec![total];
    }

    fn window(&mut self, step: &Step, offsets: &Offsets, known: bool, edge: bool) -> Result<()> {
        self.add_axis(offsets.len)?;
        self.runs.reserve(step.lists.len());
        step.for_each(|list, items| {
            let visible = step.rows.visible(list.pick, items.len(), known) as i64;
            let anchor = i64::from(step.rows.picks[list.pick as usize].start);
            let mut at = list.at * offsets.len;
            for run in &offsets.runs {
                let (first, end) = (anchor + run.start, anchor + run.end);
                let (from, to) = (0.clamp(first, end), visible.clamp(first, end));
                let place = |step: i64| at + (step - first) as usize;
                let copy_of =
                    |item| move |step| Run { start: items.start + item, len: 1, at: place(step), real: false, ..list };
                if edge && visible > 0 {
                    self.runs.extend((first..from).map(copy_of(0)));
                }
                if from < to {
                    self.runs.push(Run {
                        start: items.start + from as usize,
                        len: (to - from) as usize,
                        at: place(from),
                        ..list
                    });
                }
                if edge && visible > 0 {
                    self.runs.extend((to..end).map(copy_of(visible as usize - 1)));
                }
                at = place(end);
            }
        });
        Ok(())
    }

    fn segment(&mut self, step: &Step, cut: &mut Vec<bool>) -> Result<()> {
        let pack = step.rows.layout.pack().expect("segments belong to packs");
        self.add_axis(pack.length)?;
        let mut end = 0;
        step.for_each(|list, items| {
            let pick = step.rows.picks[list.pick as usize];
            if pack.overflow == Overflow::Truncate
                && pack.strategy == crate::Strategy::BestFit
                && items.len() > pack.length
            {
                step.rows.mark(cut, list.pick);
            }
            let at = end.max(list.at * pack.length);
            end = at + pick.len as usize;
            self.runs.push(Run { start: items.start + pick.start as usize, len: pick.len as usize, at, ..list });
        });
        Ok(())
    }
}

/// The items of a list that its cut keeps.
#[inline]
pub(super) fn kept(items: Range<usize>, axis: &Axis) -> Range<usize> {
    let len = items.len().min(axis.cut);
    if axis.keep_end { items.end - len..items.end } else { items.start..items.start + len }
}

/// The lists of one level that the batch takes.
struct Step<'a> {
    rows: &'a Rows<'a>,
    views: &'a [View],
    level: usize,
    lists: &'a [Run],
}

impl Step<'_> {
    #[inline(always)]
    fn level(&self, lists: &Run) -> &Level {
        &self.views[lists.chunk as usize].levels[self.level]
    }

    /// The runs of lists, with their offsets prefetched.
    #[inline(always)]
    fn runs(&self) -> impl Iterator<Item = &Run> {
        prefetched(self.lists, |lists| self.level(lists).prefetch(lists.start))
    }

    /// The length of all the lists, if they are inner ones and it is the same for each.
    fn common_length(&self) -> Option<usize> {
        let first = self.lists.iter().find(|lists| lists.len > 0).filter(|_| self.level > 0)?;
        let length = self.level(first).range(first.start).len();
        let alike = |lists: &Run| self.level(lists).all_have(length, lists.start..lists.start + lists.len);
        self.runs().all(alike).then_some(length)
    }

    /// Gives each list as a run of one, with its items.
    #[inline(always)]
    fn for_each(&self, mut visit: impl FnMut(Run, Range<usize>)) {
        for run in self.runs() {
            for within in 0..run.len {
                visit(Run { at: run.at + within, ..*run }, self.level(run).range(run.start + within));
            }
        }
    }
}
