//! How a column of pictures is decoded, resized, cropped and laid out.

use std::hash::Hash;

use super::along::Along;
use super::augment::{NO_JITTER, Policy};
use super::geometry::Size;
use super::pixels::Sample;
use crate::column::ColumnPath;
use crate::decode::{Damaged, Place};
use crate::tensor::DType;

/// The most pixels of a picture, as it is stored and after resizing.
pub(crate) const MAX_PIXELS: usize = 1 << 28;

pub(super) const USUAL_SCALE: (f64, f64) = (0.08, 1.0);
pub(super) const USUAL_RATIO: (f64, f64) = (3.0 / 4.0, 4.0 / 3.0);
/// A smaller `std` may be meant to shrink values from 0 to 1.
const LEAST_STD_OF_LEVELS: f64 = 16.0;

/// Which part of a picture is cut out to give [`Image::size`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Crop {
    /// The middle. A smaller picture gets a black border.
    #[default]
    Center,
    /// Any part of that size.
    Random,
    /// A part of random area and shape, which is then resized.
    RandomResized,
}

/// How pixels are blended when an image is resized.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Filter {
    /// Antialiased bilinear.
    #[default]
    Bilinear,
    /// Antialiased bicubic, which is sharper.
    Bicubic,
    /// The nearest pixel, unblended.
    Nearest,
}

/// The channels that a picture is converted to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ColorMode {
    /// Red, green and blue. Transparency is dropped.
    #[default]
    Rgb,
    /// One channel of brightness.
    Gray,
    /// Red, green, blue and opacity.
    Rgba,
    /// The stored values of a palette or grey image, as `int64[H, W]`. It is resized by [`Filter::Nearest`].
    Index,
}

/// Where the axis of channels lies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
/// An image is set upright, converted, resized, cropped, flipped, augmented, normalised and erased, in that order.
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
    pub(crate) root: Option<Place>,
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
            scale: USUAL_SCALE,
            ratio: USUAL_RATIO,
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
    /// Whole pictures as `uint8[3, H, W]`, padded with zeros to the batch's largest, with `<column>_size`.
    pub fn new() -> Self {
        Self::default()
    }

    /// The size that the crop gives.
    pub fn size(self, height: usize, width: usize) -> Self {
        Self { size: Some(Size { height, width }), sizes: None, ..self }
    }

    /// Resizes each image to cover the height and width that is nearest to its own shape, and crops it to that.
    ///
    /// A loader that is bucketed by the column gives batches of one size.
    pub fn sizes(self, sizes: impl IntoIterator<Item = (usize, usize)>) -> Self {
        let sizes = sizes.into_iter().map(|(height, width)| Size { height, width }).collect();
        Self { sizes: Some(sizes), size: None, ..self }
    }

    /// Resizes so that the short side has this length. What is resized is kept for later epochs.
    pub fn resize(self, short_side: usize) -> Self {
        Self { resize: Some(Resize::ShortSide(short_side)), ..self }
    }

    /// As [`Self::resize`], to exactly this size.
    pub fn resize_to(self, height: usize, width: usize) -> Self {
        Self { resize: Some(Resize::Exactly(Size { height, width })), ..self }
    }

    /// Which part is cut out.
    pub fn crop(self, crop: Crop) -> Self {
        Self { crop, ..self }
    }

    /// The shares of the picture's area between which [`Crop::RandomResized`] draws.
    pub fn scale(self, least: f64, most: f64) -> Self {
        Self { scale: (least, most), ..self }
    }

    /// The ratios of width to height between which [`Crop::RandomResized`] draws.
    pub fn ratio(self, least: f64, most: f64) -> Self {
        Self { ratio: (least, most), ..self }
    }

    /// The chance of mirroring left and right.
    pub fn flip(self, chance: f64) -> Self {
        Self { flip: chance, ..self }
    }

    /// How pixels are blended in resizing.
    pub fn filter(self, filter: Filter) -> Self {
        Self { filter, ..self }
    }

    /// The pixels of a black border on each side, before [`Crop::Random`].
    pub fn padding(self, padding: usize) -> Self {
        Self { padding, ..self }
    }

    /// TrivialAugmentWide or RandAugment.
    pub fn policy(self, policy: Policy) -> Self {
        Self { policy: Some(policy), ..self }
    }

    /// ColorJitter: how far each of the first three may stray from 1, and the hue from 0, by at most half the circle.
    pub fn jitter(self, brightness: f64, contrast: f64, saturation: f64, hue: f64) -> Self {
        let factors = |amount: f64| ((1.0 - amount).max(0.0), 1.0 + amount);
        self.jitter_between([factors(brightness), factors(contrast), factors(saturation), (-hue, hue)])
    }

    /// As [`Self::jitter`], with the least and the most of each.
    pub fn jitter_between(self, ranges: [(f64, f64); 4]) -> Self {
        Self { jitter: ranges, ..self }
    }

    /// The chance of turning an image grey, in all its channels.
    pub fn gray(self, chance: f64) -> Self {
        Self { gray: chance, ..self }
    }

    /// The chance of a Gaussian blur, whose standard deviation is from 0.1 to 2 pixels.
    pub fn blur(self, chance: f64) -> Self {
        Self { blur: chance, ..self }
    }

    /// The chance of RandomErasing, which sets a rectangle to zero after normalising.
    pub fn erase(self, chance: f64) -> Self {
        Self { erase: chance, ..self }
    }

    /// Adds a column that is resized, cropped, flipped and warped with the image.
    pub fn along(mut self, path: impl Into<ColumnPath>, along: Along) -> Self {
        self.along.push((path.into(), along));
        self
    }

    /// Whether an image is set upright by its EXIF or XMP orientation, as it is by default.
    pub fn exif(self, exif: bool) -> Self {
        Self { exif, ..self }
    }

    /// The channels.
    pub fn mode(self, mode: ColorMode) -> Self {
        let usual = if mode == ColorMode::Index { DType::Int64 } else { DType::UInt8 };
        Self { mode, dtype: if self.has_dtype { self.dtype } else { usual }, ..self }
    }

    /// [`DType::UInt8`], or a float dtype, whose values run from 0 to 1. [`ColorMode::Index`] takes any integer.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype, has_dtype: true, ..self }
    }

    /// What is subtracted from floats: one number, or one for each channel. A mean above 1 puts both on the scale of 255.
    pub fn mean(self, mean: impl Into<Vec<f64>>) -> Self {
        Self { mean: Some(mean.into()), ..self }
    }

    /// What floats are then divided by: one number, or one for each channel.
    pub fn std(self, std: impl Into<Vec<f64>>) -> Self {
        Self { std: Some(std.into()), ..self }
    }

    /// Where the axis of channels lies.
    pub fn channels(self, channels: Channels) -> Self {
        Self { channels, ..self }
    }

    /// Whether the batch has `<column>_box`, each crop's top, left, height and width, and `<column>_flipped`.
    pub fn boxes(self, boxes: bool) -> Self {
        Self { boxes, ..self }
    }

    /// The folder or URL under which paths are found, in place of the dataset's own folder.
    pub fn root(self, root: impl Into<String>) -> Self {
        Self { root: Some(Place(root.into())), ..self }
    }

    /// What becomes of a cell that is null or cannot be decoded.
    pub fn damaged(self, damaged: Damaged) -> Self {
        Self { damaged, ..self }
    }

    /// The mean and the standard deviation of one channel.
    pub(crate) fn normalising(&self, channel: usize) -> (f64, f64) {
        let own = |values: &Vec<f64>| values[channel % values.len()];
        (self.mean.as_ref().map_or(0.0, own), self.std.as_ref().map_or(1.0, own))
    }

    /// What a source of more than 8 bits is decoded to.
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

    /// Whether it is resized before any draw, and so can be kept for later epochs.
    pub(super) fn is_resized(&self) -> bool {
        self.resize.is_some() || self.sizes.is_some()
    }

    /// The options that decide the pixels of a whole resized image.
    pub(super) fn kept_key(&self) -> impl Hash {
        (self.resize, &self.sizes, self.filter, self.deep_sample(), self.exif)
    }

    /// What white is on the scale of `mean` and `std`: 1, unless values from 0 to 1 cannot have them.
    pub(crate) fn full_level(&self) -> f64 {
        let largest = |values: &Option<Vec<f64>>| values.iter().flatten().copied().fold(0.0, f64::max);
        match (largest(&self.mean), largest(&self.std)) {
            (mean, std) if mean > 255.0 || std > 256.0 => 65535.0,
            (mean, std) if mean > 1.0 || std >= LEAST_STD_OF_LEVELS => 255.0,
            _ => 1.0,
        }
    }

    /// The size of every picture of a batch, if the options fix it.
    pub(crate) fn fixed_size(&self) -> Option<Size> {
        match (self.size, self.sizes.as_deref(), self.resize) {
            (Some(size), ..) | (_, Some(&[size]), _) | (.., Some(Resize::Exactly(size))) => Some(size),
            _ => None,
        }
    }

    /// The axes of one picture, in the order that a batch has them.
    pub(crate) fn axes<T: From<usize>>(&self, height: T, width: T) -> Vec<T> {
        match self.channels {
            _ if self.mode == ColorMode::Index => vec![height, width],
            Channels::First => vec![self.mode.channels().into(), height, width],
            Channels::Last => vec![height, width, self.mode.channels().into()],
        }
    }

    /// The size of the images in an array whose shape ends in their axes.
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
