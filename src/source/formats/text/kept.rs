//! Keeps decoded text: in memory, or in an Arrow file that a later run finds in the cache.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use super::json::without_json_text;
use crate::error::{Result, error};
use crate::source::digest::Digest;
use crate::source::formats::fragment::Fragment;
use crate::source::formats::in_memory::InMemoryTable;
use crate::source::formats::ipc::IpcFile;
use crate::source::formats::spill::{MAX_HELD_BYTES, Spill};
use crate::source::rows::reader::FileReader;
use crate::source::schema::conform::conform;
use crate::source::storage::cache::Cache;
use crate::source::storage::listing::FoundFile;
use crate::warning::{Warning, WarningKind};

/// The rows of each file, and what is doubtful in them.
pub(in crate::source) struct Decoded {
    pub fragments: Vec<Fragment>,
    pub warnings: Vec<Warning>,
}

/// What the footer of a spilled file says of the text that it came from.
#[derive(Serialize, Deserialize)]
struct Note {
    files: Vec<Contents>,
    warnings: Vec<Doubt>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Contents {
    sections: Vec<usize>,
    /// Only a file that is kept in the cache needs it at once.
    fingerprint: Option<u64>,
    plain_fingerprint: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct Doubt {
    cause: String,
    cure: String,
    file: usize,
    column: Option<String>,
    row: Option<u64>,
}

/// Takes the decoded blocks of all files, in order.
pub(super) struct Keeper<'a> {
    schema: SchemaRef,
    /// The schema with nulls for the fields of JSON text, if it has any. See [`Fragment::plain_fingerprint`].
    plain: Option<SchemaRef>,
    /// The cache and the key under which the rows are spilled.
    place: (&'a Cache, u64),
    /// The size of the text that is expected in all, and of that which has come.
    expected_bytes: u64,
    text_bytes: u64,
    spill: Option<Spill>,
    held: Vec<Vec<RecordBatch>>,
    contents: Vec<Contents>,
    /// The current file, and the digests of its rows so far under both schemas.
    current: (usize, [Digest; 2]),
    /// The same for the rows as they are written, where those make the fingerprint.
    written: (usize, Digest),
}

impl<'a> Keeper<'a> {
    pub fn new(schema: &SchemaRef, files: usize, expected_bytes: u64, place: (&'a Cache, u64)) -> Self {
        let plain = Some(without_json_text(schema.fields())).filter(|plain| plain != schema.fields());
        Self {
            schema: schema.clone(),
            plain: plain.map(|fields| Arc::new(Schema::new(fields))),
            place,
            expected_bytes,
            text_bytes: 0,
            spill: None,
            held: vec![Vec::new(); files],
            contents: vec![Contents::default(); files],
            current: Default::default(),
            written: Default::default(),
        }
    }

    /// Whether the rows are kept where those of so much text belong. The order of batches depends on that.
    pub fn is_right_for(&self, text_bytes: u64) -> bool {
        self.spill.is_some() == (text_bytes > MAX_HELD_BYTES)
    }

    /// `batch` was decoded from `text_bytes`.
    pub fn add(&mut self, file: usize, batch: RecordBatch, text_bytes: u64) -> Result<()> {
        self.text_bytes += text_bytes;
        if self.spill.is_none() && self.expected_bytes.max(self.text_bytes) > MAX_HELD_BYTES {
            self.spill = Some(Spill::create(self.place.0, Some(self.place.1), &self.schema)?);
            self.current = Default::default();
            for (file, batches) in std::mem::take(&mut self.held).into_iter().enumerate() {
                batches.into_iter().try_for_each(|batch| self.keep(file, batch))?;
            }
        }
        self.keep(file, batch)
    }

    /// Makes the file's fingerprint of these rows, and not of the decoded ones.
    pub fn add_written(&mut self, file: usize, batch: &RecordBatch) {
        if self.written.0 != file {
            self.written = (file, Digest::default());
        }
        self.written.1.add(batch);
        self.contents[file].plain_fingerprint = Some(self.written.1.finish());
    }

    fn keep(&mut self, file: usize, batch: RecordBatch) -> Result<()> {
        if self.current.0 != file {
            self.current = (file, Default::default());
        }
        let (contents, [digest, plain_digest]) = (&mut self.contents[file], &mut self.current.1);
        if let Some(plain) = &self.plain {
            plain_digest.add(&conform(&batch, plain)?);
            contents.plain_fingerprint = Some(plain_digest.finish());
        }
        let Some(spill) = &mut self.spill else {
            self.held[file].push(batch);
            return Ok(());
        };
        if self.place.0.folder().is_some() {
            digest.add(&batch);
            contents.fingerprint = Some(digest.finish());
        }
        contents.sections.extend(spill.write(&batch)?);
        Ok(())
    }

    pub fn finish(self, files: &[&FoundFile], warnings: Vec<Warning>) -> Result<Decoded> {
        let Some(spill) = self.spill else {
            let parts = self.held.into_iter().map(|own| Arc::new(InMemoryTable::new(self.schema.clone(), own)) as _);
            return Ok(Decoded { fragments: fragments(files, parts, &self.contents), warnings });
        };
        let doubt = |warning: &Warning| Doubt {
            cause: warning.cause().to_owned(),
            cure: warning.cure().to_owned(),
            file: files.iter().position(|file| warning.file() == Some(&file.name)).unwrap_or(0),
            column: warning.column().map(str::to_owned),
            row: warning.row(),
        };
        let note = Note { files: self.contents, warnings: warnings.iter().map(doubt).collect() };
        let spilled = spill.into_file(&serde_json::json!(note).to_string())?;
        read_back(&spilled, files).ok_or_else(|| error!(Io, "the rewritten text cannot be read back"))
    }
}

/// What an earlier run kept of these `files` under `key`.
pub(super) fn find(cache: &Cache, key: u64, files: &[&FoundFile]) -> Option<Decoded> {
    read_back(&Spill::find_file(cache, key)?, files)
}

fn read_back(spilled: &IpcFile, files: &[&FoundFile]) -> Option<Decoded> {
    let note = serde_json::from_str::<Note>(spilled.note()).ok().filter(|note| note.files.len() == files.len())?;
    let excerpt =
        |own: &Contents| Some(Arc::new(spilled.excerpt(&own.sections, own.fingerprint)?) as Arc<dyn FileReader>);
    let parts = note.files.iter().map(excerpt).collect::<Option<Vec<_>>>()?;
    let warning = |doubt: Doubt| {
        let mut warning =
            Warning::new(WarningKind::Data, doubt.cause, doubt.cure).in_file(&files.get(doubt.file)?.name);
        if let Some(column) = doubt.column {
            warning = warning.in_column(column);
        }
        if let Some(row) = doubt.row {
            warning = warning.at_row(row);
        }
        Some(warning)
    };
    let warnings = note.warnings.into_iter().map(warning).collect::<Option<_>>()?;
    Some(Decoded { fragments: fragments(files, parts.into_iter(), &note.files), warnings })
}

fn fragments(
    files: &[&FoundFile],
    parts: impl Iterator<Item = Arc<dyn FileReader>>,
    contents: &[Contents],
) -> Vec<Fragment> {
    let fragment = |((file, reader), own): ((&&FoundFile, _), &Contents)| Fragment {
        plain_fingerprint: own.plain_fingerprint,
        ..Fragment::new(Some(file.name.clone()), reader)
    };
    files.iter().zip(parts).zip(contents).map(fragment).collect()
}
