//! Tensors of varying shape, stored as flat values and a shape for each row.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::Int64Type;
use arrow_array::{Array, ArrayRef, LargeListArray, StructArray};
use arrow_schema::{DataType, Field, FieldRef};

use crate::column::item_field;
use crate::error::{Result, bail};
use crate::memory::reserve;
use crate::source::schema::conform::conform_array;

/// NumPy's limit before version 2.
const MAX_AXES: usize = 32;

/// The type of `ndim` nested lists of the items of `values`, if `values` is a flat list.
pub(super) fn ragged_type(values: &FieldRef, ndim: usize) -> Option<DataType> {
    let item = item_field(values.data_type()).map(|item| item.data_type()).filter(|item| !item.is_nested())?;
    let around = |items, _| DataType::new_large_list(items, true);
    (1..=MAX_AXES).contains(&ndim).then(|| (0..ndim).fold(item.clone(), around))
}

/// The fields of `stored` are the values and then the shapes.
pub(super) fn ragged(stored: &StructArray, ndim: usize) -> Result<ArrayRef> {
    let item = item_field(stored.column(0).data_type()).expect("the values are lists").data_type().clone();
    let data = large_list(stored.column(0), item)?;
    let shapes = large_list(stored.column(1), DataType::Int64)?;
    let nulls = NullBuffer::union(stored.nulls(), data.nulls());
    let sizes = shapes.values().as_primitive::<Int64Type>().values();
    let mut levels = vec![vec![0i64]; ndim];
    let mut null_shape = vec![1; ndim];
    for row in 0..stored.len() {
        let len = data.value_length(row);
        let mut shape = &sizes[shapes.value_offsets()[row] as usize..shapes.value_offsets()[row + 1] as usize];
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            null_shape[0] = len;
            shape = &null_shape;
        }
        let count = shape.iter().try_fold(1i64, |count, &size| count.checked_mul(size).filter(|_| size >= 0));
        if shape.len() != ndim || count != Some(len) {
            bail!(Value, "a tensor of {ndim} axes and {len} values claims the shape {shape:?}");
        }
        let mut lists = 1;
        for (offsets, &size) in levels.iter_mut().zip(shape) {
            if lists > i64::from(i32::MAX) {
                bail!(Limit, "a row has 2^31 or more items in one column, which is the limit");
            }
            reserve(offsets, lists as usize)?;
            let start = offsets[offsets.len() - 1];
            offsets.extend((1..=lists).map(|list| start + list * size));
            lists *= size;
        }
    }
    let first = data.value_offsets()[0] as usize;
    let end = data.value_offsets()[data.len()] as usize;
    let mut items = data.values().slice(first, end - first);
    while let Some(offsets) = levels.pop() {
        let item = Arc::new(Field::new_list_field(items.data_type().clone(), true));
        let nulls = nulls.clone().filter(|_| levels.is_empty());
        items = Arc::new(LargeListArray::try_new(item, OffsetBuffer::new(offsets.into()), items, nulls)?);
    }
    Ok(items)
}

/// Casts any kind of list to a large list of `item`.
pub(super) fn large_list(list: &ArrayRef, item: DataType) -> Result<LargeListArray> {
    Ok(conform_array(list, &DataType::new_large_list(item, true), "")?.as_list().clone())
}
