//! Counts the distinct values of columns, for automatic vocabularies.

use std::cmp::Reverse;

use arrow::buffer::BooleanBuffer;
use arrow::compute::filter;
use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch};
use rayon::prelude::*;

use super::codes::as_words;
use super::{Vocabulary, Word};
use crate::column::{FieldIndex, Names, innermost};
use crate::dataset::Dataset;
use crate::dataset::keys::{integer_of_key, only_dictionary};
use crate::dataset::nested::descend;
use crate::dataset::numbering::{Numbering, entries_of_rows};
use crate::dataset::scan::{pieces, scan_as};
use crate::error::{Error, Result};

/// How often each value has occurred.
#[derive(Default)]
pub(super) struct Counts {
    keys: Numbering,
    counts: Vec<u64>,
    is_text: bool,
}

/// The counts of one chunk.
enum ChunkCounts {
    Hashed(Counts),
    /// The dictionary entries that are used, which need no hash table of their own, and the count of each.
    Entries(ArrayRef, Vec<u64>),
}

impl ChunkCounts {
    fn of(chunk: &RecordBatch, path: &Names) -> Result<Self> {
        let values = descend(chunk, path, &mut |_| {})?;
        if let Some(encoded) = only_dictionary(std::slice::from_ref(&values)) {
            // The last is for nulls, which have no code of their own.
            let mut counts = vec![0; encoded.values().len() + 1];
            entries_of_rows(encoded).iter().for_each(|&entry| counts[entry as usize] += 1);
            counts.pop();
            let is_used = BooleanArray::from(BooleanBuffer::collect_bool(counts.len(), |entry| counts[entry] > 0));
            counts.retain(|&count| count > 0);
            return Ok(Self::Entries(filter(encoded.values(), &is_used)?, counts));
        }
        // The error has an index among the items of lists, which is not a row number.
        let locate = |error: Error| {
            let fails =
                |&row: &usize| descend(&chunk.slice(row, 1), path, &mut |_| {}).and_then(|own| as_words(&own)).is_err();
            error.at_row((0..chunk.num_rows()).find(fails).unwrap_or(0) as u64)
        };
        let values = as_words(&values).map_err(|error| locate(error).in_column(path.join(".")))?;
        let mut keys = Numbering::default();
        let numbers = keys.number_rows(std::slice::from_ref(&values), values.len())?;
        let mut counts = vec![0; keys.len()];
        numbers.into_iter().for_each(|number| counts[number as usize] += 1);
        Ok(Self::Hashed(Counts { keys, counts, is_text: false }))
    }
}

impl Counts {
    /// The counts of each of `paths`, from one pass.
    pub fn of_columns(data: &Dataset, paths: &[Names]) -> Result<Vec<Self>> {
        let (table, wanted) = data.values_to_scan(paths)?;
        let fields = FieldIndex::new(wanted.fields());
        let start = |path: &Names| Self {
            is_text: fields.field_at(path).is_some_and(|field| innermost(field.data_type()).is_string()),
            ..Self::default()
        };
        let mut all: Vec<Self> = paths.iter().map(start).collect();
        let count = |_, chunk: &RecordBatch| {
            let of_path = |path: &Names| ChunkCounts::of(&chunk.project(&[fields.index_of(&path[0])])?, path);
            paths.iter().map(of_path).collect::<Result<Vec<_>>>()
        };
        scan_as(&*table, &wanted, true, &pieces(&*table, &wanted)?, count, |found| {
            all.iter_mut().zip(found).try_for_each(|(counts, more)| counts.add_chunk(more))
        })?;
        Ok(all)
    }

    fn add_chunk(&mut self, more: ChunkCounts) -> Result<()> {
        match more {
            ChunkCounts::Hashed(more) => self.add(more),
            ChunkCounts::Entries(entries, counts) => {
                self.keys.reserve(counts.len());
                let numbers = self.keys.number_rows(&[entries], counts.len())?;
                self.add_numbered(numbers, counts);
            }
        }
        Ok(())
    }

    fn add_numbered(&mut self, numbers: Vec<u32>, counts: Vec<u64>) {
        self.counts.resize(self.keys.len(), 0);
        numbers.into_iter().zip(counts).for_each(|(number, count)| self.counts[number as usize] += count);
    }

    pub fn add(&mut self, more: Self) {
        self.is_text |= more.is_text;
        if self.counts.is_empty() {
            *self = Self { is_text: self.is_text, ..more };
            return;
        }
        let numbers = self.keys.merge(&more.keys);
        self.add_numbered(numbers, more.counts);
    }

    /// The values that `vocabulary` keeps, sorted, with their counts.
    pub fn kept_by(&self, vocabulary: &Vocabulary) -> Vec<(Word, u64)> {
        let key = |number: u32| self.keys.key(number).unwrap_or_default();
        let count = |number: u32| self.counts[number as usize];
        // Most comparisons are decided by the first bytes, compared as integers.
        let start = |number: u32| {
            let key = key(number);
            let whole = if self.is_text {
                let mut bytes = [0; 16];
                bytes[..key.len().min(16)].copy_from_slice(&key[..key.len().min(16)]);
                u128::from_be_bytes(bytes)
            } else {
                integer_of_key(key).abs_diff(i128::MIN)
            };
            ((whole >> 64) as u64, whole as u64)
        };
        let is_kept = |&number: &u32| self.keys.key(number).is_some() && count(number) >= vocabulary.min_count;
        let mut kept: Vec<u32> = (0..self.keys.len() as u32).filter(is_kept).collect();
        if let Some(most) = vocabulary.max_size.filter(|&most| most < kept.len()) {
            kept.select_nth_unstable_by_key(most, |&number| (Reverse(count(number)), start(number), key(number)));
            kept.truncate(most);
        }
        let mut sorted: Vec<((u64, u64), u32)> = kept.into_iter().map(|number| (start(number), number)).collect();
        sorted.par_sort_unstable_by_key(|&((high, low), _)| u128::from(high) << 64 | u128::from(low));
        for tied in sorted.chunk_by_mut(|a, b| a.0 == b.0) {
            tied.sort_unstable_by_key(|&(_, number)| key(number));
        }
        let words = |some: &[((u64, u64), u32)]| {
            // Looked up first, so that their cache misses overlap.
            let found = Vec::from_iter(some.iter().map(|&(_, number)| (key(number), count(number))));
            found.into_iter().map(|(key, count)| (Word::of_key(key, self.is_text), count))
        };
        let mut counted = Vec::with_capacity(sorted.len());
        counted.extend(sorted.chunks(1024).flat_map(words));
        counted
    }
}
