//! Finds the messages of an Arrow file or stream without reading their bodies.

use std::fmt::Display;
use std::ops::Range;

use arrow::ipc::convert::try_fb_to_schema;
use arrow::ipc::{Message, root_as_footer_with_opts, root_as_message_with_opts};
use arrow_schema::Schema;
use bytes::Bytes;
use flatbuffers::{InvalidFlatbuffer, VerifierOptions};
use twox_hash::XxHash64;

use crate::error::{Error, Result, bail, error};
use crate::limits::MAX_DEPTH;
use crate::panics::catch_decoder_panic;
use crate::source::digest::hash_all;
use crate::source::schema::normal::too_deep;
use crate::source::storage::blob::Access;

const MAGIC: &[u8] = b"ARROW1";
const CONTINUATION: [u8; 4] = [0xff; 4];
const MAX_HEADER_BYTES: u64 = 256 << 20;
/// The fingerprint covers every header, and this many evenly spread samples of the values.
const SAMPLES: u64 = 16;
const SAMPLE_BYTES: u64 = 4096;

pub(super) struct FileIndex {
    pub schema: Schema,
    /// The dictionaries and batches, in the order in which they apply.
    pub frames: Vec<Frame>,
    pub fingerprint: u64,
    pub note: String,
}

/// What a file's footer, or a scan of a stream, lists.
struct Messages {
    schema: Schema,
    frames: Vec<Frame>,
    note: String,
}

/// One message.
pub(super) struct Frame {
    header: Bytes,
    pub body: Range<u64>,
}

pub(super) fn damaged(cause: impl Display) -> Error {
    error!(Damaged, "this is not an Arrow file, or it is damaged: {cause}")
}

fn truncated() -> Error {
    error!(Damaged, "this is not an Arrow file, or it is truncated")
}

fn unverified(cause: InvalidFlatbuffer) -> Error {
    match cause {
        InvalidFlatbuffer::DepthLimitReached => too_deep(),
        _ => damaged("a header cannot be read"),
    }
}

/// Allows any schema within the depth limit, where a map counts as two levels.
fn verifier() -> VerifierOptions {
    VerifierOptions { max_depth: 2 * MAX_DEPTH + 8, ..Default::default() }
}

impl Frame {
    pub fn message(&self) -> Result<Message<'_>> {
        root_as_message_with_opts(&verifier(), &self.header).map_err(unverified)
    }

    /// The message whose header ends at `start`.
    fn new(header: &[u8], start: u64, size: u64) -> Result<Self> {
        let mut frame = Self { header: Bytes::copy_from_slice(header), body: start..start };
        frame.body = within(start as i64, frame.message()?.bodyLength(), size)?;
        Ok(frame)
    }
}

fn within(start: i64, len: i64, size: u64) -> Result<Range<u64>> {
    let range = u64::try_from(start).ok().zip(u64::try_from(len).ok()).map(|(start, len)| start..start + len);
    range.filter(|range| range.end <= size).ok_or_else(truncated)
}

fn header_within(start: i64, len: i32, size: u64) -> Result<Range<u64>> {
    within(start, len.into(), size).and_then(|range| match range.end - range.start {
        ..=MAX_HEADER_BYTES => Ok(range),
        len => Err(damaged(format_args!("a header claims {len} bytes"))),
    })
}

/// Returns the size of a header's length prefix, and that length. Old writers omit the continuation marker.
fn prefix(bytes: &[u8]) -> Result<(usize, i32)> {
    let skip = if bytes.starts_with(&CONTINUATION) { 4 } else { 0 };
    Ok((skip + 4, i32::from_le_bytes(*bytes[skip..].first_chunk().ok_or_else(truncated)?)))
}

fn schema_of(schema: Option<arrow::ipc::Schema>) -> Result<Schema> {
    let schema = schema.ok_or_else(|| damaged("it has no schema"))?;
    if !schema.endianness().equals_to_target_endianness() {
        bail!(Value, "the file was written with another byte order than this machine's");
    }
    catch_decoder_panic(|| try_fb_to_schema(schema).map_err(damaged))
}

impl FileIndex {
    pub fn read(access: &Access, size: u64) -> Result<Self> {
        if size == 0 {
            bail!(Damaged, "the file is empty");
        }
        let spread = |sample| (size.saturating_sub(SAMPLE_BYTES) / (SAMPLES - 1)) * sample;
        let ranges: Vec<_> = (0..SAMPLES).map(spread).map(|start| start..size.min(start + SAMPLE_BYTES)).collect();
        let samples = access.read_ranges(&ranges)?;
        let Messages { schema, frames, note } = match &samples[0] {
            start if start.starts_with(MAGIC) => read_file(access, size)?,
            start if start.starts_with(b"FEA1") => bail!(Value, "this is a Feather file of version 1; write version 2"),
            _ => read_stream(access, size)?,
        };
        let hashed = samples.iter().chain(frames.iter().map(|frame| &frame.header));
        let fingerprint = hash_all(hashed.map(|bytes| XxHash64::oneshot(size, bytes)));
        Ok(Self { schema, frames, fingerprint, note })
    }
}

fn read_file(access: &Access, size: u64) -> Result<Messages> {
    let tail = access.read_range(within(size as i64 - 10, 10, size)?)?;
    let len = tail.first_chunk().filter(|_| tail.ends_with(MAGIC)).ok_or_else(truncated)?;
    let len = i32::from_le_bytes(*len);
    let bytes = access.read_range(header_within(size as i64 - 10 - i64::from(len), len, size)?)?;
    let footer = root_as_footer_with_opts(&verifier(), &bytes).map_err(unverified)?;
    let blocks = footer.dictionaries().into_iter().chain(footer.recordBatches()).flatten();
    let headers = blocks.map(|block| header_within(block.offset(), block.metaDataLength(), size));
    let headers: Vec<_> = headers.collect::<Result<_>>()?;
    if headers.iter().map(|range| range.end - range.start).sum::<u64>() > size {
        return Err(damaged("its messages overlap"));
    }
    let frame = |(bytes, range): (Bytes, &Range<u64>)| Frame::new(&bytes[prefix(&bytes)?.0..], range.end, size);
    let frames = access.read_ranges(&headers)?.into_iter().zip(&headers).map(frame).collect::<Result<_>>()?;
    let note = footer.custom_metadata().into_iter().flatten().find(|entry| entry.key() == Some(NOTE));
    let note = note.and_then(|note| note.value()).unwrap_or_default().to_owned();
    Ok(Messages { schema: schema_of(footer.schema())?, frames, note })
}

fn read_stream(access: &Access, size: u64) -> Result<Messages> {
    let mut frames = Vec::new();
    let mut at = 0;
    // The format allows a stream to end without its end-of-stream marker.
    while at < size {
        let ahead = access.read_range(at..size.min(at + 1024))?;
        let (skip, len) = prefix(&ahead)?;
        if len == 0 {
            if at + (skip as u64) < size {
                return Err(damaged("more bytes follow the end of its stream"));
            }
            break;
        }
        let header = header_within(at as i64 + skip as i64, len, size)?;
        let frame = match ahead.get(skip..skip + len as usize) {
            Some(bytes) => Frame::new(bytes, header.end, size)?,
            None => Frame::new(&access.read_range(header.clone())?, header.end, size)?,
        };
        at = frame.body.end;
        frames.push(frame);
    }
    let first = (!frames.is_empty()).then(|| frames.remove(0)).ok_or_else(truncated)?;
    Ok(Messages { schema: schema_of(first.message()?.header_as_schema())?, frames, note: String::new() })
}

/// The footer key under which sheaf stores metadata in its own files.
pub(in crate::source) const NOTE: &str = "sheaf:note";
