//! pandas' `Period`s, which are stored as ordinals counted from 1970.

use std::sync::Arc;

use arrow::compute::cast;
use arrow::datatypes::{Date32Type, Int64Type};
use arrow_array::{ArrayRef, Int64Array};
use arrow_schema::{DataType, TimeUnit};
use chrono::{Month, NaiveDate, Weekday};

use crate::error::{Result, error};

#[derive(Clone, Copy)]
pub(super) enum Period {
    /// Periods of `length` months. Period 0 starts `first` months after the start of 1970.
    Months {
        length: i64,
        first: i64,
    },
    /// As `Months`, in days.
    Days {
        length: i64,
        first: i64,
    },
    /// Days from Monday to Friday.
    Workdays,
    Clock {
        length: i64,
        unit: TimeUnit,
    },
}

impl Period {
    /// Parses a frequency such as `M`, `Q-DEC` or `15min`. The multiplier does not affect the ordinal.
    pub fn named(frequency: &str) -> Option<Self> {
        let frequency = frequency.trim_start_matches(|c: char| c.is_ascii_digit());
        let (base, end) = frequency.split_once('-').map_or((frequency, None), |(base, end)| (base, Some(end)));
        let months = |length| {
            let last = end.unwrap_or("DEC").parse::<Month>().ok()?.number_from_month();
            Some(Self::Months { length, first: i64::from(last) - 12 })
        };
        let clock = |length, unit| Some(Self::Clock { length, unit });
        match base {
            "Y" | "A" | "YE" => months(12),
            "Q" | "QE" => months(3),
            "M" | "ME" => months(1),
            "W" => {
                let last = end.unwrap_or("SUN").parse::<Weekday>().ok()?.num_days_from_sunday();
                Some(Self::Days { length: 7, first: i64::from(last) - 10 })
            }
            "D" => Some(Self::Days { length: 1, first: 0 }),
            "B" => Some(Self::Workdays),
            "h" | "H" => clock(3600, TimeUnit::Second),
            "min" | "T" => clock(60, TimeUnit::Second),
            "s" | "S" => clock(1, TimeUnit::Second),
            "ms" | "L" => clock(1, TimeUnit::Millisecond),
            "us" | "U" => clock(1, TimeUnit::Microsecond),
            "ns" | "N" => clock(1, TimeUnit::Nanosecond),
            _ => None,
        }
    }

    pub fn data_type(self) -> DataType {
        match self {
            Self::Clock { unit, .. } => DataType::Timestamp(unit, None),
            _ => DataType::Date32,
        }
    }

    /// The date or time at which each period starts.
    pub fn starts(self, counts: &Int64Array) -> Result<ArrayRef> {
        let too_far = |count| error!(Value, "period {count} is too far from 1970");
        if let Self::Clock { length, .. } = self {
            let times =
                counts.try_unary::<_, Int64Type, _>(|count| count.checked_mul(length).ok_or_else(|| too_far(count)));
            return Ok(cast(&times?, &self.data_type())?);
        }
        Ok(Arc::new(counts.try_unary::<_, Date32Type, _>(|count| self.first_day(count).ok_or_else(|| too_far(count)))?))
    }

    fn first_day(self, count: i64) -> Option<i32> {
        let count = i64::from(i32::try_from(count).ok()?);
        let days = match self {
            Self::Months { length, first } => {
                let month = count * length + first;
                let year = i32::try_from(1970 + month.div_euclid(12)).ok()?;
                NaiveDate::from_ymd_opt(year, month.rem_euclid(12) as u32 + 1, 1)?.to_epoch_days().into()
            }
            Self::Days { length, first } => count * length + first,
            // 1970 began on a Thursday.
            Self::Workdays => (count + 3).div_euclid(5) * 7 + (count + 3).rem_euclid(5) - 3,
            Self::Clock { .. } => return None,
        };
        days.try_into().ok()
    }
}
