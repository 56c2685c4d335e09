//! Reads selected rows of selected arrays of one batch, without reading its other bytes.
//!
//! The file is not memory-mapped, since a mapping shows later writes, and kills the process if the file shrinks.

use std::fmt::Display;
use std::io::Read;
use std::ops::Range;

use arrow::array::ArrayData;
use arrow::buffer::NullBuffer;
use arrow::ipc::CompressionType;
use arrow_array::Array;
use arrow_schema::DataType;
use bytes::Bytes;
use zstd::zstd_safe::{DCtx, get_error_name};

use super::declared::{check_declared_len, declared_len};
use super::dictionaries::{Decoded, id_of};
use super::index::damaged;
use super::layout::{ArrayLocation, BatchLayout, FieldNode};
use crate::error::{Error, Result, error};
use crate::memory::{Arena, ArenaBytes, Original, copy_bits};
use crate::panics::catch_decoder_panic;
use crate::source::storage::blob::Access;

/// A remote batch up to this size is fetched in one request, and a larger one buffer by buffer.
pub(super) const MAX_FETCHED_BYTES: u64 = 32 << 20;
/// A compressed buffer starts with its decompressed size.
const LENGTH_PREFIX_BYTES: u64 = 8;

pub(super) struct BatchBody<'a> {
    access: Access<'a>,
    /// The body's file offset and bytes, if it has been prefetched.
    fetched: Option<(u64, Bytes)>,
    layout: BatchLayout,
    dictionaries: Decoded,
}

impl<'a> BatchBody<'a> {
    /// Pass the body's `location` in the file if most of it will be read, so that it can be prefetched.
    pub fn new(
        access: Access<'a>,
        location: Option<Range<u64>>,
        layout: BatchLayout,
        dictionaries: Decoded,
    ) -> Result<Self> {
        let fetched =
            match location.filter(|location| access.is_slow() && location.end - location.start <= MAX_FETCHED_BYTES) {
                Some(location) => Some((location.start, access.read_range(location)?)),
                None => None,
            };
        Ok(Self { access, fetched, layout, dictionaries })
    }

    /// Whether reading a few rows costs about as much as reading many.
    pub fn is_read_in_bulk(&self) -> bool {
        self.layout.compression.is_some() || (self.access.is_slow() && self.fetched.is_none())
    }

    pub fn array<'b>(&'b self, node: &'b FieldNode) -> StoredArray<'b> {
        StoredArray { body: self, node, stored: &self.layout.arrays[node.index] }
    }

    fn read(&self, range: Range<u64>) -> Result<Bytes> {
        match &self.fetched {
            Some((start, bytes)) => Ok(bytes.slice((range.start - start) as usize..(range.end - start) as usize)),
            None => self.access.read_range(range),
        }
    }

    /// The decompressed bytes at `range` of the buffer that is stored at `location` in the file.
    fn bytes(&self, location: &Range<u64>, range: Range<usize>, arena: &Arena) -> Result<ArenaBytes> {
        if range.is_empty() {
            return arena.take(0);
        }
        let check_len = |len: u64| if range.end as u64 > len { Err(damaged("a buffer is too short")) } else { Ok(()) };
        let Some(codec) = self.layout.compression else {
            check_len(location.end - location.start)?;
            let start = location.start + range.start as u64;
            let mut allocation = arena.take(range.len())?;
            match &self.fetched {
                Some(_) => allocation.copy_from_slice(&self.read(start..start + range.len() as u64)?),
                None => self.access.read_into(start, &mut allocation)?,
            }
            return Ok(allocation);
        };
        let stored = self.read(location.clone())?;
        let compressed_bytes =
            stored.get(LENGTH_PREFIX_BYTES as usize..).ok_or_else(|| damaged("a buffer is too short"))?;
        let declared_size = declared_len(&stored);
        check_len(declared_size.unwrap_or(compressed_bytes.len() as u64))?;
        check_declared_len(declared_size.unwrap_or(0))?;
        let mut allocation = arena.take(range.len())?;
        match declared_size.map(|len| len as usize) {
            None => allocation.copy_from_slice(&compressed_bytes[range]),
            Some(len) if len == range.len() => decompress(codec, compressed_bytes, &mut allocation)?,
            Some(len) => decompress_range(codec, compressed_bytes, range.start as u64, len as u64, &mut allocation)?,
        }
        Ok(allocation)
    }
}

fn wrong_size() -> Error {
    damaged("a compressed buffer does not have the size that it claims")
}

/// Fills `out` exactly.
fn decompress(codec: CompressionType, compressed_bytes: &[u8], out: &mut [u8]) -> Result<()> {
    let is_exact = catch_decoder_panic(|| match codec {
        CompressionType::ZSTD => {
            let mut context = DCtx::try_create().ok_or_else(|| error!(Memory, "there is no memory to decompress"))?;
            Ok(context.decompress(out, compressed_bytes).map_err(|code| damaged(get_error_name(code)))? == out.len())
        }
        CompressionType::LZ4_FRAME => {
            let mut decoder = lz4_flex::frame::FrameDecoder::new(compressed_bytes);
            Ok(decoder.read_exact(out).and_then(|()| decoder.read(&mut [0])).map_err(damaged)? == 0)
        }
        _ => Err(damaged("its compression is unknown")),
    })?;
    if is_exact { Ok(()) } else { Err(wrong_size()) }
}

/// Fills `out` with the bytes after the first `skip` of `len` decompressed bytes, without buffering them all.
fn decompress_range(
    codec: CompressionType,
    compressed_bytes: &[u8],
    skip: u64,
    len: u64,
    out: &mut [u8],
) -> Result<()> {
    let found = catch_decoder_panic(|| {
        let mut decoder: Box<dyn Read> = match codec {
            CompressionType::ZSTD => Box::new(zstd::Decoder::with_buffer(compressed_bytes).map_err(damaged)?),
            CompressionType::LZ4_FRAME => Box::new(lz4_flex::frame::FrameDecoder::new(compressed_bytes)),
            _ => return Err(damaged("its compression is unknown")),
        };
        let discard =
            |decoder: &mut dyn Read, bytes: u64| std::io::copy(&mut decoder.take(bytes), &mut std::io::sink());
        let before = discard(&mut decoder, skip).map_err(damaged)?;
        decoder.read_exact(out).map_err(damaged)?;
        // Only reading to the end verifies that the buffer is intact.
        let after = discard(&mut decoder, len - skip - out.len() as u64 + 1).map_err(damaged)?;
        Ok(before + out.len() as u64 + after)
    })?;
    if found == len { Ok(()) } else { Err(wrong_size()) }
}

/// One array of a batch, as stored in the file.
pub(super) struct StoredArray<'a> {
    body: &'a BatchBody<'a>,
    node: &'a FieldNode,
    stored: &'a ArrayLocation,
}

impl Original for StoredArray<'_> {
    fn data_type(&self) -> &DataType {
        self.node.field.data_type()
    }

    fn rows(&self) -> Range<usize> {
        0..self.stored.len
    }

    fn nulls(&self, rows: Range<usize>, arena: &Arena) -> Result<Option<NullBuffer>> {
        let Some(location) = self.stored.validity.as_ref().filter(|_| self.stored.nulls > 0) else { return Ok(None) };
        let nulls = NullBuffer::new(copy_bits(rows, |range| self.body.bytes(location, range, arena))?);
        if nulls.len() == self.stored.len && nulls.null_count() != self.stored.nulls {
            return Err(damaged("an array's null count differs from its header"));
        }
        Ok(Some(nulls))
    }

    fn buffers(&self) -> usize {
        self.stored.buffers.len()
    }

    fn bytes(&self, buffer: usize, range: Range<usize>, arena: &Arena) -> Result<ArenaBytes> {
        self.body.bytes(&self.stored.buffers[buffer], range, arena)
    }

    fn child(&self, index: usize) -> Self {
        self.body.array(&self.node.children[index])
    }

    fn dictionary(&self) -> Result<ArrayData> {
        match (id_of(&self.node.field).and_then(|id| self.body.dictionaries.get(&id)), self.data_type()) {
            (Some(values), _) => Ok(values.to_data()),
            // A writer may omit the dictionary of an all-null column.
            (None, DataType::Dictionary(_, values)) => Ok(ArrayData::new_empty(values)),
            (None, _) => Err(damaged("a dictionary is missing")),
        }
    }

    fn invalid(cause: impl Display) -> Error {
        damaged(cause)
    }
}
