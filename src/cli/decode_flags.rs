//! Builds the decoder for `--decode` from the image or audio flags.

use super::shared_flags::SharedFlags;
use crate::LoaderBuilder;
use crate::error::Result;

#[derive(clap::Args)]
pub(super) struct DecodeFlags {
    #[command(flatten)]
    shared: SharedFlags,
    #[cfg(feature = "media")]
    #[command(flatten)]
    images: super::images::ImageFlags,
    #[cfg(feature = "audio")]
    #[command(flatten)]
    audio: super::audio::AudioFlags,
}

impl DecodeFlags {
    pub fn apply(self, builder: LoaderBuilder) -> Result<LoaderBuilder> {
        #[cfg(feature = "audio")]
        if let Some(audio) = self.audio.audio(&self.shared)? {
            return Ok(self.shared.apply(builder, audio));
        }
        #[cfg(feature = "media")]
        return self.images.image(&self.shared).map(|image| self.shared.apply(builder, image));
        #[cfg(not(feature = "media"))]
        self.shared
            .decode
            .is_empty()
            .then_some(builder)
            .ok_or_else(|| crate::error::error!(Value, "--decode needs --rate"))
    }
}
