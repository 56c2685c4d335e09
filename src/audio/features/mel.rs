//! The stage that all features share: from windowed frames to the log energy in each mel band.

use std::sync::Arc;

use realfft::{RealFftPlanner, RealToComplex};

use crate::error::Result;
use crate::memory::{with_best_instructions, zeros};

/// The number of frames that are filtered at once, with SIMD.
const LANES: usize = 16;

pub(super) struct MelBands {
    transform: Arc<dyn RealToComplex<f32>>,
    filters: Vec<Filter>,
    /// Energies are clamped to this minimum before the logarithm.
    min_energy: f32,
}

/// The weights of one band, without the zeros on either side.
struct Filter {
    first_bin: usize,
    weights: Vec<f32>,
}

/// The height at `at` of a triangle with these corners, whose peak is 1.
pub(super) fn triangle(at: f64, [left, peak, right]: [f64; 3]) -> f64 {
    ((at - left) / (peak - left)).min((right - at) / (right - peak)).max(0.0)
}

impl MelBands {
    /// `weight` takes a band and a bin of an FFT of `size` samples.
    pub fn new(size: usize, bands: usize, min_energy: f32, weight: impl Fn(usize, usize) -> f64) -> Self {
        let filter = |band| {
            let all = (0..=size / 2).map(|bin| weight(band, bin) as f32);
            let first_bin = all.clone().position(|weight| weight > 0.0).unwrap_or(0);
            Filter { first_bin, weights: all.skip(first_bin).take_while(|&weight| weight > 0.0).collect() }
        };
        Self {
            transform: RealFftPlanner::new().plan_fft_forward(size),
            filters: (0..bands).map(filter).collect(),
            min_energy,
        }
    }

    pub fn bands(&self) -> usize {
        self.filters.len()
    }

    /// Returns log energies as `[bands, frames]`. `window` takes a frame's index, and writes all its samples.
    #[inline(always)]
    pub fn logarithms(&self, frames: usize, window: impl Fn(usize, &mut [f32])) -> Result<Vec<f32>> {
        let mut logarithms = zeros(self.bands() * frames)?;
        let mut samples = self.transform.make_input_vec();
        let mut spectrum = self.transform.make_output_vec();
        let mut scratch = self.transform.make_scratch_vec();
        let mut powers = vec![[0.0f32; LANES]; spectrum.len()];
        with_best_instructions(
            #[inline(always)]
            || {
                for first in (0..frames).step_by(LANES) {
                    let count = LANES.min(frames - first);
                    for lane in 0..count {
                        window(first + lane, &mut samples);
                        let transformed =
                            self.transform.process_with_scratch(&mut samples, &mut spectrum, &mut scratch);
                        transformed.expect("the sizes are the plan's");
                        powers.iter_mut().zip(&spectrum).for_each(|(power, value)| power[lane] = value.norm_sqr());
                    }
                    for (filter, band) in self.filters.iter().zip(logarithms.chunks_exact_mut(frames)) {
                        let mut energies = filter.apply(&powers);
                        for energy in &mut energies {
                            *energy = ln(if *energy > self.min_energy { *energy } else { self.min_energy });
                        }
                        band[first..first + count].copy_from_slice(&energies[..count]);
                    }
                }
            },
        );
        Ok(logarithms)
    }
}

impl Filter {
    #[inline(always)]
    fn apply(&self, powers: &[[f32; LANES]]) -> [f32; LANES] {
        let mut energies = [0.0; LANES];
        for (weight, power) in self.weights.iter().zip(&powers[self.first_bin..]) {
            for lane in 0..LANES {
                energies[lane] += weight * power[lane];
            }
        }
        energies
    }
}

/// The logarithm of a positive, normal float. Unlike `f32::ln`, this is vectorised.
#[inline(always)]
fn ln(x: f32) -> f32 {
    const HALF_ROOT: u32 = std::f32::consts::FRAC_1_SQRT_2.to_bits();
    // x is 2^exponent times a mantissa near 1, whose logarithm is 2 atanh(s).
    let bits = x.to_bits().wrapping_sub(HALF_ROOT);
    let exponent = (bits.cast_signed() >> 23) as f32;
    let mantissa = f32::from_bits((bits & 0x7f_ffff) + HALF_ROOT);
    let s = (mantissa - 1.0) / (mantissa + 1.0);
    let z = s * s;
    exponent * std::f32::consts::LN_2 + s * (2.0 + z * (2.0 / 3.0 + z * (2.0 / 5.0 + z * (2.0 / 7.0))))
}
