//! Borrows PyTorch tensors through DLPack's C interface, which is many times faster than `Tensor.numpy()`.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::panic::AssertUnwindSafe;
use std::ptr::NonNull;
use std::sync::Arc;

use arrow::buffer::Buffer;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyType};
use pyo3::{ffi, intern};
use sheaf::{DType, Tensor};

const CPU: i32 = 1;

/// `DLTensor` in dlpack.h.
#[repr(C)]
struct DlTensor {
    data: *mut u8,
    device: [i32; 2],
    ndim: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

type Describe = unsafe extern "C" fn(*mut ffi::PyObject, *mut DlTensor) -> c_int;

/// The start of `DLPackExchangeAPI` in dlpack.h.
#[repr(C)]
struct DlExchangeApi {
    version: [u32; 2],
    unused: [*const c_void; 4],
    describe: Option<Describe>,
}

/// The class `torch.Tensor`, and its DLPack function that describes an instance.
pub struct Torch<'py> {
    class: Bound<'py, PyType>,
    describe: Describe,
}

impl<'py> Torch<'py> {
    /// Returns `None` unless a recent enough PyTorch has already been imported.
    pub fn find(py: Python<'py>) -> Option<Self> {
        let torch = py.import("sys").ok()?.getattr("modules").ok()?.get_item("torch").ok()?;
        let class = torch.getattr("Tensor").ok()?.cast_into::<PyType>().ok()?;
        let capsule = class.getattr("__dlpack_c_exchange_api__").ok()?.cast_into::<PyCapsule>().ok()?;
        let exchange = capsule.pointer_checked(Some(c"dlpack_exchange_api")).ok()?.cast::<DlExchangeApi>().as_ptr();
        // SAFETY: a capsule with this name points to a static table that begins with its version. The other fields are
        // read only for the major version that has this layout.
        let describe = unsafe { if (*exchange).version[0] == 1 { (*exchange).describe } else { None } }?;
        Some(Self { class, describe })
    }

    /// Borrows a contiguous CPU tensor without copying. Returns `None` for anything else.
    ///
    /// # Safety
    /// `resize_` and `set_` free a tensor's memory while the tensor is still alive. So the result may be read only if
    /// no Python code has run, on any thread, since this call or since [`Self::still_holds`] returned true for it.
    pub unsafe fn borrow(&self, value: &Bound<'py, PyAny>) -> Option<Tensor> {
        let py = value.py();
        // For a subclass or a lazily negated view, the memory may not contain the logical values.
        if !value.is_exact_instance(&self.class) || value.call_method0(intern!(py, "is_neg")).ok()?.is_truthy().ok()? {
            return None;
        }
        let (start, dtype, shape) = self.memory_of(value)?;
        let bytes = shape.iter().product::<usize>() * dtype.width();
        let owner = AssertUnwindSafe(value.clone().unbind());
        // SAFETY: the tensor's elements are these bytes, for as long as the caller reads them.
        let data = unsafe { Buffer::from_custom_allocation(start, bytes, Arc::new(owner)) };
        Tensor::from_buffer(dtype, shape, data).ok()
    }

    /// Whether `value` still uses the memory that was borrowed from it. Runs no Python code.
    pub fn still_holds(&self, value: &Bound<'py, PyAny>, borrowed: &Buffer) -> bool {
        self.memory_of(value).is_some_and(|(start, dtype, shape)| {
            let bytes = shape.iter().product::<usize>() * dtype.width();
            (start.as_ptr().cast_const(), bytes) == (borrowed.as_ptr(), borrowed.len())
        })
    }

    fn memory_of(&self, value: &Bound<'py, PyAny>) -> Option<(NonNull<u8>, DType, Vec<usize>)> {
        if !value.is_exact_instance(&self.class) {
            return None;
        }
        let mut described = MaybeUninit::uninit();
        // SAFETY: `value` is an instance of the class that the function belongs to.
        if unsafe { (self.describe)(value.as_ptr(), described.as_mut_ptr()) } != 0 {
            PyErr::take(value.py());
            return None;
        }
        // SAFETY: the call succeeded, so it has written every field.
        let described = unsafe { described.assume_init() };
        let start =
            NonNull::new(described.data).filter(|_| described.device[0] == CPU && described.byte_offset == 0)?;
        Some((start, described.dtype()?, described.contiguous_shape()?))
    }
}

impl DlTensor {
    fn dtype(&self) -> Option<DType> {
        Some(match (self.code, self.bits, self.lanes) {
            (0, 8, 1) => DType::Int8,
            (0, 16, 1) => DType::Int16,
            (0, 32, 1) => DType::Int32,
            (0, 64, 1) => DType::Int64,
            (1, 8, 1) => DType::UInt8,
            (2, 16, 1) => DType::Float16,
            (2, 32, 1) => DType::Float32,
            (2, 64, 1) => DType::Float64,
            (4, 16, 1) => DType::BFloat16,
            (6, 8, 1) => DType::Bool,
            _ => return None,
        })
    }

    fn contiguous_shape(&self) -> Option<Vec<usize>> {
        let mut shape = vec![0; usize::try_from(self.ndim).ok()?];
        let mut elements = 1i64;
        for (axis, target) in shape.iter_mut().enumerate().rev() {
            // SAFETY: both arrays have `ndim` entries, and no Python has run since they were described.
            let (size, stride) =
                unsafe { (*self.shape.add(axis), *NonNull::new(self.strides.cast_mut())?.as_ptr().add(axis)) };
            if size > 1 && stride != elements {
                return None;
            }
            *target = usize::try_from(size).ok()?;
            elements = elements.checked_mul(size)?;
        }
        Some(shape)
    }
}
