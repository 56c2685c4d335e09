//! Memory for decoded columns, which are made together and dropped together.
//!
//! Laying them side by side puts even small columns on huge pages, which saves most page faults
//! while decoding and most TLB misses while gathering random rows.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex};

use arrow::buffer::Buffer;

use super::block::Block;
use super::region::{ALIGNMENT, HUGE_PAGE, Region};
use crate::error::Result;

const MAX_SLAB_BYTES: usize = 256 << 20;

/// Hands out [`Plot`]s from a few large slabs.
pub(crate) struct Arena {
    /// None if it hands out recycled blocks.
    slab_bytes: Option<usize>,
    /// The newest slab, and how much of it is taken.
    open: Mutex<Option<(Arc<Region>, usize)>>,
}

impl Arena {
    /// An arena for about `expected` bytes. It gives more if asked.
    pub fn new(expected: u64) -> Self {
        let expected = expected.min(MAX_SLAB_BYTES as u64) as usize;
        let slab_bytes = if expected < HUGE_PAGE { 0 } else { expected.next_multiple_of(HUGE_PAGE) };
        Self { slab_bytes: Some(slab_bytes), open: Mutex::new(None) }
    }

    /// For columns that are soon dropped, whose memory the next ones then use without a page fault.
    pub fn recycling() -> Self {
        Self { slab_bytes: None, open: Mutex::new(None) }
    }

    /// `len` zeroed bytes.
    pub fn take(&self, len: usize) -> Result<Plot> {
        let Some(slab_bytes) = self.slab_bytes else {
            let mut block = Block::recycled(len)?;
            block.fill(0);
            return Ok(Plot(Ground::Block(block)));
        };
        if len >= slab_bytes / 2 {
            return Ok(Plot(Ground::Slab { slab: Arc::new(Region::new(len)?), offset: 0, len }));
        }
        let mut open = self.open.lock().expect("nothing panics under this lock");
        let (slab, offset) = match open.take() {
            Some((slab, taken)) if taken + len <= slab.len => (slab, taken),
            _ => (Arc::new(Region::new(slab_bytes)?), 0),
        };
        *open = Some((slab.clone(), (offset + len).next_multiple_of(ALIGNMENT)));
        Ok(Plot(Ground::Slab { slab, offset, len }))
    }
}

/// Bytes that nothing else refers to.
pub(crate) struct Plot(Ground);

enum Ground {
    Slab { slab: Arc<Region>, offset: usize, len: usize },
    Block(Block),
}

impl Plot {
    /// Hands the first `len` bytes to Arrow, with no copy.
    pub fn freeze(self, len: usize) -> Buffer {
        assert!(len <= self.len());
        match self.0 {
            // SAFETY: the plot lies within the slab, which keeps the bytes alive, and they are not written again.
            Ground::Slab { slab, offset, .. } => unsafe {
                Buffer::from_custom_allocation(slab.start.add(offset), len, slab)
            },
            Ground::Block(block) => block.freeze().slice_with_length(0, len),
        }
    }
}

impl Deref for Plot {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.0 {
            // SAFETY: the plot lies within its slab, whose bytes are initialised.
            Ground::Slab { slab, offset, len } => unsafe {
                std::slice::from_raw_parts(slab.start.add(*offset).as_ptr(), *len)
            },
            Ground::Block(block) => block,
        }
    }
}

impl DerefMut for Plot {
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.0 {
            // SAFETY: as above, and plots never overlap.
            Ground::Slab { slab, offset, len } => unsafe {
                std::slice::from_raw_parts_mut(slab.start.add(*offset).as_ptr(), *len)
            },
            Ground::Block(block) => block,
        }
    }
}
