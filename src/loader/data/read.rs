//! Reads a loader's rows: all of them if they fit in memory, or else one pool at a time.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{LoaderData, SizedTable};
use crate::collate::Chunks;
use crate::dataset::{locate, once};
use crate::error::Result;
use crate::loader::rank_pools::{RankPools, SMALL_BYTES, growing_spans};
use crate::memory::lock;
use crate::plan::{EpochPlan, RankShard, Unit};
use crate::ranges::merge_near;

/// About the CPU cache available to one core.
const CPU_CACHE_BYTES: u64 = 8 << 20;

/// If a rank yields at most one in this many shuffled rows, its first epoch reads only those rows.
const SMALL_SHARE: u64 = 8;

impl LoaderData {
    /// Reads the rows in `ranges`. `position` maps the n-th of them to its position in the dataset.
    pub fn read(&self, ranges: &[Range<u64>], position: impl FnOnce(u64) -> u64) -> Result<Chunks> {
        let SizedTable { table, sections, spill, .. } = self.sized_table()?;
        let chunks = match spill {
            Some(spill) => spill.read(&**table, sections, ranges, &self.layout.wanted)?,
            None if Arc::ptr_eq(table, &self.dataset.table()?) => {
                self.dataset.read_sharing_times(ranges, &self.layout.wanted)?
            }
            None => table.read(ranges, &self.layout.wanted)?,
        };
        Chunks::in_parallel(&self.layout, &chunks).map_err(|error| locate(&**table, error, position))
    }

    /// All the rows, decoded once and cached. None if the data is streamed.
    pub fn cached_rows(&self) -> Result<Option<Arc<Chunks>>> {
        let sized = self.sized_table()?;
        if sized.streamed {
            return Ok(None);
        }
        let read = || {
            let mut chunks = self.read((sized.rows > 0).then_some(0..sized.rows).as_slice(), |row| row)?;
            let is_scattered = self.order.shuffle || self.dataset.is_drawn();
            let draws_single_rows = is_scattered && matches!(self.order.unit, Unit::Row | Unit::Bucketed { .. });
            // Decoders use the remaining memory for their own cache.
            if draws_single_rows && self.layout.decoded().next().is_none() {
                // Copying most of the data pays off if it exceeds the CPU cache and this rank reads much of it.
                let is_worth_a_copy = sized.bytes > CPU_CACHE_BYTES && self.options.ranks().1 <= 2;
                let most = if is_worth_a_copy { u64::MAX } else { sized.bytes / 2 };
                chunks = chunks.for_shuffling(&self.layout, self.budget.left_by(sized.bytes).min(most))?;
            }
            Ok(Arc::new(chunks))
        };
        once(&self.cached_rows, read).cloned().map(Some)
    }

    /// Records that an epoch has started. A loader that runs a second epoch is likely to need all the rows.
    pub fn mark_started(&self) {
        self.has_started.store(true, Relaxed);
    }

    /// Pools of only the rows that `shard` has left, if reading those saves work.
    pub fn rank_pools(&self, plan: &EpochPlan, shard: &RankShard) -> Result<Option<Arc<RankPools>>> {
        let sized = self.sized_table()?;
        let is_plain = matches!(self.order.unit, Unit::Row) && !self.dataset.is_drawn();
        let can_read_subset = sized.spill.is_none() && !sized.table.is_scattered();
        if !is_plain || !can_read_subset || sized.bytes <= SMALL_BYTES || self.cached_rows.get().is_some() {
            return Ok(None);
        }
        let batches = shard.batches_from(shard.stage.steps).into_iter();
        let units = merge_near(batches.map(|batches| plan.units_of(batches)).collect(), 0);
        if self.order.shuffle {
            let is_small = matches!(&units[..], [only] if only.end - only.start <= sized.rows / SMALL_SHARE);
            let is_worth_it = is_small && !sized.streamed && !self.has_started.load(Relaxed);
            return Ok(is_worth_it.then(|| Arc::new(RankPools::new(units, false))));
        }
        let first_rows = if self.dataset.is_read_in_bulk() { u64::MAX } else { self.order.batch_size };
        let spans = growing_spans(&units, &sized.sections, first_rows, self.pool_bytes());
        let mut latest = lock(&self.rank_pools);
        if latest.as_ref().is_none_or(|latest| latest.spans != spans) {
            *latest = Some(Arc::new(RankPools::new(spans, !sized.streamed)));
        }
        Ok(latest.clone())
    }

    /// The dataset row that the table's row at `position` is, or is a slice of.
    pub fn row_index(&self, position: u64) -> u64 {
        let slices = self.sized_table.get().and_then(|sized| sized.slices.as_ref());
        slices.map_or(position, |slices| slices[position as usize].series)
    }
}
