//! TIFF with one float a pixel, as depth maps and instruments store it. The `image` crate does not read these.

use std::io::Cursor;

use tiff::decoder::{Decoder, Limits};
use tiff::tags::{SampleFormat, Tag};
use tiff::{ColorType, TiffError};

use super::exif::orientation;
use super::{PictureFormat, PictureHeader, cut_off, damaged};
use crate::error::{Error, Result, bail};
use crate::media::geometry::Size;
use crate::media::pixels::{Pixels, Sample};
use crate::panics::catch_decoder_panic;

pub(super) const NAME: &str = "TIFF";

/// None for any other kind of TIFF.
pub(super) fn header(bytes: &[u8]) -> Result<Option<PictureHeader>> {
    let read = || {
        let mut decoder = Decoder::new(Cursor::new(bytes)).ok()?;
        let format = SampleFormat::from_u16(decoder.find_tag_unsigned(Tag::SampleFormat).ok()??);
        let is_ours = format == Some(SampleFormat::IEEEFP) && decoder.colortype().ok()? == ColorType::Gray(32);
        let (width, height) = decoder.dimensions().ok().filter(|_| is_ours)?;
        let stored = Size { height: height as usize, width: width as usize };
        Some(PictureHeader { format: PictureFormat::FloatTiff, stored, orientation: orientation(Some(bytes), None) })
    };
    catch_decoder_panic(|| Ok(read()))
}

pub(super) fn decode(bytes: &[u8], stored: Size, deep: Sample) -> Result<Pixels> {
    if deep == Sample::Byte {
        bail!(
            Value,
            "the TIFF picture holds floats, which do not fit in uint8: use Image(mode='gray', dtype='float32')"
        );
    }
    let mut pixels = Pixels::zeros(stored, 1, Sample::Quantity)?;
    let mut limits = Limits::default();
    limits.intermediate_buffer_size = bytes.len();
    let read = |to: &mut [u8]| Decoder::new(Cursor::new(bytes))?.with_limits(limits).read_image_bytes(to);
    catch_decoder_panic(|| read(&mut pixels.bytes).map_err(failure))?;
    Ok(pixels)
}

fn failure(cause: TiffError) -> Error {
    let error = if matches!(cause, TiffError::IoError(_)) { cut_off(NAME) } else { damaged(NAME, &cause) };
    error.caused_by(cause)
}
