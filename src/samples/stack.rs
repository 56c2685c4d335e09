//! Stacking with zeros and no masks, as GluonTS does it.

use super::pad::{batch_block, pad_rows};
use super::promotion::{first_rounded, widest};
use crate::error::{Result, bail, error};
use crate::tensor::Converter;
use crate::tree::Tree;
use crate::{DType, Pad, Scalar, Side, Tensor};

/// Joins tensors on a new first axis.
///
/// ```
/// use sheaf::{Stack, Tensor};
///
/// let stacked = Stack::new().variable_length(true).apply(&[Tensor::new([2], &[1, 2])?, Tensor::new([1], &[3])?])?;
/// assert_eq!(stacked, Tensor::new([2, 2], &[1.0f32, 2.0, 3.0, 0.0])?);
/// # Ok::<(), sheaf::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Stack {
    dtype: Option<DType>,
    /// Integers may only be rounded if the dtype was set explicitly.
    is_dtype_chosen: bool,
    variable_length: bool,
    side: Side,
}

impl Default for Stack {
    fn default() -> Self {
        Self { dtype: Some(DType::Float32), is_dtype_chosen: false, variable_length: false, side: Side::Right }
    }
}

impl Stack {
    /// Accepts tensors of one shape, and casts them to `float32`. An integer that this would round is an error.
    pub fn new() -> Self {
        Self::default()
    }

    /// The dtype to cast to, or `None` for the tensors' own. Floats become integers by truncating toward zero.
    pub fn dtype(self, dtype: impl Into<Option<DType>>) -> Self {
        let dtype = dtype.into();
        Self { dtype, is_dtype_chosen: dtype.is_some(), ..self }
    }

    /// Whether the first axes are padded to the longest, and to at least 1.
    pub fn variable_length(self, variable_length: bool) -> Self {
        Self { variable_length, ..self }
    }

    /// Where the padding goes.
    pub fn side(self, side: Side) -> Self {
        Self { side, ..self }
    }

    /// Stacks the tensors.
    pub fn apply(&self, tensors: &[Tensor]) -> Result<Tensor> {
        let Some(first) = tensors.first() else { bail!(Value, "expected at least one sample, found none") };
        let ragged = usize::from(self.variable_length && !first.shape().is_empty());
        if let Some(row) =
            tensors.iter().position(|tensor| tensor.shape().get(ragged..) != Some(&first.shape()[ragged..]))
        {
            let rule = if ragged == 1 { "that differ only along their first axis" } else { "of one shape" };
            let error =
                error!(Value, "expected arrays {rule}, found {:?} and {:?}", first.shape(), tensors[row].shape());
            return Err(error.at_row(row as u64));
        }
        let dtype = match self.dtype {
            Some(dtype) => dtype,
            None => tensors.iter().map(Tensor::dtype).try_fold(first.dtype(), widest)?,
        };
        for (tensor, row) in tensors.iter().zip(0..).filter(|_| !self.is_dtype_chosen) {
            if let Some(integer) = first_rounded(tensor.dtype(), tensor.buffer(), dtype) {
                let hint = if self.dtype.is_some() { "dtype=None to keep each type" } else { "dtype='int64'" };
                let error = error!(
                    Value,
                    "{dtype} would round the integer {integer}; pass {hint}, or dtype='{dtype}' to round"
                );
                return Err(error.at_row(row));
            }
        }
        let rule = Pad::new().side(self.side).axis(0);
        let mut shape = [&[tensors.len()], first.shape()].concat();
        if ragged == 1 {
            shape[1] = rule.width(tensors.iter().map(|tensor| tensor.shape()[0]).fold(0, usize::max));
        }
        let mut block = batch_block(dtype, &shape)?;
        if block.is_empty() {
            return Tensor::from_block(dtype, shape, block);
        }
        let row_bytes = block.len() / tensors.len();
        let mut first_row = 0;
        for alike in tensors.chunk_by(|a, b| a.dtype() == b.dtype()) {
            let rows: Vec<&[u8]> = alike.iter().map(|tensor| tensor.buffer().as_slice()).collect();
            let out = &mut block[first_row * row_bytes..][..rows.len() * row_bytes];
            let all_fit = pad_rows(&rows, alike[0].dtype(), &rule, dtype, out);
            if !all_fit.map_err(|error| error.at_row(first_row as u64))? {
                for (tensor, row) in alike.iter().zip(first_row as u64..) {
                    check_fit(tensor, dtype).map_err(|error| error.at_row(row))?;
                }
            }
            first_row += rows.len();
        }
        Tensor::from_block(dtype, shape, block)
    }

    /// Stacks trees leaf by leaf, with the structure of the first. Extra keys in later dicts are ignored.
    pub fn batchify(&self, samples: &[Tree<Tensor>]) -> Result<Tree<Tensor>> {
        Tree::transpose(samples)?.try_map(|path, leaves| {
            let tensors: Vec<Tensor> = leaves.iter().copied().cloned().collect();
            self.apply(&tensors).map_err(|error| path.annotate(error))
        })
    }
}

/// Rejects a value that does not fit in `to`. A float that is cast to an integer may lose its fraction.
fn check_fit(tensor: &Tensor, to: DType) -> Result<()> {
    let from = tensor.dtype();
    if !from.is_float() || to.is_float() {
        return Converter::new(from, to)?.misfit(tensor.buffer()).map_or(Ok(()), |(_, error)| Err(error));
    }
    tensor.buffer().chunks_exact(from.width()).try_for_each(|bytes| match Scalar::load(from, bytes) {
        Scalar::Float(float) => Scalar::Float(float.trunc()).to_bytes(to).map(drop),
        Scalar::Int(_) => Ok(()),
    })
}
