//! Resolves each column's type, or names the option that would.

use arrow_schema::DataType;

use super::ambiguity::AS_TEXT;
use super::cells::{Cells, Interpretations, NumberFormats};
use crate::error::Result;
use crate::source::formats::text::file_line::Example;
use crate::source::request::text_options::CsvOptions;
use crate::source::storage::listing::FoundFile;
use crate::time_text::YearPosition;

/// A choice between two interpretations, for a whole table.
struct Choice {
    /// The user's choice.
    requested: Option<bool>,
    /// The choice of every column that fits only one interpretation, if those columns agree.
    proven: Option<bool>,
    /// The message for a cell that fits both.
    hint: String,
}

impl Choice {
    fn new<'a>(requested: Option<bool>, columns: impl Iterator<Item = &'a Interpretations>, hint: String) -> Self {
        let mut proofs = columns.filter_map(Interpretations::proven);
        let first = proofs.next();
        Self { requested, proven: first.filter(|&first| proofs.all(|other| other == first)), hint }
    }

    /// The interpretation of one column, or None if its cells fit neither. `convention` decides a cell that fits both.
    fn resolve_for(
        &self,
        column: &Interpretations,
        convention: impl Fn(&str) -> Option<bool>,
        files: &[&FoundFile],
    ) -> Result<Option<bool>> {
        let Interpretations { neither: false, only, differs } = column else { return Ok(None) };
        let reject = |Example { file_line, cell }: &Example, why: &str| {
            Err(file_line.error(files, format_args!("'{cell}' {why}")))
        };
        match (self.requested, only, differs) {
            (Some(requested), ..) => match &only[usize::from(!requested)] {
                Some(other) => reject(other, "cannot be parsed as format specifies"),
                None => Ok(Some(requested)),
            },
            (None, [Some(a), Some(b)], _) => {
                let (first, later) = if a.file_line < b.file_line { (a, b) } else { (b, a) };
                reject(later, &format!("has a different format from the earlier '{}'; write them alike", first.cell))
            }
            (None, [None, None], Some(example)) => match convention(&example.cell) {
                Some(second) => Ok(Some(second)),
                None => reject(example, &self.hint),
            },
            (None, [_, second], _) => Ok(Some(second.is_some())),
        }
    }
}

pub(super) struct TypeResolver<'a> {
    comma: Choice,
    day_first: Choice,
    /// Spreadsheets that write decimal commas separate cells with semicolons.
    has_semicolons: bool,
    options: &'a CsvOptions,
    files: &'a [&'a FoundFile],
}

impl<'a> TypeResolver<'a> {
    pub fn new(columns: &[&Cells], options: &'a CsvOptions, has_semicolons: bool, files: &'a [&'a FoundFile]) -> Self {
        let comma = Choice::new(
            options.decimal_comma,
            columns.iter().filter(|cells| cells.not_address).map(|cells| &cells.as_numbers),
            format!(
                "is ambiguous: its mark may start a fraction or separate thousands; pass {} or {}",
                options.suggest("decimal_point"),
                options.suggest("decimal_comma")
            ),
        );
        let day_first = Choice::new(
            options.day_first,
            columns
                .iter()
                .filter(|cells| options.year_position(&cells.short_years) == YearPosition::Last)
                .map(|cells| &cells.as_moments),
            format!(
                "is ambiguous: the day or the month may come first; pass {} or {}",
                options.suggest("day_first"),
                options.suggest("month_first")
            ),
        );
        Self { comma, day_first, has_semicolons, options, files }
    }

    /// The type of a column, and which of its two interpretations applies.
    pub fn resolve(&self, cells: &Cells) -> Result<(DataType, bool)> {
        let usual_mark = |cell: &str| match (self.comma.proven, cell.contains('.') && !self.has_semicolons) {
            (None, true) => Some(false),
            (None, false) if cell.contains(['$', '£', '¥', '₹']) && !self.has_semicolons => Some(false),
            (Some(true), true) => None,
            (proven, _) => proven,
        };
        // Nobody writes the month first between dots.
        let is_dotted = |cell: &str| cell.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with('.');
        let usual_order = |cell: &str| if is_dotted(cell) { Some(true) } else { self.day_first.proven };
        Ok(if !cells.has_values {
            (DataType::Null, false)
        } else if !cells.not_bool {
            (DataType::Boolean, false)
        } else if !cells.not_address || (!cells.as_numbers.neither && !cells.formats.has_certain_number) {
            (DataType::Utf8, false)
        } else if self.is_year_first(cells)? {
            (cells.short_years.moments.data_type(false).unwrap_or(DataType::Utf8), false)
        } else if let Some(comma) = self.comma.resolve_for(&cells.as_numbers, usual_mark, self.files)? {
            let mut numbers = cells.numbers[usize::from(comma)];
            numbers.fraction |= self.has_fractions_in_percent(&cells.formats)?;
            if let [(_, first), (_, Example { file_line, cell })] = &cells.formats.currencies[..] {
                let cause = format_args!("'{cell}' has another currency than '{}'; {AS_TEXT}", first.cell);
                return Err(file_line.error(self.files, cause));
            }
            (numbers.data_type().unwrap_or(DataType::Utf8), comma)
        } else if let Some(day_first) = self.day_first.resolve_for(&cells.as_moments, usual_order, self.files)? {
            (cells.moments.data_type(day_first).unwrap_or(DataType::Utf8), day_first)
        } else {
            (DataType::Utf8, false)
        })
    }

    pub fn is_year_first(&self, cells: &Cells) -> Result<bool> {
        match (self.options.year_position(&cells.short_years), &cells.first) {
            (YearPosition::Ambiguous, Some(Example { file_line, cell })) if !cells.as_moments.neither => {
                let mut others = self.options.suggest("day_first");
                if cells.as_moments.only[1].is_none() {
                    others = format!("{others} or {}", self.options.suggest("month_first"));
                }
                let first = self.options.suggest("year_first");
                let cause = format_args!("'{cell}' is ambiguous: the year may come first; pass {first} or {others}");
                Err(file_line.error(self.files, cause))
            }
            (position, _) => Ok(position == YearPosition::First),
        }
    }

    /// Whether the numbers of a column show no decimal mark, and the table's other columns have decimal commas.
    pub fn inherits_decimal_comma(&self, cells: &Cells) -> bool {
        let Interpretations { only, differs, .. } = &cells.as_numbers;
        only[0].is_none() && differs.is_none() && self.comma.requested.or(self.comma.proven) == Some(true)
    }

    /// Rejects a column whose commas may separate labels.
    pub fn check_pairs(&self, cells: &Cells) -> Result<()> {
        let is_undecided = self.options.decimal_comma.is_none() && !self.has_semicolons && !cells.as_numbers.neither;
        let Some(Example { file_line, cell }) = &cells.as_numbers.only[1] else { return Ok(()) };
        if !is_undecided || !cells.pairs.may_be_lists() {
            return Ok(());
        }
        let as_numbers = self.options.suggest("decimal_comma");
        let cause = format_args!("'{cell}' may be a list or a number; for numbers pass {as_numbers}; {AS_TEXT}");
        Err(file_line.error(self.files, cause))
    }

    fn has_fractions_in_percent(&self, formats: &NumberFormats) -> Result<bool> {
        let Some(Example { file_line, cell }) = &formats.percent else { return Ok(false) };
        self.options.percent_as_fraction.ok_or_else(|| {
            let [fraction, number] = ["percent=fraction", "percent=number"].map(|option| self.options.suggest(option));
            let cause = format_args!("'{cell}' is ambiguous; pass {fraction} to read 5% as 0.05, or {number} for 5");
            file_line.error(self.files, cause)
        })
    }
}
