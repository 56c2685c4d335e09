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

/// `N` running sums over real values, side by side so that they are added with vector instructions.
#[derive(Clone, Copy)]
struct Sums<const N: usize = 1> {
    /// One of the values, which the standard scale subtracts from each. The variance of a constant is then exactly 0.
    origins: [f64; N],
    counts: [f64; N],
    /// Of the values for the standard scale, and of their magnitudes for the mean scale.
    totals: [f64; N],
    squares: [f64; N],
}

impl<const N: usize> Sums<N> {
    #[inline(always)]
    fn new(origins: [f64; N]) -> Self {
        Self { origins, counts: [0.0; N], totals: [0.0; N], squares: [0.0; N] }
    }

    /// Adds one value to each sum. With no `flags`, every value must be real.
    #[inline(always)]
    fn add<T: Float, const STANDARD: bool>(&mut self, values: &[T], flags: Option<&[u8]>) {
        for at in 0..N {
            let value: f64 = values[at].into();
            let included = flags.is_none_or(|flags| is_real(value, flags[at]));
            let term = if STANDARD { value - self.origins[at] } else { value.abs() };
            let term = if included { term } else { 0.0 };
            self.counts[at] += if included { 1.0 } else { 0.0 };
            self.totals[at] += term;
            self.squares[at] += term * term;
        }
    }

    /// The counts, totals and squares. Without `black_box` the compiler vectorises across the three, and not along each.
    #[inline(always)]
    fn into_arrays(self) -> [[f64; N]; 3] {
        std::hint::black_box([self.counts, self.totals, self.squares])
    }
}

impl Sums {
    /// The sums of a window with one lane. With no `mask`, every value must be real.
    #[inline(always)]
    fn of_lane<T: Float, const STANDARD: bool>(values: &[T], mask: Option<&[u8]>, origin: f64) -> Self {
        let mask = mask.map(|mask| &mask[..values.len()]);
        let (blocks, rest) = values.as_chunks::<ACCUMULATORS>();
        let mut wide = Sums::new([origin; ACCUMULATORS]);
        for (at, block) in blocks.iter().enumerate() {
            wide.add::<T, STANDARD>(block, mask.map(|mask| &mask.as_chunks::<ACCUMULATORS>().0[at][..]));
        }
        if mask.is_none() {
            // Lets the compiler drop the counting from the loop.
            wide.counts = [blocks.len() as f64; ACCUMULATORS];
        }
        let [counts, totals, squares] = wide.into_arrays();
        let sum = |[a, b, c, d, e, f, g, h]: [f64; ACCUMULATORS]| [((a + e) + (c + g)) + ((b + f) + (d + h))];
        let mut sums = Self { origins: [origin], counts: sum(counts), totals: sum(totals), squares: sum(squares) };
        for at in values.len() - rest.len()..values.len() {
            sums.add::<T, STANDARD>(&values[at..], mask.map(|mask| &mask[at..]));
        }
        sums
    }

    /// The sums of a window with `N` lanes or more, whose origins are set. `N` lanes at a time stay in registers.
    #[inline(always)]
    fn of_lanes<T: Float, const STANDARD: bool, const N: usize>(values: &[T], mask: &[u8], all: &mut [Self]) {
        let lanes = all.len();
        // The last group may overlap the one before it.
        for first in (0..lanes).step_by(N).map(|first| first.min(lanes - N)) {
            let mut group = Sums::<N>::new(std::array::from_fn(|at| all[first + at].origins[0]));
            for (values, flags) in values.chunks_exact(lanes).zip(mask.chunks_exact(lanes)) {
                group.add::<T, STANDARD>(&values[first..first + N], Some(&flags[first..first + N]));
            }
            let [counts, totals, squares] = group.into_arrays();
            for (at, sums) in all[first..first + N].iter_mut().enumerate() {
                *sums = Self { counts: [counts[at]], totals: [totals[at]], squares: [squares[at]], ..*sums };
            }
        }
    }

    /// The location and the scale.
    #[inline(always)]
    fn finish<T: Float, const STANDARD: bool>(&self) -> [T; 2] {
        let count = self.counts[0].max(1.0);
        let mean = self.totals[0] / count;
        let (loc, scale) = match STANDARD {
            true => (self.origins[0] + mean, (self.squares[0] / count - mean * mean).max(0.0).sqrt()),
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
        // One test of the whole batch is much quicker than one for each short window.
        let is_dense = lanes == 1 && is_all_set(&self.mask);
        let mut batch = vec![Sums::new([0.0]); self.shape[0] * lanes];
        let windows = self.values.chunks_exact(self.window_len()).zip(self.mask.chunks_exact(self.window_len()));
        for ((values, mask), all) in windows.zip(batch.chunks_exact_mut(lanes.max(1))) {
            if is_dense || (lanes == 1 && is_all_set(mask)) {
                all[0] = Sums::of_lane::<T, STANDARD>(values, None, values[0].into());
                if all[0].totals[0].is_finite() {
                    continue;
                }
            }
            for (lane, sums) in all.iter_mut().enumerate() {
                let first = (lane..values.len()).step_by(lanes).find(|&at| is_real(values[at], mask[at]));
                *sums = Sums::new([first.map_or(0.0, |at| values[at].into())]);
            }
            if let [sums] = all {
                *sums = Sums::of_lane::<T, STANDARD>(values, Some(mask), sums.origins[0]);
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
