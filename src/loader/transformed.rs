//! An epoch whose batches go through a function on threads of their own, in order.

use std::collections::VecDeque;
use std::fmt;
use std::iter::FusedIterator;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::options::MAX_THREADS;
use super::{Epoch, Receipts, lock};
use crate::collate::Batch;
use crate::error::{Result, bail, error};
use crate::memory::Threads;

const AHEAD_FOR_A_WORKER: usize = 2;

/// What the function gave or how it panicked, and the time that it took.
type TransformOutcome<T> = Result<(std::thread::Result<T>, Duration)>;

/// What [`Epoch::transform`] gives. The loader's state counts only the results that have been taken from it.
pub struct Transformed<T> {
    queue: Arc<WorkQueue<T>>,
    receipts: Receipts,
    workers: Threads,
    most_ahead: usize,
    ahead: VecDeque<Receiver<TransformOutcome<T>>>,
    unasked: usize,
    process: u32,
}

/// What the workers share.
struct WorkQueue<T> {
    epoch: Mutex<Epoch>,
    unserved: Mutex<VecDeque<Sender<TransformOutcome<T>>>>,
    function: Box<dyn Fn(Batch, u64) -> T + Send + Sync>,
}

impl Epoch {
    /// Runs `function` on each batch and its [`Self::batch_seed`], on `workers` threads ahead of the consumer.
    ///
    /// The order is kept, and a panic goes on in its batch's place.
    ///
    /// ```
    /// # let data = sheaf::Dataset::open("data/reviews.parquet")?;
    /// let loader = sheaf::Loader::builder(&data).batch_size(400).build()?;
    /// let mut rows = loader.iter()?.transform(2, |batch, _seed| batch.num_rows())?;
    /// assert_eq!((rows.next().transpose()?, loader.stats().batches), (Some(400), 1));
    /// assert_eq!(rows.collect::<sheaf::Result<Vec<_>>>()?, [400, 200]);
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn transform<T: Send + 'static>(
        self,
        workers: usize,
        function: impl Fn(Batch, u64) -> T + Send + Sync + 'static,
    ) -> Result<Transformed<T>> {
        if !(1..=MAX_THREADS).contains(&workers) {
            bail!(Value, "workers must be from 1 to {MAX_THREADS}, and is {workers}");
        }
        Ok(Transformed {
            receipts: self.receipts(),
            workers: Threads::new(Some(workers)),
            most_ahead: AHEAD_FOR_A_WORKER * workers,
            ahead: VecDeque::new(),
            unasked: self.len(),
            process: std::process::id(),
            queue: Arc::new(WorkQueue {
                epoch: Mutex::new(self),
                unserved: Mutex::default(),
                function: Box::new(function),
            }),
        })
    }
}

impl<T> WorkQueue<T> {
    fn serve_next(&self) {
        // Workers start in any order, so each takes the next batch and the next place together.
        let mut epoch = lock(&self.epoch);
        let Some(place) = lock(&self.unserved).pop_front() else { return };
        let taken = take_next(&mut epoch);
        drop(epoch);
        let start = Instant::now();
        let result = taken.map(|(batch, seed)| catch_unwind(AssertUnwindSafe(|| (self.function)(batch, seed))));
        // Nobody listens once the epoch is abandoned.
        let _ = place.send(result.map(|result| (result, start.elapsed())));
    }
}

fn take_next(epoch: &mut Epoch) -> Result<(Batch, u64)> {
    while !epoch.wait_ahead(Duration::from_secs(60))? {}
    let seed = epoch.batch_seed();
    Ok((epoch.take_ahead().expect("there is a place for each batch")?, seed))
}

impl<T: Send + 'static> Transformed<T> {
    fn ask_ahead(&mut self) -> Result<()> {
        while self.unasked > 0 && self.ahead.len() < self.most_ahead {
            let (workers, queue, (sender, receiver)) = (self.workers.pool()?, self.queue.clone(), channel());
            lock(&queue.unserved).push_back(sender);
            workers.spawn(move || queue.serve_next());
            self.ahead.push_back(receiver);
            self.unasked -= 1;
        }
        Ok(())
    }

    fn oldest(&mut self) -> Result<T> {
        if self.process != std::process::id() {
            return Err(error!(Value, "this epoch's workers did not survive a fork: start the epoch again"));
        }
        self.ask_ahead()?;
        let start = Instant::now();
        let outcome = self.ahead.pop_front().and_then(|oldest| oldest.recv().ok()).expect("a worker always answers");
        self.receipts.hand_over();
        self.ask_ahead()?;
        let (result, took) = outcome?;
        self.receipts.add_time(start.elapsed(), took);
        Ok(result.unwrap_or_else(|panic| resume_unwind(panic)))
    }
}

impl<T: Send + 'static> Iterator for Transformed<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.len() == 0 {
            self.receipts.finish();
            return None;
        }
        Some(self.oldest())
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let left = self.unasked + self.ahead.len();
        (left, Some(left))
    }
}

impl<T: Send + 'static> ExactSizeIterator for Transformed<T> {}

impl<T: Send + 'static> FusedIterator for Transformed<T> {}

impl<T> Drop for Transformed<T> {
    fn drop(&mut self) {
        if self.process == std::process::id() {
            lock(&self.queue.unserved).clear();
        }
    }
}

impl<T> fmt::Debug for Transformed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transformed").field("batches_left", &(self.unasked + self.ahead.len())).finish_non_exhaustive()
    }
}
