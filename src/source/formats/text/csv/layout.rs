//! Finds a file's header, and which rows are data.

use super::dialect::{Dialect, SAMPLE_ROWS};
use super::header::{FirstRow, first_row, unit_rows};
use super::rows::{Row, Rows, line_breaks};
use super::spelling::{is_value, trimmed};
use crate::error::{Result, bail};
use crate::source::formats::text::blocks::TextBlock;
use crate::source::request::text_options::CsvOptions;

/// How one file is laid out.
pub struct CsvLayout {
    pub(super) dialect: Dialect,
    /// The header's cells, which may be empty.
    pub(super) names: Vec<String>,
    /// The last line of the header. Rows come after it.
    pub(super) line: u64,
    /// Whether cells are padded with spaces, as those of the header are.
    pub(super) has_padded_header: bool,
    pub(super) has_header: bool,
}

/// The cells up to the last that is not empty.
fn extent(row: Row) -> usize {
    row.len() - row.iter().rev().take_while(|cell| trimmed(cell).is_empty()).count()
}

impl CsvLayout {
    /// `names` are those that the user gave the columns.
    pub(super) fn find(
        first: &TextBlock,
        dialect: Dialect,
        options: &CsvOptions,
        names: Option<&[String]>,
    ) -> Result<Self> {
        if !dialect.separator.is_ascii() {
            bail!(Value, "the separator must be an ASCII character");
        }
        let all = Rows::split(first, dialect);
        let skip = options.skip.unwrap_or(0);
        let skip_under = options.skip_under.unwrap_or(0);
        let sample = SAMPLE_ROWS.saturating_add(skip).saturating_add(skip_under);
        let rows: Vec<Row> = all.iter(first).filter(|&row| extent(row) > 0).take(sample).collect();
        let is_headless = options.header.map_or(names.is_some(), |has_header| !has_header);
        let titles = options.skip.unwrap_or_else(|| if is_headless { lone_cells(&rows) } else { title_rows(&rows) });
        let headless = |names, line| Self { dialect, names, line, has_padded_header: false, has_header: false };
        let Some((&top, rest)) = rows.get(titles..).and_then(<[Row]>::split_first) else {
            if !rows.is_empty() {
                bail!(Value, "format skips {skip} rows, but only {} are at the start of the file", rows.len());
            }
            return Ok(headless(names.unwrap_or_default().to_vec(), 0));
        };
        let line_before = top.line - 1 - top.iter().map(line_breaks).sum::<u64>();
        if let Some(names) = names {
            check_names(names, top, rest, options)?;
        }
        let is_given_header = names.is_some_and(|names| top.iter().map(str::trim).eq(names));
        let is_unsaid = options.header.is_none() && options.skip != Some(0);
        if !is_given_header && (is_headless || (is_unsaid && is_data(&rows, titles, dialect, options)?)) {
            let names = names.map_or_else(|| vec![String::new(); top.len()], <[String]>::to_vec);
            return Ok(headless(names, line_before));
        }
        let Some(&Row { line, .. }) = rows.get(titles.saturating_add(skip_under)) else {
            bail!(Value, "format skips {skip_under} rows under the header, but the file has fewer");
        };
        if options.skip_under != Some(0)
            && let count @ 1.. = unit_rows(&rest[skip_under..], options)
        {
            let [without, with] = [skip_under + count, 0].map(|rows| options.suggest(&format!("skip_under={rows}")));
            bail!(
                Value,
                "line {} has text above the numbers, as units or a second header do; pass {without} to leave it out, \
                 or {with} if it is data",
                rest[skip_under].line
            );
        }
        let names = names.map_or_else(|| top.iter().map(|name| name.trim().to_owned()).collect(), <[String]>::to_vec);
        let has_padded_header = top.len() > 1 && top.iter().skip(1).all(|name| name.starts_with(' '));
        Ok(Self { dialect, names, line, has_padded_header, has_header: true })
    }

    /// Whether spaces around text are no part of it.
    pub(super) fn is_padded(&self) -> bool {
        self.has_padded_header || self.dialect.is_padded
    }

    /// The rows of data, each of which has a cell for each name.
    pub(super) fn rows(&self, block: &TextBlock, options: &CsvOptions) -> Result<Rows> {
        let named = self.names.len() - self.names.iter().rev().take_while(|name| name.is_empty()).count();
        let start_of_header = self.names.first().and_then(|name| name.bytes().next());
        let is_data = |row: Row| {
            let (first, line) = (row.cell(0).bytes().next().filter(u8::is_ascii_graphic), row.line);
            // Most rows show by their length and their first byte that none of what follows applies.
            if line > self.line && row.len() == self.names.len() && first.is_some() && first != start_of_header {
                return Ok(true);
            }
            let extent = extent(row);
            // In a file of one column, pandas writes a null as "".
            if line <= self.line || (extent == 0 && (self.names.len() != 1 || !row.joined().is_empty())) {
                return Ok(false);
            }
            if extent > self.names.len() || row.len() < if named > 0 { named } else { self.names.len() } {
                bail!(
                    Damaged,
                    "line {line}: expected {} cells separated by '{}' as on line {}, found {}; pass {} if it is a note \
                     at the end, or say where the header is and what separates cells, as in 'csv:skip=2,separator=;'",
                    self.names.len(),
                    char::from(self.dialect.separator).to_string().repeat(self.dialect.separator_len()),
                    self.line + u64::from(!self.has_header),
                    row.len(),
                    options.suggest(&format!("skip_last={}", options.skip_last.unwrap_or(0) + 1))
                );
            }
            if named > 1 && row.iter().zip(&self.names).all(|(cell, name)| cell.trim_start_matches('\u{feff}') == name)
            {
                bail!(Value, "line {line} repeats the header; remove it, or pass the joined files one by one");
            }
            Ok(true)
        };
        let mut rows = Rows::split(block, self.dialect);
        let flags = rows.iter(block).map(is_data).collect::<Result<_>>()?;
        rows.keep(flags);
        if self.names.len() == 1 && options.empty_lines_as_null == Some(true) {
            rows.add_empty_lines(block, block.line_before.max(self.line));
        }
        Ok(rows)
    }
}

/// Whether the row after the `titles` is data. It is an error if it could as well be the header.
fn is_data(rows: &[Row], titles: usize, dialect: Dialect, options: &CsvOptions) -> Result<bool> {
    let (top, rest) = (rows[titles], &rows[titles + 1..]);
    let is_split_number = |row: &Row| row.len() == 2 && is_value(&format!("{},{}", row.cell(0), row.cell(1)));
    let has_decimal_commas = dialect.separator == b',' && rows[titles..].iter().all(is_split_number);
    match first_row(top, rest, options) {
        FirstRow::Header | FirstRow::Text => return Ok(false),
        FirstRow::Ambiguous if options.skip.is_some() => return Ok(false),
        FirstRow::Data if options.skip.is_some() => {}
        FirstRow::Data if titles == 0 || (titles == lone_cells(rows) && !has_decimal_commas) => return Ok(true),
        FirstRow::Data | FirstRow::Ambiguous => {}
    }
    let skipping = if titles == 0 { *options } else { options.skip(titles) };
    let [as_data, as_header] = ["no_header", "header"].map(|option| skipping.suggest(option));
    let as_one_column = match has_decimal_commas {
        true => format!(", or {} for one column with decimal commas", options.suggest("separator=;")),
        false => String::new(),
    };
    bail!(
        Value,
        "line {}: expected a header, found numbers or dates; pass {as_data} or names=[...] if it is data, or \
         {as_header} if it is the header{as_one_column}",
        top.line
    )
}

fn check_names(names: &[String], top: Row, rest: &[Row], options: &CsvOptions) -> Result<()> {
    if !(extent(top)..=top.len()).contains(&names.len()) {
        bail!(Value, "names has {} names, but line {} has {} cells", names.len(), top.line, top.len());
    }
    let is_in_doubt = options.header.is_none() && !top.iter().map(str::trim).eq(names);
    if is_in_doubt && first_row(top, rest, options) == FirstRow::Header && !top.iter().all(is_value) {
        bail!(
            Value,
            "names is for a file with no header, but line {} looks like one; pass {} to replace it, or {} if it is data",
            top.line,
            options.suggest("header"),
            options.suggest("no_header")
        );
    }
    Ok(())
}

/// How many rows at the start are one cell of text, above wider ones.
fn lone_cells(rows: &[Row]) -> usize {
    let titles = rows.iter().position(|row| row.len() > 1 || is_value(row.cell(0).trim()));
    titles.filter(|&titles| 2 * titles <= rows.len() && rows[titles].len() > 1).unwrap_or(0)
}

/// How many rows at the start are narrower than the table in the way of a title or a note.
fn title_rows(rows: &[Row]) -> usize {
    let as_long = |len: usize| rows.iter().copied().filter(move |row| row.len() == len);
    let usual = rows.iter().map(|row| row.len()).max_by_key(|&len| (as_long(len).count(), len));
    let width = as_long(usual.unwrap_or(0)).map(extent).max().unwrap_or(0);
    let is_note = |row: Row| row.cell(0).starts_with('#') && row.len() != width;
    let narrow = rows.iter().take_while(|&&row| extent(row) < width || is_note(row)).count();
    let has_values = |index: usize| rows.get(index).map(|row| row.iter().any(|cell| is_value(cell.trim())));
    if has_values(narrow) == Some(false) && has_values(narrow + 1) == Some(true) && narrow < 20 {
        // Unless the first row is a header, and the rest are rows whose last cells are empty.
        if rows[..narrow].iter().all(|&row| row.len() != width || extent(row) <= 2) {
            return narrow;
        }
    }
    // A number with empty cells after it is a row.
    let is_title = |row: Row| extent(row) == 1 && (row.len() < width || !is_value(row.cell(0).trim()));
    rows[..narrow].iter().take_while(|&&row| is_title(row) || is_note(row)).count() % rows.len().max(1)
}
