//! Resizing for images that have more than 8 bits per channel.

use super::filter::{ResizeFilter, WEIGHT_BITS};
use crate::error::Result;
use crate::media::geometry::{Rect, Size};
use crate::media::pixels::{Pixels, floats};

/// Colours are premultiplied by alpha, as they are for 8-bit images.
pub(super) fn filtered(from: &Pixels, seen: Rect, down: &ResizeFilter, across: &ResizeFilter) -> Result<Pixels> {
    let channels = from.channels;
    let fraction = |weight: i16| f32::from(weight) / (1 << WEIGHT_BITS) as f32;
    let mut to = Pixels::zeros(Size { height: down.len(), width: across.len() }, channels, from.sample)?;
    let mut line = vec![0f32; seen.size.width * channels];
    let pixel_bytes = to.pixel_bytes();
    let row_bytes = to.pixel_bytes() * across.len();
    for (top, row) in to.bytes.chunks_exact_mut(row_bytes).enumerate() {
        let (first, weights) = down.blend(top);
        line.fill(0.0);
        for (source, &weight) in from.rows(seen).skip(first).zip(weights) {
            if channels == 4 {
                for (sums, source) in line.chunks_exact_mut(4).zip(source.chunks_exact(pixel_bytes)) {
                    let weight = fraction(weight) * floats(source).last().unwrap_or(1.0);
                    sums.iter_mut()
                        .zip(floats(source).take(3).chain([1.0]))
                        .for_each(|(sum, value)| *sum += weight * value);
                }
            } else {
                line.iter_mut().zip(floats(source)).for_each(|(sum, value)| *sum += fraction(weight) * value);
            }
        }
        for (left, pixel) in row.chunks_exact_mut(pixel_bytes).enumerate() {
            let (first, weights) = across.blend(left);
            let mut sums = [0f32; 4];
            for (source, &weight) in line.chunks_exact(channels).skip(first).zip(weights) {
                sums.iter_mut().zip(source).for_each(|(sum, value)| *sum += fraction(weight) * value);
            }
            if let [colours @ .., alpha] = &mut sums
                && *alpha > 0.0
            {
                *colours = colours.map(|colour| colour / *alpha);
            }
            pixel.as_chunks_mut().0.iter_mut().zip(sums).for_each(|(bytes, sum)| *bytes = sum.to_ne_bytes());
        }
    }
    Ok(to)
}
