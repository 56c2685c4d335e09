//! Joins the innermost values of samples into one flat array.

use std::sync::Arc;

use arrow::array::{LargeBinaryBuilder, LargeStringBuilder, NullBufferBuilder};
use arrow::buffer::{Buffer, NullBuffer};
use arrow_array::{ArrayRef, NullArray, make_array};
use arrow_schema::DataType;

use super::destination::Destination;
use super::promotion::{finer_time, promote, widest};
use super::slots::{Slots, count_all};
use super::value::{ArrayElements, SampleValue};
use super::zones::common_zone;
use crate::error::{Error, Result};
use crate::memory::{Block, typed};
use crate::spec::arrow_values;
use crate::tensor::{DType, NOT_A_TIME};

/// Adds the column and the row of one of a level's entries to an error.
pub(super) type Annotate<'a> = &'a dyn Fn(Error, usize) -> Error;

pub(super) fn text(level: &[Slots]) -> Result<ArrayRef> {
    let mut builder = LargeStringBuilder::with_capacity(level.len(), 0);
    for slots in level {
        match (slots.value, slots.elements()) {
            (SampleValue::Text(text), _) => builder.append_value(text),
            (_, Some(ArrayElements::Text(array))) => builder.append_array(array)?,
            _ => builder.append_null(),
        }
    }
    Ok(Arc::new(builder.finish()))
}

pub(super) fn bytes(level: &[Slots]) -> Result<ArrayRef> {
    let mut builder = LargeBinaryBuilder::with_capacity(level.len(), 0);
    for slots in level {
        match (slots.value, slots.elements()) {
            (SampleValue::Bytes(bytes), _) => builder.append_value(bytes),
            (_, Some(ArrayElements::Bytes(array))) => builder.append_array(array)?,
            _ => builder.append_null(),
        }
    }
    Ok(Arc::new(builder.finish()))
}

/// The numbers in their common dtype, which is None if all are null.
pub(super) fn numbers(
    level: &[Slots],
    destination: Destination,
    annotate: Annotate,
) -> Result<(ArrayRef, Option<DType>)> {
    let len = count_all(level);
    let Some(common) = common_dtype(level, destination, annotate)? else {
        return Ok((Arc::new(NullArray::new(len)), None));
    };
    let stored = if common == DType::BFloat16 { DType::Float32 } else { common };
    let (values, mut nulls) = match level {
        // A table's column is often one large array.
        [Slots { value: SampleValue::Tensor(tensor), .. }] if tensor.dtype() == stored => {
            (tensor.buffer().clone(), None)
        }
        _ => {
            destination.check_bytes(len.saturating_mul(stored.width()))?;
            join(level, len, stored, annotate)?
        }
    };
    if destination == Destination::Table && stored.is_time() {
        let are_times: NullBuffer = typed::<i64>(&values).iter().map(|&count| count != NOT_A_TIME).collect();
        nulls = NullBuffer::union(nulls.as_ref(), Some(&are_times));
    }
    // Arrow's dates have 32 bits, which cannot hold NaT.
    let stored = if stored == DType::Date && destination == Destination::Batch { DType::Int64 } else { stored };
    let mut array = arrow_values(stored, values, nulls)?;
    if let DType::DateTime(unit) = stored
        && let Some(zone) = common_zone(level, annotate)?
    {
        array = make_array(array.to_data().into_builder().data_type(DataType::Timestamp(unit, Some(zone))).build()?);
    }
    Ok((array, Some(common)))
}

fn common_dtype(level: &[Slots], destination: Destination, annotate: Annotate) -> Result<Option<DType>> {
    let mut scratch = [0; 8];
    let mut common = None;
    let mut has_signed = false;
    let mut all_are_nat = true;
    for (at, &slots) in level.iter().enumerate() {
        let Some((dtype, bytes)) = numbers_of(slots, &mut scratch) else { continue };
        let is_nat = dtype.is_time() && *bytes == NOT_A_TIME.to_ne_bytes();
        let follows_only_nat = all_are_nat;
        all_are_nat &= is_nat;
        has_signed |= matches!(dtype, DType::Int8 | DType::Int16 | DType::Int32 | DType::Int64);
        if common == Some(dtype) {
            continue;
        }
        let so_far = common.unwrap_or(dtype);
        common = Some(match finer_time(so_far, dtype) {
            Some(finer) if destination == Destination::Table => finer,
            // NaT fits every time dtype, so the other values decide.
            _ if is_nat && so_far.is_time() => so_far,
            _ if follows_only_nat && dtype.is_time() => dtype,
            _ => widest(so_far, dtype).map_err(|error| annotate(error, at))?,
        });
    }
    // A table of signed and unsigned integers is unsigned only if its values need that.
    if destination == Destination::Table && common == Some(DType::UInt64) && has_signed {
        let unsigned = level.iter().filter_map(|slots| slots.tensor()?.values::<u64>().ok());
        if unsigned.flatten().all(|&value| i64::try_from(value).is_ok()) {
            return Ok(Some(DType::Int64));
        }
    }
    Ok(common)
}

fn join(level: &[Slots], len: usize, dtype: DType, annotate: Annotate) -> Result<(Buffer, Option<NullBuffer>)> {
    let mut block = Block::recycled(len * dtype.width())?;
    let mut nulls = NullBufferBuilder::new(len);
    let mut unwritten = &mut block[..];
    let mut scratch = [0; 8];
    for (at, &slots) in level.iter().enumerate() {
        let count = slots.count();
        let target = unwritten.split_off_mut(..count * dtype.width()).expect("the slots were counted");
        let Some((own, source)) = numbers_of(slots, &mut scratch) else {
            target.fill(0);
            nulls.append_null();
            continue;
        };
        promote(own, source, dtype, target).map_err(|error| annotate(error, at))?;
        match slots.elements() {
            Some(ArrayElements::Masked(_, masked)) => nulls.append_buffer(masked),
            _ => nulls.append_n_non_nulls(count),
        }
    }
    Ok((block.freeze(), nulls.finish()))
}

/// The dtype and the bytes of some slots, or None for a null. A scalar is written to `scratch`.
fn numbers_of<'a>(slots: Slots<'a>, scratch: &'a mut [u8; 8]) -> Option<(DType, &'a [u8])> {
    let (dtype, bytes) = match slots.value {
        SampleValue::Bool(flag) => (DType::Bool, [u8::from(*flag); 8]),
        SampleValue::Int(int) => (DType::Int64, int.to_ne_bytes()),
        SampleValue::Float(float) => (DType::Float64, float.to_ne_bytes()),
        _ => return slots.tensor().map(|tensor| (tensor.dtype(), tensor.buffer().as_slice())),
    };
    *scratch = bytes;
    Some((dtype, &scratch[..dtype.width()]))
}
