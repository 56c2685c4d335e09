//! The flags for the options of `Audio`.

use crate::cli::shared_flags::SharedFlags;
use crate::cli::{given, positive, variant};
use crate::error::Result;
use crate::{Audio, AudioFeatures};

#[derive(clap::Args)]
#[command(next_help_heading = "Audio (with --rate, the --decode columns are audio)")]
pub(in crate::cli) struct AudioFlags {
    /// Resample every clip to this sample rate, in Hz
    #[arg(long, value_name = "N", requires = "decode")]
    #[cfg_attr(feature = "media", arg(conflicts_with = "ImageFlags"))]
    rate: Option<u32>,
    /// Pad or crop every clip to this many seconds
    #[arg(long, value_name = "NUMBER", requires = "rate")]
    seconds: Option<f64>,
    /// Keep the channels instead of mixing to mono
    #[arg(long, requires = "rate")]
    no_mono: bool,
    /// Normalize each clip to zero mean and unit variance
    #[arg(long, requires = "rate")]
    normalize: bool,
    /// Return log-mel features instead of the waveform: whisper or kaldi
    #[arg(long, requires = "rate", value_parser = variant::<AudioFeatures>)]
    features: Option<AudioFeatures>,
    /// The number of mel bands [default: 80]
    #[arg(long, value_name = "N", requires = "features", value_parser = positive)]
    bands: Option<usize>,
}

impl AudioFlags {
    /// Returns `None` without `--rate`.
    pub fn audio(self, shared: &SharedFlags) -> Result<Option<Audio>> {
        let Some(rate) = self.rate else { return Ok(None) };
        let mut audio = Audio::new(rate).mono(!self.no_mono).normalize(self.normalize);
        audio = given(audio, self.seconds, Audio::seconds);
        audio = given(audio, shared.crop("audio")?, Audio::crop);
        audio = given(audio, self.features, Audio::features);
        audio = given(audio, self.bands, Audio::bands);
        audio = given(audio, shared.root.clone(), Audio::root);
        Ok(Some(given(audio, shared.damaged, Audio::damaged)))
    }
}
