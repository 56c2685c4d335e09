//! Estimates the fraction of padding under each batching strategy.

use super::buckets::by_length;
use super::packs::{Segment, best_fit};
use crate::layout::{Axis, Overflow, Pack};
use crate::random::Random;

/// The most segments that are packed for an estimate.
const MAX_SEGMENTS: usize = 1 << 20;

/// Fractions from 0 to 1, for shuffled epochs.
pub(crate) struct Waste {
    pub plain: f64,
    pub buckets: f64,
    /// Best-fit packing, with long rows split.
    pub packed: f64,
}

impl Waste {
    /// For rows of these `lengths`, which are not all 0.
    pub fn of(lengths: &[u32], batch_size: usize, pack_length: usize) -> Self {
        let mut random = Random::keyed(&[0]);
        let mut lengths = lengths.to_vec();
        random.shuffle(&mut lengths);
        let padded = |lengths: &[u32]| {
            let positions = |batch: &[u32]| batch.len() as f64 * f64::from(batch.iter().copied().fold(1, u32::max));
            1.0 - lengths.iter().copied().map(f64::from).sum::<f64>()
                / lengths.chunks(batch_size).map(positions).sum::<f64>()
        };
        let sorted = by_length(lengths.iter().copied(), &Axis::fixed(usize::MAX), Some(&mut random));
        let sorted: Vec<u32> = sorted.into_iter().map(|index| lengths[index as usize]).collect();

        let mut room = MAX_SEGMENTS.saturating_mul(pack_length);
        let within_room = |&length: &u32| {
            let len = room.min(length as usize);
            room -= len;
            Segment { len: len as u32, ..Segment::default() }
        };
        let packs = best_fit(lengths.iter().map(within_room), &Pack::new(pack_length).overflow(Overflow::Split), None)
            .expect("the segments are bounded");
        let values: f64 = packs.items.iter().map(|segment| f64::from(segment.len)).sum();
        let packed = 1.0 - values / (packs.ends.len() as f64 * pack_length as f64);
        Self { plain: padded(&lengths), buckets: padded(&sorted), packed }
    }
}
