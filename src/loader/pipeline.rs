//! Loads pools and collates batches ahead of the consumer, in order and within a memory budget.
//!
//! Whichever thread frees capacity starts more work: the consumer when it takes batches, and a worker when it finishes
//! a pool or a job. So no thread blocks on a full queue, and an abandoned epoch leaves nothing running for long.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::epoch_work::{EpochWork, Pool};
use crate::collate::Batch;
use crate::error::{Error, Result};
use crate::memory::{Threads, lock, trim_heap};

/// Batches are collated in jobs of about this size, so that the consumer is rarely woken.
const JOB_BYTES: usize = 5 << 19;
/// A small `memory` makes jobs smaller, down to this size.
const MIN_JOB_BYTES: usize = 3 << 18;
/// A job has as many small batches as fit in this size, within the bounds below. More would overflow the CPU cache.
const SMALL_JOB_BYTES: usize = 256 << 10;
const BATCHES_PER_SMALL_JOB: [usize; 2] = [64, 1024];
/// One pool is consumed while the next loads.
const LIVE_POOLS: usize = 2;

/// The consumer's end of the pipeline.
pub(super) struct Pipeline {
    scheduler: Arc<Scheduler>,
    ready: VecDeque<Result<Batch>>,
    has_yielded: bool,
}

struct Scheduler {
    work: Arc<EpochWork>,
    schedule: Mutex<Schedule>,
    first_job_done: Condvar,
}

#[derive(Default)]
struct Schedule {
    /// The pools that have not been requested yet.
    unread: VecDeque<usize>,
    /// Each pool's index and result. A pool that is still loading has no result.
    pools: VecDeque<(usize, Option<Result<Pool>>)>,
    /// The jobs that the consumer has not taken, in order.
    jobs: VecDeque<BatchJob>,
    /// The first step that is not yet in a job.
    next_step: u64,
    /// The size of the latest batch.
    batch_bytes: Option<usize>,
    /// The error that prevents more work from starting.
    failure: Option<Error>,
    /// Whether only the first batch is prepared, until a second is requested.
    is_starting: bool,
    is_abandoned: bool,
}

struct BatchJob {
    first_step: u64,
    first_pool: usize,
    /// None while the job runs.
    batches: Option<Vec<Result<Batch>>>,
}

impl Pipeline {
    pub fn new(work: Arc<EpochWork>, first_step: u64) -> Self {
        let schedule = Schedule {
            unread: work.pools_from(first_step).into(),
            next_step: first_step,
            is_starting: work.starts_slowly(first_step),
            ..Schedule::default()
        };
        let scheduler = Scheduler { work, schedule: Mutex::new(schedule), first_job_done: Condvar::new() };
        Self { scheduler: Arc::new(scheduler), ready: VecDeque::new(), has_yielded: false }
    }

    /// Returns whether a batch is ready within `timeout`. The epoch must have batches left.
    pub fn wait(&mut self, timeout: Duration) -> Result<bool> {
        let scheduler = &self.scheduler;
        let start = Instant::now();
        let mut schedule = lock(&scheduler.schedule);
        schedule.is_starting &= !self.has_yielded;
        while self.ready.is_empty() {
            if let Some(job) = schedule.jobs.pop_front_if(|job| job.batches.is_some()) {
                self.ready = job.batches.unwrap_or_default().into();
            }
            scheduler.start_more(&mut schedule);
            if !self.ready.is_empty() {
                break;
            }
            if let Some(failure) = schedule.failure.take() {
                return Err(failure);
            }
            let left = timeout.saturating_sub(start.elapsed());
            if left.is_zero() {
                return Ok(false);
            }
            schedule = scheduler.first_job_done.wait_timeout(schedule, left).unwrap_or_else(PoisonError::into_inner).0;
        }
        Ok(true)
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn take(&mut self) -> Option<Result<Batch>> {
        self.has_yielded = true;
        self.ready.pop_front()
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        let abandoned = Schedule { is_abandoned: true, ..Schedule::default() };
        let _freed_without_the_lock = std::mem::replace(&mut *lock(&self.scheduler.schedule), abandoned);
    }
}

impl Scheduler {
    /// Frees the pools that are no longer needed, and starts as much work as the budget allows.
    fn start_more(self: &Arc<Self>, schedule: &mut Schedule) {
        let mut start = || -> Result<()> {
            loop {
                self.start_pools(schedule)?;
                if !self.start_job(schedule)? {
                    return Ok(());
                }
            }
        };
        if let Err(failure) = start() {
            schedule.failure = Some(failure);
            self.first_job_done.notify_one();
        }
    }

    fn start_pools(self: &Arc<Self>, schedule: &mut Schedule) -> Result<()> {
        if schedule.is_starting && schedule.next_step > self.work.shard.stage.steps {
            return Ok(());
        }
        let needed: Vec<usize> = self.work.pools_at(schedule.next_step).collect();
        let in_use = schedule.jobs.iter().find(|job| job.batches.is_none()).map(|job| job.first_pool);
        let oldest = in_use.or(needed.first().copied()).unwrap_or(usize::MAX);
        let mut spent = Vec::new();
        while let Some(pool) = schedule.pools.pop_front_if(|(number, _)| *number < oldest) {
            spent.push(pool);
        }

        let sized = self.work.data.sized_table()?;
        while let Some(&number) = schedule.unread.front() {
            // One batch may need more pools than are usually in memory.
            let has_room = schedule.pools.len() < LIVE_POOLS || (in_use.is_none() && needed.contains(&number));
            let is_loading = schedule.pools.iter().any(|(_, pool)| pool.is_none());
            // Two pools loading at once would both read the pages that are not yet spilled.
            let must_wait = sized.spill.is_some() && is_loading;
            // The first pool runs the passes that all pools depend on, such as fitting `scale`.
            let is_early = schedule.is_starting && (!needed.contains(&number) || is_loading);
            if !has_room || must_wait || is_early {
                break;
            }
            let threads = self.work.readers_of(number)?;
            let is_streamed = sized.streamed;
            let freed = std::mem::take(&mut spent);
            let load = move |work: &EpochWork| {
                if is_streamed && !freed.is_empty() {
                    drop(freed);
                    trim_heap();
                }
                work.load(number)
            };
            self.spawn(threads, load, move |_, schedule, pool| {
                if let Some((_, slot)) = schedule.pools.iter_mut().find(|(own, _)| *own == number) {
                    *slot = Some(pool);
                }
            })?;
            schedule.unread.pop_front();
            schedule.pools.push_back((number, None));
        }
        Ok(())
    }

    /// Starts a job if the budget allows one and its pools are loaded. Returns whether it did.
    fn start_job(self: &Arc<Self>, schedule: &mut Schedule) -> Result<bool> {
        let work = &self.work;
        let first_step = schedule.next_step;
        let (collators, is_costly) = work.loader.collators();
        let batch_bytes = schedule.batch_bytes.unwrap_or(usize::MAX).max(1);
        let job_bytes = (work.data.budget.batches() as usize / 10).clamp(MIN_JOB_BYTES, JOB_BYTES);
        let [least, most] = BATCHES_PER_SMALL_JOB;
        let max_batches = (SMALL_JOB_BYTES / batch_bytes).clamp(least, most);
        let per_job = if is_costly { 1 } else { (job_bytes / batch_bytes).clamp(1, max_batches) };
        let room = (work.data.budget.batches() as usize).max(4 * JOB_BYTES) / (batch_bytes * per_job);
        let max_jobs = room.clamp(2, 2 * collators.pool()?.current_num_threads());
        if schedule.jobs.len() >= max_jobs {
            return Ok(false);
        }
        let needed: Vec<usize> = work.pools_at(first_step).collect();
        let loaded = schedule.pools.iter().filter(|(number, _)| needed.contains(number));
        let loaded: Vec<Result<Pool>> = loaded.filter_map(|(_, pool)| pool.clone()).collect();
        if first_step >= work.shard.steps || loaded.len() < needed.len() {
            return Ok(false);
        }
        if schedule.batch_bytes.is_some() {
            work.loader.spare_room.set((max_jobs + 1) * per_job * batch_bytes);
        }
        let alike = (first_step..work.shard.steps)
            .take(per_job)
            .take_while(|&step| work.pools_at(step).eq(needed.iter().copied()));
        let steps = first_step..first_step + alike.count() as u64;
        let next_step = steps.end;
        let make = move |work: &EpochWork| work.batches(steps, loaded.into_iter().collect());
        self.spawn(collators, make, move |scheduler, schedule, batches| {
            schedule.batch_bytes = batches.iter().flatten().map(Batch::bytes).max().or(schedule.batch_bytes);
            let index = schedule.jobs.partition_point(|job| job.first_step < first_step);
            schedule.jobs[index].batches = Some(batches);
            if index == 0 {
                scheduler.first_job_done.notify_one();
            }
        })?;
        schedule.next_step = next_step;
        schedule.jobs.push_back(BatchJob {
            first_step,
            first_pool: needed.first().copied().unwrap_or(usize::MAX),
            batches: None,
        });
        Ok(true)
    }

    /// Runs `task` on one of `threads`, which then records the result in the schedule and starts any work that it
    /// unblocks.
    fn spawn<T>(
        self: &Arc<Self>,
        threads: &Threads,
        task: impl FnOnce(&EpochWork) -> T + Send + 'static,
        enter: impl FnOnce(&Self, &mut Schedule, T) + Send + 'static,
    ) -> Result<()> {
        let scheduler = self.clone();
        threads.pool()?.spawn_fifo(move || {
            if lock(&scheduler.schedule).is_abandoned {
                return;
            }
            let result = task(&scheduler.work);
            let mut schedule = lock(&scheduler.schedule);
            if !schedule.is_abandoned {
                enter(&scheduler, &mut schedule, result);
                scheduler.start_more(&mut schedule);
            }
        });
        Ok(())
    }
}
