//! Plans an epoch: decides which rows form each batch, from counts and lengths alone. This is unrelated to a dataset's
//! plan, which is its tree of nodes.
//!
//! An epoch's rows are divided into pools (shuffle buffers), each pool is a sequence of units, and consecutive units
//! form a batch, even across pool boundaries. Everything here decides the order of batches, which saved states
//! depend on: a change needs a new [`OrderVersion`], and the old order must remain available.

mod anchors;
mod buckets;
mod even;
mod keys;
mod order;
mod packs;
mod permutation;
mod pieces;
mod pools;
mod quotas;
mod runs;
mod shard;
mod summary;
mod units;
#[cfg(feature = "cli")]
mod waste;
mod weights;
mod window_rate;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

pub(crate) use self::anchors::{Candidates, SliceAnchors};
pub(crate) use self::even::{Fragment, Picker};
use self::keys::Keys;
pub(crate) use self::order::{Order, OrderVersion, Unit};
use self::packs::OpenRow;
use self::pools::{FEWER_ROWS, PoolRows, Pools};
pub(crate) use self::quotas::Quotas;
pub use self::shard::Tail;
pub(crate) use self::shard::{RankShard, Stage};
pub(crate) use self::summary::{DataSummary, MixPart};
use self::units::PoolStart;
pub(crate) use self::units::Units;
#[cfg(feature = "cli")]
pub(crate) use self::waste::Waste;
pub(crate) use self::weights::Weights;
pub(crate) use self::window_rate::WindowRate;
use crate::error::{Result, bail};
use crate::layout::{BatchPicks, Pack, Pick, RowPositions, Strategy};
use crate::memory::try_map;
use crate::ranges::share;

/// Unless each row is one unit, a rank shares its first and last pools with its neighbours.
/// With this many pools per rank, a rank reads at most a third more than its shard.
const POOLS_PER_RANK: u64 = 6;
/// Unless each row is one unit, planning visits every row that an epoch samples.
const MAX_VISITED_ROWS: u64 = 1 << 36;

/// A loaded pool's range of the epoch's units, those units, and the number of its first row among the loaded rows.
type PoolUnits<'a> = (&'a Range<u64>, &'a Units, u64);

/// The order of one epoch, which is the same on every rank.
pub(crate) struct EpochPlan {
    order: Order,
    summary: Arc<DataSummary>,
    keys: Keys,
    pools: Pools,
    /// Each pool's range of units, and the unfinished packed row that it continues. Such a row is a unit of both pools.
    spans: Vec<(Range<u64>, OpenRow)>,
    /// Cached when the epoch is one pool.
    only_pool: OnceLock<Arc<Units>>,
    /// How many ranks take that pool's batches round-robin, if the batches are sorted by length.
    round_robin_ranks: u64,
}

impl EpochPlan {
    /// `world` is the number of ranks that the epoch started with.
    pub fn new(order: &Order, summary: &Arc<DataSummary>, epoch: u64, world: u64) -> Result<Self> {
        let summary = &summary.in_epoch(epoch);
        if !order.is_regular() && summary.epoch_rows() > MAX_VISITED_ROWS {
            bail!(
                Limit,
                "windows, packs and token budgets support epochs of at most {MAX_VISITED_ROWS} rows, and this has {}: {FEWER_ROWS}",
                summary.epoch_rows()
            );
        }
        let keys = Keys { shuffle: order.shuffle, seed: order.seed, epoch };
        let pools = Pools::new(summary, &keys, &forced_cuts(order, summary, world))?;
        let is_round_robin = summary.version != OrderVersion::First && order.sorts_batches() && pools.len() == 1;
        let mut plan = Self {
            order: order.clone(),
            summary: summary.clone(),
            keys,
            pools,
            spans: Vec::new(),
            only_pool: OnceLock::new(),
            round_robin_ranks: if is_round_robin { world } else { 1 },
        };
        if order.is_regular() {
            plan.spans = (0..plan.pools.len()).map(|pool| (plan.pools.positions(pool), OpenRow::default())).collect();
        } else if plan.pools.len() == 1 {
            let units = plan.plan_pool(&mut PoolStart::default())?;
            plan.spans.push((0..units.len(), OpenRow::default()));
            plan.only_pool = Arc::new(units).into();
        } else if let Unit::Packed(pack @ Pack { strategy: Strategy::Concat, .. }) = &order.unit {
            plan.count_concatenated(pack)?;
        } else {
            plan.count_independent()?;
        }
        Ok(plan)
    }

    /// Finds the spans of pools whose units do not depend on each other, on as many threads as the memory allows.
    fn count_independent(&mut self) -> Result<()> {
        let pools = Vec::from_iter(0..self.pools.len());
        let rows = pools.iter().map(|&pool| self.pools.positions(pool)).map(|rows| rows.end - rows.start);
        let plan_bytes = rows.max().unwrap_or(0) * self.order.plan_bytes_per_row();
        let at_once = (2 * self.summary.pool_bytes.unwrap_or(0) / plan_bytes.max(1)).max(1) as usize;
        for some in pools.chunks(at_once) {
            for units in
                try_map(some, |&pool| Ok(self.plan_pool(&mut PoolStart { pool, ..PoolStart::default() })?.len()))?
            {
                let first = self.total_units();
                self.spans.push((first..first + units, OpenRow::default()));
            }
        }
        Ok(())
    }

    /// Finds the spans of pools that each continue the previous pool's last packed row.
    fn count_concatenated(&mut self, pack: &Pack) -> Result<()> {
        let mut next = PoolStart::default();
        for pool in 0..self.pools.len() {
            let first = next.unit;
            let open = next.open;
            next.pool = pool;
            let units = match pack.max_segments {
                Some(_) => self.plan_pool(&mut next)?.len(),
                None => {
                    let rows = self.pools.rows(&self.summary, &self.keys, pool);
                    next.open.add(rows.total_length(&self.summary.lengths), pack)
                }
            };
            self.spans.push((first..first + units, open));
            next.unit = first + units - u64::from(next.open != OpenRow::default());
        }
        Ok(())
    }

    fn plan_pool(&self, start: &mut PoolStart) -> Result<Units> {
        let rows = self.pools.rows(&self.summary, &self.keys, start.pool);
        Units::new(rows, &self.summary, &self.order, &self.keys, start)
    }

    pub fn units(&self, pool: usize) -> Result<Arc<Units>> {
        let (units, open) = &self.spans[pool];
        if let Some(units) = self.only_pool.get() {
            return Ok(units.clone());
        }
        let made = Arc::new(self.plan_pool(&mut PoolStart { pool, unit: units.start, open: *open })?);
        let is_cached = self.spans.len() == 1 && self.summary.pool_bytes.is_none();
        Ok(if is_cached { self.only_pool.get_or_init(|| made).clone() } else { made })
    }

    /// Computes and caches [`Self::units`] now, if the epoch is one pool.
    pub fn plan_only_pool(&self) -> Result<()> {
        if self.spans.len() == 1 { self.units(0).map(drop) } else { Ok(()) }
    }

    /// The range of the epoch's units that a pool contains.
    pub fn span(&self, pool: usize) -> Range<u64> {
        self.spans[pool].0.clone()
    }

    /// A pool of only these units, which must be plain rows.
    pub fn rows_at(&self, units: Range<u64>) -> Result<Units> {
        if !self.order.shuffle {
            return Ok(Units::in_order(PoolRows::new(vec![units])));
        }
        let picks = Picker::new(self).select(&[Fragment::whole(units)])?.picks;
        Ok(Units::in_order(PoolRows::listed(picks.iter().map(|pick| pick.row).collect())))
    }

    pub fn total_units(&self) -> u64 {
        self.spans.last().map_or(0, |(units, _)| units.end)
    }

    fn total_batches(&self) -> u64 {
        self.total_units().div_ceil(self.order.units_per_batch())
    }

    /// Each rank has a run of batches. Batches sorted by length go round-robin, so that no rank gets all the longest.
    fn units_of_batch(&self, batch: u64) -> Range<u64> {
        let batch = shard::round_robin(batch, self.total_batches(), self.round_robin_ranks);
        self.units_of(batch..batch + 1)
    }

    pub fn units_of(&self, batches: Range<u64>) -> Range<u64> {
        let at = |batch: u64| batch.saturating_mul(self.order.units_per_batch()).min(self.total_units());
        at(batches.start)..at(batches.end)
    }

    /// The positions of a batch's rows in the epoch. `rebalanced` has the fragments of a rebalanced batch.
    pub fn row_positions(&self, batch: u64, rebalanced: Option<&[Fragment]>) -> RowPositions {
        let is_planned = batch < self.total_batches();
        let planned = [Fragment::whole(if is_planned { self.units_of_batch(batch) } else { 0..0 })];
        // Under a token budget, the number of rows before a batch is unknown.
        let position = |Fragment { units, subrange }: &Fragment| {
            (units.start << u32::BITS) + subrange.as_ref().map_or(0, |rows| rows.start)
        };
        match (rebalanced.unwrap_or(&planned), self.order.plans_batches()) {
            ([only], true) => RowPositions { first: position(only), listed: Vec::new() },
            (rows, true) => RowPositions { first: 0, listed: rows.iter().map(position).collect() },
            ([only], _) => RowPositions { first: only.units.start, listed: Vec::new() },
            (several, _) => {
                RowPositions { first: 0, listed: several.iter().flat_map(|one| one.units.clone()).collect() }
            }
        }
    }

    /// The pools that contain the rows of `batches`, in order. A rebalanced batch has none.
    pub fn pools_of(&self, batches: Range<u64>) -> impl Iterator<Item = usize> {
        self.pools_of_units(self.units_of(batches))
    }

    fn pools_of_units(&self, wanted: Range<u64>) -> impl Iterator<Item = usize> {
        let first = self.spans.partition_point(|(units, _)| units.end <= wanted.start);
        let overlapping = (first..self.spans.len()).take_while(move |&pool| self.spans[pool].0.start < wanted.end);
        overlapping.filter(|&pool| !self.spans[pool].0.is_empty())
    }

    /// The picks of a batch, whose rows are in `pools`.
    pub fn select<'a>(&self, batch: u64, pools: impl Iterator<Item = PoolUnits<'a>>) -> BatchPicks {
        Self::select_units(&self.units_of_batch(batch), pools)
    }

    fn select_units<'a>(wanted: &Range<u64>, pools: impl IntoIterator<Item = PoolUnits<'a>>) -> BatchPicks {
        let mut selection = BatchPicks::default();
        for pool in pools {
            Self::pick(wanted, pool, &mut selection.picks);
        }
        selection.real = selection.slots();
        selection
    }

    /// The picks of consecutive batches in one pool, as one batch. None if the batches go round-robin.
    pub fn select_all(&self, batches: Range<u64>, pool: PoolUnits) -> Option<BatchPicks> {
        let is_unmoved = |batch| shard::round_robin(batch, self.total_batches(), self.round_robin_ranks) == batch;
        batches.clone().all(is_unmoved).then_some(())?;
        Some(Self::select_units(&self.units_of(batches), [pool]))
    }

    /// Appends the picks of the `wanted` units that a pool contains.
    fn pick(wanted: &Range<u64>, (own, units, first_row): PoolUnits, picks: &mut Vec<Pick>) {
        let start = wanted.start.max(own.start);
        let end = wanted.end.min(own.end);
        units.pick(start - own.start..end - own.start, (start - wanted.start) as u32, first_row, picks);
    }
}

/// The positions at which a pool must end, so that each rank reads little more than its own shard.
fn forced_cuts(order: &Order, summary: &DataSummary, world: u64) -> Vec<u64> {
    let rows = summary.epoch_rows();
    if summary.pool_bytes.is_none() || world == 1 {
        return vec![0, rows];
    }
    if order.is_regular() {
        let batches = rows.div_ceil(order.batch_size);
        let ends = (world.saturating_sub(batches)..world).map(|rank| shard::run(batches, rank, world).end);
        return [0].into_iter().chain(ends.map(|end| end.saturating_mul(order.batch_size).min(rows))).collect();
    }
    let count = world.saturating_mul(POOLS_PER_RANK).min(rows).max(1);
    (0..=count).map(|index| share(rows, index, count)).collect()
}
