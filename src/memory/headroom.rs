//! Turns running out of memory into an error.
//!
//! Rust aborts when an ordinary allocation fails. So large allocations are fallible, and fail while there is still
//! room for the small ones.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use memmap2::MmapMut;

use crate::error::{Error, Result, error};

/// The memory that is left free for small allocations.
const HEADROOM_BYTES: usize = 32 << 20;
/// How much may be allocated between two checks.
const UNCHECKED_BYTES: usize = 4 << 20;

pub(super) fn allocation_failed(bytes: usize) -> Error {
    error!(Memory, "{bytes} bytes of memory cannot be allocated")
}

/// An error unless `bytes` can be allocated now. Call it before a kernel that would abort without them.
pub(crate) fn check_available(bytes: usize) -> Result<()> {
    static UNCHECKED: AtomicUsize = AtomicUsize::new(0);
    if bytes < UNCHECKED_BYTES && UNCHECKED.fetch_add(bytes, Relaxed) + bytes < UNCHECKED_BYTES {
        return Ok(());
    }
    // The pages are never touched, so they cost two system calls and no memory.
    MmapMut::map_anon(bytes.saturating_add(HEADROOM_BYTES)).map_err(|_| allocation_failed(bytes))?;
    UNCHECKED.store(0, Relaxed);
    Ok(())
}

/// Reserves `more` items, or returns an error if memory runs out.
pub(crate) fn reserve<T>(items: &mut Vec<T>, more: usize) -> Result<()> {
    let before = items.capacity();
    let bytes = items.len().saturating_add(more).saturating_mul(size_of::<T>());
    if more > before - items.len() {
        check_available(bytes)?;
    }
    items.try_reserve(more).map_err(|_| allocation_failed(bytes))
}

/// A fallible vector of `len` zeros, for lengths that come from a file.
pub(crate) fn zeros<T: Clone + Default>(len: usize) -> Result<Vec<T>> {
    let mut zeros = Vec::new();
    zeros.try_reserve_exact(len).map_err(|_| error!(Memory, "memory for {len} values cannot be allocated"))?;
    zeros.resize(len, T::default());
    Ok(zeros)
}

/// Returns freed memory to the system. glibc retains it per thread, which over many pools adds up to more than a pool.
pub(crate) fn trim_heap() {
    // SAFETY: it only touches memory that is free.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::malloc_trim(0)
    };
}
