//! Stores Arrow data within JSON and pickles, in the Arrow IPC stream format.

use std::io::Cursor;

use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use arrow_array::{RecordBatchIterator, RecordBatchReader};
use arrow_schema::SchemaRef;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, error};
use crate::panics::catch_decoder_panic;
use crate::source::Source;

pub(crate) fn to_ipc(mut rows: impl RecordBatchReader) -> Result<Vec<u8>> {
    let mut writer = StreamWriter::try_new(Vec::new(), &rows.schema())?;
    rows.try_for_each(|batch| writer.write(&batch?))?;
    Ok(writer.into_inner()?)
}

fn read_ipc(bytes: Vec<u8>) -> Result<StreamReader<Cursor<Vec<u8>>>> {
    catch_decoder_panic(|| Ok(StreamReader::try_new(Cursor::new(bytes), None)?))
}

pub(crate) fn source_of_ipc(bytes: Vec<u8>) -> Result<Source> {
    Ok(Source::table(Box::new(read_ipc(bytes)?)))
}

pub(super) fn to_text(bytes: &[u8]) -> String {
    BASE64_STANDARD.encode(bytes)
}

pub(super) fn from_text(text: &str) -> Result<Vec<u8>> {
    BASE64_STANDARD.decode(text).map_err(|cause| error!(Damaged, "expected Base64: {cause}"))
}

/// A schema that was parsed keeps its text, since another Arrow release may write other bytes and change a checksum.
#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct StoredSchema {
    pub schema: SchemaRef,
    text: Option<String>,
}

impl StoredSchema {
    pub fn new(schema: SchemaRef) -> Self {
        Self { schema, text: None }
    }
}

impl From<StoredSchema> for String {
    fn from(StoredSchema { schema, text }: StoredSchema) -> Self {
        text.unwrap_or_else(|| to_text(&to_ipc(RecordBatchIterator::new([], schema)).expect("it is written to memory")))
    }
}

impl TryFrom<String> for StoredSchema {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        Ok(Self { schema: read_ipc(from_text(&text)?)?.schema(), text: Some(text) })
    }
}
