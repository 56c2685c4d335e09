//! Numbers keys in order of first appearance, as pandas' `factorize` does.
//!
//! Groups, vocabularies and joins spend most of their time here, waiting for memory. So this is a custom hash table,
//! which looks up a block of keys at a time so that their cache misses overlap. Integers in a narrow range are not
//! hashed at all, and dictionary-encoded text is hashed once per entry.

use std::sync::OnceLock;

use arrow::buffer::ScalarBuffer;
use arrow::compute::take;
use arrow::datatypes::UInt32Type;
use arrow_array::{Array, ArrayRef, DictionaryArray, UInt32Array};

use super::keys::{BLOCK, Integers, KeyBytes, for_each_block, only_dictionary};
use crate::error::Result;
use crate::memory::{get_or_make, prefetch};

/// The number reported for a key that is absent.
pub(super) const NONE: u32 = u32::MAX;

const FIRST_SLOTS: usize = 16;
/// Up to this many slots the table stays sparse and grows quickly, since it takes little memory.
const FEW_SLOTS: usize = 1 << 18;

/// Assigns each distinct key the next number, from 0. It can contain fewer than 2^32 - 1 keys.
pub(super) struct Numbering {
    /// Linear probing. The number of slots is a power of two, and at most half are in use.
    slots: Vec<HashSlot>,
    hasher: ahash::RandomState,
    seeds: [u64; 2],
    entries: Vec<Entry>,
    /// The keys that are too long for an entry, concatenated.
    long_keys: Vec<u8>,
    /// Built by the first lookup of integers.
    direct: OnceLock<Option<DirectTable>>,
}

#[derive(Clone, Copy)]
struct HashSlot {
    hash: u32,
    number: u32,
}

const FREE: HashSlot = HashSlot { hash: 0, number: NONE };

/// A short key, padded with zeros, with its length in the last byte. A long key's entry points into `long_keys`.
#[derive(Clone, Copy, PartialEq)]
#[repr(align(16))]
struct Entry([u8; 16]);

impl Entry {
    const MAX_BYTES: usize = 15;
    const LONG: u8 = 0xfe;
    const NULL: u8 = 0xff;

    #[inline(always)]
    fn new(low: u64, high: u64, tag: u8) -> Self {
        Self((u128::from(low) | u128::from(high | u64::from(tag) << 56) << 64).to_le_bytes())
    }

    /// Uses overlapping loads instead of a loop over the bytes.
    #[inline(always)]
    fn of(key: KeyBytes) -> Self {
        let Some(key) = key else { return Self::new(0, 0, Self::NULL) };
        let len = key.len();
        if len > Self::MAX_BYTES {
            Self::new(0, 0, Self::LONG)
        } else if let (Some(first), Some(last)) = (key.first_chunk(), key.last_chunk()) {
            Self::new(u64::from_le_bytes(*first), u64::from_le_bytes(*last) >> 8 >> (8 * (15 - len)), len as u8)
        } else if let (Some(first), Some(last)) = (key.first_chunk(), key.last_chunk()) {
            let last = u64::from(u32::from_le_bytes(*last)) << (8 * (len - 4));
            Self::new(u64::from(u32::from_le_bytes(*first)) | last, 0, len as u8)
        } else {
            Self::new(key.iter().rev().fold(0, |low, &byte| low << 8 | u64::from(byte)), 0, len as u8)
        }
    }

    #[inline(always)]
    fn tag(&self) -> u8 {
        self.0[15]
    }

    #[inline(always)]
    fn halves(self) -> [u64; 2] {
        let whole = u128::from_le_bytes(self.0);
        [whole as u64, (whole >> 64) as u64]
    }
}

/// The number of each integer from `first` on.
struct DirectTable {
    first: i64,
    numbers: Vec<u32>,
}

impl DirectTable {
    /// None if it would have more than `most` entries.
    fn covering(values: impl Iterator<Item = i64>, most: usize) -> Option<Self> {
        let (first, last) = values.fold((i64::MAX, i64::MIN), |(least, most), own| (least.min(own), most.max(own)));
        let width = last.abs_diff(first);
        (first <= last && width < most as u64).then(|| Self { first, numbers: vec![NONE; width as usize + 1] })
    }

    #[inline(always)]
    fn position(&self, value: i64) -> usize {
        value.wrapping_sub(self.first) as usize
    }

    fn find<T: Copy + Into<i64>>(&self, values: &[T]) -> Vec<u32> {
        values.iter().map(|&value| self.numbers.get(self.position(value.into())).copied().unwrap_or(NONE)).collect()
    }
}

#[inline(always)]
fn folded_product(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    product as u64 ^ (product >> 64) as u64
}

impl Default for Numbering {
    fn default() -> Self {
        Self::with_capacity(0)
    }
}

impl Numbering {
    pub fn with_capacity(keys: usize) -> Self {
        let hasher = ahash::RandomState::new();
        Self {
            slots: vec![FREE; (2 * keys).next_power_of_two().max(FIRST_SLOTS)],
            seeds: [0, 1].map(|half| hasher.hash_one(half)),
            hasher,
            entries: Vec::with_capacity(keys),
            long_keys: Vec::new(),
            direct: OnceLock::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    #[inline]
    pub fn key(&self, number: u32) -> KeyBytes<'_> {
        let entry = &self.entries[number as usize];
        match entry.tag() {
            Entry::NULL => None,
            Entry::LONG => {
                let [start, len] = entry.halves();
                Some(&self.long_keys[start as usize..][..(len << 8 >> 8) as usize])
            }
            len => Some(&entry.0[..len.into()]),
        }
    }

    pub fn find(&self, key: KeyBytes) -> Option<u32> {
        let entry = Entry::of(key);
        self.search(key, entry, self.hash(key, entry)).ok()
    }

    /// The number of each row's key, or [`NONE`].
    pub fn find_rows(&self, columns: &[ArrayRef], rows: usize) -> Result<Vec<u32>> {
        if let Some(encoded) = only_dictionary(columns).filter(|encoded| encoded.values().len() < 2 * rows) {
            let mut of_entries = self.find_rows(std::slice::from_ref(encoded.values()), encoded.values().len())?;
            of_entries.push(self.find(None).unwrap_or(NONE));
            return Ok(entries_of_rows(encoded).iter().map(|&entry| of_entries[entry as usize]).collect());
        }
        if let Some(integers) = Integers::of(columns)?
            && let Some(direct) = get_or_make(&self.direct, || self.direct_table())
        {
            return Ok(match integers {
                Integers::Narrow(values) => direct.find(&values),
                Integers::Wide(values) => direct.find(&values),
            });
        }
        let mut numbers = Vec::with_capacity(rows);
        for_each_block(columns, rows, &mut |keys| {
            let block = self.look_up(keys);
            numbers.extend(keys.iter().enumerate().map(|(at, &key)| match self.confirm(&block, at, key) {
                Ok(number) => number,
                Err(_) => NONE,
            }));
        })?;
        Ok(numbers)
    }

    fn direct_table(&self) -> Option<DirectTable> {
        let numbered = self.entries.iter().zip(0..).filter(|(entry, _)| usize::from(entry.tag()) == size_of::<i64>());
        let integers = numbered.map(|(entry, number)| (entry.halves()[0] as i64, number));
        let mut table = DirectTable::covering(integers.clone().map(|(value, _)| value), 4 * self.len() + 4096)?;
        for (value, number) in integers {
            let position = table.position(value);
            table.numbers[position] = number;
        }
        Some(table)
    }

    /// The number of each row's key.
    pub fn number_rows(&mut self, columns: &[ArrayRef], rows: usize) -> Result<Vec<u32>> {
        if let Some(encoded) = only_dictionary(columns) {
            return self.number_entries(encoded);
        }
        let direct = match Integers::of(columns)? {
            Some(Integers::Narrow(values)) => self.number_close_integers(&values),
            Some(Integers::Wide(values)) => self.number_close_integers(&values),
            None => None,
        };
        if let Some(numbers) = direct {
            return Ok(numbers);
        }
        let mut numbers = Vec::with_capacity(rows);
        for_each_block(columns, rows, &mut |keys| self.number_block(keys, &mut numbers))?;
        Ok(numbers)
    }

    /// Numbers the dictionary entries that are used, in order of first appearance in the rows.
    fn number_entries(&mut self, encoded: &DictionaryArray<UInt32Type>) -> Result<Vec<u32>> {
        let null = encoded.values().len();
        let entries = entries_of_rows(encoded);
        let mut is_new = vec![true; null + 1];
        // One extra element, so that each row can write here without a branch.
        let mut used = vec![0; entries.len().min(null + 1) + 1];
        let mut count = 0;
        for &entry in entries.iter() {
            used[count] = entry;
            count += usize::from(std::mem::take(&mut is_new[entry as usize]));
        }
        used.truncate(count);
        let positions = UInt32Array::from_iter(used.iter().map(|&entry| (entry as usize != null).then_some(entry)));
        self.reserve(count);
        let numbers = self.number_rows(&[take(encoded.values(), &positions, None)?], count)?;
        let mut of_entries = vec![NONE; null + 1];
        used.into_iter().zip(numbers).for_each(|(entry, number)| of_entries[entry as usize] = number);
        Ok(entries.iter().map(|&entry| of_entries[entry as usize]).collect())
    }

    /// Hashes each distinct value once, if most values are repeats.
    fn number_close_integers<T: Copy + Into<i64>>(&mut self, values: &[T]) -> Option<Vec<u32>> {
        let mut table = DirectTable::covering(values.iter().map(|&value| value.into()), values.len() / 4)?;
        let number = |&value: &T| {
            let position = table.position(value.into());
            if table.numbers[position] == NONE {
                table.numbers[position] = self.number(Some(&value.into().to_le_bytes()));
            }
            table.numbers[position]
        };
        Some(values.iter().map(number).collect())
    }

    /// Adds the keys of `other`, and returns the number that each has here.
    pub fn merge(&mut self, other: &Self) -> Vec<u32> {
        self.reserve(other.len());
        let mut numbers = Vec::with_capacity(other.len());
        let mut block = Vec::with_capacity(BLOCK);
        for first in (0..other.len()).step_by(BLOCK) {
            block.clear();
            block.extend((first..other.len().min(first + BLOCK)).map(|number| other.key(number as u32)));
            self.number_block(&block, &mut numbers);
        }
        numbers
    }

    /// Appends the number of each of at most [`BLOCK`] keys.
    pub fn number_block(&mut self, keys: &[KeyBytes], numbers: &mut Vec<u32>) {
        self.make_room(keys.len());
        let block = self.look_up(keys);
        numbers.extend(keys.iter().enumerate().map(|(at, &key)| match self.confirm(&block, at, key) {
            Ok(number) => number,
            Err(free) => self.insert(key, block.hashes[at], free),
        }));
    }

    pub fn number(&mut self, key: KeyBytes) -> u32 {
        self.make_room(1);
        let entry = Entry::of(key);
        let hash = self.hash(key, entry);
        self.search(key, entry, hash).unwrap_or_else(|free| self.insert(key, hash, free))
    }

    /// Hashes at most [`BLOCK`] keys, and prefetches the memory that each lookup will need.
    #[inline(always)]
    fn look_up(&self, keys: &[KeyBytes]) -> Lookups {
        let mut block = Lookups { entries: [Entry([0; 16]); BLOCK], hashes: [0; BLOCK], likely: [NONE; BLOCK] };
        for ((entry, hash), &key) in block.entries.iter_mut().zip(&mut block.hashes).zip(keys) {
            *entry = Entry::of(key);
            *hash = self.hash(key, *entry);
            prefetch(self.slots.as_ptr().wrapping_add(self.wrapped(*hash as usize)));
        }
        for (likely, &hash) in block.likely.iter_mut().zip(&block.hashes).take(keys.len()) {
            // Nearly every key is in one of its first two slots, and choosing between those takes no branch.
            let [first, second] = [0, 1].map(|step| self.slots[self.wrapped(hash as usize + step)]);
            let second = std::hint::select_unpredictable(second.hash == hash, second.number, NONE);
            *likely = std::hint::select_unpredictable(first.hash == hash, first.number, second);
            prefetch(self.entries.as_ptr().wrapping_add(*likely as usize));
        }
        block
    }

    /// As [`Self::search`], for a key of a block.
    #[inline(always)]
    fn confirm(&self, block: &Lookups, at: usize, key: KeyBytes) -> Result<u32, usize> {
        match self.entries.get(block.likely[at] as usize) {
            Some(&known) if known == block.entries[at] => Ok(block.likely[at]),
            _ => self.search(key, block.entries[at], block.hashes[at]),
        }
    }

    /// The number of a key, or else the free slot that it belongs in.
    #[inline]
    fn search(&self, key: KeyBytes, entry: Entry, hash: u32) -> Result<u32, usize> {
        let holds = |number: u32| match entry.tag() {
            Entry::LONG => self.key(number) == key,
            _ => self.entries[number as usize] == entry,
        };
        let mut at = self.wrapped(hash as usize);
        loop {
            match self.slots[at] {
                HashSlot { number: NONE, .. } => return Err(at),
                slot if slot.hash == hash && holds(slot.number) => return Ok(slot.number),
                _ => at = self.wrapped(at + 1),
            }
        }
    }

    #[inline]
    fn insert(&mut self, key: KeyBytes, hash: u32, free: usize) -> u32 {
        let number = self.len() as u32;
        self.entries.push(match key {
            Some(long) if long.len() > Entry::MAX_BYTES => {
                self.long_keys.extend(long);
                Entry::new((self.long_keys.len() - long.len()) as u64, long.len() as u64, Entry::LONG)
            }
            short => Entry::of(short),
        });
        self.slots[free] = HashSlot { hash, number };
        number
    }

    /// Grows the table if `more` keys would not fit.
    #[inline]
    fn make_room(&mut self, more: usize) {
        self.direct.take();
        let sparseness = if self.slots.len() < FEW_SLOTS { 4 } else { 2 };
        if sparseness * self.len() + 2 * more <= self.slots.len() {
            return;
        }
        self.grow_to((sparseness * self.slots.len()).max((2 * (self.len() + more)).next_power_of_two()));
    }

    /// Grows once to fit `keys` keys in total, instead of growing several times.
    pub fn reserve(&mut self, keys: usize) {
        let slots = |sparseness: usize| (sparseness * keys + 2 * BLOCK).next_power_of_two();
        let slots = slots(4).min(slots(2).max(FEW_SLOTS));
        if slots > self.slots.len() {
            self.grow_to(slots);
        }
        self.entries.reserve(keys.saturating_sub(self.len()));
    }

    fn grow_to(&mut self, slots: usize) {
        let larger = vec![FREE; slots];
        for slot in std::mem::replace(&mut self.slots, larger).into_iter().filter(|slot| slot.number != NONE) {
            let mut at = self.wrapped(slot.hash as usize);
            while self.slots[at].number != NONE {
                at = self.wrapped(at + 1);
            }
            self.slots[at] = slot;
        }
    }

    #[inline(always)]
    fn wrapped(&self, slot: usize) -> usize {
        slot & (self.slots.len() - 1)
    }

    #[inline(always)]
    fn hash(&self, key: KeyBytes, entry: Entry) -> u32 {
        if entry.tag() == Entry::LONG {
            return self.hasher.hash_one(key) as u32;
        }
        let [low, high] = entry.halves();
        folded_product(folded_product(low ^ self.seeds[0], high ^ self.seeds[1]), 0x9e37_79b9_7f4a_7c15) as u32
    }
}

/// The dictionary entry of each row. A null maps to one past the last entry.
pub(super) fn entries_of_rows(encoded: &DictionaryArray<UInt32Type>) -> ScalarBuffer<u32> {
    match encoded.keys() {
        keys if keys.null_count() == 0 => keys.values().clone(),
        keys => keys.iter().map(|key| key.unwrap_or(encoded.values().len() as u32)).collect(),
    }
}

/// The hashes and likely matches of a block of keys, before they are compared.
struct Lookups {
    entries: [Entry; BLOCK],
    hashes: [u32; BLOCK],
    /// The number of a key with the same hash, or [`NONE`].
    likely: [u32; BLOCK],
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::sync::Arc;

    use arrow_array::Int64Array;

    use super::*;
    use crate::random::Random;

    /// Keys of few letters, many of which share their ends or differ only in length.
    #[test]
    fn numbers_as_a_map_does() {
        let mut random = Random::keyed(&[0]);
        let mut word = || Vec::from_iter((0..random.below(24)).map(|_| u8::from(random.below(5) == 0)));
        let words: Vec<Vec<u8>> = (0..20_000).map(|_| word()).collect();
        let keys: Vec<KeyBytes> = words.iter().map(|word| (word.len() != 5).then_some(&word[..])).collect();
        let mut known = HashMap::new();
        let number = |key| {
            let next = known.len() as u32;
            *known.entry(key).or_insert(next)
        };
        let expected = Vec::from_iter(keys.iter().map(number));
        let mut numbering = Numbering::default();
        for _ in 0..2 {
            let mut numbers = Vec::new();
            keys.chunks(BLOCK).for_each(|keys| numbering.number_block(keys, &mut numbers));
            assert_eq!(numbers, expected);
        }
        assert!(keys.iter().zip(expected).all(|(&key, number)| numbering.key(number) == key));
        assert_eq!(numbering.find(Some(&[9])), None);
    }

    #[test]
    fn close_integers_get_the_numbers_that_hashing_gives() {
        for base in [-50, i64::MIN, i64::MAX - 100] {
            let values = Vec::from_iter((0..1000).map(|row| base + row * row % 97));
            let mut direct = Numbering::default();
            let mut hashed = Numbering::default();
            let expected = Vec::from_iter(values.iter().map(|value| hashed.number(Some(&value.to_le_bytes()))));
            let column = |values: Vec<i64>| [Arc::new(Int64Array::from(values)) as ArrayRef];
            assert_eq!(direct.number_rows(&column(values), 1000).unwrap(), expected);
            let sought = Vec::from_iter((-5..105).map(|step| base.wrapping_add(step)).chain([i64::MIN, i64::MAX]));
            let expected =
                Vec::from_iter(sought.iter().map(|own| hashed.find(Some(&own.to_le_bytes())).unwrap_or(NONE)));
            assert_eq!(direct.find_rows(&column(sought), expected.len()).unwrap(), expected);
        }
    }
}
