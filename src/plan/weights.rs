//! Draws rows in proportion to their weights.

use std::ops::Range;

use crate::memory::with_widest_instructions;
use crate::random::Random;

/// So many draws are looked for together, first among the [`NEARBY`] rows from that of the draw before them.
const TOGETHER: usize = 8;
const NEARBY: usize = 32;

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
    pub fn chance(&self, rows: Range<u64>) -> f64 {
        if self.are_all_zero() { 0.0 } else { (self.start(rows.end) - self.start(rows.start)) / self.total() }
    }

    /// Appends the rows of `some` of an epoch's `draws`, counted from `first_row`.
    ///
    /// Each draw is a random point in its own equal share of the line, which `key` turns by a random amount. So a row
    /// comes about as often as it should in every epoch, and draws that are near each other give rows that are.
    pub fn draw(&self, key: u64, some: Range<u64>, draws: u64, first_row: u64, rows: &mut Vec<u64>) {
        let turn = Random(key).fraction();
        let total = self.total();
        let last = total.next_down();
        let point = |draw: u64| {
            let within = (draw as f64 + Random::keyed(&[key, draw]).fraction()) / draws as f64;
            ((within + turn).fract() * total).min(last)
        };
        with_widest_instructions(
            #[inline(always)]
            || {
                let mut latest = (0, 0.0);
                for first in some.clone().step_by(TOGETHER) {
                    let points: [f64; TOGETHER] = std::array::from_fn(|later| point(first.wrapping_add(later as u64)));
                    let (from, least) = latest;
                    let nearby = self.ends[from..].first_chunk::<NEARBY>();
                    for &point in points.iter().take((some.end - first) as usize) {
                        let row = match nearby.filter(|ends| least <= point && point < ends[NEARBY - 1]) {
                            Some(ends) => from + ends.iter().filter(|&&end| end <= point).count(),
                            None => self.ends.partition_point(|&end| end <= point),
                        };
                        latest = (row, point);
                        rows.push(first_row + row as u64);
                    }
                }
            },
        )
    }
}
