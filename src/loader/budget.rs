//! How a loader's `memory` is shared out.
//!
//! ```text
//! streamed   | pool being served  3/8 | pool being loaded  3/8 | reading 1/8 | batches ahead 1/8 |
//! held       | the rows ...                 | kept pictures ...              | batches ahead 1/8 |
//! ```

use crate::plan::OrderVersion;
use crate::source::Sizing;

#[derive(Clone, Copy, Debug)]
pub(super) struct Budget {
    pub memory: u64,
    pub version: OrderVersion,
}

impl Budget {
    pub fn sizing(&self) -> Sizing {
        match self.version {
            OrderVersion::First => Sizing::Stated,
            OrderVersion::Second | OrderVersion::Third => Sizing::Measured { memory: self.memory },
        }
    }

    pub fn pool(&self) -> u64 {
        match self.version {
            OrderVersion::First => self.memory / 2,
            OrderVersion::Second | OrderVersion::Third => self.memory / 2 - self.memory / 8,
        }
        .max(1)
    }

    /// A group that cannot be cut may pass a pool's share, up to this.
    pub fn largest_group(&self) -> u64 {
        self.memory / 2
    }

    /// Requests in flight, and portions that a step is working on.
    pub fn reading(&self) -> u64 {
        self.memory / 8
    }

    pub fn batches(&self) -> u64 {
        self.memory / 8
    }

    /// What data of `bytes` leaves for copies that save time, such as kept pictures. Streamed data leaves nothing.
    pub fn left_by(&self, bytes: u64) -> u64 {
        self.memory.saturating_sub(bytes).saturating_sub(self.batches())
    }
}
