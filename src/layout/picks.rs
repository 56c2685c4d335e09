//! The rows that a plan passes to collation.

/// One row of the data, and its position in a batch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Pick {
    /// The row's index among the loaded rows.
    pub row: u64,
    /// The row of the batch. The segments of one packed row have the same slot.
    pub slot: u32,
    /// A window's anchor, or the first value of a segment.
    pub start: u32,
    /// The length of a segment. For a window, the offset of the loaded slice within its series.
    pub len: u32,
}

/// The rows of one batch, in order of their slots.
#[derive(Clone, Debug, Default)]
pub(crate) struct BatchPicks {
    pub picks: Vec<Pick>,
    /// The slots before this are real, and the others repeat them to fill the batch.
    pub real: usize,
    pub position: EpochPosition,
}

/// A batch's position in training, which seeds the random draws for its rows. It does not depend on the number of
/// ranks.
#[derive(Clone, Debug, Default)]
pub(crate) struct EpochPosition {
    pub seed: u64,
    pub epoch: u64,
    pub rows: RowPositions,
}

/// The indices of a batch's rows within the epoch: `listed` if present, and otherwise consecutive from `first`.
#[derive(Clone, Debug, Default)]
pub(crate) struct RowPositions {
    pub first: u64,
    pub listed: Vec<u64>,
}

impl RowPositions {
    pub fn of(&self, slot: usize) -> u64 {
        self.listed.get(slot).copied().unwrap_or(self.first.wrapping_add(slot as u64))
    }
}

impl BatchPicks {
    /// Whole rows, one in each slot.
    pub fn of_rows(rows: impl IntoIterator<Item = u64>) -> Self {
        let picks: Vec<_> =
            rows.into_iter().zip(0..).map(|(row, slot)| Pick { row, slot, ..Pick::default() }).collect();
        Self { real: picks.len(), picks, ..Self::default() }
    }

    pub fn slots(&self) -> usize {
        self.picks.last().map_or(0, |pick| pick.slot as usize + 1)
    }

    /// Repeats the slots until there are `slots` of them.
    pub fn repeat_to(&mut self, slots: usize) {
        let period = self.slots() as u32;
        let mut from = 0;
        while let Some(&pick) = self.picks.get(from).filter(|pick| ((pick.slot + period) as usize) < slots) {
            self.picks.push(Pick { slot: pick.slot + period, ..pick });
            from += 1;
        }
    }
}
