//! The options that decide the order of batches.

use crate::layout::{Anchors, Axis, Pack};

/// The version of the batch order. A loader that has loaded a state stays in that state's version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd)]
pub(crate) enum OrderVersion {
    /// A pool is half of the memory budget, by the sizes in the metadata.
    First = 1,
    /// Pools are smaller, by measured sizes that include planning memory. Batches sorted by length go round-robin.
    Second = 2,
    /// With several ranks the default tail is even. A mix carries fractions of a row over to the next epoch, and its
    /// weights apply to windows.
    Third = 3,
    /// The size of tokenized text is estimated from a sample, if that shows many more ids than usual.
    Fourth = 4,
}

/// The options that decide the order.
#[derive(Clone, Debug)]
pub(crate) struct Order {
    pub shuffle: bool,
    pub seed: u64,
    /// Under a token budget, the maximum number of rows.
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
    /// Whole batches of rows of one class, such as an image size. A row's class is stored as its length.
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

    /// Whether the batches are in order of increasing length.
    pub fn sorts_batches(&self) -> bool {
        !self.shuffle && matches!(self.unit, Unit::Bucketed { max_tokens: None, .. })
    }

    /// About how many bytes per row it takes to plan a pool.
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

    /// The number of rows that `tail="pad"` pads a batch to.
    pub fn padded_rows(&self) -> u64 {
        if matches!(self.unit, Unit::Classed { .. }) { self.batch_size } else { self.units_per_batch() }
    }
}
