//! A shape over one flat buffer.

mod convert;
mod dtype;

use arrow::array::{ArrayData, make_array};
use arrow::buffer::Buffer;
use arrow_array::ArrayRef;

pub use convert::Scalar;
pub(crate) use convert::{Converter, Number, with_number};
pub use dtype::{DType, Element};

use crate::error::{Result, bail};
use crate::memory::Block;

/// An immutable N-dimensional array in row-major order. Clones share their memory.
///
/// ```
/// let tensor = sheaf::Tensor::new([2, 3], &[1, 2, 3, 4, 5, 6])?;
/// assert_eq!(tensor.shape(), [2, 3]);
/// assert_eq!(tensor.values::<i32>()?[3], 4);
/// # Ok::<(), sheaf::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    data: Buffer,
}

impl Tensor {
    /// A tensor with a copy of `values`.
    pub fn new<T: Element>(shape: impl Into<Vec<usize>>, values: &[T]) -> Result<Self> {
        let mut block = Block::recycled(size_of_val(values))?;
        // SAFETY: no element type has padding.
        block.copy_from_slice(unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) });
        Self::from_buffer(T::DTYPE, shape, block.freeze())
    }

    /// A tensor over the bytes of an Arrow buffer, with no copy.
    pub fn from_buffer(dtype: DType, shape: impl Into<Vec<usize>>, data: Buffer) -> Result<Self> {
        let shape = shape.into();
        if shape.iter().try_fold(dtype.width(), |bytes, &size| bytes.checked_mul(size)) != Some(data.len()) {
            bail!(Value, "{} bytes do not make a tensor of {dtype}{shape:?}", data.len());
        }
        if data.as_ptr().align_offset(dtype.width()) != 0 {
            bail!(Value, "the bytes of a tensor of {dtype} must be aligned to {}", dtype.width());
        }
        Ok(Self { dtype, shape, data })
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Its bytes.
    pub fn buffer(&self) -> &Buffer {
        &self.data
    }

    /// Its elements, flat. Dates, times and durations are read as `i64`.
    pub fn values<T: Element>(&self) -> Result<&[T]> {
        if T::DTYPE != self.dtype && !(self.dtype.is_time() && T::DTYPE == DType::Int64) {
            bail!(Type, "expected a tensor of {}, found one of {}", T::DTYPE, self.dtype);
        }
        if self.dtype == DType::Bool && self.data.iter().fold(0, |all, byte| all | byte) > 1 {
            bail!(Value, "a tensor of bool holds a byte that is neither 0 nor 1");
        }
        // SAFETY: the buffer is aligned for `T`, and every bit pattern left is a valid `T`.
        Ok(unsafe { std::slice::from_raw_parts(self.data.as_ptr().cast(), self.data.len() / size_of::<T>()) })
    }

    /// Its elements as one flat Arrow array of [`DType::storage`], with no copy.
    pub(crate) fn storage(&self) -> ArrayRef {
        let len = self.data.len() / self.dtype.width();
        let data = ArrayData::builder(self.dtype.storage()).len(len).add_buffer(self.data.clone());
        make_array(data.build().expect("a tensor's buffer is aligned and of the right size"))
    }
}
