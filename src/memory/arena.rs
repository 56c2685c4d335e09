//! Memory for decoded columns, which are allocated together and dropped together.
//!
//! Allocating them contiguously puts even small columns on huge pages, which avoids most page faults
//! while decoding and most TLB misses while gathering random rows.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex};

use arrow::buffer::Buffer;

use super::block::Block;
use super::region::{ALIGNMENT, HUGE_PAGE, Region};
use crate::error::Result;

const MAX_SLAB_BYTES: usize = 256 << 20;

/// Allocates [`ArenaBytes`] from a few large slabs.
pub(crate) struct Arena {
    /// None if the arena allocates recycled blocks instead.
    slab_bytes: Option<usize>,
    /// The newest slab, and how much of it is used.
    open: Mutex<Option<(Arc<Region>, usize)>>,
}

impl Arena {
    /// An arena for about `expected` bytes. It grows if needed.
    pub fn new(expected: u64) -> Self {
        let expected = expected.min(MAX_SLAB_BYTES as u64) as usize;
        let slab_bytes = if expected < HUGE_PAGE { 0 } else { expected.next_multiple_of(HUGE_PAGE) };
        Self { slab_bytes: Some(slab_bytes), open: Mutex::new(None) }
    }

    /// For short-lived columns, whose memory the next columns then reuse without a page fault.
    pub fn recycling() -> Self {
        Self { slab_bytes: None, open: Mutex::new(None) }
    }

    /// Allocates `len` zeroed bytes.
    pub fn take(&self, len: usize) -> Result<ArenaBytes> {
        let Some(slab_bytes) = self.slab_bytes else {
            let mut block = Block::recycled(len)?;
            block.fill(0);
            return Ok(ArenaBytes(Backing::Block(block)));
        };
        if len >= slab_bytes / 2 {
            return Ok(ArenaBytes(Backing::Slab { slab: Arc::new(Region::new(len)?), offset: 0, len }));
        }
        let mut open = self.open.lock().expect("nothing panics under this lock");
        let (slab, offset) = match open.take() {
            Some((slab, taken)) if taken + len <= slab.len => (slab, taken),
            _ => (Arc::new(Region::new(slab_bytes)?), 0),
        };
        *open = Some((slab.clone(), (offset + len).next_multiple_of(ALIGNMENT)));
        Ok(ArenaBytes(Backing::Slab { slab, offset, len }))
    }
}

/// An exclusively owned allocation from an [`Arena`].
pub(crate) struct ArenaBytes(Backing);

enum Backing {
    Slab { slab: Arc<Region>, offset: usize, len: usize },
    Block(Block),
}

impl ArenaBytes {
    /// Hands the first `len` bytes to Arrow, with no copy.
    pub fn freeze(self, len: usize) -> Buffer {
        assert!(len <= self.len());
        match self.0 {
            // SAFETY: the range is within the slab, which keeps the bytes alive, and they are not written again.
            Backing::Slab { slab, offset, .. } => unsafe {
                Buffer::from_custom_allocation(slab.start.add(offset), len, slab)
            },
            Backing::Block(block) => block.freeze().slice_with_length(0, len),
        }
    }
}

impl Deref for ArenaBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.0 {
            // SAFETY: the range is within its slab, whose bytes are initialised.
            Backing::Slab { slab, offset, len } => unsafe {
                std::slice::from_raw_parts(slab.start.add(*offset).as_ptr(), *len)
            },
            Backing::Block(block) => block,
        }
    }
}

impl DerefMut for ArenaBytes {
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.0 {
            // SAFETY: as above, and allocations never overlap.
            Backing::Slab { slab, offset, len } => unsafe {
                std::slice::from_raw_parts_mut(slab.start.add(*offset).as_ptr(), *len)
            },
            Backing::Block(block) => block,
        }
    }
}
