//! Hands tensors to a framework, with no copy.

use std::ptr::null_mut;

use numpy::npyffi::{NPY_ARRAY_WRITEABLE, NpyTypes, get_type_object};
use numpy::{PY_ARRAY_API, PyArrayDescrMethods};
use pyo3::prelude::*;
use sheaf::{DType, Tensor};

use super::{frameworks, numpy_dtype};
use crate::error::{Result, bail};

/// Where arrays go: the `to=` and `device=` of a call.
pub struct Target(Framework);

/// Each function takes a NumPy array.
enum Framework {
    NumPy,
    Arrow { convert: Py<PyAny> },
    Torch { convert: Py<PyAny>, convert_bfloat16: Py<PyAny> },
    Jax { convert: Py<PyAny>, narrows: bool },
}

impl Target {
    pub const NUMPY: Self = Self(Framework::NumPy);

    /// Imports the framework and checks the device.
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
            "torch" => Framework::Torch {
                convert: converter("torch_converter")?.unbind(),
                convert_bfloat16: converter("torch_bfloat16_converter")?.unbind(),
            },
            "jax" => Framework::Jax { convert: converter("jax_converter")?.unbind(), narrows: jax_narrows(py)? },
            _ => bail!(Value, "to must be 'numpy', 'torch', 'jax' or 'arrow', found '{to}'"),
        }))
    }

    /// The framework and device that an array is already in. Anything else goes to NumPy.
    pub fn of(array: &Bound<'_, PyAny>) -> Result<Self> {
        if array.is_instance_of::<numpy::PyUntypedArray>() {
            return Ok(Self::NUMPY);
        }
        let (to, device): (String, Bound<'_, PyAny>) =
            frameworks(array.py())?.call_method1("target_of", (array,))?.extract()?;
        Self::new(array.py(), &to, Some(&device))
    }

    /// The dtype that values of `dtype` end up in: JAX has no 64-bit types unless they are enabled.
    ///
    /// [`Self::deliver`] makes this cast too, but a caller that makes it first saves a copy and can name the row.
    pub fn narrowed(&self, dtype: DType) -> DType {
        if matches!(self.0, Framework::Jax { narrows: true, .. }) { to_32_bits(dtype) } else { dtype }
    }

    /// A writable array over the tensor's memory, or over a copy if anything else refers to that memory.
    pub fn deliver<'py>(&self, py: Python<'py>, tensor: Tensor) -> Result<Bound<'py, PyAny>> {
        let dtype = tensor.dtype();
        let untimed = |dtype: DType| if dtype.is_time() { DType::Int64 } else { dtype };
        let (convert, tensor, seen_as) = match &self.0 {
            Framework::NumPy => return numpy_array(py, tensor, dtype),
            Framework::Arrow { convert } => (convert, tensor, dtype),
            Framework::Torch { convert_bfloat16, .. } if dtype == DType::BFloat16 => {
                (convert_bfloat16, tensor, DType::Int16)
            }
            Framework::Torch { convert, .. } => (convert, tensor, untimed(dtype)),
            // The setting is read again because it can change, and JAX would then wrap in silence.
            Framework::Jax { convert, .. } if dtype.width() == 8 && jax_narrows(py)? => {
                (convert, narrow(tensor)?, to_32_bits(dtype))
            }
            Framework::Jax { convert, .. } => (convert, tensor, untimed(dtype)),
        };
        Ok(convert.bind(py).call1((numpy_array(py, tensor, seen_as)?,))?)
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

/// Keeps an array's memory alive, and lets it be recycled afterwards.
#[pyclass(frozen, module = "sheaf._native")]
struct Memory(Tensor);

/// `seen_as` has the width of the tensor's dtype.
fn numpy_array(py: Python<'_>, tensor: Tensor, seen_as: DType) -> Result<Bound<'_, PyAny>> {
    assert_eq!(seen_as.width(), tensor.dtype().width());
    let descr = numpy_dtype(py, seen_as)?;
    let memory = Bound::new(py, Memory(tensor.into_writable()?))?;
    let tensor = &memory.get().0;
    // SAFETY: the shape describes the buffer and each size fits an `isize`. Nothing else refers to the buffer,
    // and the array's base keeps it alive. Both calls take over the reference that they are given.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            get_type_object(py, NpyTypes::PyArray_Type),
            descr.into_dtype_ptr(),
            tensor.shape().len() as _,
            tensor.shape().as_ptr() as _,
            null_mut(),
            tensor.buffer().as_ptr() as _,
            NPY_ARRAY_WRITEABLE,
            null_mut(),
        );
        let Ok(array) = Bound::from_owned_ptr_or_err(py, array) else {
            bail!(Value, "NumPy cannot hold an array of shape {:?}", tensor.shape());
        };
        if PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), memory.into_ptr()) != 0 {
            return Err(PyErr::fetch(py).into());
        }
        Ok(array)
    }
}
