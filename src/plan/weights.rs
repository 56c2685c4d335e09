//! Draws rows in proportion to their weights.

use std::ops::Range;

use crate::random::Random;

/// The rows after that of the latest draw, among which the next is looked for first.
const NEARBY: usize = 8;

/// The weights of rows laid end to end on a line.
pub(crate) struct Weights {
    /// Where each ends.
    ends: Vec<f64>,
}

impl Weights {
    /// Each is finite and not negative.
    pub fn new(mut weights: Vec<f64>) -> Self {
        // In units of the greatest, so that their sum is finite too.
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

    /// The chance that a draw gives one of `rows`.
    pub fn chance(&self, rows: Range<u64>) -> f64 {
        if self.are_all_zero() { 0.0 } else { (self.start(rows.end) - self.start(rows.start)) / self.total() }
    }

    /// The rows of `some` of an epoch's `draws`.
    ///
    /// Each draw is a random point in its own equal share of the line, which `key` turns by a random amount. So a row
    /// comes about as often as it should in every epoch, and draws that are near each other give rows that are.
    pub fn draw(&self, key: u64, some: Range<u64>, draws: u64) -> impl Iterator<Item = u64> {
        let turn = Random(key).fraction();
        let total = self.total();
        let last = total.next_down();
        let keyed = Random::keyed(&[key]);
        let point = |draw: u64| {
            let turned = (draw as i64 as f64 + keyed.and(draw).fraction()) / draws as f64 + turn;
            // The fraction, without a call to the maths library.
            ((turned - f64::from(turned as i32)) * total).min(last)
        };
        // All the points first: the searches wait for each other, and these do not.
        let points: Vec<f64> = some.map(point).collect();
        let mut row = 0;
        let mut latest = 0.0;
        points.into_iter().map(move |point| {
            row = self.row_at(point, if latest <= point { row } else { 0 });
            latest = point;
            row as u64
        })
    }

    /// The row at a `point` of the line, which is not before the row `from`.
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
