//! Rewrites rows once as an Arrow file, which can then be read in pieces.

use std::fs::File;
use std::io::BufWriter;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::ipc::writer::FileWriter;
use arrow_array::RecordBatch;
use arrow_schema::Schema;
use tempfile::TempPath;

use super::ipc::{IpcFile, NOTE};
use crate::error::Result;
use crate::source::schema::size::decoded_bytes;
use crate::source::storage::blob::HeldFile;
use crate::source::storage::cache::{Cache, draft_in, unwritable};
use crate::source::storage::checked::{CheckedFile, Summing};

/// Text and streams that are larger than this are not held in memory.
pub(in crate::source) const MAX_HELD_BYTES: u64 = 32 << 20;
/// About the most that is written as one section.
pub(in crate::source) const SECTION_BYTES: u64 = 4 << 20;

/// A batch of that many decoded `bytes`, cut evenly into pieces of about [`SECTION_BYTES`].
pub(in crate::source) fn sections_of(batch: &RecordBatch, bytes: u64) -> impl Iterator<Item = RecordBatch> {
    let rows = batch.num_rows();
    let step = rows.div_ceil((bytes / SECTION_BYTES).max(1) as usize).max(1);
    (0..rows).step_by(step).map(move |start| batch.slice(start, step.min(rows - start)))
}

/// An Arrow file being written.
///
/// Unless it is kept in the cache it has no name, so the system removes it with the last process that
/// holds it, however that ends.
pub(crate) struct Spill {
    writer: FileWriter<Summing<BufWriter<File>>>,
    folder: PathBuf,
    /// The draft's name, and the one that it gets when whole.
    names: Option<(TempPath, PathBuf)>,
    sections: usize,
}

impl Spill {
    /// Starts a file for batches of `schema`. With a `key` and a cache folder, it is kept for [`Self::find_file`].
    pub fn create(cache: &Cache, key: Option<u64>, schema: &Schema) -> Result<Self> {
        let folder = cache.folder().map_or_else(std::env::temp_dir, PathBuf::from);
        let (file, names) = match key.and_then(|key| cache.path(key, "rows")) {
            Some(path) => {
                let (file, draft) = draft_in(&folder)?.into_parts();
                (file, Some((draft, path)))
            }
            None => (tempfile::tempfile_in(&folder).map_err(|cause| unwritable(&folder, cause))?, None),
        };
        let writer = FileWriter::try_new(Summing::new(BufWriter::new(file)), schema)
            .map_err(|cause| unwritable(&folder, cause))?;
        Ok(Self { writer, folder, names, sections: 0 })
    }

    /// Adds the rows of `batch`, and gives the numbers of the sections that they became.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<Range<usize>> {
        let first = self.sections;
        for section in sections_of(batch, decoded_bytes(batch)) {
            self.writer.write(&section).map_err(|cause| unwritable(&self.folder, cause))?;
            self.sections += 1;
        }
        Ok(first..self.sections)
    }

    /// Ends the file, with a `note` in its footer.
    pub(in crate::source) fn into_file(mut self, note: &str) -> Result<IpcFile> {
        self.writer.write_metadata(NOTE, note);
        let failed = |cause: &dyn std::fmt::Display| unwritable(&self.folder, cause);
        let summed = self.writer.into_inner().map_err(|cause| failed(&cause))?;
        let Some((draft, path)) = self.names else {
            let file = summed.into_plain().into_inner().map_err(|cause| failed(&cause))?;
            return IpcFile::open(Arc::new(HeldFile::new(file)?));
        };
        let keep = || -> std::io::Result<File> {
            let file = summed.into_checked()?.into_inner()?;
            file.sync_data()?;
            draft.persist(&path)?;
            Ok(file)
        };
        let file = CheckedFile::new(keep().map_err(|cause| failed(&cause))?, path);
        IpcFile::open(Arc::new(file.ok_or_else(|| failed(&"what was written cannot be read back"))?))
    }

    /// What was written under `key`, by this process or another, unless it is missing or its index is damaged.
    ///
    /// Damage to its rows is an error when they are read, and removes it.
    pub(in crate::source) fn find_file(cache: &Cache, key: u64) -> Option<IpcFile> {
        let path = cache.path(key, "rows")?;
        IpcFile::open(Arc::new(CheckedFile::new(File::open(&path).ok()?, path)?)).ok()
    }
}
