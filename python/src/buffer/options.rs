//! Parses the arguments that only the buffers take.

use std::path::PathBuf;

use pyo3::prelude::*;
use sheaf::NStep;

use crate::Object;
use crate::arguments::{Argument, field, is_a, to_path};
use crate::error::Result;

pub fn to_folder(path: &Object<'_>) -> Result<PathBuf> {
    path.extract().or_else(|_| Argument::new("path", path).reject("a string or a path"))
}

pub fn to_n_step(n_step: &Object<'_>) -> Result<NStep> {
    if !is_a(n_step, "NStep")? {
        return Argument::new("n_step", n_step).reject("an NStep");
    }
    let core = NStep::new(field(n_step, "n")?.size()?, field(n_step, "gamma")?.number()?);
    Ok(core.reward(to_path(&n_step.getattr("reward")?)?).last(field(n_step, "last")?.paths()?))
}

#[pyfunction]
pub fn check_n_step(n_step: &Object<'_>) -> Result<()> {
    Ok(to_n_step(n_step)?.check()?)
}
