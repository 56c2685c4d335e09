//! WebP, lossy or lossless. Only the first frame of an animation is decoded.

use std::io::Cursor;

use image_webp::{DecodingError, WebPDecoder};

use super::exif::orientation;
use super::{FileFormat, ImageHeader, damaged, truncated};
use crate::error::{Error, Result};
use crate::media::geometry::Size;
use crate::media::pixels::{Pixels, try_with_capacity};
use crate::panics::catch_decoder_panic;

pub(super) const NAME: &str = "WebP";

const FILE_HEADER_BYTES: usize = 12;
const FRAME_HEADER_BYTES: usize = 16;
/// The decoder's peak bytes per pixel, besides the output: a frame, its alpha, and an animation's canvas.
const SCRATCH_BYTES: usize = 12;

pub(super) fn header(bytes: &[u8]) -> Result<ImageHeader> {
    if u32::from_le_bytes([bytes[4], bytes[5], bytes[6], bytes[7]]) as usize > bytes.len() - 8 {
        return Err(truncated(NAME));
    }
    let (width, height) = open(bytes)?.dimensions();
    let chunk =
        |wanted: &[u8; 4]| chunks(&bytes[FILE_HEADER_BYTES..]).find(|(name, _)| *name == wanted).map(|(_, body)| body);
    let stored = Size { height: height as usize, width: width as usize };
    Ok(ImageHeader { format: FileFormat::WebP, stored, orientation: orientation(chunk(b"EXIF"), chunk(b"XMP ")) })
}

pub(super) fn decode(bytes: &[u8], stored: Size) -> Result<Pixels> {
    // The decoder aborts if an allocation fails, so the sizes are validated and test-allocated first.
    check_lossy_frames(&bytes[FILE_HEADER_BYTES..], stored)?;
    drop(std::hint::black_box(try_with_capacity::<u8>(stored.pixels() * (SCRATCH_BYTES + 4))?));
    let mut decoder = open(bytes)?;
    let mut pixels = Pixels::new(stored, if decoder.has_alpha() { 4 } else { 3 })?;
    catch_decoder_panic(|| decoder.read_image(&mut pixels.bytes).map_err(failure))?;
    Ok(pixels)
}

fn open(bytes: &[u8]) -> Result<WebPDecoder<Cursor<&[u8]>>> {
    catch_decoder_panic(|| WebPDecoder::new(Cursor::new(bytes)).map_err(failure))
}

/// The name and the body of each chunk. The last may be truncated.
fn chunks(mut rest: &[u8]) -> impl Iterator<Item = (&[u8; 4], &[u8])> {
    std::iter::from_fn(move || {
        let (name, after) = rest.split_first_chunk()?;
        let (len, after) = after.split_first_chunk()?;
        let len = u32::from_le_bytes(*len) as usize;
        rest = after.get(len.next_multiple_of(2)..).unwrap_or_default();
        Some((name, &after[..len.min(after.len())]))
    })
}

/// A lossy frame has its own size, which the decoder allocates before comparing it with the image's size.
fn check_lossy_frames(file: &[u8], stored: Size) -> Result<()> {
    let animated = chunks(file).filter(|(name, _)| *name == b"ANMF");
    let within = animated.flat_map(|(_, frame)| chunks(frame.get(FRAME_HEADER_BYTES..).unwrap_or_default()));
    for (_, body) in chunks(file).chain(within) {
        if let &[_, _, _, 0x9d, 0x01, 0x2a, w0, w1, h0, h1, ..] = body {
            let [height, width] = [[h0, h1], [w0, w1]].map(|side| usize::from(u16::from_le_bytes(side) & 0x3fff));
            if height > stored.height || width > stored.width {
                return Err(damaged(NAME, "a frame is larger than the image"));
            }
            // Even a blank frame takes a bit for every few blocks of 256 pixels.
            if height * width / (256 * 64) > 8 * body.len() {
                return Err(truncated(NAME));
            }
        }
    }
    Ok(())
}

fn failure(cause: DecodingError) -> Error {
    let error = if matches!(cause, DecodingError::IoError(_)) { truncated(NAME) } else { damaged(NAME, &cause) };
    error.caused_by(cause)
}
