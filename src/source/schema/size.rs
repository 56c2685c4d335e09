//! The decoded size of arrays, which depends on their values and not on how they are laid out.

use std::ops::Range;

use arrow::array::AsArray;
use arrow::datatypes::ArrowNativeType;
use arrow_array::{Array, RecordBatch};
use arrow_schema::DataType;

use crate::ranges::share;

pub(in crate::source) const OFFSET_BYTES: u64 = 4;

/// Each value's width, four bytes for each list and string, and the bytes of strings.
pub(crate) fn decoded_bytes(batch: &RecordBatch) -> u64 {
    batch.columns().iter().map(|column| array_bytes(column, 0..column.len())).sum()
}

/// The size of one value, not counting its children.
pub(crate) fn value_bytes(data_type: &DataType) -> u64 {
    match data_type {
        DataType::Null | DataType::Struct(_) | DataType::FixedSizeList(..) => 0,
        DataType::Boolean => 1,
        DataType::FixedSizeBinary(size) => size.unsigned_abs().into(),
        DataType::Dictionary(_, values) => value_bytes(values),
        DataType::RunEndEncoded(_, values) => value_bytes(values.data_type()),
        other => other.primitive_width().map_or(OFFSET_BYTES, |width| width as u64),
    }
}

/// The size of a value of this type, if the size is fixed.
pub(crate) fn fixed_bytes(data_type: &DataType) -> Option<u64> {
    match data_type {
        DataType::FixedSizeList(item, size) => Some(fixed_bytes(item.data_type())? * u64::from(size.unsigned_abs())),
        DataType::Struct(fields) => fields.iter().map(|field| fixed_bytes(field.data_type())).sum(),
        DataType::Null | DataType::Boolean | DataType::FixedSizeBinary(_) => Some(value_bytes(data_type)),
        other => other.primitive_width().map(|width| width as u64),
    }
}

pub(crate) fn array_bytes(array: &dyn Array, rows: Range<usize>) -> u64 {
    fn span<O: ArrowNativeType>(offsets: &[O], rows: &Range<usize>) -> Range<usize> {
        offsets[rows.start].as_usize()..offsets[rows.end].as_usize()
    }
    let in_views = |views: &[u128]| views[rows.clone()].iter().map(|&view| u64::from(view as u32)).sum();
    // Values that rows share are counted at their mean size.
    let shared = |values: &dyn Array, each: u64, count: usize| {
        let all = array_bytes(values, 0..values.len()) - each * values.len() as u64;
        share(all, rows.len() as u64, count as u64)
    };
    let own = value_bytes(array.data_type());
    let below = match array.data_type() {
        DataType::Utf8 => span(array.as_string::<i32>().offsets(), &rows).len() as u64,
        DataType::LargeUtf8 => span(array.as_string::<i64>().offsets(), &rows).len() as u64,
        DataType::Binary => span(array.as_binary::<i32>().offsets(), &rows).len() as u64,
        DataType::LargeBinary => span(array.as_binary::<i64>().offsets(), &rows).len() as u64,
        DataType::Utf8View => in_views(array.as_string_view().views()),
        DataType::BinaryView => in_views(array.as_binary_view().views()),
        DataType::List(_) => {
            array_bytes(array.as_list::<i32>().values(), span(array.as_list::<i32>().offsets(), &rows))
        }
        DataType::LargeList(_) => {
            array_bytes(array.as_list::<i64>().values(), span(array.as_list::<i64>().offsets(), &rows))
        }
        DataType::Map(..) => array_bytes(array.as_map().entries(), span(array.as_map().offsets(), &rows)),
        DataType::FixedSizeList(_, size) => {
            array_bytes(array.as_fixed_size_list().values(), rows.start * *size as usize..rows.end * *size as usize)
        }
        DataType::Struct(_) => array.as_struct().columns().iter().map(|child| array_bytes(child, rows.clone())).sum(),
        DataType::ListView(_) => shared(array.as_list_view::<i32>().values(), 0, array.len()),
        DataType::LargeListView(_) => shared(array.as_list_view::<i64>().values(), 0, array.len()),
        DataType::Dictionary(..) => {
            let values = array.as_any_dictionary().values();
            shared(values, own, values.len())
        }
        _ => 0,
    };
    own * rows.len() as u64 + below
}
