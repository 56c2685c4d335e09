//! Converts `sheaf.Audio` to the core's options.

use pyo3::prelude::*;
use sheaf::Audio;

use crate::Object;
use crate::arguments::field;
use crate::error::Result;

/// Validates an `Audio` up front, with the same errors that a loader would raise.
#[pyfunction]
pub fn check_audio(audio: &Object<'_>) -> Result<()> {
    to_audio(audio).map(drop)
}

pub fn to_audio(audio: &Object<'_>) -> Result<Audio> {
    let get = |name| field(audio, name);
    let mut core = Audio::new(get("rate")?.unsigned()?.try_into().unwrap_or(u32::MAX))
        .crop(get("crop")?.variant()?)
        .mono(get("mono")?.flag()?)
        .normalize(get("normalize")?.flag()?)
        .bands(get("bands")?.size()?)
        .damaged(get("damaged")?.variant()?);
    if let Some(seconds) = get("seconds")?.given() {
        core = core.seconds(seconds.number()?);
    }
    if let Some(features) = get("features")?.given() {
        core = core.features(features.variant()?);
    }
    if let Some(root) = get("root")?.given() {
        core = core.root(root.location()?);
    }
    core.check()?;
    Ok(core)
}
