//! Chooses where batches are collated: on the loader's threads, or, for a few numeric rows, on the consumer's thread.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::epoch_work::{EpochWork, Pool};
use super::pipeline::Pipeline;
use crate::collate::Batch;
use crate::error::Result;
use crate::memory::on_this_thread;

const BATCHES_AT_A_TIME: usize = 128;

pub(super) enum Producer {
    Threads(Pipeline),
    /// Starting a thread would cost more than the whole epoch.
    Consumer(OnDemand),
}

pub(super) struct OnDemand {
    work: Arc<EpochWork>,
    next_step: u64,
    /// The pools of the latest batches, with their indices.
    pools: Vec<(usize, Pool)>,
    ready: VecDeque<Result<Batch>>,
}

impl Producer {
    pub fn new(work: Arc<EpochWork>, first_step: u64) -> Self {
        let data = &work.data;
        if data.layout.has_unpadded_rows()
            && data.sized_table().is_ok_and(|sized| !sized.streamed)
            && data.dataset.is_small()
        {
            return Self::Consumer(OnDemand { work, next_step: first_step, pools: Vec::new(), ready: VecDeque::new() });
        }
        Self::Threads(Pipeline::new(work, first_step))
    }

    /// Returns whether a batch is ready within `timeout`. The epoch must have batches left.
    pub fn wait(&mut self, timeout: Duration) -> Result<bool> {
        match self {
            Self::Threads(pipeline) => pipeline.wait(timeout),
            Self::Consumer(own) if own.ready.is_empty() => own.make_more().map(|()| true),
            Self::Consumer(_) => Ok(true),
        }
    }

    pub fn has_ready(&self) -> bool {
        match self {
            Self::Threads(pipeline) => pipeline.has_ready(),
            Self::Consumer(own) => !own.ready.is_empty(),
        }
    }

    pub fn take(&mut self) -> Option<Result<Batch>> {
        match self {
            Self::Threads(pipeline) => pipeline.take(),
            Self::Consumer(own) => own.ready.pop_front(),
        }
    }
}

impl OnDemand {
    fn make_more(&mut self) -> Result<()> {
        let work = self.work.clone();
        let first = self.next_step;
        let loaded = std::mem::take(&mut self.pools);
        let (pools, batches) = on_this_thread(move || {
            let needed: Vec<usize> = work.pools_at(first).collect();
            let pool = |&number: &usize| match loaded.iter().find(|(own, _)| *own == number) {
                Some((_, pool)) => Ok(pool.clone()),
                None => work.load(number),
            };
            let pools: Result<Vec<Pool>> = needed.iter().map(pool).collect();
            let steps = (first..work.shard.steps).take(BATCHES_AT_A_TIME);
            let alike = steps.take_while(|&step| work.pools_at(step).eq(needed.iter().copied())).count() as u64;
            // The last batch may be short, which would prevent the others from being collated as one.
            let end = first + if alike > 1 && first + alike == work.shard.steps { alike - 1 } else { alike };
            let cached = needed.into_iter().zip(pools.clone().unwrap_or_default()).collect();
            Ok((cached, work.batches(first..end, pools)))
        })?;
        self.next_step += batches.len() as u64;
        self.pools = pools;
        self.ready = batches.into();
        Ok(())
    }
}
