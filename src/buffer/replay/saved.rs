//! A replay buffer as a folder of Parquet.
//!
//! `steps.parquet` has the steps, oldest first, and the settings in its footer. `_history-<hash>.parquet` has each
//! step's environment, position and mass; readers of the folder pass over it because of its underscore. It is
//! named for the hash of the steps' file, which in turn holds its hash. So a damaged or mismatched pair is never
//! loaded, and the rename of `steps.parquet` is the one moment at which a new save replaces the old.

use std::fs::{self, File};
use std::hash::Hasher;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{Float64Type, UInt64Type};
use arrow_array::{ArrowPrimitiveType, Float64Array, RecordBatch, UInt64Array};
use arrow_schema::{DataType, Field, Schema};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::Compression;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use super::ring::{MAX_MASS, Ring};
use super::{ReplayBuffer, Shared};
use crate::column::Names;
use crate::error::{Error, Result, bail, error};
use crate::panics::catch_decoder_panic;
use crate::random::Random;
use crate::tree::Tree;

const FORMAT_VERSION: u64 = 1;
const SETTINGS_KEY: &str = "sheaf.replay";
const STEPS_FILE: &str = "steps.parquet";
const HISTORY_PREFIX: &str = "_history-";
/// About how much of the ring is converted at a time.
const CHUNK_BYTES: usize = 4 << 20;

#[derive(Serialize, Deserialize)]
struct Settings {
    version: u64,
    capacity: usize,
    envs: Option<usize>,
    episode_end: Vec<Names>,
    alpha: Option<f64>,
    note: String,
    added: u64,
    next_positions: Vec<u64>,
    top_mass: f64,
    random: u64,
    history_hash: u64,
}

impl ReplayBuffer {
    /// Writes the steps, priorities and random state to a folder. Until it returns, an earlier save there is whole.
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<()> {
        let folder = folder.as_ref();
        self.write(folder).map_err(|error| error.in_file(folder.display()))
    }

    fn write(&self, folder: &Path) -> Result<()> {
        fs::create_dir_all(folder)?;
        // Two saves to one folder would clear away each other's files.
        let turn = File::create(folder.join(".lock"))?;
        turn.lock()?;
        let (new_steps, new_history) = (folder.join(".steps.partial"), folder.join(".history.partial"));
        self.write_files(&self.ring(), &new_steps, &new_history)?;
        let history = history_path(folder, hash_of(&new_steps)?);
        for (from, to) in [(&new_history, &history), (&new_steps, &folder.join(STEPS_FILE))] {
            File::options().write(true).open(from)?.sync_all()?;
            fs::rename(from, to)?;
            #[cfg(unix)]
            File::open(folder)?.sync_all()?;
        }
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if entry.file_name().to_string_lossy().starts_with(HISTORY_PREFIX) && entry.path() != history {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }

    fn write_files(&self, ring: &Ring, steps_path: &Path, history_path: &Path) -> Result<()> {
        let Shared { record, capacity, envs, ends, alpha, note, .. } = &*self.0;
        let slots: Vec<i64> = ring.history.oldest_first().map(|slot| slot as i64).collect();
        let chunks = slots.chunks(self.chunk_rows());
        write_parquet(history_path, history_schema(), None, chunks.clone().map(|slots| history_batch(ring, slots)))?;
        let settings = Settings {
            version: FORMAT_VERSION,
            capacity: *capacity,
            envs: *envs,
            episode_end: ends.iter().map(|&end| record.fields[end].names.clone()).collect(),
            alpha: *alpha,
            note: note.clone(),
            added: ring.history.added(),
            next_positions: ring.history.next_positions(),
            top_mass: ring.top_mass,
            random: ring.random.0,
            history_hash: hash_of(history_path)?,
        };
        let settings = KeyValue::new(SETTINGS_KEY.into(), serde_json::to_string(&settings).map_err(unwritten)?);
        let batches = chunks.map(|slots| record.to_batch(&ring.records, slots));
        write_parquet(steps_path, record.specs.to_schema()?, Some(settings), batches)
    }

    fn chunk_rows(&self) -> usize {
        CHUNK_BYTES.div_ceil(self.0.record.width.max(32))
    }

    /// The buffer that [`Self::save`] wrote to a folder. It goes on to draw what that one would have drawn.
    pub fn load(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        catch_decoder_panic(|| Self::read(folder)).map_err(|error| error.in_file(folder.join(STEPS_FILE).display()))
    }

    fn read(folder: &Path) -> Result<Self> {
        let steps_path = folder.join(STEPS_FILE);
        let steps = ParquetRecordBatchReaderBuilder::try_new(File::open(&steps_path)?).map_err(damaged)?;
        let settings = Settings::read(steps.schema())?;
        let history_path = history_path(folder, hash_of(&steps_path)?);
        if !history_path.try_exists()? {
            bail!(Damaged, "it has changed since it was saved, or the {HISTORY_PREFIX}*.parquet beside it is missing");
        }
        if hash_of(&history_path)? != settings.history_hash {
            return Err(damaged("it has changed since it was saved").in_file(history_path.display()));
        }
        let history = ParquetRecordBatchReaderBuilder::try_new(File::open(&history_path)?).map_err(damaged)?;

        let mut builder = Self::builder(Tree::from_schema(steps.schema())?, settings.capacity);
        (builder.envs, builder.alpha) = (settings.envs, settings.alpha);
        let buffer = builder.episode_end(settings.episode_end.clone()).note(&settings.note).build()?;
        let live = settings.added.min(settings.capacity as u64);
        let is_whole = [&steps, &history].iter().all(|file| file.metadata().file_metadata().num_rows() as u64 == live);
        if !is_whole || settings.next_positions.len() != settings.envs.unwrap_or(1) || settings.added > i64::MAX as u64
        {
            return Err(damaged("its counts do not agree"));
        }
        let mut ring = buffer.ring();
        ring.history.resume_at(settings.added - live);
        let [steps, history] = [steps, history].map(|file| file.with_batch_size(buffer.chunk_rows()).build());
        for (steps, history) in steps.map_err(damaged)?.zip(history.map_err(damaged)?) {
            buffer.restore(&mut ring, &steps.map_err(damaged)?, &history.map_err(damaged)?)?;
        }
        settings.next_positions.iter().enumerate().for_each(|(env, &position)| ring.history.resume_env(env, position));
        (ring.top_mass, ring.random) = (checked_mass(settings.top_mass)?, Random(settings.random));
        drop(ring);
        Ok(buffer)
    }

    /// Appends saved steps, each in the place that it had in its episode.
    fn restore(&self, ring: &mut Ring, steps: &RecordBatch, history: &RecordBatch) -> Result<()> {
        let Shared { record, ends, envs, .. } = &*self.0;
        let leaves = record.read_batch(steps, &[])?;
        let leaves = record.admit(&leaves)?;
        let places = column::<UInt64Type>(history, "env")?.iter().zip(column::<UInt64Type>(history, "position")?);
        let mut slots = Vec::with_capacity(steps.num_rows());
        for (row, (&env, &position)) in places.enumerate() {
            if env >= envs.unwrap_or(1) as u64 {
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

impl Settings {
    fn read(schema: &Schema) -> Result<Self> {
        let text =
            schema.metadata().get(SETTINGS_KEY).ok_or_else(|| error!(Value, "it is not a saved replay buffer"))?;
        let settings: serde_json::Value = serde_json::from_str(text).map_err(damaged)?;
        if settings["version"] != FORMAT_VERSION {
            bail!(
                Value,
                "expected format version {FORMAT_VERSION}, found {}: a newer sheaf can load it",
                settings["version"]
            );
        }
        serde_json::from_value(settings).map_err(damaged)
    }
}

fn history_path(folder: &Path, steps_hash: u64) -> PathBuf {
    folder.join(format!("{HISTORY_PREFIX}{steps_hash:016x}.parquet"))
}

fn history_schema() -> Schema {
    let fields = [("env", DataType::UInt64), ("position", DataType::UInt64), ("mass", DataType::Float64)];
    Schema::new(Vec::from(fields.map(|(name, data_type)| Field::new(name, data_type, false))))
}

fn history_batch(ring: &Ring, slots: &[i64]) -> Result<RecordBatch> {
    let links = || slots.iter().map(|&slot| ring.history.link(slot as usize));
    let envs = UInt64Array::from_iter_values(links().map(|link| link.env as u64));
    let positions = UInt64Array::from_iter_values(links().map(|link| link.position));
    let masses = Float64Array::from_iter_values(slots.iter().map(|&slot| ring.mass(slot as usize)));
    Ok(RecordBatch::try_new(history_schema().into(), vec![Arc::new(envs), Arc::new(positions), Arc::new(masses)])?)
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

fn write_parquet(
    path: &Path,
    schema: Schema,
    settings: Option<KeyValue>,
    batches: impl Iterator<Item = Result<RecordBatch>>,
) -> Result<()> {
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_max_row_group_bytes(Some(16 * CHUNK_BYTES))
        .set_key_value_metadata(settings.map(|settings| vec![settings]));
    let mut writer =
        ArrowWriter::try_new(File::create(path)?, schema.into(), Some(properties.build())).map_err(unwritten)?;
    for batch in batches {
        writer.write(&batch?).map_err(unwritten)?;
    }
    writer.close().map(drop).map_err(unwritten)
}

fn hash_of(path: &Path) -> Result<u64> {
    let (mut file, mut hasher) = (BufReader::with_capacity(1 << 16, File::open(path)?), XxHash64::with_seed(0));
    while let bytes @ [_, ..] = file.fill_buf()? {
        hasher.write(bytes);
        let len = bytes.len();
        file.consume(len);
    }
    Ok(hasher.finish())
}

fn unwritten(cause: impl std::fmt::Display) -> Error {
    error!(Io, "the buffer cannot be saved: {cause}")
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    error!(Damaged, "the saved buffer is damaged: {cause}")
}
