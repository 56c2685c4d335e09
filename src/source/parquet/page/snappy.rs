//! Snappy, a little at a time.
//!
//! The `snap` crate decodes only whole pages. Here a page's start costs only its start, a page of any
//! size passes through a small window, and the long literals that numbers mostly compress to go from
//! the file to their place with no copy between, or are skipped unread.

use super::input::{DIRECT_BYTES, Input};
use super::window::Window;
use crate::error::{Error, Result};
use crate::source::parquet::damaged;
use crate::source::parquet::thrift::varint;

/// The usual compressors work on blocks of this size, and never refer from one to another.
const BLOCK: usize = 64 << 10;
/// The longest element that is not a long literal.
const MAX_ELEMENT: usize = 61;
/// The most by which the last element can overshoot.
const MAX_COPY: usize = 64;

pub struct Snappy {
    size: usize,
    produced: usize,
    /// What is left of a long literal.
    literal: usize,
    /// Whether to keep the whole page in the window, for a compressor that refers further back.
    keep_all: bool,
}

/// The stream refers to bytes that have left the window.
pub struct OutOfReach;

impl Snappy {
    pub fn new(input: &mut Input, size: usize, keep_all: bool) -> Result<Self> {
        match varint(input.peek(5)?.exact()) {
            Some((claimed, len)) if claimed == size as u64 => input.skip(len)?,
            _ => return Err(invalid()),
        }
        Ok(Self { size, produced: 0, literal: 0, keep_all })
    }

    pub fn produced(&self) -> usize {
        self.produced
    }

    /// How many of the next bytes lie in the input as they are, and need not enter the window.
    pub fn verbatim(&self) -> usize {
        let end = self.produced + self.literal;
        if !self.keep_all && (end.is_multiple_of(BLOCK) || end == self.size) { self.literal } else { 0 }
    }

    /// Notes that the caller took `len` of the [`Self::verbatim`] bytes.
    pub fn bypass(&mut self, len: usize) {
        self.literal -= len;
        self.produced += len;
    }

    /// Adds about `more` bytes to the window. It stops early at a block's end and before a long literal.
    pub fn decode(&mut self, input: &mut Input, window: &mut Window, more: usize) -> Result<Result<(), OutOfReach>> {
        let in_block = self.produced % BLOCK;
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
                Stop::Offset(offset) if (1..=self.produced).contains(&offset) => return Ok(Err(OutOfReach)),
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

struct Step {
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
fn elements(source: &[u8], limit: usize, out: &mut [u8], mut end: usize, target: usize) -> Step {
    let mut read = 0;
    while read < limit && end < target {
        let element: &[u8; 65] = source[read..read + 65].try_into().expect("the length is 65");
        let (kind, high) = (element[0] & 3, usize::from(element[0] >> 2));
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
                return Step { read: read + 1 + size, end, stop: Stop::Literal(len) };
            }
            1 => (4 + (high & 7), (high >> 3) << 8 | next & 0xff, 2),
            2 => (high + 1, next & 0xffff, 3),
            _ => (high + 1, next, 5),
        };
        if offset.wrapping_sub(1) >= end {
            return Step { read, end, stop: Stop::Offset(offset) };
        }
        repeat(out, end - offset, end, len);
        (read, end) = (read + size, end + len);
    }
    Step { read, end, stop: Stop::Done }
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
