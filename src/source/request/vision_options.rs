//! The options of WebDataset and COCO, and their syntax in `format=`.

use super::text_options::options_in;
use crate::error::{Result, bail};

/// Options for reading WebDataset shards.
///
/// ```
/// use sheaf::{Format, WebDatasetOptions};
/// assert_eq!("webdataset:decompress".parse::<Format>()?, Format::WebDataset(WebDatasetOptions::default().decompress()));
/// # Ok::<(), sheaf::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct WebDatasetOptions {
    pub(in crate::source) decompresses: bool,
}

impl WebDatasetOptions {
    /// A member such as `a.json.gz` is decompressed, and read by the suffix before `.gz`: `decompress`.
    pub fn decompress(self) -> Self {
        Self { decompresses: true }
    }

    pub(super) fn parse(self, text: &str) -> Result<Self> {
        options_in(text).try_fold(self, |options, option| match option {
            "decompress" => Ok(options.decompress()),
            _ => bail!(Value, "format has the WebDataset option '{option}'; expected decompress"),
        })
    }

    pub(super) fn to_strings(self) -> Vec<String> {
        enabled_options([(self.decompresses, "decompress")])
    }
}

/// Options for reading COCO annotations.
///
/// ```
/// use sheaf::{CocoOptions, Format};
/// assert_eq!("coco:masks".parse::<Format>()?, Format::Coco(CocoOptions::default().masks()));
/// # Ok::<(), sheaf::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct CocoOptions {
    pub(in crate::source) has_masks: bool,
    pub(in crate::source) has_polygons: bool,
    pub(in crate::source) skips_unlisted: bool,
}

impl CocoOptions {
    /// Adds the column `mask`, a grayscale PNG that has `i + 1` on object `i` and 0 elsewhere: `masks`.
    pub fn masks(self) -> Self {
        Self { has_masks: true, ..self }
    }

    /// Adds `objects.polygons`, the points of each object's outlines: `polygons`.
    pub fn polygons(self) -> Self {
        Self { has_polygons: true, ..self }
    }

    /// Skips the annotations of images that the file does not list: `skip_unlisted`.
    pub fn skip_unlisted(self) -> Self {
        Self { skips_unlisted: true, ..self }
    }

    pub(super) fn parse(self, text: &str) -> Result<Self> {
        options_in(text).try_fold(self, |options, option| match option {
            "masks" => Ok(options.masks()),
            "polygons" => Ok(options.polygons()),
            "skip_unlisted" => Ok(options.skip_unlisted()),
            _ => bail!(Value, "format has the COCO option '{option}'; expected masks, polygons or skip_unlisted"),
        })
    }

    pub(super) fn to_strings(self) -> Vec<String> {
        enabled_options([
            (self.has_masks, "masks"),
            (self.has_polygons, "polygons"),
            (self.skips_unlisted, "skip_unlisted"),
        ])
    }
}

fn enabled_options<const N: usize>(options: [(bool, &str); N]) -> Vec<String> {
    options.into_iter().filter(|(is_set, _)| *is_set).map(|(_, name)| name.to_owned()).collect()
}
