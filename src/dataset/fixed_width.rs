//! Copies numbers and times by their byte width alone, into memory that is recycled or on huge pages.

use std::ops::Range;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering::Relaxed};

use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::compute::take;
use arrow::datatypes::ArrowNativeType;
use arrow::util::bit_util::unset_bit;
use arrow_array::{Array, ArrayRef, UInt32Array, make_array};
use arrow_data::ArrayData;
use arrow_schema::DataType;

use crate::error::Result;
use crate::memory::{Block, prefetch, typed, written};

/// How many values ahead a scatter prefetches its destination.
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

/// The byte width of a value, for the types that this module handles.
pub(super) fn width_of(data_type: &DataType) -> Option<usize> {
    data_type.primitive_width().filter(|width| *width <= size_of::<u64>())
}

pub(super) fn bytes_of(values: &dyn Array, width: usize) -> Buffer {
    let data = values.to_data();
    data.buffers()[0].slice_with_length(data.offset() * width, data.len() * width)
}

pub(super) fn array_of(data_type: &DataType, len: usize, bytes: Buffer, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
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

/// A range of an array's values, or a number of nulls.
pub(super) enum Run {
    Items(Range<usize>),
    Nulls(usize),
}

/// Concatenates the `len` values of `runs`. None if this module does not handle their type.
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

/// A validity bitmap that starts all set, and allocates only when a bit is unset.
pub(super) struct Validity {
    len: usize,
    bits: Option<Vec<u8>>,
}

impl Validity {
    pub fn new(len: usize) -> Self {
        Self { len, bits: None }
    }

    #[inline]
    fn unset(&mut self, at: usize) {
        unset_bit(self.bits.get_or_insert_with(|| vec![u8::MAX; self.len.div_ceil(8)]), at);
    }

    /// Unsets the bit at the position of each null of `values`.
    pub fn unset_nulls(&mut self, values: &ArrayRef, positions: &[usize]) {
        if let Some(nulls) = values.nulls().filter(|nulls| nulls.null_count() > 0) {
            (!nulls.inner()).set_indices().for_each(|row| self.unset(positions[row]));
        }
    }

    /// Unsets the bits that `other` has unset.
    pub fn merge(&mut self, other: Self) {
        match (&mut self.bits, other.bits) {
            (Some(own), Some(other)) => own.iter_mut().zip(other).for_each(|(own, other)| *own &= other),
            (own @ None, other) => *own = other,
            (Some(_), None) => {}
        }
    }

    /// Copies the bits of some `items` of `nulls` to the bits from `first` on.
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

/// A column whose values are written to their positions in any order, by any number of threads.
pub(super) struct Scattered {
    data_type: DataType,
    width: usize,
    values: Block,
}

/// The writer of a [`Scattered`]. Two threads write to one position only if the data has duplicates.
pub(super) enum Scatterer<'a> {
    Bytes1(&'a [AtomicU8]),
    Bytes2(&'a [AtomicU16]),
    Bytes4(&'a [AtomicU32]),
    Bytes8(&'a [AtomicU64]),
}

impl Scattered {
    /// A column of zeros. Its type must have a [`width_of`].
    pub fn new(data_type: &DataType, len: usize) -> Result<Self> {
        let width = width_of(data_type).expect("the type has a width");
        Ok(Self { data_type: data_type.clone(), width, values: Block::zeroed(len * width)? })
    }

    pub fn scatterer(&mut self) -> Scatterer<'_> {
        let bytes = &mut self.values[..];
        // SAFETY: any bit pattern is a valid atomic integer, and the bytes stay borrowed for as long as the atomics do.
        unsafe {
            match self.width {
                1 => Scatterer::Bytes1(bytes.align_to_mut().1),
                2 => Scatterer::Bytes2(bytes.align_to_mut().1),
                4 => Scatterer::Bytes4(bytes.align_to_mut().1),
                _ => Scatterer::Bytes8(bytes.align_to_mut().1),
            }
        }
    }

    /// `filled` marks the positions that were written, or is None if all were. `valid` unsets those that received a
    /// null.
    pub fn finish(self, filled: Option<&NullBuffer>, valid: Validity) -> Result<ArrayRef> {
        let len = self.values.len() / self.width;
        array_of(&self.data_type, len, self.values.freeze(), NullBuffer::union(filled, valid.finish().as_ref()))
    }
}

impl Scatterer<'_> {
    pub fn put(&self, values: &ArrayRef, positions: &[usize]) {
        #[inline(always)]
        fn scatter<T: ArrowNativeType, A>(values: &ArrayRef, positions: &[usize], out: &[A], store: impl Fn(&A, T)) {
            let values = bytes_of(values, size_of::<T>());
            for (row, (&value, &position)) in typed::<T>(&values).iter().zip(positions).enumerate() {
                prefetch(out.as_ptr().wrapping_add(positions.get(row + AHEAD).copied().unwrap_or(0)));
                store(&out[position], value);
            }
        }
        match self {
            Self::Bytes1(out) => scatter(values, positions, out, |out, value| out.store(value, Relaxed)),
            Self::Bytes2(out) => scatter(values, positions, out, |out, value| out.store(value, Relaxed)),
            Self::Bytes4(out) => scatter(values, positions, out, |out, value| out.store(value, Relaxed)),
            Self::Bytes8(out) => scatter(values, positions, out, |out, value| out.store(value, Relaxed)),
        }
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
        let positions = Vec::from_iter((0..290).rev());
        reversed.scatterer().put(&values, &positions);
        let mut valid = Validity::new(290);
        valid.unset_nulls(&values, &positions);
        let expected = Int16Array::from_iter(all[5..295].iter().rev().copied());
        assert_eq!(reversed.finish(None, valid).unwrap().as_ref(), &expected as &dyn Array);
    }
}
