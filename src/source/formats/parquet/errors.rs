//! The errors that the whole Parquet reader shares.

use std::fmt::Display;

use crate::error::{Error, error};
use crate::limits::MAX_DEPTH;

pub(super) fn damaged(cause: impl Display) -> Error {
    error!(Damaged, "the file is damaged: {cause}")
}

#[cold]
pub(super) fn too_short() -> Error {
    damaged("a page ends before its values do")
}

pub(super) fn too_deep() -> Error {
    error!(Limit, "lists and structs are nested more than {MAX_DEPTH} deep, which is the limit")
}
