//! Decodes the runs of a dictionary-encoded page directly into values.

use std::ops::Range;

use super::kernels::{Unpacker, gather};
use crate::error::{Error, Result};
use crate::memory::with_best_instructions;
use crate::source::formats::parquet::errors::{damaged, too_short};
use crate::source::formats::parquet::page::PageBody;
use crate::source::formats::parquet::thrift::varint;

/// Groups of 8 indices that are unpacked at once.
const GROUPS: usize = 64;

pub struct Indices<'b, 'p, 'a> {
    body: &'b mut PageBody<'p, 'a>,
    width: usize,
    unpacker: Unpacker,
    /// The index of a repeated run, and how much of the run is left.
    repeated: (u32, usize),
    /// The groups of a bit-packed run that are still packed.
    packed: usize,
    unpacked: [[u32; 8]; GROUPS],
    /// The unpacked indices that are still to be used.
    ready: Range<usize>,
}

impl<'b, 'p, 'a> Indices<'b, 'p, 'a> {
    pub fn new(body: &'b mut PageBody<'p, 'a>) -> Result<Self> {
        let width = usize::from(body.take(1)?.bytes[0]);
        if width > 32 {
            return Err(damaged(format_args!("a page's dictionary indices claim {width} bits")));
        }
        let unpacker = Unpacker::new(width);
        Ok(Self { body, width, unpacker, repeated: (0, 0), packed: 0, unpacked: [[0; 8]; GROUPS], ready: 0..0 })
    }

    pub fn skip(&mut self, mut count: usize) -> Result<()> {
        while count > 0 {
            if !self.ready.is_empty() {
                let len = count.min(self.ready.len());
                self.ready.start += len;
                count -= len;
            } else if self.repeated.1 > 0 {
                let len = count.min(self.repeated.1);
                self.repeated.1 -= len;
                count -= len;
            } else if self.packed > 0 && count >= 8 {
                let groups = self.packed.min(count / 8);
                self.body.skip(groups * self.width)?;
                self.packed -= groups;
                count -= 8 * groups;
            } else {
                self.advance()?;
            }
        }
        Ok(())
    }

    pub fn read<T: Copy>(&mut self, dictionary: &[T], mut out: &mut [T]) -> Result<()> {
        let missing = |index| out_of_range(index, dictionary.len());
        with_best_instructions(
            #[inline(always)]
            || {
                while !out.is_empty() {
                    let len;
                    if !self.ready.is_empty() {
                        len = out.len().min(self.ready.len());
                        let indices = &self.unpacked.as_flattened()[self.ready.start..][..len];
                        gather(dictionary, indices, &mut out[..len]).map_err(missing)?;
                        self.ready.start += len;
                    } else if let (index, left @ 1..) = self.repeated {
                        len = out.len().min(left);
                        out[..len].fill(*dictionary.get(index as usize).ok_or_else(|| missing(index))?);
                        self.repeated.1 -= len;
                    } else {
                        len = 0;
                        self.advance()?;
                    }
                    out = &mut std::mem::take(&mut out)[len..];
                }
                Ok(())
            },
        )
    }

    /// Starts the next run if the current run is finished, and unpacks more of a bit-packed run.
    #[inline(always)]
    fn advance(&mut self) -> Result<()> {
        if self.packed == 0 {
            let (head, head_len) = varint(self.body.peek(10)?.exact()).ok_or_else(too_short)?;
            self.body.take(head_len)?;
            let length = (head >> 1).min(1 << 32) as usize;
            if head & 1 == 0 {
                let bytes = self.body.take(self.width.div_ceil(8))?.exact();
                self.repeated = (bytes.iter().rev().fold(0, |index, &byte| index << 8 | u32::from(byte)), length);
                return Ok(());
            }
            self.packed = length;
        }
        let groups = self.packed.min(GROUPS);
        // Some writers omit the padding of the last run.
        let len = (groups * self.width).min(self.body.remaining());
        let count = if len == groups * self.width { 8 * groups } else { 8 * len / self.width };
        if count == 0 && groups > 0 {
            return Err(too_short());
        }
        self.unpacker.unpack(self.body.take(len)?.bytes, &mut self.unpacked[..count.div_ceil(8)]);
        self.packed -= groups;
        self.ready = 0..count;
        Ok(())
    }
}

#[cold]
fn out_of_range(index: u32, len: usize) -> Error {
    damaged(format_args!("a page refers to entry {index} of a dictionary of {len}"))
}
