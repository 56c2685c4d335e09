//! Finds the latest row of the other dataset at or before each time.

use std::cmp::Ordering;
use std::fmt;

use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use arrow_array::{Array, ArrayRef, UInt32Array};
use arrow_schema::{DataType, TimeUnit};
use serde::{Deserialize, Serialize};

use super::key::JoinKey;
use crate::column::{ColumnPath, Names, field_at};
use crate::dataset::Dataset;
use crate::dataset::expression::nanoseconds_in;
use crate::dataset::info::is_default;
use crate::dataset::time::{Clock, Every, TextTimes, Tolerance};
use crate::dataset::vocabulary::without_nan;
use crate::error::{Result, bail};
use crate::source::Missing;

/// The options of [`Dataset::join_as_of`].
#[derive(Clone, Debug)]
#[must_use]
pub struct AsOf {
    pub(super) time: ColumnPath,
    pub(super) within: Option<Within>,
    pub(super) missing: Missing,
}

impl AsOf {
    /// Matches by the column `time`, which both datasets have.
    pub fn new(time: impl Into<ColumnPath>) -> Self {
        Self { time: time.into(), within: None, missing: Missing::Null }
    }

    /// Ignores rows that are older than this. A day is 24 hours.
    pub fn within(self, within: impl Into<Every>) -> Self {
        Self { within: Some(Within::Interval(within.into())), ..self }
    }

    /// Like [`Self::within`], for a time that is a float.
    pub fn within_float(self, within: f64) -> Self {
        Self { within: Some(Within::Float(within)), ..self }
    }

    /// For the binding and the command: [`Self::within`] or [`Self::within_float`], from text.
    #[doc(hidden)]
    pub fn within_text(self, text: &str) -> Result<Self> {
        match (text.trim().parse::<i64>(), text.trim().parse::<f64>()) {
            (Err(_), Ok(distance)) => Ok(self.within_float(distance)),
            _ => Ok(self.within(Every::parse_option(text, "within")?)),
        }
    }

    /// What a row with no match gets. The default is nulls.
    pub fn missing(self, missing: Missing) -> Self {
        Self { missing, ..self }
    }
}

/// [`AsOf`] as a node stores it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct AsOfNode {
    pub time: Names,
    pub within: Option<Within>,
    /// For times in text: the date order of the first dataset, and the zone if both datasets have text.
    #[serde(default, skip_serializing_if = "is_default")]
    format: TextTimes,
}

impl AsOfNode {
    pub(super) fn new(data: &Dataset, other: &Dataset, time: Names, within: Option<Within>) -> Result<Self> {
        let key = JoinKey::new(data, other, &time)?;
        if data.depends_on_scale(&time) || other.depends_on_scale(&key.theirs) {
            bail!(Value, "as_of expects times, found scaled values; join before scale");
        }
        let format_of = |of: &Dataset, path: &Names| match field_at(of.info().schema.fields(), path) {
            Some(field) if field.data_type().is_string() => of.text_times(path).map(Option::unwrap_or_default),
            _ => Ok(TextTimes::default()),
        };
        let ours = format_of(data, &time)?;
        let zone = if key.data_type.is_string() { ours.zone.or(format_of(other, &key.theirs)?.zone) } else { None };
        Ok(Self { time, within, format: TextTimes { day_first: ours.day_first, zone } })
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Within {
    Interval(Every),
    Float(f64),
}

impl fmt::Display for Within {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Interval(every) => write!(f, "'{every}'"),
            Self::Float(distance) => write!(f, "{distance}"),
        }
    }
}

pub(super) struct TimeMatcher {
    pub path: Names,
    pub key: JoinKey,
    clock: Clock,
    /// The date order of our text. The other dataset's text is parsed whole, which determines its order.
    day_first: Option<bool>,
    tolerance: Option<Tolerance>,
}

/// The other dataset's rows, sorted by key and then by time. Ties keep their order.
pub(super) struct TimeIndex {
    /// The offset of each key's first row, and then the total number of rows.
    starts: Vec<usize>,
    ticks: Vec<i64>,
    /// See [`Times::unit`].
    unit: i64,
    rows: Vec<u32>,
}

/// The times of one dataset. They keep their own unit, since a date such as 9999-12-31 does not fit in nanoseconds.
struct Times {
    ticks: ScalarBuffer<i64>,
    /// How many ticks of the common clock each tick is.
    unit: i64,
    /// Which times are null or NaN.
    nulls: Option<NullBuffer>,
}

impl Times {
    /// The last tick in another `unit` that is at or before each time, clamped to the range of ticks.
    fn rounded_down(&self, unit: i64) -> ScalarBuffer<i64> {
        let [multiplier, divisor] = [self.unit / unit, unit / self.unit];
        match self.unit.cmp(&unit) {
            Ordering::Equal => self.ticks.clone(),
            Ordering::Greater => self.ticks.iter().map(|tick| tick.saturating_mul(multiplier)).collect(),
            Ordering::Less => self.ticks.iter().map(|tick| tick.div_euclid(divisor)).collect(),
        }
    }
}

impl TimeMatcher {
    pub fn new(data: &Dataset, other: &Dataset, node: &AsOfNode) -> Result<Self> {
        let mut key = JoinKey::new(data, other, &node.time)?;
        if key.codings.iter().any(Option::is_some) {
            bail!(Type, "as_of expects times, found a vocabulary's codes; join before encoding");
        }
        if key.data_type.is_string() {
            key.data_type = DataType::Timestamp(TimeUnit::Nanosecond, node.format.zone.as_deref().map(Into::into));
        } else if let (true, DataType::Timestamp(unit, _)) = (key.has_text, &mut key.data_type) {
            *unit = TimeUnit::Nanosecond;
        }
        if key.data_type.is_decimal() {
            bail!(Type, "as_of cannot compare decimals, or uint64 with signed integers; give both one type with spec=");
        }
        let clock = Clock::of(&key.data_type)?;
        let tolerance = match node.within {
            Some(Within::Interval(every)) => Some(Tolerance::new(&clock, every)?),
            Some(Within::Float(distance)) => Some(Tolerance::of_number(&clock, distance)?),
            None => None,
        };
        Ok(Self { path: node.time.clone(), key, clock, day_first: node.format.day_first, tolerance })
    }

    /// Converts either dataset's `times`.
    fn times(&self, times: &ArrayRef, day_first: Option<bool>) -> Result<Times> {
        let mut times = self.key.conform_except_unit(times, day_first)?;
        if times.data_type().is_floating() {
            times = without_nan(&times)?;
        }
        let unit = (nanoseconds_in(times.data_type()) / self.clock.nanoseconds_in_a_tick()) as i64;
        Ok(Times { ticks: self.clock.ticks(&times)?, unit, nulls: times.logical_nulls() })
    }

    /// Sorts the other dataset's rows. `numbers` has the number of each row's key, which is below `keys`.
    pub fn sort(&self, numbers: &[u32], keys: usize, times: &ArrayRef) -> Result<TimeIndex> {
        let Times { ticks, unit, nulls } = self.times(times, None)?;
        let timed_rows = || (0..numbers.len()).filter(|&row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)));
        let mut starts = vec![0; keys + 1];
        timed_rows().for_each(|row| starts[numbers[row] as usize + 1] += 1);
        (0..keys).for_each(|key| starts[key + 1] += starts[key]);
        let mut rows = vec![0u32; starts[keys]];
        let mut next = starts.clone();
        for row in timed_rows() {
            let next = &mut next[numbers[row] as usize];
            rows[*next] = row as u32;
            *next += 1;
        }
        starts.windows(2).for_each(|ends| rows[ends[0]..ends[1]].sort_by_key(|&row| ticks[row as usize]));
        Ok(TimeIndex { starts, ticks: rows.iter().map(|&row| ticks[row as usize]).collect(), unit, rows })
    }

    /// The other dataset's row for each of our `times`, or null. `numbers` has each one's key, if there are keys.
    pub fn find(&self, index: &TimeIndex, numbers: Option<&UInt32Array>, times: &ArrayRef) -> Result<UInt32Array> {
        let times = self.times(times, self.day_first)?;
        let ticks = times.rounded_down(index.unit);
        let nulls = NullBuffer::union(times.nulls.as_ref(), numbers.and_then(|numbers| numbers.nulls()));
        let mut rows = vec![0; ticks.len()];
        let mut previous = None;
        // How many of the key's rows are at or before the previous time.
        let mut passed = 0;
        let is_found = BooleanBuffer::collect_bool(ticks.len(), |at| {
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(at)) {
                return false;
            }
            let key = numbers.map_or(0, |numbers| numbers.value(at) as usize);
            let tick = ticks[at];
            let start = index.starts[key];
            let candidates = &index.ticks[start..index.starts[key + 1]];
            // Along a series, the match is mostly the previous row or the next.
            let continues = previous.replace((key, tick)).is_some_and(|(same, before)| same == key && before <= tick);
            if continues && candidates.get(passed + 1).is_none_or(|&later| later > tick) {
                passed += usize::from(candidates.get(passed).is_some_and(|&next| next <= tick));
            } else {
                passed = candidates.partition_point(|&candidate| candidate <= tick);
            }
            let Some(latest) = passed.checked_sub(1) else { return false };
            rows[at] = index.rows[start + latest];
            self.tolerance.is_none_or(|tolerance| {
                let earlier = i128::from(candidates[latest]) * i128::from(index.unit);
                tolerance.allows(&self.clock, earlier, i128::from(times.ticks[at]) * i128::from(times.unit))
            })
        });
        Ok(UInt32Array::new(rows.into(), Some(NullBuffer::new(is_found)).filter(|nulls| nulls.null_count() > 0)))
    }
}
