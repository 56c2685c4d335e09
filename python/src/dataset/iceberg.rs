//! Lets the core list an Iceberg table's live files with pyiceberg.

use arrow::compute::concat_batches;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyCFunction};
use sheaf::{Error, ErrorKind, IcebergPlan, IcebergRequest};

use crate::Object;
use crate::capsules::import_stream;
use crate::error::{Failure, Result};

pub fn plan(request: IcebergRequest) -> sheaf::Result<Option<IcebergPlan>> {
    let planned = Python::try_attach(|py| {
        call_planner(py, request).map_err(|failure| match failure {
            Failure::Core(error) => error,
            Failure::Python(cause) => {
                let message = format!("this Iceberg table cannot be read: {}", cause.value(py));
                Error::new(ErrorKind::Value, message).caused_by(cause)
            }
        })
    });
    planned.unwrap_or_else(|| Err(Error::new(ErrorKind::Value, "Python is shutting down")))
}

fn call_planner(py: Python<'_>, request: IcebergRequest) -> Result<Option<IcebergPlan>> {
    let IcebergRequest { metadata, snapshot, is_in_table, needs_statistics, read } = request;
    let read = PyCFunction::new_closure(py, None, None, move |arguments, _| -> PyResult<Vec<u8>> {
        let (location,): (String,) = arguments.extract()?;
        Ok(arguments.py().detach(|| read(&location)).map_err(Failure::Core)?)
    })?;
    let arguments = (PyBytes::new(py, &metadata), snapshot, is_in_table, needs_statistics, read);
    let planned = py.import("sheaf._lakes")?.call_method1("plan_iceberg", arguments)?;
    if planned.is_none() {
        return Ok(None);
    }
    let (snapshot, has_snapshots_schema, columns, files): (_, _, Object, Object) = planned.extract()?;
    let fields = import_stream(&columns)?.schema().fields().clone();
    let files = import_stream(&files)?;
    let schema = files.schema();
    let files = concat_batches(&schema, &files.collect::<std::result::Result<Vec<_>, _>>()?)?;
    Ok(Some(IcebergPlan { snapshot, has_snapshots_schema, fields, files }))
}
