//! Steps to and from the rows of record batches.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow_array::{Array, ArrayRef, FixedSizeListArray, RecordBatch};
use arrow_schema::DataType;

use super::record::{Field, Record};
use crate::column::Names;
use crate::error::{Result, bail, error};
use crate::spec::Spec;
use crate::tensor::{DType, Tensor};

impl Record {
    /// The records in `slots`, with the columns of the specs' schema.
    pub(super) fn to_batch(&self, records: &[u8], slots: &[i64]) -> Result<RecordBatch> {
        let column = |field: &Field| to_column(self.read(records, field, slots)?).map_err(|error| field.blame(error));
        RecordBatch::try_from(&self.specs.unflatten(self.fields.iter().map(column).collect::<Result<Vec<_>>>()?)?)
    }

    /// Each field's column as a tensor, in the spec's shape and within its bounds. A row holds `per_row` steps.
    pub(super) fn read_batch(&self, batch: &RecordBatch, per_row: &[usize]) -> Result<Vec<Tensor>> {
        let read = |field: &Field| {
            let spec = field.spec.replace(
                [per_row, &field.shape].concat().into_iter().map(Some).collect::<Vec<_>>(),
                column_dtype(field.dtype),
            )?;
            to_tensor(&spec, &find_column(batch, &field.column())?)?.cast(field.dtype)
        };
        self.fields.iter().map(|field| read(field).map_err(|error| error.in_column(field.column().join(".")))).collect()
    }
}

impl Field {
    /// Its path in a table. Specs that are one leaf have one column, which is named for them.
    pub(super) fn column(&self) -> Names {
        if self.names.is_empty() { vec!["value".into()] } else { self.names.clone() }
    }
}

/// Arrow has no bfloat16, and each is a float32 exactly.
fn column_dtype(dtype: DType) -> DType {
    if dtype == DType::BFloat16 { DType::Float32 } else { dtype }
}

fn to_column(tensor: Tensor) -> Result<ArrayRef> {
    let shape = tensor.shape().to_vec();
    let mut column = match tensor.dtype() {
        DType::Bool => cast(&tensor.storage(), &DataType::Boolean)?,
        DType::Date => cast(&tensor.cast(DType::Int32)?.storage(), &DataType::Date32)?,
        dtype => tensor.cast(column_dtype(dtype))?.storage(),
    };
    for axis in (1..shape.len()).rev() {
        let item = Arc::new(arrow_schema::Field::new_list_field(column.data_type().clone(), true));
        let lists = shape[..axis].iter().product();
        column = Arc::new(FixedSizeListArray::try_new_with_length(item, shape[axis] as i32, column, None, lists)?);
    }
    Ok(column)
}

fn find_column(batch: &RecordBatch, names: &[String]) -> Result<ArrayRef> {
    let mut column: ArrayRef = Arc::new(arrow_array::StructArray::from(batch.clone()));
    for name in names {
        refuse_nulls(&column, 1)?;
        let child = column.as_struct_opt().and_then(|parent| parent.column_by_name(name));
        column = child.ok_or_else(|| error!(Key, "the data has no column for this spec"))?.clone();
    }
    Ok(column)
}

fn to_tensor(spec: &Spec, column: &ArrayRef) -> Result<Tensor> {
    let (mut values, mut shape) = (spec.shape_column(column)?, vec![column.len()]);
    loop {
        refuse_nulls(&values, shape[1..].iter().product())?;
        let Some(lists) = values.as_fixed_size_list_opt() else { break };
        shape.push(lists.value_length() as usize);
        values = lists.values().clone();
    }
    let Some(dtype) = spec.dtype() else { bail!(Type, "expected a spec of numbers, found {spec}") };
    let values = match dtype {
        DType::Bool | DType::Date => cast(&values, &dtype.storage())?,
        _ => values,
    };
    let data = values.to_data();
    let bytes = data.buffers()[0].slice_with_length(data.offset() * dtype.width(), data.len() * dtype.width());
    Tensor::from_buffer(dtype, shape, bytes)
}

fn refuse_nulls(array: &ArrayRef, per_row: usize) -> Result<()> {
    let nulls = array.logical_nulls().filter(|nulls| nulls.null_count() > 0);
    match nulls.and_then(|nulls| nulls.iter().position(|is_valid| !is_valid)) {
        Some(at) => Err(error!(Value, "expected a value for every step, found a null").at_row((at / per_row) as u64)),
        None => Ok(()),
    }
}
