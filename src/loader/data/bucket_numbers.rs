//! Converts a numeric column, such as durations, into the integer lengths that bucketing needs.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::Float64Type;
use arrow_array::{Array, Float64Array, RecordBatch};
use arrow_schema::DataType;

use crate::column::prune;
use crate::dataset::{pieces, scan};
use crate::error::{Result, error};
use crate::layout::Leaf;
use crate::memory::reserve;
use crate::source::Table;

/// Numbers are scaled to at most about this value, which keeps their fractions and fits 32 bits.
const LARGEST_LENGTH: usize = 1 << 31;

/// The factor applied to both the numbers and `max_tokens`. It is a power of two, so that it adds no rounding error.
fn budget_scale(max_tokens: usize) -> f64 {
    match max_tokens < u32::MAX as usize {
        true => (1u64 << (LARGEST_LENGTH / max_tokens).max(1).ilog2()) as f64,
        false => 1.0 / max_tokens.div_ceil(LARGEST_LENGTH).next_power_of_two() as f64,
    }
}

/// `max_tokens` in the unit of [`lengths`].
pub(super) fn scaled_budget(max_tokens: usize) -> usize {
    (max_tokens as f64 * budget_scale(max_tokens)) as usize
}

/// Without `max_tokens` only the order of the numbers matters, and a null or NaN sorts first.
pub(super) fn lengths(table: &dyn Table, leaf: &Leaf, max_tokens: Option<usize>) -> Result<Arc<[u32]>> {
    let wanted = prune(table.schema(), std::slice::from_ref(&leaf.names));
    let read = |_, chunk: &RecordBatch| {
        let numbers = numbers(chunk)?;
        let Some(most) = max_tokens else { return Ok(numbers) };
        match numbers.iter().position(|number| !(0.0..=most as f64).contains(number)) {
            None => Ok(numbers),
            Some(row) => {
                let found = if numbers[row].is_nan() { "a null or NaN".into() } else { numbers[row].to_string() };
                let error = error!(Value, "expected a number from 0 to max_tokens={most}, found {found}");
                Err(error.in_column(leaf.path()).at_row(row as u64))
            }
        }
    };
    let mut all = Vec::new();
    scan(table, &wanted, &pieces(table, &wanted)?, read, |part| {
        reserve(&mut all, part.len()).map(|()| all.extend(part))
    })?;
    let finite = all.iter().copied().filter(|number| number.is_finite());
    let least = finite.clone().fold(0.0, f64::min);
    let scale = match max_tokens {
        Some(tokens) => budget_scale(tokens),
        None => LARGEST_LENGTH as f64 / (finite.fold(least, f64::max) - least).max(f64::EPSILON),
    };
    let longest = max_tokens.map_or(u32::MAX - 1, |tokens| scaled_budget(tokens) as u32);
    Ok(all.iter().map(|number| (((number - least) * scale).ceil() as u32).min(longest)).collect())
}

/// The chunk's one leaf, with NaN where it or a parent struct is null.
fn numbers(chunk: &RecordBatch) -> Result<Vec<f64>> {
    let mut leaf = chunk.column(0);
    let mut nulls = None;
    while let Some(parent) = leaf.as_struct_opt() {
        nulls = NullBuffer::union(nulls.as_ref(), parent.nulls());
        leaf = parent.column(0);
    }
    let numbers = cast(leaf, &DataType::Float64)?;
    let nulls = NullBuffer::union(nulls.as_ref(), numbers.nulls());
    let numbers = Float64Array::new(numbers.as_primitive::<Float64Type>().values().clone(), nulls);
    Ok(numbers.iter().map(|number| number.unwrap_or(f64::NAN)).collect())
}
