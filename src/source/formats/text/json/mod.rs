//! JSON Lines, objects one after another, or one array of objects.

mod chats;
mod column;
mod cursor;
mod documents;
mod regular;
mod scanner;
mod shape;
mod surrogates;
mod types;
mod whole_table;

use std::borrow::Cow;
use std::ops::Range;

use arrow::array::AsArray;
use arrow_array::RecordBatch;
use arrow_schema::{Field, Fields, SchemaRef};
use jiter::{Jiter, Peek};

use self::column::JsonColumn;
pub(in crate::source) use self::documents::JsonDocuments;
use self::regular::Regular;
use self::scanner::JsonScanner;
use self::shape::{JsonShape, Parsed};
use self::types::TypeResolver;
pub(in crate::source) use self::types::without_json_text;
use self::whole_table::{FilePosition, is_array_of_arrays, rows_within, start_of_value};
use super::blocks::{Splitter, Text, TextBlock};
use super::file_line::FileLine;
use super::format::{Blocks, TextFormat};
use crate::error::{Result, error};
use crate::source::formats::table::suffix;
use crate::source::request::options::OpenOptions;
use crate::source::request::text_options::{JsonOptions, JsonRows};
use crate::source::storage::listing::FoundFile;
use crate::warning::Warning;

pub(super) struct Json<'a> {
    pub json: JsonOptions,
    pub options: &'a OpenOptions,
    pub files: &'a [&'a FoundFile],
}

#[derive(Clone, Default)]
pub(super) struct TypeStats {
    rows: JsonShape,
    lone_surrogate: Option<FileLine>,
}

fn line_feeds(text: &[u8]) -> u64 {
    text.iter().filter(|&&byte| byte == b'\n').count() as u64
}

/// The range of each object in the block's text, with its first and last lines.
fn objects(block: &TextBlock) -> impl Iterator<Item = (Range<usize>, u64, u64)> {
    let mut line_before = block.line_before.max(1);
    block.records().zip(&block.ends).filter_map(move |((record, last_line), &(end, _))| {
        // The scanner allows only whitespace, commas and an array's brackets between objects.
        let start = record.bytes().position(|byte| byte == b'{')?;
        let first_line = std::mem::replace(&mut line_before, last_line) + line_feeds(&record.as_bytes()[..start]);
        Some((end - record.len() + start..end, first_line, last_line))
    })
}

/// Calls `parse` on each object, with its first line. Returns the line of the first object with a lone surrogate.
fn each_object(block: &TextBlock, mut parse: impl FnMut(&mut Jiter, u64) -> Parsed) -> Result<Option<u64>> {
    let may_need_repair = surrogates::may_be_in(&block.text);
    let mut repaired_line = None;
    let mut unescaped = Vec::new();
    for (object, first_line, last_line) in objects(block) {
        let object = &block.text[object];
        let object = if may_need_repair { surrogates::repaired(object) } else { Cow::Borrowed(object.as_bytes()) };
        if let Cow::Owned(_) = object {
            repaired_line.get_or_insert(first_line);
        }
        let mut jiter = Jiter::with_tape(&object, unescaped).with_allow_inf_nan();
        parse(&mut jiter, first_line).and_then(|()| jiter.finish()).map_err(|cause| {
            let line = last_line - line_feeds(&object[cause.index.min(object.len())..]);
            error!(Damaged, "line {line} is truncated or is not valid JSON: {}", cause.error_type)
        })?;
        unescaped = jiter.into_tape();
    }
    Ok(repaired_line)
}

/// The bits of the next value, which is known to be an integer that fits in 64 bits.
#[inline]
fn integer(jiter: &mut Jiter, peek: Peek) -> Parsed<u64> {
    let size = |digits: &[u8]| {
        digits.iter().fold(0u64, |size, digit| size.wrapping_mul(10).wrapping_add(u64::from(digit & 0x0f)))
    };
    Ok(match jiter.known_number_bytes(peek)? {
        [b'-', digits @ ..] => size(digits).wrapping_neg(),
        digits => size(digits),
    })
}

impl TextFormat for Json<'_> {
    type Header = ();
    type TypeStats = TypeStats;
    type Rows = Option<Regular>;

    fn open(&self, file: &FoundFile) -> Result<((), Blocks)> {
        let mut text = Text::open(&file.blob, self.json.encoding, self.json.suggest("encoding=latin1"))?;
        let has_arrays_as_rows = is_array_of_arrays(text.peek()?);
        let is_array_of_objects = !has_arrays_as_rows && text.peek()?.trim_ascii_start().starts_with(b"[");
        let mut blocks = Splitter::new(text, JsonScanner::new(has_arrays_as_rows));
        let json = self.json;
        // A suffix such as `.jsonl` or `.ndjson` says that each object is a row.
        let is_json_lines = suffix(&file.path).is_some_and(|suffix| suffix.len() > 4 && suffix.contains("json"));
        if has_arrays_as_rows || json.rows.is_some_and(|rows| rows != JsonRows::Lines) {
            let within = move |block: Result<TextBlock>| {
                let block = block?;
                Ok(rows_within(&block, &json, FilePosition::Only)?.unwrap_or_else(|| vec![block]))
            };
            let each = |found: Result<Vec<_>>| {
                found.map_or_else(|error| vec![Err(error)], |all| all.into_iter().map(Ok).collect())
            };
            return Ok(((), Box::new(blocks.map(within).flat_map(each))));
        }
        if json.rows.is_some() || is_array_of_objects || is_json_lines {
            return Ok(((), Box::new(blocks)));
        }
        let mut first = blocks.by_ref().take(2).collect::<Result<Vec<_>>>()?;
        let values = first.iter().flat_map(TextBlock::records).filter(|(record, _)| start_of_value(record).is_some());
        let position = match self.files {
            [_] => FilePosition::Only,
            files if std::ptr::eq(files[0], file) => FilePosition::First,
            _ => FilePosition::Later,
        };
        if values.take(2).count() == 1
            && let Some(rows) = rows_within(&first[0], &json, position)?
        {
            first = rows;
        }
        Ok(((), Box::new(first.into_iter().map(Ok).chain(blocks))))
    }

    fn rows(&self, _: &(), block: &TextBlock, file: usize) -> Result<Option<Regular>> {
        Ok(Regular::parse(block, file))
    }

    fn infer(&self, _: &(), block: &TextBlock, regular: &Option<Regular>, file: usize) -> Result<TypeStats> {
        if let Some(regular) = regular {
            return Ok(TypeStats { rows: regular.shape.clone(), lone_surrogate: None });
        }
        let mut rows = JsonShape::default();
        let repaired_line = each_object(block, |jiter, line| {
            let peek = jiter.peek()?;
            rows.add(jiter, peek, FileLine { file, line })
        })?;
        Ok(TypeStats { rows, lone_surrogate: repaired_line.map(|line| FileLine { file, line }) })
    }

    fn merge(&self, all: &mut TypeStats, later: TypeStats) {
        all.rows.merge(later.rows);
        all.lone_surrogate = all.lone_surrogate.or(later.lone_surrogate);
    }

    fn fields(&self, stats: &mut TypeStats, files: &[&FoundFile]) -> Result<Fields> {
        TypeResolver::new(files, self.options).of_rows(&stats.rows)
    }

    fn warnings(&self, stats: &TypeStats, files: &[&FoundFile]) -> Vec<Warning> {
        let surrogate = stats.lone_surrogate.map(|file_line| {
            let cause = "a string has a lone surrogate, which is half of a character, and is read as U+FFFD";
            file_line.warning(files, cause, "fix such strings, and truncate text by characters")
        });
        surrogate.into_iter().collect()
    }

    fn decode(
        &self,
        _: &(),
        block: &TextBlock,
        regular: &Option<Regular>,
        stats: &TypeStats,
        schema: &SchemaRef,
    ) -> Result<RecordBatch> {
        let row = Field::new_struct("", schema.fields().clone(), false);
        let rows = match regular.as_ref().and_then(|regular| regular.decode(&row)) {
            Some(rows) => rows,
            None => {
                let mut rows = JsonColumn::new(&row, &stats.rows);
                each_object(block, |jiter, _| {
                    let peek = jiter.peek()?;
                    rows.add(jiter, peek)
                })?;
                rows.finish()?
            }
        };
        Ok(RecordBatch::try_new(schema.clone(), rows.as_struct().columns().to_vec())?)
    }
}
