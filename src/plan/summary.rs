//! All that a plan knows of the data.

use std::ops::Range;
use std::sync::Arc;

use super::anchors::{Candidates, SliceAnchors};
use super::order::OrderVersion;
use super::pieces::share;
use super::quotas::Quotas;
use super::weights::Weights;
use super::window_rate::WindowRate;
use crate::layout::Anchors;
use crate::source::{Section, total_bytes};

/// All that a plan knows of the data.
#[derive(Clone)]
pub(crate) struct DataSummary {
    /// One, unless the data is a mix.
    pub parts: Vec<MixPart>,
    pub mixed: bool,
    /// Without them, each part gives its usual quota in every epoch.
    pub quotas: Option<Quotas>,
    pub version: OrderVersion,
    /// The most that a pool has, if the data is streamed.
    pub pool_bytes: Option<u64>,
    /// Of every row, unless units are plain rows.
    pub lengths: Arc<[u32]>,
    /// For windows: the steps at the start of each row in which no anchor lies.
    pub history: Option<Arc<[u32]>>,
    /// For windows, in the place of both: the anchors of each row, if the rows are slices of series.
    pub slices: Option<Arc<[SliceAnchors]>>,
    /// The series that have no window.
    pub left_out: u64,
}

#[derive(Clone)]
pub(crate) struct MixPart {
    pub rows: Range<u64>,
    pub sections: Arc<[Section]>,
    /// The rows that it gives in epoch 0. Sizes follow from it, so that they are the same in every epoch.
    pub usual_quota: u64,
    /// The rows that it gives in the epoch that is planned, and those that it gave in all before.
    pub quota: u64,
    pub drawn_before: u128,
    /// Without it, a series that is drawn gives all its windows.
    pub window_rate: Option<WindowRate>,
    /// Without them its rows take turns.
    pub weights: Option<Arc<Weights>>,
}

impl MixPart {
    pub(super) fn bytes(&self) -> u64 {
        total_bytes(&self.sections)
    }

    /// The size of the rows that it gives in an epoch. A row with a weight counts once, however often it is drawn.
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
    /// With the parts' quotas in that epoch.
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

    /// How many of the epoch's first `position` rows each part gives. None gives fewer as the position grows.
    pub(super) fn apportion(&self, position: u64) -> impl Iterator<Item = u64> {
        self.parts.iter().scan((position, self.epoch_rows()), |(position, total), part| {
            let taken = share(*position, part.quota, *total);
            (*position, *total) = (*position - taken, *total - part.quota);
            Some(taken)
        })
    }

    /// The pass over a part that its `draw`-th row of the epoch belongs to, and the position in that pass.
    pub(super) fn draws(&self, part: usize, draw: u64) -> (u64, u64) {
        let MixPart { rows, drawn_before, .. } = &self.parts[part];
        let drawn = drawn_before + u128::from(draw);
        let len = u128::from(rows.end - rows.start).max(1);
        ((drawn / len) as u64, (drawn % len) as u64)
    }
}
