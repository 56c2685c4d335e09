//! A fast path for dicts of numbers and of arrays that exactly match their specs: one copy, and no layout.

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString};
use sheaf::{ColumnPath, DType, Element, Spec, Tensor, TensorBytes};

use crate::Object;
use crate::arrays::{Target, plain_view, to_tensor};
use crate::values::Torch;

/// NumPy arrays larger than this in total are copied without the GIL.
const MAX_QUICK_BYTES: usize = 1 << 20;
/// Larger batches take the general path, which rejects those that are too large.
const MAX_BYTES: usize = 1 << 31;

/// Returns `None` for any other samples, including invalid ones.
pub fn collate<'py>(
    samples: &Bound<'py, PyList>,
    specs: &[(ColumnPath, Spec)],
    target: &Target,
) -> Option<Object<'py>> {
    let py = samples.py();
    let samples: Vec<_> =
        samples.iter().map(|sample| sample.cast_into_exact::<PyDict>().ok()).collect::<Option<_>>()?;
    let first = samples.first().filter(|first| samples.iter().all(|sample| sample.len() == first.len()))?;
    // Check every column before copying any.
    let mut columns = Vec::with_capacity(first.len());
    for (key, value) in first {
        let path = ColumnPath::from(key.cast_exact::<PyString>().ok()?.to_str().ok()?);
        let spec = specs.iter().find(|(spec_path, _)| *spec_path == path).map(|(_, spec)| spec);
        let is_number = value.is_instance_of::<PyInt>() || value.is_instance_of::<PyFloat>();
        if !spec.map_or(is_number, |spec| spec.numel().is_some() && spec.dtype().is_some_and(is_plain)) {
            return None;
        }
        columns.push((key, spec, is_number));
    }
    if columns.is_empty() || columns.iter().filter(|(_, spec, _)| spec.is_some()).count() < specs.len() {
        return None;
    }
    let batch = PyDict::new(py);
    let mut room = MAX_BYTES;
    for (key, spec, is_number) in columns {
        let mut values = Vec::with_capacity(samples.len());
        for sample in &samples {
            values.push(sample.get_item(&key).ok()??);
        }
        let tensor = if is_number { numbers(&values) } else { arrays(&values, spec?, room) }?;
        spec.map_or(Ok(()), |spec| spec.validate_from(&tensor, 1)).ok()?;
        room = room.checked_sub(tensor.buffer().len())?;
        batch.set_item(key, target.deliver(py, tensor).ok()?).ok()?;
    }
    Some(batch.into_any())
}

/// bfloat16 and times are converted differently for each framework.
fn is_plain(dtype: DType) -> bool {
    dtype != DType::BFloat16 && !dtype.is_time()
}

/// Reads Python numbers that all have the same class.
fn numbers(values: &[Object<'_>]) -> Option<Tensor> {
    fn all<T: Element>(values: &[Object<'_>], read: impl Fn(&Object<'_>) -> Option<T>) -> Option<Tensor> {
        let mut numbers = Vec::with_capacity(values.len());
        for value in values {
            numbers.push(read(value)?);
        }
        Tensor::new([numbers.len()], &numbers).ok()
    }
    all(values, |value| value.cast_exact::<PyInt>().ok()?.extract::<i64>().ok())
        .or_else(|| all(values, |value| Some(value.cast_exact::<PyFloat>().ok()?.value())))
        .or_else(|| all(values, |value| Some(value.cast_exact::<PyBool>().ok()?.is_true())))
}

/// Stacks NumPy or PyTorch arrays that have the spec's dtype and shape, into at most `room` bytes.
fn arrays(values: &[Object<'_>], spec: &Spec, room: usize) -> Option<Tensor> {
    let py = values[0].py();
    let dtype = spec.dtype()?;
    let shape = spec.fixed_shape()?;
    let width = spec.numel()?.checked_mul(dtype.width()).filter(|width| (1..=room / values.len()).contains(width))?;
    let copy = |from: TensorBytes, to: &mut [u8]| {
        (from.dtype == dtype && from.shape == shape).then(|| to.copy_from_slice(from.bytes))
    };
    let copy_tensor = |from: &Tensor, to: &mut [u8]| {
        copy(TensorBytes { dtype: from.dtype(), shape: from.shape(), bytes: from.buffer() }, to)
    };
    Tensor::written(dtype, [&[values.len()], &shape[..]].concat(), |bytes| {
        let is_quick = bytes.len() <= MAX_QUICK_BYTES;
        let mut rows = bytes.chunks_exact_mut(width).zip(values);
        if !values[0].is_exact_instance_of::<numpy::PyUntypedArray>() {
            let torch = Torch::find(py)?;
            // SAFETY: each is copied before any Python runs.
            return rows.try_for_each(|(row, value)| copy_tensor(&unsafe { torch.borrow(value) }?, row));
        }
        if is_quick {
            // SAFETY: as above.
            return rows.try_for_each(|(row, value)| copy(unsafe { plain_view(value) }?, row));
        }
        let borrow = |value: &Object<'_>| to_tensor(value.cast_exact::<numpy::PyUntypedArray>().ok()?).ok();
        let mut rows: Vec<_> = rows.map(|(row, value)| Some((row, borrow(value)?))).collect::<Option<_>>()?;
        py.detach(|| rows.iter_mut().try_for_each(|(row, tensor)| copy_tensor(tensor, row)))
    })
}
