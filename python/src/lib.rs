//! The native half of the Python package. It converts arguments to core calls, and results to arrays.

mod allocator;
mod arguments;
mod arrays;
mod buffer;
mod callbacks;
mod capsules;
mod dataset;
mod error;
mod lerobot;
mod loader;
mod samples;
mod spec;
mod text;
mod tree;
mod values;
mod waiting;
mod warnings;

use pyo3::prelude::*;

type Object<'py> = Bound<'py, PyAny>;

#[pyfunction]
fn without_secrets(location: &str) -> String {
    sheaf::without_secrets(location)
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    // This module links its own copy of the standard library, so the hook affects no other extension.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !sheaf::is_decoding() {
            report(panic);
        }
    }));
    sheaf::print_warnings(false);
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(without_secrets, module)?)?;
    arrays::register(module)?;
    buffer::register(module)?;
    dataset::register(module)?;
    lerobot::register(module)?;
    loader::register(module)?;
    samples::register(module)?;
    spec::register(module)?;
    text::register(module)?;
    tree::register(module)
}
