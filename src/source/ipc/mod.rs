//! Reads Arrow IPC files and streams, mapping their batches into memory.

mod index;
mod sizes;

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::buffer::Buffer;
use arrow::ipc::reader::{RecordBatchDecoder, read_dictionary};
use arrow_array::{ArrayRef, RecordBatch};
use arrow_data::UnsafeFlag;
use arrow_schema::{Schema, SchemaRef};
use bytes::Bytes;

use self::index::{Frame, Index, damaged};
use self::sizes::{check_expansion, node_bytes, node_paths};
use super::blob::{Access, Blob};
use super::part::Part;
use super::resident::{copy_rows, slices, wanted_columns};
use super::schema::normalize;
use super::table::Section;
use crate::column::{Names, all_paths};
use crate::error::Result;
use crate::memory::Arena;
use crate::panics::catch_decoder_panic;

/// The key in a footer under which the project keeps notes on a file of its own.
pub(super) const NOTE: &str = "sheaf:note";
/// Smaller batches are copied, since a process may hold only so many mappings.
const MIN_MAPPED_BYTES: u64 = 1 << 20;

type Dictionaries = Arc<HashMap<i64, ArrayRef>>;

#[derive(Clone)]
pub(super) struct IpcFile {
    blob: Arc<dyn Blob>,
    schema: SchemaRef,
    /// The path of each array in a batch, in the order of the format.
    paths: Arc<[Names]>,
    batches: Vec<Arc<Batch>>,
    fingerprint: u64,
    note: Arc<str>,
}

struct Batch {
    frame: Frame,
    rows: u64,
    /// The decoded size of each array.
    bytes: Vec<u64>,
    dictionaries: Dictionaries,
    /// The columns that have been validated, which a large batch that is read in pieces needs only once.
    valid: Vec<AtomicBool>,
}

impl IpcFile {
    pub fn open(blob: Arc<dyn Blob>) -> Result<Self> {
        catch_decoder_panic(|| {
            let access = blob.open()?;
            let Index { schema, frames, fingerprint, note } = Index::read(&access, blob.size())?;
            normalize(&schema)?;
            let (mut batches, mut dictionaries) = (Vec::new(), Dictionaries::default());
            for frame in frames {
                let message = frame.message()?;
                if let Some(dictionary) = message.header_as_dictionary_batch() {
                    let body = Buffer::from(access.read_range(frame.body.clone())?);
                    dictionary.data().map_or(Ok(()), |batch| check_expansion(&batch, &body))?;
                    let known = Arc::make_mut(&mut dictionaries);
                    read_dictionary(&body, dictionary, &schema, known, &message.version()).map_err(damaged)?;
                    continue;
                }
                let batch = message.header_as_record_batch().ok_or_else(|| damaged("a message is not a batch"))?;
                let rows = u64::try_from(batch.length()).map_err(damaged)?;
                if rows > 0 {
                    let bytes = node_bytes(&schema, &batch, &frame, &access, &dictionaries)?;
                    let valid = schema.fields().iter().map(|_| AtomicBool::new(false)).collect();
                    batches.push(Arc::new(Batch { frame, rows, bytes, dictionaries: dictionaries.clone(), valid }));
                }
            }
            let paths = node_paths(&schema).into();
            Ok(Self { blob: blob.clone(), schema: Arc::new(schema), paths, batches, fingerprint, note: note.into() })
        })
    }

    pub fn with_fingerprint(self, fingerprint: u64) -> Self {
        Self { fingerprint, ..self }
    }

    pub fn note(&self) -> &str {
        &self.note
    }

    /// Some of the sections as a file of their own, if there are such.
    pub fn excerpt(&self, sections: &[usize], fingerprint: u64) -> Option<Self> {
        let batches = sections.iter().map(|&section| self.batches.get(section).cloned()).collect::<Option<_>>()?;
        let (blob, schema, paths) = (self.blob.clone(), self.schema.clone(), self.paths.clone());
        Some(Self { blob, schema, paths, batches, fingerprint, note: "".into() })
    }
}

impl Part for IpcFile {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn sections(&self, wanted: &Schema) -> Vec<Section> {
        let wanted: HashSet<Names> = all_paths(wanted.fields()).into_iter().collect();
        let nodes: Vec<usize> = (0..self.paths.len()).filter(|&node| wanted.contains(&self.paths[node])).collect();
        let bytes = |batch: &Batch| nodes.iter().map(|&node| batch.bytes[node]).fold(0, u64::saturating_add);
        self.batches.iter().map(|batch| Section { rows: batch.rows, bytes: bytes(batch) }).collect()
    }

    fn read(&self, section: usize, rows: &[Range<usize>], wanted: &Schema, _: &Arena) -> Result<Vec<RecordBatch>> {
        let Batch { frame, dictionaries, valid, .. } = &*self.batches[section];
        let message = frame.message()?;
        let header = message.header_as_record_batch().ok_or_else(|| damaged("a message is not a batch"))?;
        let (body, is_mapped) = match self.blob.open()? {
            Access::Local(file) if frame.body.end - frame.body.start >= MIN_MAPPED_BYTES => {
                (map(&file, &frame.body)?, true)
            }
            access => (Buffer::from(access.read_range(frame.body.clone())?), false),
        };
        check_expansion(&header, &body)?;
        let columns = wanted_columns(&self.schema, wanted);
        let mut skip_validation = UnsafeFlag::new();
        // SAFETY: these very bytes have passed validation: opening the blob fails once the file has changed.
        unsafe { skip_validation.set(is_mapped && columns.iter().all(|&column| valid[column].load(Relaxed))) };
        let batch = RecordBatchDecoder::try_new(&body, header, self.schema.clone(), dictionaries, &message.version())
            .and_then(|decoder| {
                decoder.with_projection(Some(&columns)).with_skip_validation(skip_validation).read_record_batch()
            })
            .map_err(damaged)?;
        columns.iter().for_each(|&column| valid[column].store(true, Relaxed));
        // A slice of a copy would hold all of the copy, though only the slice is counted.
        let is_whole = rows[0].len() == batch.num_rows();
        let is_shared = columns.len() < self.schema.fields().len() && header.compression().is_none();
        match (is_mapped && header.compression().is_none()) || (is_whole && !is_shared) {
            true => slices(&batch, rows),
            false => Ok(vec![copy_rows(&batch, rows)?]),
        }
    }

    fn fingerprint(&self) -> u64 {
        self.fingerprint
    }
}

fn map(file: &std::fs::File, range: &Range<u64>) -> Result<Buffer> {
    let mut options = memmap2::MmapOptions::new();
    // SAFETY: the range lies within the file, which must not be rewritten in place while it is in use.
    let mapping = unsafe { options.offset(range.start).len((range.end - range.start) as usize).map(file) }?;
    Ok(Buffer::from(Bytes::from_owner(mapping)))
}
