//! A byte range of a file, read on demand.

use std::io::{self, BufRead, Read};
use std::ops::Range;

use super::window::{ByteWindow, Padded, Stride};
use crate::error::Result;
use crate::source::formats::parquet::errors::too_short;
use crate::source::formats::parquet::source::RangeReader;

/// From this size on, a direct read is cheaper than a copy through the window.
pub const DIRECT_BYTES: usize = 4 << 10;

pub struct PageInput<'a> {
    reader: RangeReader<'a>,
    window: ByteWindow,
    /// The range that has not yet entered the window.
    rest: Range<u64>,
    stride: Stride,
}

impl<'a> PageInput<'a> {
    pub fn new(reader: RangeReader<'a>) -> Result<Self> {
        Ok(Self { reader, window: ByteWindow::new()?, rest: 0..0, stride: Stride::FIRST })
    }

    pub fn reader(&mut self) -> &mut RangeReader<'a> {
        &mut self.reader
    }

    /// Switches to another byte range.
    pub fn seek(&mut self, range: Range<u64>) {
        self.window.clear();
        self.rest = range;
        self.stride = Stride::FIRST;
    }

    /// The unread part of the byte range.
    pub fn range(&self) -> Range<u64> {
        self.rest.start - self.window.len() as u64..self.rest.end
    }

    pub fn remaining(&self) -> usize {
        self.window.len() + (self.rest.end - self.rest.start) as usize
    }

    /// At least `len` bytes, or all that remain.
    pub fn peek(&mut self, len: usize) -> Result<Padded<'_>> {
        if self.window.len() < len {
            let ahead = self.stride.next();
            return self.peek_no_further(len.max(ahead));
        }
        Ok(self.window.unread())
    }

    /// As [`Self::peek`], without reading ahead.
    pub fn peek_no_further(&mut self, len: usize) -> Result<Padded<'_>> {
        let more = len.min(self.remaining()).saturating_sub(self.window.len());
        if more > 0 {
            self.reader.read_at(self.rest.start, self.window.room(more, 0)?)?;
            self.window.end += more;
            self.rest.start += more as u64;
        }
        Ok(self.window.unread())
    }

    pub fn skip(&mut self, len: usize) -> Result<()> {
        if len > self.remaining() {
            return Err(too_short());
        }
        let buffered = len.min(self.window.len());
        self.window.start += buffered;
        if len > buffered {
            self.seek(self.rest.start + (len - buffered) as u64..self.rest.end);
        }
        Ok(())
    }

    pub fn read_into(&mut self, out: &mut [u8]) -> Result<()> {
        if out.len() > self.remaining() {
            return Err(too_short());
        }
        let out = self.window.drain(out);
        if out.len() >= DIRECT_BYTES {
            self.reader.read_at(self.rest.start, out)?;
            return self.skip(out.len());
        }
        self.peek(out.len())?;
        self.window.drain(out);
        Ok(())
    }
}

impl Read for PageInput<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?;
        Ok(out.len() - self.window.drain(out).len())
    }
}

impl BufRead for PageInput<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.peek(1).map(Padded::exact).map_err(io::Error::other)
    }

    fn consume(&mut self, len: usize) {
        self.window.start += len;
    }
}
