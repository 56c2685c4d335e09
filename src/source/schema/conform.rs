//! Casts one file's arrays to the unified schema, copying only what must change.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::buffer::OffsetBuffer;
use arrow::compute::{CastOptions, cast_with_options, take};
use arrow::datatypes::{Int64Type, UInt64Type};
use arrow_array::{
    Array, ArrayRef, FixedSizeListArray, GenericListArray, ListArray, MapArray, OffsetSizeTrait, RecordBatch,
    RecordBatchOptions, StructArray, new_null_array,
};
use arrow_schema::{DataType, Field, FieldRef, Fields, SchemaRef};

use super::json::{is_json_text, to_json_text};
use super::size::array_bytes;
use crate::column::item_field;
use crate::error::{Result, bail, error};
use crate::memory::check_available;

/// The `wanted` columns and fields of `batch`, matched by name. Missing ones are null.
pub(crate) fn conform(batch: &RecordBatch, wanted: &SchemaRef) -> Result<RecordBatch> {
    let columns = conform_fields(batch.schema_ref().fields(), batch.columns(), batch.num_rows(), wanted.fields(), "")?;
    let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(wanted.clone(), columns, &rows)?)
}

fn conform_fields(
    own: &Fields,
    arrays: &[ArrayRef],
    len: usize,
    wanted: &Fields,
    prefix: &str,
) -> Result<Vec<ArrayRef>> {
    let mut positions: Option<HashMap<&String, usize>> = None;
    let conform_one = |(index, field): (usize, &FieldRef)| {
        let position = match own.get(index).is_some_and(|same| same.name() == field.name()) {
            true => Some(&index),
            false => positions.get_or_insert_with(|| own.iter().map(|f| f.name()).zip(0..).collect()).get(field.name()),
        };
        let path = || format!("{prefix}{}", field.name());
        let array = match position {
            Some(&position) if becomes_json(&own[position], field) => {
                &to_json_text(&arrays[position], &own[position]).map_err(|error| error.in_column(path()))?
            }
            Some(&position) => &arrays[position],
            None if field.is_nullable() => return Ok(new_null_array(field.data_type(), len)),
            None => return Err(error!(Damaged, "the column is missing").in_column(path())),
        };
        match array.data_type() == field.data_type() {
            true => Ok(array.clone()),
            false => conform_array(array, field.data_type(), &path()).map_err(|error| error.in_column(path())),
        }
    };
    wanted.iter().enumerate().map(conform_one).collect()
}

fn becomes_json(own: &Field, wanted: &Field) -> bool {
    wanted.data_type().is_string() && is_json_text(wanted) && !is_json_text(own)
}

pub(crate) fn conform_array(array: &ArrayRef, to: &DataType, path: &str) -> Result<ArrayRef> {
    let nulls = array.nulls().cloned();
    Ok(match (array.data_type(), to) {
        (from, to) if from == to => array.clone(),
        (DataType::Null, _) | (_, DataType::Null) => new_null_array(to, array.len()),
        (DataType::Dictionary(..), _) => {
            let dictionary = array.as_any_dictionary();
            // Arrow's kernels abort when out of memory, and a dictionary can expand without bound.
            check_available(array_bytes(array, 0..array.len()) as usize)?;
            conform_array(&take(dictionary.values(), dictionary.keys(), None)?, to, path)?
        }
        (DataType::RunEndEncoded(_, values), _) => conform_array(&cast(array, values.data_type())?, to, path)?,
        (DataType::Struct(own), DataType::Struct(fields)) => {
            let children = conform_fields(own, array.as_struct().columns(), array.len(), fields, &format!("{path}."))?;
            Arc::new(StructArray::try_new_with_length(fields.clone(), children, nulls, array.len())?)
        }
        (DataType::Map(..), DataType::Map(entries, sorted)) => {
            let list = conform_list(&map_as_list(array.as_map())?, entries, path)?;
            let offsets = list.offsets().clone();
            let values = list.values().as_struct().clone();
            Arc::new(MapArray::try_new(entries.clone(), offsets, values, nulls, *sorted)?)
        }
        (DataType::Map(..), _) => conform_array(&(Arc::new(map_as_list(array.as_map())?) as ArrayRef), to, path)?,
        (DataType::FixedSizeList(..), DataType::FixedSizeList(item, size)) => {
            let values = conform_array(array.as_fixed_size_list().values(), item.data_type(), path)?;
            Arc::new(FixedSizeListArray::try_new_with_length(item.clone(), *size, values, nulls, array.len())?)
        }
        (DataType::List(_), DataType::List(item)) => Arc::new(conform_list::<i32>(array.as_list(), item, path)?),
        (DataType::LargeList(_), DataType::LargeList(item)) => {
            Arc::new(conform_list::<i64>(array.as_list(), item, path)?)
        }
        (from, _) => match (item_field(from), to) {
            (Some(own), DataType::List(_)) => conform_array(&cast(array, &DataType::List(own.clone()))?, to, path)?,
            (Some(own), DataType::LargeList(_)) => {
                conform_array(&cast(array, &DataType::LargeList(own.clone()))?, to, path)?
            }
            _ => cast(array, to)?,
        },
    })
}

fn conform_list<O: OffsetSizeTrait>(
    list: &GenericListArray<O>,
    item: &FieldRef,
    path: &str,
) -> Result<GenericListArray<O>> {
    // A slice shares its whole child array, so convert only the range that it uses.
    let first = list.value_offsets()[0];
    let last = list.value_offsets()[list.len()];
    let mut values = list.values().slice(first.as_usize(), (last - first).as_usize());
    if let Some(own) = item_field(list.data_type()).filter(|own| becomes_json(own, item)) {
        values = to_json_text(&values, own)?;
    }
    let offsets = match first.as_usize() {
        0 => list.offsets().clone(),
        _ => OffsetBuffer::new(list.offsets().iter().map(|&offset| offset - first).collect()),
    };
    let values = conform_array(&values, item.data_type(), path)?;
    Ok(GenericListArray::try_new(item.clone(), offsets, values, list.nulls().cloned())?)
}

/// A map as a list of structs of `key` and `value`, whatever its writer called them.
fn map_as_list(map: &MapArray) -> Result<ListArray> {
    let (fields, columns, nulls) = map.entries().clone().into_parts();
    let named = fields.iter().zip(["key", "value"]).map(|(field, name)| field.as_ref().clone().with_name(name));
    let entries = StructArray::try_new(named.collect(), columns, nulls)?;
    let item = Field::new("entries", entries.data_type().clone(), false);
    Ok(ListArray::try_new(item.into(), map.offsets().clone(), Arc::new(entries), map.nulls().cloned())?)
}

/// A lossless cast, or an error.
fn cast(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let is_inexact = |value: &i128| *value as f64 as i128 != *value;
    let inexact = match (array.data_type(), to) {
        (DataType::Int64, DataType::Float64) => {
            array.as_primitive::<Int64Type>().iter().flatten().map(i128::from).find(is_inexact)
        }
        (DataType::UInt64, DataType::Float64) => {
            array.as_primitive::<UInt64Type>().iter().flatten().map(i128::from).find(is_inexact)
        }
        _ => None,
    };
    if let Some(value) = inexact {
        bail!(
            Value,
            "other files have floats in this column, and float64 cannot represent this file's integer {value}"
        );
    }
    Ok(cast_with_options(array, to, &CastOptions { safe: false, ..Default::default() })?)
}
