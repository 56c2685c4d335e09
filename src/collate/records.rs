//! A row-major copy of the scalar columns of in-memory rows.
//!
//! A shuffled row then costs one cache miss for all its scalars, instead of one for each.

use rayon::prelude::*;

use super::view::View;
use crate::error::Result;
use crate::layout::Pick;
use crate::memory::{Block, prefetch};
use crate::tensor::{CACHE_LINE, scatter};

/// With fewer columns, the copy costs more than it saves.
const MIN_COLUMNS: usize = 5;
/// The rows of a tile stay in the CPU cache while each column is copied.
const TILE_BYTES: usize = 8 << 10;
const MIN_TILE_ROWS: usize = 16;
const MAX_GATHERED_ROWS: usize = 64;
/// The number of rows that one thread copies at a time.
const TASK_ROWS: usize = 1 << 15;

pub(super) struct Records {
    fields: Vec<Field>,
    readings: usize,
    width: usize,
    bytes: Block,
}

/// One field of each record.
#[derive(Clone, Copy)]
struct Field {
    reading: usize,
    /// Whether the field is a validity byte (1 for a value, 0 for a null) instead of the value itself.
    is_flag: bool,
    offset: usize,
    width: usize,
}

/// One reading's values and validity flags, gathered from some records.
#[derive(Default)]
pub(super) struct Gathered {
    pub values: Option<Block>,
    pub flags: Option<Block>,
}

impl Records {
    /// `widths` has the value size of each reading to copy. Returns None if the copy would exceed `room` bytes.
    pub fn new(
        views: &[Vec<View>],
        widths: &[Option<usize>],
        has_nulls: &[bool],
        rows: &[u64],
        room: u64,
    ) -> Result<Option<Self>> {
        let mut fields = Vec::new();
        let mut width = 0;
        for (reading, own) in widths.iter().enumerate().filter_map(|(reading, own)| Some((reading, (*own)?))) {
            fields.push(Field { reading, is_flag: false, offset: width, width: own });
            width += own;
            if has_nulls[reading] {
                fields.push(Field { reading, is_flag: true, offset: width, width: 1 });
                width += 1;
            }
        }
        // A little padding prevents records from straddling cache lines.
        let aligned = width.next_multiple_of(width.next_power_of_two().min(CACHE_LINE));
        let width = if aligned <= width + width / 4 { aligned } else { width };
        let size = rows.iter().sum::<u64>().saturating_mul(width as u64);
        if widths.iter().flatten().count() < MIN_COLUMNS || size > room {
            return Ok(None);
        }
        let mut bytes = Block::zeroed(size as usize)?;
        let mut rest = &mut bytes[..];
        let mut tasks = Vec::new();
        for (chunk, &rows) in rows.iter().enumerate() {
            let own = rest.split_off_mut(..rows as usize * width).expect("the rows were counted");
            tasks.extend(own.chunks_mut(TASK_ROWS * width).zip(0..).map(|(out, task)| (chunk, task * TASK_ROWS, out)));
        }
        let tile_rows = (TILE_BYTES / width).max(MIN_TILE_ROWS);
        tasks.into_par_iter().for_each(|(chunk, first, out)| {
            for (tile, first) in out.chunks_mut(tile_rows * width).zip((first..).step_by(tile_rows)) {
                fields.iter().for_each(|field| field.write(&views[field.reading][chunk], first, tile, width));
            }
        });
        Ok(Some(Self { fields, readings: widths.len(), width, bytes }))
    }

    /// The picked rows as columns, for each reading.
    pub fn gather(&self, picks: &[Pick]) -> Result<Vec<Gathered>> {
        let blocks = self.fields.iter().map(|field| Block::recycled(picks.len() * field.width));
        let mut blocks = blocks.collect::<Result<Vec<_>>>()?;
        let record = |pick: &Pick| &self.bytes[pick.row as usize * self.width..][..self.width];
        let tile_rows = (TILE_BYTES / self.width).clamp(MIN_TILE_ROWS, MAX_GATHERED_ROWS);
        let mut tiles = picks.chunks(tile_rows).peekable();
        tiles.peek().into_iter().copied().flatten().for_each(|pick| prefetch_all(record(pick)));
        let mut done = 0;
        while let Some(tile) = tiles.next() {
            let mut starts = [std::ptr::null(); MAX_GATHERED_ROWS];
            starts.iter_mut().zip(tile).for_each(|(start, pick)| *start = record(pick).as_ptr());
            // Prefetch a few of the next rows before each field, so that memory is never idle.
            let mut ahead = tiles.peek().copied().unwrap_or_default().chunks(tile_rows.div_ceil(self.fields.len()));
            for (field, block) in self.fields.iter().zip(&mut blocks) {
                ahead.next().into_iter().flatten().for_each(|pick| prefetch_all(record(pick)));
                let out = &mut block[done * field.width..][..tile.len() * field.width];
                // SAFETY: `out` has one value per row of the tile, each start points to a whole record, and the field
                // is within it.
                unsafe {
                    match field.width {
                        1 => read_field::<1>(&starts, field.offset, out),
                        2 => read_field::<2>(&starts, field.offset, out),
                        4 => read_field::<4>(&starts, field.offset, out),
                        8 => read_field::<8>(&starts, field.offset, out),
                        _ => unreachable!("no dtype is wider"),
                    }
                }
            }
            done += tile.len();
        }
        let mut all = Vec::from_iter((0..self.readings).map(|_| Gathered::default()));
        for (field, block) in self.fields.iter().zip(blocks) {
            let own = &mut all[field.reading];
            *(if field.is_flag { &mut own.flags } else { &mut own.values }) = Some(block);
        }
        Ok(all)
    }
}

impl Field {
    /// Writes this field of each of `records`, from row `first` of `view` on.
    fn write(&self, view: &View, first: usize, records: &mut [u8], record_width: usize) {
        if self.is_flag {
            for (record, row) in records.chunks_exact_mut(record_width).zip(first..) {
                record[self.offset] = view.is_valid(row).into();
            }
        } else {
            let values = &view.values[first * self.width..][..records.len() / record_width * self.width];
            scatter(values, self.width, &mut records[self.offset..], record_width);
        }
    }
}

#[inline(always)]
fn prefetch_all(record: &[u8]) {
    (0..record.len()).step_by(CACHE_LINE).for_each(|at| prefetch(record.as_ptr().wrapping_add(at)));
    prefetch(record.as_ptr().wrapping_add(record.len() - 1));
}

/// # Safety
///
/// For each value that fits in `out`, `N` bytes must be readable at `offset` from the matching pointer of `starts`.
#[inline(always)]
unsafe fn read_field<const N: usize>(starts: &[*const u8], offset: usize, out: &mut [u8]) {
    for (value, start) in out.as_chunks_mut::<N>().0.iter_mut().zip(starts) {
        // SAFETY: the caller guarantees that these bytes are readable.
        *value = unsafe { start.add(offset).cast::<[u8; N]>().read() };
    }
}
