//! The count, range, mean and spread of values, at each position of their trailing dimensions.

use arrow::compute::cast;
use arrow::datatypes::{ArrowPrimitiveType, Float32Type, Float64Type, Int64Type, UInt64Type};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;

use crate::error::Result;
use crate::memory::with_best_instructions;

/// A block is read twice, for its mean and then for its spread, and stays in the cache between.
const BLOCK_VALUES: usize = 1 << 15;
/// Narrow rows are taken several at a time, so that vector instructions have work.
const MIN_LANES: usize = 32;

#[derive(Clone, Copy)]
pub(super) struct Moments {
    pub count: u64,
    pub nulls: u64,
    pub mean: f64,
    /// The sum of squared distances from the mean.
    spread: f64,
    pub range: (f64, f64),
    /// The range of an integer column, which a float would round.
    pub whole_range: (i128, i128),
}

impl Moments {
    pub const NONE: Self = Self {
        count: 0,
        nulls: 0,
        mean: f64::NAN,
        spread: 0.0,
        range: (f64::NAN, f64::NAN),
        whole_range: (i128::MAX, i128::MIN),
    };

    /// That of the population.
    pub fn std(&self) -> f64 {
        (self.spread / self.count as f64).sqrt()
    }

    /// The parallel update of Chan, Golub and LeVeque.
    pub fn add(&mut self, other: &Self) {
        self.nulls += other.nulls;
        self.whole_range = (self.whole_range.0.min(other.whole_range.0), self.whole_range.1.max(other.whole_range.1));
        if self.count == 0 {
            *self = Self { nulls: self.nulls, whole_range: self.whole_range, ..*other };
        } else if other.count > 0 {
            let (gap, weight) = (other.mean - self.mean, other.count as f64 / (self.count + other.count) as f64);
            self.spread += other.spread + gap * gap * self.count as f64 * weight;
            self.mean = if gap.is_finite() { self.mean + gap * weight } else { self.mean + other.mean };
            self.count += other.count;
            self.range = (self.range.0.min(other.range.0), self.range.1.max(other.range.1));
        }
    }

    /// The moments at each of `width` positions, which the values take in turn.
    pub fn of(values: &ArrayRef, width: usize) -> Result<Vec<Self>> {
        let mut all = vec![Self::NONE; width];
        if width == 0 {
            return Ok(all);
        }
        let lanes = width * MIN_LANES.div_ceil(width);
        let (block_len, mut block) = (lanes * (BLOCK_VALUES / lanes).max(64), Vec::new());
        for start in (0..values.len()).step_by(block_len) {
            let values = values.slice(start, block_len.min(values.len() - start));
            as_floats(&values, &mut block)?;
            if let Some(nulls) = values.nulls() {
                for null in (!nulls.inner()).set_indices() {
                    block[null] = f64::NAN;
                    all[null % width].nulls += 1;
                }
            }
            block.resize(block.len().next_multiple_of(lanes), f64::NAN);
            let found = with_best_instructions(
                #[inline(always)]
                || of_block(&block, lanes, width),
            );
            all.iter_mut().zip(&found).for_each(|(total, more)| total.add(more));
        }
        match values.data_type() {
            DataType::UInt64 => widen_ranges::<UInt64Type>(values, &mut all),
            other if other.is_integer() => widen_ranges::<Int64Type>(&cast(values, &DataType::Int64)?, &mut all),
            _ => {}
        }
        Ok(all)
    }
}

fn as_floats(values: &ArrayRef, floats: &mut Vec<f64>) -> Result<()> {
    floats.clear();
    match values.as_primitive_opt::<Float32Type>() {
        Some(narrow) => floats.extend(narrow.values().iter().map(|&value| f64::from(value))),
        None => floats.extend(cast(values, &DataType::Float64)?.as_primitive::<Float64Type>().values()),
    }
    Ok(())
}

/// The moments at each of `width` positions, skipping NaN. The loops over lanes have no branch, so they are vectorised.
#[inline(always)]
fn of_block(block: &[f64], lanes: usize, width: usize) -> Vec<Moments> {
    let (mut counts, mut sums, mut spreads) = (vec![0.0; lanes], vec![0.0; lanes], vec![0.0; lanes]);
    let (mut least, mut most) = (vec![f64::INFINITY; lanes], vec![f64::NEG_INFINITY; lanes]);
    for row in block.chunks_exact(lanes) {
        for ((((&value, count), sum), least), most) in
            row.iter().zip(&mut counts).zip(&mut sums).zip(&mut least).zip(&mut most)
        {
            *count += if value.is_nan() { 0.0 } else { 1.0 };
            *sum += if value.is_nan() { 0.0 } else { value };
            *least = if value < *least { value } else { *least };
            *most = if value > *most { value } else { *most };
        }
    }
    let fold = |lanes: &[f64], position: usize, join: fn(f64, f64) -> f64| {
        lanes[position..].iter().copied().step_by(width).reduce(join).expect("each position has a lane")
    };
    let of_position = |position: usize| {
        let [count, sum] = [&counts, &sums].map(|lanes| fold(lanes, position, |a, b| a + b));
        let (least, most) = (fold(&least, position, f64::min), fold(&most, position, f64::max));
        // Within the range, so that a constant has no spread at all.
        let mean = (sum / count).max(least).min(most);
        if count == 0.0 {
            Moments::NONE
        } else {
            Moments { count: count as u64, mean, range: (least, most), ..Moments::NONE }
        }
    };
    let mut all: Vec<Moments> = (0..width).map(of_position).collect();
    let means: Vec<f64> = (0..lanes).map(|lane| all[lane % width].mean).collect();
    for row in block.chunks_exact(lanes) {
        for ((&value, &mean), spread) in row.iter().zip(&means).zip(&mut spreads) {
            *spread += if value.is_nan() { 0.0 } else { (value - mean) * (value - mean) };
        }
    }
    spreads.iter().enumerate().for_each(|(lane, spread)| all[lane % width].spread += spread);
    all
}

fn widen_ranges<T: ArrowPrimitiveType<Native: Into<i128>>>(values: &ArrayRef, all: &mut [Moments]) {
    for (value, at) in values.as_primitive::<T>().iter().zip((0..all.len()).cycle()) {
        if let (Some(value), (least, most)) = (value.map(Into::into), all[at].whole_range) {
            all[at].whole_range = (least.min(value), most.max(value));
        }
    }
}
