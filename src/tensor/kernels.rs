//! Runs Arrow's `take` and `filter` over a tensor's bytes, as rows of fixed-size binary or as numbers.
//!
//! A kernel allocates its own result, and aborts if it cannot.
//! So a large result is built from small tiles, in parallel,
//! each of which is copied into the result while it is still in the CPU cache.

use std::ptr::NonNull;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::buffer::{BooleanBuffer, Buffer, ScalarBuffer};
use arrow::compute::{filter, take};
use arrow_array::{Array, BooleanArray, FixedSizeBinaryArray, Int64Array};
use rayon::prelude::*;

use super::{DType, Tensor, byte_size};
use crate::error::Result;
use crate::memory::{Block, Threads, check_available};

/// A wider row is one long copy, and `take` would only add a second copy.
pub(super) const MAX_ROW_BYTES: usize = 2 << 10;
/// The approximate size of one tile of a result.
const TILE_BYTES: usize = 128 << 10;
/// The number of elements for one call of `filter`: a whole number of its mask's words.
const FILTERED_ELEMENTS: usize = 32 << 10;
/// From this many bytes on, threads save more than it costs to wake them.
const MIN_PARALLEL_BYTES: usize = 16 << 20;

/// Bytes seen as rows of one width.
pub(super) struct ByteRows<'a> {
    array: FixedSizeBinaryArray,
    source: std::marker::PhantomData<&'a [u8]>,
}

impl<'a> ByteRows<'a> {
    /// The whole rows in `source`. `width` is from 1 to [`MAX_ROW_BYTES`].
    pub fn new(source: &'a [u8], width: usize) -> Self {
        let source = &source[..source.len() / width * width];
        // SAFETY: the array lives no longer than the borrow, and `take` returns only copies of its bytes.
        let bytes = unsafe { Buffer::from_custom_allocation(NonNull::from(source).cast(), source.len(), Arc::new(())) };
        Self { array: FixedSizeBinaryArray::new(width as i32, bytes, None), source: std::marker::PhantomData }
    }

    /// The rows at `positions`, which are in range, as a tensor of `shape`.
    pub fn tensor_at(&self, positions: &ScalarBuffer<i64>, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let bytes = byte_size(dtype, shape)?;
        if bytes < MIN_PARALLEL_BYTES {
            check_available(bytes)?;
            let data = self.take(positions.clone())?;
            // Rust guarantees no alignment for bytes, though all common allocators provide it.
            if let Ok(tensor) = Tensor::from_buffer(dtype, shape, data) {
                return Ok(Tensor { is_own: true, ..tensor });
            }
        }
        let mut block = Block::recycled(bytes)?;
        self.copy_to(positions, &mut block)?;
        Tensor::from_block(dtype, shape, block)
    }

    /// Fills `target` with the rows at `positions`, which are in range.
    pub fn copy_to(&self, positions: &ScalarBuffer<i64>, target: &mut [u8]) -> Result<()> {
        let width = self.array.value_length() as usize;
        let rows = TILE_BYTES / width;
        let bytes = target.len();
        let tiles = target.chunks_mut(rows * width).zip((0..).step_by(rows)).collect();
        for_each(tiles, bytes, |(tile, first): (&mut [u8], usize)| {
            tile.copy_from_slice(&self.take(positions.slice(first, tile.len() / width))?);
            Ok(())
        })
    }

    fn take(&self, positions: ScalarBuffer<i64>) -> Result<Buffer> {
        Ok(take(&self.array, &Int64Array::new(positions, None), None)?.as_fixed_size_binary().values().clone())
    }
}

/// The elements of `source` whose bits are set in `mask`, which has a bit for each.
pub(super) fn filtered(source: &Tensor, mask: &BooleanBuffer) -> Result<Tensor> {
    let width = source.dtype.width();
    let count = mask.count_set_bits();
    let values = source.storage();
    let mut block = Block::recycled(count * width)?;
    let mut tiles = Vec::new();
    let mut unwritten = &mut *block;
    for first in (0..mask.len()).step_by(FILTERED_ELEMENTS) {
        let bits = mask.slice(first, FILTERED_ELEMENTS.min(mask.len() - first));
        let tile = unwritten.split_off_mut(..bits.count_set_bits() * width).expect("the counts add up");
        tiles.push((first, bits, tile));
    }
    for_each(tiles, count * width, |(first, bits, tile)| {
        let kept = filter(&values.slice(first, bits.len()), &BooleanArray::new(bits, None))?;
        tile.copy_from_slice(&kept.to_data().buffers()[0][..tile.len()]);
        Ok(())
    })?;
    Tensor::from_block(source.dtype, [count], block)
}

/// Runs `work` on each tile of a result of `bytes`, in parallel if the result is large.
fn for_each<T: Send>(tiles: Vec<T>, bytes: usize, work: impl Fn(T) -> Result<()> + Sync) -> Result<()> {
    match bytes < MIN_PARALLEL_BYTES {
        true => tiles.into_iter().try_for_each(work),
        false => Threads::shared().run(|| tiles.into_par_iter().try_for_each(&work)),
    }
}
