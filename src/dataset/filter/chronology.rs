//! Orders text that spells months or quarters by time, as `every` does, since `Feb 2024` sorts before `Jan 2024`.

use arrow::compute::cast;
use arrow::compute::kernels::cast_utils::string_to_datetime;
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, BooleanArray};
use arrow_schema::DataType;
use chrono::{NaiveDateTime, Utc};

use super::compare::Comparison;
use super::periods::period_start;
use crate::error::Result;

/// A literal that spells an ISO time, a month or a quarter.
pub(super) struct SpelledTime {
    text: String,
    start: NaiveDateTime,
    /// Whether it is an ISO time, or the start of one such as `2024-01`. Those sort by their characters.
    is_iso: bool,
}

fn iso_time(text: &str) -> Option<NaiveDateTime> {
    string_to_datetime(&Utc, text).ok().map(|time| time.naive_utc())
}

impl SpelledTime {
    pub fn of(text: &str) -> Option<Self> {
        let iso = iso_time(text).or_else(|| iso_time(&format!("{text}-01")));
        Some(Self { text: text.to_owned(), start: period_start(text).or(iso)?, is_iso: iso.is_some() })
    }

    /// The time as which `text` is compared, unless that is done by characters.
    fn time_of(&self, text: &str) -> Option<NaiveDateTime> {
        period_start(text).or_else(|| (!self.is_iso).then(|| iso_time(text))?)
    }

    pub fn compare(&self, texts: &ArrayRef, how: Comparison) -> Result<BooleanArray> {
        let order = |text: &str| self.time_of(text).map_or_else(|| text.cmp(&self.text), |time| time.cmp(&self.start));
        let texts = cast(texts, &DataType::Utf8View)?;
        Ok(BooleanArray::from_unary(texts.as_string_view(), |text| how.accepts(Some(order(text)))))
    }

    /// Whether a section with this bound holds ISO times, which are compared by characters, as bounds are found.
    pub fn trusts_bound(&self, bound: &str) -> bool {
        self.is_iso && iso_time(bound).is_some()
    }
}
