//! Dates and times in text. Every source, condition and step reads them here, so that all agree.

mod column;
mod moment;
mod periods;
mod zone;

pub(crate) use column::{Moments, moment_array, parse_column};
pub(crate) use moment::{Moment, plain_day};
pub(crate) use zone::Offsets;
