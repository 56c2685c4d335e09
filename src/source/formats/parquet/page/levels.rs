//! Repetition and definition levels, as bits.
//!
//! Nearly every level in a file is the maximum: one more item, not null. So levels are stored as their XOR with the
//! maximum, in one plane for each bit. A run of the maximum level then costs nothing, and later steps process 64 levels
//! at a time.

use parquet::basic::Encoding;

use super::{Padded, PageBody};
use crate::error::{Error, Result};
use crate::memory::{with_best_instructions, zeros};
use crate::source::formats::parquet::bits::{Mask, low_bits};
use crate::source::formats::parquet::errors::{damaged, too_short};
use crate::source::formats::parquet::thrift::varint;

pub struct Levels {
    highest: u8,
    /// Bit `i` of plane `p` is bit `p` of `highest ^ level[i]`. There are none if all levels are the highest.
    planes: Vec<Vec<u64>>,
}

impl Levels {
    /// Reads `count` levels from a page of version 1.
    pub fn read(body: &mut PageBody, encoding: Encoding, highest: u8, count: usize) -> Result<Self> {
        if highest == 0 {
            return Ok(Self { highest, planes: Vec::new() });
        }
        if encoding == Encoding::RLE {
            let len = load(body.take(4)?.bytes, 0) as u32;
            return Self::from_runs(body.take(len as usize)?, highest, count);
        }
        #[expect(deprecated)]
        if encoding != Encoding::BIT_PACKED {
            return Err(invalid());
        }
        let width = width_of(highest);
        let bytes = body.take((count * width).div_ceil(8))?.bytes;
        let mut planes = blank_planes(width, count)?;
        // This deprecated encoding starts from the most significant bit.
        for bit in 0..count * width {
            let entry = bit / width;
            let plane = width - 1 - bit % width;
            let differs = (bytes[bit / 8] >> (7 - bit % 8) ^ highest >> plane) & 1;
            planes[plane][entry / 64] |= u64::from(differs) << (entry % 64);
        }
        Self { highest, planes }.checked()
    }

    /// Reads `count` levels from repeated and bit-packed runs.
    pub fn from_runs(runs: Padded, highest: u8, count: usize) -> Result<Self> {
        let one_run =
            |(head, len)| head & 1 == 0 && head >> 1 >= count as u64 && runs.exact().get(len) == Some(&highest);
        if highest == 0 || varint(runs.exact()).is_some_and(one_run) {
            return Ok(Self { highest, planes: Vec::new() });
        }
        let mut planes = blank_planes(width_of(highest), count)?;
        with_best_instructions(
            #[inline(always)]
            || match planes.len() {
                1 => decode_runs(runs, 1, count, &mut planes[..1]),
                2 => decode_runs(runs, highest, count, &mut planes[..2]),
                _ => decode_runs(runs, highest, count, &mut planes),
            },
        )?;
        Self { highest, planes }.checked()
    }

    fn checked(self) -> Result<Self> {
        let every_code_is_a_level = (u32::from(self.highest) + 1).is_power_of_two();
        if self.planes.is_empty() || every_code_is_a_level || self.below(self.highest + 1).is_all() {
            return Ok(self);
        }
        Err(invalid())
    }

    /// The entries whose level is below `level`, which is not 0.
    pub fn below(&self, level: u8) -> Mask {
        match &self.planes[..] {
            [] if level > self.highest => Mask::All,
            [] => Mask::None,
            [_] if level > 1 => Mask::All,
            [only] => Mask::Some(only.clone()),
            _ if usize::from(level) >> self.planes.len() > 0 => Mask::All,
            _ => self.at_least(level).not(),
        }
    }

    /// The entries whose level is `level` or more, where `level` fits the planes.
    pub fn at_least(&self, level: u8) -> Mask {
        if level == 0 || self.planes.is_empty() {
            return Mask::All;
        }
        // Compares from the lowest bit up, so that higher bits take precedence.
        let mut words = vec![u64::MAX; self.planes[0].len()];
        for (index, plane) in self.planes.iter().enumerate() {
            let flip = if self.highest >> index & 1 == 1 { u64::MAX } else { 0 };
            match level >> index & 1 {
                1 => words.iter_mut().zip(plane).for_each(|(word, bits)| *word &= bits ^ flip),
                _ => words.iter_mut().zip(plane).for_each(|(word, bits)| *word |= bits ^ flip),
            }
        }
        Mask::new(words)
    }
}

fn invalid() -> Error {
    damaged("a page's levels are not valid")
}

fn width_of(highest: u8) -> usize {
    highest.ilog2() as usize + 1
}

fn blank_planes(width: usize, count: usize) -> Result<Vec<Vec<u64>>> {
    (0..width).map(|_| zeros(count / 64 + 2)).collect()
}

#[inline(always)]
fn decode_runs(runs: Padded, highest: u8, count: usize, planes: &mut [Vec<u64>]) -> Result<()> {
    let width = planes.len();
    let per_word = 64 / width / 8 * 8;
    let mut at = 0;
    let mut done = 0;
    // Loads may run into the slack, which is detected at the next run or at the end.
    while done < count && at < runs.len {
        let word = load(runs.bytes, at) as usize;
        let (head, head_len) = match (word & 0x80, word & 0x8000) {
            (0, _) => (word & 0x7f, 1),
            (_, 0) => (word & 0x7f | word >> 1 & 0x3f80, 2),
            _ => varint(&runs.bytes[at..]).map(|(head, len)| (head.min(1 << 32) as usize, len)).ok_or_else(invalid)?,
        };
        at += head_len;
        if head & 1 == 1 {
            let end = count.min(done + 8 * (head >> 1));
            while done < end && at < runs.len {
                let word = load(runs.bytes, at);
                let len = per_word.min(end - done);
                for (index, plane) in planes.iter_mut().enumerate() {
                    let bits = every_nth_bit(word >> index, width);
                    add_bits(plane, done, if highest >> index & 1 == 1 { !bits } else { bits } & low_bits(len));
                }
                (at, done) = (at + (len * width).div_ceil(8), done + len);
            }
        } else {
            let level = runs.bytes[at];
            let end = count.min(done + (head >> 1));
            if level != highest {
                if level > highest {
                    return Err(invalid());
                }
                for (index, plane) in planes.iter_mut().enumerate() {
                    if (level ^ highest) >> index & 1 == 1 {
                        (done..end).step_by(64).for_each(|first| add_bits(plane, first, low_bits(64.min(end - first))));
                    }
                }
            }
            (at, done) = (at + 1, end);
        }
    }
    if done < count || at > runs.len { Err(too_short()) } else { Ok(()) }
}

#[inline(always)]
fn load(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(bytes[at..at + 8].try_into().expect("the length is 8"))
}

#[inline(always)]
fn add_bits(plane: &mut [u64], at: usize, bits: u64) {
    let pair = &mut plane[at / 64..at / 64 + 2];
    pair[0] |= bits << (at % 64);
    pair[1] |= bits >> 1 >> (63 - at % 64);
}

/// Packs bits 0, `step`, `2 * step` and so on into consecutive bits.
#[inline(always)]
fn every_nth_bit(word: u64, step: usize) -> u64 {
    const SECOND: [u64; 6] = [
        0x5555555555555555,
        0x3333333333333333,
        0x0f0f0f0f0f0f0f0f,
        0x00ff00ff00ff00ff,
        0x0000ffff0000ffff,
        0xffffffff,
    ];
    const THIRD: [u64; 5] = [0x249249249249, 0x0c30c30c30c3, 0x00f00f00f00f, 0x0000ff0000ff, 0xffff];
    let squeeze = |masks: &[u64]| {
        (1..masks.len())
            .fold(word & masks[0], |bits, round| (bits | bits >> ((step - 1) << (round - 1))) & masks[round])
    };
    match step {
        1 => word,
        2 => squeeze(&SECOND),
        3 => squeeze(&THIRD),
        _ => (0..64 / step).fold(0, |bits, index| bits | (word >> (index * step) & 1) << index),
    }
}
