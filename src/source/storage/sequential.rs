//! Reads a file sequentially, in request sizes that suit local or remote storage.

use std::fs::File;
use std::io::{self, BufRead, Read};
use std::sync::Arc;

use bytes::{Buf, Bytes};

use super::blob::{Access, Blob};
use crate::error::{Error, Result, error};

/// The first read is small, since only the start may be needed. A local file's reads never exceed this size.
const FIRST_BYTES: u64 = 256 << 10;
const MAX_REMOTE_BYTES: u64 = 16 << 20;
/// The read size after a long skip, and the shortest skip that counts as long. Reading through a shorter gap costs less
/// than another request.
const LOCAL_SKIP: Skip = Skip { then_read: 8 << 10, from_bytes: 8 << 10 };
const REMOTE_SKIP: Skip = Skip { then_read: 64 << 10, from_bytes: 1 << 20 };

struct Skip {
    then_read: u64,
    from_bytes: u64,
}

/// Reads a blob's bytes in order. Convert its errors with [`unreadable`].
pub(in crate::source) struct SequentialReader {
    blob: Arc<dyn Blob>,
    fetched: Bytes,
    /// The file offset at which `fetched` ends.
    end: u64,
    is_slow: bool,
    max_remote_bytes: u64,
    /// The target of the last long skip.
    skipped_to: Option<u64>,
    /// A local file stays open once it is read in small steps.
    file: Option<File>,
}

impl SequentialReader {
    pub fn new(blob: Arc<dyn Blob>) -> Self {
        let max_remote_bytes = MAX_REMOTE_BYTES;
        Self { blob, fetched: Bytes::new(), end: 0, is_slow: false, max_remote_bytes, skipped_to: None, file: None }
    }

    /// Limits the request size, for when many files are read concurrently.
    pub fn with_requests_up_to(self, max_remote_bytes: u64) -> Self {
        Self { max_remote_bytes, ..self }
    }

    pub fn position(&self) -> u64 {
        self.end - self.fetched.len() as u64
    }

    /// Skips `len` bytes without fetching them.
    pub fn skip(&mut self, len: u64) -> io::Result<()> {
        if len > self.blob.size() - self.position() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let unfetched = len.saturating_sub(self.fetched.len() as u64);
        self.fetched.advance((len - unfetched) as usize);
        self.end += unfetched;
        if unfetched >= self.skip_rule().from_bytes {
            self.skipped_to = Some(self.end);
        }
        Ok(())
    }

    fn skip_rule(&self) -> Skip {
        if self.is_slow { REMOTE_SKIP } else { LOCAL_SKIP }
    }

    fn fetch(&mut self) -> Result<()> {
        let access = self.file.take().map_or_else(|| self.blob.open(), |file| Ok(Access::Local(file)))?;
        self.is_slow = access.is_slow();
        let least = self.skipped_to.map_or(FIRST_BYTES, |_| self.skip_rule().then_read);
        let most = if self.is_slow { self.max_remote_bytes } else { FIRST_BYTES };
        let len = (4 * (self.end - self.skipped_to.unwrap_or(0))).clamp(least, most);
        self.fetched = access.read_range(self.end..self.blob.size().min(self.end + len))?;
        self.end += self.fetched.len() as u64;
        if let (Access::Local(file), Some(_)) = (access, self.skipped_to) {
            self.file = Some(file);
        }
        Ok(())
    }
}

impl BufRead for SequentialReader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.fetched.is_empty() && self.end < self.blob.size() {
            self.fetch().map_err(io::Error::other)?;
        }
        Ok(&self.fetched)
    }

    fn consume(&mut self, len: usize) {
        self.fetched.advance(len);
    }
}

impl Read for SequentialReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.fill_buf()?.read(buffer)?;
        self.consume(len);
        Ok(len)
    }
}

/// Returns the storage's own error, or else reports a decompression error or an early end as damage.
pub(in crate::source) fn unreadable(cause: io::Error) -> Error {
    cause.downcast().unwrap_or_else(|cause| error!(Damaged, "the file is truncated or damaged: {cause}"))
}
