//! The regular grid of times that a series has when no time step is missing.

use std::ops::Range;

use chrono::{Datelike, Days, Months, NaiveDate, NaiveTime};

use super::business_days;
use super::clock::Clock;
use super::every::{Every, Interval, NANOSECONDS_IN_A_DAY};
use crate::error::{Result, bail};
use crate::type_name::type_name;

/// `every` applied to a time column. Each series' grid starts at its own first time.
#[derive(Clone, PartialEq)]
pub(in crate::dataset) struct Grid {
    pub clock: Clock,
    pub every: Every,
    stride: GridStride,
}

#[derive(Clone, Copy, PartialEq)]
enum GridStride {
    Ticks(u64),
    /// Calendar days in a time zone, which differ in length.
    Days(u64),
    Months(u64),
    /// `ticks_in_a_day` is none in a time zone, whose days differ in length.
    BusinessDays {
        days: u64,
        ticks_in_a_day: Option<i64>,
    },
}

/// The first and last time of a series, which locate it on a grid.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::dataset) struct TimeSpan {
    pub first: i64,
    pub last: i64,
    /// The earliest time that shows the series' day of the month and time of day, or else its first time.
    typical: i64,
    /// Whether no time shows them, because each is a month end or comes just after a change of UTC offset.
    is_ambiguous: bool,
}

impl TimeSpan {
    pub fn between(first: i64, last: i64) -> Self {
        Self { first, last, typical: first, is_ambiguous: false }
    }

    /// A span whose day of the month and time of day are those of `typical`.
    pub(super) fn aligned_with(self, typical: i64) -> Self {
        Self { typical, ..self }
    }

    pub fn ending_at(self, last: i64) -> Self {
        Self { last, ..self }
    }

    #[inline]
    pub fn merge(&mut self, other: Self) {
        self.first = self.first.min(other.first);
        self.last = self.last.max(other.last);
        if (other.is_ambiguous, other.typical) < (self.is_ambiguous, self.typical) {
            self.is_ambiguous = other.is_ambiguous;
            self.typical = other.typical;
        }
    }

    pub fn to_words(self) -> [u64; 4] {
        [self.first as u64, self.last as u64, self.typical as u64, self.is_ambiguous.into()]
    }

    pub fn from_words(&[first, last, typical, is_ambiguous]: &[u64; 4]) -> Self {
        Self { first: first as i64, last: last as i64, typical: typical as i64, is_ambiguous: is_ambiguous == 1 }
    }
}

pub(super) fn is_month_end(date: NaiveDate) -> bool {
    date.day() == u32::from(date.num_days_in_month())
}

pub(super) fn months_from_year_0(date: NaiveDate) -> i64 {
    12 * i64::from(date.year()) + i64::from(date.month0())
}

pub(super) fn epoch_day(date: NaiveDate) -> i64 {
    date.to_epoch_days().into()
}

/// The inverse of [`epoch_day`].
pub(super) fn date_of(day: i64) -> Option<NaiveDate> {
    NaiveDate::from_epoch_days(day.try_into().ok()?)
}

impl Grid {
    pub fn new(clock: Clock, every: Every) -> Result<Self> {
        let data_type = clock.data_type();
        let name = type_name(data_type);
        let in_ticks = |nanoseconds: i128| match u64::try_from(nanoseconds / clock.nanoseconds_in_a_tick()) {
            Ok(ticks) if nanoseconds % clock.nanoseconds_in_a_tick() == 0 => Ok(GridStride::Ticks(ticks)),
            _ => bail!(Value, "{name} cannot hold the interval every={every}"),
        };
        let stride = match every.0 {
            _ if data_type.is_floating() => {
                bail!(Type, "every needs dates, times or integers, found {name}; spec= can make whole numbers integers")
            }
            Interval::Count(..=0) => bail!(Value, "every must be above 0, but found {every}"),
            Interval::Count(count) if data_type.is_integer() => GridStride::Ticks(count as u64),
            Interval::Count(_) => {
                bail!(Type, "every={every} has no unit, and the time is {name}; write it as '{every}d' or '{every}h'")
            }
            _ if data_type.is_integer() => {
                bail!(Type, "the time is {name}, so every is an integer, but found '{every}'")
            }
            Interval::Nanoseconds(nanoseconds) => in_ticks(nanoseconds)?,
            Interval::Days(days) if clock.has_zone() => GridStride::Days(days as u64),
            Interval::Days(days) => in_ticks(i128::from(days) * NANOSECONDS_IN_A_DAY)?,
            Interval::Months(months) if clock.has_calendar() => GridStride::Months(months as u64),
            Interval::BusinessDays(days) if clock.has_calendar() => GridStride::BusinessDays {
                days: days as u64,
                ticks_in_a_day: (!clock.has_zone())
                    .then(|| (NANOSECONDS_IN_A_DAY / clock.nanoseconds_in_a_tick()) as i64),
            },
            Interval::Months(_) | Interval::BusinessDays(_) => bail!(Type, "every={every} needs dates, found {name}"),
        };
        Ok(Self { clock, every, stride })
    }

    /// The length of a time step, if all are equally long.
    pub fn ticks_in_a_step(&self) -> Option<i64> {
        if let GridStride::Ticks(ticks) = self.stride { ticks.try_into().ok() } else { None }
    }

    /// The span of a series that has only this time.
    #[inline]
    pub fn span_of(&self, tick: i64) -> TimeSpan {
        let is_ambiguous = match self.stride {
            GridStride::Ticks(_) => false,
            GridStride::Days(_) | GridStride::BusinessDays { .. } => self.clock.follows_offset_change(tick),
            GridStride::Months(_) => {
                self.clock.follows_offset_change(tick)
                    || self.clock.local(tick).is_some_and(|local| is_month_end(local.date()))
            }
        };
        TimeSpan { is_ambiguous, ..TimeSpan::between(tick, tick) }
    }

    /// Whether `tick` is on a weekend, which a grid of business days skips.
    pub fn skips_day_of(&self, tick: i64) -> bool {
        matches!(self.stride, GridStride::BusinessDays { .. })
            && self.clock.local(tick).is_some_and(|local| business_days::is_weekend(epoch_day(local.date())))
    }

    /// The span of `steps` time steps from `start`. Business days that start on a weekend start on the next Monday.
    pub fn span_from(&self, start: i64, steps: u32) -> Result<TimeSpan> {
        let next_monday = || {
            let local = self.clock.local(start)?;
            let monday = business_days::day_at(business_days::index_of(epoch_day(local.date())) + 1);
            self.clock.tick(&date_of(monday)?.and_time(local.time()))
        };
        let first = if self.skips_day_of(start) { next_monday() } else { Some(start) };
        let span = self.span_of(first.ok_or_else(|| self.clock.out_of_range())?);
        Ok(span.ending_at(self.over(&span)?.tick(steps.saturating_sub(1).into())?))
    }

    pub fn over(&self, span: &TimeSpan) -> Result<SeriesGrid<'_>> {
        let mut start = NaiveDate::MIN;
        let mut day = 1;
        let mut time = NaiveTime::MIN;
        if !matches!(self.stride, GridStride::Ticks(_)) {
            let local = |tick| self.clock.local(tick).ok_or_else(|| self.clock.out_of_range());
            let typical = local(span.typical)?;
            start = local(span.first)?.date();
            time = typical.time();
            day = if is_month_end(typical.date()) { 31 } else { typical.day() };
        }
        let first_business_day = business_days::index_of(epoch_day(start));
        Ok(SeriesGrid { grid: self, first: span.first, start, day, time, first_business_day })
    }
}

/// The grid of one series. A position counts its time steps from 0.
pub(in crate::dataset) struct SeriesGrid<'a> {
    grid: &'a Grid,
    first: i64,
    /// For calendar strides: the first date, the day of the month, and the time of day.
    start: NaiveDate,
    day: u32,
    time: NaiveTime,
    /// The index of `start` among business days.
    first_business_day: i64,
}

impl SeriesGrid<'_> {
    /// The day that is `position` times `days` business days after the first.
    #[inline]
    fn business_day(&self, position: u64, days: u64) -> Option<i64> {
        let later = u32::try_from(position.checked_mul(days)?).ok()?;
        Some(business_days::day_at(self.first_business_day + i64::from(later)))
    }

    /// The position of `day` on a grid of `days` business days, and whether it is on the grid.
    #[inline]
    fn business_position(&self, day: i64, days: u64) -> (u64, bool) {
        let distance = business_days::index_of(day).abs_diff(self.first_business_day);
        let (position, rest) = if days == 1 { (distance, 0) } else { (distance / days, distance % days) };
        (position, rest == 0 && !business_days::is_weekend(day))
    }

    fn date(&self, position: u64) -> Option<NaiveDate> {
        match self.grid.stride {
            GridStride::Ticks(_) => None,
            GridStride::Days(days) => self.start.checked_add_days(Days::new(position.checked_mul(days)?)),
            GridStride::BusinessDays { days, .. } => date_of(self.business_day(position, days)?),
            GridStride::Months(months) => {
                let later = Months::new(position.checked_mul(months)?.try_into().ok()?);
                let month = self.start.with_day(1)?.checked_add_months(later)?;
                month.with_day(self.day.min(month.num_days_in_month().into()))
            }
        }
    }

    /// The time at a position.
    #[inline]
    pub fn tick(&self, position: u64) -> Result<i64> {
        let tick = match self.grid.stride {
            GridStride::Ticks(ticks) => {
                position.checked_mul(ticks).and_then(|ticks| self.first.checked_add_unsigned(ticks))
            }
            GridStride::BusinessDays { days, ticks_in_a_day: Some(day) } => self
                .business_day(position, days)
                .and_then(|date| date.checked_mul(day)?.checked_add(self.first.rem_euclid(day))),
            _ => self.date(position).and_then(|date| self.grid.clock.tick(&date.and_time(self.time))),
        };
        tick.ok_or_else(|| self.grid.clock.out_of_range())
    }

    /// Appends the times at `positions`.
    pub fn append_ticks(&self, mut positions: Range<u64>, ticks: &mut Vec<i64>) -> Result<()> {
        let Some(stride) = self.grid.ticks_in_a_step() else {
            return positions.try_for_each(|position| self.tick(position).map(|tick| ticks.push(tick)));
        };
        // If the last time is in range, all of them are.
        self.tick(positions.end.saturating_sub(1))?;
        ticks.extend(positions.map(|position| self.first.wrapping_add((position as i64).wrapping_mul(stride))));
        Ok(())
    }

    /// The position of a time at or after the first, rounded down, and whether the time is exactly on the grid.
    #[inline]
    pub fn position(&self, tick: i64) -> Result<(u64, bool)> {
        if let GridStride::Ticks(ticks) = self.grid.stride {
            let distance = tick.abs_diff(self.first);
            return Ok(if ticks == 1 { (distance, true) } else { (distance / ticks, distance.is_multiple_of(ticks)) });
        }
        if let GridStride::BusinessDays { days, ticks_in_a_day: Some(day) } = self.grid.stride {
            let (date, is_on_time) = match day {
                1 => (tick, true),
                _ => (tick.div_euclid(day), tick.rem_euclid(day) == self.first.rem_euclid(day)),
            };
            let (position, is_on_grid) = self.business_position(date, days);
            return Ok((position, is_on_grid && is_on_time));
        }
        let local = self.grid.clock.local(tick).ok_or_else(|| self.grid.clock.out_of_range())?;
        let position = match self.grid.stride {
            GridStride::BusinessDays { days, .. } => self.business_position(epoch_day(local.date()), days).0,
            GridStride::Months(months) => {
                months_from_year_0(local.date()).abs_diff(months_from_year_0(self.start)) / months
            }
            GridStride::Days(days) | GridStride::Ticks(days) => {
                (local.date() - self.start).num_days().unsigned_abs() / days
            }
        };
        let is_on_time = local.time() == self.time || self.grid.clock.skips(&local.date().and_time(self.time));
        Ok((position, is_on_time && self.date(position) == Some(local.date())))
    }

    /// How many of the first `steps` time steps are before `tick`.
    pub fn steps_before(&self, tick: i64, steps: u64) -> Result<u64> {
        let mut low = 0;
        let mut high = steps;
        while low < high {
            let middle = low.midpoint(high);
            if self.tick(middle)? < tick { low = middle + 1 } else { high = middle }
        }
        Ok(low)
    }
}
