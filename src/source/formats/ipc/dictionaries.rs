//! The dictionaries of a file, which later messages of a stream may extend or replace.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use arrow::buffer::Buffer;
use arrow::compute::concat;
use arrow::ipc::DictionaryBatch;
use arrow::ipc::reader::read_dictionary;
use arrow_array::{Array, ArrayRef, new_empty_array};
use arrow_schema::{DataType, Field, Schema};

use super::declared::check_expansion;
use super::index::{Frame, damaged};
use super::layout::{FieldNode, flattened};
use crate::error::Result;
use crate::panics::catch_decoder_panic;
use crate::source::schema::size::array_bytes;
use crate::source::storage::blob::Access;

/// Replaced dictionaries stay in memory up to this total size. Later ones are decoded again for each read.
const MAX_REPLACED_BYTES: u64 = 1 << 20;
/// A dictionary that more batches use always stays in memory, since decoding it for each would take quadratic time.
const MAX_REREADS: usize = 16;

/// The values of dictionaries, by id.
pub(super) type Decoded = HashMap<i64, ArrayRef>;

/// The dictionaries of one batch, by id. A delta only appends entries, so all batches up to a replacement share the
/// last version, which is set by [`DictionaryReader::finish`] at the latest.
#[derive(Clone, Default)]
pub(super) struct Dictionaries(Arc<HashMap<i64, Arc<OnceLock<Dictionary>>>>);

enum Dictionary {
    InMemory(ArrayRef),
    /// Its first message and its deltas.
    InFile(Vec<Frame>),
}

impl Dictionaries {
    /// The dictionaries that these `nodes` use.
    pub fn read(&self, nodes: &[&FieldNode], access: &Access, schema: &Schema) -> Result<Decoded> {
        let mut decoded = Decoded::new();
        for id in nodes.iter().filter_map(|node| id_of(&node.field)) {
            let values = match self.0.get(&id).and_then(|dictionary| dictionary.get()) {
                None => continue,
                Some(Dictionary::InMemory(values)) => values.clone(),
                Some(Dictionary::InFile(frames)) => {
                    let mut parts = Vec::new();
                    for frame in frames {
                        parts.push(decode(frame, parts.first(), Decoded::new(), access, schema)?);
                    }
                    join(&mut parts)?
                }
            };
            decoded.insert(id, values);
        }
        Ok(decoded)
    }
}

/// Follows a file's dictionary messages in order.
pub(super) struct DictionaryReader<'a> {
    access: &'a Access<'a>,
    schema: &'a Schema,
    /// Whether the values of some dictionary are lists or structs, which may refer to other dictionaries.
    has_nested_values: bool,
    current: HashMap<i64, Current>,
    shared: Dictionaries,
    batches: usize,
    replaced_bytes: u64,
}

/// A dictionary that has not been replaced yet.
#[derive(Default)]
struct Current {
    shared: Arc<OnceLock<Dictionary>>,
    frames: Vec<Frame>,
    /// These are concatenated only once, since doing so for each delta would take quadratic time.
    parts: Vec<ArrayRef>,
    len: u64,
    bytes: u64,
    batches_before: usize,
}

impl<'a> DictionaryReader<'a> {
    pub fn new(access: &'a Access<'a>, schema: &'a Schema, columns: &[FieldNode]) -> Self {
        let has_nested_values = flattened(columns)
            .iter()
            .any(|node| matches!(node.field.data_type(), DataType::Dictionary(_, values) if values.is_nested()));
        let shared = Dictionaries::default();
        Self { access, schema, has_nested_values, current: HashMap::new(), shared, batches: 0, replaced_bytes: 0 }
    }

    /// Applies a dictionary message.
    pub fn add(&mut self, frame: Frame) -> Result<()> {
        let (id, is_delta) = header(&frame).map(|header| (header.id(), header.isDelta()))?;
        let mut others = Decoded::new();
        if self.has_nested_values {
            for (&other, own) in self.current.iter_mut().filter(|(other, _)| **other != id) {
                others.insert(other, join(&mut own.parts)?);
            }
        }
        let earlier = self.current.get(&id).and_then(|own| own.parts.first());
        let part = decode(&frame, earlier, others, self.access, self.schema)?;
        if !is_delta {
            self.replace(id)?;
        }
        let own = self.current.get_mut(&id).expect("a delta of no dictionary is not decoded");
        own.len = own.len.saturating_add(part.len() as u64);
        own.bytes = own.bytes.saturating_add(array_bytes(&part, 0..part.len()));
        own.parts.push(part);
        own.frames.push(frame);
        Ok(())
    }

    fn replace(&mut self, id: i64) -> Result<()> {
        let next = Current { batches_before: self.batches, ..Current::default() };
        Arc::make_mut(&mut self.shared.0).insert(id, next.shared.clone());
        let Some(mut old) = self.current.insert(id, next) else { return Ok(()) };
        self.replaced_bytes = self.replaced_bytes.saturating_add(old.bytes);
        let is_kept = self.replaced_bytes <= MAX_REPLACED_BYTES
            || self.batches - old.batches_before > MAX_REREADS
            || self.has_nested_values;
        let last = if is_kept { Dictionary::InMemory(join(&mut old.parts)?) } else { Dictionary::InFile(old.frames) };
        let _ = old.shared.set(last);
        Ok(())
    }

    /// The mean size of the entries that the dictionary of `field` has so far, if it has one.
    pub fn mean_bytes(&self, field: &Field) -> Option<u64> {
        self.current.get(&id_of(field)?).map(|own| own.bytes / own.len.max(1))
    }

    /// The dictionaries of the batch that comes next.
    pub fn for_batch(&mut self) -> Dictionaries {
        self.batches += 1;
        self.shared.clone()
    }

    pub fn finish(self) -> Result<()> {
        for mut own in self.current.into_values() {
            let _ = own.shared.set(Dictionary::InMemory(join(&mut own.parts)?));
        }
        Ok(())
    }
}

pub(super) fn id_of(field: &Field) -> Option<i64> {
    #[expect(deprecated, reason = "a file refers to its dictionaries by this id")]
    field.dict_id()
}

fn header(frame: &Frame) -> Result<DictionaryBatch<'_>> {
    frame.message()?.header_as_dictionary_batch().ok_or_else(|| damaged("a dictionary is missing"))
}

/// The entries of one message alone. `earlier` is any earlier part of its dictionary, and `known` has the dictionaries
/// that its entries refer to.
fn decode(
    frame: &Frame,
    earlier: Option<&ArrayRef>,
    mut known: Decoded,
    access: &Access,
    schema: &Schema,
) -> Result<ArrayRef> {
    let header = header(frame)?;
    let version = frame.message()?.version();
    let body = Buffer::from(access.read_range(frame.body.clone())?);
    header.data().map_or(Ok(()), |batch| check_expansion(&batch, &body))?;
    // Arrow's reader appends a delta to the known entries.
    known.extend(earlier.map(|part| (header.id(), new_empty_array(part.data_type()))));
    catch_decoder_panic(|| read_dictionary(&body, header, schema, &mut known, &version).map_err(damaged))?;
    Ok(known.remove(&header.id()).expect("it was just read"))
}

/// Replaces `parts` with their concatenation, and returns it.
fn join(parts: &mut Vec<ArrayRef>) -> Result<ArrayRef> {
    if parts.len() > 1 {
        let arrays: Vec<&dyn Array> = parts.iter().map(|part| part.as_ref()).collect();
        *parts = vec![catch_decoder_panic(|| concat(&arrays).map_err(damaged))?];
    }
    Ok(parts[0].clone())
}
