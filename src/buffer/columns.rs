//! A nested dict of arrays that is read and written by index.

use std::collections::HashMap;
use std::fmt;

use crate::column::{ColumnPath, with_parents};
use crate::error::{Result, bail, error};
use crate::memory::Block;
use crate::spec::Spec;
use crate::tensor::{DType, Index, Selector, Tensor, TensorBytes, byte_size};
use crate::tree::{Path, Tree};

/// Nested arrays that own their memory. Reads return copies, and writes happen in place.
///
/// ```
/// use sheaf::{Buffer, DType, Spec, Tensor, tree::Tree};
///
/// let specs = Tree::dict([("reward", Tree::Leaf(Spec::new([], DType::Float32)))]);
/// let mut buffer = Buffer::zeros(&specs, 4)?;
/// buffer.setitem(&[(2..).into()], &Tree::dict([("reward", Tree::Leaf(Tensor::new([], &[0.5])?))]))?;
/// assert_eq!(buffer.getitem(&[])?.leaves()[0].values::<f32>()?, [0.0, 0.0, 0.5, 0.5]);
/// # Ok::<(), sheaf::Error>(())
/// ```
pub struct Buffer {
    /// Each leaf's position in `columns`.
    positions: Tree<usize>,
    columns: Vec<StoredArray>,
}

struct StoredArray {
    dtype: DType,
    shape: Vec<usize>,
    bytes: Block,
}

impl StoredArray {
    fn zeros(dtype: DType, shape: Vec<usize>) -> Result<Self> {
        Ok(Self { dtype, bytes: Block::zeroed(byte_size(dtype, &shape)?)?, shape })
    }
}

impl Buffer {
    /// A buffer with a copy of `tensors`.
    pub fn new(tensors: &Tree<Tensor>) -> Result<Self> {
        Self::build(tensors, |tensor| {
            let mut column = StoredArray::zeros(tensor.dtype(), tensor.shape().to_vec())?;
            column.bytes.copy_from_slice(tensor.buffer());
            Ok(column)
        })
    }

    /// `capacity` rows of zeros for each spec.
    pub fn zeros(specs: &Tree<Spec>, capacity: usize) -> Result<Self> {
        Self::zeros_with_axes(specs, &[capacity])
    }

    /// Zeros for each spec, with `axes` in front of its own, such as a rollout's steps and environments.
    pub fn zeros_with_axes(specs: &Tree<Spec>, axes: &[usize]) -> Result<Self> {
        Self::build(specs, |spec| {
            let (dtype, shape) = fixed_layout(spec)?;
            StoredArray::zeros(dtype, [axes, &shape].concat())
        })
    }

    fn build<T>(tree: &Tree<T>, column: impl Fn(&T) -> Result<StoredArray>) -> Result<Self> {
        let mut columns = Vec::new();
        let positions = tree.try_map(|path, leaf| {
            columns.push(column(leaf).map_err(|error| path.annotate(error))?);
            Result::<_>::Ok(columns.len() - 1)
        })?;
        Ok(Self { positions, columns })
    }

    /// The longest first axis of the buffer's arrays.
    pub fn capacity(&self) -> Result<usize> {
        let rows = self.positions.try_map(|path, &position| {
            let rows = self.columns[position].shape.first().copied();
            rows.ok_or_else(|| path.annotate(error!(Index, "an array with no axes has no capacity")))
        })?;
        let longest = rows.leaves().into_iter().max().copied();
        longest.ok_or_else(|| error!(Value, "a buffer with no arrays has no capacity"))
    }

    /// A copy of the elements that `index` selects from each array.
    pub fn getitem(&self, index: &[Index]) -> Result<Tree<Tensor>> {
        let selector = Selector::new(index)?;
        self.positions.try_map(|path, &position| {
            let StoredArray { dtype, shape, bytes } = &self.columns[position];
            selector.read(*dtype, shape, bytes).map_err(|error| path.annotate(error))
        })
    }

    /// The leaves of [`Self::getitem`], with the first `axes` axes of each array merged. Every array must have them.
    pub(super) fn getitem_merged(&self, axes: usize, index: &[Index]) -> Result<Vec<Tensor>> {
        let selector = Selector::new(index)?;
        let read = |StoredArray { dtype, shape, bytes }: &StoredArray| {
            selector.read(*dtype, &[&[shape[..axes].iter().product()], &shape[axes..]].concat(), bytes)
        };
        self.columns.iter().map(read).collect()
    }

    /// The buffer's structure, with each array's position in leaf order.
    #[doc(hidden)]
    pub fn leaf_indices(&self) -> &Tree<usize> {
        &self.positions
    }

    /// Writes one row of the arrays at these positions.
    /// Returns false, and writes nothing, unless all dtypes and shapes match.
    #[doc(hidden)]
    pub fn try_set_row(&mut self, row: usize, values: &[(usize, TensorBytes)]) -> bool {
        let fits = values.iter().all(|(position, value)| {
            let StoredArray { dtype, shape, .. } = &self.columns[*position];
            *dtype == value.dtype
                && shape.split_first().is_some_and(|(&rows, inner)| row < rows && inner == value.shape)
        });
        for (position, TensorBytes { bytes, .. }) in values.iter().filter(|_| fits) {
            self.columns[*position].bytes[row * bytes.len()..][..bytes.len()].copy_from_slice(bytes);
        }
        fits
    }

    pub(super) fn shapes(&self) -> Tree<&[usize]> {
        self.positions.map(|&position| self.columns[position].shape.as_slice())
    }

    /// The total size of the buffer's arrays, in bytes.
    pub fn byte_size(&self) -> usize {
        self.columns.iter().map(|column| column.bytes.len()).sum()
    }

    /// A copy of the array at `path`, or of all the arrays below it.
    pub fn column(&self, path: impl Into<ColumnPath>) -> Result<Tree<Tensor>> {
        let selector = Selector::new(&[])?;
        self.positions_at(&path.into())?.1.try_map(|_, &position| {
            let StoredArray { dtype, shape, bytes } = &self.columns[position];
            selector.read(*dtype, shape, bytes)
        })
    }

    /// Overwrites the array at `path`, or the arrays below it whose keys are in `values`.
    pub fn set_column(&mut self, path: impl Into<ColumnPath>, values: &Tree<Tensor>) -> Result<()> {
        let (mut path, positions) = self.positions_at(&path.into())?;
        let mut pairs = Vec::new();
        match_keys(positions, values, &mut path, &mut pairs)?;
        self.write(&Selector::new(&[])?, pairs)
    }

    fn positions_at(&self, path: &ColumnPath) -> Result<(Path, &Tree<usize>)> {
        let known = with_parents(self.positions.leaves_with_paths().iter().map(|(leaf, _)| leaf.names()));
        let mut steps = Vec::new();
        let mut positions = &self.positions;
        for name in path.resolve(&known, "the key")? {
            let found = positions.children().into_iter().find(|(step, _)| step.name() == name);
            let (step, child) = found.expect("the path is resolved");
            steps.push(step);
            positions = child;
        }
        Ok((steps.into_iter().collect(), positions))
    }

    /// Writes to the arrays whose keys are in `values`, like [`Tensor::setitem`]. An error leaves the buffer unchanged.
    pub fn setitem(&mut self, index: &[Index], values: &Tree<Tensor>) -> Result<()> {
        let selector = Selector::new(index)?;
        let mut pairs = Vec::new();
        match_keys(&self.positions, values, &mut Path::default(), &mut pairs)?;
        self.write(&selector, pairs)
    }

    fn write(&mut self, selector: &Selector, pairs: Vec<(Path, usize, &Tensor)>) -> Result<()> {
        let prepare = |(path, position, value): (Path, usize, &Tensor)| {
            let column = &self.columns[position];
            let write = || selector.select(&column.shape)?.prepare_write(value.clone().cast(column.dtype)?);
            Ok((position, write().map_err(|error| path.annotate(error))?))
        };
        for (position, write) in pairs.into_iter().map(prepare).collect::<Result<Vec<_>>>()? {
            write.apply(&mut self.columns[position].bytes);
        }
        Ok(())
    }
}

/// Lists each leaf of `values` with its path and the position of the matching column.
fn match_keys<'a>(
    positions: &Tree<usize>,
    values: &'a Tree<Tensor>,
    path: &mut Path,
    pairs: &mut Vec<(Path, usize, &'a Tensor)>,
) -> Result<()> {
    match (positions, values) {
        (Tree::Leaf(position), Tree::Leaf(value)) => pairs.push((path.clone(), *position, value)),
        (Tree::Leaf(_), _) => return Err(path.annotate(error!(Type, "expected an array, found a container or None"))),
        _ if values.kind().0 != positions.kind().0 => {
            return Err(path.annotate(error!(
                Type,
                "expected the structure {}",
                positions.print(usize::MAX, |_| "*".into())
            )));
        }
        _ => {
            let known: HashMap<_, _> = positions.children().into_iter().collect();
            for (step, value) in values.children() {
                let position = known.get(&step).ok_or_else(|| error!(Key, "the buffer has no {path}{step}"))?;
                path.below(step, |path| match_keys(position, value, path, pairs))?;
            }
        }
    }
    Ok(())
}

/// The dtype and shape of a spec, which must be numeric and of a fixed size.
pub(super) fn fixed_layout(spec: &Spec) -> Result<(DType, Vec<usize>)> {
    match (spec.dtype(), spec.fixed_shape()) {
        (Some(dtype), Some(shape)) => Ok((dtype, shape)),
        (None, _) => bail!(Type, "a buffer holds numbers, bools and times, found a spec of {spec}"),
        (_, None) => bail!(Value, "a buffer needs a fixed size for every axis, found a spec of {spec}"),
    }
}

/// The dtype and shape of each array.
impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spec = |&position: &usize| Spec::new(self.columns[position].shape.clone(), self.columns[position].dtype);
        write!(f, "Buffer({})", self.positions.map(spec))
    }
}
