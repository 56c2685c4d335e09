//! Converts a dataset's plan to and from plain values that Python can pickle.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use sheaf::{Dataset, Pickle, PickledSource};

use super::CoreDataset;
use super::map::to_map;
use crate::Object;
use crate::error::Result;
use crate::waiting::run_interruptible;

/// The paths or URLs, the storage options and the in-memory rows.
type SourceParts<Location, Rows> = (Vec<Location>, Vec<(String, String)>, Rows);
/// The plan, its sources and the handles of its functions.
pub type Parts = (String, Vec<SourceParts<std::ffi::OsString, Vec<u8>>>, Vec<u64>);

pub fn parts(Pickle { plan, sources, functions }: Pickle) -> Parts {
    let each = |source: PickledSource| {
        (source.locations.into_iter().map(Into::into).collect(), source.storage_options, source.rows)
    };
    (plan, sources.into_iter().map(each).collect(), functions)
}

#[pyfunction]
pub fn dataset_from_pickle(
    py: Python<'_>,
    plan: String,
    sources: Vec<SourceParts<PathBuf, PyBackedBytes>>,
    functions: Vec<Object<'_>>,
) -> Result<CoreDataset> {
    let each = |(locations, storage_options, rows): SourceParts<_, PyBackedBytes>| PickledSource {
        locations,
        storage_options,
        rows: rows.to_vec(),
    };
    let sources = sources.into_iter().map(each).collect();
    let functions = functions.iter().map(to_map).collect::<Result<_>>()?;
    let data = run_interruptible(py, move || Dataset::from_pickle(&plan, sources, functions))?;
    // The original dataset has already emitted these warnings.
    data.take_warnings();
    Ok(CoreDataset(data))
}
