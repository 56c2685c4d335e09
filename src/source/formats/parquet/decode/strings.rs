//! Decodes strings and binary values directly from their pages.
//!
//! A dictionary can expand without bound and a page of images can be gigabytes, so no data page is buffered whole, and
//! a failed allocation is an error.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{ArrowNativeType, BinaryType, ByteArrayType, LargeBinaryType, LargeUtf8Type, Utf8Type};
use arrow_array::{Array, ArrayRef, GenericByteArray};
use arrow_schema::DataType;
use parquet::basic::{Encoding, Type as Physical};

use super::fallback::Fallback;
use super::indices::Indices;
use super::shape::spread_offsets;
use super::values::{ValueDecoder, ValuesPage};
use crate::error::Result;
use crate::memory::{LargeBytes, SHORT_BYTES, append_start, is_valid_text, reserve};
use crate::source::formats::parquet::errors::{damaged, too_short};
use crate::source::formats::parquet::page::{ColumnChunk, PageBody};

/// Longer values bypass the page's window.
const MAX_WINDOWED_BYTES: usize = 16 << 10;
/// The most dictionary indices that are looked up at once.
const INDICES: usize = 4096;

/// A decoder, if the chunk has strings or binary values.
pub fn decoder<'a>(chunk: &'a ColumnChunk) -> Option<Box<dyn ValueDecoder + 'a>> {
    Some(match chunk.leaf.data_type {
        _ if chunk.metadata.column_type() != Physical::BYTE_ARRAY => return None,
        DataType::Utf8 => Box::new(Strings::<Utf8Type>::new(chunk)),
        DataType::LargeUtf8 => Box::new(Strings::<LargeUtf8Type>::new(chunk)),
        DataType::Binary => Box::new(Strings::<BinaryType>::new(chunk)),
        DataType::LargeBinary => Box::new(Strings::<LargeBinaryType>::new(chunk)),
        _ => return None,
    })
}

struct Strings<'a, T: ByteArrayType> {
    chunk: &'a ColumnChunk<'a>,
    /// The bytes of the dictionary's entries, and where each starts and ends.
    dictionary: Option<(LargeBytes, Vec<[u32; 2]>)>,
    bytes: Vec<u8>,
    offsets: Vec<T::Offset>,
    /// Whether the values have overflowed the offset type. No more are decoded after that.
    overflows: bool,
    kind: PhantomData<T>,
}

impl<'a, T: ByteArrayType> Strings<'a, T> {
    fn new(chunk: &'a ColumnChunk) -> Self {
        let offsets = vec![T::Offset::default()];
        Self { chunk, dictionary: None, bytes: Vec::new(), offsets, overflows: false, kind: PhantomData }
    }

    /// Whether `more` bytes can be added.
    fn fits(&mut self, more: usize) -> bool {
        self.overflows |= T::Offset::from_usize(self.bytes.len() + more).is_none();
        !self.overflows
    }

    fn read_plain(&mut self, page: ValuesPage) -> Result<()> {
        let mut skipped_to = 0;
        for run in page.wanted {
            for _ in skipped_to..run.start {
                let len = next_length(page.body)?;
                page.body.skip(len)?;
            }
            if run.end == page.count {
                reserve(&mut self.bytes, page.body.remaining())?;
            }
            for _ in run.clone() {
                let len = next_length(page.body)?;
                if !self.fits(len) {
                    return Ok(());
                }
                read_value(page.body, len, &mut self.bytes)?;
                self.offsets.push(T::Offset::usize_as(self.bytes.len()));
            }
            skipped_to = run.end;
        }
        Ok(())
    }

    fn look_up(&mut self, page: ValuesPage, entries: &[u8], entry_spans: &[[u32; 2]]) -> Result<()> {
        let mut indices = Indices::new(page.body)?;
        let mut found = [[0; 2]; INDICES];
        let mut skipped_to = 0;
        for run in page.wanted {
            indices.skip(run.start - skipped_to)?;
            for start in run.clone().step_by(INDICES) {
                let found = &mut found[..INDICES.min(run.end - start)];
                indices.read(entry_spans, found)?;
                let more = found.iter().map(|[start, end]| (end - start) as usize).sum();
                if !self.fits(more) {
                    return Ok(());
                }
                reserve(&mut self.bytes, more + SHORT_BYTES)?;
                for &[start, end] in &*found {
                    append_start(&mut self.bytes, &entries[start as usize..], (end - start) as usize);
                    self.offsets.push(T::Offset::usize_as(self.bytes.len()));
                }
            }
            skipped_to = run.end;
        }
        Ok(())
    }

    fn read_with_fallback(&mut self, page: ValuesPage) -> Result<()> {
        let mut fallback = Fallback::new(self.chunk);
        fallback.append(page)?;
        let Some(values) = fallback.decode()? else {
            self.overflows = true;
            return Ok(());
        };
        let values = values.as_bytes::<T>();
        let offsets = values.value_offsets();
        let first = offsets[0].as_usize();
        let bytes = &values.value_data()[first..offsets[values.len()].as_usize()];
        if self.fits(bytes.len()) {
            reserve(&mut self.bytes, bytes.len())?;
            let start = self.bytes.len();
            self.offsets.extend(offsets[1..].iter().map(|end| T::Offset::usize_as(start + end.as_usize() - first)));
            self.bytes.extend_from_slice(bytes);
        }
        Ok(())
    }
}

impl<T: ByteArrayType> ValueDecoder for Strings<'_, T> {
    fn set_dictionary(&mut self, count: usize, body: &mut PageBody) -> Result<()> {
        let mut entries = Vec::new();
        let mut entry_spans = Vec::new();
        reserve(&mut entries, body.remaining().checked_sub(4 * count).ok_or_else(too_short)?)?;
        reserve(&mut entry_spans, count)?;
        for _ in 0..count {
            let start = entries.len();
            let len = next_length(body)?;
            read_value(body, len, &mut entries)?;
            entry_spans.push([start as u32, entries.len() as u32]);
        }
        body.skip(body.remaining())?;
        self.dictionary = Some((LargeBytes::new(entries), entry_spans));
        Ok(())
    }

    fn append(&mut self, page: ValuesPage) -> Result<()> {
        if self.overflows {
            return Ok(());
        }
        reserve(&mut self.offsets, page.wanted.iter().map(Range::len).sum())?;
        let dictionary = self.dictionary.take();
        match (page.encoding, &dictionary) {
            (Encoding::PLAIN, _) => self.read_plain(page),
            (Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY, Some((entries, entry_spans))) => {
                self.look_up(page, entries, entry_spans)
            }
            _ => self.read_with_fallback(page),
        }?;
        self.dictionary = dictionary;
        Ok(())
    }

    fn finish(self: Box<Self>, _: usize, nulls: Option<NullBuffer>) -> Result<Option<ArrayRef>> {
        let Self { mut bytes, offsets, overflows: false, .. } = *self else { return Ok(None) };
        bytes.shrink_to_fit();
        let offsets = match &nulls {
            Some(nulls) => spread_offsets(&offsets, nulls),
            None => offsets,
        };
        if T::DATA_TYPE.is_string() && !is_valid_text(&offsets, &bytes) {
            return Err(damaged("a string is not valid UTF-8"));
        }
        let offsets = OffsetBuffer::new(offsets.into());
        let bytes = LargeBytes::new(bytes).freeze();
        // SAFETY: the last offset is the length of the bytes, there is one more than null bits, and text is valid.
        Ok(Some(Arc::new(unsafe { GenericByteArray::<T>::new_unchecked(offsets, bytes, nulls) })))
    }
}

/// Reads the length of the next value, and checks that the page contains that many bytes.
#[inline(always)]
fn next_length(body: &mut PageBody) -> Result<usize> {
    let len = body.take(4)?.bytes.first_chunk().map_or(0, |&word| u32::from_le_bytes(word)) as usize;
    if len <= body.remaining() { Ok(len) } else { Err(too_short()) }
}

#[inline(always)]
fn read_value(body: &mut PageBody, len: usize, out: &mut Vec<u8>) -> Result<()> {
    if out.capacity() - out.len() < len {
        reserve(out, len)?;
    }
    if len <= MAX_WINDOWED_BYTES {
        append_start(out, body.take(len)?.bytes, len);
        return Ok(());
    }
    let start = out.len();
    out.resize(start + len, 0);
    body.read_into(&mut out[start..])
}
