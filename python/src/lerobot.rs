//! `sheaf.lerobot`, and where FFmpeg is looked for.

use std::path::PathBuf;

use pyo3::prelude::*;

/// The folders in which Python's packages may have put FFmpeg.
fn ffmpeg_folders() -> Vec<PathBuf> {
    let ask = |py: Python<'_>| py.import("sheaf._lerobot")?.call_method0("ffmpeg_folders")?.extract();
    Python::attach(|py| ask(py).unwrap_or_default())
}

pub fn register(_module: &Bound<'_, PyModule>) -> PyResult<()> {
    sheaf::find_ffmpeg_in(ffmpeg_folders);
    Ok(())
}
