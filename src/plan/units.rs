//! One pool's rows as a sequence of units: rows, windows, packed rows, or whole batches under a token budget.

use std::ops::Range;

use super::anchors::Candidates;
use super::keys::{Keys, Purpose};
use super::order::{Order, Unit};
use super::packs::{OpenRow, Segment};
use super::permutation::Permutation;
use super::pools::PoolRows;
use super::runs::Runs;
use super::summary::DataSummary;
use super::window_rate::window_at;
use super::{buckets, packs};
use crate::error::Result;
use crate::layout::{Anchors, Partition, Pick, Strategy};
use crate::memory::prefetch;
use crate::random::Random;

/// A planned pool, which can return the picks of any of its units.
pub(crate) struct Units {
    pub rows: PoolRows,
    sequence: Sequence,
}

#[expect(clippy::large_enum_variant, reason = "a pool has just one")]
enum Sequence {
    Rows(Permutation),
    Windows {
        anchors: Anchors,
        candidates: Vec<Candidates>,
        offsets: Vec<u32>,
        series: Partition,
        order: Permutation,
        key: u64,
        /// In a mix with window rates, each series' first turn, and the key that maps turns to windows.
        first_turns: Vec<u64>,
        turns_key: Option<u64>,
    },
    /// This variant and the next two have an entry for each row, so they use 32-bit indices.
    Sorted(Vec<u32>),
    Batches(Runs<u32>),
    Packs(Runs<Segment>),
}

/// What a pool's units depend on besides its rows.
#[derive(Default)]
pub(super) struct PoolStart {
    pub pool: usize,
    /// The number of the epoch's units before this pool.
    pub unit: u64,
    pub open: OpenRow,
}

impl Units {
    /// Updates `start.open` for the next pool.
    pub(super) fn new(
        rows: PoolRows,
        summary: &DataSummary,
        order: &Order,
        keys: &Keys,
        start: &mut PoolStart,
    ) -> Result<Self> {
        let mut random = keys.of_pool(Purpose::Units, start.pool);
        let position = |index: u64| rows.position(rows.row(index)) as usize;
        let length = |index: u64| summary.lengths[position(index)];
        // A mix has already sampled its rows in order.
        let row_order =
            || Permutation::new(rows.len(), keys.of_pool(Purpose::Rows, start.pool).filter(|_| rows.drawn.is_none()));
        let sequence = match &order.unit {
            Unit::Row => Sequence::Rows(row_order()),
            Unit::Window(anchors) => {
                let key = keys.anchors(rows.drawn.as_ref().map(|_| start.pool));
                let candidates: Vec<_> =
                    (0..rows.len()).map(|index| summary.candidates(anchors, position(index))).collect();
                let mut first_turns = Vec::new();
                let turns_key = keys.of_window_turns();
                let (series, offsets) = match &summary.slices {
                    None if !rows.passes.is_empty() => {
                        let count = |(index, &(part, pass)): (usize, &(u32, u32))| {
                            let rate = summary.parts[part as usize].window_rate.expect("it has passes");
                            let windows = anchors.number(candidates[index]);
                            let turns = rate.turns(pass, position(index as u64) as u64, windows, turns_key);
                            first_turns.push(turns.start);
                            turns.end.wrapping_sub(turns.start)
                        };
                        (Partition::new(rows.passes.iter().enumerate().map(count)), Vec::new())
                    }
                    None => (Partition::new(candidates.iter().map(|&own| anchors.number(own))), Vec::new()),
                    Some(slices) => {
                        let own = || (0..rows.len()).map(|index| &slices[position(index)]);
                        let numbers = own().map(|slice| anchors.number_in(slice, key));
                        (Partition::new(numbers), own().map(|slice| slice.offset).collect())
                    }
                };
                let order = Permutation::new(series.total(), random);
                Sequence::Windows { anchors: *anchors, candidates, offsets, order, series, key, first_turns, turns_key }
            }
            Unit::Bucketed { axis, max_tokens } => {
                let sorted = buckets::by_length((0..rows.len()).map(length), axis, random.as_mut());
                let size = order.batch_size;
                match (max_tokens, random.as_mut()) {
                    (Some(tokens), random) => {
                        let length = |index: u32| length(index.into()) as usize;
                        Sequence::Batches(buckets::within_budget(
                            &sorted,
                            length,
                            axis,
                            (*tokens, size as usize),
                            random,
                        ))
                    }
                    (None, None) => Sequence::Sorted(sorted),
                    (None, Some(random)) => {
                        let head = (size - start.unit % size) % size;
                        Sequence::Sorted(buckets::shuffle_batches(sorted, head as usize, size as usize, random))
                    }
                }
            }
            Unit::Classed { drops_short } => {
                let classes: Vec<u32> = (0..rows.len()).map(length).collect();
                Sequence::Batches(buckets::by_class(&classes, order.batch_size as usize, *drops_short, random))
            }
            Unit::Packed(pack) => {
                let row_order = row_order();
                let whole = |index: u64| Segment { index: index as u32, start: 0, len: length(index) };
                let in_order = (0..rows.len()).map(|index| whole(row_order.at(index)));
                Sequence::Packs(match pack.strategy {
                    Strategy::BestFit => packs::best_fit(in_order, pack, random)?,
                    Strategy::Concat => packs::concatenate(in_order, pack, &mut start.open),
                })
            }
        };
        Ok(Self { rows, sequence })
    }

    pub(super) fn in_order(rows: PoolRows) -> Self {
        Self { rows, sequence: Sequence::Rows(Permutation::Identity) }
    }

    pub(super) fn len(&self) -> u64 {
        match &self.sequence {
            Sequence::Rows(_) | Sequence::Sorted(_) => self.rows.len(),
            Sequence::Windows { series, .. } => series.total(),
            Sequence::Batches(Runs { ends, .. }) | Sequence::Packs(Runs { ends, .. }) => ends.len() as u64,
        }
    }

    /// Appends the picks of `units`, in slots from `first_slot` on, with their rows numbered from `first_row` on.
    pub(super) fn pick(&self, units: Range<u64>, first_slot: u32, first_row: u64, picks: &mut Vec<Pick>) {
        let slots = units.clone().zip(first_slot..);
        let whole = |index: u64, slot| Pick { row: first_row + self.rows.row(index), slot, start: 0, len: 0 };
        match &self.sequence {
            Sequence::Rows(Permutation::Identity) => picks.extend(slots.map(|(unit, slot)| whole(unit, slot))),
            Sequence::Rows(order) => {
                picks.extend(order.range(units).into_iter().zip(first_slot..).map(|(index, slot)| whole(index, slot)))
            }
            Sequence::Windows { anchors, candidates, offsets, series, order, key, first_turns, turns_key } => {
                let found = series.find_all(&order.range(units));
                found.iter().for_each(|&(index, _)| prefetch(&candidates[index]));
                picks.extend(found.into_iter().zip(first_slot..).map(|((index, window), slot)| {
                    let row = self.rows.row(index as u64);
                    let window = first_turns.get(index).map_or(window, |first| {
                        let key = turns_key.map(|key| Random::keyed(&[key, self.rows.position(row)]).next());
                        window_at(first.wrapping_add(window), anchors.number(candidates[index]), key)
                    });
                    // Key by the series' position in the dataset, so that streaming samples the same windows.
                    let identity = || if self.rows.drawn.is_some() { index as u64 } else { self.rows.position(row) };
                    let start =
                        anchors.anchor(candidates[index], window, || Random::keyed(&[*key, identity(), window]));
                    Pick { row: first_row + row, slot, start, len: offsets.get(index).copied().unwrap_or(0) }
                }))
            }
            Sequence::Sorted(rows) => picks.extend(slots.map(|(unit, slot)| whole(rows[unit as usize].into(), slot))),
            Sequence::Batches(batches) => {
                for (unit, first) in slots {
                    picks.extend(batches.get(unit).iter().zip(first..).map(|(&index, slot)| whole(index.into(), slot)));
                }
            }
            Sequence::Packs(packs) => {
                for (unit, slot) in slots {
                    let pick = |&Segment { index, start, len }| Pick { start, len, ..whole(index.into(), slot) };
                    picks.extend(packs.get(unit).iter().map(pick));
                }
            }
        }
    }
}
