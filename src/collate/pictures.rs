//! Lists the cells of a column of pictures with their places in the batch, and has each decoded into its places.

use std::collections::HashMap;
use std::sync::{Mutex, OnceLock, PoisonError};

use super::batch::Tally;
use super::missing::fill_from_edges;
use super::place::place_mask;
use super::rows::Rows;
use super::trace::Trace;
use crate::error::{ErrorKind, Result, error};
use crate::layout::{BatchPicks, Column, FillRule, Pictures, check_batch_bytes};
use crate::media::{Cell, Damaged, Finished, PictureRequest, Size};
use crate::memory::{Block, typed, typed_mut};
use crate::random::Random;
use crate::spec::SpecType;
use crate::tensor::{DType, Scalar, Tensor};

/// Keeps crops and flips apart from the other draws of an epoch.
const CROPS: u64 = u64::from_le_bytes(*b"pictures");

/// One column of pictures, for the rows of one batch.
pub(super) struct PictureColumn<'a> {
    rows: &'a Rows<'a>,
    column: &'a Column,
    pictures: &'a Pictures,
    pub trace: Trace,
}

/// One cell of one pick. Copies of an edge give it several places.
struct Wanted {
    pick: usize,
    item: usize,
    places: Vec<usize>,
}

/// What became of a cell.
struct Shown {
    size: Size,
    crop_box: [i64; 4],
    flipped: bool,
    /// The picture, while it waits for the batch's size to be known.
    unwritten: Option<Finished>,
}

/// The places of a batch's pictures, which several threads write.
struct Slots<'a>(Vec<Mutex<&'a mut [u8]>>);

impl<'a> PictureColumn<'a> {
    pub fn new(rows: &'a Rows<'a>, column: &'a Column, pictures: &'a Pictures, cut: &mut Vec<bool>) -> Result<Self> {
        let trace = Trace::new(rows, column, least_bytes(pictures), cut)?;
        Ok(Self { rows, column, pictures, trace })
    }

    /// The least that it takes.
    pub fn bytes(&self) -> usize {
        self.trace.cells().saturating_mul(least_bytes(self.pictures))
    }

    /// Appends the column's arrays in the order of the layout's outputs.
    pub fn write(&self, selection: &BatchPicks, tally: &mut Tally, arrays: &mut Vec<Tensor>) -> Result<()> {
        let (image, shape) = (&self.pictures.decoder.image, &self.trace.shape);
        let (wanted, mut mask) = self.list()?;
        let (mut values, size, shown) = self.decode(&wanted, selection, tally)?;

        let mut sizes = vec![[0; 2]; mask.len()];
        for (wanted, shown) in wanted.iter().zip(&shown) {
            for &place in &wanted.places {
                let is_real = mask[place] == 1 && (self.rows.picks[wanted.pick].slot as usize) < selection.real;
                match shown {
                    Some(Shown { size, .. }) => sizes[place] = [size.height as i64, size.width as i64],
                    None => {
                        tally.damaged += u64::from(is_real);
                        mask[place] = 0;
                    }
                }
            }
        }
        for (slot, size) in values.chunks_exact_mut(slot_bytes(self.pictures, size)).zip(&sizes) {
            if *size == [0; 2] {
                slot.fill(0);
            }
        }

        arrays.push(Tensor::from_block(
            image.dtype,
            [&shape[..], &image.axes(size.height, size.width)].concat(),
            values,
        )?);
        if self.column.mask {
            arrays.push(Tensor::from_block(DType::Bool, shape.clone(), mask)?);
        }
        if self.column.lengths {
            arrays.push(Tensor::new([self.rows.slots], &self.trace.lengths)?);
        }
        if image.fixed_size().is_none() {
            arrays.push(Tensor::new([&shape[..], &[2]].concat(), sizes.as_flattened())?);
        }
        if image.boxes {
            arrays.extend(self.boxes(&wanted, &shown)?);
        }
        Ok(())
    }

    /// The cells that the batch holds, and its mask.
    fn list(&self) -> Result<(Vec<Wanted>, Block)> {
        let (mut wanted, mut numbers) = (Vec::new(), HashMap::new());
        // For each place, the number of its cell from 1 on.
        let mut owners = Block::zeroed(self.trace.cells() * size_of::<u64>())?;
        for run in &self.trace.runs {
            for (item, owner) in (run.start..).zip(&mut typed_mut::<u64>(&mut owners)[run.at..][..run.len]) {
                *owner = *numbers.entry((run.pick, item)).or_insert_with(|| {
                    wanted.push(Wanted { pick: run.pick as usize, item, places: Vec::new() });
                    wanted.len() as u64
                });
            }
        }
        let mut mask = Block::recycled(self.trace.cells())?;
        place_mask(&self.trace.runs, 1, &mut mask);
        if let (FillRule::Edge, [_, .., steps]) = (self.column.missing, &self.trace.shape[..]) {
            fill_from_edges(&mut owners, &mut mask, *steps, 1);
        }
        for (place, &owner) in typed::<u64>(&owners).iter().enumerate().filter(|(_, owner)| **owner > 0) {
            wanted[owner as usize - 1].places.push(place);
        }
        Ok((wanted, mask))
    }

    /// The values, of which the places with no picture are unwritten, and the size of a place.
    fn decode(
        &self,
        wanted: &[Wanted],
        selection: &BatchPicks,
        tally: &mut Tally,
    ) -> Result<(Block, Size, Vec<Option<Shown>>)> {
        let decoder = &*self.pictures.decoder;
        let draws = self.draws(selection);
        let request = |(index, wanted): (usize, &Wanted)| {
            let root = selection.homes.get(wanted.pick).copied().unwrap_or(0);
            Some((index, PictureRequest { cell: self.cell(wanted)?, root, draw: draws[wanted.pick] }))
        };
        let (indices, requests): (Vec<usize>, Vec<PictureRequest>) =
            wanted.iter().enumerate().filter_map(request).unzip();
        let outcomes: Vec<OnceLock<Result<Shown>>> = wanted.iter().map(|_| OnceLock::new()).collect();
        let write = |slots: &Slots, index: usize, finished: &Finished, size| {
            for &place in &wanted[index].places {
                decoder.write(finished, size, &mut slots.0[place].lock().unwrap_or_else(PoisonError::into_inner));
            }
        };

        if let Some(size) = decoder.image.fixed_size() {
            let mut values = self.allocate(size)?;
            let slots = Slots::new(&mut values, slot_bytes(self.pictures, size));
            tally.decoding += decoder.decode(&requests, &|request, finished| {
                if let Ok(finished) = &finished {
                    write(&slots, indices[request], finished, size);
                }
                outcomes[indices[request]].get_or_init(|| finished.map(|finished| Shown::of(finished, false)));
            })?;
            drop(slots);
            return Ok((values, size, self.settle(wanted, outcomes)?));
        }

        let largest = Mutex::new(Size { height: 1, width: 1 });
        tally.decoding += decoder.decode(&requests, &|request, finished| {
            // Once the batch is known to pass the limit, no more pixels are held for it.
            let hold = |finished: Finished| {
                let largest = &mut *largest.lock().unwrap_or_else(PoisonError::into_inner);
                largest.height = largest.height.max(finished.size().height);
                largest.width = largest.width.max(finished.size().width);
                Shown::of(finished, check_batch_bytes(self.bytes_at(*largest)).is_ok())
            };
            outcomes[indices[request]].get_or_init(|| finished.map(hold));
        })?;
        let size = largest.into_inner().unwrap_or_else(PoisonError::into_inner);
        let shown = self.settle(wanted, outcomes)?;
        let mut values = self.allocate(size)?;
        let slots = Slots::new(&mut values, slot_bytes(self.pictures, size));
        tally.decoding += decoder.in_parallel(shown.len(), &|index| {
            if let Some(Shown { unwritten: Some(finished), .. }) = &shown[index] {
                write(&slots, index, finished, size);
            }
        })?;
        drop(slots);
        Ok((values, size, shown))
    }

    fn bytes_at(&self, size: Size) -> usize {
        self.trace.cells().saturating_mul(slot_bytes(self.pictures, size))
    }

    fn allocate(&self, size: Size) -> Result<Block> {
        check_batch_bytes(self.bytes_at(size)).map_err(|_| {
            let count = self.trace.cells();
            error!(
                Limit,
                "{count} pictures that are {size} pass the limit of 4 GiB a batch: take fewer rows, or resize"
            )
            .in_column(&self.pictures.name)
        })?;
        Block::recycled(self.bytes_at(size))
    }

    /// None for each cell that is masked. The error is the first cell's, so it does not depend on timing.
    fn settle(&self, wanted: &[Wanted], outcomes: Vec<OnceLock<Result<Shown>>>) -> Result<Vec<Option<Shown>>> {
        let masks = self.pictures.decoder.image.damaged == Damaged::Mask;
        let settle = |(wanted, outcome): (&Wanted, OnceLock<Result<Shown>>)| {
            let error = match outcome.into_inner() {
                Some(Ok(shown)) => return Ok(Some(shown)),
                Some(Err(error)) => {
                    if masks && matches!(error.kind(), ErrorKind::Damaged | ErrorKind::NotFound | ErrorKind::Limit) {
                        return Ok(None);
                    }
                    error
                }
                None if masks => return Ok(None),
                None => error!(Value, "expected a picture, found a null: Image(damaged='mask') gives zeros and a mask"),
            };
            Err(error.in_column(&self.pictures.name).at_row(self.rows.picks[wanted.pick].row))
        };
        wanted.iter().zip(outcomes).map(settle).collect()
    }

    /// None for a null.
    fn cell(&self, wanted: &Wanted) -> Option<Cell<'a>> {
        let (rows, item) = (self.rows, wanted.item);
        let view = |reading: Option<usize>| {
            let view = &rows.chunks.views[reading?][rows.places[wanted.pick].chunk];
            view.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(item)).then_some(view)
        };
        let text = |reading| Some(view(reading)?.text.as_ref()?.get(item));
        if let Some(bytes) = text(self.pictures.bytes) {
            return Some(Cell::Bytes(bytes));
        }
        let path = std::str::from_utf8(text(self.pictures.path)?).ok()?;
        let Some(reading) = self.pictures.timestamp else { return Some(Cell::Path(path)) };
        let SpecType::Tensor(dtype) = rows.layout.readings[reading].leaf.content else { return None };
        let timestamp = match Scalar::load(dtype, &view(Some(reading))?.values[item * dtype.width()..][..dtype.width()])
        {
            Scalar::Int(seconds) => seconds as f64,
            Scalar::Float(seconds) => seconds,
        };
        Some(Cell::Frame { path, timestamp })
    }

    /// The key of each pick's crop and flip.
    fn draws(&self, selection: &BatchPicks) -> Vec<u64> {
        let (place, mut draws) = (selection.place, Vec::new());
        for segments in self.rows.picks.chunk_by(|a, b| a.slot == b.slot) {
            let row = place.first_row.wrapping_add(segments[0].slot.into());
            let draw =
                |segment| Random::keyed(&[place.seed, CROPS, place.epoch, row, segment, self.pictures.key]).next();
            draws.extend((0..segments.len() as u64).map(draw));
        }
        draws
    }

    /// Each pick's box and flip, which are those of its first picture.
    fn boxes(&self, wanted: &[Wanted], shown: &[Option<Shown>]) -> Result<[Tensor; 2]> {
        let shape: Vec<usize> = [self.rows.slots].into_iter().chain(self.rows.segments).collect();
        let (picks, count) = (self.rows.runs(self.rows.segments), shape.iter().product());
        let (mut boxes, mut flips) = (vec![[0; 4]; count], vec![false; count]);
        for (wanted, shown) in wanted.iter().zip(shown).rev() {
            if let Some(shown) = shown {
                boxes[picks[wanted.pick].at] = shown.crop_box;
                flips[picks[wanted.pick].at] = shown.flipped;
            }
        }
        Ok([Tensor::new([&shape[..], &[4]].concat(), boxes.as_flattened())?, Tensor::new(shape, &flips)?])
    }
}

impl Shown {
    fn of(finished: Finished, is_held: bool) -> Self {
        let (size, crop_box, flipped) = (finished.size(), finished.crop_box, finished.flipped);
        Self { size, crop_box, flipped, unwritten: is_held.then_some(finished) }
    }
}

impl<'a> Slots<'a> {
    fn new(values: &'a mut [u8], slot_bytes: usize) -> Self {
        Self(values.chunks_exact_mut(slot_bytes).map(Mutex::new).collect())
    }
}

fn slot_bytes(pictures: &Pictures, size: Size) -> usize {
    let image = &pictures.decoder.image;
    image.axes(size.height, size.width).into_iter().fold(image.dtype.width(), usize::saturating_mul)
}

fn least_bytes(pictures: &Pictures) -> usize {
    slot_bytes(pictures, pictures.decoder.image.fixed_size().unwrap_or(Size { height: 1, width: 1 }))
}
