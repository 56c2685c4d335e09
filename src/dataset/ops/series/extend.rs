//! Appends future time steps to each series.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::SchemaRef;
use serde::{Deserialize, Serialize};

use super::regular::{MAX_ADDED_STEPS, lengthened, with_times};
use crate::column::{Names, field_at, prune};
use crate::dataset::Dataset;
use crate::dataset::exec::{Mapped, Mapping};
use crate::dataset::info::DatasetInfo;
use crate::dataset::items::Splice;
use crate::dataset::lengths::checked_length;
use crate::dataset::nested::{ReplaceDepth, descend, leaf_paths, replace_in};
use crate::dataset::scan::locate;
use crate::dataset::series::{Series, Timelines};
use crate::dataset::time::{Grid, TimeSpan};
use crate::error::{Result, bail};
use crate::source::{Section, Sizing, Table};

impl Dataset {
    /// Appends `steps` time steps to each series, `every` apart, with their times and with nulls in other columns.
    ///
    /// Later steps such as [`Self::calendar`] and [`Self::join`] fill them, so that a forecast has its covariates.
    ///
    /// ```
    /// let sales = sheaf::Dataset::builder("data/sales.parquet").group_by(["store"]).order_by("day");
    /// let sales = sales.every("1d".parse::<sheaf::Every>()?).open()?.extend(7)?;
    /// assert_eq!(sales.filter("store = 0 and length(day) = 373")?.len()?, 1);
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn extend(&self, steps: u32) -> Result<Self> {
        self.then(Extend(steps))
    }
}

/// The number of time steps.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Extend(u32);

impl Extend {
    pub(crate) fn describe(&self) -> String {
        format!("extend({})", self.0)
    }

    pub(in crate::dataset) fn bind(&self, inputs: &[Dataset]) -> Result<(DatasetInfo, Extension)> {
        let mut info = inputs[0].info().clone();
        let steps = self.0;
        let Some(grid) = info.series.as_ref().and_then(|series| series.grid.clone()) else {
            bail!(
                Value,
                "extend needs to know the interval between time steps: open the dataset with order_by= and every=, or call with_time"
            )
        };
        if u64::from(steps) > MAX_ADDED_STEPS {
            bail!(Limit, "extend adds at most {MAX_ADDED_STEPS} time steps, but found {steps}");
        }
        if let Some(series) = info.series.as_mut().filter(|_| steps > 0) {
            let has_time = |list: &Names| series.time.as_ref().is_some_and(|time| time.starts_with(list));
            series.extended = series.lists.iter().filter(|list| !has_time(list)).cloned().collect();
        }
        let time = info.series.as_ref().and_then(|series| series.time.clone());
        Ok((info, Extension { steps, grid, time }))
    }
}

pub(crate) struct Extension {
    steps: u32,
    grid: Grid,
    time: Option<Names>,
}

impl Extension {
    pub(in crate::dataset) fn table(&self, own: &Dataset) -> Result<Arc<dyn Table>> {
        let extended = Extended {
            grid: self.grid.clone(),
            series: own.series().clone(),
            before: own.input().timelines()?.clone(),
            lengths: own.timelines()?.lengths.clone(),
        };
        Ok(Mapped::over(own.input().table()?, own.schema(), Arc::new(extended)))
    }

    pub(in crate::dataset) fn timelines(&self, before: &Timelines) -> Result<Timelines> {
        let longer = |span: &TimeSpan| {
            let grid = self.grid.over(span)?;
            Ok(span.ending_at(grid.tick(grid.position(span.last)?.0 + u64::from(self.steps))?))
        };
        let lengths = before.lengths.iter().map(|&length| checked_length(u64::from(length) + u64::from(self.steps)));
        let spans = before.spans.clone().unwrap_or_default().try_map(longer);
        let spans =
            spans.map_err(|error| self.time.iter().fold(error, |error, time| error.in_column(time.join("."))))?;
        Ok(Timelines { lengths: lengths.collect::<Result<_>>()?, history: before.history.clone(), spans: Some(spans) })
    }
}

struct Extended {
    grid: Grid,
    series: Series,
    before: Timelines,
    lengths: Arc<[u32]>,
}

/// The time steps that one row of a chunk keeps and gains.
struct Addition {
    row: usize,
    /// The number of its time steps in the chunk, and the range of them that is kept.
    read: usize,
    kept: Range<usize>,
    /// The appended time steps, counted from the end of the series.
    added: Range<u64>,
}

impl Extended {
    fn append(&self, chunk: &RecordBatch, additions: &[Addition], wanted: &SchemaRef) -> Result<RecordBatch> {
        let mut splice = Splice::default();
        for addition in additions {
            splice.copy(addition.kept.clone());
            splice.nulls((addition.added.end - addition.added.start) as usize);
            splice.end_row(addition.read);
        }
        let time = self.series.time.as_ref().filter(|time| field_at(wanted.fields(), time).is_some());
        let times = |time: &Names| {
            self.times(&descend(chunk, time, &mut |_| {})?, additions).map_err(|error| error.in_column(time.join(".")))
        };
        let times = time.map(times).transpose()?;
        let lists = self.series.lists_in(wanted);
        replace_in(chunk, wanted, &lists, ReplaceDepth::Field, &|index, field, list| {
            let items = with_times(
                &splice,
                &splice.old_items(list)?,
                time.map_or(&[], |time| time),
                lists[index],
                times.as_ref(),
            )?;
            splice.list(field, items)
        })
    }

    fn times(&self, old: &ArrayRef, additions: &[Addition]) -> Result<ArrayRef> {
        let old = self.grid.clock.ticks(old)?;
        let spans = self.before.spans.as_ref().expect("a grid has spans");
        let mut ticks = Vec::new();
        let mut start = 0;
        for Addition { row, read, kept, added } in additions {
            let span = spans.get(*row).expect("each series has a span");
            let grid = self.grid.over(&span)?;
            let next = grid.position(span.last)?.0 + 1;
            ticks.extend(&old[start + kept.start..start + kept.end]);
            for step in added.clone() {
                ticks.push(grid.tick(next + step)?);
            }
            start += read;
        }
        self.grid.clock.times(ticks)
    }
}

impl Mapping for Extended {
    fn needed(&self, inner: &SchemaRef, wanted: &SchemaRef) -> SchemaRef {
        prune(inner, &leaf_paths(wanted.fields()))
    }

    fn sections(&self, inner: &dyn Table, wanted: &SchemaRef, sizing: Sizing) -> Result<Vec<Section>> {
        let sections = inner.sections_by(wanted, sizing)?;
        if self.series.lists_in(wanted).is_empty() {
            Ok(sections)
        } else {
            Ok(lengthened(&sections, &self.before.lengths, &self.lengths))
        }
    }

    fn apply(&self, chunk: &RecordBatch, rows: &[Range<u64>], wanted: &SchemaRef) -> Result<RecordBatch> {
        let whole = |row: usize| {
            let old = self.before.lengths[row];
            let new = self.lengths[row];
            Addition { row, read: old as usize, kept: 0..old as usize, added: 0..(new - old).into() }
        };
        self.append(chunk, &rows.iter().cloned().flatten().map(|row| whole(row as usize)).collect::<Vec<_>>(), wanted)
    }

    /// A slice that is entirely in the future still reads the last time step, to get the columns with one value per
    /// series.
    fn inner_steps(&self, _inner: &dyn Table, row: u64, steps: Range<u64>, _wanted: &SchemaRef) -> Result<Range<u64>> {
        let length = u64::from(self.before.lengths[row as usize]);
        Ok(steps.start.min(length - 1)..steps.end.min(length))
    }

    fn slice(
        &self,
        inner: &dyn Table,
        row: u64,
        steps: Range<u64>,
        chunk: RecordBatch,
        wanted: &SchemaRef,
    ) -> Result<RecordBatch> {
        let length = u64::from(self.before.lengths[row as usize]);
        let read = self.inner_steps(inner, row, steps.clone(), wanted)?;
        let count = (read.end - read.start) as usize;
        let addition = Addition {
            row: row as usize,
            read: count,
            kept: if steps.start < length { 0..count } else { 0..0 },
            added: steps.start.saturating_sub(length)..steps.end.saturating_sub(length),
        };
        self.append(&chunk, &[addition], wanted).map_err(|error| locate(inner, error, |_| row))
    }

    /// A future time step is attributed to the last existing one.
    fn source_step(&self, _inner: &dyn Table, row: u64, step: u64) -> Option<u64> {
        Some(step.min(u64::from(self.before.lengths[row as usize]) - 1))
    }
}
