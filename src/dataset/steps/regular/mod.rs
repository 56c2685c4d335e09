//! Gives a series one time step at each time: `every` puts in those that are missing, and `duplicates` merges repeats.

mod arrange;
mod merge;

use std::ops::Range;
use std::sync::Arc;

use arrow::compute::cast;
use arrow_array::RecordBatch;
use arrow_schema::{DataType, Schema, SchemaRef};

pub use merge::Duplicates;

use crate::column::{Names, field_at, item_field, prune};
use crate::dataset::Dataset;
use crate::dataset::groups::Grouping;
use crate::dataset::items::Splice;
use crate::dataset::lengths::narrow;
use crate::dataset::nested::{Level, Reach, leaf_paths, replace_field, replace_in, retyped};
use crate::dataset::origin::{Origin, Outline};
use crate::dataset::scan::{locate, placed, portions, ranges_of, scan, share};
use crate::dataset::series::{Series, Timelines};
use crate::dataset::tables::{Mapped, Mapping, with_growth};
use crate::dataset::time::{Grid, Span};
use crate::error::{Error, Result, bail, error};
use crate::memory::Remembered;
use crate::source::{Section, Sizing, Table};

/// A series may gain this many time steps, or a hundred times those that it has. More is taken for a mistake.
pub(super) const MOST_ADDED_STEPS: u64 = 1 << 20;
/// A long series is looked over in stretches of this many time steps.
const STRETCH_STEPS: u64 = 1 << 18;
/// A stretch of a long series is found to within this many time steps.
const LANDMARK_STEPS: usize = 1 << 10;

struct Rules {
    order: Vec<Names>,
    grid: Option<Grid>,
    duplicates: Duplicates,
    /// The lists of numbers that are summed or averaged, with the type of the result.
    merged: Vec<(Names, DataType)>,
}

impl Dataset {
    /// For a dataset that `grouping` has just made.
    pub(super) fn make_regular(&self, grouping: &Grouping, duplicates: Option<Duplicates>) -> Result<Self> {
        let duplicates =
            duplicates.unwrap_or(if grouping.grid.is_some() { Duplicates::Error } else { Duplicates::Keep });
        if grouping.grid.is_none() && duplicates == Duplicates::Keep {
            return Ok(self.clone());
        }
        if let Some(path) = grouping.order.iter().find(|path| grouping.is_scalar(path)) {
            bail!(
                Value,
                "'{}' cannot be the time of a series, since group_by or static gives it one value a group",
                path.join(".")
            );
        }
        let (before, series) = (self.outline(), self.series());
        let merged_type = |list: &Names| {
            let is_quantity = !grouping.order.contains(list) && before.coding(list).is_none();
            let item = item_field(field_at(before.schema.fields(), list)?.data_type())?;
            Some((list.clone(), duplicates.merged_type(item.data_type()).filter(|_| is_quantity)?))
        };
        let merged: Vec<(Names, DataType)> = series.lists.iter().filter_map(merged_type).collect();
        let mut fields = before.schema.fields().to_vec();
        for (path, to) in &merged {
            let at = before.schema.index_of(&path[0])?;
            fields[at] = replace_field(&fields[at], &path[1..], Reach::Values, &|item| Ok(retyped(item, to.clone())))?;
        }
        let series =
            Series { grid: grouping.grid.clone(), may_repeat_times: duplicates == Duplicates::Keep, ..series.clone() };
        let outline = Outline { schema: Arc::new(Schema::new(fields)), series: Some(series), ..before.clone() };
        Ok(self.derive(
            outline,
            Arc::new(Rules { order: grouping.order.clone(), grid: grouping.grid.clone(), duplicates, merged }),
        ))
    }
}

impl Rules {
    fn times(&self, table: &dyn Table) -> SchemaRef {
        prune(table.schema(), &self.order)
    }

    /// The time steps of each series from its first time to its last, before any memory is taken for them.
    fn grid_lengths(&self, grid: &Grid, data: &Dataset) -> Result<Arc<[u32]>> {
        let before = data.timelines()?;
        let spans = before.spans.as_ref().expect("the groups were found with the grid");
        let length = |(row, (span, &own)): (usize, (&Span, &u32))| {
            let steps = grid
                .over(span)
                .and_then(|grid| grid.position(span.last))
                .map_or(u64::MAX, |(last, _)| last.saturating_add(1));
            match u32::try_from(steps) {
                Ok(length) if steps <= u64::from(own) + MOST_ADDED_STEPS.max(100 * u64::from(own)) => Ok(length),
                _ => Err(self.absurd_gap(grid, data, row as u64, own)?),
            }
        };
        spans.iter().zip(before.lengths.iter()).enumerate().map(length).collect()
    }

    /// The error for a series that would be mostly gaps, at the time step after its longest.
    fn absurd_gap(&self, grid: &Grid, data: &Dataset, row: u64, length: u32) -> Result<Error> {
        let table = data.table()?;
        let chunk = table.read_stretch(row, 0..length.into(), &self.times(&*table))?;
        let times = crate::dataset::nested::descend(&chunk, &self.order[0], &mut |_| {})?;
        let ticks = grid.clock.ticks(&times)?;
        let after = (1..ticks.len()).rev().max_by_key(|&step| ticks[step].abs_diff(ticks[step - 1])).unwrap_or(0);
        let (from, to) = (grid.clock.show(ticks[after.saturating_sub(1)]), grid.clock.show(ticks[after]));
        let error = error!(
            Limit,
            "a series of {length} rows has a gap from {from} to {to}, and every={} may add at most {MOST_ADDED_STEPS} time steps, or 100 for each row; \
             mend that time, leave it out with where, or choose a longer every",
            grid.every
        );
        Ok(table.locate(row, error.in_column(self.order[0].join(".")).at_item(Some(after as u64))))
    }

    /// The time steps of each series after merging, from a pass over the times.
    fn counted_lengths(self: &Arc<Self>, data: &Dataset) -> Result<Arc<[u32]>> {
        let before = data.timelines()?;
        let (table, wanted) = data.rows_to_scan(&self.order)?;
        let regular = Regular {
            rules: self.clone(),
            series: data.series().clone(),
            before: before.clone(),
            lengths: [].into(),
            landmarks: Remembered::default(),
        };
        let is_long = |row: u64| u64::from(before.lengths[row as usize]) > STRETCH_STEPS;
        let mut short = Vec::new();
        for portion in portions(&*table, &wanted)? {
            short.extend(ranges_of(portion.filter(|&row| !is_long(row))));
        }
        let mut lengths = vec![0; before.lengths.len()];
        let count = |first: u64, chunk: &RecordBatch| {
            let arrangement =
                self.arrange(chunk, &mut regular.spans(std::slice::from_ref(&(first..u64::MAX))), false, |_, _| {})?;
            Ok((first as usize, arrangement.splice.new_lengths().to_vec()))
        };
        scan(&*table, &wanted, &short, count, |(first, found)| {
            for (length, found) in lengths[first..].iter_mut().zip(found) {
                *length = found as u64;
            }
            Ok(())
        })?;
        for row in (0..lengths.len() as u64).filter(|&row| is_long(row)) {
            lengths[row as usize] = regular.landmarks(&*table, row)?.last().map_or(0, |end| end.new);
        }
        lengths.into_iter().map(narrow).collect()
    }
}

impl Origin for Arc<Rules> {
    fn describe(&self) -> String {
        let every = self.grid.as_ref().map(|grid| format!("every='{}', ", grid.every)).unwrap_or_default();
        format!("regular({every}duplicates='{}')", self.duplicates.name())
    }

    fn keeps_rows(&self) -> bool {
        true
    }

    fn table(&self, own: &Dataset) -> Result<Arc<dyn Table>> {
        let regular = Regular {
            rules: self.clone(),
            series: own.series().clone(),
            before: own.input().timelines()?.clone(),
            lengths: own.timelines()?.lengths.clone(),
            landmarks: Remembered::default(),
        };
        Ok(Mapped::over(own.input().table()?, own.schema(), Arc::new(regular)))
    }

    fn timelines(&self, own: &Dataset) -> Result<Timelines> {
        let (data, before) = (own.input(), own.input().timelines()?);
        let on_grid = self.grid.as_ref().map(|grid| self.grid_lengths(grid, data)).transpose()?;
        let lengths = match (on_grid, self.duplicates) {
            (Some(lengths), duplicates) if duplicates != Duplicates::Keep => lengths,
            (None, Duplicates::Error) => before.lengths.clone(),
            _ => own.memo().with("steps").recall_lengths(before.lengths.len() as u64, || self.counted_lengths(data))?,
        };
        Ok(Timelines { lengths, ..before.clone() })
    }
}

/// A time step that has a new time, by its position before and after.
#[derive(Clone, Copy)]
struct Landmark {
    old: u64,
    new: u64,
}

struct Regular {
    rules: Arc<Rules>,
    series: Series,
    before: Timelines,
    lengths: Arc<[u32]>,
    /// For each series that is read in stretches. The last is its end.
    landmarks: Remembered<u64, Arc<[Landmark]>>,
}

impl Regular {
    fn spans<'a>(&'a self, rows: &'a [Range<u64>]) -> impl Iterator<Item = Span> + 'a {
        rows.iter().cloned().flatten().map_while(|row| self.before.spans.as_ref()?.get(row as usize).copied())
    }

    /// Arranges the times of some old time steps of one series, and gives the number of new ones.
    fn survey(&self, inner: &dyn Table, row: u64, steps: Range<u64>, observe: impl FnMut(usize, usize)) -> Result<u64> {
        let chunk = inner.read_stretch(row, steps.clone(), &self.rules.times(inner))?;
        let arranged =
            self.rules.arrange(&chunk, &mut self.spans(std::slice::from_ref(&(row..row + 1))), false, observe);
        let arranged = arranged.map_err(|error| locate(inner, error.after_steps(steps.start), |_| row))?;
        Ok(arranged.splice.new_lengths()[0] as u64)
    }

    fn landmarks(&self, inner: &dyn Table, row: u64) -> Result<Arc<[Landmark]>> {
        self.landmarks.get_or_make(row, || {
            let (length, mut steps) = (u64::from(self.before.lengths[row as usize]), STRETCH_STEPS);
            let (mut all, mut from) = (vec![Landmark { old: 0, new: 0 }], Landmark { old: 0, new: 0 });
            loop {
                let (end, mut latest) = (length.min(from.old + steps), from);
                let new_steps = self.survey(inner, row, from.old..end, |old, new| {
                    latest = Landmark { old: from.old + old as u64, new: from.new + new as u64 };
                    if latest.old >= all[all.len() - 1].old + LANDMARK_STEPS as u64 {
                        all.push(latest);
                    }
                })?;
                if end == length {
                    all.push(Landmark { old: length, new: from.new + new_steps });
                    return Ok(all.into());
                }
                // The last time may go on in the next stretch, which therefore starts with it.
                steps = if latest.old == from.old { 2 * steps } else { STRETCH_STEPS };
                from = latest;
            }
        })
    }
}

impl Mapping for Regular {
    fn needed(&self, inner: &SchemaRef, wanted: &SchemaRef) -> SchemaRef {
        let mut paths = leaf_paths(wanted.fields());
        if !self.series.lists_in(wanted).is_empty() {
            paths.extend_from_slice(&self.rules.order);
        }
        prune(inner, &paths)
    }

    fn sections(&self, inner: &dyn Table, wanted: &SchemaRef, sizing: Sizing) -> Result<Vec<Section>> {
        let sections = inner.sections_by(&prune(inner.schema(), &leaf_paths(wanted.fields())), sizing)?;
        let merged: Vec<Names> = self.rules.merged.iter().map(|(path, _)| path.clone()).collect();
        let sections = with_growth(sections, inner, &merged, wanted, sizing)?;
        if self.series.lists_in(wanted).is_empty() {
            Ok(sections)
        } else {
            Ok(lengthened(&sections, &self.before.lengths, &self.lengths))
        }
    }

    fn apply(&self, chunk: &RecordBatch, rows: &[Range<u64>], wanted: &SchemaRef) -> Result<RecordBatch> {
        let (lists, Rules { grid, order, duplicates, merged }) = (self.series.lists_in(wanted), &*self.rules);
        if lists.is_empty() {
            return crate::dataset::nested::conform(chunk, wanted);
        }
        let time = grid.as_ref().filter(|_| field_at(wanted.fields(), &order[0]).is_some());
        let arrangement = self.rules.arrange(chunk, &mut self.spans(rows), time.is_some(), |_, _| {})?;
        let times = time.map(|grid| grid.clock.times(arrangement.ticks.clone())).transpose()?;
        replace_in(chunk, wanted, &lists, Reach::Field, &|index, field, list| {
            let mut items = Level::of(list).expect("steps are in lists").shown_items()?;
            let merged_type = merged.iter().find(|(path, _)| path == lists[index]).map(|(_, to)| to);
            items = match (&arrangement.merged, merged_type) {
                (Some(runs), Some(to)) => {
                    duplicates.merge(&items, runs, to).map_err(|error| arrangement.raise(error))?
                }
                (Some(runs), None) => duplicates.pick(&items, runs)?,
                (None, Some(to)) => cast(&items, to)?,
                (None, None) => items,
            };
            let items = with_times(&arrangement.splice, &items, &order[0], lists[index], times.as_ref())?;
            arrangement.splice.list(field, items)
        })
    }

    fn stretch(&self, inner: &dyn Table, row: u64, steps: Range<u64>, wanted: &SchemaRef) -> Result<RecordBatch> {
        let (lists, needed) = (self.series.lists_in(wanted), self.needed(inner.schema(), wanted));
        if lists.is_empty() {
            return inner.read_stretch(row, 0..1, wanted);
        }
        // From the landmark before the stretch to the one after it, whose first time step closes any gap.
        let landmarks = self.landmarks(inner, row)?;
        let from = landmarks[landmarks.partition_point(|mark| mark.new <= steps.start) - 1];
        let to = landmarks[landmarks.partition_point(|mark| mark.new < steps.end)];
        let chunk =
            inner.read_stretch(row, from.old..(to.old + 1).min(self.before.lengths[row as usize].into()), &needed)?;
        let around = self.apply(&chunk, std::slice::from_ref(&(row..row + 1)), wanted);
        let around = around.map_err(|error| locate(inner, error.after_steps(from.old), |_| row))?;
        let mut splice = Splice::default();
        splice.copy((steps.start - from.new) as usize..(steps.end - from.new) as usize);
        splice.end_row(
            Level::of(&crate::dataset::nested::column(&around, lists[0])?).map_or(0, |level| level.lengths().sum()),
        );
        splice.apply_to(&around, &lists, wanted)
    }

    /// A time step that was put in has that of the time step before it.
    fn source_step(&self, inner: &dyn Table, row: u64, step: u64) -> Option<u64> {
        let mut found = 0;
        let note = |old: usize, new: usize| {
            if new as u64 <= step {
                found = old as u64;
            }
        };
        self.survey(inner, row, 0..self.before.lengths[row as usize].into(), note).ok()?;
        Some(found)
    }
}

/// `sections` with their sizes grown as their series are, from the `old` lengths to the `new`.
pub(super) fn lengthened(sections: &[Section], old: &[u32], new: &[u32]) -> Vec<Section> {
    let each = |(rows, section): (Range<u64>, &Section)| {
        let steps =
            |lengths: &[u32]| lengths[rows.start as usize..rows.end as usize].iter().copied().map(u64::from).sum();
        Section { rows: section.rows, bytes: share(section.bytes, steps(new), steps(old)) }
    };
    placed(sections).map(each).collect()
}

/// The spliced items of the list at `list`, with the new `times` in the place of the column `time` if it lies there.
pub(super) fn with_times(
    splice: &Splice,
    items: &arrow_array::ArrayRef,
    time: &[String],
    list: &[String],
    times: Option<&arrow_array::ArrayRef>,
) -> Result<arrow_array::ArrayRef> {
    match times.filter(|_| time.starts_with(list)) {
        None => splice.items(items),
        Some(times) => crate::dataset::nested::with_field(&splice.items(items)?, &time[list.len()..], times),
    }
}
