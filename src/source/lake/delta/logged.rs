//! The partition values and the statistics that a Delta log has for each file.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::{concat, is_null, nullif, take};
use arrow::datatypes::{Float64Type, Int64Type, TimestampMicrosecondType};
use arrow_array::{Array, ArrayRef, Int64Array, StringArray, UInt32Array};
use arrow_schema::{DataType, TimeUnit};
use delta_kernel::expressions::Scalar;
use delta_kernel::scan::state::ScanFile;
use delta_kernel::schema::{DataType as DeltaType, PrimitiveType, StructField, StructType};
use delta_kernel::table_features::ColumnMappingMode;
use delta_kernel::{KernelError, KernelResult};

use super::UNKNOWN_ROWS;
use crate::column::Names;
use crate::error::Result;
use crate::source::lake::snapshot::LoggedValues;

/// The statistics of all the `files` as one struct, if they were read.
pub(super) fn concatenated(statistics: &[ArrayRef], files: usize) -> Result<Option<ArrayRef>> {
    let arrays: Vec<&dyn Array> = statistics.iter().map(AsRef::as_ref).collect();
    let is_complete = files > 0 && arrays.iter().map(|array| array.len()).sum::<usize>() == files;
    Ok(is_complete.then(|| concat(&arrays)).transpose()?)
}

pub(super) fn row_counts(statistics: Option<&ArrayRef>, files: usize) -> Vec<u64> {
    let counts = statistics.and_then(|statistics| child(statistics, "numRecords"));
    match counts.as_ref().and_then(|counts| counts.as_primitive_opt::<Int64Type>()) {
        Some(counts) => counts.iter().map(|count| count.map_or(UNKNOWN_ROWS, |count| count as u64)).collect(),
        None => vec![UNKNOWN_ROWS; files],
    }
}

/// A field of a struct, null wherever the struct is.
fn child(parent: &ArrayRef, name: &str) -> Option<ArrayRef> {
    nullif(parent.as_struct_opt()?.column_by_name(name)?, &is_null(parent).ok()?).ok()
}

/// The bounds and null counts of the scalar columns.
pub(super) fn bounds(
    statistics: &ArrayRef,
    schema: &StructType,
    mode: ColumnMappingMode,
) -> HashMap<Names, LoggedValues> {
    let mut logged = HashMap::new();
    let top = ["minValues", "maxValues", "nullCount"].map(|name| child(statistics, name));
    let mut structs = vec![(Names::new(), schema, top)];
    while let Some((parent, fields, statistics)) = structs.pop() {
        for field in fields.fields() {
            let path = [&parent[..], std::slice::from_ref(field.name())].concat();
            let below = statistics.each_ref().map(|values| child(values.as_ref()?, field.physical_name(mode)));
            match (field.data_type(), below) {
                (DeltaType::Struct(fields), below) => structs.push((path, &**fields, below)),
                (DeltaType::Primitive(_), [min, max, nulls]) => {
                    let min = min.and_then(|min| loosened(&min, -1));
                    let max = max.and_then(|max| loosened(&max, 1));
                    // Writers differ on whether a field counts as null where its struct is.
                    let nulls = nulls.filter(|_| parent.is_empty());
                    logged.insert(path, LoggedValues { constant: None, min, max, nulls });
                }
                _ => {}
            }
        }
    }
    logged
}

/// Moves bounds outwards, in this `direction`, by as much as writing them as JSON may have lost.
fn loosened(bounds: &ArrayRef, direction: i64) -> Option<ArrayRef> {
    Some(match bounds.data_type() {
        // Timestamps are truncated to milliseconds.
        DataType::Timestamp(TimeUnit::Microsecond, zone) => {
            let times = bounds.as_primitive::<TimestampMicrosecondType>();
            let moved = times.unary::<_, TimestampMicrosecondType>(|time| time.saturating_add(1000 * direction));
            Arc::new(moved.with_timezone_opt(zone.clone()))
        }
        // A column that has been widened has bounds with the digits of a float32.
        DataType::Float64 => {
            let moved = |bound: f64| bound + direction as f64 * (bound.abs() * 1e-6 + f64::from(f32::MIN_POSITIVE));
            Arc::new(bounds.as_primitive::<Float64Type>().unary::<_, Float64Type>(moved))
        }
        // Strings are truncated to a prefix.
        DataType::Utf8 if direction > 0 => {
            let extended = |prefix: Option<&str>| Some(format!("{}{}", prefix?, char::MAX));
            Arc::new(bounds.as_string::<i32>().iter().map(extended).collect::<StringArray>())
        }
        // Some writers round decimals to floats.
        DataType::Decimal128(..) => return None,
        _ => bounds.clone(),
    })
}

/// The values of a partition column. `rows` has the row count of each file.
pub(super) fn partition(
    field: &StructField,
    mode: ColumnMappingMode,
    files: &[ScanFile],
    rows: &[u64],
) -> KernelResult<LoggedValues> {
    let DeltaType::Primitive(primitive) = field.data_type() else {
        return Err(KernelError::unsupported("a partition column of a nested type"));
    };
    let mut distinct = vec![Scalar::Null(field.data_type().clone()).to_array(1)?];
    let mut positions = HashMap::from([(None, 0)]);
    let mut indices = Vec::with_capacity(files.len());
    for file in files {
        let text = file.partition_values.get(field.physical_name(mode)).map(String::as_str);
        // An empty value is null, except that deltalake writes and reads an empty string that way.
        let text = text.filter(|text| !text.is_empty() || *primitive == PrimitiveType::String);
        indices.push(match positions.entry(text) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                let value = match text.unwrap_or_default() {
                    "" => Scalar::String(String::new()),
                    text => primitive.parse_scalar(text)?,
                };
                distinct.push(value.to_array(1)?);
                *new.insert(distinct.len() as u32 - 1)
            }
        });
    }
    let nulls = indices.iter().zip(rows).map(|(&index, &rows)| if index == 0 { rows as i64 } else { 0 });
    let nulls: ArrayRef = Arc::new(nulls.collect::<Int64Array>());
    let distinct = concat(&distinct.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
    let values = Some(take(&distinct, &UInt32Array::from(indices), None)?);
    Ok(LoggedValues { min: values.clone(), max: values.clone(), constant: values, nulls: Some(nulls) })
}
