//! Tells a picture's format by its first bytes, and decodes as little of it as a view needs.

mod exif;
mod float_tiff;
mod jpeg;
mod other;
mod png;
mod webp;

use std::borrow::Cow;

use image::ImageFormat;

use super::geometry::{Orientation, Rect, Size, Viewport};
use super::image::{Image, MAX_PIXELS};
use super::pixels::Pixels;
use super::resize::{ResizeSource, resize};
use crate::error::{Error, Result, bail, error};

const EXPECTED: &str = "expected a JPEG, PNG, WebP, BMP, GIF or TIFF picture";

/// Formats that people store as pictures and that are not decoded, by bytes at an offset.
const OTHER_FORMATS: [(&str, usize, &[u8]); 16] = [
    ("AVIF", 4, b"ftypavi"),
    ("HEIC", 4, b"ftyphei"),
    ("HEIF", 4, b"ftypmif1"),
    ("MP4", 4, b"ftyp"),
    ("MKV", 0, b"\x1a\x45\xdf\xa3"),
    ("AVI", 8, b"AVI "),
    ("JPEG 2000", 4, b"jP  "),
    ("JPEG 2000", 0, b"\xff\x4f\xff\x51"),
    ("JPEG XL", 0, b"\xff\x0a"),
    ("JPEG XL", 4, b"JXL "),
    ("ICO", 0, b"\0\0\x01\0"),
    ("PPM", 0, b"P6"),
    ("PGM", 0, b"P5"),
    ("SVG", 0, b"<svg"),
    ("PDF", 0, b"%PDF"),
    ("DICOM", 128, b"DICM"),
];

#[derive(Clone, Copy)]
enum PictureFormat {
    Jpeg(jpeg::FrameSegment),
    Png,
    WebP,
    FloatTiff,
    Other(ImageFormat),
}

/// What a file says of itself before its pixels.
struct PictureHeader {
    format: PictureFormat,
    stored: Size,
    orientation: Orientation,
}

/// Pixels that show `part` of the stored picture, after that was made `shrink` times smaller.
struct DecodedPixels {
    pixels: Pixels,
    part: Rect,
    shrink: usize,
}

/// A picture whose header has been read.
pub(crate) struct Encoded<'a> {
    /// With the closing mark, if the file lacks only that.
    bytes: Cow<'a, [u8]>,
    header: PictureHeader,
}

impl<'a> Encoded<'a> {
    pub fn new(bytes: &'a [u8]) -> Result<Self> {
        let header = match bytes {
            [] => bail!(Damaged, "{EXPECTED}, found an empty cell or file"),
            [0xff, 0xd8, ..] => jpeg::header(bytes)?,
            [0x89, b'P', b'N', b'G', ..] => png::header(bytes)?,
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => webp::header(bytes)?,
            [b'B', b'M', ..] => other::header(bytes, ImageFormat::Bmp)?,
            [b'G', b'I', b'F', b'8', ..] => other::header(bytes, ImageFormat::Gif)?,
            [b'I', b'I', b'*' | b'+', 0, ..] | [b'M', b'M', 0, b'*' | b'+', ..] => {
                float_tiff::header(bytes)?.map_or_else(|| other::header(bytes, ImageFormat::Tiff), Ok)?
            }
            _ => return Err(unknown_format(bytes)),
        };
        let encoded = Self { bytes: bytes.into(), header };
        match encoded.size().pixels() {
            0 => Err(damaged(encoded.format(), format_args!("it is {}", encoded.size()))),
            1..=MAX_PIXELS => encoded.closed(),
            _ => bail!(Limit, "the picture is {}, which passes the limit of 2^28 pixels", encoded.size()),
        }
    }

    /// Some writers leave out a file's closing mark. It is put back, and the file is cut off only if it lacks pixels.
    fn closed(self) -> Result<Self> {
        let closed = match self.header.format {
            PictureFormat::Jpeg(frame) => jpeg::closed(&self.bytes, frame, self.header.stored)?,
            PictureFormat::Png => png::closed(&self.bytes, self.header.stored)?,
            PictureFormat::WebP | PictureFormat::FloatTiff | PictureFormat::Other(_) => None,
        };
        Ok(Self { bytes: closed.map_or(self.bytes, Cow::Owned), ..self })
    }

    pub fn format(&self) -> &'static str {
        match self.header.format {
            PictureFormat::Jpeg(_) => jpeg::NAME,
            PictureFormat::Png => png::NAME,
            PictureFormat::WebP => webp::NAME,
            PictureFormat::FloatTiff => float_tiff::NAME,
            PictureFormat::Other(format) => other::name(format),
        }
    }

    /// Its size when it is upright.
    pub fn size(&self) -> Size {
        self.header.orientation.turn(self.header.stored)
    }

    /// A view of the upright picture, with the fewest channels that `image` needs.
    pub(super) fn decode(&self, view: Viewport, image: &Image) -> Result<Pixels> {
        let PictureHeader { format, stored, orientation } = self.header;
        let view = view.stored(orientation, self.size());
        let whole = |pixels| DecodedPixels { pixels, part: stored.into(), shrink: 1 };
        let DecodedPixels { mut pixels, mut part, shrink } = match format {
            PictureFormat::Jpeg(frame) => jpeg::decode(&self.bytes, frame, stored, view)?,
            PictureFormat::Png => whole(png::decode(&self.bytes, stored, image.deep_sample())?),
            PictureFormat::WebP => whole(webp::decode(&self.bytes, stored)?),
            PictureFormat::FloatTiff => whole(float_tiff::decode(&self.bytes, stored, image.deep_sample())?),
            PictureFormat::Other(format) => whole(other::decode(&self.bytes, format, stored, image.deep_sample())?),
        };
        let (needed, channels) = (view.needs().shrunk(shrink), pixels.channels_for(image.mode));
        let is_resized = view.region.size != view.size;
        if pixels.channels != channels || (!is_resized && part != needed) {
            (pixels, part) = (pixels.converted(needed.within(part), channels)?, needed);
        }
        if is_resized {
            pixels = resize(ResizeSource { pixels: &pixels, part, shrink }, view)?;
        }
        pixels.upright(orientation)
    }
}

/// The name of a format that is known and not decoded.
pub(crate) fn other_format(bytes: &[u8]) -> Option<&'static str> {
    let has = |at: usize, mark: &[u8]| bytes.get(at..).is_some_and(|rest| rest.starts_with(mark));
    OTHER_FORMATS.iter().find(|(_, at, mark)| has(*at, mark)).map(|(name, ..)| *name)
}

fn unknown_format(bytes: &[u8]) -> Error {
    match other_format(bytes) {
        Some(name @ ("MP4" | "MKV" | "AVI")) => {
            error!(Damaged, "{EXPECTED}, found a video in the format {name}: Image(frames=16) takes a clip of it")
        }
        Some(name) => error!(Damaged, "{EXPECTED}, found the format {name}, which is not supported"),
        None => {
            error!(Damaged, "{EXPECTED}, found bytes that start \"{}\"", bytes[..bytes.len().min(16)].escape_ascii())
        }
    }
}

fn damaged(format: &str, cause: impl std::fmt::Display) -> Error {
    error!(Damaged, "the {format} picture is damaged: {cause}")
}

fn cut_off(format: &str) -> Error {
    error!(Damaged, "the {format} picture is cut off")
}
