//! PNG, of any colour type and depth, as 8 bits a channel.

use std::io::Cursor;

use png::{Decoder, DecodingError, Transformations};

use super::{PictureFormat, PictureHeader, cut_off, damaged, orientation};
use crate::error::{Error, Result, error};
use crate::media::geometry::Size;
use crate::media::pixels::Pixels;
use crate::panics::catch_decoder_panic;

pub(super) const NAME: &str = "PNG";

const SIGNATURE_BYTES: usize = 8;
/// No deflated data grows more than this.
const MAX_INFLATION: usize = 1032;

pub(super) fn header(bytes: &[u8]) -> Result<PictureHeader> {
    let stored = match chunks(bytes).next().ok_or_else(|| cut_off(NAME))? {
        (b"IHDR", &[w3, w2, w1, w0, h3, h2, h1, h0, ..]) => Size {
            height: u32::from_be_bytes([h3, h2, h1, h0]) as usize,
            width: u32::from_be_bytes([w3, w2, w1, w0]) as usize,
        },
        _ => return Err(damaged(NAME, "it does not say its size")),
    };
    // It may come after the pixels, where the decoder finds it too late for choosing a crop.
    let exif = chunks(bytes).find(|(name, _)| *name == b"eXIf").map(|(_, exif)| exif);
    let xmp = chunks(bytes).map(|(_, body)| body).find(|body| body.starts_with(b"XML:com.adobe.xmp\0"));
    Ok(PictureHeader { format: PictureFormat::Png, stored, orientation: orientation(exif, xmp) })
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

pub(super) fn decode(bytes: &[u8], stored: Size) -> Result<Pixels> {
    let mut decoder = Decoder::new(Cursor::new(bytes));
    decoder.set_transformations(Transformations::normalize_to_color8());
    decoder.set_ignore_text_chunk(true);
    decoder.set_ignore_iccp_chunk(true);
    let bits = catch_decoder_panic(|| Ok(decoder.read_header_info().map_err(failure)?.bits_per_pixel()))?;
    if stored.pixels() * bits / 8 > MAX_INFLATION * bytes.len() {
        return Err(damaged(NAME, format_args!("{} bytes cannot hold a picture that is {stored}", bytes.len())));
    }
    let mut reader = catch_decoder_panic(|| decoder.read_info().map_err(failure))?;
    let mut pixels = Pixels::new(stored, reader.output_color_type().0.samples())?;
    let frame = catch_decoder_panic(|| reader.next_frame(&mut pixels.bytes).map_err(failure))?;
    if frame.buffer_size() != pixels.bytes.len() {
        return Err(damaged(NAME, "its first frame does not fill it"));
    }
    Ok(pixels)
}

fn failure(cause: DecodingError) -> Error {
    let error = match &cause {
        DecodingError::IoError(_) => cut_off(NAME),
        DecodingError::LimitsExceeded => {
            error!(Limit, "a row or a chunk of the PNG picture passes the limit of 64 MiB")
        }
        _ => damaged(NAME, &cause),
    };
    error.caused_by(cause)
}
