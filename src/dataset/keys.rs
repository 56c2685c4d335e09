//! Turns the values of some columns into bytes that are equal just when the values are.

use arrow::compute::cast;
use arrow::datatypes::{Int64Type, UInt64Type};
use arrow::row::{RowConverter, SortField};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;

use super::filter::canonical;
use crate::column::Names;
use crate::error::Result;

/// That of one text or integer is its bytes, or none for a null.
pub(super) type KeyBytes<'a> = Option<&'a [u8]>;

/// The most keys that are handed over at once.
pub(super) const BLOCK: usize = 128;

/// The bytes of an integer of any width: eight, least first, and a ninth past `i64::MAX`.
pub(super) fn with_integer_key<T>(value: i128, visit: impl FnOnce(&[u8]) -> T) -> T {
    visit(&value.to_le_bytes()[..if value > i64::MAX.into() { 9 } else { 8 }])
}

/// The reverse of [`with_integer_key`].
pub(super) fn integer_of_key(key: &[u8]) -> i128 {
    let word = key.first_chunk().map_or(0, |&bytes| u64::from_le_bytes(bytes));
    if key.len() > 8 { word.into() } else { (word as i64).into() }
}

/// Hands `visit` the keys of `rows` rows, a block at a time.
pub(super) fn for_each_block(columns: &[ArrayRef], rows: usize, visit: &mut dyn FnMut(&[KeyBytes])) -> Result<()> {
    let only = if let [only] = columns { Some((only, only.data_type())) } else { None };
    match only {
        Some((texts, DataType::Utf8)) => {
            in_blocks(texts.as_string::<i32>().iter().map(|text| text.map(str::as_bytes)), visit)
        }
        Some((texts, DataType::LargeUtf8)) => {
            in_blocks(texts.as_string::<i64>().iter().map(|text| text.map(str::as_bytes)), visit)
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
