//! The native specs that the classes of `sheaf._specs` wrap.

use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState};

use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use sheaf::tree::Tree;
use sheaf::{Spec, SpecType, Tensor};

use crate::Object;
use crate::arrays::{Target, to_scalar, to_tensor};
use crate::capsules::{export_schema, import_schema};
use crate::error::{Result, bail};
use crate::tree::{at_path, read_tree, write_tree};
use crate::values::SampleReader;
use crate::waiting::detach_if_large;

/// Converts a `sheaf.Spec` or `sheaf.BoundedSpec` to the core's `Spec`.
pub fn spec_from_python(spec: &Object<'_>) -> Result<Spec> {
    match spec.getattr_opt("_core")?.and_then(|core| core.cast_into::<CoreSpec>().ok()) {
        Some(core) => Ok(core.get().0.clone()),
        None => bail!(Type, "expected a Spec, found {}", spec.get_type().name()?),
    }
}

/// Creates a `sheaf.Spec`, or a `sheaf.BoundedSpec` if the spec has bounds.
pub fn spec_to_python<'py>(py: Python<'py>, spec: &Spec) -> Result<Object<'py>> {
    Ok(py.import("sheaf._specs")?.call_method1("wrap", (CoreSpec(spec.clone()),))?)
}

/// Converts nested dicts, lists, tuples and namespaces of specs.
pub fn specs_from_python(specs: &Object<'_>) -> Result<Tree<Spec>> {
    read_tree(specs)?.try_map(|path, leaf| spec_from_python(leaf).map_err(|failure| at_path(failure, path)))
}

/// The inverse of [`specs_from_python`].
pub fn specs_to_python<'py>(py: Python<'py>, specs: &Tree<Spec>) -> Result<Object<'py>> {
    write_tree(py, &specs.try_map(|_, spec| spec_to_python(py, spec))?)
}

#[pyclass(frozen, module = "sheaf._native")]
struct CoreSpec(Spec);

#[pymethods]
impl CoreSpec {
    #[new]
    fn new(shape: Vec<Option<usize>>, dtype: &str, bounds: Option<(Object<'_>, Object<'_>)>) -> Result<Self> {
        let spec = Spec::ragged(shape, dtype.parse::<SpecType>()?);
        Ok(Self(match bounds {
            Some((minimum, maximum)) => spec.bounded(&to_tensor(&minimum)?, &to_tensor(&maximum)?)?,
            None => spec,
        }))
    }

    #[getter]
    fn shape(&self) -> Vec<Option<usize>> {
        self.0.shape().to_vec()
    }

    #[getter]
    fn dtype(&self) -> String {
        self.0.element().to_string()
    }

    #[getter]
    fn is_continuous(&self) -> bool {
        self.0.is_continuous()
    }

    #[getter]
    fn is_bounded(&self) -> bool {
        self.0.bounds().is_some()
    }

    fn bounds<'py>(&self, py: Python<'py>) -> Result<Option<(Object<'py>, Object<'py>)>> {
        let copy = |bound: &Tensor| Target::NUMPY.deliver(py, bound.clone());
        self.0.bounds().map(|(minimum, maximum)| Ok((copy(minimum)?, copy(maximum)?))).transpose()
    }

    fn validate_array(&self, array: &Object<'_>, from_dim: usize) -> Result<()> {
        Ok(self.0.validate_from(&to_tensor(array)?, from_dim)?)
    }

    fn validate_sample(&self, sample: &Object<'_>, from_dim: usize) -> Result<()> {
        Ok(self.0.validate_sample(&SampleReader::of_arrays().value(sample)?, from_dim)?)
    }

    fn constant<'py>(
        &self,
        value: &Object<'py>,
        outer_dims: Vec<usize>,
        to: &str,
        device: Object<'py>,
    ) -> Result<Object<'py>> {
        Target::new(value.py(), to, Some(&device))?
            .deliver(value.py(), self.0.constant(to_scalar(value)?, &outer_dims)?)
    }

    fn draw<'py>(
        &self,
        method: &str,
        outer_dims: Vec<usize>,
        seed: Option<u64>,
        to: &str,
        device: Object<'py>,
    ) -> Result<Object<'py>> {
        let py = device.py();
        let target = Target::new(device.py(), to, Some(&device))?;
        // Sampling in JAX's narrowed dtype keeps `rand` below 1 and unbounded integers in range.
        let spec = match (self.0.dtype(), self.0.bounds()) {
            (Some(dtype), None) => &self.0.replace(self.0.shape(), target.narrowed(dtype))?,
            _ => &self.0,
        };
        let draw = match method {
            "rand" => Spec::rand,
            "randn" => Spec::randn,
            _ => Spec::sample,
        };
        let bytes = outer_dims
            .iter()
            .fold(spec.numel().unwrap_or(0).saturating_mul(8), |bytes, &size| bytes.saturating_mul(size));
        // Hash the process id, because a forked child inherits its parent's random keys.
        let seed = seed.unwrap_or_else(|| RandomState::new().hash_one(std::process::id()));
        target.deliver(py, detach_if_large(py, bytes, || draw(spec, &outer_dims, seed))?)
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.0 == other.0
    }

    fn __hash__(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.0.hash(&mut hasher);
        hasher.finish()
    }
}

#[pyfunction]
fn schema_of_specs<'py>(specs: &Object<'py>) -> Result<Bound<'py, PyCapsule>> {
    export_schema(specs.py(), &specs_from_python(specs)?.to_schema()?)
}

#[pyfunction]
fn specs_of_schema<'py>(schema: &Object<'py>) -> Result<Object<'py>> {
    specs_to_python(schema.py(), &Tree::from_schema(&import_schema(schema)?)?)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<CoreSpec>()?;
    module.add_function(wrap_pyfunction!(schema_of_specs, module)?)?;
    module.add_function(wrap_pyfunction!(specs_of_schema, module)?)
}
