//! Converts between Python dtypes and the core's `DType`.

use arrow_schema::TimeUnit;
use numpy::{PyArrayDescr, PyArrayDescrMethods};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use sheaf::DType;

use super::frameworks;
use crate::error::Result;

/// Parses a dtype name, a Python or NumPy type, or a NumPy, PyTorch or JAX dtype.
pub fn parse_dtype(dtype: &Bound<'_, PyAny>) -> Result<DType> {
    if let Some(plain) = dtype.cast::<PyArrayDescr>().ok().and_then(plain_dtype) {
        return Ok(plain);
    }
    Ok(frameworks(dtype.py())?.call_method1("dtype_name", (dtype,))?.extract::<String>()?.parse()?)
}

/// The dtype of a descriptor, if it can be identified without calling Python.
pub fn plain_dtype(descr: &Bound<'_, PyArrayDescr>) -> Option<DType> {
    Some(match (descr.kind(), descr.itemsize()) {
        (b'b', 1) => DType::Bool,
        (b'i', 1) => DType::Int8,
        (b'i', 2) => DType::Int16,
        (b'i', 4) => DType::Int32,
        (b'i', 8) => DType::Int64,
        (b'u', 1) => DType::UInt8,
        (b'u', 2) => DType::UInt16,
        (b'u', 4) => DType::UInt32,
        (b'u', 8) => DType::UInt64,
        (b'f', 2) => DType::Float16,
        (b'f', 4) => DType::Float32,
        (b'f', 8) => DType::Float64,
        _ => return None,
    })
}

/// The dtype of a time descriptor in one of Arrow's units. Asking NumPy for a dtype's name takes microseconds.
pub(super) fn time_dtype(descr: &Bound<'_, PyArrayDescr>) -> Option<DType> {
    let units = [TimeUnit::Nanosecond, TimeUnit::Microsecond, TimeUnit::Millisecond, TimeUnit::Second];
    let is_same = |dtype: &DType| numpy_dtype(descr.py(), *dtype).is_ok_and(|known| known.is_equiv_to(descr));
    match descr.kind() {
        b'M' => units.into_iter().map(DType::DateTime).chain([DType::Date]).find(is_same),
        b'm' => units.into_iter().map(DType::TimeDelta).find(is_same),
        _ => None,
    }
}

/// The NumPy dtype object. bfloat16 needs the `ml_dtypes` package.
pub fn numpy_dtype(py: Python<'_>, dtype: DType) -> Result<Bound<'_, PyArrayDescr>> {
    static CACHE: [PyOnceLock<Py<PyArrayDescr>>; 22] = [const { PyOnceLock::new() }; 22];
    let make = || -> PyResult<_> {
        Ok(frameworks(py)?.call_method1("numpy_dtype", (dtype.name(),))?.cast_into::<PyArrayDescr>()?.unbind())
    };
    Ok(match slot(dtype) {
        Some(slot) => CACHE[slot].get_or_try_init(py, make)?.bind(py).clone(),
        None => make()?.into_bound(py),
    })
}

fn slot(dtype: DType) -> Option<usize> {
    Some(match dtype {
        DType::Bool => 0,
        DType::Int8 => 1,
        DType::Int16 => 2,
        DType::Int32 => 3,
        DType::Int64 => 4,
        DType::UInt8 => 5,
        DType::UInt16 => 6,
        DType::UInt32 => 7,
        DType::UInt64 => 8,
        DType::Float16 => 9,
        DType::BFloat16 => 10,
        DType::Float32 => 11,
        DType::Float64 => 12,
        DType::Date => 13,
        DType::DateTime(unit) => 14 + unit as usize,
        DType::TimeDelta(unit) => 18 + unit as usize,
        _ => return None,
    })
}
