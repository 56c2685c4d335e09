//! CSV and TSV, as spreadsheets and pandas save them.

mod cells;
mod layout;
mod scanner;
mod types;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::StringBuilder;
use arrow_array::{ArrayRef, NullArray, RecordBatch};
use arrow_schema::{DataType, Field, Fields, SchemaRef};

use self::cells::{Cells, convert};
use self::layout::{Dialect, Layout};
use self::scanner::CsvScanner;
use self::types::Typing;
use super::blocks::{Block, Splitter, Text};
use super::{Blocks, Grammar, Spot};
use crate::error::{Result, error};
use crate::source::find::Found;
use crate::source::format::CsvOptions;
use crate::source::schema::unreadable;

const SNIFFED_BYTES: u64 = 64 << 10;

pub(super) struct Csv(pub CsvOptions);

struct Column {
    name: String,
    is_named: bool,
    cells: Cells,
    /// The first file with rows that has the column, and the first that lacks it.
    first_file: usize,
    lacking_file: Option<usize>,
    rows: u64,
    /// The header that has the name twice.
    repeated: Option<Spot>,
    /// Which reading applies, once the type is settled.
    second_reading: bool,
}

#[derive(Default)]
pub(super) struct Survey {
    columns: Vec<Column>,
    rows: u64,
    first_file: usize,
    has_semicolons: bool,
}

fn column_names(layout: &Layout) -> impl Iterator<Item = String> {
    let name = |(place, name): (usize, &String)| if name.is_empty() { format!("column_{place}") } else { name.clone() };
    layout.names.iter().enumerate().map(name)
}

impl Survey {
    fn places(&self) -> HashMap<String, usize> {
        self.columns.iter().map(|column| column.name.clone()).zip(0..).collect()
    }
}

impl Grammar for Csv {
    type Header = Layout;
    type Survey = Survey;

    fn open(&self, file: &Found) -> Result<(Layout, Blocks)> {
        let dialect = Dialect::sniff(&Text::open(&file.blob)?.start(SNIFFED_BYTES)?, &self.0);
        let mut blocks = Splitter::new(Text::open(&file.blob)?, CsvScanner::new(dialect));
        let first = blocks.next().transpose()?.unwrap_or_default();
        Ok((Layout::find(&first, dialect, &self.0)?, Box::new([Ok(first)].into_iter().chain(blocks))))
    }

    fn survey(&self, layout: &Layout, block: &Block, file: usize) -> Result<Survey> {
        let (mut all, mut rows) = (vec![Cells::default(); layout.names.len()], 0);
        layout.each_row(block, &mut |row, line| {
            all.iter_mut().zip(row).for_each(|(cells, cell)| cells.add(cell, Spot { file, line }));
            rows += 1;
        })?;
        let (mut columns, mut places) = (Vec::<Column>::new(), HashMap::new());
        for ((name, cells), given) in column_names(layout).zip(all).zip(&layout.names) {
            let place = *places.entry(name.clone()).or_insert(columns.len());
            if let Some(earlier) = columns.get_mut(place) {
                earlier.repeated = Some(Spot { file, line: layout.line });
                continue;
            }
            let (is_named, first_file) = (!given.is_empty() || self.0.no_header, file);
            let (lacking_file, repeated, second_reading) = (None, None, false);
            columns.push(Column { name, is_named, cells, first_file, lacking_file, rows, repeated, second_reading });
        }
        Ok(Survey { columns, rows, first_file: file, has_semicolons: layout.dialect.separator == b';' })
    }

    fn merge(&self, all: &mut Survey, later: Survey) {
        if all.rows == 0 && (later.rows > 0 || all.columns.is_empty()) {
            *all = later;
        } else if later.rows > 0 {
            let places = all.places();
            for column in later.columns {
                let Some(known) = places.get(&column.name).map(|&place| &mut all.columns[place]) else {
                    all.columns.push(Column { lacking_file: Some(all.first_file), ..column });
                    continue;
                };
                known.cells.merge(column.cells);
                (known.rows, known.repeated) = (known.rows + column.rows, known.repeated.or(column.repeated));
            }
            all.rows += later.rows;
            all.has_semicolons |= later.has_semicolons;
            for column in all.columns.iter_mut().filter(|column| column.rows < all.rows) {
                column.lacking_file.get_or_insert(later.first_file);
            }
        }
    }

    fn fields(&self, survey: &mut Survey, files: &[&Found]) -> Result<Fields> {
        survey.columns.retain(|column| column.is_named || column.cells.has_values);
        let all: Vec<&Cells> = survey.columns.iter().map(|column| &column.cells).collect();
        let typing = Typing::new(&all, &self.0, survey.has_semicolons, files);
        let field = |column: &mut Column| {
            let settled = match (column.repeated, column.lacking_file) {
                (Some(spot), _) => Err(spot.error(files, "two columns have this name; rename one, or leave it out")),
                (_, Some(lacking)) => {
                    let has = &files[column.first_file].name;
                    let error = error!(Value, "it lacks this column, which {has} has; leave it out with columns=");
                    Err(error.in_file(&files[lacking].name))
                }
                _ => typing.settle(&column.cells),
            };
            column.second_reading = matches!(settled, Ok((_, true)));
            settled
                .map_or_else(|why| unreadable(&column.name, &why), |(found, _)| Field::new(&column.name, found, true))
        };
        Ok(survey.columns.iter_mut().map(field).collect())
    }

    fn decode(&self, layout: &Layout, block: &Block, survey: &Survey, schema: &SchemaRef) -> Result<RecordBatch> {
        let mut texts: Vec<_> =
            layout.names.iter().map(|_| StringBuilder::with_capacity(block.ends.len(), 0)).collect();
        let mut rows = 0;
        layout.each_row(block, &mut |row, _| {
            for (text, cell) in texts.iter_mut().zip(row.iter().chain(std::iter::repeat(""))) {
                let cell = if layout.is_padded { cell.trim() } else { cell };
                text.append_option(Some(cell).filter(|cell| !cell.is_empty()));
            }
            rows += 1;
        })?;
        if rows == 0 {
            return Ok(RecordBatch::new_empty(schema.clone()));
        }
        let mut texts: HashMap<String, StringBuilder> = column_names(layout).zip(texts).collect();
        let array = |(column, field): (&Column, &Arc<Field>)| match (texts.remove(&column.name), field.data_type()) {
            (None, _) | (_, DataType::Null) => Ok(Arc::new(NullArray::new(rows)) as ArrayRef),
            (Some(mut text), data_type) => convert(&text.finish(), data_type, column.second_reading),
        };
        let arrays = survey.columns.iter().zip(schema.fields()).map(array).collect::<Result<_>>()?;
        Ok(RecordBatch::try_new(schema.clone(), arrays)?)
    }
}
