//! Collates, stacks and casts in-memory data.

mod cast;
mod columnar;
mod stack;
mod unpadded;

use arrow_array::RecordBatchReader;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};
use sheaf::{Collate, ColumnPath, Side, Spec, Stack};

use stack::Stacker;

use crate::Object;
use crate::arguments::to_path;
use crate::arrays::{Target, parse_dtype, to_tensor};
use crate::dataset::to_dataset;
use crate::error::Result;
use crate::loader::{Delivery, to_cast, to_padding};
use crate::spec::spec_from_python;
use crate::values::SampleReader;

#[pyclass(frozen, module = "sheaf._native")]
struct CoreCollate {
    collate: Collate,
    specs: Vec<(ColumnPath, Spec)>,
    to: String,
    /// The target for the fast path of samples that need no padding. `None` if an option rules that path out.
    direct: Option<Target>,
}

#[pymethods]
impl CoreCollate {
    #[new]
    fn new(specs: &Bound<'_, PyDict>, pad: &Object<'_>, cast: &Object<'_>, to: String) -> Result<Self> {
        let collate = Collate::new().pad(to_padding(pad)?).cast(Delivery::new(pad.py(), &to, None)?.cast(cast)?);
        let specs = specs.iter().map(|(path, spec)| Ok((to_path(&path)?, spec_from_python(&spec)?)));
        let is_direct = pad.is_none() && cast.is_none() && matches!(&*to, "numpy" | "torch");
        let direct = is_direct.then(|| Target::new(pad.py(), &to, None)).transpose()?;
        Ok(Self { collate, specs: specs.collect::<Result<_>>()?, to, direct })
    }

    /// Returns the batch as nested dicts, and whether the samples were plain dicts too.
    fn samples<'py>(&self, samples: &Bound<'py, PyList>) -> Result<(Object<'py>, bool)> {
        let py = samples.py();
        if let Some(batch) = self.direct.as_ref().and_then(|target| unpadded::collate(samples, &self.specs, target)) {
            return Ok((batch, true));
        }
        if let Some(rows) = self.specs.is_empty().then(|| columnar::as_rows(samples)).flatten() {
            let batch = py.detach(|| self.collate.apply(&rows.schema(), &[rows]))?;
            return Ok((Delivery::new(py, &self.to, None)?.deliver(py, batch)?, true));
        }
        let ((batch, are_dicts), saw_other_containers) = SampleReader::with_samples(samples, |samples| {
            let are_dicts = samples.iter().any(|sample| matches!(sample, sheaf::SampleValue::Dict(_)));
            Ok((self.collate.samples(samples, &self.specs)?, are_dicts))
        })?;
        Ok((Delivery::new(py, &self.to, None)?.deliver(py, batch)?, are_dicts && !saw_other_containers))
    }

    fn table<'py>(&self, data: &Object<'py>) -> Result<Object<'py>> {
        let py = data.py();
        let dataset = to_dataset(data)?;
        let batch = py.detach(|| {
            let reader = dataset.reader()?;
            self.collate.apply(&reader.schema(), &reader.collect::<std::result::Result<Vec<_>, _>>()?)
        })?;
        Delivery::new(py, &self.to, None)?.deliver(py, batch)
    }
}

/// Operations that return arrays in one framework and on one device.
#[pyclass(frozen, module = "sheaf._native")]
struct Arrays(Target);

#[pymethods]
impl Arrays {
    #[new]
    fn new(to: &str, device: &Object<'_>) -> Result<Self> {
        Target::new(device.py(), to, Some(device)).map(Self)
    }

    fn pad_to_size<'py>(
        &self,
        array: &Object<'py>,
        size: usize,
        axis: isize,
        is_right_pad: bool,
    ) -> Result<Object<'py>> {
        let py = array.py();
        let tensor = to_tensor(array)?;
        self.0.deliver(py, py.detach(|| sheaf::pad_to_size(&tensor, size, axis, side(is_right_pad)))?)
    }

    /// Stacks `samples`, or with `by_key` their values under each key of the first sample.
    fn stack<'py>(
        &self,
        samples: Vec<Object<'py>>,
        by_key: bool,
        dtype: &Object<'py>,
        variable_length: bool,
        is_right_pad: bool,
    ) -> Result<Object<'py>> {
        let stack = Stack::new().variable_length(variable_length).side(side(is_right_pad));
        let stacker = Stacker { py: dtype.py(), stack, dtype, target: &self.0 };
        if by_key { stacker.dicts(&samples) } else { stacker.values(&samples) }
    }
}

fn side(is_right_pad: bool) -> Side {
    if is_right_pad { Side::Right } else { Side::Left }
}

/// Returns the target dtype that `cast` selects for each `(path, dtype)` pair.
#[pyfunction]
fn cast_targets(arrays: Vec<(Vec<String>, Object<'_>)>, cast: &Object<'_>) -> Result<Vec<&'static str>> {
    let arrays =
        arrays.into_iter().map(|(names, dtype)| Ok((names, parse_dtype(&dtype)?))).collect::<Result<Vec<_>>>()?;
    Ok(to_cast(cast, Ok)?.targets(&arrays)?.into_iter().map(sheaf::DType::name).collect())
}

#[pyfunction]
fn default_dtype(dtype: &Object<'_>) -> Result<&'static str> {
    Ok(sheaf::default_dtype(parse_dtype(dtype)?)?.name())
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<CoreCollate>()?;
    module.add_class::<Arrays>()?;
    module.add_function(wrap_pyfunction!(cast::cast_tree, module)?)?;
    module.add_function(wrap_pyfunction!(cast_targets, module)?)?;
    module.add_function(wrap_pyfunction!(default_dtype, module)?)
}
