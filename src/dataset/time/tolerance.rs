//! How far back an as-of join may look.

use chrono::{Months, NaiveDateTime};

use super::every::{Interval, NANOSECONDS_IN_A_DAY};
use super::grid::{date_of, epoch_day};
use super::{Clock, Every, business_days};
use crate::error::{Result, bail};
use crate::type_name::type_name;

/// The option `within`, in the units of one time column.
#[derive(Clone, Copy)]
pub(in crate::dataset) enum Tolerance {
    Ticks(i128),
    Float(f64),
    Months(u32),
    BusinessDays(i64),
}

impl Tolerance {
    /// A day is 24 hours here, as in pandas and Polars.
    pub fn new(clock: &Clock, within: Every) -> Result<Self> {
        let data_type = clock.data_type();
        let name = type_name(data_type);
        let in_ticks = |nanoseconds: i128| nanoseconds / clock.nanoseconds_in_a_tick();
        Ok(match within.0 {
            Interval::Count(..0) => bail!(Value, "within must not be negative, but found {within}"),
            Interval::Count(count) if data_type.is_floating() => Self::Float(count as f64),
            Interval::Count(count) if data_type.is_integer() || count == 0 => Self::Ticks(count.into()),
            Interval::Count(_) => {
                bail!(
                    Type,
                    "within={within} has no unit, and the time is {name}; write it as '{within}d' or '{within}h'"
                )
            }
            _ if data_type.is_numeric() => {
                bail!(Type, "the time is {name}, so within is an integer, but found '{within}'")
            }
            Interval::Nanoseconds(nanoseconds) => Self::Ticks(in_ticks(nanoseconds)),
            Interval::Days(days) => Self::Ticks(in_ticks(i128::from(days) * NANOSECONDS_IN_A_DAY)),
            _ if !clock.has_calendar() => bail!(Type, "within={within} needs dates, found {name}"),
            Interval::Months(months) => Self::Months(months.try_into().unwrap_or(u32::MAX)),
            Interval::BusinessDays(days) => Self::BusinessDays(days),
        })
    }

    /// A distance that may have a fraction, for a time that is a number.
    pub fn of_number(clock: &Clock, within: f64) -> Result<Self> {
        match clock.data_type() {
            _ if !(0.0..f64::INFINITY).contains(&within) => {
                bail!(Value, "within must be finite and not negative, but found {within}")
            }
            float if float.is_floating() => Ok(Self::Float(within)),
            integer if integer.is_integer() => Ok(Self::Ticks(within as i128)),
            other => {
                bail!(Type, "within={within} has no unit, and the time is {}; write it like '90min'", type_name(other))
            }
        }
    }

    /// Whether the time `earlier` is close enough to the time `later`. Both are ticks of `clock`, but may exceed the
    /// range of its type.
    #[inline]
    pub fn allows(self, clock: &Clock, earlier: i128, later: i128) -> bool {
        match self {
            Self::Ticks(ticks) => later - earlier <= ticks,
            Self::Float(distance) => Clock::float_of(later as i64) - Clock::float_of(earlier as i64) <= distance,
            _ => {
                let tick = clock.nanoseconds_in_a_tick();
                let Some(local) = clock.local_at(later * tick) else { return earlier == later };
                self.earliest(clock, local).is_none_or(|earliest| earliest <= earlier * tick)
            }
        }
    }

    /// The earliest time within so many months or business days, in nanoseconds since 1970. None if it is before the
    /// calendar's range.
    fn earliest(self, clock: &Clock, local: NaiveDateTime) -> Option<i128> {
        let date = match self {
            Self::Months(months) => local.date().checked_sub_months(Months::new(months))?,
            Self::BusinessDays(days) => {
                // The business day before a Saturday or a Sunday is the Friday whose index they have.
                let day = epoch_day(local.date());
                let index = business_days::index_of(day) + i64::from(business_days::is_weekend(day));
                date_of(business_days::day_at(index - days))?
            }
            Self::Ticks(_) | Self::Float(_) => return None,
        };
        clock.nanoseconds_at(&date.and_time(local.time()))
    }
}
