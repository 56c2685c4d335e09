//! Converts the shares of a mix into whole rows for each epoch, carrying the fractions over.

use std::cmp::Reverse;
use std::ops::Range;

/// How many rows each part yields. Epoch 0 rounds by largest remainder, and a tie goes to the earlier part.
#[derive(Clone)]
pub(crate) struct Quotas {
    /// The rows that each part yields in every epoch.
    whole: Vec<u64>,
    /// The rows of an epoch that remain after `whole`.
    spare: u64,
    /// The parts that have a fraction of a row, with that fraction in 32-bit fixed point, largest first.
    fractions: Vec<(usize, u128)>,
}

impl Quotas {
    /// For epochs of `rows`. All quotas are 0 if the shares are.
    pub fn new(shares: &[f64], rows: u64) -> Self {
        let sizes: Vec<u128> = shares.iter().map(|share| (share * (1u64 << 62) as f64) as u128).collect();
        let total: u128 = sizes.iter().sum();
        if total == 0 {
            return Self { whole: vec![0; sizes.len()], spare: 0, fractions: Vec::new() };
        }
        let whole: Vec<u64> = sizes.iter().map(|size| (size * u128::from(rows) / total) as u64).collect();
        let remainders = sizes.iter().map(|size| size * u128::from(rows) % total).enumerate();
        let mut remainders: Vec<_> = remainders.filter(|(_, remainder)| *remainder > 0).collect();
        remainders.sort_by_key(|(_, remainder)| Reverse(*remainder));
        let fractions = remainders.into_iter().map(|(part, remainder)| (part, (remainder << 32).div_ceil(total)));
        Self { spare: rows - whole.iter().sum::<u64>(), whole, fractions: fractions.collect() }
    }

    /// The total rows that each part has yielded after `epochs` epochs. No total decreases as `epochs` grows.
    fn after(&self, epochs: u128) -> Vec<u128> {
        let mut totals: Vec<u128> = self.whole.iter().map(|&rows| epochs * u128::from(rows)).collect();
        let mut spare = epochs * u128::from(self.spare);
        let mut total: u128 = self.fractions.iter().map(|(_, fraction)| fraction).sum();
        for &(part, fraction) in &self.fractions {
            let taken = (spare * fraction).div_ceil(total);
            totals[part] += taken;
            spare -= taken;
            total -= fraction;
        }
        totals
    }

    /// Each part's draws in an epoch, counted from its first in epoch 0.
    pub fn draws(&self, epoch: u64) -> impl Iterator<Item = Range<u128>> {
        let epoch = u128::from(epoch);
        self.after(epoch).into_iter().zip(self.after(epoch + 1)).map(|(start, end)| start..end)
    }

    /// The rows of each part in epoch 0.
    pub fn first(&self) -> Vec<u64> {
        self.after(1).into_iter().map(|rows| rows as u64).collect()
    }
}
