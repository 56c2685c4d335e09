//! `sheaf.ReplayBuffer`.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use pyo3::types::PyDict;
use sheaf::{DType, Sampler, Tensor};

use super::keyed_tree::KeyedTree;
use super::options::{to_folder, to_n_step, to_number};
use crate::arrays::{Target, to_tensor};
use crate::dataset::{to_dataset, to_path};
use crate::error::{Result, bail};
use crate::loader::{Argument, to_padding, to_windows};
use crate::spec::{specs_from_python, specs_to_python};
use crate::warnings::show;

type Object<'py> = Bound<'py, PyAny>;

/// Work on fewer bytes keeps the GIL: it ends far sooner than another thread would hand the GIL back.
const LONG_WORK_BYTES: usize = 1 << 20;

/// A ring of the latest `capacity` steps, each cast to `specs` and checked against them.
///
/// With `envs`, a step has a leading axis of that many environments. `episode_end` names the bool columns that end
/// an episode. `next_of={"next_obs": "obs"}` stores `next_obs` only where no step follows, and makes its windows those
/// of `obs` one step later. With `alpha`, steps are drawn in proportion to `(priority + 1e-8) ** alpha`.
#[pyclass(frozen, module = "sheaf")]
pub struct ReplayBuffer {
    core: sheaf::ReplayBuffer,
    target: Target,
    plain: KeyedSampler,
    last: Mutex<Option<Arc<SamplerForOptions>>>,
    /// The calls that are using the ring without the GIL.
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
    /// `windows`, `pad` and `n_step`, which are immutable, and so known by their identity.
    options: [Py<PyAny>; 3],
    keyed: KeyedSampler,
}

/// What `ReplayBuffer.sample` says of the steps that it drew.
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
            builder = builder.alpha(to_number(Argument::new("alpha", alpha))?);
        }
        if let Some(seed) = seed {
            builder = builder.seed(Argument::new("seed", seed).whole()?);
        }
        Self::around(specs.py(), builder.build()?, &to, device)
    }

    /// The buffer that `save` wrote. It goes on to draw what that one would have, with its `to` unless given another.
    ///
    /// With another `capacity`, it keeps the newest steps that fit.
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
        Self::around(path.py(), core, &to.map_or(Ok(saved.into()), |to| Argument::new("to", to).text())?, device)
    }

    /// Writes the steps, priorities and random state to a folder. Until it returns, an earlier save there is whole.
    fn save(&self, path: &Object<'_>) -> Result<()> {
        let folder = to_folder(path)?;
        Ok(self.run(path.py(), usize::MAX, || self.core.save(folder))?)
    }

    /// What one step of one environment is.
    #[getter]
    fn specs<'py>(&self, py: Python<'py>) -> Result<Object<'py>> {
        specs_to_python(py, self.core.specs())
    }

    /// The most steps that it holds.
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

    /// Adds one step of each environment, or of those where `mask` is true. After an error nothing has changed.
    #[pyo3(signature = (step, mask=None))]
    fn add(&self, step: &Object<'_>, mask: Option<&Object<'_>>) -> Result<()> {
        let leaves = self.plain.tree.read(step)?;
        let mask = mask.map(to_tensor).transpose()?;
        Ok(self.run(step.py(), bytes(&leaves), || self.core.add_leaves(&leaves, mask.as_ref()))?)
    }

    /// Adds many steps, or none: the rows of a `Dataset`, or arrays with time first and environments next.
    ///
    /// Each row of a grouped `Dataset` is a whole episode.
    #[pyo3(signature = (steps, mask=None))]
    fn extend(&self, steps: &Object<'_>, mask: Option<&Object<'_>>) -> Result<()> {
        if steps.hasattr("__arrow_c_stream__")? {
            if mask.is_some() {
                bail!(Value, "a Dataset takes no mask: its where= leaves rows out");
            }
            let data = to_dataset(steps)?;
            self.run(steps.py(), usize::MAX, || self.core.extend_from_dataset(&data))?;
            return Ok(show(steps.py(), data.take_warnings())?);
        }
        let leaves = self.plain.tree.read(steps)?;
        let mask = mask.map(to_tensor).transpose()?;
        Ok(self.run(steps.py(), bytes(&leaves), || self.core.extend_leaves(&leaves, mask.as_ref()))?)
    }

    /// Draws steps with replacement, and gives them as new arrays beside a `SampleInfo`.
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
        let beta = beta.map_or(Ok(0.4), |beta| to_number(Argument::new("beta", beta)))?;
        let special = windows.or(pad).or(n_step).map(|_| self.sampler_for(py, [windows, pad, n_step])).transpose()?;
        let KeyedSampler { sampler, tree } = special.as_ref().map_or(&self.plain, |special| &special.keyed);
        let drawn = self.run(py, count.saturating_mul(sampler.row_bytes()), || sampler.sample(count, beta))?;
        // Serial numbers outgrow 32 bits in a long run, so JAX without 64-bit types does not get them.
        let index_target =
            if self.target.narrowed(DType::Int64) == DType::Int64 { &self.target } else { &Target::NUMPY };
        let index = index_target.deliver(py, drawn.index)?.unbind();
        let weight = self.target.deliver(py, drawn.weight)?.unbind();
        Ok((tree.write(py, &self.target, drawn.leaves)?, SampleInfo { index, weight }))
    }

    /// Gives new priorities to the steps of `info.index`, passing over any that have been overwritten since.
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
    fn around(py: Python<'_>, core: sheaf::ReplayBuffer, to: &str, device: Option<&Object<'_>>) -> Result<Self> {
        let target = Target::new(py, to, device)?;
        let plain = KeyedSampler::new(py, core.sampler().build()?)?;
        Ok(Self { core, target, plain, last: Mutex::new(None), detached: AtomicUsize::new(0) })
    }

    /// Does `work` on the ring, without the GIL if it is long or may have to wait for a call that is.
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
        let ([windows, pad, n_step], mut builder) = (options, self.core.sampler());
        if let Some(windows) = windows {
            builder = builder.windows(to_windows(windows)?);
        }
        if let Some(pad) = pad {
            builder = builder.pad(to_padding(pad)?);
        }
        if let Some(n_step) = n_step {
            builder = builder.n_step(to_n_step(n_step)?);
        }
        let made = Arc::new(SamplerForOptions { options: key, keyed: KeyedSampler::new(py, builder.build()?)? });
        // A dict of pads can change.
        if !pad.is_some_and(|pad| pad.is_instance_of::<PyDict>()) {
            let _earlier = self.last.lock().expect("nothing panics under this lock").replace(made.clone());
        }
        Ok(made)
    }
}

fn bytes(leaves: &[Tensor]) -> usize {
    leaves.iter().map(|leaf| leaf.buffer().len()).sum()
}
