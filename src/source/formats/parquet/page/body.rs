//! The bytes of a page, decompressed on demand.
//!
//! A page never yields more than its header declares, so no codec can expand without bound.

use std::cell::Cell;
use std::io::{self, Read};

use parquet::basic::CompressionCodec;
use zstd::zstd_safe::{DCtx, ResetDirective};

use super::input::{DIRECT_BYTES, PageInput};
use super::lz4;
use super::snappy::{BlockOffsets, OutsideWindow, Snappy};
use super::window::{ByteWindow, Padded, Stride};
use crate::error::{Error, Result, bail};
use crate::source::formats::parquet::errors::{damaged, too_short};

/// Decompression state that is reused from page to page.
pub struct Scratch {
    window: ByteWindow,
    zstd: Option<DCtx<'static>>,
}

thread_local!(static SPARE_ZSTD: Cell<Option<DCtx<'static>>> = const { Cell::new(None) });

impl Scratch {
    pub fn new() -> Result<Self> {
        Ok(Self { window: ByteWindow::new()?, zstd: SPARE_ZSTD.take() })
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        SPARE_ZSTD.set(self.zstd.take());
    }
}

enum Codec<'p, 'a> {
    Stored(&'p mut PageInput<'a>),
    Snappy(&'p mut PageInput<'a>, Snappy<'p>),
    Stream(Box<dyn Read + 'p>),
}

pub struct PageBody<'p, 'a> {
    codec: Codec<'p, 'a>,
    window: &'p mut ByteWindow,
    size: usize,
    /// The number of bytes that have entered the window or bypassed it.
    produced: usize,
    stride: Stride,
}

impl<'p, 'a> PageBody<'p, 'a> {
    /// Opens the rest of `input`, which decompresses to `size` bytes.
    pub fn new(
        input: &'p mut PageInput<'a>,
        codec: CompressionCodec,
        size: usize,
        scratch: &'p mut Scratch,
        block_offsets: Option<&'p BlockOffsets>,
    ) -> Result<Self> {
        let codec = match codec {
            _ if size == 0 => Codec::Stored(input),
            CompressionCodec::UNCOMPRESSED => Codec::Stored(input),
            CompressionCodec::SNAPPY => {
                let snappy = Snappy::new(input, size, block_offsets)?;
                Codec::Snappy(input, snappy)
            }
            CompressionCodec::ZSTD => {
                let context = scratch.zstd.get_or_insert_with(DCtx::create);
                context
                    .reset(ResetDirective::SessionOnly)
                    .map_err(|code| damaged(zstd::zstd_safe::get_error_name(code)))?;
                Codec::Stream(Box::new(zstd::Decoder::with_context(input, context)))
            }
            CompressionCodec::GZIP => Codec::Stream(Box::new(flate2::bufread::MultiGzDecoder::new(input))),
            CompressionCodec::BROTLI => Codec::Stream(Box::new(brotli::Decompressor::new(input, DIRECT_BYTES))),
            CompressionCodec::LZ4 | CompressionCodec::LZ4_RAW => {
                let page = lz4::decompress(input.peek(usize::MAX)?.exact(), size, codec == CompressionCodec::LZ4)?;
                Codec::Stream(Box::new(io::Cursor::new(bytes::Bytes::from(page.freeze()))))
            }
            CompressionCodec::LZO => {
                bail!(Value, "LZO compression is not supported: write the file with another codec")
            }
        };
        scratch.window.clear();
        Ok(Self { codec, window: &mut scratch.window, size, produced: 0, stride: Stride::FIRST })
    }

    pub fn remaining(&self) -> usize {
        self.size - self.produced + self.window.len()
    }

    /// At least `len` bytes, or all that remain.
    #[inline]
    pub fn peek(&mut self, len: usize) -> Result<Padded<'_>> {
        while self.window.len() < len && self.produced < self.size {
            self.refill(len - self.window.len())?;
        }
        Ok(self.window.unread())
    }

    /// The next `len` bytes.
    #[inline]
    pub fn take(&mut self, len: usize) -> Result<Padded<'_>> {
        if len > self.remaining() {
            return Err(too_short());
        }
        self.peek(len)?;
        self.window.start += len;
        Ok(Padded { bytes: &self.window.block[self.window.start - len..], len })
    }

    pub fn read_into(&mut self, mut out: &mut [u8]) -> Result<()> {
        if out.len() > self.remaining() {
            return Err(too_short());
        }
        loop {
            out = self.window.drain(out);
            if out.is_empty() {
                return Ok(());
            }
            if let Some((input, len)) = self.bypass(out.len()) {
                input.read_into(&mut out[..len])?;
                out = &mut out[len..];
            } else if let (Codec::Stream(stream), DIRECT_BYTES..) = (&mut self.codec, out.len()) {
                self.produced += out.len();
                return read_stream(stream, out, self.produced == self.size);
            } else {
                self.refill(1)?;
            }
        }
    }

    pub fn skip(&mut self, mut len: usize) -> Result<()> {
        if len > self.remaining() {
            return Err(too_short());
        }
        loop {
            let buffered = len.min(self.window.len());
            self.window.start += buffered;
            len -= buffered;
            if len == 0 {
                return Ok(());
            }
            if let Codec::Snappy(input, snappy) = &mut self.codec
                && let Some(skipped) = snappy.seek_ahead(input, len)
            {
                self.window.clear();
                self.produced += skipped;
                len -= skipped;
                continue;
            }
            match self.bypass(len) {
                Some((input, skipped)) => input.skip(skipped).map(|()| len -= skipped)?,
                None => self.refill(1)?,
            }
        }
    }

    /// Lets the caller read up to `len` uncompressed bytes directly from the input. The window must have no unread
    /// bytes.
    fn bypass(&mut self, len: usize) -> Option<(&mut PageInput<'a>, usize)> {
        let (input, len) = match &mut self.codec {
            Codec::Stored(input) => (input, len),
            Codec::Snappy(input, snappy) if snappy.verbatim() > 0 => {
                let len = len.min(snappy.verbatim());
                snappy.bypass(len);
                (input, len)
            }
            _ => return None,
        };
        self.window.clear();
        self.produced += len;
        Some((input, len))
    }

    /// Decompresses more into the window, aiming for `wanted` more bytes.
    fn refill(&mut self, wanted: usize) -> Result<()> {
        // The window grows only as bytes arrive, whatever lengths the page declares.
        let more = wanted.min(self.window.block.len()).max(self.stride.next()).min(self.size - self.produced);
        match &mut self.codec {
            Codec::Stored(input) => input.read_into(self.window.room(more, 0)?)?,
            Codec::Stream(stream) => {
                read_stream(stream, self.window.room(more, 0)?, self.produced + more == self.size)?
            }
            Codec::Snappy(input, snappy) => {
                let consumed = self.produced - self.window.len();
                if let Err(OutsideWindow) = snappy.decode(input, self.window, more)? {
                    snappy.restart(input);
                    self.window.clear();
                    self.produced = 0;
                    return self.skip(consumed);
                }
                self.produced = snappy.produced();
                return Ok(());
            }
        }
        self.window.end += more;
        self.produced += more;
        Ok(())
    }
}

/// At the end of a page this reads once more, which makes the codec verify its checksum.
fn read_stream(stream: &mut dyn Read, out: &mut [u8], is_last: bool) -> Result<()> {
    let convert = |error: io::Error| {
        error.downcast::<Error>().unwrap_or_else(|cause| damaged(format_args!("a page does not decompress: {cause}")))
    };
    stream.read_exact(out).map_err(convert)?;
    if is_last && stream.read(&mut [0]).map_err(convert)? > 0 {
        return Err(damaged("a page decompresses to more than its header says"));
    }
    Ok(())
}
