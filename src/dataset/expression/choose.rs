//! Takes each row from one of two arrays, as CASE, `coalesce`, `least` and `greatest` do.

use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use arrow::compute::cast;
use arrow::compute::kernels::{cmp, zip::zip};
use arrow::datatypes::{ArrowNativeType, Float64Type};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, make_array};
use arrow_data::ArrayData;
use arrow_schema::DataType;

use super::operand::Values;
use crate::error::Result;
use crate::memory::{with_best_instructions, written};

/// `met` where `mask` is set, and `other` elsewhere. They have one type.
///
/// Arrow's `zip` copies run by run, which is slow for numbers under a mask with no pattern.
pub(super) fn choose(mask: &BooleanBuffer, met: &Values, other: &Values) -> Result<ArrayRef> {
    let data_type = met.array.data_type();
    let values = match data_type.primitive_width() {
        Some(1) => blend::<u8>(mask, met, other),
        Some(2) => blend::<u16>(mask, met, other),
        Some(4) => blend::<u32>(mask, met, other),
        Some(8) => blend::<u64>(mask, met, other),
        _ => return Ok(zip(&BooleanArray::new(mask.clone(), None), met, other)?),
    }?;
    let valid = &(mask & &met.valid(mask.len())) | &(&!mask & &other.valid(mask.len()));
    let data = ArrayData::builder(data_type.clone()).len(mask.len()).add_buffer(values);
    Ok(make_array(data.nulls(Some(NullBuffer::new(valid))).build()?))
}

fn blend<T: ArrowNativeType>(mask: &BooleanBuffer, met: &Values, other: &Values) -> Result<Buffer> {
    const WORD: usize = u64::BITS as usize;
    // The values, and how far on those of the next word of the mask lie.
    let [(met, met_stride), (other, other_stride)] = [met, other].map(|own| {
        let data = own.array.to_data();
        let values = ScalarBuffer::<T>::new(data.buffers()[0].clone(), data.offset(), data.len());
        if own.is_scalar { (vec![values[0]; WORD].into(), 0) } else { (values, WORD) }
    });
    let blended = written(mask.len(), |out: &mut [T]| {
        with_best_instructions(
            #[inline(always)]
            || {
                for (at, (out, word)) in out.chunks_mut(WORD).zip(mask.bit_chunks().iter_padded()).enumerate() {
                    let pairs = met[at * met_stride..].iter().zip(&other[at * other_stride..]);
                    for (bit, (out, (&met, &other))) in out.iter_mut().zip(pairs).enumerate() {
                        *out = std::hint::select_unpredictable(word >> bit & 1 == 1, met, other);
                    }
                }
            },
        )
    });
    Ok(blended?.into_inner())
}

/// The greatest or the least of `all` in each row, passing over nulls. NaN is above every number.
pub(super) fn extreme(all: &[Values], is_greatest: bool) -> Result<ArrayRef> {
    let rows = Values::rows(all);
    let mut best = all[0].spread(rows)?;
    for next in &all[1..] {
        let own = Values::each(best);
        let is_better = if is_greatest { is_above(next, &own, rows)? } else { is_above(&own, next, rows)? };
        best = choose(&(&next.valid(rows) & &(&is_better | &!&own.valid(rows))), next, &own)?;
    }
    Ok(best)
}

/// Anything for a null.
fn is_above(left: &Values, right: &Values, rows: usize) -> Result<BooleanBuffer> {
    if !left.array.data_type().is_floating() {
        return Ok(cmp::gt(left, right)?.into_parts().0);
    }
    let floats = |own: &Values| Ok::<_, crate::Error>(cast(&own.spread(rows)?, &DataType::Float64)?);
    let left = floats(left)?;
    let right = floats(right)?;
    let [left, right] = [&left, &right].map(|own| &own.as_primitive::<Float64Type>().values()[..rows]);
    Ok(BooleanBuffer::collect_bool(rows, |row| (left[row] > right[row]) | left[row].is_nan()))
}
