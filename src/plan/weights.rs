//! Draws rows in proportion to their weights.

use crate::random::Random;

/// The weights of rows laid end to end on a line.
pub(crate) struct Weights {
    /// Where each ends.
    ends: Vec<f64>,
}

impl Weights {
    /// Each is finite and not negative.
    pub fn new(mut weights: Vec<f64>) -> Self {
        // In units of the greatest, so that their sum is finite too.
        let (unit, mut end) = (weights.iter().copied().fold(f64::MIN_POSITIVE, f64::max), 0.0);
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
    pub fn chance(&self, rows: std::ops::Range<u64>) -> f64 {
        if self.are_all_zero() { 0.0 } else { (self.start(rows.end) - self.start(rows.start)) / self.total() }
    }

    /// The row of one of an epoch's `draws`.
    ///
    /// Each draw is a random point in its own equal share of the line, which `key` turns by a random amount. So a row
    /// comes about as often as it should in every epoch, and draws that are near each other give rows that are.
    pub fn draw(&self, key: u64, draw: u64, draws: u64) -> u64 {
        let within = (draw as f64 + Random::keyed(&[key, draw]).fraction()) / draws as f64;
        let point = ((within + Random(key).fraction()).fract() * self.total()).min(self.total().next_down());
        self.ends.partition_point(|&end| end <= point) as u64
    }
}
