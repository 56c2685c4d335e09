//! The random number generators of an epoch.

use crate::random::Random;

#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Pieces = 1,
    Rows = 2,
    Turns = 3,
    Units = 4,
    Anchors = 5,
    Draws = 6,
}

/// Keys each generator by the seed, the epoch, a purpose and a position. Without shuffling, most are None.
pub(super) struct Keys {
    pub shuffle: bool,
    pub seed: u64,
    pub epoch: u64,
}

impl Keys {
    pub fn of_pool(&self, purpose: Purpose, pool: usize) -> Option<Random> {
        self.shuffle.then(|| Random::keyed(&[self.seed, purpose as u64, self.epoch, pool as u64]))
    }

    /// A pass may span epochs, so it is keyed by its own number instead of the epoch.
    pub fn of_pass(&self, purpose: Purpose, part: usize, pass: u64, position: u64) -> Option<Random> {
        self.shuffle.then(|| Random::keyed(&[self.seed, purpose as u64, pass, part as u64, position]))
    }

    /// Weighted rows are sampled at random, with or without shuffling.
    pub fn of_draws(&self, purpose: Purpose, part: usize, position: u64) -> Random {
        Random::keyed(&[self.seed, Purpose::Draws as u64, purpose as u64, self.epoch, part as u64, position])
    }

    /// The order in which the series of a mix yield their windows continues across epochs.
    pub fn of_window_turns(&self) -> Option<u64> {
        self.shuffle.then(|| Random::keyed(&[self.seed, Purpose::Turns as u64]).next())
    }

    /// Random windows are drawn with or without shuffling.
    pub fn anchors(&self, pool: Option<usize>) -> u64 {
        Random::keyed(&[self.seed, Purpose::Anchors as u64, self.epoch, pool.unwrap_or(0) as u64]).next()
    }
}
