//! Zeroed memory from the system, on huge pages where it is large enough.

use std::alloc::{self, Layout};
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use memmap2::MmapMut;

use super::headroom::{allocation_failed, check_available};
use crate::error::Result;

/// A cache line, and the alignment that JAX needs for zero-copy arrays.
pub(crate) const ALIGNMENT: usize = 64;
pub(super) const HUGE_PAGE: usize = 2 << 20;

pub(super) const SLAB_BYTES: usize = 2 * HUGE_PAGE;
/// Regions of at least this size are allocated from a slab.
const MIN_SLAB_REGION_BYTES: usize = 32 << 10;
/// A multiple of every system's page size.
#[cfg(target_os = "linux")]
pub(super) const WHOLE_PAGES: usize = 64 << 10;

/// `len` initialised bytes at [`ALIGNMENT`].
pub(super) struct Region {
    pub start: NonNull<u8>,
    pub len: usize,
    /// None if the region is on the heap.
    mapping: Option<Arc<MmapMut>>,
}

// SAFETY: a region owns its bytes, and does nothing with them but free them.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Region {
    pub fn new(len: usize) -> Result<Self> {
        check_available(len)?;
        let allocation_failed = || allocation_failed(len);
        if len < HUGE_PAGE {
            // SAFETY: the layout's size is not zero.
            let start = NonNull::new(unsafe { alloc::alloc_zeroed(Self::heap_layout(len)) });
            return Ok(Self { start: start.ok_or_else(allocation_failed)?, len, mapping: None });
        }
        let padded = len.checked_add(HUGE_PAGE).ok_or_else(allocation_failed)?;
        let mut mapping = MmapMut::map_anon(padded).map_err(|_| allocation_failed())?;
        let skip = mapping.as_ptr().align_offset(HUGE_PAGE);
        // Only whole huge pages are requested, so the last few bytes cost no more than their size.
        #[cfg(target_os = "linux")]
        let _ = mapping.advise_range(memmap2::Advice::HugePage, skip, len - len % HUGE_PAGE);
        let start = NonNull::from(&mut mapping[skip..]).cast();
        Ok(Self { start, len, mapping: Some(mapping.into()) })
    }

    /// As [`Self::new`], but regions smaller than a huge page share one. Batches are written faster there.
    pub fn from_slab(len: usize) -> Result<Self> {
        /// The unused end of the newest slab. Only `try_lock` is used: a lock held at a `fork` stays held in the child.
        static REST: Mutex<Option<Region>> = Mutex::new(None);
        let (Ok(mut rest), MIN_SLAB_REGION_BYTES..HUGE_PAGE) = (REST.try_lock(), len) else { return Self::new(len) };
        let taken = len.next_multiple_of(ALIGNMENT);
        let rest = match &mut *rest {
            Some(rest) if taken <= rest.len => rest,
            spent => spent.insert(Self::new(SLAB_BYTES)?),
        };
        let region = Self { start: rest.start, len, mapping: rest.mapping.clone() };
        // SAFETY: `taken` is within the rest.
        rest.start = unsafe { rest.start.add(taken) };
        rest.len -= taken;
        Ok(region)
    }

    fn heap_layout(len: usize) -> Layout {
        Layout::from_size_align(len.max(1), ALIGNMENT).expect("heap regions are small")
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        match &self.mapping {
            // SAFETY: `new` allocated this with the same layout.
            None => unsafe { alloc::dealloc(self.start.as_ptr(), Self::heap_layout(self.len)) },
            // A neighbour that keeps the slab alive must not keep these pages too.
            #[cfg(target_os = "linux")]
            Some(slab) if Arc::strong_count(slab) > 1 => {
                let start = self.start.addr().get();
                let first = start.next_multiple_of(WHOLE_PAGES);
                let end = (start + self.len) / WHOLE_PAGES * WHOLE_PAGES;
                let advice = memmap2::UncheckedAdvice::DontNeed;
                let offset = first - slab.as_ptr().addr();
                // SAFETY: the pages are within this region, which is not used again.
                let _ = (first < end).then(|| unsafe { slab.unchecked_advise_range(advice, offset, end - first) });
            }
            Some(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dropping_a_carved_region_leaves_its_neighbours_whole() {
        let bytes = |region: &Region| std::ptr::slice_from_raw_parts_mut(region.start.as_ptr(), region.len);
        let regions: Vec<_> = (1..40).map(|step| Region::from_slab(step * 40_001).unwrap()).collect();
        // SAFETY: each region has its own initialised bytes, here and below.
        regions.iter().for_each(|region| unsafe { &mut *bytes(region) }.fill(7));
        let kept: Vec<_> = regions.into_iter().step_by(2).collect();
        assert!(kept.iter().all(|region| unsafe { &*bytes(region) } == vec![7; region.len]));
    }
}
