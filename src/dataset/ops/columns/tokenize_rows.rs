//! Runs each form of `tokenize` over a chunk's rows.

use std::ops::Range;

use arrow::compute::cast;
use arrow::datatypes::Int64Type;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::DataType;

use super::text_step::{flags, id_lists, lists, truncation_flags};
use crate::column::Names;
use crate::dataset::nested::{ListLevel, lifted};
use crate::error::{Result, error};
use crate::text::{CompletionEncoder, EncodedTexts, IGNORED, TextEncoder};

/// A column with a value or a list of them in each row.
pub(super) struct Cells {
    path: String,
    cells: ArrayRef,
    values: ArrayRef,
    /// Where each row's values start, and where the last row's end. Only for lists.
    bounds: Option<Vec<usize>>,
}

impl Cells {
    fn new(rows: &RecordBatch, path: &Names, data_type: &DataType) -> Result<Self> {
        let cells = lifted(rows, path)?;
        let level = ListLevel::of(&cells);
        let values = level.as_ref().map_or(Ok(cells.clone()), ListLevel::shown_items)?;
        let bounds = level.map(|level| {
            let ends = level.sizes().scan(0, |end, size| {
                *end += size;
                Some(*end)
            });
            std::iter::once(0).chain(ends).collect()
        });
        Ok(Self { path: path.join("."), values: cast(&values, data_type)?, cells, bounds })
    }

    pub fn of_texts(rows: &RecordBatch, path: &Names) -> Result<Self> {
        Self::new(rows, path, &DataType::LargeUtf8)
    }

    /// The positions of a row's values.
    fn range(&self, row: usize) -> Result<Range<usize>> {
        if self.cells.is_null(row) || self.cells.data_type().is_null() {
            let path = &self.path;
            let expected = if self.bounds.is_some() { "a list" } else { "text" };
            let error =
                error!(Value, "expected {expected}, found null: where='{path} is not null' leaves such rows out");
            return Err(error.in_column(path));
        }
        Ok(self.bounds.as_ref().map_or(row..row + 1, |bounds| bounds[row]..bounds[row + 1]))
    }

    /// A row's text, or the text at index `item` of its list.
    pub fn text(&self, row: usize, item: usize) -> Result<&str> {
        let at = self.range(row)?.start + if self.bounds.is_some() { item } else { 0 };
        if self.values.is_null(at) {
            return Err(error!(Value, "expected text, and item {item} of the list is null").in_column(&self.path));
        }
        Ok(self.values.as_string::<i64>().value(at))
    }

    /// A null tag becomes the ignored label.
    fn tag(&self, at: usize) -> Result<i32> {
        let tags = self.values.as_primitive::<Int64Type>();
        let tag = if tags.is_null(at) { IGNORED.into() } else { tags.value(at) };
        i32::try_from(tag).map_err(|_| error!(Value, "the tag {tag} does not fit in int32").in_column(&self.path))
    }
}

/// Calls `encode` for each row. An error gets that row, and `column` unless it already names a column.
pub(super) fn each_row<T>(
    rows: &RecordBatch,
    column: &Names,
    mut encode: impl FnMut(usize) -> Result<T>,
) -> Result<Vec<T>> {
    let located = |row: usize| encode(row).map_err(|error| error.in_column(column.join(".")).at_row(row as u64));
    (0..rows.num_rows()).map(located).collect()
}

/// Encodes a text or a pair. Each text of a list column is encoded separately, paired with the other column's text if
/// that is not a list.
pub(super) fn texts(encoder: &TextEncoder, columns: &[Names], rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
    let texts = columns.iter().map(|path| Cells::of_texts(rows, path)).collect::<Result<Vec<_>>>()?;
    let listed = Vec::from_iter(texts.iter().filter(|column| column.bounds.is_some()));
    let mut encoded = EncodedTexts::default();
    let mut ends = Vec::new();
    let mut row_ends = Vec::new();
    let were_truncated = each_row(rows, &columns[0], |row| {
        let count = listed.first().map_or(Ok(1), |column| column.range(row).map(|range| range.len()))?;
        if let Some(second) = listed.get(1) {
            check_count(second, row, count, "texts")?;
        }
        let mut was_truncated = false;
        for item in 0..count {
            let second = texts.get(1).map(|column| column.text(row, item)).transpose()?;
            was_truncated |= encoder.encode(texts[0].text(row, item)?, second, &mut encoded)?;
            ends.push(encoded.ids.len());
        }
        row_ends.push(ends.len());
        Ok(was_truncated)
    })?;
    let made = std::iter::once(encoded.ids).chain(encoder.gives_type_ids.then_some(encoded.type_ids));
    let column =
        |ids| id_lists(ids, &ends).and_then(|ids| if listed.is_empty() { Ok(ids) } else { lists(ids, &row_ends) });
    made.map(column).chain([Ok(flags(were_truncated))]).collect()
}

fn check_count(column: &Cells, row: usize, expected: usize, what: &str) -> Result<()> {
    match column.range(row)?.len() {
        found if found == expected => Ok(()),
        found => {
            Err(error!(Value, "the row has {expected} {what}, and this list has {found} items").in_column(&column.path))
        }
    }
}

/// Encodes a list of words, and optionally a list of their tags.
pub(super) fn words(encoder: &TextEncoder, columns: &[Names], rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
    let words = Cells::of_texts(rows, &columns[0])?;
    let tags = columns.get(1).map(|path| Cells::new(rows, path, &DataType::Int64)).transpose()?;
    let mut encoded = EncodedTexts::default();
    let mut ends = Vec::new();
    let were_truncated = each_row(rows, &columns[0], |row| {
        let count = words.range(row)?.len();
        let mut first_tag = 0;
        if let Some(tags) = &tags {
            check_count(tags, row, count, "words")?;
            first_tag = tags.range(row)?.start;
        }
        let tagged = |item| {
            let tag = tags.as_ref().map_or(Ok(IGNORED), |tags| tags.tag(first_tag + item))?;
            Ok((words.text(row, item)?, tag))
        };
        let was_truncated = encoder.encode_words((0..count).map(tagged), &mut encoded)?;
        ends.push(encoded.ids.len());
        Ok(was_truncated)
    })?;
    let made = std::iter::once(encoded.ids).chain(tags.map(|_| encoded.labels));
    made.map(|ids| id_lists(ids, &ends)).chain([Ok(flags(were_truncated))]).collect()
}

/// Encodes a prompt, and optionally its completion.
pub(super) fn completions(encoder: &CompletionEncoder, columns: &[Names], rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
    let texts = columns.iter().map(|path| Cells::of_texts(rows, path)).collect::<Result<Vec<_>>>()?;
    let mut encoded = EncodedTexts::default();
    let mut ends = Vec::new();
    let truncations = each_row(rows, &columns[0], |row| {
        let completion = texts.get(1).map(|column| column.text(row, 0)).transpose()?;
        let truncation = encoder.encode(texts[0].text(row, 0)?, completion, &mut encoded)?;
        ends.push(encoded.ids.len());
        Ok(truncation)
    })?;
    let made = [encoded.ids, encoded.labels].into_iter().take(texts.len());
    made.map(|ids| id_lists(ids, &ends)).chain(truncation_flags(&truncations).map(Ok)).collect()
}
