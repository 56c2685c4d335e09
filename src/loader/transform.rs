//! The trait for work on each collated batch, and the key that seeds its random draws.

use std::sync::Arc;

use super::BatchSpec;
use crate::collate::Batch;
use crate::column::ColumnPath;
use crate::error::Result;
use crate::layout::RowPositions;
use crate::random::Random;

/// These salts separate the seeds of batches and rows from the epoch's other random draws.
const BATCH_SEEDS: u64 = u64::from_le_bytes(*b"transfrm");
const ROW_SEEDS: u64 = u64::from_le_bytes(*b"transrow");

/// A transform's work on one batch that is left after [`Transform::begin`].
#[doc(hidden)]
pub type Task<T> = Box<dyn FnOnce() -> Result<T> + Send>;

/// Modifies a whole batch, or converts it to another type. [`crate::Epoch::apply`] runs a transform on separate
/// workers, and [`crate::LoaderBuilder::transform`] adds one that returns batches to the loader itself.
///
/// Batches stay reproducible if every random draw is seeded from the key.
///
/// ```
/// use sheaf::{Batch, BatchKey, Tensor, Transform, Values};
///
/// /// Adds a coin toss for each row.
/// struct Toss;
///
/// impl Transform for Toss {
///     type Output = Batch;
///
///     fn apply(&self, mut batch: Batch, key: &BatchKey) -> sheaf::Result<Batch> {
///         let heads: Vec<i64> = (0..batch.num_rows()).map(|row| (key.row_seed(row) % 2) as i64).collect();
///         batch.insert("heads", Values::Tensor(Tensor::new([batch.num_rows()], &heads)?))?;
///         batch.remove("stars")?;
///         Ok(batch)
///     }
/// }
///
/// let data = sheaf::Dataset::open("data/reviews.parquet")?;
/// let loader = sheaf::Loader::builder(&data).batch_size(32).build()?;
/// let batch = loader.iter()?.apply(2, Toss)?.next().unwrap()?;
/// assert_eq!(batch.tensor::<i64>("heads")?.shape(), [32]);
/// # Ok::<(), sheaf::Error>(())
/// ```
pub trait Transform: Send + Sync + 'static {
    /// What the training loop receives instead of the batch.
    type Output: Send + 'static;

    /// May be called from several threads at once. An error is yielded at its batch's position.
    fn apply(&self, batch: Batch, key: &BatchKey) -> Result<Self::Output>;

    /// The keys that the transform adds when it is part of a loader, so that the loader's `cast` may name them.
    fn adds(&self) -> Vec<ColumnPath> {
        Vec::new()
    }

    /// Validates the transform's options against the loader that is being built, and declares its changes to the batch.
    fn open(&mut self, _spec: &mut BatchSpec) -> Result<()> {
        Ok(())
    }

    /// Called before each epoch of that loader, for work that reads data.
    fn prepare(&self) -> Result<()> {
        Ok(())
    }

    /// Called on the batches in order, [`Self::lookahead`] batches early, to start a copy to a device.
    #[doc(hidden)]
    fn begin(self: Arc<Self>, batch: Batch, key: BatchKey) -> Task<Self::Output> {
        Box::new(move || self.apply(batch, &key))
    }

    #[doc(hidden)]
    fn lookahead(&self) -> usize {
        0
    }
}

/// Seeds for the random draws on one batch, derived from the loader's seed, the epoch and the batch's position.
#[derive(Clone, Debug)]
pub struct BatchKey {
    pub(super) seed: u64,
    pub(super) epoch: u64,
    pub(super) batch: u64,
    pub(super) rows: RowPositions,
}

impl BatchKey {
    /// A seed for the batch as a whole.
    pub fn seed(&self) -> u64 {
        Random::keyed(&[self.seed, BATCH_SEEDS, self.epoch, self.batch]).next()
    }

    /// A seed for one row of the batch, which is the same on any number of ranks.
    pub fn row_seed(&self, row: usize) -> u64 {
        Random::keyed(&[self.seed, ROW_SEEDS, self.epoch, self.rows.of(row)]).next()
    }
}

/// A function of a batch and its seed.
pub(super) struct Function<F>(pub F);

impl<T: Send + 'static, F: Fn(Batch, u64) -> T + Send + Sync + 'static> Transform for Function<F> {
    type Output = T;

    fn apply(&self, batch: Batch, key: &BatchKey) -> Result<T> {
        Ok(self.0(batch, key.seed()))
    }
}
