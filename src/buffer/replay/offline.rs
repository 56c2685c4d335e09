//! Fills a replay buffer from a dataset.

use arrow::compute::kernels::cmp::distinct;
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::Schema;

use super::advice;
use super::handle::{ReplayBuffer, SharedRing};
use super::saved::saved_environments;
use crate::dataset::Dataset;
use crate::error::{Error, Result};
use crate::memory::Threads;
use crate::tensor::Tensor;

/// What recordings call the column that says which episode a step is of.
const EPISODE_COLUMNS: [&str; 5] = ["episode", "episode_index", "episode_id", "episode_idx", "eps_id"];

impl ReplayBuffer {
    /// Adds the rows of `data`, passing over the columns that have no spec.
    ///
    /// A row is one step, as [`Self::add`] takes it. In a grouped dataset a row is a whole episode, which belongs to no
    /// environment, and so leaves their open episodes as they are.
    ///
    /// The data is read twice, a few megabytes at a time, so that a row that breaks its spec leaves the buffer as it was.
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
        for_each_chunk(data, |chunk| record.admit(&record.read_episodes(chunk)?.0).map(drop))?;
        for_each_chunk(data, |chunk| {
            let (leaves, lengths) = record.read_episodes(chunk)?;
            let leaves = record.admit(&leaves)?;
            self.write(|ring| ring.append_episodes(record, ends, &leaves, &lengths))
        })
    }

    fn extend_by_steps(&self, data: &Dataset) -> Result<()> {
        let SharedRing { record, ends, envs, warnings, .. } = &*self.0;
        let joined = self.check_steps(data)?;
        if saved_environments(&data.schema()).is_some_and(|saved| saved > 1) {
            warnings.give(advice::about_saved_steps());
        } else if let Some(column) = joined {
            warnings.give(advice::about_joined_episodes(column));
        }
        for_each_chunk(data, |chunk| {
            let leaves = record.read_batch(chunk, envs.as_slice())?;
            let (leaves, envs) = (record.admit(&leaves)?, envs.unwrap_or(1));
            self.write(|ring| ring.append(record, ends, &leaves, (0..envs).cycle().take(chunk.num_rows() * envs)))
        })
    }

    /// Checks that each row is a step. Gives the column, if any, by which an episode changes where none ends.
    fn check_steps(&self, data: &Dataset) -> Result<Option<&'static str>> {
        let SharedRing { record, ends, envs, .. } = &*self.0;
        let mut watch = EpisodeWatch::new(&data.schema()).filter(|_| envs.is_none());
        for_each_chunk(data, |chunk| {
            let leaves = record.read_batch(chunk, envs.as_slice())?;
            record.admit(&leaves)?;
            watch.as_mut().map_or(Ok(()), |watch| watch.see(chunk, ends.iter().map(|&end| &leaves[end]).collect()))
        })?;
        Ok(watch.filter(|watch| watch.has_unmarked_end).map(|watch| watch.column))
    }
}

/// Follows a column that numbers episodes, for a change after a step that ends none.
struct EpisodeWatch {
    column: &'static str,
    /// The value in the latest row, unless that ended an episode.
    open: Option<ArrayRef>,
    has_unmarked_end: bool,
}

impl EpisodeWatch {
    fn new(schema: &Schema) -> Option<Self> {
        let is_scalar = |name: &&str| schema.field_with_name(name).is_ok_and(|field| !field.data_type().is_nested());
        Some(Self { column: EPISODE_COLUMNS.into_iter().find(is_scalar)?, open: None, has_unmarked_end: false })
    }

    fn see(&mut self, chunk: &RecordBatch, ends: Vec<&Tensor>) -> Result<()> {
        let (values, Some(last)) = (&chunk[self.column], chunk.num_rows().checked_sub(1)) else { return Ok(()) };
        let is_end = |row: usize| ends.iter().any(|end| end.buffer()[row] != 0);
        if let Some(open) = &self.open {
            self.has_unmarked_end |= distinct(open, &values.slice(0, 1))?.value(0);
        }
        let changes = distinct(&values.slice(0, last), &values.slice(1, last))?;
        self.has_unmarked_end |= changes.values().set_indices().any(|row| !is_end(row));
        self.open = (!is_end(last)).then(|| values.slice(last, 1));
        Ok(())
    }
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

/// Turns an error's row within a chunk into its file and its row there.
fn locate(data: &Dataset, first_row: u64, error: Error) -> Error {
    let Some(row) = error.row().map(|row| first_row + row) else { return error };
    match Threads::shared().run(|| data.own_table()) {
        Ok(table) if !data.is_drawn() => table.locate(row, error),
        _ => error.at_row(row),
    }
}
