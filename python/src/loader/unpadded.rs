//! Converts a batch's unpadded rows to Python dicts, for `collate=`.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList, PyString};
use sheaf::SampleValue;

use crate::Object;
use crate::arrays::{Target, numpy_row};
use crate::error::{Result, bail};

/// Scalars become Python numbers, because transformers' collators detect class labels with `isinstance(label, int)`.
pub fn to_python(py: Python<'_>, value: SampleValue) -> Result<Object<'_>> {
    Ok(match value {
        SampleValue::Null => py.None().into_bound(py),
        SampleValue::Bool(flag) => flag.into_bound_py_any(py)?,
        SampleValue::Int(int) => int.into_bound_py_any(py)?,
        SampleValue::Float(float) => float.into_bound_py_any(py)?,
        SampleValue::Text(text) => text.into_bound_py_any(py)?,
        SampleValue::Bytes(bytes) => PyBytes::new(py, &bytes).into_any(),
        SampleValue::Tensor(scalar) if scalar.shape().is_empty() => numpy_row(py, &scalar.reshape([1])?, 0)?,
        SampleValue::Tensor(tensor) => Target::NUMPY.deliver(py, tensor)?,
        SampleValue::List(items) => {
            let items = items.into_iter().map(|item| to_python(py, item)).collect::<Result<Vec<_>>>()?;
            PyList::new(py, items)?.into_any()
        }
        SampleValue::Dict(entries) => {
            let dict = PyDict::new(py);
            for (name, value) in entries {
                dict.set_item(PyString::new(py, &name), to_python(py, value)?)?;
            }
            dict.into_any()
        }
        other => bail!(Type, "cannot convert {other:?} to Python"),
    })
}
