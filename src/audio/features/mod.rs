//! Log-mel features of a mono waveform.

mod kaldi;
mod mel;
#[cfg(feature = "cli")]
mod spectrograms;
mod whisper;

use self::kaldi::Kaldi;
#[cfg(feature = "cli")]
pub(crate) use self::spectrograms::Spectrograms;
use self::whisper::Whisper;
use super::clip::Clip;
use super::options::{Audio, AudioFeatures, MAX_SAMPLES};
use crate::error::{Result, bail};

pub(super) enum Extractor {
    Whisper(Whisper),
    Kaldi(Kaldi),
}

impl AudioFeatures {
    /// The number of frames for a clip of `samples`.
    pub(super) fn frames(self, samples: usize, rate: u32) -> usize {
        match self {
            Self::Whisper => whisper::frames(samples),
            Self::Kaldi => kaldi::Framing::at(rate).frames(samples),
        }
    }
}

impl Extractor {
    /// None if `audio` asks for waveforms.
    pub fn new(audio: &Audio) -> Option<Self> {
        Some(match audio.features? {
            AudioFeatures::Whisper => Self::Whisper(Whisper::new(audio.bands)),
            AudioFeatures::Kaldi => Self::Kaldi(Kaldi::new(audio.rate, audio.bands)),
        })
    }

    pub fn apply(&self, mut waveform: Clip, audio: &Audio) -> Result<Clip> {
        if !waveform.values.iter().fold(true, |all, sample| all & sample.is_finite()) {
            bail!(Damaged, "the audio has a sample that is NaN or infinite");
        }
        if (audio.length_of(waveform.len) * audio.bands) as u64 > MAX_SAMPLES {
            bail!(Limit, "the clip's features exceed the limit of 2^28 values: Audio(seconds=) crops it");
        }
        match self {
            Self::Whisper(whisper) => {
                if audio.normalize {
                    waveform.normalize();
                }
                whisper.apply(&waveform, audio.fixed_samples().map_or(waveform.len, |samples| samples as usize))
            }
            Self::Kaldi(kaldi) => kaldi.apply(&waveform, audio.normalize),
        }
    }
}
