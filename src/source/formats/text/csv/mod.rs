//! CSV and TSV, as spreadsheets and pandas save them.

mod ambiguity;
mod cells;
mod dialect;
mod footer;
mod header;
mod layout;
mod lists;
mod plain;
mod rows;
mod scanner;
mod strings;
mod syntax;
mod types;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray, new_null_array};
use arrow_schema::{DataType, Field, Fields, SchemaRef};

use self::ambiguity::{AS_TEXT, Lines, Stray};
use self::cells::{Cells, convert, convert_year_first};
use self::dialect::Dialect;
use self::footer::without_last_rows;
use self::layout::CsvLayout;
use self::lists::{list_type, parse_lists};
use self::plain::Plain;
use self::rows::{Rows, line_breaks};
use self::scanner::CsvScanner;
use self::strings::{string_array, string_arrays};
pub(crate) use self::syntax::{is_null, unformatted_number};
use self::syntax::{is_value, trimmed};
use self::types::TypeResolver;
use super::blocks::{NOT_UTF8, Splitter, Text, TextBlock, not_utf8};
use super::file_line::{Example, FileLine};
use super::format::{Blocks, TextFormat};
use super::totals::Totals;
use crate::error::{Error, Result};
use crate::source::request::options::{Missing, OpenOptions};
use crate::source::request::text_options::{CsvOptions, escaped};
use crate::source::schema::normal::{ambiguous_text, missing_column, unreadable, with_read_error};
use crate::source::storage::listing::FoundFile;
use crate::spec::SpecType;

pub(super) struct Csv<'a> {
    pub csv: CsvOptions,
    pub options: &'a OpenOptions,
}

#[derive(Clone)]
struct ColumnStats {
    name: String,
    is_named: bool,
    cells: Cells,
    /// The first non-empty file that has the column, and the first that lacks it.
    first_file: usize,
    missing_from: Option<usize>,
    rows: u64,
    /// The line of a header that has this name twice.
    repeated: Option<FileLine>,
    /// Which interpretation applies, once the type is resolved.
    second_interpretation: bool,
    is_year_first: bool,
    has_decimal_comma: bool,
    /// The first cell that is not UTF-8.
    undecoded: Option<FileLine>,
}

#[derive(Clone, Default)]
pub(super) struct TypeStats {
    columns: Vec<ColumnStats>,
    rows: u64,
    first_file: usize,
    has_semicolons: bool,
    lines: Lines,
    /// The lines of the first and the last row of each file.
    ends: BTreeMap<usize, [u64; 2]>,
}

/// One column of a block: parsed if its cells are all plain values, and otherwise copied.
enum Column {
    Plain(Plain),
    Strings(StringArray),
}

/// The rows and columns of a block.
pub(super) struct Contents {
    rows: Rows,
    columns: Vec<Column>,
    /// For each column, whether a cell matched one of the user's null words and would otherwise be text.
    has_null_words: Vec<bool>,
}

fn column_names(layout: &CsvLayout) -> impl Iterator<Item = String> {
    let name = |(index, name): (usize, &String)| if name.is_empty() { format!("column_{index}") } else { name.clone() };
    layout.names.iter().enumerate().map(name)
}

impl TypeStats {
    fn indices(&self) -> HashMap<String, usize> {
        self.columns.iter().map(|column| column.name.clone()).zip(0..).collect()
    }
}

impl Csv<'_> {
    /// A column's field, and which of its two interpretations applies.
    fn resolve(
        &self,
        column: &ColumnStats,
        ends: &BTreeMap<usize, [u64; 2]>,
        resolver: &TypeResolver,
        files: &[&FoundFile],
    ) -> Result<(Field, bool)> {
        if let Some(file_line) = column.repeated {
            let hint = self.csv.suggest("no_header");
            let cause = format_args!(
                "two columns have this name; rename one, leave it out, or pass {hint} if the line is data"
            );
            return Err(file_line.error(files, cause));
        }
        if let Some(file) = column.missing_from.filter(|_| self.options.missing == Missing::Error) {
            return Err(missing_column(&files[column.first_file].name).in_file(&files[file].name));
        }
        let typed =
            |(data_type, second_interpretation)| (Field::new(&column.name, data_type, true), second_interpretation);
        let Cells { kinds, is_formatted, .. } = &column.cells;
        let spec = self.options.specs.of(std::slice::from_ref(&column.name));
        if let Some(FileLine { file, line }) = column.undecoded {
            let why = self.not_utf8(line).in_file(&files[file].name);
            let field = with_read_error(Field::new(&column.name, DataType::Null, true), &why);
            return if spec.is_some() { Err(why) } else { Ok((field, false)) };
        }
        let Some(spec) = spec else {
            if let Err(why) = resolver.check_pairs(&column.cells) {
                return Ok((ambiguous_text(&column.name, &why), false));
            }
            let stray = kinds.stray(files.len()).filter(|_| column.cells.not_address);
            return match (resolver.resolve(&column.cells), stray) {
                (Ok((DataType::Utf8, _)), Some(stray)) => {
                    Ok((ambiguous_text(&column.name, &self.unexpected_cell(&stray, stray.usual, ends, files)), false))
                }
                (Err(why), _) if *is_formatted => Ok((ambiguous_text(&column.name, &why), false)),
                (Err(why), _) => Ok((with_read_error(Field::new(&column.name, DataType::Null, true), &why), false)),
                (Ok(resolved), _) => Ok(typed(resolved)),
            };
        };
        if spec.ndim() == 0 && spec.element() == SpecType::Text {
            return Ok(typed((DataType::Utf8, false)));
        }
        match (resolver.resolve(&column.cells), list_type(spec), kinds.first_unusual()) {
            (resolved, Some(lists), _) if *is_formatted || matches!(resolved, Ok((DataType::Utf8, _))) => {
                Ok(typed((lists, false)))
            }
            (Ok((DataType::Utf8, _)), None, Some(stray)) if spec.dtype().is_some() => {
                Err(self.unexpected_cell(&stray, &spec.to_string(), ends, files))
            }
            (resolved, ..) => resolved.map(typed),
        }
    }

    fn not_utf8(&self, line: u64) -> Error {
        not_utf8(line, &self.csv.suggest("encoding=latin1"))
    }

    /// The error for a cell that is not of the `expected` kind.
    fn unexpected_cell(
        &self,
        stray: &Stray,
        expected: &str,
        ends: &BTreeMap<usize, [u64; 2]>,
        files: &[&FoundFile],
    ) -> Error {
        let Example { file_line, cell } = stray.example;
        let skip = |option: &str, given: Option<usize>| {
            format!(
                "if its row is not data, pass {}; ",
                self.csv.suggest(&format!("{option}={}", given.unwrap_or(0) + 1))
            )
        };
        let as_not_data = match ends.get(&file_line.file) {
            Some(&[first, _]) if first == file_line.line => skip("skip_under", self.csv.skip_under),
            Some(&[_, last]) if last == file_line.line => skip("skip_last", self.csv.skip_last),
            _ => String::new(),
        };
        let as_null = self.csv.suggest(&format!("null={}", escaped(cell)));
        let others = if stray.is_only_word { "" } else { ", with a null= for each such word" };
        let cause = format_args!(
            "expected {expected}, found '{cell}'; {as_not_data}if it is a missing value, pass {as_null}{others}; {AS_TEXT}"
        );
        file_line.error(files, cause)
    }
}

impl TextFormat for Csv<'_> {
    type Header = CsvLayout;
    type TypeStats = TypeStats;
    type Rows = Contents;

    fn open(&self, file: &FoundFile) -> Result<(CsvLayout, Blocks)> {
        let mut text = Text::open(&file.blob, self.csv.encoding, self.csv.suggest("encoding=latin1"))?;
        let dialect = Dialect::sniff(text.peek()?, &self.csv);
        let scanner = CsvScanner::new(dialect, text.peek()?, &self.csv);
        let mut blocks = Splitter::new(text, scanner).marking_bad_bytes();
        let first = blocks.next().transpose()?.unwrap_or_default();
        let layout = CsvLayout::find(&first, dialect, &self.csv, self.options.names.as_deref());
        let layout = match (layout, first.bad_line) {
            (Ok(layout), Some(line)) if layout.names.iter().any(|name| name.contains(NOT_UTF8)) => {
                return Err(self.not_utf8(line));
            }
            (Err(_), Some(line)) => return Err(self.not_utf8(line)),
            (layout, _) => layout?,
        };
        let blocks = Box::new([Ok(first)].into_iter().chain(blocks));
        Ok(match self.csv.skip_last.unwrap_or(0) {
            0 => (layout, blocks),
            count => (layout, without_last_rows(blocks, count, dialect.separator)),
        })
    }

    fn rows(&self, layout: &CsvLayout, block: &TextBlock, _: usize) -> Result<Contents> {
        let rows = layout.rows(block, &self.csv);
        // In another encoding, one byte of a character may look like a separator.
        let mut rows = rows.map_err(|error| block.bad_line.map_or(error, |line| self.not_utf8(line)))?;
        let mut has_null_words = vec![false; layout.names.len()];
        if self.csv.null_words().next().is_some() {
            rows.empty_cells(block, |index, cell| {
                let cell = trimmed(cell);
                let is_word = self.csv.null_words().any(|word| word == cell);
                if is_word && !is_null(cell) && !is_value(cell) {
                    has_null_words[index] = true;
                }
                is_word
            });
        }
        let plain = Plain::of_each_column(&rows, block, layout.names.len());
        let others: Vec<usize> = (0..plain.len()).filter(|&index| plain[index].is_none()).collect();
        let mut strings = string_arrays(&rows, block, &others, layout.is_padded()).into_iter().map(Column::Strings);
        let columns = plain.into_iter().filter_map(|plain| plain.map(Column::Plain).or_else(|| strings.next()));
        Ok(Contents { rows, columns: columns.collect(), has_null_words })
    }

    fn infer(&self, layout: &CsvLayout, block: &TextBlock, contents: &Contents, file: usize) -> Result<TypeStats> {
        let Contents { rows, columns, has_null_words } = contents;
        let mut lines = Lines::default();
        let mut previous = block.line_before.max(layout.line);
        lines.add_quoted_breaks(block, layout, file);
        if layout.names.len() == 1 {
            for row in rows.iter(block) {
                let file_line = FileLine { file, line: row.line };
                lines.add_lone_cell(&row.joined(), file_line, std::mem::replace(&mut previous, row.line));
            }
        }
        let all = columns.iter().enumerate().map(|(index, column)| {
            let cell = |number: usize| {
                let row = rows.row(block, number);
                (row.cell(index), FileLine { file, line: row.line })
            };
            let mut cells = match column {
                Column::Plain(plain) => Cells::of_plain(plain, cell),
                Column::Strings(strings) => Cells::of_strings(strings, |number| cell(number).1),
            };
            cells.is_formatted |= has_null_words[index];
            cells
        });
        let line = |number: usize| rows.row(block, number).line;
        let ends = rows.len().checked_sub(1).map(|last| (file, [line(0), line(last)])).into_iter().collect();
        let undecoded = |index: usize| {
            let row = block.bad_line.and_then(|_| rows.iter(block).find(|row| row.cell(index).contains(NOT_UTF8)))?;
            let after = row.cell(index).split(NOT_UTF8).skip(1).chain(row.iter().skip(index + 1));
            Some(FileLine { file, line: row.line - after.map(line_breaks).sum::<u64>() })
        };
        let row_count = rows.len() as u64;
        let mut columns = Vec::<ColumnStats>::new();
        let mut indices = HashMap::new();
        for (position, (name, cells)) in column_names(layout).zip(all).enumerate() {
            let index = *indices.entry(name.clone()).or_insert(columns.len());
            if let Some(earlier) = columns.get_mut(index) {
                earlier.repeated = Some(FileLine { file, line: layout.line });
                continue;
            }
            let is_named = !layout.names[position].is_empty() || !layout.has_header;
            columns.push(ColumnStats {
                name,
                is_named,
                cells,
                first_file: file,
                missing_from: None,
                rows: row_count,
                repeated: None,
                second_interpretation: false,
                is_year_first: false,
                has_decimal_comma: false,
                undecoded: undecoded(position),
            });
        }
        Ok(TypeStats {
            columns,
            rows: row_count,
            first_file: file,
            has_semicolons: layout.dialect.separator == b';',
            lines,
            ends,
        })
    }

    fn merge(&self, all: &mut TypeStats, later: TypeStats) {
        if all.rows == 0 && (later.rows > 0 || all.columns.is_empty()) {
            *all = later;
        } else if later.rows > 0 {
            let indices = all.indices();
            for column in later.columns {
                let Some(known) = indices.get(&column.name).map(|&index| &mut all.columns[index]) else {
                    all.columns.push(ColumnStats { missing_from: Some(all.first_file), ..column });
                    continue;
                };
                known.cells.merge(column.cells);
                known.undecoded = known.undecoded.or(column.undecoded);
                known.rows += column.rows;
                known.repeated = known.repeated.or(column.repeated);
            }
            all.rows += later.rows;
            all.lines.merge(later.lines);
            for (file, [first, last]) in later.ends {
                all.ends.entry(file).or_insert([first, last])[1] = last;
            }
            all.has_semicolons |= later.has_semicolons;
            for column in all.columns.iter_mut().filter(|column| column.rows < all.rows) {
                column.missing_from.get_or_insert(later.first_file);
            }
        }
    }

    fn fields(&self, stats: &mut TypeStats, files: &[&FoundFile]) -> Result<Fields> {
        stats.columns.retain(|column| column.is_named || column.cells.has_values);
        let all: Vec<&Cells> = stats.columns.iter().map(|column| &column.cells).collect();
        let resolver = TypeResolver::new(&all, &self.csv, stats.has_semicolons, files);
        let field = |column: &mut ColumnStats| {
            let resolved = self.resolve(column, &stats.ends, &resolver, files);
            column.second_interpretation = matches!(resolved, Ok((_, true)));
            column.is_year_first = matches!(resolver.is_year_first(&column.cells), Ok(true));
            column.has_decimal_comma = resolved.as_ref().is_ok_and(|(field, is_comma)| {
                field.data_type().is_numeric() && (*is_comma || resolver.inherits_decimal_comma(&column.cells))
            });
            resolved.map_or_else(|why| unreadable(&column.name, &why), |(field, _)| field)
        };
        Ok(stats.columns.iter_mut().map(field).collect())
    }

    fn choices(&self, stats: &TypeStats) -> Vec<bool> {
        stats
            .columns
            .iter()
            .flat_map(|column| [column.second_interpretation, column.is_year_first, column.cells.is_formatted])
            .collect()
    }

    fn decimal_commas(&self, stats: &TypeStats) -> Vec<String> {
        stats.columns.iter().filter(|column| column.has_decimal_comma).map(|column| column.name.clone()).collect()
    }

    fn totals(&self) -> Option<Totals> {
        Some(Totals::new(self.csv))
    }

    fn check(&self, stats: &TypeStats, files: &[&FoundFile]) -> Result<()> {
        stats.lines.check(files, &self.csv)
    }

    /// Saved states fingerprint text and formatted numbers as they appear in the file.
    fn as_written(
        &self,
        layout: &CsvLayout,
        block: &TextBlock,
        stats: &TypeStats,
        decoded: &RecordBatch,
    ) -> Result<Option<RecordBatch>> {
        let is_text_changed = layout.is_padded() != layout.has_padded_header || self.csv.null_words().next().is_some();
        let is_changed = |(column, array): (&ColumnStats, &ArrayRef)| match array.data_type() {
            DataType::Utf8 => is_text_changed,
            other => column.cells.is_formatted && !other.is_nested(),
        };
        let columns = || stats.columns.iter().zip(decoded.columns());
        if !columns().any(is_changed) {
            return Ok(None);
        }
        let rows = layout.rows(block, &self.csv)?;
        let indices: HashMap<String, usize> = column_names(layout).zip(0..).collect();
        let written = columns().map(|(column, array)| match indices.get(&column.name) {
            Some(&index) if is_changed((column, array)) => {
                (&column.name, Arc::new(string_array(&rows, block, index, layout.has_padded_header)) as _)
            }
            _ => (&column.name, array.clone()),
        });
        Ok(Some(RecordBatch::try_from_iter(written)?))
    }

    fn decode(
        &self,
        layout: &CsvLayout,
        block: &TextBlock,
        Contents { rows, columns, .. }: &Contents,
        stats: &TypeStats,
        schema: &SchemaRef,
    ) -> Result<RecordBatch> {
        if rows.len() == 0 {
            return Ok(RecordBatch::new_empty(schema.clone()));
        }
        let indices: HashMap<String, usize> = column_names(layout).zip(0..).collect();
        let as_fraction = self.csv.percent_as_fraction == Some(true);
        let cells = |index: usize| rows.column(block, index);
        let strings = |index: usize| match &columns[index] {
            Column::Strings(strings) => strings.clone(),
            Column::Plain(_) => string_array(rows, block, index, layout.is_padded()),
        };
        let array = |(column, field): (&ColumnStats, &Arc<Field>)| match (indices.get(&column.name), field.data_type())
        {
            (None, data_type) | (_, data_type @ DataType::Null) => Ok(new_null_array(data_type, rows.len())),
            (Some(&index), DataType::Utf8) => Ok(Arc::new(strings(index)) as _),
            (Some(&index), lists @ DataType::List(_)) => {
                let lines: Vec<u64> = rows.iter(block).map(|row| row.line).collect();
                let parsed = parse_lists(&strings(index), lists, &lines);
                parsed.map_err(|error| error.in_column(&column.name))
            }
            (Some(&index), data_type) if column.is_year_first => convert_year_first(cells(index), data_type),
            (Some(&index), data_type) => {
                let known = match &columns[index] {
                    Column::Plain(plain) => plain.to_array(data_type, column.second_interpretation),
                    Column::Strings(_) => None,
                };
                known.map_or_else(|| convert(cells(index), data_type, column.second_interpretation, as_fraction), Ok)
            }
        };
        let arrays = stats.columns.iter().zip(schema.fields()).map(array).collect::<Result<_>>()?;
        Ok(RecordBatch::try_new(schema.clone(), arrays)?)
    }
}
