//! The folder that keeps things on disk, for other ranks and later runs. Whatever keeps a file goes through it.
//!
//! | To keep | Write | Read |
//! |---|---|---|
//! | A batch that fits in memory | [`Cache::put`] | [`Cache::get`] |
//! | A file that is read by ranges | [`Cache::draft`] | [`Cache::open`] |
//! | Bytes for this process alone | [`Cache::scratch`] | The same file |
//!
//! An entry appears whole or not at all, has checksums, and can be read only by its user, since the data that it
//! comes from may be private. What a killed process leaves unfinished is removed by the next that opens the folder.

mod checked;
mod draft;

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use arrow_array::RecordBatch;

use self::checked::CheckedFile;
pub(crate) use self::draft::{Draft, EntryLock};
use super::blob::Blob;
use crate::error::{Error, Result, error};
use crate::source::digest::hash_of;
use crate::system::user_id;

/// Entries are found by a hash of this too. Raise it when what they hold changes within a release.
const VERSION: (&str, u32) = (env!("CARGO_PKG_VERSION"), 2);
/// It starts with `_`, so that a cache inside a folder of data is not taken for data.
pub(in crate::source) const ENTRY_PREFIX: &str = "_sheaf-";
const BATCH: &str = "pass";

/// The entries that belong to some files as they now are. With no folder it keeps nothing.
#[derive(Clone, Default)]
pub(crate) struct Cache {
    folder: Option<PathBuf>,
    /// Changes when the files do, which leaves the earlier entries out of reach.
    stamp: u64,
}

impl Cache {
    pub fn new(folder: Option<&Path>) -> Result<Self> {
        let Some(folder) = folder else { return Ok(Self::default()) };
        let made = fs::create_dir_all(folder).and_then(|()| std::path::absolute(folder));
        let folder = made.map_err(|cause| unwritable(folder, cause))?;
        draft::remove_abandoned(&folder);
        Ok(Self { folder: Some(folder), stamp: 0 })
    }

    /// The same folder, for entries that also depend on `stamp`.
    pub fn stamped(&self, stamp: impl FnOnce() -> u64) -> Self {
        let stamp = self.folder.as_ref().map_or(0, |_| hash_of(&(self.stamp, stamp())));
        Self { folder: self.folder.clone(), stamp }
    }

    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    /// What was put under `key`, unless it is missing or damaged.
    pub fn get(&self, key: u64) -> Option<RecordBatch> {
        let entry = self.open(key, BATCH)?;
        let bytes = entry.open().ok()?.read_range(0..entry.size()).ok()?;
        StreamReader::try_new(bytes.strip_prefix(&key.to_le_bytes())?, None).ok()?.next()?.ok()
    }

    /// Keeps `batch`. Several processes may put the same one.
    pub fn put(&self, key: u64, batch: &RecordBatch) -> Result<()> {
        let Some(folder) = self.folder() else { return Ok(()) };
        let mut draft = self.draft(Some(key), BATCH)?;
        let mut write = || {
            draft.write_all(&key.to_le_bytes())?;
            let mut writer = StreamWriter::try_new(&mut draft, batch.schema_ref())?;
            writer.write(batch)?;
            writer.finish()
        };
        write().map_err(|cause| unwritable(folder, cause))?;
        draft.finish().map(drop)
    }

    /// The entry of that `kind` under `key`, unless it is missing or cut short.
    ///
    /// Damage within it is an error when that part is read, and removes it.
    pub fn open(&self, key: u64, kind: &str) -> Option<Arc<dyn Blob>> {
        let path = self.path(key, kind)?;
        Some(Arc::new(CheckedFile::new(File::open(&path).ok()?, path)?))
    }

    /// Starts an entry. With no `key` or no folder, it lasts only as long as the process holds it.
    pub fn draft(&self, key: Option<u64>, kind: &str) -> Result<Draft> {
        match self.folder().zip(key.and_then(|key| self.path(key, kind))) {
            Some((folder, path)) => Draft::named(folder, path),
            None => Ok(Draft::nameless(&self.scratch_folder(), self.scratch()?)),
        }
    }

    /// A file with no name, which the system removes with the last process that holds it, however that ends.
    pub fn scratch(&self) -> Result<File> {
        let folder = self.scratch_folder();
        tempfile::tempfile_in(&folder).map_err(|cause| unwritable(&folder, cause))
    }

    /// The right to make the entry under `key`, or None while another thread or process has it.
    ///
    /// It only saves work, so where files cannot be locked everybody gets it.
    pub fn try_lock(&self, key: u64) -> Option<EntryLock> {
        EntryLock::try_new(self.folder(), self.name(key))
    }

    pub fn scratch_folder(&self) -> PathBuf {
        self.folder.clone().unwrap_or_else(std::env::temp_dir)
    }

    /// Users who share a folder cannot read each other's entries, so each has names of their own.
    fn name(&self, key: u64) -> u64 {
        hash_of(&(VERSION, user_id(), self.stamp, key))
    }

    pub(in crate::source) fn path(&self, key: u64, kind: &str) -> Option<PathBuf> {
        Some(self.folder()?.join(format!("{ENTRY_PREFIX}{:016x}.{kind}", self.name(key))))
    }
}

pub(in crate::source) fn unwritable(folder: &Path, cause: impl std::fmt::Display) -> Error {
    error!(Io, "this folder cannot be written to ({cause}); choose another with cache=").in_file(folder.display())
}
