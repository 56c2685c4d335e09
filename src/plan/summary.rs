//! The summary of the data from which an epoch is planned.

use std::ops::Range;
use std::sync::Arc;

use super::anchors::{Candidates, SliceAnchors};
use super::order::OrderVersion;
use super::quotas::Quotas;
use super::weights::Weights;
use super::window_rate::WindowRate;
use crate::layout::Anchors;
use crate::ranges::share;
use crate::source::{Section, total_bytes};

/// Everything that an epoch plan knows about the data.
#[derive(Clone)]
pub(crate) struct DataSummary {
    /// One part, unless the data is a mix.
    pub parts: Vec<MixPart>,
    pub mixed: bool,
    /// If None, each part yields its usual quota in every epoch.
    pub quotas: Option<Quotas>,
    pub version: OrderVersion,
    /// The maximum size of a pool, if the data is streamed.
    pub pool_bytes: Option<u64>,
    /// The length of every row. Empty if units are plain rows.
    pub lengths: Arc<[u32]>,
    /// For windows: the number of leading time steps of each row that cannot be anchors.
    pub history: Option<Arc<[u32]>>,
    /// For windows over slices of series: each row's anchors, which replace `lengths` and `history`.
    pub slices: Option<Arc<[SliceAnchors]>>,
    /// The number of series that have no window.
    pub left_out: u64,
}

#[derive(Clone)]
pub(crate) struct MixPart {
    pub rows: Range<u64>,
    pub sections: Arc<[Section]>,
    /// The part's number of rows in epoch 0. Sizes are computed from it, so that they are the same in every epoch.
    pub usual_quota: u64,
    /// The part's number of rows in the planned epoch, and its total in all earlier epochs.
    pub quota: u64,
    pub drawn_before: u128,
    /// If None, a sampled series yields all its windows.
    pub window_rate: Option<WindowRate>,
    /// If None, the part's rows are sampled without replacement, pass after pass.
    pub weights: Option<Arc<Weights>>,
}

impl MixPart {
    pub(super) fn bytes(&self) -> u64 {
        total_bytes(&self.sections)
    }

    /// The size of the rows that the part yields in an epoch. A weighted row counts once, however often it is drawn.
    pub(super) fn drawn_bytes(&self) -> u64 {
        let Some(weights) = &self.weights else {
            return share(self.bytes(), self.usual_quota, self.rows.end - self.rows.start);
        };
        let mut bytes = 0;
        let mut first = 0;
        for section in self.sections.iter() {
            let draws = (weights.chance(first..first + section.rows) * self.usual_quota as f64).ceil() as u64;
            bytes += share(section.bytes, draws.min(section.rows), section.rows);
            first += section.rows;
        }
        bytes
    }
}

impl DataSummary {
    /// A copy with the parts' quotas for that epoch.
    pub(super) fn in_epoch(&self, epoch: u64) -> Arc<Self> {
        let mut own = self.clone();
        for part in &mut own.parts {
            part.drawn_before = u128::from(epoch) * u128::from(part.quota);
        }
        for (part, draws) in own.parts.iter_mut().zip(self.quotas.iter().flat_map(|quotas| quotas.draws(epoch))) {
            part.drawn_before = draws.start;
            part.quota = (draws.end - draws.start) as u64;
        }
        Arc::new(own)
    }

    pub fn candidates(&self, anchors: &Anchors, row: usize) -> Candidates {
        match &self.slices {
            Some(slices) => slices[row].candidates,
            None => anchors.candidates(self.lengths[row], self.history.as_ref().map_or(0, |history| history[row])),
        }
    }

    pub(super) fn epoch_rows(&self) -> u64 {
        self.parts.iter().map(|part| part.quota).fold(0, u64::saturating_add)
    }

    /// How many of the epoch's first `position` rows each part yields. No count decreases as `position` grows.
    pub(super) fn apportion(&self, position: u64) -> impl Iterator<Item = u64> {
        self.parts.iter().scan((position, self.epoch_rows()), |(position, total), part| {
            let taken = share(*position, part.quota, *total);
            *position -= taken;
            *total -= part.quota;
            Some(taken)
        })
    }

    /// The pass over a part that contains its `draw`-th row of the epoch, and the position in that pass.
    pub(super) fn draws(&self, part: usize, draw: u64) -> (u64, u64) {
        let MixPart { rows, drawn_before, .. } = &self.parts[part];
        let drawn = drawn_before + u128::from(draw);
        let len = u128::from(rows.end - rows.start).max(1);
        ((drawn / len) as u64, (drawn % len) as u64)
    }
}
