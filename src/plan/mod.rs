//! Says which rows make each batch of an epoch, from counts and lengths alone.
//!
//! An epoch's rows are cut into pools, each pool is a sequence of units, and consecutive units make
//! a batch, across the ends of pools too. Everything here decides the order of batches, which saved
//! states depend on: a change needs a new [`OrderVersion`], with the old order kept beside it.

mod anchors;
mod buckets;
mod deal;
mod packs;
mod permutation;
mod pieces;
mod pools;
mod units;
#[cfg(feature = "cli")]
mod waste;
mod weights;

use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;

pub(crate) use anchors::{Candidates, StretchAnchors};
pub(crate) use deal::RankShare;
pub use deal::Tail;
use packs::Open;
use pieces::share;
use pools::Pools;
use units::Start;
pub(crate) use units::Units;
#[cfg(feature = "cli")]
pub(crate) use waste::Waste;
pub(crate) use weights::Weights;

use crate::layout::{Anchors, Axis, BatchPicks, Pack, Strategy};
use crate::random::Random;
use crate::source::{Section, total_bytes};

/// A loader that has loaded a state stays in that state's version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OrderVersion {
    /// Pools are half of the memory, by the sizes that the metadata states.
    First = 1,
    /// Pools are smaller, by measured sizes with their plans. Ranks take turns at batches that are sorted by length.
    Second = 2,
}

/// Where units cannot be counted from rows, a rank's first and last pools are shared with its neighbours.
/// With this many pools a rank, it reads at most a third more than its share.
const POOLS_FOR_A_RANK: u64 = 6;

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
    Bucketed { axis: Axis, max_tokens: Option<usize> },
    Packed(Pack),
}

impl Order {
    /// Whether each row is one unit.
    fn is_regular(&self) -> bool {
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
    pub fn plan_bytes_of_a_row(&self) -> u64 {
        match self.unit {
            Unit::Row => 0,
            Unit::Bucketed { .. } => 12,
            Unit::Window(_) | Unit::Packed(_) => 24,
        }
    }

    /// Under a token budget a unit is a whole batch.
    pub fn units_in_a_batch(&self) -> u64 {
        if matches!(self.unit, Unit::Bucketed { max_tokens: Some(_), .. }) { 1 } else { self.batch_size }
    }
}

/// All that a plan knows of the data.
pub(crate) struct Extent {
    /// One, unless the data is a mix.
    pub parts: Vec<Part>,
    pub mixed: bool,
    pub version: OrderVersion,
    /// The most that a pool has, if the data is streamed.
    pub pool_bytes: Option<u64>,
    /// Of every row, unless units are plain rows.
    pub lengths: Arc<[u32]>,
    /// For windows: the steps at the start of each row in which no anchor lies.
    pub history: Option<Arc<[u32]>>,
    /// For windows, in the place of both: the anchors of each row, if the rows are stretches of series.
    pub stretches: Option<Arc<[StretchAnchors]>>,
    /// The series that have no window, and are therefore in no pool.
    pub left_out: u64,
}

pub(crate) struct Part {
    pub rows: Range<u64>,
    pub sections: Vec<Section>,
    /// The rows that it gives in an epoch.
    pub quota: u64,
    /// Without them its rows take turns.
    pub weights: Option<Arc<Weights>>,
}

impl Part {
    fn bytes(&self) -> u64 {
        total_bytes(&self.sections)
    }

    /// The size of the rows that it gives in an epoch. A row with a weight counts once, however often it is drawn.
    fn drawn_bytes(&self) -> u64 {
        let Some(weights) = &self.weights else {
            return share(self.bytes(), self.quota, self.rows.end - self.rows.start);
        };
        let (mut bytes, mut first) = (0, 0);
        for section in &self.sections {
            let draws = (weights.chance(first..first + section.rows) * self.quota as f64).ceil() as u64;
            bytes += share(section.bytes, draws.min(section.rows), section.rows);
            first += section.rows;
        }
        bytes
    }
}

impl Extent {
    pub fn candidates(&self, anchors: &Anchors, row: usize) -> Candidates {
        match &self.stretches {
            Some(stretches) => stretches[row].candidates,
            None => anchors.candidates(self.lengths[row], self.history.as_ref().map_or(0, |history| history[row])),
        }
    }

    fn epoch_rows(&self) -> u64 {
        self.parts.iter().map(|part| part.quota).sum()
    }

    /// How many of the epoch's first `position` rows each part gives. None gives fewer as the position grows.
    fn apportion(&self, position: u64) -> impl Iterator<Item = u64> {
        self.parts.iter().scan((position, self.epoch_rows()), |(position, total), part| {
            let taken = share(*position, part.quota, *total);
            (*position, *total) = (*position - taken, *total - part.quota);
            Some(taken)
        })
    }

    /// The pass over a part that its `draw`-th row of the epoch belongs to, and the position in that pass.
    fn draws(&self, keys: &Keys, part: usize, draw: u64) -> (u64, u64) {
        let Part { rows, quota, .. } = &self.parts[part];
        let (drawn, len) =
            (u128::from(keys.epoch) * u128::from(*quota) + u128::from(draw), u128::from(rows.end - rows.start).max(1));
        ((drawn / len) as u64, (drawn % len) as u64)
    }
}

#[derive(Clone, Copy)]
enum Purpose {
    Pieces = 1,
    Rows = 2,
    Turns = 3,
    Units = 4,
    Anchors = 5,
    Draws = 6,
}

/// Keys each generator by the seed, the epoch, a purpose and a place. Without shuffling there is none.
struct Keys {
    shuffle: bool,
    seed: u64,
    epoch: u64,
}

impl Keys {
    fn of_pool(&self, purpose: Purpose, pool: usize) -> Option<Random> {
        self.shuffle.then(|| Random::keyed(&[self.seed, purpose as u64, self.epoch, pool as u64]))
    }

    /// A pass may span epochs, so its number takes the epoch's place.
    fn of_pass(&self, purpose: Purpose, part: usize, pass: u64, position: u64) -> Option<Random> {
        self.shuffle.then(|| Random::keyed(&[self.seed, purpose as u64, pass, part as u64, position]))
    }

    /// Rows with weights are drawn at random, with or without shuffling.
    fn of_draws(&self, purpose: Purpose, part: usize, position: u64) -> Random {
        Random::keyed(&[self.seed, Purpose::Draws as u64, purpose as u64, self.epoch, part as u64, position])
    }

    /// Random windows are drawn with or without shuffling.
    fn anchors(&self, pool: Option<usize>) -> u64 {
        Random::keyed(&[self.seed, Purpose::Anchors as u64, self.epoch, pool.unwrap_or(0) as u64]).next()
    }
}

/// One epoch, the same for every rank.
pub(crate) struct Plan {
    order: Order,
    extent: Arc<Extent>,
    keys: Keys,
    pools: Pools,
    /// Each pool's units, and the packed row that it goes on with. Such a row is a unit of both pools.
    spans: Vec<(Range<u64>, Open)>,
    /// Kept when the epoch is one pool.
    only_pool: Option<Arc<Units>>,
    /// How many ranks take turns at the batches of that pool, if they are sorted by length.
    turns: u64,
    pub series_left_out: u64,
}

impl Plan {
    /// `world` is the number of ranks that the epoch began with.
    pub fn new(order: &Order, extent: &Arc<Extent>, epoch: u64, world: u64) -> Self {
        let keys = Keys { shuffle: order.shuffle, seed: order.seed, epoch };
        let pools = Pools::new(extent, &keys, &shares(order, extent, world));
        let takes_turns = extent.version == OrderVersion::Second && order.sorts_batches() && pools.len() == 1;
        let mut plan = Self {
            order: order.clone(),
            extent: extent.clone(),
            keys,
            pools,
            spans: Vec::new(),
            only_pool: None,
            turns: if takes_turns { world } else { 1 },
            series_left_out: extent.left_out,
        };
        if order.is_regular() {
            plan.spans = (0..plan.pools.len()).map(|pool| (plan.pools.positions(pool), Open::default())).collect();
        } else if plan.pools.len() == 1 {
            let units = plan.arrange(&mut Start::default());
            plan.spans.push((0..units.len(), Open::default()));
            plan.series_left_out += units.left_out();
            plan.only_pool = Some(Arc::new(units));
        } else if let Unit::Packed(pack @ Pack { strategy: Strategy::Concat, .. }) = &order.unit {
            plan.count_concatenated(pack);
        } else {
            plan.count_apart();
        }
        plan
    }

    /// Finds the spans of pools whose units do not depend on each other, on as many threads as the memory allows.
    fn count_apart(&mut self) {
        let pools = Vec::from_iter(0..self.pools.len());
        let rows = pools.iter().map(|&pool| self.pools.positions(pool)).map(|rows| rows.end - rows.start);
        let plan_bytes = rows.max().unwrap_or(0) * self.order.plan_bytes_of_a_row();
        let at_once = (2 * self.extent.pool_bytes.unwrap_or(0) / plan_bytes.max(1)).max(1) as usize;
        let count = |&pool: &usize| {
            let units = self.arrange(&mut Start { pool, ..Start::default() });
            (units.len(), units.left_out())
        };
        let counts: Vec<_> =
            pools.chunks(at_once).flat_map(|some| some.par_iter().map(count).collect::<Vec<_>>()).collect();
        for (units, left_out) in counts {
            let first = self.total_units();
            self.spans.push((first..first + units, Open::default()));
            self.series_left_out += left_out;
        }
    }

    /// Finds the spans of pools whose last packed row the next goes on with.
    fn count_concatenated(&mut self, pack: &Pack) {
        let mut next = Start::default();
        for pool in 0..self.pools.len() {
            let (first, open) = (next.unit, next.open);
            next.pool = pool;
            let units = match pack.max_segments {
                Some(_) => self.arrange(&mut next).len(),
                None => {
                    let rows = self.pools.rows(&self.extent, &self.keys, pool);
                    next.open.add(rows.total_length(&self.extent.lengths), pack)
                }
            };
            self.spans.push((first..first + units, open));
            next.unit = first + units - u64::from(next.open != Open::default());
        }
    }

    fn arrange(&self, start: &mut Start) -> Units {
        let rows = self.pools.rows(&self.extent, &self.keys, start.pool);
        Units::new(rows, &self.extent, &self.order, &self.keys, start)
    }

    pub fn units(&self, pool: usize) -> Arc<Units> {
        let (units, open) = &self.spans[pool];
        self.only_pool
            .clone()
            .unwrap_or_else(|| Arc::new(self.arrange(&mut Start { pool, unit: units.start, open: *open })))
    }

    pub fn total_units(&self) -> u64 {
        self.spans.last().map_or(0, |(units, _)| units.end)
    }

    /// The batches of one rank of `ranks`, after `history`.
    pub fn deal(&self, history: &[(u64, u64)], ranks: (u64, u64), tail: Tail) -> RankShare {
        let (units, size) = (self.total_units(), self.order.units_in_a_batch());
        RankShare::new(units.div_ceil(size), units % size != 0, history, ranks, tail)
    }

    /// The place of a batch in the sorted order. Each rank has a run of batches, which must not be all the longest.
    pub fn sorted_batch(&self, batch: u64) -> u64 {
        deal::in_turns(batch, self.total_units().div_ceil(self.order.units_in_a_batch()), self.turns)
    }

    fn units_of(&self, batches: Range<u64>) -> Range<u64> {
        let size = self.order.units_in_a_batch();
        batches.start * size..batches.end.saturating_mul(size).min(self.total_units())
    }

    /// The pools that hold the rows of `batches`, in order.
    pub fn pools_of(&self, batches: Range<u64>) -> impl Iterator<Item = usize> {
        let wanted = self.units_of(batches);
        let first = self.spans.partition_point(|(units, _)| units.end <= wanted.start);
        let overlapping = (first..self.spans.len()).take_while(move |&pool| self.spans[pool].0.start < wanted.end);
        overlapping.filter(|&pool| !self.spans[pool].0.is_empty())
    }

    /// The picks of a batch. `pools` gives each of its pools, and the number that the pool's first row has.
    pub fn select<'a>(&self, batch: u64, pools: impl Iterator<Item = (usize, &'a Units, u64)>) -> BatchPicks {
        let batch = self.sorted_batch(batch);
        let (wanted, mut selection) = (self.units_of(batch..batch + 1), BatchPicks::default());
        for (pool, units, first_row) in pools {
            let own = &self.spans[pool].0;
            let (start, end) = (wanted.start.max(own.start), wanted.end.min(own.end));
            units.pick(
                start - own.start..end - own.start,
                (start - wanted.start) as u32,
                first_row,
                &mut selection.picks,
            );
        }
        selection.real = selection.slots();
        selection
    }
}

/// The positions at which a pool must end, so that each rank reads about its own share.
fn shares(order: &Order, extent: &Extent, world: u64) -> Vec<u64> {
    let rows = extent.epoch_rows();
    if extent.pool_bytes.is_none() || world == 1 {
        return vec![0, rows];
    }
    if order.is_regular() {
        let batches = rows.div_ceil(order.batch_size);
        let ends = (world.saturating_sub(batches)..world).map(|rank| deal::run(batches, rank, world).end);
        return [0].into_iter().chain(ends.map(|end| end.saturating_mul(order.batch_size).min(rows))).collect();
    }
    let count = world.saturating_mul(POOLS_FOR_A_RANK).min(rows).max(1);
    (0..=count).map(|index| share(rows, index, count)).collect()
}
