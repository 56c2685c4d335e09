//! The native half of the Python package: it turns arguments into calls, and results into arrays.

mod allocator;
mod arrays;
mod buffer;
mod dataset;
mod error;
mod loader;
mod samples;
mod spec;
mod tree;
mod waiting;

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    arrays::register(module)?;
    buffer::register(module)?;
    dataset::register(module)?;
    loader::register(module)?;
    samples::register(module)?;
    spec::register(module)?;
    tree::register(module)
}
