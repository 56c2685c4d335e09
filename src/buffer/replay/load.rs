//! Makes a replay buffer again from the folder that it was saved to.

use std::fs::File;
use std::path::Path;

use arrow::array::AsArray;
use arrow::datatypes::{Float64Type, UInt64Type};
use arrow_array::{ArrowPrimitiveType, RecordBatch};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::handle::{ReplayBuffer, SharedRing};
use super::ring::{MAX_MASS, Ring};
use super::saved::{HISTORY_PREFIX, STEPS_FILE, SavedSettings, damaged, hash_of, history_path};
use crate::error::{Result, bail};
use crate::panics::catch_decoder_panic;
use crate::random::Random;
use crate::tree::Tree;

type ParquetFile = ParquetRecordBatchReaderBuilder<File>;

impl ReplayBuffer {
    /// The buffer that [`Self::save`] wrote to a folder. It goes on to draw what that one would have drawn.
    pub fn load(folder: impl AsRef<Path>) -> Result<Self> {
        Self::load_named(folder.as_ref(), None)
    }

    /// As [`Self::load`], into a ring of another size. It keeps the newest steps that fit.
    pub fn load_with_capacity(folder: impl AsRef<Path>, capacity: usize) -> Result<Self> {
        Self::load_named(folder.as_ref(), Some(capacity))
    }

    fn load_named(folder: &Path, capacity: Option<usize>) -> Result<Self> {
        Self::read(folder, capacity).map_err(|error| error.in_file(folder.join(STEPS_FILE).display()))
    }

    fn read(folder: &Path, capacity: Option<usize>) -> Result<Self> {
        let (settings, steps, history) = catch_decoder_panic(|| open_files(folder))?;
        let (saved, oldest_slot) = check_counts(&settings, &steps, &history)?;
        let capacity = capacity.unwrap_or(settings.capacity);
        let mut builder = Self::builder(Tree::from_schema(steps.schema())?, capacity);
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
        let [steps, history] =
            [steps, history].map(|file| file.with_batch_size(buffer.chunk_rows()).with_offset(saved - kept).build());
        let mut chunks = steps.map_err(damaged)?.zip(history.map_err(damaged)?);
        let first_slot = if capacity == settings.capacity { oldest_slot } else { 0 };
        buffer.with_ring(|ring| ring.history.resume_at(settings.added - kept as u64, first_slot));
        while let Some((steps, history)) = catch_decoder_panic(|| Ok(chunks.next()))? {
            buffer.with_ring(|ring| buffer.restore(ring, &steps.map_err(damaged)?, &history.map_err(damaged)?))?;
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

    /// Appends saved steps, each in the place that it had in its episode.
    fn restore(&self, ring: &mut Ring, steps: &RecordBatch, history: &RecordBatch) -> Result<()> {
        let SharedRing { record, ends, .. } = &*self.0;
        let leaves = record.read_batch(steps, &[])?;
        let leaves = record.admit(&leaves)?;
        let places = column::<UInt64Type>(history, "env")?.iter().zip(column::<UInt64Type>(history, "position")?);
        let mut slots = Vec::with_capacity(steps.num_rows());
        ring.next_values.reserve(steps.num_rows())?;
        for (row, (&env, &position)) in places.enumerate() {
            if env > ring.history.recorded_env() as u64 {
                return Err(damaged(format_args!("it has no environment {env}")));
            }
            ring.history.resume_env(env as usize, position);
            slots.push(ring.push(record, ends, &leaves, row, env as usize));
        }
        if let Some(priorities) = &mut ring.priorities {
            let masses = column::<Float64Type>(history, "mass")?.iter().copied().map(checked_mass);
            priorities.set(&mut slots, masses.collect::<Result<Vec<_>>>()?);
        }
        Ok(())
    }
}

/// The settings, the steps and the history, if they are as they were saved.
fn open_files(folder: &Path) -> Result<(SavedSettings, ParquetFile, ParquetFile)> {
    let steps_path = folder.join(STEPS_FILE);
    let steps = ParquetFile::try_new(File::open(&steps_path)?).map_err(damaged)?;
    let settings = SavedSettings::read(steps.schema())?;
    let history_path = history_path(folder, hash_of(&steps_path)?);
    if !history_path.try_exists()? {
        bail!(Damaged, "it has changed since it was saved, or the {HISTORY_PREFIX}*.parquet beside it is missing");
    }
    if hash_of(&history_path)? != settings.history_hash {
        return Err(damaged("it has changed since it was saved").in_file(history_path.display()));
    }
    Ok((settings, steps, ParquetFile::try_new(File::open(&history_path)?).map_err(damaged)?))
}

/// The number of saved steps, and the slot of the oldest.
fn check_counts(settings: &SavedSettings, steps: &ParquetFile, history: &ParquetFile) -> Result<(usize, usize)> {
    let [saved, described] = [steps, history].map(|file| file.metadata().file_metadata().num_rows() as usize);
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
