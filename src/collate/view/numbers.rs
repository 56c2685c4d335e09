//! Converts a numeric leaf to a flat buffer of its tensor dtype.

use arrow::array::AsArray;
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::compute::cast;
use arrow::datatypes::{Date32Type, Decimal128Type};
use arrow::util::display::array_value_to_string;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::DataType;

use super::level::{contains_cell, unnest};
use crate::error::{Result, error};
use crate::layout::Reading;
use crate::memory::{Block, typed, written};
use crate::tensor::DType;

pub(super) fn numbers(array: &ArrayRef, dtype: DType) -> Result<Buffer> {
    let stored = match array.data_type() {
        DataType::Null => return Ok(Block::zeroed(array.len() * dtype.width())?.freeze()),
        DataType::Boolean => {
            let mut bytes = Block::recycled(array.len().next_multiple_of(8))?;
            for (eight, &bits) in bytes.as_chunks_mut().0.iter_mut().zip(array.as_boolean().values().sliced().iter()) {
                *eight = std::array::from_fn::<_, 8, _>(|bit| bits >> bit & 1);
            }
            return Ok(bytes.freeze().slice_with_length(0, array.len()));
        }
        DataType::Date32 => {
            return Ok(array.as_primitive::<Date32Type>().values().iter().map(|&day| i64::from(day)).collect());
        }
        DataType::Time32(_) => cast(&cast(array, &DataType::Int32)?, &DataType::Int64)?,
        &DataType::Decimal128(_, scale)
            if dtype == DType::Float64
                && let Some(floats) = small_decimals(array.as_primitive::<Decimal128Type>().values(), scale)? =>
        {
            return Ok(floats);
        }
        decimal if decimal.is_decimal() => cast(array, &dtype.storage())?,
        _ => array.clone(),
    };
    let data = stored.to_data();
    Ok(data.buffers()[0].slice_with_length(data.offset() * dtype.width(), data.len() * dtype.width()))
}

/// Converts decimals to floats, if a single division rounds each correctly. Arrow's cast is slower: it calls a function
/// per value.
fn small_decimals(values: &[i128], scale: i8) -> Result<Option<Buffer>> {
    const EXACT: i128 = 1 << f64::MANTISSA_DIGITS;
    let divisor = 10f64.powi(scale.into());
    let mut are_exact = (0..=22).contains(&scale);
    let floats = written(values.len(), |floats: &mut [f64]| {
        for (float, value) in floats.iter_mut().zip(values) {
            are_exact &= (1 - EXACT..EXACT).contains(value);
            *float = *value as i64 as f64 / divisor;
        }
    })?;
    Ok(are_exact.then(|| floats.into_inner()))
}

pub(super) fn check_decimals_fit(
    decimals: &ArrayRef,
    nulls: Option<&NullBuffer>,
    chunk: &RecordBatch,
    reading: &Reading,
) -> Result<()> {
    let integers = cast(decimals, &DataType::Int64)?;
    if integers.null_count() == decimals.null_count() {
        return Ok(());
    }
    let is_lost = |cell: &usize| integers.is_null(*cell) && nulls.is_none_or(|nulls| nulls.is_valid(*cell));
    let Some(cell) = (0..decimals.len()).find(is_lost) else { return Ok(()) };
    let found = array_value_to_string(decimals, cell)?;
    let path = reading.leaf.path();
    let shape: String =
        reading.leaf.dims().iter().map(|size| size.map_or("None,".into(), |size| format!("{size},"))).collect();
    let dtype = if found.parse::<u64>().is_ok() { "uint64" } else { "float64" };
    let error = error!(
        Value,
        "expected a whole decimal that fits int64, found {found}: spec={{'{path}': Spec(({shape}), '{dtype}')}} reads it with that dtype"
    );
    let levels = unnest(chunk, reading)?.levels;
    Err(match (0..chunk.num_rows()).find(|&row| contains_cell(&levels, row, cell)) {
        Some(row) => error.at_row(row as u64),
        None => error,
    })
}

/// A validity bitmap that marks each NaN as null. None if there is no NaN.
pub(super) fn nans(values: &[u8], dtype: DType) -> Option<NullBuffer> {
    fn find<T: Copy>(values: &[T], is_nan: impl Fn(T) -> bool) -> Option<NullBuffer> {
        // No early exit within a block, so that the loop is vectorised.
        let any = values.chunks(1024).any(|block| block.iter().fold(false, |any, &value| any | is_nan(value)));
        any.then(|| BooleanBuffer::collect_bool(values.len(), |at| !is_nan(values[at])).into())
    }
    match dtype {
        DType::Float16 => find(typed(values), half::f16::is_nan),
        DType::Float32 => find(typed(values), f32::is_nan),
        DType::Float64 => find(typed(values), f64::is_nan),
        _ => None,
    }
}
