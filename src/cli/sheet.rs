//! The contact sheet: a PNG file with a batch's decoded images or spectrograms, as the model sees them.

use std::path::Path;

use crate::Batch;
use crate::error::{Result, error};
use crate::memory::zeros;

const GAP: usize = 2;
const WHITE: [u8; 4] = [255; 4];

/// The images or the spectrograms of one column.
pub(super) trait Grid {
    fn shape(&self) -> GridShape;

    fn draw(&self, number: usize, tile: &mut Tile) -> Result<()>;
}

#[derive(Clone, Copy)]
pub(super) struct GridShape {
    pub count: usize,
    across: usize,
    /// The size of one tile.
    height: usize,
    width: usize,
}

impl GridShape {
    /// Lays out cells with these `outer` axes. Each list or window gets its own row; otherwise the grid is roughly
    /// square.
    pub fn new(outer: &[usize], height: usize, width: usize) -> Self {
        let count: usize = outer.iter().product();
        let per_row = count / outer[0].max(1);
        let aspect_ratio = (width / height.max(1)).max(1);
        let square = (count as f64 / aspect_ratio as f64).sqrt().ceil() as usize;
        Self { count, across: if per_row > 1 { per_row } else { square.max(1) }, height, width }
    }

    /// Includes the gap above each row of tiles.
    fn full_height(self) -> usize {
        self.count.div_ceil(self.across) * (self.height + GAP)
    }
}

/// The area of the sheet for one cell.
pub(super) struct Tile<'a> {
    /// The sheet's pixels, starting at the tile's top left corner.
    pixels: &'a mut [[u8; 4]],
    sheet_width: usize,
    pub height: usize,
    pub width: usize,
}

impl Tile<'_> {
    /// Does nothing outside the tile.
    pub fn change(&mut self, top: usize, left: usize, change: impl FnOnce([u8; 4]) -> [u8; 4]) {
        if top < self.height && left < self.width {
            let pixel = &mut self.pixels[top * self.sheet_width + left];
            *pixel = change(*pixel);
        }
    }
}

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
