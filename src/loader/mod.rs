//! Schedules reading, epoch planning and collation ahead of the consumer. It never touches values itself.

mod builder;
mod data;
mod decoding;
mod epoch;
mod epoch_work;
mod options;
mod page_spill;
mod pipeline;
mod producer;
mod rank_pools;
mod rows;
mod state;
mod transform;
mod transformed;
mod transforms;

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Instant;

pub use builder::LoaderBuilder;
use data::LoaderData;
use epoch::EpochLog;
pub use epoch::{Epoch, Stats};
use epoch_work::EpochWork;
pub use options::{LoaderOptions, Memory};
pub use rows::RowReader;
use state::ResumePoint;
pub use state::State;
pub use transform::{BatchKey, Task, Transform};
pub use transformed::Transformed;
pub use transforms::{BatchSpec, MaskTokens, Negatives, Transforms};

use crate::dataset::Dataset;
use crate::error::{Result, bail};
use crate::layout::Sample;
use crate::memory::{SpareRoom, Threads, lock};
use crate::plan::{EpochPlan, RankShard, Tail, Unit};
use crate::spec::Spec;
use crate::tree::Tree;
use crate::warning::{Warning, WarningKind, Warnings};

/// Yields a dataset as batches, epoch after epoch. Clones share their data and their position.
///
/// The batches are deterministic: a pure function of the data, the options, the seed and the epoch.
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
pub struct Loader(Arc<LoaderInner>);

/// Its locks are held only briefly. A lock that a worker thread takes is never used again after a `fork`.
struct LoaderInner {
    dataset: Dataset,
    /// Replaced when a state with another order version is loaded.
    data: Mutex<Arc<LoaderData>>,
    threads: Arc<Threads>,
    /// Streamed pools load on separate threads, so that no batch queues behind a whole pool.
    readers: Threads,
    decoding: Option<decoding::Decoding>,
    progress: Mutex<LoaderProgress>,
    warnings: Warnings,
    spare_room: SpareRoom,
}

impl LoaderInner {
    /// The threads that collate batches, and whether every batch is expensive regardless of its size.
    fn collators(&self) -> (&Threads, bool) {
        if let Some(decoding) = &self.decoding {
            return (decoding.download_threads.as_ref().unwrap_or(&self.threads), true);
        }
        (&self.threads, false)
    }
}

#[derive(Clone, Default)]
struct LoaderProgress {
    /// Where the next epoch starts.
    next_start: ResumePoint,
    latest: Option<Arc<Mutex<EpochLog>>>,
    /// Whether the loader's position is within the latest epoch. False once another position has been set.
    within_latest: bool,
    seconds_preparing: f64,
    /// The cached epoch plan, keyed by its epoch and the world size that the epoch started with.
    plan: Option<((u64, u64), Arc<EpochPlan>)>,
    /// The cached shard of that epoch plan, keyed by its resume point.
    shard: Option<(ResumePoint, Arc<RankShard>)>,
}

impl Loader {
    /// Returns a builder of a loader over `data`.
    pub fn builder(data: &Dataset) -> LoaderBuilder {
        LoaderBuilder::new(data, LoaderOptions::default())
    }

    /// The shape and dtype of each array of a batch, without the batch axis.
    pub fn spec(&self) -> Tree<Spec> {
        let data = self.data();
        Tree::nested(data.transforms.spec.iter().map(|(path, spec)| (&path[..], spec.clone())))
    }

    /// The preparation of the loader's batches. With a holdout, it is fitted only on the visible time steps.
    pub fn preparation(&self) -> Result<crate::Preparation> {
        self.data().dataset.preparation()
    }

    /// Does the work that precedes the next epoch's first batch: plans the epoch, and decodes data that fits in memory.
    ///
    /// Unshuffled rows are still read lazily, and so is a small shard of a first epoch.
    pub fn prepare(&self) -> Result<()> {
        let start = Instant::now();
        let resume_point = lock(&self.0.progress).next_start.clone();
        let work = self.work(resume_point)?;
        let data = &work.data;
        if work.rank_pools.is_none() && !data.sized_table()?.streamed {
            // Sampling rows takes one thread, which leaves the others to decode.
            self.0.threads.run(|| {
                let (planned, cached_rows) = rayon::join(|| work.plan.plan_only_pool(), || data.cached_rows());
                cached_rows.and(planned)
            })?;
        }
        if !data.transforms.is_empty() {
            self.0.threads.run(|| data.transforms.prepare())?;
        }
        if let Some(decoding) = &self.0.decoding {
            decoding.set_cache_budget(data.budget.left_by(data.sized_table()?.bytes));
        }
        lock(&self.0.progress).seconds_preparing += start.elapsed().as_secs_f64();
        Ok(())
    }

    /// Runs the next epoch, or the rest of the epoch of a loaded state.
    pub fn iter(&self) -> Result<Epoch> {
        self.prepare()?;
        let LoaderProgress { next_start, seconds_preparing, .. } = lock(&self.0.progress).clone();
        let work = self.work(next_start)?;
        work.data.mark_started();
        let series_left_out = work.data.summary()?.left_out;
        let stats = Stats { series_left_out, seconds_waiting: seconds_preparing, ..Stats::default() };
        let next_start = ResumePoint::start_of(work.epoch.wrapping_add(1));
        let log = EpochLog {
            before: ResumePoint { epoch: work.epoch, history: work.shard.earlier.clone() },
            stage: work.shard.stage,
            max_steps: work.shard.max_steps,
            stats,
            counts: Default::default(),
        };
        let log = Arc::new(Mutex::new(log));
        *lock(&self.0.progress) =
            LoaderProgress { next_start, latest: Some(log.clone()), within_latest: true, ..LoaderProgress::default() };
        Ok(Epoch::new(work, log))
    }

    /// Runs epoch `number`. The next epoch is then `number + 1`.
    pub fn epoch(&self, number: u64) -> Result<Epoch> {
        self.set_epoch(number);
        self.iter()
    }

    /// Sets the next epoch. If that is the epoch of a loaded state, the position within it is preserved.
    pub fn set_epoch(&self, number: u64) {
        let mut progress = lock(&self.0.progress);
        progress.within_latest = false;
        if progress.next_start.epoch != number {
            progress.next_start = ResumePoint::start_of(number);
        }
    }

    /// Sets the next epoch to `epoch`, skipping its first `batches` on each rank. The skipped batches are not read.
    ///
    /// ```
    /// # let data = sheaf::Dataset::open("data/reviews.parquet")?;
    /// let loader = sheaf::Loader::builder(&data).batch_size(100).shuffle(7).build()?;
    /// loader.seek(2, 7);
    /// assert_eq!((loader.state_dict()?.epoch(), loader.len()?), (2, 3));
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn seek(&self, epoch: u64, batches: u64) {
        let history = Vec::from_iter((batches > 0).then(|| self.data().stage(batches)));
        self.go_to(ResumePoint { epoch, history });
    }

    /// Skips the first `batches` that the next epoch would yield, also when it resumes a loaded state.
    pub fn skip(&self, batches: u64) -> Result<()> {
        let mut resume_point = lock(&self.0.progress).next_start.clone();
        let mut stage = self.data().stage(0);
        if !resume_point.history.is_empty() {
            let shard = self.work(resume_point.clone())?.shard;
            resume_point.history = shard.earlier.clone();
            stage = shard.stage;
        }
        stage.steps = stage.steps.saturating_add(batches);
        resume_point.history.extend((stage.steps > 0).then_some(stage));
        self.go_to(resume_point);
        Ok(())
    }

    fn go_to(&self, resume_point: ResumePoint) {
        let mut progress = lock(&self.0.progress);
        progress.next_start = resume_point;
        progress.within_latest = false;
    }

    /// The number of batches that this rank gets in the next epoch.
    pub fn len(&self) -> Result<u64> {
        let resume_point = lock(&self.0.progress).next_start.clone();
        let shard = self.work(resume_point)?.shard;
        Ok(shard.steps.saturating_sub(shard.stage.steps))
    }

    /// Whether this rank gets no batch in the next epoch.
    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.len()? == 0)
    }

    /// The statistics of the latest epoch.
    pub fn stats(&self) -> Stats {
        lock(&self.0.progress).latest.as_ref().map(|log| lock(log).stats).unwrap_or_default()
    }

    /// Returns the warnings of the loader and its dataset that no earlier call has returned.
    pub fn take_warnings(&self) -> Vec<Warning> {
        self.0.warnings.take()
    }

    /// The position after the batches yielded so far. It is the same on all ranks that have taken equally many.
    pub fn state_dict(&self) -> Result<State> {
        let within = match &*lock(&self.0.progress) {
            LoaderProgress { latest: Some(log), within_latest: true, .. } => Some(lock(log).resume_point()),
            _ => None,
        };
        within.map_or_else(
            || self.coming_state(),
            |resume_point| self.0.threads.run(|| State::new(resume_point, &self.data())),
        )
    }

    /// The position at which the next epoch starts. A loader that loads this state continues as this one would.
    pub fn coming_state(&self) -> Result<State> {
        let resume_point = lock(&self.0.progress).next_start.clone();
        self.0.threads.run(|| State::new(resume_point, &self.data()))
    }

    /// Makes the next epoch resume from `state`, with this loader's world size.
    pub fn load_state_dict(&self, state: &State) -> Result<()> {
        let current = self.data();
        let (data, resume_point) = self.0.threads.run(|| state.resume(&self.0.dataset, &current))?;
        if !Arc::ptr_eq(&data, &current) {
            *lock(&self.0.data) = data;
            let mut progress = lock(&self.0.progress);
            progress.plan = None;
            progress.shard = None;
        }
        self.go_to(resume_point);
        Ok(())
    }

    fn data(&self) -> Arc<LoaderData> {
        lock(&self.0.data).clone()
    }

    /// This rank's work from `resume_point` on.
    fn work(&self, resume_point: ResumePoint) -> Result<EpochWork> {
        let LoaderInner { threads, progress, .. } = &*self.0;
        let data = self.data();
        let ranks = data.options.ranks();
        let key = (resume_point.epoch, resume_point.history.first().map_or(ranks.1, |stage| stage.world));
        let known = lock(progress).plan.clone().filter(|(made_for, _)| *made_for == key);
        let plan = match known {
            Some((_, plan)) => plan,
            None => Arc::new(threads.run(|| EpochPlan::new(&data.order, data.summary()?, key.0, key.1))?),
        };
        lock(progress).plan = Some((key, plan.clone()));
        data.layout.check_rows(data.order.units_per_batch().min(plan.total_units()))?;
        let known = lock(progress).shard.clone().filter(|(made_for, _)| *made_for == resume_point);
        let shard = match known {
            Some((_, shard)) => shard,
            None => Arc::new(threads.run(|| RankShard::new(&plan, &resume_point.history, ranks, data.tail))?),
        };
        lock(progress).shard = Some((resume_point.clone(), shard.clone()));
        let has_rows = plan.total_units() > 0
            || (matches!(data.order.unit, Unit::Classed { .. }) && !data.summary()?.lengths.is_empty());
        if data.tail == Tail::Drop && shard.max_steps == 0 && has_rows && shard.earlier.is_empty() {
            let whom = if ranks.1 > 1 { format!(" for each of {} ranks", ranks.1) } else { String::new() };
            bail!(
                Value,
                "an epoch has no batch: the data does not fill one{whom}, and tail='drop' drops the remainder; \
                 give a smaller batch_size, or tail='even'"
            );
        }
        self.warn_of_short_series(&data)?;
        let rank_pools = data.rank_pools(&plan, &shard)?;
        Ok(EpochWork { loader: self.0.clone(), data, epoch: resume_point.epoch, plan, shard, rank_pools })
    }

    /// With `sample='last'` or `'next'`, a caller expects a window from every series.
    fn warn_of_short_series(&self, data: &LoaderData) -> Result<()> {
        let anchors = data.layout.anchors().filter(|anchors| matches!(anchors.sample, Sample::Last | Sample::Next));
        if let (Some(anchors), count @ 1..) = (anchors, data.summary()?.left_out) {
            let cause = format_args!(
                "{count} series {} too short for a window, and left out",
                if count == 1 { "is" } else { "are" }
            );
            let lower = if anchors.sample == Sample::Next { "min_past" } else { "min_past, min_future or holdout" };
            self.0.warnings.emit(Warning::new(
                WarningKind::Options,
                cause,
                format_args!("lower {lower} to include shorter series"),
            ));
        }
        Ok(())
    }
}

impl fmt::Debug for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loader")
            .field("data", &self.0.dataset)
            .field("order", &self.data().order)
            .finish_non_exhaustive()
    }
}
