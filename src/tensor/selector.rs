//! NumPy's rules for which elements an index selects.

use super::kernels::{ByteRows, MAX_ROW_BYTES};
use super::positions::{packed, true_positions};
use super::selection::{ElementSelection, StridedAxis};
use super::{DType, Index, Tensor, byte_size};
use crate::error::{Result, bail, error};
use crate::limits::MAX_DEPTH;
use crate::memory::{Block, typed, typed_mut, with_best_instructions};

/// An index whose masks and arrays have been scanned, so that it is cheap to apply to many shapes.
#[derive(Debug)]
pub struct Selector(Vec<Item>);

#[derive(Debug)]
enum Item {
    Int(i64),
    Slice(Option<i64>, Option<i64>, i64),
    NewAxis,
    Ellipsis,
    Positions { positions: Tensor, min: i64, max: i64 },
    Mask { shape: Vec<usize>, positions: Tensor },
}

impl Item {
    fn new(index: &Index) -> Result<Self> {
        Ok(match index {
            Index::Int(position) => Self::Int(*position),
            Index::Slice { start, stop, step } => Self::Slice(*start, *stop, *step),
            Index::NewAxis => Self::NewAxis,
            Index::Ellipsis => Self::Ellipsis,
            Index::Array(mask) if mask.dtype == DType::Bool => {
                Self::Mask { shape: mask.shape.clone(), positions: true_positions(&packed(&mask.data)?)? }
            }
            Index::Array(array) if array.dtype.is_float() || array.dtype.is_time() => {
                bail!(Index, "expected an index array of integers or bools, found one of {}", array.dtype)
            }
            Index::Array(array) => {
                let positions = array.clone().cast(DType::Int64).map_err(|cause| error!(Index, "{cause}"))?;
                let (min, max) = extremes(typed(&positions.data));
                if array.shape.is_empty() { Self::Int(min) } else { Self::Positions { positions, min, max } }
            }
        })
    }

    fn axes_taken(&self) -> usize {
        match self {
            Self::NewAxis | Self::Ellipsis => 0,
            Self::Mask { shape, .. } => shape.len(),
            _ => 1,
        }
    }

    fn positions(&self) -> Option<&Tensor> {
        match self {
            Self::Positions { positions, .. } | Self::Mask { positions, .. } => Some(positions),
            _ => None,
        }
    }
}

impl Selector {
    /// Returns an error if the index is invalid for every shape.
    pub fn new(index: &[Index]) -> Result<Self> {
        if index.iter().filter(|item| matches!(item, Index::Ellipsis)).count() > 1 {
            bail!(Index, "an index can have only one ellipsis");
        }
        index.iter().map(Item::new).collect::<Result<_>>().map(Self)
    }

    /// A copy of the selected elements, from the bytes of a tensor.
    pub(crate) fn read(&self, dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Tensor> {
        self.take_rows(dtype, shape, bytes).unwrap_or_else(|| self.select(shape)?.read(dtype, bytes))
    }

    /// The fast path for the most common index, one list of rows, which goes straight to `take`.
    /// None for any other index.
    pub(super) fn take_rows(&self, dtype: DType, shape: &[usize], bytes: &[u8]) -> Option<Result<Tensor>> {
        let [Item::Positions { positions, min: 0.., max }] = &self.0[..] else { return None };
        let (&rows, inner) = shape.split_first().filter(|_| positions.shape.len() == 1)?;
        let width = bytes.len().checked_div(rows).filter(|width| (1..=MAX_ROW_BYTES).contains(width))?;
        (0..rows as i64).contains(max).then(|| {
            ByteRows::new(bytes, width).tensor_at(
                &positions.data.clone().into(),
                dtype,
                &[&positions.shape, inner].concat(),
            )
        })
    }

    /// The elements that the index selects from a tensor of `shape`.
    pub(crate) fn select(&self, shape: &[usize]) -> Result<ElementSelection> {
        let taken: usize = self.0.iter().map(Item::axes_taken).sum();
        let Some(untaken) = shape.len().checked_sub(taken) else {
            bail!(Index, "too many indices: {taken} for the shape {shape:?}");
        };
        let stride = |axis: usize| shape[axis..].iter().skip(1).product::<usize>();
        let whole = |axis: usize| StridedAxis { len: shape[axis], step: stride(axis) as isize };
        let mut first = 0;
        let mut axes = Vec::new();
        let mut arrays = Vec::new();
        let mut axis = 0;
        let mut arrays_at = None;
        for item in &self.0 {
            match item {
                Item::Int(position) => first += resolve_position(*position, axis, shape)? * stride(axis),
                Item::Slice(start, stop, step) => {
                    let (start, len) = slice(*start, *stop, *step, shape[axis])?;
                    first += start * stride(axis);
                    axes.push(StridedAxis {
                        len,
                        step: if len > 1 { *step as isize * stride(axis) as isize } else { 0 },
                    });
                }
                Item::NewAxis => axes.push(StridedAxis { len: 1, step: 0 }),
                Item::Ellipsis => {
                    axes.extend((axis..axis + untaken).map(whole));
                    axis += untaken;
                }
                Item::Positions { .. } => arrays.push((item, axis, stride(axis))),
                Item::Mask { shape: mask, .. } => {
                    let covered = &shape[axis..axis + mask.len()];
                    // NumPy lets an empty axis of a mask match an axis of any size.
                    if mask.iter().zip(covered).any(|(&size, &wanted)| size != wanted && size != 0) {
                        bail!(Index, "a mask of shape {mask:?} does not match the shape {shape:?} from axis {axis}");
                    }
                    arrays.push((item, axis, shape[axis + mask.len()..].iter().product()));
                }
            }
            if item.positions().is_some() {
                arrays_at.get_or_insert(axes.len());
            }
            axis += item.axes_taken();
        }
        axes.extend((axis..shape.len()).map(whole));

        let selection = match arrays_at {
            None => ElementSelection::strided(first, axes),
            Some(at) => {
                let (table, scale) = self.table(&arrays, shape)?;
                let inner = axes.split_off(if self.arrays_are_adjacent() { at } else { 0 });
                ElementSelection::tabled(first, axes, table, scale, inner)
            }
        };
        if selection.shape().len() > MAX_DEPTH {
            bail!(Index, "an index can give at most {MAX_DEPTH} axes, found {}", selection.shape().len());
        }
        Ok(selection)
    }

    /// If not, the arrays' axes go first in the result. Beside arrays, integers count as arrays.
    fn arrays_are_adjacent(&self) -> bool {
        let is_array = |item: &&Item| matches!(item, Item::Int(_)) || item.positions().is_some();
        !self.0.iter().skip_while(|item| !is_array(item)).skip_while(is_array).any(|item| is_array(&item))
    }

    /// Combines the arrays, each with its axis and stride, into one table of offsets. Also returns the offsets' unit.
    fn table(&self, arrays: &[(&Item, usize, usize)], shape: &[usize]) -> Result<(Tensor, usize)> {
        let shapes: Vec<_> = self.0.iter().filter_map(Item::positions).map(Tensor::shape).collect();
        let common = common_shape(&shapes)
            .ok_or_else(|| error!(Index, "index arrays of the shapes {shapes:?} do not broadcast together"))?;
        let mut wraps = false;
        for &(item, axis, _) in arrays {
            if let (Item::Positions { min, max, .. }, false) = (item, common.contains(&0)) {
                resolve_position(*max, axis, shape).and(resolve_position(*min, axis, shape))?;
                wraps |= *min < 0;
            }
        }
        let positions = |item: &Item| item.positions().expect("only arrays are listed").clone();
        if let ([(item, _, stride)], false) = (arrays, wraps) {
            return Ok((positions(item), *stride));
        }
        let mut table = Block::recycled(byte_size(DType::Int64, &common)?)?;
        table.fill(0);
        for &(item, axis, stride) in arrays {
            let size = shape.get(axis).map_or(0, |&size| size as i64);
            let spread = positions(item).broadcast_to(&common)?;
            for (offset, &position) in typed_mut::<i64>(&mut table).iter_mut().zip(typed::<i64>(&spread.data)) {
                *offset += (position + if position < 0 { size } else { 0 }) * stride as i64;
            }
        }
        Ok((Tensor::from_block(DType::Int64, common, table)?, 1))
    }
}

fn extremes(positions: &[i64]) -> (i64, i64) {
    let ends = |(min, max): (i64, i64), &position: &i64| (min.min(position), max.max(position));
    with_best_instructions(
        #[inline(always)]
        || positions.iter().fold((i64::MAX, i64::MIN), ends),
    )
}

fn resolve_position(position: i64, axis: usize, shape: &[usize]) -> Result<usize> {
    let from_start = if position < 0 { position + shape[axis] as i64 } else { position };
    let found = usize::try_from(from_start).ok().filter(|&found| found < shape[axis]);
    found.ok_or_else(|| error!(Index, "index {position} is out of range for axis {axis} of the shape {shape:?}"))
}

/// The first position and the length of a Python slice.
fn slice(start: Option<i64>, stop: Option<i64>, step: i64, size: usize) -> Result<(usize, usize)> {
    let size = size as i64;
    let (low, high) = if step < 0 { (-1, size - 1) } else { (0, size) };
    let clamp = |end: i64| (if end < 0 { end + size } else { end }).clamp(low, high);
    let (start, span) = match step {
        0 => bail!(Value, "a slice's step cannot be zero"),
        1.. => (start.map_or(low, clamp), stop.map_or(high, clamp) - start.map_or(low, clamp)),
        _ => (start.map_or(high, clamp), start.map_or(high, clamp) - stop.map_or(low, clamp)),
    };
    Ok(if span > 0 { (start as usize, (span as u64).div_ceil(step.unsigned_abs()) as usize) } else { (0, 0) })
}

fn common_shape(shapes: &[&[usize]]) -> Option<Vec<usize>> {
    let mut common = vec![1; shapes.iter().map(|shape| shape.len()).max()?];
    for shape in shapes {
        for (agreed, &size) in common.iter_mut().rev().zip(shape.iter().rev()) {
            match (*agreed, size) {
                (1, _) => *agreed = size,
                _ if size == 1 || size == *agreed => {}
                _ => return None,
            }
        }
    }
    Some(common)
}
