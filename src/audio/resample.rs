//! Changes the sample rate, with no delay and no aliasing.
//!
//! Each block goes through an FFT, a filter, and an inverse FFT of another size. Blocks are aligned to the start
//! of the clip, so a crop has exactly the same values as that range of the whole clip.

use std::f64::consts::PI;
use std::ops::Range;
use std::sync::Arc;

use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};

use crate::error::Result;
use crate::memory::reserve;

// The filter has the response of soxr's default: flat to 91.3% of the lower Nyquist frequency, and 125 dB down at it.
const CUTOFF: f64 = 0.9568;
const KAISER_BETA: f64 = 12.9;
/// The filter's half-width, in samples at the lower rate.
const HALF_WIDTH: usize = 96;
/// The minimum size of a block at the lower rate.
const BLOCK: usize = 2048;
/// A block has at least this many common periods of the two rates. The first and the last are discarded.
const MIN_PERIODS: usize = 8;
/// Rates with a longer common period are rare, and their FFT plans are large.
const LONG_PERIOD: usize = 1 << 13;

pub(super) struct Resampler {
    source: Blocks,
    target: Blocks,
    forward: Arc<dyn RealToComplex<f32>>,
    inverse: Arc<dyn ComplexToReal<f32>>,
    /// The filter's gain at each frequency that both rates have, including the FFT's scale factor.
    gains: Vec<f32>,
}

/// The sizes of a block at one of the rates.
#[derive(Clone, Copy)]
struct Blocks {
    size: usize,
    /// The number of samples that are discarded at each end.
    margin: usize,
}

impl Blocks {
    fn step(self) -> u64 {
        (self.size - 2 * self.margin) as u64
    }
}

/// The length of `len` samples after resampling, rounded to the nearest.
pub(super) fn resampled_len(len: u64, from: u32, to: u32) -> u64 {
    ((len * u64::from(to) + u64::from(from / 2)) / u64::from(from)).max(1)
}

/// Whether a resampler between these rates is small enough to cache.
pub(super) fn is_cacheable(from: u32, to: u32) -> bool {
    period(from, to).iter().all(|&samples| samples <= LONG_PERIOD)
}

/// The smallest sample counts at the two rates that have the same duration.
fn period(from: u32, to: u32) -> [usize; 2] {
    let divisor = num_integer::gcd(from, to);
    [from, to].map(|rate| (rate / divisor) as usize)
}

impl Resampler {
    pub fn new(from: u32, to: u32) -> Self {
        let period = period(from, to);
        let lower = period[0].min(period[1]);
        let periods = BLOCK.div_ceil(lower).next_power_of_two().max(MIN_PERIODS);
        let [source, target] =
            period.map(|samples| Blocks { size: periods * samples, margin: HALF_WIDTH.div_ceil(lower) * samples });
        let mut planner = RealFftPlanner::new();
        let forward = planner.plan_fft_forward(source.size);
        let mut taps = low_pass(source.size, period[0] as f64 / lower as f64);
        let mut response = forward.make_output_vec();
        forward.process(&mut taps, &mut response).expect("the sizes are the plan's");
        let gains = response[..periods * lower / 2].iter().map(|gain| gain.re / source.size as f32).collect();
        Self { source, target, forward, inverse: planner.plan_fft_inverse(target.size), gains }
    }

    fn blocks(&self, wanted: &Range<u64>) -> Range<u64> {
        wanted.start / self.target.step()..wanted.end.div_ceil(self.target.step())
    }

    /// The input samples, in a clip of `len`, that the `wanted` output samples depend on.
    pub fn needed(&self, wanted: &Range<u64>, len: u64) -> Range<u64> {
        let blocks = self.blocks(wanted);
        let step = self.source.step();
        let margin = self.source.margin as u64;
        (blocks.start * step).saturating_sub(margin).min(len - 1)..(blocks.end * step + margin).min(len)
    }

    /// Computes the `wanted` samples from the [needed](Self::needed) input, which starts at `first`.
    pub fn apply(&self, samples: &[f32], first: u64, wanted: &Range<u64>) -> Result<Vec<f32>> {
        let mut resampled = Vec::new();
        reserve(&mut resampled, (wanted.end - wanted.start) as usize)?;
        let mut input = self.forward.make_input_vec();
        let mut spectrum = self.forward.make_output_vec();
        let mut filtered = self.inverse.make_input_vec();
        let mut output = self.inverse.make_output_vec();
        let mut scratch = vec![Default::default(); self.forward.get_scratch_len().max(self.inverse.get_scratch_len())];
        for block in self.blocks(wanted) {
            let start = (block * self.source.step()) as i64 - self.source.margin as i64 - first as i64;
            copy_padded(samples, start, &mut input);
            self.forward
                .process_with_scratch(&mut input, &mut spectrum, &mut scratch)
                .expect("the sizes are the plan's");
            for ((filtered, value), gain) in filtered.iter_mut().zip(&spectrum).zip(&self.gains) {
                *filtered = *value * *gain;
            }
            filtered[self.gains.len()..].fill(Default::default());
            filtered[0].im = 0.0;
            self.inverse.process_with_scratch(&mut filtered, &mut output, &mut scratch).expect("both ends are real");
            let start = block * self.target.step();
            let offset_of =
                |at: u64| self.target.margin + (at.clamp(start, start + self.target.step()) - start) as usize;
            resampled.extend_from_slice(&output[offset_of(wanted.start)..offset_of(wanted.end)]);
        }
        Ok(resampled)
    }
}

/// Fills `out` with `samples` from `start` on, and with zeros where there are none.
fn copy_padded(samples: &[f32], start: i64, out: &mut [f32]) {
    let (before, out) = out.split_at_mut(((-start).max(0) as usize).min(out.len()));
    let rest = samples.get(start.max(0) as usize..).unwrap_or_default();
    let (real, after) = out.split_at_mut(rest.len().min(out.len()));
    before.fill(0.0);
    real.copy_from_slice(&rest[..real.len()]);
    after.fill(0.0);
}

/// A Kaiser-windowed sinc, wrapped around sample 0 of a block. `factor` is the downsampling factor, or 1.
fn low_pass(size: usize, factor: f64) -> Vec<f32> {
    let reach = HALF_WIDTH as f64 * factor;
    let mut taps = vec![0.0; size];
    taps[0] = (CUTOFF / factor) as f32;
    for at in 1..reach as usize {
        let window = bessel(KAISER_BETA * (1.0 - (at as f64 / reach).powi(2)).sqrt()) / bessel(KAISER_BETA);
        taps[at] = ((PI * at as f64 * CUTOFF / factor).sin() / (PI * at as f64) * window) as f32;
        taps[size - at] = taps[at];
    }
    taps
}

/// The modified Bessel function of order 0.
fn bessel(x: f64) -> f64 {
    let terms = (1..40).scan(1.0, |root: &mut f64, k| {
        *root *= x / f64::from(2 * k);
        Some(root.powi(2))
    });
    1.0 + terms.sum::<f64>()
}
