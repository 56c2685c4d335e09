//! The public handle to a replay buffer: its options, and adding steps.

use std::fmt;
use std::sync::{Arc, Mutex};

use super::record::{Record, RecordField};
use super::ring::{self, Ring};
use crate::buffer::fork::ForkGuard;
use crate::column::ColumnPath;
use crate::error::{Result, bail, error};
use crate::spec::Spec;
use crate::tensor::{DType, Selector, Tensor};
use crate::tree::Tree;

/// The latest `capacity` steps of one or more environments. Clones share one ring buffer, for use on other threads.
///
/// ```
/// use sheaf::{DType, NStep, ReplayBuffer, Spec, Tensor, tree::Tree};
///
/// let specs = [("reward", DType::Float32), ("done", DType::Bool)];
/// let specs = Tree::dict(specs.map(|(name, dtype)| (name, Tree::Leaf(Spec::new([], dtype)))));
/// let replay = ReplayBuffer::builder(specs, 1000).episode_end(["done"]).alpha(0.6).build()?;
/// let step = [("reward", Tensor::new([], &[1.0])?), ("done", Tensor::new([], &[false])?)];
/// replay.add(&Tree::dict(step.map(|(name, value)| (name, Tree::Leaf(value)))), None)?;
///
/// let drawn = replay.sampler().n_step(NStep::new(3, 0.5)).build()?.sample(2, 0.4)?;
/// assert_eq!(drawn.batch().get("discount"), Some(&Tree::Leaf(Tensor::new([2], &[0.5f32, 0.5])?)));
/// replay.update_priorities(drawn.index.values()?, &[0.1, 0.2])?;
/// # Ok::<(), sheaf::Error>(())
/// ```
#[derive(Clone)]
pub struct ReplayBuffer(pub(super) Arc<SharedRing>);

/// The state that all clones of a [`ReplayBuffer`] share.
pub(super) struct SharedRing {
    pub record: Record,
    pub capacity: usize,
    pub envs: Option<usize>,
    /// The fields that end an episode.
    pub ends: Vec<usize>,
    pub alpha: Option<f64>,
    pub note: String,
    ring: Mutex<Ring>,
}

/// The options of a [`ReplayBuffer`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ReplayBuilder {
    specs: Tree<Spec>,
    capacity: usize,
    envs: Option<usize>,
    episode_end: Option<Vec<ColumnPath>>,
    next_of: Vec<(ColumnPath, ColumnPath)>,
    alpha: Option<f64>,
    seed: u64,
    note: String,
}

impl ReplayBuilder {
    /// Each step has a leading axis of this many environments, and each environment has its own history.
    pub fn envs(self, envs: usize) -> Self {
        Self { envs: Some(envs), ..self }
    }

    /// The bool columns that end an episode. By default they are those named `done`, `terminated`, `truncated` and the like.
    pub fn episode_end(mut self, paths: impl IntoIterator<Item = impl Into<ColumnPath>>) -> Self {
        self.episode_end.get_or_insert_default().extend(paths.into_iter().map(Into::into));
        self
    }

    /// Declares that the column `next` equals `source` one step later, so it is only stored where no step follows.
    ///
    /// Steps are added and sampled with both columns.
    /// A window over `next` is the window over `source` one step later, and
    /// [`NStep`](crate::NStep) takes `next` from the final step. An episode ends where the following step differs.
    pub fn next_of(mut self, next: impl Into<ColumnPath>, source: impl Into<ColumnPath>) -> Self {
        self.next_of.push((next.into(), source.into()));
        self
    }

    /// Samples steps in proportion to `(priority + 1e-8).powf(alpha)`, instead of uniformly.
    pub fn alpha(self, alpha: f64) -> Self {
        Self { alpha: Some(alpha), ..self }
    }

    /// The seed for sampling, 0 by default.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Any text, to be saved and loaded with the buffer.
    #[doc(hidden)]
    pub fn note(self, note: impl Into<String>) -> Self {
        Self { note: note.into(), ..self }
    }

    /// Validates the options and reserves the memory, which is only committed as it is written.
    pub fn build(self) -> Result<ReplayBuffer> {
        let Self { specs, capacity, envs, episode_end, next_of, alpha, seed, note } = self;
        if capacity == 0 {
            bail!(Value, "expected a capacity of at least 1, found 0");
        }
        if let Some(envs) = envs.filter(|envs| !(1..=capacity).contains(envs)) {
            bail!(Value, "expected envs from 1 to the capacity of {capacity}, found {envs}");
        }
        if let Some(alpha) = alpha.filter(|&alpha| !(alpha >= 0.0 && ring::mass(1.0, alpha) <= ring::MAX_MASS)) {
            bail!(Value, "expected an alpha of at least 0, such as 0.6, found {alpha}");
        }
        let record = Record::new(specs, &next_of)?;
        let ends = match episode_end {
            Some(paths) => {
                paths.iter().map(|path| record.find(path, "episode_end")).collect::<Result<Vec<_>>>()?.concat()
            }
            None => (0..record.fields.len()).filter(|&at| record.fields[at].is_named_as_end()).collect(),
        };
        let is_flag = |end: &&RecordField| (end.dtype == DType::Bool && end.width == 1) || end.is_named_as_end();
        if let Some(end) = ends.iter().map(|&end| &record.fields[end]).find(|end| !is_flag(end)) {
            return Err(end.annotate(error!(Type, "episode_end needs one bool per step, found {}", end.spec)));
        }
        let ring = Mutex::new(Ring::new(&record, capacity, envs.unwrap_or(1), alpha, seed)?);
        Ok(ReplayBuffer(Arc::new(SharedRing { record, capacity, envs, ends, alpha, note, ring })))
    }
}

impl ReplayBuffer {
    /// A buffer of `capacity` steps in total. The specs describe one step of one environment.
    pub fn builder(specs: Tree<Spec>, capacity: usize) -> ReplayBuilder {
        ReplayBuilder {
            specs,
            capacity,
            envs: None,
            episode_end: None,
            next_of: Vec::new(),
            alpha: None,
            seed: 0,
            note: String::new(),
        }
    }

    pub(super) fn with_ring<T>(&self, work: impl FnOnce(&mut Ring) -> T) -> T {
        let _no_fork = ForkGuard::enter();
        work(&mut self.0.ring.lock().expect("nothing panics under this lock"))
    }

    /// The specs of one step of one environment.
    pub fn specs(&self) -> &Tree<Spec> {
        &self.0.record.specs
    }

    /// The maximum number of steps.
    pub fn capacity(&self) -> usize {
        self.0.capacity
    }

    /// The text that was passed to [`ReplayBuilder::note`].
    #[doc(hidden)]
    pub fn note(&self) -> &str {
        &self.0.note
    }

    /// The number of steps that are stored now.
    pub fn len(&self) -> usize {
        self.with_ring(|ring| ring.history.len())
    }

    /// Whether no step has been added.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Casts a step to the specs, validates it and appends it. An error leaves the buffer unchanged.
    ///
    /// With [`ReplayBuilder::envs`], the environments where `mask` is false are neither checked nor added.
    pub fn add(&self, step: &Tree<Tensor>, mask: Option<&Tensor>) -> Result<()> {
        self.add_leaves(&self.0.record.leaves_of(step)?, mask)
    }

    /// As [`Self::add`], with the step's leaves in the order of the specs' leaves, which avoids walking a tree.
    #[doc(hidden)]
    pub fn add_leaves(&self, leaves: &[Tensor], mask: Option<&Tensor>) -> Result<()> {
        self.append(leaves, self.0.envs.as_slice(), mask)
    }

    /// Adds many steps atomically. The first axis of `steps` and `mask` is time, and the second is the environment.
    pub fn extend(&self, steps: &Tree<Tensor>, mask: Option<&Tensor>) -> Result<()> {
        self.extend_leaves(&self.0.record.leaves_of(steps)?, mask)
    }

    /// As [`Self::extend`], with leaves as for [`Self::add_leaves`].
    #[doc(hidden)]
    pub fn extend_leaves(&self, leaves: &[Tensor], mask: Option<&Tensor>) -> Result<()> {
        let time = leaves.first().and_then(|leaf| leaf.shape().first().copied()).unwrap_or(1);
        self.append(leaves, &self.outer(time), mask)
    }

    /// The leading axes, before the specs' own, of `time` steps of each environment.
    fn outer(&self, time: usize) -> Vec<usize> {
        [&[time], self.0.envs.as_slice()].concat()
    }

    fn append(&self, leaves: &[Tensor], outer: &[usize], mask: Option<&Tensor>) -> Result<()> {
        let SharedRing { record, ends, envs, .. } = &*self.0;
        if leaves.len() != record.fields.len() {
            bail!(Value, "expected {} leaves, found {}", record.fields.len(), leaves.len());
        }
        record.fields.iter().zip(leaves).try_for_each(|(field, leaf)| field.check_shape(leaf, outer))?;
        match mask {
            Some(mask) if mask.dtype() != DType::Bool => bail!(Type, "expected a mask of bool, found {}", mask.dtype()),
            Some(mask) if mask.shape() != outer => {
                bail!(Value, "expected a mask of shape {outer:?}, found {:?}", mask.shape())
            }
            _ => {}
        }
        if let Some(mask) = mask.filter(|mask| mask.buffer().contains(&0)) {
            let selector = Selector::new(&[mask.clone().into()])?;
            let kept = leaves.iter().map(|leaf| leaf.select(&selector)).collect::<Result<Vec<_>>>()?;
            let kept = record.cast_and_check(&kept).map_err(|error| {
                let among = error!(Value, "{}, among the steps that the mask keeps", error.message());
                error.column().map_or(error.clone(), |column| among.in_column(column))
            })?;
            let envs = (0..envs.unwrap_or(1))
                .cycle()
                .zip(mask.buffer().iter())
                .filter(|(_, keep)| **keep != 0)
                .map(|(env, _)| env);
            self.with_ring(|ring| ring.append(record, ends, &kept, envs.take(kept[0].shape()[0])))
        } else {
            let leaves = record.cast_and_check(leaves)?;
            self.with_ring(|ring| {
                ring.append_round_robin(record, ends, &leaves, envs.unwrap_or(1), outer.iter().product())
            })
        }
    }

    /// Sets the priorities of the steps with these serial numbers, skipping any that have been overwritten.
    pub fn update_priorities(&self, index: &[i64], priorities: &[f64]) -> Result<()> {
        let Some(alpha) = self.0.alpha else { bail!(Value, "a buffer that was made without alpha has no priorities") };
        if index.len() != priorities.len() {
            bail!(Value, "expected {} priorities, one for each index, found {}", index.len(), priorities.len());
        }
        self.with_ring(|ring| ring.update(index, priorities, alpha))
    }
}

impl fmt::Debug for ReplayBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ReplayBuffer({} of {} steps of {})", self.len(), self.capacity(), self.specs())
    }
}
