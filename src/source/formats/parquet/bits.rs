//! Bitmasks over a page's entries.

use std::ops::Range;

use crate::memory::with_best_instructions;

/// A set of a page's entries, with one bit for each. Bits past the last entry are unspecified.
#[derive(Clone)]
pub(super) enum Mask {
    All,
    None,
    Some(Vec<u64>),
}

impl Mask {
    pub fn new(words: Vec<u64>) -> Self {
        if words.iter().all(|&word| word == u64::MAX) { Self::All } else { Self::Some(words) }
    }

    pub fn is_all(&self) -> bool {
        match self {
            Self::Some(words) => words.iter().all(|&word| word == u64::MAX),
            other => matches!(other, Self::All),
        }
    }

    pub fn not(self) -> Self {
        match self {
            Self::All => Self::None,
            Self::None => Self::All,
            Self::Some(words) => Self::Some(words.into_iter().map(|word| !word).collect()),
        }
    }

    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Some(left), Self::Some(right)) => {
                Self::Some(left.into_iter().zip(right).map(|(a, b)| a & b).collect())
            }
            (Self::All, mask) | (mask, Self::All) => mask,
            _ => Self::None,
        }
    }

    #[inline(always)]
    pub fn word(&self, index: usize) -> u64 {
        match self {
            Self::All => u64::MAX,
            Self::None => 0,
            Self::Some(words) => words[index],
        }
    }

    pub fn get(&self, entry: usize) -> bool {
        self.word(entry / 64) >> (entry % 64) & 1 == 1
    }

    /// How many of `entries` are in the set.
    pub fn count(&self, entries: Range<usize>) -> usize {
        match self {
            Self::All => entries.len(),
            Self::None => 0,
            Self::Some(words) => with_best_instructions(
                #[inline(always)]
                || {
                    let mut count = 0;
                    for (index, within) in words_of(entries) {
                        count += (words[index] & within).count_ones() as usize;
                    }
                    count
                },
            ),
        }
    }

    /// The position of the first set bit in `entries` after skipping `skip` set bits, or else the end of `entries`.
    pub fn find(&self, entries: Range<usize>, mut skip: usize) -> usize {
        if let Self::All = self {
            return entries.end.min(entries.start + skip);
        }
        for (index, within) in words_of(entries.clone()) {
            let word = self.word(index) & within;
            match skip.checked_sub(word.count_ones() as usize) {
                Some(left) => skip = left,
                None => {
                    return 64 * index + (0..skip).fold(word, |word, _| word & (word - 1)).trailing_zeros() as usize;
                }
            }
        }
        entries.end
    }
}

/// The index of each word that `bits` overlaps, with a mask of the overlap.
#[inline(always)]
pub(super) fn words_of(bits: Range<usize>) -> impl Iterator<Item = (usize, u64)> {
    let first = bits.start / 64;
    let end = bits.end.div_ceil(64);
    let head = u64::MAX << (bits.start % 64);
    let tail = u64::MAX >> (bits.end.wrapping_neg() % 64);
    (first..end).map(move |index| {
        (index, if index == first { head } else { u64::MAX } & if index + 1 == end { tail } else { u64::MAX })
    })
}

/// A mask of the lowest `count` bits, where `count` is from 1 to 64.
#[inline(always)]
pub(super) fn low_bits(count: usize) -> u64 {
    u64::MAX >> (64 - count)
}
