//! Converts a time column to and from ticks: 64-bit integers that sort in the same order as its values.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::buffer::ScalarBuffer;
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{Date32Type, Float64Type, Int32Type, Int64Type, UInt64Type};
use arrow::util::display::array_value_to_string;
use arrow_array::cast::AsArray;
use arrow_array::timezone::Tz;
use arrow_array::{Array, ArrayRef, Float64Array, Int64Array, TimestampMicrosecondArray, make_array};
use arrow_schema::{DataType, TimeUnit};
use chrono::{DateTime, NaiveDate, NaiveDateTime, Offset, TimeDelta, TimeZone};

use super::every::NANOSECONDS_IN_A_DAY;
use crate::dataset::expression::{is_instant, nanoseconds_in, parse_time_literal};
use crate::error::{Result, bail, error};
use crate::memory::{with_best_instructions, written};
use crate::time_text::{Moment, moment_array, parse_column};
use crate::type_name::type_name;

const STRICT: CastOptions = CastOptions { safe: false, format_options: arrow::util::display::FormatOptions::new() };
/// The type that times in text are parsed to.
const TEXT_TIME: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
const NANOSECONDS: i128 = 1_000_000_000;
const DURATION_CUTS: &str = "a time that is a duration is split at a share such as 0.8, or by last=";

#[derive(Clone)]
pub(in crate::dataset) struct Clock {
    data_type: DataType,
    zone: Option<Tz>,
}

impl PartialEq for Clock {
    fn eq(&self, other: &Self) -> bool {
        self.data_type == other.data_type
    }
}

/// Parses text as integers, or as times, months and quarters. An error names the first row that does not parse.
pub(in crate::dataset) fn parse_times(texts: &ArrayRef, as_integers: bool) -> Result<ArrayRef> {
    let times = if as_integers {
        cast(texts, &DataType::Int64)?
    } else {
        let ticks = parse_column(texts, None)?.into_iter().map(|moment| moment?.value(&TEXT_TIME, false));
        Arc::new(ticks.collect::<TimestampMicrosecondArray>())
    };
    check_parsed(texts, times)
}

/// Returns `times`, or an error for the first text that was parsed as null.
pub(super) fn check_parsed(texts: &ArrayRef, times: ArrayRef) -> Result<ArrayRef> {
    match (0..texts.len()).find(|&row| times.is_null(row) && texts.is_valid(row)) {
        Some(row) => {
            let expected = match times.data_type().is_integer() {
                true => "an integer",
                false => "a time such as 2024-01-31 09:30, Jan 2024 or 2024 Q1",
            };
            let found = array_value_to_string(texts, row)?;
            Err(error!(Value, "expected {expected}, found '{found}'").at_row(row as u64))
        }
        None => Ok(times),
    }
}

/// Maps a float's bits to an integer with the same order. The function is its own inverse.
fn sortable_bits(bits: i64) -> i64 {
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}

fn utc_at(nanoseconds: i128) -> Option<NaiveDateTime> {
    let seconds = nanoseconds.div_euclid(NANOSECONDS).try_into().ok()?;
    Some(DateTime::from_timestamp(seconds, nanoseconds.rem_euclid(NANOSECONDS) as u32)?.naive_utc())
}

impl Clock {
    pub fn of(data_type: &DataType) -> Result<Self> {
        let is_time = data_type.is_temporal() && !matches!(data_type, DataType::Interval(_));
        match data_type {
            DataType::Timestamp(_, Some(zone)) => Ok(Self { data_type: data_type.clone(), zone: Some(zone.parse()?) }),
            _ if data_type.is_string() => Ok(Self { data_type: TEXT_TIME, zone: None }),
            _ if is_time || data_type.is_integer() || data_type.is_floating() => {
                Ok(Self { data_type: data_type.clone(), zone: None })
            }
            other => bail!(Type, "expected dates, times or numbers as the time, found {}", type_name(other)),
        }
    }

    pub fn data_type(&self) -> &DataType {
        &self.data_type
    }

    /// Whether the ticks are dates or timestamps, rather than numbers, durations or times of day.
    pub fn has_calendar(&self) -> bool {
        is_instant(&self.data_type)
    }

    pub fn has_zone(&self) -> bool {
        self.zone.is_some()
    }

    pub fn nanoseconds_in_a_tick(&self) -> i128 {
        nanoseconds_in(&self.data_type)
    }

    /// The integer type that stores a date or a time.
    fn storage(&self) -> DataType {
        if self.data_type.primitive_width() == Some(4) { DataType::Int32 } else { DataType::Int64 }
    }

    /// The tick of a null is unspecified. An error's row is the index in `times`.
    pub fn ticks(&self, times: &ArrayRef) -> Result<ScalarBuffer<i64>> {
        let integers = match times.data_type() {
            text if text.is_string() => return self.ticks(&parse_times(times, false)?),
            float if float.is_floating() => {
                let floats = cast(times, &DataType::Float64)?;
                let floats = floats.as_primitive::<Float64Type>().values().iter();
                return Ok(floats.map(|float| sortable_bits((float + 0.0).to_bits() as i64)).collect());
            }
            integer if integer.is_integer() => times.clone(),
            _ => make_array(times.to_data().into_builder().data_type(self.storage()).build()?),
        };
        if let Some(narrow) = integers.as_primitive_opt::<Int32Type>() {
            return written(narrow.len(), |ticks: &mut [i64]| {
                with_best_instructions(
                    #[inline(always)]
                    || ticks.iter_mut().zip(&narrow.values()[..]).for_each(|(tick, &own)| *tick = own.into()),
                )
            });
        }
        if let Some(unsigned) = integers.as_primitive_opt::<UInt64Type>()
            && let Some(row) = unsigned.iter().position(|time| time > Some(i64::MAX as u64))
        {
            let error = error!(
                Value,
                "an integer time must be below 2**63, found {}; subtract a constant from the column with compute, or \
                 leave such rows out with where",
                unsigned.value(row)
            );
            return Err(error.at_row(row as u64));
        }
        Ok(cast(&integers, &DataType::Int64)?.as_primitive::<Int64Type>().values().clone())
    }

    /// The value of a tick, in a column of floats.
    pub fn float_of(tick: i64) -> f64 {
        f64::from_bits(sortable_bits(tick) as u64)
    }

    /// The inverse of [`Self::ticks`].
    pub fn times(&self, ticks: Vec<i64>) -> Result<ArrayRef> {
        if self.data_type.is_floating() {
            let floats = ticks.into_iter().map(Self::float_of);
            return Ok(cast(&Float64Array::from_iter_values(floats), &self.data_type)?);
        }
        if matches!(self.data_type, DataType::Time32(_) | DataType::Time64(_)) {
            let midnight = (NANOSECONDS_IN_A_DAY / self.nanoseconds_in_a_tick()) as i64;
            if ticks.iter().any(|&tick| tick >= midnight) {
                return Err(self.out_of_range());
            }
        }
        let storage = if self.data_type.is_integer() { self.data_type.clone() } else { self.storage() };
        let integers =
            cast_with_options(&Int64Array::from(ticks), &storage, &STRICT).map_err(|_| self.out_of_range())?;
        Ok(make_array(integers.to_data().into_builder().data_type(self.data_type.clone()).build()?))
    }

    pub fn out_of_range(&self) -> crate::Error {
        match &self.data_type {
            DataType::Time32(_) | DataType::Time64(_) => error!(
                Value,
                "a time step reaches midnight, where a time of day ends; use timestamps as the time, or fewer time steps"
            ),
            DataType::Int64 | DataType::UInt64 => error!(
                Value,
                "a time step is beyond what int64 can hold; subtract a constant from the times with compute"
            ),
            other => error!(Value, "a time step is beyond what {} and the calendar can hold", type_name(other)),
        }
    }

    /// Formats a tick like the column's values.
    pub fn show(&self, tick: i64) -> String {
        let text = self.times(vec![tick]).ok().and_then(|time| array_value_to_string(&time, 0).ok());
        text.unwrap_or_else(|| tick.to_string())
    }

    /// The first tick at or after the time in `text`. Text with no zone is in the column's zone.
    pub fn tick_of_text(&self, text: &str) -> Result<i64> {
        let name = type_name(&self.data_type);
        let example = match &self.data_type {
            number if number.is_numeric() => {
                return match (text.trim().parse(), text.trim().parse::<f64>()) {
                    (Ok(integer), _) => self.tick_of_number(integer),
                    // Rounded like the column's values, so that a time step at the cut is equal to it.
                    (_, Ok(float)) if number.is_floating() && float.is_finite() => {
                        Ok(self.ticks(&cast(&Float64Array::from(vec![float]), number)?)?[0])
                    }
                    _ => bail!(Type, "expected a number that the time's {name} can hold, found '{text}'"),
                };
            }
            DataType::Duration(_) => bail!(Type, "{DURATION_CUTS}, but found '{text}'"),
            DataType::Time32(_) | DataType::Time64(_) => "'09:30:00'",
            _ => "'2024-01-31' or '2024-01-31 09:30:00'",
        };
        let unreadable = |_| error!(Value, "expected a time such as {example}, found '{text}'");
        let (time, side) = parse_time_literal(text, &self.data_type).map_err(unreadable)?;
        Ok(self.ticks(&time)?[0].saturating_add((side == Ordering::Less).into()))
    }

    pub fn tick_of_number(&self, number: i64) -> Result<i64> {
        match &self.data_type {
            float if float.is_floating() => Ok(sortable_bits((number as f64).to_bits() as i64)),
            integer if integer.is_integer() => Ok(number),
            DataType::Duration(_) => bail!(Type, "{DURATION_CUTS}, but found {number}"),
            other => bail!(
                Type,
                "expected a time such as '2024-01-31', or a share such as 0.8, for a time of {}, found {number}",
                type_name(other)
            ),
        }
    }

    /// The zone's UTC offset in seconds, at a given moment.
    fn offset(&self, utc: &NaiveDateTime) -> i32 {
        self.zone.map_or(0, |zone| zone.offset_from_utc_datetime(utc).fix().local_minus_utc())
    }

    /// The nanoseconds since 1970 at a tick.
    fn nanoseconds(&self, tick: i64) -> i128 {
        i128::from(tick) * self.nanoseconds_in_a_tick()
    }

    /// The local time at a tick.
    pub fn local(&self, tick: i64) -> Option<NaiveDateTime> {
        self.local_at(self.nanoseconds(tick))
    }

    /// The local time at some nanoseconds since 1970.
    pub(super) fn local_at(&self, nanoseconds: i128) -> Option<NaiveDateTime> {
        let utc = utc_at(nanoseconds)?;
        utc.checked_add_signed(TimeDelta::seconds(self.offset(&utc).into()))
    }

    /// The local time at each tick, in seconds since 1970.
    pub fn local_seconds(&self, ticks: &[i64]) -> Vec<i64> {
        let tick = self.nanoseconds_in_a_tick();
        let seconds_in_a_tick = (tick / NANOSECONDS) as i64;
        let ticks_in_a_second = (NANOSECONDS / tick) as i64;
        let mut seconds: Vec<i64> = match seconds_in_a_tick {
            0 => ticks.iter().map(|tick| tick.div_euclid(ticks_in_a_second)).collect(),
            _ => ticks.iter().map(|tick| tick.saturating_mul(seconds_in_a_tick)).collect(),
        };
        if self.has_zone() {
            for second in &mut seconds {
                *second +=
                    DateTime::from_timestamp(*second, 0).map_or(0, |utc| i64::from(self.offset(&utc.naive_utc())));
            }
        }
        seconds
    }

    /// Whether `local` falls in a gap, such as the one that starts daylight saving.
    pub fn skips(&self, local: &NaiveDateTime) -> bool {
        self.zone.is_some_and(|zone| zone.offset_from_local_datetime(local).earliest().is_none())
    }

    /// Whether the zone's UTC offset changed in the hour before a tick.
    pub fn follows_offset_change(&self, tick: i64) -> bool {
        let hour_before = |utc: NaiveDateTime| utc.checked_sub_signed(TimeDelta::hours(1));
        self.has_zone()
            && utc_at(self.nanoseconds(tick))
                .is_some_and(|utc| hour_before(utc).is_some_and(|before| self.offset(&before) != self.offset(&utc)))
    }

    /// The tick of a local time. An ambiguous time is the earlier one, and a time in a gap is shifted forward by the
    /// gap.
    pub fn tick(&self, local: &NaiveDateTime) -> Option<i64> {
        self.nanoseconds_at(local)?.div_euclid(self.nanoseconds_in_a_tick()).try_into().ok()
    }

    /// The time at which each of `dates` starts in the zone.
    pub fn midnights(&self, dates: &ArrayRef) -> Result<ArrayRef> {
        let days = cast(dates, &DataType::Date32)?;
        let start = |day: i32| self.tick(&NaiveDate::from_epoch_days(day)?.into());
        let ticks: Int64Array = days.as_primitive::<Date32Type>().iter().map(|day| start(day?)).collect();
        moment_array(ticks, &self.data_type)
    }

    /// Nanoseconds since 1970. A moment with no offset is in the column's zone.
    pub fn nanoseconds_of(&self, moment: &Moment) -> Option<i128> {
        if moment.offset.is_some() { moment.utc_nanos(false) } else { self.nanoseconds_at(&moment.local()?) }
    }

    pub(super) fn nanoseconds_at(&self, local: &NaiveDateTime) -> Option<i128> {
        let offset = match self.zone.map(|zone| zone.offset_from_local_datetime(local).earliest()) {
            None => 0,
            Some(Some(offset)) => offset.fix().local_minus_utc(),
            Some(None) => self.offset(&local.checked_sub_signed(TimeDelta::days(1))?),
        };
        let utc = local.and_utc();
        Some(i128::from(utc.timestamp() - i64::from(offset)) * NANOSECONDS + i128::from(utc.timestamp_subsec_nanos()))
    }
}
