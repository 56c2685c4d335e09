//! A dict source in which some arrays are stored on disk and read by slicing, as with h5py and Zarr.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::Metadata;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use sheaf::{ColumnPath, Map, SlicedArray, Source};

use super::columns::batch_of_dict;
use crate::Object;
use crate::callbacks::{allow_calls, call_python};
use crate::error::Result;

/// Each of `leaves` has a column path, the array or its `sheaf._columns.Slices` reader, and whether it is a reader.
pub fn source_of_sliced(leaves: &Object<'_>) -> Result<Source> {
    allow_calls();
    let leaf = |(names, values, is_sliced): (Vec<String>, Object<'_>, bool)| {
        let name = names.join(".");
        let array: Arc<dyn SlicedArray> = match is_sliced {
            true => Arc::new(OnDisk { rows: values.len()?, name, slices: values.unbind() }),
            false => Arc::new(InMemory(column_of(&name, &values)?)),
        };
        Ok((ColumnPath::from(names), array))
    };
    Ok(Source::arrays(leaves.extract::<Vec<_>>()?.into_iter().map(leaf).collect::<Result<Vec<_>>>()?))
}

/// Copies `values` into a one-column batch, by the same rules as a column of a dict source.
fn column_of(name: &str, values: &Object<'_>) -> Result<RecordBatch> {
    let columns = PyDict::new(values.py());
    columns.set_item(name, values)?;
    Ok(Map::detached(&batch_of_dict(&columns)?)?)
}

struct InMemory(RecordBatch);

impl SlicedArray for InMemory {
    fn rows(&self) -> usize {
        self.0.num_rows()
    }

    fn slice(&self, rows: Range<usize>) -> sheaf::Result<ArrayRef> {
        Ok(self.0.column(0).slice(rows.start, rows.len()))
    }

    fn metadata(&self) -> Metadata {
        self.0.schema_ref().field(0).metadata().clone()
    }
}

struct OnDisk {
    name: String,
    rows: usize,
    slices: Py<PyAny>,
}

impl SlicedArray for OnDisk {
    fn rows(&self) -> usize {
        self.rows
    }

    fn slice(&self, rows: Range<usize>) -> sheaf::Result<ArrayRef> {
        call_python("reading the array", |py| {
            let values = self.slices.bind(py).call1((rows.start, rows.end)).map_err(crate::error::Failure::Python)?;
            Ok(column_of(&self.name, &values)?.column(0).clone())
        })
    }
}
