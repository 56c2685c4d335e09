//! Gives a series one time step per time: `every` inserts the missing ones, and `duplicates` merges repeats.

mod arrange;
mod merge;
mod merger;
mod scattered;
mod table;

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use serde::{Deserialize, Serialize};

pub use merge::Duplicates;
use merger::Merger;
use scattered::ScatteredSeries;
use table::RegularSeries;
pub(super) use table::{lengthened, with_times};

use crate::column::{Names, field_at, innermost, prune};
use crate::dataset::Dataset;
use crate::dataset::description::listed;
use crate::dataset::exec::Mapped;
use crate::dataset::info::DatasetInfo;
use crate::dataset::lengths::checked_length;
use crate::dataset::nested::descend;
use crate::dataset::scan::{DEFAULT_MEMORY, pieces, ranges_of, scan};
use crate::dataset::series::{Series, Timelines};
use crate::dataset::time::{Clock, Every, Grid, Round, TimeSpan};
use crate::error::{Error, Result, bail, error};
use crate::source::Table;

/// A series may gain this many time steps, or a hundred times its length. A longer gap is probably a wrong date.
pub(super) const MAX_ADDED_STEPS: u64 = 1 << 20;
/// A long series is scanned in slices of this many time steps.
const SLICE_STEPS: u64 = 1 << 18;

pub(crate) struct Rules {
    order: Vec<Names>,
    grid: Option<Grid>,
    duplicates: Duplicates,
    rounds_down: bool,
    merger: Merger,
}

/// This node always directly follows a `Group`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Regular {
    pub order: Vec<Names>,
    pub every: Option<Every>,
    pub duplicates: Duplicates,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub round: Option<Round>,
}

impl Dataset {
    /// The grid of `every` on the single column of `order`.
    pub(super) fn grid_of(&self, order: &[Names], every: Every) -> Result<Grid> {
        let [time] = order else {
            bail!(Value, "every is the interval of one order_by column, but found {}", listed(order))
        };
        let field = field_at(self.info().schema.fields(), time).expect("the path is resolved");
        let grid = Clock::of(innermost(field.data_type())).and_then(|clock| Grid::new(clock, every));
        grid.map_err(|error| error.in_column(time.join(".")))
    }
}

impl Regular {
    pub(crate) fn describe(&self) -> String {
        let every = self.every.map(|every| format!("every='{every}', ")).unwrap_or_default();
        let round = if self.round.is_some() { "round='down', " } else { "" };
        format!("regular({every}{round}duplicates='{}')", self.duplicates.name())
    }

    /// Converts a count of each series' leading time steps in `own` to the number of input rows that they come from.
    pub(in crate::dataset) fn count_in_rows(&self, own: &Dataset, steps: &mut [u32]) -> Result<()> {
        let data = own.input();
        let rules = self.bind(own.inputs())?.1;
        let before = data.timelines()?;
        let after = own.timelines()?;
        let is_cut = |row: &u64| (1..after.lengths[*row as usize]).contains(&steps[*row as usize]);
        let table = data.table()?;
        let wanted = prune(&data.info().schema, &self.order);
        let cut: Vec<_> =
            pieces(&*table, &wanted)?.into_iter().filter(|rows| rows.clone().any(|row| is_cut(&row))).collect();
        let mut counts: Vec<u32> = steps.iter().map(|&own| if own == 0 { 0 } else { u32::MAX }).collect();
        if !cut.is_empty() {
            table.materialize(&wanted, DEFAULT_MEMORY)?;
        }
        let count = |first: u64, chunk: &RecordBatch| {
            let mut spans = before.spans.iter().flat_map(|spans| spans.starting_at(first as usize));
            let mut found: Vec<u32> = Vec::new();
            rules.arrange(chunk, &mut spans, false, |old, new| {
                if old == 0 {
                    found.push(u32::MAX);
                }
                let row = found.len() - 1;
                if new >= steps[first as usize + row] as usize {
                    found[row] = found[row].min(old as u32);
                }
            })?;
            Ok((first as usize, found))
        };
        scan(&*table, &wanted, &cut, count, |(first, found)| {
            counts[first..][..found.len()].copy_from_slice(&found);
            Ok(())
        })?;
        steps.copy_from_slice(&counts);
        Ok(())
    }

    pub(in crate::dataset) fn bind(&self, inputs: &[Dataset]) -> Result<(DatasetInfo, Arc<Rules>)> {
        let data = &inputs[0];
        let duplicates = self.duplicates;
        let Some(group) =
            data.node().get::<super::Group>().filter(|own| (&own.order, own.every) == (&self.order, self.every))
        else {
            bail!(Damaged, "{} does not follow its groups", self.describe())
        };
        if let Some(path) = group.order.iter().find(|path| !data.has_steps_at(path)) {
            bail!(
                Value,
                "'{}' cannot be the time of a series, since group_by or static gives it one value a group",
                path.join(".")
            );
        }
        let before = data.info();
        let series = data.series();
        let grid = self.every.map(|every| data.grid_of(&self.order, every)).transpose()?;
        let merger = Merger::new(duplicates, before, &series.lists, &self.order);
        let schema = Arc::new(merger.schema(&before.schema)?);
        let series = Series { grid: grid.clone(), may_repeat_times: duplicates == Duplicates::Keep, ..series.clone() };
        let info = DatasetInfo { schema, series: Some(series), ..before.clone() };
        Ok((
            info,
            Arc::new(Rules { order: self.order.clone(), grid, duplicates, rounds_down: self.round.is_some(), merger }),
        ))
    }
}

impl Rules {
    /// The span of a series on `grid`, from the span of its rows.
    fn span_on(&self, grid: &Grid, span: &TimeSpan) -> Result<TimeSpan> {
        if self.rounds_down { grid.rounded_span(span) } else { Ok(*span) }
    }

    fn times(&self, table: &dyn Table) -> SchemaRef {
        prune(table.schema(), &self.order)
    }

    /// The length of each series on the grid. An excessive gap is rejected here, before any memory is allocated.
    fn grid_lengths(&self, grid: &Grid, data: &Dataset) -> Result<Arc<[u32]>> {
        let before = data.timelines()?;
        let spans = before.spans.as_ref().expect("the groups were found with the grid");
        let length = |(row, (span, &own)): (usize, (TimeSpan, &u32))| {
            let steps = self
                .span_on(grid, &span)
                .and_then(|span| grid.over(&span)?.position(span.last))
                .map_or(u64::MAX, |(last, _)| last.saturating_add(1));
            match u32::try_from(steps) {
                Ok(length) if steps <= u64::from(own) + MAX_ADDED_STEPS.max(100 * u64::from(own)) => Ok(length),
                _ => Err(self.excessive_gap(grid, data, row as u64, own)?),
            }
        };
        spans.starting_at(0).zip(before.lengths.iter()).enumerate().map(length).collect()
    }

    /// The error for a series that would be mostly gaps, located at the time step after its longest gap.
    fn excessive_gap(&self, grid: &Grid, data: &Dataset, row: u64, length: u32) -> Result<Error> {
        let table = data.table()?;
        let chunk = table.read_slice(row, 0..length.into(), &self.times(&*table))?;
        let times = descend(&chunk, &self.order[0], &mut |_| {})?;
        let ticks = grid.clock.ticks(&times)?;
        let after = (1..ticks.len()).rev().max_by_key(|&step| ticks[step].abs_diff(ticks[step - 1])).unwrap_or(0);
        let from = grid.clock.show(ticks[after.saturating_sub(1)]);
        let to = grid.clock.show(ticks[after]);
        let error = error!(
            Limit,
            "a series of {length} rows has a gap from {from} to {to}, and every={} may add at most {MAX_ADDED_STEPS} time steps, or 100 for each row; \
             fix that time, leave it out with where, or choose a longer every",
            grid.every
        );
        Ok(table.locate(row, error.in_column(self.order[0].join(".")).at_item(Some(after as u64))))
    }

    /// The length of each series after merging, from a pass over the times.
    fn counted_lengths(self: &Arc<Self>, data: &Dataset) -> Result<Arc<[u32]>> {
        let before = data.timelines()?;
        let (table, wanted) = data.rows_to_scan(&self.order)?;
        let regular = RegularSeries::new(self.clone(), data.series(), data, [].into())?;
        let is_long = |row: u64| u64::from(before.lengths[row as usize]) > SLICE_STEPS;
        let mut short = Vec::new();
        for piece in pieces(&*table, &wanted)? {
            short.extend(ranges_of(piece.filter(|&row| !is_long(row))));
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
            lengths[row as usize] = regular.count_steps(&*table, row)?;
        }
        lengths.into_iter().map(checked_length).collect()
    }

    pub(in crate::dataset) fn table(self: &Arc<Self>, own: &Dataset) -> Result<Arc<dyn Table>> {
        let mut regular =
            RegularSeries::new(self.clone(), own.series(), own.input(), own.timelines()?.lengths.clone())?;
        regular.scattered = ScatteredSeries::new(self, own)?;
        Ok(Mapped::over(own.input().table()?, own.schema(), Arc::new(regular)))
    }

    pub(in crate::dataset) fn timelines(self: &Arc<Self>, own: &Dataset) -> Result<Timelines> {
        let data = own.input();
        let before = data.timelines()?;
        let on_grid = self.grid.as_ref().map(|grid| self.grid_lengths(grid, data)).transpose()?;
        let lengths = match (on_grid, self.duplicates) {
            (Some(lengths), duplicates) if duplicates != Duplicates::Keep => lengths,
            (None, Duplicates::Error) => before.lengths.clone(),
            _ => own
                .memo()
                .with("steps")
                .get_or_compute_lengths(before.lengths.len() as u64, || self.counted_lengths(data))?,
        };
        let mut timelines = Timelines { lengths, ..before.clone() };
        if let (Some(grid), Some(spans), true) = (&self.grid, &before.spans, self.rounds_down) {
            timelines.spans = Some(spans.try_map(|span| grid.rounded_span(span))?);
        }
        Ok(timelines)
    }
}
