//! A batch's pictures side by side in one PNG file, as the model sees them.

use std::path::Path;

use super::overlay::{Tile, colour_of};
use crate::decode::Coordinates;
use crate::error::{Result, error};
use crate::media::{Pixels, Size};
use crate::{Batch, Channels, ColorMode, DType, Image, Tensor};

const GAP: usize = 2;
const WHITE: u8 = 255;

/// The pictures of one column. A list or a window has a row of the sheet to itself.
struct PictureGrid<'a> {
    image: &'a Image,
    values: Tensor,
    size: Size,
    channels: usize,
    count: usize,
    across: usize,
    /// Masks first, so that boxes are drawn over them.
    overlays: Vec<Overlay>,
}

/// A column that is moved with the pictures.
struct Overlay {
    /// None for masks.
    coordinates: Option<Coordinates>,
    values: Tensor,
    shown: Option<Tensor>,
    /// How many parts it has for the pictures: one for each, or one for each row.
    parts: usize,
}

/// Writes the grid of each decoded column below that of the one before.
pub(in crate::cli) fn write_sheet(path: &Path, batch: &Batch) -> Result<()> {
    let grids = batch
        .decoded_by::<Image>()
        .map(|(column, image, values)| PictureGrid::new(batch, column, image, values))
        .collect::<Result<Vec<_>>>()?;
    let height = grids.iter().map(|grid| grid.extent().height).sum::<usize>() + GAP;
    let width = grids.iter().map(|grid| grid.extent().width).max().unwrap_or(0) + GAP;
    let mut sheet = Pixels::new(Size { height, width }, 4)?;
    sheet.bytes.fill(WHITE);
    let mut top = 0;
    for grid in &grids {
        grid.draw(&mut sheet, top)?;
        top += grid.extent().height;
    }
    let png = encoded(&sheet).map_err(|cause| error!(Limit, "the sheet cannot be written as a PNG: {cause}"))?;
    Ok(std::fs::write(path, png)?)
}

impl<'a> PictureGrid<'a> {
    fn new(batch: &Batch, column: usize, image: &'a Image, values: &Tensor) -> Result<Self> {
        let outer = &values.shape()[..values.shape().len() - image.axes(0usize, 0).len()];
        let count: usize = outer.iter().product();
        let in_a_row = count / outer[0].max(1);
        let across = if in_a_row > 1 { in_a_row } else { (count as f64).sqrt().ceil().max(1.0) as usize };
        let mut overlays = Vec::new();
        for (following, values, shown) in batch.moved_with(column) {
            let own_axes = if following.coordinates.is_some() { 1 } else { 2 };
            let is_for_each = values.shape()[..values.shape().len() - own_axes].starts_with(outer);
            overlays.push(Overlay {
                coordinates: following.coordinates,
                values: values.clone().cast(DType::Float32)?,
                shown: shown.map(|shown| shown.clone().cast(DType::Bool)).transpose()?,
                parts: if is_for_each { count } else { outer[0] },
            });
        }
        overlays.sort_by_key(|overlay| overlay.coordinates.is_some());
        let size = image.size_in(values.shape());
        let values = values.clone().cast(DType::Float32)?;
        Ok(Self { image, values, size, channels: image.mode.channels(), count, across, overlays })
    }

    /// With the gaps above and to the left of its pictures.
    fn extent(&self) -> Size {
        let down = self.count.div_ceil(self.across);
        Size { height: down * (self.size.height + GAP), width: self.across * (self.size.width + GAP) }
    }

    fn draw(&self, sheet: &mut Pixels, top: usize) -> Result<()> {
        let (Size { height, width }, pixels) = (self.size, sheet.bytes.as_chunks_mut::<4>().0);
        for (number, picture) in self.values.values::<f32>()?.chunks_exact(height * width * self.channels).enumerate() {
            let top = top + GAP + number / self.across * (height + GAP);
            let left = GAP + number % self.across * (width + GAP);
            let sheet_width = sheet.size.width;
            let mut tile = Tile { pixels: &mut pixels[top * sheet_width + left..], sheet_width, size: self.size };
            for at in 0..height * width {
                let level = |channel| self.level(picture, at, channel);
                tile.change(at / width, at % width, |_| match self.channels {
                    _ if self.image.mode == ColorMode::Index => colour_of(picture[at]),
                    1 => [level(0), level(0), level(0), WHITE],
                    3 => [level(0), level(1), level(2), WHITE],
                    _ => [level(0), level(1), level(2), level(3)],
                });
            }
            for overlay in &self.overlays {
                overlay.draw(&mut tile, number * overlay.parts / self.count)?;
            }
        }
        Ok(())
    }

    /// One channel of one pixel, with any normalising undone.
    fn level(&self, picture: &[f32], pixel: usize, channel: usize) -> u8 {
        let value = match self.image.channels {
            Channels::First => picture[channel * self.size.pixels() + pixel],
            Channels::Last => picture[pixel * self.channels + channel],
        };
        if !self.image.dtype.is_float() {
            return value as u8;
        }
        let (mean, std) = self.image.normalising(channel);
        ((f64::from(value) * std + mean) * 255.0 / self.image.full_level()).round() as u8
    }
}

impl Overlay {
    fn draw(&self, tile: &mut Tile, part: usize) -> Result<()> {
        let (shape, values) = (self.values.shape(), self.values.values::<f32>()?);
        let width = shape[shape.len() - 1];
        let item_len = if self.coordinates.is_some() { width } else { shape[shape.len() - 2] * width };
        let in_a_part = values.len() / item_len / self.parts;
        let shown = self.shown.as_ref().map(Tensor::values::<bool>).transpose()?;
        for (number, item) in values.chunks_exact(item_len).enumerate().skip(part * in_a_part).take(in_a_part) {
            match self.coordinates {
                _ if shown.is_some_and(|shown| !shown[number]) => {}
                Some(coordinates) => tile.mark(coordinates, item),
                None => tile.tint(item, width),
            }
        }
        Ok(())
    }
}

fn encoded(sheet: &Pixels) -> Result<Vec<u8>, png::EncodingError> {
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, sheet.size.width as u32, sheet.size.height as u32);
    encoder.set_color(png::ColorType::Rgba);
    encoder.set_compression(png::Compression::Fast);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&sheet.bytes)?;
    writer.finish()?;
    Ok(file)
}
