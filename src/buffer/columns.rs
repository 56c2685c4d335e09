//! A nested dict of arrays that is read and written by index.

use std::collections::HashMap;
use std::fmt;

use crate::column::{ColumnPath, with_parents};
use crate::error::{Result, bail, error};
use crate::memory::Block;
use crate::spec::Spec;
use crate::tensor::{DType, Index, Selector, Tensor, TensorBytes, byte_size};
use crate::tree::{Path, Tree};

/// Nested arrays in memory of their own. A read copies, and a write is in place.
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
    /// Each leaf's place in `columns`.
    places: Tree<usize>,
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
        let places = tree.try_map(|path, leaf| {
            columns.push(column(leaf).map_err(|error| path.blame(error))?);
            Result::<_>::Ok(columns.len() - 1)
        })?;
        Ok(Self { places, columns })
    }

    /// The longest first axis among its arrays.
    pub fn capacity(&self) -> Result<usize> {
        let rows = self.places.try_map(|path, &place| {
            let rows = self.columns[place].shape.first().copied();
            rows.ok_or_else(|| path.blame(error!(Index, "an array with no axes has no capacity")))
        })?;
        let longest = rows.leaves().into_iter().max().copied();
        longest.ok_or_else(|| error!(Value, "a buffer with no arrays has no capacity"))
    }

    /// A copy of what `index` chooses from each array.
    pub fn getitem(&self, index: &[Index]) -> Result<Tree<Tensor>> {
        let selector = Selector::new(index)?;
        self.places.try_map(|path, &place| {
            let StoredArray { dtype, shape, bytes } = &self.columns[place];
            selector.read(*dtype, shape, bytes).map_err(|error| path.blame(error))
        })
    }

    /// The leaves of [`Self::getitem`], with the first `axes` axes of each array, which it must have, taken as one.
    pub(super) fn getitem_merged(&self, axes: usize, index: &[Index]) -> Result<Vec<Tensor>> {
        let selector = Selector::new(index)?;
        let read = |StoredArray { dtype, shape, bytes }: &StoredArray| {
            selector.read(*dtype, &[&[shape[..axes].iter().product()], &shape[axes..]].concat(), bytes)
        };
        self.columns.iter().map(read).collect()
    }

    /// Its structure, with each array's place in the order of the leaves.
    #[doc(hidden)]
    pub fn places(&self) -> &Tree<usize> {
        &self.places
    }

    /// Writes one row of the arrays at these places, if each value has just its row's dtype and shape. Says whether.
    #[doc(hidden)]
    pub fn try_set_row(&mut self, row: usize, values: &[(usize, TensorBytes)]) -> bool {
        let fits = values.iter().all(|(place, value)| {
            let StoredArray { dtype, shape, .. } = &self.columns[*place];
            *dtype == value.dtype
                && shape.split_first().is_some_and(|(&rows, inner)| row < rows && inner == value.shape)
        });
        for (place, TensorBytes { bytes, .. }) in values.iter().filter(|_| fits) {
            self.columns[*place].bytes[row * bytes.len()..][..bytes.len()].copy_from_slice(bytes);
        }
        fits
    }

    pub(super) fn shapes(&self) -> Tree<&[usize]> {
        self.places.map(|&place| self.columns[place].shape.as_slice())
    }

    /// The bytes of all its arrays.
    pub fn byte_size(&self) -> usize {
        self.columns.iter().map(|column| column.bytes.len()).sum()
    }

    /// A copy of the array at `path`, or of all those below it.
    pub fn column(&self, path: impl Into<ColumnPath>) -> Result<Tree<Tensor>> {
        let selector = Selector::new(&[])?;
        self.places_at(&path.into())?.1.try_map(|_, &place| {
            let StoredArray { dtype, shape, bytes } = &self.columns[place];
            selector.select(shape)?.read(*dtype, bytes)
        })
    }

    /// Writes the whole of the array at `path`, or of those below it whose keys `values` has.
    pub fn set_column(&mut self, path: impl Into<ColumnPath>, values: &Tree<Tensor>) -> Result<()> {
        let ((mut path, places), mut pairs) = (self.places_at(&path.into())?, Vec::new());
        match_keys(places, values, &mut path, &mut pairs)?;
        self.write(&Selector::new(&[])?, pairs)
    }

    fn places_at(&self, path: &ColumnPath) -> Result<(Path, &Tree<usize>)> {
        let known = with_parents(self.places.leaves_with_paths().iter().map(|(leaf, _)| leaf.names()));
        let mut steps = Vec::new();
        let mut places = &self.places;
        for name in path.resolve(&known, "the key")? {
            let found = places.children().into_iter().find(|(step, _)| step.name() == name);
            let (step, child) = found.expect("the path is resolved");
            steps.push(step);
            places = child;
        }
        Ok((steps.into_iter().collect(), places))
    }

    /// Writes to the arrays whose keys `values` has, as [`Tensor::setitem`] would. After an error nothing has changed.
    pub fn setitem(&mut self, index: &[Index], values: &Tree<Tensor>) -> Result<()> {
        let selector = Selector::new(index)?;
        let mut pairs = Vec::new();
        match_keys(&self.places, values, &mut Path::default(), &mut pairs)?;
        self.write(&selector, pairs)
    }

    fn write(&mut self, selector: &Selector, pairs: Vec<(Path, usize, &Tensor)>) -> Result<()> {
        let prepare = |(path, place, value): (Path, usize, &Tensor)| {
            let column = &self.columns[place];
            let write = || selector.select(&column.shape)?.prepare_write(value.clone().cast(column.dtype)?);
            Ok((place, write().map_err(|error| path.blame(error))?))
        };
        for (place, write) in pairs.into_iter().map(prepare).collect::<Result<Vec<_>>>()? {
            write.apply(&mut self.columns[place].bytes);
        }
        Ok(())
    }
}

/// Lists each of `values` with its path and the place of the column there.
fn match_keys<'a>(
    places: &Tree<usize>,
    values: &'a Tree<Tensor>,
    path: &mut Path,
    pairs: &mut Vec<(Path, usize, &'a Tensor)>,
) -> Result<()> {
    match (places, values) {
        (Tree::Leaf(place), Tree::Leaf(value)) => pairs.push((path.clone(), *place, value)),
        (Tree::Leaf(_), _) => return Err(path.blame(error!(Type, "expected an array, found a container or None"))),
        _ if values.kind().0 != places.kind().0 => {
            return Err(path.blame(error!(
                Type,
                "expected the structure {}",
                places.print(usize::MAX, |_| "*".into())
            )));
        }
        _ => {
            let known: HashMap<_, _> = places.children().into_iter().collect();
            for (step, value) in values.children() {
                let place = known.get(&step).ok_or_else(|| error!(Key, "the buffer has no {path}{step}"))?;
                path.below(step, |path| match_keys(place, value, path, pairs))?;
            }
        }
    }
    Ok(())
}

/// The dtype and shape of a spec that memory can be set aside for.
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
        let spec = |&place: &usize| Spec::new(self.columns[place].shape.clone(), self.columns[place].dtype);
        write!(f, "Buffer({})", self.places.map(spec))
    }
}
