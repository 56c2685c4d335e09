//! CSV and TSV, as spreadsheets and pandas save them.

mod cells;
mod dialect;
mod doubts;
mod footer;
mod layout;
mod lists;
mod plain;
mod rows;
mod scanner;
mod spelling;
mod types;

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{RecordBatch, new_null_array};
use arrow_schema::{DataType, Field, Fields, SchemaRef};

use self::cells::{Cells, convert, text_array};
use self::dialect::Dialect;
use self::doubts::{Lines, stray_warning};
use self::footer::without_last_rows;
use self::layout::CsvLayout;
use self::lists::{list_type, parse_lists};
use self::plain::Plain;
use self::rows::Rows;
use self::scanner::CsvScanner;
use self::types::Typing;
use super::blocks::{Splitter, Text, TextBlock};
use super::file_line::FileLine;
use super::grammar::{Blocks, Grammar};
use super::totals::{Totals, is_total_label};
use crate::error::Result;
use crate::source::request::options::{Missing, OpenOptions};
use crate::source::request::text_options::CsvOptions;
use crate::source::schema::normal::{lacking, unreadable};
use crate::source::storage::listing::Found;
use crate::spec::SpecType;
use crate::warning::Warning;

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
}

#[derive(Clone, Default)]
pub(super) struct Survey {
    columns: Vec<ColumnSurvey>,
    rows: u64,
    first_file: usize,
    has_semicolons: bool,
    lines: Lines,
}

/// The rows of a block, and the values of those of its columns that are plain.
pub(super) struct Contents {
    rows: Rows,
    plain: Vec<Option<Plain>>,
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
    /// The type of a column, and which of its two readings applies.
    fn settle(&self, column: &ColumnSurvey, typing: &Typing, files: &[&Found]) -> Result<(DataType, bool)> {
        if let Some(file_line) = column.repeated {
            return Err(file_line.error(files, "two columns have this name; rename one, or leave it out"));
        }
        if let Some(file) = column.lacking_file.filter(|_| self.options.missing == Missing::Error) {
            return Err(lacking(&files[column.first_file].name).in_file(&files[file].name));
        }
        let Some(spec) = self.options.specs.of(std::slice::from_ref(&column.name)) else {
            return typing.settle(&column.cells);
        };
        if spec.ndim() == 0 && spec.element() == SpecType::Text {
            return Ok((DataType::Utf8, false));
        }
        match (typing.settle(&column.cells)?, list_type(spec), column.cells.kinds.stray(files.len())) {
            ((DataType::Utf8, _), Some(lists), _) => Ok((lists, false)),
            ((DataType::Utf8, _), None, Some(stray)) => Err(stray
                .example
                .file_line
                .error(files, format_args!("expected {spec}, found '{}'", stray.example.cell))),
            (found, ..) => Ok(found),
        }
    }
}

impl Grammar for Csv<'_> {
    type Header = CsvLayout;
    type Survey = Survey;
    type Rows = Contents;

    fn open(&self, file: &Found) -> Result<(CsvLayout, Blocks)> {
        let mut text = Text::open(&file.blob)?;
        let dialect = Dialect::sniff(text.start()?, &self.csv);
        let mut blocks = Splitter::new(text, CsvScanner::new(dialect));
        let first = blocks.next().transpose()?.unwrap_or_default();
        let layout = CsvLayout::find(&first, dialect, &self.csv)?;
        let blocks = Box::new([Ok(first)].into_iter().chain(blocks));
        Ok(match self.csv.skip_last.unwrap_or(0) {
            0 => (layout, blocks),
            count => (layout, without_last_rows(blocks, count, dialect.separator)),
        })
    }

    fn rows(&self, layout: &CsvLayout, block: &TextBlock) -> Result<Contents> {
        let rows = layout.rows(block)?;
        let plain = (0..layout.names.len()).map(|place| Plain::of(rows.column(block, place))).collect();
        Ok(Contents { rows, plain })
    }

    fn survey(&self, layout: &CsvLayout, block: &TextBlock, contents: &Contents, file: usize) -> Result<Survey> {
        let Contents { rows, plain } = contents;
        let (mut lines, mut previous) = (Lines::default(), block.line_before.max(layout.line));
        lines.add_quoted_breaks(block, layout, file);
        if layout.names.len() == 1 {
            for row in rows.iter(block) {
                let file_line = FileLine { file, line: row.line };
                lines.add_lone_cell(&row.joined(), file_line, std::mem::replace(&mut previous, row.line));
            }
        }
        let all = plain.iter().enumerate().map(|(place, plain)| {
            let cell = |number: usize| {
                let row = rows.row(block, number);
                (row.cell(place), FileLine { file, line: row.line })
            };
            plain.as_ref().map_or_else(|| Cells::of((0..rows.len()).map(cell)), |plain| Cells::of_plain(plain, cell))
        });
        let (all, rows): (Vec<Cells>, _) = (all.collect(), rows.len() as u64);
        let (mut columns, mut places) = (Vec::<ColumnSurvey>::new(), HashMap::new());
        for ((name, cells), given) in column_names(layout).zip(all).zip(&layout.names) {
            let place = *places.entry(name.clone()).or_insert(columns.len());
            if let Some(earlier) = columns.get_mut(place) {
                earlier.repeated = Some(FileLine { file, line: layout.line });
                continue;
            }
            let (is_named, first_file) = (!given.is_empty() || self.csv.no_header, file);
            let (lacking_file, repeated, second_reading) = (None, None, false);
            columns.push(ColumnSurvey {
                name,
                is_named,
                cells,
                first_file,
                lacking_file,
                rows,
                repeated,
                second_reading,
            });
        }
        Ok(Survey { columns, rows, first_file: file, has_semicolons: layout.dialect.separator == b';', lines })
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
                (known.rows, known.repeated) = (known.rows + column.rows, known.repeated.or(column.repeated));
            }
            all.rows += later.rows;
            all.lines.merge(later.lines);
            all.has_semicolons |= later.has_semicolons;
            for column in all.columns.iter_mut().filter(|column| column.rows < all.rows) {
                column.lacking_file.get_or_insert(later.first_file);
            }
        }
    }

    fn fields(&self, survey: &mut Survey, files: &[&Found]) -> Result<Fields> {
        survey.columns.retain(|column| column.is_named || column.cells.has_values);
        let all: Vec<&Cells> = survey.columns.iter().map(|column| &column.cells).collect();
        let typing = Typing::new(&all, &self.csv, survey.has_semicolons, files);
        let field = |column: &mut ColumnSurvey| {
            let settled = self.settle(column, &typing, files);
            column.second_reading = matches!(settled, Ok((_, true)));
            settled
                .map_or_else(|why| unreadable(&column.name, &why), |(found, _)| Field::new(&column.name, found, true))
        };
        Ok(survey.columns.iter_mut().map(field).collect())
    }

    fn readings(&self, survey: &Survey) -> Vec<bool> {
        survey.columns.iter().map(|column| column.second_reading).collect()
    }

    fn totals(&self) -> Option<Totals> {
        Some(Totals::default())
    }

    fn warnings(&self, survey: &Survey, files: &[&Found], total: Option<Warning>) -> Vec<Warning> {
        let undeclared =
            survey.columns.iter().filter(|it| self.options.specs.of(std::slice::from_ref(&it.name)).is_none());
        let strays = undeclared.filter_map(|it| Some((it.name.as_str(), it.cells.kinds.stray(files.len())?)));
        let mut strays: Vec<_> =
            strays.filter(|(_, it)| total.is_none() || !is_total_label(&it.example.cell)).collect();
        strays.sort_by_key(|(_, stray)| stray.example.file_line);
        let by_line = strays.chunk_by(|(_, a), (_, b)| a.example.file_line == b.example.file_line);
        let strays = by_line.filter_map(|columns| stray_warning(columns, files));
        survey.lines.warnings(files).chain(strays).chain(total).collect()
    }

    fn decode(
        &self,
        layout: &CsvLayout,
        block: &TextBlock,
        Contents { rows, plain }: &Contents,
        survey: &Survey,
        schema: &SchemaRef,
    ) -> Result<RecordBatch> {
        if rows.len() == 0 {
            return Ok(RecordBatch::new_empty(schema.clone()));
        }
        let places: HashMap<String, usize> = column_names(layout).zip(0..).collect();
        let cells = |place: usize| rows.column(block, place);
        let array = |(column, field): (&ColumnSurvey, &Arc<Field>)| match (places.get(&column.name), field.data_type())
        {
            (None, data_type) | (_, data_type @ DataType::Null) => Ok(new_null_array(data_type, rows.len())),
            (Some(&place), DataType::Utf8) => Ok(Arc::new(text_array(cells(place), layout.is_padded)) as _),
            (Some(&place), lists @ DataType::List(_)) => {
                let lines: Vec<u64> = rows.iter(block).map(|row| row.line).collect();
                let parsed = parse_lists(&text_array(cells(place), layout.is_padded), lists, &lines);
                parsed.map_err(|error| error.in_column(&column.name))
            }
            (Some(&place), data_type) => {
                let known = plain[place].as_ref().and_then(|plain| plain.to_array(data_type, column.second_reading));
                known.map_or_else(|| convert(cells(place), data_type, column.second_reading), Ok)
            }
        };
        let arrays = survey.columns.iter().zip(schema.fields()).map(array).collect::<Result<_>>()?;
        Ok(RecordBatch::try_new(schema.clone(), arrays)?)
    }
}
