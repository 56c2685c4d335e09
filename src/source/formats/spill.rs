//! Spills rows to an Arrow file, which can then be read in pieces.

use std::ops::Range;

use arrow::ipc::writer::FileWriter;
use arrow_array::RecordBatch;
use arrow_schema::Schema;

use super::ipc::{IpcFile, NOTE};
use crate::error::Result;
use crate::source::schema::size::decoded_bytes;
use crate::source::storage::cache::{Cache, Draft, unwritable};

const KIND: &str = "rows";

/// Text and streams larger than this are spilled to disk.
pub(in crate::source) const MAX_HELD_BYTES: u64 = 32 << 20;
/// The approximate size limit of one section.
pub(in crate::source) const SECTION_BYTES: u64 = 4 << 20;

/// Splits a batch of `bytes` decoded bytes evenly into sections of about [`SECTION_BYTES`].
pub(in crate::source) fn sections_of(batch: &RecordBatch, bytes: u64) -> impl Iterator<Item = RecordBatch> {
    let rows = batch.num_rows();
    let step = rows.div_ceil((bytes / SECTION_BYTES).max(1) as usize).max(1);
    (0..rows).step_by(step).map(move |start| batch.slice(start, step.min(rows - start)))
}

/// An Arrow file being written.
pub(crate) struct Spill {
    writer: FileWriter<Draft>,
    sections: usize,
}

impl Spill {
    /// Starts a file for batches of `schema`. With a `key` and a cache folder, it is cached for [`Self::find_file`].
    pub fn create(cache: &Cache, key: Option<u64>, schema: &Schema) -> Result<Self> {
        let draft = cache.draft(key, KIND)?;
        let folder = draft.folder().to_owned();
        let writer = FileWriter::try_new(draft, schema).map_err(|cause| unwritable(&folder, cause))?;
        Ok(Self { writer, sections: 0 })
    }

    /// Appends the rows of `batch`, and returns the indices of the new sections.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<Range<usize>> {
        let first = self.sections;
        for section in sections_of(batch, decoded_bytes(batch)) {
            self.writer.write(&section).map_err(|cause| unwritable(self.writer.get_ref().folder(), cause))?;
            self.sections += 1;
        }
        Ok(first..self.sections)
    }

    /// Finishes the file, with `note` in its footer.
    pub(in crate::source) fn into_file(mut self, note: &str) -> Result<IpcFile> {
        self.writer.write_metadata(NOTE, note);
        let folder = self.writer.get_ref().folder().to_owned();
        IpcFile::open(self.writer.into_inner().map_err(|cause| unwritable(&folder, cause))?.finish()?)
    }

    /// The file that any process wrote under `key`, unless it is missing or its index is damaged.
    pub(in crate::source) fn find_file(cache: &Cache, key: u64) -> Option<IpcFile> {
        IpcFile::open(cache.open(key, KIND)?).ok()
    }
}
