//! The two kinds of work in an epoch: loading a pool, and making batches from loaded pools.

use std::ops::Range;
use std::sync::Arc;

use super::LoaderInner;
use super::data::LoaderData;
use crate::collate::{Batch, Chunks, collate};
use crate::dataset::locate;
use crate::error::Result;
use crate::layout::EpochPlace;
use crate::panics::catch_bug;
use crate::plan::{Plan, RankShare, Tail, Unit, Units};

/// What all the work of one epoch on one rank refers to.
pub(super) struct EpochWork {
    pub loader: Arc<LoaderInner>,
    pub data: Arc<LoaderData>,
    pub epoch: u64,
    pub plan: Arc<Plan>,
    pub share: RankShare,
}

#[derive(Clone)]
pub(super) struct Pool {
    pub number: usize,
    units: Arc<Units>,
    chunks: Arc<Chunks>,
}

impl EpochWork {
    /// The pools that this rank's steps from `first` on draw from, in order.
    pub fn pools_from(&self, first: u64) -> Vec<usize> {
        let batches = self.share.batches_from(first).into_iter();
        let mut pools: Vec<usize> = batches.flat_map(|batches| self.plan.pools_of(batches)).collect();
        pools.sort_unstable();
        pools.dedup();
        pools
    }

    /// None past the last step.
    pub fn pools_at(&self, step: u64) -> impl Iterator<Item = usize> {
        let batch = (step < self.share.steps).then(|| self.share.batch(step).0);
        batch.into_iter().flat_map(|batch| self.plan.pools_of(batch..batch + 1))
    }

    pub fn load(&self, number: usize) -> Result<Pool> {
        catch_bug(|| {
            let units = self.plan.units(number);
            let chunks = self.data.read(&units.rows.reads, |row| units.rows.position(row))?;
            Ok(Pool { number, units, chunks })
        })
    }

    /// The batches of `steps`, all of which draw on just these pools.
    pub fn batches(&self, steps: Range<u64>, pools: Result<Vec<Pool>>) -> Vec<Result<Batch>> {
        let make = |step| {
            let pools = pools.as_ref().map_err(Clone::clone)?;
            catch_bug(|| match &pools[..] {
                [only] => self.batch(step, pools, &only.chunks),
                _ => self.batch(step, pools, &Chunks::join(&Vec::from_iter(pools.iter().map(|pool| &*pool.chunks)))),
            })
        };
        steps.map(make).collect()
    }

    fn batch(&self, step: u64, pools: &[Pool], chunks: &Chunks) -> Result<Batch> {
        let (data, (batch, is_real)) = (&self.data, self.share.batch(step));
        let numbered = || {
            pools.iter().scan(0, |next, pool| {
                let first = std::mem::replace(next, *next + pool.chunks.len());
                Some((pool.number, &*pool.units, first))
            })
        };
        let mut selection = self.plan.select(batch, numbered());
        if self.loader.tail == Tail::Pad {
            selection.repeat_to(data.order.units_in_a_batch() as usize);
            selection.real = if is_real { selection.real } else { 0 };
        }
        // Under a token budget, how many rows came before a batch is not known.
        let first_row = match data.order.unit {
            Unit::Bucketed { max_tokens: Some(_), .. } => batch << u32::BITS,
            _ => self.plan.sorted_batch(batch) * data.order.batch_size,
        };
        selection.place = EpochPlace { seed: data.order.seed, epoch: self.epoch, first_row };
        let position = |row: u64| {
            let (_, units, first) =
                numbered().take_while(|(.., first)| *first <= row).last().expect("the first pool starts at 0");
            units.rows.position(row - first)
        };
        let table = &*data.survey()?.table;
        let file_of = |row, step| super::decoding::file_of(table, position(row), step);
        collate(&data.layout, chunks, &selection, &|row| data.row_index(position(row)), &file_of)
            .map_err(|error| locate(table, error, position))
    }
}
