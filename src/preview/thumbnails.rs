//! Thumbnails of the images in a table's cells, decoded by a loader.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::FieldRef;
use base64::prelude::{BASE64_STANDARD, Engine};

use super::{Preview, cells};
use crate::media::Encoded;
use crate::source::Format;
use crate::{Channels, ColorMode, DType, Image, Loader};

const SHORT_SIDE: usize = 64;
/// A larger thumbnail is not shown.
const MAX_PIXELS: usize = 16 * SHORT_SIDE * SHORT_SIDE;

/// Whether the cell contains image bytes or an image path, directly or in Hugging Face's image struct.
fn is_image(values: &ArrayRef, row: usize) -> bool {
    match (values.as_struct_opt(), cells::bytes(values, row)) {
        _ if values.is_null(row) => false,
        (Some(fields), _) => {
            ["bytes", "path"].iter().any(|&own| fields.column_by_name(own).is_some_and(|own| is_image(own, row)))
        }
        (_, Some(bytes)) if values.data_type().is_binary() => Encoded::new(bytes).is_ok(),
        (_, Some(text)) => {
            matches!(Format::of_file(String::from_utf8_lossy(text).as_ref().as_ref()), Some(Format::Images(_)))
        }
        _ => false,
    }
}

impl Preview {
    /// A PNG file as Base64, if the cell is an image that can be decoded.
    pub(super) fn thumbnail(&self, field: &FieldRef, values: &ArrayRef, row: usize) -> Option<String> {
        if !is_image(values, row) {
            return None;
        }
        let path = || vec![field.name().clone()];
        let cell = self.data.select([path()]).ok()?.take(&(row as i64..row as i64 + 1).into()).ok()?;
        let image = Image::new().resize(SHORT_SIDE).mode(ColorMode::Rgb).dtype(DType::UInt8).channels(Channels::Last);
        let loader = Loader::builder(&cell).batch_size(1).decode(path(), image).build().ok()?;
        let batch = loader.epoch(0).ok()?.next()?.ok()?;
        let pixels = batch.tensor::<u8>(path()).ok()?;
        let &[_, height, width, _] = pixels.shape() else { return None };
        if height * width > MAX_PIXELS {
            return None;
        }
        let mut file = Vec::new();
        let mut encoder = png::Encoder::new(&mut file, width as u32, height as u32);
        encoder.set_color(png::ColorType::Rgb);
        let mut writer = encoder.write_header().ok()?;
        writer.write_image_data(pixels.values()).ok()?;
        writer.finish().ok()?;
        Some(BASE64_STANDARD.encode(file))
    }
}
