//! Gives a series one time step at each time: `every` puts in those that are missing, and `duplicates` merges repeats.

mod arrange;
mod merge;
mod table;

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Schema, SchemaRef};

pub use merge::Duplicates;
use table::Regular;
pub(super) use table::{lengthened, with_times};

use crate::column::{Names, field_at, item_field, prune};
use crate::dataset::Dataset;
use crate::dataset::groups::Grouping;
use crate::dataset::lengths::checked_length;
use crate::dataset::nested::{ReplaceDepth, descend, replace_field, retyped};
use crate::dataset::origin::{Origin, Outline};
use crate::dataset::scan::{portions, ranges_of, scan};
use crate::dataset::series::{Series, Timelines};
use crate::dataset::tables::Mapped;
use crate::dataset::time::{Grid, TimeSpan};
use crate::error::{Error, Result, bail, error};
use crate::source::Table;

/// A series may gain this many time steps, or a hundred times those that it has. More is taken for a mistake.
pub(super) const MOST_ADDED_STEPS: u64 = 1 << 20;
/// A long series is looked over in stretches of this many time steps.
const STRETCH_STEPS: u64 = 1 << 18;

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
            fields[at] =
                replace_field(&fields[at], &path[1..], ReplaceDepth::Values, &|item| Ok(retyped(item, to.clone())))?;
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
        let length = |(row, (span, &own)): (usize, (&TimeSpan, &u32))| {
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
        let times = descend(&chunk, &self.order[0], &mut |_| {})?;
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
        let regular = Regular::new(self.clone(), data.series(), data, [].into())?;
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
            lengths[row as usize] = regular.count_steps(&*table, row)?;
        }
        lengths.into_iter().map(checked_length).collect()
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
        let regular = Regular::new(self.clone(), own.series(), own.input(), own.timelines()?.lengths.clone())?;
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
