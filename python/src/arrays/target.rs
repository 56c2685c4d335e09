//! Converts tensors to a framework's arrays without copying.

use std::ptr::null_mut;

use numpy::npyffi::{NPY_ARRAY_WRITEABLE, NpyTypes, get_type_object};
use numpy::{PY_ARRAY_API, PyArrayDescrMethods};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use sheaf::{DType, Tensor};

use super::{frameworks, numpy_dtype};
use crate::error::{Result, bail};

/// The output framework and device: the `to=` and `device=` of a call.
pub struct Target(Framework);

/// Each converter takes a NumPy array. The JAX converter also takes a list of arrays.
enum Framework {
    NumPy,
    Arrow { convert: Py<PyAny> },
    Torch { convert: Py<PyAny>, convert_bfloat16: Py<PyAny> },
    Jax { convert: Py<PyAny>, narrows: bool },
}

impl Target {
    pub const NUMPY: Self = Self(Framework::NumPy);

    /// Imports the framework and validates the device.
    pub fn new(py: Python<'_>, to: &str, device: Option<&Bound<'_, PyAny>>) -> Result<Self> {
        let device = device.filter(|device| !device.is_none());
        if let ("numpy" | "arrow", Some(device)) = (to, device)
            && device.to_string() != "cpu"
        {
            bail!(Value, "device={device:?} needs to='torch' or to='jax', found to='{to}'");
        }
        let converter = |name| frameworks(py)?.call_method1(name, (device,));
        Ok(Self(match to {
            "numpy" => Framework::NumPy,
            "arrow" => Framework::Arrow { convert: frameworks(py)?.call_method0("arrow_converter")?.unbind() },
            "torch" if device.is_none() => {
                static ON_CPU: PyOnceLock<[Py<PyAny>; 2]> = PyOnceLock::new();
                let make = || {
                    PyResult::Ok([
                        converter("torch_converter")?.unbind(),
                        converter("torch_bfloat16_converter")?.unbind(),
                    ])
                };
                let [plain, bfloat16] = ON_CPU.get_or_try_init(py, make)?;
                Framework::Torch { convert: plain.clone_ref(py), convert_bfloat16: bfloat16.clone_ref(py) }
            }
            "torch" => Framework::Torch {
                convert: converter("torch_converter")?.unbind(),
                convert_bfloat16: converter("torch_bfloat16_converter")?.unbind(),
            },
            "jax" => Framework::Jax { convert: converter("jax_converter")?.unbind(), narrows: jax_narrows(py)? },
            _ => bail!(Value, "to must be 'numpy', 'torch', 'jax' or 'arrow', found '{to}'"),
        }))
    }

    /// The framework and device of an existing array. Any other object maps to NumPy.
    pub fn of(array: &Bound<'_, PyAny>) -> Result<Self> {
        if array.is_instance_of::<numpy::PyUntypedArray>() {
            return Ok(Self::NUMPY);
        }
        let (to, device): (String, Bound<'_, PyAny>) =
            frameworks(array.py())?.call_method1("target_of", (array,))?.extract()?;
        Self::new(array.py(), &to, Some(&device))
    }

    /// The output dtype for `dtype`, which differs only for JAX when its 64-bit types are disabled.
    ///
    /// [`Self::deliver`] also does this cast, but casting earlier saves a copy and lets errors report the row.
    pub fn narrowed(&self, dtype: DType) -> DType {
        if matches!(self.0, Framework::Jax { narrows: true, .. }) { to_32_bits(dtype) } else { dtype }
    }

    /// Returns a writable array over the tensor's memory, or over a copy if that memory is shared.
    pub fn deliver<'py>(&self, py: Python<'py>, tensor: Tensor) -> Result<Bound<'py, PyAny>> {
        match self.prepare(py, tensor)? {
            (array, Some(convert)) => Ok(convert.bind(py).call1((array,))?),
            (array, None) => Ok(array),
        }
    }

    /// Like [`Self::deliver`] for several tensors. JAX converts a list of arrays much faster than one at a time.
    pub fn deliver_all<'py>(&self, py: Python<'py>, tensors: Vec<Tensor>) -> Result<Vec<Bound<'py, PyAny>>> {
        let Framework::Jax { convert, .. } = &self.0 else {
            return tensors.into_iter().map(|tensor| self.deliver(py, tensor)).collect();
        };
        let arrays = tensors.into_iter().map(|tensor| Ok(self.prepare(py, tensor)?.0)).collect::<Result<Vec<_>>>()?;
        Ok(convert.bind(py).call1((arrays,))?.extract()?)
    }

    /// Returns the NumPy array, and the function that converts it to the framework's array.
    fn prepare<'py>(&self, py: Python<'py>, tensor: Tensor) -> Result<(Bound<'py, PyAny>, Option<&Py<PyAny>>)> {
        let dtype = tensor.dtype();
        let untimed = |dtype: DType| if dtype.is_time() { DType::Int64 } else { dtype };
        let (convert, tensor, seen_as) = match &self.0 {
            Framework::NumPy => return Ok((numpy_array(py, tensor, dtype)?, None)),
            Framework::Arrow { convert } => (convert, tensor, dtype),
            Framework::Torch { convert_bfloat16, .. } if dtype == DType::BFloat16 => {
                (convert_bfloat16, tensor, DType::Int16)
            }
            Framework::Torch { convert, .. } => (convert, tensor, untimed(dtype)),
            // Read the setting again, because it can change and JAX would then silently wrap large values.
            Framework::Jax { convert, .. } if dtype.width() == 8 && jax_narrows(py)? => {
                (convert, narrow(tensor)?, to_32_bits(dtype))
            }
            Framework::Jax { convert, .. } => (convert, tensor, untimed(dtype)),
        };
        Ok((numpy_array(py, tensor, seen_as)?, Some(convert)))
    }

    /// Whether [`Self::deliver_part`] supports `dtype`.
    pub fn takes_parts(&self, dtype: DType) -> bool {
        match self.0 {
            Framework::NumPy => true,
            Framework::Torch { .. } => dtype != DType::BFloat16 && !dtype.is_time(),
            Framework::Arrow { .. } | Framework::Jax { .. } => false,
        }
    }

    pub fn deliver_part<'py>(&self, py: Python<'py>, parts: &Parts, number: usize) -> Result<Bound<'py, PyAny>> {
        let memory = parts.memory.bind(py);
        let array = array_over(memory, number * memory.get().0.shape()[1], &parts.shape, parts.dtype)?;
        match &self.0 {
            Framework::Torch { convert, .. } => Ok(convert.bind(py).call1((array,))?),
            _ => Ok(array),
        }
    }
}

fn jax_narrows(py: Python<'_>) -> PyResult<bool> {
    frameworks(py)?.call_method0("jax_narrows")?.is_truthy()
}

fn to_32_bits(dtype: DType) -> DType {
    match dtype {
        DType::Float64 => DType::Float32,
        DType::UInt64 => DType::UInt32,
        _ if dtype.width() == 8 => DType::Int32,
        _ => dtype,
    }
}

fn narrow(tensor: Tensor) -> Result<Tensor> {
    let dtype = to_32_bits(tensor.dtype());
    match tensor.cast(dtype) {
        Ok(narrow) => Ok(narrow),
        Err(error) => bail!(Value, "{error}: JAX has 64-bit types only with jax_enable_x64"),
    }
}

/// Keeps an array's memory alive, and recycles it afterwards.
#[pyclass(frozen, module = "sheaf._native")]
struct Memory(Tensor);

/// A tensor split into equal parts along its first axis. Each part is delivered once, as a separate array.
pub struct Parts {
    memory: Py<Memory>,
    dtype: DType,
    shape: Vec<usize>,
}

impl Parts {
    pub fn new(py: Python<'_>, tensor: &Tensor, count: usize) -> Result<Self> {
        let shape = [&[tensor.shape()[0] / count], &tensor.shape()[1..]].concat();
        Ok(Self { memory: Py::new(py, Memory(tensor.aligned_parts(count)?))?, dtype: tensor.dtype(), shape })
    }
}

/// A copy of `array[row]` as NumPy would return it: a scalar, or an array with one axis fewer.
pub fn numpy_row<'py>(py: Python<'py>, tensor: &Tensor, row: usize) -> Result<Bound<'py, PyAny>> {
    let dtype = tensor.dtype();
    let shape = &tensor.shape()[1..];
    let width = shape.iter().product::<usize>() * dtype.width();
    if !shape.is_empty() {
        let bytes = tensor.buffer().slice_with_length(row * width, width);
        return numpy_array(py, Tensor::from_buffer(dtype, shape, bytes)?, dtype);
    }
    let descr = numpy_dtype(py, dtype)?;
    let bytes = &tensor.buffer()[row * width..][..width];
    // SAFETY: the bytes are one aligned element of that dtype, which NumPy copies. The result is a new reference or null.
    Ok(unsafe {
        let scalar = PY_ARRAY_API.PyArray_Scalar(py, bytes.as_ptr() as _, descr.as_dtype_ptr(), null_mut());
        Bound::from_owned_ptr_or_err(py, scalar)?
    })
}

/// `seen_as` must have the same width as the tensor's dtype.
fn numpy_array(py: Python<'_>, tensor: Tensor, seen_as: DType) -> Result<Bound<'_, PyAny>> {
    let memory = Bound::new(py, Memory(tensor.into_writable()?))?;
    array_over(&memory, 0, memory.get().0.shape(), seen_as)
}

/// Creates an array that starts `offset` bytes into `memory`. No other array may overlap those bytes.
fn array_over<'py>(
    memory: &Bound<'py, Memory>,
    offset: usize,
    shape: &[usize],
    dtype: DType,
) -> Result<Bound<'py, PyAny>> {
    let py = memory.py();
    let bytes = &memory.get().0.buffer()[offset..][..shape.iter().product::<usize>() * dtype.width()];
    let descr = numpy_dtype(py, dtype)?;
    // SAFETY: the shape describes the bytes and each size fits an `isize`. Nothing else refers to them, and the
    // array's base keeps them alive. Both calls steal the reference that they are given.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            get_type_object(py, NpyTypes::PyArray_Type),
            descr.into_dtype_ptr(),
            shape.len() as _,
            shape.as_ptr() as _,
            null_mut(),
            bytes.as_ptr() as _,
            NPY_ARRAY_WRITEABLE,
            null_mut(),
        );
        let Ok(array) = Bound::from_owned_ptr_or_err(py, array) else {
            bail!(Value, "NumPy cannot represent an array of shape {shape:?}");
        };
        if PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), memory.clone().into_ptr()) != 0 {
            return Err(PyErr::fetch(py).into());
        }
        Ok(array)
    }
}
