//! BMP, GIF and TIFF, through the `image` crate. Only the first frame or page is decoded.

use std::io::Cursor;

use image::{ColorType, ImageDecoder, ImageError, ImageFormat, ImageReader, Limits};

use super::exif::orientation;
use super::index::is_bilevel_tiff;
use super::{FileFormat, ImageHeader, damaged, truncated, unsupported};
use crate::error::{Error, Result};
use crate::media::geometry::Size;
use crate::media::pixels::{Pixels, Sample, try_with_capacity};
use crate::memory::zeros;
use crate::panics::catch_decoder_panic;

/// The memory that a decoder may use besides a second copy of the pixels.
const SCRATCH_BYTES: usize = 16 << 20;
/// LZW and deflate pack fewer pixels than this into a byte. Only fax compression packs more.
const MAX_PIXELS_PER_BYTE: usize = 4096;
/// The size of a smaller image is trusted, since a file may leave most of its canvas blank.
const MIN_CHECKED_PIXELS: usize = 1 << 24;

pub(super) fn name(format: ImageFormat) -> &'static str {
    match format {
        ImageFormat::Bmp => "BMP",
        ImageFormat::Gif => "GIF",
        _ => "TIFF",
    }
}

pub(super) fn header(bytes: &[u8], format: ImageFormat) -> Result<ImageHeader> {
    let (width, height) = open(bytes, format)?.dimensions();
    Ok(ImageHeader {
        format: FileFormat::Other(format),
        stored: Size { height: height as usize, width: width as usize },
        orientation: orientation(Some(bytes).filter(|_| format == ImageFormat::Tiff), None),
    })
}

/// Rejects a file that is too small to contain the pixels that its header claims.
pub(super) fn check_stated_size(bytes: &[u8], format: ImageFormat, stored: Size) -> Result<()> {
    let most_pixels = bytes.len().saturating_mul(MAX_PIXELS_PER_BYTE).max(MIN_CHECKED_PIXELS);
    if stored.pixels() > most_pixels && !(format == ImageFormat::Tiff && is_bilevel_tiff(bytes)) {
        return Err(damaged(name(format), format_args!("it claims to be {stored}, and has {} bytes", bytes.len())));
    }
    Ok(())
}

pub(super) fn decode(bytes: &[u8], format: ImageFormat, stored: Size, sample: Sample) -> Result<Pixels> {
    check_stated_size(bytes, format, stored)?;
    let mut decoder = open(bytes, format)?;
    let color = decoder.color_type();
    let len = decoder.total_bytes() as usize;
    // The decoders abort if an allocation fails, so they are limited to an amount that is test-allocated first.
    let allowed = 2 * len + bytes.len() + SCRATCH_BYTES;
    drop(std::hint::black_box(try_with_capacity::<u8>(len + allowed)?));
    let mut limits = Limits::no_limits();
    limits.max_alloc = Some(allowed as u64);
    decoder.set_limits(limits).map_err(|cause| failure(format, cause))?;
    let mut samples = zeros::<u8>(len)?;
    catch_decoder_panic(|| decoder.read_image(&mut samples).map_err(|cause| failure(format, cause)))?;

    let channels = usize::from(color.channel_count());
    match (color, color.bytes_per_pixel() / color.channel_count()) {
        (_, 1) => Ok(Pixels { bytes: samples, size: stored, channels, sample: Sample::Byte }),
        (ColorType::Rgb32F | ColorType::Rgba32F, _) => Pixels::of_fractions(
            samples.as_chunks().0.iter().copied().map(f32::from_ne_bytes),
            stored,
            channels,
            sample,
        ),
        _ => {
            let levels = samples.as_chunks().0.iter().copied().map(u16::from_ne_bytes);
            Pixels::of_fractions(levels.map(|level| f32::from(level) / 65535.0), stored, channels, sample)
        }
    }
}

fn open(bytes: &[u8], format: ImageFormat) -> Result<impl ImageDecoder + '_> {
    let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
    reader.no_limits();
    catch_decoder_panic(|| reader.into_decoder().map_err(|cause| failure(format, cause)))
}

fn failure(format: ImageFormat, cause: ImageError) -> Error {
    let name = name(format);
    let error = match &cause {
        ImageError::IoError(_) => truncated(name),
        ImageError::Unsupported(what) => unsupported(name, what),
        _ => damaged(name, &cause),
    };
    error.caused_by(cause)
}
