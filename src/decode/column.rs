//! Runs a type-erased decoder for one column on a batch.

use std::any::Any;
use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::cache::{Cached, DecodedCache, Store};
use super::slot::Slots;
use super::{Cells, Decoder, Outputs, Roots};
use crate::error::{Error, Result, bail, error};
use crate::limits::MAX_BATCH_BYTES;
use crate::memory::{Block, Threads, lock};
use crate::source::Cache;

/// Returns the roots of a column, given its path and the decoder's own root.
type FindRoots = dyn Fn(&[String], Option<&str>) -> Result<Roots> + Send + Sync;

/// The resources that all decoders of one loader share.
pub(crate) struct Resources {
    pub threads: Arc<Threads>,
    pub cache: Cache,
    /// The bytes of memory that are available to cache results for later epochs.
    pub room: Arc<AtomicU64>,
    roots: Box<FindRoots>,
    store: Arc<Store>,
}

impl Resources {
    pub fn new(threads: Arc<Threads>, cache: Cache, roots: Box<FindRoots>) -> Self {
        let room = Arc::<AtomicU64>::default();
        let store = Arc::new(Store::new(cache.clone(), room.clone()));
        Self { threads, cache, room, roots, store }
    }

    /// The cache for decoded cells of this type.
    pub fn decoded_cache<T: Cached>(&self) -> DecodedCache<T> {
        DecodedCache::new(self.store.clone())
    }
}

impl fmt::Debug for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resources").finish_non_exhaustive()
    }
}

/// The column that a [`Decoder`] is opened for.
#[derive(Debug)]
pub struct CellColumn<'a> {
    /// The path of the leaf that contains the bytes or the file paths.
    pub(crate) path: &'a [String],
    pub(crate) field: &'a arrow_schema::Field,
    pub(crate) has_timestamps: bool,
    pub(crate) has_depths: bool,
    pub(crate) has_segments: bool,
    pub(crate) resources: &'a Resources,
}

impl CellColumn<'_> {
    /// The column's field in the dataset's schema, including any lists around the cells.
    pub fn field(&self) -> &arrow_schema::Field {
        self.field
    }

    /// Whether the cells are structs of `path` and `timestamp`.
    pub fn has_timestamps(&self) -> bool {
        self.has_timestamps
    }

    /// Whether the cells have a `start`, and so refer to a [`Segment`](super::Segment) of their file.
    pub fn has_segments(&self) -> bool {
        self.has_segments
    }
}

/// One of several decoders of the same column. Each view's cells have their own random seeds.
pub struct View<'a, D: Decoder> {
    pub(crate) decoder: &'a D,
    pub(crate) state: &'a D::State,
    pub(crate) cells: &'a Cells<'a>,
}

/// Any [`Decoder`], before it is opened.
pub(crate) trait AnyDecoder: fmt::Debug + Send + Sync {
    fn open_column(self: Arc<Self>, column: &CellColumn) -> Result<ColumnDecoder>;
}

impl<D: Decoder> AnyDecoder for D {
    fn open_column(self: Arc<Self>, column: &CellColumn) -> Result<ColumnDecoder> {
        let (state, outputs) = self.open(column)?;
        Ok(ColumnDecoder {
            outputs,
            roots: (column.resources.roots)(column.path, self.root())?,
            has_own_root: self.root().is_some(),
            threads: column.resources.threads.clone(),
            opened: Box::new(Opened { decoder: self, state }),
        })
    }
}

/// The decoder of one column of one loader.
pub(crate) struct ColumnDecoder {
    pub outputs: Outputs,
    pub roots: Roots,
    pub has_own_root: bool,
    pub threads: Arc<Threads>,
    opened: Box<dyn OpenedDecoder>,
}

/// The slots that a batch's cells are written to.
pub(crate) struct CellPositions<'a> {
    /// The slots of each cell.
    pub of_cells: &'a [Vec<usize>],
    /// The number of slots in each array, including padding.
    pub count: usize,
    /// The minimum shape of a slot of the first array, if it is padded to match another column.
    pub shape: Option<&'a [usize]>,
}

/// Called with the index and error of each failed cell, in order. Returns the error, unless the cell is masked.
type OnFailure<'a> = &'a mut dyn FnMut(usize, Error) -> Result<()>;

/// The shape of one slot, and the memory of all the slots.
type Array = (Vec<usize>, Block);

impl ColumnDecoder {
    /// One array for each output, with zeros in unused slots.
    /// If the first is ragged, `shapes` receives each cell's shape.
    pub fn decode(
        &self,
        cells: &Cells,
        positions: &CellPositions,
        failed: OnFailure,
        shapes: &mut [Vec<usize>],
    ) -> Result<Vec<Array>> {
        self.opened.decode(&self.outputs, cells, positions, failed, shapes)
    }

    /// Decodes views of the same cells together.
    /// Each view's `Cells` stores its results until [`Self::decode`] writes them.
    pub fn decode_views(views: &[(&Self, &Cells)]) -> Result<()> {
        views.iter().try_for_each(|(first, _)| first.opened.decode_views(views))
    }

    pub fn measure(&self, cells: &Cells) -> Result<Vec<Result<usize>>> {
        self.opened.measure(cells)
    }

    pub fn downcast<D: Decoder>(&self) -> Option<&D> {
        self.opened.decoder().downcast_ref()
    }
}

impl fmt::Debug for ColumnDecoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ColumnDecoder").field("outputs", &self.outputs).finish_non_exhaustive()
    }
}

/// An [`Opened`] decoder of any type.
trait OpenedDecoder: Any + Send + Sync {
    /// Decodes the views that have this decoder's type and are not decoded yet.
    fn decode_views(&self, views: &[(&ColumnDecoder, &Cells)]) -> Result<()>;
    fn decode(
        &self,
        outputs: &Outputs,
        cells: &Cells,
        positions: &CellPositions,
        failed: OnFailure,
        shapes: &mut [Vec<usize>],
    ) -> Result<Vec<Array>>;
    fn measure(&self, cells: &Cells) -> Result<Vec<Result<usize>>>;
    fn decoder(&self) -> &dyn Any;
}

struct Opened<D: Decoder> {
    decoder: Arc<D>,
    state: D::State,
}

/// The result for each cell, until it is taken.
type Ready<T> = Vec<Mutex<Option<Result<T>>>>;

impl<D: Decoder> OpenedDecoder for Opened<D> {
    fn decode_views(&self, views: &[(&ColumnDecoder, &Cells)]) -> Result<()> {
        let mut own = Vec::new();
        for &(column, cells) in views.iter().filter(|(_, cells)| cells.ready.get().is_none()) {
            let opened = (&*column.opened as &dyn Any).downcast_ref::<Self>();
            own.extend(opened.map(|opened| View { decoder: &*opened.decoder, state: &opened.state, cells }));
        }
        if own.len() < 2 {
            return Ok(());
        }
        let nothing = |view: &View<D>| view.cells.as_slice().iter().map(|_| Mutex::new(None)).collect();
        let ready: Vec<Ready<D::Decoded>> = own.iter().map(nothing).collect();
        D::decode_views(&own, &|view, index, decoded| {
            *lock(&ready[view][index]) = Some(decoded);
        })?;
        for (view, ready) in own.iter().zip(ready) {
            view.cells.ready.get_or_init(|| Box::new(ready));
        }
        Ok(())
    }

    fn decode(
        &self,
        outputs: &Outputs,
        cells: &Cells,
        positions: &CellPositions,
        failed: OnFailure,
        shapes: &mut [Vec<usize>],
    ) -> Result<Vec<Array>> {
        if outputs.is_ragged() {
            return self.decode_ragged(outputs, cells, positions, failed, shapes);
        }
        let mut arrays = allocate(outputs, outputs.least_shapes(), positions.count)?;
        let slots = slots(outputs, &mut arrays);
        let outcomes = outcomes(cells);
        self.each(cells, &|index, decoded| {
            outcomes[index]
                .get_or_init(|| decoded.map(|decoded| self.write(&decoded, &positions.of_cells[index], &slots)));
        })?;
        drop(slots);
        successes(outcomes, failed)?;
        Ok(arrays)
    }

    fn measure(&self, cells: &Cells) -> Result<Vec<Result<usize>>> {
        let lengths = outcomes(cells);
        let measure = |index: usize, cell: &super::Cell| {
            lengths[index].get_or_init(|| self.decoder.measure(&self.state, cell));
        };
        cells.for_each_by_range(measure)?;
        Ok(lengths.into_iter().filter_map(OnceLock::into_inner).collect())
    }

    fn decoder(&self) -> &dyn Any {
        &*self.decoder
    }
}

impl<D: Decoder> Opened<D> {
    /// Calls `done` with each cell's result.
    fn each(&self, cells: &Cells, done: &(dyn Fn(usize, Result<D::Decoded>) + Sync)) -> Result<()> {
        let Some(ready) = cells.ready.get().and_then(|ready| ready.downcast_ref::<Ready<D::Decoded>>()) else {
            return self.decoder.decode_batch(&self.state, cells, done);
        };
        cells.in_parallel(&|index| {
            if let Some(decoded) = lock(&ready[index]).take() {
                done(index, decoded);
            }
        })
    }

    /// Buffers the decoded cells until the largest shape is known.
    fn decode_ragged(
        &self,
        outputs: &Outputs,
        cells: &Cells,
        positions: &CellPositions,
        failed: OnFailure,
        shapes: &mut [Vec<usize>],
    ) -> Result<Vec<Array>> {
        let mut least = outputs.least_shapes();
        if let Some(shape) = positions.shape {
            least[0] = shape.to_vec();
        }
        let largest = Mutex::new(least);
        let buffer = |decoded: D::Decoded| {
            let largest = &mut *lock(&largest);
            self.widen(largest, outputs, &decoded)?;
            // Once the batch is known to exceed the limit, no more cells are buffered.
            Ok(fits(outputs, largest, positions.count).then_some(decoded))
        };
        let outcomes = outcomes(cells);
        self.each(cells, &|index, decoded| {
            outcomes[index].get_or_init(|| decoded.and_then(buffer));
        })?;
        let buffered = successes(outcomes, failed)?;
        for (shape, decoded) in shapes.iter_mut().zip(&buffered).filter(|_| outputs.arrays[0].is_ragged()) {
            if let Some(Some(decoded)) = decoded {
                *shape = self.decoder.shape(decoded, 0);
            }
        }
        let mut largest = largest.into_inner().unwrap_or_else(PoisonError::into_inner);
        let is_blank = positions.shape.is_none() && buffered.iter().all(Option::is_none);
        if let Some(blank) = outputs.blank_shape.as_ref().filter(|_| is_blank) {
            largest[0].clone_from(blank);
        }
        let mut arrays = allocate(outputs, largest, positions.count)?;
        let slots = slots(outputs, &mut arrays);
        cells.in_parallel(&|index| {
            if let Some(Some(decoded)) = &buffered[index] {
                self.write(decoded, &positions.of_cells[index], &slots);
            }
        })?;
        drop(slots);
        Ok(arrays)
    }

    fn widen(&self, largest: &mut [Vec<usize>], outputs: &Outputs, decoded: &D::Decoded) -> Result<()> {
        for (output, array) in outputs.arrays.iter().enumerate().filter(|(_, array)| array.is_ragged()) {
            let shape = self.decoder.shape(decoded, output);
            let agrees = |(declared, size): (&Option<usize>, &usize)| declared.is_none_or(|declared| declared == *size);
            if shape.len() != array.shape.len() || !array.shape.iter().zip(&shape).all(agrees) {
                bail!(Value, "Decoder::shape gives {shape:?} for output {output}, declared as {:?}", array.shape);
            }
            largest[output].iter_mut().zip(shape).for_each(|(largest, size)| *largest = size.max(*largest));
        }
        Ok(())
    }

    fn write(&self, decoded: &D::Decoded, positions: &[usize], slots: &[Slots]) {
        for (output, slots) in slots.iter().enumerate() {
            for &position in positions {
                slots.write(position, |slot| self.decoder.write(&self.state, decoded, output, slot));
            }
        }
    }
}

fn outcomes<T>(cells: &Cells) -> Vec<OnceLock<Result<T>>> {
    cells.as_slice().iter().map(|_| OnceLock::new()).collect()
}

/// None for each masked cell. The error is from the first failed cell, so it is deterministic.
fn successes<T>(outcomes: Vec<OnceLock<Result<T>>>, failed: OnFailure) -> Result<Vec<Option<T>>> {
    let success = |(index, outcome): (usize, OnceLock<Result<T>>)| match outcome.into_inner() {
        Some(Ok(value)) => Ok(Some(value)),
        Some(Err(error)) => failed(index, error).map(|()| None),
        None => Err(error!(Value, "Decoder::decode_batch did not call done for cell {index}")),
    };
    outcomes.into_iter().enumerate().map(success).collect()
}

fn fits(outputs: &Outputs, shapes: &[Vec<usize>], count: usize) -> bool {
    outputs.cell_bytes(shapes).saturating_mul(count) <= MAX_BATCH_BYTES
}

fn allocate(outputs: &Outputs, shapes: Vec<Vec<usize>>, count: usize) -> Result<Vec<Array>> {
    if !fits(outputs, &shapes, count) {
        let shape = &shapes[0];
        bail!(Limit, "{count} cells of shape {shape:?} exceed the limit of 4 GiB a batch: take fewer rows, or resize");
    }
    let arrays = outputs.arrays.iter().zip(shapes);
    arrays
        .map(|(array, shape)| Block::replacing(count * array.slot_bytes(&shape)).map(|block| (shape, block)))
        .collect()
}

fn slots<'a>(outputs: &Outputs, arrays: &'a mut [Array]) -> Vec<Slots<'a>> {
    let arrays = outputs.arrays.iter().zip(arrays);
    arrays.map(|(array, (shape, block))| Slots::new(block, array.slot_bytes(shape), shape, array.dtype)).collect()
}
