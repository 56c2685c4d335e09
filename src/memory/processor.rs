//! Prefetching, and vector instructions chosen at run time.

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

/// Each of `items`, which `ask_for` has been given up to [`LINES_IN_FLIGHT`] turns earlier.
#[inline(always)]
pub(crate) fn prefetched<T>(items: &[T], ask_for: impl Fn(&T)) -> impl Iterator<Item = &T> {
    prefetched_by(LINES_IN_FLIGHT, items, ask_for)
}

/// As [`prefetched`], up to `turns` earlier.
#[inline(always)]
pub(crate) fn prefetched_by<T>(turns: usize, items: &[T], ask_for: impl Fn(&T)) -> impl Iterator<Item = &T> {
    items.iter().take(turns).for_each(&ask_for);
    items.iter().enumerate().map(move |(position, item)| {
        if let Some(ahead) = items.get(position + turns) {
            ask_for(ahead);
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

/// Runs `work`, which must be inlined, as compiled for this processor.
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
