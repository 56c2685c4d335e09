//! Antialiased resizing with Pillow's filters, in integer arithmetic that gives the same result on every processor.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod filter;
mod floats;
mod nearest;
mod portable;

use std::rc::Rc;

use self::filter::ResizeFilter;
use super::geometry::{Rect, Size, Viewport};
use super::image::Filter;
use super::pixels::{Pixels, Sample};
use crate::error::Result;
use crate::memory::with_best_instructions;

/// The bytes that vector instructions may read and write past the end of a line.
const SLACK: usize = 16;

/// The pixels of `part` of an image, after downscaling by `shrink`.
#[derive(Clone, Copy)]
pub(super) struct ResizeSource<'a> {
    pub pixels: &'a Pixels,
    pub part: Rect,
    pub shrink: usize,
}

/// The rows of an image, or of a region starting at its corner.
#[derive(Clone, Copy)]
struct PixelRows<'a> {
    bytes: &'a [u8],
    stride: usize,
}

/// The pixels that `view` describes. The source must cover [`Viewport::needs`], and have 1, 3 or 4 channels.
pub(super) fn resize(source: ResizeSource, view: Viewport) -> Result<Pixels> {
    if view.filter == Filter::Nearest {
        return nearest::resize(source, view);
    }
    let seen = view.needs().shrunk(source.shrink);
    let [down, across] = filters(view, source.shrink, seen);
    let seen = seen.within(source.part);
    match source.pixels.channels {
        _ if source.pixels.sample != Sample::Byte => floats::filtered(source.pixels, seen, &down, &across),
        1 => filtered::<1>(source.pixels, seen, &down, &across),
        3 => filtered::<3>(source.pixels, seen, &down, &across),
        _ => filtered_premultiplied(source.pixels.converted(seen, 4)?, &down, &across),
    }
}

/// As [`resize`] with a bilinear or bicubic filter, for a whole 8-bit plane whose rows are `stride` bytes apart.
pub(super) fn resize_plane(bytes: &[u8], stride: usize, shrink: usize, view: Viewport) -> Result<Pixels> {
    let seen = view.needs().shrunk(shrink);
    let [down, across] = filters(view, shrink, seen);
    filtered_rows::<1>(PixelRows { bytes, stride }, seen, &down, &across)
}

/// The vertical and horizontal filters, over the region `seen` of an image that was downscaled by `shrink`.
fn filters(view: Viewport, shrink: usize, seen: Rect) -> [Rc<ResizeFilter>; 2] {
    let (down, across) = view.spans();
    let size = view.part.size;
    [
        ResizeFilter::cached(down.shrunk(shrink, seen.top), seen.size.height, size.height, view.filter),
        ResizeFilter::cached(across.shrunk(shrink, seen.left), seen.size.width, size.width, view.filter),
    ]
}

/// As [`resize`], but clamps float colours to the range from 0 to 1.
pub(super) fn resize_levels(source: ResizeSource, view: Viewport) -> Result<Pixels> {
    let mut pixels = resize(source, view)?;
    if view.filter == Filter::Bicubic && pixels.sample == Sample::Float {
        pixels.clamp_floats();
    }
    Ok(pixels)
}

/// Premultiplies colours by alpha.
/// Dividing by alpha afterwards magnifies rounding, so the passes follow Pillow's order.
fn filtered_premultiplied(mut pixels: Pixels, down: &ResizeFilter, across: &ResizeFilter) -> Result<Pixels> {
    map_colours(&mut pixels, |colour, alpha| (colour * alpha + 127) / 255);
    pixels = filtered::<4>(&pixels, pixels.size.into(), &ResizeFilter::unchanged(pixels.size.height), across)?;
    pixels = filtered::<4>(&pixels, pixels.size.into(), down, &ResizeFilter::unchanged(pixels.size.width))?;
    map_colours(&mut pixels, |colour, alpha| {
        // Float division is vectorised, and no quotient of such small numbers rounds up to an integer.
        let quotient = f32::from(colour * 255) / f32::from(if alpha == 0 { 255 } else { alpha });
        // SAFETY: the quotient is from 0 to 255 * 255.
        unsafe { quotient.to_int_unchecked::<i32>() }.min(255) as u16
    });
    Ok(pixels)
}

/// Replaces each colour of RGBA pixels with `change(colour, alpha)`. The loop is vectorised.
#[inline(always)]
fn map_colours(pixels: &mut Pixels, change: impl Fn(u16, u16) -> u16) {
    with_best_instructions(
        #[inline(always)]
        || {
            for pixel in pixels.bytes.as_chunks_mut::<4>().0 {
                let all = u32::from_le_bytes(*pixel);
                let changed = |shift: u32| u32::from(change((all >> shift & 0xff) as u16, (all >> 24) as u16)) << shift;
                *pixel = (changed(0) | changed(8) | changed(16) | (all & 0xff00_0000)).to_le_bytes();
            }
        },
    );
}

fn filtered<const CHANNELS: usize>(
    from: &Pixels,
    seen: Rect,
    down: &ResizeFilter,
    across: &ResizeFilter,
) -> Result<Pixels> {
    let rows = PixelRows { bytes: &from.bytes, stride: from.size.width * CHANNELS };
    filtered_rows::<CHANNELS>(rows, seen, down, across)
}

/// Produces two rows at a time: each is filtered vertically, and then horizontally.
fn filtered_rows<const CHANNELS: usize>(
    from: PixelRows,
    seen: Rect,
    down: &ResizeFilter,
    across: &ResizeFilter,
) -> Result<Pixels> {
    let mut to = Pixels::new(Size { height: down.len(), width: across.len() }, CHANNELS)?;
    let line = |width: usize| Pixels::new(Size { height: 1, width: width + SLACK }, CHANNELS).map(|line| line.bytes);
    let mut long = [line(seen.size.width + across.taps())?, line(seen.size.width + across.taps())?];
    let mut short = [line(across.len())?, line(across.len())?];
    let rows = PixelRows { bytes: &from.bytes[seen.top * from.stride + seen.left * CHANNELS..], ..from };
    let row_bytes = across.len() * CHANNELS;
    for (top, pair) in (0..).step_by(2).zip(to.bytes.chunks_mut(2 * row_bytes)) {
        for (row, long) in (top..down.len()).zip(&mut long) {
            let (first, weights) = down.blend(row);
            blend_rows(rows, first, weights, &mut long[..seen.size.width * CHANNELS]);
        }
        if !across.is_unchanged {
            blend_along::<CHANNELS>(&long, across, &mut short);
        }
        for (row, line) in pair.chunks_exact_mut(row_bytes).zip(if across.is_unchanged { &long } else { &short }) {
            row.copy_from_slice(&line[..row_bytes]);
        }
    }
    Ok(to)
}

fn blend_rows(rows: PixelRows, first: usize, weights: &[i16], out: &mut [u8]) {
    if weights.len() == 1 {
        return out.copy_from_slice(&rows.bytes[first * rows.stride..][..out.len()]);
    }
    #[cfg(target_arch = "x86_64")]
    if crate::memory::has_avx2() && out.len() >= avx2::BYTES {
        // SAFETY: the processor has these instructions.
        return unsafe { avx2::blend_rows(rows, first, weights, out) };
    }
    portable::blend_rows(rows, first, weights, out);
}

fn blend_along<const CHANNELS: usize>(lines: &[Vec<u8>; 2], filter: &ResizeFilter, out: &mut [Vec<u8>; 2]) {
    #[cfg(target_arch = "x86_64")]
    if crate::memory::has_avx2() {
        // SAFETY: the processor has these instructions.
        return unsafe { avx2::blend_along::<CHANNELS>(lines, filter, out) };
    }
    lines.iter().zip(out).for_each(|(line, out)| portable::blend_along::<CHANNELS>(line, filter, out));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Random;

    fn assert_equal_to_portable<const CHANNELS: usize>(from: usize, to: usize, kind: Filter) {
        let mut random = Random(7);
        let mut noise = |len: usize| (0..len).map(|_| random.next() as u8).collect::<Vec<_>>();
        let view = Viewport::of(Size { height: from, width: from }.into(), Size { height: to, width: to });
        let filter = ResizeFilter::new(view.spans().0, from, to, kind);

        let lines = [(); 2].map(|()| noise((from + filter.taps() + SLACK) * CHANNELS));
        let mut ours = [(); 2].map(|()| vec![0; (to + SLACK) * CHANNELS]);
        let mut expected = vec![0; to * CHANNELS];
        blend_along::<CHANNELS>(&lines, &filter, &mut ours);
        for (line, ours) in lines.iter().zip(ours) {
            portable::blend_along::<CHANNELS>(line, &filter, &mut expected);
            assert_eq!(ours[..expected.len()], expected);
        }

        let rows = PixelRows { bytes: &noise(from * 77), stride: 77 };
        for (first, weights) in (0..to).map(|row| filter.blend(row)) {
            let mut ours = [0; 77];
            let mut expected = [0; 77];
            blend_rows(rows, first, weights, &mut ours);
            portable::blend_rows(rows, first, weights, &mut expected);
            assert_eq!(ours, expected);
        }
    }

    #[test]
    fn every_processor_gives_the_same_levels() {
        for (from, to) in [(1, 5), (9, 9), (10, 23), (37, 22), (64, 32), (50, 13), (100, 7), (300, 1)] {
            for kind in [Filter::Bilinear, Filter::Bicubic] {
                assert_equal_to_portable::<1>(from, to, kind);
                assert_equal_to_portable::<3>(from, to, kind);
                assert_equal_to_portable::<4>(from, to, kind);
            }
        }
    }
}
