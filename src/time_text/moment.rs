//! One date or time in text, as programs and spreadsheets write it.

use arrow_schema::{DataType, TimeUnit};
use chrono::{Datelike, Month, NaiveDate, NaiveDateTime, NaiveTime, Offset, TimeDelta, TimeZone, Weekday};
use chrono_tz::Tz;

use super::periods::{period_start, whole_year};

const SECOND_NANOS: i64 = 1_000_000_000;
const DAY_NANOS: i64 = 86_400 * SECOND_NANOS;

/// A date with an optional time.
#[derive(Clone, Copy)]
pub(crate) struct Moment {
    /// The date if months come first, and if days do. In most formats the two are equal.
    pub dates: [Option<NaiveDate>; 2],
    /// Nanoseconds since midnight, as written.
    time: i64,
    /// The coarsest unit that represents the time, if there is a time.
    pub(super) unit: Option<TimeUnit>,
    /// The UTC offset in seconds, if the text has one.
    pub offset: Option<i32>,
    /// Whether it has the format `01/02/2024`, in which the day or the month may come first.
    pub has_either_order: bool,
    /// Dates with dots, such as `01.02.2024`, have the day first by convention.
    is_dotted: bool,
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
        Self { dates, time: 0, unit: None, offset: None, has_either_order: false, is_dotted: false }
    }

    fn parse_any(text: &str) -> Option<Self> {
        let mut cursor = Cursor(text);
        if cursor.word().parse::<Weekday>().is_err() || cursor.gap().is_empty() {
            cursor = Cursor(text);
        }
        let is_dotted = cursor.0.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with('.');
        let has_either_order = matches!(Cursor(cursor.0).numbers_first(), Some(1 | 2));
        let date = Self { has_either_order, is_dotted, ..Self::on(cursor.date()?) };
        date.dates.iter().find(|date| date.is_some())?;
        if cursor.0.is_empty() { Some(date) } else { cursor.time(date) }
    }

    /// Like [`Self::parse`], for `24-01-31` with the year first.
    pub fn parse_year_first(text: &str) -> Option<Self> {
        let mut cursor = Cursor(text);
        let year = cursor.digits();
        let gap = cursor.gap();
        let month = cursor.digits();
        (year.len() == 2 && matches!(gap, "-" | "/" | ".") && cursor.gap() == gap).then_some(())?;
        let day = cursor.digits();
        // `10.2.1` is a version.
        [month, day].iter().all(|part| part.len() == 2 || (part.len() == 1 && gap != ".")).then_some(())?;
        let date = NaiveDate::from_ymd_opt(whole_year(year.parse().ok()?), month.parse().ok()?, day.parse().ok()?)?;
        let date = Self::on([Some(date); 2]);
        if cursor.0.is_empty() { Some(date) } else { cursor.time(date) }
    }

    /// Like [`Self::parse`], but only for text that starts with an ISO date such as `2024-01-31`.
    #[inline]
    pub fn parse_iso(text: &str) -> Option<Self> {
        matches!(text.as_bytes(), [b'0'..=b'9', _, _, _, b'-', _, _, b'-', _, _, ..]).then(|| Self::parse(text))?
    }

    /// Like [`Self::parse`], but also accepts a month or a quarter as its first day. Use it where a time is expected.
    pub fn parse_time_or_period(text: &str) -> Option<Self> {
        let text = text.trim();
        Self::parse(text).or_else(|| Some(Self::on([Some(period_start(text)?); 2])))
    }

    /// Resolves the order of day and month. Returns none if it is ambiguous and `day_first` is none.
    pub fn resolved(self, day_first: Option<bool>) -> Option<Self> {
        let date = match self.dates {
            [Some(a), Some(b)] if a != b => self.dates[usize::from(day_first.or(self.is_dotted.then_some(true))?)],
            [a, b] => a.or(b),
        };
        Some(Self { dates: [date; 2], ..self })
    }

    /// Whether the time is finer than a microsecond.
    pub fn has_nanoseconds(&self) -> bool {
        self.time % 1000 != 0
    }

    /// The local time as written, once the date is [resolved](Self::resolved).
    pub fn local(&self) -> Option<NaiveDateTime> {
        Some(NaiveDateTime::from(self.dates[0]?) + TimeDelta::nanoseconds(self.time))
    }

    /// The same moment in UTC. A time with no offset is assumed to be in UTC.
    pub fn utc(&self) -> Option<NaiveDateTime> {
        Some(self.local()? - TimeDelta::seconds(self.offset.unwrap_or(0).into()))
    }

    #[inline]
    fn utc_time(&self) -> i64 {
        self.time - i64::from(self.offset.unwrap_or(0)) * SECOND_NANOS
    }

    #[inline]
    pub fn utc_nanos(&self, day_first: bool) -> Option<i128> {
        let days = self.dates[usize::from(day_first)]?.to_epoch_days();
        Some(i128::from(days) * i128::from(DAY_NANOS) + i128::from(self.utc_time()))
    }

    /// The integer that represents the moment in a column of `data_type`.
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
        (i128::from(days) * i128::from(DAY_NANOS / step) + i128::from(self.utc_time().div_euclid(step))).try_into().ok()
    }
}

/// The days since 1970 of a date such as `2024-01-31`, if its year is in range for every time unit.
#[inline(always)]
pub(crate) fn plain_day(text: &[u8]) -> Option<i32> {
    let date = iso_date_of(text.try_into().ok()?)?;
    (1678..=2261).contains(&date.year()).then(|| date.to_epoch_days())
}

/// The date and the rest of the text, if it starts with an ISO date such as `2024-01-31`, which is the common case.
#[inline(always)]
fn iso_date(text: &str) -> Option<(NaiveDate, &str)> {
    let (date, rest) = text.split_at_checked(10)?;
    Some((iso_date_of(date.as_bytes().try_into().ok()?)?, rest))
}

#[inline(always)]
fn iso_date_of(text: [u8; 10]) -> Option<NaiveDate> {
    let [y0, y1, y2, y3, b'-', m0, m1, b'-', d0, d1] = text else { return None };
    let digits = u64::from_le_bytes([y0, y1, y2, y3, m0, m1, d0, d1]) ^ 0x3030_3030_3030_3030;
    if (digits.wrapping_add(0x7676_7676_7676_7676) | digits) & 0x8080_8080_8080_8080 != 0 {
        return None;
    }
    let [century, _, year, _, month, _, day, _] = (digits.wrapping_mul(10) + (digits >> 8)).to_le_bytes();
    NaiveDate::from_ymd_opt(100 * i32::from(century) + i32::from(year), month.into(), day.into())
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

    /// The number of digits in the first part, if the second part is also a number.
    fn numbers_first(mut self) -> Option<usize> {
        let first = self.digits();
        self.gap();
        (!self.digits().is_empty()).then_some(first.len())
    }

    fn date(&mut self) -> Option<[Option<NaiveDate>; 2]> {
        let a = self.part();
        let gap = self.gap();
        let b = self.part();
        let second_gap = self.gap();
        let c = self.digits();
        let small = |part: &str| part.parse::<u32>().ok().filter(|_| part.len() <= 2);
        let named = |part: &str| if part == "Sept" { Some(Month::September) } else { part.parse().ok() };
        let year = |part: &str| match (part.len(), part.parse::<i32>().ok()?) {
            (4, year) => Some(year),
            (2, year) => Some(whole_year(year)),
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

    /// The hour, the minute and the second, as `9:30`, `09:30:15` or `093015`.
    fn clock(&mut self) -> Option<[u32; 3]> {
        let digits = self.digits();
        let number: u32 = digits.parse().ok()?;
        if digits.len() == 6 {
            return Some([number / 10_000, number / 100 % 100, number % 100]);
        }
        let minute = self.skip(&[":"]).then(|| self.sixtieths())??;
        Some([number, minute, if self.skip(&[":"]) { self.sixtieths()? } else { 0 }])
    }

    fn time(&mut self, date: Moment) -> Option<Moment> {
        self.skip(&["T", ", ", " ", "t"]).then_some(())?;
        let [hour, minute, second] = self.clock()?;
        let fraction = if self.skip(&[".", ","]) { self.digits().trim_end_matches('0') } else { "" };
        let nanos = fraction.parse().unwrap_or(0) * 10i64.pow(9u32.checked_sub(fraction.len() as u32)?);
        self.skip(&[" ", "\u{202f}"]);
        let hour = match (self.skip(&["AM", "am"]), self.skip(&["PM", "pm"])) {
            (false, false) => hour,
            (_, afternoon) => (hour <= 12).then_some(hour % 12 + 12 * u32::from(afternoon))?,
        };
        let seconds = (NaiveTime::from_hms_opt(hour, minute, second)? - NaiveTime::MIN).num_seconds();
        let units = [TimeUnit::Second, TimeUnit::Millisecond, TimeUnit::Microsecond, TimeUnit::Nanosecond];
        let local =
            Moment { time: seconds * SECOND_NANOS + nanos, unit: Some(units[fraction.len().div_ceil(3)]), ..date };
        if self.0.is_empty() {
            return Some(local);
        }
        self.skip(&[" "]);
        let offset = if self.0.contains('/') { self.offset_of_zone(local) } else { self.offset() };
        Some(Moment { offset: Some(offset?), ..local })
    }

    /// Parses the rest of the text as a UTC offset, in seconds.
    fn offset(&mut self) -> Option<i32> {
        self.skip(&["Z", "z", "UTC", "GMT"]);
        if self.0.is_empty() {
            return Some(0);
        }
        let sign = if self.skip(&["-"]) { -1 } else { self.skip(&["+"]).then_some(1)? };
        let digits = self.digits();
        let number: i32 = digits.parse().ok()?;
        let (hours, minutes) = match digits.len() {
            2 if self.skip(&[":"]) => (number, self.sixtieths()? as i32),
            2 => (number, 0),
            4 => (number / 100, number % 100),
            _ => return None,
        };
        (self.0.is_empty() && hours < 24 && minutes < 60).then_some(sign * (3600 * hours + 60 * minutes))
    }

    /// The UTC offset, if the rest is a zone such as `Europe/Paris`, or an offset followed by a zone in brackets.
    fn offset_of_zone(&self, local: Moment) -> Option<i32> {
        if let Some((offset, name)) = self.0.strip_suffix(']').and_then(|rest| rest.split_once('[')) {
            return if offset.is_empty() { Cursor(name).offset_of_zone(local) } else { Cursor(offset).offset() };
        }
        let zone: Tz = self.0.parse().ok()?;
        Some(zone.offset_from_local_datetime(&local.resolved(None)?.local()?).earliest()?.fix().local_minus_utc())
    }
}
