//! The flags that are an `Audio`'s options.

use crate::cli::decode_flags::SharedFlags;
use crate::cli::{given, positive, variant};
use crate::error::Result;
use crate::{Audio, AudioFeatures};

#[derive(clap::Args)]
#[command(next_help_heading = "Audio (--rate says that the columns of --decode are audio)")]
pub(in crate::cli) struct AudioFlags {
    /// The samples a second that every clip is resampled to
    #[arg(long, value_name = "N", requires = "decode")]
    #[cfg_attr(feature = "media", arg(conflicts_with = "ImageFlags"))]
    rate: Option<u32>,
    /// Pad or cut every clip to this length
    #[arg(long, value_name = "NUMBER", requires = "rate")]
    seconds: Option<f64>,
    /// Keep the channels apart
    #[arg(long, requires = "rate")]
    no_mono: bool,
    /// Give each clip zero mean and unit variance
    #[arg(long, requires = "rate")]
    normalize: bool,
    /// Give log-mel features in place of the waveform: whisper or kaldi
    #[arg(long, requires = "rate", value_parser = variant::<AudioFeatures>)]
    features: Option<AudioFeatures>,
    /// Their mel bands [default: 80]
    #[arg(long, value_name = "N", requires = "features", value_parser = positive)]
    bands: Option<usize>,
}

impl AudioFlags {
    /// None without `--rate`.
    pub fn audio(self, shared: &SharedFlags) -> Result<Option<Audio>> {
        let Some(rate) = self.rate else { return Ok(None) };
        let mut audio = Audio::new(rate).mono(!self.no_mono).normalize(self.normalize);
        audio = given(audio, self.seconds, Audio::seconds);
        audio = given(audio, shared.crop(variant)?, Audio::crop);
        audio = given(audio, self.features, Audio::features);
        audio = given(audio, self.bands, Audio::bands);
        audio = given(audio, shared.root.clone(), Audio::root);
        Ok(Some(given(audio, shared.damaged, Audio::damaged)))
    }
}
