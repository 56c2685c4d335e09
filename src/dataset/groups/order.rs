//! Sorts the rows of each group, and rejects text that would not sort as the dates or numbers that it represents.

use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp;
use arrow::compute::{CastOptions, LexicographicalComparator, SortColumn, cast, cast_with_options, take_record_batch};
use arrow::datatypes::Float64Type;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, UInt64Array};
use arrow_schema::DataType;

use crate::column::Names;
use crate::dataset::expression::canonical;
use crate::dataset::nested::column;
use crate::dataset::time::Clock;
use crate::dataset::time::parse_times;
use crate::error::{Error, Result, error};
use crate::time_text::Moment;

const CALENDAR_WORDS: [&str; 21] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
    "monday",
    "tuesday",
    "wednesday",
    "thursday",
    "friday",
    "saturday",
    "sunday",
    "am",
    "pm",
];

/// The positions that stably sort each group, or None if all are already in order.
pub(super) fn sorting(rows: &RecordBatch, offsets: &[i64], order: &[Names]) -> Result<Option<Vec<u64>>> {
    let columns = sortable_columns(rows, order)?;
    let steps_back = steps_back(&columns)?;
    let groups = offsets.windows(2).map(|ends| ends[0] as usize..ends[1] as usize);
    let unsorted: Vec<_> =
        groups.filter(|group| steps_back.slice(group.start, group.len() - 1).count_set_bits() > 0).collect();
    if unsorted.is_empty() {
        return Ok(None);
    }
    let mut positions: Vec<u64> = (0..rows.num_rows() as u64).collect();
    if let [only] = &columns[..]
        && only.data_type().is_primitive()
        && let Ok(ticks) = Clock::of(only.data_type()).and_then(|clock| clock.ticks(only))
    {
        for group in unsorted {
            positions[group].sort_by_key(|&row| ticks[row as usize]);
        }
        return Ok(Some(positions));
    }
    let columns: Vec<_> = columns.into_iter().map(|values| SortColumn { values, options: None }).collect();
    let comparator = LexicographicalComparator::try_new(&columns)?;
    for group in unsorted {
        positions[group].sort_by(|&a, &b| comparator.compare(a as usize, b as usize));
    }
    Ok(Some(positions))
}

/// The rows with each group sorted.
pub(super) fn sort_within(rows: RecordBatch, offsets: &[i64], order: &[Names]) -> Result<RecordBatch> {
    match sorting(&rows, offsets, order)? {
        Some(positions) => Ok(take_record_batch(&rows, &UInt64Array::from(positions))?),
        None => Ok(rows),
    }
}

/// Whether the rows of each group are in order. `starts` has the start of every group but the first.
pub(super) fn is_sorted_within(rows: &RecordBatch, starts: &[usize], order: &[Names]) -> Result<bool> {
    Ok(order.is_empty() || count_within(&steps_back(&sortable_columns(rows, order)?)?, starts) == 0)
}

/// How many rows tie with the previous row of their group.
pub(super) fn count_ties(rows: &RecordBatch, starts: &[usize], order: &[Names]) -> Result<u64> {
    let columns = order.iter().map(|path| column(rows, path)).collect::<Result<Vec<_>>>()?;
    Ok(if order.is_empty() { 0 } else { count_within(&ties(&columns)?, starts) })
}

/// Counts the set flags between adjacent rows, excluding those between groups.
fn count_within(flags: &BooleanBuffer, starts: &[usize]) -> u64 {
    (flags.count_set_bits() - starts.iter().filter(|&&start| flags.value(start - 1)).count()) as u64
}

/// For each row but the last, whether it ties with the next.
pub(in crate::dataset) fn ties(columns: &[ArrayRef]) -> Result<BooleanBuffer> {
    let pairs = columns[0].len() - 1;
    let mut ties = BooleanBuffer::new_set(pairs);
    for values in columns {
        let values = sortable(values)?;
        ties = &ties & cmp::eq(&values.slice(0, pairs), &values.slice(1, pairs))?.values();
    }
    Ok(ties)
}

fn sortable_columns(rows: &RecordBatch, order: &[Names]) -> Result<Vec<ArrayRef>> {
    order.iter().map(|path| sortable(&column(rows, path)?)).collect()
}

/// For each row but the last, whether the next sorts before it.
fn steps_back(columns: &[ArrayRef]) -> Result<BooleanBuffer> {
    let pairs = columns[0].len() - 1;
    let mut steps_back = BooleanBuffer::new_unset(pairs);
    for values in columns.iter().rev() {
        let before = values.slice(0, pairs);
        let after = values.slice(1, pairs);
        if columns.len() > 1 {
            steps_back = &steps_back & cmp::eq(&after, &before)?.values();
        }
        steps_back = &steps_back | cmp::lt(&after, &before)?.values();
    }
    Ok(steps_back)
}

/// The values in a type that sorts correctly: text that represents integers or times is parsed.
fn sortable(values: &ArrayRef) -> Result<ArrayRef> {
    if values.data_type().is_string() {
        let strict = CastOptions { safe: false, ..CastOptions::default() };
        if let Ok(integers) = cast_with_options(values, &DataType::Int64, &strict) {
            return Ok(integers);
        }
        let texts = cast(&values.slice(0, values.len().min(1)), &DataType::Utf8View)?;
        if texts.as_string_view().iter().flatten().any(|first| Moment::parse_time_or_period(first).is_some()) {
            return parse_times(values, false);
        }
    }
    canonical(values)
}

/// Checks that every value can be sorted. For text, returns the one pattern that all the values follow.
pub(super) fn check_order(values: &ArrayRef) -> Result<Option<TextPattern>> {
    let null = values.logical_nulls().and_then(|nulls| (!nulls.inner()).set_indices().next()).map(|row| (row, "null"));
    let missing = match null {
        None if values.data_type().is_floating() => {
            let floats = cast(&values, &DataType::Float64)?;
            floats
                .as_primitive::<Float64Type>()
                .values()
                .iter()
                .position(|value| value.is_nan())
                .map(|row| (row, "NaN"))
        }
        null => null,
    };
    if let Some((row, found)) = missing {
        return Err(error!(
            Value,
            "order_by needs a value in every row, found {found}; filter such rows out with where"
        )
        .at_row(row as u64));
    }
    if !values.data_type().is_string() {
        return Ok(None);
    }
    let texts = cast(&values, &DataType::Utf8View)?;
    let mut first: Option<TextPattern> = None;
    for (row, text) in texts.as_string_view().iter().flatten().enumerate() {
        let at_row = |error: Error| error.at_row(row as u64);
        let found = TextPattern::of(text).map_err(at_row)?;
        match &first {
            Some(first) => first.check_same(&found).map_err(at_row)?,
            None => first = Some(found),
        }
    }
    Ok(first)
}

/// A text's pattern. Texts of one pattern, such as `1998 W01` and `2004 W30`, sort correctly by their characters.
#[derive(Clone)]
pub(super) struct TextPattern {
    /// A `9` for each digit, an `a` for each word, and the rest unchanged. All integers share one pattern, and so do
    /// times.
    pattern: String,
    example: String,
}

impl TextPattern {
    fn of(text: &str) -> Result<Self> {
        let with_pattern = |pattern: &str| Ok(Self { pattern: pattern.to_owned(), example: text.to_owned() });
        if text.parse::<i64>().is_ok() {
            return with_pattern("integer 9");
        }
        if Moment::parse_time_or_period(text).is_some() {
            return with_pattern("time 9");
        }
        let is_calendar_word = |word: &str| {
            let starts = |name: &&str| {
                word.len() >= name.len().min(3)
                    && name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
            };
            CALENDAR_WORDS.iter().any(starts)
        };
        let mut numbers = text.split(|c: char| !c.is_ascii_digit()).filter(|digits| !digits.is_empty());
        // A short number before others is a day, a month or a quarter, unless it is an hour.
        let greatest_first = match (numbers.next(), numbers.next()) {
            (Some(first), Some(_)) if first.len() < 3 => text.starts_with(&format!("{first}:")),
            _ => true,
        };
        if text.starts_with('-') || !greatest_first || text.split(|c: char| !c.is_alphabetic()).any(is_calendar_word) {
            return Err(unsortable(format_args!("'{text}'")));
        }
        // A UTC offset must be the same in every row, so it stays in the pattern unchanged.
        let zone = text.find(':').and_then(|time| Some(time + text[time..].find(['+', '-'])?)).unwrap_or(text.len());
        let mut pattern = String::with_capacity(text.len());
        for c in text[..zone].chars() {
            match c {
                '0'..='9' => pattern.push('9'),
                _ if !c.is_alphabetic() => pattern.push(c),
                _ if !pattern.ends_with('a') => pattern.push('a'),
                _ => {}
            }
        }
        with_pattern(&(pattern + &text[zone..]))
    }

    pub fn check_same(&self, other: &Self) -> Result<()> {
        match self.pattern == other.pattern || !(self.pattern.contains('9') || other.pattern.contains('9')) {
            true => Ok(()),
            false => Err(unsortable(format_args!("'{}' and '{}'", self.example, other.example))),
        }
    }
}

fn unsortable(found: std::fmt::Arguments<'_>) -> Error {
    error!(
        Type,
        "order_by found text such as {found}, which would not sort as the dates or numbers that it represents; \
         give the column a date or number type, or leave order_by out to keep the files' order"
    )
}
