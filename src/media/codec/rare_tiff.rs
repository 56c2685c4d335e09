//! The kinds of TIFF that the `image` crate does not read: one 32-bit number per pixel, and YCbCr.

use std::io::Cursor;

use image::ImageFormat;
use tiff::decoder::ifd::Value;
use tiff::decoder::{Decoder, Limits};
use tiff::tags::{SampleFormat, Tag};
use tiff::{ColorType, TiffError, TiffResult};

use super::exif::orientation;
use super::other::check_stated_size;
use super::{FileFormat, ImageHeader, damaged, truncated, unsupported};
use crate::error::{Error, Result, bail};
use crate::media::geometry::Size;
use crate::media::pixels::{Pixels, Sample};
use crate::panics::catch_decoder_panic;

pub(super) const NAME: &str = "TIFF";

/// Ids are stored as `f32`, which represents every integer up to this exactly.
const MAX_ID: u64 = 1 << f32::MANTISSA_DIGITS;
const LUMA_WEIGHTS_TAG: u16 = 529;
const BLACK_AND_WHITE_TAG: u16 = 532;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Float32,
    Int32,
    UInt32,
    YCbCr,
}

impl Kind {
    pub fn has_integers(self) -> bool {
        matches!(self, Self::Int32 | Self::UInt32)
    }
}

/// None for any other kind of TIFF.
pub(super) fn header(bytes: &[u8]) -> Result<Option<ImageHeader>> {
    let read = || {
        let mut decoder = Decoder::new(Cursor::new(bytes)).ok()?;
        let format = decoder.find_tag_unsigned_vec::<u16>(Tag::SampleFormat).ok()?;
        let format = format.map_or(Some(SampleFormat::Uint), |all| SampleFormat::from_u16(*all.first()?))?;
        let has_planes = decoder.find_tag_unsigned::<u16>(Tag::PlanarConfiguration).ok()? == Some(2);
        let kind = match (decoder.colortype().ok()?, format) {
            (ColorType::Gray(32), SampleFormat::IEEEFP) => Kind::Float32,
            (ColorType::Gray(32), SampleFormat::Int) => Kind::Int32,
            (ColorType::Gray(32), SampleFormat::Uint) => Kind::UInt32,
            (ColorType::YCbCr(8), SampleFormat::Uint) if !has_planes => Kind::YCbCr,
            _ => return None,
        };
        let (width, height) = decoder.dimensions().ok()?;
        let stored = Size { height: height as usize, width: width as usize };
        Some(ImageHeader { format: FileFormat::RareTiff(kind), stored, orientation: orientation(Some(bytes), None) })
    };
    catch_decoder_panic(|| Ok(read()))
}

/// A `deep` of [`Sample::Quantity`] requests ids.
pub(super) fn decode(bytes: &[u8], kind: Kind, stored: Size, deep: Sample) -> Result<Pixels> {
    check_stated_size(bytes, ImageFormat::Tiff, stored)?;
    let mut pixels = match (kind, deep) {
        (Kind::YCbCr, _) => Pixels::new(stored, 3)?,
        (Kind::Float32, Sample::Byte) => bail!(
            Value,
            "the TIFF image contains floats, which do not fit in uint8: use Image(mode='gray', dtype='float32')"
        ),
        (_, Sample::Byte) => bail!(
            Value,
            "the TIFF image contains integers of 32 bits, which do not fit in uint8: use Image(mode='index'), or \
             Image(mode='gray', dtype='float32')"
        ),
        _ => Pixels::zeros(stored, 1, Sample::Quantity)?,
    };
    let mut limits = Limits::default();
    limits.intermediate_buffer_size = bytes.len();
    let read = |to: &mut [u8]| -> TiffResult<()> {
        let mut decoder = Decoder::new(Cursor::new(bytes))?.with_limits(limits);
        decoder.read_image_bytes(to)?;
        if kind == Kind::YCbCr {
            let weights = fractions(&mut decoder, LUMA_WEIGHTS_TAG).unwrap_or([0.299, 0.587, 0.114]);
            let ends = fractions(&mut decoder, BLACK_AND_WHITE_TAG).unwrap_or([0., 255., 128., 255., 128., 255.]);
            to_rgb(to, weights, ends);
        }
        Ok(())
    };
    catch_decoder_panic(|| read(&mut pixels.bytes).map_err(failure))?;
    if kind.has_integers() {
        for sample in pixels.bytes.as_chunks_mut::<4>().0 {
            let value: i64 = if kind == Kind::Int32 {
                i32::from_ne_bytes(*sample).into()
            } else {
                u32::from_ne_bytes(*sample).into()
            };
            if deep == Sample::Quantity && value.unsigned_abs() > MAX_ID {
                bail!(
                    Limit,
                    "the TIFF image has the id {value}, which exceeds the limit of 2^24: number its ids from 0"
                );
            }
            *sample = (value as f32).to_ne_bytes();
        }
    }
    Ok(pixels)
}

fn fractions<const N: usize>(decoder: &mut Decoder<Cursor<&[u8]>>, tag: u16) -> Option<[f32; N]> {
    let Value::List(all) = decoder.find_tag(Tag::from_u16_exhaustive(tag)).ok()?? else { return None };
    let number = |value: Value| match value {
        Value::Rational(above, below) => Some(above as f32 / below as f32),
        other => other.into_u32().ok().map(|whole| whole as f32),
    };
    all.into_iter().map(number).collect::<Option<Vec<_>>>()?.try_into().ok()
}

/// Follows section 21 of TIFF 6.0. `ends` are the reference black and white of each channel.
fn to_rgb(pixels: &mut [u8], [of_red, of_green, of_blue]: [f32; 3], ends: [f32; 6]) {
    let scales = [255.0 / (ends[1] - ends[0]), 127.0 / (ends[3] - ends[2]), 127.0 / (ends[5] - ends[4])];
    for pixel in pixels.as_chunks_mut::<3>().0 {
        let [luma, cb, cr] = [0, 1, 2].map(|at| (f32::from(pixel[at]) - ends[2 * at]) * scales[at]);
        let red = luma + cr * (2.0 - 2.0 * of_red);
        let blue = luma + cb * (2.0 - 2.0 * of_blue);
        let green = (luma - of_red * red - of_blue * blue) / of_green;
        *pixel = [red, green, blue].map(|level| (level + 0.5) as u8);
    }
}

fn failure(cause: TiffError) -> Error {
    let error = match &cause {
        TiffError::IoError(_) => truncated(NAME),
        TiffError::UnsupportedError(what) => unsupported(NAME, what),
        _ => damaged(NAME, &cause),
    };
    error.caused_by(cause)
}
