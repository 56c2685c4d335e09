//! The errors that the whole Parquet reader shares.

use std::fmt::Display;

use crate::error::{Error, error};

pub(super) fn damaged(cause: impl Display) -> Error {
    error!(Damaged, "the file is damaged: {cause}")
}

#[cold]
pub(super) fn too_short() -> Error {
    damaged("a page ends before its values do")
}
