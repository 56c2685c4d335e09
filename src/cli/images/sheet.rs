//! Draws a batch's images on the contact sheet, with normalization undone.

use super::overlay::colour_of;
use crate::cli::grid::{Grid, GridShape, Tile};
use crate::decode::Coordinates;
use crate::error::Result;
use crate::media::Size;
use crate::{Batch, Channels, ColorMode, DType, Image, Tensor};

const WHITE: u8 = 255;

/// The images of one column.
struct ImageGrid<'a> {
    image: &'a Image,
    values: Tensor,
    size: Size,
    channels: usize,
    shape: GridShape,
    /// Masks first, so that boxes are drawn over them.
    overlays: Vec<Overlay>,
}

/// A column that is transformed together with the images.
struct Overlay {
    /// None for masks.
    coordinates: Option<Coordinates>,
    values: Tensor,
    visible: Option<Tensor>,
    /// The number of item groups: one per image, or one per row.
    groups: usize,
}

pub(in crate::cli) fn grids(batch: &Batch) -> Result<Vec<Box<dyn Grid + '_>>> {
    let grid = |(column, image, values)| Ok(Box::new(ImageGrid::new(batch, column, image, values)?) as _);
    batch.decoded_by::<Image>().map(grid).collect()
}

impl<'a> ImageGrid<'a> {
    fn new(batch: &Batch, column: usize, image: &'a Image, values: &Tensor) -> Result<Self> {
        let outer = &values.shape()[..values.shape().len() - image.axes(0usize, 0).len()];
        let count: usize = outer.iter().product();
        let mut overlays = Vec::new();
        for (following, values, visible) in batch.moved_with(column) {
            let item_axes = if following.coordinates.is_some() { 1 } else { 2 };
            let is_per_image = values.shape()[..values.shape().len() - item_axes].starts_with(outer);
            overlays.push(Overlay {
                coordinates: following.coordinates,
                values: values.clone().cast(DType::Float32)?,
                visible: visible.map(|visible| visible.clone().cast(DType::Bool)).transpose()?,
                groups: if is_per_image { count } else { outer[0] },
            });
        }
        overlays.sort_by_key(|overlay| overlay.coordinates.is_some());
        let size = image.size_in(values.shape());
        let values = values.clone().cast(DType::Float32)?;
        let shape = GridShape::new(outer, size.height, size.width);
        Ok(Self { image, values, size, channels: image.mode.channels(), shape, overlays })
    }

    /// One channel of one pixel, with normalization undone.
    fn level(&self, pixels: &[f32], pixel: usize, channel: usize) -> u8 {
        let value = match self.image.channels {
            Channels::First => pixels[channel * self.size.pixels() + pixel],
            Channels::Last => pixels[pixel * self.channels + channel],
        };
        if !self.image.dtype.is_float() {
            return value as u8;
        }
        let (mean, std) = self.image.normalising(channel);
        ((f64::from(value) * std + mean) * 255.0 / self.image.full_level()).round() as u8
    }
}

impl Grid for ImageGrid<'_> {
    fn shape(&self) -> GridShape {
        self.shape
    }

    fn draw(&self, number: usize, tile: &mut Tile) -> Result<()> {
        let len = self.size.pixels() * self.channels;
        let pixels = &self.values.values::<f32>()?[number * len..][..len];
        for at in 0..self.size.pixels() {
            let level = |channel| self.level(pixels, at, channel);
            tile.change(at / self.size.width, at % self.size.width, |_| match self.channels {
                _ if self.image.mode == ColorMode::Index => colour_of(pixels[at]),
                1 => [level(0), level(0), level(0), WHITE],
                3 => [level(0), level(1), level(2), WHITE],
                _ => [level(0), level(1), level(2), level(3)],
            });
        }
        self.overlays.iter().try_for_each(|overlay| overlay.draw(tile, number * overlay.groups / self.shape.count))
    }
}

impl Overlay {
    fn draw(&self, tile: &mut Tile, group: usize) -> Result<()> {
        let shape = self.values.shape();
        let values = self.values.values::<f32>()?;
        let width = shape[shape.len() - 1];
        let item_len = if self.coordinates.is_some() { width } else { shape[shape.len() - 2] * width };
        let per_group = values.len() / item_len / self.groups;
        let visible = self.visible.as_ref().map(Tensor::values::<bool>).transpose()?;
        for (number, item) in values.chunks_exact(item_len).enumerate().skip(group * per_group).take(per_group) {
            match self.coordinates {
                _ if visible.is_some_and(|visible| !visible[number]) => {}
                Some(coordinates) => tile.mark(coordinates, item),
                None => tile.tint(item, width),
            }
        }
        Ok(())
    }
}
