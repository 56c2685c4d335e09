//! JSON Lines, objects one after another, or one array of objects.

mod column;
mod scanner;
mod shape;

use arrow::array::AsArray;
use arrow_array::RecordBatch;
use arrow_schema::{DataType, Fields, SchemaRef};
use jiter::{Jiter, JiterError, Peek};

use self::column::Column;
use self::scanner::JsonScanner;
use self::shape::Shape;
use super::blocks::{Block, Splitter, Text};
use super::{Blocks, Grammar, Spot};
use crate::error::{Result, error};
use crate::source::find::Found;

pub(super) struct Json;

type Parsed<T = ()> = std::result::Result<T, JiterError>;

/// Calls `parse` at the start of each object, with its first line.
fn each_object(block: &Block, parse: &mut dyn FnMut(&mut Jiter, u64) -> Parsed) -> Result<()> {
    for (record, last_line) in block.records() {
        // The scanner lets only spaces, commas and the brackets of an array come between objects.
        let Some(object) = record.find('{').map(|start| &record.as_bytes()[start..]) else { continue };
        let line_at = |index: usize| last_line - object[index..].iter().filter(|&&byte| byte == b'\n').count() as u64;
        let mut jiter = Jiter::new(object).with_allow_inf_nan();
        parse(&mut jiter, line_at(0)).and_then(|()| jiter.finish()).map_err(|cause| {
            let line = line_at(cause.index.min(object.len()));
            error!(Damaged, "line {line} is cut short or is not valid JSON: {}", cause.error_type)
        })?;
    }
    Ok(())
}

/// The text of the next value, which is a number.
fn number<'a>(jiter: &'a mut Jiter, peek: Peek) -> Parsed<&'a str> {
    Ok(str::from_utf8(jiter.known_number_bytes(peek)?).unwrap_or_default())
}

/// What a string stands for among numbers, as GluonTS and DeepAR write those that JSON lacks.
fn special_float(text: &str) -> Option<f64> {
    matches!(text, "NaN" | "Nan" | "nan" | "Infinity" | "-Infinity" | "inf" | "-inf").then(|| text.parse().ok())?
}

impl Grammar for Json {
    type Header = ();
    type Survey = Shape;

    fn open(&self, file: &Found) -> Result<((), Blocks)> {
        Ok(((), Box::new(Splitter::new(Text::open(&file.blob)?, JsonScanner::default()))))
    }

    fn survey(&self, _: &(), block: &Block, file: usize) -> Result<Shape> {
        let mut shape = Shape::default();
        each_object(block, &mut |jiter, line| {
            let peek = jiter.peek()?;
            shape.add(jiter, peek, Spot { file, line })
        })?;
        Ok(shape)
    }

    fn merge(&self, all: &mut Shape, later: Shape) {
        all.merge(later);
    }

    fn fields(&self, survey: &mut Shape, files: &[&Found]) -> Result<Fields> {
        survey.fields(files)
    }

    fn decode(&self, _: &(), block: &Block, survey: &Shape, schema: &SchemaRef) -> Result<RecordBatch> {
        let row_type = DataType::Struct(schema.fields().clone());
        let mut rows = Column::new(&row_type, survey);
        each_object(block, &mut |jiter, _| {
            let peek = jiter.peek()?;
            rows.add(jiter, peek)
        })?;
        Ok(RecordBatch::try_new(schema.clone(), rows.finish()?.as_struct().columns().to_vec())?)
    }
}
