//! Large heap buffers that would exceed the budget if the allocator retained them after they are freed.
//!
//! glibc keeps up to twice the largest allocation at the end of each thread's heap, even through `trim_heap`.

use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;

use arrow::buffer::Buffer;

use super::budget::Budget;
use super::region::HUGE_PAGE;

/// A buffer that returns its pages to the system on drop, if it is a large share of the budget for reading.
pub(crate) struct LargeBytes {
    bytes: Vec<u8>,
    releases_pages: bool,
}

impl LargeBytes {
    pub fn new(bytes: Vec<u8>) -> Self {
        let releases_pages = bytes.len() >= HUGE_PAGE && bytes.len() as u64 > Budget::current().reading() / 2;
        Self { bytes, releases_pages }
    }

    /// Hands the bytes to Arrow, with no copy.
    pub fn freeze(mut self) -> Buffer {
        if !self.releases_pages {
            return std::mem::take(&mut self.bytes).into();
        }
        let start = NonNull::from(&self.bytes[..]).cast();
        let len = self.bytes.len();
        // SAFETY: the vector keeps `len` bytes at `start` alive, and is not written again.
        unsafe { Buffer::from_custom_allocation(start, len, Arc::new(self)) }
    }
}

impl Deref for LargeBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
impl Drop for LargeBytes {
    fn drop(&mut self) {
        use super::region::WHOLE_PAGES;
        if self.releases_pages {
            let skip = self.bytes.as_ptr().align_offset(WHOLE_PAGES);
            let pages = &mut self.bytes[skip..];
            // SAFETY: the pages are within the vector, which is not read again.
            unsafe {
                libc::madvise(pages.as_mut_ptr().cast(), pages.len() / WHOLE_PAGES * WHOLE_PAGES, libc::MADV_DONTNEED)
            };
        }
    }
}
