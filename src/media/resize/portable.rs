//! The two passes of resizing, for any processor.

use super::PixelRows;
use super::filter::{HALF, ResizeFilter, WEIGHT_BITS};

/// The bytes that are blended at once, which the compiler turns into vector instructions.
const LANES: usize = 32;

/// Blends the rows from `first` on into all of `out`.
pub(super) fn blend_rows(rows: PixelRows, first: usize, weights: &[i16], out: &mut [u8]) {
    for (at, out) in (0..).step_by(LANES).zip(out.chunks_mut(LANES)) {
        let mut sums = [HALF; LANES];
        for (row, &weight) in (first..).zip(weights) {
            for (sum, &level) in sums.iter_mut().zip(&rows.bytes[row * rows.stride + at..][..out.len()]) {
                *sum += i32::from(level) * i32::from(weight);
            }
        }
        out.iter_mut().zip(sums).for_each(|(level, sum)| *level = (sum >> WEIGHT_BITS).clamp(0, 255) as u8);
    }
}

/// Blends the pixels of one line.
pub(super) fn blend_along<const CHANNELS: usize>(line: &[u8], filter: &ResizeFilter, out: &mut [u8]) {
    let pixels = line.as_chunks::<CHANNELS>().0;
    for (index, out) in out.as_chunks_mut::<CHANNELS>().0[..filter.len()].iter_mut().enumerate() {
        let (first, weights) = filter.blend(index);
        let mut sums = [HALF; CHANNELS];
        for (pixel, &weight) in pixels[first..].iter().zip(weights) {
            sums.iter_mut().zip(pixel).for_each(|(sum, &level)| *sum += i32::from(level) * i32::from(weight));
        }
        *out = sums.map(|sum| (sum >> WEIGHT_BITS).clamp(0, 255) as u8);
    }
}
