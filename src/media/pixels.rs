//! Decoded pixels, and what is done to them without resampling.

use super::geometry::{Orientation, Rect, Size};
use super::image::ColorMode;
use crate::error::{Result, error};

/// Rows of 8-bit pixels with their channels side by side: grey, grey and opacity, RGB or RGBA.
pub(crate) struct Pixels {
    pub bytes: Vec<u8>,
    pub size: Size,
    pub channels: usize,
}

/// Room for `len` bytes, where a file chooses `len`.
pub(super) fn room_for(len: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(len).map_err(|_| error!(Memory, "{len} bytes for a picture cannot be allocated"))?;
    Ok(bytes)
}

impl Pixels {
    /// Zeros.
    pub fn new(size: Size, channels: usize) -> Result<Self> {
        let len = size.pixels().saturating_mul(channels);
        let mut bytes = room_for(len)?;
        bytes.resize(len, 0);
        Ok(Self { bytes, size, channels })
    }

    /// The bytes of each row of `part`.
    pub(super) fn rows(&self, part: Rect) -> impl Iterator<Item = &[u8]> {
        let rows = self.bytes.chunks_exact(self.size.width * self.channels).skip(part.top).take(part.size.height);
        rows.map(move |row| &row[part.left * self.channels..part.right() * self.channels])
    }

    /// The fewest channels that hold all that `mode` shows of it. Grey and opaque pictures are widened last.
    pub(super) fn channels_for(&self, mode: ColorMode) -> usize {
        match (self.channels, mode) {
            (2 | 4, ColorMode::Rgba) => 4,
            (1 | 2, _) | (_, ColorMode::Gray) => 1,
            _ => 3,
        }
    }

    /// A copy of `part` with 1, 3 or 4 channels, converted as Pillow does.
    pub(super) fn converted(&self, part: Rect, channels: usize) -> Result<Self> {
        let mut copy = Self::new(part.size, channels)?;
        for (from, to) in self.rows(part).zip(copy.bytes.chunks_exact_mut(part.size.width * channels)) {
            match (self.channels, channels) {
                (1, 3) => map(from, to, |[grey]| [grey; 3]),
                (1, 4) => map(from, to, |[grey]| [grey, grey, grey, 255]),
                (2, 1) => map(from, to, |[grey, _]| [grey]),
                (2, 3) => map(from, to, |[grey, _]| [grey; 3]),
                (2, 4) => map(from, to, |[grey, opacity]| [grey, grey, grey, opacity]),
                (3, 1) => map(from, to, |[red, green, blue]| [brightness(red, green, blue)]),
                (3, 4) => map(from, to, |[red, green, blue]| [red, green, blue, 255]),
                (4, 1) => map(from, to, |[red, green, blue, _]| [brightness(red, green, blue)]),
                (4, 3) => map(from, to, |[red, green, blue, _]| [red, green, blue]),
                _ => to.copy_from_slice(from),
            }
        }
        Ok(copy)
    }

    /// A copy at `corner` of a picture of zeros.
    pub(super) fn bordered(&self, corner: (usize, usize), size: Size) -> Result<Self> {
        let mut framed = Self::new(size, self.channels)?;
        let rows = framed.bytes.chunks_exact_mut(size.width * self.channels).skip(corner.0);
        for (from, to) in self.rows(self.size.into()).zip(rows) {
            to[corner.1 * self.channels..][..from.len()].copy_from_slice(from);
        }
        Ok(framed)
    }

    /// The picture that these stored pixels show.
    pub(super) fn upright(self, orientation: Orientation) -> Result<Self> {
        if orientation == Orientation::default() {
            return Ok(self);
        }
        let mut upright = Self::new(orientation.turn(self.size), self.channels)?;
        match self.channels {
            1 => self.turn_into::<1>(orientation, &mut upright),
            3 => self.turn_into::<3>(orientation, &mut upright),
            _ => self.turn_into::<4>(orientation, &mut upright),
        }
        Ok(upright)
    }

    fn turn_into<const CHANNELS: usize>(&self, orientation: Orientation, upright: &mut Self) {
        let (stored, whole) = (self.bytes.as_chunks::<CHANNELS>().0, upright.size);
        for (top, row) in upright.bytes.as_chunks_mut::<CHANNELS>().0.chunks_exact_mut(whole.width).enumerate() {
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
