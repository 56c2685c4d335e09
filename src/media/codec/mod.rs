//! Detects an image's format from its first bytes, and decodes only as much as a view needs.

mod exif;
mod index;
mod jpeg;
mod jpeg_crop;
mod other;
mod png;
mod rare_tiff;
mod webp;

use std::borrow::Cow;
use std::sync::Arc;

use image::ImageFormat;

pub(super) use self::jpeg_crop::RowStarts;
use super::geometry::{Orientation, Rect, Size, Viewport};
use super::image::{ColorMode, Filter, Image, MAX_PIXELS};
use super::pixels::{Pixels, Sample};
use super::resize::{ResizeSource, resize_levels};
use crate::decode::DecodedCache;
use crate::error::{Error, Result, bail, error};

const EXPECTED: &str = "expected a JPEG, PNG, WebP, BMP, GIF or TIFF image";

/// A smaller JPEG is decoded about as quickly as its row offsets are looked up.
const MIN_INDEXED_BYTES: usize = 8 << 10;

/// Unsupported formats that appear in image columns, with the offset and bytes of their signatures.
const OTHER_FORMATS: [(&str, usize, &[u8]); 17] = [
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
    ("NPY", 0, b"\x93NUMPY"),
];

#[derive(Clone, Copy)]
enum FileFormat {
    Jpeg(jpeg::FrameSegment),
    Png,
    WebP,
    RareTiff(rare_tiff::Kind),
    Other(ImageFormat),
}

/// The properties in an image file's header.
#[derive(Clone, Copy)]
struct ImageHeader {
    format: FileFormat,
    stored: Size,
    orientation: Orientation,
}

/// The pixels of `part` of the stored image, after downscaling by `shrink`.
#[derive(Clone)]
struct DecodedPixels {
    pixels: Pixels,
    part: Rect,
    shrink: usize,
}

/// A view of the upright image, to decode with the fewest channels that `image` needs.
#[derive(Clone, Copy)]
pub(super) struct Request<'a> {
    pub view: Viewport,
    pub image: &'a Image,
}

/// An encoded image whose header has been parsed.
pub(crate) struct Encoded<'a> {
    /// The file, with its end marker added if only that was missing.
    bytes: Cow<'a, [u8]>,
    header: ImageHeader,
    row_starts: Option<Arc<RowStarts>>,
}

impl<'a> Encoded<'a> {
    pub fn new(bytes: &'a [u8]) -> Result<Self> {
        Self::with_header(bytes.into())?.with_end_marker()
    }

    /// Opens the file with the options of `image`.
    pub(super) fn open(bytes: &'a [u8], image: &Image) -> Result<Self> {
        Self::peek(bytes, image)?.with_end_marker()
    }

    /// Parses only the header, so the file may be truncated.
    pub(super) fn peek(bytes: &'a [u8], image: &Image) -> Result<Self> {
        let bytes = if image.mode == ColorMode::Index { index::without_palette(bytes)? } else { bytes.into() };
        let mut encoded = Self::with_header(bytes)?;
        if !image.exif {
            encoded.set_orientation(Orientation::default());
        }
        Ok(encoded)
    }

    fn with_header(file: Cow<'a, [u8]>) -> Result<Self> {
        let bytes = &*file;
        let header = match bytes {
            [] => bail!(Damaged, "{EXPECTED}, found an empty cell or file"),
            [0xff, 0xd8, ..] => jpeg::header(bytes)?,
            [0x89, b'P', b'N', b'G', ..] => png::header(bytes)?,
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => webp::header(bytes)?,
            [b'B', b'M', ..] => other::header(bytes, ImageFormat::Bmp)?,
            [b'G', b'I', b'F', b'8', ..] => other::header(bytes, ImageFormat::Gif)?,
            [b'I', b'I', b'*' | b'+', 0, ..] | [b'M', b'M', 0, b'*' | b'+', ..] => {
                rare_tiff::header(bytes)?.map_or_else(|| other::header(bytes, ImageFormat::Tiff), Ok)?
            }
            _ => return Err(unknown_format(bytes)),
        };
        let encoded = Self { bytes: file, header, row_starts: None };
        match encoded.size().pixels() {
            0 => Err(damaged(encoded.format(), format_args!("it is {}", encoded.size()))),
            1..=MAX_PIXELS => Ok(encoded),
            _ => bail!(Limit, "the image is {}, which exceeds the limit of 2^28 pixels", encoded.size()),
        }
    }

    /// Some writers omit a file's end marker. It is added, and the file only counts as truncated if it lacks pixels.
    fn with_end_marker(self) -> Result<Self> {
        let repaired = match self.header.format {
            FileFormat::Jpeg(frame) => jpeg::with_end_marker(&self.bytes, frame, self.header.stored)?,
            FileFormat::Png => png::with_end_marker(&self.bytes, self.header.stored)?,
            FileFormat::WebP | FileFormat::RareTiff(_) | FileFormat::Other(_) => None,
        };
        Ok(Self { bytes: repaired.map_or(self.bytes, Cow::Owned), ..self })
    }

    pub fn format(&self) -> &'static str {
        match self.header.format {
            FileFormat::Jpeg(_) => jpeg::NAME,
            FileFormat::Png => png::NAME,
            FileFormat::WebP => webp::NAME,
            FileFormat::RareTiff(_) => rare_tiff::NAME,
            FileFormat::Other(format) => other::name(format),
        }
    }

    /// The image's size after applying its orientation.
    pub fn size(&self) -> Size {
        self.header.orientation.turn(self.header.stored)
    }

    /// Caches a JPEG's row offsets while there is memory, so that later crops skip the blocks above and to the right.
    pub(super) fn indexed_in(mut self, cache: &DecodedCache<RowStarts>) -> Self {
        let has_rows = matches!(self.header.format, FileFormat::Jpeg(frame) if frame.is_sequential_colour());
        if has_rows && self.bytes.len() >= MIN_INDEXED_BYTES && cache.is_in_use() {
            let key = DecodedCache::<RowStarts>::key(&("row starts", &self.bytes));
            let new = || cache.has_memory().then(|| Arc::new(RowStarts::new(self.header.stored.height)));
            self.row_starts =
                cache.get_from_memory(key).or_else(|| new().filter(|starts| cache.insert_in_memory(key, starts)));
        }
        self
    }

    pub(super) fn is_jpeg(&self) -> bool {
        matches!(self.header.format, FileFormat::Jpeg(_))
    }

    pub(super) fn orientation(&self) -> Orientation {
        self.header.orientation
    }

    pub(super) fn set_orientation(&mut self, orientation: Orientation) {
        self.header.orientation = orientation;
    }

    pub(super) fn decode(&self, request: Request) -> Result<Pixels> {
        self.decode_all(&[request]).remove(0)
    }

    /// The file is decoded once for all the requests that have the same scale and bit depth.
    pub(super) fn decode_all(&self, requests: &[Request]) -> Vec<Result<Pixels>> {
        let stored = |request: &Request| request.view.stored(self.header.orientation, self.size());
        let needs = |request: &Request| match request.view.filter {
            Filter::Nearest => self.header.orientation.stored(request.view.needs(), self.size()),
            _ => stored(request).needs(),
        };
        let reading = |request: &Request| match self.header.format {
            FileFormat::Jpeg(frame) if request.image.mode != ColorMode::Index => {
                (jpeg::shrink_for(frame, stored(request)), Sample::Byte)
            }
            _ => (1, request.image.deep_sample()),
        };
        let mut all: Vec<Option<Result<Pixels>>> = vec![None; requests.len()];
        while let Some(first) = all.iter().position(Option::is_none) {
            let (shrink, deep) = reading(&requests[first]);
            let others = (first + 1..requests.len()).filter(|&other| reading(&requests[other]) == (shrink, deep));
            let needed = others.clone().map(|other| needs(&requests[other]));
            let decoded = self.stored_pixels(needed.fold(needs(&requests[first]), Rect::with), shrink, deep);
            for other in others {
                let borrowed = decoded.as_ref().map(Cow::Borrowed).map_err(Error::clone);
                all[other] = Some(borrowed.and_then(|decoded| self.apply_view(decoded, requests[other])));
            }
            all[first] = Some(decoded.and_then(|decoded| self.apply_view(Cow::Owned(decoded), requests[first])));
        }
        all.into_iter().flatten().collect()
    }

    /// Decodes at least the region `needed`. A `deep` of [`Sample::Quantity`] requests the raw values.
    fn stored_pixels(&self, needed: Rect, shrink: usize, deep: Sample) -> Result<DecodedPixels> {
        let ImageHeader { format, stored, .. } = self.header;
        let bytes = &*self.bytes;
        let is_index = deep == Sample::Quantity;
        let levels = if is_index { Sample::Float } else { deep };
        let mut pixels = match format {
            FileFormat::Jpeg(frame) if !is_index => {
                return jpeg::decode(bytes, frame, stored, needed, shrink, self.row_starts.as_deref());
            }
            FileFormat::Jpeg(frame) => jpeg::decode(bytes, frame, stored, stored.into(), 1, None)?.pixels,
            FileFormat::Png => png::decode(bytes, stored, deep)?,
            FileFormat::WebP => webp::decode(bytes, stored)?,
            FileFormat::RareTiff(kind) => rare_tiff::decode(bytes, kind, stored, deep)?,
            FileFormat::Other(format) => other::decode(bytes, format, stored, levels)?,
        };
        if is_index && !matches!(format, FileFormat::RareTiff(kind) if kind.has_integers()) {
            pixels = index::stored_values(pixels)?;
            if index::is_bilevel_tiff(bytes) {
                pixels.bytes.iter_mut().for_each(|level| *level &= 1);
            }
        }
        Ok(DecodedPixels { pixels, part: stored.into(), shrink: 1 })
    }

    /// Crops, converts, resizes and rotates the stored pixels as the request asks.
    fn apply_view(&self, decoded: Cow<DecodedPixels>, Request { view: upright, image }: Request) -> Result<Pixels> {
        let orientation = self.header.orientation;
        let view = upright.stored(orientation, self.size());
        let DecodedPixels { part, shrink, .. } = *decoded;
        let needed = view.needs().shrunk(shrink);
        let channels = decoded.pixels.channels_for(image.mode);
        let copy = |region: Rect| decoded.pixels.converted(region.within(part), channels);
        let resized = |pixels: &Pixels, part, view| resize_levels(ResizeSource { pixels, part, shrink }, view);
        let has_channels = decoded.pixels.channels == channels;
        let pixels = if view.region.size == view.size {
            let can_reuse = has_channels && part == needed && matches!(decoded, Cow::Owned(_));
            if can_reuse { decoded.into_owned().pixels } else { copy(needed)? }
        } else if view.filter == Filter::Nearest && orientation != Orientation::default() {
            // A tie between two equally near pixels must not depend on the stored orientation.
            let turned = copy(orientation.stored(upright.needs(), self.size()));
            return resized(&turned?.upright(orientation)?, upright.needs(), upright);
        } else if has_channels {
            resized(&decoded.pixels, part, view)?
        } else {
            resized(&copy(needed)?, needed, view)?
        };
        pixels.upright(orientation)
    }
}

/// The name of a format that is recognised but not supported.
pub(crate) fn other_format(bytes: &[u8]) -> Option<&'static str> {
    let has = |at: usize, mark: &[u8]| bytes.get(at..).is_some_and(|rest| rest.starts_with(mark));
    OTHER_FORMATS.iter().find(|(_, at, mark)| has(*at, mark)).map(|(name, ..)| *name)
}

fn unknown_format(bytes: &[u8]) -> Error {
    match other_format(bytes) {
        Some(name @ ("MP4" | "MKV" | "AVI")) => {
            error!(Damaged, "{EXPECTED}, found a video in the format {name}: Image(frames=16) takes a clip of it")
        }
        Some(name) => error!(Damaged, "{EXPECTED}, found the format {name}, which is not supported: save it as PNG"),
        None if matches!(bytes.get(..4), Some(b"fLaC" | b"OggS")) || bytes.get(8..12) == Some(b"WAVE") => {
            error!(Damaged, "{EXPECTED}, found audio: Audio(rate=16000) decodes it")
        }
        None => {
            error!(Damaged, "{EXPECTED}, found bytes that start \"{}\"", bytes[..bytes.len().min(16)].escape_ascii())
        }
    }
}

fn damaged(format: &str, cause: impl std::fmt::Display) -> Error {
    error!(Damaged, "the {format} image is damaged: {cause}")
}

fn unsupported(format: &str, what: impl std::fmt::Display) -> Error {
    error!(Damaged, "this kind of {format} image is not supported: {what}; save it as PNG")
}

fn truncated(format: &str) -> Error {
    error!(Damaged, "the {format} image is truncated")
}
