//! The first time of each series: a constant, or a column.

use std::fmt;

use arrow::buffer::ScalarBuffer;
use arrow::compute::cast;
use arrow_array::RecordBatch;
use arrow_schema::{DataType, TimeUnit};
use chrono_tz::Tz;
use serde::{Deserialize, Serialize};

use crate::column::{ColumnPath, Names, all_paths, field_at};
use crate::dataset::Dataset;
use crate::dataset::info::is_default;
use crate::dataset::nested::column;
use crate::dataset::time::{Clock, Every, TextTimes, parse_times};
use crate::error::{Result, bail, error};
use crate::time_text::{Moment, Moments};

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Start {
    /// A time or an integer, as text.
    Time(String),
    Column {
        path: Names,
        /// How a column of text is parsed.
        #[serde(default, skip_serializing_if = "is_default")]
        format: TextTimes,
    },
}

impl fmt::Display for Start {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Time(text) => f.write_str(text),
            Self::Column { path, .. } => f.write_str(&path.join(".")),
        }
    }
}

/// Separates a time from the name of its zone, which follows it in brackets or after a space.
pub(super) fn split_zone(text: &str) -> (&str, Option<&str>) {
    let text = text.trim();
    let in_brackets = text.strip_suffix(']').and_then(|rest| rest.rsplit_once('['));
    let after_space = || text.rsplit_once(' ').filter(|(_, name)| name.contains('/') && name.parse::<Tz>().is_ok());
    in_brackets.or_else(after_space).map_or((text, None), |(time, zone)| (time, Some(zone)))
}

impl Start {
    /// The column of `data` that `text` names, or else the time in `text`.
    pub fn new(data: &Dataset, text: &str, every: Every) -> Result<Self> {
        let fields = data.info().schema.fields();
        let path = ColumnPath::from(text);
        if path.find(&all_paths(fields)).is_none() {
            return Ok(Self::Time(text.to_owned()));
        }
        let path = data.scalars(&[path], "with_time's start")?.remove(0);
        let is_text = field_at(fields, &path).is_some_and(|field| field.data_type().is_string());
        let format = if is_text && !every.is_count() { data.text_times(&path)? } else { None };
        Ok(Self::Column { path, format: format.unwrap_or_default() })
    }

    /// The type of the series' times: that of the start, except that dates become timestamps under a finer `every`.
    pub fn time_type(&self, data: &Dataset, every: Every) -> Result<DataType> {
        let timestamp = |zone: Option<&str>| DataType::Timestamp(TimeUnit::Microsecond, zone.map(Into::into));
        let data_type = match self {
            Self::Time(text) if text.trim().parse::<i64>().is_ok() => DataType::Int64,
            Self::Time(text) => {
                let (time, named_zone) = split_zone(text);
                let Some(moment) = Moment::parse_time_or_period(time).and_then(|moment| moment.resolved(None)) else {
                    bail!(
                        Value,
                        "with_time's start is a column, a time such as '2024-01-31' or an integer, but found '{text}'"
                    )
                };
                let mut seen = Moments::default();
                seen.add(&moment);
                match (named_zone, seen.data_type(false)) {
                    (Some(zone), _) => timestamp(Some(zone)),
                    (None, Some(DataType::Date32)) => DataType::Date32,
                    (None, _) => timestamp(seen.zone(false).as_deref()),
                }
            }
            Self::Column { path, format } => {
                data.check_has([path], "with_time's start")?;
                if data.info().coding(path).is_some() {
                    let error = error!(
                        Type,
                        "with_time's start expects times, found a vocabulary's codes; leave it out of encode"
                    );
                    return Err(error.in_column(path.join(".")));
                }
                match field_at(data.info().schema.fields(), path).expect("the path is resolved").data_type() {
                    text if text.is_string() && every.is_count() => DataType::Int64,
                    text if text.is_string() => timestamp(format.zone.as_deref()),
                    integer if integer.is_integer() => DataType::Int64,
                    other => other.clone(),
                }
            }
        };
        Ok(if data_type == DataType::Date32 && every.is_clock_time() { timestamp(None) } else { data_type })
    }

    /// The start of each row of `chunk`, for a start that is a column.
    pub fn ticks(&self, chunk: &RecordBatch, clock: &Clock) -> Result<ScalarBuffer<i64>> {
        let Self::Column { path, format } = self else { unreachable!("a constant is not read") };
        let values = column(chunk, path)?;
        let times = match values.data_type().is_string() {
            true if clock.has_calendar() => format.parse(&values)?,
            true => parse_times(&values, true)?,
            false if values.data_type().is_integer() => values,
            false => cast(&values, clock.data_type())?,
        };
        if let Some(row) = times.logical_nulls().and_then(|nulls| (!nulls.inner()).set_indices().next()) {
            let name = path.join(".");
            let error = error!(
                Value,
                "with_time needs a start in every row, found null; call filter('{name} IS NOT NULL') first"
            );
            return Err(error.at_row(row as u64));
        }
        clock.ticks(&times)
    }
}
