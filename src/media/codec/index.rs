//! Reads the raw values of an image, such as a segmentation mask's ids, instead of their palette colours.

use std::borrow::Cow;

use super::exif::tiff_entry;
use crate::error::{Result, bail};
use crate::media::pixels::{Pixels, Sample, floats, try_with_capacity};

const BITS_TAG: usize = 258;
const PHOTOMETRIC_TAG: usize = 262;
const PALETTE: usize = 3;
const BMP_FILE_HEADER_BYTES: usize = 14;
const OLD_BMP_HEADER_BYTES: usize = 12;

/// A BMP, GIF or TIFF with its palette replaced by a grey ramp, so that its decoder returns the indices.
pub(super) fn without_palette(bytes: &[u8]) -> Result<Cow<'_, [u8]>> {
    let change = match bytes {
        [b'B', b'M', ..] => gray_bmp,
        [b'G', b'I', b'F', ..] => gray_gif,
        _ if tiff_entry(bytes, PHOTOMETRIC_TAG).is_some_and(|(_, kind)| kind == PALETTE) => gray_tiff,
        _ => return Ok(bytes.into()),
    };
    let mut copy = try_with_capacity(bytes.len())?;
    copy.extend_from_slice(bytes);
    // A truncated file is left for its decoder to reject.
    change(&mut copy);
    Ok(copy.into())
}

fn write_ramp(palette: &mut [u8], entry_bytes: usize) {
    for (entry, index) in palette.chunks_exact_mut(entry_bytes).zip(0..=u8::MAX) {
        entry[..3].fill(index);
    }
}

fn gray_bmp(file: &mut [u8]) -> Option<()> {
    let number = |at: usize| Some(u32::from_le_bytes(*file.get(at..)?.first_chunk()?) as usize);
    let pixels_at = number(10)?;
    let header_bytes = number(BMP_FILE_HEADER_BYTES)?;
    let (bits_at, entry_bytes) = if header_bytes == OLD_BMP_HEADER_BYTES { (24, 3) } else { (28, 4) };
    if *file.get(bits_at)? <= 8 {
        write_ramp(file.get_mut(BMP_FILE_HEADER_BYTES + header_bytes..pixels_at)?, entry_bytes);
    }
    Some(())
}

/// Replaces the global palette and the first frame's palette.
fn gray_gif(file: &mut [u8]) -> Option<()> {
    let palette_bytes = |flags: u8| if flags & 0x80 == 0 { 0 } else { 6usize << (flags & 7) };
    let mut at = 13 + palette_bytes(*file.get(10)?);
    write_ramp(file.get_mut(13..at)?, 3);
    // An extension is a marker, a label, and blocks that each start with their length.
    while *file.get(at)? == b'!' {
        at += 2;
        while let len @ 1.. = *file.get(at)? {
            at += 1 + usize::from(len);
        }
        at += 1;
    }
    let len = palette_bytes(*file.get(at + 9)?);
    write_ramp(file.get_mut(at + 10..at + 10 + len)?, 3);
    Some(())
}

/// Marks the indices as grey values, by changing the photometric tag from 3 (palette) to 1.
fn gray_tiff(file: &mut [u8]) -> Option<()> {
    let (value, _) = tiff_entry(file, PHOTOMETRIC_TAG)?;
    file[value].iter_mut().for_each(|byte| *byte &= 1);
    Some(())
}

/// Whether the file is a TIFF with one bit per pixel, which its decoder returns as 0 and 255.
pub(super) fn is_bilevel_tiff(bytes: &[u8]) -> bool {
    tiff_entry(bytes, PHOTOMETRIC_TAG).is_some() && tiff_entry(bytes, BITS_TAG).is_none_or(|(_, bits)| bits == 1)
}

/// One channel of bytes, or of [`Sample::Quantity`] for 16 bits.
/// RGB is accepted if it is all grey, as some tools write ids.
pub(super) fn stored_values(pixels: Pixels) -> Result<Pixels> {
    let width = pixels.pixel_bytes() / pixels.channels;
    let is_gray = |pixel: &[u8]| pixel[..2 * width] == pixel[width..3 * width];
    if pixels.sample == Sample::Quantity {
        bail!(Damaged, "expected a palette or grey image of ids, found one of floats");
    }
    if pixels.channels >= 3 && !pixels.bytes.chunks_exact(pixels.pixel_bytes()).all(is_gray) {
        bail!(Damaged, "expected a palette or grey image of ids, found one of colours: store it with a palette");
    }
    match (pixels.sample, pixels.channels) {
        (Sample::Byte, 1) => Ok(pixels),
        (Sample::Byte, _) => pixels.converted(pixels.size.into(), 1),
        (_, channels) => {
            let levels = floats(&pixels.bytes).step_by(channels).map(|fraction| (fraction * 65535.0).round());
            Pixels::of_fractions(levels, pixels.size, 1, Sample::Quantity)
        }
    }
}
