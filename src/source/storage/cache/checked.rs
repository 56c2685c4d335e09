//! A cache file with a checksum for each block, so that every read detects corruption.
//!
//! ```text
//! the contents | a CRC-32 of each block | the size of the contents | a CRC-32 of those two
//! ```

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::path::PathBuf;

use bytes::Bytes;

use super::draft::remove_if_named;
use crate::error::{Error, Result, error};
use crate::memory::Block;
use crate::source::storage::blob::{Access, Blob, Remote};
use crate::system::FileExt;

const BLOCK_BYTES: usize = 16 << 10;
const END_BYTES: u64 = 12;

/// Computes the checksums of the bytes that are written through it.
pub(super) struct ChecksumWriter<W> {
    file: W,
    len: u64,
    block: crc32fast::Hasher,
    sums: Vec<u8>,
}

impl<W: Write> ChecksumWriter<W> {
    pub fn new(file: W) -> Self {
        Self { file, len: 0, block: crc32fast::Hasher::new(), sums: Vec::new() }
    }

    fn end_block(&mut self) {
        self.sums.extend(std::mem::take(&mut self.block).finalize().to_le_bytes());
    }

    /// The file as it was written, with no checksums.
    pub fn into_plain(self) -> W {
        self.file
    }

    /// The file with its checksums, for [`CheckedFile`].
    pub fn into_checked(mut self) -> std::io::Result<W> {
        if !self.len.is_multiple_of(BLOCK_BYTES as u64) {
            self.end_block();
        }
        self.sums.extend(self.len.to_le_bytes());
        self.sums.extend(crc32fast::hash(&self.sums).to_le_bytes());
        self.file.write_all(&self.sums)?;
        Ok(self.file)
    }
}

impl<W: Write> Write for ChecksumWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        let written = self.file.write(bytes)?;
        let mut rest = &bytes[..written];
        while !rest.is_empty() {
            let room = BLOCK_BYTES - (self.len % BLOCK_BYTES as u64) as usize;
            let (part, later) = rest.split_at(room.min(rest.len()));
            self.block.update(part);
            self.len += part.len() as u64;
            if part.len() == room {
                self.end_block();
            }
            rest = later;
        }
        Ok(written)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        self.file.flush()
    }
}

/// Keeps the file open, since another process may replace or remove it.
pub(super) struct CheckedFile {
    file: File,
    path: PathBuf,
    len: u64,
    sums: Vec<u32>,
}

impl CheckedFile {
    /// Returns None if the checksum table is truncated or corrupt.
    pub fn new(file: File, path: PathBuf) -> Option<Self> {
        let size = file.metadata().ok()?.len();
        let mut len = [0; 8];
        file.read_exact_at(&mut len, size.checked_sub(END_BYTES)?).ok()?;
        let len = u64::from_le_bytes(len);
        let blocks = len.div_ceil(BLOCK_BYTES as u64);
        if size.checked_sub(len)? != 4 * blocks + END_BYTES {
            return None;
        }
        let mut tail = vec![0; (size - len) as usize];
        file.read_exact_at(&mut tail, len).ok()?;
        let (summed, sum) = tail.split_last_chunk()?;
        let sums = summed.as_chunks().0[..blocks as usize].iter().map(|sum| u32::from_le_bytes(*sum)).collect();
        (crc32fast::hash(summed) == u32::from_le_bytes(*sum)).then_some(Self { file, path, len, sums })
    }

    fn read(&self, range: &Range<u64>) -> Result<Bytes> {
        let block = BLOCK_BYTES as u64;
        let start = range.start / block * block;
        let end = range.end.next_multiple_of(block).min(self.len);
        let mut bytes = Block::recycled((end - start) as usize)?;
        match self.file.read_exact_at(&mut bytes, start) {
            Err(cause) if cause.kind() == std::io::ErrorKind::UnexpectedEof => return Err(self.discard()),
            read => read?,
        }
        let sums = &self.sums[(start / block) as usize..];
        if bytes.chunks(BLOCK_BYTES).zip(sums).any(|(block, &sum)| crc32fast::hash(block) != sum) {
            return Err(self.discard());
        }
        Ok(Bytes::from(bytes.freeze()).slice((range.start - start) as usize..(range.end - start) as usize))
    }

    /// Removes the file, unless it has already been replaced, so that the next run rebuilds it.
    fn discard(&self) -> Error {
        let is_left = !remove_if_named(&self.file, &self.path);
        let hint = if is_left { "remove it" } else { "it has been removed, so open the dataset again" };
        error!(Damaged, "this file of the cache is damaged; {hint}").in_file(self.path.display())
    }
}

impl Blob for CheckedFile {
    fn size(&self) -> u64 {
        self.len
    }

    fn open(&self) -> Result<Access<'_>> {
        Ok(Access::Remote(self))
    }
}

impl Remote for CheckedFile {
    fn fetch(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        ranges.iter().map(|range| self.read(range)).collect()
    }

    fn is_slow(&self) -> bool {
        false
    }
}
