//! Zeroed memory from the system, on huge pages where it is large enough.

use std::alloc::{self, Layout};
use std::ptr::NonNull;

use memmap2::MmapMut;

use crate::error::{Result, error};

/// A cache line, and what JAX needs to take memory without a copy.
pub(super) const ALIGNMENT: usize = 64;
pub(super) const HUGE_PAGE: usize = 2 << 20;

/// `len` initialised bytes at [`ALIGNMENT`].
pub(super) struct Region {
    pub start: NonNull<u8>,
    pub len: usize,
    mapping: Option<MmapMut>,
}

// SAFETY: a region owns its bytes, and does nothing with them but free them.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Region {
    pub fn new(len: usize) -> Result<Self> {
        let refused = || error!(Memory, "{len} bytes of memory cannot be allocated");
        if len < HUGE_PAGE {
            // SAFETY: the layout's size is not zero.
            let start = NonNull::new(unsafe { alloc::alloc_zeroed(Self::heap_layout(len)) });
            return Ok(Self { start: start.ok_or_else(refused)?, len, mapping: None });
        }
        let padded = len.checked_add(HUGE_PAGE).ok_or_else(refused)?;
        let mut mapping = MmapMut::map_anon(padded).map_err(|_| refused())?;
        let skip = mapping.as_ptr().align_offset(HUGE_PAGE);
        // Only whole huge pages are asked for, so the last few bytes cost no more than their size.
        #[cfg(target_os = "linux")]
        let _ = mapping.advise_range(memmap2::Advice::HugePage, skip, len - len % HUGE_PAGE);
        let start = NonNull::from(&mut mapping[skip..]).cast();
        Ok(Self { start, len, mapping: Some(mapping) })
    }

    fn heap_layout(len: usize) -> Layout {
        Layout::from_size_align(len.max(1), ALIGNMENT).expect("heap regions are small")
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        if self.mapping.is_none() {
            // SAFETY: `new` allocated this with the same layout.
            unsafe { alloc::dealloc(self.start.as_ptr(), Self::heap_layout(self.len)) }
        }
    }
}
