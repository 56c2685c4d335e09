//! Loads pools and collates batches ahead of the consumer, in order and within a budget.
//!
//! The consumer drives it: work is handed to the threads as batches are taken, so nothing waits on a
//! full queue and an abandoned epoch leaves nothing running for long.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::{Duration, Instant};

use super::Shared;
use crate::collate::{Batch, Chunks, collate};
use crate::dataset::locate;
use crate::error::Result;
use crate::layout::EpochPlace;
use crate::memory::Threads;
use crate::panics::catch_bug;
use crate::plan::{Hand, Plan, Tail, Unit, Units};

/// Batches are made in jobs of about this size, so that the consumer is seldom woken.
const JOB_BYTES: usize = 5 << 19;
const MAX_BATCHES_IN_A_JOB: usize = 64;
/// One is served while the next loads.
const LIVE_POOLS: usize = 2;

/// What all the work of one epoch on one rank refers to.
pub(super) struct Course {
    pub loader: Arc<Shared>,
    pub epoch: u64,
    pub plan: Arc<Plan>,
    pub hand: Hand,
}

#[derive(Clone)]
struct Pool {
    units: Arc<Units>,
    chunks: Arc<Chunks>,
}

/// A result that another thread is working on.
enum Task<T> {
    Running(Receiver<T>),
    Done(T),
}

pub(super) struct Pipeline {
    course: Arc<Course>,
    /// The pools that have not been asked for yet.
    unread: VecDeque<usize>,
    pools: VecDeque<(usize, Task<Result<Pool>>)>,
    /// Each job with the first pool that it holds.
    jobs: VecDeque<(usize, Task<Vec<Result<Batch>>>)>,
    ready: VecDeque<Result<Batch>>,
    /// The first step that no job has.
    next_step: u64,
    /// The size of the latest batch.
    batch_bytes: Option<usize>,
    abandoned: Arc<AtomicBool>,
}

impl Pipeline {
    pub fn new(course: Arc<Course>, first_step: u64) -> Self {
        let batches = course.hand.batches_from(first_step).into_iter();
        let mut unread: Vec<usize> = batches.flat_map(|batches| course.plan.pools_of(batches)).collect();
        unread.sort_unstable();
        unread.dedup();
        let (pools, jobs, ready, batch_bytes, abandoned) = Default::default();
        Self { course, unread: unread.into(), pools, jobs, ready, next_step: first_step, batch_bytes, abandoned }
    }

    /// Keeps the threads busy, and says whether a batch is ready within `timeout`. The epoch has batches left.
    pub fn wait(&mut self, timeout: Duration) -> Result<bool> {
        let deadline = (!timeout.is_zero()).then(|| Instant::now() + timeout);
        while self.ready.is_empty() {
            self.feed()?;
            let loading = self.pools.iter_mut().find(|(_, pool)| matches!(pool, Task::Running(_)));
            let done = match (self.jobs.front_mut(), loading) {
                (Some((_, job)), _) => job.wait(deadline),
                (None, Some((_, pool))) => pool.wait(deadline),
                (None, None) => true,
            };
            if !done {
                return Ok(false);
            }
            if let Some((_, Task::Done(batches))) = self.jobs.pop_front() {
                self.batch_bytes = batches.iter().flatten().map(Batch::bytes).max().or(self.batch_bytes);
                self.ready = batches.into();
                self.feed()?;
            }
        }
        Ok(true)
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn take(&mut self) -> Option<Result<Batch>> {
        self.ready.pop_front()
    }

    /// Frees the pools that are done with, and starts whatever there is room for.
    fn feed(&mut self) -> Result<()> {
        let course = self.course.clone();
        let loader = &course.loader;
        let batch_bytes = self.batch_bytes.unwrap_or(usize::MAX).max(1);
        let (collators, is_costly) = loader.collators();
        let in_a_job = if is_costly { 1 } else { (JOB_BYTES / batch_bytes).clamp(1, MAX_BATCHES_IN_A_JOB) };
        let room = (loader.stock.memory as usize / 4).max(4 * JOB_BYTES) / (batch_bytes * in_a_job);
        let most_jobs = room.clamp(2, 2 * collators.pool()?.current_num_threads());
        loop {
            let needed: Vec<usize> = course.pools_at(self.next_step).collect();
            let oldest = self.jobs.front().map(|(pool, _)| pool).or(needed.first());
            while self.pools.front().is_some_and(|(pool, _)| oldest.is_none_or(|oldest| pool < oldest)) {
                self.pools.pop_front();
            }
            while let Some(&pool) = self.unread.front()
                && self.may_load(needed.contains(&pool))?
            {
                self.unread.pop_front();
                let threads = if loader.stock.survey()?.streamed { &loader.readers } else { &*loader.threads };
                let load = self.start(threads, move |course| catch_bug(|| course.load(pool)))?;
                self.pools.push_back((pool, load));
            }
            let mut loaded = Vec::new();
            for (pool, task) in self.pools.iter_mut().filter(|(pool, _)| needed.contains(pool)) {
                task.wait(None);
                if let Task::Done(result) = task {
                    loaded.push(result.clone().map(|loaded| (*pool, loaded)));
                }
            }
            if needed.is_empty() || loaded.len() < needed.len() || self.jobs.len() >= most_jobs {
                return Ok(());
            }
            let alike =
                (self.next_step..).take(in_a_job).take_while(|&step| course.pools_at(step).eq(needed.iter().copied()));
            let steps = self.next_step..self.next_step + alike.count() as u64;
            self.next_step = steps.end;
            let job = self.start(collators, move |course| course.batches(steps, loaded.into_iter().collect()))?;
            self.jobs.push_back((needed[0], job));
        }
    }

    fn may_load(&mut self, is_needed: bool) -> Result<bool> {
        // Two pools that loaded at once would both read the pages that are not yet shelved.
        #[cfg(feature = "media")]
        if self.course.loader.shelf()?.is_some() && self.pools.back_mut().is_some_and(|(_, pool)| !pool.wait(None)) {
            return Ok(false);
        }
        // One batch may need more pools than are usually alive.
        Ok(self.pools.len() < LIVE_POOLS || (self.jobs.is_empty() && is_needed))
    }

    fn start<T: Send + 'static>(
        &self,
        threads: &Threads,
        work: impl FnOnce(&Course) -> T + Send + 'static,
    ) -> Result<Task<T>> {
        let (course, abandoned, (sender, receiver)) = (self.course.clone(), self.abandoned.clone(), sync_channel(1));
        threads.pool()?.spawn(move || {
            if !abandoned.load(Relaxed) {
                // Nobody listens once the epoch is abandoned.
                let _ = sender.send(work(&course));
            }
        });
        Ok(Task::Running(receiver))
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        self.abandoned.store(true, Relaxed);
    }
}

impl<T> Task<T> {
    /// Whether it is done by the deadline, or at once if there is none.
    fn wait(&mut self, deadline: Option<Instant>) -> bool {
        let Self::Running(receiver) = self else { return true };
        let received = match deadline {
            None => receiver.try_recv().ok(),
            Some(deadline) => match receiver.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Err(RecvTimeoutError::Disconnected) => unreachable!("a task catches its panics, and so always answers"),
                received => received.ok(),
            },
        };
        received.map(|result| *self = Self::Done(result)).is_some()
    }
}

impl Course {
    /// None past the last step.
    fn pools_at(&self, step: u64) -> impl Iterator<Item = usize> {
        let batch = (step < self.hand.steps).then(|| self.hand.batch(step).0);
        batch.into_iter().flat_map(|batch| self.plan.pools_of(batch..batch + 1))
    }

    fn load(&self, pool: usize) -> Result<Pool> {
        let (stock, units) = (&self.loader.stock, self.plan.units(pool));
        let position = |row| units.rows.position(row);
        #[cfg(feature = "media")]
        if let Some(shelf) = self.loader.shelf()? {
            let table = &*stock.survey()?.table;
            let chunks =
                Chunks::in_parallel(&stock.layout, &shelf.read(table, &units.rows.reads, &stock.layout.wanted)?);
            return Ok(Pool { chunks: Arc::new(chunks.map_err(|error| locate(table, error, position))?), units });
        }
        Ok(Pool { chunks: stock.read(&units.rows.reads, position)?, units })
    }

    /// The batches of `steps`, all of which draw on just these pools.
    fn batches(&self, steps: Range<u64>, pools: Result<Vec<(usize, Pool)>>) -> Vec<Result<Batch>> {
        let make = |step| {
            let pools = pools.as_ref().map_err(Clone::clone)?;
            catch_bug(|| match &pools[..] {
                [(_, only)] => self.batch(step, pools, &only.chunks),
                _ => self.batch(
                    step,
                    pools,
                    &Chunks::join(&pools.iter().map(|(_, pool)| &*pool.chunks).collect::<Vec<_>>()),
                ),
            })
        };
        steps.map(make).collect()
    }

    fn batch(&self, step: u64, pools: &[(usize, Pool)], chunks: &Chunks) -> Result<Batch> {
        let (stock, (batch, real)) = (&self.loader.stock, self.hand.batch(step));
        let numbered = || {
            pools.iter().scan(0, |next, (index, pool)| {
                let first = std::mem::replace(next, *next + pool.chunks.len());
                Some((*index, &*pool.units, first))
            })
        };
        let mut selection = self.plan.select(batch, numbered());
        if self.loader.tail == Tail::Pad {
            selection.repeat_to(stock.order.units_in_a_batch() as usize);
            selection.real = if real { selection.real } else { 0 };
        }
        // Under a token budget, how many rows came before a batch is not known.
        let first_row = match stock.order.unit {
            Unit::Bucketed { max_tokens: Some(_), .. } => batch << u32::BITS,
            _ => batch * stock.order.batch_size,
        };
        selection.place = EpochPlace { seed: stock.order.seed, epoch: self.epoch, first_row };
        let position = |row: u64| {
            let (_, units, first) =
                numbered().take_while(|(.., first)| *first <= row).last().expect("the first pool starts at 0");
            units.rows.position(row - first)
        };
        let table = &*stock.survey()?.table;
        #[cfg(feature = "media")]
        if let Some(decoding) = &self.loader.decoding {
            selection.homes = decoding.homes_of(table, selection.picks.iter().map(|pick| position(pick.row)));
        }
        collate(&stock.layout, chunks, &selection, &|row| stock.row_index(position(row)))
            .map_err(|error| locate(table, error, position))
    }
}
