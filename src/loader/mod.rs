//! Runs sources, plans and collation ahead of the consumer. It touches no value.

mod builder;
#[cfg(feature = "media")]
mod decoding;
mod epoch;
mod pipeline;
mod rows;
#[cfg(feature = "media")]
mod shelf;
mod state;
mod stock;
mod transformed;

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

pub use builder::{LoaderBuilder, Memory};
use epoch::Log;
pub use epoch::{Epoch, Receipts, Stats};
use pipeline::Course;
use state::Place;
pub use state::State;
use stock::Stock;
pub use transformed::Transformed;

use crate::dataset::Dataset;
use crate::error::Result;
use crate::memory::Threads;
use crate::plan::{Plan, Tail};
use crate::spec::Spec;
use crate::tree::Tree;
use crate::warning::{Warning, WarningKind, Warnings};

/// Gives a dataset as batches, epoch after epoch. Clones share their data and their place.
///
/// The batches are a pure function of the data, the options, the seed and the epoch.
///
/// ```
/// let data = sheaf::Dataset::open("data/reviews.parquet")?;
/// let loader = sheaf::Loader::builder(&data).batch_size(64).shuffle(7).build()?;
/// for batch in loader.epoch(0)? {
///     let batch = batch?;
///     assert_eq!(batch.tensor::<bool>("input_ids_mask")?.shape()[0], batch.num_rows());
/// }
/// assert_eq!(loader.stats().rows, data.len()?);
/// # Ok::<(), sheaf::Error>(())
/// ```
#[derive(Clone)]
pub struct Loader(Arc<Shared>);

struct Shared {
    stock: Stock,
    tail: Tail,
    /// The rank and the world size.
    ranks: (u64, u64),
    threads: Arc<Threads>,
    /// Streamed pools load on threads of their own, so that no batch queues behind a whole pool.
    readers: Threads,
    #[cfg(feature = "media")]
    decoding: Option<decoding::Decoding>,
    progress: Mutex<Progress>,
    warnings: Warnings,
}

impl Shared {
    /// The threads that make batches, and whether each batch is long work whatever its size.
    fn collators(&self) -> (&Threads, bool) {
        #[cfg(feature = "media")]
        if let Some(decoding) = &self.decoding {
            return (decoding.waiters.as_ref().unwrap_or(&self.threads), true);
        }
        (&self.threads, false)
    }

    /// The shelf, if pools are read through it.
    #[cfg(feature = "media")]
    fn shelf(&self) -> Result<Option<&shelf::Shelf>> {
        let survey = self.stock.survey()?;
        Ok(self.decoding.as_ref().and_then(|decoding| decoding.shelf(survey, self.ranks.1)))
    }
}

#[derive(Clone, Default)]
struct Progress {
    /// Where the next epoch starts.
    coming: Place,
    latest: Option<Arc<Mutex<Log>>>,
    /// Whether the latest epoch, rather than a later choice of place, is where the loader stands.
    within_latest: bool,
    seconds_preparing: f64,
    /// The last plan made, by its epoch and its first world size.
    plan: Option<((u64, u64), Arc<Plan>)>,
}

/// These locks guard plain numbers for an instant, and no thread of a pool takes them.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Loader {
    /// Starts a loader over `data`.
    pub fn builder(data: &Dataset) -> LoaderBuilder {
        LoaderBuilder::new(data)
    }

    /// The shape and dtype of each array of a batch, without the axis of rows.
    pub fn spec(&self) -> Tree<Spec> {
        let outputs = self.0.stock.layout.outputs.iter();
        Tree::nested(outputs.map(|output| (&output.path[..], Spec::ragged(output.shape.clone(), output.content))))
    }

    /// Does now what the coming epoch must do before its first batch: plans it, and decodes data that fits in memory.
    pub fn prepare(&self) -> Result<()> {
        let (start, place) = (Instant::now(), lock(&self.0.progress).coming.clone());
        self.0.threads.run(|| self.0.stock.held())?;
        self.course(place)?;
        #[cfg(feature = "media")]
        if let Some(decoding) = &self.0.decoding {
            decoding.make_room(self.0.stock.survey()?, self.0.stock.memory);
        }
        lock(&self.0.progress).seconds_preparing += start.elapsed().as_secs_f64();
        Ok(())
    }

    /// Runs the next epoch, or what remains of a loaded state's.
    pub fn iter(&self) -> Result<Epoch> {
        self.prepare()?;
        let Progress { coming, seconds_preparing, .. } = lock(&self.0.progress).clone();
        let (course, before, steps) = self.course(coming)?;
        let stats = Stats {
            series_left_out: course.plan.series_left_out,
            seconds_waiting: seconds_preparing,
            ..Stats::default()
        };
        let coming = Place::start_of(before.epoch.wrapping_add(1));
        let log = Log {
            before,
            world: self.0.ranks.1,
            steps,
            most_steps: course.hand.most_steps,
            stats,
            tally: Default::default(),
        };
        let log = Arc::new(Mutex::new(log));
        *lock(&self.0.progress) =
            Progress { coming, latest: Some(log.clone()), within_latest: true, ..Progress::default() };
        Ok(Epoch::new(course, steps, log))
    }

    /// Runs epoch `number`, and makes the one after it the next.
    pub fn epoch(&self, number: u64) -> Result<Epoch> {
        self.set_epoch(number);
        self.iter()
    }

    /// Chooses the next epoch. A loaded state's own epoch keeps its place.
    pub fn set_epoch(&self, number: u64) {
        let mut progress = lock(&self.0.progress);
        progress.within_latest = false;
        if progress.coming.epoch != number {
            progress.coming = Place::start_of(number);
        }
    }

    /// The number of batches that this rank gets in the coming epoch.
    pub fn len(&self) -> Result<u64> {
        let place = lock(&self.0.progress).coming.clone();
        let (course, _, steps) = self.course(place)?;
        Ok(course.hand.steps.saturating_sub(steps))
    }

    /// Whether this rank gets no batch in the coming epoch.
    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.len()? == 0)
    }

    /// What it has given in the latest epoch.
    pub fn stats(&self) -> Stats {
        lock(&self.0.progress).latest.as_ref().map(|log| lock(log).stats).unwrap_or_default()
    }

    /// The warnings that it and its dataset have given, and that no earlier call has taken.
    pub fn take_warnings(&self) -> Vec<Warning> {
        self.0.warnings.take()
    }

    /// Its place after the batches handed over. It is the same on every rank that has taken as many.
    pub fn state_dict(&self) -> Result<State> {
        let within = match &*lock(&self.0.progress) {
            Progress { latest: Some(log), within_latest: true, .. } => Some(lock(log).place()),
            _ => None,
        };
        within.map_or_else(|| self.coming_state(), |place| self.0.threads.run(|| State::new(place, &self.0.stock)))
    }

    /// The place at which the next epoch starts. A loader that loads it goes on as this one would.
    pub fn coming_state(&self) -> Result<State> {
        let place = lock(&self.0.progress).coming.clone();
        self.0.threads.run(|| State::new(place, &self.0.stock))
    }

    /// Makes the next epoch go on from `state`, under this loader's world size.
    pub fn load_state_dict(&self, state: &State) -> Result<()> {
        let place = self.0.threads.run(|| state.place(&self.0.stock))?;
        let mut progress = lock(&self.0.progress);
        (progress.coming, progress.within_latest) = (place, false);
        Ok(())
    }

    /// This rank's course from `place`, the stretches before its own, and the steps taken in its own.
    fn course(&self, mut place: Place) -> Result<(Course, Place, u64)> {
        let Shared { stock, tail, ranks, threads, progress, .. } = &*self.0;
        let key = (place.epoch, place.history.first().map_or(ranks.1, |(world, _)| *world));
        let known = lock(progress).plan.clone().filter(|(made_for, _)| *made_for == key);
        let plan = match known {
            Some((_, plan)) => plan,
            None => threads.run(|| Ok(Arc::new(Plan::new(&stock.order, stock.extent()?, key.0, key.1))))?,
        };
        lock(progress).plan = Some((key, plan.clone()));
        stock.layout.check_rows(stock.order.units_in_a_batch().min(plan.total_units()))?;
        let steps = place.history.pop_if(|(world, _)| *world == ranks.1).map_or(0, |(_, steps)| steps);
        let hand = plan.deal(&place.history, *ranks, *tail);
        if hand.most_steps == 0 && plan.total_units() > 0 && place.history.is_empty() {
            self.warn_of_empty_epochs();
        }
        Ok((Course { loader: self.0.clone(), epoch: place.epoch, plan, hand }, place, steps))
    }

    fn warn_of_empty_epochs(&self) {
        let whom = if self.0.ranks.1 > 1 { " for each rank" } else { "" };
        let cause =
            format!("an epoch has no batch: the data does not fill one{whom}, and tail='drop' leaves out the rest");
        self.0.warnings.give(Warning::new(WarningKind::Options, cause, "give a smaller batch_size, or tail='pad'"));
    }
}

impl fmt::Debug for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loader")
            .field("data", &self.0.stock.data)
            .field("order", &self.0.stock.order)
            .finish_non_exhaustive()
    }
}
