//! Decodes text as a dictionary array, so that each entry is copied and tested once.

use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow_array::{ArrayRef, DictionaryArray, UInt32Array};
use parquet::basic::Encoding;

use super::indices::Indices;
use super::kernels;
use super::values::{ValueDecoder, ValuesPage};
use crate::error::Result;
use crate::memory::{Block, typed_mut};
use crate::source::formats::parquet::errors::damaged;
use crate::source::formats::parquet::page::{PageBody, is_dictionary_encoding};

/// A writer whose dictionary is full falls back to plain pages. Each of their values becomes a new entry.
pub struct Keys<'a> {
    entries: Box<dyn ValueDecoder + 'a>,
    entry_count: u32,
    /// The key of each entry of the file's dictionary.
    dictionary: Vec<u32>,
    keys: Block,
    len: usize,
}

impl<'a> Keys<'a> {
    pub fn new(entries: Box<dyn ValueDecoder + 'a>, rows: usize) -> Result<Self> {
        let keys = Block::recycled(rows * size_of::<u32>())?;
        Ok(Self { entries, entry_count: 0, dictionary: Vec::new(), keys, len: 0 })
    }

    /// Reserves the positions of the next `count` keys.
    fn next_keys(&mut self, count: usize) -> Result<Range<usize>> {
        self.len += count;
        let fits = self.len * size_of::<u32>() <= self.keys.len();
        fits.then(|| self.len - count..self.len).ok_or_else(|| damaged("the pages contain more values than expected"))
    }

    /// Adds the wanted values of a page as entries, and returns their keys.
    fn add_entries(&mut self, page: ValuesPage) -> Result<Range<u32>> {
        let first = self.entry_count;
        let count: usize = page.wanted.iter().map(Range::len).sum();
        self.entries.append(page)?;
        self.entry_count = first.checked_add(count as u32).ok_or_else(|| damaged("a column has too many values"))?;
        Ok(first..self.entry_count)
    }
}

impl ValueDecoder for Keys<'_> {
    fn set_dictionary(&mut self, count: usize, body: &mut PageBody) -> Result<()> {
        if count > 0 {
            let all = 0..count;
            let page = ValuesPage { body, encoding: Encoding::PLAIN, count, wanted: std::slice::from_ref(&all) };
            self.dictionary = self.add_entries(page)?.collect();
        }
        body.skip(body.remaining())
    }

    fn append(&mut self, page: ValuesPage) -> Result<()> {
        if !is_dictionary_encoding(page.encoding) {
            let keys = self.add_entries(page)?;
            let slots = self.next_keys(keys.len())?;
            typed_mut::<u32>(&mut self.keys)[slots].iter_mut().zip(keys).for_each(|(slot, key)| *slot = key);
            return Ok(());
        }
        let mut indices = Indices::new(page.body)?;
        let mut skipped_to = 0;
        for run in page.wanted {
            indices.skip(run.start - skipped_to)?;
            let slots = self.next_keys(run.len())?;
            indices.read(&self.dictionary, &mut typed_mut(&mut self.keys)[slots])?;
            skipped_to = run.end;
        }
        Ok(())
    }

    fn finish(self: Box<Self>, slots: usize, nulls: Option<NullBuffer>) -> Result<Option<ArrayRef>> {
        let Self { entries, entry_count, mut keys, len, .. } = *self;
        let Some(entries) = entries.finish(entry_count as usize, None)? else { return Ok(None) };
        let valid = slots - nulls.as_ref().map_or(0, NullBuffer::null_count);
        assert_eq!((entries.len(), len), (entry_count as usize, valid));
        if let Some(nulls) = &nulls {
            kernels::spread(&mut typed_mut::<u32>(&mut keys)[..slots], nulls.inner());
        }
        let keys = UInt32Array::new(ScalarBuffer::new(keys.freeze(), 0, slots), nulls);
        // SAFETY: every key that is not null came from `add_entries`, and so is under `entry_count`.
        Ok(Some(Arc::new(unsafe { DictionaryArray::new_unchecked(keys, entries) })))
    }
}
