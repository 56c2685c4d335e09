//! Turns the values of some columns into bytes that are equal just when the values are, and numbers those.

use arrow::compute::cast;
use arrow::datatypes::{Int64Type, UInt64Type};
use arrow::row::{RowConverter, SortField};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;
use hashbrown::HashTable;

use super::filter::canonical;
use crate::column::Names;
use crate::error::Result;

/// The bytes of an integer of any width: eight, least first, and a ninth past `i64::MAX`.
pub(super) fn with_integer_key<T>(value: i128, visit: impl FnOnce(&[u8]) -> T) -> T {
    visit(&value.to_le_bytes()[..if value > i64::MAX.into() { 9 } else { 8 }])
}

/// The reverse of [`with_integer_key`].
pub(super) fn integer_of_key(key: &[u8]) -> i128 {
    let word = Outline::of(key).first;
    if key.len() > 8 { word.into() } else { (word as i64).into() }
}

/// Hands `visit` the key of each of `rows` rows. That of one text or integer is its bytes, or none for a null.
#[inline]
pub(super) fn for_each_key(columns: &[ArrayRef], rows: usize, mut visit: impl FnMut(Option<&[u8]>)) -> Result<()> {
    let only = if let [only] = columns { Some((only, only.data_type())) } else { None };
    match only {
        Some((texts, DataType::Utf8)) => {
            texts.as_string::<i32>().iter().for_each(|text| visit(text.map(str::as_bytes)))
        }
        Some((texts, DataType::LargeUtf8)) => {
            texts.as_string::<i64>().iter().for_each(|text| visit(text.map(str::as_bytes)))
        }
        Some((numbers, DataType::UInt64)) => {
            numbers.as_primitive::<UInt64Type>().iter().for_each(|number| match number {
                Some(number) => with_integer_key(number.into(), |key| visit(Some(key))),
                None => visit(None),
            })
        }
        Some((numbers, kind))
            if kind.is_integer() || matches!(kind, DataType::Null | DataType::Date32 | DataType::Timestamp(..)) =>
        {
            let numbers = cast(numbers, &DataType::Int64)?;
            numbers.as_primitive::<Int64Type>().iter().for_each(|number| match number {
                Some(number) => visit(Some(&number.to_le_bytes())),
                None => visit(None),
            })
        }
        _ if columns.is_empty() => (0..rows).for_each(|_| visit(None)),
        _ => {
            let columns = columns.iter().map(canonical).collect::<Result<Vec<_>>>()?;
            let fields = columns.iter().map(|values| SortField::new(values.data_type().clone())).collect();
            RowConverter::new(fields)?.convert_columns(&columns)?.iter().for_each(|row| visit(Some(row.data())))
        }
    }
    Ok(())
}

/// A row's values, such as `store=3, item=soap`.
pub(super) fn describe_key(paths: &[Names], columns: &[ArrayRef], row: usize) -> String {
    let options = FormatOptions::new().with_null("null");
    let each = |(path, values): (&Names, &ArrayRef)| {
        let text = ArrayFormatter::try_new(values, &options).and_then(|values| values.value(row).try_to_string());
        format!("{}={}", path.join("."), text.unwrap_or_else(|_| "?".to_owned()))
    };
    paths.iter().zip(columns).map(each).collect::<Vec<_>>().join(", ")
}

/// Gives each key the number of other keys that came before it. It holds fewer than 2^32.
#[derive(Default)]
pub(super) struct Numbering {
    entries: HashTable<Entry>,
    hasher: ahash::RandomState,
    /// The keys end to end, and where each ends.
    bytes: Vec<u8>,
    ends: Vec<usize>,
    null: Option<u32>,
}

#[derive(Clone, Copy)]
struct Entry {
    outline: Outline,
    number: u32,
}

/// The two ends of a key, which are all of a short one, so that looking that up touches nothing else.
#[derive(Clone, Copy, PartialEq)]
#[repr(C, packed(4))]
struct Outline {
    first: u64,
    last: u64,
    len: u32,
}

const SHORT_KEY: usize = 16;

impl Outline {
    /// Loads that overlap take the place of a loop over the bytes.
    #[inline]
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

#[inline]
fn stored<'a>(bytes: &'a [u8], ends: &[usize], number: u32) -> &'a [u8] {
    &bytes[number.checked_sub(1).map_or(0, |before| ends[before as usize])..ends[number as usize]]
}

#[inline(always)]
fn hash(hasher: &ahash::RandomState, key: &[u8]) -> u64 {
    if key.len() > SHORT_KEY {
        return hasher.hash_one(key);
    }
    let Outline { first, last, .. } = Outline::of(key);
    hasher.hash_one(u128::from(first) << 64 | u128::from(last))
}

impl Numbering {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn key(&self, number: u32) -> Option<&[u8]> {
        (self.null != Some(number)).then(|| stored(&self.bytes, &self.ends, number))
    }

    pub fn keys(&self) -> impl Iterator<Item = Option<&[u8]>> {
        (0..self.len() as u32).map(|number| self.key(number))
    }

    #[inline(always)]
    pub fn find(&self, key: Option<&[u8]>) -> Option<u32> {
        let Some(key) = key else { return self.null };
        if key.len() > SHORT_KEY {
            return self.find_long(key);
        }
        let outline = Outline::of(key);
        self.entries.find(hash(&self.hasher, key), |entry| entry.outline == outline).map(|entry| entry.number)
    }

    #[inline(never)]
    fn find_long(&self, key: &[u8]) -> Option<u32> {
        let outline = Outline::of(key);
        let is_same = |entry: &Entry| entry.outline == outline && stored(&self.bytes, &self.ends, entry.number) == key;
        self.entries.find(hash(&self.hasher, key), is_same).map(|entry| entry.number)
    }

    #[inline(always)]
    pub fn number(&mut self, key: Option<&[u8]>) -> u32 {
        self.find(key).unwrap_or_else(|| self.add(key))
    }

    #[cold]
    fn add(&mut self, key: Option<&[u8]>) -> u32 {
        let number = self.len() as u32;
        self.bytes.extend(key.unwrap_or_default());
        self.ends.push(self.bytes.len());
        let Some(key) = key else { return *self.null.insert(number) };
        let Self { entries, hasher, bytes, ends, .. } = self;
        let entry = Entry { outline: Outline::of(key), number };
        entries.insert_unique(hash(hasher, key), entry, |entry| hash(hasher, stored(bytes, ends, entry.number)));
        number
    }

    /// The number of each row's key.
    pub fn number_rows(&mut self, columns: &[ArrayRef], rows: usize) -> Result<Vec<u32>> {
        let mut numbers = Vec::with_capacity(rows);
        for_each_key(columns, rows, |key| numbers.push(self.number(key)))?;
        Ok(numbers)
    }

    /// The number here of each key of `other`, in its order.
    pub fn merge(&mut self, other: &Self) -> Vec<u32> {
        other.keys().map(|key| self.number(key)).collect()
    }
}
