//! The [`Decoder`] trait, which turns a batch's cells into arrays. This module has no codecs.
//!
//! `layout` opens a decoder for each column, and `collate` lists the cells and their slots.

mod along;
pub(crate) mod boxes;
mod cache;
mod cell;
mod column;
mod options;
mod outputs;
mod roots;
mod slot;

use std::fmt::Debug;

pub(crate) use along::{Coordinates, Follower, Motion};
pub(crate) use cache::{Cached, DecodedCache};
pub(crate) use cell::Content;
pub use cell::{Cell, Cells, Segment};
pub(crate) use column::{AnyDecoder, CellPositions, ColumnDecoder, Resources};
pub use column::{CellColumn, View};
pub use options::Damaged;
pub(crate) use options::RootLocation;
pub use outputs::Outputs;
pub(crate) use roots::Roots;
pub use slot::Slot;

use crate::error::{Result, bail};

/// Turns each cell of a column of bytes or paths into arrays, when its batch is built.
///
/// The loader reads the files, runs the decoder on its threads, pads the results to the batch's largest, and adds the
/// file, column and row to an error. A result must depend only on the cell and its [key](Cell::key).
///
/// ```
/// use sheaf::{Cell, CellColumn, DType, Dataset, Decoder, Loader, Outputs, Result, Slot};
///
/// /// The size of each cell, in bytes.
/// #[derive(Debug)]
/// struct Size;
///
/// impl Decoder for Size {
///     type State = ();
///     type Decoded = usize;
///
///     fn open(&self, _: &CellColumn) -> Result<((), Outputs)> {
///         Ok(((), Outputs::new([], DType::Int64)))
///     }
///
///     fn decode(&self, _: &(), cell: &Cell) -> Result<usize> {
///         Ok(cell.read()?.len())
///     }
///
///     fn write(&self, _: &(), size: &usize, _output: usize, slot: &mut Slot) {
///         slot.values()[0] = *size as i64;
///     }
/// }
///
/// let data = Dataset::open("data/shapes.parquet")?;
/// let batch = Loader::builder(&data).batch_size(16).decode("image", Size).build()?.iter()?.next().unwrap()?;
/// assert!(batch.tensor::<i64>("image")?.values().iter().all(|&size| size > 0));
/// # Ok::<(), sheaf::Error>(())
/// ```
pub trait Decoder: Debug + Send + Sync + 'static {
    /// The state for one column of one loader, such as lookup tables and open files.
    type State: Send + Sync + 'static;
    /// One cell, decoded and not yet written.
    type Decoded: Send + Sync;

    /// Validates the options against a column, and declares the outputs. Called when a loader is built.
    fn open(&self, column: &CellColumn) -> Result<(Self::State, Outputs)>;

    /// Decodes one cell.
    fn decode(&self, state: &Self::State, cell: &Cell) -> Result<Self::Decoded>;

    /// Writes the output with index `output` into its slot, from the start of each axis.
    fn write(&self, state: &Self::State, decoded: &Self::Decoded, output: usize, slot: &mut Slot);

    /// The cell's unpadded shape in an output. Required for outputs that have a ragged axis.
    fn shape(&self, _decoded: &Self::Decoded, _output: usize) -> Vec<usize> {
        Vec::new()
    }

    /// The length by which `bucket` groups a cell and `max_tokens` counts it, if the outputs are
    /// [measured](Outputs::measured). It runs on every cell before the first batch, so it should read only a header.
    fn measure(&self, _state: &Self::State, _cell: &Cell) -> Result<usize> {
        bail!(Value, "{self:?} declares that it measures cells, and does not implement Decoder::measure")
    }

    /// Calls `done` once for each of a batch's cells, with its index, from any thread.
    ///
    /// Override it to share work among cells, as the frames of one video do.
    fn decode_batch(
        &self,
        state: &Self::State,
        cells: &Cells,
        done: &(dyn Fn(usize, Result<Self::Decoded>) + Sync),
    ) -> Result<()> {
        cells.for_each(|_| true, |index, cell| done(index, self.decode(state, cell)))
    }

    /// As [`Self::decode_batch`], for several views of the same cells. `done` takes the view's index first.
    #[doc(hidden)]
    fn decode_views(views: &[View<Self>], done: &(dyn Fn(usize, usize, Result<Self::Decoded>) + Sync)) -> Result<()>
    where
        Self: Sized,
    {
        views.iter().enumerate().try_for_each(|(number, view)| {
            view.decoder.decode_batch(view.state, view.cells, &|index, decoded| done(number, index, decoded))
        })
    }

    /// The folder or URL that paths are relative to, instead of the folder of the file that lists them.
    fn root(&self) -> Option<&str> {
        None
    }
}
