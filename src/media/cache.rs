//! Resized images as entries of the cache of decoded cells.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::UInt64Type;
use arrow_array::{ArrayRef, BinaryArray, RecordBatch, UInt64Array};

use super::geometry::{Orientation, Rect, Size};
use super::pixels::{Pixels, Sample};
use crate::decode::{Cached, DecodedCache};
use crate::error::Result;

pub(crate) type ImageCache = DecodedCache<DecodedImage>;

/// An image after `resize`, or the part of it that a crop can reach.
pub(crate) struct DecodedImage {
    pub(super) pixels: Pixels,
    pub(super) part: Rect,
    pub(super) whole: Size,
    /// The upright size before `resize`, and the stored orientation.
    pub(super) original: Size,
    pub(super) orientation: Orientation,
}

impl From<Pixels> for DecodedImage {
    fn from(pixels: Pixels) -> Self {
        let size = pixels.size;
        Self { part: size.into(), whole: size, original: size, orientation: Orientation::default(), pixels }
    }
}

impl DecodedImage {
    pub(super) fn resized_from(self, original: Size) -> Self {
        Self { original, ..self }
    }
}

impl Cached for DecodedImage {
    fn bytes(&self) -> usize {
        self.pixels.bytes.capacity()
    }

    fn to_record(&self) -> Result<RecordBatch> {
        let Self { pixels, part, whole, original, orientation } = self;
        let numbers = [
            ("top", part.top),
            ("left", part.left),
            ("height", part.size.height),
            ("width", part.size.width),
            ("whole height", whole.height),
            ("whole width", whole.width),
            ("original height", original.height),
            ("original width", original.width),
            ("orientation", orientation.to_exif().into()),
            ("channels", pixels.channels),
            ("sample", pixels.sample as usize),
        ];
        let numbers =
            numbers.map(|(name, number)| (name, Arc::new(UInt64Array::from(vec![number as u64])) as ArrayRef));
        let bytes: ArrayRef = Arc::new(BinaryArray::from_vec(vec![&pixels.bytes]));
        Ok(RecordBatch::try_from_iter(numbers.into_iter().chain([("pixels", bytes)]))?)
    }

    fn from_record(record: &RecordBatch) -> Option<Self> {
        let (bytes, numbers) = record.columns().split_last()?;
        let number = |column: &ArrayRef| Some(*column.as_primitive_opt::<UInt64Type>()?.values().first()? as usize);
        let numbers: Vec<usize> = numbers.iter().map(number).collect::<Option<_>>()?;
        let [
            top,
            left,
            height,
            width,
            whole_height,
            whole_width,
            original_height,
            original_width,
            exif,
            channels,
            sample,
        ] = numbers.try_into().ok()?;
        let size = Size { height, width };
        let bytes = bytes.as_binary_opt::<i32>()?.iter().next()??;
        let sample = *[Sample::Byte, Sample::Float, Sample::Quantity].get(sample)?;
        Some(Self {
            pixels: Pixels { bytes: bytes.to_vec(), size, channels, sample },
            part: Rect { top, left, size },
            whole: Size { height: whole_height, width: whole_width },
            original: Size { height: original_height, width: original_width },
            orientation: Orientation::of_exif(exif as u8),
        })
    }
}
