//! Finds a file's header, and which rows are data.

use std::collections::HashSet;

use super::dialect::{Dialect, SAMPLE_ROWS};
use super::header::{FirstRow, first_row, unit_rows};
use super::rows::{Row, Rows, line_breaks};
use super::syntax::{is_value, trimmed};
use crate::error::{Result, bail, error};
use crate::source::formats::text::blocks::TextBlock;
use crate::source::request::text_options::CsvOptions;

/// How one file is laid out.
pub struct CsvLayout {
    pub(super) dialect: Dialect,
    /// The header's cells, which may be empty.
    pub(super) names: Vec<String>,
    /// The last line before the rows: that of the header, or of any skipped rows.
    pub(super) line: u64,
    /// Whether cells are padded with spaces, as those of the header are.
    pub(super) has_padded_header: bool,
    pub(super) has_header: bool,
    /// The number of rows above the first row of the usual width, if the header has another width.
    rows_above_table: Option<usize>,
}

/// The most title rows that can be above a header.
const MAX_TITLES: usize = 20;

/// The number of cells up to the last non-empty one.
fn extent(row: Row) -> usize {
    row.len() - row.iter().rev().take_while(|cell| trimmed(cell).is_empty()).count()
}

impl CsvLayout {
    /// `names` are the user's column names.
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
        let titles =
            options.skip.unwrap_or_else(|| if is_headless { lone_cells(&rows) } else { title_rows(&rows, options) });
        let table = rows.get(titles..).unwrap_or_default();
        let usual = usual_len(&table[..table.len().min(SAMPLE_ROWS)]);
        let others = table.iter().take_while(|row| row.len() != usual).count();
        let rows_above_table = (others > 0).then(|| titles + others);
        let headless =
            |names, line| Self { dialect, names, line, has_padded_header: false, has_header: false, rows_above_table };
        let Some((&top, rest)) = rows.get(titles..).and_then(<[Row]>::split_first) else {
            if !rows.is_empty() {
                bail!(Value, "format skips {skip} rows, but only {} are at the start of the file", rows.len());
            }
            return Ok(headless(names.unwrap_or_default().to_vec(), 0));
        };
        if names.is_none() && !is_headless && has_row_names(top, rest, dialect, first) {
            let names = [""].into_iter().chain(top.iter()).map(|name| name.trim().to_owned()).collect();
            let line = rows.get(titles.saturating_add(skip_under)).unwrap_or(&top).line;
            return Ok(Self { has_header: true, rows_above_table: None, ..headless(names, line) });
        }
        if !is_headless
            && (options.skip, options.skip_under, options.header) == (None, None, None)
            && let Some(above) = later_header(&rows, titles, options)
        {
            let [later, first] = [above, titles].map(|rows| options.suggest(&format!("skip={rows}")));
            bail!(
                Value,
                "line {} looks like the header, below other rows; pass {later} to leave those out, or {first} if \
                 line {} is the header",
                rows[above].line,
                top.line
            );
        }
        if let Some(names) = names {
            check_names(names, top, rest, options)?;
        }
        let is_given_header = names.is_some_and(|names| top.iter().map(str::trim).eq(names));
        let is_unspecified = options.header.is_none() && options.skip != Some(0);
        let line_of = |index: usize| {
            let too_few = || error!(Value, "format skips {skip_under} rows under the header, but the file has fewer");
            rows.get(titles.saturating_add(index)).map(|row| row.line).ok_or_else(too_few)
        };
        if !is_given_header && (is_headless || (is_unspecified && is_data(&rows, titles, dialect, options)?)) {
            let names = names.map_or_else(|| vec![String::new(); top.len()], <[String]>::to_vec);
            let line = match skip_under {
                // In a file of one column, the empty lines and cells above the first value may be nulls.
                0 if titles == 0 && names.len() == 1 => 0,
                0 => line_before(top),
                skipped => line_of(skipped - 1)?,
            };
            return Ok(headless(names, line));
        }
        let line = line_of(skip_under)?;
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
        Ok(Self { dialect, names, line, has_padded_header, has_header: true, rows_above_table })
    }

    /// Whether spaces around text are padding.
    pub(super) fn is_padded(&self) -> bool {
        self.has_padded_header || self.dialect.is_padded
    }

    /// The data rows, each of which has a cell for each name.
    pub(super) fn rows(&self, block: &TextBlock, options: &CsvOptions) -> Result<Rows> {
        let named = self.names.len() - self.names.iter().rev().take_while(|name| name.is_empty()).count();
        let start_of_header = self.names.first().and_then(|name| name.bytes().next());
        let is_data = |row: Row| {
            let first = row.cell(0).bytes().next().filter(u8::is_ascii_graphic);
            let line = row.line;
            // The fast path: for most rows, the length and the first byte rule out all the checks below.
            if line > self.line && row.len() == self.names.len() && first.is_some() && first != start_of_header {
                return Ok(true);
            }
            let extent = extent(row);
            // In a file of one column, pandas writes a null as "".
            if line <= self.line || (extent == 0 && (self.names.len() != 1 || !row.joined().is_empty())) {
                return Ok(false);
            }
            if extent > self.names.len() || row.len() < if named > 0 { named } else { self.names.len() } {
                let hint = match self.rows_above_table {
                    Some(rows) => {
                        format!("{} if the first rows are a title", options.suggest(&format!("skip={rows}")))
                    }
                    None => {
                        let rows = options.skip_last.unwrap_or(0) + 1;
                        format!("{} if it is a note at the end", options.suggest(&format!("skip_last={rows}")))
                    }
                };
                bail!(
                    Damaged,
                    "line {line}: expected {} cells separated by '{}' as on line {}, found {}; pass {hint}, or \
                     name another separator= there",
                    self.names.len(),
                    char::from(self.dialect.separator).to_string().repeat(self.dialect.separator_len()),
                    self.line + u64::from(!self.has_header),
                    row.len()
                );
            }
            let is_name = |(cell, name): (&str, &String)| trimmed(cell.trim_start_matches('\u{feff}')) == name;
            if named > 1 && row.iter().zip(&self.names).all(is_name) {
                bail!(Value, "line {line} repeats the header; remove it, or pass the joined files one by one");
            }
            Ok(true)
        };
        let mut rows = Rows::split(block, self.dialect);
        rows.retain(block, is_data)?;
        if self.names.len() == 1 && options.empty_lines_as_null == Some(true) {
            rows.add_empty_lines(block, block.line_before.max(self.line));
        }
        Ok(rows)
    }
}

/// Whether the row after the `titles` is data. It is an error if the row could equally be the header.
fn is_data(rows: &[Row], titles: usize, dialect: Dialect, options: &CsvOptions) -> Result<bool> {
    let top = rows[titles];
    let rest = &rows[titles + 1..];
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
    let is_ambiguous = options.header.is_none() && !top.iter().map(str::trim).eq(names);
    if is_ambiguous && first_row(top, rest, options) == FirstRow::Header && !top.iter().all(is_value) {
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

/// The number of leading rows that are a single text cell, above wider rows.
fn lone_cells(rows: &[Row]) -> usize {
    let titles = rows.iter().position(|row| row.len() > 1 || is_value(row.cell(0).trim()));
    titles.filter(|&titles| 2 * titles <= rows.len() && rows[titles].len() > 1).unwrap_or(0)
}

fn line_before(row: Row) -> u64 {
    row.line - 1 - row.iter().map(line_breaks).sum::<u64>()
}

/// The commonest number of cells in a row.
fn usual_len(rows: &[Row]) -> usize {
    let count = |len: usize| rows.iter().filter(|row| row.len() == len).count();
    rows.iter().map(|row| row.len()).max_by_key(|&len| (count(len), len)).unwrap_or(0)
}

/// Whether the row at `index` has an empty line above it, and another row directly below it.
fn starts_table(rows: &[Row], index: usize) -> bool {
    let follows_gap = |index: usize| line_before(rows[index]) > rows[index - 1].line;
    (1..rows.len().saturating_sub(1)).contains(&index) && follows_gap(index) && !follows_gap(index + 1)
}

/// Whether each row starts with a name that the header has no cell for, as R's `write.table` writes.
fn has_row_names(top: Row, rest: &[Row], dialect: Dialect, block: &TextBlock) -> bool {
    let has_one_more = rest.iter().all(|row| row.len() == top.len() + 1);
    if !has_one_more || rest.iter().all(|&row| extent(row) <= top.len()) || top.iter().any(is_value) {
        return false;
    }
    let names: HashSet<&str> = rest.iter().map(|row| row.cell(0)).collect();
    let is_quoted = block.records().take(2).all(|(record, _)| record.starts_with('"'));
    // With commas as separators, the extra cell may be the fraction of a number.
    let is_plain = dialect.separator != b',' && top.len() > 1 && rest[0].iter().any(is_value);
    names.len() == rest.len() && (is_quoted || is_plain)
}

/// The index of a row below the first header that starts another table, with names above numbers or dates.
fn later_header(rows: &[Row], titles: usize, options: &CsvOptions) -> Option<usize> {
    (titles + 1..rows.len().min(MAX_TITLES)).filter(|&index| starts_table(rows, index)).find(|&index| {
        let row = rows[index];
        extent(row) > 1
            && !row.iter().any(|cell| is_value(cell.trim()))
            && !row.iter().eq(rows[titles].iter())
            && first_row(row, &rows[index + 1..], options) == FirstRow::Header
    })
}

/// The number of leading rows that are a title or comments.
fn title_rows(rows: &[Row], options: &CsvOptions) -> usize {
    let usual = usual_len(rows);
    let kind = |index: usize| rows.get(index).map(|&row| first_row(row, &rows[index + 1..], options));
    let others = rows.iter().take_while(|row| row.len() != usual).count();
    if others < MAX_TITLES && starts_table(rows, others) && kind(others) == Some(FirstRow::Header) {
        return others;
    }
    let narrow = narrow_rows(rows, usual);
    // NumPy writes its header as a comment.
    let notes = rows.iter().take_while(|row| row.cell(0).starts_with('#')).count();
    if notes > narrow && notes < rows.len() {
        let last = rows[notes - 1];
        if last.len() != usual || (last.cell(0).starts_with("# ") && kind(notes) == Some(FirstRow::Header)) {
            return notes;
        }
    }
    // Text followed by empty cells may be a data row, if later rows have text in that column and no header follows.
    let may_be_rows = narrow > 0 && others == 0 && kind(narrow) == Some(FirstRow::Data);
    if may_be_rows && matches!(kind(0), Some(FirstRow::Data | FirstRow::Ambiguous)) { 0 } else { narrow }
}

/// The number of leading rows that are narrower than the table, and look like a title or a comment.
fn narrow_rows(rows: &[Row], usual: usize) -> usize {
    let width = rows.iter().copied().filter(|row| row.len() == usual).map(extent).max().unwrap_or(0);
    let is_note = |row: Row| row.cell(0).starts_with('#') && row.len() != width;
    let narrow = rows.iter().take_while(|&&row| extent(row) < width || is_note(row)).count();
    let has_values = |index: usize| rows.get(index).map(|row| row.iter().any(|cell| is_value(cell.trim())));
    if has_values(narrow) == Some(false) && has_values(narrow + 1) == Some(true) && narrow < MAX_TITLES {
        // Unless the first row is a header, and the rest are rows whose last cells are empty.
        if rows[..narrow].iter().all(|&row| row.len() != width || extent(row) <= 2) {
            return narrow;
        }
    }
    // A number with empty cells after it is a row.
    let is_title = |row: Row| extent(row) == 1 && (row.len() < width || !is_value(row.cell(0).trim()));
    rows[..narrow].iter().take_while(|&&row| is_title(row) || is_note(row)).count() % rows.len().max(1)
}
