//! Adds calendar features, such as the weekday, for each time step.

use std::str::FromStr;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, Int64Array, RecordBatch};
use arrow_schema::{DataType, Field, FieldRef, Schema};
use chrono::{Datelike, NaiveDate};
use serde::{Deserialize, Serialize};

use super::{BoundStep, Step};
use crate::column::{ColumnPath, Names};
use crate::dataset::Dataset;
use crate::dataset::info::DatasetInfo;
use crate::dataset::items::{WhichLists, by_item};
use crate::dataset::nested::{lifted, lifted_at};
use crate::dataset::time::Clock;
use crate::error::{Error, Result, bail, error};
use crate::memory::{with_best_instructions, written};
use crate::type_name::type_name;

const SECONDS_IN_A_DAY: i64 = 86_400;

/// A number that [`Dataset::calendar`] computes for each time step, in the time's own zone. It parses from its column's
/// name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CalendarFeature {
    /// `minute`, from 0.
    Minute,
    /// `hour`, from 0.
    Hour,
    /// `weekday`. Monday is 0.
    Weekday,
    /// `day` of the month, from 1.
    Day,
    /// `day_of_year`, from 1.
    DayOfYear,
    /// `week`: the ISO 8601 week number.
    Week,
    /// `month`, from 1.
    Month,
    /// `quarter`, from 1.
    Quarter,
    /// `year`.
    Year,
}

const NAMES: [(&str, CalendarFeature); 9] = [
    ("minute", CalendarFeature::Minute),
    ("hour", CalendarFeature::Hour),
    ("weekday", CalendarFeature::Weekday),
    ("day", CalendarFeature::Day),
    ("day_of_year", CalendarFeature::DayOfYear),
    ("week", CalendarFeature::Week),
    ("month", CalendarFeature::Month),
    ("quarter", CalendarFeature::Quarter),
    ("year", CalendarFeature::Year),
];

impl FromStr for CalendarFeature {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let unknown = || error!(Value, "calendar takes {}, but found '{text}'", NAMES.map(|(name, _)| name).join(", "));
        NAMES.iter().find(|(name, _)| *name == text).map(|(_, feature)| *feature).ok_or_else(unknown)
    }
}

impl CalendarFeature {
    fn name(self) -> &'static str {
        NAMES.iter().find(|(_, feature)| *feature == self).expect("each has a name").0
    }

    /// The feature's value on a day since 1970.
    fn on_day(self, day: i64) -> Option<i64> {
        let date = NaiveDate::from_epoch_days(day.try_into().ok()?)?;
        Some(match self {
            Self::Minute | Self::Hour => 0,
            Self::Weekday => date.weekday().num_days_from_monday().into(),
            Self::Day => date.day().into(),
            Self::DayOfYear => date.ordinal().into(),
            Self::Week => date.iso_week().week().into(),
            Self::Month => date.month().into(),
            Self::Quarter => date.quarter().into(),
            Self::Year => date.year().into(),
        })
    }

    /// The feature's value at each of `seconds` since 1970, or none if any is out of the calendar's range.
    fn at(self, seconds: &[i64]) -> Option<Vec<i64>> {
        match self {
            Self::Minute => return Some(seconds.iter().map(|second| second.rem_euclid(3600) / 60).collect()),
            Self::Hour => {
                return Some(seconds.iter().map(|second| second.rem_euclid(SECONDS_IN_A_DAY) / 3600).collect());
            }
            _ => {}
        }
        let day = |second: &i64| second.div_euclid(SECONDS_IN_A_DAY);
        let first = seconds.iter().min().map_or(0, day);
        let last = seconds.iter().max().map_or(0, day);
        if last.abs_diff(first) >= seconds.len() as u64 {
            return seconds.iter().map(|second| self.on_day(day(second))).collect();
        }
        // Many series have the same days, so compute each day once.
        let by_day: Vec<i64> = (first..=last).map(|day| self.on_day(day)).collect::<Option<_>>()?;
        Some(seconds.iter().map(|second| by_day[(day(second) - first) as usize]).collect())
    }
}

impl Dataset {
    /// Adds an `int64` column for each of `features`, with a value for each time step of a series.
    ///
    /// ```
    /// use sheaf::CalendarFeature::{Month, Weekday};
    ///
    /// let sales = sheaf::Dataset::builder("data/sales.parquet").group_by(["store"]).order_by("day").open()?;
    /// let first = sales.calendar([Weekday, Month])?.getitem(&(0..1).into())?;
    /// assert_eq!(first.tensor::<i64>("weekday")?.values()[..3], [0, 1, 2]);
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn calendar(&self, features: impl IntoIterator<Item = CalendarFeature>) -> Result<Self> {
        self.then(Calendar { features: features.into_iter().collect() })
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Calendar {
    features: Vec<CalendarFeature>,
}

impl Calendar {
    pub(in crate::dataset) fn describe(&self) -> String {
        let names: Vec<Names> = self.features.iter().map(|feature| vec![feature.name().to_owned()]).collect();
        format!("calendar({})", crate::dataset::description::listed(&names))
    }

    pub(in crate::dataset) fn bind(&self, inputs: &[Dataset]) -> Result<(DatasetInfo, Arc<BoundStep>)> {
        let data = &inputs[0];
        let features = &self.features;
        let (time, clock) = data.time_column("calendar")?;
        if !clock.has_calendar() {
            return Err(error!(Type, "calendar expects dates or timestamps, found {}", type_name(clock.data_type()))
                .in_column(time.join(".")));
        }
        if features.is_empty() {
            bail!(Value, "calendar needs at least one feature");
        }
        features.iter().try_for_each(|feature| data.check_is_free(feature.name(), "calendar"))?;
        let lists = lifted_at(data.info().schema.fields(), time);
        let field = |feature: &CalendarFeature| {
            Arc::new(WhichLists::All.around(&[lists.data_type()], &Field::new(feature.name(), DataType::Int64, true)))
        };
        let step =
            CalendarStep { node: self.clone(), time: time.clone(), clock, made: features.iter().map(field).collect() };
        data.bind_step(Arc::new(step), |_| {})
    }
}

struct CalendarStep {
    node: Calendar,
    time: Names,
    clock: Clock,
    made: Vec<FieldRef>,
}

impl Step for CalendarStep {
    fn describe(&self) -> String {
        self.node.describe()
    }

    fn reads(&self) -> Vec<ColumnPath> {
        vec![self.time.clone().into()]
    }

    fn makes(&self, _read: &Schema) -> Result<Vec<Field>> {
        Ok(self.made.iter().map(|field| field.as_ref().clone()).collect())
    }

    fn apply(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.apply_some(rows, &(0..self.made.len()).collect::<Vec<_>>())
    }

    fn apply_some(&self, rows: &RecordBatch, wanted: &[usize]) -> Result<Vec<ArrayRef>> {
        let made: Vec<FieldRef> = wanted.iter().map(|&at| self.made[at].clone()).collect();
        let features = |times: &[ArrayRef]| {
            let ticks = self.clock.ticks(&times[0])?;
            let (first, last) = with_best_instructions(
                #[inline(always)]
                || ticks.iter().fold((i64::MAX, i64::MIN), |(first, last), &tick| (first.min(tick), last.max(tick))),
            );
            // Series have the same dates, so compute each date once.
            let is_dense = last.abs_diff(first) < ticks.len() as u64 / 2;
            let distinct = is_dense.then(|| Vec::from_iter(first..=last));
            let seconds = self.clock.local_seconds(distinct.as_deref().unwrap_or(&ticks));
            let feature = |&at: &usize| -> Result<ArrayRef> {
                let values = self.node.features[at].at(&seconds).ok_or_else(|| self.clock.out_of_range().at_row(0))?;
                let look_up = |out: &mut [i64]| {
                    out.iter_mut().zip(&ticks).for_each(|(out, tick)| *out = values[(tick - first) as usize])
                };
                let values = if is_dense { written(ticks.len(), look_up)? } else { values.into() };
                Ok(Arc::new(Int64Array::new(values, times[0].nulls().cloned())))
            };
            wanted.iter().map(feature).collect()
        };
        let times = [lifted(rows, &self.time)?];
        by_item(WhichLists::All, (std::slice::from_ref(&self.time), &times), &made, &features)
            .map_err(|error| error.in_column(self.time.join(".")))
    }

    fn growth(&self, _made: usize) -> Result<f64> {
        Ok(8.0 / self.clock.data_type().primitive_width().unwrap_or(8) as f64)
    }

    fn is_itemwise(&self) -> bool {
        true
    }
}
