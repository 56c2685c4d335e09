//! What the times in one column have in common: the unit, the zone, and whether days or months come first.

use std::sync::Arc;

use arrow::array::{AsArray, make_array};
use arrow::compute::cast;
use arrow_array::{Array, ArrayRef, Date32Array, Int64Array};
use arrow_schema::{DataType, TimeUnit};

use super::moment::Moment;
use super::zone::Offsets;
use crate::error::{Result, error};

/// A summary of the dates seen in a column.
#[derive(Clone, Default)]
pub(crate) struct Moments {
    /// The finest unit of any time.
    unit: Option<TimeUnit>,
    /// The offsets if months come first, and if days do. The second is empty until a date differs between the two
    /// orders.
    offsets: [Offsets; 2],
    has_local: bool,
    past_nanos: bool,
}

impl Moments {
    #[inline]
    pub fn add(&mut self, moment: &Moment) {
        let nanos = [false, true].map(|day_first| moment.utc_nanos(day_first));
        self.past_nanos |= nanos[0].or(nanos[1]).is_some_and(|nanos| i64::try_from(nanos).is_err());
        self.unit = self.unit.max(moment.unit);
        let Some(offset) = moment.offset else { return self.has_local = true };
        if nanos[0] != nanos[1] && self.offsets[1].is_empty() {
            self.offsets[1] = self.offsets[0].clone();
        }
        let readings = if nanos[0] == nanos[1] && self.offsets[1].is_empty() { 1 } else { 2 };
        for (offsets, nanos) in self.offsets.iter_mut().zip(nanos).take(readings) {
            nanos.into_iter().for_each(|nanos| offsets.add(offset, nanos.div_euclid(1_000_000_000) as i64));
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.unit = self.unit.max(other.unit);
        self.has_local |= other.has_local;
        self.past_nanos |= other.past_nanos;
        if !self.offsets[1].is_empty() || !other.offsets[1].is_empty() {
            self.offsets[1] = self.offsets_of(true).clone();
            self.offsets[1].merge(other.offsets_of(true).clone());
        }
        let [month_first, _] = other.offsets;
        self.offsets[0].merge(month_first);
    }

    fn offsets_of(&self, day_first: bool) -> &Offsets {
        &self.offsets[usize::from(day_first && !self.offsets[1].is_empty())]
    }

    /// Whether some times have an offset and some have none.
    pub fn mixes_zoned_and_local(&self) -> bool {
        self.has_local && self.offsets.iter().any(|offsets| !offsets.is_empty())
    }

    /// A zone in which each time has the offset that it was written with, if they have offsets.
    pub fn zone(&self, day_first: bool) -> Option<Arc<str>> {
        let offsets = self.offsets_of(day_first);
        (!offsets.is_empty()).then(|| offsets.zone().into())
    }

    /// A type that can represent all the times, if there is one.
    pub fn data_type(&self, day_first: bool) -> Option<DataType> {
        match self.unit {
            _ if self.mixes_zoned_and_local() => None,
            Some(TimeUnit::Nanosecond) if self.past_nanos => None,
            Some(unit) => Some(DataType::Timestamp(unit, self.zone(day_first))),
            None => Some(DataType::Date32),
        }
    }
}

/// An array from the results of [`Moment::value`].
pub(crate) fn moment_array(values: Int64Array, data_type: &DataType) -> Result<ArrayRef> {
    Ok(match data_type {
        DataType::Date32 => Arc::new(values.unary(|days| days as i32) as Date32Array),
        _ => make_array(values.into_data().into_builder().data_type(data_type.clone()).build()?),
    })
}

/// Parses each text as a time, a month or a quarter. If `day_first` is none, the order in `01/02/2024` is inferred from
/// the texts.
pub(crate) fn parse_column(texts: &ArrayRef, day_first: Option<bool>) -> Result<Vec<Option<Moment>>> {
    let texts = cast(texts, &DataType::Utf8View)?;
    let texts = texts.as_string_view();
    let mut moments: Vec<_> = texts.iter().map(|text| Moment::parse_time_or_period(text?)).collect();
    let fits = |reading: usize| moments.iter().flatten().all(|moment| moment.dates[reading].is_some());
    let day_first = day_first.or_else(|| Some(fits(1)).filter(|&fits_day_first| fits_day_first != fits(0)));
    for (row, moment) in moments.iter_mut().enumerate() {
        let Some(moment) = moment else { continue };
        *moment = moment.resolved(day_first).ok_or_else(|| {
            let text = texts.value(row);
            error!(Value, "'{text}' is ambiguous: the day or the month may come first; give the column a type of dates")
                .at_row(row as u64)
        })?;
    }
    Ok(moments)
}
