//! Memory for decoded columns, which are made together and dropped together.
//!
//! Laying them side by side puts even small columns on huge pages, which saves most page faults
//! while decoding and most TLB misses while gathering random rows.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex};

use arrow::buffer::Buffer;

use super::region::{ALIGNMENT, HUGE_PAGE, Region};
use crate::error::Result;

const MAX_SLAB_BYTES: usize = 256 << 20;

/// Hands out [`Plot`]s from a few large slabs.
pub(crate) struct Arena {
    slab_bytes: usize,
    /// The newest slab, and how much of it is taken.
    open: Mutex<Option<(Arc<Region>, usize)>>,
}

impl Arena {
    /// An arena for about `expected` bytes. It gives more if asked.
    pub fn new(expected: u64) -> Self {
        let expected = expected.min(MAX_SLAB_BYTES as u64) as usize;
        let slab_bytes = if expected < HUGE_PAGE { 0 } else { expected.next_multiple_of(HUGE_PAGE) };
        Self { slab_bytes, open: Mutex::new(None) }
    }

    /// `len` zeroed bytes.
    pub fn take(&self, len: usize) -> Result<Plot> {
        if len >= self.slab_bytes / 2 {
            return Ok(Plot { slab: Arc::new(Region::new(len)?), offset: 0, len });
        }
        let mut open = self.open.lock().expect("nothing panics under this lock");
        let (slab, offset) = match open.take() {
            Some((slab, taken)) if taken + len <= slab.len => (slab, taken),
            _ => (Arc::new(Region::new(self.slab_bytes)?), 0),
        };
        *open = Some((slab.clone(), (offset + len).next_multiple_of(ALIGNMENT)));
        Ok(Plot { slab, offset, len })
    }
}

/// Bytes of a slab that nothing else refers to.
pub(crate) struct Plot {
    slab: Arc<Region>,
    offset: usize,
    len: usize,
}

impl Plot {
    fn start(&self) -> std::ptr::NonNull<u8> {
        // SAFETY: the plot lies within its slab.
        unsafe { self.slab.start.add(self.offset) }
    }

    /// Hands the first `len` bytes to Arrow, with no copy.
    pub fn freeze(self, len: usize) -> Buffer {
        assert!(len <= self.len);
        // SAFETY: the slab keeps the bytes alive, and they are not written again.
        unsafe { Buffer::from_custom_allocation(self.start(), len, self.slab) }
    }
}

impl Deref for Plot {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the plot's bytes are initialised.
        unsafe { std::slice::from_raw_parts(self.start().as_ptr(), self.len) }
    }
}

impl DerefMut for Plot {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and plots never overlap.
        unsafe { std::slice::from_raw_parts_mut(self.start().as_ptr(), self.len) }
    }
}
