//! The bytes of one file, wherever it is stored.

use std::fs::Metadata;
use std::ops::Range;

use bytes::Bytes;

use crate::error::{Error, Result, error};
use crate::memory::Block;
use crate::source::digest::hash_of;
use crate::system::{self, FileExt};

/// A local file or a remote object. It keeps no file descriptor open, so a dataset can have any number of them.
pub(crate) trait Blob: Send + Sync {
    /// The size when the file was listed.
    fn size(&self) -> u64;

    /// Opens the file for reading. Fails if it has changed since it was listed.
    fn open(&self) -> Result<Access<'_>>;

    /// Fails if the file has changed since it was listed. A local file can change while open, so call this after
    /// reading.
    fn check_unchanged(&self) -> Result<()> {
        Ok(())
    }

    /// For a remote file, a hash of its location and listed version, which is the cache key of its bytes.
    fn remote_version(&self) -> Option<u64> {
        None
    }
}

pub(in crate::source) fn changed() -> Error {
    error!(Io, "the file has changed since the dataset was opened")
}

/// How an open [`Blob`] is best read.
pub(crate) enum Access<'a> {
    /// Small positioned reads are cheap.
    Local(std::fs::File),
    /// Each request is slow, so request many ranges at once.
    Remote(&'a dyn Remote),
}

/// A file that is not read through a file descriptor, such as an object in a store.
pub(crate) trait Remote: Send + Sync {
    /// Fetches the ranges concurrently. Fails if the object has changed since it was listed.
    fn fetch(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>>;

    /// Whether each fetch waits for a network.
    fn is_slow(&self) -> bool {
        true
    }
}

impl Access<'_> {
    /// The bytes of each range, which must be within the file.
    pub fn read_ranges(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let file = match self {
            Self::Local(file) => file,
            Self::Remote(remote) => return remote.fetch(ranges),
        };
        let read_one = |range: &Range<u64>| {
            let mut bytes = Block::recycled((range.end - range.start) as usize)?;
            file.read_exact_at(&mut bytes, range.start)?;
            Ok(Bytes::from(bytes.freeze()))
        };
        ranges.iter().map(read_one).collect()
    }

    /// Fills `out` with the bytes from `start` on, which must be within the file.
    pub fn read_into(&self, start: u64, out: &mut [u8]) -> Result<()> {
        match self {
            Self::Local(file) => file.read_exact_at(out, start)?,
            Self::Remote(_) => out.copy_from_slice(&self.read_range(start..start + out.len() as u64)?),
        }
        Ok(())
    }

    pub fn is_slow(&self) -> bool {
        matches!(self, Self::Remote(remote) if remote.is_slow())
    }

    pub fn read_range(&self, range: Range<u64>) -> Result<Bytes> {
        Ok(self.read_ranges(&[range])?.remove(0))
    }
}

/// The first `len` bytes, or all of a shorter file.
pub(in crate::source) fn start_of(blob: &dyn Blob, len: u64) -> Result<Bytes> {
    blob.open()?.read_range(0..len.min(blob.size()))
}

/// The file system metadata that changes when a file is written.
#[derive(Clone, Copy)]
pub(in crate::source) struct Version {
    size: u64,
    modified: (i64, i64),
    /// Detects a change by a program that restores the modification time, as `cp -p` and `rsync -t` do.
    status_changed: (i64, i64),
    status: (u32, u32, u32, u64),
}

impl Version {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            size: metadata.len(),
            modified: system::modified(metadata),
            status_changed: system::status_changed(metadata),
            status: system::status(metadata),
        }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn stamp(&self) -> u64 {
        hash_of(&(self.size, self.modified, self.status_changed))
    }

    /// Fails if the file has been written since this version.
    pub fn check(&self, now: &Metadata) -> Result<()> {
        let now = Self::of(now);
        let is_rewritten = now.status_changed != self.status_changed && now.status == self.status;
        if is_rewritten || (now.size, now.modified) != (self.size, self.modified) { Err(changed()) } else { Ok(()) }
    }
}

/// A file that stays open, since it has no name.
pub(in crate::source) struct AnonymousFile {
    file: std::fs::File,
    size: u64,
}

impl AnonymousFile {
    pub fn new(file: std::fs::File) -> Result<Self> {
        Ok(Self { size: file.metadata()?.len(), file })
    }
}

impl Blob for AnonymousFile {
    fn size(&self) -> u64 {
        self.size
    }

    fn open(&self) -> Result<Access<'_>> {
        Ok(Access::Local(self.file.try_clone()?))
    }
}
