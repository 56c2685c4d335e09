//! Decodes numbers and times into the arena.

use std::marker::PhantomData;
use std::ops::Range;

use arrow::array::{ArrayData, make_array};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::datatypes::ArrowNativeType;
use arrow_array::ArrayRef;
use parquet::basic::Encoding;

use super::fallback::Fallback;
use super::indices::Indices;
use super::kernels;
use super::plain::Plain;
use super::values::{ValueDecoder, ValuesPage};
use crate::error::Result;
use crate::memory::{Arena, ArenaBytes, Block, typed, typed_mut};
use crate::source::formats::parquet::errors::{damaged, too_short};
use crate::source::formats::parquet::page::{ColumnChunk, PageBody};

/// A decoder with capacity for `slots` values, if [`Plain`] can read the chunk's type.
pub fn decoder<'a>(
    chunk: &'a ColumnChunk,
    slots: usize,
    arena: &'a Arena,
) -> Result<Option<Box<dyn ValueDecoder + 'a>>> {
    let Some(plain) = Plain::of(chunk) else { return Ok(None) };
    Ok(Some(match chunk.leaf.data_type.primitive_width() {
        Some(1) => Box::new(Numbers::<u8>::new(chunk, plain, slots, arena)?),
        Some(2) => Box::new(Numbers::<u16>::new(chunk, plain, slots, arena)?),
        Some(4) => Box::new(Numbers::<u32>::new(chunk, plain, slots, arena)?),
        Some(8) => Box::new(Numbers::<u64>::new(chunk, plain, slots, arena)?),
        _ => Box::new(Numbers::<i128>::new(chunk, plain, slots, arena)?),
    }))
}

/// Memory for decoded values, all of which must be written.
enum Output {
    Arena(ArenaBytes),
    Recycled(Block),
}

impl Output {
    fn new(chunk: &ColumnChunk, arena: &Arena, len: usize) -> Result<Self> {
        if chunk.is_transient { Block::recycled(len).map(Self::Recycled) } else { arena.take(len).map(Self::Arena) }
    }

    fn bytes(&mut self) -> &mut [u8] {
        match self {
            Self::Arena(allocation) => allocation,
            Self::Recycled(block) => block,
        }
    }

    fn freeze(self, len: usize) -> Buffer {
        match self {
            Self::Arena(allocation) => allocation.freeze(len),
            Self::Recycled(block) => block.freeze().slice_with_length(0, len),
        }
    }
}

/// Decodes values of the width of `T`. They are written densely, and gaps for nulls are inserted at the end.
struct Numbers<'a, T> {
    chunk: &'a ColumnChunk<'a>,
    arena: &'a Arena,
    plain: Plain,
    dictionary: Option<Block>,
    out: Output,
    len: usize,
    width: PhantomData<T>,
}

impl<'a, T: ArrowNativeType> Numbers<'a, T> {
    fn new(chunk: &'a ColumnChunk, plain: Plain, slots: usize, arena: &'a Arena) -> Result<Self> {
        let out = Output::new(chunk, arena, slots * size_of::<T>())?;
        Ok(Self { chunk, arena, plain, dictionary: None, out, len: 0, width: PhantomData })
    }
}

impl<T: ArrowNativeType> ValueDecoder for Numbers<'_, T> {
    fn set_dictionary(&mut self, count: usize, body: &mut PageBody) -> Result<()> {
        if count * self.plain.stored_bytes() > body.remaining() {
            return Err(too_short());
        }
        self.plain.read(body, self.dictionary.insert(Block::recycled(count * size_of::<T>())?))
    }

    fn append(&mut self, page: ValuesPage) -> Result<()> {
        let ValuesPage { body, wanted, .. } = page;
        let bytes = |values: Range<usize>| values.start * size_of::<T>()..values.end * size_of::<T>();
        let count: usize = wanted.iter().map(Range::len).sum();
        let out = self.out.bytes().get_mut(bytes(self.len..self.len + count));
        let mut out = out.ok_or_else(|| damaged("the pages contain more values than expected"))?;
        self.len += count;
        // For each wanted run, the number of values to skip before it and the bytes to fill.
        let mut skipped_to = 0;
        let mut runs = wanted.iter().map(|run| {
            let skip = run.start - std::mem::replace(&mut skipped_to, run.end);
            (skip, out.split_off_mut(..bytes(run.clone()).len()).expect("the runs were counted"))
        });
        match (page.encoding, &self.dictionary) {
            (Encoding::PLAIN, _) => runs.try_for_each(|(skip, out)| {
                body.skip(skip * self.plain.stored_bytes())?;
                self.plain.read(body, out)
            }),
            (Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY, Some(dictionary)) => {
                let mut indices = Indices::new(body)?;
                runs.try_for_each(|(skip, out)| {
                    indices.skip(skip)?;
                    indices.read(typed::<T>(dictionary), typed_mut(out))
                })
            }
            (encoding, _) => {
                let mut fallback = Fallback::new(self.chunk);
                fallback.append(ValuesPage { body, wanted, encoding, count: page.count })?;
                let values = fallback.decode()?.ok_or_else(|| damaged("a page's values overflow"))?.to_data();
                let mut values = &values.buffers()[0][bytes(values.offset()..values.offset() + count)];
                runs.for_each(|(_, out)| out.copy_from_slice(values.split_off(..out.len()).expect("as above")));
                Ok(())
            }
        }
    }

    fn finish(mut self: Box<Self>, slots: usize, nulls: Option<NullBuffer>) -> Result<Option<ArrayRef>> {
        let len = slots * size_of::<T>();
        if len > self.out.bytes().len() {
            let mut larger = Output::new(self.chunk, self.arena, len)?;
            larger.bytes()[..self.out.bytes().len()].copy_from_slice(self.out.bytes());
            self.out = larger;
        }
        if let Some(nulls) = &nulls {
            kernels::spread(typed_mut::<T>(&mut self.out.bytes()[..len]), nulls.inner());
        }
        let data = ArrayData::builder(self.chunk.leaf.data_type.clone()).len(slots).nulls(nulls);
        Ok(Some(make_array(data.add_buffer(self.out.freeze(len)).build().map_err(damaged)?)))
    }
}
