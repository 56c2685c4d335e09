//! Reads steps from a table that has one row per episode.

use arrow::array::AsArray;
use arrow::compute::{cast, take};
use arrow_array::{ArrayRef, RecordBatch, StructArray, UInt64Array};
use arrow_schema::{DataType, Schema};

use super::batches::{child, reject_nulls};
use super::record::{Record, RecordField};
use crate::column::item_field;
use crate::error::{Error, Result, error};
use crate::tensor::Tensor;

impl Record {
    /// Whether any field's column is a list of steps.
    pub(super) fn has_episodes(&self, schema: &Schema) -> bool {
        let root = DataType::Struct(schema.fields().clone());
        self.fields.iter().any(|field| is_listed(&root, &field.column(), field.shape.len()))
    }

    /// Each field's steps concatenated, and each episode's length. A column with one value per episode is repeated.
    pub(super) fn read_episodes(&self, batch: &RecordBatch) -> Result<(Vec<Tensor>, Vec<usize>)> {
        let annotate = |field: &RecordField, error: Error| error.in_column(field.column().join("."));
        let read = |field: &RecordField| EpisodeColumn::read(batch, field).map_err(|error| annotate(field, error));
        let columns = self.fields.iter().map(read).collect::<Result<Vec<_>>>()?;
        let lengths = columns.iter().find_map(|column| column.lengths.clone()).expect("some column is a list");
        let episodes = (0u64..).zip(&lengths).flat_map(|(episode, &length)| std::iter::repeat_n(episode, length));
        let episodes = UInt64Array::from_iter_values(episodes);
        let to_tensor = |(field, column): (&RecordField, &EpisodeColumn)| {
            let steps = column.steps(&lengths, &episodes).map_err(|error| annotate(field, error))?;
            field.read_column(&steps, &[]).map_err(|error| match error.row() {
                Some(step) => annotate(field, error.at_row(episodes.value(step as usize))),
                None => annotate(field, error),
            })
        };
        Ok((self.fields.iter().zip(&columns).map(to_tensor).collect::<Result<_>>()?, lengths))
    }
}

/// One field's values in some episodes.
struct EpisodeColumn {
    values: ArrayRef,
    /// The number of values in each episode. None if each episode has a single value.
    lengths: Option<Vec<usize>>,
}

impl EpisodeColumn {
    fn read(batch: &RecordBatch, field: &RecordField) -> Result<Self> {
        let mut column = Self { values: std::sync::Arc::new(StructArray::from(batch.clone())), lengths: None };
        for name in field.column() {
            if column.lengths.is_none() && is_ragged(column.values.data_type()) {
                column = Self::flatten_lists(&column.values)?;
            }
            column.values = child(&column.values, &name)?;
        }
        let data_type = column.values.data_type();
        let axes = field.shape.len();
        // The innermost list may fill several axes of a spec, so the outer list of a list of lists is always the steps.
        if column.lengths.is_none() && is_ragged(data_type) && count_axes(data_type) > axes.min(1) {
            column = Self::flatten_lists(&column.values)?;
        }
        Ok(column)
    }

    fn flatten_lists(lists: &ArrayRef) -> Result<Self> {
        reject_nulls(lists, 1)?;
        let item = item_field(lists.data_type()).expect("it is a list").clone();
        let lists = cast(lists, &DataType::LargeList(item))?;
        let offsets = lists.as_list::<i64>().offsets();
        let items = lists.as_list::<i64>().values();
        let lengths: Vec<usize> = offsets.lengths().collect();
        Ok(Self { values: items.slice(offsets[0] as usize, lengths.iter().sum()), lengths: Some(lengths) })
    }

    /// One value for each step. `episodes` has each step's episode.
    fn steps(&self, lengths: &[usize], episodes: &UInt64Array) -> Result<ArrayRef> {
        let Some(own) = &self.lengths else { return Ok(take(&self.values, episodes, None)?) };
        match own.iter().zip(lengths).position(|(own, others)| own != others) {
            None => Ok(self.values.clone()),
            Some(row) => {
                let misfit =
                    error!(Value, "expected {} steps, as other columns have, found {}", lengths[row], own[row]);
                Err(misfit.at_row(row as u64))
            }
        }
    }
}

/// Whether the field at `names` is inside a variable-length list, besides its own `axes`.
fn is_listed(data_type: &DataType, names: &[String], axes: usize) -> bool {
    match (names.split_first(), data_type) {
        (None, _) => is_ragged(data_type) && count_axes(data_type) > axes,
        (Some((name, rest)), DataType::Struct(fields)) => {
            fields.find(name).is_some_and(|(_, field)| is_listed(field.data_type(), rest, axes))
        }
        (Some(_), _) => is_ragged(data_type),
    }
}

fn is_ragged(data_type: &DataType) -> bool {
    matches!(data_type, DataType::List(_) | DataType::LargeList(_))
}

fn count_axes(data_type: &DataType) -> usize {
    item_field(data_type).map_or(0, |item| 1 + count_axes(item.data_type()))
}
