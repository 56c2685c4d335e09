//! Scales the past and the future of each window by the real values of its past.
//!
//! Windows are `[row][time step][lane]`, and each lane has its own statistics.

use std::borrow::Cow;
use std::ops::{Div, Sub};

use arrow::datatypes::ArrowNativeType;

use super::Values;
use crate::error::Result;
use crate::layout::{FillRule, Layout, ScaledTarget, WindowScale};
use crate::memory::{Block, typed, typed_mut, with_best_instructions};
use crate::tensor::{DType, Tensor};

/// Sums are split among this many accumulators, so that they use vector instructions in a fixed order.
const ACCUMULATORS: usize = 8;

trait Float: ArrowNativeType + Into<f64> + Sub<Output = Self> + Div<Output = Self> {
    const DTYPE: DType;
    fn round_from(value: f64) -> Self;
}

impl Float for f32 {
    const DTYPE: DType = DType::Float32;

    #[inline(always)]
    fn round_from(value: f64) -> Self {
        value as f32
    }
}

impl Float for f64 {
    const DTYPE: DType = DType::Float64;

    #[inline(always)]
    fn round_from(value: f64) -> Self {
        value
    }
}

/// Scales the past and the future of `target` among `values`, and returns its `_loc` and `_scale`.
///
/// `masks` has the mask of each scaled column, beside the index of that column.
pub(super) fn scale(
    layout: &Layout,
    target: &ScaledTarget,
    values: &mut [Values],
    masks: &[(usize, Tensor)],
) -> Result<[Tensor; 2]> {
    match layout.columns[target.past].scaled_in {
        Some(DType::Float32) => scale_as::<f32>(layout, target, values, masks),
        _ => scale_as::<f64>(layout, target, values, masks),
    }
}

fn scale_as<T: Float>(
    layout: &Layout,
    target: &ScaledTarget,
    values: &mut [Values],
    masks: &[(usize, Tensor)],
) -> Result<[Tensor; 2]> {
    let mut statistics = None;
    for index in [target.past, target.future] {
        let column = &layout.columns[index];
        let Values::Tensor(tensor) = &values[column.output] else { unreachable!("a scaled target is numbers") };
        let (_, mask) = masks.iter().find(|(own, _)| *own == index).expect("each scaled column has a mask");
        let windows = WindowBatch::<T>::new(tensor, mask);
        let statistics = statistics.get_or_insert_with(|| windows.statistics(target.method));
        // Copies of an edge value are scaled with it, and a constant fill is not.
        let keeps_fill = column.missing != FillRule::Edge;
        let scaled = match layout.outputs[column.output].dtype() {
            Some(DType::Float64) => windows.scaled::<f64>(statistics, keeps_fill),
            _ => windows.scaled::<f32>(statistics, keeps_fill),
        };
        values[column.output] = Values::Tensor(scaled?);
    }
    let Statistics { locs, scales, shape, .. } = statistics.expect("the past has been scaled");
    let tensor = |numbers: Vec<T>| Tensor::from_buffer(T::DTYPE, shape.clone(), numbers.into());
    Ok([tensor(locs)?, tensor(scales)?])
}

/// For each lane of each window.
struct Statistics<T> {
    locs: Vec<T>,
    scales: Vec<T>,
    lanes: usize,
    shape: Vec<usize>,
}

/// Sums over the real values of one lane, each less `origin`.
#[derive(Clone, Copy, Default)]
struct Sums {
    /// One of the values, for the standard scale. The variance of a constant is then exactly 0.
    origin: f64,
    count: f64,
    /// Of the values for the standard scale, and of their magnitudes for the mean scale.
    total: f64,
    squares: f64,
}

impl Sums {
    #[inline(always)]
    fn add<const STANDARD: bool>(&mut self, value: f64, is_real: bool) {
        let term = if STANDARD { value - self.origin } else { value.abs() };
        let term = if is_real { term } else { 0.0 };
        self.count += if is_real { 1.0 } else { 0.0 };
        self.total += term;
        self.squares += term * term;
    }

    /// The sums of a window with one lane. With no `mask`, every value must be real.
    #[inline(always)]
    fn of_lane<T: Float, const STANDARD: bool>(values: &[T], mask: Option<&[u8]>, origin: f64) -> Self {
        let term = |value: f64| if STANDARD { value - origin } else { value.abs() };
        let mut counts = [0.0; ACCUMULATORS];
        let mut totals = [0.0; ACCUMULATORS];
        let mut squares = [0.0; ACCUMULATORS];
        let (blocks, rest) = values.as_chunks::<ACCUMULATORS>();
        match mask {
            None => {
                counts[0] = (values.len() - rest.len()) as f64;
                for block in blocks {
                    for at in 0..ACCUMULATORS {
                        let term = term(block[at].into());
                        totals[at] += term;
                        squares[at] += term * term;
                    }
                }
            }
            Some(mask) => {
                for (block, flags) in blocks.iter().zip(mask.as_chunks::<ACCUMULATORS>().0) {
                    for at in 0..ACCUMULATORS {
                        let value: f64 = block[at].into();
                        let is_real = (flags[at] != 0) & value.is_finite();
                        let term = if is_real { term(value) } else { 0.0 };
                        counts[at] += if is_real { 1.0 } else { 0.0 };
                        totals[at] += term;
                        squares[at] += term * term;
                    }
                }
            }
        }
        // Without this the compiler vectorises across the three sums, and not across the accumulators.
        let [counts, totals, squares] = std::hint::black_box([counts, totals, squares]);
        let sum = |[a, b, c, d, e, f, g, h]: [f64; ACCUMULATORS]| ((a + e) + (c + g)) + ((b + f) + (d + h));
        let mut sums = Self { origin, count: sum(counts), total: sum(totals), squares: sum(squares) };
        for (at, &value) in values.iter().enumerate().skip(values.len() - rest.len()) {
            sums.add::<STANDARD>(value.into(), is_real(value, mask.map_or(1, |mask| mask[at])));
        }
        sums
    }

    /// The sums of a window with `N` lanes or more, whose origins are set. `N` lanes at a time stay in registers.
    #[inline(always)]
    fn of_lanes<T: Float, const STANDARD: bool, const N: usize>(values: &[T], mask: &[u8], all: &mut [Self]) {
        let lanes = all.len();
        // The last group may overlap the one before it.
        for first in (0..lanes).step_by(N).map(|first| first.min(lanes - N)) {
            let origins: [f64; N] = std::array::from_fn(|at| all[first + at].origin);
            let mut counts = [0.0; N];
            let mut totals = [0.0; N];
            let mut squares = [0.0; N];
            for (values, flags) in values.chunks_exact(lanes).zip(mask.chunks_exact(lanes)) {
                let values = &values[first..first + N];
                let flags = &flags[first..first + N];
                for at in 0..N {
                    let value: f64 = values[at].into();
                    let is_real = (flags[at] != 0) & value.is_finite();
                    let term = if STANDARD { value - origins[at] } else { value.abs() };
                    let term = if is_real { term } else { 0.0 };
                    counts[at] += if is_real { 1.0 } else { 0.0 };
                    totals[at] += term;
                    squares[at] += term * term;
                }
            }
            let [counts, totals, squares] = std::hint::black_box([counts, totals, squares]);
            for at in 0..N {
                all[first + at] =
                    Self { origin: origins[at], count: counts[at], total: totals[at], squares: squares[at] };
            }
        }
    }

    /// The location and the scale.
    #[inline(always)]
    fn finish<T: Float, const STANDARD: bool>(&self) -> [T; 2] {
        let count = self.count.max(1.0);
        let mean = self.total / count;
        let (loc, scale) = match STANDARD {
            true => (self.origin + mean, (self.squares / count - mean * mean).max(0.0).sqrt()),
            false => (0.0, mean),
        };
        let scale = T::round_from(scale);
        [T::round_from(loc), if scale.into() == 0.0 { T::round_from(1.0) } else { scale }]
    }
}

#[inline(always)]
fn is_real<T: Float>(value: T, flag: u8) -> bool {
    (flag != 0) & Into::<f64>::into(value).is_finite()
}

#[inline(always)]
fn is_all_set(mask: &[u8]) -> bool {
    mask.iter().fold(1, |all, flag| all & flag) == 1
}

/// The past or the future of all the windows of a batch.
struct WindowBatch<'a, T> {
    values: &'a [T],
    /// A flag for each value.
    mask: Cow<'a, [u8]>,
    shape: &'a [usize],
    lanes: usize,
}

impl<'a, T: Float> WindowBatch<'a, T> {
    fn new(tensor: &'a Tensor, mask: &'a Tensor) -> Self {
        let values = typed::<T>(tensor.buffer());
        let flags = mask.buffer().as_slice();
        // Without `mask_nan`, one flag covers a whole vector.
        let mask = match values.len().checked_div(flags.len()) {
            Some(1) | None => flags.into(),
            Some(each) => flags.iter().flat_map(|&flag| std::iter::repeat_n(flag, each)).collect(),
        };
        Self { values, mask, shape: tensor.shape(), lanes: tensor.shape()[2..].iter().product() }
    }

    fn window_len(&self) -> usize {
        (self.shape[1] * self.lanes).max(1)
    }

    fn statistics(&self, method: WindowScale) -> Statistics<T> {
        with_best_instructions(
            #[inline(always)]
            || match method {
                WindowScale::Standard => self.statistics_by::<true>(),
                WindowScale::Mean => self.statistics_by::<false>(),
            },
        )
    }

    #[inline(always)]
    fn statistics_by<const STANDARD: bool>(&self) -> Statistics<T> {
        let lanes = self.lanes;
        let is_dense = lanes == 1 && is_all_set(&self.mask);
        let mut batch = vec![Sums::default(); self.shape[0] * lanes];
        let windows = self.values.chunks_exact(self.window_len()).zip(self.mask.chunks_exact(self.window_len()));
        for ((values, mask), all) in windows.zip(batch.chunks_exact_mut(lanes.max(1))) {
            if is_dense || (lanes == 1 && is_all_set(mask)) {
                all[0] = Sums::of_lane::<T, STANDARD>(values, None, values[0].into());
                if all[0].total.is_finite() {
                    continue;
                }
            }
            for (lane, sums) in all.iter_mut().enumerate() {
                let first = (lane..values.len()).step_by(lanes).find(|&at| is_real(values[at], mask[at]));
                *sums = Sums { origin: first.map_or(0.0, |at| values[at].into()), ..Sums::default() };
            }
            if let [sums] = all {
                *sums = Sums::of_lane::<T, STANDARD>(values, Some(mask), sums.origin);
            } else if lanes < 4 {
                Sums::of_lanes::<T, STANDARD, 2>(values, mask, all);
            } else {
                Sums::of_lanes::<T, STANDARD, 4>(values, mask, all);
            }
        }
        // In a loop of their own, the divisions and roots of different windows overlap.
        let mut locs = vec![T::default(); batch.len()];
        let mut scales = locs.clone();
        for ((sums, loc), scale) in batch.iter().zip(&mut locs).zip(&mut scales) {
            [*loc, *scale] = sums.finish::<T, STANDARD>();
        }
        Statistics { locs, scales, lanes, shape: [&self.shape[..1], &self.shape[2..]].concat() }
    }

    fn scaled<U: Float>(&self, statistics: &Statistics<T>, keeps_fill: bool) -> Result<Tensor> {
        let mut block = Block::recycled(self.values.len() * size_of::<U>())?;
        let len = self.window_len();
        let windows = self.values.chunks_exact(len).zip(self.mask.chunks_exact(len));
        let out = typed_mut::<U>(&mut block).chunks_exact_mut(len);
        // The statistics of each value of one window with several lanes.
        let mut locs = vec![T::round_from(0.0); if self.lanes == 1 { 0 } else { len }];
        let mut scales = vec![T::round_from(1.0); locs.len()];
        // Vectors that are stored as plain lists are padded, so the future may have another width than the past.
        let shared = self.lanes.min(statistics.lanes);
        let scales_all = !keeps_fill || is_all_set(&self.mask);
        with_best_instructions(
            #[inline(always)]
            || {
                for (row, ((values, mask), out)) in windows.zip(out).enumerate() {
                    let own = row * statistics.lanes..row * statistics.lanes + shared;
                    let scaled = |value: T, flag: u8, loc: T, scale: T| {
                        let scaled = (value - loc) / scale;
                        U::round_from(if (flag == 0) & keeps_fill { value } else { scaled }.into())
                    };
                    if self.lanes == 1 && shared == 1 {
                        let loc = statistics.locs[own.start];
                        let scale = statistics.scales[own.start];
                        if scales_all {
                            map_short(
                                values,
                                out,
                                #[inline(always)]
                                |value| scaled(value, 1, loc, scale),
                            );
                        } else {
                            let cells = out.iter_mut().zip(values).zip(mask);
                            cells.for_each(|((out, &value), &flag)| *out = scaled(value, flag, loc, scale));
                        }
                        continue;
                    }
                    let cells = out.iter_mut().zip(values).zip(mask);
                    tile(&mut locs, &statistics.locs[own.clone()], self.lanes);
                    tile(&mut scales, &statistics.scales[own], self.lanes);
                    for (((out, &value), &flag), (&loc, &scale)) in cells.zip(locs.iter().zip(&scales)) {
                        *out = scaled(value, flag, loc, scale);
                    }
                }
            },
        );
        Tensor::from_block(U::DTYPE, self.shape.to_vec(), block)
    }
}

/// Maps one vector at a time, since the compiler's own unrolling leaves much of a short window to a scalar loop.
#[inline(always)]
fn map_short<T: Copy, U>(values: &[T], out: &mut [U], map: impl Fn(T) -> U) {
    let (vectors, rest) = values.as_chunks::<8>();
    let (out_vectors, out_rest) = out.as_chunks_mut::<8>();
    for (out, vector) in out_vectors.iter_mut().zip(vectors) {
        let vector = *vector;
        for at in 0..8 {
            out[at] = map(vector[at]);
        }
        // Keeps the compiler from vectorising across the vectors.
        std::hint::black_box(());
    }
    out_rest.iter_mut().zip(rest).for_each(|(out, &value)| *out = map(value));
}

/// Writes `first` at the start of `out`, and repeats the first `period` values to the end.
#[inline]
fn tile<T: Copy>(out: &mut [T], first: &[T], period: usize) {
    out[..first.len()].copy_from_slice(first);
    let mut done = period;
    while done < out.len() {
        let count = done.min(out.len() - done);
        out.copy_within(..count, done);
        done += count;
    }
}
