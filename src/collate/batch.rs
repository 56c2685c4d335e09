//! A collated batch.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::ArrayRef;

use super::contents::Contents;
use super::extents::Extents;
use super::traces::Traces;
use crate::column::{ColumnPath, Names};
use crate::error::{Result, bail};
use crate::layout::{Following, Layout, Role};
use crate::tensor::{Element, Tensor};

/// The arrays of one batch, each under a path. It converts to an Arrow `RecordBatch` with no copy.
///
/// Its paths, numbers of dimensions and dtypes depend only on the schema and the options, unless a transform changes
/// them.
///
/// ```
/// # let data = sheaf::Dataset::open("data/reviews.parquet")?;
/// let batch = data.getitem(&(0..8).into())?;
/// assert_eq!(batch.tensor::<i32>("user.age")?.shape(), [8]);
/// let arrow: arrow_array::RecordBatch = batch.into();
/// assert!(arrow.column_by_name("input_ids_mask").is_some());
/// # Ok::<(), sheaf::Error>(())
/// ```
#[derive(Clone)]
pub struct Batch {
    pub(crate) layout: Arc<Layout>,
    pub(super) rows: usize,
    pub(super) values: Contents,
    /// Describes each of `values`, once any has been inserted or removed. Until then they are the layout's outputs.
    pub(super) changed: Option<Vec<Entry>>,
    /// Set if the layout produces unpadded rows.
    pub(crate) extents: Option<Arc<Extents>>,
    /// Set until the loader's transforms have run.
    pub(crate) traces: Option<Arc<Traces>>,
    pub(crate) counts: BatchCounts,
}

#[derive(Clone)]
pub(super) struct Entry {
    path: Names,
    /// The index of the layout's output that this entry is, or has replaced.
    output: Option<usize>,
}

/// One array of a [`Batch`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Values {
    /// Numbers, times or a mask.
    Tensor(Tensor),
    /// Large strings or large bytes, under one large list for each axis.
    Text(ArrayRef),
}

impl Values {
    fn first_axis(&self) -> Option<usize> {
        match self {
            Self::Tensor(tensor) => tensor.shape().first().copied(),
            Self::Text(text) => Some(text.len()),
        }
    }
}

/// What a batch adds to its loader's statistics.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct BatchCounts {
    pub rows: u64,
    pub truncated: u64,
    /// The number of cells in all lists, and how many of them are not padding.
    pub positions: u64,
    pub filled: u64,
    /// The number of images masked as damaged, and the time spent decoding all images.
    pub damaged: u64,
    pub decoding: Duration,
    pub transforming: Duration,
}

/// A tensor's shape and its elements in row-major order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TensorView<'a, T> {
    shape: &'a [usize],
    values: &'a [T],
}

impl<'a, T> TensorView<'a, T> {
    /// The size of each axis.
    pub fn shape(&self) -> &'a [usize] {
        self.shape
    }

    /// The elements, flat.
    pub fn values(&self) -> &'a [T] {
        self.values
    }
}

impl Batch {
    /// The size of the batch axis.
    pub fn num_rows(&self) -> usize {
        self.rows
    }

    /// Each array with its path. A loader's batches all have the same paths in the same order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&[String], &Values)> {
        self.values.iter().enumerate().map(|(index, values)| (self.entry(index).0, values))
    }

    /// The path of the array at `index`, and the index of its output in the layout.
    pub(crate) fn entry(&self, index: usize) -> (&[String], Option<usize>) {
        match &self.changed {
            Some(entries) => (&entries[index].path, entries[index].output),
            None => (&self.layout.outputs[index].path, Some(index)),
        }
    }

    /// Whether the array at `index` is flat, with its offsets in the next array.
    pub(crate) fn is_jagged(&self, index: usize) -> bool {
        self.entry(index).1.is_some_and(|output| self.layout.outputs[output].role == Role::Jagged)
    }

    /// Replaces the array at a path, or adds one. Its first axis must match the batch's rows, or a jagged column's
    /// values.
    pub fn insert(&mut self, path: impl Into<ColumnPath>, values: Values) -> Result<()> {
        let path = path.into();
        let known = self.paths();
        let index = path.find(&known).and_then(|names| known.iter().position(|other| other == names));
        let expected = match index {
            Some(index) => self.changeable(index)?.first_axis(),
            None => Some(self.rows),
        };
        let is_jagged_text = index.is_some_and(|index| self.is_jagged(index)) && matches!(values, Values::Text(_));
        if values.first_axis() != expected || is_jagged_text {
            bail!(Value, "'{path}' needs an array whose first axis is {}", expected.unwrap_or(0));
        }
        if let Some(index) = index {
            self.values[index] = values;
            return Ok(());
        }
        let path = path.into_names();
        if let Some(other) = known.iter().find(|other| other.starts_with(&path) || path.starts_with(other)) {
            bail!(Value, "the batch has '{}', so it cannot have '{}' too", other.join("."), path.join("."));
        }
        self.entries().push(Entry { path, output: None });
        self.values.push(values);
        Ok(())
    }

    /// Removes and returns the array at a path. A jagged column's offsets are removed too.
    pub fn remove(&mut self, path: impl Into<ColumnPath>) -> Result<Values> {
        let index = path.into().position(&self.paths(), "the key")?;
        self.changeable(index)?;
        let all = index..=index + usize::from(self.is_jagged(index));
        self.entries().drain(all.clone());
        Ok(self.values.drain(all).next().expect("it was just found"))
    }

    /// The tensor under exactly this key, and its index among the arrays.
    pub(crate) fn find_tensor(&self, path: &[String]) -> Result<(usize, &Tensor)> {
        match self.iter().enumerate().find(|(_, (own, _))| *own == path) {
            Some((index, (_, Values::Tensor(tensor)))) => Ok((index, tensor)),
            _ => bail!(Key, "a transform needs the tensor '{}', which the batch lacks", path.join(".")),
        }
    }

    pub(crate) fn replace(&mut self, index: usize, values: Values) {
        self.values[index] = values;
    }

    /// Adds a tensor that has the leading axes of the array at `index`, and is padded or jagged in the same way.
    pub(crate) fn insert_like(&mut self, index: usize, path: &[String], tensor: Tensor) {
        let output = self.entry(index).1;
        self.entries().push(Entry { path: path.to_vec(), output });
        self.values.push(Values::Tensor(tensor));
        if self.is_jagged(index) {
            let mut path = path.to_vec();
            let offsets = self.values[index + 1].clone();
            path.last_mut().expect("a path has a name").push_str("_offsets");
            self.entries().push(Entry { path, output: output.map(|values| values + 1) });
            self.values.push(offsets);
        }
    }

    fn changeable(&self, index: usize) -> Result<&Values> {
        if index > 0 && self.is_jagged(index - 1) {
            bail!(Value, "'{}' contains a jagged column's offsets, which cannot change", self.entry(index).0.join("."));
        }
        Ok(&self.values[index])
    }

    fn entries(&mut self) -> &mut Vec<Entry> {
        let outputs = self.layout.outputs.iter().enumerate();
        self.changed.get_or_insert_with(|| {
            outputs.map(|(index, output)| Entry { path: output.path.clone(), output: Some(index) }).collect()
        })
    }

    fn paths(&self) -> Vec<Names> {
        self.iter().map(|(path, _)| path.to_vec()).collect()
    }

    /// The arrays without their paths, in the order of [`Self::iter`].
    pub fn into_values(mut self) -> Vec<Values> {
        std::mem::take(&mut self.values)
    }

    /// The array at a path.
    pub fn get(&self, path: impl Into<ColumnPath>) -> Result<&Values> {
        Ok(&self.values[path.into().position(&self.paths(), "the key")?])
    }

    /// The tensor at a path, whose dtype must be `T`.
    pub fn tensor<T: Element>(&self, path: impl Into<ColumnPath>) -> Result<TensorView<'_, T>> {
        let path = path.into();
        let Values::Tensor(tensor) = self.get(path.clone())? else {
            bail!(Type, "'{path}' contains text, not a tensor")
        };
        Ok(TensorView { shape: tensor.shape(), values: tensor.values().map_err(|error| error.in_column(path))? })
    }

    /// The index, decoder and values of each column that a `D` decodes.
    pub(crate) fn decoded_by<D: crate::Decoder>(&self) -> impl Iterator<Item = (usize, &D, &Tensor)> {
        let columns = self.layout.columns.iter().enumerate();
        columns.filter_map(|(position, column)| {
            Some((position, column.decoded.as_ref()?.decoder.downcast()?, self.tensor_at(column.output)?))
        })
    }

    /// The values and optional mask of each column that follows the geometric transforms of the column at `leader`.
    pub(crate) fn moved_with(&self, leader: usize) -> impl Iterator<Item = (Following, &Tensor, Option<&Tensor>)> {
        self.layout.followers.iter().filter(move |following| following.leader == leader).filter_map(|&following| {
            let column = &self.layout.columns[following.column];
            let mask = column.mask.then(|| self.tensor_at(column.output + 1)).flatten();
            Some((following, self.tensor_at(column.output)?, mask))
        })
    }

    fn tensor_at(&self, output: usize) -> Option<&Tensor> {
        match &self.values[(0..self.values.len()).find(|&index| self.entry(index).1 == Some(output))?] {
            Values::Tensor(tensor) => Some(tensor),
            Values::Text(_) => None,
        }
    }

    /// The size of the batch's arrays in bytes.
    pub(crate) fn bytes(&self) -> usize {
        if let Some((whole, _)) = self.as_sub_batch() {
            return whole.bytes() * self.rows / whole.rows;
        }
        let size = |values: &Values| match values {
            Values::Tensor(tensor) => tensor.buffer().len(),
            Values::Text(text) => text.get_buffer_memory_size(),
        };
        self.values.iter().map(size).sum()
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter().map(|(path, values)| (path.join("."), values))).finish()
    }
}
