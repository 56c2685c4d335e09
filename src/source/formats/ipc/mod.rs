//! Reads Arrow IPC files and streams.

mod body;
mod declared;
mod dictionaries;
mod index;
mod layout;
mod sizes;

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow_array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, make_array};
use arrow_schema::{DataType, Fields, Schema, SchemaRef};
use rayon::prelude::*;

pub(super) use self::index::NOTE;

use self::body::{BatchBody, MAX_FETCHED_BYTES};
use self::dictionaries::{Decoded, Dictionaries, DictionaryReader};
use self::index::{FileIndex, Frame, damaged};
use self::layout::{BatchLayout, FieldNode, flattened};
use self::sizes::node_bytes;
use super::in_memory::{copy_rows, wanted_columns};
use crate::column::{Names, all_paths};
use crate::error::Result;
use crate::memory::{Arena, copy_array, get_or_make};
use crate::panics::catch_decoder_panic;
use crate::source::digest::Digest;
use crate::source::rows::reader::{Download, FileReader, RequestLimit};
use crate::source::rows::table::Section;
use crate::source::schema::normal::normalize;
use crate::source::storage::blob::Blob;

/// Gaps of up to this many bytes between wanted rows are read too, which is faster than skipping them.
const MAX_GAP_BYTES: f64 = (64 << 10) as f64;
/// The approximate limit on one read that includes gaps.
const MAX_SPAN_BYTES: f64 = (8 << 20) as f64;
/// From this size on, columns are read in parallel.
const MIN_PARALLEL_BYTES: f64 = (1 << 20) as f64;
/// A bound on a file's rows and decoded bytes, which keeps every later sum of them from overflowing.
const MAX_DECLARED_SIZE: u64 = 1 << 48;

#[derive(Clone)]
pub(in crate::source) struct IpcFile {
    blob: Arc<dyn Blob>,
    schema: SchemaRef,
    columns: Arc<[FieldNode]>,
    batches: Vec<Arc<StoredBatch>>,
    /// If not set, the digest of the rows is computed on first use.
    fingerprint: OnceLock<u64>,
    note: Arc<str>,
}

struct StoredBatch {
    frame: Frame,
    rows: u64,
    /// The decoded size of each array.
    bytes: Vec<u64>,
    dictionaries: Dictionaries,
}

impl IpcFile {
    pub fn open(blob: Arc<dyn Blob>) -> Result<Self> {
        let file = Self::read_index(blob.clone());
        blob.check_unchanged().and(file)
    }

    fn read_index(blob: Arc<dyn Blob>) -> Result<Self> {
        let access = blob.open()?;
        let FileIndex { schema, frames, fingerprint, note } = FileIndex::read(&access, blob.size())?;
        normalize(&schema)?;
        let columns: Arc<[FieldNode]> = FieldNode::columns(&schema).into();
        let mut batches = Vec::new();
        let mut dictionaries = DictionaryReader::new(&access, &schema, &columns);
        let mut declared_size = 0;
        for frame in frames {
            if frame.message()?.header_as_dictionary_batch().is_some() {
                dictionaries.add(frame)?;
                continue;
            }
            let layout = BatchLayout::new(&frame, &columns)?;
            if layout.rows > 0 {
                let bytes = node_bytes(&columns, &layout, &access, &dictionaries)?;
                declared_size = bytes.iter().copied().chain([layout.rows]).fold(declared_size, u64::saturating_add);
                if declared_size >= MAX_DECLARED_SIZE {
                    return Err(damaged("its headers claim more than 256 TiB"));
                }
                let dictionaries = dictionaries.for_batch();
                batches.push(Arc::new(StoredBatch { frame, rows: layout.rows, bytes, dictionaries }));
            }
        }
        dictionaries.finish()?;
        Ok(Self {
            blob: blob.clone(),
            schema: Arc::new(schema),
            columns,
            batches,
            fingerprint: fingerprint.into(),
            note: note.into(),
        })
    }

    pub fn with_fingerprint(self, fingerprint: u64) -> Self {
        Self { fingerprint: fingerprint.into(), ..self }
    }

    pub fn note(&self) -> &str {
        &self.note
    }

    /// A view of some of the sections as a separate file, or None if an index is out of range.
    pub fn excerpt(&self, sections: &[usize], fingerprint: Option<u64>) -> Option<Self> {
        let batches = sections.iter().map(|&section| self.batches.get(section).cloned()).collect::<Option<_>>()?;
        let blob = self.blob.clone();
        let schema = self.schema.clone();
        let columns = self.columns.clone();
        let fingerprint = fingerprint.map_or_else(OnceLock::new, OnceLock::from);
        Some(Self { blob, schema, columns, batches, fingerprint, note: "".into() })
    }

    fn read_rows(
        &self,
        batch: &StoredBatch,
        rows: &[Range<usize>],
        wanted: &Schema,
        arena: &Arena,
    ) -> Result<Vec<RecordBatch>> {
        let layout = BatchLayout::new(&batch.frame, &self.columns)?;
        let types: HashMap<_, _> = wanted.fields().iter().map(|field| (field.name(), field.data_type())).collect();
        let columns: Vec<(&FieldNode, &DataType)> =
            self.columns.iter().filter_map(|node| Some((node, *types.get(node.field.name())?))).collect();
        let nodes: Vec<_> = columns.iter().flat_map(|(node, _)| flattened(std::slice::from_ref(node))).collect();
        let access = self.blob.open()?;
        let dictionaries = batch.dictionaries.read(&nodes, &access, &self.schema)?;
        let body = BatchBody::new(access, Some(batch.frame.body.clone()), layout, dictionaries)?;
        let row_bytes = nodes.iter().map(|node| batch.bytes[node.index] as f64).sum::<f64>() / batch.rows as f64;
        let read_span = |span: Range<usize>, arena: &Arena| {
            let is_large = span.len() as f64 * row_bytes >= MIN_PARALLEL_BYTES;
            read_columns(&body, &columns, span, is_large, arena)
        };
        let read_group = |group: &[Range<usize>]| match group {
            [only] => read_span(only.clone(), arena),
            _ => {
                let span = group[0].start..group[group.len() - 1].end;
                let within: Vec<_> = group.iter().map(|rows| rows.start - span.start..rows.end - span.start).collect();
                copy_rows(&read_span(span, &Arena::new(0))?, &within)
            }
        };
        let groups = if body.is_read_in_bulk() { vec![rows] } else { neighbours(rows, row_bytes) };
        groups.into_iter().map(read_group).collect()
    }
}

impl FileReader for IpcFile {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn sections(&self, wanted: &Schema) -> Vec<Section> {
        let wanted: HashSet<Names> = all_paths(wanted.fields()).into_iter().collect();
        let nodes = flattened(&self.columns).into_iter().filter(|node| wanted.contains(&node.path));
        let nodes: Vec<usize> = nodes.map(|node| node.index).collect();
        let bytes = |batch: &StoredBatch| nodes.iter().map(|&node| batch.bytes[node]).fold(0, u64::saturating_add);
        self.batches.iter().map(|batch| Section { rows: batch.rows, bytes: bytes(batch) }).collect()
    }

    fn profile(&self, section: usize, wanted: &Schema, _: Option<RequestLimit>) -> Result<Option<Vec<Section>>> {
        let batch = &self.batches[section];
        let layout = BatchLayout::new(&batch.frame, &self.columns)?;
        let body = BatchBody::new(self.blob.open()?, None, layout, Decoded::new())?;
        let columns = wanted_columns(&self.schema, wanted).into_iter().map(|index| &self.columns[index]);
        let profile = sizes::profile(&body, columns.collect(), batch.rows, &batch.bytes);
        self.blob.check_unchanged().and(profile).map(Some)
    }

    fn is_read_in_bulk(&self) -> bool {
        let is_compressed = |batch: &Arc<StoredBatch>| {
            BatchLayout::new(&batch.frame, &self.columns).is_ok_and(|own| own.compression.is_some())
        };
        self.batches.first().is_some_and(is_compressed)
    }

    fn read(&self, section: usize, rows: &[Range<usize>], wanted: &Schema, arena: &Arena) -> Result<Vec<RecordBatch>> {
        let chunks = self.read_rows(&self.batches[section], rows, wanted, arena);
        // A change during the read may have gone unnoticed, or may have caused the error.
        self.blob.check_unchanged().and(chunks)
    }

    fn downloads(&self, section: usize, rows: &[Range<usize>], _: &Schema, _: u64) -> Result<Option<Vec<Download>>> {
        let body = Some(self.batches[section].frame.body.clone());
        let ranges = body.into_iter().filter(|body| body.end - body.start <= MAX_FETCHED_BYTES).collect();
        Ok(Some(vec![Download { rows: rows.to_vec(), ranges }]))
    }

    fn fingerprint(&self) -> u64 {
        *get_or_make(&self.fingerprint, || {
            let mut digest = Digest::default();
            for (section, batch) in self.batches.iter().enumerate() {
                let all = 0..batch.rows as usize;
                // Unreadable rows are ignored here. Reading them later returns the error.
                let chunks = self.read(section, &[all], &self.schema, &Arena::recycling()).unwrap_or_default();
                chunks.iter().for_each(|chunk| digest.add(chunk));
            }
            digest.finish()
        })
    }
}

/// Groups `rows` so that each group is best read as one range.
fn neighbours(rows: &[Range<usize>], row_bytes: f64) -> Vec<&[Range<usize>]> {
    let bytes = |rows: Range<usize>| rows.len() as f64 * row_bytes;
    let mut groups = Vec::new();
    let mut first = 0;
    for next in 1..rows.len() {
        let gap = rows[next - 1].end..rows[next].start;
        let span = rows[first].start..rows[next].end;
        if bytes(gap) > MAX_GAP_BYTES || bytes(span) > MAX_SPAN_BYTES {
            groups.push(&rows[first..next]);
            first = next;
        }
    }
    groups.push(&rows[first..]);
    groups
}

/// Reads the `rows` of each column, with only the fields of its wanted type.
fn read_columns(
    body: &BatchBody,
    columns: &[(&FieldNode, &DataType)],
    rows: Range<usize>,
    in_parallel: bool,
    arena: &Arena,
) -> Result<RecordBatch> {
    let read_one = |&(node, wanted): &(&FieldNode, &DataType)| {
        let data = copy_array(&body.array(node), rows.clone(), Some(wanted), arena);
        let array = data.and_then(|data| catch_decoder_panic(|| Ok(make_array(data))));
        array.map_err(|error| error.in_column(node.field.name()))
    };
    let arrays: Vec<Result<ArrayRef>> =
        if in_parallel { columns.par_iter().map(read_one).collect() } else { columns.iter().map(read_one).collect() };
    let arrays: Vec<ArrayRef> = arrays.into_iter().collect::<Result<_>>()?;
    let field_of = |((node, _), array): (&(&FieldNode, _), &ArrayRef)| match array.data_type() {
        same if same == node.field.data_type() => node.field.clone(),
        pruned => Arc::new(node.field.as_ref().clone().with_data_type(pruned.clone())),
    };
    let fields: Fields = columns.iter().zip(&arrays).map(field_of).collect();
    let count = RecordBatchOptions::new().with_row_count(Some(rows.len()));
    RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &count).map_err(damaged)
}
