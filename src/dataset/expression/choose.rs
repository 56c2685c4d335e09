//! Selects each row from one of two arrays, as CASE, `coalesce`, `least` and `greatest` do.

use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use arrow::compute::cast;
use arrow::compute::kernels::{cmp, zip::zip};
use arrow::datatypes::{ArrowNativeType, Float64Type};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray};
use arrow_schema::DataType;

use super::operand::Values;
use crate::dataset::fixed_width::{array_of, bytes_of};
use crate::error::Result;
use crate::memory::{with_best_instructions, written};

/// `if_set` where `mask` is set, and `other` elsewhere. Both have the same type.
///
/// Arrow's `zip` copies run by run, which is slow for numbers when the mask is random.
pub(super) fn choose(mask: &BooleanBuffer, if_set: &Values, other: &Values) -> Result<ArrayRef> {
    let data_type = if_set.array.data_type();
    let values = match data_type.primitive_width() {
        Some(1) => blend::<u8>(mask, if_set, other),
        Some(2) => blend::<u16>(mask, if_set, other),
        Some(4) => blend::<u32>(mask, if_set, other),
        Some(8) => blend::<u64>(mask, if_set, other),
        _ => return Ok(zip(&BooleanArray::new(mask.clone(), None), if_set, other)?),
    }?;
    let valid = &(mask & &if_set.valid(mask.len())) | &(&!mask & &other.valid(mask.len()));
    array_of(data_type, mask.len(), values, Some(NullBuffer::new(valid)))
}

fn blend<T: ArrowNativeType>(mask: &BooleanBuffer, if_set: &Values, other: &Values) -> Result<Buffer> {
    const WORD: usize = u64::BITS as usize;
    // The values, and their stride per word of the mask. A scalar has stride 0.
    let [(if_set, set_stride), (other, other_stride)] = [if_set, other].map(|own| {
        let values = ScalarBuffer::<T>::from(bytes_of(&own.array, size_of::<T>()));
        if own.is_scalar { (vec![values[0]; WORD].into(), 0) } else { (values, WORD) }
    });
    let blended = written(mask.len(), |out: &mut [T]| {
        with_best_instructions(
            #[inline(always)]
            || {
                for (at, (out, word)) in out.chunks_mut(WORD).zip(mask.bit_chunks().iter_padded()).enumerate() {
                    let pairs = if_set[at * set_stride..].iter().zip(&other[at * other_stride..]);
                    for (bit, (out, (&if_set, &other))) in out.iter_mut().zip(pairs).enumerate() {
                        *out = std::hint::select_unpredictable(word >> bit & 1 == 1, if_set, other);
                    }
                }
            },
        )
    });
    Ok(blended?.into_inner())
}

/// The greatest or the least of `all` in each row, skipping nulls. NaN is greater than every number.
pub(super) fn extreme(all: &[Values], is_greatest: bool) -> Result<ArrayRef> {
    let rows = Values::rows(all);
    let mut best = all[0].broadcast(rows)?;
    for next in &all[1..] {
        let own = Values::array(best);
        let is_better = if is_greatest { is_above(next, &own, rows)? } else { is_above(&own, next, rows)? };
        best = choose(&(&next.valid(rows) & &(&is_better | &!&own.valid(rows))), next, &own)?;
    }
    Ok(best)
}

/// The result is unspecified where either side is null.
fn is_above(left: &Values, right: &Values, rows: usize) -> Result<BooleanBuffer> {
    if !left.array.data_type().is_floating() {
        return Ok(cmp::gt(left, right)?.into_parts().0);
    }
    let floats = |own: &Values| Ok::<_, crate::Error>(cast(&own.broadcast(rows)?, &DataType::Float64)?);
    let left = floats(left)?;
    let right = floats(right)?;
    let [left, right] = [&left, &right].map(|own| &own.as_primitive::<Float64Type>().values()[..rows]);
    Ok(BooleanBuffer::collect_bool(rows, |row| (left[row] > right[row]) | left[row].is_nan()))
}
