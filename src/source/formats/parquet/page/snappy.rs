//! A streaming Snappy decoder.
//!
//! The `snap` crate decodes only whole pages. Here, reading the start of a page decodes only the start, and a page of
//! any size passes through a small window. Long literals, which numbers mostly compress to, are read from the file
//! directly into the output or skipped unread.
//!
//! This pays off on large pages. With `snap`, a first epoch over DuckDB's files takes 1.2 to 2.3 times as long, and a
//! streamed epoch 2.7 to 7 times. On pyarrow's small pages the two are equally fast. docs/speed.md has the method.

use std::hint::select_unpredictable;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::input::{DIRECT_BYTES, PageInput};
use super::window::{ByteWindow, SLACK};
use crate::error::{Error, Result};
use crate::memory::get_or_make;
use crate::source::formats::parquet::errors::damaged;
use crate::source::formats::parquet::thrift::varint;

/// Copies load and store whole vectors past their end.
const _: () = assert!(SLACK >= 66);

/// The usual compressors work on blocks of this size, and never refer from one to another.
const BLOCK: usize = 64 << 10;
/// The longest element that is not a long literal.
const MAX_ELEMENT: usize = 61;
/// The most by which the last element can overshoot.
const MAX_COPY: usize = 64;
const MAX_PAUSE: usize = 16 << 10;

/// Smaller pages are not worth [`BlockOffsets`].
const LARGE_PAGE: usize = 2 << 20;

/// The offset of each block of a large page in the compressed data, or 0 until some reader has reached that block.
///
/// Some writers store a whole chunk as one page. With these offsets, reading a few rows decodes only their blocks.
#[derive(Default)]
pub struct BlockOffsets(OnceLock<Box<[AtomicU32]>>);

pub struct Snappy<'a> {
    /// The byte range of the elements in the file.
    byte_range: Range<u64>,
    block_offsets: &'a [AtomicU32],
    size: usize,
    produced: usize,
    /// The unread bytes of the current long literal.
    literal: usize,
    /// Whether to keep the whole page in the window, for a compressor that refers further back.
    keep_all: bool,
}

/// The stream refers to bytes that have left the window.
pub struct OutsideWindow;

impl<'a> Snappy<'a> {
    pub fn new(input: &mut PageInput, size: usize, block_offsets: Option<&'a BlockOffsets>) -> Result<Self> {
        match varint(input.peek(5)?.exact()) {
            Some((claimed, len)) if claimed == size as u64 => input.skip(len)?,
            _ => return Err(invalid()),
        }
        let blank = || (0..size.div_ceil(BLOCK)).map(|_| AtomicU32::new(0)).collect();
        let block_offsets =
            block_offsets.filter(|_| size >= LARGE_PAGE).map_or(&[][..], |known| &get_or_make(&known.0, blank)[..]);
        Ok(Self { byte_range: input.range(), block_offsets, size, produced: 0, literal: 0, keep_all: false })
    }

    /// Goes back to the start, after [`OutsideWindow`].
    pub fn restart(&mut self, input: &mut PageInput) {
        input.seek(self.byte_range.clone());
        self.block_offsets = &[];
        self.produced = 0;
        self.literal = 0;
        self.keep_all = true;
    }

    /// Seeks to the last known block that starts within the next `len` bytes, and returns the number of bytes skipped.
    pub fn seek_ahead(&mut self, input: &mut PageInput, len: usize) -> Option<usize> {
        let known =
            |block: usize| Some((block, self.block_offsets.get(block)?.load(Relaxed))).filter(|&(_, at)| at > 0);
        let ahead = self.produced / BLOCK + 1..((self.produced + len) / BLOCK + 1).min(self.block_offsets.len());
        let (block, at) = ahead.rev().find_map(known)?;
        input.seek(self.byte_range.start + u64::from(at)..self.byte_range.end);
        self.literal = 0;
        Some(block * BLOCK - std::mem::replace(&mut self.produced, block * BLOCK))
    }

    pub fn produced(&self) -> usize {
        self.produced
    }

    /// How many of the next bytes are stored uncompressed in the input, and need not enter the window.
    pub fn verbatim(&self) -> usize {
        let end = self.produced + self.literal;
        if !self.keep_all && (end.is_multiple_of(BLOCK) || end == self.size) { self.literal } else { 0 }
    }

    /// Records that the caller consumed `len` of the [`Self::verbatim`] bytes.
    pub fn bypass(&mut self, len: usize) {
        self.literal -= len;
        self.produced += len;
    }

    /// Adds about `more` bytes to the window. It stops early at a block's end and before a long literal.
    pub fn decode(
        &mut self,
        input: &mut PageInput,
        window: &mut ByteWindow,
        more: usize,
    ) -> Result<Result<(), OutsideWindow>> {
        let in_block = self.produced % BLOCK;
        if let (0, 0, Some(block_offset)) = (in_block, self.literal, self.block_offsets.get(self.produced / BLOCK)) {
            block_offset.store((input.range().start - self.byte_range.start) as u32, Relaxed);
        }
        let more = more.min(BLOCK - in_block);
        window.room(more + MAX_COPY, if self.keep_all { self.produced } else { in_block })?;
        let target = window.end + more;
        while window.end < target {
            if self.literal > 0 {
                let len = self.literal.min(target - window.end);
                input.read_into(&mut window.block[window.end..][..len])?;
                self.bypass(len);
                window.end += len;
                continue;
            }
            let remaining = input.remaining();
            let source = input.peek(2 * MAX_ELEMENT)?;
            let whole_before = if source.len == remaining { source.len } else { source.len - MAX_ELEMENT };
            let step = elements(source.bytes, whole_before, &mut window.block, window.end, target);
            self.produced += step.end - window.end;
            window.end = step.end;
            match step.stop {
                Stop::Offset(offset) if (1..=self.produced).contains(&offset) => return Ok(Err(OutsideWindow)),
                Stop::Literal(len) => self.literal = len,
                Stop::Done if step.read > 0 => {}
                _ => return Err(invalid()),
            }
            input.skip(step.read)?;
            if self.produced + self.literal > self.size {
                return Err(invalid());
            }
            if self.literal >= DIRECT_BYTES {
                break;
            }
        }
        Ok(Ok(()))
    }
}

fn invalid() -> Error {
    damaged("a page is not valid Snappy")
}

struct Progress {
    read: usize,
    end: usize,
    stop: Stop,
}

enum Stop {
    Done,
    /// The bytes of a long literal come next.
    Literal(usize),
    /// A copy starts before `out` does.
    Offset(usize),
}

/// Decodes the elements that start before `limit` to `out[end..]`, until `target`. Both slices have slack.
fn elements(source: &[u8], limit: usize, out: &mut [u8], mut end: usize, target: usize) -> Progress {
    let mut read = 0;
    // Where to try [`words`] next. Each attempt that decodes little doubles the interval.
    let mut next_look = 0;
    let mut pause = 0;
    loop {
        if end >= next_look {
            let before = end;
            (read, end) = words(source, read..limit, out, end..target);
            pause = if end - before >= 32 { 0 } else { (2 * pause + 1).min(MAX_PAUSE) };
            next_look = end + 1 + pause / 4;
        }
        (read, end) = short_elements(source, read..limit, out, end..next_look.min(target));
        if read >= limit || end >= target {
            return Progress { read, end, stop: Stop::Done };
        }
        if end >= next_look {
            continue;
        }
        let element: &[u8; 65] = source[read..read + 65].try_into().expect("the length is 65");
        let kind = element[0] & 3;
        let high = usize::from(element[0] >> 2);
        let next = u32::from_le_bytes([element[1], element[2], element[3], element[4]]) as usize;
        let (len, offset, size) = match kind {
            0 if high < 60 => {
                out[end..end + 16].copy_from_slice(&element[1..17]);
                if high >= 16 {
                    out[end + 16..end + 64].copy_from_slice(&element[17..]);
                }
                (read, end) = (read + high + 2, end + high + 1);
                continue;
            }
            0 => {
                let size = high - 59;
                let len = (next & (u32::MAX >> (32 - 8 * size)) as usize) + 1;
                return Progress { read: read + 1 + size, end, stop: Stop::Literal(len) };
            }
            1 => (4 + (high & 7), (high >> 3) << 8 | next & 0xff, 2),
            2 => (high + 1, next & 0xffff, 3),
            _ => (high + 1, next, 5),
        };
        if offset.wrapping_sub(1) >= end {
            return Progress { read, end, stop: Stop::Offset(offset) };
        }
        repeat(out, end - offset, end, len);
        (read, end) = (read + size, end + len);
    }
}

/// For each tag: the element's length, the high bits of its offset, and a mask for the rest of the offset. A literal is
/// encoded as a copy that is always in range, and a long offset as a length that is too large.
static TAGS: [[u16; 4]; 256] = {
    let mut tags = [[0; 4]; 256];
    let mut tag = 0;
    while tag < 256 {
        let high = tag as u16 >> 2;
        tags[tag] = match tag & 3 {
            0 => [high + 1, 16, 0, 0],
            1 => [4 + (high & 7), high >> 3 << 8, 0xff, 0],
            2 => [high + 1, 0, 0xffff, 0],
            _ => [u16::MAX, 0, 0, 0],
        };
        tag += 1;
    }
    tags
};

/// Decodes pairs of a literal and a copy for as long as each pair makes 8 bytes, and returns the new positions.
///
/// Most 64-bit numbers compress this way: their low bytes are new, and their high bytes repeat an earlier number's.
#[inline(always)]
fn words(source: &[u8], from: Range<usize>, out: &mut [u8], to: Range<usize>) -> (usize, usize) {
    let source = &source[..from.end];
    let out = &mut out[..to.end];
    let word_at = |bytes: &[u8], at: usize| bytes.get(at..at + 8)?.try_into().ok().map(u64::from_le_bytes);
    let mut read = from.start;
    let mut end = to.start;
    while let Some(mut pair) = word_at(source, read) {
        // The tag of a literal of up to 4 bytes, those bytes, and the copy.
        let new_bits = (pair as usize & 0xc) * 2 + 8;
        let copy = (pair >> 8 >> new_bits) as usize;
        let [len, high, mask, _] = TAGS[copy & 255];
        let offset = usize::from(high | (copy >> 8) as u16 & mask);
        let is_word = pair & 0xf3 == 0 && mask != 0 && usize::from(len) + new_bits / 8 == 8;
        if !is_word || offset < 8 || offset > end || end + 8 > out.len() {
            break;
        }
        let old = u64::MAX << new_bits;
        let high_bytes = word_at(out, end - offset).unwrap_or_default() & old;
        let size = new_bits / 8 + 2 + (copy & 3);
        // In sorted numbers the same two tags recur, and need not be decoded again.
        let tags = (0xff | old << 8) & u64::MAX >> (64 - 8 * size);
        let first = pair;
        loop {
            out[end..end + 8].copy_from_slice(&(high_bytes | pair >> 8 & !old).to_le_bytes());
            read += size;
            end += 8;
            match word_at(source, read) {
                Some(next) if offset == 8 && (next ^ first) & tags == 0 && end + 8 <= out.len() => pair = next,
                _ => break,
            }
        }
    }
    (read, end)
}

/// Decodes elements for as long as one 16-byte move is enough, and returns the new positions.
///
/// Small numbers compress to short literals and copies in unpredictable order, so this loop does not branch on the
/// kind.
#[inline(always)]
fn short_elements(source: &[u8], from: Range<usize>, out: &mut [u8], to: Range<usize>) -> (usize, usize) {
    assert!(from.end + SLACK <= source.len() && to.end + 16 <= out.len());
    let mut read = from.start;
    let mut end = to.start;
    let mut tag = usize::from(source[read]);
    let source = source.as_ptr();
    let out = out.as_mut_ptr();
    while read < from.end && end < to.end {
        // SAFETY: loads reach at most 66 bytes past `read`, and moves 16 past `end`, as the assertion
        // allows. A copy starts within `out`, as its offset is at most `end`.
        unsafe {
            let [len, high, mask, _] = TAGS[tag & 255];
            let offset = usize::from(high | u16::from_le(source.add(read + 1).cast::<u16>().read_unaligned()) & mask);
            let len = usize::from(len);
            if len > 16 || offset < len || offset > end {
                break;
            }
            let is_literal = tag & 3 == 0;
            let bytes = select_unpredictable(is_literal, source.add(read + 1), out.add(end - offset).cast_const());
            out.add(end).cast::<[u8; 16]>().write(bytes.cast::<[u8; 16]>().read());
            // Loading both possible next tags before choosing one shortens the dependency chain between tags.
            let after_literal = read + 2 + (tag >> 2);
            let after_copy = read + 1 + (tag & 3);
            let next = (source.add(after_literal).read_volatile(), source.add(after_copy).read_volatile());
            tag = select_unpredictable(is_literal, usize::from(next.0), usize::from(next.1));
            (read, end) = (select_unpredictable(is_literal, after_literal, after_copy), end + len);
        }
    }
    (read, end)
}

/// Copies `len` bytes forwards, 16 at a time. Where the two overlap, the pattern doubles with each move.
#[inline(always)]
fn repeat(out: &mut [u8], mut from: usize, mut to: usize, len: usize) {
    let end = to + len;
    loop {
        out.copy_within(from..from + 16, to);
        let distance = to - from;
        to += distance.min(16);
        if to >= end {
            return;
        }
        from += if distance >= 16 { 16 } else { 0 };
    }
}
