//! Encodes the values of key columns as bytes that are equal exactly when the values are.

use arrow::buffer::ScalarBuffer;
use arrow::compute::cast;
use arrow::datatypes::{Int32Type, Int64Type, UInt32Type, UInt64Type};
use arrow::row::{RowConverter, SortField};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, DictionaryArray};
use arrow_schema::DataType;

use super::expression::canonical;
use crate::column::Names;
use crate::error::Result;

/// The key of one string or integer is its bytes, or None for a null.
pub(super) type KeyBytes<'a> = Option<&'a [u8]>;

/// The maximum number of keys in a block.
pub(super) const BLOCK: usize = 128;

/// The key of an integer of any width: eight little-endian bytes, plus a ninth above `i64::MAX`.
pub(super) fn with_integer_key<T>(value: i128, visit: impl FnOnce(&[u8]) -> T) -> T {
    visit(&value.to_le_bytes()[..if value > i64::MAX.into() { 9 } else { 8 }])
}

/// The inverse of [`with_integer_key`].
pub(super) fn integer_of_key(key: &[u8]) -> i128 {
    let word = key.first_chunk().map_or(0, |&bytes| u64::from_le_bytes(bytes));
    if key.len() > 8 { word.into() } else { (word as i64).into() }
}

/// The values of a key that is one column of integers or times, with no null.
pub(super) enum Integers {
    Narrow(ScalarBuffer<i32>),
    Wide(ScalarBuffer<i64>),
}

impl Integers {
    pub fn of(columns: &[ArrayRef]) -> Result<Option<Self>> {
        use DataType::{Date32, Int8, Int16, Int32, Int64, Timestamp, UInt8, UInt16, UInt32};
        let [only] = columns else { return Ok(None) };
        Ok(match only.data_type() {
            _ if only.null_count() > 0 => None,
            Int8 | Int16 | Int32 | UInt8 | UInt16 | Date32 => {
                Some(Self::Narrow(cast(only, &Int32)?.as_primitive::<Int32Type>().values().clone()))
            }
            Int64 | UInt32 | Timestamp(..) => {
                Some(Self::Wide(cast(only, &Int64)?.as_primitive::<Int64Type>().values().clone()))
            }
            _ => None,
        })
    }
}

/// The only column of a key, if it is dictionary-encoded text from [`crate::source::Table::read_encoded`].
pub(super) fn only_dictionary(columns: &[ArrayRef]) -> Option<&DictionaryArray<UInt32Type>> {
    if let [only] = columns { only.as_dictionary_opt() } else { None }
}

/// Whether the values are text, plain or dictionary-encoded.
pub(super) fn is_text(values: &ArrayRef) -> bool {
    values.as_any_dictionary_opt().map_or(values, |encoded| encoded.values()).data_type().is_string()
}

/// Calls `visit` with the keys of `rows` rows, one block at a time.
pub(super) fn for_each_block(columns: &[ArrayRef], rows: usize, visit: &mut dyn FnMut(&[KeyBytes])) -> Result<()> {
    let only = if let [only] = columns { Some((only, only.data_type())) } else { None };
    match only {
        Some((texts, DataType::Utf8)) if texts.null_count() == 0 => {
            let texts = texts.as_string::<i32>();
            let bytes = texts.value_data();
            in_blocks(texts.offsets().windows(2).map(|ends| Some(&bytes[ends[0] as usize..ends[1] as usize])), visit)
        }
        Some((texts, DataType::Utf8)) => {
            in_blocks(texts.as_string::<i32>().iter().map(|text| text.map(str::as_bytes)), visit)
        }
        Some((texts, DataType::LargeUtf8)) => {
            in_blocks(texts.as_string::<i64>().iter().map(|text| text.map(str::as_bytes)), visit)
        }
        Some((encoded, DataType::Dictionary(_, entries))) => {
            return for_each_block(&[cast(encoded, entries)?], rows, visit);
        }
        Some((numbers, DataType::UInt64)) => {
            let numbers = numbers.as_primitive::<UInt64Type>();
            let wide = Vec::from_iter(numbers.values().iter().map(|&number| i128::from(number).to_le_bytes()));
            let keys = numbers.iter().zip(&wide);
            in_blocks(keys.map(|(number, bytes)| Some(&bytes[..with_integer_key(number?.into(), <[u8]>::len)])), visit)
        }
        Some((numbers, kind))
            if kind.is_integer() || matches!(kind, DataType::Null | DataType::Date32 | DataType::Timestamp(..)) =>
        {
            let numbers = cast(numbers, &DataType::Int64)?;
            let numbers = numbers.as_primitive::<Int64Type>();
            // Arrow's numbers are little-endian on every processor that sheaf runs on.
            let bytes = numbers.values().inner().chunks_exact(size_of::<i64>()).enumerate();
            in_blocks(bytes.map(|(row, bytes)| numbers.is_valid(row).then_some(bytes)), visit)
        }
        _ if columns.is_empty() => in_blocks(std::iter::repeat_n(None, rows), visit),
        _ => {
            let columns = columns.iter().map(canonical).collect::<Result<Vec<_>>>()?;
            let fields = columns.iter().map(|values| SortField::new(values.data_type().clone())).collect();
            let rows = RowConverter::new(fields)?.convert_columns(&columns)?;
            in_blocks(rows.iter().map(|row| Some(row.data())), visit)
        }
    }
    Ok(())
}

fn in_blocks<'a>(mut keys: impl ExactSizeIterator<Item = KeyBytes<'a>>, visit: &mut dyn FnMut(&[KeyBytes])) {
    let mut block = [None; BLOCK];
    while keys.len() > 0 {
        let block = &mut block[..keys.len().min(BLOCK)];
        block.iter_mut().zip(&mut keys).for_each(|(slot, key)| *slot = key);
        visit(block);
    }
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
