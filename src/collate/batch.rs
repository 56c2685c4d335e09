//! A finished batch.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::ArrayRef;

use crate::column::{ColumnPath, Names};
use crate::error::{Result, bail};
use crate::layout::Layout;
use crate::tensor::{Element, Tensor};

/// The arrays of one batch, each under a path. It converts to an Arrow `RecordBatch` with no copy.
///
/// Its paths, ranks and dtypes follow from the schema and the options alone.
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
    pub(super) layout: Arc<Layout>,
    pub(super) rows: usize,
    pub(super) values: Vec<Values>,
    pub(crate) tally: Tally,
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

/// What a batch adds to its loader's statistics.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    pub rows: u64,
    pub cut: u64,
    /// The cells of all lists, and those of them that are not padding.
    pub positions: u64,
    pub filled: u64,
    /// The pictures that are masked as damaged, and the time that all pictures took.
    pub damaged: u64,
    pub decoding: Duration,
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
    /// The size of its first axis.
    pub fn num_rows(&self) -> usize {
        self.rows
    }

    /// Each array with its path. A loader's batches all have the same paths in the same order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&[String], &Values)> {
        self.layout.outputs.iter().map(|output| output.path.as_slice()).zip(&self.values)
    }

    /// The arrays alone, in the order of [`Self::iter`].
    pub fn into_values(self) -> Vec<Values> {
        self.values
    }

    /// The array at a path.
    pub fn get(&self, path: impl Into<ColumnPath>) -> Result<&Values> {
        let known: Vec<Names> = self.iter().map(|(path, _)| path.to_vec()).collect();
        let names = path.into().resolve(&known, "the key")?;
        Ok(&self.values[known.iter().position(|path| *path == names).expect("it was just found")])
    }

    /// The tensor at a path, which must be of `T`.
    pub fn tensor<T: Element>(&self, path: impl Into<ColumnPath>) -> Result<TensorView<'_, T>> {
        let path = path.into();
        let Values::Tensor(tensor) = self.get(path.clone())? else { bail!(Type, "'{path}' holds text, not a tensor") };
        Ok(TensorView { shape: tensor.shape(), values: tensor.values().map_err(|error| error.in_column(path))? })
    }

    /// The values of each column that a `D` decodes, with that decoder.
    pub(crate) fn decoded_by<D: crate::Decoder>(&self) -> impl Iterator<Item = (&D, &Tensor)> {
        self.layout.columns.iter().filter_map(|column| match (&column.decoded, &self.values[column.output]) {
            (Some(decoded), Values::Tensor(values)) => Some((decoded.decoder.downcast()?, values)),
            _ => None,
        })
    }

    /// The bytes of its tensors.
    pub(crate) fn bytes(&self) -> usize {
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
