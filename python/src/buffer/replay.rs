//! `sheaf.ReplayBuffer`.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use pyo3::types::PyDict;
use sheaf::{DType, Sampler, Tensor};

use super::keyed_tree::KeyedTree;
use super::options::{to_folder, to_n_step};
use crate::Object;
use crate::arguments::{Argument, to_path};
use crate::arrays::{Target, to_tensor};
use crate::dataset::to_dataset;
use crate::error::{Result, bail};
use crate::loader::{to_padding, to_windows};
use crate::spec::{specs_from_python, specs_to_python};
use crate::warnings::show;

/// Work on fewer bytes keeps the GIL, because it finishes much sooner than the GIL could be reacquired.
const LONG_WORK_BYTES: usize = 1 << 20;

/// A ring buffer of the latest `capacity` steps, each cast to `specs` and validated against them.
///
/// With `envs`, each step has a leading axis of that many environments. `episode_end` names the bool columns that end
/// an episode. With `next_of={"next_obs": "obs"}`, `next_obs` is stored only where no step follows, and its windows are
/// the windows of `obs` shifted by one step. With `alpha`, steps are sampled in proportion to
/// `(priority + 1e-8) ** alpha`.
#[pyclass(frozen, module = "sheaf")]
pub struct ReplayBuffer {
    core: sheaf::ReplayBuffer,
    target: Target,
    plain: KeyedSampler,
    last: Mutex<Option<Arc<SamplerForOptions>>>,
    /// The number of calls that are using the buffer without the GIL.
    detached: AtomicUsize,
}

/// A sampler, and the Python keys of its batches.
struct KeyedSampler {
    sampler: Sampler,
    tree: KeyedTree,
}

impl KeyedSampler {
    fn new(py: Python<'_>, sampler: Sampler) -> Result<Self> {
        Ok(Self { tree: KeyedTree::new(py, sampler.structure())?, sampler })
    }
}

struct SamplerForOptions {
    /// `windows`, `pad` and `n_step`, which are immutable and so can be compared by identity.
    options: [Py<PyAny>; 3],
    keyed: KeyedSampler,
}

/// The indices and importance weights of the steps returned by `ReplayBuffer.sample`.
#[pyclass(frozen, get_all, module = "sheaf")]
pub struct SampleInfo {
    /// Each step's serial number, for `update_priorities`.
    index: Py<PyAny>,
    /// Each step's importance weight. Without priorities it is 1.
    weight: Py<PyAny>,
}

#[pymethods]
impl SampleInfo {
    fn __repr__(&self, py: Python<'_>) -> String {
        format!("SampleInfo(index={:?}, weight={:?})", self.index.bind(py), self.weight.bind(py))
    }
}

#[pymethods]
impl ReplayBuffer {
    #[new]
    #[pyo3(
        signature = (specs, capacity, *, envs=None, episode_end=None, next_of=None, alpha=None, seed=None, to=None, device=None),
        text_signature = "(specs, capacity, *, envs=None, episode_end=None, next_of=None, alpha=None, seed=0, to='numpy', device=None)"
    )]
    #[allow(clippy::too_many_arguments)]
    fn new(
        specs: &Object<'_>,
        capacity: &Object<'_>,
        envs: Option<&Object<'_>>,
        episode_end: Option<&Object<'_>>,
        next_of: Option<&Object<'_>>,
        alpha: Option<&Object<'_>>,
        seed: Option<&Object<'_>>,
        to: Option<&Object<'_>>,
        device: Option<&Object<'_>>,
    ) -> Result<Self> {
        let to = to.map_or(Ok("numpy".into()), |to| Argument::new("to", to).text())?;
        let mut builder =
            sheaf::ReplayBuffer::builder(specs_from_python(specs)?, Argument::new("capacity", capacity).size()?)
                .note(&to);
        if let Some(envs) = envs {
            builder = builder.envs(Argument::new("envs", envs).size()?);
        }
        if let Some(episode_end) = episode_end {
            builder = builder.episode_end(Argument::new("episode_end", episode_end).paths()?);
        }
        if let Some(next_of) = next_of {
            for (next, source) in Argument::new("next_of", next_of).entries("a dict such as {'next_obs': 'obs'}")? {
                builder = builder.next_of(to_path(&next)?, to_path(&source.value)?);
            }
        }
        if let Some(alpha) = alpha {
            builder = builder.alpha(Argument::new("alpha", alpha).number()?);
        }
        if let Some(seed) = seed {
            builder = builder.seed(Argument::new("seed", seed).unsigned()?);
        }
        Self::wrap(specs.py(), builder.build()?, &to, device)
    }

    /// Loads a buffer written by `save`. It continues with the same samples that the saved buffer would draw.
    ///
    /// `to` defaults to the saved framework. With a new `capacity`, the newest steps that fit are kept.
    #[staticmethod]
    #[pyo3(signature = (path, *, capacity=None, to=None, device=None))]
    fn load(
        path: &Object<'_>,
        capacity: Option<&Object<'_>>,
        to: Option<&Object<'_>>,
        device: Option<&Object<'_>>,
    ) -> Result<Self> {
        let folder = to_folder(path)?;
        let capacity = capacity.map(|capacity| Argument::new("capacity", capacity).size()).transpose()?;
        let core = path.py().detach(|| match capacity {
            Some(capacity) => sheaf::ReplayBuffer::load_with_capacity(folder, capacity),
            None => sheaf::ReplayBuffer::load(folder),
        })?;
        let saved = ["torch", "jax", "arrow"].into_iter().find(|to| *to == core.note()).unwrap_or("numpy");
        Self::wrap(path.py(), core, &to.map_or(Ok(saved.into()), |to| Argument::new("to", to).text())?, device)
    }

    /// Saves the steps, priorities and random state to a folder. An earlier save stays intact until this returns.
    fn save(&self, path: &Object<'_>) -> Result<()> {
        let folder = to_folder(path)?;
        Ok(self.run(path.py(), usize::MAX, || self.core.save(folder))?)
    }

    /// The specs of one step of one environment.
    #[getter]
    fn specs<'py>(&self, py: Python<'py>) -> Result<Object<'py>> {
        specs_to_python(py, self.core.specs())
    }

    /// The maximum number of steps stored.
    #[getter]
    fn capacity(&self) -> usize {
        self.core.capacity()
    }

    fn __len__(&self, py: Python<'_>) -> usize {
        self.run(py, 0, || self.core.len())
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        self.run(py, 0, || format!("{:?}", self.core))
    }

    /// Adds one step from each environment, or from those where `mask` is true. On an error the buffer is unchanged.
    #[pyo3(signature = (step, mask=None))]
    fn add(&self, step: &Object<'_>, mask: Option<&Object<'_>>) -> Result<()> {
        let leaves = self.plain.tree.read(step)?;
        let mask = mask.map(to_tensor).transpose()?;
        Ok(self.run(step.py(), bytes(&leaves), || self.core.add_leaves(&leaves, mask.as_ref()))?)
    }

    /// Adds many steps, all or nothing: the rows of a `Dataset`, or arrays with time first and environments second.
    ///
    /// Each row of a grouped `Dataset` is a whole episode.
    #[pyo3(signature = (steps, mask=None))]
    fn extend(&self, steps: &Object<'_>, mask: Option<&Object<'_>>) -> Result<()> {
        if steps.hasattr("__arrow_c_stream__")? {
            if mask.is_some() {
                bail!(Value, "a Dataset takes no mask: filter its rows with where= instead");
            }
            let data = to_dataset(steps)?;
            self.run(steps.py(), usize::MAX, || self.core.extend_from_dataset(&data))?;
            return Ok(show(steps.py(), data.take_warnings())?);
        }
        let leaves = self.plain.tree.read(steps)?;
        let mask = mask.map(to_tensor).transpose()?;
        Ok(self.run(steps.py(), bytes(&leaves), || self.core.extend_leaves(&leaves, mask.as_ref()))?)
    }

    /// Samples steps with replacement. Returns a batch of new arrays and a `SampleInfo`.
    #[pyo3(
        signature = (batch_size, beta=None, windows=None, pad=None, n_step=None),
        text_signature = "($self, batch_size, beta=0.4, windows=None, pad=None, n_step=None)"
    )]
    fn sample<'py>(
        &self,
        batch_size: &Object<'py>,
        beta: Option<&Object<'py>>,
        windows: Option<&Object<'py>>,
        pad: Option<&Object<'py>>,
        n_step: Option<&Object<'py>>,
    ) -> Result<(Object<'py>, SampleInfo)> {
        let py = batch_size.py();
        let count = Argument::new("batch_size", batch_size).size()?;
        let beta = beta.map_or(Ok(0.4), |beta| Argument::new("beta", beta).number())?;
        let special = windows.or(pad).or(n_step).map(|_| self.sampler_for(py, [windows, pad, n_step])).transpose()?;
        let KeyedSampler { sampler, tree } = special.as_ref().map_or(&self.plain, |special| &special.keyed);
        let drawn = self.run(py, count.saturating_mul(sampler.row_bytes()), || sampler.sample(count, beta))?;
        // Serial numbers overflow 32 bits in a long run, so they stay in NumPy when JAX has no 64-bit types.
        let index_target =
            if self.target.narrowed(DType::Int64) == DType::Int64 { &self.target } else { &Target::NUMPY };
        let index = index_target.deliver(py, drawn.index)?.unbind();
        let weight = self.target.deliver(py, drawn.weight)?.unbind();
        Ok((tree.write(py, &self.target, drawn.leaves)?, SampleInfo { index, weight }))
    }

    /// Sets the priorities of the steps in `info.index`, skipping any that have been overwritten since.
    fn update_priorities(&self, index: &Object<'_>, priorities: &Object<'_>) -> Result<()> {
        let serials = to_tensor(index)?;
        let values = to_tensor(priorities)?.cast(DType::Float64)?;
        if (serials.dtype().is_float() || serials.dtype() == DType::Bool) && !serials.buffer().is_empty() {
            bail!(Type, "expected an index of integers, such as info.index, found one of {}", serials.dtype());
        }
        let serials = serials.cast(DType::Int64)?;
        let update = || self.core.update_priorities(serials.values()?, values.values()?);
        Ok(self.run(index.py(), values.buffer().len() * 16, update)?)
    }
}

impl ReplayBuffer {
    fn wrap(py: Python<'_>, core: sheaf::ReplayBuffer, to: &str, device: Option<&Object<'_>>) -> Result<Self> {
        let target = Target::new(py, to, device)?;
        let plain = KeyedSampler::new(py, core.sampler().build()?)?;
        Ok(Self { core, target, plain, last: Mutex::new(None), detached: AtomicUsize::new(0) })
    }

    /// Runs `work` on the buffer. Releases the GIL if the work is long, or may have to wait for a long call.
    fn run<T: Send>(&self, py: Python<'_>, bytes: usize, work: impl FnOnce() -> T + Send) -> T {
        if bytes < LONG_WORK_BYTES && self.detached.load(Relaxed) == 0 {
            return work();
        }
        self.detached.fetch_add(1, Relaxed);
        py.detach(|| {
            let result = work();
            self.detached.fetch_sub(1, Relaxed);
            result
        })
    }

    fn sampler_for(&self, py: Python<'_>, options: [Option<&Object<'_>>; 3]) -> Result<Arc<SamplerForOptions>> {
        let key = options.map(|option| option.map_or_else(|| py.None(), |option| option.clone().unbind()));
        let last = self.last.lock().expect("nothing panics under this lock").clone();
        if let Some(last) = last.filter(|last| last.options.iter().zip(&key).all(|(known, given)| known.is(given))) {
            return Ok(last);
        }
        let [windows, pad, n_step] = options;
        let mut builder = self.core.sampler();
        if let Some(windows) = windows {
            builder = builder.windows(to_windows(windows)?);
        }
        if let Some(pad) = pad {
            builder = builder.pad(to_padding(pad)?);
        }
        if let Some(n_step) = n_step {
            builder = builder.n_step(to_n_step(n_step)?);
        }
        let sampler = Arc::new(SamplerForOptions { options: key, keyed: KeyedSampler::new(py, builder.build()?)? });
        // A dict of pads is mutable, so its sampler cannot be cached.
        if !pad.is_some_and(|pad| pad.is_instance_of::<PyDict>()) {
            let _earlier = self.last.lock().expect("nothing panics under this lock").replace(sampler.clone());
        }
        Ok(sampler)
    }
}

fn bytes(leaves: &[Tensor]) -> usize {
    leaves.iter().map(|leaf| leaf.buffer().len()).sum()
}
