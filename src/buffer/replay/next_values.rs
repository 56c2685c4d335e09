//! Stores the values of `next_of` columns that cannot be read from a following step.

use std::collections::HashMap;

use crate::error::{Result, error};

/// One row for each step that ends an episode or is its environment's newest. Freed rows are reused.
pub(super) struct NextValues {
    /// The bytes of all the `next_of` fields of one step.
    width: usize,
    rows: Vec<u8>,
    unused_starts: Vec<usize>,
    start_of_slot: HashMap<usize, usize, ahash::RandomState>,
}

impl NextValues {
    pub fn new(width: usize) -> Self {
        Self { width, rows: Vec::new(), unused_starts: Vec::new(), start_of_slot: HashMap::default() }
    }

    /// Reserves `count` more rows. Memory is only committed as they are written.
    pub fn reserve(&mut self, count: usize) -> Result<()> {
        let bytes = count.saturating_sub(self.unused_starts.len()).saturating_mul(self.width);
        self.rows.try_reserve(bytes).map_err(|_| error!(Memory, "{bytes} bytes of memory cannot be allocated"))
    }

    pub fn get(&self, slot: usize) -> Option<&[u8]> {
        self.start_of_slot.get(&slot).map(|&start| &self.rows[start..][..self.width])
    }

    /// The row of `slot`, to be written.
    pub fn insert(&mut self, slot: usize) -> &mut [u8] {
        let start = *self.start_of_slot.entry(slot).or_insert_with(|| {
            self.unused_starts.pop().unwrap_or_else(|| {
                self.rows.resize(self.rows.len() + self.width, 0);
                self.rows.len() - self.width
            })
        });
        &mut self.rows[start..][..self.width]
    }

    pub fn remove(&mut self, slot: usize) {
        self.unused_starts.extend(self.start_of_slot.remove(&slot));
    }
}
