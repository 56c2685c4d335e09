//! How a column of audio is decoded.

use std::ops::RangeInclusive;

use serde::Deserialize;

use crate::decode::{Damaged, RootLocation};
use crate::error::{Result, bail};

/// The allowed sample rates of files and batches.
pub(super) const RATES: RangeInclusive<u32> = 1000..=768_000;
/// The maximum samples in one clip, summed over channels, before and after resampling.
pub(super) const MAX_SAMPLES: u64 = 1 << 28;
const WHISPER_RATE: u32 = 16_000;
const DEFAULT_BANDS: usize = 80;
const MAX_BANDS: usize = 1024;

/// Which part of a longer clip [`Audio::seconds`] keeps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AudioCrop {
    /// The beginning.
    #[default]
    Start,
    /// The middle.
    Center,
    /// A random part, chosen again in each epoch.
    Random,
}

/// Log-mel features to return instead of a waveform. Both kinds have 100 frames per second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AudioFeatures {
    /// Whisper's spectrogram, `[bands, frames]`.
    Whisper,
    /// Kaldi's filterbank, `[frames, bands]`.
    Kaldi,
}

/// How a loader decodes a column of WAV, FLAC, MP3, Ogg Vorbis, Opus or M4A files.
///
/// A clip is mixed to mono, resampled, cropped, normalised and turned into features, in that order.
/// `<column>_mask` is true for the samples or frames that are not padding.
///
/// ```
/// use sheaf::{Audio, AudioFeatures, Dataset, Loader};
///
/// let whisper = Audio::new(16_000).seconds(30.0).features(AudioFeatures::Whisper);
/// let data = Dataset::open("data/speech/metadata.csv")?;
/// let loader = Loader::builder(&data).batch_size(2).decode("file_name", whisper).build()?;
/// assert_eq!(loader.iter()?.next().unwrap()?.tensor::<f32>("file_name")?.shape(), [2, 80, 3000]);
/// # Ok::<(), sheaf::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Audio {
    pub(super) rate: u32,
    seconds: Option<f64>,
    pub(super) crop: AudioCrop,
    pub(super) mono: bool,
    pub(super) normalize: bool,
    pub(super) features: Option<AudioFeatures>,
    pub(super) bands: usize,
    pub(super) root: Option<RootLocation>,
    pub(super) damaged: Damaged,
}

impl Audio {
    /// Whole mono waveforms at the sample rate `rate`, as `float32[T]`, padded with zeros to the batch's longest.
    pub fn new(rate: u32) -> Self {
        Self {
            rate,
            seconds: None,
            crop: AudioCrop::default(),
            mono: true,
            normalize: false,
            features: None,
            bands: DEFAULT_BANDS,
            root: None,
            damaged: Damaged::default(),
        }
    }

    /// Pads or crops every clip to this length.
    pub fn seconds(self, seconds: f64) -> Self {
        Self { seconds: Some(seconds), ..self }
    }

    /// Which part of a longer clip is kept.
    pub fn crop(self, crop: AudioCrop) -> Self {
        Self { crop, ..self }
    }

    /// Whether the channels are averaged. Otherwise a clip is `[C, T]`.
    pub fn mono(self, mono: bool) -> Self {
        Self { mono, ..self }
    }

    /// Whether to normalise each clip to zero mean and unit variance: its samples,
    /// or each band of [`AudioFeatures::Kaldi`].
    pub fn normalize(self, normalize: bool) -> Self {
        Self { normalize, ..self }
    }

    /// Returns these features instead of the waveform.
    pub fn features(self, features: AudioFeatures) -> Self {
        Self { features: Some(features), ..self }
    }

    /// The number of mel bands, 80 by default.
    pub fn bands(self, bands: usize) -> Self {
        Self { bands, ..self }
    }

    /// The folder or URL that paths are relative to, instead of the dataset's own folder.
    pub fn root(self, root: impl Into<String>) -> Self {
        Self { root: Some(RootLocation(root.into())), ..self }
    }

    /// How to handle a cell that is null or cannot be decoded.
    pub fn damaged(self, damaged: Damaged) -> Self {
        Self { damaged, ..self }
    }

    /// Validates the options. Building a loader does this too.
    pub fn check(&self) -> Result<()> {
        let Self { rate, bands, .. } = *self;
        if !RATES.contains(&rate) {
            bail!(
                Value,
                "Audio's rate must be from {} to {} samples a second, and is {rate}",
                RATES.start(),
                RATES.end()
            );
        }
        match (self.seconds, self.fixed_samples()) {
            (Some(seconds), Some(0)) => bail!(Value, "Audio's seconds must be above 0, and is {seconds}"),
            (_, Some(samples)) if samples > MAX_SAMPLES => {
                bail!(Limit, "Audio's seconds exceeds the limit of 2^28 samples")
            }
            (None, _) if self.crop != AudioCrop::Start => {
                bail!(Value, "Audio's crop needs seconds, which sets the length of the crop")
            }
            _ => {}
        }
        match self.features {
            None if bands != DEFAULT_BANDS => {
                bail!(Value, "Audio's bands needs features='whisper' or features='kaldi'")
            }
            Some(_) if !(1..=MAX_BANDS).contains(&bands) => {
                bail!(Value, "Audio's bands must be from 1 to {MAX_BANDS}, and is {bands}")
            }
            Some(_) if !self.mono => bail!(Value, "Audio's features are made from one channel: leave out mono=False"),
            Some(AudioFeatures::Whisper) if rate != WHISPER_RATE => {
                bail!(Value, "Whisper's features need rate={WHISPER_RATE}, and the rate is {rate}")
            }
            Some(_) if self.fixed_samples().is_some_and(|samples| self.length_of(samples as usize) == 0) => {
                bail!(Value, "Audio's seconds is too short for one frame of features")
            }
            _ => Ok(()),
        }
    }

    /// The number of samples that every clip is padded or cropped to.
    pub(super) fn fixed_samples(&self) -> Option<u64> {
        self.seconds.map(|seconds| samples_in(seconds, self.rate))
    }

    /// The length in a batch, in samples or frames, of a clip of `samples`.
    pub(super) fn length_of(&self, samples: usize) -> usize {
        self.features.map_or(samples, |features| features.frames(samples, self.rate))
    }

    /// The options that affect a clip's values, for cache keys.
    pub(super) fn cache_options(&self) -> impl std::hash::Hash + use<> {
        (self.rate, self.fixed_samples(), self.crop, self.mono, self.normalize, self.features, self.bands)
    }
}

/// Rounded to the nearest sample, with ties to even as in Python.
pub(super) fn samples_in(seconds: f64, rate: u32) -> u64 {
    (seconds * f64::from(rate)).round_ties_even() as u64
}
