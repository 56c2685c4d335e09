//! A table from its columns' values.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StructArray, new_null_array};
use arrow_schema::{DataType, Field};

use super::chats::as_json_text;
use super::value::SampleValue;
use super::walk::lay_out_column;
use crate::error::{Error, Result, bail, error};
use crate::source::with_read_error;

/// All the rows of one column.
#[doc(hidden)]
pub enum ColumnValues {
    Arrow(Field, ArrayRef),
    /// A list or an array, with one item per row.
    Rows(SampleValue),
    Struct(Vec<(String, Self)>),
}

impl ColumnValues {
    /// The columns as one batch, which may share memory with their arrays.
    pub fn table(columns: &[(String, Self)]) -> Result<RecordBatch> {
        if columns.is_empty() {
            bail!(Value, "the dict has no columns");
        }
        Ok(side_by_side(columns, &[])?.into())
    }

    /// A placeholder for a column that cannot be converted. Only reading it fails, with this `reason`.
    pub fn unreadable(reason: &Error, rows: usize) -> Self {
        let field = with_read_error(Field::new("", DataType::Null, true), reason);
        Self::Arrow(field, new_null_array(&DataType::Null, rows))
    }
}

/// `parents` is the path of the struct that contains `columns`.
fn side_by_side(columns: &[(String, ColumnValues)], parents: &[&str]) -> Result<StructArray> {
    let path = |name| [parents, &[name]].concat();
    let mut fields = Vec::new();
    let mut arrays = Vec::<ArrayRef>::new();
    for (name, values) in columns {
        let chats = if let ColumnValues::Rows(rows) = values { as_json_text(name, rows) } else { None };
        let chats = chats.map(|(field, array)| ColumnValues::Arrow(field, array));
        let values = chats.as_ref().unwrap_or(values);
        let array = match values {
            ColumnValues::Arrow(_, array) => array.clone(),
            ColumnValues::Rows(rows) => lay_out_column(rows, path(name.as_str()))?.into_array()?,
            ColumnValues::Struct(below) if below.is_empty() => {
                return Err(error!(Value, "it is an empty dict").in_column(path(name).join(".")));
            }
            ColumnValues::Struct(below) => Arc::new(side_by_side(below, &path(name))?),
        };
        if let Some(first) = arrays.first().filter(|first| first.len() != array.len()) {
            let other = path(&columns[0].0).join(".");
            let error = error!(Value, "expected {} rows as in '{other}', found {}", first.len(), array.len());
            return Err(error.in_column(path(name).join(".")));
        }
        fields.push(match values {
            ColumnValues::Arrow(field, _) => field.clone().with_name(name),
            _ => Field::new(name, array.data_type().clone(), true),
        });
        arrays.push(array);
    }
    Ok(StructArray::try_new(fields.into(), arrays, None)?)
}
