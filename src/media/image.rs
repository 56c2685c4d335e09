//! How a column of pictures is decoded, resized, cropped and laid out.

use super::geometry::Size;
use super::pixels::Sample;
use crate::decode::{Damaged, Place};
use crate::error::{Result, bail};
use crate::tensor::DType;

/// The most pixels of a picture, as it is stored and after resizing.
pub(crate) const MAX_PIXELS: usize = 1 << 28;

const USUAL_SCALE: (f64, f64) = (0.08, 1.0);
const USUAL_RATIO: (f64, f64) = (3.0 / 4.0, 4.0 / 3.0);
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
/// A picture is set upright, converted, resized, cropped, flipped and normalised, in that order.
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
    pub(super) resize: Option<Resize>,
    pub(super) crop: Crop,
    pub(super) scale: (f64, f64),
    pub(super) ratio: (f64, f64),
    pub(super) flip: f64,
    pub(super) mode: ColorMode,
    pub(crate) dtype: DType,
    mean: Option<Vec<f64>>,
    std: Option<Vec<f64>>,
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
            resize: None,
            crop: Crop::default(),
            scale: USUAL_SCALE,
            ratio: USUAL_RATIO,
            flip: 0.0,
            mode: ColorMode::default(),
            dtype: DType::UInt8,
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
        Self { size: Some(Size { height, width }), ..self }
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

    /// The channels.
    pub fn mode(self, mode: ColorMode) -> Self {
        Self { mode, ..self }
    }

    /// [`DType::UInt8`], or a float dtype, whose values run from 0 to 1.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype, ..self }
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

    /// Refuses options that make no sense for any picture. Building a loader does this too.
    pub fn check(&self) -> Result<()> {
        self.check_sizes()?;
        self.check_clips()?;
        for (name, (least, most)) in [("scale", self.scale), ("ratio", self.ratio)] {
            if !(least >= 0.0 && least <= most && most > 0.0 && most.is_finite()) || (name == "ratio" && least == 0.0) {
                bail!(Value, "Image's {name} must be a least and a most above 0, and is ({least}, {most})");
            }
        }
        if self.crop != Crop::RandomResized && (self.scale != USUAL_SCALE || self.ratio != USUAL_RATIO) {
            bail!(
                Value,
                "Image's scale and ratio are only used by crop='random_resized': pass that, or leave them out"
            );
        }
        if !(0.0..=1.0).contains(&self.flip) {
            bail!(Value, "Image's flip must be a chance from 0 to 1, and is {}", self.flip);
        }
        if self.dtype != DType::UInt8 && !self.dtype.is_float() {
            bail!(Value, "Image's dtype must be uint8 or a float, and is {}", self.dtype);
        }
        self.check_normalising("mean", self.mean.as_deref())?;
        self.check_normalising("std", self.std.as_deref())?;
        let is_fraction = |values: &Option<Vec<f64>>| {
            values.as_ref().is_some_and(|values| values.iter().all(|value| *value > 0.0 && *value < 1.0))
        };
        if self.full_level() > 1.0 && (is_fraction(&self.mean) || is_fraction(&self.std)) {
            bail!(Value, "Image's mean and std are on different scales: give both from 0 to 1, or both from 0 to 255");
        }
        Ok(())
    }

    fn check_sizes(&self) -> Result<()> {
        let resized = self.resize.map(|resize| match resize {
            Resize::ShortSide(side) => Size { height: side, width: side },
            Resize::Exactly(size) => size,
        });
        for (name, size) in [("size", self.size), ("resize", resized)] {
            match size.map(Size::pixels) {
                Some(0) => bail!(Value, "Image's {name} must be at least 1, and is 0"),
                Some(pixels) if pixels > MAX_PIXELS => bail!(Limit, "Image's {name} passes the limit of 2^28 pixels"),
                _ => {}
            }
        }
        if self.size.is_none() && self.crop != Crop::Center {
            bail!(Value, "Image's crop needs size, which says how large a part is cut out");
        }
        Ok(())
    }

    fn check_normalising(&self, name: &str, values: Option<&[f64]>) -> Result<()> {
        let Some(values) = values else { return Ok(()) };
        if !self.dtype.is_float() {
            bail!(Value, "Image's {name} needs a float dtype, such as dtype='float32'");
        }
        if values.len() != 1 && values.len() != self.mode.channels() {
            let (channels, found) = (self.mode.channels(), values.len());
            bail!(Value, "Image's {name} must be one number or one for each of {channels} channels, and has {found}");
        }
        match values.iter().find(|value| !value.is_finite() || (name == "std" && **value == 0.0)) {
            Some(value) => bail!(Value, "Image's {name} cannot be {value}"),
            None => Ok(()),
        }
    }

    /// The mean and the standard deviation of one channel.
    pub(crate) fn normalising(&self, channel: usize) -> (f64, f64) {
        let own = |values: &Vec<f64>| values[channel % values.len()];
        (self.mean.as_ref().map_or(0.0, own), self.std.as_ref().map_or(1.0, own))
    }

    /// What a source of more than 8 bits is decoded to.
    pub(super) fn deep_sample(&self) -> Sample {
        if self.dtype.is_float() { Sample::Float } else { Sample::Byte }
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
        match (self.size, self.resize) {
            (Some(size), _) | (None, Some(Resize::Exactly(size))) => Some(size),
            (None, _) => None,
        }
    }

    /// The axes of one picture, in the order that a batch has them.
    pub(crate) fn axes<T: From<usize>>(&self, height: T, width: T) -> [T; 3] {
        match self.channels {
            Channels::First => [self.mode.channels().into(), height, width],
            Channels::Last => [height, width, self.mode.channels().into()],
        }
    }
}

impl ColorMode {
    pub(super) fn channels(self) -> usize {
        match self {
            Self::Gray => 1,
            Self::Rgb => 3,
            Self::Rgba => 4,
        }
    }
}
