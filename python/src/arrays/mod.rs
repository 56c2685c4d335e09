//! Converts between NumPy, PyTorch and JAX arrays and the core's tensors.

mod dtypes;
mod index;
mod indexing;
mod input;
mod null_arrays;
mod target;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

pub use dtypes::{numpy_dtype, parse_dtype, plain_dtype};
pub use index::{parse_index, parse_index_item};
pub use input::{is_array, plain_view, to_scalar, to_tensor};
pub use null_arrays::{repair_nulls, repair_stream};
pub use target::{Parts, Target, numpy_row};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(indexing::getitem, module)?)?;
    module.add_function(wrap_pyfunction!(indexing::setitem, module)?)?;
    module.add_function(wrap_pyfunction!(indexing::cond_take, module)?)
}

/// The Python module that contains all framework-specific code.
pub fn frameworks(py: Python<'_>) -> PyResult<&Bound<'_, PyModule>> {
    static MODULE: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    Ok(MODULE.get_or_try_init(py, || py.import("sheaf._frameworks").map(Bound::unbind))?.bind(py))
}
