//! The options that decoders have in common.

use std::fmt;

use serde::Deserialize;

/// What becomes of a cell that is null or cannot be decoded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Damaged {
    /// An error that names its file, column and row.
    #[default]
    Error,
    /// Zeros, which `<column>_mask` marks and the loader's statistics count.
    Mask,
}

/// A folder or URL, which is printed without its secrets.
#[derive(Clone, PartialEq)]
pub(crate) struct Place(pub String);

impl fmt::Debug for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        crate::source::without_secrets(&self.0).fmt(f)
    }
}
