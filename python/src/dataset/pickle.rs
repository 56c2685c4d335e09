//! A dataset's plan as the plain values that Python pickles.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use sheaf::{Dataset, Pickle, PickledSource};

use super::map::to_map;
use super::{CoreDataset, Object};
use crate::error::Result;
use crate::waiting::run_interruptible;

/// The places, the storage options and the rows in memory.
type SourceParts<Place, Rows> = (Vec<Place>, Vec<(String, String)>, Rows);
/// The plan, its sources and the handles of its functions.
pub type Parts = (String, Vec<SourceParts<std::ffi::OsString, Vec<u8>>>, Vec<u64>);

pub fn parts(Pickle { plan, sources, functions }: Pickle) -> Parts {
    let each = |own: PickledSource| (own.places.into_iter().map(Into::into).collect(), own.storage_options, own.rows);
    (plan, sources.into_iter().map(each).collect(), functions)
}

#[pyfunction]
pub fn dataset_from_pickle(
    py: Python<'_>,
    plan: String,
    sources: Vec<SourceParts<PathBuf, PyBackedBytes>>,
    functions: Vec<Object<'_>>,
) -> Result<CoreDataset> {
    let each = |(places, storage_options, rows): SourceParts<_, PyBackedBytes>| PickledSource {
        places,
        storage_options,
        rows: rows.to_vec(),
    };
    let sources = sources.into_iter().map(each).collect();
    let functions = functions.iter().map(to_map).collect::<Result<_>>()?;
    let data = run_interruptible(py, move || Dataset::from_pickle(&plan, sources, functions))?;
    // The original has given the warnings of opening.
    data.take_warnings();
    Ok(CoreDataset(data))
}
