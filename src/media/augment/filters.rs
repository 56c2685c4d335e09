//! The operations that blend a pixel with its neighbours.

use super::planes::{Level, Planes};
use crate::error::Result;
use crate::media::geometry::Size;

/// The Gaussian kernel is truncated at this many standard deviations.
const SIGMAS: f64 = 3.0;

/// Multiplies each value's distance from a smoothed image by `factor`. The border pixels are unchanged.
#[inline(always)]
pub(super) fn sharpen<T: Level>(planes: &mut Planes<T>, factor: f32) {
    let Size { height, width } = planes.size;
    if height < 3 || width < 3 {
        return;
    }
    let mut above = vec![0f32; width];
    let mut sums = vec![0f32; width];
    for plane in planes.colours() {
        for (above, &level) in above.iter_mut().zip(&*plane) {
            *above = level.into();
        }
        for top in 1..height - 1 {
            let (row, below) = plane[top * width..].split_at_mut(width);
            for (((sum, above), &level), &below) in sums.iter_mut().zip(&mut above).zip(&*row).zip(&*below) {
                *sum = *above + level.into() + below.into();
                *above = level.into();
            }
            for (((level, left), middle), right) in row[1..].iter_mut().zip(&sums).zip(&sums[1..]).zip(&sums[2..]) {
                let own: f32 = (*level).into();
                let smooth: f32 = T::rounded((left + middle + right + 4.0 * own) * (1.0 / 13.0)).into();
                *level = T::clamped(smooth + factor * (own - smooth));
            }
        }
    }
}

/// A Gaussian blur, with the image mirrored at its edges.
#[inline(always)]
pub(super) fn blur<T: Level>(planes: &Planes<T>, sigma: f64) -> Result<Planes<T>> {
    let Size { height, width } = planes.size;
    let weights = gaussian(sigma);
    let radius = weights.len() - 1;
    let mut blurred = Planes::full(planes.size, planes.channels(), T::default())?;
    let mut line = vec![0f32; width + 2 * radius];
    let mut sums = vec![0f32; width];
    for (from, to) in planes.each().zip(blurred.each_mut()) {
        for (top, out) in to.chunks_exact_mut(width).enumerate() {
            let row = |offset: isize| &from[mirrored(top as isize + offset, height) * width..][..width];
            blend(&mut line[radius..][..width], &weights, row);
            for at in (0..radius).chain(radius + width..line.len()) {
                line[at] = line[radius + mirrored(at as isize - radius as isize, width)];
            }
            blend(&mut sums, &weights, |offset| &line[radius.wrapping_add_signed(offset)..][..width]);
            for (level, &sum) in out.iter_mut().zip(&sums) {
                *level = T::rounded(sum);
            }
        }
    }
    Ok(blurred)
}

/// The weighted sum of the lines at each offset to either side.
#[inline(always)]
fn blend<'a, T: Level + 'a>(sums: &mut [f32], weights: &[f32], line: impl Fn(isize) -> &'a [T]) {
    for (sum, &level) in sums.iter_mut().zip(line(0)) {
        *sum = weights[0] * level.into();
    }
    for (offset, &weight) in (1..).zip(&weights[1..]) {
        for ((sum, &before), &after) in sums.iter_mut().zip(line(-offset)).zip(line(offset)) {
            *sum += weight * (before.into() + after.into());
        }
    }
}

/// The kernel's weights, from the centre outwards.
fn gaussian(sigma: f64) -> Vec<f32> {
    let heights: Vec<f64> =
        (0..=(SIGMAS * sigma).ceil() as u32).map(|at| (-0.5 * (f64::from(at) / sigma).powi(2)).exp()).collect();
    let total = 2.0 * heights.iter().sum::<f64>() - heights[0];
    heights.iter().map(|height| (height / total) as f32).collect()
}

/// Reflects the index `at` into `0..len`. The edge itself is not repeated.
#[inline(always)]
fn mirrored(at: isize, len: usize) -> usize {
    if (at as usize) < len {
        return at as usize;
    }
    let period = (2 * len - 2).max(1);
    let at = at.unsigned_abs() % period;
    at.min(period - at)
}
