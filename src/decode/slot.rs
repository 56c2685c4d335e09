//! The memory of a batch that decoders write.

use std::sync::{Mutex, PoisonError};

use crate::memory::lock;
use crate::tensor::{DType, Element};

/// The memory for one cell in one array of a batch. Elements that are not written are zero.
pub struct Slot<'a> {
    shape: &'a [usize],
    dtype: DType,
    bytes: &'a mut [u8],
    /// While false, the bytes are left over from an earlier batch.
    is_initialised: bool,
}

impl Slot<'_> {
    /// The declared shape, with each ragged axis at the batch's longest.
    pub fn shape(&self) -> &[usize] {
        self.shape
    }

    /// The elements, in row-major order.
    ///
    /// # Panics
    ///
    /// If `T` is not the declared dtype.
    pub fn values<T: Element>(&mut self) -> &mut [T] {
        assert_eq!(T::DTYPE, self.dtype, "a slot is written in the dtype that was declared");
        self.initialise();
        // SAFETY: the bytes are zeros or were written as elements of this dtype.
        let (before, values, _) = unsafe { self.bytes.align_to_mut() };
        assert!(before.is_empty(), "slots are aligned");
        values
    }

    /// The bytes, not cleared, for a writer that sets every one of them.
    pub(crate) fn overwrite(&mut self) -> &mut [u8] {
        self.is_initialised = true;
        self.bytes
    }

    fn initialise(&mut self) {
        if !self.is_initialised {
            self.overwrite().fill(0);
        }
    }
}

/// The slots of one array, which several threads write. Unwritten slots are zeroed on drop.
pub(super) struct Slots<'a>(Vec<Mutex<Slot<'a>>>);

impl<'a> Slots<'a> {
    pub fn new(bytes: &'a mut [u8], slot_bytes: usize, shape: &'a [usize], dtype: DType) -> Self {
        let slot = |bytes| Mutex::new(Slot { shape, dtype, bytes, is_initialised: false });
        Self(bytes.chunks_exact_mut(slot_bytes.max(1)).map(slot).collect())
    }

    /// An array with an axis of 0 has no slots.
    pub fn write(&self, index: usize, write: impl FnOnce(&mut Slot)) {
        if let Some(slot) = self.0.get(index) {
            write(&mut lock(slot));
        }
    }
}

impl Drop for Slots<'_> {
    fn drop(&mut self) {
        for slot in &mut self.0 {
            slot.get_mut().unwrap_or_else(PoisonError::into_inner).initialise();
        }
    }
}
