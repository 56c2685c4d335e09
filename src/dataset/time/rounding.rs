//! Aligns the grid of a series with the calendar, so that times off the grid can be rounded down to it.

use chrono::{Datelike, Months, NaiveDate, NaiveDateTime};
use serde::{Deserialize, Serialize};

use super::every::{Interval, NANOSECONDS_IN_A_DAY};
use super::grid::{date_of, epoch_day, months_from_year_0};
use super::{Grid, TimeSpan, business_days};
use crate::error::Result;

/// Weeks are counted from 1970-01-05, which was a Monday.
const FIRST_MONDAY: i64 = 4;

/// Where a time that is off the grid of [`crate::GroupBy::every`] is moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Round {
    /// To the start of its interval on the local clock: a whole hour, midnight, a Monday or the first of a month.
    Down,
}

impl Grid {
    /// The span of a series once its times are rounded down.
    pub fn rounded_span(&self, span: &TimeSpan) -> Result<TimeSpan> {
        let start = self.interval_start(span.first).ok_or_else(|| self.clock.out_of_range())?;
        let grid = self.over(&start)?;
        Ok(start.ending_at(grid.tick(grid.position(span.last)?.0)?))
    }

    /// The start of the interval that contains `tick`, as the span of that one time.
    fn interval_start(&self, tick: i64) -> Option<TimeSpan> {
        let at = |tick: i64| TimeSpan::between(tick, tick);
        if !self.clock.has_calendar() {
            return tick.checked_sub(tick.rem_euclid(self.ticks_in_a_step()?)).map(at);
        }
        let local = self.clock.local(tick)?;
        let day = epoch_day(local.date());
        let date = match self.every.0 {
            Interval::Count(_) => return None,
            Interval::Nanoseconds(length) => {
                let since_midnight = (local - NaiveDateTime::from(local.date())).num_nanoseconds()?;
                let excess = (i128::from(day) * NANOSECONDS_IN_A_DAY + i128::from(since_midnight)).rem_euclid(length);
                return tick.checked_sub((excess / self.clock.nanoseconds_in_a_tick()).try_into().ok()?).map(at);
            }
            Interval::Days(days) if days % 7 == 0 => date_of(day - (day - FIRST_MONDAY).rem_euclid(days))?,
            Interval::Days(days) => date_of(day - day.rem_euclid(days))?,
            Interval::BusinessDays(days) => {
                let index = business_days::index_of(day);
                date_of(business_days::day_at(index - index.rem_euclid(days)))?
            }
            Interval::Months(months) => {
                let excess = (months_from_year_0(local.date()) - 12 * 1970).rem_euclid(months);
                local.date().with_day(1)?.checked_sub_months(Months::new(excess.try_into().ok()?))?
            }
        };
        // Daylight saving skips midnight in some zones. The series must still be at midnight on other days.
        let midnight = |date: NaiveDate| self.clock.tick(&date.into());
        let typical = if self.clock.skips(&date.into()) { date.checked_sub_months(Months::new(1))? } else { date };
        Some(at(midnight(date)?).aligned_with(midnight(typical)?))
    }
}
