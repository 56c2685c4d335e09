//! How an epoch samples rows from a mix, or from weighted rows.

use std::ops::Range;
use std::sync::Arc;

use super::selection::Selection;
use crate::plan::{Quotas, Weights};

/// The parts cover the table, in order.
#[derive(Clone)]
pub(crate) struct Mixture {
    pub parts: Vec<MixturePart>,
    /// The rows per epoch, if the user chose a number. Otherwise it follows the number of rows in the data.
    chosen_rows: Option<u64>,
}

#[derive(Clone)]
pub(crate) struct MixturePart {
    pub rows: Range<u64>,
    /// The part's share of an epoch.
    pub share: f64,
    /// The part's number of rows in the first epoch. It is 0 for an empty part.
    pub quota: u64,
    /// If None, the part's rows are sampled without replacement, pass after pass.
    pub weights: Option<Arc<Weights>>,
    /// The lengths of the part's rows, if it must keep its share of a list's values when rows are filtered out.
    pub lengths: Option<Arc<[u32]>>,
}

impl MixturePart {
    pub(super) fn new(rows: Range<u64>, share: f64, weights: Option<Weights>) -> Self {
        Self { rows, share, quota: 0, weights: weights.map(Arc::new), lengths: None }
    }

    /// The mean number of values per sampled row. Without lengths, a row counts as one.
    pub(super) fn mean_length(&self) -> f64 {
        match (&self.lengths, &self.weights) {
            (None, _) => 1.0,
            (Some(lengths), None) => {
                lengths.iter().copied().map(u64::from).sum::<u64>() as f64 / lengths.len().max(1) as f64
            }
            (Some(lengths), Some(weights)) if !weights.are_all_zero() => {
                self.rows.clone().zip(lengths.iter()).map(|(row, &length)| self.chance(row) * f64::from(length)).sum()
            }
            _ => 0.0,
        }
    }

    /// The probability that a draw from this part selects the table's `row`.
    pub fn chance(&self, row: u64) -> f64 {
        match &self.weights {
            Some(weights) => weights.chance(row - self.rows.start..row - self.rows.start + 1),
            None => 1.0 / (self.rows.end - self.rows.start) as f64,
        }
    }
}

impl Mixture {
    /// Gives each part its quota of `chosen_rows`, or else of `own_rows`.
    pub(super) fn new(mut parts: Vec<MixturePart>, chosen_rows: Option<u64>, own_rows: u64) -> Self {
        let shares: Vec<f64> = parts.iter().map(|part| part.share).collect();
        for (part, quota) in parts.iter_mut().zip(quotas(&shares, chosen_rows.unwrap_or(own_rows))) {
            part.quota = quota;
        }
        Self { parts, chosen_rows }
    }

    pub fn epoch_rows(&self) -> u64 {
        self.parts.iter().map(|part| part.quota).sum()
    }

    pub(super) fn chosen_rows(&self) -> Option<u64> {
        self.chosen_rows
    }

    pub fn has_weights(&self) -> bool {
        self.parts.iter().any(|part| part.weights.is_some())
    }

    /// The probability that a draw selects each row.
    pub(super) fn chances(&self) -> impl Iterator<Item = f64> {
        self.parts.iter().flat_map(|part| part.rows.clone().map(|row| part.share * part.chance(row)))
    }

    /// The mixture over only the `kept` rows. The parts keep their shares, except those with nothing left to sample.
    pub(super) fn among(&self, kept: &Selection) -> Self {
        let narrow = |part: &MixturePart| {
            let rows = kept.rank(part.rows.start)..kept.rank(part.rows.end);
            let weights = part.weights.as_ref().map(|_| {
                let mut chances = Vec::new();
                kept.runs(&part.rows, |run| chances.extend(run.map(|row| part.chance(row))));
                Weights::new(chances)
            });
            let is_exhausted = rows.is_empty() || weights.as_ref().is_some_and(Weights::are_all_zero);
            let mut narrowed = MixturePart::new(rows, if is_exhausted { 0.0 } else { part.share }, weights);
            if let Some(all) = &part.lengths {
                let mut lengths = Vec::new();
                let within = |row: u64| (row - part.rows.start) as usize;
                kept.runs(&part.rows, |run| lengths.extend_from_slice(&all[within(run.start)..within(run.end)]));
                narrowed.lengths = Some(lengths.into());
                let mean = narrowed.mean_length();
                narrowed.share *= if mean > 0.0 { part.mean_length() / mean } else { 0.0 };
            }
            narrowed
        };
        let mut parts: Vec<MixturePart> = self.parts.iter().map(narrow).collect();
        let total: f64 = parts.iter().map(|part| part.share).sum();
        for part in parts.iter_mut().filter(|part| part.share > 0.0) {
            part.share /= total;
        }
        Self::new(parts, self.chosen_rows, kept.len())
    }
}

/// Integers that add up to `rows`, rounded by largest remainder. A tie goes to the earlier part.
///
/// They are all 0 if the shares are.
pub(crate) fn quotas(shares: &[f64], rows: u64) -> Vec<u64> {
    Quotas::new(shares, rows).first()
}
