//! Converts array-like Python objects to tensors.

use std::panic::AssertUnwindSafe;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use arrow::buffer::Buffer;
use numpy::npyffi::{NpyTypes, get_type_object};
use numpy::{PY_ARRAY_API, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt};
use pyo3::{ffi, intern};
use sheaf::{DType, Scalar, Tensor, TensorBytes};

use super::dtypes::{plain_dtype, time_dtype};
use super::frameworks;
use crate::error::{Result, bail};

/// Whether `value` is a NumPy, PyTorch or JAX array, or a NumPy scalar, of any dtype.
pub fn is_array(value: &Bound<'_, PyAny>) -> Result<bool> {
    Ok(value.is_instance_of::<PyUntypedArray>()
        || is_numpy_scalar(value)
        || frameworks(value.py())?.call_method1(intern!(value.py(), "is_array"), (value,))?.is_truthy()?)
}

/// Converts an array of any framework, a nested list or a number to a tensor, with the dtype that NumPy would infer.
///
/// A contiguous CPU array is borrowed, so the tensor sees later writes to it. Call [`Tensor::into_unshared`] before
/// storing the tensor.
pub fn to_tensor(value: &Bound<'_, PyAny>) -> Result<Tensor> {
    let py = value.py();
    if let Ok(array) = value.cast_exact::<PyUntypedArray>() {
        let descr = array.dtype();
        if let Some(dtype) = plain_dtype(&descr).or_else(|| time_dtype(&descr))
            && descr.is_native_byteorder() != Some(false)
        {
            if array.is_c_contiguous() && array.is_aligned() {
                return borrow(array, dtype);
            }
            return borrow(array.call_method0(intern!(py, "copy"))?.cast().map_err(PyErr::from)?, dtype);
        }
    } else if let Ok(float) = value.cast::<PyFloat>() {
        return Ok(Tensor::new([], &[float.value()])?);
    } else if let Ok(flag) = value.cast::<PyBool>() {
        return Ok(Tensor::new([], &[flag.is_true()])?);
    } else if value.is_instance_of::<PyInt>()
        && let Ok(int) = value.extract::<i64>()
    {
        return Ok(Tensor::new([], &[int])?);
    } else if is_numpy_scalar(value) {
        // SAFETY: `value` is a NumPy scalar, and the result is a new reference or null.
        let array = unsafe {
            Bound::from_owned_ptr_or_err(py, PY_ARRAY_API.PyArray_FromScalar(py, value.as_ptr(), null_mut()))?
        };
        return to_tensor(&array);
    }
    let (array, name): (Bound<'_, PyUntypedArray>, String) =
        frameworks(py)?.call_method1(intern!(py, "to_contiguous"), (value,))?.extract()?;
    borrow(&array, name.parse()?)
}

/// Borrows the memory of a plain numeric NumPy array, for copies too small to be worth creating a tensor.
///
/// # Safety
/// No Python code may run, on any thread, while the result is in use: it could reshape the array.
pub unsafe fn plain_view<'a>(value: &'a Bound<'_, PyAny>) -> Option<TensorBytes<'a>> {
    let array = value.cast_exact::<PyUntypedArray>().ok()?;
    let descr = array.dtype();
    let dtype =
        plain_dtype(&descr).filter(|_| descr.is_native_byteorder() != Some(false) && array.is_c_contiguous())?;
    // SAFETY: the array is live, and its elements are these bytes.
    let bytes = unsafe {
        let start = NonNull::new((*array.as_array_ptr()).fields.data.cast::<u8>())?;
        std::slice::from_raw_parts(start.as_ptr(), array.len() * dtype.width())
    };
    Some(TensorBytes { dtype, shape: array.shape(), bytes })
}

/// Converts a Python number, or a zero-dimensional array of any framework, without loss.
pub fn to_scalar(value: &Bound<'_, PyAny>) -> Result<Scalar> {
    let tensor = to_tensor(value)?;
    if !tensor.shape().is_empty() {
        bail!(Type, "expected a number, found an array of shape {:?}", tensor.shape());
    }
    Ok(match tensor.dtype() {
        DType::UInt64 => tensor.values::<u64>()?[0].into(),
        dtype if dtype.is_float() => tensor.cast(DType::Float64)?.values::<f64>()?[0].into(),
        _ => tensor.cast(DType::Int64)?.values::<i64>()?[0].into(),
    })
}

fn is_numpy_scalar(value: &Bound<'_, PyAny>) -> bool {
    // SAFETY: both pointers are live objects.
    unsafe {
        ffi::PyObject_TypeCheck(value.as_ptr(), get_type_object(value.py(), NpyTypes::PyGenericArrType_Type)) != 0
    }
}

fn borrow(array: &Bound<'_, PyUntypedArray>, dtype: DType) -> Result<Tensor> {
    if !array.is_c_contiguous() || array.dtype().itemsize() != dtype.width() {
        bail!(Type, "expected a contiguous array of {dtype}, found an array of {}", array.dtype());
    }
    // SAFETY: the pointer belongs to a live array.
    let start = NonNull::new(unsafe { (*array.as_array_ptr()).fields.data }.cast::<u8>());
    let Some(start) = start.filter(|_| !array.is_empty()) else {
        return Ok(Tensor::full(dtype, array.shape(), 0)?);
    };
    let owner = Arc::new(AssertUnwindSafe(array.clone().unbind()));
    // SAFETY: the array's elements are these bytes, and NumPy does not resize an array that has other references.
    let data = unsafe { Buffer::from_custom_allocation(start, array.len() * dtype.width(), owner) };
    Ok(Tensor::from_buffer(dtype, array.shape(), data)?)
}
