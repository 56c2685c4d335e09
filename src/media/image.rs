//! How a column of images is decoded, resized, cropped and laid out.

use std::hash::Hash;

use serde::Deserialize;

use super::along::Along;
use super::augment::{NO_JITTER, Policy};
use super::geometry::Size;
use super::pixels::Sample;
use crate::column::ColumnPath;
use crate::decode::{Damaged, RootLocation};
use crate::tensor::DType;

/// The maximum pixels in an image, both as stored and after resizing.
pub(crate) const MAX_PIXELS: usize = 1 << 28;

pub(super) const DEFAULT_SCALE: (f64, f64) = (0.08, 1.0);
pub(super) const DEFAULT_RATIO: (f64, f64) = (3.0 / 4.0, 4.0 / 3.0);
/// A smaller `std` could be meant for values from 0 to 1.
const MIN_STD_OF_LEVELS: f64 = 16.0;

/// How an image is cropped to [`Image::size`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Crop {
    /// A centre crop. A smaller image gets a black border.
    #[default]
    Center,
    /// A crop at a random position.
    Random,
    /// A crop of random area and aspect ratio, which is then resized.
    RandomResized,
}

/// The interpolation that is used to resize an image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Filter {
    /// Antialiased bilinear.
    #[default]
    Bilinear,
    /// Antialiased bicubic, which is sharper.
    Bicubic,
    /// Nearest neighbour.
    Nearest,
}

/// The channels that an image is converted to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ColorMode {
    /// Red, green and blue. Transparency is dropped.
    #[default]
    Rgb,
    /// One channel of brightness.
    Gray,
    /// Red, green, blue and alpha.
    Rgba,
    /// The raw values of a palette or grey image, as `int64[H, W]`. It is resized with [`Filter::Nearest`].
    Index,
}

/// The position of the channel axis.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Channels {
    /// `[C, H, W]`
    #[default]
    First,
    /// `[H, W, C]`
    Last,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Resize {
    ShortSide(usize),
    Exactly(Size),
}

/// How a loader decodes a column of JPEG, PNG, WebP, BMP, GIF or TIFF images, or of video frames.
///
/// An image is rotated upright, converted, resized, cropped, flipped, augmented, normalised and erased, in that order.
///
/// ```
/// use sheaf::{Crop, DType, Image};
///
/// let train = Image::new().size(224, 224).crop(Crop::RandomResized).flip(0.5);
/// let test = Image::new().resize(256).size(224, 224).dtype(DType::Float32).mean([0.5]).std([0.25]);
/// assert!(train.check().is_ok() && test.check().is_ok());
/// assert!(Image::new().mean([0.5]).check().is_err());
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Image {
    pub(super) size: Option<Size>,
    pub(super) sizes: Option<Vec<Size>>,
    pub(super) resize: Option<Resize>,
    pub(super) crop: Crop,
    pub(super) scale: (f64, f64),
    pub(super) ratio: (f64, f64),
    pub(super) flip: f64,
    pub(super) filter: Filter,
    pub(super) padding: usize,
    pub(super) policy: Option<Policy>,
    pub(super) jitter: [(f64, f64); 4],
    pub(super) gray: f64,
    pub(super) blur: f64,
    pub(super) erase: f64,
    pub(super) along: Vec<(ColumnPath, Along)>,
    pub(super) exif: bool,
    pub(crate) mode: ColorMode,
    pub(crate) dtype: DType,
    has_dtype: bool,
    pub(super) mean: Option<Vec<f64>>,
    pub(super) std: Option<Vec<f64>>,
    pub(crate) channels: Channels,
    pub(crate) boxes: bool,
    pub(crate) root: Option<RootLocation>,
    pub(crate) damaged: Damaged,
    pub(super) frames: Option<usize>,
    pub(super) every: Option<usize>,
}

impl Default for Image {
    fn default() -> Self {
        Self {
            size: None,
            sizes: None,
            resize: None,
            crop: Crop::default(),
            scale: DEFAULT_SCALE,
            ratio: DEFAULT_RATIO,
            flip: 0.0,
            filter: Filter::default(),
            padding: 0,
            policy: None,
            jitter: NO_JITTER,
            gray: 0.0,
            blur: 0.0,
            erase: 0.0,
            along: Vec::new(),
            exif: true,
            mode: ColorMode::default(),
            dtype: DType::UInt8,
            has_dtype: false,
            mean: None,
            std: None,
            channels: Channels::default(),
            boxes: false,
            root: None,
            damaged: Damaged::default(),
            frames: None,
            every: None,
        }
    }
}

impl Image {
    /// Whole images as `uint8[3, H, W]`, padded with zeros to the batch's largest, with `<column>_size`.
    pub fn new() -> Self {
        Self::default()
    }

    /// The size of the crop.
    pub fn size(self, height: usize, width: usize) -> Self {
        Self { size: Some(Size { height, width }), sizes: None, ..self }
    }

    /// Picks the height and width with the nearest aspect ratio for each image, resizes to cover it, and crops to it.
    ///
    /// A loader that is bucketed by the column returns batches of one size.
    pub fn sizes(self, sizes: impl IntoIterator<Item = (usize, usize)>) -> Self {
        let sizes = sizes.into_iter().map(|(height, width)| Size { height, width }).collect();
        Self { sizes: Some(sizes), size: None, ..self }
    }

    /// Resizes so that the short side has this length. Resized images are cached for later epochs.
    pub fn resize(self, short_side: usize) -> Self {
        Self { resize: Some(Resize::ShortSide(short_side)), ..self }
    }

    /// As [`Self::resize`], to exactly this size.
    pub fn resize_to(self, height: usize, width: usize) -> Self {
        Self { resize: Some(Resize::Exactly(Size { height, width })), ..self }
    }

    /// How to crop.
    pub fn crop(self, crop: Crop) -> Self {
        Self { crop, ..self }
    }

    /// The range of area fractions that [`Crop::RandomResized`] samples from.
    pub fn scale(self, least: f64, most: f64) -> Self {
        Self { scale: (least, most), ..self }
    }

    /// The range of aspect ratios (width over height) that [`Crop::RandomResized`] samples from.
    pub fn ratio(self, least: f64, most: f64) -> Self {
        Self { ratio: (least, most), ..self }
    }

    /// The probability of a horizontal flip.
    pub fn flip(self, probability: f64) -> Self {
        Self { flip: probability, ..self }
    }

    /// The interpolation for resizing.
    pub fn filter(self, filter: Filter) -> Self {
        Self { filter, ..self }
    }

    /// The width of a black border that is added on each side before [`Crop::Random`], in pixels.
    pub fn padding(self, padding: usize) -> Self {
        Self { padding, ..self }
    }

    /// TrivialAugmentWide or RandAugment.
    pub fn policy(self, policy: Policy) -> Self {
        Self { policy: Some(policy), ..self }
    }

    /// ColorJitter: how far each of the first three may differ from 1, and the hue from 0 (by at most 0.5).
    pub fn jitter(self, brightness: f64, contrast: f64, saturation: f64, hue: f64) -> Self {
        let factors = |amount: f64| ((1.0 - amount).max(0.0), 1.0 + amount);
        self.jitter_between([factors(brightness), factors(contrast), factors(saturation), (-hue, hue)])
    }

    /// As [`Self::jitter`], with a minimum and a maximum for each.
    pub fn jitter_between(self, ranges: [(f64, f64); 4]) -> Self {
        Self { jitter: ranges, ..self }
    }

    /// The probability of converting an image to grey. The number of channels is unchanged.
    pub fn gray(self, probability: f64) -> Self {
        Self { gray: probability, ..self }
    }

    /// The probability of a Gaussian blur, whose standard deviation is from 0.1 to 2 pixels.
    pub fn blur(self, probability: f64) -> Self {
        Self { blur: probability, ..self }
    }

    /// The probability of RandomErasing, which sets a rectangle to zero after normalising.
    pub fn erase(self, probability: f64) -> Self {
        Self { erase: probability, ..self }
    }

    /// Adds a column that is resized, cropped, flipped and warped with the image.
    pub fn along(mut self, path: impl Into<ColumnPath>, along: Along) -> Self {
        self.along.push((path.into(), along));
        self
    }

    /// Whether to apply an image's EXIF or XMP orientation. The default is true.
    pub fn exif(self, exif: bool) -> Self {
        Self { exif, ..self }
    }

    /// The channels to convert to.
    pub fn mode(self, mode: ColorMode) -> Self {
        let usual = if mode == ColorMode::Index { DType::Int64 } else { DType::UInt8 };
        Self { mode, dtype: if self.has_dtype { self.dtype } else { usual }, ..self }
    }

    /// [`DType::UInt8`], or a float dtype with values from 0 to 1. [`ColorMode::Index`] accepts any integer dtype.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype, has_dtype: true, ..self }
    }

    /// The mean to subtract: one number, or one per channel.
    /// A mean above 1 puts `mean` and `std` on a scale of 0 to 255.
    pub fn mean(self, mean: impl Into<Vec<f64>>) -> Self {
        Self { mean: Some(mean.into()), ..self }
    }

    /// The standard deviation to divide by: one number, or one per channel.
    pub fn std(self, std: impl Into<Vec<f64>>) -> Self {
        Self { std: Some(std.into()), ..self }
    }

    /// The position of the channel axis.
    pub fn channels(self, channels: Channels) -> Self {
        Self { channels, ..self }
    }

    /// Whether the batch has `<column>_box`, each crop's top, left, height and width, and `<column>_flipped`.
    pub fn boxes(self, boxes: bool) -> Self {
        Self { boxes, ..self }
    }

    /// The folder or URL that paths are relative to, instead of the dataset's own folder.
    pub fn root(self, root: impl Into<String>) -> Self {
        Self { root: Some(RootLocation(root.into())), ..self }
    }

    /// How to handle a cell that is null or cannot be decoded.
    pub fn damaged(self, damaged: Damaged) -> Self {
        Self { damaged, ..self }
    }

    /// The mean and the standard deviation of one channel.
    pub(crate) fn normalising(&self, channel: usize) -> (f64, f64) {
        let own = |values: &Vec<f64>| values[channel % values.len()];
        (self.mean.as_ref().map_or(0.0, own), self.std.as_ref().map_or(1.0, own))
    }

    /// The sample type that a source of more than 8 bits is decoded to.
    pub(super) fn deep_sample(&self) -> Sample {
        match self.mode {
            ColorMode::Index => Sample::Quantity,
            _ if self.dtype.is_float() => Sample::Float,
            _ => Sample::Byte,
        }
    }

    /// The filter that is used.
    pub(super) fn resampling(&self) -> Filter {
        if self.mode == ColorMode::Index { Filter::Nearest } else { self.filter }
    }

    /// Whether images are resized before any random draw, and so can be cached for later epochs.
    pub(super) fn is_resized(&self) -> bool {
        self.resize.is_some() || self.sizes.is_some()
    }

    /// The options that affect the pixels of a resized image, for cache keys.
    pub(super) fn cache_options(&self) -> impl Hash {
        (self.resize, &self.sizes, self.filter, self.deep_sample(), self.exif)
    }

    /// The value of white on the scale of `mean` and `std`: 1, unless they are too large for values from 0 to 1.
    pub(crate) fn full_level(&self) -> f64 {
        let largest = |values: &Option<Vec<f64>>| values.iter().flatten().copied().fold(0.0, f64::max);
        match (largest(&self.mean), largest(&self.std)) {
            (mean, std) if mean > 255.0 || std > 256.0 => 65535.0,
            (mean, std) if mean > 1.0 || std >= MIN_STD_OF_LEVELS => 255.0,
            _ => 1.0,
        }
    }

    /// The size of every image in a batch, if the options fix it.
    pub(crate) fn fixed_size(&self) -> Option<Size> {
        match (self.size, self.sizes.as_deref(), self.resize) {
            (Some(size), ..) | (_, Some(&[size]), _) | (.., Some(Resize::Exactly(size))) => Some(size),
            _ => None,
        }
    }

    /// The axes of one image, in batch order.
    pub(crate) fn axes<T: From<usize>>(&self, height: T, width: T) -> Vec<T> {
        match self.channels {
            _ if self.mode == ColorMode::Index => vec![height, width],
            Channels::First => vec![self.mode.channels().into(), height, width],
            Channels::Last => vec![height, width, self.mode.channels().into()],
        }
    }

    /// The size of the images in an array, whose last axes are the image's.
    pub(crate) fn size_in(&self, shape: &[usize]) -> Size {
        let width = shape.len() - 1 - usize::from(self.channels == Channels::Last && self.mode != ColorMode::Index);
        Size { height: shape[width - 1], width: shape[width] }
    }
}

impl ColorMode {
    pub(crate) fn channels(self) -> usize {
        match self {
            Self::Gray | Self::Index => 1,
            Self::Rgb => 3,
            Self::Rgba => 4,
        }
    }
}
