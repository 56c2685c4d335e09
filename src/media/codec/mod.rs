//! Tells a picture's format by its first bytes, and decodes as little of it as a view needs.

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

const EXPECTED: &str = "expected a JPEG, PNG, WebP, BMP, GIF or TIFF picture";

/// A smaller JPEG is read about as quickly as its rows are looked up.
const LEAST_INDEXED_BYTES: usize = 8 << 10;

/// Formats that people store as pictures and that are not decoded, by bytes at an offset.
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
enum PictureFormat {
    Jpeg(jpeg::FrameSegment),
    Png,
    WebP,
    RareTiff(rare_tiff::Kind),
    Other(ImageFormat),
}

/// What a file says of itself before its pixels.
#[derive(Clone, Copy)]
struct PictureHeader {
    format: PictureFormat,
    stored: Size,
    orientation: Orientation,
}

/// Pixels that show `part` of the stored picture, after that was made `shrink` times smaller.
#[derive(Clone)]
struct DecodedPixels {
    pixels: Pixels,
    part: Rect,
    shrink: usize,
}

/// A view of the upright picture, which gets the fewest channels that `image` needs.
#[derive(Clone, Copy)]
pub(super) struct Request<'a> {
    pub view: Viewport,
    pub image: &'a Image,
}

/// A picture whose header has been read.
pub(crate) struct Encoded<'a> {
    /// With the closing mark, if the file lacks only that.
    bytes: Cow<'a, [u8]>,
    header: PictureHeader,
    row_starts: Option<Arc<RowStarts>>,
}

impl<'a> Encoded<'a> {
    pub fn new(bytes: &'a [u8]) -> Result<Self> {
        Self::with_header(bytes.into())?.closed()
    }

    /// As `image` sees it.
    pub(super) fn open(bytes: &'a [u8], image: &Image) -> Result<Self> {
        Self::peek(bytes, image)?.closed()
    }

    /// Only its header is read, so it may be cut off.
    pub(super) fn peek(bytes: &'a [u8], image: &Image) -> Result<Self> {
        let bytes = if image.mode == ColorMode::Index { index::without_palette(bytes)? } else { bytes.into() };
        let mut encoded = Self::with_header(bytes)?;
        if !image.exif {
            encoded.turn_as(Orientation::default());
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
            _ => bail!(Limit, "the picture is {}, which passes the limit of 2^28 pixels", encoded.size()),
        }
    }

    /// Some writers leave out a file's closing mark. It is put back, and the file is cut off only if it lacks pixels.
    fn closed(self) -> Result<Self> {
        let closed = match self.header.format {
            PictureFormat::Jpeg(frame) => jpeg::closed(&self.bytes, frame, self.header.stored)?,
            PictureFormat::Png => png::closed(&self.bytes, self.header.stored)?,
            PictureFormat::WebP | PictureFormat::RareTiff(_) | PictureFormat::Other(_) => None,
        };
        Ok(Self { bytes: closed.map_or(self.bytes, Cow::Owned), ..self })
    }

    pub fn format(&self) -> &'static str {
        match self.header.format {
            PictureFormat::Jpeg(_) => jpeg::NAME,
            PictureFormat::Png => png::NAME,
            PictureFormat::WebP => webp::NAME,
            PictureFormat::RareTiff(_) => rare_tiff::NAME,
            PictureFormat::Other(format) => other::name(format),
        }
    }

    /// Its size when it is upright.
    pub fn size(&self) -> Size {
        self.header.orientation.turn(self.header.stored)
    }

    /// Keeps where a JPEG's rows start while there is memory, so that its later crops skip what lies above and to the right.
    pub(super) fn indexed_in(mut self, kept: &DecodedCache<RowStarts>) -> Self {
        let has_rows = matches!(self.header.format, PictureFormat::Jpeg(frame) if frame.is_sequential_colour());
        if has_rows && self.bytes.len() >= LEAST_INDEXED_BYTES && kept.is_in_use() {
            let key = DecodedCache::<RowStarts>::key(&("row starts", &self.bytes));
            let new = || kept.has_memory().then(|| Arc::new(RowStarts::new(self.header.stored.height)));
            self.row_starts = kept.get_from_memory(key).or_else(|| new().filter(|starts| kept.hold(key, starts)));
        }
        self
    }

    pub(super) fn is_jpeg(&self) -> bool {
        matches!(self.header.format, PictureFormat::Jpeg(_))
    }

    pub(super) fn orientation(&self) -> Orientation {
        self.header.orientation
    }

    pub(super) fn turn_as(&mut self, orientation: Orientation) {
        self.header.orientation = orientation;
    }

    pub(super) fn decode(&self, request: Request) -> Result<Pixels> {
        self.decode_all(&[request]).remove(0)
    }

    /// The file is decoded once for all the requests that take it at the same scale and depth.
    pub(super) fn decode_all(&self, requests: &[Request]) -> Vec<Result<Pixels>> {
        let stored = |request: &Request| request.view.stored(self.header.orientation, self.size());
        let needs = |request: &Request| match request.view.filter {
            Filter::Nearest => self.header.orientation.stored(request.view.needs(), self.size()),
            _ => stored(request).needs(),
        };
        let reading = |request: &Request| match self.header.format {
            PictureFormat::Jpeg(frame) if request.image.mode != ColorMode::Index => {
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
                all[other] = Some(borrowed.and_then(|decoded| self.shown(decoded, requests[other])));
            }
            all[first] = Some(decoded.and_then(|decoded| self.shown(Cow::Owned(decoded), requests[first])));
        }
        all.into_iter().flatten().collect()
    }

    /// At least the part `needed`. A `deep` of [`Sample::Quantity`] asks for the stored values.
    fn stored_pixels(&self, needed: Rect, shrink: usize, deep: Sample) -> Result<DecodedPixels> {
        let (PictureHeader { format, stored, .. }, bytes) = (self.header, &*self.bytes);
        let is_index = deep == Sample::Quantity;
        let levels = if is_index { Sample::Float } else { deep };
        let mut pixels = match format {
            PictureFormat::Jpeg(frame) if !is_index => {
                return jpeg::decode(bytes, frame, stored, needed, shrink, self.row_starts.as_deref());
            }
            PictureFormat::Jpeg(frame) => jpeg::decode(bytes, frame, stored, stored.into(), 1, None)?.pixels,
            PictureFormat::Png => png::decode(bytes, stored, deep)?,
            PictureFormat::WebP => webp::decode(bytes, stored)?,
            PictureFormat::RareTiff(kind) => rare_tiff::decode(bytes, kind, stored, deep)?,
            PictureFormat::Other(format) => other::decode(bytes, format, stored, levels)?,
        };
        if is_index && !matches!(format, PictureFormat::RareTiff(kind) if kind.has_integers()) {
            pixels = index::stored_values(pixels)?;
            if index::is_bilevel_tiff(bytes) {
                pixels.bytes.iter_mut().for_each(|level| *level &= 1);
            }
        }
        Ok(DecodedPixels { pixels, part: stored.into(), shrink: 1 })
    }

    fn shown(&self, decoded: Cow<DecodedPixels>, Request { view: upright, image }: Request) -> Result<Pixels> {
        let orientation = self.header.orientation;
        let view = upright.stored(orientation, self.size());
        let DecodedPixels { part, shrink, .. } = *decoded;
        let needed = view.needs().shrunk(shrink);
        let channels = decoded.pixels.channels_for(image.mode);
        let copy = |part_of_it: Rect| decoded.pixels.converted(part_of_it.within(part), channels);
        let resized = |pixels: &Pixels, part, view| resize_levels(ResizeSource { pixels, part, shrink }, view);
        let has_channels = decoded.pixels.channels == channels;
        let pixels = if view.region.size == view.size {
            let is_as_it_is = has_channels && part == needed && matches!(decoded, Cow::Owned(_));
            if is_as_it_is { decoded.into_owned().pixels } else { copy(needed)? }
        } else if view.filter == Filter::Nearest && orientation != Orientation::default() {
            // Between two pixels that are as near, the choice must not depend on how the image is stored.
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
    error!(Damaged, "the {format} picture is damaged: {cause}")
}

fn unsupported(format: &str, what: impl std::fmt::Display) -> Error {
    error!(Damaged, "this kind of {format} picture is not supported: {what}; save it as PNG")
}

fn cut_off(format: &str) -> Error {
    error!(Damaged, "the {format} picture is cut off")
}
