//! A random permutation that can be evaluated at any position, in constant memory.

use std::ops::Range;

#[cfg(target_arch = "x86_64")]
use crate::memory::has_avx512;
use crate::random::Random;

/// Up to this length the permutation is stored as a list. A Feistel network mixes poorly on a small domain.
const MAX_LISTED: u64 = 1 << 16;

/// The number of positions that go through the network together, so that their multiplications overlap.
const LANES: usize = 8;

/// A bijection of `0..len`.
pub(super) enum Permutation {
    Identity,
    Listed(Vec<u16>),
    /// A position is split into a high half below `high` and a low half of `low_bits`, which alternately scramble each
    /// other.
    Feistel {
        len: u64,
        high: u64,
        low_bits: u32,
        keys: [u64; 6],
    },
}

impl Permutation {
    /// With no generator, the identity.
    pub fn new(len: u64, random: Option<Random>) -> Self {
        let Some(mut random) = random else { return Self::Identity };
        if len <= MAX_LISTED {
            let mut order: Vec<u16> = (0..len).map(|position| position as u16).collect();
            random.shuffle(&mut order);
            return Self::Listed(order);
        }
        let low_bits = len.ilog2() / 2;
        Self::Feistel { len, high: len.div_ceil(1 << low_bits), low_bits, keys: std::array::from_fn(|_| random.next()) }
    }

    #[inline]
    pub fn at(&self, mut position: u64) -> u64 {
        match *self {
            Self::Identity => position,
            Self::Listed(ref order) => order[position as usize].into(),
            Self::Feistel { len, high, low_bits, ref keys } => loop {
                [position] = feistel([position], high, low_bits, keys, scale);
                // Cycle walking: the domain is a little larger than `len`, and repeating until the result fits keeps
                // the bijection.
                if position < len {
                    return position;
                }
            },
        }
    }

    /// [`Self::at`] for each of `positions`.
    pub fn range(&self, positions: Range<u64>) -> Vec<u64> {
        let mut all = Vec::from_iter(positions);
        let mut rest = &mut all[..];
        if let Self::Feistel { len, high, low_bits, ref keys } = *self {
            let whole;
            (whole, rest) = rest.split_at_mut(rest.len() / LANES * LANES);
            feistel_all(whole, high, low_bits, keys);
            whole.iter_mut().filter(|found| **found >= len).for_each(|beyond| *beyond = self.at(*beyond));
        }
        rest.iter_mut().for_each(|position| *position = self.at(*position));
        all
    }
}

/// The length of `positions` must be a multiple of [`LANES`].
#[allow(unused_mut, reason = "only x86 takes some of them first")]
fn feistel_all(mut positions: &mut [u64], high: u64, low_bits: u32, keys: &[u64; 6]) {
    #[cfg(target_arch = "x86_64")]
    if let (true, Ok(high)) = (has_avx512(), u32::try_from(high)) {
        #[target_feature(enable = "avx512f,avx512dq,avx512vl")]
        fn in_vectors(blocks: &mut [[u64; 8 * LANES]], high: u32, low_bits: u32, keys: &[u64; 6]) {
            for block in blocks {
                *block = feistel(*block, high.into(), low_bits, keys, scale_by_halves);
            }
        }
        let blocks;
        (blocks, positions) = positions.as_chunks_mut();
        // SAFETY: the processor has these instructions.
        unsafe { in_vectors(blocks, high, low_bits, keys) };
    }
    for block in positions.as_chunks_mut::<LANES>().0 {
        *block = feistel(*block, high, low_bits, keys, scale);
    }
}

#[inline(always)]
fn feistel<const N: usize>(
    mut positions: [u64; N],
    high: u64,
    low_bits: u32,
    keys: &[u64; 6],
    scale: impl Fn(u64, u64) -> u64,
) -> [u64; N] {
    let mut lowers = positions;
    lowers.iter_mut().for_each(|lower| *lower &= (1 << low_bits) - 1);
    positions.iter_mut().for_each(|upper| *upper >>= low_bits);
    for [first, second] in keys.as_chunks().0 {
        for (upper, lower) in positions.iter_mut().zip(&mut lowers) {
            *lower ^= hash(*upper ^ first) >> (64 - low_bits);
            *upper += scale(hash(*lower ^ second), high);
            *upper = (*upper).min(upper.wrapping_sub(high));
        }
    }
    positions.iter_mut().zip(&lowers).for_each(|(upper, lower)| *upper = *upper << low_bits | lower);
    positions
}

/// Maps 64 random bits to a number below `bound`.
#[inline(always)]
fn scale(bits: u64, bound: u64) -> u64 {
    ((u128::from(bits) * u128::from(bound)) >> 64) as u64
}

/// [`scale`] for a bound of 32 bits. Vector instructions have no wider product.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn scale_by_halves(bits: u64, bound: u64) -> u64 {
    ((bits >> 32) * bound + (((bits & 0xffff_ffff) * bound) >> 32)) >> 32
}

/// A hash whose high bits depend on every bit of `value`.
#[inline]
fn hash(value: u64) -> u64 {
    let mixed = value.wrapping_mul(0xbf58_476d_1ce4_e5b9);
    (mixed ^ (mixed >> 32)).wrapping_mul(0x94d0_49bb_1331_11eb)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn order(len: u64, seed: u64) -> Vec<u64> {
        let permutation = Permutation::new(len, Some(Random::keyed(&[seed])));
        let order = permutation.range(0..len);
        assert!((0..len).map(|position| permutation.at(position)).eq(order.iter().copied()));
        order
    }

    #[test]
    fn gives_every_position_once() {
        for len in [0, 1, 2, MAX_LISTED, MAX_LISTED + 1, 200_003] {
            let mut found = order(len, len);
            found.sort_unstable();
            assert!(found.into_iter().eq(0..len));
        }
    }

    /// Chi-squared tests on 32 x 32 cells, whose statistic has a mean near 1000 and a deviation of 45.
    #[test]
    fn neighbours_and_positions_are_independent() {
        let len = 100_003;
        for seed in 0..4 {
            let order = order(len, seed);
            let chi_squared = |pairs: &mut dyn Iterator<Item = (u64, u64)>| {
                let mut cells = [0.0; 1024];
                pairs.for_each(|(a, b)| cells[(a * 32 + b) as usize] += 1.0);
                let expected = cells.iter().sum::<f64>() / 1024.0;
                cells.iter().map(|found| (found - expected) * (found - expected) / expected).sum::<f64>()
            };
            for bin in [|value: u64| value * 32 / 100_003, |value: u64| value % 32] {
                let lagged = |lag: usize| order.iter().zip(&order[lag..]).map(move |(&a, &b)| (bin(a), bin(b)));
                let placed = &mut order.iter().zip(0..).map(|(&value, at)| (bin(value), bin(at)));
                for statistic in [chi_squared(placed), chi_squared(&mut lagged(1)), chi_squared(&mut lagged(256))] {
                    assert!((750.0..1200.0).contains(&statistic), "{statistic}");
                }
            }
        }
    }
}
