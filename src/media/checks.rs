//! Validates the options of an [`Image`].

use super::augment::NO_JITTER;
use super::geometry::Size;
use super::image::{ColorMode, Crop, DEFAULT_RATIO, DEFAULT_SCALE, Filter, Image, MAX_PIXELS, Resize};
use crate::error::{Result, bail};
use crate::tensor::DType;

impl Image {
    /// Validates the options. Building a loader does this too.
    pub fn check(&self) -> Result<()> {
        self.check_sizes()?;
        self.check_clips()?;
        for (name, (least, most)) in [("scale", self.scale), ("ratio", self.ratio)] {
            if !(least >= 0.0 && least <= most && most > 0.0 && most.is_finite()) || (name == "ratio" && least == 0.0) {
                bail!(Value, "Image's {name} must be a minimum and a maximum above 0, and is ({least}, {most})");
            }
        }
        if self.crop != Crop::RandomResized && (self.scale != DEFAULT_SCALE || self.ratio != DEFAULT_RATIO) {
            bail!(
                Value,
                "Image's scale and ratio are only used by crop='random_resized': pass that, or leave them out"
            );
        }
        self.check_augmentations()?;
        if self.mode == ColorMode::Index {
            self.check_index()?;
        } else if self.dtype != DType::UInt8 && !self.dtype.is_float() {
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
        let listed = self.sizes.iter().flatten().map(|&size| ("size", Some(size)));
        for (name, size) in listed.chain([("size", self.size), ("resize", resized)]) {
            match size.map(Size::pixels) {
                Some(0) => bail!(Value, "Image's {name} must be at least 1, and is 0"),
                Some(pixels) if pixels > MAX_PIXELS => bail!(Limit, "Image's {name} exceeds the limit of 2^28 pixels"),
                _ => {}
            }
        }
        if self.sizes.as_ref().is_some_and(Vec::is_empty) {
            bail!(Value, "Image's size is an empty list: give it at least one (height, width)");
        }
        if self.sizes.is_some() && self.resize.is_some() {
            bail!(Value, "Image's resize does not go with a list of sizes, which resizes each image: leave it out");
        }
        if self.padding > 0 && self.crop != Crop::Random {
            bail!(Value, "Image's padding is only used by crop='random': pass that, or leave it out");
        }
        if self.padding > MAX_PIXELS {
            bail!(Limit, "Image's padding exceeds the limit of 2^28 pixels");
        }
        if self.size.is_none() && self.sizes.is_none() && self.crop != Crop::Center {
            bail!(Value, "Image's crop needs size, which sets the size of the crop");
        }
        Ok(())
    }

    fn check_normalising(&self, name: &str, values: Option<&[f64]>) -> Result<()> {
        let Some(values) = values else { return Ok(()) };
        if !self.dtype.is_float() {
            bail!(Value, "Image's {name} needs a float dtype, such as dtype='float32'");
        }
        if values.len() != 1 && values.len() != self.mode.channels() {
            let channels = self.mode.channels();
            let found = values.len();
            bail!(Value, "Image's {name} must be one number or one for each of {channels} channels, and has {found}");
        }
        match values.iter().find(|value| !value.is_finite() || (name == "std" && **value == 0.0)) {
            Some(value) => bail!(Value, "Image's {name} cannot be {value}"),
            None => Ok(()),
        }
    }

    fn check_augmentations(&self) -> Result<()> {
        for (name, probability) in
            [("flip", self.flip), ("gray", self.gray), ("blur", self.blur), ("erase", self.erase)]
        {
            if !(0.0..=1.0).contains(&probability) {
                bail!(Value, "Image's {name} must be a probability from 0 to 1, and is {probability}");
            }
        }
        let [factors @ .., (least, most)] = self.jitter;
        if !factors.iter().all(|&(least, most)| 0.0 <= least && least <= most && (most as f32).is_finite()) {
            bail!(Value, "Image's jitter of brightness, contrast and saturation must each be 0 or more, minimum first");
        }
        if !(-0.5 <= least && least <= most && most <= 0.5) {
            bail!(Value, "Image's jitter of hue must be from -0.5 to 0.5, and is ({least}, {most})");
        }
        self.policy.map_or(Ok(()), |policy| policy.check())
    }

    /// The first enabled option that treats pixel values as colours.
    pub(super) fn colour_option(&self) -> Option<&'static str> {
        let options =
            [("policy", self.policy.is_some()), ("jitter", self.jitter != NO_JITTER), ("gray", self.gray > 0.0)];
        options.into_iter().find(|(_, is_set)| *is_set).map(|(name, _)| name)
    }

    fn check_index(&self) -> Result<()> {
        let others =
            [("blur", self.blur > 0.0), ("erase", self.erase > 0.0), ("filter", self.filter == Filter::Bicubic)];
        let other = others.into_iter().find(|(_, is_set)| *is_set).map(|(name, _)| name);
        if let Some(name) = self.colour_option().or(other) {
            bail!(
                Value,
                "Image's {name} would change the ids of mode='index': give it to the image, and name this column in its along="
            );
        }
        if self.dtype.is_float() || self.dtype.is_time() || self.dtype == DType::Bool {
            bail!(Value, "Image's dtype must be an integer under mode='index', and is {}", self.dtype);
        }
        Ok(())
    }
}
