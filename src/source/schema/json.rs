//! Fields of JSON text, for values that no single Arrow type can represent.

use std::sync::Arc;

use arrow::datatypes::Float64Type;
use arrow::util::display::array_value_to_string;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, LargeStringArray};
use arrow_schema::{DataType, Field};
use serde_json::{Map, Value};

use super::long_integers;
use crate::error::{Result, error};

const EXTENSION: &str = "arrow.json";

pub(crate) fn is_json_text(field: &Field) -> bool {
    field.extension_type_name() == Some(EXTENSION)
}

pub(crate) fn json_text(name: &str, text_type: DataType) -> Field {
    Field::new(name, text_type, true)
        .with_metadata([("ARROW:extension:name", EXTENSION), ("ARROW:extension:metadata", "")])
}

/// Each value as JSON text.
pub(super) fn to_json_text(array: &ArrayRef, field: &Field) -> Result<ArrayRef> {
    let text = |row| {
        json_at(array, field, row).map(|value| (!value.is_null()).then(|| long_integers::unmarked(value.to_string())))
    };
    Ok(Arc::new((0..array.len()).map(text).collect::<Result<LargeStringArray>>()?))
}

/// Converts one value back to the JSON that it was probably read from.
///
/// A struct has the fields of all rows, so fields that are null in this row are omitted.
pub(crate) fn json_at(array: &ArrayRef, field: &Field, row: usize) -> Result<Value> {
    if array.is_null(row) {
        return Ok(Value::Null);
    }
    Ok(match array.data_type() {
        DataType::Null => Value::Null,
        DataType::Boolean => array.as_boolean().value(row).into(),
        DataType::Utf8 => text(array.as_string::<i32>().value(row), field)?,
        DataType::LargeUtf8 => text(array.as_string::<i64>().value(row), field)?,
        DataType::Float64 => array.as_primitive::<Float64Type>().value(row).into(),
        DataType::List(item) => list(&array.as_list::<i32>().value(row), item)?,
        DataType::LargeList(item) => list(&array.as_list::<i64>().value(row), item)?,
        DataType::FixedSizeList(item, _) => list(&array.as_fixed_size_list().value(row), item)?,
        DataType::Struct(fields) => {
            let mut object = Map::new();
            for (field, values) in fields.iter().zip(array.as_struct().columns()) {
                let value = json_at(values, field, row)?;
                if !value.is_null() {
                    object.insert(field.name().clone(), value);
                }
            }
            object.into()
        }
        DataType::Map(..) => {
            let entries = array.as_map().value(row);
            let entry = |at| {
                Ok((
                    array_value_to_string(entries.column(0), at)?,
                    json_at(entries.column(1), &entries.fields()[1], at)?,
                ))
            };
            Value::Object((0..entries.len()).map(entry).collect::<Result<_>>()?)
        }
        other => {
            let shown = array_value_to_string(array, row)?;
            if other.is_numeric() { shown.parse().map_or(Value::Null, Value::Number) } else { shown.into() }
        }
    })
}

fn text(text: &str, field: &Field) -> Result<Value> {
    if !is_json_text(field) {
        return Ok(text.into());
    }
    long_integers::parse(text).map_err(|cause| error!(Value, "expected JSON in '{}': {cause}", field.name()))
}

fn list(items: &ArrayRef, item: &Field) -> Result<Value> {
    (0..items.len()).map(|at| json_at(items, item, at)).collect()
}
