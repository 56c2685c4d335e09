//! The scalar columns of rows that are held, laid out row by row.
//!
//! A shuffled row then costs one cache miss for all of them, and not one for each.

use arrow::buffer::Buffer;
use rayon::prelude::*;

use super::view::{ChunkPlace, View};
use crate::error::Result;
use crate::memory::{Arena, Block};
use crate::tensor::gather;

/// With fewer columns, the copy costs more than it saves.
const MIN_COLUMNS: usize = 6;
/// The rows that are written together stay in the cache while each column passes through them.
const TILE_BYTES: usize = 16 << 10;

pub(super) struct Records {
    /// For each reading that a record holds, its place there.
    pub offsets: Vec<Option<usize>>,
    /// For each of those that has nulls, the place of a byte that is 1 for a value and 0 for a null.
    pub flag_offsets: Vec<Option<usize>>,
    pub width: usize,
    chunks: Vec<Buffer>,
}

impl Records {
    /// `widths` has the bytes of a value of each reading that is to be held. None if they take more than `room`.
    pub fn new(
        views: &[Vec<View>],
        widths: &[Option<usize>],
        has_nulls: &[bool],
        rows: &[u64],
        room: u64,
    ) -> Result<Option<Self>> {
        let (mut offsets, mut width) = (vec![None; widths.len()], 0);
        for (offset, own) in offsets.iter_mut().zip(widths) {
            *offset = own.map(|_| width);
            width += own.unwrap_or(0);
        }
        let mut flag_offsets = vec![None; widths.len()];
        for reading in (0..widths.len()).filter(|&reading| widths[reading].is_some() && has_nulls[reading]) {
            flag_offsets[reading] = Some(width);
            width += 1;
        }
        let bytes = rows.iter().sum::<u64>().saturating_mul(width as u64);
        if widths.iter().flatten().count() < MIN_COLUMNS || bytes > room {
            return Ok(None);
        }
        let (arena, tile_rows) = (Arena::new(bytes), (TILE_BYTES / width).max(16));
        let of_chunk = |(chunk, &rows): (usize, &u64)| {
            let mut records = arena.take(rows as usize * width)?;
            for (tile, out) in records.chunks_mut(tile_rows * width).enumerate() {
                for ((views, offset), own) in views.iter().zip(&offsets).zip(widths) {
                    let (Some(offset), Some(own)) = (*offset, *own) else { continue };
                    let values = &views[chunk].values[tile * tile_rows * own..];
                    match own {
                        1 => spread::<1>(values, out, offset, width),
                        2 => spread::<2>(values, out, offset, width),
                        4 => spread::<4>(values, out, offset, width),
                        _ => spread::<8>(values, out, offset, width),
                    }
                }
                for (views, offset) in views.iter().zip(&flag_offsets) {
                    let Some(offset) = *offset else { continue };
                    for (record, row) in out.chunks_exact_mut(width).zip(tile * tile_rows..rows as usize) {
                        record[offset] = views[chunk].is_valid(row).into();
                    }
                }
            }
            Ok(records.freeze(rows as usize * width))
        };
        let chunks = rows.par_iter().enumerate().map(of_chunk).collect::<Result<_>>()?;
        Ok(Some(Self { offsets, flag_offsets, width, chunks }))
    }

    /// A copy of the records at `places`, side by side, so that each column is then read from the cache.
    pub fn at(&self, places: &[ChunkPlace]) -> Result<Block> {
        let mut block = Block::recycled(places.len() * self.width)?;
        let record = |place: &ChunkPlace| &self.chunks[place.chunk][place.index * self.width..];
        gather(places, record, usize::MAX, self.width, &mut block);
        Ok(block)
    }
}

fn spread<const N: usize>(values: &[u8], records: &mut [u8], offset: usize, width: usize) {
    for (record, value) in records.chunks_exact_mut(width).zip(values.as_chunks::<N>().0) {
        record[offset..offset + N].copy_from_slice(value);
    }
}
