//! The project's only source of randomness: SplitMix64, with its own bounded integers and shuffle.
//!
//! Orders and saved states depend on every bit of this file. Golden tests pin it.

use crate::memory::prefetch;

const CACHED_ITEMS: usize = 1 << 16;
const GOLDEN_GAMMA: u64 = 0x9e37_79b9_7f4a_7c15;

/// A SplitMix64 generator. The public field is its entire state.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Random(pub u64);

impl Random {
    /// A generator keyed by a hash of `parts`, such as a seed, an epoch, a purpose and a position.
    pub fn keyed(parts: &[u64]) -> Self {
        parts.iter().fold(Self(0), |keyed, &part| keyed.and(part))
    }

    /// A generator keyed by this generator's key and `part`.
    #[inline]
    pub fn and(&self, part: u64) -> Self {
        Self(Self(self.0 ^ part).next())
    }

    #[inline]
    pub fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(GOLDEN_GAMMA);
        let z = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ (z >> 31)
    }

    /// A uniform integer in `0..bound`, by Lemire's method. `bound` is not zero.
    #[inline]
    pub fn below(&mut self, bound: u64) -> u64 {
        loop {
            let product = u128::from(self.next()) * u128::from(bound);
            let low = product as u64;
            if low >= bound || low >= bound.wrapping_neg() % bound {
                return (product >> 64) as u64;
            }
        }
    }

    /// A uniform number in `[0, 1)`.
    #[inline]
    pub fn fraction(&mut self) -> f64 {
        (self.next() >> 11) as f64 / (1u64 << 53) as f64
    }

    /// The Fisher-Yates shuffle.
    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        // Indices are drawn a block ahead of their swaps, so that their cache misses overlap.
        let mut end = items.len();
        while end > CACHED_ITEMS {
            let others: [usize; 64] = std::array::from_fn(|ahead| {
                let other = self.below((end - ahead) as u64) as usize;
                prefetch(&items[other]);
                other
            });
            for other in others {
                end -= 1;
                items.swap(end, other);
            }
        }
        for last in (1..end).rev() {
            items.swap(last, self.below(last as u64 + 1) as usize);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_the_published_splitmix64_sequence() {
        let mut random = Random(0);
        assert_eq!([random.next(), random.next()], [0xe220_a839_7b1d_cdaf, 0x6e78_9e6a_a1b9_65f4]);
    }

    #[test]
    fn a_long_shuffle_is_one_swap_after_another() {
        let mut shuffled = Vec::from_iter(0..CACHED_ITEMS + 1000);
        let mut expected = shuffled.clone();
        Random(1).shuffle(&mut shuffled);
        let mut random = Random(1);
        (1..expected.len()).rev().for_each(|last| expected.swap(last, random.below(last as u64 + 1) as usize));
        assert_eq!(shuffled, expected);
    }
}
