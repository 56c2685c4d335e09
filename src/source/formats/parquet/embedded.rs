//! The Arrow schema that a writer embeds in a footer, which has type details that Parquet's own types lack.

use arrow::ipc::convert::try_fb_to_schema;
use arrow::ipc::{Message, Schema as SchemaTable, root_as_message};
use arrow_schema::{DataType, Field, Schema};
use base64::prelude::{BASE64_STANDARD, Engine};
use flatbuffers::{InvalidFlatbuffer, VOffsetT};
use parquet::arrow::{ARROW_SCHEMA_META_KEY, parquet_to_arrow_schema};
use parquet::file::metadata::{FileMetaData, KeyValue};

use super::errors::damaged;
use super::footer::Footer;
use crate::column::item_field;
use crate::error::Result;
use crate::panics::catch_decoder_panic;
use crate::source::schema::pickle::unpickled_shape;

/// The embedded schema cannot be parsed when it is nested deeper than this.
const MAX_EMBEDDED_DEPTH: usize = 60;
/// Each repair parses the schema again, so the number of repairs is bounded.
const MAX_REPAIRS: usize = 256;

/// A file's schema in Arrow's types.
pub(super) struct ArrowSchema {
    pub schema: Schema,
    /// The leaves of the embedded schema, in the order of the columns, if it applies.
    pub written: Vec<Field>,
}

impl ArrowSchema {
    pub fn new(footer: &Footer) -> Result<Self> {
        let file = footer.metadata.file_metadata();
        let mut pairs = file.key_value_metadata().into_iter().flatten();
        let embedded = pairs.find(|pair| pair.key == ARROW_SCHEMA_META_KEY).and_then(|pair| pair.value.as_deref());
        match embedded.map(|text| Self::with_embedded(file, text)) {
            Some(Ok(schema)) => Ok(schema),
            // A schema that no longer matches is ignored: a tool that changes the columns may copy it unchanged.
            Some(Err(error))
                if footer.depth <= MAX_EMBEDDED_DEPTH && !error.message().contains("incompatible arrow") =>
            {
                Err(error)
            }
            _ => Ok(Self { schema: convert(file, None)?, written: Vec::new() }),
        }
    }

    fn with_embedded(file: &FileMetaData, text: &str) -> Result<Self> {
        let mut bytes = BASE64_STANDARD.decode(text).map_err(|_| damaged("its Arrow schema is not base64"))?;
        let start = if bytes.len() > 8 && bytes.starts_with(&[0xff; 4]) { 8 } else { 0 };
        let mut written = Vec::new();
        parse(&mut bytes[start..])?.fields().iter().for_each(|field| add_leaves(field, &mut written));
        Ok(Self { schema: convert(file, Some(BASE64_STANDARD.encode(bytes)))?, written })
    }
}

fn convert(file: &FileMetaData, embedded: Option<String>) -> Result<Schema> {
    let others = file.key_value_metadata().into_iter().flatten().filter(|pair| pair.key != ARROW_SCHEMA_META_KEY);
    let embedded = embedded.map(|text| KeyValue::new(ARROW_SCHEMA_META_KEY.to_owned(), text));
    let pairs: Vec<KeyValue> = others.cloned().chain(embedded).collect();
    catch_decoder_panic(|| parquet_to_arrow_schema(file.schema_descr(), Some(&pairs)).map_err(damaged))
}

/// Parses the schema, first repairing in `bytes` what Arrow's C++ library accepts and its Rust library rejects.
fn parse(bytes: &mut [u8]) -> Result<Schema> {
    let invalid = |cause: &dyn std::fmt::Display| damaged(format_args!("its Arrow schema is not valid: {cause}"));
    for _ in 0..MAX_REPAIRS {
        let problem = match root_as_message(bytes) {
            Ok(message) => {
                let schema = message.header_as_schema().ok_or_else(|| invalid(&"it is another message"))?;
                return catch_decoder_panic(|| try_fb_to_schema(schema).map_err(|cause| invalid(&cause)));
            }
            Err(problem) => problem,
        };
        match problem {
            InvalidFlatbuffer::Utf8Error { range, .. } => make_text(&mut bytes[range]),
            InvalidFlatbuffer::Unaligned { .. } if drop_features(bytes).is_some() => {}
            other => return Err(invalid(&other.to_string().lines().next().unwrap_or_default())),
        }
    }
    Err(invalid(&"much of its metadata is not text"))
}

/// C++ allows any bytes as metadata. A pickled shape is rewritten as JSON, and other non-ASCII bytes become `?`.
fn make_text(bytes: &mut [u8]) {
    match unpickled_shape(bytes).map(|shape| shape.to_string()).filter(|json| json.len() <= bytes.len()) {
        Some(json) => {
            bytes.fill(b' ');
            bytes[..json.len()].copy_from_slice(json.as_bytes());
        }
        None => bytes.iter_mut().filter(|byte| !byte.is_ascii()).for_each(|byte| *byte = b'?'),
    }
}

/// Removes the schema's list of features, which is unused here and which R's nanoparquet writes unaligned.
fn drop_features(bytes: &mut [u8]) -> Option<()> {
    let word = |at: usize| bytes.get(at..)?.first_chunk().copied();
    let half = |at: usize| bytes.get(at..)?.first_chunk().map(|half| usize::from(u16::from_le_bytes(*half)));
    let follow = |at: usize| Some(at + u32::from_le_bytes(word(at)?) as usize);
    // The position of `field`'s entry in a table's vtable, if the table has that field.
    let entry = |table: usize, field: VOffsetT| {
        let fields = table.checked_add_signed(-(i32::from_le_bytes(word(table)?) as isize))?;
        let entry = fields + usize::from(field);
        (usize::from(field) < half(fields)? && half(entry)? != 0).then_some(entry)
    };
    let message = follow(0)?;
    let schema = follow(message + half(entry(message, Message::VT_HEADER)?)?)?;
    let features = entry(schema, SchemaTable::VT_FEATURES)?;
    bytes[features..features + 2].fill(0);
    Some(())
}

fn add_leaves(field: &Field, leaves: &mut Vec<Field>) {
    match (field.data_type(), item_field(field.data_type())) {
        (DataType::Struct(fields), _) => fields.iter().for_each(|field| add_leaves(field, leaves)),
        (_, Some(item)) => add_leaves(item, leaves),
        (_, None) => leaves.push(field.clone()),
    }
}
