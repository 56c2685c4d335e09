//! The on-disk cache, shared with other ranks and later runs. Everything that caches a file goes through it.
//!
//! | To cache | Write | Read |
//! |---|---|---|
//! | A batch that fits in memory | [`Cache::put`] | [`Cache::get`] |
//! | A file that is read by ranges | [`Cache::draft`] | [`Cache::open`] |
//! | Bytes for this process alone | [`Cache::scratch`] | The same file |
//!
//! An entry appears atomically, has checksums, and is readable only by its owner, since its source data may be private.
//! The next process that opens the folder removes what a killed process left unfinished.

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

/// Part of every entry's name. Increase the number when the contents of entries change within a release.
const VERSION: (&str, u32) = (env!("CARGO_PKG_VERSION"), 3);
/// Starts with `_`, so that a cache inside a data folder is not mistaken for data.
pub(in crate::source) const ENTRY_PREFIX: &str = "_sheaf-";
const BATCH: &str = "pass";

/// The cache entries for the current version of some files. With no folder, nothing is cached.
#[derive(Clone, Default)]
pub(crate) struct Cache {
    folder: Option<PathBuf>,
    /// Changes when the files do, which invalidates the earlier entries.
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

    /// The batch that was cached under `key`, unless it is missing or damaged.
    pub fn get(&self, key: u64) -> Option<RecordBatch> {
        let entry = self.open(key, BATCH)?;
        let bytes = entry.open().ok()?.read_range(0..entry.size()).ok()?;
        StreamReader::try_new(bytes.strip_prefix(&key.to_le_bytes())?, None).ok()?.next()?.ok()
    }

    /// Caches `batch`. Several processes may write the same entry concurrently.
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

    /// The entry of this `kind` under `key`, unless it is missing or truncated.
    ///
    /// Reading a corrupt block returns an error and removes the entry.
    pub fn open(&self, key: u64, kind: &str) -> Option<Arc<dyn Blob>> {
        let path = self.path(key, kind)?;
        Some(Arc::new(CheckedFile::new(File::open(&path).ok()?, path)?))
    }

    /// Starts an entry. With no `key` or no folder, it lasts only as long as the process holds it.
    pub fn draft(&self, key: Option<u64>, kind: &str) -> Result<Draft> {
        match self.folder().zip(key.and_then(|key| self.path(key, kind))) {
            Some((folder, path)) => Draft::named(folder, path),
            None => Ok(Draft::anonymous(&self.scratch_folder(), self.scratch()?)),
        }
    }

    /// An anonymous file, which the operating system removes when the last process closes it or dies.
    pub fn scratch(&self) -> Result<File> {
        let folder = self.scratch_folder();
        tempfile::tempfile_in(&folder).map_err(|cause| unwritable(&folder, cause))
    }

    /// Locks the entry under `key` for writing. Returns None while another thread or process holds the lock.
    ///
    /// The lock only avoids duplicate work, so it always succeeds where files cannot be locked.
    pub fn try_lock(&self, key: u64) -> Option<EntryLock> {
        EntryLock::try_new(self.folder(), self.name(key))
    }

    pub fn scratch_folder(&self) -> PathBuf {
        self.folder.clone().unwrap_or_else(std::env::temp_dir)
    }

    /// Users who share a folder cannot read each other's entries, so the name includes the user id.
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
