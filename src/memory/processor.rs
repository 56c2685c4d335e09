//! Prefetching, and vector instructions chosen at run time.

/// How far ahead of its reads a gather prefetches. Prefetches overlap several times better than loads do.
pub(crate) const LINES_IN_FLIGHT: usize = 96;

/// Prefetches the cache line at `address`, which need not be valid.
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

/// Iterates over `items`, calling `prefetch_item` up to [`LINES_IN_FLIGHT`] items ahead.
#[inline(always)]
pub(crate) fn prefetched<T>(items: &[T], prefetch_item: impl Fn(&T)) -> impl Iterator<Item = &T> {
    prefetched_by(LINES_IN_FLIGHT, items, prefetch_item)
}

/// As [`prefetched`], up to `distance` items ahead.
#[inline(always)]
pub(crate) fn prefetched_by<T>(distance: usize, items: &[T], prefetch_item: impl Fn(&T)) -> impl Iterator<Item = &T> {
    items.iter().take(distance).for_each(&prefetch_item);
    items.iter().enumerate().map(move |(position, item)| {
        if let Some(ahead) = items.get(position + distance) {
            prefetch_item(ahead);
        }
        item
    })
}

/// Whether the processor has AVX2 and the bit instructions that came with it.
#[cfg(target_arch = "x86_64")]
#[inline]
pub(crate) fn has_avx2() -> bool {
    use std::arch::is_x86_feature_detected as has;
    has!("avx2") && has!("bmi1") && has!("bmi2") && has!("popcnt")
}

/// Whether the processor can multiply vectors of 64-bit integers.
#[cfg(target_arch = "x86_64")]
#[inline]
pub(crate) fn has_avx512() -> bool {
    use std::arch::is_x86_feature_detected as has;
    has!("avx512f") && has!("avx512dq") && has!("avx512vl")
}

/// Runs `work` with the best SIMD instructions of this processor. `work` must be inlined.
#[inline(always)]
pub(crate) fn with_best_instructions<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if has_avx2() {
        #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
        fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: the processor has these instructions.
        return unsafe { with_avx2(work) };
    }
    work()
}
