//! Parses dates and times in text. Every source, condition and step uses this parser, so that they all agree.

mod column;
mod moment;
mod periods;
mod short_years;
mod zone;

pub(crate) use self::short_years::{ShortYears, YearPosition};
pub(crate) use column::{Moments, moment_array, parse_column};
pub(crate) use moment::{Moment, plain_day};
pub(crate) use periods::period_start;
pub(crate) use zone::Offsets;
