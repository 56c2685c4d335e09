//! Shuffled minibatches of a buffer's rows.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::columns::Buffer;
use crate::error::{Result, bail, error};
use crate::random::Random;
use crate::tensor::Tensor;
use crate::tree::Tree;

/// Counts the unseeded shuffles. The count replaces the seed, so that a program is still reproducible.
static UNSEEDED: AtomicU64 = AtomicU64::new(0);

/// One pass over a buffer's rows, which borrows the buffer only while it reads a batch.
#[doc(hidden)]
#[derive(Debug)]
pub struct MinibatchOrder {
    rows: Vec<i64>,
    size: usize,
    axes: usize,
}

impl MinibatchOrder {
    /// The arguments are those of [`Buffer::minibatches`].
    pub fn new(buffer: &Buffer, size: usize, axes: usize, seed: Option<u64>) -> Result<Self> {
        if size == 0 {
            bail!(Value, "expected a size of at least 1, found 0");
        }
        if axes == 0 {
            bail!(Value, "expected axes of at least 1, found 0");
        }
        let count = count_rows(buffer, axes)?;
        let mut rows = Vec::new();
        rows.try_reserve_exact(count).map_err(|_| error!(Memory, "an order of {count} rows cannot be allocated"))?;
        rows.extend(0..count as i64);
        let key = seed.map_or_else(|| [1, UNSEEDED.fetch_add(1, Relaxed)], |seed| [0, seed]);
        Random::keyed(&key).shuffle(&mut rows);
        Ok(Self { rows, size, axes })
    }

    /// The number of batches.
    pub fn count(&self) -> usize {
        self.rows.len().div_ceil(self.size)
    }

    /// The leaves of the batch at `position`, which is below [`Self::count`].
    pub fn read(&self, buffer: &Buffer, position: usize) -> Result<Vec<Tensor>> {
        let rows = self.rows.chunks(self.size).nth(position).unwrap_or_default();
        buffer.getitem_merged(self.axes, &[Tensor::new([rows.len()], rows)?.into()])
    }
}

impl Buffer {
    /// Merges the first `axes` axes into rows, and yields each row once, in batches of `size`. The last may be smaller.
    ///
    /// A seed fixes the order. Without a seed, each call has a new order.
    ///
    /// ```
    /// use sheaf::{Buffer, DType, Spec, tree::Tree};
    ///
    /// let rollout = Buffer::zeros_with_axes(&Tree::Leaf(Spec::new([4], DType::Float32)), &[128, 8])?;
    /// for batch in rollout.minibatches(256, 2, None)? {
    ///     assert_eq!(batch?.leaves()[0].shape(), [256, 4]);
    /// }
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn minibatches(
        &self,
        size: usize,
        axes: usize,
        seed: Option<u64>,
    ) -> Result<impl ExactSizeIterator<Item = Result<Tree<Tensor>>>> {
        let order = MinibatchOrder::new(self, size, axes, seed)?;
        Ok((0..order.count()).map(move |position| self.leaf_indices().unflatten(order.read(self, position)?)))
    }
}

/// The product of the first `axes` axes, on which all the arrays must agree.
fn count_rows(buffer: &Buffer, axes: usize) -> Result<usize> {
    let mut shared: Option<&[usize]> = None;
    for (path, shape) in buffer.shapes().leaves_with_paths() {
        let Some(outer) = shape.get(..axes) else {
            return Err(path.annotate(error!(Value, "axes={axes} needs as many axes, found the shape {shape:?}")));
        };
        let expected = *shared.get_or_insert(outer);
        if outer != expected {
            let misfit =
                error!(Value, "expected the first axes {expected:?}, as others have, found the shape {shape:?}");
            return Err(path.annotate(misfit));
        }
    }
    Ok(shared.ok_or_else(|| error!(Value, "a buffer with no arrays has no rows"))?.iter().product())
}
