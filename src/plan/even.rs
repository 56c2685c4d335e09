//! Rebalances the last batches of an epoch, so that every rank has equally many.
//!
//! ```text
//! 4 rows a batch   rank 0  4 4      ->  4 4 2      rank 0  4 4      ->  4 2 2
//!                  rank 1  4 4 4        4 4 2      rank 1  4 4 1        4 2 3
//! ```
//!
//! Where that leaves a rank with nothing, a unit of several rows is split: a batch under a token budget, or a packed
//! row. If there are too few rows for that, batches under a token budget are merged to leave one step fewer.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::sync::Arc;

use super::{EpochPlan, Unit, Units};
use crate::error::{Result, bail};
use crate::layout::{BatchPicks, Pack, Pick, Strategy};
use crate::ranges::share;

/// Consecutive units, or a subrange of one unit.
#[derive(Clone, Debug)]
pub(crate) struct Fragment {
    pub(super) units: Range<u64>,
    /// A range of the one unit's rows. For a concatenated pack, whose rows may be split, it is a range of values.
    pub(super) subrange: Option<Range<u64>>,
}

impl Fragment {
    pub(super) fn whole(units: Range<u64>) -> Self {
        Self { units, subrange: None }
    }
}

pub(super) fn slots(fragments: &[Fragment]) -> u64 {
    fragments.iter().map(|fragment| fragment.units.end - fragment.units.start).sum()
}

/// Replaces as few of the last steps as possible with equally many batches for each rank. `last` returns the contents
/// of that many last steps. Returns the number of steps replaced, and the new batches.
pub(super) fn rebalance(
    plan: &EpochPlan,
    last: impl Fn(u64) -> Vec<Fragment>,
    all_steps: u64,
    world: u64,
) -> Result<(u64, Vec<Vec<Fragment>>)> {
    for steps in 1..=all_steps.min(2) {
        let fragments = last(steps);
        let count = steps * world;
        let total = slots(&fragments);
        if total >= count {
            let sizes = (0..count).map(|at| share(total, at + 1, count) - share(total, at, count));
            return Ok((steps, cut(fragments, sizes)));
        }
    }
    let mut picker = Picker::new(plan);
    // An epoch's last concatenated pack may have only a few values.
    let least = all_steps.min(if picker.splits_rows() { 2 } else { 1 });
    let mut found = slots(&last(1));
    let can_split = matches!(plan.order.unit, Unit::Packed(_)) || plan.order.plans_batches();
    let tries = std::iter::successors(Some(least), |&steps| (steps < all_steps).then(|| all_steps.min(2 * steps)));
    for steps in tries.clone().take_while(|_| can_split) {
        let units = picker.single_units(last(steps))?;
        found = units.iter().map(|(_, subrange)| subrange.end - subrange.start).sum();
        if found >= steps * world {
            return Ok((steps, split(units, steps * world)));
        }
    }
    // Batches under a token budget never span pools, and pools are small when there are many ranks.
    if let Unit::Bucketed { axis, max_tokens: Some(tokens) } = &plan.order.unit {
        let fits = |rows: usize, longest: u32| {
            rows as u64 <= plan.order.batch_size && rows.saturating_mul(axis.width(longest as usize)) <= *tokens
        };
        for steps in tries.filter(|&steps| steps > 1) {
            if let Some(batches) = join(picker.single_rows(last(steps))?, (steps - 1) * world, fits) {
                return Ok((steps, batches));
            }
        }
    }
    let hint = "tail='pad' adds repeated rows that row_mask marks, and tail='drop' drops the last rows";
    match plan.order.unit {
        _ if all_steps == 1 => bail!(
            Value,
            "world_size={world} needs a row for each rank, and the epoch has {found}: \
             tail='pad' adds repeated rows that row_mask marks"
        ),
        Unit::Bucketed { max_tokens: Some(_), .. } if plan.order.batch_size > 1 => bail!(
            Value,
            "the rows are so long that each is a batch, and they do not divide among {world} ranks: \
             raise max_tokens, or choose a tail; {hint}"
        ),
        _ => bail!(
            Value,
            "batches of one row do not divide among {world} ranks: raise batch_size to 2, or choose a tail; {hint}"
        ),
    }
}

/// Regroups fragments into full batches of `size` slots and a short last one. Adjacent subranges of a unit are merged.
pub(super) fn regroup<'a>(fragments: impl Iterator<Item = &'a Fragment>, size: u64) -> Vec<Vec<Fragment>> {
    let mut joined: Vec<Fragment> = Vec::new();
    for next in fragments {
        match (joined.last_mut(), &next.subrange) {
            (Some(Fragment { units, subrange: Some(own) }), Some(subrange))
                if *units == next.units && own.end == subrange.start =>
            {
                own.end = subrange.end
            }
            _ => joined.push(next.clone()),
        }
    }
    let total = slots(&joined);
    cut(joined, (0..total.div_ceil(size)).map(|batch| size.min(total - batch * size)))
}

/// Batches of these `sizes`, which add up to the fragments' slots.
fn cut(mut fragments: Vec<Fragment>, sizes: impl Iterator<Item = u64>) -> Vec<Vec<Fragment>> {
    fragments.reverse();
    let batch = |mut wanted: u64| {
        let mut batch = Vec::new();
        while let Some(next) = fragments.last_mut().filter(|_| wanted > 0) {
            let taken = wanted.min(next.units.end - next.units.start);
            batch.push(Fragment { units: next.units.start..next.units.start + taken, subrange: next.subrange.clone() });
            next.units.start += taken;
            wanted -= taken;
            fragments.pop_if(|next| next.units.is_empty());
        }
        batch
    };
    sizes.map(batch).collect()
}

/// Splits units into `count` batches of one slot each. The unit whose subranges would be largest is split first.
fn split(units: Vec<(u64, Range<u64>)>, count: u64) -> Vec<Vec<Fragment>> {
    let mut parts = vec![1; units.len()];
    let candidate =
        |index: usize, parts: u64| ((units[index].1.end - units[index].1.start) / (parts + 1), Reverse(index));
    let mut largest: BinaryHeap<_> = (0..units.len()).map(|index| candidate(index, 1)).collect();
    for _ in units.len() as u64..count {
        let (_, Reverse(index)) = largest.pop().expect("there is a unit");
        parts[index] += 1;
        largest.push(candidate(index, parts[index]));
    }
    let of_unit = |((unit, whole), parts): ((u64, Range<u64>), u64)| {
        let at = move |part| whole.start + share(whole.end - whole.start, part, parts);
        (0..parts).map(move |part| vec![Fragment { units: unit..unit + 1, subrange: Some(at(part)..at(part + 1)) }])
    };
    units.into_iter().zip(parts).flat_map(of_unit).collect()
}

/// Merges rows, given with their lengths, into `count` batches if they fit. The shortest rows are merged first.
fn join(mut rows: Vec<(Fragment, u32)>, count: u64, fits: impl Fn(usize, u32) -> bool) -> Option<Vec<Vec<Fragment>>> {
    rows.sort_by_key(|&(_, length)| length);
    let mut excess = (rows.len() as u64).checked_sub(count)?;
    let mut batches: Vec<Vec<Fragment>> = Vec::new();
    for (row, length) in rows {
        match batches.last_mut() {
            Some(batch) if excess > 0 && fits(batch.len() + 1, length) => {
                batch.push(row);
                excess -= 1;
            }
            _ => batches.push(vec![row]),
        }
    }
    (excess == 0).then_some(batches)
}

/// Finds the picks of arbitrary units, with rows as positions in the dataset. It caches the last pool that it planned.
pub(crate) struct Picker<'a> {
    plan: &'a EpochPlan,
    latest: Option<(usize, Arc<Units>)>,
}

impl<'a> Picker<'a> {
    pub fn new(plan: &'a EpochPlan) -> Self {
        Self { plan, latest: None }
    }

    fn splits_rows(&self) -> bool {
        matches!(self.plan.order.unit, Unit::Packed(Pack { strategy: Strategy::Concat, .. }))
    }

    fn picks(&mut self, wanted: Range<u64>) -> Result<Vec<Pick>> {
        let mut picks = Vec::new();
        for pool in self.plan.pools_of_units(wanted.clone()) {
            let units = match self.latest.take().filter(|(own, _)| *own == pool) {
                Some((_, units)) => units,
                None => self.plan.units(pool)?,
            };
            let first = picks.len();
            EpochPlan::pick(&wanted, (&self.plan.span(pool), &units, 0), &mut picks);
            for pick in &mut picks[first..] {
                pick.row = units.rows.position(pick.row);
            }
            self.latest = Some((pool, units));
        }
        Ok(picks)
    }

    /// Each unit, with the subrange of it that the fragments cover.
    fn single_units(&mut self, fragments: Vec<Fragment>) -> Result<Vec<(u64, Range<u64>)>> {
        let mut all = Vec::new();
        for Fragment { units, subrange } in fragments {
            for unit in units {
                let picks = self.picks(unit..unit + 1)?;
                let values = picks.iter().map(|pick| u64::from(pick.len)).sum();
                all.push((
                    unit,
                    subrange.clone().unwrap_or(0..if self.splits_rows() { values } else { picks.len() as u64 }),
                ));
            }
        }
        Ok(all)
    }

    /// Each row of batches under a token budget, with its length.
    fn single_rows(&mut self, fragments: Vec<Fragment>) -> Result<Vec<(Fragment, u32)>> {
        let mut all = Vec::new();
        for (unit, rows) in self.single_units(fragments)? {
            let picks = self.picks(unit..unit + 1)?;
            let length = |row: u64| self.plan.summary.lengths[picks[row as usize].row as usize];
            all.extend(rows.map(|row| (Fragment { units: unit..unit + 1, subrange: Some(row..row + 1) }, length(row))));
        }
        Ok(all)
    }

    /// The picks of a batch that consists of `fragments`.
    pub fn select(&mut self, fragments: &[Fragment]) -> Result<BatchPicks> {
        let mut selection = BatchPicks::default();
        for Fragment { units, subrange } in fragments {
            let picks = self.picks(units.clone())?;
            let picks = match subrange {
                None => picks,
                Some(values) if self.splits_rows() => clip(picks, values),
                Some(rows) => picks[rows.start as usize..rows.end as usize].to_vec(),
            };
            let before = selection.slots() as u32;
            let first = picks.first().map_or(0, |pick| pick.slot);
            selection.picks.extend(picks.into_iter().map(|pick| Pick { slot: pick.slot - first + before, ..pick }));
        }
        selection.real = selection.slots();
        Ok(selection)
    }
}

/// The segments of a packed row, clipped to a range of its values.
fn clip(segments: Vec<Pick>, values: &Range<u64>) -> Vec<Pick> {
    let mut next = 0;
    let clipped = |segment: Pick| {
        let first = next;
        next += u64::from(segment.len);
        let start = first.max(values.start);
        let end = next.min(values.end);
        (start < end).then(|| Pick {
            start: segment.start + (start - first) as u32,
            len: (end - start) as u32,
            ..segment
        })
    };
    segments.into_iter().filter_map(clipped).collect()
}
