//! How a column of audio is decoded.

use std::ops::RangeInclusive;

use serde::Deserialize;

use crate::decode::{Damaged, Place};
use crate::error::{Result, bail};

/// The sample rates of files and of batches.
pub(super) const RATES: RangeInclusive<u32> = 1000..=768_000;
/// The most samples of one clip in all its channels, before and after resampling.
pub(super) const MAX_SAMPLES: u64 = 1 << 28;
const WHISPER_RATE: u32 = 16_000;
const USUAL_BANDS: usize = 80;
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
    /// Any part, drawn anew in each epoch.
    Random,
}

/// The log-mel features that take the place of a waveform. Both have 100 frames a second.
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
/// `<column>_mask` marks its real samples or frames.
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
    pub(super) root: Option<Place>,
    pub(super) damaged: Damaged,
}

impl Audio {
    /// Whole mono waveforms of `rate` samples a second, as `float32[T]`, padded with zeros to the batch's longest.
    pub fn new(rate: u32) -> Self {
        Self {
            rate,
            seconds: None,
            crop: AudioCrop::default(),
            mono: true,
            normalize: false,
            features: None,
            bands: USUAL_BANDS,
            root: None,
            damaged: Damaged::default(),
        }
    }

    /// Pads or cuts every clip to this length.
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

    /// Whether each clip gets zero mean and unit variance: its samples, or each band of [`AudioFeatures::Kaldi`].
    pub fn normalize(self, normalize: bool) -> Self {
        Self { normalize, ..self }
    }

    /// Gives these features in place of the waveform.
    pub fn features(self, features: AudioFeatures) -> Self {
        Self { features: Some(features), ..self }
    }

    /// The mel bands of the features, 80 by default.
    pub fn bands(self, bands: usize) -> Self {
        Self { bands, ..self }
    }

    /// The folder or URL under which paths are found, in place of the dataset's own folder.
    pub fn root(self, root: impl Into<String>) -> Self {
        Self { root: Some(Place(root.into())), ..self }
    }

    /// What becomes of a cell that is null or cannot be decoded.
    pub fn damaged(self, damaged: Damaged) -> Self {
        Self { damaged, ..self }
    }

    /// Refuses options that make no sense for any clip. Building a loader does this too.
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
                bail!(Limit, "Audio's seconds passes the limit of 2^28 samples")
            }
            (None, _) if self.crop != AudioCrop::Start => {
                bail!(Value, "Audio's crop needs seconds, which says how long a part is kept")
            }
            _ => {}
        }
        match self.features {
            None if bands != USUAL_BANDS => bail!(Value, "Audio's bands needs features='whisper' or features='kaldi'"),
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

    /// The samples that every clip is padded or cut to.
    pub(super) fn fixed_samples(&self) -> Option<u64> {
        self.seconds.map(|seconds| samples_in(seconds, self.rate))
    }

    /// The samples or frames that a batch has for so many samples.
    pub(super) fn length_of(&self, samples: usize) -> usize {
        self.features.map_or(samples, |features| features.frames(samples, self.rate))
    }

    /// The options that decide a clip's values.
    pub(super) fn deciders(&self) -> impl std::hash::Hash + use<> {
        (self.rate, self.fixed_samples(), self.crop, self.mono, self.normalize, self.features, self.bands)
    }
}

/// To the nearest sample, as Python rounds.
pub(super) fn samples_in(seconds: f64, rate: u32) -> u64 {
    (seconds * f64::from(rate)).round_ties_even() as u64
}
