//! Kaldi's filterbank, with its default options and no dither.

use std::f64::consts::TAU;

use super::mel::{MelBands, triangle};
use crate::audio::clip::{Clip, Floats, mean_of, standardize};
use crate::error::Result;
use crate::memory::zeros;

const LOWEST_HERTZ: f64 = 20.0;
const PREEMPHASIS: f32 = 0.97;
/// Kaldi takes samples as 16-bit integers.
const FULL_SCALE: f64 = 32768.0;
/// Avoids a division by zero on a constant band.
const MIN_VARIANCE: f64 = 1e-12;

pub(in crate::audio) struct Kaldi {
    framing: Framing,
    window: Vec<f32>,
    bands: MelBands,
}

/// Frames of 25 ms with a hop of 10 ms. Only frames that fit entirely in the clip are used.
#[derive(Clone, Copy)]
pub(super) struct Framing {
    size: usize,
    hop: usize,
}

impl Framing {
    pub fn at(rate: u32) -> Self {
        Self { size: rate as usize / 40, hop: rate as usize / 100 }
    }

    pub fn frames(self, samples: usize) -> usize {
        samples.checked_sub(self.size).map_or(0, |spare| spare / self.hop + 1)
    }
}

impl Kaldi {
    pub fn new(rate: u32, bands: usize) -> Self {
        let framing = Framing::at(rate);
        let size = framing.size.next_power_of_two();
        let mel = |hertz: f64| 1127.0 * (hertz / 700.0).ln_1p();
        let lowest = mel(LOWEST_HERTZ);
        let step = (mel(f64::from(rate) / 2.0) - lowest) / (bands + 1) as f64;
        let bins: Vec<f64> = (0..=size / 2).map(|bin| mel(bin as f64 * f64::from(rate) / size as f64)).collect();
        let weight =
            |band: usize, bin: usize| triangle(bins[bin], [0, 1, 2].map(|at| lowest + (band + at) as f64 * step));
        let povey = |at: usize| (0.5 - 0.5 * (TAU * at as f64 / (framing.size - 1) as f64).cos()).powf(0.85);
        let window = (0..framing.size).map(|at| (povey(at) * FULL_SCALE) as f32).collect();
        Self { framing, window, bands: MelBands::new(size, bands, f32::EPSILON, weight) }
    }

    pub fn apply(&self, waveform: &Clip, normalize: bool) -> Result<Clip> {
        let Framing { size, hop } = self.framing;
        let frames = self.framing.frames(waveform.len);
        let bands = self.bands.bands();
        let mut by_band = self.bands.logarithms(
            frames,
            #[inline(always)]
            |frame, out| {
                let samples = &waveform.values[frame * hop..][..size];
                let mean = mean_of(samples, f64::from) as f32;
                // The window is zero at the first sample.
                out[0] = 0.0;
                for (((out, sample), before), weight) in
                    out[1..].iter_mut().zip(&samples[1..]).zip(samples).zip(&self.window[1..])
                {
                    *out = ((sample - mean) - PREEMPHASIS * (before - mean)) * weight;
                }
                out[size..].fill(0.0);
            },
        )?;
        if normalize {
            by_band.chunks_exact_mut(frames.max(1)).for_each(|band| standardize(band, MIN_VARIANCE));
        }
        let mut values = zeros(by_band.len())?;
        for (frame, out) in values.chunks_exact_mut(bands).enumerate() {
            out.iter_mut().zip(by_band[frame..].iter().step_by(frames)).for_each(|(out, value)| *out = *value);
        }
        Ok(Clip { values: Floats::Transient(values), rows: 1, len: frames, fill: 0.0, stage: waveform.stage })
    }
}
