//! Chooses a picture's size after resizing, its crop and its flip, by torchvision's rules.

use super::geometry::{Rect, Size};
use super::image::{Crop, Image, Resize};
use crate::error::{Result, bail};
use crate::random::Random;

/// How often a random box that does not fit is drawn again.
const ATTEMPTS: usize = 10;

/// What a batch takes of one picture.
#[derive(Clone, Copy)]
pub(super) struct ChosenCrop {
    /// The part of the picture, and the size that it is resized to.
    pub part: Rect,
    pub resized: Size,
    /// The black rows and columns that go before it, and the size with its whole border.
    pub border: (usize, usize),
    pub size: Size,
    pub flipped: bool,
}

impl ChosenCrop {
    /// The crop's top, left, height and width in the picture. With a border it reaches outside.
    pub fn crop_box(&self) -> [i64; 4] {
        let size = if self.size == self.resized { self.part.size } else { self.size };
        let (top, left) = (self.part.top as i64 - self.border.0 as i64, self.part.left as i64 - self.border.1 as i64);
        [top, left, size.height as i64, size.width as i64]
    }
}

impl Image {
    /// What `resize` makes of a picture's size.
    pub(super) fn resized(&self, size: Size) -> Result<Size> {
        let side = match self.resize {
            None => return Ok(size),
            Some(Resize::Exactly(size)) => return Ok(size),
            Some(Resize::ShortSide(side)) => side,
        };
        let short = size.height.min(size.width).max(1);
        let resized = Size { height: size.height * side / short, width: size.width * side / short };
        if resized.pixels() > super::image::MAX_PIXELS {
            bail!(Limit, "the picture is {size}, and once it is resized it would pass the limit of 2^28 pixels");
        }
        Ok(resized)
    }

    /// The part of a picture that any cut may take.
    pub(super) fn reachable(&self, whole: Size) -> Rect {
        match (self.size, self.crop) {
            (Some(size), Crop::Center) => middle(whole, size),
            _ => whole.into(),
        }
    }

    /// Pictures of one size get the same cut from the same `draw`, and all get the same flip.
    pub(super) fn cut(&self, whole: Size, draw: u64) -> Result<ChosenCrop> {
        let mut random = Random(draw);
        let flipped = random.fraction() < self.flip;
        let size = self.size.unwrap_or(whole);
        let part = match self.crop {
            Crop::Center => middle(whole, size),
            Crop::Random if size.height > whole.height || size.width > whole.width => {
                bail!(Value, "the picture is {whole}, and the random crop is {size}: resize= makes it large enough")
            }
            Crop::Random => anywhere(whole, size, &mut random),
            Crop::RandomResized => self.random_box(whole, &mut random),
        };
        let resized = if self.crop == Crop::RandomResized { size } else { part.size };
        let border = ((size.height - resized.height) / 2, (size.width - resized.width) / 2);
        Ok(ChosenCrop { part, resized, border, size, flipped })
    }

    fn random_box(&self, whole: Size, random: &mut Random) -> Rect {
        let between = |least: f64, most: f64, random: &mut Random| least + (most - least) * random.fraction();
        for _ in 0..ATTEMPTS {
            let area = whole.pixels() as f64 * between(self.scale.0, self.scale.1, random);
            let ratio = between(self.ratio.0.ln(), self.ratio.1.ln(), random).exp();
            let (height, width) = (rounded((area / ratio).sqrt()), rounded((area * ratio).sqrt()));
            if (1..=whole.height).contains(&height) && (1..=whole.width).contains(&width) {
                return anywhere(whole, Size { height, width }, random);
            }
        }
        // The largest box in the middle whose shape is allowed.
        let (mut size, ratio) = (whole, whole.width as f64 / whole.height as f64);
        if ratio < self.ratio.0 {
            size.height = rounded(whole.width as f64 / self.ratio.0).clamp(1, whole.height);
        } else if ratio > self.ratio.1 {
            size.width = rounded(whole.height as f64 * self.ratio.1).clamp(1, whole.width);
        }
        Rect { top: (whole.height - size.height) / 2, left: (whole.width - size.width) / 2, size }
    }
}

/// As Python rounds.
fn rounded(number: f64) -> usize {
    number.round_ties_even() as usize
}

/// As much of `size` as the picture has.
fn middle(whole: Size, size: Size) -> Rect {
    let size = Size { height: size.height.min(whole.height), width: size.width.min(whole.width) };
    let half = |spare: usize| rounded(spare as f64 / 2.0);
    Rect { top: half(whole.height - size.height), left: half(whole.width - size.width), size }
}

fn anywhere(whole: Size, size: Size, random: &mut Random) -> Rect {
    let mut up_to = |spare: usize| random.below(spare as u64 + 1) as usize;
    Rect { top: up_to(whole.height - size.height), left: up_to(whole.width - size.width), size }
}
