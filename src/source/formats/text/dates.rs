//! Dates and times in text.

use std::sync::Arc;

use arrow::array::make_array;
use arrow_array::{Array, ArrayRef, Date32Array, Int64Array};
use arrow_schema::{DataType, TimeUnit};
use chrono::{Datelike, Month, NaiveDate, NaiveTime, Weekday};

use crate::error::Result;

const DAY_NANOS: i128 = 86_400_000_000_000;

/// A date, perhaps with a time.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    /// The date if months come first, and if days do. Most spellings give the same one.
    pub dates: [Option<NaiveDate>; 2],
    /// Nanoseconds since midnight, in UTC if it names a zone.
    time: Option<i64>,
    unit: TimeUnit,
    zoned: bool,
}

impl Moment {
    #[inline]
    pub fn parse(text: &str) -> Option<Self> {
        let text = Some(text).filter(|text| (6..64).contains(&text.len()))?;
        match iso_date(text) {
            Some((date, "")) => Some(Self::on([Some(date); 2])),
            Some((date, rest)) => Cursor(rest).time(Self::on([Some(date); 2])),
            None => Self::parse_any(text),
        }
    }

    fn on(dates: [Option<NaiveDate>; 2]) -> Self {
        Self { dates, time: None, unit: TimeUnit::Second, zoned: false }
    }

    fn parse_any(text: &str) -> Option<Self> {
        let mut cursor = Cursor(text);
        if cursor.word().parse::<Weekday>().is_err() || cursor.gap().is_empty() {
            cursor = Cursor(text);
        }
        let date = Self::on(cursor.date()?);
        date.dates.iter().find(|date| date.is_some())?;
        if cursor.0.is_empty() { Some(date) } else { cursor.time(date) }
    }

    /// As [`Self::parse`], for `2024-01-31` and what follows from it.
    #[inline]
    pub fn parse_iso(text: &str) -> Option<Self> {
        matches!(text.as_bytes(), [b'0'..=b'9', _, _, _, b'-', _, _, b'-', _, _, ..]).then(|| Self::parse(text))?
    }

    fn nanos(&self, day_first: bool) -> Option<i128> {
        let days = self.dates[usize::from(day_first)]?.to_epoch_days();
        Some(i128::from(days) * DAY_NANOS + i128::from(self.time.unwrap_or(0)))
    }

    /// Its value in a column of `data_type`.
    #[inline]
    pub fn value(&self, data_type: &DataType, day_first: bool) -> Option<i64> {
        let days = self.dates[usize::from(day_first)]?.to_epoch_days();
        let step = match data_type {
            DataType::Timestamp(TimeUnit::Second, _) => 1_000_000_000,
            DataType::Timestamp(TimeUnit::Millisecond, _) => 1_000_000,
            DataType::Timestamp(TimeUnit::Microsecond, _) => 1_000,
            DataType::Timestamp(TimeUnit::Nanosecond, _) => 1,
            _ => return Some(days.into()),
        };
        // The column's unit is as fine as any of its times, so nothing is rounded.
        let (per_day, time) = (DAY_NANOS as i64 / step, self.time.unwrap_or(0) / step);
        (i128::from(days) * i128::from(per_day) + i128::from(time)).try_into().ok()
    }
}

/// The days since 1970 of a date such as `2024-01-31`, in a year that every unit of time can hold.
#[inline(always)]
pub(super) fn plain_day(text: &str) -> Option<i32> {
    let (date, "") = iso_date(text)? else { return None };
    (1678..=2261).contains(&date.year()).then(|| date.to_epoch_days())
}

/// The date and what follows it, if the text starts with one such as `2024-01-31`, as most do.
#[inline(always)]
fn iso_date(text: &str) -> Option<(NaiveDate, &str)> {
    let (date, rest) = text.split_at_checked(10)?;
    let &[y0, y1, y2, y3, b'-', m0, m1, b'-', d0, d1] = date.as_bytes() else { return None };
    let digits = [y0, y1, y2, y3, m0, m1, d0, d1].map(|byte| u32::from(byte.wrapping_sub(b'0')));
    let number = |digits: &[u32]| digits.iter().fold(0, |number, digit| 10 * number + digit);
    digits.iter().all(|&digit| digit < 10).then_some(())?;
    Some((NaiveDate::from_ymd_opt(number(&digits[..4]) as i32, number(&digits[4..6]), number(&digits[6..]))?, rest))
}

/// What has been seen among a column's dates.
#[derive(Clone, Copy, Default)]
pub(super) struct Moments {
    /// The finest unit of any time.
    unit: Option<TimeUnit>,
    zoned: bool,
    local: bool,
    past_nanos: bool,
}

impl Moments {
    #[inline]
    pub fn add(&mut self, moment: &Moment) {
        let past_nanos = moment.nanos(moment.dates[0].is_none()).is_some_and(|nanos| i64::try_from(nanos).is_err());
        self.merge(Self {
            unit: moment.time.map(|_| moment.unit),
            zoned: moment.zoned,
            local: !moment.zoned,
            past_nanos,
        });
    }

    pub fn merge(&mut self, other: Self) {
        self.unit = self.unit.max(other.unit);
        self.zoned |= other.zoned;
        self.local |= other.local;
        self.past_nanos |= other.past_nanos;
    }

    /// The type that holds them all, if there is one.
    pub fn data_type(self) -> Option<DataType> {
        match self {
            Self { zoned: true, local: true, .. } | Self { unit: Some(TimeUnit::Nanosecond), past_nanos: true, .. } => {
                None
            }
            Self { unit: Some(unit), zoned, .. } => Some(DataType::Timestamp(unit, zoned.then(|| "UTC".into()))),
            Self { unit: None, .. } => Some(DataType::Date32),
        }
    }
}

/// A column of what [`Moment::value`] gave.
pub(super) fn moment_array(values: Int64Array, data_type: &DataType) -> Result<ArrayRef> {
    Ok(match data_type {
        DataType::Date32 => Arc::new(values.unary(|days| days as i32) as Date32Array),
        _ => make_array(values.into_data().into_builder().data_type(data_type.clone()).build()?),
    })
}

struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    fn take(&mut self, keep: impl Fn(u8) -> bool) -> &'a str {
        let taken;
        (taken, self.0) = self.0.split_at(self.0.bytes().position(|byte| !keep(byte)).unwrap_or(self.0.len()));
        taken
    }

    fn word(&mut self) -> &'a str {
        self.take(|byte| byte.is_ascii_alphabetic())
    }

    fn digits(&mut self) -> &'a str {
        self.take(|byte| byte.is_ascii_digit())
    }

    fn gap(&mut self) -> &'a str {
        self.take(|byte| b" ,./-".contains(&byte))
    }

    fn skip(&mut self, prefixes: &[&str]) -> bool {
        prefixes.iter().find_map(|prefix| self.0.strip_prefix(prefix)).map(|rest| self.0 = rest).is_some()
    }

    /// A number or a month's name.
    fn part(&mut self) -> &'a str {
        let digits = self.digits();
        if digits.is_empty() {
            return self.word();
        }
        self.skip(&["st", "nd", "rd", "th"]);
        digits
    }

    fn date(&mut self) -> Option<[Option<NaiveDate>; 2]> {
        let (a, gap, b, second_gap, c) = (self.part(), self.gap(), self.part(), self.gap(), self.digits());
        let small = |part: &str| part.parse::<u32>().ok().filter(|_| part.len() <= 2);
        let named = |part: &str| if part == "Sept" { Some(Month::September) } else { part.parse().ok() };
        let year = |part: &str| match (part.len(), part.parse::<i32>().ok()?) {
            (4, year) => Some(year),
            (2, year) => Some(year + if year < 69 { 2000 } else { 1900 }),
            _ => None,
        };
        let date = NaiveDate::from_ymd_opt;
        if small(b).is_none() {
            let (year_part, day) = if a.len() == 4 { (a, c) } else { (c, a) };
            return Some([date(year(year_part)?, named(b)?.number_from_month(), small(day)?); 2]);
        }
        if !a.starts_with(|first: char| first.is_ascii_digit()) {
            return Some([date(year(c)?, named(a)?.number_from_month(), small(b)?); 2]);
        }
        // `1.2.10` is a version.
        if gap != second_gap || !matches!(gap, "-" | "/" | ".") || (gap == "." && a.len() + b.len() + c.len() < 6) {
            return None;
        }
        if a.len() == 4 {
            return Some([date(year(a)?, small(b)?, small(c)?); 2]);
        }
        Some([date(year(c)?, small(a)?, small(b)?), date(year(c)?, small(b)?, small(a)?)])
    }

    fn sixtieths(&mut self) -> Option<u32> {
        Some(self.digits()).filter(|digits| digits.len() == 2)?.parse().ok()
    }

    fn time(&mut self, date: Moment) -> Option<Moment> {
        self.skip(&["T", ", ", " "]).then_some(())?;
        let hour: u32 = self.digits().parse().ok()?;
        let minute = self.skip(&[":"]).then(|| self.sixtieths())??;
        let second = if self.skip(&[":"]) { self.sixtieths()? } else { 0 };
        let fraction = if self.skip(&[".", ","]) { self.digits().trim_end_matches('0') } else { "" };
        let nanos = fraction.parse().unwrap_or(0) * 10i64.pow(9u32.checked_sub(fraction.len() as u32)?);
        self.skip(&[" ", "\u{202f}"]);
        let hour = match (self.skip(&["AM", "am"]), self.skip(&["PM", "pm"])) {
            (false, false) => hour,
            (_, afternoon) => (hour <= 12).then_some(hour % 12 + 12 * u32::from(afternoon))?,
        };
        let seconds = (NaiveTime::from_hms_opt(hour, minute, second)? - NaiveTime::MIN).num_seconds();
        let zoned = !self.0.is_empty();
        self.skip(&[" "]);
        self.skip(&["Z", "UTC", "GMT"]);
        let units = [TimeUnit::Second, TimeUnit::Millisecond, TimeUnit::Microsecond, TimeUnit::Nanosecond];
        let time = (seconds - 60 * self.offset_minutes()?) * 1_000_000_000 + nanos;
        Some(Moment { time: Some(time), unit: units[fraction.len().div_ceil(3)], zoned, ..date })
    }

    /// The rest of the text, as the offset of a zone.
    fn offset_minutes(&self) -> Option<i64> {
        if self.0.is_empty() {
            return Some(0);
        }
        let digits = self.0.strip_prefix(['+', '-'])?.replacen(':', "", 1);
        let number = i64::from(digits.parse::<u16>().ok()?);
        let minutes = match digits.len() {
            2 => 60 * number,
            4 => 60 * (number / 100) + number % 100,
            _ => return None,
        };
        Some(if self.0.starts_with('-') { -minutes } else { minutes })
    }
}
