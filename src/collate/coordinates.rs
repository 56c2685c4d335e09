//! Builds the values and the mask of a column of boxes or points, transformed like their row's image.

use super::cells::{as_float, number_at};
use super::decoded::Motions;
use super::place::Run;
use super::rows::Rows;
use super::trace::Trace;
use crate::decode::{Coordinates, Motion};
use crate::error::{Result, error};
use crate::layout::{Column, FillRule, Following, Reading};
use crate::memory::{Block, typed_mut};
use crate::spec::SpecType;
use crate::tensor::{DType, Tensor};

pub(super) struct CoordinateColumn<'a> {
    rows: &'a Rows<'a>,
    column: &'a Column,
    reading: &'a Reading,
    coordinates: Coordinates,
    /// The axes between the traced axes and the last axis.
    inner: &'a [usize],
    pub trace: Trace,
}

impl<'a> CoordinateColumn<'a> {
    pub fn new(
        rows: &'a Rows<'a>,
        column: &'a Column,
        coordinates: Coordinates,
        truncated: &mut Vec<bool>,
    ) -> Result<Self> {
        let reading = &rows.layout.readings[column.reading];
        let inner = reading.cell.split_last().map_or(&[][..], |(_, inner)| inner);
        let trace = Trace::new(rows, column, cell_bytes(inner, coordinates), truncated)?;
        Ok(Self { rows, column, reading, coordinates, inner, trace })
    }

    pub fn bytes(&self) -> usize {
        self.trace.cells().saturating_mul(cell_bytes(self.inner, self.coordinates))
    }

    /// Appends the column's arrays in the order of the layout's outputs. The values are `float64`.
    pub fn write(&self, following: Following, motions: &Motions, tensors: &mut Vec<Tensor>) -> Result<()> {
        let len = self.coordinates.len();
        let in_a_cell: usize = self.inner.iter().product();
        let mut mask = Block::zeroed(self.trace.cells() * in_a_cell)?;
        let mut block = Block::zeroed(mask.len() * len * size_of::<f64>())?;
        let values = typed_mut::<f64>(&mut block);
        if let (FillRule::Fill(fill), Some(dtype)) =
            (self.column.missing, self.rows.layout.outputs[self.column.output].dtype())
        {
            values.fill(as_float(dtype, &fill[..dtype.width()]));
        }
        for run in &self.trace.runs {
            let Some(motion) = &motions[run.pick as usize] else { continue };
            if run.len > 0 && !self.fits_image(following, run.pick as usize, &**motion)? {
                continue;
            }
            for within in 0..run.len * in_a_cell {
                let at = run.at * in_a_cell + within;
                let numbers = &mut values[at * len..][..len];
                if self.read(run, run.start * in_a_cell + within, numbers)? {
                    mask[at] = u8::from(motion.apply(self.coordinates, numbers) && run.real);
                }
            }
        }
        let shape = [&self.trace.shape[..], self.inner].concat();
        tensors.push(Tensor::from_block(DType::Float64, [&shape[..], &[len]].concat(), block)?);
        if self.column.mask {
            tensors.push(Tensor::from_block(DType::Bool, shape, mask)?);
        }
        if self.column.lengths {
            tensors.push(Tensor::new([self.rows.slots], &self.trace.lengths)?);
        }
        Ok(())
    }

    /// Whether the image has the size that its row says it was annotated at. A mismatch is an error, or is masked.
    fn fits_image(&self, following: Following, pick: usize, motion: &dyn Motion) -> Result<bool> {
        let layout = self.rows.layout;
        let location = self.rows.locations[pick];
        let side = |column: usize| {
            let reading = layout.columns[column].reading;
            // Some tools write 0 for a size that they do not know.
            number_at(layout, self.rows.chunks, reading, location.chunk, location.index).filter(|&side| side > 0.0)
        };
        let Some([Some(height), Some(width)]) = following.stated_size.map(|columns| columns.map(side)) else {
            return Ok(true);
        };
        let [own_height, own_width] = motion.original_size().map(|side| side as f64);
        let is_near = |height: f64, width: f64| (height - own_height).abs().max((width - own_width).abs()) <= 1.0;
        let leader = layout.columns[following.leader].decoded.as_ref();
        if is_near(height, width) || leader.is_some_and(|leader| leader.decoder.outputs.masks_damaged) {
            return Ok(is_near(height, width));
        }
        let hint = match is_near(width, height) {
            true => "if it was annotated as it is stored, pass Image(exif=False)",
            false => "use the image that was annotated, or .drop(['height', 'width']) if only those are wrong",
        };
        let error =
            error!(Value, "the image is {own_height} x {own_width}, and its row says {height} x {width}; {hint}");
        Err(self.rows.error_at(self.column, pick, error))
    }

    /// Reads the box or point at index `item` of the run's chunk. Returns false if it is empty or contains a null.
    fn read(&self, run: &Run, item: usize, numbers: &mut [f64]) -> Result<bool> {
        if self.reading.leaf.stored.is_null() {
            return Ok(false);
        }
        let view = &self.rows.chunks.views[self.column.reading][run.chunk as usize];
        let len = numbers.len();
        let elements =
            view.levels.get(self.column.rules.len()).map_or(item * len..(item + 1) * len, |lists| lists.range(item));
        if !elements.is_empty() && elements.len() != len {
            let error = error!(
                Value,
                "along expected the {len} numbers of one {}, found {}",
                self.coordinates.noun(),
                elements.len()
            );
            return Err(self.rows.error_at(self.column, run.pick as usize, error));
        }
        let SpecType::Tensor(dtype) = self.reading.leaf.content else { return Ok(false) };
        if elements.is_empty() || !elements.clone().all(|element| view.is_valid(element)) {
            return Ok(false);
        }
        for (number, element) in numbers.iter_mut().zip(elements) {
            *number = as_float(dtype, &view.values[element * dtype.width()..][..dtype.width()]);
        }
        Ok(true)
    }
}

fn cell_bytes(inner: &[usize], coordinates: Coordinates) -> usize {
    inner.iter().copied().fold(coordinates.len() * size_of::<f64>() + 1, usize::saturating_mul)
}
