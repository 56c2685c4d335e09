//! Compares times in text chronologically, since `Feb 2024` sorts before `Jan 2024` as a string.

use std::cmp::Ordering;

use arrow::buffer::BooleanBuffer;
use arrow::compute::cast;
use arrow::compute::kernels::cast_utils::string_to_datetime;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray};
use arrow_schema::DataType;
use chrono::{Datelike, Days, Months, NaiveDate, NaiveDateTime, Utc};

use super::compare::Comparison;
use crate::error::{Result, error};
use crate::time_text::{Moment, parse_column, period_start};

/// A text literal that parses as a time, a month or a quarter.
#[derive(Clone)]
pub(super) struct TimeLiteral {
    text: String,
    moment: Moment,
    /// Whether the compared column writes the day before the month, once that is known.
    pub day_first: Option<bool>,
    has_old_rules: bool,
}

impl TimeLiteral {
    pub fn of(text: &str, has_old_rules: bool) -> Result<Option<Self>> {
        // `10.11.12` is more likely a version.
        let is_version = text.contains('.') && text.split('.').all(|part| part.len() <= 2);
        let Some(moment) = Moment::parse_time_or_period(text).filter(|_| !is_version) else { return Ok(None) };
        let ambiguous =
            || error!(Value, "finds '{text}' ambiguous: the day or the month may come first; write '2024-01-31'");
        Ok(Some(Self {
            text: text.to_owned(),
            moment: moment.resolved(None).ok_or_else(ambiguous)?,
            day_first: None,
            has_old_rules,
        }))
    }

    /// A literal with no offset is interpreted in the time zone of each value.
    fn position(&self, moment: &Moment) -> Option<NaiveDateTime> {
        if self.moment.offset.is_some() { moment.utc() } else { moment.local() }
    }

    /// Text that does not parse as a time is compared as a string.
    pub fn compare(&self, texts: &ArrayRef, how: Comparison) -> Result<BooleanArray> {
        let moments = parse_column(texts, self.day_first)?;
        let own = self.position(&self.moment);
        let views = cast(texts, &DataType::Utf8View)?;
        let views = views.as_string_view();
        let order = |row: usize| match &moments[row] {
            _ if self.has_old_rules => old_order(views.value(row), &self.text),
            Some(moment) => self.position(moment).cmp(&own),
            None => views.value(row).cmp(&self.text),
        };
        let met = BooleanBuffer::collect_bool(texts.len(), |row| how.accepts(Some(order(row))));
        Ok(BooleanArray::new(met, texts.nulls().cloned()))
    }

    /// How every text that sorts between `min` and `max` compares with the literal, if the result is the same for all.
    pub fn order_between(&self, min: &str, max: &str) -> Option<Ordering> {
        let [first, last] = [min, max].map(|bound| Moment::parse_iso(bound.get(..10)?)?.dates[0]);
        let first = first?;
        let last = last?;
        // Only the first digit in which the bounds differ is sure to be a digit: `2024-1-5` follows `2024-09-30`.
        let (start, end) = match min.bytes().zip(max.bytes()).take_while(|(a, b)| a == b).count() {
            9.. => (first, last + Days::new(1)),
            6.. => (first.with_day(1)?, last.with_day(1)? + Months::new(1)),
            2.. => (first.with_ordinal(1)?, NaiveDate::from_yo_opt(last.year() + 1, 1)?),
            _ => return None,
        };
        let slack = Days::new(self.moment.offset.is_some().into());
        let own = self.position(&self.moment)?;
        if own >= (end + slack).into() && max < self.text.as_str() {
            Some(Ordering::Less)
        } else {
            (own < (start - slack).into() && min > self.text.as_str()).then_some(Ordering::Greater)
        }
    }
}

/// The order that states of format 1 resume with: a month or a quarter is compared as a time, and all else as text.
fn old_order(text: &str, literal: &str) -> Ordering {
    let iso = |text: &str| string_to_datetime(&Utc, text).ok().map(|time| time.naive_utc());
    let period = |text| period_start(text).map(NaiveDateTime::from);
    let iso_literal = iso(literal).or_else(|| iso(&format!("{literal}-01")));
    let time = period(text).or_else(|| iso(text).filter(|_| iso_literal.is_none()));
    time.zip(period(literal).or(iso_literal)).map_or_else(|| text.cmp(literal), |(time, own)| time.cmp(&own))
}
