//! Whether values are converted to a batch or to a table.

use crate::error::Result;
use crate::layout::check_batch_bytes;
use crate::memory::check_available;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Destination {
    /// Samples must have the same keys and time units, and total at most 4 GiB.
    Batch,
    /// A missing key and NaT are nulls, and times take the finest unit among them.
    Table,
}

impl Destination {
    pub fn check_bytes(self, bytes: usize) -> Result<()> {
        match self {
            Self::Batch => check_batch_bytes(bytes),
            Self::Table => check_available(bytes),
        }
    }
}
