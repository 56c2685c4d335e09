//! The options that decoders have in common.

use std::fmt;

use serde::Deserialize;

/// How to handle a cell that is null or cannot be decoded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Damaged {
    /// Raises an error that names the file, column and row.
    #[default]
    Error,
    /// Returns zeros. `<column>_mask` marks the cell, and the loader's statistics count it.
    Mask,
}

/// A folder or URL, which is printed without its secrets.
#[derive(Clone, PartialEq)]
pub(crate) struct RootLocation(pub String);

impl fmt::Debug for RootLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        crate::source::without_secrets(&self.0).fmt(f)
    }
}
