//! How a loader's `memory` is divided.
//!
//! ```text
//! streamed   | pool being served  3/8 | pool being loaded  3/8 | reading 1/8 | batches ahead 1/8 |
//! in memory  | the rows ...                 | decoded cells ...              | batches ahead 1/8 |
//! ```

use std::cell::Cell;

thread_local!(static OF_THREAD: Cell<Budget> = const { Cell::new(Budget::DEFAULT) });

/// A memory budget in bytes, from which all buffer sizes for reading and batching are derived.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    pub memory: u64,
}

impl Budget {
    /// The default for a loader, and the budget of work that no loader owns.
    pub const DEFAULT: Self = Self { memory: 2 << 30 };

    /// The budget of the current [`super::Threads`]. Tables are shared between loaders, so they store no budget.
    pub fn current() -> Self {
        OF_THREAD.get()
    }

    pub(super) fn make_current(self) {
        OF_THREAD.set(self);
    }

    pub fn pool(self) -> u64 {
        (self.memory / 2 - self.memory / 8).max(1)
    }

    /// A group that cannot be split may exceed a pool's share, up to this size.
    pub fn largest_group(self) -> u64 {
        self.memory / 2
    }

    /// Requests in flight, and rows that a step is working on.
    pub const fn reading(self) -> u64 {
        self.memory / 8
    }

    /// The most threads that load pools.
    pub fn readers(self) -> usize {
        (self.reading() >> 20).clamp(4, 1 << 16) as usize
    }

    pub fn batches(self) -> u64 {
        self.memory / 8
    }

    /// The memory left for caches, such as decoded images, beside `bytes` of data. Streamed data leaves none.
    pub fn left_by(self, bytes: u64) -> u64 {
        self.memory.saturating_sub(bytes).saturating_sub(self.batches())
    }
}
