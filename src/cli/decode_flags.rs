//! `--decode`, and the flags that images and audio share.

use super::{given, variant};
use crate::error::{Result, error};
use crate::{Damaged, Decoder, LoaderBuilder};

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

#[derive(clap::Args)]
#[command(next_help_heading = "Decoding (each flag is for every column of --decode)")]
pub(super) struct SharedFlags {
    /// Decode these columns of images, video or audio
    #[arg(long, value_name = "PATHS", value_delimiter = ',')]
    decode: Vec<String>,
    /// Decode a column of --decode under other keys, each with its own draws: a=image,b=image
    #[arg(long, value_name = "KEY=PATH", value_delimiter = ',', requires = "decode", value_parser = view)]
    views: Vec<(String, String)>,
    /// Of an image: center (the default), random or random_resized. Of audio: start (the default), center or random
    #[arg(long, requires = "decode")]
    crop: Option<String>,
    /// The folder or URL under which paths are found [default: the data's own]
    #[arg(long, value_name = "DIR", requires = "decode")]
    pub root: Option<String>,
    /// For a cell that is null or cannot be decoded: error or mask [default: error]
    #[arg(long, requires = "decode", value_parser = variant::<Damaged>)]
    pub damaged: Option<Damaged>,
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
        self.shared.decode.is_empty().then_some(builder).ok_or_else(|| error!(Value, "--decode needs --rate"))
    }
}

impl SharedFlags {
    /// Images and audio have different crops.
    pub fn crop<T>(&self, parse: impl FnOnce(&str) -> Result<T, String>) -> Result<Option<T>> {
        self.crop.as_deref().map(parse).transpose().map_err(|cause| error!(Value, "invalid value for --crop: {cause}"))
    }

    fn apply(self, builder: LoaderBuilder, decoder: impl Decoder + Clone) -> LoaderBuilder {
        let plain = self.decode.into_iter().filter(|path| self.views.iter().all(|(_, viewed)| viewed != path));
        let builder = given(builder, plain, |builder, path| builder.decode(path, decoder.clone()));
        given(builder, self.views, |builder, (key, path)| builder.decode_as(key, path, decoder.clone()))
    }
}

fn view(text: &str) -> Result<(String, String), String> {
    let (key, path) = text.split_once('=').ok_or("expected KEY=PATH, such as a=image")?;
    Ok((key.into(), path.into()))
}
