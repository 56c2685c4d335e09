//! Pointwise colour operations. They leave alpha unchanged.

use super::planes::{Level, Planes, within};

/// Sums use this many accumulators, so SIMD and scalar code add in the same order.
const LANES: usize = 16;
/// This many 8-bit values add up exactly in `f32` accumulators.
const BLOCK: usize = 1024;

#[inline(always)]
fn brightness<T: Level>(red: T, green: T, blue: T) -> f32 {
    T::rounded(0.299 * red.into() + 0.587 * green.into() + 0.114 * blue.into()).into()
}

#[inline(always)]
fn map<T: Level>(plane: &mut [T], change: impl Fn(f32) -> f32) {
    for level in plane {
        *level = T::clamped(change((*level).into()));
    }
}

/// Multiplies each value's distance from `base` by `factor`.
#[inline(always)]
pub(super) fn blend_with<T: Level>(planes: &mut Planes<T>, base: f32, factor: f32) {
    for plane in planes.colours() {
        map(plane, |level| base + factor * (level - base));
    }
}

#[inline(always)]
pub(super) fn contrast<T: Level>(planes: &mut Planes<T>, factor: f32) {
    let weights: &[f64] = if planes.channels() == 1 { &[1.0] } else { &[0.299, 0.587, 0.114] };
    let mut total = 0.0;
    for (plane, weight) in planes.each().zip(weights) {
        total += weight * sum(plane);
    }
    blend_with(planes, (total / planes.size.pixels() as f64) as f32, factor);
}

#[inline(always)]
fn sum<T: Level>(plane: &[T]) -> f64 {
    let mut total = 0.0;
    for block in plane.chunks(BLOCK) {
        let (whole, rest) = block.as_chunks::<LANES>();
        let mut sums = [0f32; LANES];
        for levels in whole {
            for (sum, &level) in sums.iter_mut().zip(levels) {
                *sum += level.into();
            }
        }
        total += f64::from(sums.into_iter().chain(rest.iter().map(|&level| level.into())).sum::<f32>());
    }
    total
}

#[inline(always)]
pub(super) fn saturation<T: Level>(planes: &mut Planes<T>, factor: f32) {
    let Some(pixels) = planes.rgb() else { return };
    for [red, green, blue] in pixels {
        let gray = brightness(*red, *green, *blue);
        for level in [red, green, blue] {
            *level = T::clamped(gray + factor * ((*level).into() - gray));
        }
    }
}

/// Rotates the hue by a fraction of the circle, from -0.5 to 0.5, preserving HSV saturation and value.
#[inline(always)]
pub(super) fn hue<T: Level>(planes: &mut Planes<T>, turn: f32) {
    let Some(pixels) = planes.rgb() else { return };
    // torchvision goes through floats, which it scales back by just under 256.
    let gain = if T::WHITE > 1.0 { 255.999 / 255.0 } else { 1.0 };
    for [red, green, blue] in pixels {
        let [r, g, b]: [f32; 3] = [(*red).into(), (*green).into(), (*blue).into()];
        let most: f32 = red.most(*green).most(*blue).into();
        let least: f32 = red.least(*green).least(*blue).into();
        let range = most - least;
        let (sector, rise) = match (most == r, most == g) {
            (true, _) => (0.0, g - b),
            (_, true) => (2.0, b - r),
            _ => (4.0, r - g),
        };
        // In sixths of the circle, from -4 to 8.
        let angle = sector + rise / (if range > 0.0 { range } else { 1.0 }) + 6.0 * turn;
        for (level, own) in [(red, 0.0), (green, 2.0), (blue, 4.0)] {
            let apart = (angle - own).abs();
            let around = (apart - 6.0).abs();
            let distance = if apart < around { apart } else { around };
            *level = T::clamped((most - range * within(distance - 1.0, 1.0)) * gain);
        }
    }
}

#[inline(always)]
pub(super) fn posterize<T: Level>(planes: &mut Planes<T>, bits: u32) {
    if bits >= u8::BITS {
        return;
    }
    let kept = u8::MAX << (u8::BITS - bits);
    for plane in planes.colours() {
        for level in plane {
            *level = of_byte(level.byte() & kept);
        }
    }
}

#[inline(always)]
fn of_byte<T: Level>(byte: u8) -> T {
    T::clamped(f32::from(byte) * (T::WHITE / 255.0))
}

#[inline(always)]
pub(super) fn solarize<T: Level>(planes: &mut Planes<T>, fraction: f32) {
    let threshold = fraction * T::WHITE;
    for plane in planes.colours() {
        map(plane, |level| if level >= threshold { T::WHITE - level } else { level });
    }
}

/// Stretches each channel from black to white.
#[inline(always)]
pub(super) fn auto_contrast<T: Level>(planes: &mut Planes<T>) {
    for plane in planes.colours() {
        let [mut least, mut most] = [plane[0]; 2];
        for &level in &*plane {
            least = least.least(level);
            most = most.most(level);
        }
        let least: f32 = least.into();
        let range = most.into() - least;
        if range > 0.0 {
            map(plane, |level| (level - least) * T::WHITE / range);
        }
    }
}

/// Flattens each channel's histogram, by Pillow's rule.
#[inline(always)]
pub(super) fn equalize<T: Level>(planes: &mut Planes<T>) {
    for plane in planes.colours() {
        let counts = histogram(plane);
        let brightest = counts.iter().rfind(|&&count| count > 0).copied().unwrap_or(0);
        let step = (plane.len() as u32 - brightest) / 255;
        if step == 0 {
            continue;
        }
        let mut below = step / 2;
        let table: [T; 256] = counts.map(|count| {
            let level = (below / step).min(255) as u8;
            below += count;
            of_byte(level)
        });
        for level in plane {
            *level = table[usize::from(level.byte())];
        }
    }
}

/// Neighbouring pixels are often equal, so separate tables avoid a dependency between their increments.
#[inline(always)]
fn histogram<T: Level>(plane: &[T]) -> [u32; 256] {
    let mut tables = [[0u32; 256]; 4];
    let (whole, rest) = plane.as_chunks::<4>();
    for levels in whole {
        for (table, level) in tables.iter_mut().zip(levels) {
            table[usize::from(level.byte())] += 1;
        }
    }
    for level in rest {
        tables[0][usize::from(level.byte())] += 1;
    }
    std::array::from_fn(|level| tables.iter().map(|table| table[level]).sum())
}
