//! The time axis of a series: the ticks of its time column, and the grid that `every` defines.

mod business_days;
mod clock;
mod every;
mod grid;
#[cfg(feature = "cli")]
pub(super) mod report;
mod rounding;
mod shared;
mod spans;
mod text;
mod tolerance;

pub(super) use clock::{Clock, parse_times};
pub use every::Every;
pub(super) use grid::{Grid, TimeSpan};
pub use rounding::Round;
pub(super) use spans::{Spans, SpansBuilder};
pub(crate) use text::TextTimes;
pub(super) use text::mixed_zones;
pub(super) use tolerance::Tolerance;

use arrow_array::RecordBatch;

use super::Dataset;
use super::nested::{ListLevel, lifted, lifted_at};
use super::scan::{DEFAULT_MEMORY, pieces, scan};
use crate::column::{Names, innermost, prune};
use crate::error::{Result, bail};
use crate::source::Table;

impl Dataset {
    /// The series' time column and its clock. `step` is named in the error if there is none.
    pub(super) fn time_column(&self, step: &str) -> Result<(&Names, Clock)> {
        let Some(series) = &self.info().series else {
            bail!(
                Value,
                "{step} needs series with a time: open the dataset with order_by=, and group_by= if it has several; with_time gives lists a time"
            )
        };
        let Some(path) = &series.time else {
            bail!(
                Value,
                "{step} needs the series' time: give order_by= one column, and neither drop nor change it before this step"
            )
        };
        let field = lifted_at(self.info().schema.fields(), path);
        let clock = Clock::of(innermost(field.data_type()));
        Ok((path, clock.map_err(|error| error.in_column(path.join(".")))?))
    }

    /// Calls `visit` with each series' row and its times in order, without the history. A long series is visited in
    /// slices.
    pub(super) fn scan_times(&self, mut visit: impl FnMut(usize, &[i64]) -> Result<()> + Send) -> Result<()> {
        let (path, clock) = self.time_column("this step")?;
        let wanted = prune(&self.info().schema, std::slice::from_ref(path));
        let table = self.slices(self.slices_to_scan(&wanted, false)?)?;
        table.materialize(&wanted, DEFAULT_MEMORY)?;
        let read = |first: u64, chunk: &RecordBatch| {
            let level = ListLevel::of(&lifted(chunk, path)?).expect("the time of a series is a list");
            let ticks =
                clock.ticks(&level.shown_items()?).map_err(|error| level.raise(error).in_column(path.join(".")));
            Ok((first, level.lengths().collect::<Vec<_>>(), ticks?))
        };
        scan(&table, &wanted, &pieces(&table, &wanted)?, read, |(first, lengths, ticks)| {
            let mut start = 0;
            for (index, length) in (first..).zip(lengths) {
                visit(table.row_of(index) as usize, &ticks[start..start + length])?;
                start += length;
            }
            Ok(())
        })
    }
}
