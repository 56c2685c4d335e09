//! The decoding flags that images and audio share.

use serde::de::DeserializeOwned;

use super::{choice, given, variant};
use crate::error::{Result, error};
use crate::{Damaged, Decoder, LoaderBuilder, parse_choice};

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
    /// Parses `--crop` as one of the crops that this kind of `media` supports.
    pub fn crop<T: DeserializeOwned>(&self, media: &str) -> Result<Option<T>> {
        let crop = self.crop.as_deref().map(variant::<T>).transpose();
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
    // A failed parse lists all the names.
    let mut names = std::collections::BTreeSet::<&str>::new();
    #[cfg(feature = "media")]
    names.extend(parse_choice::<crate::Crop>("").err().unwrap_or_default());
    #[cfg(feature = "audio")]
    names.extend(parse_choice::<crate::AudioCrop>("").err().unwrap_or_default());
    choice(text, &Vec::from_iter(names.into_iter().map(|name| (name, name)))).map(str::to_owned)
}

fn view(text: &str) -> Result<(String, String), String> {
    let (key, path) = text.split_once('=').ok_or("expected KEY=PATH, such as a=image")?;
    Ok((key.into(), path.into()))
}
