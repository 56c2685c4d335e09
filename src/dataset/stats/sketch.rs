//! Quantiles of a stream of values, in memory that grows with the logarithm of their number.
//!
//! A full level is sorted, and every other value of it moves up a level, where it stands for twice as many. Which half
//! moves is drawn from a fixed generator, so the errors cancel, and the result depends on the values' order alone.

use crate::random::Random;

/// The error of a rank has a deviation below `1 / LEVEL_VALUES`, an eighth of the 0.1% that is promised.
const LEVEL_VALUES: usize = 8192;

#[derive(Clone)]
pub(super) struct Sketch {
    levels: Vec<Vec<f64>>,
    random: Random,
}

impl Sketch {
    pub fn new() -> Self {
        Self { levels: vec![Vec::new()], random: Random(0) }
    }

    /// `value` is not NaN.
    pub fn push(&mut self, value: f64) {
        self.levels[0].push(value);
        let mut level = 0;
        while self.levels[level].len() >= LEVEL_VALUES {
            if level + 1 == self.levels.len() {
                self.levels.push(Vec::new());
            }
            let [full, above] = self.levels.get_disjoint_mut([level, level + 1]).expect("both levels exist");
            full.sort_unstable_by(f64::total_cmp);
            above.extend(full.drain(..).skip(self.random.below(2) as usize).step_by(2));
            level += 1;
        }
    }

    /// The value at each of `shares`, interpolated as NumPy does by default. It is NaN if there is no value.
    pub fn quantiles(&self, shares: &[f64], (least, most): (f64, f64)) -> Vec<f64> {
        let weighted = self
            .levels
            .iter()
            .zip(0..)
            .flat_map(|(values, level)| values.iter().map(move |&value| (value, 1u64 << level)));
        let mut ranked: Vec<(f64, u64)> = weighted.collect();
        ranked.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let mut count = 0;
        for (_, weight) in &mut ranked {
            count += *weight;
            *weight = count;
        }
        let at = |rank: u64| match rank {
            0 => least,
            _ if rank + 1 >= count => most,
            _ => ranked[ranked.partition_point(|&(_, end)| end <= rank)].0,
        };
        let quantile = |share: &f64| {
            let rank = share * count.saturating_sub(1) as f64;
            let (below, above) = (at(rank.floor() as u64), at(rank.ceil() as u64));
            if below < above { below + (above - below) * rank.fract() } else { below }
        };
        shares.iter().map(quantile).collect()
    }
}
