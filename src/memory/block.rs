//! Memory for one tensor, which is recycled when its last reference is dropped.

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use arrow::buffer::Buffer;

use super::budget::Budget;
use super::cores::current_core;
use super::region::{ALIGNMENT, HUGE_PAGE, Region, SLAB_BYTES};
use crate::error::Result;

/// The limit on spare memory in the whole process, before loaders add their [`SpareRoom`].
const BASE_SPARE_BYTES: usize = 24 << 20;
/// This many spare regions of one size, or this many bytes of them, count as plenty.
const SEARCHED_REGIONS: usize = 64;
const PLENTY_BYTES: usize = 2 << 20;
const MAX_CLASS_BYTES: usize = 1 << 30;
const CLASSES: usize = 4 * (MAX_CLASS_BYTES.ilog2() as usize + 2);

// Only `try_lock` is used: a lock that is held at a `fork` stays held in the child.
static SPARE: [Mutex<Vec<SpareRegion>>; CLASSES] = [const { Mutex::new(Vec::new()) }; CLASSES];
static SPARE_BYTES: AtomicUsize = AtomicUsize::new(0);
static MAX_SPARE_BYTES: AtomicUsize = AtomicUsize::new(BASE_SPARE_BYTES);

/// A spare region, and the core whose cache probably contains it.
struct SpareRegion {
    region: Region,
    core: u32,
}

/// Raises the limit on spare memory until it is dropped. A block is only spare between two uses, so peak memory stays
/// that of the batches that the loader prefetches.
#[derive(Default)]
pub(crate) struct SpareRoom(AtomicUsize);

impl SpareRoom {
    pub fn set(&self, bytes: usize) {
        MAX_SPARE_BYTES.fetch_add(bytes, Relaxed);
        MAX_SPARE_BYTES.fetch_sub(self.0.swap(bytes, Relaxed), Relaxed);
    }
}

impl Drop for SpareRoom {
    fn drop(&mut self) {
        self.set(0);
        if SPARE_BYTES.load(Relaxed) > MAX_SPARE_BYTES.load(Relaxed) {
            release_spare();
        }
    }
}

/// Owned bytes at 64-byte alignment.
pub(crate) struct Block {
    region: ManuallyDrop<Region>,
    len: usize,
    /// The core that allocated the block.
    core: u32,
}

impl Block {
    /// A block that may contain stale data: the caller must write every byte.
    pub fn recycled(len: usize) -> Result<Self> {
        let core = current_core();
        let region = match size_class(len) {
            None => Region::new(len)?,
            Some((class, size)) => match with_spare(class, |spare| take_spare(spare, size, core)).flatten() {
                Some(region) => {
                    SPARE_BYTES.fetch_sub(size, Relaxed);
                    region
                }
                None => Region::from_slab(size)?,
            },
        };
        Ok(Self { region: ManuallyDrop::new(region), len, core })
    }

    /// As [`Self::recycled`], for an array whose size differs from batch to batch. If no spare block fits, spare blocks
    /// of other sizes are freed first, when they exceed the batches' share of the budget.
    pub fn replacing(len: usize) -> Result<Self> {
        let has_spare = |(class, _)| with_spare(class, |spare| !spare.is_empty()) == Some(true);
        if len >= HUGE_PAGE
            && (SPARE_BYTES.load(Relaxed) + len) as u64 > Budget::current().batches()
            && !size_class(len).is_some_and(has_spare)
        {
            release_spare();
        }
        Self::recycled(len)
    }

    /// A block of zeros. A large block only commits memory as it is written.
    pub fn zeroed(len: usize) -> Result<Self> {
        Ok(Self { region: ManuallyDrop::new(Region::new(len)?), len, core: current_core() })
    }

    /// A long-lived block of zeros. Such blocks share huge pages, which avoids most of their page faults.
    pub fn lasting(len: usize) -> Result<Self> {
        Ok(Self { region: ManuallyDrop::new(Region::from_slab(len)?), len, core: current_core() })
    }

    /// The memory usage of a [long-lived](Self::lasting) block, including its share of its slab's unused space.
    pub fn footprint(&self) -> usize {
        self.len + if self.len < HUGE_PAGE { self.len * self.len / SLAB_BYTES } else { 0 }
    }

    /// Hands the bytes to Arrow, with no copy.
    pub fn freeze(self) -> Buffer {
        let start = self.region.start;
        let len = self.len;
        // SAFETY: the block keeps `len` bytes at `start` alive, and is not written again.
        unsafe { Buffer::from_custom_allocation(start, len, Arc::new(self)) }
    }
}

/// The size class of a request, and its allocated size: four sizes for each doubling.
fn size_class(len: usize) -> Option<(usize, usize)> {
    (len <= MAX_CLASS_BYTES).then(|| {
        let last = len.max(ALIGNMENT) - 1;
        let shift = last.ilog2() as usize - 2;
        (4 * shift + (last >> shift) - 4, ((last >> shift) + 1) << shift)
    })
}

fn with_spare<T>(class: usize, action: impl FnOnce(&mut Vec<SpareRegion>) -> T) -> Option<T> {
    let mut spare = (0..64).find_map(|_| SPARE[class].try_lock().inspect_err(|_| std::hint::spin_loop()).ok())?;
    Some(action(&mut spare))
}

/// Writing to memory that another core wrote means fetching it from that core's cache, which may be on another die.
///
/// So a core only takes another core's region if there are plenty of spares.
fn take_spare(spare: &mut Vec<SpareRegion>, size: usize, core: u32) -> Option<Region> {
    let own = spare.iter().rev().take(SEARCHED_REGIONS).position(|spare| spare.core == core);
    let loaders_room = MAX_SPARE_BYTES.load(Relaxed).saturating_sub(BASE_SPARE_BYTES);
    let are_plenty = spare.len() >= SEARCHED_REGIONS || spare.len() * size >= (loaders_room / 6).min(PLENTY_BYTES);
    let at =
        own.map(|from_end| spare.len() - 1 - from_end).or_else(|| spare.len().checked_sub(1).filter(|_| are_plenty))?;
    Some(spare.remove(at).region)
}

/// Frees all spare regions, so that sizes no longer in use do not crowd out the others.
fn release_spare() {
    for class in 0..CLASSES {
        for SpareRegion { region, .. } in with_spare(class, std::mem::take).unwrap_or_default() {
            SPARE_BYTES.fetch_sub(region.len, Relaxed);
        }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let region = unsafe { ManuallyDrop::take(&mut self.region) };
        let Some((class, size)) = size_class(region.len).filter(|&(_, size)| size == region.len) else {
            return;
        };
        let most = MAX_SPARE_BYTES.load(Relaxed);
        if size > most {
            return;
        }
        if SPARE_BYTES.load(Relaxed) + size > most {
            release_spare();
        }
        with_spare(class, |spare| {
            SPARE_BYTES.fetch_add(size, Relaxed);
            spare.push(SpareRegion { region, core: self.core });
        });
    }
}

impl Deref for Block {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the region has at least `len` initialised bytes.
        unsafe { std::slice::from_raw_parts(self.region.start.as_ptr(), self.len) }
    }
}

impl DerefMut for Block {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and the block is their only owner.
        unsafe { std::slice::from_raw_parts_mut(self.region.start.as_ptr(), self.len) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_serves_its_requests_with_little_to_spare() {
        for len in (0..5000).chain([MAX_CLASS_BYTES - 1, MAX_CLASS_BYTES]) {
            let (class, size) = size_class(len).unwrap();
            assert!(class < CLASSES && size >= len && size <= (len + len / 4).max(ALIGNMENT));
            assert_eq!(size_class(size), Some((class, size)));
        }
    }

    #[test]
    fn blocks_are_aligned_and_apart() {
        let mut blocks: Vec<_> = [0, 1, 100, 100, 3 << 20].map(|len| Block::recycled(len).unwrap()).into();
        blocks.iter_mut().zip(0..).for_each(|(block, mark)| block.fill(mark));
        for (block, mark) in blocks.into_iter().zip(0..) {
            let buffer = block.freeze();
            assert_eq!(buffer.as_ptr() as usize % ALIGNMENT, 0);
            assert!(buffer.iter().all(|&byte| byte == mark));
        }
    }

    #[test]
    fn an_impossible_size_is_an_error() {
        assert_eq!(Block::zeroed(usize::MAX / 2).err().unwrap().kind(), crate::ErrorKind::Memory);
    }
}
