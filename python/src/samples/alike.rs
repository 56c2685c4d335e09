//! Reads the usual samples column by column: dicts of short vectors and of ints, each with one dtype throughout.
//!
//! Making a value of each such sample would cost more than collating it.

use std::sync::Arc;

use arrow::array::{ArrayData, make_array};
use arrow::buffer::{MutableBuffer, OffsetBuffer};
use arrow_array::{ArrayRef, Int64Array, LargeListArray, RecordBatch};
use arrow_schema::{DataType, Field};
use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyInt, PyList, PyString};

/// Longer vectors are better copied without the GIL.
const MAX_COLUMN_BYTES: usize = 1 << 20;

/// None if the samples are of any other kind.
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
    values: impl ExactSizeIterator<Item = Option<Bound<'py, PyAny>>>,
) -> Option<ArrayRef> {
    let (dtype, class) = (like.dtype(), like.get_type());
    let data_type = match (dtype.kind(), dtype.itemsize()) {
        _ if dtype.is_native_byteorder() == Some(false) => return None,
        (b'i', 4) => DataType::Int32,
        (b'i', 8) => DataType::Int64,
        (b'u', 2) => DataType::UInt16,
        (b'u', 4) => DataType::UInt32,
        (b'f', 4) => DataType::Float32,
        (b'f', 8) => DataType::Float64,
        _ => return None,
    };
    let (width, mut lengths, mut bytes) =
        (dtype.itemsize(), Vec::with_capacity(values.len()), MutableBuffer::new(1 << 16));
    for value in values {
        let value = value.filter(|value| value.get_type_ptr() == class.as_type_ptr())?;
        // SAFETY: it has the class of `like`.
        let array = unsafe { value.cast_unchecked::<PyUntypedArray>() };
        let &[len] = array.shape() else { return None };
        if !array.dtype().is(&dtype) || !array.is_c_contiguous() || bytes.len() + len * width > MAX_COLUMN_BYTES {
            return None;
        }
        if len > 0 {
            // SAFETY: these are the bytes of a live array, and they are copied before any Python runs.
            bytes.extend_from_slice(unsafe {
                std::slice::from_raw_parts((*array.as_array_ptr()).fields.data.cast::<u8>(), len * width)
            });
        }
        lengths.push(len);
    }
    let item = Arc::new(Field::new_list_field(data_type.clone(), true));
    let items = ArrayData::builder(data_type).len(bytes.len() / width).add_buffer(bytes.into()).build().ok()?;
    Some(Arc::new(LargeListArray::new(item, OffsetBuffer::from_lengths(lengths), make_array(items), None)))
}
