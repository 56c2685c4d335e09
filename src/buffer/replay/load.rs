//! Loads a replay buffer from the folder that it was saved to.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{Float64Type, UInt64Type};
use arrow_array::{ArrowPrimitiveType, RecordBatch};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};

use super::float_pages::read_group;
use super::handle::{ReplayBuffer, SharedRing};
use super::ring::{MAX_MASS, Ring, StepRun};
use super::saved::{HISTORY_PREFIX, STEPS_FILE, SavedSettings, damaged, hash_of, history_path};
use crate::error::{Result, bail};
use crate::panics::catch_decoder_panic;
use crate::random::Random;
use crate::tree::Tree;

type ParquetFile = ParquetRecordBatchReaderBuilder<File>;

impl ReplayBuffer {
    /// Loads the buffer that [`Self::save`] wrote. It returns the same samples as the saved buffer would have.
    pub fn load(folder: impl AsRef<Path>) -> Result<Self> {
        Self::load_named(folder.as_ref(), None)
    }

    /// As [`Self::load`], with another capacity. The newest steps that fit are kept.
    pub fn load_with_capacity(folder: impl AsRef<Path>, capacity: usize) -> Result<Self> {
        Self::load_named(folder.as_ref(), Some(capacity))
    }

    fn load_named(folder: &Path, capacity: Option<usize>) -> Result<Self> {
        Self::read(folder, capacity).map_err(|error| error.in_file(folder.join(STEPS_FILE).display()))
    }

    fn read(folder: &Path, capacity: Option<usize>) -> Result<Self> {
        let SavedFiles { settings, mut steps, history } = catch_decoder_panic(|| open_files(folder))?;
        let (saved, oldest_slot) = check_counts(&settings, &steps, &history)?;
        let capacity = capacity.unwrap_or(settings.capacity);
        let mut builder = Self::builder(Tree::from_schema(steps.metadata.schema())?, capacity);
        if let Some(envs) = settings.envs {
            builder = builder.envs(envs);
        }
        if let Some(alpha) = settings.alpha {
            builder = builder.alpha(alpha);
        }
        for (next, source) in settings.next_of {
            builder = builder.next_of(next, source);
        }
        if !settings.episode_end.is_empty() || settings.has_no_end {
            builder = builder.episode_end(settings.episode_end);
        }
        let buffer = builder.note(settings.note).build()?;

        let kept = saved.min(capacity);
        let history = history.with_batch_size(buffer.chunk_rows()).with_offset(saved - kept);
        let mut history = history.build().map_err(damaged)?;
        steps.skip(saved - kept);
        let first_slot = if capacity == settings.capacity { oldest_slot } else { 0 };
        buffer.with_ring(|ring| ring.history.resume_at(settings.added - kept as u64, first_slot));
        while let Some(chunk) = catch_decoder_panic(|| history.next().transpose().map_err(damaged))? {
            let mut done = 0;
            while done < chunk.num_rows() {
                let rows = catch_decoder_panic(|| steps.next(chunk.num_rows() - done))?;
                buffer.with_ring(|ring| buffer.restore(ring, &rows, &chunk.slice(done, rows.num_rows())))?;
                done += rows.num_rows();
            }
        }
        let top_mass = checked_mass(settings.top_mass)?;
        buffer.with_ring(|ring| {
            let positions = settings.next_positions.iter().chain([&0]);
            positions.enumerate().for_each(|(env, &position)| ring.history.resume_env(env, position));
            ring.top_mass = top_mass;
            ring.random = Random(settings.random);
        });
        Ok(buffer)
    }

    /// Appends saved steps, each at its saved position in its episode.
    fn restore(&self, ring: &mut Ring, steps: &RecordBatch, history: &RecordBatch) -> Result<()> {
        let SharedRing { record, ends, .. } = &*self.0;
        let leaves = record.read_batch(steps, &[])?;
        let leaves = record.cast_and_check(&leaves)?;
        let envs = column::<UInt64Type>(history, "env")?;
        let positions = column::<UInt64Type>(history, "position")?;
        if let Some(env) = envs.iter().find(|&&env| env > ring.history.recorded_env() as u64) {
            return Err(damaged(format_args!("it has no environment {env}")));
        }
        let env_positions = envs.iter().zip(positions).map(|(&env, &position)| (env as usize, position));
        let mut slots = Vec::with_capacity(steps.num_rows());
        if record.has_independent_steps() {
            let runs = env_positions.map(|(env, position)| StepRun { env, position: Some(position), len: 1 });
            let (first, count) = ring.push_all(record, ends, &leaves, runs);
            slots.extend((first..ring.history.capacity()).chain(0..first).take(count));
        } else {
            ring.next_values.reserve(steps.num_rows())?;
            for (row, (env, position)) in env_positions.enumerate() {
                ring.history.resume_env(env, position);
                slots.push(ring.push(record, ends, &leaves, row, env));
            }
        }
        if let Some(priorities) = &mut ring.priorities {
            let masses = column::<Float64Type>(history, "mass")?.iter().copied().map(checked_mass);
            priorities.set(&mut slots, masses.collect::<Result<Vec<_>>>()?);
        }
        Ok(())
    }
}

/// Reads the steps in order, a row group at a time.
struct StepsFile {
    file: Arc<File>,
    metadata: ArrowReaderMetadata,
    next_group: usize,
    /// The number of rows to skip in that group.
    skipped: usize,
    /// The unread rows of the previous group.
    rest: Option<RecordBatch>,
}

impl StepsFile {
    fn open(path: &Path) -> Result<Self> {
        let file = File::open(path)?;
        let metadata = ArrowReaderMetadata::load(&file, Default::default()).map_err(damaged)?;
        Ok(Self { file: file.into(), metadata, next_group: 0, skipped: 0, rest: None })
    }

    /// Skips the first `rows` of the file.
    fn skip(&mut self, rows: usize) {
        self.skipped = rows;
        for group in self.metadata.metadata().row_groups() {
            let Some(left) = self.skipped.checked_sub(group.num_rows() as usize) else { break };
            self.skipped = left;
            self.next_group += 1;
        }
    }

    /// Reads the next rows, at most `most` of them.
    fn next(&mut self, most: usize) -> Result<RecordBatch> {
        let (rows, first) = match self.rest.take() {
            Some(rest) => (rest, 0),
            None if self.next_group == self.metadata.metadata().num_row_groups() => {
                return Err(damaged("its counts do not agree"));
            }
            None => {
                self.next_group += 1;
                let group = read_group(&self.file, &self.metadata, self.next_group - 1).map_err(damaged)?;
                (group, std::mem::take(&mut self.skipped))
            }
        };
        let end = rows.num_rows().min(first + most);
        self.rest = (end < rows.num_rows()).then(|| rows.slice(end, rows.num_rows() - end));
        Ok(rows.slice(first, end - first))
    }
}

struct SavedFiles {
    settings: SavedSettings,
    steps: StepsFile,
    history: ParquetFile,
}

/// Opens the saved files, and verifies their hashes.
fn open_files(folder: &Path) -> Result<SavedFiles> {
    let steps_path = folder.join(STEPS_FILE);
    let steps = StepsFile::open(&steps_path)?;
    let settings = SavedSettings::read(steps.metadata.schema())?;
    let history_path = history_path(folder, hash_of(&steps_path)?);
    if !history_path.try_exists()? {
        bail!(Damaged, "it has changed since it was saved, or the {HISTORY_PREFIX}*.parquet beside it is missing");
    }
    if hash_of(&history_path)? != settings.history_hash {
        return Err(damaged("it has changed since it was saved").in_file(history_path.display()));
    }
    let history = ParquetFile::try_new(File::open(&history_path)?).map_err(damaged)?;
    Ok(SavedFiles { settings, steps, history })
}

/// The number of saved steps, and the slot of the oldest.
fn check_counts(settings: &SavedSettings, steps: &StepsFile, history: &ParquetFile) -> Result<(usize, usize)> {
    let [saved, described] =
        [steps.metadata.metadata(), history.metadata()].map(|file| file.file_metadata().num_rows() as usize);
    let capacity = settings.capacity.max(1);
    let overwritten = settings.added.saturating_sub(saved as u64);
    let oldest_slot = settings.oldest_slot.unwrap_or((overwritten % capacity as u64) as usize);
    let agree = saved == described
        && saved <= capacity
        && (saved as u64..=i64::MAX as u64).contains(&settings.added)
        && (oldest_slot == 0 || (oldest_slot < capacity && saved == capacity))
        && settings.next_positions.len() == settings.envs.unwrap_or(1);
    if agree { Ok((saved, oldest_slot)) } else { Err(damaged("its counts do not agree")) }
}

fn column<'a, T: ArrowPrimitiveType>(history: &'a RecordBatch, name: &str) -> Result<&'a [T::Native]> {
    let found = history.column_by_name(name).and_then(|column| column.as_primitive_opt::<T>());
    Ok(found.ok_or_else(|| damaged(format_args!("its history has no column '{name}'")))?.values())
}

fn checked_mass(mass: f64) -> Result<f64> {
    if mass > 0.0 && mass <= MAX_MASS {
        Ok(mass)
    } else {
        Err(damaged(format_args!("no priority has the mass {mass}")))
    }
}
