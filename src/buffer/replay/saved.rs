//! A replay buffer as a folder of Parquet.
//!
//! `steps.parquet` has the steps, oldest first, and the settings in its footer. `_history-<hash>.parquet` has each
//! step's environment, position and mass; readers of the folder skip it because of its underscore. Its name has
//! the hash of `steps.parquet`, which in turn stores the history's hash. So a damaged or mismatched pair is never
//! loaded, and renaming `steps.parquet` atomically replaces the old save with the new one.

use std::fs::{self, File};
use std::hash::Hasher;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::{Float64Array, RecordBatch, UInt64Array};
use arrow_schema::{DataType, Field, Schema};
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::{Compression, Encoding, Type};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use super::float_pages::write_group;
use super::handle::{ReplayBuffer, SharedRing};
use super::ring::Ring;
use crate::column::Names;
use crate::error::{Error, Result, bail, error};

/// Version 2 added `next_of`, `oldest_slot`, and episodes that end with no flag or belong to no environment.
const FORMAT_VERSION: u64 = 2;
const SETTINGS_KEY: &str = "sheaf.replay";
pub(super) const STEPS_FILE: &str = "steps.parquet";
pub(super) const HISTORY_PREFIX: &str = "_history-";
/// About how much of the ring is converted at a time.
const CHUNK_BYTES: usize = 2 << 20;
/// Each such chunk is a row group, and Parquet numbers them with 15 bits.
const MAX_ROW_GROUPS: usize = 1 << 14;

#[derive(Serialize, Deserialize)]
pub(super) struct SavedSettings {
    version: u64,
    pub capacity: usize,
    pub envs: Option<usize>,
    pub episode_end: Vec<Names>,
    /// Whether `episode_end` is deliberately empty. If this is absent, the ends are inferred by name.
    #[serde(default)]
    pub has_no_end: bool,
    /// Whether the steps' order and flags alone would merge episodes that the history separates.
    #[serde(default)]
    needs_history: bool,
    #[serde(default)]
    pub next_of: Vec<(Names, Names)>,
    pub alpha: Option<f64>,
    pub note: String,
    pub added: u64,
    /// If absent, it is computed from `added` and `capacity`.
    pub oldest_slot: Option<usize>,
    pub next_positions: Vec<u64>,
    pub top_mass: f64,
    pub random: u64,
    pub history_hash: u64,
}

impl ReplayBuffer {
    /// Writes the steps, priorities and random state to a folder. An earlier save there is replaced atomically.
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<()> {
        let folder = folder.as_ref();
        self.write_folder(folder).map_err(|error| error.in_file(folder.display()))
    }

    fn write_folder(&self, folder: &Path) -> Result<()> {
        fs::create_dir_all(folder)?;
        // Two concurrent saves to one folder would delete each other's files.
        let lock_file = File::create(folder.join(".lock"))?;
        lock_file.lock()?;
        let new_steps = folder.join(".steps.partial");
        let new_history = folder.join(".history.partial");
        let history = history_path(folder, self.with_ring(|ring| self.write_files(ring, &new_steps, &new_history))?);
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

    /// Returns the hash of `steps.parquet`.
    fn write_files(&self, ring: &Ring, steps_path: &Path, history_path: &Path) -> Result<u64> {
        let SharedRing { record, capacity, envs, ends, alpha, note, .. } = &*self.0;
        let slots: Vec<i64> = ring.history.oldest_first().map(|slot| slot as i64).collect();
        let chunks = slots.chunks(self.chunk_rows().max(slots.len().div_ceil(MAX_ROW_GROUPS)));
        let history_hash = write_parquet(
            history_path,
            history_schema(),
            None,
            chunks.clone().map(|slots| history_batch(ring, slots)),
        )?;
        let settings = SavedSettings {
            version: FORMAT_VERSION,
            capacity: *capacity,
            envs: *envs,
            episode_end: ends.iter().map(|&end| record.fields[end].names.clone()).collect(),
            has_no_end: ends.is_empty(),
            needs_history: self.needs_history(ring, &slots),
            next_of: record.next_pairs().map(|(next, source)| (next.names.clone(), source.names.clone())).collect(),
            alpha: *alpha,
            note: note.clone(),
            added: ring.history.added(),
            oldest_slot: ring.history.oldest_first().next(),
            next_positions: ring.history.next_positions(),
            top_mass: ring.top_mass,
            random: ring.random.0,
            history_hash,
        };
        let settings = KeyValue::new(SETTINGS_KEY.into(), serde_json::to_string(&settings).map_err(save_failed)?);
        let batches = chunks.map(|slots| record.to_batch(ring, slots));
        write_parquet(steps_path, record.specs.to_schema()?, Some(settings), batches)
    }

    /// Whether `slots` has a recorded episode that ends with no flag, or that interrupts another episode.
    fn needs_history(&self, ring: &Ring, slots: &[i64]) -> bool {
        let SharedRing { record, ends, .. } = &*self.0;
        let is_recorded = |slot: i64| ring.history.link(slot as usize).env == ring.history.recorded_env();
        let flags = || ends.iter().map(|&end| &record.fields[end]);
        let is_flagged = |slot| flags().any(|flag| flag.is_true(ring.value(record, flag, slot)));
        slots.windows(2).filter(|pair| is_recorded(pair[0]) || is_recorded(pair[1])).any(|pair| {
            let is_linked = ring.history.before(pair[1] as usize).next() == Some(pair[0] as usize);
            !is_linked && !is_flagged(pair[0])
        })
    }

    pub(super) fn chunk_rows(&self) -> usize {
        CHUNK_BYTES.div_ceil((self.0.record.width + self.0.record.next_width).max(32))
    }
}

impl SavedSettings {
    pub fn read(schema: &Schema) -> Result<Self> {
        let text =
            schema.metadata().get(SETTINGS_KEY).ok_or_else(|| error!(Value, "it is not a saved replay buffer"))?;
        let settings: serde_json::Value = serde_json::from_str(text).map_err(damaged)?;
        if !settings["version"].as_u64().is_some_and(|version| (1..=FORMAT_VERSION).contains(&version)) {
            bail!(
                Value,
                "expected a format version up to {FORMAT_VERSION}, found {}: a newer sheaf can load it",
                settings["version"]
            );
        }
        serde_json::from_value(settings).map_err(damaged)
    }
}

/// Rejects the steps of a saved buffer whose episodes cannot be separated without its history file.
pub(super) fn check_steps_stand_alone(schema: &Schema, has_episode_numbers: bool) -> Result<()> {
    let what = match SavedSettings::read(schema) {
        Ok(SavedSettings { envs: Some(2..), .. }) => "several environments",
        Ok(SavedSettings { needs_history: true, .. }) if !has_episode_numbers => "recorded episodes",
        _ => return Ok(()),
    };
    bail!(
        Value,
        "these are the steps of a saved buffer with {what}, which extend would merge: \
         ReplayBuffer.load(path, capacity=...) keeps them apart"
    )
}

pub(super) fn history_path(folder: &Path, steps_hash: u64) -> PathBuf {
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

/// A file that hashes what is written to it.
struct Hashing(File, XxHash64);

impl Write for Hashing {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.write(bytes).inspect(|&written| self.1.write(&bytes[..written]))
    }

    fn flush(&mut self) -> std::io::Result<()> {
        self.0.flush()
    }
}

/// Returns the file's hash, equal to [`hash_of`].
fn write_parquet(
    path: &Path,
    schema: Schema,
    settings: Option<KeyValue>,
    batches: impl Iterator<Item = Result<RecordBatch>>,
) -> Result<u64> {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_key_value_metadata(settings.map(|settings| vec![settings]));
    let columns = ArrowSchemaConverter::new().convert(&schema).map_err(save_failed)?;
    // Counts and positions seldom repeat, but have small deltas.
    for column in columns.columns().iter().filter(|column| column.physical_type() == Type::INT64) {
        properties = properties
            .set_column_dictionary_enabled(column.path().clone(), false)
            .set_column_encoding(column.path().clone(), Encoding::DELTA_BINARY_PACKED);
    }
    let file = BufWriter::with_capacity(1 << 18, Hashing(File::create(path)?, XxHash64::with_seed(0)));
    let writer = ArrowWriter::try_new(file, schema.into(), Some(properties.build()));
    let (mut file, factory) = writer.and_then(ArrowWriter::into_serialized_writer).map_err(save_failed)?;
    for batch in batches {
        write_group(&mut file, &factory, &batch?).map_err(save_failed)?;
    }
    let mut file = file.into_inner().map_err(save_failed)?;
    file.flush()?;
    Ok(file.get_ref().1.finish())
}

pub(super) fn hash_of(path: &Path) -> Result<u64> {
    let mut file = BufReader::with_capacity(1 << 16, File::open(path)?);
    let mut hasher = XxHash64::with_seed(0);
    while let bytes @ [_, ..] = file.fill_buf()? {
        hasher.write(bytes);
        let len = bytes.len();
        file.consume(len);
    }
    Ok(hasher.finish())
}

fn save_failed(cause: impl std::fmt::Display) -> Error {
    error!(Io, "the buffer cannot be saved: {cause}")
}

pub(super) fn damaged(cause: impl std::fmt::Display) -> Error {
    error!(Damaged, "the saved buffer is damaged: {cause}")
}
