//! Reads a nested dict of arrays and lists as the columns of a table.

use arrow::compute::concat_batches;
use arrow_array::{RecordBatch, RecordBatchIterator};
use arrow_schema::Schema;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyMapping};
use sheaf::{ColumnValues, ErrorKind, Map, SampleValue, Source};

use crate::Object;
use crate::arrays::to_tensor;
use crate::capsules::{import_array, import_stream};
use crate::error::{Failure, Result};
use crate::tree::check_depth;
use crate::values::{SampleReader, column_name};

/// When a column that cannot be converted raises its error.
#[derive(Clone, Copy)]
pub enum Raise {
    AtOnce,
    WhenRead,
}

/// Wraps the columns as a source, which copies them when it is opened.
pub fn source_of_dict(columns: &Object<'_>, raise: Raise) -> Result<Source> {
    let batch = match raise {
        Raise::AtOnce => batch_of_dict(columns)?,
        Raise::WhenRead => ColumnValues::table(&read_dict(columns, &[], read_or_defer)?)?,
    };
    let schema = batch.schema();
    Ok(Source::table(Box::new(RecordBatchIterator::new([Ok(batch)], schema))))
}

/// Converts a list of mappings to a source with the union of their keys as columns. Keys outside `only` are never read.
pub fn source_of_records(records: &Object<'_>, only: Option<&[&str]>, raise: Raise) -> Result<Source> {
    let py = records.py();
    let records: Vec<Object<'_>> = records.extract()?;
    let columns = PyDict::new(py);
    for (row, record) in records.iter().enumerate() {
        for entry in record.call_method0(intern!(py, "items"))?.try_iter()? {
            let (key, value): (Object<'_>, Object<'_>) = entry?.extract()?;
            if let Some(column) = columns.get_item(&key)? {
                column.set_item(row, value)?;
            } else if only.is_none_or(|names| key.extract::<String>().is_ok_and(|key| names.contains(&&*key))) {
                let column = PyList::new(py, records.iter().map(|_| py.None()))?;
                column.set_item(row, value)?;
                columns.set_item(key, column)?;
            }
        }
    }
    if columns.is_empty() && only.is_some() {
        return Ok(RecordBatch::new_empty(Schema::empty().into()).into());
    }
    source_of_dict(&columns, raise)
}

/// The batch borrows the arrays' memory, which their owner can still modify.
pub fn batch_of_dict(columns: &Object<'_>) -> Result<RecordBatch> {
    Ok(ColumnValues::table(&read_dict(columns, &[], read_column)?)?)
}

/// `parents` is the path of keys to this dict.
fn read_dict(
    columns: &Object<'_>,
    parents: &[&str],
    read: fn(&Object<'_>, &[&str]) -> Result<ColumnValues>,
) -> Result<Vec<(String, ColumnValues)>> {
    let mut all = Vec::new();
    for entry in columns.call_method0("items")?.try_iter()? {
        let (key, values): (Object<'_>, Object<'_>) = entry?.extract()?;
        let name = column_name(&key)?;
        let names = [parents, &[&name]].concat();
        let values = read(&values, &names).map_err(|failure| failure.in_column(&names.join(".")))?;
        all.push((name, values));
    }
    Ok(all)
}

/// As [`read_column`], for a top-level column. Bad values become a placeholder that fails only if it is read.
fn read_or_defer(values: &Object<'_>, names: &[&str]) -> Result<ColumnValues> {
    let converted = read_column(values, names).and_then(|own| Ok(ColumnValues::table(&[(names[0].to_owned(), own)])?));
    match converted {
        Ok(batch) => Ok(ColumnValues::Arrow(batch.schema().field(0).clone(), batch.column(0).clone())),
        Err(Failure::Core(error)) if matches!(error.kind(), ErrorKind::Type | ErrorKind::Value) => {
            // The length of a dict is not a number of rows.
            let rows = values.len().ok().filter(|_| values.cast::<PyMapping>().is_err());
            let Some(rows) = rows else { return Err(error.into()) };
            Ok(ColumnValues::unreadable(&error, rows))
        }
        Err(other) => Err(other),
    }
}

fn read_column(values: &Object<'_>, names: &[&str]) -> Result<ColumnValues> {
    check_depth(names.len())?;
    if values.cast::<PyMapping>().is_ok() {
        return read_dict(values, names, read_column).map(ColumnValues::Struct);
    }
    let path = names.join(".");
    if values.is_exact_instance_of::<PyList>() {
        return Ok(ColumnValues::Rows(SampleReader::column(values, &path)?));
    }
    let helpers = values.py().import("sheaf._columns")?;
    let (kind, contents): (String, Object<'_>) = helpers.call_method1("describe_column", (values,))?.extract()?;
    Ok(match kind.as_str() {
        "arrow" => {
            let (field, array) = import_array(&contents)?;
            ColumnValues::Arrow(field, array)
        }
        "frame" => {
            let frame = batch_of_stream(&contents)?;
            ColumnValues::Arrow(frame.schema().field(0).clone(), frame.column(0).clone())
        }
        "tensor" => ColumnValues::Rows(SampleValue::Tensor(to_tensor(&contents)?)),
        _ => ColumnValues::Rows(SampleReader::column(&contents, &path)?),
    })
}

/// A validated copy of all the rows of an object with `__arrow_c_stream__`.
pub fn batch_of_stream(table: &Object<'_>) -> Result<RecordBatch> {
    let reader = import_stream(table)?;
    let schema = reader.schema();
    let batches = reader.map(|batch| Map::detached(&batch?)).collect::<sheaf::Result<Vec<_>>>()?;
    Ok(concat_batches(&schema, &batches)?)
}
