//! An epoch whose batches go through a transform, on the consumer's thread or on prefetching workers.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::iter::FusedIterator;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::Epoch;
use super::epoch::Deliveries;
use super::options::MAX_THREADS;
use super::transform::{BatchKey, Function, Task, Transform};
use crate::collate::Batch;
use crate::error::{Error, Result, bail};
use crate::memory::lock;

const PREFETCH_PER_WORKER: usize = 2;
/// How long a worker that waits for data takes to notice that its epoch was dropped.
const POLL: Duration = Duration::from_millis(50);

impl Epoch {
    /// Runs `transform` on each batch, on `workers` threads ahead of the consumer. With 0 it runs on the consumer's
    /// thread.
    ///
    /// The order is preserved. An error is yielded at its batch's position, and a panic is resumed there.
    pub fn apply<T: Transform>(self, workers: usize, transform: T) -> Result<Transformed<T::Output>> {
        let mut transformed = self.apply_on_lent_threads(workers, transform)?;
        transformed.unstarted_threads = workers;
        Ok(transformed)
    }

    /// As [`Self::apply`], for a function of each batch and its [`BatchKey::seed`].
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
        self.apply(workers, Function(function))
    }

    /// As [`Self::apply`], but the caller creates the threads, each of which runs a [`Transformed::worker`].
    ///
    /// Python must create its own, since they have its thread-local state and must exit before the interpreter does.
    #[doc(hidden)]
    pub fn apply_on_lent_threads<T: Transform>(self, workers: usize, transform: T) -> Result<Transformed<T::Output>> {
        if workers > MAX_THREADS {
            bail!(Value, "workers must be from 0 to {MAX_THREADS}, and is {workers}");
        }
        let deliveries = self.deliveries();
        let total = self.len();
        let lookahead = transform.lookahead();
        let transform = Arc::new(transform);
        let begin = Box::new(move |batch, key| transform.clone().begin(batch, key));
        let shared = Shared {
            feed: Mutex::new(Feed { epoch: self, begin, lookahead, begun: VecDeque::new() }),
            queue: Mutex::new(Queue { claimed: 0, allowed: 0, done: BTreeMap::new(), failure: None, is_closed: false }),
            changed: Condvar::new(),
            total,
        };
        Ok(Transformed {
            shared: Arc::new(shared),
            deliveries,
            workers,
            unstarted_threads: 0,
            yielded: 0,
            process: None,
        })
    }
}

/// The iterator that [`Epoch::apply`] returns. The loader's state counts only the results taken from it.
pub struct Transformed<T> {
    shared: Arc<Shared<T>>,
    deliveries: Deliveries,
    workers: usize,
    unstarted_threads: usize,
    yielded: usize,
    /// The process that the workers run in, once they have started.
    process: Option<u32>,
}

struct Shared<T> {
    /// A worker holds this lock while it claims the next index and takes that batch.
    feed: Mutex<Feed<T>>,
    queue: Mutex<Queue<T>>,
    changed: Condvar,
    total: usize,
}

/// The epoch's batches as tasks, in order.
struct Feed<T> {
    epoch: Epoch,
    begin: Box<dyn Fn(Batch, BatchKey) -> Task<T> + Send>,
    lookahead: usize,
    begun: VecDeque<Result<Task<T>>>,
}

struct Queue<T> {
    /// How many batches workers have claimed, and how many they may claim.
    claimed: usize,
    allowed: usize,
    done: BTreeMap<usize, Outcome<T>>,
    /// Why the loader could not go on, such as a thread that failed to start. The consumer takes it.
    failure: Option<Error>,
    is_closed: bool,
}

/// A task's result or panic, and the time that it took.
struct Outcome<T>(std::thread::Result<Result<T>>, Duration);

impl<T> Outcome<T> {
    fn of(task: Result<Task<T>>) -> Self {
        let start = Instant::now();
        Self(catch_unwind(AssertUnwindSafe(|| task?())), start.elapsed())
    }
}

impl<T> Feed<T> {
    /// Returns whether the next task is ready within `timeout`. An error belongs to no batch, and uses none up.
    fn wait(&mut self, timeout: Duration) -> Result<bool> {
        while self.begun.len() <= self.lookahead && self.epoch.len() > 0 {
            if !self.epoch.wait_ahead(timeout)? {
                return Ok(false);
            }
            let key = self.epoch.batch_key();
            let batch = self.epoch.take_ahead().expect("it is ready");
            self.begun.push_back(batch.map(|batch| (self.begin)(batch, key)));
        }
        Ok(true)
    }

    fn take(&mut self) -> Result<Task<T>> {
        self.begun.pop_front().expect("it was waited for")
    }
}

impl<T> Shared<T> {
    /// The next index with its task, once the prefetch limit allows it. None when there is nothing more to do.
    fn claim(&self) -> Option<(usize, Result<Task<T>>)> {
        let mut feed = lock(&self.feed);
        let is_over = |queue: &Queue<T>| queue.is_closed || queue.claimed == self.total;
        let queue =
            self.changed.wait_while(lock(&self.queue), |queue| !is_over(queue) && queue.claimed >= queue.allowed);
        let mut queue = queue.unwrap_or_else(PoisonError::into_inner);
        if is_over(&queue) {
            return None;
        }
        let index = queue.claimed;
        queue.claimed += 1;
        drop(queue);
        while !lock(&self.queue).is_closed {
            match feed.wait(POLL) {
                Ok(true) => return Some((index, feed.take())),
                Ok(false) => {}
                Err(error) => {
                    lock(&self.queue).failure = Some(error);
                    self.changed.notify_all();
                    std::thread::sleep(POLL);
                }
            }
        }
        None
    }

    fn work(&self) {
        while let Some((index, task)) = self.claim() {
            let outcome = Outcome::of(task);
            lock(&self.queue).done.insert(index, outcome);
            self.changed.notify_all();
        }
    }
}

impl<T: Send + 'static> Transformed<T> {
    /// The function that a caller's thread runs. It returns when the epoch has no work left, or is closed or dropped.
    #[doc(hidden)]
    pub fn worker(&mut self) -> impl FnOnce() + Send + 'static + use<T> {
        self.process.get_or_insert_with(std::process::id);
        let shared = self.shared.clone();
        move || shared.work()
    }

    /// Waits at most `timeout`, and returns whether the next batch or its result is ready.
    pub fn wait(&mut self, timeout: Duration) -> Result<bool> {
        let start = Instant::now();
        let is_ready = match self.workers {
            _ if self.len() == 0 => true,
            0 => lock(&self.shared.feed).wait(timeout)?,
            _ => self.wait_for_workers(timeout)?,
        };
        self.deliveries.add_time(start.elapsed(), Duration::ZERO);
        Ok(is_ready)
    }

    fn wait_for_workers(&mut self, timeout: Duration) -> Result<bool> {
        if self.process.is_some_and(|process| process != std::process::id()) {
            bail!(Value, "this epoch's workers did not survive a fork: start the epoch again");
        }
        while self.unstarted_threads > 0 {
            std::thread::Builder::new().name("sheaf-transform".into()).stack_size(8 << 20).spawn(self.worker())?;
            self.unstarted_threads -= 1;
        }
        self.allow_more();
        let is_awaited = |queue: &mut Queue<T>| {
            !queue.is_closed && queue.failure.is_none() && !queue.done.contains_key(&self.yielded)
        };
        let waited = self.shared.changed.wait_timeout_while(lock(&self.shared.queue), timeout, is_awaited);
        let (mut queue, _) = waited.unwrap_or_else(PoisonError::into_inner);
        if queue.is_closed {
            bail!(Value, "this epoch's workers have been stopped");
        }
        queue.failure.take().map_or_else(|| Ok(queue.done.contains_key(&self.yielded)), Err)
    }

    fn allow_more(&self) {
        let allowed = self.yielded + PREFETCH_PER_WORKER * self.workers;
        if std::mem::replace(&mut lock(&self.shared.queue).allowed, allowed) < allowed {
            self.shared.changed.notify_all();
        }
    }

    fn take_next(&mut self) -> Result<T> {
        while !self.wait(Duration::from_secs(60))? {}
        let index = self.yielded;
        self.yielded += 1;
        self.deliveries.mark_delivered();
        let Outcome(result, took) = if self.workers == 0 {
            let task = lock(&self.shared.feed).take();
            Outcome::of(task)
        } else {
            self.allow_more();
            lock(&self.shared.queue).done.remove(&index).expect("it was waited for")
        };
        self.deliveries.add_time(Duration::ZERO, took);
        result.unwrap_or_else(|panic| resume_unwind(panic))
    }
}

impl<T> Transformed<T> {
    /// Lets the workers exit after the batches that they have started. Dropping the iterator does this too.
    #[doc(hidden)]
    pub fn close(&self) {
        // In a forked child, a worker that no longer exists may hold the lock.
        if self.process == Some(std::process::id()) {
            lock(&self.shared.queue).is_closed = true;
            self.shared.changed.notify_all();
        }
    }
}

impl<T: Send + 'static> Iterator for Transformed<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.len() == 0 {
            self.deliveries.finish();
            return None;
        }
        Some(self.take_next())
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let left = self.shared.total - self.yielded;
        (left, Some(left))
    }
}

impl<T: Send + 'static> ExactSizeIterator for Transformed<T> {}

impl<T: Send + 'static> FusedIterator for Transformed<T> {}

impl<T> Drop for Transformed<T> {
    fn drop(&mut self) {
        self.close();
    }
}

impl<T> fmt::Debug for Transformed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transformed").field("batches_left", &(self.shared.total - self.yielded)).finish_non_exhaustive()
    }
}
