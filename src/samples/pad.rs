//! Pads tensors with zeros and no masks, using the same rule and kernel as a loader's lists.

use crate::collate::{CellCopy, Run, place};
use crate::error::{Result, bail};
use crate::layout::{Axis, check_batch_bytes};
use crate::memory::Block;
use crate::tensor::{Converter, byte_size};
use crate::{DType, Pad, Side, Tensor};

/// The `Run` that describes a row can be larger than the row, so only this many rows are padded at a time.
const LISTED_ROWS: usize = 1024;

/// Adds zeros until `axis` has `size`. It never truncates. A negative axis counts from the last.
pub fn pad_to_size(tensor: &Tensor, size: usize, axis: isize, side: Side) -> Result<Tensor> {
    let dtype = tensor.dtype();
    let mut shape = tensor.shape().to_vec();
    let from_first = if axis < 0 { shape.len().checked_add_signed(axis) } else { Some(axis as usize) };
    let Some(axis) = from_first.filter(|&axis| axis < shape.len()) else {
        bail!(Index, "an array of shape {shape:?} has no axis {axis}");
    };
    if size <= shape[axis] {
        return Ok(tensor.clone());
    }
    let row_bytes = byte_size(dtype, &shape[axis..])?;
    shape[axis] = size;
    let mut block = batch_block(dtype, &shape)?;
    if tensor.buffer().is_empty() {
        block.fill(0);
        return Tensor::from_block(dtype, shape, block);
    }
    let rule = Pad::new().side(side).axis(0);
    let padded_bytes = byte_size(dtype, &shape[axis..])?;
    let sources = tensor.buffer().chunks(LISTED_ROWS * row_bytes);
    for (source, out) in sources.zip(block.chunks_mut(LISTED_ROWS * padded_bytes)) {
        let rows: Vec<&[u8]> = source.chunks_exact(row_bytes).collect();
        pad_rows(&rows, dtype, &rule, dtype, out)?;
    }
    Tensor::from_block(dtype, shape, block)
}

pub(super) fn batch_block(dtype: DType, shape: &[usize]) -> Result<Block> {
    check_batch_bytes(shape.iter().fold(dtype.width(), |bytes, &size| bytes.saturating_mul(size)))?;
    Block::recycled(byte_size(dtype, shape)?)
}

/// Writes each of `rows` to an equal share of `out`, padded with zeros. Returns whether every value fits in `to`.
pub(super) fn pad_rows(rows: &[&[u8]], from: DType, rule: &Axis, to: DType, out: &mut [u8]) -> Result<bool> {
    let width = out.len() / rows.len() / to.width();
    let run = |(row, bytes): (usize, &&[u8])| {
        let len = bytes.len() / from.width();
        let source = row as u32;
        Run { chunk: source, pick: source, start: 0, len, at: row * width + rule.start(len, width), real: true }
    };
    let runs: Vec<Run> = rows.iter().enumerate().map(run).collect();
    let converter = if from == to { None } else { Some(Converter::new(from, to)?) };
    let cells = CellCopy { from: from.width(), to: to.width(), converter: converter.as_ref(), fill: &[0] };
    Ok(place(&runs, |row| rows[row as usize], cells, out))
}
