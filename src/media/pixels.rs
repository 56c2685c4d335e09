//! Decoded pixels, and the operations on them that need no resampling.

use std::cell::RefCell;
use std::collections::VecDeque;

use super::geometry::{Orientation, Rect, Size};
use super::image::ColorMode;
use crate::error::{Result, error};

/// The most [recycled](Pixels::recycle) memory that each thread keeps.
const MAX_SPARE_BYTES: usize = 8 << 20;
const MAX_SPARE_BUFFERS: usize = 64;

thread_local!(static SPARE: RefCell<VecDeque<Vec<u8>>> = RefCell::default());

/// Rows of pixels with interleaved channels: grey, grey and alpha, RGB or RGBA.
#[derive(Clone)]
pub(crate) struct Pixels {
    pub bytes: Vec<u8>,
    pub size: Size,
    pub channels: usize,
    pub sample: Sample,
}

/// How one channel of one pixel is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Sample {
    Byte,
    /// An `f32` from 0 to 1. Only a source of more than 8 bits has these, and only for a float dtype.
    Float,
    /// An `f32` in its own unit, such as a depth or a 16-bit id.
    Quantity,
}

impl Sample {
    fn width(self) -> usize {
        if self == Self::Byte { 1 } else { size_of::<f32>() }
    }
}

/// Reads float samples from their bytes.
pub(super) fn floats(bytes: &[u8]) -> impl Iterator<Item = f32> {
    bytes.as_chunks().0.iter().copied().map(f32::from_ne_bytes)
}

/// A fallible `Vec::with_capacity`, for lengths that come from a file.
pub(super) fn try_with_capacity<T>(len: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    let bytes = len.saturating_mul(size_of::<T>());
    values.try_reserve_exact(len).map_err(|_| error!(Memory, "{bytes} bytes for an image cannot be allocated"))?;
    Ok(values)
}

impl Pixels {
    pub fn zeros(size: Size, channels: usize, sample: Sample) -> Result<Self> {
        let len = size.pixels().saturating_mul(channels * sample.width());
        let spare = SPARE.with_borrow_mut(|spare| spare.remove(spare.iter().rposition(|one| one.capacity() == len)?));
        let mut bytes = spare.map_or_else(|| try_with_capacity(len), Ok)?;
        bytes.resize(len, 0);
        Ok(Self { bytes, size, channels, sample })
    }

    /// Saves the buffer for this thread's next image of the same size.
    ///
    /// A clip's frames are freed together, so the allocator would return them to the system,
    /// and page-fault them in again.
    pub(super) fn recycle(mut self) {
        self.bytes.clear();
        SPARE.with_borrow_mut(|spare| {
            spare.push_back(self.bytes);
            while spare.len() > MAX_SPARE_BUFFERS || spare.iter().map(Vec::capacity).sum::<usize>() > MAX_SPARE_BYTES {
                spare.pop_front();
            }
        });
    }

    /// A black 8-bit image.
    pub fn new(size: Size, channels: usize) -> Result<Self> {
        Self::zeros(size, channels, Sample::Byte)
    }

    /// From floats, which range from 0 to 1 unless `sample` is [`Sample::Quantity`].
    pub(super) fn of_fractions(
        values: impl Iterator<Item = f32>,
        size: Size,
        channels: usize,
        sample: Sample,
    ) -> Result<Self> {
        let mut pixels = Self::zeros(size, channels, sample)?;
        match sample {
            Sample::Byte => {
                pixels.bytes.iter_mut().zip(values).for_each(|(to, value)| *to = (value * 255.0 + 0.5) as u8)
            }
            Sample::Float | Sample::Quantity => {
                pixels.bytes.as_chunks_mut().0.iter_mut().zip(values).for_each(|(to, value)| *to = value.to_ne_bytes())
            }
        }
        Ok(pixels)
    }

    pub(super) fn pixel_bytes(&self) -> usize {
        self.channels * self.sample.width()
    }

    /// The bytes of each row of `part`.
    pub(super) fn rows(&self, part: Rect) -> impl Iterator<Item = &[u8]> {
        let width = self.pixel_bytes();
        let rows = self.bytes[part.top * self.size.width * width..].chunks_exact(self.size.width * width);
        rows.take(part.size.height).map(move |row| &row[part.left * width..part.right() * width])
    }

    /// The fewest channels that preserve what `mode` needs. Grey and opaque images are expanded last.
    pub(super) fn channels_for(&self, mode: ColorMode) -> usize {
        match (self.channels, mode) {
            (2 | 4, ColorMode::Rgba) => 4,
            (1 | 2, _) | (_, ColorMode::Gray | ColorMode::Index) => 1,
            _ => 3,
        }
    }

    /// A copy of `part` with 1, 3 or 4 channels, converted as Pillow does.
    pub(super) fn converted(&self, part: Rect, channels: usize) -> Result<Self> {
        if self.sample != Sample::Byte {
            return self.converted_floats(part, channels);
        }
        let mut copy = Self::new(part.size, channels)?;
        for (from, to) in self.rows(part).zip(copy.bytes.chunks_exact_mut(part.size.width * channels)) {
            match (self.channels, channels) {
                (1, 3) => map(from, to, |[grey]| [grey; 3]),
                (1, 4) => map(from, to, |[grey]| [grey, grey, grey, 255]),
                (2, 1) => map(from, to, |[grey, _]| [grey]),
                (2, 3) => map(from, to, |[grey, _]| [grey; 3]),
                (2, 4) => map(from, to, |[grey, alpha]| [grey, grey, grey, alpha]),
                (3, 1) => map(from, to, |[red, green, blue]| [brightness(red, green, blue)]),
                (3, 4) => map(from, to, |[red, green, blue]| [red, green, blue, 255]),
                (4, 1) => map(from, to, |[red, green, blue, _]| [brightness(red, green, blue)]),
                (4, 3) => map(from, to, |[red, green, blue, _]| [red, green, blue]),
                _ => to.copy_from_slice(from),
            }
        }
        Ok(copy)
    }

    fn converted_floats(&self, part: Rect, channels: usize) -> Result<Self> {
        let convert = |pixel: &[u8]| {
            let mut values = [1.0; 4];
            values.iter_mut().zip(floats(pixel)).for_each(|(to, value)| *to = value);
            let [first, second, third, _] = values;
            match (self.channels, channels) {
                (1 | 2, _) => values = [first, first, first, second],
                (_, 1) => values[0] = 0.299 * first + 0.587 * second + 0.114 * third,
                _ => {}
            }
            values.into_iter().take(channels)
        };
        let pixels = self.rows(part).flat_map(|row| row.chunks_exact(self.pixel_bytes()));
        Self::of_fractions(pixels.flat_map(convert), part.size, channels, self.sample)
    }

    /// Clamps the overshoot of a bicubic filter to the range from 0 to 1.
    pub(super) fn clamp_floats(&mut self) {
        for bytes in self.bytes.as_chunks_mut().0 {
            *bytes = f32::from_ne_bytes(*bytes).clamp(0.0, 1.0).to_ne_bytes();
        }
    }

    /// Applies the orientation to stored pixels.
    pub(super) fn upright(self, orientation: Orientation) -> Result<Self> {
        if orientation == Orientation::default() {
            return Ok(self);
        }
        let mut upright = Self::zeros(orientation.turn(self.size), self.channels, self.sample)?;
        match self.pixel_bytes() {
            1 => self.turn_into::<1>(orientation, &mut upright),
            3 => self.turn_into::<3>(orientation, &mut upright),
            4 => self.turn_into::<4>(orientation, &mut upright),
            12 => self.turn_into::<12>(orientation, &mut upright),
            _ => self.turn_into::<16>(orientation, &mut upright),
        }
        Ok(upright)
    }

    fn turn_into<const BYTES: usize>(&self, orientation: Orientation, upright: &mut Self) {
        let stored = self.bytes.as_chunks::<BYTES>().0;
        let whole = upright.size;
        for (top, row) in upright.bytes.as_chunks_mut::<BYTES>().0.chunks_exact_mut(whole.width).enumerate() {
            for (left, pixel) in row.iter_mut().enumerate() {
                let from = orientation.stored(Rect { top, left, size: Size { height: 1, width: 1 } }, whole);
                *pixel = stored[from.top * self.size.width + from.left];
            }
        }
    }
}

fn map<const FROM: usize, const TO: usize>(from: &[u8], to: &mut [u8], convert: impl Fn([u8; FROM]) -> [u8; TO]) {
    for (from, to) in from.as_chunks().0.iter().zip(to.as_chunks_mut().0) {
        *to = convert(*from);
    }
}

/// The weights of ITU-R BT.601, in 16 bits.
fn brightness(red: u8, green: u8, blue: u8) -> u8 {
    ((19595 * u32::from(red) + 38470 * u32::from(green) + 7471 * u32::from(blue) + (1 << 15)) >> 16) as u8
}
