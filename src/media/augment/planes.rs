//! An image in planar layout, so that every operation is vectorised.

use std::slice::ChunksExactMut;

use crate::error::Result;
use crate::media::crop::ChosenCrop;
use crate::media::geometry::{Rect, Size};
use crate::media::pixels::{Pixels, try_with_capacity};
use crate::memory::with_best_instructions;

/// One channel of one pixel: a byte, or a float for an image of more than 8 bits.
pub(crate) trait Level: Copy + Default + Into<f32> {
    const WHITE: f32;

    /// Clamps between black and white. A byte is truncated, as torchvision's colour operations do.
    fn clamped(value: f32) -> Self;

    /// A byte is rounded. A float is unchanged.
    fn rounded(value: f32) -> Self;

    /// The lower of two.
    fn least(self, other: Self) -> Self;

    /// The higher of two.
    fn most(self, other: Self) -> Self;

    /// The value on a scale from 0 to 255.
    fn byte(self) -> u8;
}

/// Clamps to `0..=most`. Unlike `f32::clamp`, it turns NaN into 0 and takes two instructions.
#[inline(always)]
pub(super) fn within(value: f32, most: f32) -> f32 {
    let value = if value > 0.0 { value } else { 0.0 };
    if value < most { value } else { most }
}

impl Level for u8 {
    const WHITE: f32 = 255.0;

    #[inline(always)]
    fn clamped(value: f32) -> Self {
        // SAFETY: the value is from 0 to 255. A saturating cast would not be vectorised.
        unsafe { within(value, Self::WHITE).to_int_unchecked::<i32>() as u8 }
    }

    #[inline(always)]
    fn rounded(value: f32) -> Self {
        Self::clamped(value + 0.5)
    }

    #[inline(always)]
    fn least(self, other: Self) -> Self {
        self.min(other)
    }

    #[inline(always)]
    fn most(self, other: Self) -> Self {
        self.max(other)
    }

    #[inline(always)]
    fn byte(self) -> u8 {
        self
    }
}

impl Level for f32 {
    const WHITE: f32 = 1.0;

    #[inline(always)]
    fn clamped(value: f32) -> Self {
        within(value, Self::WHITE)
    }

    #[inline(always)]
    fn rounded(value: f32) -> Self {
        value
    }

    #[inline(always)]
    fn least(self, other: Self) -> Self {
        self.min(other)
    }

    #[inline(always)]
    fn most(self, other: Self) -> Self {
        self.max(other)
    }

    #[inline(always)]
    fn byte(self) -> u8 {
        u8::clamped(self * 255.999)
    }
}

/// Grey, RGB or RGBA, one whole channel after another.
pub(crate) struct Planes<T> {
    pub values: Vec<T>,
    pub size: Size,
}

impl<T: Level> Planes<T> {
    pub(super) fn full(size: Size, channels: usize, fill: T) -> Result<Self> {
        let len = size.pixels() * channels;
        let mut values = try_with_capacity(len)?;
        values.resize(len, fill);
        Ok(Self { values, size })
    }

    /// Copies `part` of the pixels, with the crop's border and flip. `level` reads a sample of `N` bytes.
    pub(in crate::media) fn of<const N: usize>(
        pixels: &Pixels,
        part: Rect,
        crop: &ChosenCrop,
        fill: T,
        level: impl Fn([u8; N]) -> T,
    ) -> Result<Self> {
        let mut planes = Self::full(crop.size, pixels.channels, fill)?;
        with_best_instructions(
            #[inline(always)]
            || {
                match pixels.channels {
                    _ if crop.is_all_border => {}
                    1 => planes.copy::<1, N>(pixels, part, crop.border, level),
                    3 => planes.copy::<3, N>(pixels, part, crop.border, level),
                    _ => planes.copy::<4, N>(pixels, part, crop.border, level),
                }
                if crop.flipped {
                    for row in planes.values.chunks_exact_mut(crop.size.width) {
                        row.reverse();
                    }
                }
            },
        );
        Ok(planes)
    }

    #[inline(always)]
    fn copy<const C: usize, const N: usize>(
        &mut self,
        pixels: &Pixels,
        part: Rect,
        (top, left): (usize, usize),
        level: impl Fn([u8; N]) -> T,
    ) {
        let width = self.size.width;
        for (top, row) in (top..).zip(pixels.rows(part)) {
            let row = row.as_chunks::<N>().0.as_chunks::<C>().0;
            let mut planes = self.each_mut().map(|plane| &mut plane[top * width + left..][..row.len()]);
            let mut lines: [&mut [T]; C] = std::array::from_fn(|_| planes.next().expect("a plane for each channel"));
            for (at, pixel) in row.iter().enumerate() {
                for (line, sample) in lines.iter_mut().zip(pixel) {
                    line[at] = level(*sample);
                }
            }
        }
    }

    pub fn channels(&self) -> usize {
        self.values.len() / self.size.pixels()
    }

    #[inline(always)]
    pub fn each(&self) -> impl Iterator<Item = &[T]> {
        self.values.chunks_exact(self.size.pixels())
    }

    #[inline(always)]
    pub(super) fn each_mut(&mut self) -> ChunksExactMut<'_, T> {
        self.values.chunks_exact_mut(self.size.pixels())
    }

    /// Every plane except alpha.
    #[inline(always)]
    pub(super) fn colours(&mut self) -> impl Iterator<Item = &mut [T]> {
        self.each_mut().take(3)
    }

    /// The red, green and blue of each pixel. None for a grey image.
    #[inline(always)]
    pub(super) fn rgb(&mut self) -> Option<impl Iterator<Item = [&mut T; 3]>> {
        let mut planes = self.each_mut();
        let [red, green, blue] = [planes.next()?, planes.next()?, planes.next()?];
        Some(red.iter_mut().zip(green).zip(blue).map(|((red, green), blue)| [red, green, blue]))
    }
}
