//! Numbers keys in the order in which they first come.
//!
//! Groups, vocabularies and joins spend most of their time here, waiting for memory. So the table is the project's own,
//! and looks up a block of keys at a time, whose cache misses then overlap.

use arrow_array::ArrayRef;

use super::keys::{BLOCK, KeyBytes, for_each_block};
use crate::error::Result;
use crate::memory::prefetch;

const SHORT_KEY: usize = 16;
const FIRST_SLOTS: usize = 16;

/// Gives each key the number of other keys that came before it. It holds fewer than 2^32 - 1.
pub(super) struct Numbering {
    /// A power of two of them, at most half taken. A key lies at its hash, or in the next that was free.
    slots: Vec<HashSlot>,
    hasher: ahash::RandomState,
    key_ends: Vec<KeyEnds>,
    /// The keys end to end, and where each ends.
    bytes: Vec<u8>,
    ends: Vec<usize>,
    null: Option<u32>,
}

#[derive(Clone, Copy)]
struct HashSlot {
    hash: u32,
    number: u32,
}

const NONE: u32 = u32::MAX;
const FREE: HashSlot = HashSlot { hash: 0, number: NONE };

/// The two ends of a key, which are all of a short one, so that comparing that touches nothing else.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(C, packed(4))]
struct KeyEnds {
    first: u64,
    last: u64,
    len: u32,
}

impl KeyEnds {
    /// Loads that overlap take the place of a loop over the bytes.
    #[inline(always)]
    fn of(key: &[u8]) -> Self {
        let (first, last) = if let (Some(first), Some(last)) = (key.first_chunk(), key.last_chunk()) {
            (u64::from_le_bytes(*first), u64::from_le_bytes(*last))
        } else if let (Some(first), Some(last)) = (key.first_chunk(), key.last_chunk()) {
            (u32::from_le_bytes(*first).into(), u32::from_le_bytes(*last).into())
        } else if let (Some(&first), Some(&last)) = (key.first(), key.last()) {
            (u16::from_le_bytes([first, key[key.len() / 2]]).into(), last.into())
        } else {
            (0, 0)
        };
        Self { first, last, len: key.len() as u32 }
    }
}

impl Default for Numbering {
    fn default() -> Self {
        Self {
            slots: vec![FREE; FIRST_SLOTS],
            hasher: ahash::RandomState::new(),
            key_ends: Vec::new(),
            bytes: Vec::new(),
            ends: Vec::new(),
            null: None,
        }
    }
}

impl Numbering {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn keys(&self) -> impl Iterator<Item = KeyBytes<'_>> {
        (0..self.len() as u32).map(|number| (self.null != Some(number)).then(|| self.stored(number)))
    }

    pub fn find(&self, key: KeyBytes) -> Option<u32> {
        let Some(key) = key else { return self.null };
        let hash = self.hash(key);
        let mut run = self.run_from(hash).filter(|slot| slot.hash == hash);
        run.find(|slot| self.holds(slot.number, key)).map(|slot| slot.number)
    }

    /// Shows `visit` the key of each row, with its number if it has one.
    #[inline]
    pub fn find_rows(
        &self,
        columns: &[ArrayRef],
        rows: usize,
        mut visit: impl FnMut(KeyBytes, Option<u32>),
    ) -> Result<()> {
        for_each_block(columns, rows, &mut |keys| {
            for (&key, number) in keys.iter().zip(self.find_block(keys)) {
                visit(key, (number != NONE).then_some(number));
            }
        })
    }

    /// The number of each row's key.
    pub fn number_rows(&mut self, columns: &[ArrayRef], rows: usize) -> Result<Vec<u32>> {
        let mut numbers = Vec::with_capacity(rows);
        for_each_block(columns, rows, &mut |keys| self.number_block(keys, &mut numbers))?;
        Ok(numbers)
    }

    /// The number of each of `keys`.
    pub fn number_all(&mut self, keys: &[KeyBytes]) -> Vec<u32> {
        let mut numbers = Vec::with_capacity(keys.len());
        keys.chunks(BLOCK).for_each(|keys| self.number_block(keys, &mut numbers));
        numbers
    }

    /// The number here of each key of `other`, in its order.
    pub fn merge(&mut self, other: &Self) -> Vec<u32> {
        self.number_all(&Vec::from_iter(other.keys()))
    }

    fn number_block(&mut self, keys: &[KeyBytes], numbers: &mut Vec<u32>) {
        let found = self.find_block(keys);
        let number = |(&key, found)| if found == NONE { self.number(key) } else { found };
        numbers.extend(keys.iter().zip(found).map(number));
    }

    /// The number of each of at most [`BLOCK`] keys, or [`NONE`].
    fn find_block(&self, keys: &[KeyBytes]) -> [u32; BLOCK] {
        let (mut hashes, mut numbers) = ([0; BLOCK], [NONE; BLOCK]);
        for (hash, key) in hashes.iter_mut().zip(keys) {
            *hash = self.hash(key.unwrap_or_default());
            prefetch(&self.slots[self.home(*hash)]);
        }
        for (number, &hash) in numbers.iter_mut().zip(&hashes[..keys.len()]) {
            *number = self.run_from(hash).find(|slot| slot.hash == hash).map_or(NONE, |slot| slot.number);
            prefetch(self.key_ends.as_ptr().wrapping_add(*number as usize));
        }
        for (number, &key) in numbers.iter_mut().zip(keys) {
            if !key.is_some_and(|key| *number == NONE || self.holds(*number, key)) {
                *number = self.find(key).unwrap_or(NONE);
            }
        }
        numbers
    }

    pub fn number(&mut self, key: KeyBytes) -> u32 {
        if let Some(number) = self.find(key) {
            return number;
        }
        let number = self.len() as u32;
        self.bytes.extend(key.unwrap_or_default());
        self.ends.push(self.bytes.len());
        self.key_ends.push(KeyEnds::of(key.unwrap_or_default()));
        let Some(key) = key else { return *self.null.insert(number) };
        if 2 * self.len() > self.slots.len() {
            let larger = vec![FREE; 4 * self.slots.len()];
            for slot in std::mem::replace(&mut self.slots, larger) {
                if slot.number != NONE {
                    self.put(slot);
                }
            }
        }
        self.put(HashSlot { hash: self.hash(key), number });
        number
    }

    fn put(&mut self, slot: HashSlot) {
        let at = (self.home(slot.hash) + self.run_from(slot.hash).count()) & (self.slots.len() - 1);
        self.slots[at] = slot;
    }

    #[inline(always)]
    fn home(&self, hash: u32) -> usize {
        hash as usize & (self.slots.len() - 1)
    }

    /// The taken slots from the home of `hash` up to the first free one.
    #[inline(always)]
    fn run_from(&self, hash: u32) -> impl Iterator<Item = HashSlot> {
        let slots = (self.home(hash)..).map(|at| self.slots[at & (self.slots.len() - 1)]);
        slots.take_while(|slot| slot.number != NONE)
    }

    #[inline(always)]
    fn hash(&self, key: &[u8]) -> u32 {
        if key.len() > SHORT_KEY {
            return self.hasher.hash_one(key) as u32;
        }
        let KeyEnds { first, last, .. } = KeyEnds::of(key);
        self.hasher.hash_one(u128::from(first) << 64 | u128::from(last)) as u32
    }

    #[inline(always)]
    fn holds(&self, number: u32, key: &[u8]) -> bool {
        self.key_ends[number as usize] == KeyEnds::of(key) && (key.len() <= SHORT_KEY || self.stored(number) == key)
    }

    fn stored(&self, number: u32) -> &[u8] {
        let start = number.checked_sub(1).map_or(0, |before| self.ends[before as usize]);
        &self.bytes[start..self.ends[number as usize]]
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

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
        let (expected, mut numbering) = (Vec::from_iter(keys.iter().map(number)), Numbering::default());
        assert_eq!(numbering.number_all(&keys), expected);
        assert_eq!(numbering.number_all(&keys), expected);
        assert_eq!(numbering.find(Some(&[9])), None);
    }
}
