//! Reads Parquet files.
//!
//! ```text
//! footer, schema ─▶ group ─▶ page ─────────▶ decode ─────────▶ assemble
//!                   which    headers, levels  offsets, validity  lists and structs
//!                   pages    and bytes        and values         of the leaves
//! ```

mod assemble;
mod bits;
mod decode;
mod embedded;
mod errors;
mod footer;
mod group;
mod leaf;
mod page;
mod schema;
mod shared;
mod sizes;
mod source;
mod statistics;
#[cfg(test)]
mod tests;
mod thrift;
mod writer;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{Schema, SchemaRef};
use parquet::basic::Type as Physical;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};

use self::footer::FooterBytes;
use self::group::{GroupReader, PageTables};
use self::page::ColumnChunk;
use self::schema::{Columns, SchemaNode, leaf_columns};
use self::shared::FileSchema;
pub(crate) use self::shared::SharedFooters;
use self::source::OpenFile;
use self::writer::Program;
use crate::error::{ErrorKind, Result};
use crate::memory::Arena;
use crate::source::request::options::OpenOptions;
use crate::source::rows::reader::{Download, FileReader, Measured, RequestLimit};
use crate::source::rows::sizing::added;
use crate::source::rows::table::{Section, Statistics};
use crate::source::schema::categories::{any_is_ordered, stored_categories};
use crate::source::storage::blob::{Blob, changed};

/// The number of rows sampled to detect whether a file's INT96 times have nanoseconds.
const SAMPLED_TIMES: usize = 4096;

/// A footer with more row groups stays in memory, since reading any one group would parse them all again.
const MAX_REREAD_GROUPS: usize = 4;

/// A Parquet file whose footer has been read. Its sections are the row groups that have rows.
pub(crate) struct ParquetFile {
    blob: Arc<dyn Blob>,
    footer: CachedFooter,
    schema: FileSchema,
    groups: Box<[usize]>,
    /// One for each section, built when the section is first read in part.
    page_tables: Box<[PageTables]>,
    fingerprint: u64,
}

enum CachedFooter {
    Whole(Box<ParquetMetaData>),
    /// Only the sizes, for one of very many local files. The footer is read again when rows are read.
    Sizes {
        /// For each section, its row count followed by the stated size of each leaf.
        stated: Box<[u64]>,
        /// Whether the measured sizes would be the same.
        are_exact: bool,
    },
}

impl CachedFooter {
    fn sizes(metadata: &ParquetMetaData, groups: &[usize], columns: &Columns) -> Self {
        let mut stated = Vec::with_capacity(groups.len() * (1 + columns.leaves.len()));
        let mut are_exact = true;
        for group in groups.iter().map(|&index| metadata.row_group(index)) {
            stated.push(group.num_rows() as u64);
            for (leaf, chunk) in columns.leaves.iter().zip(group.columns()) {
                let bytes = sizes::stated(leaf, chunk, group);
                are_exact &= !sizes::needs_dictionary_for_size(leaf, chunk)
                    && sizes::expanded(leaf, chunk, group, None) == bytes;
                stated.push(bytes);
            }
        }
        Self::Sizes { stated: stated.into(), are_exact }
    }
}

impl ParquetFile {
    /// `shared` is the same for all the files that are opened with these `options`.
    pub(crate) fn open(blob: Arc<dyn Blob>, options: &OpenOptions, shared: &SharedFooters) -> Result<Self> {
        let (bytes, is_remote) = {
            let source = OpenFile::open(&*blob)?;
            let bytes = FooterBytes::read(&source);
            (blob.check_unchanged().and(bytes)?, source.is_remote())
        };
        let known = bytes.description().and_then(|description| shared.find(description));
        let footer = bytes.parse(known.as_ref().map(|known| &known.stored))?;
        let mut schema = match known {
            Some(known) => known,
            None => {
                let stored = footer.metadata.file_metadata().schema_descr_ptr();
                let schema = FileSchema { stored, columns: Columns::new(&footer, options, &[])?.into() };
                bytes.description().inspect(|description| shared.remember(description, &schema));
                schema
            }
        };
        let in_nanos = leaves_with_nanos(&*blob, &footer.metadata, &schema.columns)?;
        if !in_nanos.is_empty() {
            schema.columns = Columns::new(&footer, options, &in_nanos)?.into();
        }
        let metadata = footer.metadata;
        let groups: Box<[usize]> =
            (0..metadata.num_row_groups()).filter(|&index| metadata.row_group(index).num_rows() > 0).collect();
        let chunks = metadata.num_row_groups() * schema.columns.leaves.len();
        let stays_in_memory = is_remote
            || metadata.num_row_groups() > MAX_REREAD_GROUPS
            || shared.has_room_for(bytes.len() + chunks * size_of::<ColumnChunkMetaData>());
        let footer = match stays_in_memory {
            true => CachedFooter::Whole(metadata.into()),
            false => CachedFooter::sizes(&metadata, &groups, &schema.columns),
        };
        let page_tables = groups.iter().map(|_| PageTables::default()).collect();
        Ok(Self { blob, footer, schema, groups, page_tables, fingerprint: bytes.hash })
    }

    fn columns(&self) -> &Columns {
        &self.schema.columns
    }

    /// `source` is the file, if it is open already.
    fn metadata(&self, source: Option<&OpenFile>) -> Result<Cow<'_, ParquetMetaData>> {
        if let CachedFooter::Whole(metadata) = &self.footer {
            return Ok(Cow::Borrowed(metadata));
        }
        let bytes = source.map_or_else(|| FooterBytes::read(&OpenFile::open(&*self.blob)?), FooterBytes::read)?;
        if bytes.hash != self.fingerprint {
            return Err(changed());
        }
        Ok(Cow::Owned(bytes.parse(Some(&self.schema.stored))?.metadata))
    }

    /// The decoded size of each of `columns` in each of `sections`, and whether any was estimated from a dictionary.
    fn leaf_bytes(&self, sections: Range<usize>, columns: &[usize]) -> Result<(Vec<u64>, bool)> {
        let metadata = self.metadata(None)?;
        let all = || {
            let groups = self.groups[sections.clone()].iter().map(|&index| metadata.row_group(index));
            groups
                .flat_map(|group| columns.iter().map(move |&at| (&self.columns().leaves[at], group.column(at), group)))
        };
        // An unreadable chunk is ignored here. Reading its rows returns the error.
        let chunk_to_probe = |(leaf, chunk, group): (_, _, &RowGroupMetaData)| {
            let open = || ColumnChunk::new(leaf, chunk, group.num_rows() as usize, self.blob.size()).ok();
            sizes::needs_dictionary_for_size(leaf, chunk).then(open).flatten()
        };
        let chunks: Vec<ColumnChunk> = all().filter_map(chunk_to_probe).collect();
        let mut entry_bytes = Vec::new().into_iter();
        if !chunks.is_empty() {
            let found = sizes::entry_bytes(&OpenFile::open(&*self.blob)?, &chunks);
            entry_bytes = self.blob.check_unchanged().and(found)?.into_iter();
        }
        let bytes = all().map(|(leaf, chunk, group)| {
            sizes::expanded(leaf, chunk, group, chunk_to_probe((leaf, chunk, group)).and_then(|_| entry_bytes.next()))
        });
        Ok((bytes.collect(), !chunks.is_empty()))
    }

    fn with_reader<T>(
        &self,
        section: usize,
        wanted: &Schema,
        work: impl FnOnce(GroupReader) -> Result<T>,
    ) -> Result<T> {
        let source = OpenFile::open(&*self.blob)?;
        let metadata = self.metadata(Some(&source))?;
        let group = metadata.row_group(self.groups[section]);
        work(GroupReader::new(&source, self.columns(), group, &self.page_tables[section], wanted)?)
    }
}

/// The INT96 leaves whose first rows cannot be read as microseconds. Spark never writes finer times.
fn leaves_with_nanos(blob: &dyn Blob, metadata: &ParquetMetaData, columns: &Columns) -> Result<Vec<usize>> {
    let file = metadata.file_metadata();
    let is_int96 = |leaf: &usize| file.schema_descr().column(*leaf).physical_type() == Physical::INT96;
    let is_spark = file.key_value_metadata().into_iter().flatten().any(|pair| pair.key.starts_with("org.apache.spark"));
    let group = metadata.row_groups().iter().find(|group| group.num_rows() > 0);
    let Some(group) = group.filter(|_| !is_spark && (0..columns.leaves.len()).any(|leaf| is_int96(&leaf))) else {
        return Ok(Vec::new());
    };
    let source = OpenFile::open(blob)?;
    let mut found = Vec::new();
    let rows = 0..SAMPLED_TIMES.min(group.num_rows() as usize);
    for field in columns.schema.fields() {
        let wanted = Schema::new([field.clone()]);
        let leaves: Vec<usize> = leaf_columns(&columns.project(&wanted)).into_iter().filter(is_int96).collect();
        let tables = PageTables::default();
        let read = || {
            GroupReader::new(&source, columns, group, &tables, &wanted)?
                .read(std::slice::from_ref(&rows), &Arena::new(0))
        };
        if !leaves.is_empty() && read().is_err_and(|error| error.kind() == ErrorKind::Value) {
            found.extend(leaves);
        }
    }
    Ok(found)
}

impl FileReader for ParquetFile {
    fn schema(&self) -> &SchemaRef {
        &self.columns().schema
    }

    fn skips_quickly(&self) -> bool {
        true
    }

    fn sections(&self, wanted: &Schema) -> Vec<Section> {
        let columns = leaf_columns(&self.columns().project(wanted));
        match &self.footer {
            CachedFooter::Whole(metadata) => {
                let section = |group: &RowGroupMetaData| Section {
                    rows: group.num_rows() as u64,
                    bytes: self.columns().decoded_bytes(group, &columns),
                };
                self.groups.iter().map(|&index| section(metadata.row_group(index))).collect()
            }
            CachedFooter::Sizes { stated, .. } => {
                let section = |own: &[u64]| Section {
                    rows: own[0],
                    bytes: columns.iter().map(|&column| own[1 + column]).fold(0, u64::saturating_add),
                };
                stated.chunks(1 + self.columns().leaves.len()).map(section).collect()
            }
        }
    }

    fn measure(&self, wanted: &Schema) -> Result<Measured> {
        if let CachedFooter::Sizes { are_exact: true, .. } = self.footer {
            return Ok(Measured { sections: self.sections(wanted), is_guess: false });
        }
        let columns = leaf_columns(&self.columns().project(wanted));
        let mut sections = self.sections(&Schema::empty());
        let (bytes, is_guess) = self.leaf_bytes(0..sections.len(), &columns)?;
        for (section, bytes) in sections.iter_mut().zip(bytes.chunks(columns.len().max(1))) {
            section.bytes = bytes.iter().copied().fold(0, u64::saturating_add);
        }
        Ok(Measured { sections, is_guess })
    }

    fn profile(&self, section: usize, wanted: &Schema, limit: Option<RequestLimit>) -> Result<Option<Vec<Section>>> {
        let columns = leaf_columns(&self.columns().project(wanted));
        let (bytes, _) = self.leaf_bytes(section..section + 1, &columns)?;
        let all: u64 = bytes.iter().sum();
        let is_uneven =
            |&(&column, bytes): &(&usize, u64)| sizes::varies(&self.columns().leaves[column]) && bytes > all / 16;
        let uneven: Vec<(&usize, u64)> = columns.iter().zip(bytes).filter(is_uneven).collect();
        if uneven.is_empty() {
            return Ok(None);
        }
        let rows = self.sections(&Schema::empty())[section].rows;
        let mut sum = vec![Section { rows, bytes: all - uneven.iter().map(|(_, bytes)| bytes).sum::<u64>() }];
        self.with_reader(section, wanted, |reader| {
            for (&column, bytes) in uneven {
                let profile = reader.profile(column, bytes, limit);
                sum = added(&sum, &self.blob.check_unchanged().and(profile)?);
            }
            Ok(Some(sum))
        })
    }

    fn read(&self, section: usize, rows: &[Range<usize>], wanted: &Schema, arena: &Arena) -> Result<Vec<RecordBatch>> {
        let chunks = self.with_reader(section, wanted, |reader| reader.read(rows, arena));
        // A file that is rewritten during the read may look damaged or, worse, valid.
        self.blob.check_unchanged().and(chunks)
    }

    fn read_encoded(
        &self,
        section: usize,
        rows: &[Range<usize>],
        wanted: &Schema,
        arena: &Arena,
    ) -> Result<Vec<RecordBatch>> {
        let chunks = self.with_reader(section, wanted, |reader| reader.encoded().read(rows, arena));
        self.blob.check_unchanged().and(chunks)
    }

    fn downloads(
        &self,
        section: usize,
        rows: &[Range<usize>],
        wanted: &Schema,
        bytes: u64,
    ) -> Result<Option<Vec<Download>>> {
        self.with_reader(section, wanted, |reader| Ok(reader.downloads(rows, bytes)))
    }

    fn find_pages(&self, section: usize, wanted: &Schema, limit: RequestLimit) -> Result<()> {
        self.with_reader(section, wanted, |reader| reader.tables(Some(limit)).map(drop))
    }

    fn statistics(&self, section: usize, path: &[String]) -> Statistics {
        let of = |node: &SchemaNode| {
            statistics::statistics(
                &*self.metadata(None).ok()?,
                self.groups[section],
                node,
                &self.columns().leaves[node.column],
            )
        };
        self.columns().scalar(path).and_then(of).unwrap_or_default()
    }

    fn has_categories(&self) -> bool {
        self.columns().leaves.iter().any(|leaf| leaf.is_ordered) || any_is_ordered(self.schema().fields())
    }

    fn categories(&self, path: &[String]) -> Result<Vec<ArrayRef>> {
        if let Some(stored) = stored_categories(self.schema().fields(), path)? {
            return Ok(vec![stored]);
        }
        let Some(column) = self.columns().scalar(path).map(|node| node.column) else { return Ok(Vec::new()) };
        let leaf = &self.columns().leaves[column];
        // Other writers list a dictionary's entries in order of first appearance.
        let keeps_order = matches!(leaf.writer.program, Program::Cpp | Program::Polars) && leaf.data_type.is_string();
        if !leaf.is_ordered || !keeps_order {
            return Ok(Vec::new());
        }
        let source = OpenFile::open(&*self.blob)?;
        let mut lists = Vec::new();
        let metadata = self.metadata(Some(&source))?;
        for group in self.groups.iter().map(|&index| metadata.row_group(index)) {
            let chunk = ColumnChunk::new(leaf, group.column(column), group.num_rows() as usize, source.size())?;
            lists.extend(decode::dictionary(&chunk, source.reader_of([])?)?);
        }
        Ok(lists)
    }

    fn fingerprint(&self) -> u64 {
        self.fingerprint
    }
}
