//! A buffer that slides over a stream of bytes.

use crate::error::Result;
use crate::memory::Block;

/// How far past the bytes of a [`ByteWindow`] it is safe to load and store, so that kernels need no tail loop.
pub const SLACK: usize = 128;
/// Fits two Snappy blocks, and still fits in a core's own cache.
const FIRST_SIZE: usize = 160 << 10;

/// `len` bytes, followed by [`SLACK`] unspecified bytes.
#[derive(Clone, Copy)]
pub struct Padded<'a> {
    pub bytes: &'a [u8],
    pub len: usize,
}

impl<'a> Padded<'a> {
    pub fn exact(self) -> &'a [u8] {
        &self.bytes[..self.len]
    }
}

/// The bytes `start..end` of `block` are unread. The bytes before them were read most recently.
pub struct ByteWindow {
    pub block: Block,
    pub start: usize,
    pub end: usize,
}

impl ByteWindow {
    pub fn new() -> Result<Self> {
        Ok(Self { block: Block::recycled(FIRST_SIZE)?, start: 0, end: 0 })
    }

    pub fn len(&self) -> usize {
        self.end - self.start
    }

    pub fn clear(&mut self) {
        self.start = 0;
        self.end = 0;
    }

    #[inline]
    pub fn unread(&self) -> Padded<'_> {
        Padded { bytes: &self.block[self.start..self.end + SLACK], len: self.len() }
    }

    /// Moves as many unread bytes as fit to the front of `out`, and returns the rest of `out`.
    pub fn drain<'o>(&mut self, out: &'o mut [u8]) -> &'o mut [u8] {
        let (front, rest) = out.split_at_mut(self.len().min(out.len()));
        front.copy_from_slice(&self.block[self.start..][..front.len()]);
        self.start += front.len();
        rest
    }

    /// Returns space for `more` bytes after the end. The unread bytes and the last `history` bytes are preserved.
    pub fn room(&mut self, more: usize, history: usize) -> Result<&mut [u8]> {
        let from = self.start.min(self.end.saturating_sub(history));
        let kept = self.end - from;
        if kept + more + SLACK > self.block.len() {
            let mut larger = Block::recycled((kept + more + SLACK).max(2 * self.block.len()))?;
            larger[..kept].copy_from_slice(&self.block[from..self.end]);
            self.block = larger;
        } else if from > 0 {
            self.block.copy_within(from..self.end, 0);
        }
        self.start -= from;
        self.end = kept;
        Ok(&mut self.block[kept..kept + more])
    }
}

/// The read-ahead size. It starts small, so that reading only a page's start is cheap, and doubles.
pub struct Stride(usize);

impl Stride {
    pub const FIRST: Self = Self(2 << 10);

    pub fn next(&mut self) -> usize {
        let stride = self.0;
        self.0 = (2 * stride).min(64 << 10);
        stride
    }
}
