//! Counts and positions the window anchors of a series from its length.

use crate::layout::{Anchors, Sample};
use crate::random::Random;

/// The anchors that a row's windows are taken from: `count` of them, a stride apart.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Candidates {
    pub first: u32,
    pub count: u32,
}

/// A row that is a slice of a series too long for a pool.
#[derive(Clone, Copy)]
pub(crate) struct SliceAnchors {
    /// Counted from the slice's first time step.
    pub candidates: Candidates,
    /// The number of time steps of the series before the slice.
    pub offset: u32,
    /// The series' row in the dataset, its number of candidates before this slice, and its total number.
    pub series: u64,
    pub before: u32,
    pub all: u32,
}

impl Anchors {
    /// The candidates of a series whose first `history` time steps cannot be anchors.
    pub(crate) fn candidates(&self, length: u32, history: u32) -> Candidates {
        let eligible = self.eligible(length as usize);
        let history = history as usize;
        let earliest = eligible.start.max(history);
        let Some(last) = (earliest..eligible.end).next_back() else { return Candidates::default() };
        let (first, count) = match self.sample {
            Sample::Next => (last, 1),
            Sample::Last => {
                let count = self.count.min((last - earliest) / self.stride + 1);
                (last - (count - 1) * self.stride, count)
            }
            Sample::All | Sample::Random => {
                let skipped = if history == 0 { earliest } else { (earliest - history).next_multiple_of(self.stride) };
                let first = history.saturating_add(skipped);
                (first, last.checked_sub(first).map_or(0, |room| room / self.stride + 1))
            }
        };
        Candidates { first: first as u32, count: count as u32 }
    }

    /// The number of windows that a series yields each time it is sampled.
    pub(crate) fn number(&self, candidates: Candidates) -> u64 {
        match self.sample {
            Sample::Random if candidates.count > 0 => self.count as u64,
            _ => candidates.count.into(),
        }
    }

    /// The number of windows that a slice yields. A series' random windows are spread evenly over all its candidates.
    pub(super) fn number_in(&self, slice: &SliceAnchors, key: u64) -> u64 {
        if self.sample != Sample::Random || self.total.is_some() {
            return self.number(slice.candidates);
        }
        let windows_before = |candidate: u32| {
            let spread = u64::from(candidate) * self.count as u64;
            let all = u64::from(slice.all);
            let whole = spread / all;
            whole + u64::from(Random::keyed(&[key, slice.series, whole, all]).below(all) < spread % all)
        };
        windows_before(slice.before + slice.candidates.count) - windows_before(slice.before)
    }

    /// The anchor of a row's `index`-th window.
    #[inline]
    pub(super) fn anchor(&self, candidates: Candidates, index: u64, random: impl FnOnce() -> Random) -> u32 {
        let index = if self.sample == Sample::Random { random().below(candidates.count.into()) } else { index };
        candidates.first + (index as usize * self.stride) as u32
    }
}
