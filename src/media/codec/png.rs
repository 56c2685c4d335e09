//! PNG, of any colour type and depth.

use std::io::{Cursor, Read};

use flate2::read::ZlibDecoder;
use png::{BitDepth, Decoder, DecodingError, Transformations};

use super::exif::orientation;
use super::{FileFormat, ImageHeader, damaged, truncated};
use crate::error::{Error, ErrorKind, Result, error};
use crate::media::geometry::Size;
use crate::media::pixels::{Pixels, Sample, try_with_capacity};
use crate::panics::catch_decoder_panic;

pub(super) const NAME: &str = "PNG";

const SIGNATURE_BYTES: usize = 8;
const END_CHUNK: &[u8] = b"\0\0\0\0IEND\xae\x42\x60\x82";
/// A chunk's length, name and checksum.
const CHUNK_OVERHEAD: usize = 12;
/// The orientation is near the start of its text chunk.
const MAX_TEXT_BYTES: u64 = 1 << 18;
/// The maximum compression ratio of deflate.
const MAX_INFLATION: usize = 1032;

pub(super) fn header(bytes: &[u8]) -> Result<ImageHeader> {
    let stored = match chunks(bytes).next().ok_or_else(|| truncated(NAME))? {
        (b"IHDR", &[w3, w2, w1, w0, h3, h2, h1, h0, ..]) => Size {
            height: u32::from_be_bytes([h3, h2, h1, h0]) as usize,
            width: u32::from_be_bytes([w3, w2, w1, w0]) as usize,
        },
        _ => return Err(damaged(NAME, "its header has no size")),
    };
    // EXIF data may follow the pixels, where the decoder would find it too late to choose a crop.
    let exif = chunks(bytes).find(|(name, _)| *name == b"eXIf").map(|(_, exif)| exif.to_vec());
    let exif = exif.or_else(|| {
        [b"Raw profile type exif", b"Raw profile type APP1"].into_iter().find_map(|key| raw_profile(&text(bytes, key)?))
    });
    let xmp = text(bytes, b"XML:com.adobe.xmp");
    Ok(ImageHeader { format: FileFormat::Png, stored, orientation: orientation(exif.as_deref(), xmp.as_deref()) })
}

/// The start of the text under `key`, from any of the three kinds of text chunk.
fn text(bytes: &[u8], key: &[u8]) -> Option<Vec<u8>> {
    let (is_deflated, stored) =
        chunks(bytes).find_map(|(name, body)| match (name, body.strip_prefix(key)?.strip_prefix(b"\0")?) {
            (b"tEXt", text) => Some((false, text)),
            (b"zTXt", [_method, text @ ..]) => Some((true, text)),
            (b"iTXt", [flag, _method, rest @ ..]) => Some((*flag != 0, rest.splitn(3, |&byte| byte == 0).nth(2)?)),
            _ => None,
        })?;
    let reader: &mut dyn Read = if is_deflated { &mut ZlibDecoder::new(stored) } else { &mut &*stored };
    let mut text = Vec::new();
    reader.take(MAX_TEXT_BYTES).read_to_end(&mut text).ok().map(|_| text)
}

/// ImageMagick writes an empty line, a name, a length, and then lines of hexadecimal digits.
fn raw_profile(text: &[u8]) -> Option<Vec<u8>> {
    let digits = text.splitn(4, |&byte| byte == b'\n').nth(3)?;
    let digits: Vec<u8> = digits.iter().filter_map(|&digit| Some(char::from(digit).to_digit(16)? as u8)).collect();
    Some(digits.as_chunks().0.iter().map(|[high, low]| high << 4 | low).collect())
}

/// A copy with the `IEND` chunk added, if the file lacks it but has all its pixels.
pub(super) fn with_end_marker(bytes: &[u8], stored: Size) -> Result<Option<Vec<u8>>> {
    if chunks(bytes).any(|(name, _)| name == b"IEND") {
        return Ok(None);
    }
    let named = chunks(bytes).take_while(|(name, _)| name.iter().all(u8::is_ascii_alphabetic));
    let len = SIGNATURE_BYTES + named.map(|(_, body)| body.len() + CHUNK_OVERHEAD).sum::<usize>();
    let mut repaired = try_with_capacity(len + END_CHUNK.len())?;
    repaired.extend_from_slice(&bytes[..len]);
    repaired.extend_from_slice(END_CHUNK);
    match decode(&repaired, stored, Sample::Byte) {
        Err(error) if error.kind() == ErrorKind::Damaged => Err(truncated(NAME)),
        decoded => decoded.map(|_| Some(repaired)),
    }
}

/// The name and the body of each whole chunk.
fn chunks(bytes: &[u8]) -> impl Iterator<Item = (&[u8; 4], &[u8])> {
    let mut rest = bytes.get(SIGNATURE_BYTES..).unwrap_or_default();
    std::iter::from_fn(move || {
        let (len, after) = rest.split_first_chunk()?;
        let (name, after) = after.split_first_chunk()?;
        let (body, after) = after.split_at_checked(u32::from_be_bytes(*len) as usize)?;
        let (_checksum, after) = after.split_first_chunk::<4>()?;
        rest = after;
        Some((name, body))
    })
}

/// [`Sample::Quantity`] requests the raw values, instead of palette colours or rescaled greys.
pub(super) fn decode(bytes: &[u8], stored: Size, deep: Sample) -> Result<Pixels> {
    let mut decoder = Decoder::new(Cursor::new(bytes));
    decoder.set_transformations(match deep {
        Sample::Byte => Transformations::normalize_to_color8(),
        Sample::Float => Transformations::EXPAND,
        Sample::Quantity => Transformations::IDENTITY,
    });
    decoder.set_ignore_text_chunk(true);
    decoder.set_ignore_iccp_chunk(true);
    let bits = catch_decoder_panic(|| Ok(decoder.read_header_info().map_err(failure)?.bits_per_pixel()))?;
    if stored.pixels() * bits / 8 > MAX_INFLATION * bytes.len() {
        return Err(damaged(NAME, format_args!("{} bytes cannot contain an image that is {stored}", bytes.len())));
    }
    let mut reader = catch_decoder_panic(|| decoder.read_info().map_err(failure))?;
    let (color, depth) = reader.output_color_type();
    let sample_bytes = if depth == BitDepth::Sixteen { 2 } else { 1 };
    let mut pixels = Pixels::new(stored, color.samples() * sample_bytes)?;
    let frame = catch_decoder_panic(|| reader.next_frame(&mut pixels.bytes).map_err(failure))?;
    if (frame.height as usize, frame.width as usize) != (stored.height, stored.width) {
        return Err(damaged(NAME, "its first frame does not fill it"));
    }
    if (depth as u8) < 8 {
        unpack(&mut pixels, frame.line_size, depth as usize);
    }
    if sample_bytes == 1 {
        return Ok(pixels);
    }
    let levels = pixels.bytes.as_chunks().0.iter().copied().map(u16::from_be_bytes);
    Pixels::of_fractions(levels.map(|level| f32::from(level) / 65535.0), stored, color.samples(), Sample::Float)
}

/// Expands each value of `bits` bits to a byte. It works backwards, so that no value is overwritten before it is read.
fn unpack(pixels: &mut Pixels, line_bytes: usize, bits: usize) {
    let Size { height, width } = pixels.size;
    for top in (0..height).rev() {
        for left in (0..width).rev() {
            let byte = pixels.bytes[top * line_bytes + left * bits / 8];
            pixels.bytes[top * width + left] = byte << (left * bits % 8) >> (8 - bits);
        }
    }
}

fn failure(cause: DecodingError) -> Error {
    let error = match &cause {
        DecodingError::IoError(_) => truncated(NAME),
        DecodingError::LimitsExceeded => {
            error!(Limit, "a row or a chunk of the PNG image exceeds the limit of 64 MiB")
        }
        _ => damaged(NAME, &cause),
    };
    error.caused_by(cause)
}
