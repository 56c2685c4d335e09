//! A batch's images on a sheet, with any normalising undone.

use super::overlay::colour_of;
use crate::cli::sheet::{Grid, GridShape, Tile};
use crate::decode::Coordinates;
use crate::error::Result;
use crate::media::Size;
use crate::{Batch, Channels, ColorMode, DType, Image, Tensor};

const WHITE: u8 = 255;

/// The pictures of one column.
struct PictureGrid<'a> {
    image: &'a Image,
    values: Tensor,
    size: Size,
    channels: usize,
    shape: GridShape,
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

pub(in crate::cli) fn grids(batch: &Batch) -> Result<Vec<Box<dyn Grid + '_>>> {
    let grid = |(column, image, values)| Ok(Box::new(PictureGrid::new(batch, column, image, values)?) as _);
    batch.decoded_by::<Image>().map(grid).collect()
}

impl<'a> PictureGrid<'a> {
    fn new(batch: &Batch, column: usize, image: &'a Image, values: &Tensor) -> Result<Self> {
        let outer = &values.shape()[..values.shape().len() - image.axes(0usize, 0).len()];
        let count: usize = outer.iter().product();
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
        let shape = GridShape::new(outer, size.height, size.width);
        Ok(Self { image, values, size, channels: image.mode.channels(), shape, overlays })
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

impl Grid for PictureGrid<'_> {
    fn shape(&self) -> GridShape {
        self.shape
    }

    fn draw(&self, number: usize, tile: &mut Tile) -> Result<()> {
        let len = self.size.pixels() * self.channels;
        let picture = &self.values.values::<f32>()?[number * len..][..len];
        for at in 0..self.size.pixels() {
            let level = |channel| self.level(picture, at, channel);
            tile.change(at / self.size.width, at % self.size.width, |_| match self.channels {
                _ if self.image.mode == ColorMode::Index => colour_of(picture[at]),
                1 => [level(0), level(0), level(0), WHITE],
                3 => [level(0), level(1), level(2), WHITE],
                _ => [level(0), level(1), level(2), level(3)],
            });
        }
        self.overlays.iter().try_for_each(|overlay| overlay.draw(tile, number * overlay.parts / self.shape.count))
    }
}

impl Overlay {
    fn draw(&self, tile: &mut Tile, part: usize) -> Result<()> {
        let shape = self.values.shape();
        let values = self.values.values::<f32>()?;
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
