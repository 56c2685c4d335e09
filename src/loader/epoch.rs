//! The iterator over one epoch's batches, and the count of those that reached the consumer.

use std::collections::VecDeque;
use std::fmt;
use std::iter::FusedIterator;
use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::epoch_work::EpochWork;
use super::producer::Producer;
use super::state::ResumePoint;
use super::transform::BatchKey;
use crate::collate::{Batch, BatchCounts};
use crate::error::Result;
use crate::memory::lock;
use crate::plan::Stage;

/// Statistics of a loader's latest epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Stats {
    /// The number of rows yielded, without the repeats that pad a batch.
    pub rows: u64,
    /// The number of batches yielded.
    pub batches: u64,
    /// The fraction of all list positions that is padding.
    pub padding: f64,
    /// The number of rows that were truncated.
    pub rows_cut: u64,
    /// The number of series that are too short for a window, over all ranks.
    pub series_left_out: u64,
    /// The number of images that were null or could not be decoded, and were masked.
    pub pictures_damaged: u64,
    /// How long the consumer has waited for data.
    pub seconds_waiting: f64,
    /// The time spent decoding images, summed over threads.
    pub seconds_decoding: f64,
    /// The time spent in transforms, summed over threads.
    pub seconds_transforming: f64,
}

/// The progress of an epoch, which the loader reads for its state and its statistics.
pub(super) struct EpochLog {
    /// The stages before this one.
    pub before: ResumePoint,
    pub stage: Stage,
    /// The number of steps after which the epoch has ended on every rank.
    pub max_steps: u64,
    pub stats: Stats,
    pub counts: BatchCounts,
}

impl EpochLog {
    pub fn resume_point(&self) -> ResumePoint {
        if self.stage.steps >= self.max_steps {
            return ResumePoint::start_of(self.before.epoch.wrapping_add(1));
        }
        let stage = (self.stage.steps > 0).then_some(self.stage);
        ResumePoint { epoch: self.before.epoch, history: self.before.history.iter().copied().chain(stage).collect() }
    }

    fn count(&mut self, step: u64, batch: &BatchCounts) {
        self.stage.steps = step + 1;
        self.counts.positions += batch.positions;
        self.counts.filled += batch.filled;
        self.stats.batches += 1;
        self.stats.rows += batch.rows;
        self.stats.rows_cut += batch.truncated;
        self.stats.pictures_damaged += batch.damaged;
        self.stats.seconds_decoding += batch.decoding.as_secs_f64();
        self.stats.seconds_transforming += batch.transforming.as_secs_f64();
        self.stats.padding = (self.counts.positions - self.counts.filled) as f64 / self.counts.positions.max(1) as f64;
    }
}

/// The batches of one epoch on one rank, prefetched on the loader's threads.
///
/// A batch that fails is yielded as an error at its position, so the epoch never ends early.
///
/// ```
/// # let data = sheaf::Dataset::open("data/reviews.parquet")?;
/// let mut epoch = sheaf::Loader::builder(&data).batch_size(400).build()?.epoch(0)?;
/// assert_eq!(epoch.len(), 3);
/// assert_eq!(epoch.nth(2).unwrap()?.num_rows(), 200);
/// # Ok::<(), sheaf::Error>(())
/// ```
pub struct Epoch {
    work: Arc<EpochWork>,
    /// The step of the next batch to be taken.
    step: u64,
    deliveries: Deliveries,
    /// Never dropped in a forked child, where its threads no longer exist.
    producer: ManuallyDrop<Producer>,
    /// The process that started the producer.
    process: u32,
}

/// Counts prefetched batches only when they reach the consumer. Clones share the count.
#[derive(Clone)]
pub(super) struct Deliveries {
    log: Arc<Mutex<EpochLog>>,
    taken: Arc<Mutex<VecDeque<PendingBatch>>>,
}

/// The step of a prefetched batch, with its counts unless it failed.
type PendingBatch = (u64, Option<BatchCounts>);

impl Deliveries {
    /// Adds the oldest prefetched batch to the loader's state and statistics.
    pub fn mark_delivered(&self) {
        let oldest = lock(&self.taken).pop_front();
        if let Some((step, Some(counts))) = oldest {
            lock(&self.log).count(step, &counts);
        }
    }

    /// Adds to the times in the statistics.
    pub fn add_time(&self, waiting: Duration, transforming: Duration) {
        let stats = &mut lock(&self.log).stats;
        stats.seconds_waiting += waiting.as_secs_f64();
        stats.seconds_transforming += transforming.as_secs_f64();
    }

    /// Ends the epoch. A rank with one batch fewer than the others has finished it too.
    pub fn finish(&self) {
        let mut log = lock(&self.log);
        log.stage.steps = log.max_steps;
    }
}

impl Epoch {
    pub(super) fn new(work: EpochWork, log: Arc<Mutex<EpochLog>>) -> Self {
        let step = work.shard.stage.steps;
        let work = Arc::new(work);
        let deliveries = Deliveries { log, taken: Arc::default() };
        Self { producer: started(&work, step), process: std::process::id(), work, step, deliveries }
    }

    /// Waits at most `timeout`, and returns whether `next` would now return without blocking.
    pub fn wait(&mut self, timeout: Duration) -> Result<bool> {
        if self.len() == 0 || self.producer.has_ready() {
            return Ok(true);
        }
        let start = Instant::now();
        let ready = self.wait_ahead(timeout);
        self.deliveries.add_time(start.elapsed(), Duration::ZERO);
        ready
    }

    /// A seed for random work on the next batch, derived from the loader's seed, the epoch and the batch's position.
    pub fn batch_seed(&self) -> u64 {
        self.batch_key().seed()
    }

    pub(super) fn batch_key(&self) -> BatchKey {
        self.work.batch_key(self.step)
    }

    /// As [`Self::wait`], for a caller that prefetches for the consumer. Its waiting time is not counted.
    pub(super) fn wait_ahead(&mut self, timeout: Duration) -> Result<bool> {
        if self.len() == 0 || self.producer.has_ready() {
            return Ok(true);
        }
        if self.process != std::process::id() {
            self.producer = started(&self.work, self.step);
            self.process = std::process::id();
        }
        self.producer.wait(timeout)
    }

    /// Takes the batch that was waited for. It is not counted until [`Deliveries::mark_delivered`].
    pub(super) fn take_ahead(&mut self) -> Option<Result<Batch>> {
        let batch = self.producer.take()?;
        lock(&self.deliveries.taken).push_back((self.step, batch.as_ref().ok().map(|batch| batch.counts)));
        self.step += 1;
        Some(batch)
    }

    /// The counter for the batches of [`Self::take_ahead`].
    pub(super) fn deliveries(&self) -> Deliveries {
        self.deliveries.clone()
    }
}

fn started(work: &Arc<EpochWork>, step: u64) -> ManuallyDrop<Producer> {
    ManuallyDrop::new(Producer::new(work.clone(), step))
}

impl Iterator for Epoch {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.len() == 0 {
            self.deliveries.finish();
            return None;
        }
        loop {
            match self.wait(Duration::from_secs(60)) {
                Ok(false) => {}
                Ok(true) => break,
                Err(error) => return Some(Err(error)),
            }
        }
        let batch = self.producer.take()?;
        if let Ok(batch) = &batch {
            lock(&self.deliveries.log).count(self.step, &batch.counts);
        }
        self.step += 1;
        Some(batch)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let left = self.work.shard.steps.saturating_sub(self.step) as usize;
        (left, Some(left))
    }
}

impl ExactSizeIterator for Epoch {}

impl FusedIterator for Epoch {}

impl fmt::Debug for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Epoch").field("batches_left", &self.len()).finish_non_exhaustive()
    }
}

impl Drop for Epoch {
    fn drop(&mut self) {
        if self.process == std::process::id() {
            // SAFETY: the producer is not used again.
            unsafe { ManuallyDrop::drop(&mut self.producer) }
        }
    }
}
