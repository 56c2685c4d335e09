//! Decodes Parquet's intervals, whose months the `parquet` crate drops.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::IntervalMonthDayNano;
use arrow_array::{ArrayRef, IntervalMonthDayNanoArray};

/// `stored` has twelve bytes per value: the months, the days and the milliseconds.
pub fn intervals(stored: &ArrayRef) -> ArrayRef {
    let (words, _) = stored.as_fixed_size_binary().value_data().as_chunks();
    let interval = |&[months, days, millis]: &[[u8; 4]; 3]| {
        let nanos = i64::from(u32::from_le_bytes(millis)) * 1_000_000;
        IntervalMonthDayNano::new(i32::from_le_bytes(months), i32::from_le_bytes(days), nanos)
    };
    Arc::new(IntervalMonthDayNanoArray::from_iter_values(words.as_chunks().0.iter().map(interval)))
}
