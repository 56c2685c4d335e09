//! A fast path that reads typical samples column by column: dicts of short vectors and ints, one dtype per key.
//!
//! Converting each such sample to a `SampleValue` would cost more than collating it.

use std::sync::Arc;

use arrow::buffer::{MutableBuffer, OffsetBuffer};
use arrow_array::{ArrayRef, Int64Array, LargeListArray, RecordBatch};
use arrow_schema::Field;
use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyInt, PyList, PyString};
use sheaf::Tensor;

use crate::arrays::plain_dtype;

/// Larger columns should be copied without the GIL.
const MAX_COLUMN_BYTES: usize = 1 << 20;

/// Returns `None` for any other kind of sample.
pub fn as_rows(samples: &Bound<'_, PyList>) -> Option<RecordBatch> {
    let samples: Vec<_> =
        samples.iter().map(|sample| sample.cast_into_exact::<PyDict>().ok()).collect::<Option<_>>()?;
    let first: Vec<_> = samples.first()?.iter().collect();
    if samples.iter().any(|sample| sample.len() != first.len()) {
        return None;
    }
    let mut columns = Vec::with_capacity(first.len());
    for (key, value) in first {
        let name = key.cast_exact::<PyString>().ok()?.to_cow().ok()?.into_owned();
        let values = samples.iter().map(|sample| sample.get_item(&key).ok().flatten());
        let column = match value.cast_exact::<PyUntypedArray>() {
            Ok(like) => vectors(like, values)?,
            Err(_) => ints(values)?,
        };
        columns.push((name, column, true));
    }
    RecordBatch::try_from_iter_with_nullable(columns).ok()
}

fn ints<'py>(values: impl Iterator<Item = Option<Bound<'py, PyAny>>>) -> Option<ArrayRef> {
    let ints: Option<Vec<i64>> = values.map(|value| value?.cast_exact::<PyInt>().ok()?.extract().ok()).collect();
    Some(Arc::new(Int64Array::from(ints?)))
}

fn vectors<'py>(
    like: &Bound<'py, PyUntypedArray>,
    values: impl Iterator<Item = Option<Bound<'py, PyAny>>>,
) -> Option<ArrayRef> {
    let descr = like.dtype();
    let class = like.get_type();
    let dtype = plain_dtype(&descr).filter(|_| descr.is_native_byteorder() != Some(false))?;
    let as_array = |value: Option<Bound<'py, PyAny>>| {
        let value = value.filter(|value| value.get_type_ptr() == class.as_type_ptr())?;
        // SAFETY: the value has the same class as `like`.
        Some(unsafe { value.cast_into_unchecked::<PyUntypedArray>() })
    };
    let arrays: Vec<_> = values.map(as_array).collect::<Option<_>>()?;
    let mut lengths = Vec::with_capacity(arrays.len());
    for array in &arrays {
        let &[len] = array.shape() else { return None };
        if !array.dtype().is(&descr) || !array.is_c_contiguous() {
            return None;
        }
        lengths.push(len);
    }
    let count = lengths.iter().sum::<usize>();
    let width = dtype.width();
    if count * width > MAX_COLUMN_BYTES {
        return None;
    }
    let mut bytes = MutableBuffer::new(count * width);
    for (array, len) in arrays.iter().zip(&lengths).filter(|(_, len)| **len > 0) {
        // SAFETY: these are the bytes of a live array, and no Python has run since it was measured.
        bytes.extend_from_slice(unsafe {
            std::slice::from_raw_parts((*array.as_array_ptr()).fields.data.cast::<u8>(), len * width)
        });
    }
    let items = Tensor::from_buffer(dtype, [count], bytes.into()).ok()?.into_column().ok()?;
    let item = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    Some(Arc::new(LargeListArray::new(item, OffsetBuffer::from_lengths(lengths), items, None)))
}
