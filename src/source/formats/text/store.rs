//! Stores decoded text in memory, or in an Arrow file that a later run finds in the cache.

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

/// The rows of each file, and the warnings about them.
pub(in crate::source) struct Decoded {
    pub fragments: Vec<Fragment>,
    pub warnings: Vec<Warning>,
    /// The columns whose numbers had a decimal comma.
    pub decimal_commas: Vec<String>,
}

/// The footer of a spilled file, which describes the source text.
#[derive(Serialize, Deserialize)]
struct Footer {
    files: Vec<FileContents>,
    warnings: Vec<CachedWarning>,
    decimal_commas: Vec<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct FileContents {
    sections: Vec<usize>,
    /// Computed up front only for a cached file.
    fingerprint: Option<u64>,
    plain_fingerprint: Option<u64>,
}

/// A warning about text has no column or row: its `cause` names the line.
#[derive(Serialize, Deserialize)]
struct CachedWarning {
    cause: String,
    hint: String,
    file: usize,
}

/// Collects the decoded blocks of all files, in order.
pub(super) struct RowStore<'a> {
    schema: SchemaRef,
    /// The schema with nulls for the fields of JSON text, if it has any. See [`Fragment::plain_fingerprint`].
    plain: Option<SchemaRef>,
    cache: &'a Cache,
    /// The key under which the rows are spilled.
    key: u64,
    /// The expected total size of the text, and the size received so far.
    expected_bytes: u64,
    text_bytes: u64,
    spill: Option<Spill>,
    in_memory: Vec<Vec<RecordBatch>>,
    contents: Vec<FileContents>,
    /// The current file, and the digests of its rows so far under both schemas.
    current: (usize, [Digest; 2]),
    /// The current file and the digest of its cells as written, if the fingerprint uses those.
    written: (usize, Digest),
}

impl<'a> RowStore<'a> {
    pub fn new(schema: &SchemaRef, files: usize, expected_bytes: u64, (cache, key): (&'a Cache, u64)) -> Self {
        let plain = Some(without_json_text(schema.fields())).filter(|plain| plain != schema.fields());
        Self {
            schema: schema.clone(),
            plain: plain.map(|fields| Arc::new(Schema::new(fields))),
            cache,
            key,
            expected_bytes,
            text_bytes: 0,
            spill: None,
            in_memory: vec![Vec::new(); files],
            contents: vec![FileContents::default(); files],
            current: Default::default(),
            written: Default::default(),
        }
    }

    /// Whether the rows are spilled exactly when `text_bytes` of text should be. The batch order depends on that.
    pub fn is_right_for(&self, text_bytes: u64) -> bool {
        self.spill.is_some() == (text_bytes > MAX_HELD_BYTES)
    }

    /// `batch` was decoded from `text_bytes`.
    pub fn add(&mut self, file: usize, batch: RecordBatch, text_bytes: u64) -> Result<()> {
        self.text_bytes += text_bytes;
        if self.spill.is_none() && self.expected_bytes.max(self.text_bytes) > MAX_HELD_BYTES {
            self.spill = Some(Spill::create(self.cache, Some(self.key), &self.schema)?);
            self.current = Default::default();
            for (file, batches) in std::mem::take(&mut self.in_memory).into_iter().enumerate() {
                batches.into_iter().try_for_each(|batch| self.append(file, batch))?;
            }
        }
        self.append(file, batch)
    }

    /// Fingerprints the file with these raw rows instead of the decoded ones.
    pub fn add_written(&mut self, file: usize, batch: &RecordBatch) {
        if self.written.0 != file {
            self.written = (file, Digest::default());
        }
        self.written.1.add(batch);
        self.contents[file].plain_fingerprint = Some(self.written.1.finish());
    }

    fn append(&mut self, file: usize, batch: RecordBatch) -> Result<()> {
        if self.current.0 != file {
            self.current = (file, Default::default());
        }
        let contents = &mut self.contents[file];
        let [digest, plain_digest] = &mut self.current.1;
        if let Some(plain) = &self.plain {
            plain_digest.add(&conform(&batch, plain)?);
            contents.plain_fingerprint = Some(plain_digest.finish());
        }
        let Some(spill) = &mut self.spill else {
            self.in_memory[file].push(batch);
            return Ok(());
        };
        if self.cache.folder().is_some() {
            digest.add(&batch);
            contents.fingerprint = Some(digest.finish());
        }
        contents.sections.extend(spill.write(&batch)?);
        Ok(())
    }

    pub fn finish(self, files: &[&FoundFile], warnings: Vec<Warning>, decimal_commas: Vec<String>) -> Result<Decoded> {
        let Some(spill) = self.spill else {
            let readers =
                self.in_memory.into_iter().map(|own| Arc::new(InMemoryTable::new(self.schema.clone(), own)) as _);
            return Ok(Decoded { fragments: fragments(files, readers, &self.contents), warnings, decimal_commas });
        };
        let to_cached = |warning: &Warning| CachedWarning {
            cause: warning.cause().to_owned(),
            hint: warning.cure().to_owned(),
            file: files.iter().position(|file| warning.file() == Some(&file.name)).unwrap_or(0),
        };
        let footer =
            Footer { files: self.contents, warnings: warnings.iter().map(to_cached).collect(), decimal_commas };
        let spilled = spill.into_file(&serde_json::json!(footer).to_string())?;
        read_back(&spilled, files).ok_or_else(|| error!(Io, "the rewritten text cannot be read back"))
    }
}

/// What an earlier run cached for these `files` under `key`.
pub(super) fn find(cache: &Cache, key: u64, files: &[&FoundFile]) -> Option<Decoded> {
    read_back(&Spill::find_file(cache, key)?, files)
}

fn read_back(spilled: &IpcFile, files: &[&FoundFile]) -> Option<Decoded> {
    let footer =
        serde_json::from_str::<Footer>(spilled.note()).ok().filter(|footer| footer.files.len() == files.len())?;
    let excerpt =
        |own: &FileContents| Some(Arc::new(spilled.excerpt(&own.sections, own.fingerprint)?) as Arc<dyn FileReader>);
    let readers = footer.files.iter().map(excerpt).collect::<Option<Vec<_>>>()?;
    let warning = |cached: CachedWarning| {
        Some(Warning::new(WarningKind::Data, cached.cause, cached.hint).in_file(&files.get(cached.file)?.name))
    };
    let warnings = footer.warnings.into_iter().map(warning).collect::<Option<_>>()?;
    let fragments = fragments(files, readers.into_iter(), &footer.files);
    Some(Decoded { fragments, warnings, decimal_commas: footer.decimal_commas })
}

fn fragments(
    files: &[&FoundFile],
    readers: impl Iterator<Item = Arc<dyn FileReader>>,
    contents: &[FileContents],
) -> Vec<Fragment> {
    let fragment = |((file, reader), own): ((&&FoundFile, _), &FileContents)| Fragment {
        plain_fingerprint: own.plain_fingerprint,
        ..Fragment::new(Some(file.name.clone()), reader)
    };
    files.iter().zip(readers).zip(contents).map(fragment).collect()
}
