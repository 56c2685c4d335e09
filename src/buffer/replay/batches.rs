//! Converts between steps and the rows of record batches.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::buffer::Buffer;
use arrow_array::{Array, ArrayRef, RecordBatch};

use super::record::{Record, RecordField};
use super::ring::Ring;
use crate::buffer::table::column_dtype;
use crate::column::Names;
use crate::error::{Result, bail, error};
use crate::memory::typed;
use crate::spec::{LONE_LEAF, Spec, stored_values};
use crate::tensor::{NOT_A_TIME, Tensor};

impl Record {
    /// The steps in `slots`, with the columns of the specs' schema.
    pub(super) fn to_batch(&self, ring: &Ring, slots: &[i64]) -> Result<RecordBatch> {
        let column =
            |field: &RecordField| ring.read(self, field, slots)?.into_column().map_err(|error| field.annotate(error));
        RecordBatch::try_from(&self.specs.unflatten(self.fields.iter().map(column).collect::<Result<Vec<_>>>()?)?)
    }

    /// Each field's column as a tensor. `per_row` is the shape of the steps in one row.
    pub(super) fn read_batch(&self, batch: &RecordBatch, per_row: &[usize]) -> Result<Vec<Tensor>> {
        let read = |field: &RecordField| field.read_column(&find_column(batch, &field.column())?, per_row);
        self.fields.iter().map(|field| read(field).map_err(|error| error.in_column(field.column().join(".")))).collect()
    }
}

impl RecordField {
    /// The field's path in a table. If the specs are a single leaf, its column is named `value`.
    pub(super) fn column(&self) -> Names {
        if self.names.is_empty() { vec![LONE_LEAF.into()] } else { self.names.clone() }
    }

    /// A column as a tensor, validated against the spec's shape and bounds.
    /// `per_row` is the shape of the steps in one row.
    pub(super) fn read_column(&self, column: &ArrayRef, per_row: &[usize]) -> Result<Tensor> {
        let shape: Vec<_> = per_row.iter().chain(&self.shape).copied().map(Some).collect();
        to_tensor(&self.spec.replace(shape, column_dtype(self.dtype))?, column)?.cast(self.dtype)
    }
}

fn find_column(batch: &RecordBatch, names: &[String]) -> Result<ArrayRef> {
    let root: ArrayRef = Arc::new(arrow_array::StructArray::from(batch.clone()));
    names.iter().try_fold(root, |parent, name| child(&parent, name))
}

pub(super) fn child(parent: &ArrayRef, name: &str) -> Result<ArrayRef> {
    reject_nulls(parent, 1)?;
    let child = parent.as_struct_opt().and_then(|parent| parent.column_by_name(name));
    child.cloned().ok_or_else(|| error!(Key, "the data has no column for this spec"))
}

/// A null time becomes NaT. Any other null is an error.
fn to_tensor(spec: &Spec, column: &ArrayRef) -> Result<Tensor> {
    let mut values = spec.shape_column(column)?;
    let mut shape = vec![column.len()];
    while let Some(lists) = values.as_fixed_size_list_opt() {
        reject_nulls(&values, shape[1..].iter().product())?;
        shape.push(lists.value_length() as usize);
        values = lists.values().clone();
    }
    let Some(dtype) = spec.dtype() else { bail!(Type, "expected a spec of numbers, found {spec}") };
    let mut stored = stored_values(&values, dtype)?;
    match values.logical_nulls() {
        Some(nulls) if dtype.is_time() => {
            let times = typed::<i64>(&stored).iter().zip(&nulls);
            stored =
                Buffer::from_vec(times.map(|(&time, is_valid)| if is_valid { time } else { NOT_A_TIME }).collect());
        }
        _ => reject_nulls(&values, shape[1..].iter().product())?,
    }
    Tensor::from_buffer(dtype, shape, stored)
}

pub(super) fn reject_nulls(array: &ArrayRef, per_row: usize) -> Result<()> {
    let nulls = array.logical_nulls().filter(|nulls| nulls.null_count() > 0);
    match nulls.and_then(|nulls| nulls.iter().position(|is_valid| !is_valid)) {
        Some(at) => Err(error!(Value, "expected a value for every step, found a null").at_row((at / per_row) as u64)),
        None => Ok(()),
    }
}
