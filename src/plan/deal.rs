//! Deals an epoch's batches among ranks, again after each change in their number.

use std::ops::Range;

/// What becomes of the rows at an epoch's end that do not fill a batch on every rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tail {
    /// Every row once. The last batch is short, and ranks may differ by one batch.
    Keep,
    /// Only full batches, equally many on each rank.
    Drop,
    /// Every row once in equally many full batches, filled up with repeats that `row_mask` marks.
    Pad,
}

/// The batches that one rank gives, in order.
#[derive(Clone, Debug)]
pub(crate) struct RankShare {
    runs: Vec<Range<u64>>,
    /// What a rank with a batch too few repeats.
    filler: u64,
    pub steps: u64,
    /// The steps of the rank that has the most.
    pub most_steps: u64,
}

impl RankShare {
    /// `history` has the world size and the steps taken under it, for each earlier stretch of the epoch.
    pub fn new(
        batches: u64,
        last_is_short: bool,
        history: &[(u64, u64)],
        (rank, world): (u64, u64),
        tail: Tail,
    ) -> Self {
        let mut left: Vec<Range<u64>> = std::iter::once(0..batches).collect();
        for &(world, steps) in history {
            let total = count(&left);
            // Ranks before this one have no batch at all.
            let first = world.saturating_sub(total);
            let unseen = (first..world)
                .map(|rank| run(total, rank, world))
                .map(|run| run.start.saturating_add(steps).min(run.end)..run.end);
            left = select(&left, unseen);
        }
        let total = count(&left);
        let runs = select(&left, [run(total, rank, world)]);
        let short = last_is_short && left.last().is_some_and(|last| last.end == batches);
        let (steps, most_steps) = match tail {
            Tail::Keep => (count(&runs), total.div_ceil(world)),
            Tail::Drop => ((total - u64::from(short)) / world, (total - u64::from(short)) / world),
            Tail::Pad => (total.div_ceil(world), total.div_ceil(world)),
        };
        let filler = runs.last().or(left.last()).map_or(0, |run| run.end.saturating_sub(1));
        Self { runs, filler, steps, most_steps }
    }

    /// The batch given at a step, and whether its rows are real.
    pub fn batch(&self, mut step: u64) -> (u64, bool) {
        for run in &self.runs {
            if step < run.end - run.start {
                return (run.start + step, true);
            }
            step -= run.end - run.start;
        }
        (self.filler, false)
    }

    /// The batches of every step from `first` on.
    pub fn batches_from(&self, first: u64) -> Vec<Range<u64>> {
        let real = count(&self.runs).min(self.steps);
        let filler = (first.max(real) < self.steps).then(|| self.filler..self.filler + 1);
        select(&self.runs, std::iter::once(first.min(real)..real)).into_iter().chain(filler).collect()
    }
}

/// A rank's contiguous share of `total`. The last ranks take the extra ones, so the short batch is such an extra.
pub(super) fn run(total: u64, rank: u64, world: u64) -> Range<u64> {
    let start = |rank: u64| rank * (total / world) + rank.saturating_sub(world - total % world);
    start(rank)..start(rank + 1)
}

/// Which of `total` is at this place in the ranks' runs, if the ranks take them in turns. The last stays last.
pub(super) fn in_turns(place: u64, total: u64, world: u64) -> u64 {
    let (each, without_extra) = (total / world, world - total % world);
    let Some(later) = place.checked_sub(without_extra * each) else { return place % each * world + place / each };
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
    let (mut selected, mut index, mut before) = (Vec::new(), 0, 0);
    for mut wanted in positions {
        while !wanted.is_empty() {
            let (run, len) = (&runs[index], runs[index].end - runs[index].start);
            if wanted.start >= before + len {
                (index, before) = (index + 1, before + len);
                continue;
            }
            let end = wanted.end.min(before + len);
            selected.push(run.start + wanted.start - before..run.start + end - before);
            wanted.start = end;
        }
    }
    selected
}
