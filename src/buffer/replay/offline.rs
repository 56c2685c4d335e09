//! Fills a replay buffer from a dataset.

use arrow::compute::kernels::cmp::distinct;
use arrow_array::{ArrayRef, RecordBatch};

use super::conventions::EPISODE_NUMBERS;
use super::handle::{ReplayBuffer, SharedRing};
use super::saved::check_steps_stand_alone;
use crate::dataset::Dataset;
use crate::error::{Error, Result};
use crate::memory::Threads;

impl ReplayBuffer {
    /// Adds the rows of `data`, ignoring the columns that have no spec.
    ///
    /// A row is one step, as [`Self::add`] takes it. In a grouped dataset a row is a whole episode, which belongs to no
    /// environment, so unfinished episodes are not affected. The same applies to a table with an episode id column
    /// such as `episode`: an episode ends where the id changes.
    ///
    /// The data is read twice, a few megabytes at a time, so that an invalid row leaves the buffer unchanged.
    pub fn extend_from_dataset(&self, data: &Dataset) -> Result<()> {
        let has_lists = self.0.record.has_episodes(&data.schema());
        // A list in each row may also be one step of each environment.
        let has_episodes = match self.0.envs {
            None => has_lists,
            Some(_) => has_lists && data.is_grouped() && self.check_steps(data).is_err(),
        };
        if has_episodes { self.extend_by_episodes(data) } else { self.extend_by_steps(data) }
    }

    fn extend_by_episodes(&self, data: &Dataset) -> Result<()> {
        let SharedRing { record, ends, .. } = &*self.0;
        for_each_chunk(data, |chunk| record.cast_and_check(&record.read_episodes(chunk)?.0).map(drop))?;
        for_each_chunk(data, |chunk| {
            let (leaves, lengths) = record.read_episodes(chunk)?;
            let leaves = record.cast_and_check(&leaves)?;
            let starts = lengths.iter().flat_map(|&length| (0..length).map(|step| step == 0));
            self.with_ring(|ring| ring.append_recorded(record, ends, &leaves, starts))
        })
    }

    fn extend_by_steps(&self, data: &Dataset) -> Result<()> {
        let SharedRing { record, ends, envs, .. } = &*self.0;
        let schema = data.schema();
        let is_scalar = |name: &&str| schema.field_with_name(name).is_ok_and(|field| !field.data_type().is_nested());
        let numbers = EPISODE_NUMBERS.into_iter().find(is_scalar).filter(|_| envs.is_none());
        check_steps_stand_alone(&schema, numbers.is_some())?;
        self.check_steps(data)?;
        let mut latest = None;
        for_each_chunk(data, |chunk| {
            let leaves = record.read_batch(chunk, envs.as_slice())?;
            let leaves = record.cast_and_check(&leaves)?;
            if let Some(column) = numbers {
                let starts = episode_starts(&chunk[column], &mut latest)?;
                return self.with_ring(|ring| ring.append_recorded(record, ends, &leaves, starts.into_iter()));
            }
            let envs = envs.unwrap_or(1);
            self.with_ring(|ring| ring.append_round_robin(record, ends, &leaves, envs, chunk.num_rows() * envs))
        })
    }

    /// Checks that each row is a step.
    fn check_steps(&self, data: &Dataset) -> Result<()> {
        let SharedRing { record, envs, .. } = &*self.0;
        for_each_chunk(data, |chunk| record.cast_and_check(&record.read_batch(chunk, envs.as_slice())?).map(drop))
    }
}

/// Whether each of `numbers` differs from the previous one. `latest` carries the last number between chunks.
fn episode_starts(numbers: &ArrayRef, latest: &mut Option<ArrayRef>) -> Result<Vec<bool>> {
    let Some(last) = numbers.len().checked_sub(1) else { return Ok(Vec::new()) };
    let first = match latest.replace(numbers.slice(last, 1)) {
        Some(before) => distinct(&before, &numbers.slice(0, 1))?.value(0),
        None => true,
    };
    Ok([first].into_iter().chain(distinct(&numbers.slice(0, last), &numbers.slice(1, last))?.values()).collect())
}

fn for_each_chunk(data: &Dataset, mut visit: impl FnMut(&RecordBatch) -> Result<()>) -> Result<()> {
    let mut first_row = 0;
    for chunk in data.reader()? {
        let chunk = chunk?;
        visit(&chunk).map_err(|error| locate(data, first_row, error))?;
        first_row += chunk.num_rows() as u64;
    }
    Ok(())
}

/// Converts an error's row within a chunk to a file and a row in that file.
fn locate(data: &Dataset, first_row: u64, error: Error) -> Error {
    let Some(row) = error.row().map(|row| first_row + row) else { return error };
    match Threads::shared().run(|| data.own_table()) {
        Ok(table) if !data.is_drawn() => table.locate(row, error),
        _ => error.at_row(row),
    }
}
