//! Moves numbers and times by their width alone, into memory that is recycled or on huge pages.

use std::ops::Range;

use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::compute::take;
use arrow::datatypes::ArrowNativeType;
use arrow::util::bit_util::unset_bit;
use arrow_array::{Array, ArrayRef, UInt32Array, make_array};
use arrow_data::ArrayData;
use arrow_schema::DataType;

use crate::error::Result;
use crate::memory::{Block, prefetch, typed, typed_mut, written};

/// How many values ahead a scatter asks for its destination.
const AHEAD: usize = 32;

/// Calls a generic function with the unsigned integer that is `width` bytes wide.
macro_rules! by_width {
    ($width:expr, $function:ident($($argument:expr),*)) => {
        match $width {
            1 => $function::<u8>($($argument),*),
            2 => $function::<u16>($($argument),*),
            4 => $function::<u32>($($argument),*),
            _ => $function::<u64>($($argument),*),
        }
    };
}

/// The bytes of a value, for the types that are handled here.
pub(super) fn width_of(data_type: &DataType) -> Option<usize> {
    data_type.primitive_width().filter(|width| *width <= size_of::<u64>())
}

fn bytes_of(values: &ArrayRef, width: usize) -> Buffer {
    let data = values.to_data();
    data.buffers()[0].slice_with_length(data.offset() * width, data.len() * width)
}

fn array_of(data_type: &DataType, len: usize, bytes: Buffer, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
    Ok(make_array(ArrayData::builder(data_type.clone()).len(len).add_buffer(bytes).nulls(nulls).build()?))
}

/// As Arrow's `take`.
pub(super) fn take_values(values: &ArrayRef, rows: &UInt32Array) -> Result<ArrayRef> {
    fn gather<T: ArrowNativeType>(values: &[u8], rows: &[u32]) -> Result<Buffer> {
        let values = typed::<T>(values);
        let fill = |out: &mut [T]| out.iter_mut().zip(rows).for_each(|(out, &row)| *out = values[row as usize]);
        Ok(written(rows.len(), fill)?.into_inner())
    }
    match width_of(values.data_type()).filter(|_| values.null_count() + rows.null_count() == 0) {
        Some(width) => {
            let bytes = by_width!(width, gather(&bytes_of(values, width), rows.values()))?;
            array_of(values.data_type(), rows.len(), bytes, None)
        }
        None => Ok(take(values, rows, None)?),
    }
}

/// Values of an array, or a number of nulls.
pub(super) enum Run {
    Items(Range<usize>),
    Nulls(usize),
}

/// The `len` values of `runs`, end to end. None unless they are of a type that is handled here.
pub(super) fn join_runs(values: &ArrayRef, runs: &[Run], len: usize) -> Result<Option<ArrayRef>> {
    let Some(width) = width_of(values.data_type()) else { return Ok(None) };
    let old = bytes_of(values, width);
    let mut new = Block::recycled(len * width)?;
    let mut valid = Validity::new(len);
    let mut done = 0;
    for run in runs {
        match run {
            Run::Items(items) => {
                new[done * width..][..items.len() * width]
                    .copy_from_slice(&old[items.start * width..items.end * width]);
                if let Some(nulls) = values.nulls().filter(|nulls| nulls.null_count() > 0) {
                    valid.copy(done, nulls, items.clone());
                }
                done += items.len();
            }
            Run::Nulls(count) => {
                new[done * width..][..count * width].fill(0);
                (done..done + count).for_each(|at| valid.unset(at));
                done += count;
            }
        }
    }
    array_of(values.data_type(), len, new.freeze(), valid.finish()).map(Some)
}

/// Bits that are all set, and take no memory until one is not.
struct Validity {
    len: usize,
    bits: Option<Vec<u8>>,
}

impl Validity {
    fn new(len: usize) -> Self {
        Self { len, bits: None }
    }

    #[inline]
    fn unset(&mut self, at: usize) {
        unset_bit(self.bits.get_or_insert_with(|| vec![u8::MAX; self.len.div_ceil(8)]), at);
    }

    /// Gives the bits from `first` on the values of some `items` of `nulls`.
    fn copy(&mut self, first: usize, nulls: &NullBuffer, items: Range<usize>) {
        let own = nulls.inner().inner().bit_chunks(nulls.offset() + items.start, items.len());
        for (word, start) in own.iter_padded().zip((0..items.len()).step_by(64)) {
            let mut missing = !word & u64::MAX >> 64usize.saturating_sub(items.len() - start);
            while missing != 0 {
                self.unset(first + start + missing.trailing_zeros() as usize);
                missing &= missing - 1;
            }
        }
    }

    fn finish(self) -> Option<NullBuffer> {
        self.bits.map(|bits| BooleanBuffer::new(bits.into(), 0, self.len).into())
    }
}

/// A column whose values are put in their places in any order.
pub(super) struct Scattered {
    data_type: DataType,
    width: usize,
    values: Block,
    valid: Validity,
}

impl Scattered {
    /// For a type that has a [`width_of`].
    pub fn new(data_type: &DataType, len: usize) -> Result<Self> {
        let width = width_of(data_type).expect("the type has a width");
        Ok(Self { data_type: data_type.clone(), width, values: Block::zeroed(len * width)?, valid: Validity::new(len) })
    }

    pub fn put(&mut self, values: &ArrayRef, places: &[usize]) {
        fn scatter<T: ArrowNativeType>(values: &[u8], places: &[usize], out: &mut [u8]) {
            let out = typed_mut::<T>(out);
            for (row, (&value, &place)) in typed::<T>(values).iter().zip(places).enumerate() {
                prefetch(out.as_ptr().wrapping_add(places.get(row + AHEAD).copied().unwrap_or(0)));
                out[place] = value;
            }
        }
        by_width!(self.width, scatter(&bytes_of(values, self.width), places, &mut self.values));
        if let Some(nulls) = values.nulls() {
            (!nulls.inner()).set_indices().for_each(|row| self.valid.unset(places[row]));
        }
    }

    pub fn finish(self) -> Result<ArrayRef> {
        array_of(&self.data_type, self.valid.len, self.values.freeze(), self.valid.finish())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::Int16Array;

    use super::*;

    #[test]
    fn runs_and_scattered_values_keep_their_nulls() {
        let all: Vec<Option<i16>> = (0..300).map(|value| (value % 7 != 3).then_some(value)).collect();
        let values = (Arc::new(Int16Array::from(all.clone())) as ArrayRef).slice(5, 290);
        let runs = [Run::Items(1..130), Run::Nulls(3), Run::Items(200..264), Run::Items(9..10)];
        let expected = [&all[6..135], &[None; 3], &all[205..269], &all[14..15]].concat();
        let joined = join_runs(&values, &runs, expected.len()).unwrap().unwrap();
        assert_eq!(joined.as_ref(), &Int16Array::from(expected) as &dyn Array);

        let mut reversed = Scattered::new(values.data_type(), 290).unwrap();
        reversed.put(&values, &Vec::from_iter((0..290).rev()));
        let expected = Int16Array::from_iter(all[5..295].iter().rev().copied());
        assert_eq!(reversed.finish().unwrap().as_ref(), &expected as &dyn Array);
    }
}
