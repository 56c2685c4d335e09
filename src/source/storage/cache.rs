//! A folder that keeps what a pass over the data found, for other ranks and later runs.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use arrow_array::RecordBatch;
use tempfile::NamedTempFile;
use twox_hash::XxHash64;

use crate::error::{Error, Result, error};
use crate::source::digest::hash_of;
use crate::system::share_with_others;

/// Entries are found by a hash of this too. Raise it when what they hold changes within a release.
const VERSION: (&str, u32) = (env!("CARGO_PKG_VERSION"), 1);

/// The entries that belong to some files as they now are. With no folder it keeps nothing.
#[derive(Clone, Default)]
pub(crate) struct Cache {
    folder: Option<PathBuf>,
    /// Changes when the files do, which leaves the earlier entries out of reach.
    stamp: u64,
}

impl Cache {
    pub fn new(folder: Option<&Path>) -> Result<Self> {
        let make = |folder: &Path| {
            let made = fs::create_dir_all(folder).and_then(|()| std::path::absolute(folder));
            made.map_err(|cause| unwritable(folder, cause))
        };
        Ok(Self { folder: folder.map(make).transpose()?, stamp: 0 })
    }

    /// The same folder, for entries that also depend on `stamp`.
    pub fn stamped(&self, stamp: impl FnOnce() -> u64) -> Self {
        let stamp = self.folder.as_ref().map_or(0, |_| hash_of(&(self.stamp, stamp())));
        Self { folder: self.folder.clone(), stamp }
    }

    /// What was put under `key`, unless it is missing or damaged.
    pub fn get(&self, key: u64) -> Option<RecordBatch> {
        let bytes = fs::read(self.path(key, "pass")?).ok()?;
        let (stream, checksum) = bytes.split_last_chunk()?;
        let is_whole = XxHash64::oneshot(key, stream) == u64::from_le_bytes(*checksum);
        StreamReader::try_new(is_whole.then_some(stream)?, None).ok()?.next()?.ok()
    }

    /// Keeps `batch`. Readers see all of an entry or none, so several processes may put the same one.
    pub fn put(&self, key: u64, batch: &RecordBatch) -> Result<()> {
        let Some((folder, path)) = self.folder().zip(self.path(key, "pass")) else { return Ok(()) };
        let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
        writer.write(batch)?;
        let mut bytes = writer.into_inner()?;
        bytes.extend(XxHash64::oneshot(key, &bytes).to_le_bytes());
        let mut draft = draft_in(folder)?;
        draft.write_all(&bytes).and_then(|()| Ok(draft.persist(path)?)).map_err(|cause| unwritable(folder, cause))?;
        Ok(())
    }

    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    /// The name starts with `_`, so that a cache inside a folder of data is not taken for data.
    pub(in crate::source) fn path(&self, key: u64, kind: &str) -> Option<PathBuf> {
        Some(self.folder()?.join(format!("_sheaf-{:016x}.{kind}", hash_of(&(VERSION, self.stamp, key)))))
    }
}

/// A file that is removed unless it is given its name. Other users may read it, as the umask allows.
pub(in crate::source) fn draft_in(folder: &Path) -> Result<NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    share_with_others(&mut builder);
    builder.prefix(".sheaf-").tempfile_in(folder).map_err(|cause| unwritable(folder, cause))
}

pub(in crate::source) fn unwritable(folder: &Path, cause: impl std::fmt::Display) -> Error {
    error!(Io, "this folder cannot be written to ({cause}); choose another with cache=").in_file(folder.display())
}
