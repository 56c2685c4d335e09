//! The options that decide the order of batches.

use crate::layout::{Anchors, Axis, Pack};

/// A loader that has loaded a state stays in that state's version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd)]
pub(crate) enum OrderVersion {
    /// Pools are half of the memory, by the sizes that the metadata states.
    First = 1,
    /// Pools are smaller, by measured sizes with their plans. Ranks take turns at batches that are sorted by length.
    Second = 2,
    /// Several ranks end an epoch evenly by default. A mix carries fractions of a row over epochs, and its weights
    /// are shares of the windows.
    Third = 3,
    /// Tokenised text is sized by a sample, where that shows many more ids than usual.
    Fourth = 4,
}

/// The options that decide the order.
#[derive(Clone, Debug)]
pub(crate) struct Order {
    pub shuffle: bool,
    pub seed: u64,
    /// Under a token budget, the most rows.
    pub batch_size: u64,
    pub unit: Unit,
}

#[derive(Clone, Debug)]
pub(crate) enum Unit {
    Row,
    Window(Anchors),
    Bucketed {
        axis: Axis,
        max_tokens: Option<usize>,
    },
    /// Whole batches, whose rows have the same number in place of a length.
    Classed {
        drops_short: bool,
    },
    Packed(Pack),
}

impl Order {
    /// Whether each row is one unit.
    pub(super) fn is_regular(&self) -> bool {
        matches!(
            self.unit,
            Unit::Row | Unit::Bucketed { max_tokens: None, .. } | Unit::Window(Anchors { total: Some(_), .. })
        )
    }

    /// Whether its batches get longer and longer.
    pub fn sorts_batches(&self) -> bool {
        !self.shuffle && matches!(self.unit, Unit::Bucketed { max_tokens: None, .. })
    }

    /// About what the plan of a pool takes for each row, while it is made.
    pub fn plan_bytes_per_row(&self) -> u64 {
        match self.unit {
            Unit::Row => 0,
            Unit::Bucketed { .. } | Unit::Classed { .. } => 12,
            Unit::Window(_) | Unit::Packed(_) => 24,
        }
    }

    /// Whether a unit is a whole batch.
    pub(super) fn plans_batches(&self) -> bool {
        matches!(self.unit, Unit::Bucketed { max_tokens: Some(_), .. } | Unit::Classed { .. })
    }

    pub fn units_per_batch(&self) -> u64 {
        if self.plans_batches() { 1 } else { self.batch_size }
    }

    /// The rows that `tail="pad"` fills a batch up to.
    pub fn padded_rows(&self) -> u64 {
        if matches!(self.unit, Unit::Classed { .. }) { self.batch_size } else { self.units_per_batch() }
    }
}
