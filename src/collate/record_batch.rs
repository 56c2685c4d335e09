//! A batch as an Arrow record batch of fixed-shape tensors.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::buffer::{OffsetBuffer, ScalarBuffer};
use arrow::compute::cast;
use arrow_array::{
    Array, ArrayRef, FixedSizeListArray, Int32Array, LargeListArray, RecordBatch, RecordBatchOptions, StructArray,
};
use arrow_schema::extension::{EXTENSION_TYPE_METADATA_KEY, EXTENSION_TYPE_NAME_KEY};
use arrow_schema::{DataType, Field, Fields, Schema};

use super::{Batch, Values};
use crate::layout::Layout;
use crate::memory::typed;
use crate::tensor::{DType, Tensor};
use crate::tree::Tree;

/// The field metadata that names a dtype for which Arrow has only storage.
const DTYPE_KEY: &str = "sheaf.dtype";

/// Dates, times and bools keep their Arrow types. But bfloat16 is stored as 16 bits and a bool within a tensor as a
/// byte, with the dtype under `sheaf.dtype` in the field's metadata. A jagged column and its offsets become one large
/// list.
impl From<Batch> for RecordBatch {
    fn from(batch: Batch) -> Self {
        let times = stored_times(&batch.layout);
        let mut all = batch.values.iter().cloned().enumerate();
        let mut columns = Vec::new();
        while let Some((index, values)) = all.next() {
            let (path, output) = batch.entry(index);
            // A transform may have replaced a time with numbers of another dtype.
            let has_dtype = |&output: &usize| matches!(&values, Values::Tensor(tensor) if Some(tensor.dtype()) == batch.layout.outputs[output].dtype());
            let stored = output.filter(has_dtype).and_then(|output| times[output]);
            let column = match values {
                Values::Text(text) => (Field::new("", text.data_type().clone(), true), text),
                Values::Tensor(values) if batch.is_jagged(index) => match all.next() {
                    Some((_, Values::Tensor(offsets))) => jagged(&values, stored, offsets),
                    _ => unreachable!("offsets follow their values"),
                },
                Values::Tensor(tensor) => tensor_column(&tensor, stored),
            };
            columns.push((path, column));
        }
        let (fields, arrays) = children(&Tree::nested(columns));
        let options = RecordBatchOptions::new().with_row_count(Some(batch.rows));
        Self::try_new_with_options(Schema::new(fields).into(), arrays, &options)
            .expect("every column has the batch's rows")
    }
}

/// For each output, the Arrow type of its column, if the column contains times that were not cast.
fn stored_times(layout: &Layout) -> Vec<Option<&DataType>> {
    let mut types = vec![None; layout.outputs.len()];
    for column in &layout.columns {
        let leaf = &layout.readings[column.reading].leaf;
        let output = &layout.outputs[column.output];
        types[column.output] =
            Some(&leaf.stored).filter(|_| output.dtype().is_some_and(DType::is_time) && output.content == leaf.content);
    }
    types
}

/// A tensor's elements as a flat array. A timestamp keeps the time zone that it was `stored` with.
fn elements(tensor: &Tensor, stored: Option<&DataType>) -> ArrayRef {
    let array = tensor.storage();
    // A fill such as NaT does not fit 32 bits, and Arrow's cast would make it a null in a column that allows none.
    let clamped = |&value: &i64| value.clamp(i32::MIN.into(), i32::MAX.into()) as i32;
    let narrowed = || Int32Array::from_iter_values(typed(tensor.buffer()).iter().map(clamped));
    let converted = match (tensor.dtype(), stored) {
        (DType::Bool, _) if tensor.shape().len() == 1 => cast(&array, &DataType::Boolean),
        (DType::Date, _) => cast(&narrowed(), &DataType::Date32),
        (_, Some(time @ DataType::Time32(_))) => cast(&narrowed(), time),
        (_, Some(time)) => array.to_data().into_builder().data_type(time.clone()).build().map(arrow_array::make_array),
        _ => return array,
    };
    converted.expect("these types hold the same numbers")
}

fn children(tree: &Tree<(Field, ArrayRef)>) -> (Fields, Vec<ArrayRef>) {
    let child = |(step, child): (crate::tree::Step, &Tree<(Field, ArrayRef)>)| match child.as_leaf() {
        Some((field, array)) => (field.clone().with_name(step.name()), array.clone()),
        None => {
            let (fields, arrays) = children(child);
            (
                Field::new_struct(step.name(), fields.clone(), false),
                Arc::new(StructArray::new(fields, arrays, None)) as _,
            )
        }
    };
    let (fields, arrays): (Vec<Field>, _) = tree.children().into_iter().map(child).unzip();
    (fields.into(), arrays)
}

/// The first axis is the column's rows.
fn tensor_column(tensor: &Tensor, stored: Option<&DataType>) -> (Field, ArrayRef) {
    let dtype = tensor.dtype();
    let (&rows, shape) = tensor.shape().split_first().expect("a batch has an axis of rows");
    let mut metadata = HashMap::new();
    if dtype == DType::BFloat16 || (dtype == DType::Bool && !shape.is_empty()) {
        metadata.insert(DTYPE_KEY.to_owned(), dtype.to_string());
    }
    let mut extend = |name: &str, details: String| {
        metadata.extend([
            (EXTENSION_TYPE_NAME_KEY.to_owned(), name.to_owned()),
            (EXTENSION_TYPE_METADATA_KEY.to_owned(), details),
        ]);
    };
    let mut array = elements(tensor, stored);
    let size = shape.iter().product::<usize>();
    match i32::try_from(size) {
        _ if shape.is_empty() => {}
        Ok(size) => {
            extend("arrow.fixed_shape_tensor", serde_json::json!({ "shape": shape }).to_string());
            let lists = FixedSizeListArray::try_new_with_length(item(&array), size, array, None, rows);
            array = Arc::new(lists.expect("the shape describes the values"));
        }
        // Arrow's fixed sizes have 32 bits, so a row of more than 2 GiB is flat.
        Err(_) => {
            array =
                Arc::new(LargeListArray::new(item(&array), OffsetBuffer::from_repeated_length(size, rows), array, None))
        }
    }
    (Field::new("", array.data_type().clone(), false).with_metadata(metadata), array)
}

fn item(values: &ArrayRef) -> Arc<Field> {
    Arc::new(Field::new_list_field(values.data_type().clone(), true))
}

fn jagged(values: &Tensor, stored: Option<&DataType>, offsets: Tensor) -> (Field, ArrayRef) {
    let (field, items) = tensor_column(values, stored);
    let offsets = offsets.cast(DType::Int64).expect("offsets are whole numbers");
    let offsets = OffsetBuffer::new(ScalarBuffer::from(offsets.buffer().clone()));
    let lists = LargeListArray::new(Arc::new(field.with_name("item").with_nullable(true)), offsets, items, None);
    (Field::new("", lists.data_type().clone(), false), Arc::new(lists))
}
