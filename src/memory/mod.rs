//! Aligned memory that freezes into Arrow buffers, and threads that survive `fork`.

mod append;
mod arena;
mod block;
mod budget;
mod copy;
mod cores;
mod detach;
mod headroom;
mod in_order;
mod large_bytes;
mod memo_map;
mod processor;
mod region;
mod this_thread;
mod threads;
mod try_map;

pub(crate) use append::{SHORT_BYTES, append_start};
pub(crate) use arena::{Arena, ArenaBytes};
pub(crate) use block::{Block, SpareRoom};
pub(crate) use budget::Budget;
pub(crate) use copy::{Original, copy_array, copy_bits, is_valid_text};
pub(crate) use detach::{all_detached, detached};
pub(crate) use headroom::{check_available, reserve, trim_heap, zeros};
pub(crate) use in_order::in_order;
pub(crate) use large_bytes::LargeBytes;
pub(crate) use memo_map::{MemoMap, get_or_make};
pub(crate) use processor::{LINES_IN_FLIGHT, prefetch, prefetched, prefetched_by, with_best_instructions};
#[cfg(target_arch = "x86_64")]
pub(crate) use processor::{has_avx2, has_avx512};
pub(crate) use region::ALIGNMENT;
pub use this_thread::on_this_thread;
pub(crate) use threads::{PerProcess, Threads};
pub(crate) use try_map::try_map;

use std::sync::{Mutex, MutexGuard, PoisonError};

use arrow::buffer::ScalarBuffer;
use arrow::datatypes::ArrowNativeType;

use crate::error::Result;

/// Locks `mutex` even if a thread panicked while holding it, since that panic is reported by itself.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Allocates `len` numbers in a recycled block, which avoids page faults. `write` must write all of them.
#[inline]
pub(crate) fn written<T: ArrowNativeType>(len: usize, write: impl FnOnce(&mut [T])) -> Result<ScalarBuffer<T>> {
    let mut block = Block::recycled(len.saturating_mul(size_of::<T>()))?;
    write(typed_mut(&mut block));
    Ok(block.freeze().into())
}

/// Reads aligned bytes as numbers.
pub(crate) fn typed<T: ArrowNativeType>(bytes: &[u8]) -> &[T] {
    // SAFETY: every bit pattern is a valid Arrow native value.
    let (before, values, _) = unsafe { bytes.align_to() };
    assert!(before.is_empty(), "the bytes are not aligned");
    values
}

/// Writes to aligned bytes as numbers.
pub(crate) fn typed_mut<T: ArrowNativeType>(bytes: &mut [u8]) -> &mut [T] {
    // SAFETY: every bit pattern is a valid Arrow native value, and none has padding.
    let (before, values, _) = unsafe { bytes.align_to_mut() };
    assert!(before.is_empty(), "the bytes are not aligned");
    values
}
