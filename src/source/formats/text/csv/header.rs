//! Distinguishes a header from a first row of data, and detects rows of units under it, from the rows that follow.

use std::collections::HashSet;

use super::rows::Row;
use super::syntax::{is_code, is_null, number_in, parse_bool, trimmed};
use crate::source::request::text_options::CsvOptions;
use crate::time_text::Moment;

/// The most rows of units or types that a header can have under it.
const MAX_UNIT_ROWS: usize = 3;
/// Fewer rows than this do not show a column's range.
const MIN_ROWS_FOR_RANGE: usize = 10;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum FirstRow {
    /// The row has names above numbers or dates.
    Header,
    /// There is no evidence, as when every cell is text. The row is then taken as the header.
    Text,
    Data,
    /// The row has numbers that could be column names.
    Ambiguous,
}

#[derive(Clone, Copy, PartialEq)]
enum Cell {
    Null,
    Number(f64),
    Date,
    Bool,
    Text,
}

impl Cell {
    fn of(row: Row, index: usize, options: &CsvOptions) -> Self {
        match trimmed(row.cell(index)) {
            cell if is_null(cell) || options.null_words().any(|word| word == cell) => Self::Null,
            cell if parse_bool(cell).is_some() => Self::Bool,
            cell => match number_in(cell).or_else(|| cell.parse::<u64>().ok().map(|id| id as f64)) {
                Some(number) => Self::Number(number),
                None if Moment::parse(cell).is_some() => Self::Date,
                None => Self::Text,
            },
        }
    }

    fn number(self) -> Option<f64> {
        if let Self::Number(number) = self { Some(number) } else { None }
    }

    fn is_like(self, other: Self) -> bool {
        std::mem::discriminant(&self) == std::mem::discriminant(&other)
    }
}

/// The non-null cells of a column, if at least nine in ten are values of one kind.
fn values_in(rows: &[Row], index: usize, options: &CsvOptions) -> Option<Vec<Cell>> {
    let cells = rows.iter().map(|&row| Cell::of(row, index, options)).filter(|cell| *cell != Cell::Null);
    let mut cells: Vec<Cell> = cells.collect();
    let count = cells.len();
    let usual = *cells.iter().rfind(|cell| **cell != Cell::Text)?;
    cells.retain(|cell| cell.is_like(usual));
    (10 * cells.len() >= 9 * count).then_some(cells)
}

pub(super) fn first_row(first: Row, rest: &[Row], options: &CsvOptions) -> FirstRow {
    let cell = |index: usize| Cell::of(first, index, options);
    let recurs = |index: usize| rest.iter().any(|row| trimmed(row.cell(index)) == trimmed(first.cell(index)));
    let filled: Vec<usize> = (0..first.len()).filter(|&index| cell(index) != Cell::Null).collect();
    let texts: Vec<usize> = filled.iter().copied().filter(|&index| cell(index) == Cell::Text).collect();
    if texts.len() == filled.len() {
        let is_above_values = |&index: &usize| values_in(rest, index, options).is_some();
        return if texts.iter().any(is_above_values) { FirstRow::Header } else { text_row(first, rest, options) };
    }
    // pandas numbers the columns that have no names.
    if filled.iter().enumerate().all(|(number, &index)| trimmed(first.cell(index)) == number.to_string()) {
        // An edge list whose nodes are numbered from 0 starts the same way.
        let has_only_ids = rest.iter().all(|row| row.iter().all(|cell| trimmed(cell).parse::<u64>().is_ok()));
        let continues = |next: &str| next == "1" || (next == "0" && first.len() > 1);
        let counts_on = (first.len() == 1 || has_only_ids) && rest.first().is_some_and(|row| continues(row.cell(0)));
        let is_like_data = filled.len() == first.len() && (counts_on || filled.iter().all(|&index| recurs(index)));
        return if is_like_data && filled.len() < 4 { FirstRow::Ambiguous } else { FirstRow::Header };
    }
    let Evidence { mut names, alike, numbers, outliers, has_years_below, near } =
        Evidence::of(first, rest, &filled, options);
    // pandas leaves the name of an index empty.
    let has_empty_corner = first.cell(0).is_empty() && rest.iter().all(|row| !row.cell(0).is_empty());
    names += usize::from(has_empty_corner && !rest.is_empty());
    if alike == 0 {
        return match (names, texts.len()) {
            (0, 0) => FirstRow::Ambiguous,
            (0, _) => FirstRow::Text,
            _ => FirstRow::Header,
        };
    }
    let rises = numbers.len() > 1 && numbers.is_sorted_by(|a, b| a < b);
    let is_ordered = rises || (numbers.len() > 7 && numbers.is_sorted_by(|a, b| a > b));
    let counts = rises && numbers.is_sorted_by(|a, b| a + 1.0 == *b);
    let are_years = numbers.len() == alike && numbers.iter().copied().all(is_year) && !has_years_below;
    let are_outliers = rest.len() >= MIN_ROWS_FOR_RANGE && numbers.len() > 1 && outliers == numbers.len();
    if names > 0 {
        let are_names = alike <= names || is_ordered || are_years || are_outliers;
        if are_names { FirstRow::Header } else { FirstRow::Ambiguous }
    } else if texts.iter().any(|&index| recurs(index)) || numbers.len() < alike {
        FirstRow::Data
    } else if are_years || (counts && numbers.len() > 3) {
        let falls = numbers.len() > 1 && numbers.is_sorted_by(|a, b| a > b);
        let may_be_amounts = near == numbers.len() && !rises && !falls;
        if texts.is_empty() || may_be_amounts { FirstRow::Ambiguous } else { FirstRow::Header }
    } else if are_outliers || (is_ordered && (outliers > 0 || numbers.len() > 4)) || (counts && !texts.is_empty()) {
        FirstRow::Ambiguous
    } else {
        FirstRow::Data
    }
}

/// Classifies a first row that has only text and nulls, and no text above numbers or dates.
fn text_row(first: Row, rest: &[Row], options: &CsvOptions) -> FirstRow {
    let cell = |index: usize| trimmed(first.cell(index));
    // A row that is identical in all of several columns may be a repeated header.
    let others = || rest.iter().filter(|row| first.len() == 1 || !row.iter().eq(first.iter()));
    let repeats = |index: usize| others().filter(|row| trimmed(row.cell(index)) == cell(index)).count();
    let is_of_classes = |index: usize| {
        let distinct: HashSet<&str> = rest.iter().map(|row| row.cell(index)).collect();
        rest.len() < MIN_ROWS_FOR_RANGE || 2 * distinct.len() <= rest.len()
    };
    let (nulls, texts): (Vec<usize>, Vec<usize>) =
        (0..first.len()).partition(|&index| Cell::of(first, index, options) == Cell::Null);
    // pandas leaves the name of an index empty, and a multi-level index has several columns.
    let corner = first.iter().take_while(|cell| cell.is_empty()).count();
    let lacks_value = nulls.iter().any(|&index| index >= corner && values_in(rest, index, options).is_some());
    let most = texts.iter().filter(|&&index| is_of_classes(index)).map(|&index| repeats(index)).max().unwrap_or(0);
    match (most + usize::from(lacks_value), first.len()) {
        (0, _) | (1, 1) => FirstRow::Text,
        (1, _) | (_, 1) => FirstRow::Ambiguous,
        _ => FirstRow::Data,
    }
}

/// How the cells of a first row compare with the columns of values under them.
#[derive(Default)]
struct Evidence {
    /// The number of cells whose kind differs from their column's.
    names: usize,
    /// The number of cells whose kind matches their column's.
    alike: usize,
    /// The row's numbers that are above numbers.
    numbers: Vec<f64>,
    /// How many of `numbers` are far outside their column's range.
    outliers: usize,
    has_years_below: bool,
    /// How many of `numbers` have the same magnitude as their column, where that column has some integers.
    near: usize,
}

impl Evidence {
    fn of(first: Row, rest: &[Row], indices: &[usize], options: &CsvOptions) -> Self {
        let mut found = Self::default();
        for &index in indices {
            let Some(values) = values_in(rest, index, options) else { continue };
            let cell = Cell::of(first, index, options);
            let text = trimmed(first.cell(index));
            if !values[0].is_like(cell) {
                let is_same_stray = |other: &str| other == text || (is_code(other) && is_code(text));
                found.names += usize::from(!rest.iter().any(|row| is_same_stray(trimmed(row.cell(index)))));
                continue;
            }
            found.alike += 1;
            let Some(number) = cell.number() else { continue };
            let below = || values.iter().filter_map(|value| value.number());
            let least = below().fold(f64::INFINITY, f64::min);
            let most = below().fold(f64::NEG_INFINITY, f64::max);
            found.outliers += usize::from(!(2.0 * least - most..=2.0 * most - least).contains(&number));
            found.has_years_below |= below().all(is_year);
            let has_whole = below().any(|value| value.fract() == 0.0);
            found.near += usize::from(has_whole && (least / 4.0..=most * 4.0).contains(&number));
            found.numbers.push(number);
        }
        found
    }
}

fn is_year(number: f64) -> bool {
    number.fract() == 0.0 && (1800.0..2200.0).contains(&number)
}

/// The number of `rows` under a header that have only text above numbers, in a way that one stray cell would not.
pub(super) fn unit_rows(rows: &[Row], options: &CsvOptions) -> usize {
    let cells = |row: Row<'_>| (0..row.len()).map(|index| Cell::of(row, index, options)).collect::<Vec<_>>();
    let has_no_value = |row: &&Row| cells(**row).iter().all(|cell| matches!(cell, Cell::Text | Cell::Null));
    let (above, below) = rows.split_at(rows.iter().take(MAX_UNIT_ROWS).take_while(has_no_value).count());
    let is_of_units = |row: &&Row| {
        let of_values = |index: &usize| values_in(below, *index, options).is_some_and(|values| values.len() > 1);
        let cells = cells(**row);
        let (over_values, others): (Vec<usize>, Vec<usize>) = (0..row.len()).partition(of_values);
        match over_values.iter().filter(|&&index| cells[index] == Cell::Text).count() {
            0 => false,
            1 => over_values.len() > 1 && others.iter().all(|&index| cells[index] == Cell::Null),
            _ => true,
        }
    };
    above.iter().take_while(is_of_units).count()
}
