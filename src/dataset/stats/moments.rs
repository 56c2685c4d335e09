//! The count, range, mean and variance of values, at each position of their trailing dimensions.

use arrow::compute::cast;
use arrow::datatypes::{ArrowPrimitiveType, Float32Type, Float64Type, Int64Type, UInt64Type};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;

use crate::error::Result;
use crate::memory::{prefetch, with_best_instructions};

/// A block is read twice, for its mean and then for its variance, and stays in the CPU cache in between.
const BLOCK_VALUES: usize = 1 << 15;
/// Narrow rows are processed several at a time, to fill the vector registers.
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
    pub integer_range: (i128, i128),
}

impl Moments {
    pub const NONE: Self = Self {
        count: 0,
        nulls: 0,
        mean: f64::NAN,
        spread: 0.0,
        range: (f64::NAN, f64::NAN),
        integer_range: (i128::MAX, i128::MIN),
    };

    /// The population standard deviation.
    pub fn std(&self) -> f64 {
        (self.spread / self.count as f64).sqrt()
    }

    /// The parallel update of Chan, Golub and LeVeque.
    pub fn add(&mut self, other: &Self) {
        self.nulls += other.nulls;
        self.integer_range =
            (self.integer_range.0.min(other.integer_range.0), self.integer_range.1.max(other.integer_range.1));
        if self.count == 0 {
            *self = Self { nulls: self.nulls, integer_range: self.integer_range, ..*other };
        } else if other.count > 0 {
            let gap = other.mean - self.mean;
            let weight = other.count as f64 / (self.count + other.count) as f64;
            self.spread += other.spread + gap * gap * self.count as f64 * weight;
            self.mean = if gap.is_finite() { self.mean + gap * weight } else { self.mean + other.mean };
            self.count += other.count;
            self.range = (self.range.0.min(other.range.0), self.range.1.max(other.range.1));
        }
    }

    /// The moments at each of `width` positions, over which the values cycle.
    pub fn of(values: &ArrayRef, width: usize) -> Result<Vec<Self>> {
        let mut all = vec![Self::NONE; width];
        if width == 0 {
            return Ok(all);
        }
        let lanes = width * MIN_LANES.div_ceil(width);
        let block_len = lanes * (BLOCK_VALUES / lanes).max(64);
        let mut block = Vec::new();
        for start in (0..values.len()).step_by(block_len) {
            let values = values.slice(start, block_len.min(values.len() - start));
            let is_dense = values.null_count() == 0 && values.len().is_multiple_of(lanes);
            let found = match values.data_type() {
                DataType::Float32 if is_dense => of_block(values.as_primitive::<Float32Type>().values(), lanes, width),
                DataType::Float64 if is_dense => of_block(values.as_primitive::<Float64Type>().values(), lanes, width),
                _ => {
                    as_floats(&values, &mut block)?;
                    if let Some(nulls) = values.nulls() {
                        for null in (!nulls.inner()).set_indices() {
                            block[null] = f64::NAN;
                            all[null % width].nulls += 1;
                        }
                    }
                    block.resize(block.len().next_multiple_of(lanes), f64::NAN);
                    of_block(&block, lanes, width)
                }
            };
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

/// Folds the values of each lane, in their order, into the lane's entry in each of `states`.
///
/// A few lanes are processed at a time, so that their states stay in vector registers. `step` is branch-free.
#[inline(always)]
fn fold_lanes<T: Copy + Into<f64>, const N: usize>(
    block: &[T],
    mut states: [&mut Vec<f64>; N],
    step: impl Fn([f64; N], f64) -> [f64; N],
) {
    #[inline(always)]
    fn some<T: Copy + Into<f64>, const N: usize, const LANES: usize>(
        block: &[T],
        states: &mut [&mut Vec<f64>; N],
        first: usize,
        step: &impl Fn([f64; N], f64) -> [f64; N],
    ) {
        let mut own = [[0.0; LANES]; N];
        own.iter_mut().zip(&*states).for_each(|(own, all)| own.copy_from_slice(&all[first..first + LANES]));
        // These lanes of each row are too far apart for the hardware prefetcher, so prefetch the next block in order.
        let mut ahead = block.as_ptr_range().end.wrapping_add(first * (block.len() / states[0].len()));
        for row in block.chunks_exact(states[0].len()) {
            prefetch(ahead);
            ahead = ahead.wrapping_add(LANES);
            for (lane, &value) in row[first..first + LANES].iter().enumerate() {
                let next = step(std::array::from_fn(|state| own[state][lane]), value.into());
                own.iter_mut().zip(next).for_each(|(own, next)| own[lane] = next);
            }
        }
        own.iter().zip(states).for_each(|(own, all)| all[first..first + LANES].copy_from_slice(own));
    }
    let lanes = states[0].len();
    with_best_instructions(
        #[inline(always)]
        || {
            for first in (0..lanes / 8).map(|group| 8 * group) {
                some::<T, N, 8>(block, &mut states, first, &step);
            }
            for lane in lanes / 8 * 8..lanes {
                some::<T, N, 1>(block, &mut states, lane, &step);
            }
        },
    )
}

/// The moments at each of `width` positions, skipping NaN.
fn of_block<T: Copy + Into<f64>>(block: &[T], lanes: usize, width: usize) -> Vec<Moments> {
    let mut counts = vec![0.0; lanes];
    let mut sums = vec![0.0; lanes];
    let mut spreads = vec![0.0; lanes];
    let mut least = vec![f64::INFINITY; lanes];
    let mut most = vec![f64::NEG_INFINITY; lanes];
    fold_lanes(block, [&mut counts, &mut sums, &mut least, &mut most], |[count, sum, least, most], value| {
        [
            count + if value.is_nan() { 0.0 } else { 1.0 },
            sum + if value.is_nan() { 0.0 } else { value },
            if value < least { value } else { least },
            if value > most { value } else { most },
        ]
    });
    let fold = |lanes: &[f64], position: usize, join: fn(f64, f64) -> f64| {
        lanes[position..].iter().copied().step_by(width).reduce(join).expect("each position has a lane")
    };
    let of_position = |position: usize| {
        let [count, sum] = [&counts, &sums].map(|lanes| fold(lanes, position, |a, b| a + b));
        let least = fold(&least, position, f64::min);
        let most = fold(&most, position, f64::max);
        // Clamp to the range, so that a constant has a variance of exactly 0.
        let mean = (sum / count).max(least).min(most);
        if count == 0.0 {
            Moments::NONE
        } else {
            Moments { count: count as u64, mean, range: (least, most), ..Moments::NONE }
        }
    };
    let mut all: Vec<Moments> = (0..width).map(of_position).collect();
    let mut means: Vec<f64> = (0..lanes).map(|lane| all[lane % width].mean).collect();
    fold_lanes(block, [&mut spreads, &mut means], |[spread, mean], value| {
        [spread + if value.is_nan() { 0.0 } else { (value - mean) * (value - mean) }, mean]
    });
    spreads.iter().enumerate().for_each(|(lane, spread)| all[lane % width].spread += spread);
    all
}

fn widen_ranges<T: ArrowPrimitiveType<Native: Into<i128>>>(values: &ArrayRef, all: &mut [Moments]) {
    for (value, at) in values.as_primitive::<T>().iter().zip((0..all.len()).cycle()) {
        if let (Some(value), (least, most)) = (value.map(Into::into), all[at].integer_range) {
            all[at].integer_range = (least.min(value), most.max(value));
        }
    }
}
