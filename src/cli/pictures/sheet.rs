//! A batch's pictures side by side in one PNG file, as the model sees them.

use std::path::Path;

use crate::error::{Result, bail, error};
use crate::media::{Pixels, Size};
use crate::{Batch, Channels, DType, Image, Tensor};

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
}

/// Writes the grid of each decoded column below that of the one before.
pub(in crate::cli) fn write_sheet(path: &Path, batch: &Batch) -> Result<()> {
    let grids = batch
        .decoded_by::<Image>()
        .map(|(image, values)| PictureGrid::new(image, values))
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
    fn new(image: &'a Image, values: &Tensor) -> Result<Self> {
        let Some((outer, &axes)) = values.shape().split_last_chunk() else {
            bail!(Bug, "pictures have three axes, and these have the shape {:?}", values.shape());
        };
        let (channels, height, width) = match (image.channels, axes) {
            (Channels::First, [channels, height, width]) | (Channels::Last, [height, width, channels]) => {
                (channels, height, width)
            }
        };
        let count: usize = outer.iter().product();
        let in_a_row = count / outer[0].max(1);
        let across = if in_a_row > 1 { in_a_row } else { (count as f64).sqrt().ceil().max(1.0) as usize };
        let values = values.clone().cast(DType::Float32)?;
        Ok(Self { image, values, size: Size { height, width }, channels, count, across })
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
            for at in 0..height * width {
                let level = |channel| self.level(picture, at, channel);
                pixels[(top + at / width) * sheet.size.width + left + at % width] = match self.channels {
                    1 => [level(0), level(0), level(0), WHITE],
                    3 => [level(0), level(1), level(2), WHITE],
                    _ => [level(0), level(1), level(2), level(3)],
                };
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
