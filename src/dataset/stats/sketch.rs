//! Quantiles of a stream of values, in memory that grows with the logarithm of their number.
//!
//! A full level is sorted, and every other value moves up a level, where it has twice the weight. A generator with a
//! fixed seed chooses which half moves, so the errors cancel and the result depends only on the order of the values.

use crate::random::Random;

/// The standard deviation of a rank's error is below `1 / LEVEL_VALUES`, an eighth of the promised 0.1%.
const LEVEL_VALUES: usize = 8192;

#[derive(Clone)]
pub(super) struct Sketch {
    /// Values as [`sortable`] integers. Above the first level, each half of a level is sorted.
    levels: Vec<Vec<i64>>,
    random: Random,
}

impl Sketch {
    pub fn new() -> Self {
        Self { levels: vec![Vec::new()], random: Random(0) }
    }

    /// None of `values` is NaN.
    pub fn extend(&mut self, values: impl Iterator<Item = f64>) {
        let mut values = values.map(|value| sortable(value.to_bits() as i64));
        let mut spare = Vec::new();
        loop {
            let room = LEVEL_VALUES - self.levels[0].len();
            self.levels[0].extend(values.by_ref().take(room));
            if self.levels[0].len() < LEVEL_VALUES {
                return;
            }
            spare.resize(LEVEL_VALUES, 0);
            self.compact(&mut spare);
        }
    }

    fn compact(&mut self, spare: &mut [i64]) {
        let mut level = 0;
        while self.levels[level].len() == LEVEL_VALUES {
            if level + 1 == self.levels.len() {
                self.levels.push(Vec::new());
            }
            let [full, above] = self.levels.get_disjoint_mut([level, level + 1]).expect("both levels exist");
            if level == 0 {
                radix_sort(full, spare)
            } else {
                merge_halves(full, spare)
            }
            let first = self.random.below(2) as usize;
            above.extend(spare.as_chunks::<2>().0.iter().map(|pair| pair[first]));
            full.clear();
            level += 1;
        }
    }

    /// The value at each of `shares`, interpolated as NumPy does by default. It is NaN if there is no value.
    pub fn quantiles(&self, shares: &[f64], (least, most): (f64, f64)) -> Vec<f64> {
        let weighted = self.levels.iter().zip(0..).flat_map(|(values, level)| {
            values.iter().map(move |&value| (f64::from_bits(sortable(value) as u64), 1u64 << level))
        });
        let mut ranked: Vec<(f64, u64)> = weighted.collect();
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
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
            let below = at(rank.floor() as u64);
            let above = at(rank.ceil() as u64);
            if below < above { below + (above - below) * rank.fract() } else { below }
        };
        shares.iter().map(quantile).collect()
    }
}

/// An integer that sorts as the float with these bits does. The function is its own inverse.
#[inline]
fn sortable(bits: i64) -> i64 {
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}

/// Sorts `values` into `out`: by three digits from the highest bit that varies, and then within any remaining ties.
fn radix_sort(values: &mut [i64], out: &mut [i64]) {
    const DIGIT_BITS: u32 = 10;
    let varying = values.iter().fold(0, |bits, value| bits | (value ^ values[0]));
    let shift = (i64::BITS - varying.leading_zeros()).saturating_sub(3 * DIGIT_BITS);
    let digit = |value: i64, position: usize| {
        ((value ^ i64::MIN) as u64 >> (shift + position as u32 * DIGIT_BITS)) as usize % (1 << DIGIT_BITS)
    };
    let mut starts = [[0u16; 1 << DIGIT_BITS]; 3];
    for &value in &*values {
        starts.iter_mut().enumerate().for_each(|(position, counts)| counts[digit(value, position)] += 1);
    }
    let mut from = &mut *values;
    let mut to = &mut *out;
    for (position, starts) in starts.iter_mut().enumerate() {
        starts.iter_mut().fold(0, |before, count| before + std::mem::replace(count, before));
        for &value in &*from {
            let next = &mut starts[digit(value, position)];
            to[usize::from(*next)] = value;
            *next += 1;
        }
        (from, to) = (to, from);
    }
    let mut done = 0;
    while let Some(step) = out[done..].windows(2).position(|pair| pair[0] > pair[1]) {
        let has_same_digits = |value: &&i64| **value >> shift == out[done + step] >> shift;
        let start = done + step - out[..done + step].iter().rev().take_while(has_same_digits).count();
        done += step + out[done + step..].iter().take_while(has_same_digits).count();
        out[start..done].sort_unstable();
    }
}

/// Merges the sorted halves of `values` into `out`, from both ends at once, so that the two chains of loads overlap.
fn merge_halves(values: &[i64], out: &mut [i64]) {
    let (left, right) = values.split_at(values.len() / 2);
    let (low, high) = out.split_at_mut(left.len());
    // How many the low end and the high end have taken of the left half.
    let mut taken = [0, 0];
    for (step, (low, high)) in low.iter_mut().zip(high.iter_mut().rev()).enumerate() {
        let a = left[taken[0]];
        let b = right[step - taken[0]];
        *low = a.min(b);
        taken[0] += usize::from(a <= b);
        let a = left[left.len() - 1 - taken[1]];
        let b = right[right.len() - 1 - (step - taken[1])];
        *high = a.max(b);
        taken[1] += usize::from(a > b);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sorts_and_merges_as_the_standard_sort_does() {
        let mut random = Random(1);
        for (wide, narrow) in [(0, 63), (20, 62), (50, 50), (0, 40), (63, 63)] {
            let mut draw = |at: usize| random.next() as i64 >> if at.is_multiple_of(9) { wide } else { narrow };
            let mut values = Vec::from_iter((0..LEVEL_VALUES).map(&mut draw));
            let mut expected = values.clone();
            let mut found = vec![0; LEVEL_VALUES];
            expected.sort_unstable();
            radix_sort(&mut values.clone(), &mut found);
            assert_eq!(found, expected);
            values.chunks_mut(LEVEL_VALUES / 2).for_each(<[i64]>::sort_unstable);
            found.fill(0);
            merge_halves(&values, &mut found);
            assert_eq!(found, expected);
        }
    }
}
