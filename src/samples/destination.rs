//! What values are laid out for.

use crate::error::Result;
use crate::layout::check_batch_bytes;
use crate::memory::check_available;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Destination {
    /// Samples must agree in their keys and their units of time, and make at most 4 GiB.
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
