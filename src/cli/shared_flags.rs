//! The decoding flags that images and audio share.

use super::{choice, given, variant};
#[cfg(feature = "audio")]
use crate::AudioCrop;
#[cfg(feature = "media")]
use crate::Crop;
use crate::error::{Result, error};
use crate::{Damaged, Decoder, LoaderBuilder};

#[cfg(feature = "media")]
pub(super) const IMAGE_CROPS: [(&str, Crop); 3] =
    [("center", Crop::Center), ("random", Crop::Random), ("random_resized", Crop::RandomResized)];
#[cfg(feature = "audio")]
pub(super) const AUDIO_CROPS: [(&str, AudioCrop); 3] =
    [("start", AudioCrop::Start), ("center", AudioCrop::Center), ("random", AudioCrop::Random)];

#[derive(clap::Args)]
#[command(next_help_heading = "Decoding (each flag applies to every --decode column)")]
pub(super) struct SharedFlags {
    /// Decode these columns of images, video or audio
    #[arg(long, value_name = "PATHS", value_delimiter = ',')]
    pub decode: Vec<String>,
    /// Decode a --decode column under several keys, each augmented independently: a=image,b=image
    #[arg(long, value_name = "KEY=PATH", value_delimiter = ',', requires = "decode", value_parser = view)]
    views: Vec<(String, String)>,
    /// For images: center (default), random or random_resized. For audio: start (default), center or random
    #[arg(long, requires = "decode", value_parser = crop_name)]
    #[cfg_attr(feature = "audio", arg(requires_if("start", "rate")))]
    crop: Option<String>,
    /// The folder or URL that relative paths are resolved against [default: the dataset's folder]
    #[arg(long, value_name = "DIR", requires = "decode")]
    pub root: Option<String>,
    /// For a value that is null or cannot be decoded: error or mask [default: error]
    #[arg(long, requires = "decode", value_parser = variant::<Damaged>)]
    pub damaged: Option<Damaged>,
}

impl SharedFlags {
    /// Looks up `--crop` among the crops that this kind of `media` supports.
    pub fn crop<T: Copy>(&self, media: &str, crops: &[(&str, T)]) -> Result<Option<T>> {
        let crop = self.crop.as_deref().map(|name| choice(name, crops)).transpose();
        crop.map_err(|cause| error!(Value, "this --crop does not apply to {media}: {cause}"))
    }

    pub fn apply(self, builder: LoaderBuilder, decoder: impl Decoder + Clone) -> LoaderBuilder {
        let plain = self.decode.into_iter().filter(|path| self.views.iter().all(|(_, viewed)| viewed != path));
        let builder = given(builder, plain, |builder, path| builder.decode(path, decoder.clone()));
        given(builder, self.views, |builder, (key, path)| builder.decode_as(key, path, decoder.clone()))
    }
}

/// Accepts the name of any image or audio crop.
fn crop_name(text: &str) -> Result<String, String> {
    let mut names = std::collections::BTreeSet::new();
    #[cfg(feature = "media")]
    names.extend(IMAGE_CROPS.map(|(name, _)| (name, name)));
    #[cfg(feature = "audio")]
    names.extend(AUDIO_CROPS.map(|(name, _)| (name, name)));
    choice(text, &Vec::from_iter(names)).map(str::to_owned)
}

fn view(text: &str) -> Result<(String, String), String> {
    let (key, path) = text.split_once('=').ok_or("expected KEY=PATH, such as a=image")?;
    Ok((key.into(), path.into()))
}
