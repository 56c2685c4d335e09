//! A shape over one flat buffer.

mod convert;
mod dtype;
mod gather;
mod index;
mod kernels;
mod positions;
mod selection;
mod selector;

use arrow::array::{ArrayData, make_array};
use arrow::buffer::Buffer;
use arrow_array::ArrayRef;

pub use convert::Scalar;
pub(crate) use convert::{Converter, Number, cast_array, with_number};
pub(crate) use dtype::NOT_A_TIME;
pub use dtype::{DType, Element};
pub(crate) use gather::{CACHE_LINE, gather, prefetch_row, scatter};
pub use index::{Index, Mask};
pub use selector::Selector;

use crate::error::{Result, bail};
use crate::memory::{ALIGNMENT, Block};

/// An immutable N-dimensional array in row-major order. Clones share their memory.
///
/// ```
/// let tensor = sheaf::Tensor::new([2, 3], &[1, 2, 3, 4, 5, 6])?;
/// assert_eq!(tensor.shape(), [2, 3]);
/// assert_eq!(tensor.values::<i32>()?[3], 4);
/// # Ok::<(), sheaf::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    data: Buffer,
    /// Whether `data` was allocated for a tensor, instead of being shared with another owner.
    is_own: bool,
}

/// A tensor in memory that is borrowed, and need not be aligned.
#[derive(Clone, Copy, Debug)]
pub struct TensorBytes<'a> {
    /// The type of the elements.
    pub dtype: DType,
    /// The size of each axis.
    pub shape: &'a [usize],
    /// The elements in row-major order.
    pub bytes: &'a [u8],
}

/// Equal in dtype, in shape and bit for bit.
impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.dtype == other.dtype && self.shape == other.shape && self.data == other.data
    }
}

/// The size in bytes of a tensor of this dtype and shape, or an error if that overflows.
pub(crate) fn byte_size(dtype: DType, shape: &[usize]) -> Result<usize> {
    // Empty axes are left out of the check, so that no stride of an empty tensor overflows either.
    let bytes = shape.iter().try_fold(dtype.width(), |bytes, &size| bytes.checked_mul(size.max(1)));
    match bytes.filter(|&bytes| isize::try_from(bytes).is_ok()) {
        Some(_) if shape.contains(&0) => Ok(0),
        Some(bytes) => Ok(bytes),
        None => bail!(Memory, "a tensor of {dtype}{shape:?} cannot be allocated"),
    }
}

impl Tensor {
    /// A tensor with a copy of `values`.
    pub fn new<T: Element>(shape: impl Into<Vec<usize>>, values: &[T]) -> Result<Self> {
        let mut block = Block::recycled(size_of_val(values))?;
        // SAFETY: no element type has padding.
        block.copy_from_slice(unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) });
        Self::from_block(T::DTYPE, shape, block)
    }

    /// A tensor of freshly written bytes. Unlike one from [`Self::from_buffer`], it reaches Python with no copy.
    pub(crate) fn from_block(dtype: DType, shape: impl Into<Vec<usize>>, block: Block) -> Result<Self> {
        Ok(Self { is_own: true, ..Self::from_buffer(dtype, shape, block.freeze())? })
    }

    /// A tensor whose bytes are all written by `write`. None if `write` or the allocation fails.
    #[doc(hidden)]
    pub fn written(dtype: DType, shape: Vec<usize>, write: impl FnOnce(&mut [u8]) -> Option<()>) -> Option<Self> {
        let mut block = Block::recycled(byte_size(dtype, &shape).ok()?).ok()?;
        write(&mut block)?;
        Self::from_block(dtype, shape, block).ok()
    }

    /// A tensor with one value everywhere, which must fit `dtype`.
    pub fn full(dtype: DType, shape: impl Into<Vec<usize>>, value: impl Into<Scalar>) -> Result<Self> {
        let shape = shape.into();
        let element = value.into().to_bytes(dtype)?;
        let mut block = Block::zeroed(byte_size(dtype, &shape)?)?;
        if element != [0; 8] {
            block.chunks_exact_mut(dtype.width()).for_each(|to| to.copy_from_slice(&element[..to.len()]));
        }
        Self::from_block(dtype, shape, block)
    }

    /// A tensor over the bytes of an Arrow buffer, with no copy.
    pub fn from_buffer(dtype: DType, shape: impl Into<Vec<usize>>, data: Buffer) -> Result<Self> {
        let shape = shape.into();
        if byte_size(dtype, &shape)? != data.len() {
            bail!(Value, "{} bytes do not make a tensor of {dtype}{shape:?}", data.len());
        }
        if data.as_ptr().align_offset(dtype.width()) != 0 {
            bail!(Value, "the bytes of a tensor of {dtype} must be aligned to {}", dtype.width());
        }
        Ok(Self { dtype, shape, data, is_own: false })
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The underlying bytes.
    pub fn buffer(&self) -> &Buffer {
        &self.data
    }

    /// The elements, flattened. Dates, times and durations are read as `i64`.
    pub fn values<T: Element>(&self) -> Result<&[T]> {
        if T::DTYPE != self.dtype && !(self.dtype.is_time() && T::DTYPE == DType::Int64) {
            bail!(Type, "expected a tensor of {}, found one of {}", T::DTYPE, self.dtype);
        }
        if self.dtype == DType::Bool && self.data.iter().fold(0, |all, byte| all | byte) > 1 {
            bail!(Value, "a tensor of bool contains a byte that is neither 0 nor 1");
        }
        // SAFETY: the buffer is aligned for `T`, and every bit pattern left is a valid `T`.
        Ok(unsafe { std::slice::from_raw_parts(self.data.as_ptr().cast(), self.data.len() / size_of::<T>()) })
    }

    /// The same elements under another shape, with no copy.
    pub fn reshape(self, shape: impl Into<Vec<usize>>) -> Result<Self> {
        let shape = shape.into();
        if byte_size(self.dtype, &shape)? != self.data.len() {
            bail!(Value, "a tensor of shape {:?} cannot take the shape {shape:?}", self.shape);
        }
        Ok(Self { shape, ..self })
    }

    /// The same values in another dtype. Floats may round; any other change of a value is an error.
    pub fn cast(self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype { Ok(self) } else { self.converted(dtype) }
    }

    /// As [`Self::cast`], always as a copy.
    #[doc(hidden)]
    pub fn converted(&self, dtype: DType) -> Result<Self> {
        let converter = Converter::new(self.dtype, dtype)?;
        let mut block = Block::recycled(byte_size(dtype, &self.shape)?)?;
        converter.run_checked(&self.data, &mut block)?;
        Self::from_block(dtype, self.shape.clone(), block)
    }

    /// The bytes split into `count` equal parts, each aligned to 64 bytes and returned as a row of `uint8`.
    ///
    /// They are copied unless they are already aligned, in memory that sheaf allocated for this tensor.
    #[doc(hidden)]
    pub fn aligned_parts(&self, count: usize) -> Result<Self> {
        let width = self.data.len() / count;
        let stride = width.max(1).next_multiple_of(ALIGNMENT);
        if stride == width && self.is_own && self.data.as_ptr().align_offset(ALIGNMENT) == 0 {
            return Self::from_buffer(DType::UInt8, [count, stride], self.data.clone());
        }
        let mut block = Block::recycled(count * stride)?;
        scatter(&self.data, width, &mut block, stride);
        Self::from_block(DType::UInt8, [count, stride], block)
    }

    /// A range of the first axis, with no copy.
    pub(crate) fn rows(&self, rows: std::ops::Range<usize>) -> Self {
        let width = self.data.len() / self.shape[0].max(1);
        let data = self.data.slice_with_length(rows.start * width, rows.len() * width);
        Self { dtype: self.dtype, shape: [&[rows.len()], &self.shape[1..]].concat(), data, is_own: false }
    }

    /// The same tensor in 64-byte aligned memory that nothing else refers to. It copies only if it must.
    pub fn into_unshared(self) -> Result<Self> {
        if self.data.as_ptr().align_offset(ALIGNMENT) == 0 { self.into_writable() } else { self.copied() }
    }

    /// As [`Self::into_unshared`], but aligned only for its dtype, like the output of Arrow's `take`.
    #[doc(hidden)]
    pub fn into_writable(self) -> Result<Self> {
        let is_unshared = self.is_own && self.data.strong_count() == 1 && self.data.ptr_offset() == 0;
        if is_unshared { Ok(self) } else { self.copied() }
    }

    fn copied(self) -> Result<Self> {
        let mut block = Block::recycled(self.data.len())?;
        block.copy_from_slice(&self.data);
        Self::from_block(self.dtype, self.shape, block)
    }

    /// The elements as one flat Arrow array of [`DType::storage`], with no copy.
    pub(crate) fn storage(&self) -> ArrayRef {
        let len = self.data.len() / self.dtype.width();
        let data = ArrayData::builder(self.dtype.storage()).len(len).add_buffer(self.data.clone());
        make_array(data.build().expect("a tensor's buffer is aligned and of the right size"))
    }
}
