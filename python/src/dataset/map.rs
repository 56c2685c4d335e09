//! Runs the Python function of a `map` step on record batches.

use arrow_array::RecordBatch;
use pyo3::prelude::*;
use pyo3::types::PyWeakrefReference;
use sheaf::{Error, ErrorKind, Map};

use super::columns::{batch_of_dict, batch_of_stream};
use crate::callbacks::{allow_calls, call_python};
use crate::capsules::export_batch;
use crate::error::{Failure, Result};

/// Wraps a `sheaf._map.Function` for the engine.
///
/// The reference is weak, because Python's garbage collector cannot see a cycle through the engine. The Python objects
/// that use the function keep it alive.
pub fn to_map(function: &Bound<'_, PyAny>) -> Result<Map> {
    allow_calls();
    let weak = PyWeakrefReference::new(function)?.unbind();
    let mut map = Map::new(move |rows| call_python("map's function", |py| run(weak.bind(py), rows)));
    if let Some(key) = function.getattr("key")?.extract::<Option<String>>()? {
        map = map.key(key);
    }
    let name = function.getattr("name")?.extract::<String>()?;
    let code = function.getattr("code")?.extract()?;
    Ok(map.name(name).identified_by(code, function.as_ptr().addr() as u64))
}

fn run(function: &Bound<'_, PyWeakrefReference>, rows: &RecordBatch) -> Result<RecordBatch> {
    let call = function.upgrade().ok_or_else(|| Error::new(ErrorKind::Value, "map's dataset is no longer in use"))?;
    let (kind, output): (String, Bound<'_, PyAny>) =
        call.call1(export_batch(call.py(), rows.clone())?).map_err(Failure::Python)?.extract()?;
    if kind == "arrays" {
        return Ok(Map::detached(&batch_of_dict(&output)?)?);
    }
    batch_of_stream(&output)
}
