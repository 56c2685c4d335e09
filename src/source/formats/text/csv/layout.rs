//! Finds a file's separator and its header.

use super::dialect::{Dialect, SAMPLE_ROWS};
use super::rows::{Row, Rows};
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
    pub(super) is_padded: bool,
}

/// The cells up to the last that is not empty.
fn extent(row: Row) -> usize {
    row.len() - row.iter().rev().take_while(|cell| trimmed(cell).is_empty()).count()
}

impl CsvLayout {
    pub(super) fn find(first: &TextBlock, dialect: Dialect, options: &CsvOptions) -> Result<Self> {
        if !dialect.separator.is_ascii() {
            bail!(Value, "the separator must be an ASCII character");
        }
        let (all, skip) = (Rows::split(first, dialect), options.skip.unwrap_or(0));
        let sample = SAMPLE_ROWS.saturating_add(skip).saturating_add(options.skip_under.unwrap_or(0));
        let rows: Vec<Row> = all.iter(first).filter(|&row| extent(row) > 0).take(sample).collect();
        let title_rows = options.skip.unwrap_or_else(|| if options.no_header { 0 } else { title_rows(&rows) });
        let Some(header @ Row { line, .. }) = rows.get(title_rows) else {
            if !rows.is_empty() {
                bail!(Value, "format skips {skip} rows, but only {} are at the start of the file", rows.len());
            }
            return Ok(Self { dialect, names: Vec::new(), line: 0, is_padded: false });
        };
        if options.no_header {
            return Ok(Self { dialect, names: vec![String::new(); header.len()], line: line - 1, is_padded: false });
        }
        let names: Vec<String> = header.iter().map(|name| name.trim().to_owned()).collect();
        let filled = || names.iter().filter(|name| !name.is_empty());
        let is_numbered = filled().enumerate().all(|(number, name)| *name == number.to_string());
        if options.skip.is_none() && !is_numbered && filled().all(|name| is_value(name)) {
            bail!(
                Value,
                "line {line}: expected a header, found only numbers or dates; pass format='csv:no_header' if it is data, \
                 'csv:skip={title_rows}' if it is the header, or 'csv:separator=;' for one column with decimal commas"
            );
        }
        if options.skip.is_none() && !is_numbered && dialect.is_doubled && is_value(&names[0]) {
            bail!(
                Value,
                "line {line}: expected a header, found the id {}; pass format='csv:no_header' if it is data, or \
                 'csv:skip={title_rows}' if it is the header",
                names[0]
            );
        }
        let is_padded = header.len() > 1 && header.iter().skip(1).all(|name| name.starts_with(' '));
        let Some(Row { line, .. }) = rows.get(title_rows.saturating_add(options.skip_under.unwrap_or(0))) else {
            bail!(
                Value,
                "format skips {} rows under the header, but the file has fewer",
                options.skip_under.unwrap_or(0)
            );
        };
        Ok(Self { dialect, names, line: *line, is_padded })
    }

    /// The rows of data, each of which has a cell for each name.
    pub(super) fn rows(&self, block: &TextBlock) -> Result<Rows> {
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
                    "line {line}: expected {} cells separated by '{}' as on line {}, found {}; if the header or the \
                     separator is mistaken, pass one such as format='csv:skip=2,separator=;', or 'csv:skip_last=1' for a note at the end",
                    self.names.len(),
                    char::from(self.dialect.separator).to_string().repeat(self.dialect.separator_len()),
                    self.line.max(1),
                    row.len()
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
        Ok(rows)
    }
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
    rows[..narrow].iter().take_while(|&&row| extent(row) == 1 || is_note(row)).count() % rows.len().max(1)
}
