//! Validates that the rows of each series are evenly spaced time steps, before windows treat them that way.

use arrow_array::RecordBatch;

use super::group::Group;
use super::order::order_values;
use crate::column::Names;
use crate::dataset::Dataset;
use crate::dataset::groups::ties;
use crate::dataset::keys::describe_key;
use crate::dataset::scan::{pieces, scan};
use crate::dataset::time::Clock;
use crate::error::{Error, Result, error};

const HOUR: i128 = 3_600_000_000_000;
const DAY: i128 = 24 * HOUR;

impl Dataset {
    /// Rejects repeated times, and for a forecast unevenly spaced dates, unless an option of `group_by` allows them.
    pub(crate) fn check_time_steps(&self, is_forecast: bool) -> Result<()> {
        let Some(group) = self.node().get::<Group>() else {
            return self.parents().iter().try_for_each(|parent| parent.check_time_steps(is_forecast));
        };
        if group.every.is_some() || !group.order.iter().all(|path| self.has_steps_at(path)) {
            return Ok(());
        }
        self.row_count()?;
        let may_tie =
            !group.allows_ties && !self.0.rows.group_index.get().is_some_and(|group_index| group_index.has_no_ties());
        let clock = self.time_column("").ok().map(|(_, clock)| clock);
        let clock = clock.filter(|clock| clock.has_calendar() && is_forecast && !group.allows_gaps);
        if group.order.is_empty() || (!may_tie && clock.is_none()) {
            return Ok(());
        }
        let check = || {
            let (table, wanted) = group.thin(self, self.input(), None)?.rows_to_scan(&group.order)?;
            let check = |_, chunk: &RecordBatch| check_chunk(chunk, &group.order, may_tie, clock.as_ref());
            scan(&*table, &wanted, &pieces(&*table, &wanted)?, check, Ok)
        };
        self.memo().with(("time steps", is_forecast)).get_or_compute_words(|_| Some(()), |()| Vec::new(), check)
    }
}

fn check_chunk(chunk: &RecordBatch, order: &[Names], may_tie: bool, clock: Option<&Clock>) -> Result<()> {
    let (lengths, times) = order_values(chunk, order)?;
    let ties = may_tie.then(|| ties(&times)).transpose()?;
    let ticks = clock.map(|clock| clock.ticks(&times[0])).transpose()?;
    let mut start = 0;
    for (row, length) in lengths.into_iter().enumerate() {
        let reject = |step: usize, error: Error| {
            Err(error.in_column(order[0].join(".")).at_row(row as u64).at_item(Some(step as u64)))
        };
        if let Some(step) = ties.as_ref().and_then(|ties| ties.slice(start, length - 1).set_indices().next()) {
            let time = describe_key(order, &times, start + step);
            let error = error!(
                Value,
                "a series has two rows at {time}; duplicates='first', 'last', 'sum' or 'mean' makes them one time step, \
                 and duplicates='keep' makes them two"
            );
            return reject(step + 1, error);
        }
        if let Some((clock, ticks)) = clock.zip(ticks.as_ref())
            && let ticks = &ticks[start..start + length]
            && let Some(step) = longest_uneven_step(ticks, clock.nanoseconds_in_a_tick())
        {
            let from = clock.show(ticks[step - 1]);
            let to = clock.show(ticks[step]);
            let error = error!(
                Value,
                "a series has uneven steps, such as from {from} to {to}, which a forecast would jump over; an interval \
                 such as every='1d', or '1b' for business days, masks the missing times, and every='row' takes the rows \
                 as the time steps"
            );
            return reject(step, error);
        }
        start += length;
    }
    Ok(())
}

/// The time step after the longest gap, or none if the gaps are equal apart from daylight saving and month lengths.
fn longest_uneven_step(ticks: &[i64], nanoseconds: i128) -> Option<usize> {
    let gap = |step: usize| (i128::from(ticks[step]) - i128::from(ticks[step - 1])) * nanoseconds;
    let longest = (1..ticks.len()).rev().max_by_key(|&step| gap(step))?;
    let least = (1..ticks.len()).map(gap).filter(|&gap| gap > 0).min()?;
    let allowed = match least {
        _ if least >= 28 * DAY - HOUR => 3 * DAY + 2 * HOUR,
        _ if least >= DAY - HOUR => 2 * HOUR,
        _ => 0,
    };
    (gap(longest) - least > allowed).then_some(longest)
}
