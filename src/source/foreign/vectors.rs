//! Spark ML's vectors. Each is stored dense, or sparse as indices and values.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{Float64Type, Int8Type, Int32Type};
use arrow_array::{Array, ArrayRef, Float64Array, LargeListArray, StructArray};
use arrow_schema::{DataType, Field, Schema};

use super::tensors::large_list;
use crate::column::item_field;
use crate::error::{Result, error};
use crate::memory::reserve;

/// The `type` of a dense vector.
pub(super) const DENSE: i8 = 1;

pub(super) fn are_declared(schema: &Schema) -> bool {
    schema.metadata().get("org.apache.spark.sql.parquet.row.metadata").is_some_and(|types| types.contains("VectorUDT"))
}

pub(super) fn is_vector(data_type: &DataType) -> bool {
    let DataType::Struct(parts) = data_type else { return false };
    parts.iter().map(|part| part.name()).eq(["type", "size", "indices", "values"])
        && (parts[0].data_type(), parts[1].data_type()) == (&DataType::Int8, &DataType::Int32)
        && parts[2..].iter().all(|list| item_field(list.data_type()).is_some())
}

pub(super) fn dense_type() -> DataType {
    DataType::new_large_list(DataType::Float64, true)
}

pub(super) fn dense(stored: &StructArray) -> Result<ArrayRef> {
    let kinds = stored.column(0).as_primitive::<Int8Type>();
    let sizes = stored.column(1).as_primitive::<Int32Type>();
    let indices = large_list(stored.column(2), DataType::Int32)?;
    let values = large_list(stored.column(3), DataType::Float64)?;
    let mut dense = Vec::new();
    let mut offsets = vec![0];
    for row in 0..stored.len() {
        let start = dense.len();
        let own = values.value(row);
        let own = own.as_primitive::<Float64Type>().values();
        if stored.is_valid(row) && kinds.value(row) == DENSE {
            reserve(&mut dense, own.len())?;
            dense.extend_from_slice(own);
        } else if stored.is_valid(row) {
            let invalid = || error!(Value, "a sparse vector's indices do not fit its size and its values");
            let positions = indices.value(row);
            let size =
                usize::try_from(sizes.value(row)).ok().filter(|_| positions.len() == own.len()).ok_or_else(invalid)?;
            reserve(&mut dense, size)?;
            dense.resize(start + size, 0.0);
            for (&position, &value) in positions.as_primitive::<Int32Type>().values().iter().zip(own) {
                *dense[start..].get_mut(position as usize).ok_or_else(invalid)? = value;
            }
        }
        offsets.push(dense.len() as i64);
    }
    let item = Arc::new(Field::new_list_field(DataType::Float64, true));
    let dense = Arc::new(Float64Array::from(dense));
    Ok(Arc::new(LargeListArray::try_new(item, OffsetBuffer::new(offsets.into()), dense, stored.nulls().cloned())?))
}
