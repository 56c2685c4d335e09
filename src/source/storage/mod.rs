//! Where bytes are stored: locally, remotely or in the cache. This module is independent of file formats.

pub(super) mod blob;
pub(super) mod braces;
pub(super) mod cache;
#[cfg(any(feature = "cloud", feature = "text"))]
pub(crate) mod hugging_face;
pub(super) mod lister;
pub(super) mod listing;
pub(super) mod local;
pub(super) mod location;
pub(super) mod names;
pub(super) mod remote;
pub(super) mod secrets;
pub(super) mod sequential;
#[cfg(feature = "cloud")]
pub(super) mod store;
