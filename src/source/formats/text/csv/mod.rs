//! CSV and TSV, as spreadsheets and pandas save them.

mod cells;
mod dialect;
mod doubts;
mod footer;
mod header;
mod layout;
mod lists;
mod plain;
mod rows;
mod scanner;
mod spelling;
mod strings;
mod types;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray, new_null_array};
use arrow_schema::{DataType, Field, Fields, SchemaRef};

use self::cells::{Cells, convert, convert_year_first};
use self::dialect::Dialect;
use self::doubts::{AS_TEXT, Lines, Stray};
use self::footer::without_last_rows;
use self::layout::CsvLayout;
use self::lists::{list_type, parse_lists};
use self::plain::Plain;
use self::rows::{Rows, line_breaks};
use self::scanner::CsvScanner;
use self::spelling::{is_null, is_value, trimmed};
use self::strings::{string_array, string_arrays};
use self::types::Typing;
use super::blocks::{NOT_UTF8, Splitter, Text, TextBlock};
use super::file_line::{Example, FileLine};
use super::grammar::{Blocks, Grammar};
use super::totals::Totals;
use crate::error::{Error, Result, error};
use crate::source::request::options::{Missing, OpenOptions};
use crate::source::request::text_options::{CsvOptions, escaped};
use crate::source::schema::normal::{doubtful, doubtful_text, lacking, unreadable};
use crate::source::storage::listing::FoundFile;
use crate::spec::SpecType;

pub(super) struct Csv<'a> {
    pub csv: CsvOptions,
    pub options: &'a OpenOptions,
}

#[derive(Clone)]
struct ColumnSurvey {
    name: String,
    is_named: bool,
    cells: Cells,
    /// The first file with rows that has the column, and the first that lacks it.
    first_file: usize,
    lacking_file: Option<usize>,
    rows: u64,
    /// The header that has the name twice.
    repeated: Option<FileLine>,
    /// Which reading applies, once the type is settled.
    second_reading: bool,
    is_year_first: bool,
    /// The first cell that is not UTF-8.
    undecoded: Option<FileLine>,
}

#[derive(Clone, Default)]
pub(super) struct Survey {
    columns: Vec<ColumnSurvey>,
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
    /// For each column, whether one of the user's words for null took the place of text.
    has_null_words: Vec<bool>,
}

fn column_names(layout: &CsvLayout) -> impl Iterator<Item = String> {
    let name = |(place, name): (usize, &String)| if name.is_empty() { format!("column_{place}") } else { name.clone() };
    layout.names.iter().enumerate().map(name)
}

impl Survey {
    fn places(&self) -> HashMap<String, usize> {
        self.columns.iter().map(|column| column.name.clone()).zip(0..).collect()
    }
}

impl Csv<'_> {
    /// A column's field, and which of its two readings applies.
    fn settle(
        &self,
        column: &ColumnSurvey,
        ends: &BTreeMap<usize, [u64; 2]>,
        typing: &Typing,
        files: &[&FoundFile],
    ) -> Result<(Field, bool)> {
        if let Some(file_line) = column.repeated {
            let hint = self.csv.suggest("no_header");
            let cause = format_args!(
                "two columns have this name; rename one, leave it out, or pass {hint} if the line is data"
            );
            return Err(file_line.error(files, cause));
        }
        if let Some(file) = column.lacking_file.filter(|_| self.options.missing == Missing::Error) {
            return Err(lacking(&files[column.first_file].name).in_file(&files[file].name));
        }
        let typed = |(data_type, second_reading)| (Field::new(&column.name, data_type, true), second_reading);
        let Cells { kinds, is_formatted, .. } = &column.cells;
        let spec = self.options.specs.of(std::slice::from_ref(&column.name));
        if let Some(FileLine { file, line }) = column.undecoded {
            let why = self.not_utf8(line).in_file(&files[file].name);
            let field = doubtful(Field::new(&column.name, DataType::Null, true), &why);
            return if spec.is_some() { Err(why) } else { Ok((field, false)) };
        }
        let Some(spec) = spec else {
            if let Err(why) = typing.check_pairs(&column.cells) {
                return Ok((doubtful_text(&column.name, &why), false));
            }
            let stray = kinds.stray(files.len()).filter(|_| column.cells.not_address);
            return match (typing.settle(&column.cells), stray) {
                (Ok((DataType::Utf8, _)), Some(stray)) => {
                    Ok((doubtful_text(&column.name, &self.refusal(&stray, stray.usual, ends, files)), false))
                }
                (Err(why), _) if *is_formatted => Ok((doubtful_text(&column.name, &why), false)),
                (Err(why), _) => Ok((doubtful(Field::new(&column.name, DataType::Null, true), &why), false)),
                (Ok(settled), _) => Ok(typed(settled)),
            };
        };
        if spec.ndim() == 0 && spec.element() == SpecType::Text {
            return Ok(typed((DataType::Utf8, false)));
        }
        match (typing.settle(&column.cells), list_type(spec), kinds.first_unusual()) {
            (settled, Some(lists), _) if *is_formatted || matches!(settled, Ok((DataType::Utf8, _))) => {
                Ok(typed((lists, false)))
            }
            (Ok((DataType::Utf8, _)), None, Some(stray)) if spec.dtype().is_some() => {
                Err(self.refusal(&stray, &spec.to_string(), ends, files))
            }
            (settled, ..) => settled.map(typed),
        }
    }

    fn not_utf8(&self, line: u64) -> Error {
        error!(
            Value,
            "line {line} is not UTF-8 text; name its encoding, such as {}",
            self.csv.suggest("encoding=latin1")
        )
    }

    /// The error for a cell that is not among the `expected`.
    fn refusal(&self, stray: &Stray, expected: &str, ends: &BTreeMap<usize, [u64; 2]>, files: &[&FoundFile]) -> Error {
        let Example { file_line, cell } = stray.example;
        let skip = |option: &str, given: Option<usize>| {
            format!(
                "if its row is no data, pass {}; ",
                self.csv.suggest(&format!("{option}={}", given.unwrap_or(0) + 1))
            )
        };
        let as_no_data = match ends.get(&file_line.file) {
            Some(&[first, _]) if first == file_line.line => skip("skip_under", self.csv.skip_under),
            Some(&[_, last]) if last == file_line.line => skip("skip_last", self.csv.skip_last),
            _ => String::new(),
        };
        let as_null = self.csv.suggest(&format!("null={}", escaped(cell)));
        let others = if stray.is_only_word { "" } else { ", with a null= for each such word" };
        let cause = format_args!(
            "expected {expected}, found '{cell}'; {as_no_data}if it is a missing value, pass {as_null}{others}; {AS_TEXT}"
        );
        file_line.error(files, cause)
    }
}

impl Grammar for Csv<'_> {
    type Header = CsvLayout;
    type Survey = Survey;
    type Rows = Contents;

    fn open(&self, file: &FoundFile) -> Result<(CsvLayout, Blocks)> {
        let mut text = Text::open(&file.blob, self.csv.encoding, self.csv.suggest("encoding=latin1"))?;
        let dialect = Dialect::sniff(text.start()?, &self.csv);
        let scanner = CsvScanner::new(dialect, text.start()?, &self.csv);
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
        // In another encoding, a part of a character may look like a separator.
        let mut rows = rows.map_err(|error| block.bad_line.map_or(error, |line| self.not_utf8(line)))?;
        let mut has_null_words = vec![false; layout.names.len()];
        if self.csv.null_words().next().is_some() {
            rows.empty_cells(block, |place, cell| {
                let cell = trimmed(cell);
                let is_word = self.csv.null_words().any(|word| word == cell);
                if is_word && !is_null(cell) && !is_value(cell) {
                    has_null_words[place] = true;
                }
                is_word
            });
        }
        let plain = Plain::of_each_column(&rows, block, layout.names.len());
        let others: Vec<usize> = (0..plain.len()).filter(|&place| plain[place].is_none()).collect();
        let mut strings = string_arrays(&rows, block, &others, layout.is_padded()).into_iter().map(Column::Strings);
        let columns = plain.into_iter().filter_map(|plain| plain.map(Column::Plain).or_else(|| strings.next()));
        Ok(Contents { rows, columns: columns.collect(), has_null_words })
    }

    fn survey(&self, layout: &CsvLayout, block: &TextBlock, contents: &Contents, file: usize) -> Result<Survey> {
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
        let all = columns.iter().enumerate().map(|(place, column)| {
            let cell = |number: usize| {
                let row = rows.row(block, number);
                (row.cell(place), FileLine { file, line: row.line })
            };
            let mut cells = match column {
                Column::Plain(plain) => Cells::of_plain(plain, cell),
                Column::Strings(strings) => Cells::of_strings(strings, |number| cell(number).1),
            };
            cells.is_formatted |= has_null_words[place];
            cells
        });
        let line = |number: usize| rows.row(block, number).line;
        let ends = rows.len().checked_sub(1).map(|last| (file, [line(0), line(last)])).into_iter().collect();
        let undecoded = |place: usize| {
            let row = block
                .bad_line
                .and_then(|_| contents.rows.iter(block).find(|row| row.cell(place).contains(NOT_UTF8)))?;
            let after = row.cell(place).split(NOT_UTF8).skip(1).chain(row.iter().skip(place + 1));
            Some(FileLine { file, line: row.line - after.map(line_breaks).sum::<u64>() })
        };
        let (all, rows): (Vec<Cells>, _) = (all.collect(), rows.len() as u64);
        let mut columns = Vec::<ColumnSurvey>::new();
        let mut places = HashMap::new();
        for (((name, cells), given), in_row) in column_names(layout).zip(all).zip(&layout.names).zip(0..) {
            let place = *places.entry(name.clone()).or_insert(columns.len());
            if let Some(earlier) = columns.get_mut(place) {
                earlier.repeated = Some(FileLine { file, line: layout.line });
                continue;
            }
            let is_named = !given.is_empty() || !layout.has_header;
            columns.push(ColumnSurvey {
                name,
                is_named,
                cells,
                first_file: file,
                lacking_file: None,
                rows,
                repeated: None,
                second_reading: false,
                is_year_first: false,
                undecoded: undecoded(in_row),
            });
        }
        Ok(Survey { columns, rows, first_file: file, has_semicolons: layout.dialect.separator == b';', lines, ends })
    }

    fn merge(&self, all: &mut Survey, later: Survey) {
        if all.rows == 0 && (later.rows > 0 || all.columns.is_empty()) {
            *all = later;
        } else if later.rows > 0 {
            let places = all.places();
            for column in later.columns {
                let Some(known) = places.get(&column.name).map(|&place| &mut all.columns[place]) else {
                    all.columns.push(ColumnSurvey { lacking_file: Some(all.first_file), ..column });
                    continue;
                };
                known.cells.merge(column.cells);
                known.undecoded = known.undecoded.or(column.undecoded);
                (known.rows, known.repeated) = (known.rows + column.rows, known.repeated.or(column.repeated));
            }
            all.rows += later.rows;
            all.lines.merge(later.lines);
            for (file, [first, last]) in later.ends {
                all.ends.entry(file).or_insert([first, last])[1] = last;
            }
            all.has_semicolons |= later.has_semicolons;
            for column in all.columns.iter_mut().filter(|column| column.rows < all.rows) {
                column.lacking_file.get_or_insert(later.first_file);
            }
        }
    }

    fn fields(&self, survey: &mut Survey, files: &[&FoundFile]) -> Result<Fields> {
        survey.columns.retain(|column| column.is_named || column.cells.has_values);
        let all: Vec<&Cells> = survey.columns.iter().map(|column| &column.cells).collect();
        let typing = Typing::new(&all, &self.csv, survey.has_semicolons, files);
        let field = |column: &mut ColumnSurvey| {
            let settled = self.settle(column, &survey.ends, &typing, files);
            column.second_reading = matches!(settled, Ok((_, true)));
            column.is_year_first = matches!(typing.is_year_first(&column.cells), Ok(true));
            settled.map_or_else(|why| unreadable(&column.name, &why), |(field, _)| field)
        };
        Ok(survey.columns.iter_mut().map(field).collect())
    }

    fn readings(&self, survey: &Survey) -> Vec<bool> {
        survey
            .columns
            .iter()
            .flat_map(|column| [column.second_reading, column.is_year_first, column.cells.is_formatted])
            .collect()
    }

    fn totals(&self) -> Option<Totals> {
        Some(Totals::new(self.csv))
    }

    fn check(&self, survey: &Survey, files: &[&FoundFile]) -> Result<()> {
        survey.lines.check(files, &self.csv)
    }

    /// Saved states hold the fingerprint of text and of formatted numbers as they stand in the file.
    fn as_written(
        &self,
        layout: &CsvLayout,
        block: &TextBlock,
        survey: &Survey,
        decoded: &RecordBatch,
    ) -> Result<Option<RecordBatch>> {
        let is_text_changed = layout.is_padded() != layout.has_padded_header || self.csv.null_words().next().is_some();
        let is_changed = |(column, array): (&ColumnSurvey, &ArrayRef)| match array.data_type() {
            DataType::Utf8 => is_text_changed,
            other => column.cells.is_formatted && !other.is_nested(),
        };
        let columns = || survey.columns.iter().zip(decoded.columns());
        if !columns().any(is_changed) {
            return Ok(None);
        }
        let rows = layout.rows(block, &self.csv)?;
        let places: HashMap<String, usize> = column_names(layout).zip(0..).collect();
        let written = columns().map(|(column, array)| match places.get(&column.name) {
            Some(&place) if is_changed((column, array)) => {
                (&column.name, Arc::new(string_array(&rows, block, place, layout.has_padded_header)) as _)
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
        survey: &Survey,
        schema: &SchemaRef,
    ) -> Result<RecordBatch> {
        if rows.len() == 0 {
            return Ok(RecordBatch::new_empty(schema.clone()));
        }
        let places: HashMap<String, usize> = column_names(layout).zip(0..).collect();
        let as_fraction = self.csv.percent_as_fraction == Some(true);
        let cells = |place: usize| rows.column(block, place);
        let strings = |place: usize| match &columns[place] {
            Column::Strings(strings) => strings.clone(),
            Column::Plain(_) => string_array(rows, block, place, layout.is_padded()),
        };
        let array = |(column, field): (&ColumnSurvey, &Arc<Field>)| match (places.get(&column.name), field.data_type())
        {
            (None, data_type) | (_, data_type @ DataType::Null) => Ok(new_null_array(data_type, rows.len())),
            (Some(&place), DataType::Utf8) => Ok(Arc::new(strings(place)) as _),
            (Some(&place), lists @ DataType::List(_)) => {
                let lines: Vec<u64> = rows.iter(block).map(|row| row.line).collect();
                let parsed = parse_lists(&strings(place), lists, &lines);
                parsed.map_err(|error| error.in_column(&column.name))
            }
            (Some(&place), data_type) if column.is_year_first => convert_year_first(cells(place), data_type),
            (Some(&place), data_type) => {
                let known = match &columns[place] {
                    Column::Plain(plain) => plain.to_array(data_type, column.second_reading),
                    Column::Strings(_) => None,
                };
                known.map_or_else(|| convert(cells(place), data_type, column.second_reading, as_fraction), Ok)
            }
        };
        let arrays = survey.columns.iter().zip(schema.fields()).map(array).collect::<Result<_>>()?;
        Ok(RecordBatch::try_new(schema.clone(), arrays)?)
    }
}
