//! `Buffer` and `ReplayBuffer`.

mod columns;
mod keyed_tree;
mod options;
mod replay;

use pyo3::prelude::*;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<columns::Buffer>()?;
    module.add_class::<columns::Minibatches>()?;
    module.add_class::<replay::ReplayBuffer>()?;
    module.add_class::<replay::SampleInfo>()?;
    module.add_function(wrap_pyfunction!(options::check_n_step, module)?)
}
