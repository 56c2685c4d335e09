//! Makes a lack of memory an error.
//!
//! Rust aborts when an ordinary allocation fails. So the large ones, which can fail, stop while there is still room
//! for the small ones, which cannot.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use memmap2::MmapMut;

use crate::error::{Error, Result, error};

/// What is left free for small allocations.
const HEADROOM_BYTES: usize = 32 << 20;
/// How much may be taken between two checks.
const UNCHECKED_BYTES: usize = 4 << 20;

pub(super) fn refused(bytes: usize) -> Error {
    error!(Memory, "{bytes} bytes of memory cannot be allocated")
}

/// An error unless `bytes` can be allocated now. Call it before a kernel that would abort without them.
pub(crate) fn check_available(bytes: usize) -> Result<()> {
    static UNCHECKED: AtomicUsize = AtomicUsize::new(0);
    if bytes < UNCHECKED_BYTES && UNCHECKED.fetch_add(bytes, Relaxed) + bytes < UNCHECKED_BYTES {
        return Ok(());
    }
    // The pages are never touched, so they cost two system calls and no memory.
    MmapMut::map_anon(bytes.saturating_add(HEADROOM_BYTES)).map_err(|_| refused(bytes))?;
    UNCHECKED.store(0, Relaxed);
    Ok(())
}

/// Makes room for `more` items, or says that the system has none.
pub(crate) fn reserve<T>(items: &mut Vec<T>, more: usize) -> Result<()> {
    let before = items.capacity();
    let bytes = items.len().saturating_add(more).saturating_mul(size_of::<T>());
    if more > before - items.len() {
        check_available(bytes)?;
    }
    items.try_reserve(more).map_err(|_| refused(bytes))
}

/// `len` zeros, where a file chooses `len`.
pub(crate) fn zeros<T: Clone + Default>(len: usize) -> Result<Vec<T>> {
    let mut zeros = Vec::new();
    zeros.try_reserve_exact(len).map_err(|_| error!(Memory, "memory for {len} values cannot be allocated"))?;
    zeros.resize(len, T::default());
    Ok(zeros)
}

/// glibc keeps what each thread has freed for that thread, which over many pools comes to more than a pool.
pub(crate) fn give_back_freed() {
    // SAFETY: it only touches memory that is free.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::malloc_trim(0)
    };
}
