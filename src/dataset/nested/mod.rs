//! Accesses nested arrays by path.
//!
//! A sliced list keeps its whole child array, and a null parent may hide any value. The arrays returned here
//! contain only the rows' own values, and values under a null are null.

mod level;
mod lift;
mod replace;

use std::collections::HashSet;
use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use arrow::compute::nullif;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions};
use arrow_schema::{DataType, Field, FieldRef, Fields, SchemaRef};

pub(super) use level::{ListLevel, descend};
pub(super) use lift::{lift, lifted, lifted_at, project};
pub(super) use replace::{ReplaceDepth, replace_field, replace_in, with_field};

use crate::column::{Names, field_at, innermost, item_field};
use crate::error::Result;

/// A batch that keeps its number of rows even with no columns.
pub(super) fn batch_of(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

/// The paths that have no fields below them.
pub(crate) fn leaf_paths(fields: &Fields) -> Vec<Names> {
    let of_field = |field: &FieldRef| {
        let below = match innermost(field.data_type()) {
            DataType::Struct(children) if !children.is_empty() => leaf_paths(children),
            _ => vec![Vec::new()],
        };
        below.into_iter().map(|rest| [vec![field.name().clone()], rest].concat()).collect::<Vec<_>>()
    };
    fields.iter().flat_map(of_field).collect()
}

/// The leaves that are not at or below any of `removed`.
pub(super) fn leaves_except(fields: &Fields, removed: &[Names]) -> Vec<Names> {
    let removed: HashSet<&[String]> = removed.iter().map(Vec::as_slice).collect();
    let mut leaves = leaf_paths(fields);
    leaves.retain(|leaf| !(1..=leaf.len()).any(|len| removed.contains(&leaf[..len])));
    leaves
}

/// The prefix of `path` that leads through structs to its first list, if it has one.
pub(super) fn outermost_list<'a>(fields: &Fields, path: &'a [String]) -> Option<&'a [String]> {
    let is_list =
        |start: &&[String]| field_at(fields, start).is_some_and(|field| item_field(field.data_type()).is_some());
    (1..=path.len()).map(|end| &path[..end]).find(is_list)
}

/// The field with another data type. It loses its extension type, unless it is a tensor.
pub(super) fn retyped(field: &Field, data_type: DataType) -> FieldRef {
    let keeps_shape = matches!(data_type, DataType::FixedSizeList(..));
    let metadata = if keeps_shape { field.metadata().clone() } else { Default::default() };
    Arc::new(Field::new(field.name(), data_type, true).with_metadata(metadata))
}

fn hide(array: &ArrayRef, hidden: BooleanBuffer) -> Result<ArrayRef> {
    match array.data_type() {
        DataType::Null => Ok(array.clone()),
        _ => Ok(nullif(array, &BooleanArray::new(hidden, None))?),
    }
}

/// A struct's field, null wherever the struct is.
pub(super) fn child(parent: &ArrayRef, name: &str) -> Result<ArrayRef> {
    let values = parent.as_struct().column_by_name(name).expect("paths are resolved against the schema");
    match parent.nulls().filter(|nulls| nulls.null_count() > 0) {
        Some(nulls) => hide(values, !nulls.inner()),
        None => Ok(values.clone()),
    }
}

/// The field that `path` leads to through structs alone.
pub(super) fn column(batch: &RecordBatch, path: &[String]) -> Result<ArrayRef> {
    let top = batch.column_by_name(&path[0]).expect("paths are resolved against the schema");
    path[1..].iter().try_fold(top.clone(), |parent, name| child(&parent, name))
}
