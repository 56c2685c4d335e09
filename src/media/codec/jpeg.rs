//! JPEG, decoded at the smallest sufficient scale, and only down to the last row that is needed.

use std::borrow::Cow;

use libjpeg_turbo_rs::{DecodeLimits, Decoder, JpegError, PixelFormat, ScalingFactor};

use super::exif::orientation;
use super::jpeg_crop::{self, RowStarts};
use super::{DecodedPixels, FileFormat, ImageHeader, damaged, truncated};
use crate::error::{Error, Result, error};
use crate::media::geometry::{Rect, Size, Viewport};
use crate::media::image::Filter;
use crate::media::pixels::{Pixels, Sample, try_with_capacity};
use crate::panics::catch_decoder_panic;

pub(super) const NAME: &str = "JPEG";

const END_MARKER: [u8; 2] = [0xff, 0xd9];
/// A smaller region is decoded at full scale, which matches other libraries exactly.
const LARGE_REGION: usize = 1 << 19;
/// A downscaled decode stays this much larger than the output, so that the resize filter can still antialias.
const MIN_SURPLUS: f64 = 1.2;
/// Progressive files have about ten scans, and each one is a pass over the whole image.
const MAX_SCANS: usize = 100;
/// Chroma upsampling reads a pixel's neighbours, which may be four pixels away.
const NEIGHBOURS: usize = 4;

/// The start-of-frame segment, which contains the image's size.
#[derive(Clone, Copy)]
pub(super) struct FrameSegment {
    marker: u8,
    precision: u8,
    components: u8,
    /// The byte offset of the height.
    height_at: usize,
    /// Whether the file has its end-of-image marker.
    has_end_marker: bool,
}

impl FrameSegment {
    /// Whether the image is 8-bit grey or colour with a standard DCT, which the decoder can scale and crop.
    fn is_usual(self) -> bool {
        matches!(self.marker, 0xc0..=0xc2) && self.precision == 8 && matches!(self.components, 1 | 3)
    }

    pub fn is_sequential_colour(self) -> bool {
        self.is_usual() && self.marker != 0xc2 && self.components == 3
    }
}

pub(super) fn header(bytes: &[u8]) -> Result<ImageHeader> {
    let mut frame = None;
    let mut exif = None;
    let mut xmp = None;
    let mut at = 2;
    loop {
        let (marker, body) = next_segment(bytes, at).ok_or_else(|| truncated(NAME))?;
        at = body.end;
        match (marker, &bytes[body.clone()]) {
            (0xda, _) => break,
            (0xe1, block) if block.starts_with(b"Exif\0\0") => exif = exif.or(Some(block)),
            (0xe1, block) if block.starts_with(b"http://ns.adobe.com/xap/1.0/") => xmp = Some(block),
            (0xc4 | 0xc8 | 0xcc, _) => {}
            (0xc0..=0xcf, &[precision, h1, h0, w1, w0, components, ..]) => {
                let height = u16::from_be_bytes([h1, h0]).into();
                let width = u16::from_be_bytes([w1, w0]).into();
                let found =
                    FrameSegment { marker, precision, components, height_at: body.start + 1, has_end_marker: false };
                frame = frame.or(Some((found, Size { height, width })));
            }
            _ => {}
        }
    }
    let (mut frame, stored) = frame.ok_or_else(|| damaged(NAME, "its header has no size"))?;
    frame.has_end_marker = bytes[at..].windows(2).rev().any(|pair| pair == END_MARKER);
    Ok(ImageHeader { format: FileFormat::Jpeg(frame), stored, orientation: orientation(exif, xmp) })
}

/// A copy with the end-of-image marker added, if the file lacks only that marker.
///
/// Rows below a crop are never decoded, so without the marker, all rows are decoded here to detect truncation.
pub(super) fn with_end_marker(bytes: &[u8], frame: FrameSegment, stored: Size) -> Result<Option<Vec<u8>>> {
    if frame.has_end_marker {
        return Ok(None);
    }
    // Trailing zeros from an interrupted download would decode as pixels. A scan may itself end in one zero.
    let len = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| bytes.len().min(last + 2));
    let mut repaired = try_with_capacity(len + END_MARKER.len())?;
    repaired.extend_from_slice(&bytes[..len]);
    // With arithmetic coding, a truncated scan looks the same as a complete one.
    if frame.marker >= 0xc8 || !has_all_scans(&repaired, frame) {
        return Err(truncated(NAME));
    }
    repaired.extend(END_MARKER);
    decode(&repaired, frame, stored, stored.into(), 1, None)?;
    Ok(Some(repaired))
}

/// Whether the scans contain the last bit of all 64 coefficients of each component.
fn has_all_scans(bytes: &[u8], frame: FrameSegment) -> bool {
    let mut coefficients = 0;
    let mut at = 2;
    while let Some((marker, body)) = next_segment(bytes, at) {
        at = body.end;
        match (marker, &bytes[body]) {
            (0xda, &[components, .., first, last, bits]) if frame.marker == 0xc2 => {
                let band = if bits & 0xf == 0 { (first..=last).len() } else { 0 };
                coefficients += usize::from(components) * band;
            }
            (0xda, &[components, ..]) => coefficients += usize::from(components) * 64,
            _ => {}
        }
    }
    coefficients >= usize::from(frame.components) * 64
}

/// The marker and the body of the first segment from `at` on. Stray bytes before it are skipped.
fn next_segment(bytes: &[u8], at: usize) -> Option<(u8, std::ops::Range<usize>)> {
    let starts_segment = |pair: &[u8]| pair[0] == 0xff && !matches!(pair[1], 0x00 | 0x01 | 0xd0..=0xd8 | 0xff);
    let at = at + bytes[at..].windows(2).position(starts_segment)?;
    let len = usize::from(u16::from_be_bytes(*bytes[at + 2..].first_chunk()?)).max(2);
    (at + 2 + len <= bytes.len()).then(|| (bytes[at + 1], at + 4..at + 2 + len))
}

/// Decodes at least the region `needed`, downscaled by the factor `shrink`.
pub(super) fn decode(
    bytes: &[u8],
    frame: FrameSegment,
    stored: Size,
    needed: Rect,
    shrink: usize,
    starts: Option<&RowStarts>,
) -> Result<DecodedPixels> {
    // With Huffman coding, each block of 64 pixels takes at least one bit.
    if frame.marker < 0xc8 && stored.pixels() / 64 > 8 * bytes.len() {
        return Err(damaged(NAME, format_args!("{} bytes cannot contain an image that is {stored}", bytes.len())));
    }
    let whole = Rect::from(stored).shrunk(shrink);
    let part = needed.shrunk(shrink);
    if frame.is_sequential_colour()
        && part != whole
        && let Some(pixels) = catch_decoder_panic(|| Ok(jpeg_crop::decode(bytes, part, shrink, starts)))?
    {
        return Ok(DecodedPixels { pixels, part, shrink });
    }
    let part = if frame.is_usual() { with_neighbours(part, whole) } else { whole };
    let bytes = with_height(bytes, frame, stored, part.bottom() * shrink)?;
    let image = catch_decoder_panic(|| {
        let limits = DecodeLimits { max_scans: MAX_SCANS, ..DecodeLimits::default() };
        let mut decoder = Decoder::new_with_limits(&bytes, limits).map_err(failure)?;
        decoder.set_output_format(if frame.components == 1 { PixelFormat::Grayscale } else { PixelFormat::Rgb });
        decoder.set_scale(ScalingFactor::try_new(1, shrink as u32).map_err(failure)?);
        if part != whole {
            decoder.set_crop_region(part.left, part.top, part.size.width, part.size.height);
        }
        decoder.decode_image().map_err(failure)
    })?;
    // The decoder moves the crop's left edge back to the start of a block.
    let size = Size { height: image.height, width: image.width };
    let channels = image.pixel_format.bytes_per_pixel();
    let covers = size.height == part.size.height && (part.size.width..=part.right()).contains(&size.width);
    if !covers || image.data.len() != size.pixels() * channels {
        return Err(damaged(NAME, format_args!("its pixels are not those of an image that is {stored}")));
    }
    let part = Rect { top: part.top, left: part.right() - size.width, size };
    Ok(DecodedPixels { pixels: Pixels { bytes: image.data, size, channels, sample: Sample::Byte }, part, shrink })
}

/// The factor to downscale by while decoding. A factor of 2 would differ most from a full decode, and save least.
pub(super) fn shrink_for(frame: FrameSegment, Viewport { region, size, filter, .. }: Viewport) -> usize {
    if !frame.is_usual() || filter == Filter::Nearest {
        return 1;
    }
    let surplus = (region.size.height as f64 / size.height as f64).min(region.size.width as f64 / size.width as f64);
    let is_large_enough =
        |shrink: &usize| region.size.pixels() >= LARGE_REGION && surplus >= MIN_SURPLUS * *shrink as f64;
    [8, 4].into_iter().find(is_large_enough).unwrap_or(1)
}

fn with_neighbours(part: Rect, whole: Rect) -> Rect {
    let start = (part.top.saturating_sub(NEIGHBOURS), part.left.saturating_sub(NEIGHBOURS));
    let end = ((part.bottom() + NEIGHBOURS).min(whole.bottom()), (part.right() + NEIGHBOURS).min(whole.right()));
    Rect::between(start, end)
}

/// A copy of the file with a smaller height in its header, which makes the decoder stop early.
fn with_height(bytes: &[u8], frame: FrameSegment, stored: Size, height: usize) -> Result<Cow<'_, [u8]>> {
    if height >= stored.height {
        return Ok(Cow::Borrowed(bytes));
    }
    let mut copy = try_with_capacity(bytes.len())?;
    copy.extend_from_slice(bytes);
    copy[frame.height_at..][..2].copy_from_slice(&(height as u16).to_be_bytes());
    Ok(Cow::Owned(copy))
}

fn failure(cause: JpegError) -> Error {
    let error = match &cause {
        JpegError::UnexpectedEof => truncated(NAME),
        JpegError::AllocationFailed { bytes, .. } => error!(Memory, "{bytes} bytes for an image cannot be allocated"),
        JpegError::LimitExceeded { .. } => error!(Limit, "the JPEG image's {cause}"),
        JpegError::Unsupported(what) => error!(Damaged, "this kind of JPEG image is not supported: {what}"),
        _ => damaged(NAME, &cause),
    };
    error.caused_by(cause)
}
