//! Infers the possible types of one column's cells, and converts them once the type is resolved.

use std::net::Ipv4Addr;
use std::str::FromStr;
use std::sync::Arc;

use arrow::array::NullBufferBuilder;
use arrow::datatypes::{Float64Type, Int64Type, UInt64Type};
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType, BooleanArray, PrimitiveArray, StringArray};
use arrow_schema::DataType;

use super::ambiguity::{CellKind, CellKinds, CommaPairs};
use super::plain::Plain;
use super::syntax::{
    Formatted, MARKS, is_code, is_null, is_placeholder, number_in, parse_bool, trimmed, unformatted_number,
};
use crate::error::Result;
use crate::source::formats::text::file_line::{Example, FileLine};
use crate::source::formats::text::numbers::{Numbers, plain_number};
use crate::time_text::{Moment, Moments, ShortYears, moment_array};

/// Two ways to parse a column: with a decimal point or comma, or with the month or the day first.
#[derive(Clone, Default)]
pub(super) struct Interpretations {
    /// Whether a cell fits neither.
    pub neither: bool,
    /// For each interpretation, the first cell that fits only that one.
    pub only: [Option<Example>; 2],
    /// The first cell that fits both, with different values.
    pub differs: Option<Example>,
}

impl Interpretations {
    fn add<T: PartialEq>(&mut self, values: &[Option<T>; 2], cell: &str, file_line: FileLine) {
        let first = match values {
            [None, None] => return self.neither = true,
            [Some(_), None] => &mut self.only[0],
            [None, Some(_)] => &mut self.only[1],
            [a, b] if a != b => &mut self.differs,
            _ => return,
        };
        first.get_or_insert_with(|| Example { file_line, cell: cell.to_owned() });
    }

    fn merge(&mut self, later: Self) {
        let [only_first, only_second] = &mut self.only;
        self.neither |= later.neither;
        for (first, later) in
            [only_first, only_second, &mut self.differs].into_iter().zip(later.only.into_iter().chain([later.differs]))
        {
            *first = first.take().or(later);
        }
    }

    /// The interpretation that every cell fits, if there is exactly one.
    pub fn proven(&self) -> Option<bool> {
        (!self.neither && self.only[0].is_some() != self.only[1].is_some()).then_some(self.only[1].is_some())
    }
}

#[derive(Clone, Default)]
pub(super) struct Cells {
    pub has_values: bool,
    pub not_bool: bool,
    pub as_numbers: Interpretations,
    pub numbers: [Numbers; 2],
    pub as_moments: Interpretations,
    pub moments: Moments,
    pub short_years: ShortYears,
    pub pairs: CommaPairs,
    /// Whether a cell is not an IP address. Some addresses look like numbers with dots between thousands.
    pub not_address: bool,
    /// The first cell that is not null.
    pub first: Option<Example>,
    pub kinds: CellKinds,
    pub formats: NumberFormats,
    /// Whether a cell is a number or a null only once its formatting is removed.
    pub is_formatted: bool,
}

/// The symbols around the numbers of a column.
#[derive(Clone, Default)]
pub(super) struct NumberFormats {
    pub percent: Option<Example>,
    /// The first cell with each of the first two currencies.
    pub currencies: Vec<(char, Example)>,
    /// Whether some cell can only be a number, unlike `(1,5)`, which may also be a tuple.
    pub has_certain_number: bool,
}

impl NumberFormats {
    fn add(&mut self, formatted: &Formatted, cell: &str, file_line: FileLine) {
        let example = || Example { file_line, cell: cell.to_owned() };
        if formatted.is_percent {
            self.percent.get_or_insert_with(example);
        }
        formatted.currency.into_iter().for_each(|currency| self.add_currency(currency, example));
        self.has_certain_number |= formatted.currency.is_some() || !cell.starts_with('(') || !cell.contains(',');
    }

    fn add_currency(&mut self, currency: char, example: impl FnOnce() -> Example) {
        if self.currencies.len() < 2 && self.currencies.iter().all(|(known, _)| *known != currency) {
            self.currencies.push((currency, example()));
        }
    }

    fn merge(&mut self, later: Self) {
        self.percent = self.percent.take().or(later.percent);
        later.currencies.into_iter().for_each(|(currency, example)| self.add_currency(currency, || example));
        self.has_certain_number |= later.has_certain_number;
    }
}

impl Cells {
    /// `line` returns the line of a row.
    pub fn of_strings(strings: &StringArray, line: impl Fn(usize) -> FileLine) -> Self {
        let mut seen = Self::default();
        let mut rows = 0..strings.len();
        while !seen.is_certainly_text()
            && let Some(row) = rows.next()
        {
            seen.add(trimmed(strings.value(row)), line(row));
        }
        // From here on only nulls need a closer look, and none starts with a digit or with a letter other than n.
        let mut texts = 0;
        for row in rows {
            let cell = strings.value(row);
            let first = *cell.as_bytes().first().unwrap_or(&b'0');
            if first.is_ascii_digit() | (first.is_ascii_alphabetic() & (first | 0x20 != b'n')) {
                texts += u64::from(!cell.is_empty());
            } else {
                seen.add(trimmed(cell), line(row));
            }
        }
        seen.kinds.add_more(CellKind::Text, texts);
        seen
    }

    /// The same as [`Self::of_strings`], from a few examples. `cell` returns the cell of a row.
    pub fn of_plain<'a>(plain: &Plain, cell: impl Fn(usize) -> (&'a str, FileLine)) -> Self {
        let mut seen = Self::default();
        for (cell, file_line) in plain.examples.iter().map(|&row| cell(row)) {
            seen.add(trimmed(cell), file_line);
        }
        seen.kinds.add_more(plain.kind, (plain.count() - plain.examples.len()) as u64);
        seen
    }

    fn is_certainly_text(&self) -> bool {
        self.as_numbers.neither
            && self.as_moments.neither
            && self.not_address
            && self.short_years.has_misfit()
            && self.kinds.is_plainly_text()
    }

    fn add(&mut self, cell: &str, file_line: FileLine) {
        if is_null(cell) {
            self.is_formatted |= is_placeholder(cell);
            return;
        }
        self.has_values = true;
        self.first.get_or_insert_with(|| Example { file_line, cell: cell.chars().take(40).collect() });
        self.not_address = self.not_address || cell.parse::<Ipv4Addr>().is_err();
        self.short_years.add(cell);
        self.not_bool = self.not_bool || parse_bool(cell).is_none();
        if !self.as_numbers.neither {
            let mut plain = MARKS.map(|mark| plain_number(cell, mark));
            if plain.iter().any(Option::is_some) {
                self.formats.has_certain_number = true;
            } else if let Some(formatted) = Formatted::of(cell) {
                plain = MARKS.map(|mark| formatted.plain(mark, false).map(Into::into));
                if plain.iter().any(Option::is_some) {
                    self.formats.add(&formatted, cell, file_line);
                    self.is_formatted = true;
                }
            }
            self.numbers
                .iter_mut()
                .zip(&plain)
                .for_each(|(seen, plain)| plain.iter().for_each(|one| seen.add(one.as_bytes())));
            self.as_numbers.add(&plain, cell, file_line);
            self.pairs.add(cell);
        }
        if !self.as_moments.neither {
            let moment = Moment::parse(cell).inspect(|moment| self.moments.add(moment));
            self.as_moments.add(&moment.map_or([None; 2], |moment| moment.dates), cell, file_line);
        }
        self.kinds.add(self.kind_of(cell), cell, file_line);
    }

    /// The kind of the cell that was just added.
    fn kind_of(&self, cell: &str) -> CellKind {
        match cell {
            _ if !self.as_numbers.neither => CellKind::Number,
            _ if !self.as_moments.neither => CellKind::Date,
            _ if self.kinds.is_plainly_text() => CellKind::Text,
            _ if number_in(cell).is_some() => CellKind::Number,
            _ if Moment::parse(cell).is_some() => CellKind::Date,
            _ if parse_bool(cell).is_some() => CellKind::Bool,
            _ if is_code(cell) => CellKind::Code,
            _ => CellKind::Text,
        }
    }

    pub fn merge(&mut self, later: Self) {
        self.has_values |= later.has_values;
        self.not_bool |= later.not_bool;
        self.as_numbers.merge(later.as_numbers);
        self.as_moments.merge(later.as_moments);
        self.numbers.iter_mut().zip(later.numbers).for_each(|(seen, later)| seen.merge(later));
        self.moments.merge(later.moments);
        self.short_years.merge(later.short_years);
        self.pairs.merge(later.pairs);
        self.not_address |= later.not_address;
        self.first = self.first.take().or(later.first);
        self.kinds.merge(later.kinds);
        self.formats.merge(later.formats);
        self.is_formatted |= later.is_formatted;
    }
}

/// Converts cells that all fit `data_type`. `second` selects the second of their [`Interpretations`].
pub(super) fn convert<'a>(
    cells: impl ExactSizeIterator<Item = &'a str>,
    data_type: &DataType,
    second: bool,
    percent_as_fraction: bool,
) -> Result<ArrayRef> {
    let cells = cells.map(|cell| Some(trimmed(cell)).filter(|cell| !is_null(cell)));
    Ok(match data_type {
        DataType::Boolean => Arc::new(cells.map(|cell| parse_bool(cell?)).collect::<BooleanArray>()),
        DataType::Int64 => {
            Arc::new(array_of::<Int64Type>(cells.map(|cell| number(cell?, second, percent_as_fraction))))
        }
        DataType::UInt64 => {
            Arc::new(array_of::<UInt64Type>(cells.map(|cell| number(cell?, second, percent_as_fraction))))
        }
        DataType::Float64 => {
            Arc::new(array_of::<Float64Type>(cells.map(|cell| number(cell?, second, percent_as_fraction))))
        }
        _ => moment_array(array_of(cells.map(|cell| Moment::parse(cell?)?.value(data_type, second))), data_type)?,
    })
}

/// As [`convert`], for dates whose year has two digits and comes first.
pub(super) fn convert_year_first<'a>(
    cells: impl ExactSizeIterator<Item = &'a str>,
    data_type: &DataType,
) -> Result<ArrayRef> {
    let values = cells.map(|cell| Moment::parse_year_first(trimmed(cell))?.value(data_type, false));
    moment_array(array_of(values), data_type)
}

/// The value of a cell that is known to be a number.
#[inline(always)]
fn number<T: FromStr>(cell: &str, has_decimal_comma: bool, percent_as_fraction: bool) -> Option<T> {
    let unformatted = if has_decimal_comma { None } else { cell.parse().ok() };
    unformatted.or_else(|| unformatted_number(cell, has_decimal_comma, percent_as_fraction)?.parse().ok())
}

fn array_of<T: ArrowPrimitiveType>(values: impl ExactSizeIterator<Item = Option<T::Native>>) -> PrimitiveArray<T> {
    let mut valid = NullBufferBuilder::new(values.len());
    let values: Vec<_> = values.inspect(|value| valid.append(value.is_some())).map(Option::unwrap_or_default).collect();
    PrimitiveArray::new(values.into(), valid.finish())
}
