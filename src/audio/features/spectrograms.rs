//! Converts a batch's waveforms or features to spectrograms, for display.

use super::kaldi::Kaldi;
use crate::audio::clip::{Clip, Stage};
use crate::audio::{Audio, AudioFeatures};
use crate::error::Result;

pub(crate) struct Spectrograms {
    /// The number of leading axes before each spectrogram. Each channel of a waveform has its own spectrogram.
    pub outer_axes: usize,
    pub bands: usize,
    pub frames: usize,
    features: Option<AudioFeatures>,
    filterbank: Kaldi,
}

impl Spectrograms {
    /// For an array of this `shape` that was decoded with `audio`.
    pub fn new(audio: &Audio, shape: &[usize]) -> Self {
        let last = shape.len() - 1;
        let (outer_axes, frames) = match audio.features {
            Some(AudioFeatures::Whisper) => (last - 1, shape[last]),
            Some(AudioFeatures::Kaldi) => (last - 1, shape[last - 1]),
            None => (last, AudioFeatures::Kaldi.frames(shape[last], audio.rate)),
        };
        let filterbank = Kaldi::new(audio.rate, audio.bands);
        Self { outer_axes, bands: audio.bands, frames, features: audio.features, filterbank }
    }

    /// The `[bands, frames]` of one clip or channel.
    pub fn of(&self, values: &[f32]) -> Result<Vec<f32>> {
        let by_band = |values: &[f32]| {
            (0..self.bands).flat_map(|band| values.iter().skip(band).step_by(self.bands)).copied().collect()
        };
        Ok(match self.features {
            Some(AudioFeatures::Whisper) => values.to_vec(),
            Some(AudioFeatures::Kaldi) => by_band(values),
            None => {
                by_band(&self.filterbank.apply(&Clip::of_channels(vec![values.to_vec()], Stage::Whole)?, false)?.values)
            }
        })
    }
}
