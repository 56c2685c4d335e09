//! Draws a batch's audio as spectrograms on the contact sheet, with time on the x axis and frequency on the y axis.

use crate::audio::Spectrograms;
use crate::cli::grid::{Grid, GridShape, Tile};
use crate::error::Result;
use crate::{Audio, Batch, DType, Tensor};

/// 80 dB as a natural log of energy. Anything further below the clip's peak is drawn black.
const DYNAMIC_RANGE: f32 = 18.4;

struct SpectrogramGrid {
    spectrograms: Spectrograms,
    values: Tensor,
    shape: GridShape,
}

pub(in crate::cli) fn grids(batch: &Batch) -> Result<Vec<Box<dyn Grid + '_>>> {
    let grid = |(_, audio, values): (usize, &Audio, &Tensor)| {
        let spectrograms = Spectrograms::new(audio, values.shape());
        let shape = GridShape::new(&values.shape()[..spectrograms.outer_axes], spectrograms.bands, spectrograms.frames);
        Ok(Box::new(SpectrogramGrid { spectrograms, values: values.clone().cast(DType::Float32)?, shape }) as _)
    };
    batch.decoded_by::<Audio>().map(grid).collect()
}

impl Grid for SpectrogramGrid {
    fn shape(&self) -> GridShape {
        self.shape
    }

    fn draw(&self, number: usize, tile: &mut Tile) -> Result<()> {
        let all = self.values.values::<f32>()?;
        let len = all.len() / self.shape.count;
        let energies = self.spectrograms.of(&all[number * len..][..len])?;
        let loudest = energies.iter().copied().fold(f32::MIN, f32::max);
        let quietest = energies.iter().copied().fold(f32::MAX, f32::min).max(loudest - DYNAMIC_RANGE);
        let bands = tile.height;
        let frames = tile.width;
        for (at, energy) in energies.iter().enumerate() {
            // From black through red and yellow to white.
            let heat = 3.0 * (energy - quietest) / (loudest - quietest);
            let [red, green, blue] = [0.0, 1.0, 2.0].map(|from| (255.0 * (heat - from)) as u8);
            tile.change(bands - 1 - at / frames, at % frames, |_| [red, green, blue, 255]);
        }
        Ok(())
    }
}
