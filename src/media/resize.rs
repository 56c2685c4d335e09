//! Antialiased bilinear resizing.

use fast_image_resize::images::{TypedCroppedImage, TypedImage, TypedImageRef};
use fast_image_resize::pixels::{U8, U8x3, U8x4};
use fast_image_resize::{FilterType, PixelTrait, ResizeAlg, ResizeOptions, Resizer};

use super::geometry::{Rect, View};
use super::pixels::Pixels;
use crate::error::{Result, error};

/// Pixels that show `part` of a picture, after that was made `shrink` times smaller.
#[derive(Clone, Copy)]
pub(super) struct Source<'a> {
    pub pixels: &'a Pixels,
    pub part: Rect,
    pub shrink: usize,
}

/// The pixels that `view` asks for. The source covers what it needs, and has 1, 3 or 4 channels.
pub(super) fn resize(source: Source, view: View) -> Result<Pixels> {
    let (seen, shrink) = (view.needs().shrunk(source.shrink), source.shrink as f64);
    let (rows, columns) = view.spans();
    let (top, left) = (rows.start / shrink - seen.top as f64, columns.start / shrink - seen.left as f64);
    // Rounding must not take the box past the pixels.
    let fitted =
        |start: f64, len: f64, end: usize| if start + len > end as f64 { end as f64 - start - 1e-9 } else { len };
    let height = fitted(top, rows.len / shrink, seen.size.height);
    let width = fitted(left, columns.len / shrink, seen.size.width);
    let options =
        ResizeOptions::new().resize_alg(ResizeAlg::Convolution(FilterType::Bilinear)).crop(left, top, width, height);

    let mut resized = Pixels::new(view.part.size, source.pixels.channels)?;
    let seen = seen.within(source.part);
    let done = match resized.channels {
        1 => resize_as::<U8>(source.pixels, seen, &options, &mut resized),
        3 => resize_as::<U8x3>(source.pixels, seen, &options, &mut resized),
        _ => resize_as::<U8x4>(source.pixels, seen, &options, &mut resized),
    };
    done.map_err(|cause| error!(Bug, "this is a bug in sheaf; please report it: resizing {view:?} failed: {cause}"))?;
    Ok(resized)
}

fn resize_as<P: PixelTrait>(
    from: &Pixels,
    seen: Rect,
    options: &ResizeOptions,
    to: &mut Pixels,
) -> Result<(), Box<dyn std::error::Error>> {
    let whole = TypedImageRef::<P>::from_buffer(from.size.width as u32, from.size.height as u32, &from.bytes)?;
    let [left, top, width, height] = [seen.left, seen.top, seen.size.width, seen.size.height].map(|at| at as u32);
    let seen = TypedCroppedImage::new(whole, left, top, width, height)?;
    let mut to = TypedImage::<P>::from_buffer(to.size.width as u32, to.size.height as u32, &mut to.bytes)?;
    Ok(Resizer::new().resize_typed(&seen, &mut to, options)?)
}
