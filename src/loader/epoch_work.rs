//! The two kinds of work in an epoch: loading a pool, and collating batches from loaded pools.

use std::ops::Range;
use std::sync::Arc;

use super::LoaderInner;
use super::data::LoaderData;
use super::decoding::check_budget;
use super::rank_pools::RankPools;
use super::transform::BatchKey;
use crate::collate::{Batch, Chunks, DatasetLookup, collate};
use crate::dataset::{locate, ranges_of};
use crate::error::Result;
use crate::layout::{BatchPicks, EpochPosition};
use crate::memory::Threads;
use crate::panics::catch_bug;
use crate::plan::{EpochPlan, Fragment, Picker, RankShard, Tail, Units};

/// For a batch of up to this size, the fixed overhead costs about as much as copying the rows.
const SMALL_BATCH_BYTES: usize = 64 << 10;
/// Small batches are collated in groups of at most this size, which fits in the CPU cache.
const GROUP_BYTES: usize = 256 << 10;
const GROUP_ROWS: usize = 8192;

/// The state shared by all the work of one epoch on one rank.
pub(super) struct EpochWork {
    pub loader: Arc<LoaderInner>,
    pub data: Arc<LoaderData>,
    pub epoch: u64,
    pub plan: Arc<EpochPlan>,
    pub shard: Arc<RankShard>,
    /// If set, these pools are read instead of the epoch plan's.
    pub rank_pools: Option<Arc<RankPools>>,
}

#[derive(Clone)]
pub(super) struct Pool {
    /// The range of the epoch's units that the pool contains.
    span: Range<u64>,
    units: Arc<Units>,
    chunks: Arc<Chunks>,
}

impl EpochWork {
    /// The pools that this rank's steps from `first` on read from, in order.
    pub fn pools_from(&self, first: u64) -> Vec<usize> {
        let batches = self.shard.batches_from(first).into_iter();
        let mut pools: Vec<usize> = batches.flat_map(|batches| self.pools_of(batches)).collect();
        pools.sort_unstable();
        pools.dedup();
        pools
    }

    /// The pools of one step. Empty past the last step, and for a rebalanced batch.
    pub fn pools_at(&self, step: u64) -> impl Iterator<Item = usize> {
        let batch = (step < self.shard.steps).then(|| self.shard.batch(step).0);
        batch.into_iter().flat_map(|batch| self.pools_of(batch..batch + 1))
    }

    fn pools_of(&self, batches: Range<u64>) -> impl Iterator<Item = usize> {
        let own = self.rank_pools.as_ref().map(|own| own.overlapping(self.plan.units_of(batches.clone())));
        let planned = own.is_none().then(|| self.plan.pools_of(batches));
        own.into_iter().flatten().chain(planned.into_iter().flatten())
    }

    /// Whether to delay reading past the first pool until a second batch is requested, so that peeking stays cheap.
    pub fn starts_slowly(&self, step: u64) -> bool {
        step == self.shard.stage.steps
            && self.rank_pools.as_ref().is_some_and(|own| own.spans.len() > 1 && !own.is_read(1))
    }

    /// The threads on which to load a pool, chosen so that no batch queues behind the load.
    pub fn readers_of(&self, pool: usize) -> Result<&Threads> {
        let is_beside_batches = match &self.rank_pools {
            Some(own) => pool > 0 && !own.is_read(pool),
            None => self.data.sized_table()?.streamed,
        };
        Ok(if is_beside_batches { &self.loader.readers } else { &self.loader.threads })
    }

    pub fn load(&self, number: usize) -> Result<Pool> {
        catch_bug(|| {
            let read = |units: &Units| self.data.read(&units.rows.reads, |row| units.rows.position(row)).map(Arc::new);
            if let Some(own) = &self.rank_pools {
                let span = own.spans[number].clone();
                let units = Arc::new(self.plan.rows_at(span.clone())?);
                return Ok(Pool { span, chunks: own.chunks(number, || read(&units))?, units });
            }
            let units = self.plan.units(number)?;
            let chunks = self.data.cached_rows()?.map_or_else(|| read(&units), Ok)?;
            Ok(Pool { span: self.plan.span(number), units, chunks })
        })
    }

    /// Collates the batches of `steps`, all of which read from exactly these pools.
    pub fn batches(&self, steps: Range<u64>, pools: Result<Vec<Pool>>) -> Vec<Result<Batch>> {
        let make = |step| {
            let pools = pools.as_ref().map_err(Clone::clone)?;
            catch_bug(|| match (self.shard.rebalanced(self.shard.batch(step).0), &pools[..]) {
                (Some(fragments), _) => self.rebalanced_batch(step, fragments),
                (_, [only]) => self.batch(step, pools, &only.chunks),
                _ => self.batch(step, pools, &Chunks::join(&Vec::from_iter(pools.iter().map(|pool| &*pool.chunks)))),
            })
        };
        let mut batches = Vec::with_capacity((steps.end - steps.start) as usize);
        let group_size = self.batches_per_group();
        for first in steps.clone().step_by(group_size) {
            let group = first..steps.end.min(first + group_size as u64);
            match pools.as_deref() {
                Ok([only]) if let Some(parts) = self.collate_together(group.clone(), only) => batches.extend(parts),
                _ => batches.extend(group.map(make)),
            }
        }
        batches
    }

    /// How many batches to collate as one. Only small batches of one size, with no padding, are grouped.
    fn batches_per_group(&self) -> usize {
        let layout = &self.data.layout;
        let rows = self.data.order.units_per_batch() as usize;
        let bytes = layout.least_row_bytes().max(1).saturating_mul(rows);
        let is_plain = layout.has_unpadded_rows() && layout.row_columns.is_none() && self.data.transforms.is_empty();
        match bytes <= SMALL_BATCH_BYTES && is_plain && self.data.tail != Tail::Pad {
            true => (GROUP_BYTES / bytes).min(GROUP_ROWS / rows).max(1),
            false => 1,
        }
    }

    /// Returns None on an error, or unless `steps` are several full batches that are consecutive in the epoch plan.
    fn collate_together(&self, steps: Range<u64>, pool: &Pool) -> Option<impl Iterator<Item = Result<Batch>>> {
        let count = Some(steps.end - steps.start).filter(|&count| count > 1)?;
        let rows = self.data.order.units_per_batch();
        let (first, _) = self.shard.batch(steps.start);
        let is_consecutive =
            |(step, batch)| self.shard.batch(step).0 == batch && self.shard.rebalanced(batch).is_none();
        steps.clone().zip(first..).all(is_consecutive).then_some(())?;
        let selection = self.plan.select_all(first..first + count, (&pool.span, &pool.units, 0))?;
        (selection.picks.len() as u64 == count * rows).then_some(())?;
        let position = |row| pool.units.rows.position(row);
        let whole = catch_bug(|| self.collate(steps.start, selection, &pool.chunks, position));
        Some(whole.ok()?.into_sub_batches(rows as usize).map(Ok))
    }

    fn batch(&self, step: u64, pools: &[Pool], chunks: &Chunks) -> Result<Batch> {
        let numbered = || {
            pools.iter().scan(0, |next, pool| {
                let first = std::mem::replace(next, *next + pool.chunks.len());
                Some((&pool.span, &*pool.units, first))
            })
        };
        let position = |row: u64| {
            let (_, units, first) =
                numbered().take_while(|(.., first)| *first <= row).last().expect("the first pool starts at 0");
            units.rows.position(row - first)
        };
        self.collate(step, self.plan.select(self.shard.batch(step).0, numbered()), chunks, position)
    }

    /// The rows of a rebalanced batch may be in other ranks' pools, so they are read individually.
    fn rebalanced_batch(&self, step: u64, fragments: &[Fragment]) -> Result<Batch> {
        let mut selection = Picker::new(&self.plan).select(fragments)?;
        if self.rank_pools.is_none()
            && let Some(cached_rows) = self.data.cached_rows()?
        {
            return self.collate(step, selection, &cached_rows, |row| row);
        }
        let mut positions: Vec<u64> = selection.picks.iter().map(|pick| pick.row).collect();
        positions.sort_unstable();
        positions.dedup();
        for pick in &mut selection.picks {
            pick.row = positions.partition_point(|&other| other < pick.row) as u64;
        }
        let ranges = ranges_of(positions.iter().copied());
        let position = |row: u64| positions[row as usize];
        self.collate(step, selection, &self.data.read(&ranges, position)?, position)
    }

    pub fn batch_key(&self, step: u64) -> BatchKey {
        let (batch, _) = self.shard.batch(step);
        let rows = self.plan.row_positions(batch, self.shard.rebalanced(batch));
        BatchKey { seed: self.data.order.seed, epoch: self.epoch, batch, rows }
    }

    /// `position` maps a row of `chunks` to its position in the dataset.
    fn collate(
        &self,
        step: u64,
        mut selection: BatchPicks,
        chunks: &Chunks,
        position: impl Fn(u64) -> u64,
    ) -> Result<Batch> {
        let data = &self.data;
        let (_, is_real) = self.shard.batch(step);
        if data.tail == Tail::Pad {
            selection.repeat_to(data.order.padded_rows() as usize);
            selection.real = if is_real { selection.real } else { 0 };
        }
        let key = self.batch_key(step);
        selection.position = EpochPosition { seed: key.seed, epoch: key.epoch, rows: key.rows.clone() };
        let table = &*data.sized_table()?.table;
        let dataset = DatasetLookup {
            position: &|row| data.row_index(position(row)),
            source_of: &|row, step| table.source_of(position(row), step).files,
            is_categorical: &|path| data.dataset.has_vocabulary_at(path),
        };
        collate(&data.layout, chunks, &selection, dataset)
            .and_then(|batch| check_budget(data, &batch).map(|()| batch))
            .and_then(|batch| if data.transforms.is_empty() { Ok(batch) } else { data.transforms.apply(batch, &key) })
            .map_err(|error| locate(table, error, &position))
    }
}
