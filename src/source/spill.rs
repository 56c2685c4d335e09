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

use super::blob::HeldFile;
use super::cache::{Cache, draft_in, unwritable};
use super::files::Files;
use super::ipc::IpcFile;
use super::open::Opened;
use super::size::decoded_bytes;
use crate::error::Result;

/// Text and streams that are larger than this are not held in memory.
pub(super) const MAX_HELD_BYTES: u64 = 32 << 20;
/// About the most that is written as one section.
pub(super) const SECTION_BYTES: u64 = 4 << 20;

/// An Arrow file being written.
///
/// Unless it is kept in the cache it has no name, so the system removes it with the last process that
/// holds it, however that ends.
pub(crate) struct Spill {
    writer: FileWriter<BufWriter<File>>,
    folder: PathBuf,
    /// The draft's name, and the one that it gets when whole.
    names: Option<(TempPath, PathBuf)>,
    sections: usize,
}

impl Spill {
    /// Starts a file for batches of `schema`. With a `key` and a cache folder, it is kept for [`Self::find`].
    pub fn create(cache: &Cache, key: Option<u64>, schema: &Schema) -> Result<Self> {
        let folder = cache.folder().map_or_else(std::env::temp_dir, PathBuf::from);
        let (file, names) = match key.and_then(|key| cache.path(key, "arrow")) {
            Some(path) => {
                let (file, draft) = draft_in(&folder)?.into_parts();
                (file, Some((draft, path)))
            }
            None => (tempfile::tempfile_in(&folder).map_err(|cause| unwritable(&folder, cause))?, None),
        };
        let writer = FileWriter::try_new_buffered(file, schema).map_err(|cause| unwritable(&folder, cause))?;
        Ok(Self { writer, folder, names, sections: 0 })
    }

    /// Adds the rows of `batch`, and gives the numbers of the sections that they became.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<Range<usize>> {
        let (first, rows) = (self.sections, batch.num_rows());
        let step = rows.div_ceil((decoded_bytes(batch) / SECTION_BYTES).max(1) as usize).max(1);
        for start in (0..rows).step_by(step) {
            let section = batch.slice(start, step.min(rows - start));
            self.writer.write(&section).map_err(|cause| unwritable(&self.folder, cause))?;
            self.sections += 1;
        }
        Ok(first..self.sections)
    }

    /// The rows that were written, as a table whose errors name no file.
    pub fn finish(self) -> Result<Files> {
        Opened::of_part(Arc::new(self.into_file("")?), Cache::default())?.select(None)
    }

    /// What was written under `key`, by this process or another, unless it is missing or damaged.
    pub fn find(cache: &Cache, key: u64) -> Option<Files> {
        Opened::of_part(Arc::new(Self::find_file(cache, key)?), Cache::default()).ok()?.select(None).ok()
    }

    /// Ends the file, with a `note` in its footer.
    pub(super) fn into_file(mut self, note: &str) -> Result<IpcFile> {
        self.writer.write_metadata(super::ipc::NOTE, note);
        let file = self.writer.into_inner().map_err(|cause| unwritable(&self.folder, cause))?;
        let file = file.into_inner().map_err(|cause| unwritable(&self.folder, cause))?;
        if let Some((draft, path)) = self.names {
            file.sync_data()
                .and_then(|()| Ok(draft.persist(path)?))
                .map_err(|cause| unwritable(&self.folder, cause))?;
        }
        open_held(file)
    }

    pub(super) fn find_file(cache: &Cache, key: u64) -> Option<IpcFile> {
        open_held(File::open(cache.path(key, "arrow")?).ok()?).ok()
    }
}

fn open_held(file: File) -> Result<IpcFile> {
    IpcFile::open(Arc::new(HeldFile::new(file)?))
}
