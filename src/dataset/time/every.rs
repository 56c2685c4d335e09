//! The interval between the time steps of a series, as a user writes it.

use std::fmt;
use std::str::FromStr;

use crate::as_text::serde_as_text;
use crate::error::{Error, Result, bail, error};

pub(super) const NANOSECONDS_IN_A_DAY: i128 = 86_400 * SECOND;
const SECOND: i128 = 1_000_000_000;

/// The interval from one time step of a series to the next.
///
/// As text it is a count and one of `s`, `min`, `h`, `d`, `b` (business days, Monday to Friday), `w`, `mo`, `q`
/// and `y`. Days and longer follow the calendar in the column's zone. An integer is for a column of integers.
///
/// ```
/// let quarter: sheaf::Every = "3mo".parse()?;
/// assert_eq!(quarter, "1q".parse()?);
/// assert_eq!(sheaf::Every::from(5).to_string(), "5");
/// # Ok::<(), sheaf::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Every(pub(super) Interval);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Interval {
    Count(i64),
    Nanoseconds(i128),
    Days(i64),
    BusinessDays(i64),
    Months(i64),
}

/// The units of each kind of interval, largest first.
const UNITS: [(&str, Interval); 12] = [
    ("y", Interval::Months(12)),
    ("q", Interval::Months(3)),
    ("mo", Interval::Months(1)),
    ("w", Interval::Days(7)),
    ("d", Interval::Days(1)),
    ("b", Interval::BusinessDays(1)),
    ("h", Interval::Nanoseconds(3600 * SECOND)),
    ("min", Interval::Nanoseconds(60 * SECOND)),
    ("s", Interval::Nanoseconds(SECOND)),
    ("ms", Interval::Nanoseconds(1_000_000)),
    ("us", Interval::Nanoseconds(1000)),
    ("ns", Interval::Nanoseconds(1)),
];

impl Every {
    /// Whether this is a plain count, for a column of integers.
    pub(in crate::dataset) fn is_count(&self) -> bool {
        matches!(self.0, Interval::Count(_))
    }

    /// Whether the unit is hours or smaller, rather than a calendar unit.
    pub(in crate::dataset) fn is_clock_time(&self) -> bool {
        matches!(self.0, Interval::Nanoseconds(_))
    }
}

impl From<i64> for Every {
    fn from(count: i64) -> Self {
        Self(Interval::Count(count))
    }
}

impl FromStr for Every {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse_option(text, "every")
    }
}

impl Every {
    /// Like `parse`, but errors name `option` instead of `every`.
    pub(in crate::dataset) fn parse_option(text: &str, option: &str) -> Result<Self> {
        let unreadable = || {
            error!(Value, "{option} is a count and s, min, h, d, b, w, mo, q or y, such as '15min', but found '{text}'")
        };
        if let Ok(count) = text.trim().parse::<i64>() {
            return Ok(count.into());
        }
        let unit = text.trim().trim_start_matches(|c: char| c.is_ascii_digit());
        let digits = &text.trim()[..text.trim().len() - unit.len()];
        // In pandas "MS" is the start of a month, so it must not parse as milliseconds.
        let is_named = |name: &str| unit.trim() == name || (name != "ms" && unit.trim().eq_ignore_ascii_case(name));
        let (_, period) = UNITS.iter().find(|(name, _)| is_named(name)).ok_or_else(unreadable)?;
        let count = i64::from(if digits.is_empty() { 1 } else { digits.parse::<u32>().map_err(|_| unreadable())? });
        if count == 0 {
            bail!(Value, "{option} must be above 0, but found '{text}'");
        }
        Ok(Self(match *period {
            Interval::Months(months) => Interval::Months(months * count),
            Interval::Days(days) => Interval::Days(days * count),
            Interval::BusinessDays(days) => Interval::BusinessDays(days * count),
            Interval::Nanoseconds(nanoseconds) => Interval::Nanoseconds(nanoseconds * i128::from(count)),
            Interval::Count(_) => Interval::Count(count),
        }))
    }
}

serde_as_text!(Every);

/// Uses the largest unit that divides the interval.
impl fmt::Display for Every {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, unit) in UNITS {
            let (length, size) = match (self.0, unit) {
                (Interval::Count(count), _) => return write!(f, "{count}"),
                (Interval::Months(length), Interval::Months(size))
                | (Interval::Days(length), Interval::Days(size))
                | (Interval::BusinessDays(length), Interval::BusinessDays(size)) => {
                    (i128::from(length), i128::from(size))
                }
                (Interval::Nanoseconds(length), Interval::Nanoseconds(size)) => (length, size),
                _ => continue,
            };
            if length % size == 0 {
                return write!(f, "{}{name}", length / size);
            }
        }
        Ok(())
    }
}
