//! Lines that may be rows but are not read as rows: empty lines, and lines that a stray quote swallows.

use crate::error::Result;
use crate::source::formats::text::blocks::TextBlock;
use crate::source::formats::text::csv::layout::CsvLayout;
use crate::source::formats::text::csv::rows::line_breaks;
use crate::source::formats::text::csv::syntax::is_value;
use crate::source::formats::text::file_line::FileLine;
use crate::source::request::text_options::CsvOptions;
use crate::source::storage::listing::FoundFile;

#[derive(Clone, Default)]
pub struct Lines {
    /// In files of one column: the first empty line before a row.
    empty: Option<FileLine>,
    /// Whether a row directly follows the previous one, which never happens in text with doubled line breaks.
    has_adjacent_rows: bool,
    /// Whether a null is written as `""`, in which case an empty line is not a null.
    has_quoted_nulls: bool,
    /// The first multi-line row whose lines would each be a whole row.
    swallowing: Option<FileLine>,
    /// Whether another kind of multi-line row exists, which shows that the quotes are intended.
    has_multiline_cells: bool,
}

impl Lines {
    /// Records the `cell` of a one-column row that ends at `file_line`. The row before it ended on line `previous`.
    pub fn add_lone_cell(&mut self, cell: &str, file_line: FileLine, previous: u64) {
        self.has_quoted_nulls |= cell.is_empty();
        if file_line.line > previous + line_breaks(cell) + 1 {
            self.empty.get_or_insert(FileLine { line: previous + 1, ..file_line });
        } else {
            self.has_adjacent_rows = true;
        }
    }

    pub fn add_quoted_breaks(&mut self, block: &TextBlock, layout: &CsvLayout, file: usize) {
        let mut previous = block.line_before;
        for (record, last_line) in block.records() {
            let has_one_line = last_line <= std::mem::replace(&mut previous, last_line) + 1;
            if self.has_multiline_cells || has_one_line || last_line <= layout.line {
                continue;
            }
            let lines: Vec<&str> = record.trim_matches(['\r', '\n']).lines().collect();
            if lines.len() > 1 && are_rows(&lines, layout) {
                self.swallowing.get_or_insert(FileLine { file, line: last_line + 1 - lines.len() as u64 });
            } else if lines.len() > 1 {
                self.has_multiline_cells = true;
            }
        }
    }

    pub fn merge(&mut self, later: Self) {
        self.empty = self.empty.or(later.empty);
        self.swallowing = self.swallowing.or(later.swallowing);
        self.has_adjacent_rows |= later.has_adjacent_rows;
        self.has_quoted_nulls |= later.has_quoted_nulls;
        self.has_multiline_cells |= later.has_multiline_cells;
    }

    pub fn check(&self, files: &[&FoundFile], options: &CsvOptions) -> Result<()> {
        let is_ambiguous = self.has_adjacent_rows && !self.has_quoted_nulls && options.empty_lines_as_null.is_none();
        if let Some(file_line) = self.empty.filter(|_| is_ambiguous) {
            let [null, skip] = ["empty_lines=null", "empty_lines=skip"].map(|option| options.suggest(option));
            let cause =
                format_args!("an empty line in one column may or may not be a missing value; pass {null} or {skip}");
            return Err(file_line.error(files, cause));
        }
        if let Some(file_line) = self.swallowing.filter(|_| !self.has_multiline_cells && options.quotes.is_none()) {
            let [plain, meant] = ["no_quotes", "quotes"].map(|option| options.suggest(option));
            let cause = format_args!(
                "a quote joins lines that would each be a whole row; pass {plain} if quotes are plain text in this \
                 file, or {meant} if the lines are one cell"
            );
            return Err(file_line.error(files, cause));
        }
        Ok(())
    }
}

fn are_rows(lines: &[&str], layout: &CsvLayout) -> bool {
    let separator = char::from(layout.dialect.separator);
    let width = layout.names.len();
    let split = lines.iter().filter(|line| !line.is_empty()).map(|line| line.split(separator).collect::<Vec<_>>());
    let rows: Vec<Vec<&str>> = split.take_while(|cells| cells.len() == width).collect();
    let is_of_values = |column: usize| rows.iter().all(|cells| is_value(cells[column].trim()));
    // Prose has commas too, so a comma-separated line counts as a row only if a column has numbers or dates.
    width > 1
        && rows.len() == lines.iter().filter(|line| !line.is_empty()).count()
        && (matches!(separator, '\t' | '|') || (0..width).any(is_of_values))
}
