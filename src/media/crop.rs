//! Chooses an image's resized size, crop and flip, by torchvision's rules.

use super::geometry::{Rect, Size};
use super::image::{Crop, Image, Resize};
use crate::error::{Result, bail};
use crate::random::Random;

/// The number of attempts to sample a random box that fits.
pub(super) const ATTEMPTS: usize = 10;

/// The crop and flip that were chosen for one image.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct ChosenCrop {
    /// The region of the image, and the size that it is resized to.
    pub part: Rect,
    pub resized: Size,
    /// The black rows above and columns to the left, and the size including the whole border.
    pub border: (usize, usize),
    pub size: Size,
    /// Whether the crop is entirely in the padding. `part` is then one unused pixel.
    pub is_all_border: bool,
    pub flipped: bool,
    /// The crop's top, left, height and width in the image. With a border, it extends outside the image.
    pub crop_box: [i64; 4],
}

impl ChosenCrop {
    /// A crop that is not resized, whose corner may be outside the image.
    fn at(top: i64, left: i64, size: Size, whole: Size, flipped: bool) -> Self {
        let within =
            |start: i64, len: usize, end: usize| [start, start + len as i64].map(|at| at.clamp(0, end as i64) as usize);
        let [first_row, bottom] = within(top, size.height, whole.height);
        let [first_column, right] = within(left, size.width, whole.width);
        let is_all_border = first_row == bottom || first_column == right;
        let (part, border) = match is_all_border {
            true => (Size { height: 1, width: 1 }.into(), (0, 0)),
            false => (
                Rect::between((first_row, first_column), (bottom, right)),
                ((-top).max(0) as usize, (-left).max(0) as usize),
            ),
        };
        let crop_box = [top, left, size.height as i64, size.width as i64];
        Self { part, resized: part.size, border, size, is_all_border, flipped, crop_box }
    }

    pub fn has_border(&self) -> bool {
        self.is_all_border || self.resized != self.size
    }
}

impl Image {
    /// The size of an image after `resize`.
    pub(super) fn resized(&self, size: Size) -> Result<Size> {
        let resized = match (self.resize, self.listed_size(size)) {
            (Some(Resize::Exactly(size)), _) => size,
            (Some(Resize::ShortSide(side)), _) => {
                let short = size.height.min(size.width).max(1);
                Size { height: size.height * side / short, width: size.width * side / short }
            }
            (None, Some((_, listed))) => {
                let scale = (listed.height as f64 / size.height as f64).max(listed.width as f64 / size.width as f64);
                let [height, width] = [size.height, size.width].map(|side| rounded(side as f64 * scale));
                Size { height: height.max(listed.height), width: width.max(listed.width) }
            }
            (None, None) => size,
        };
        if resized.pixels() > super::image::MAX_PIXELS {
            bail!(Limit, "the image is {size}, and once it is resized it would exceed the limit of 2^28 pixels");
        }
        Ok(resized)
    }

    /// The index and size in `sizes` with the aspect ratio nearest to the image's. The first wins a tie.
    pub(super) fn listed_size(&self, original: Size) -> Option<(usize, Size)> {
        let stretch = |size: Size| {
            let [one, other] = [size.width * original.height, size.height * original.width].map(|area| area as f64);
            one.max(other) / one.min(other)
        };
        self.sizes.as_ref()?.iter().copied().enumerate().min_by(|a, b| stretch(a.1).total_cmp(&stretch(b.1)))
    }

    fn crop_size(&self, original: Size) -> Option<Size> {
        self.size.or_else(|| Some(self.listed_size(original)?.1))
    }

    /// The region of a resized image that any crop can include.
    pub(super) fn reachable(&self, original: Size, whole: Size) -> Rect {
        match (self.crop_size(original), self.crop) {
            (Some(size), Crop::Center) => middle(whole, size),
            _ => whole.into(),
        }
    }

    /// With the same `draw`, images of one size get the same crop, and all images get the same flip.
    pub(super) fn choose_crop(&self, original: Size, whole: Size, draw: u64) -> Result<ChosenCrop> {
        let mut random = Random(draw);
        let flipped = random.fraction() < self.flip;
        let size = self.crop_size(original).unwrap_or(whole);
        let padded = Size { height: whole.height + 2 * self.padding, width: whole.width + 2 * self.padding };
        let at = |part: Rect, border: [usize; 2]| {
            ChosenCrop::at(
                part.top as i64 - border[0] as i64,
                part.left as i64 - border[1] as i64,
                size,
                whole,
                flipped,
            )
        };
        Ok(match self.crop {
            Crop::Center => {
                let part = middle(whole, size);
                at(part, [(size.height - part.size.height) / 2, (size.width - part.size.width) / 2])
            }
            Crop::Random if size.height > padded.height || size.width > padded.width => {
                bail!(Value, "the image is {whole}, and the random crop is {size}: resize= makes it large enough")
            }
            Crop::Random => at(random_position(padded, size, &mut random), [self.padding; 2]),
            Crop::RandomResized => {
                // With a list of sizes, the ratios are relative to the aspect ratio of the chosen size.
                let shape = if self.sizes.is_some() { size.width as f64 / size.height as f64 } else { 1.0 };
                let part = self.random_box(whole, (shape * self.ratio.0, shape * self.ratio.1), &mut random);
                let crop_box = [part.top, part.left, part.size.height, part.size.width].map(|number| number as i64);
                ChosenCrop { part, resized: size, border: (0, 0), size, is_all_border: false, flipped, crop_box }
            }
        })
    }

    fn random_box(&self, whole: Size, ratios: (f64, f64), random: &mut Random) -> Rect {
        for _ in 0..ATTEMPTS {
            let area = whole.pixels() as f64 * between(self.scale, random);
            let ratio = between((ratios.0.ln(), ratios.1.ln()), random).exp();
            let height = rounded((area / ratio).sqrt());
            let width = rounded((area * ratio).sqrt());
            if (1..=whole.height).contains(&height) && (1..=whole.width).contains(&width) {
                return random_position(whole, Size { height, width }, random);
            }
        }
        // Fall back to the largest centred box with an allowed aspect ratio.
        let mut size = whole;
        let ratio = whole.width as f64 / whole.height as f64;
        if ratio < ratios.0 {
            size.height = rounded(whole.width as f64 / ratios.0).clamp(1, whole.height);
        } else if ratio > ratios.1 {
            size.width = rounded(whole.height as f64 * ratios.1).clamp(1, whole.width);
        }
        Rect { top: (whole.height - size.height) / 2, left: (whole.width - size.width) / 2, size }
    }
}

pub(super) fn between((least, most): (f64, f64), random: &mut Random) -> f64 {
    least + (most - least) * random.fraction()
}

/// Rounds ties to even, as Python does.
pub(super) fn rounded(number: f64) -> usize {
    number.round_ties_even() as usize
}

/// A centred box of `size`, clamped to the image.
fn middle(whole: Size, size: Size) -> Rect {
    let size = Size { height: size.height.min(whole.height), width: size.width.min(whole.width) };
    let half = |spare: usize| rounded(spare as f64 / 2.0);
    Rect { top: half(whole.height - size.height), left: half(whole.width - size.width), size }
}

pub(super) fn random_position(whole: Size, size: Size, random: &mut Random) -> Rect {
    let mut up_to = |spare: usize| random.below(spare as u64 + 1) as usize;
    Rect { top: up_to(whole.height - size.height), left: up_to(whole.width - size.width), size }
}
