//! Chooses the frames of a clip from a whole video.

use super::image::{Crop, Image};
use crate::decode::{CellColumn, Outputs};
use crate::error::{Result, bail};
use crate::random::Random;
use crate::tensor::DType;

/// Separates the random stream for a clip's start from the stream for its crop.
const START: u64 = u64::from_le_bytes(*b"clipfrom");
const MAX_FRAMES: usize = 1 << 16;

/// An [`Image`]'s options for clips.
#[derive(Clone, Copy)]
pub(crate) struct Sampling {
    frames: usize,
    every: Option<usize>,
    starts_at_random: bool,
}

impl Image {
    /// Takes a clip of this many frames from each cell, which is a whole video: `[frames, C, H, W]`, with `<column>_mask`.
    ///
    /// The frames are evenly spaced from the video's first to its last, unless [`Self::every`] is set. A short video is
    /// padded with zeros. All frames of a clip get the same crop and augmentations.
    ///
    /// ```
    /// use sheaf::{Crop, Image};
    ///
    /// let clip = Image::new().size(224, 224).crop(Crop::RandomResized).frames(16).every(4);
    /// assert!(clip.check().is_ok());
    /// ```
    pub fn frames(mut self, count: usize) -> Self {
        self.frames = Some(count);
        self
    }

    /// The stride between a clip's frames. The clip has a random start with a random crop, and is centred otherwise.
    pub fn every(mut self, step: usize) -> Self {
        self.every = Some(step);
        self
    }

    pub(super) fn check_clips(&self) -> Result<()> {
        match (self.frames, self.every) {
            (None, Some(_)) => bail!(Value, "Image's every needs frames, which sets the number of frames in a clip"),
            (Some(0), _) => bail!(Value, "Image's frames must be at least 1, and is 0"),
            (_, Some(0)) => bail!(Value, "Image's every must be at least 1, and is 0"),
            (Some(frames), _) if frames > MAX_FRAMES => {
                bail!(Limit, "Image's frames exceeds the limit of {MAX_FRAMES}")
            }
            _ => Ok(()),
        }
    }

    pub(super) fn check_clips_of(&self, column: &CellColumn) -> Result<()> {
        if self.frames.is_some() && column.has_timestamps() {
            bail!(
                Value,
                "Image's frames takes a clip of a whole video, and each cell here is one frame with a timestamp: \
                 leave frames out, and use windows= for several frames"
            );
        }
        if self.frames.is_none() && column.has_segments() {
            bail!(
                Value,
                "its cells have a start, so they are segments of videos or audio files: pass Image(frames=16), or Audio"
            );
        }
        Ok(())
    }

    /// The outputs for images with these axes. Clips have one more axis, and a mask.
    pub(super) fn pixel_outputs(&self, axes: Vec<Option<usize>>) -> Outputs {
        match self.frames {
            None => Outputs::new(axes, self.dtype),
            frames => Outputs::new([vec![frames], axes].concat(), self.dtype).with("_mask", [frames], DType::Bool),
        }
    }

    pub(super) fn sampling(&self) -> Option<Sampling> {
        let starts_at_random = matches!(self.crop, Crop::Random | Crop::RandomResized);
        Some(Sampling { frames: self.frames?, every: self.every, starts_at_random })
    }
}

impl Sampling {
    /// The indices of a clip's frames, in a video of `count` frames. A short video returns fewer than `frames`.
    pub fn choose(self, count: usize, key: u64) -> Vec<usize> {
        let Some(every) = self.every else { return self.spread(count) };
        let spare = (count - 1).saturating_sub((self.frames - 1).saturating_mul(every));
        let start = match self.starts_at_random {
            true => Random::keyed(&[key, START]).below(spare as u64 + 1) as usize,
            false => spare / 2,
        };
        (start..count).step_by(every).take(self.frames).collect()
    }

    /// As `np.linspace(0, count - 1, frames).round()`, with no frame twice.
    fn spread(self, count: usize) -> Vec<usize> {
        if count <= self.frames {
            return (0..count).collect();
        }
        if self.frames == 1 {
            return vec![(count - 1) / 2];
        }
        let step = (count - 1) as f64 / (self.frames - 1) as f64;
        (0..self.frames).map(|position| (position as f64 * step).round_ties_even() as usize).collect()
    }
}
