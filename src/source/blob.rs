//! The bytes of one file, wherever it is kept.

use std::ops::Range;

use bytes::Bytes;

use crate::error::Result;

/// A local file or a stored object. It holds no descriptor, so a dataset can have any number.
pub(crate) trait Blob: Send + Sync {
    /// Its size when it was found.
    fn size(&self) -> u64;

    /// Opens it for reading. It is an error if it has changed since it was found.
    fn open(&self) -> Result<Access<'_>>;
}

/// How an open [`Blob`] is best read.
pub(crate) enum Access<'a> {
    /// Small positioned reads are cheap.
    Local(std::fs::File),
    /// Each request is slow, so ask for much at once.
    Remote(&'a dyn Remote),
}

/// An object in a store.
pub(crate) trait Remote: Send + Sync {
    /// Fetches the ranges concurrently. It is an error if the object has changed since it was found.
    fn fetch(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>>;
}
