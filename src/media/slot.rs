//! Writes a picture into its place in a batch: flipped, normalised and transposed in one pass.

use half::{bf16, f16};

use super::geometry::{Rect, Size};
use super::image::{Channels, Image};
use super::pixels::{Pixels, Sample, floats};
use crate::error::Result;
use crate::memory::with_best_instructions;
use crate::tensor::{DType, Scalar};

pub(super) struct SlotWriter {
    channels: Channels,
    dtype: DType,
    /// The mean and the standard deviation of each channel, for each kind of [`Sample`].
    normalising: [Vec<(f64, f64)>; 3],
    /// For each channel, the float that each of the 256 levels becomes. Empty for `uint8`.
    floats: Vec<[[u8; 8]; 256]>,
}

/// What is written, and the size of the slot, which may be larger.
#[derive(Clone, Copy)]
pub(super) struct Placing<'a> {
    pub pixels: &'a Pixels,
    pub part: Rect,
    pub flipped: bool,
    pub slot: Size,
}

impl SlotWriter {
    /// `unit` gives what a sample of 1 is on the scale of the mean and the standard deviation.
    pub fn new(image: &Image, unit: impl Fn(Sample) -> f64) -> Result<Self> {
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

    /// Writes every byte of `slot`. The pixels have the batch's number of channels.
    pub fn write(&self, placing: Placing, slot: &mut [u8]) {
        if placing.part.size != placing.slot {
            slot.fill(0);
        }
        if placing.pixels.sample != Sample::Byte {
            return match self.dtype {
                DType::Float16 => self.write_deep(placing, slot, |value| f16::from_f64(value).to_ne_bytes()),
                DType::BFloat16 => self.write_deep(placing, slot, |value| bf16::from_f64(value).to_ne_bytes()),
                DType::Float32 => self.write_deep(placing, slot, |value| (value as f32).to_ne_bytes()),
                _ => self.write_deep(placing, slot, f64::to_ne_bytes),
            };
        }
        match placing.pixels.channels {
            1 => self.write_channels::<1>(placing, slot),
            3 => self.write_channels::<3>(placing, slot),
            _ => self.write_channels::<4>(placing, slot),
        }
    }

    /// Samples that are floats have too many levels for a table.
    fn write_deep<const WIDTH: usize>(&self, placing: Placing, out: &mut [u8], element: impl Fn(f64) -> [u8; WIDTH]) {
        let Placing { pixels, part, flipped, slot } = placing;
        let out = out.as_chunks_mut().0;
        let normalising = &self.normalising[pixels.sample as usize];
        let (pixel_step, channel_step) = match self.channels {
            Channels::First => (1, slot.pixels()),
            Channels::Last => (pixels.channels, 1),
        };
        for (top, row) in pixels.rows(part).enumerate() {
            for (left, pixel) in row.chunks_exact(pixels.pixel_bytes()).enumerate() {
                let at = (top * slot.width + if flipped { part.size.width - 1 - left } else { left }) * pixel_step;
                for (channel, (value, (mean, std))) in floats(pixel).zip(normalising).enumerate() {
                    out[at + channel * channel_step] = element((f64::from(value) - mean) / std);
                }
            }
        }
    }

    fn write_channels<const C: usize>(&self, placing: Placing, slot: &mut [u8]) {
        match self.dtype.width() {
            1 => with_best_instructions(
                #[inline(always)]
                || self.write_elements::<u8, C>(placing, slot, |_, level| level),
            ),
            2 => self.write_floats::<2, C>(placing, slot),
            4 => self.write_floats::<4, C>(placing, slot),
            _ => self.write_floats::<8, C>(placing, slot),
        }
    }

    fn write_floats<const WIDTH: usize, const C: usize>(&self, placing: Placing, slot: &mut [u8]) {
        let floats = &self.floats[..C];
        let float = |channel: usize, level: u8| std::array::from_fn(|byte| floats[channel][usize::from(level)][byte]);
        self.write_elements::<[u8; WIDTH], C>(placing, slot.as_chunks_mut().0, float);
    }

    #[inline(always)]
    fn write_elements<T: Copy, const C: usize>(
        &self,
        placing: Placing,
        out: &mut [T],
        element: impl Fn(usize, u8) -> T,
    ) {
        let Placing { pixels, part, flipped, slot } = placing;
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
