//! Reads regular series, whole or in slices, from the rows of irregular ones.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::SchemaRef;

use super::{Rules, SLICE_STEPS, ScatteredSeries};
use crate::column::{Names, field_at, prune};
use crate::dataset::Dataset;
use crate::dataset::exec::{Mapping, with_growth};
use crate::dataset::items::Splice;
use crate::dataset::nested::{ListLevel, ReplaceDepth, column, leaf_paths, project, replace_in, with_field};
use crate::dataset::scan::{locate, share, with_ranges};
use crate::dataset::series::{Series, Timelines};
use crate::dataset::time::TimeSpan;
use crate::error::Result;
use crate::memory::MemoMap;
use crate::source::{Section, Sizing, Table};

/// A long series has a checkpoint about every this many time steps.
const CHECKPOINT_STEPS: usize = 1 << 10;

/// The first time step at some time, by its index in the input and in the output.
#[derive(Clone, Copy)]
struct Checkpoint {
    old: u64,
    new: u64,
}

pub(super) struct RegularSeries {
    rules: Arc<Rules>,
    series: Series,
    before: Timelines,
    lengths: Arc<[u32]>,
    /// The checkpoints of each series that is read in slices. The last checkpoint is the end of the series.
    checkpoints: MemoMap<u64, Arc<[Checkpoint]>>,
    pub scattered: Option<ScatteredSeries>,
}

impl RegularSeries {
    /// `lengths` are the output lengths of the series of `data`.
    pub fn new(rules: Arc<Rules>, series: &Series, data: &Dataset, lengths: Arc<[u32]>) -> Result<Self> {
        let before = data.timelines()?.clone();
        Ok(Self { rules, series: series.clone(), before, lengths, checkpoints: MemoMap::default(), scattered: None })
    }

    /// The output length of one series, found by reading it in slices.
    pub fn count_steps(&self, inner: &dyn Table, row: u64) -> Result<u64> {
        Ok(self.checkpoints(inner, row)?.last().map_or(0, |end| end.new))
    }

    pub fn spans<'a>(&'a self, rows: &'a [Range<u64>]) -> impl Iterator<Item = TimeSpan> + 'a {
        rows.iter().cloned().flatten().map_while(|row| self.before.spans.as_ref()?.get(row as usize))
    }

    /// Arranges some input time steps of one series, and returns the number of output time steps.
    fn arrange_slice(
        &self,
        inner: &dyn Table,
        row: u64,
        steps: Range<u64>,
        observe: impl FnMut(usize, usize),
    ) -> Result<u64> {
        let chunk = inner.read_slice(row, steps.clone(), &self.rules.times(inner))?;
        let arranged =
            self.rules.arrange(&chunk, &mut self.spans(std::slice::from_ref(&(row..row + 1))), false, observe);
        let arranged = arranged.map_err(|error| locate(inner, error.after_steps(steps.start), |_| row))?;
        Ok(arranged.splice.new_lengths()[0] as u64)
    }

    /// The checkpoints before and after some output time steps. The later one is needed to close a gap.
    fn checkpoints_around(&self, inner: &dyn Table, row: u64, steps: &Range<u64>) -> Result<[Checkpoint; 2]> {
        let all = self.checkpoints(inner, row)?;
        let before = all.partition_point(|checkpoint| checkpoint.new <= steps.start) - 1;
        Ok([all[before], all[all.partition_point(|checkpoint| checkpoint.new < steps.end)]])
    }

    fn checkpoints(&self, inner: &dyn Table, row: u64) -> Result<Arc<[Checkpoint]>> {
        self.checkpoints.get_or_make(row, || {
            let length = u64::from(self.before.lengths[row as usize]);
            let mut steps = SLICE_STEPS;
            let mut all = vec![Checkpoint { old: 0, new: 0 }];
            let mut from = Checkpoint { old: 0, new: 0 };
            loop {
                let end = length.min(from.old + steps);
                let mut latest = from;
                let new_steps = self.arrange_slice(inner, row, from.old..end, |old, new| {
                    latest = Checkpoint { old: from.old + old as u64, new: from.new + new as u64 };
                    if latest.old >= all[all.len() - 1].old + CHECKPOINT_STEPS as u64 {
                        all.push(latest);
                    }
                })?;
                if end == length {
                    all.push(Checkpoint { old: length, new: from.new + new_steps });
                    return Ok(all.into());
                }
                // The last time may continue in the next slice, so that slice starts with it.
                steps = if latest.old == from.old { 2 * steps } else { SLICE_STEPS };
                from = latest;
            }
        })
    }
}

impl Mapping for RegularSeries {
    fn needed(&self, inner: &SchemaRef, wanted: &SchemaRef) -> SchemaRef {
        let mut paths = leaf_paths(wanted.fields());
        if !self.series.lists_in(wanted).is_empty() {
            paths.extend_from_slice(&self.rules.order);
        }
        prune(inner, &paths)
    }

    fn sections(&self, inner: &dyn Table, wanted: &SchemaRef, sizing: Sizing) -> Result<Vec<Section>> {
        let sections = inner.sections_by(&prune(inner.schema(), &leaf_paths(wanted.fields())), sizing)?;
        let merged: Vec<Names> = self.rules.merger.paths().cloned().collect();
        let sections = with_growth(sections, inner, &merged, wanted, sizing)?;
        if self.series.lists_in(wanted).is_empty() {
            Ok(sections)
        } else {
            Ok(lengthened(&sections, &self.before.lengths, &self.lengths))
        }
    }

    fn read_directly(
        &self,
        inner: &dyn Table,
        ranges: &[Range<u64>],
        wanted: &SchemaRef,
    ) -> Result<Option<Vec<RecordBatch>>> {
        self.scattered.as_ref().map_or(Ok(None), |scattered| scattered.read(inner, ranges, wanted))
    }

    fn apply(&self, chunk: &RecordBatch, rows: &[Range<u64>], wanted: &SchemaRef) -> Result<RecordBatch> {
        let Rules { grid, order, merger, .. } = &*self.rules;
        let lists = self.series.lists_in(wanted);
        if lists.is_empty() {
            return project(chunk, wanted);
        }
        let time = grid.as_ref().filter(|_| field_at(wanted.fields(), &order[0]).is_some());
        let mut arrangement = self.rules.arrange(chunk, &mut self.spans(rows), time.is_some(), |_, _| {})?;
        let times = time.map(|grid| grid.clock.times(std::mem::take(&mut arrangement.ticks))).transpose()?;
        replace_in(chunk, wanted, &lists, ReplaceDepth::Field, &|index, field, list| {
            let mut items = ListLevel::of(list).expect("steps are in lists").shown_items()?;
            // `replace_in` casts to the merged types, also if nothing is merged.
            if let Some(runs) = &arrangement.merged {
                items = merger.merge(lists[index], &items, runs).map_err(|error| arrangement.locate(error))?;
            }
            let items = with_times(&arrangement.splice, &items, &order[0], lists[index], times.as_ref())?;
            arrangement.splice.list(field, items)
        })
    }

    fn inner_steps(&self, inner: &dyn Table, row: u64, steps: Range<u64>, wanted: &SchemaRef) -> Result<Range<u64>> {
        if self.series.lists_in(wanted).is_empty() {
            return Ok(0..1);
        }
        let [from, to] = self.checkpoints_around(inner, row, &steps)?;
        Ok(from.old..(to.old + 1).min(self.before.lengths[row as usize].into()))
    }

    fn slice(
        &self,
        inner: &dyn Table,
        row: u64,
        steps: Range<u64>,
        chunk: RecordBatch,
        wanted: &SchemaRef,
    ) -> Result<RecordBatch> {
        let lists = self.series.lists_in(wanted);
        if lists.is_empty() {
            return project(&chunk, wanted);
        }
        let [from, _] = self.checkpoints_around(inner, row, &steps)?;
        let around = self.apply(&chunk, std::slice::from_ref(&(row..row + 1)), wanted);
        let around = around.map_err(|error| locate(inner, error.after_steps(from.old), |_| row))?;
        let mut splice = Splice::default();
        splice.copy((steps.start - from.new) as usize..(steps.end - from.new) as usize);
        splice.end_row(ListLevel::of(&column(&around, lists[0])?).map_or(0, |level| level.lengths().sum()));
        splice.apply_to(&around, &lists, wanted)
    }

    /// An inserted time step is attributed to the time step before it.
    fn source_step(&self, inner: &dyn Table, row: u64, step: u64) -> Option<u64> {
        let mut found = 0;
        let note = |old: usize, new: usize| {
            if new as u64 <= step {
                found = old as u64;
            }
        };
        self.arrange_slice(inner, row, 0..self.before.lengths[row as usize].into(), note).ok()?;
        Some(found)
    }
}

/// `sections` with their sizes scaled from the series' `old` lengths to the `new`.
pub(in crate::dataset::ops) fn lengthened(sections: &[Section], old: &[u32], new: &[u32]) -> Vec<Section> {
    let each = |(rows, section): (Range<u64>, &Section)| {
        let steps =
            |lengths: &[u32]| lengths[rows.start as usize..rows.end as usize].iter().copied().map(u64::from).sum();
        Section { rows: section.rows, bytes: share(section.bytes, steps(new), steps(old)) }
    };
    with_ranges(sections).map(each).collect()
}

/// The spliced items of `list`. If the list contains the column `time`, `times` replaces that column.
pub(in crate::dataset::ops) fn with_times(
    splice: &Splice,
    items: &ArrayRef,
    time: &[String],
    list: &[String],
    times: Option<&ArrayRef>,
) -> Result<ArrayRef> {
    match times.filter(|_| time.starts_with(list)) {
        None => splice.items(items),
        Some(times) if time == list => Ok(times.clone()),
        Some(times) => with_field(&splice.items(items)?, &time[list.len()..], times),
    }
}
