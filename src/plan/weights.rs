//! Weighted sampling of rows.

use std::ops::Range;

use crate::random::Random;

/// The search for a draw first checks this many rows after the previous draw's row.
const NEARBY: usize = 8;

/// The cumulative weights of rows, as intervals on a line.
pub(crate) struct Weights {
    /// Where each row's interval ends.
    ends: Vec<f64>,
}

impl Weights {
    /// Each weight must be finite and non-negative.
    pub fn new(mut weights: Vec<f64>) -> Self {
        // Divide by the largest weight, so that the sum is finite too.
        let unit = weights.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
        let mut end = 0.0;
        for weight in &mut weights {
            end += *weight / unit;
            *weight = end;
        }
        Self { ends: weights }
    }

    fn total(&self) -> f64 {
        self.ends.last().copied().unwrap_or(0.0)
    }

    pub fn are_all_zero(&self) -> bool {
        self.total() == 0.0
    }

    fn start(&self, row: u64) -> f64 {
        row.checked_sub(1).map_or(0.0, |before| self.ends[before as usize])
    }

    /// The probability that a draw selects one of `rows`.
    pub fn chance(&self, rows: Range<u64>) -> f64 {
        if self.are_all_zero() { 0.0 } else { (self.start(rows.end) - self.start(rows.start)) / self.total() }
    }

    /// The rows of the draws in `range`, out of an epoch's `draws`.
    ///
    /// Stratified sampling: each draw is a random point in its own equal interval of the line, which `key` rotates. So
    /// each row appears about as often as expected in every epoch, and nearby draws select nearby rows.
    pub fn draw(&self, key: u64, range: Range<u64>, draws: u64) -> impl Iterator<Item = u64> {
        let rotation = Random(key).fraction();
        let total = self.total();
        let last = total.next_down();
        let keyed = Random::keyed(&[key]);
        let point = |draw: u64| {
            let rotated = (draw as i64 as f64 + keyed.and(draw).fraction()) / draws as f64 + rotation;
            // The fractional part, without a call to the maths library.
            ((rotated - f64::from(rotated as i32)) * total).min(last)
        };
        // Compute all the points first: they are independent, whereas each search depends on the previous one.
        let points: Vec<f64> = range.map(point).collect();
        let mut row = 0;
        let mut latest = 0.0;
        points.into_iter().map(move |point| {
            row = self.row_at(point, if latest <= point { row } else { 0 });
            latest = point;
            row as u64
        })
    }

    /// The row at a `point` of the line. The result must not be before row `from`.
    #[inline(always)]
    fn row_at(&self, point: f64, mut from: usize) -> usize {
        let mut reach = NEARBY;
        while let Some(next) = self.ends[from..].first_chunk::<NEARBY>() {
            if point < next[NEARBY - 1] {
                return from + next.iter().filter(|&&end| end <= point).count();
            }
            match self.ends.get(from + reach - 1) {
                Some(&end) if end <= point => from += reach,
                _ => break,
            }
            reach *= 2;
        }
        from + self.ends[from..self.ends.len().min(from + reach)].partition_point(|&end| end <= point)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_from_any_earlier_row_finds_what_a_binary_search_does() {
        let mut random = Random(0);
        let weights = Weights::new((0..300).map(|_| random.below(40).saturating_sub(30) as f64).collect());
        for _ in 0..2000 {
            let point = random.fraction() * weights.total();
            let row = weights.ends.partition_point(|&end| end <= point);
            assert_eq!(weights.row_at(point, random.below(row as u64 + 1) as usize), row);
        }
    }
}
