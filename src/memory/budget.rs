//! How a loader's `memory` is shared out.
//!
//! ```text
//! streamed   | pool being served  3/8 | pool being loaded  3/8 | reading 1/8 | batches ahead 1/8 |
//! held       | the rows ...                 | decoded cells ...              | batches ahead 1/8 |
//! ```

use std::cell::Cell;

thread_local!(static OF_THREAD: Cell<Budget> = const { Cell::new(Budget::DEFAULT) });

/// A number of bytes, from which every size of reading and batching follows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    pub memory: u64,
}

impl Budget {
    /// A loader's, unless it is given one, and that of work which no loader owns.
    pub const DEFAULT: Self = Self { memory: 2 << 30 };

    /// That of the [`super::Threads`] that this runs on. Tables are shared by loaders, so they hold none of their own.
    pub fn current() -> Self {
        OF_THREAD.get()
    }

    pub(super) fn make_current(self) {
        OF_THREAD.set(self);
    }

    pub fn pool(self) -> u64 {
        (self.memory / 2 - self.memory / 8).max(1)
    }

    /// A group that cannot be cut may pass a pool's share, up to this.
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

    /// What data of `bytes` leaves for copies that save time, such as decoded images. Streamed data leaves nothing.
    pub fn left_by(self, bytes: u64) -> u64 {
        self.memory.saturating_sub(bytes).saturating_sub(self.batches())
    }
}
