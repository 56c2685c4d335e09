//! NumPy's index expressions.

use std::ops::{Range, RangeFrom, RangeFull, RangeTo};

use arrow::buffer::BooleanBuffer;

use super::kernels::filtered;
use super::positions::{packed, true_positions};
use super::selection::ElementSelection;
use super::selector::Selector;
use super::{DType, Tensor};
use crate::error::{Result, bail};
use crate::memory::{Block, reserve};

/// One item of an index. A slice of them means what the same tuple means to NumPy.
///
/// | Python | Rust |
/// |---|---|
/// | `x[-1]` | `(-1).into()` |
/// | `x[1:3]`, `x[1:]`, `x[:]` | `(1..3).into()`, `(1..).into()`, `(..).into()` |
/// | `x[::-1]` | `Index::Slice { start: None, stop: None, step: -1 }` |
/// | `x[None]`, `x[...]` | `Index::NewAxis`, `Index::Ellipsis` |
/// | `x[rows]`, `x[mask]` | `rows.into()`, `mask.into()`, from a [`Tensor`] |
///
/// ```
/// use sheaf::{Index, Tensor};
/// let x = Tensor::new([2, 3], &[1, 2, 3, 4, 5, 6])?;
/// let columns = x.getitem(&[Index::Ellipsis, Tensor::new([2], &[-1, 0])?.into()])?;
/// assert_eq!(columns, Tensor::new([2, 2], &[3, 1, 6, 4])?);
/// # Ok::<(), sheaf::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Index {
    /// One position, counted from the end if it is negative. Its axis is dropped.
    Int(i64),
    /// Evenly spaced positions. Ends are counted from the end if they are negative, and clamped to the axis.
    Slice {
        /// The first position. None starts at the beginning, or at the end if `step` is negative.
        start: Option<i64>,
        /// The position to stop before. None continues to the end of the axis.
        stop: Option<i64>,
        /// The distance from one position to the next, which is not zero.
        step: i64,
    },
    /// A new axis of size 1.
    NewAxis,
    /// All the axes that no other item indexes.
    Ellipsis,
    /// Integer positions on one axis, or a mask of bools over as many axes as it has.
    Array(Tensor),
}

macro_rules! index_from {
    ($($from:ty => |$value:pat_param| $index:expr),* $(,)?) => {$(
        impl From<$from> for Index {
            fn from($value: $from) -> Self {
                $index
            }
        }
    )*};
}
index_from!(
    i64 => |position| Self::Int(position),
    Tensor => |array| Self::Array(array),
    Range<i64> => |range| Self::Slice { start: Some(range.start), stop: Some(range.end), step: 1 },
    RangeFrom<i64> => |range| Self::Slice { start: Some(range.start), stop: None, step: 1 },
    RangeTo<i64> => |range| Self::Slice { start: None, stop: Some(range.end), step: 1 },
    RangeFull => |_| Self::Slice { start: None, stop: None, step: 1 },
);

impl Index {
    /// The positions that the index selects among `len` rows, in order.
    pub(crate) fn rows(&self, len: u64) -> Result<Vec<u64>> {
        let selection = Selector::new(std::slice::from_ref(self))?.select(&[len as usize])?;
        if selection.shape().len() > 1 {
            bail!(Index, "rows are chosen by an integer, a slice, or an array or mask with one axis");
        }
        let mut rows = Vec::new();
        reserve(&mut rows, selection.shape().iter().product())?;
        selection.for_each_run(|run| rows.extend(run.start as u64..run.end as u64));
        Ok(rows)
    }
}

/// A mask of bools as bits, which is cheap to apply to many tensors of its shape.
#[derive(Debug)]
pub struct Mask<'a> {
    shape: &'a [usize],
    bits: BooleanBuffer,
}

impl<'a> Mask<'a> {
    /// Returns an error unless the tensor's dtype is bool.
    pub fn new(mask: &'a Tensor) -> Result<Self> {
        if mask.dtype != DType::Bool {
            bail!(Type, "expected a mask of bool, found one of {}", mask.dtype);
        }
        Ok(Self { shape: &mask.shape, bits: packed(&mask.data)? })
    }

    /// The flat positions where the mask is true.
    pub fn positions(&self) -> Result<Tensor> {
        true_positions(&self.bits)
    }

    /// The elements of `tensor` where the mask is true.
    pub fn apply(&self, tensor: &Tensor) -> Result<Tensor> {
        if self.shape != tensor.shape {
            bail!(Value, "expected a mask of the array's shape {:?}, found {:?}", tensor.shape, self.shape);
        }
        filtered(tensor, &self.bits)
    }
}

impl Tensor {
    /// NumPy's `x[index]`. A contiguous selection shares this tensor's memory.
    pub fn getitem(&self, index: &[Index]) -> Result<Self> {
        self.select(&Selector::new(index)?)
    }

    /// A copy after NumPy's `x[index] = value`. The value broadcasts, and is cast as [`Self::cast`] does.
    pub fn setitem(&self, index: &[Index], value: &Self) -> Result<Self> {
        self.assign(&Selector::new(index)?, value)
    }

    /// The elements where a mask of the same shape is true, and their flat positions as `int64`.
    pub fn cond_take(&self, mask: &Self) -> Result<(Self, Self)> {
        let mask = Mask::new(mask)?;
        Ok((mask.apply(self)?, mask.positions()?))
    }

    /// [`Self::getitem`] with an index that is reused for many tensors.
    #[doc(hidden)]
    pub fn select(&self, selector: &Selector) -> Result<Self> {
        if let Some(rows) = selector.take_rows(self.dtype, &self.shape, &self.data) {
            return rows;
        }
        let selection = selector.select(&self.shape)?;
        let width = self.dtype.width();
        let Some(run) = selection.only_run() else {
            return selection.read(self.dtype, &self.data);
        };
        let data = self.data.slice_with_length(run.start * width, run.len() * width);
        Ok(Self { shape: selection.shape().to_vec(), data, ..*self })
    }

    /// [`Self::setitem`] with an index that is reused for many tensors.
    #[doc(hidden)]
    pub fn assign(&self, selector: &Selector, value: &Self) -> Result<Self> {
        let selection = selector.select(&self.shape)?;
        let write = selection.prepare_write(value.clone().cast(self.dtype)?)?;
        let mut block = Block::recycled(self.data.len())?;
        block.copy_from_slice(&self.data);
        write.apply(&mut block);
        Self::from_block(self.dtype, self.shape.clone(), block)
    }

    /// The tensor repeated to fill `shape`, by NumPy's rules.
    pub(crate) fn broadcast_to(self, shape: &[usize]) -> Result<Self> {
        if self.shape == shape {
            Ok(self)
        } else {
            ElementSelection::broadcast(&self.shape, shape)?.read(self.dtype, &self.data)
        }
    }
}
