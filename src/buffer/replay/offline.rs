//! Fills a replay buffer from a dataset.

use super::{ReplayBuffer, Shared};
use crate::dataset::Dataset;
use crate::error::{Error, Result};
use crate::memory::Threads;
use crate::tensor::Tensor;

impl ReplayBuffer {
    /// Adds each row of `data` as [`Self::add`] would, passing over the columns that have no spec.
    ///
    /// The data is read twice, a few megabytes at a time, so that a row that breaks its spec leaves the buffer as it was.
    pub fn extend_from_dataset(&self, data: &Dataset) -> Result<()> {
        let Shared { record, ends, envs, .. } = &*self.0;
        self.for_each_chunk(data, |leaves| record.admit(leaves).map(drop))?;
        let (mut ring, envs) = (self.ring(), envs.unwrap_or(1));
        self.for_each_chunk(data, |leaves| {
            ring.append(record, ends, &record.admit(leaves)?, (0..envs).cycle().take(leaves[0].shape()[0] * envs));
            Ok(())
        })
    }

    fn for_each_chunk(&self, data: &Dataset, mut visit: impl FnMut(&[Tensor]) -> Result<()>) -> Result<()> {
        let mut first_row = 0;
        for chunk in data.reader()? {
            let chunk = chunk?;
            let leaves = self.0.record.read_batch(&chunk, self.0.envs.as_slice());
            visit(&leaves.map_err(|error| locate(data, first_row, error))?)?;
            first_row += chunk.num_rows() as u64;
        }
        Ok(())
    }
}

/// Turns an error's row within a chunk into its file and its row there.
fn locate(data: &Dataset, first_row: u64, error: Error) -> Error {
    let Some(row) = error.row().map(|row| first_row + row) else { return error };
    match Threads::shared().run(|| data.table()) {
        Ok(table) if data.mixture().is_none() => table.locate(row, error),
        _ => error.at_row(row),
    }
}
