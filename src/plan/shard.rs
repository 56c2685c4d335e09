//! Shards an epoch's batches among ranks, and reshards them whenever the world size changes.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::EpochPlan;
use super::even::{self, Fragment};
use crate::error::Result;

/// What happens to the rows at the end of an epoch that do not fill a batch on every rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Tail {
    /// Every row once, in equally many batches on each rank. The last rows are spread over shorter batches.
    Even,
    /// Every row once. The last batch is short, and ranks may differ by one batch.
    Keep,
    /// Only full batches, equally many on each rank.
    Drop,
    /// Every row once, in equally many full batches, padded with repeated rows that `row_mask` marks.
    Pad,
}

/// A period of an epoch that ran with one world size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stage {
    pub world: u64,
    /// The number of batches that each rank has taken.
    pub steps: u64,
    /// Whether the stage ran with [`Tail::Even`]. The other tails all shard in the same way.
    pub even: bool,
}

impl Stage {
    pub fn new(world: u64, steps: u64, tail: Tail) -> Self {
        Self { world, steps, even: tail == Tail::Even && world > 1 }
    }
}

/// The batches of an epoch plan, followed by the rebalanced batches, which are numbered after the planned ones.
#[derive(Clone, Debug)]
struct Batches {
    planned: u64,
    rebalanced: Vec<Vec<Fragment>>,
}

impl Batches {
    fn add(&mut self, batches: Vec<Vec<Fragment>>) -> Range<u64> {
        let first = self.planned + self.rebalanced.len() as u64;
        self.rebalanced.extend(batches);
        first..self.planned + self.rebalanced.len() as u64
    }

    fn rebalanced(&self, batch: u64) -> Option<&[Fragment]> {
        batch.checked_sub(self.planned).map(|index| &self.rebalanced[index as usize][..])
    }
}

/// The batches that one rank yields, in order.
#[derive(Clone, Debug)]
pub(crate) struct RankShard {
    batches: Batches,
    runs: Vec<Range<u64>>,
    /// The batch that a rank repeats if it has one too few.
    filler: u64,
    /// The stages before the current one.
    pub earlier: Vec<Stage>,
    /// The current stage, with the steps taken before the resume point.
    pub stage: Stage,
    pub steps: u64,
    /// The largest number of steps on any rank.
    pub max_steps: u64,
}

impl RankShard {
    pub fn new(plan: &EpochPlan, history: &[Stage], (rank, world): (u64, u64), tail: Tail) -> Result<Self> {
        let batches = Batches { planned: plan.total_batches(), rebalanced: Vec::new() };
        let mut left = Remaining { plan, runs: std::iter::once(0..batches.planned).collect(), batches };
        let mut earlier = Vec::new();
        let mut stage = Stage::new(world, 0, tail);
        for (index, &past) in history.iter().enumerate() {
            if index + 1 == history.len() && left.continues(past, stage) {
                stage.steps = past.steps;
            } else {
                left.take(past)?;
                earlier.push(past);
            }
        }
        let total = count(&left.runs);
        let mut runs = left.of_rank(rank, world, 0..u64::MAX);
        let filler = runs.last().or(left.runs.last()).map_or(0, |run| run.end.saturating_sub(1));
        if stage.even {
            let EvenEnd { start, steps, batches } = left.even_end(world)?;
            let first = left.batches.add(batches).start + rank * steps;
            runs = left.of_rank(rank, world, 0..start);
            runs.push(first..first + steps);
        }
        let max_steps = match tail {
            Tail::Drop => (total - u64::from(left.ends_short())) / world,
            Tail::Even if stage.even => count(&runs),
            Tail::Even | Tail::Keep | Tail::Pad => total.div_ceil(world),
        };
        let steps = if tail == Tail::Keep { count(&runs) } else { max_steps };
        Ok(Self { batches: left.batches, runs, filler, earlier, stage, steps, max_steps })
    }

    /// The batch yielded at a step, and whether its rows are real and not repeats.
    pub fn batch(&self, mut step: u64) -> (u64, bool) {
        for run in &self.runs {
            if step < run.end - run.start {
                return (run.start + step, true);
            }
            step -= run.end - run.start;
        }
        (self.filler, false)
    }

    /// The fragments of a rebalanced batch. None for a batch of the epoch plan.
    pub fn rebalanced(&self, batch: u64) -> Option<&[Fragment]> {
        self.batches.rebalanced(batch)
    }

    /// The batches of every step from `first` on.
    pub fn batches_from(&self, first: u64) -> Vec<Range<u64>> {
        let real = count(&self.runs).min(self.steps);
        let filler = (first.max(real) < self.steps).then(|| self.filler..self.filler + 1);
        select(&self.runs, std::iter::once(first.min(real)..real)).into_iter().chain(filler).collect()
    }
}

/// The batches that no rank has taken yet. Only the last may be short.
struct Remaining<'a> {
    plan: &'a EpochPlan,
    batches: Batches,
    runs: Vec<Range<u64>>,
}

/// The last `steps` with [`Tail::Even`], from step `start` on. `batches` lists them rank by rank.
struct EvenEnd {
    start: u64,
    steps: u64,
    batches: Vec<Vec<Fragment>>,
}

impl Remaining<'_> {
    /// The batches at these steps of a rank's run.
    fn of_rank(&self, rank: u64, world: u64, steps: Range<u64>) -> Vec<Range<u64>> {
        select(&self.runs, [within(run(count(&self.runs), rank, world), steps)])
    }

    /// The batches of all ranks from a step on.
    fn after(&self, steps: u64, world: u64) -> Vec<Range<u64>> {
        let total = count(&self.runs);
        // Lower ranks have no batch at all.
        let ranks = world.saturating_sub(total)..world;
        select(&self.runs, ranks.map(|rank| within(run(total, rank, world), steps..u64::MAX)))
    }

    fn fragments(&self, batch: u64) -> Vec<Fragment> {
        match self.batches.rebalanced(batch) {
            Some(fragments) => fragments.to_vec(),
            None => vec![Fragment::whole(self.plan.units_of_batch(batch))],
        }
    }

    fn ends_short(&self) -> bool {
        let last = self.runs.last().filter(|run| !run.is_empty());
        last.is_some_and(|run| even::slots(&self.fragments(run.end - 1)) < self.plan.order.units_per_batch())
    }

    fn even_end(&self, world: u64) -> Result<EvenEnd> {
        let total = count(&self.runs);
        let all_steps = total.div_ceil(world);
        if total.is_multiple_of(world) && !self.ends_short() {
            return Ok(EvenEnd { start: all_steps, steps: 0, batches: Vec::new() });
        }
        let last = |steps: u64| {
            let batches = self.after(all_steps - steps, world).into_iter().flatten();
            batches.flat_map(|batch| self.fragments(batch)).collect()
        };
        let (replaced, batches) = even::rebalance(self.plan, last, all_steps, world)?;
        let steps = batches.len() as u64 / world;
        Ok(EvenEnd { start: all_steps - replaced, steps, batches })
    }

    /// Whether a loader that shards as `now` would also have yielded the batches of `past`.
    fn continues(&self, past: Stage, now: Stage) -> bool {
        past.world == now.world
            && (past.even == now.even || self.even_end(now.world).is_ok_and(|end| past.steps <= end.start))
    }

    fn take(&mut self, stage: Stage) -> Result<()> {
        let end = stage.even.then(|| self.even_end(stage.world)).transpose()?;
        self.runs = match end.filter(|end| end.steps > 0 && stage.steps > end.start) {
            None => self.after(stage.steps, stage.world),
            Some(EvenEnd { start, steps, batches }) => {
                let taken = (stage.steps - start) as usize;
                let unseen = batches.chunks(steps as usize).flat_map(|own| own.iter().skip(taken)).flatten();
                vec![self.batches.add(even::regroup(unseen, self.plan.order.units_per_batch()))]
            }
        };
        Ok(())
    }
}

/// A rank's contiguous share of `total` batches. The last ranks get one more each, which includes a short last batch.
pub(super) fn run(total: u64, rank: u64, world: u64) -> Range<u64> {
    let start = |rank: u64| rank * (total / world) + rank.saturating_sub(world - total % world);
    start(rank)..start(rank + 1)
}

fn within(run: Range<u64>, steps: Range<u64>) -> Range<u64> {
    let at = |step: u64| run.start.saturating_add(step).min(run.end);
    at(steps.start)..at(steps.end)
}

/// Maps a position in the ranks' runs to a batch, when the ranks take the `total` batches round-robin.
///
/// The last batch keeps the last position.
pub(super) fn round_robin(position: u64, total: u64, world: u64) -> u64 {
    let each = total / world;
    let without_extra = world - total % world;
    let Some(later) = position.checked_sub(without_extra * each) else {
        return position % each * world + position / each;
    };
    match (later / (each + 1), later % (each + 1)) {
        (extra, step) if step == each => each * world + extra,
        (extra, step) => step * world + without_extra + extra,
    }
}

fn count(runs: &[Range<u64>]) -> u64 {
    runs.iter().map(|run| run.end - run.start).sum()
}

/// The batches of `runs` at sorted positions in their sequence.
fn select(runs: &[Range<u64>], positions: impl IntoIterator<Item = Range<u64>>) -> Vec<Range<u64>> {
    let mut selected = Vec::new();
    let mut index = 0;
    let mut before = 0;
    for mut wanted in positions {
        while !wanted.is_empty() {
            let run = &runs[index];
            let len = runs[index].end - runs[index].start;
            if wanted.start >= before + len {
                index += 1;
                before += len;
                continue;
            }
            let end = wanted.end.min(before + len);
            selected.push(run.start + wanted.start - before..run.start + end - before);
            wanted.start = end;
        }
    }
    selected
}
