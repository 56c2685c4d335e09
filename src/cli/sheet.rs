//! The contact sheet: a PNG file with a batch's decoded images or spectrograms, as the model sees them.

use std::path::Path;

use super::grid::{GAP, Grid, GridShape, Tile};
use crate::Batch;
use crate::error::{Result, error};
use crate::memory::zeros;

const WHITE: [u8; 4] = [255; 4];

/// Writes one grid per decoded column, stacked vertically.
pub(super) fn write_sheet(path: &Path, batch: &Batch) -> Result<()> {
    let mut grids: Vec<Box<dyn Grid + '_>> = Vec::new();
    #[cfg(feature = "media")]
    grids.extend(super::images::grids(batch)?);
    #[cfg(feature = "audio")]
    grids.extend(super::audio::grids(batch)?);
    let shapes: Vec<GridShape> = grids.iter().map(|grid| grid.shape()).collect();
    let sheet_height = shapes.iter().map(|shape| shape.full_height()).sum::<usize>() + GAP;
    let sheet_width = shapes.iter().map(|shape| shape.across * (shape.width + GAP)).max().unwrap_or(0) + GAP;
    let mut pixels = zeros(sheet_height * sheet_width)?;
    pixels.fill(WHITE);
    let mut top = GAP;
    for (grid, shape) in grids.iter().zip(shapes) {
        let GridShape { count, across, height, width } = shape;
        for number in 0..count {
            let corner = (top + number / across * (height + GAP)) * sheet_width + GAP + number % across * (width + GAP);
            grid.draw(number, &mut Tile { pixels: &mut pixels[corner..], sheet_width, height, width })?;
        }
        top += shape.full_height();
    }
    let png = encoded(pixels.as_flattened(), sheet_height, sheet_width)
        .map_err(|cause| error!(Limit, "the sheet cannot be written as a PNG: {cause}"))?;
    Ok(std::fs::write(path, png)?)
}

fn encoded(pixels: &[u8], height: usize, width: usize) -> Result<Vec<u8>, png::EncodingError> {
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, width as u32, height as u32);
    encoder.set_color(png::ColorType::Rgba);
    encoder.set_compression(png::Compression::Fast);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(pixels)?;
    writer.finish()?;
    Ok(file)
}
