//! One epoch's batches, and the count of those handed over.

use std::fmt;
use std::iter::FusedIterator;
use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::lock;
use super::pipeline::{Course, Pipeline};
use super::state::Place;
use crate::collate::{Batch, Tally};
use crate::error::Result;

/// What a loader has given in its latest epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Stats {
    /// The rows of its batches, without those that fill one up.
    pub rows: u64,
    /// The batches.
    pub batches: u64,
    /// The share of all lists' positions that is padding.
    pub padding: f64,
    /// The rows that lost values to a cut.
    pub rows_cut: u64,
    /// The series that are too short for a window, among those of all ranks.
    pub series_left_out: u64,
    /// How long the consumer has waited for data.
    pub seconds_waiting: f64,
}

/// How far an epoch has come. The loader reads it for its state and its statistics.
pub(super) struct Log {
    /// The stretches before this one, which had other world sizes.
    pub before: Place,
    pub world: u64,
    pub steps: u64,
    /// The steps after which the epoch is over on every rank.
    pub most_steps: u64,
    pub stats: Stats,
    pub tally: Tally,
}

impl Log {
    pub fn place(&self) -> Place {
        if self.steps >= self.most_steps {
            return Place::start_of(self.before.epoch.wrapping_add(1));
        }
        let stretch = (self.steps > 0).then_some((self.world, self.steps));
        Place { epoch: self.before.epoch, history: self.before.history.iter().copied().chain(stretch).collect() }
    }

    fn count(&mut self, step: u64, batch: &Tally) {
        self.steps = step + 1;
        self.tally.positions += batch.positions;
        self.tally.filled += batch.filled;
        self.stats.batches += 1;
        self.stats.rows += batch.rows;
        self.stats.rows_cut += batch.cut;
        self.stats.padding = (self.tally.positions - self.tally.filled) as f64 / self.tally.positions.max(1) as f64;
    }
}

/// The batches of one epoch on one rank, made ahead on the loader's threads.
///
/// A batch that fails is an error in its own place, so the epoch never ends early.
///
/// ```
/// # let data = sheaf::Dataset::open("data/reviews.parquet")?;
/// let mut epoch = sheaf::Loader::builder(&data).batch_size(400).build()?.epoch(0)?;
/// assert_eq!(epoch.len(), 3);
/// assert_eq!(epoch.nth(2).unwrap()?.num_rows(), 200);
/// # Ok::<(), sheaf::Error>(())
/// ```
pub struct Epoch {
    course: Arc<Course>,
    step: u64,
    log: Arc<Mutex<Log>>,
    /// With the process that started it. In a forked child its threads are gone, so it is left alone.
    pipeline: (u32, ManuallyDrop<Pipeline>),
}

impl Epoch {
    pub(super) fn new(course: Course, step: u64, log: Arc<Mutex<Log>>) -> Self {
        let course = Arc::new(course);
        Self { pipeline: started(&course, step), course, step, log }
    }

    /// Waits at most `timeout`, and says whether `next` would now return at once.
    pub fn wait(&mut self, timeout: Duration) -> Result<bool> {
        if self.len() == 0 || self.pipeline.1.has_ready() {
            return Ok(true);
        }
        if self.pipeline.0 != std::process::id() {
            self.pipeline = started(&self.course, self.step);
        }
        let start = Instant::now();
        let ready = self.pipeline.1.wait(timeout);
        lock(&self.log).stats.seconds_waiting += start.elapsed().as_secs_f64();
        ready
    }
}

fn started(course: &Arc<Course>, step: u64) -> (u32, ManuallyDrop<Pipeline>) {
    (std::process::id(), ManuallyDrop::new(Pipeline::new(course.clone(), step)))
}

impl Iterator for Epoch {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.len() == 0 {
            // A rank with one batch fewer than the others has finished the epoch too.
            let mut log = lock(&self.log);
            log.steps = log.most_steps;
            return None;
        }
        loop {
            match self.wait(Duration::from_secs(60)) {
                Ok(false) => {}
                Ok(true) => break,
                Err(error) => return Some(Err(error)),
            }
        }
        let batch = self.pipeline.1.take()?;
        if let Ok(batch) = &batch {
            lock(&self.log).count(self.step, &batch.tally);
        }
        self.step += 1;
        Some(batch)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let left = self.course.hand.steps.saturating_sub(self.step) as usize;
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
        if self.pipeline.0 == std::process::id() {
            // SAFETY: the pipeline is not used again.
            unsafe { ManuallyDrop::drop(&mut self.pipeline.1) }
        }
    }
}
