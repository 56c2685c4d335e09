//! Finds where a mask is true.

use arrow::buffer::BooleanBuffer;

use super::{DType, Tensor};
use crate::error::Result;
use crate::memory::{Block, typed, typed_mut, with_best_instructions};

/// From this many set bits, a word is quicker to list a byte at a time than a bit at a time.
const DENSE_BITS: usize = 12;

/// The positions of each byte's set bits, lowest first.
static SET_BITS: [[u8; 8]; 256] = {
    let mut table = [[0; 8]; 256];
    let mut at = 0usize;
    while at < 256 * 8 {
        let byte = at / 8;
        let bit = at % 8;
        if byte >> bit & 1 == 1 {
            table[byte][(byte % (1 << bit)).count_ones() as usize] = bit as u8;
        }
        at += 1;
    }
    table
};

/// A bit for each byte that is not zero, in whole words.
pub(super) fn packed(mask: &[u8]) -> Result<BooleanBuffer> {
    let (whole, rest) = mask.as_chunks::<64>();
    let mut last = [0; 64];
    last[..rest.len()].copy_from_slice(rest);
    let mut block = Block::recycled((whole.len() + 1) * size_of::<u64>())?;
    let words = typed_mut::<u64>(&mut block);
    with_best_instructions(
        #[inline(always)]
        || words.iter_mut().zip(whole).for_each(|(word, bytes)| *word = pack(bytes).to_le()),
    );
    words[whole.len()] = pack(&last).to_le();
    Ok(BooleanBuffer::new(block.freeze(), 0, mask.len()))
}

/// The positions of the set bits in a result of [`packed`], as `int64`.
pub(super) fn true_positions(mask: &BooleanBuffer) -> Result<Tensor> {
    let words = typed::<u64>(mask.values());
    let count = mask.count_set_bits();
    let mut block = Block::recycled(count * size_of::<i64>())?;
    let positions = typed_mut::<i64>(&mut block);
    let mut listed = 0;
    with_best_instructions(
        #[inline(always)]
        || {
            for (word, start) in words.iter().map(|&word| u64::from_le(word)).zip((0..).step_by(64)) {
                let unwritten = &mut positions[listed..];
                let set = word.count_ones() as usize;
                match unwritten.first_chunk_mut() {
                    Some(room) if set >= DENSE_BITS => list_by_bytes(word, start, room),
                    _ => list_by_bits(word, start, &mut unwritten[..set]),
                }
                listed += set;
            }
        },
    );
    Tensor::from_block(DType::Int64, [count], block)
}

#[inline(always)]
fn list_by_bits(mut word: u64, start: i64, positions: &mut [i64]) {
    for position in positions {
        *position = start + i64::from(word.trailing_zeros());
        word &= word - 1;
    }
}

/// Writes eight positions for every byte, with no branch. The next byte's positions overwrite the excess.
#[inline(always)]
fn list_by_bytes(word: u64, start: i64, room: &mut [i64; 64]) {
    let mut listed = 0;
    for (byte, start) in word.to_le_bytes().into_iter().zip((start..).step_by(8)) {
        room[listed..][..8].copy_from_slice(&SET_BITS[usize::from(byte)].map(|bit| start + i64::from(bit)));
        listed += byte.count_ones() as usize;
    }
}

/// A bit for each byte that is not zero. The product moves the low bits of eight bytes into the top one.
#[inline(always)]
fn pack(bytes: &[u8; 64]) -> u64 {
    let flags = bytes.map(|byte| u8::from(byte != 0));
    let eight_bits = |flags: &[u8; 8]| u64::from_le_bytes(*flags).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    flags.as_chunks().0.iter().rev().fold(0, |word, flags| word << 8 | eight_bits(flags))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Random;

    #[test]
    fn masks_of_every_density_match_a_plain_scan() {
        let mut random = Random(0);
        for (len, density) in [0, 63, 64, 130, 5000].into_iter().flat_map(|len| (0..=32).map(move |of| (len, of))) {
            let mask: Vec<u8> = (0..len).map(|at| if random.below(32) < density { 1 << (at % 8) } else { 0 }).collect();
            let expected: Vec<i64> = (0..len as i64).filter(|&at| mask[at as usize] != 0).collect();
            assert_eq!(
                true_positions(&packed(&mask).unwrap()).unwrap().values::<i64>().unwrap(),
                expected,
                "{len}, {density} of 32"
            );
        }
    }
}
