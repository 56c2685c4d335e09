//! The values of an `IN` list, and membership tests against them.

use std::hash::Hash;

use ahash::AHashSet;
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::compute::concat;
use arrow::datatypes::ArrowNativeType;
use arrow::row::{OwnedRow, RowConverter, SortField};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, new_empty_array};
use arrow_schema::DataType;

use super::compare::canonical;
use crate::dataset::fixed_width::bytes_of;
use crate::error::Result;

/// The prefilter has this many bits for each member, so that few other values pass it.
const BITS_PER_MEMBER: usize = 128;

pub(super) struct Members {
    converter: RowConverter,
    sorted: Vec<OwnedRow>,
    numbers: Set<u64>,
    texts: Set<Box<[u8]>>,
}

impl Members {
    pub fn new(data_type: &DataType, values: &[ArrayRef]) -> Result<Self> {
        let none = new_empty_array(data_type);
        let values = canonical(&concat(&values.iter().chain([&none]).map(AsRef::as_ref).collect::<Vec<_>>())?)?;
        let converter = RowConverter::new(vec![SortField::new(values.data_type().clone())])?;
        let rows = converter.convert_columns(std::slice::from_ref(&values))?;
        let mut sorted: Vec<_> = rows.iter().map(|row| row.owned()).collect();
        sorted.sort_unstable();

        let mut numbers = Set::new(values.len());
        test_numbers(&values, |bits| numbers.insert(bits, bits));
        let mut texts = Set::new(values.len());
        test_texts(&values, |text| texts.insert(cheap_hash(text), text.into()));
        Ok(Self { converter, sorted, numbers, texts })
    }

    /// The result of a binary search of the sorted members for each of `values`.
    pub fn search(&self, values: &ArrayRef) -> Result<Vec<Result<usize, usize>>> {
        let rows = self.converter.convert_columns(&[canonical(values)?])?;
        Ok(rows.iter().map(|row| self.sorted.binary_search_by(|member| member.row().cmp(&row))).collect())
    }

    /// Whether each of `values` is a member.
    pub fn contains(&self, values: &ArrayRef) -> Result<BooleanArray> {
        let is_number = |bits| self.numbers.may_contain(bits) && self.numbers.all.contains(&bits);
        let is_text = |text: &[u8]| self.texts.may_contain(cheap_hash(text)) && self.texts.all.contains(text);
        let found = match test_numbers(&canonical(values)?, is_number).or_else(|| test_texts(values, is_text)) {
            Some(found) => found,
            None => self.search(values)?.iter().map(Result::is_ok).collect(),
        };
        Ok(BooleanArray::new(found, values.nulls().cloned()))
    }
}

/// A hash set behind a bitmap prefilter, which rejects most non-members with one load.
struct Set<T> {
    all: AHashSet<T>,
    prefilter: Vec<u64>,
    shift: u32,
}

impl<T: Hash + Eq> Set<T> {
    fn new(members: usize) -> Self {
        let bits = (BITS_PER_MEMBER * members.clamp(32, 1 << 16)).next_power_of_two();
        Self { all: AHashSet::new(), prefilter: vec![0; bits / 64], shift: 64 - bits.ilog2() }
    }

    #[inline(always)]
    fn bit_of(&self, cheap_hash: u64) -> usize {
        (cheap_hash.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> self.shift) as usize
    }

    fn insert(&mut self, cheap_hash: u64, value: T) -> bool {
        let bit = self.bit_of(cheap_hash);
        self.prefilter[bit / 64] |= 1 << (bit % 64);
        self.all.insert(value)
    }

    #[inline(always)]
    fn may_contain(&self, cheap_hash: u64) -> bool {
        let bit = self.bit_of(cheap_hash);
        self.prefilter[bit / 64] >> (bit % 64) & 1 == 1
    }
}

/// A cheap hash of a string, from its length and its first and last bytes.
#[inline(always)]
fn cheap_hash(text: &[u8]) -> u64 {
    match text.first_chunk().zip(text.last_chunk()) {
        Some((&first, &last)) => {
            u64::from_le_bytes(first).rotate_left(29) ^ u64::from_be_bytes(last) ^ text.len() as u64
        }
        None => text.iter().fold(1, |all, &byte| all << 8 | u64::from(byte)),
    }
}

/// Tests the bits of each value, for numbers or times of up to 8 bytes.
#[inline(always)]
fn test_numbers(values: &ArrayRef, test: impl FnMut(u64) -> bool) -> Option<BooleanBuffer> {
    #[inline(always)]
    fn each<T: ArrowNativeType + Into<u64>>(values: &ArrayRef, mut test: impl FnMut(u64) -> bool) -> BooleanBuffer {
        let bits: &[T] = &ScalarBuffer::from(bytes_of(values, size_of::<T>()));
        BooleanBuffer::collect_bool(bits.len(), |row| test(bits[row].into()))
    }
    match values.data_type().primitive_width()? {
        _ if matches!(values.data_type(), DataType::Interval(_)) => None,
        1 => Some(each::<u8>(values, test)),
        2 => Some(each::<u16>(values, test)),
        4 => Some(each::<u32>(values, test)),
        8 => Some(each::<u64>(values, test)),
        _ => None,
    }
}

/// Tests each value, for text or bytes.
#[inline(always)]
fn test_texts(values: &ArrayRef, mut test: impl FnMut(&[u8]) -> bool) -> Option<BooleanBuffer> {
    let tested = match values.data_type() {
        DataType::Utf8 => BooleanArray::from_unary(values.as_string::<i32>(), |text| test(text.as_bytes())),
        DataType::LargeUtf8 => BooleanArray::from_unary(values.as_string::<i64>(), |text| test(text.as_bytes())),
        DataType::Binary => BooleanArray::from_unary(values.as_binary::<i32>(), test),
        DataType::LargeBinary => BooleanArray::from_unary(values.as_binary::<i64>(), test),
        _ => return None,
    };
    Some(tested.into_parts().0)
}
