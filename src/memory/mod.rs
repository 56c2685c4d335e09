//! Aligned memory that freezes into Arrow buffers, and threads that survive `fork`.

mod arena;
mod block;
mod region;
mod threads;

pub(crate) use arena::{Arena, Plot};
pub(crate) use block::Block;
pub(crate) use threads::{PerProcess, Threads};

use arrow::datatypes::ArrowNativeType;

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

/// How far ahead of its reads a gather prefetches. Prefetches overlap several times better than loads do.
pub(crate) const LINES_IN_FLIGHT: usize = 96;

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    // SAFETY: a prefetch reads nothing and never faults.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T1)
    };
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{0}]", in(reg) address, options(nostack, readonly, preserves_flags))
    };
    let _ = address;
}
