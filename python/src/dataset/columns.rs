//! Builds Arrow arrays from the plans that `sheaf._columns` makes of a dict of arrays.

use std::sync::Arc;

use arrow::array::{ArrayData, AsArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{CastOptions, cast_with_options};
use arrow_array::{
    ArrayRef, BooleanArray, FixedSizeListArray, LargeBinaryArray, LargeListArray, LargeStringArray, NullArray,
    RecordBatch, RecordBatchIterator, StructArray, make_array,
};
use arrow_schema::{DataType, Field};
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use sheaf::{DType, Source, Tensor};

use super::capsules::import_array;
use crate::arrays::to_tensor;
use crate::error::{Result, bail};

type Object<'py> = Bound<'py, PyAny>;

/// The columns as a source, which copies them when it is opened.
pub fn source_of_plan(plan: &Object<'_>) -> Result<Source> {
    let batch = batch_of_plan(plan)?;
    let schema = batch.schema();
    Ok(Source::table(Box::new(RecordBatchIterator::new([Ok(batch)], schema))))
}

/// The columns over the arrays' own memory, which their owner can still write to.
pub fn batch_of_plan(plan: &Object<'_>) -> Result<RecordBatch> {
    Ok(build("", plan)?.1.as_struct().into())
}

/// A plan is a kind, that kind's contents, and a mask of the valid values or `None`.
fn build(name: &str, plan: &Object<'_>) -> Result<(Field, ArrayRef)> {
    let (kind, contents, valid): (String, Object<'_>, Option<Object<'_>>) = plan.extract()?;
    let nulls = match valid {
        Some(valid) => Some(NullBuffer::from(to_tensor(&valid)?.values::<bool>()?)),
        None => None,
    };
    let array: ArrayRef = match kind.as_str() {
        "arrow" => return import_array(&contents).map(|(field, array)| (field.with_name(name), array)),
        "null" => Arc::new(NullArray::new(contents.extract()?)),
        "numbers" => numbers(to_tensor(&contents)?, nulls)?,
        "text" => Arc::new(contents.extract::<Vec<Option<PyBackedStr>>>()?.into_iter().collect::<LargeStringArray>()),
        "bytes" => {
            Arc::new(contents.extract::<Vec<Option<PyBackedBytes>>>()?.into_iter().collect::<LargeBinaryArray>())
        }
        "fixed" => {
            let (rows, size, items): (usize, i32, Object<'_>) = contents.extract()?;
            let (item, items) = build("item", &items)?;
            Arc::new(FixedSizeListArray::try_new_with_length(item.into(), size, items, nulls, rows)?)
        }
        "list" => {
            let (lengths, items): (Vec<usize>, Object<'_>) = contents.extract()?;
            let (item, items) = build("item", &items)?;
            Arc::new(LargeListArray::try_new(item.into(), OffsetBuffer::from_lengths(lengths), items, nulls)?)
        }
        "struct" => {
            let children: Vec<(String, Object<'_>)> = contents.extract()?;
            let (fields, arrays): (Vec<_>, _) =
                children.iter().map(|(name, plan)| build(name, plan)).collect::<Result<_>>()?;
            Arc::new(StructArray::try_new(fields.into(), arrays, nulls)?)
        }
        other => bail!(Value, "'{other}' is not a kind of column"),
    };
    Ok((Field::new(name, array.data_type().clone(), true), array))
}

/// A flat tensor as an array, over the same memory where Arrow has its dtype.
fn numbers(tensor: Tensor, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
    let data_type = match tensor.dtype() {
        DType::Bool => {
            return Ok(Arc::new(BooleanArray::new(tensor.buffer().iter().map(|&byte| byte != 0).collect(), nulls)));
        }
        DType::BFloat16 => return numbers(tensor.cast(DType::Float32)?, nulls),
        DType::Int8 => DataType::Int8,
        DType::Int16 => DataType::Int16,
        DType::Int32 => DataType::Int32,
        DType::Int64 | DType::Date => DataType::Int64,
        DType::UInt8 => DataType::UInt8,
        DType::UInt16 => DataType::UInt16,
        DType::UInt32 => DataType::UInt32,
        DType::UInt64 => DataType::UInt64,
        DType::Float16 => DataType::Float16,
        DType::Float32 => DataType::Float32,
        DType::Float64 => DataType::Float64,
        DType::DateTime(unit) => DataType::Timestamp(unit, None),
        DType::TimeDelta(unit) => DataType::Duration(unit),
        other => bail!(Type, "Arrow has no columns of {other}"),
    };
    let len = tensor.shape().iter().product();
    let array =
        make_array(ArrayData::builder(data_type).len(len).add_buffer(tensor.buffer().clone()).nulls(nulls).build()?);
    if tensor.dtype() != DType::Date {
        return Ok(array);
    }
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    Ok(cast_with_options(&cast_with_options(&array, &DataType::Int32, &strict)?, &DataType::Date32, &strict)?)
}
