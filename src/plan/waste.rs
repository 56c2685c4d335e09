//! The share of positions that each way of batching would fill with padding.

use super::buckets::by_length;
use super::packs::best_fit;
use crate::layout::{Axis, Overflow, Pack, Pick};
use crate::random::Random;

/// The most segments that are packed for an estimate.
const MAX_SEGMENTS: usize = 1 << 20;

/// Shares from 0 to 1, for shuffled epochs.
pub(crate) struct Waste {
    pub plain: f64,
    pub buckets: f64,
    /// By best fit, with long rows split.
    pub packed: f64,
}

impl Waste {
    /// For rows of these `lengths`, which are not all 0.
    pub fn of(lengths: &[u32], batch_size: usize, pack_length: usize) -> Self {
        let (mut random, mut rows) = (Random::keyed(&[0]), Vec::new());
        rows.extend(lengths.iter().map(|&len| Pick { len, ..Pick::default() }));
        random.shuffle(&mut rows);
        let values = |rows: &[Pick]| rows.iter().map(|row| f64::from(row.len)).sum::<f64>();
        let padded = |rows: &[Pick]| {
            let positions = |batch: &[Pick]| {
                batch.len() as f64 * f64::from(batch.iter().fold(1, |longest, row| row.len.max(longest)))
            };
            1.0 - values(rows) / rows.chunks(batch_size).map(positions).sum::<f64>()
        };
        let sorted = by_length(rows.iter().copied(), &Axis::fixed(usize::MAX), Some(&mut random));

        let mut room = MAX_SEGMENTS.saturating_mul(pack_length);
        let within_room = |row: &Pick| {
            let len = room.min(row.len as usize);
            room -= len;
            Pick { len: len as u32, ..*row }
        };
        let packs = best_fit(rows.iter().map(within_room), &Pack::new(pack_length).overflow(Overflow::Split), None);
        let packed = 1.0 - values(&packs.picks) / (packs.ends.len() as f64 * pack_length as f64);
        Self { plain: padded(&rows), buckets: padded(&sorted), packed }
    }
}
