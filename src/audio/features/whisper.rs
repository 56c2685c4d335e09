//! Whisper's log-mel spectrogram, at 16 kHz.

use std::f32::consts::LOG10_E;
use std::f64::consts::TAU;

use super::mel::{MelBands, triangle};
use crate::audio::clip::{Clip, Floats};
use crate::error::Result;

const WINDOW: usize = 400;
const HOP: usize = 160;
const HERTZ_PER_BIN: f64 = 40.0;
const MIN_ENERGY: f32 = 1e-10;
/// The range that is kept below a clip's peak, in powers of ten.
const DYNAMIC_RANGE: f32 = 8.0;
/// Slaney's scale is linear up to this mel, at 1 kHz, and logarithmic above.
const LAST_LINEAR_MEL: f64 = 15.0;

pub(in crate::audio) struct Whisper {
    window: Vec<f32>,
    bands: MelBands,
}

pub(super) fn frames(samples: usize) -> usize {
    samples / HOP
}

impl Whisper {
    pub fn new(bands: usize) -> Self {
        let log_step = 6.4f64.ln() / 27.0;
        let hertz = |mel: f64| match mel / LAST_LINEAR_MEL {
            linear @ ..1.0 => 1000.0 * linear,
            _ => 1000.0 * ((mel - LAST_LINEAR_MEL) * log_step).exp(),
        };
        let step = (LAST_LINEAR_MEL + 8f64.ln() / log_step) / (bands + 1) as f64;
        let corners: Vec<f64> = (0..bands + 2).map(|corner| hertz(corner as f64 * step)).collect();
        let weight = |band: usize, bin: usize| {
            let corners = [corners[band], corners[band + 1], corners[band + 2]];
            triangle(bin as f64 * HERTZ_PER_BIN, corners) * 2.0 / (corners[2] - corners[0])
        };
        let hann = (0..WINDOW).map(|at| (0.5 - 0.5 * (TAU * at as f64 / WINDOW as f64).cos()) as f32).collect();
        Self { window: hann, bands: MelBands::new(WINDOW, bands, MIN_ENERGY, weight) }
    }

    /// The features of `waveform`, padded with silence to `padded` samples. Silent frames are left to [`Clip::fill`].
    pub fn apply(&self, waveform: &Clip, padded: usize) -> Result<Clip> {
        let samples = &waveform.values[..];
        let computed = frames(padded).min((samples.len() + WINDOW / 2).div_ceil(HOP));
        let mut values = self.bands.logarithms(
            computed,
            #[inline(always)]
            |frame, out| {
                let start = (frame * HOP) as isize - (WINDOW / 2) as isize;
                match usize::try_from(start).ok().and_then(|start| samples.get(start..start + WINDOW)) {
                    Some(inside) => {
                        for ((out, sample), weight) in out.iter_mut().zip(inside).zip(&self.window) {
                            *out = sample * weight;
                        }
                    }
                    None => {
                        for ((out, at), weight) in out.iter_mut().zip(start..).zip(&self.window) {
                            *out = reflected(samples, padded, at) * weight;
                        }
                    }
                }
            },
        )?;
        let floor = largest(&values) * LOG10_E - DYNAMIC_RANGE;
        let scaled = |power_of_ten: f32| (if power_of_ten > floor { power_of_ten } else { floor } + 4.0) / 4.0;
        values.iter_mut().for_each(|value| *value = scaled(*value * LOG10_E));
        let len = frames(padded).min(samples.len().div_ceil(HOP));
        Ok(Clip {
            values: Floats::Transient(values),
            rows: self.bands.bands(),
            len,
            fill: scaled(MIN_ENERGY.log10()),
            stage: waveform.stage,
        })
    }
}

/// A sample of the padded waveform, which is mirrored at both ends.
fn reflected(samples: &[f32], padded: usize, at: isize) -> f32 {
    let last = padded - 1;
    samples.get(last.abs_diff(last.abs_diff(at.unsigned_abs()))).copied().unwrap_or(0.0)
}

fn largest(values: &[f32]) -> f32 {
    let (blocks, rest) = values.as_chunks::<16>();
    let mut lanes = [f32::MIN; 16];
    for block in blocks {
        for (lane, &value) in lanes.iter_mut().zip(block) {
            *lane = if value > *lane { value } else { *lane };
        }
    }
    lanes.iter().chain(rest).copied().fold(f32::MIN, f32::max)
}
