//! `sheaf.lerobot`, and the search for FFmpeg.

use std::path::PathBuf;

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use sheaf::{Error, ErrorKind, LeRobot};

use crate::arguments::Argument;
use crate::dataset::CoreDataset;
use crate::error::Result;
use crate::waiting::run_interruptible;

#[pyfunction]
fn open_lerobot(
    py: Python<'_>,
    location: PathBuf,
    episodes: Option<&Bound<'_, PyAny>>,
    storage_options: Vec<(String, String)>,
    cache: Option<PathBuf>,
) -> Result<CoreDataset> {
    let mut options = cache.into_iter().fold(LeRobot::new(location), LeRobot::cache);
    for (key, value) in storage_options {
        options = options.storage_option(key, value);
    }
    if let Some(episodes) = episodes {
        let numbers = Argument::new("episodes", episodes).items("a list of episode indices")?;
        options = options.episodes(numbers.iter().map(Argument::integer).collect::<Result<Vec<_>>>()?);
    }
    run_interruptible(py, move || options.open()).map(CoreDataset)
}

/// The folders in which Python packages may have installed FFmpeg.
fn ffmpeg_folders() -> sheaf::Result<Vec<PathBuf>> {
    let ask = |py: Python<'_>| py.import("sheaf._lerobot")?.call_method0("ffmpeg_folders")?.extract::<Vec<PathBuf>>();
    Python::attach(|py| match ask(py) {
        Err(interrupt) if !interrupt.is_instance_of::<PyException>(py) => {
            Err(Error::new(ErrorKind::Io, "the search for FFmpeg was interrupted").caused_by(interrupt))
        }
        // If the `av` package is broken, fall back to the system's FFmpeg.
        found => Ok(found.unwrap_or_default()),
    })
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    sheaf::try_find_ffmpeg_in(ffmpeg_folders);
    module.add_function(wrap_pyfunction!(open_lerobot, module)?)
}
