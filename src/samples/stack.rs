//! Padding and stacking with zeros and no masks, as GluonTS does it.

use std::collections::HashMap;

use super::values::{convert, widest};
use crate::error::{Result, bail, error};
use crate::layout::check_batch_bytes;
use crate::memory::Block;
use crate::tensor::byte_size;
use crate::tree::{Path, Tree};
use crate::{DType, Scalar, Side, Tensor};

/// Adds zeros until `axis` has `size`. It never cuts. A negative axis counts from the last.
pub fn pad_to_size(tensor: &Tensor, size: usize, axis: isize, side: Side) -> Result<Tensor> {
    let (dtype, mut shape) = (tensor.dtype(), tensor.shape().to_vec());
    let from_first = if axis < 0 { shape.len().checked_add_signed(axis) } else { Some(axis as usize) };
    let Some(axis) = from_first.filter(|&axis| axis < shape.len()) else {
        bail!(Index, "an array of shape {shape:?} has no axis {axis}");
    };
    if size <= shape[axis] {
        return Ok(tensor.clone());
    }
    let row = byte_size(dtype, &shape[axis..])?;
    shape[axis] = size;
    let mut block = batch_block(dtype, &shape)?;
    if tensor.buffer().is_empty() {
        block.fill(0);
    } else {
        let targets = block.chunks_exact_mut(byte_size(dtype, &shape[axis..])?);
        targets
            .zip(tensor.buffer().chunks_exact(row))
            .for_each(|(target, source)| pad(target, row, side).copy_from_slice(source));
    }
    Tensor::from_block(dtype, shape, block)
}

fn batch_block(dtype: DType, shape: &[usize]) -> Result<Block> {
    check_batch_bytes(shape.iter().fold(dtype.width(), |bytes, &size| bytes.saturating_mul(size)))?;
    Block::recycled(byte_size(dtype, shape)?)
}

/// Zeroes the padding of a row, and gives the `len` bytes that are left for its values.
fn pad(row: &mut [u8], len: usize, side: Side) -> &mut [u8] {
    let (values, padding) = match side {
        Side::Right => row.split_at_mut(len),
        Side::Left => {
            let (padding, values) = row.split_at_mut(row.len() - len);
            (values, padding)
        }
    };
    padding.fill(0);
    values
}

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
    variable_length: bool,
    side: Side,
}

impl Default for Stack {
    fn default() -> Self {
        Self { dtype: Some(DType::Float32), variable_length: false, side: Side::Right }
    }
}

impl Stack {
    /// Takes tensors of one shape, and casts them to `float32`.
    pub fn new() -> Self {
        Self::default()
    }

    /// The dtype to cast to, or `None` for the tensors' own. Floats become integers by cutting toward zero.
    pub fn dtype(self, dtype: impl Into<Option<DType>>) -> Self {
        Self { dtype: dtype.into(), ..self }
    }

    /// Whether the first axes are padded to the longest, and to at least 1.
    pub fn variable_length(self, variable_length: bool) -> Self {
        Self { variable_length, ..self }
    }

    /// Where the padding goes.
    pub fn side(self, side: Side) -> Self {
        Self { side, ..self }
    }

    /// The tensors as one.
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
        let dtype = self.dtype.map_or_else(|| tensors.iter().map(Tensor::dtype).try_fold(first.dtype(), widest), Ok)?;
        let mut shape = [&[tensors.len()], first.shape()].concat();
        if ragged == 1 {
            shape[1] = tensors.iter().map(|tensor| tensor.shape()[0]).fold(1, usize::max);
        }
        let mut block = batch_block(dtype, &shape)?;
        let row_bytes = (block.len() / tensors.len()).max(1);
        for (row, (target, tensor)) in block.chunks_exact_mut(row_bytes).zip(tensors).enumerate() {
            let target = pad(target, byte_size(dtype, tensor.shape())?, self.side);
            convert_cutting(tensor, dtype, target).map_err(|error| error.at_row(row as u64))?;
        }
        Tensor::from_block(dtype, shape, block)
    }

    /// Stacks trees leaf by leaf, with the structure of the first. Further keys in later dicts are ignored.
    pub fn batchify(&self, samples: &[Tree<Tensor>]) -> Result<Tree<Tensor>> {
        self.stack_nodes(&samples.iter().collect::<Vec<_>>(), &mut Path::default())
    }

    fn stack_nodes(&self, nodes: &[&Tree<Tensor>], path: &mut Path) -> Result<Tree<Tensor>> {
        let Some(&first) = nodes.first() else { bail!(Value, "expected at least one sample, found none") };
        if first.as_leaf().is_some() {
            let tensors = nodes.iter().map(|node| node.as_leaf().cloned()).collect::<Option<Vec<_>>>();
            return self
                .apply(&tensors.ok_or_else(|| error!(Type, "expected a tensor in every sample"))?)
                .map(Tree::Leaf);
        }
        let children: Vec<HashMap<_, _>> = nodes.iter().map(|node| node.children().into_iter().collect()).collect();
        let uneven = children.iter().position(|own| own.len() != children[0].len());
        if let Some(row) = uneven.filter(|_| !matches!(first, Tree::Dict(_))) {
            let error = error!(Value, "expected {} items, found {}", children[0].len(), children[row].len());
            return Err(error.at_row(row as u64));
        }
        let stacked = first.children().into_iter().map(|(step, _)| {
            let below = children.iter().zip(0..).map(|(children, row)| {
                children.get(&step).copied().ok_or_else(|| error!(Key, "the sample lacks this key").at_row(row))
            });
            path.below(step.clone(), |path| {
                let stacked = below.collect::<Result<Vec<_>>>().and_then(|below| self.stack_nodes(&below, path));
                stacked.map_err(|error| error.in_column(path.dotted()))
            })
        });
        Ok(first.with_children(stacked.collect::<Result<_>>()?))
    }
}

/// Converts exactly, except that a fraction on its way to an integer is cut.
fn convert_cutting(tensor: &Tensor, to: DType, target: &mut [u8]) -> Result<()> {
    let from = tensor.dtype();
    let exact = convert(from, tensor.buffer(), to, target);
    if exact.is_ok() || !from.is_float() || to.is_float() {
        return exact;
    }
    // The conversion has cut the fractions already. What is left to refuse is a whole part that does not fit.
    tensor.buffer().chunks_exact(from.width()).try_for_each(|bytes| match Scalar::load(from, bytes) {
        Scalar::Float(float) => Scalar::Float(float.trunc()).to_bytes(to).map(drop),
        Scalar::Int(_) => Ok(()),
    })
}
