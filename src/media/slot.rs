//! Writes an image into its slot in a batch: flipped, normalised and transposed in one pass.

use half::{bf16, f16};

use super::augment::{Level, Planes};
use super::geometry::{Rect, Size};
use super::image::{Channels, Image};
use super::pixels::{Pixels, Sample};
use crate::error::Result;
use crate::memory::with_best_instructions;
use crate::tensor::{DType, Scalar};

pub(crate) struct SlotWriter {
    channels: Channels,
    dtype: DType,
    /// The mean and the standard deviation of each channel, for each kind of [`Sample`].
    normalising: [Vec<(f64, f64)>; 3],
    /// For each channel, a lookup table from the 256 byte values to normalised floats. Empty for `uint8`.
    floats: Vec<[[u8; 8]; 256]>,
}

/// The pixels to write, and the size of the slot, which may be larger.
#[derive(Clone, Copy)]
pub(super) struct CropToWrite<'a> {
    pub pixels: &'a Pixels,
    pub part: Rect,
    pub flipped: bool,
    pub slot: Size,
}

impl SlotWriter {
    /// `unit` returns the value of a sample of 1 on the scale of the mean and the standard deviation.
    pub(super) fn new(image: &Image, unit: impl Fn(Sample) -> f64) -> Result<Self> {
        let normalising = [Sample::Byte, Sample::Float, Sample::Quantity].map(|sample| {
            let given = (0..image.mode.channels()).map(|channel| image.normalising(channel));
            given.map(|(mean, std)| (mean / unit(sample), std / unit(sample))).collect::<Vec<_>>()
        });
        let mut floats = vec![[[0; 8]; 256]; if image.dtype.is_float() { image.mode.channels() } else { 0 }];
        for (levels, (mean, std)) in floats.iter_mut().zip(&normalising[Sample::Byte as usize]) {
            for (level, float) in levels.iter_mut().enumerate() {
                *float = Scalar::Float((level as f64 / 255.0 - mean) / std).to_bytes(image.dtype)?;
            }
        }
        Ok(Self { channels: image.channels, dtype: image.dtype, normalising, floats })
    }

    /// Writes every byte of `slot`. The pixels are bytes, and have the batch's number of channels.
    pub(super) fn write(&self, crop: CropToWrite, slot: &mut [u8]) {
        if crop.part.size != crop.slot {
            slot.fill(0);
        }
        match crop.pixels.channels {
            1 => self.write_channels::<1>(crop, slot),
            3 => self.write_channels::<3>(crop, slot),
            _ => self.write_channels::<4>(crop, slot),
        }
    }

    /// As [`Self::write`], for planes. `size` is the slot's size.
    pub(super) fn write_bytes(&self, planes: &Planes<u8>, size: Size, slot: &mut [u8]) {
        match self.dtype.width() {
            1 => self.write_planes(planes, size, slot, [0], |_, level| [level]),
            2 => self.write_planes(planes, size, slot, [0; 2], self.float_lookup()),
            4 => self.write_planes(planes, size, slot, [0; 4], self.float_lookup()),
            _ => self.write_planes(planes, size, slot, [0; 8], self.float_lookup()),
        }
    }

    /// Float samples have too many distinct values for a lookup table.
    pub(super) fn write_deep(&self, planes: &Planes<f32>, sample: Sample, size: Size, slot: &mut [u8]) {
        let normalising = &self.normalising[sample as usize];
        let value = |channel: usize, level: f32| (f64::from(level) - normalising[channel].0) / normalising[channel].1;
        match self.dtype {
            DType::Float16 => {
                self.write_planes(planes, size, slot, [0; 2], |at, level| f16::from_f64(value(at, level)).to_ne_bytes())
            }
            DType::BFloat16 => self
                .write_planes(planes, size, slot, [0; 2], |at, level| bf16::from_f64(value(at, level)).to_ne_bytes()),
            DType::Float32 => {
                self.write_planes(planes, size, slot, [0; 4], |at, level| (value(at, level) as f32).to_ne_bytes())
            }
            _ => self.write_planes(planes, size, slot, [0; 8], |at, level| value(at, level).to_ne_bytes()),
        }
    }

    /// Writes integers that fit the dtype, padded with `fill`.
    pub(super) fn write_ids(&self, planes: &Planes<f32>, fill: f32, size: Size, slot: &mut [u8]) {
        match self.dtype.width() {
            1 => self.write_integers(planes, fill, size, slot, |id| [id as u8]),
            2 => self.write_integers(planes, fill, size, slot, |id| (id as u16).to_ne_bytes()),
            4 => self.write_integers(planes, fill, size, slot, i32::to_ne_bytes),
            _ => self.write_integers(planes, fill, size, slot, |id| i64::from(id).to_ne_bytes()),
        }
    }

    fn write_integers<const WIDTH: usize>(
        &self,
        planes: &Planes<f32>,
        fill: f32,
        size: Size,
        slot: &mut [u8],
        element: impl Fn(i32) -> [u8; WIDTH],
    ) {
        self.write_planes(planes, size, slot, element(fill as i32), |_, id| element(id as i32));
    }

    /// Sets a rectangle to zero, in a slot of this `size`.
    pub(super) fn erase(&self, part: Rect, size: Size, slot: &mut [u8]) {
        let planes = if self.channels == Channels::First { self.normalising[0].len() } else { 1 };
        let pixel_bytes = slot.len() / planes / size.pixels();
        for plane in slot.chunks_exact_mut(size.pixels() * pixel_bytes) {
            for row in plane.chunks_exact_mut(size.width * pixel_bytes).take(part.bottom()).skip(part.top) {
                row[part.left * pixel_bytes..part.right() * pixel_bytes].fill(0);
            }
        }
    }

    fn float_lookup<const WIDTH: usize>(&self) -> impl Fn(usize, u8) -> [u8; WIDTH] {
        let floats = &self.floats[..];
        move |channel, level| std::array::from_fn(|byte| floats[channel][usize::from(level)][byte])
    }

    fn write_planes<T: Level, const WIDTH: usize>(
        &self,
        planes: &Planes<T>,
        size: Size,
        slot: &mut [u8],
        padding: [u8; WIDTH],
        element: impl Fn(usize, T) -> [u8; WIDTH],
    ) {
        let out = slot.as_chunks_mut().0;
        if planes.size != size {
            out.fill(padding);
        }
        let channels = planes.channels();
        for (channel, plane) in planes.each().enumerate() {
            for (top, row) in plane.chunks_exact(planes.size.width).enumerate() {
                let write = |(out, &level): (&mut [u8; WIDTH], &T)| *out = element(channel, level);
                if self.channels == Channels::First {
                    out[channel * size.pixels() + top * size.width..].iter_mut().zip(row).for_each(write);
                } else {
                    out[top * size.width * channels + channel..].iter_mut().step_by(channels).zip(row).for_each(write);
                }
            }
        }
    }

    fn write_channels<const C: usize>(&self, crop: CropToWrite, slot: &mut [u8]) {
        match self.dtype.width() {
            1 => with_best_instructions(
                #[inline(always)]
                || self.write_elements::<u8, C>(crop, slot, |_, level| level),
            ),
            2 => self.write_floats::<2, C>(crop, slot),
            4 => self.write_floats::<4, C>(crop, slot),
            _ => self.write_floats::<8, C>(crop, slot),
        }
    }

    fn write_floats<const WIDTH: usize, const C: usize>(&self, crop: CropToWrite, slot: &mut [u8]) {
        let floats = &self.floats[..C];
        let float = |channel: usize, level: u8| std::array::from_fn(|byte| floats[channel][usize::from(level)][byte]);
        self.write_elements::<[u8; WIDTH], C>(crop, slot.as_chunks_mut().0, float);
    }

    #[inline(always)]
    fn write_elements<T: Copy, const C: usize>(
        &self,
        crop: CropToWrite,
        out: &mut [T],
        element: impl Fn(usize, u8) -> T,
    ) {
        let CropToWrite { pixels, part, flipped, slot } = crop;
        let rows = pixels.rows(part).map(|row| row.as_chunks::<C>().0);
        if self.channels == Channels::Last {
            for (row, out) in rows.zip(out.as_chunks_mut::<C>().0.chunks_exact_mut(slot.width)) {
                let out = &mut out[..row.len()];
                for (pixel, out) in row.iter().zip(&mut *out) {
                    *out = std::array::from_fn(|channel| element(channel, pixel[channel]));
                }
                if flipped {
                    out.reverse();
                }
            }
            return;
        }
        for (top, row) in rows.enumerate() {
            let mut planes =
                out.chunks_exact_mut(slot.pixels()).map(|plane| &mut plane[top * slot.width..][..row.len()]);
            let mut lines: [&mut [T]; C] = std::array::from_fn(|_| planes.next().expect("a plane for each channel"));
            for (left, pixel) in row.iter().enumerate() {
                for (channel, line) in lines.iter_mut().enumerate() {
                    line[left] = element(channel, pixel[channel]);
                }
            }
            if flipped {
                lines.iter_mut().for_each(|line| line.reverse());
            }
        }
    }
}
