//! Writes the rows of interleaved series directly to their positions on a regular time grid.
//!
//! A row's position follows from its series and its time, so nothing is sorted and no gaps are inserted afterwards.

use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::SchemaRef;

use super::keys::ByKeys;
use super::{GroupIndex, Grouping};
use crate::column::{Names, prune};
use crate::dataset::exec::{Grouper, KnownGroups};
use crate::dataset::fixed_width::{Scattered, Scatterer, Validity};
use crate::dataset::nested::column;
use crate::dataset::scan::{PIECE_BYTES, count_rows, has_text, large_pieces, pieces};
use crate::dataset::time::Clock;
use crate::error::Result;
use crate::memory::{Budget, prefetch, try_map, zeros};
use crate::source::Table;

/// The number of rows whose positions are computed at once. Those fit in the CPU cache while each column is written.
const BLOCK_ROWS: usize = 1 << 13;
/// How many rows ahead a position's bit is prefetched.
const AHEAD: usize = 32;

/// The rows of series that are interleaved in a long table.
pub(in crate::dataset) struct InterleavedRows {
    flat: Arc<dyn Table>,
    keys: ByKeys,
    group_index: Arc<GroupIndex>,
    time: Names,
    clock: Clock,
    ticks_in_a_step: u64,
}

/// The output range of one series' time steps.
struct SeriesRange {
    first_tick: i64,
    steps: Range<usize>,
}

/// The state shared by the threads of one pass.
struct Pass<'a> {
    rows: &'a InterleavedRows,
    series: &'a [SeriesRange],
    known: Option<KnownGroups>,
    columns: Vec<(&'a Names, Scatterer<'a>)>,
}

/// What one thread has written.
struct Written {
    /// One bit per output position.
    filled: Vec<u64>,
    /// One bitmap per column.
    valid: Vec<Validity>,
}

impl InterleavedRows {
    /// None unless the groups are interleaved, on a grid whose steps are equally long.
    pub fn new(flat: Arc<dyn Table>, grouping: &Grouping, group_index: &Arc<GroupIndex>) -> Option<Self> {
        let grid = grouping.grid.as_ref().filter(|_| group_index.first_rows.is_some())?;
        Some(Self {
            keys: ByKeys::new(flat.clone(), &grouping.keys, group_index.clone()),
            group_index: group_index.clone(),
            time: grouping.order[0].clone(),
            clock: grid.clock.clone(),
            ticks_in_a_step: grid.ticks_in_a_step()? as u64,
            flat,
        })
    }

    /// All the time steps of the fixed-width columns at `paths`. `offsets` says where each series starts.
    ///
    /// None if a time is off the grid or is duplicated in a series. The caller then locates the error.
    pub fn scatter(&self, paths: &[&Names], offsets: &[usize]) -> Result<Option<Vec<ArrayRef>>> {
        let steps = offsets[offsets.len() - 1];
        let spans = self.group_index.spans.starting_at(0).zip(offsets.windows(2));
        let series =
            Vec::from_iter(spans.map(|(span, ends)| SeriesRange { first_tick: span.first, steps: ends[0]..ends[1] }));
        let schema = self.flat.schema();
        let empty = |path: &&Names| Scattered::new(schema.field_with_name(&path[0])?.data_type(), steps);
        let mut columns = paths.iter().map(empty).collect::<Result<Vec<_>>>()?;
        let pass = Pass {
            rows: self,
            series: &series,
            known: self.keys.take_known(),
            columns: paths.iter().copied().zip(columns.iter_mut().map(Scattered::scatterer)).collect(),
        };
        let Some(Written { filled, valid }) = pass.run(steps)? else { return Ok(None) };
        drop(pass);
        let filled = NullBuffer::new(BooleanBuffer::new(filled.into(), 0, steps));
        if (steps - filled.null_count()) as u64 != count_rows(&*self.flat) {
            return Ok(None);
        }
        let finish = |(column, valid): (Scattered, _)| column.finish(Some(&filled), valid);
        columns.into_iter().zip(valid).map(finish).collect::<Result<_>>().map(Some)
    }
}

impl Pass<'_> {
    fn needed(&self) -> SchemaRef {
        let mut paths = if self.known.is_some() { Vec::new() } else { self.rows.keys.paths() };
        paths.push(self.rows.time.clone());
        paths.extend(self.columns.iter().map(|&(path, _)| path.clone()));
        prune(self.rows.flat.schema(), &paths)
    }

    fn run(&self, steps: usize) -> Result<Option<Written>> {
        let flat = &*self.rows.flat;
        let needed = self.needed();
        let pieces = if has_text(&needed) { large_pieces(flat, &needed)? } else { pieces(flat, &needed)? };
        let fitting = Budget::current().reading() / (PIECE_BYTES + steps as u64 / 8);
        let threads = rayon::current_num_threads().min(fitting.max(2) as usize);
        // Neighbouring pieces write to the same cache lines, so each thread takes consecutive pieces.
        let shares = Vec::from_iter(pieces.chunks(pieces.len().div_ceil(threads).max(1)));
        let all: Option<Vec<Written>> =
            try_map(shares, |share| self.write(share, &needed, steps))?.into_iter().collect();
        Ok(all.into_iter().flatten().reduce(|mut all, more| {
            all.filled.iter_mut().zip(more.filled).for_each(|(all, more)| *all |= more);
            all.valid.iter_mut().zip(more.valid).for_each(|(all, more)| all.merge(more));
            all
        }))
    }

    fn write(&self, pieces: &[Range<u64>], needed: &SchemaRef, steps: usize) -> Result<Option<Written>> {
        let valid = self.columns.iter().map(|_| Validity::new(steps)).collect();
        let mut written = Written { filled: zeros(steps.div_ceil(64))?, valid };
        // Only a single-column key can be looked up by its dictionary entries.
        let is_encoded = self.rows.keys.paths().len() == 1 || !has_text(needed);
        let read = if is_encoded { Table::read_encoded } else { Table::read };
        for rows in pieces {
            let mut first = rows.start;
            for chunk in read(&*self.rows.flat, std::slice::from_ref(rows), needed)? {
                if !self.write_chunk(&chunk, first, &mut written)? {
                    return Ok(None);
                }
                first += chunk.num_rows() as u64;
            }
        }
        Ok(Some(written))
    }

    /// Returns whether every row is on its series' grid.
    fn write_chunk(&self, chunk: &RecordBatch, first: u64, written: &mut Written) -> Result<bool> {
        let found = if self.known.is_some() { Vec::new() } else { self.rows.keys.groups(chunk)? };
        let times = column(chunk, &self.rows.time)?;
        let columns = self.columns.iter().map(|(path, _)| column(chunk, path)).collect::<Result<Vec<_>>>()?;
        let mut positions = Vec::new();
        for start in (0..chunk.num_rows()).step_by(BLOCK_ROWS) {
            let count = BLOCK_ROWS.min(chunk.num_rows() - start);
            let known = self.known.as_ref().map(|known| known.of(first + start as u64, count));
            let groups = known.as_deref().unwrap_or_else(|| &found[start..start + count]);
            let ticks = self.rows.clock.ticks(&times.slice(start, count))?;
            positions.resize(count, 0);
            let all_fit = match self.rows.ticks_in_a_step {
                1 => self.find_positions(groups, &ticks, 1, &mut positions),
                ticks_in_a_step => self.find_positions(groups, &ticks, ticks_in_a_step, &mut positions),
            };
            if !all_fit {
                return Ok(false);
            }
            let filled = &mut written.filled[..];
            for (row, &position) in positions.iter().enumerate() {
                prefetch(filled.as_ptr().wrapping_add(positions.get(row + AHEAD).map_or(0, |later| later / 64)));
                filled[position / 64] |= 1 << (position % 64);
            }
            for (((_, out), valid), values) in self.columns.iter().zip(&mut written.valid).zip(&columns) {
                let values = values.slice(start, count);
                out.put(&values, &positions);
                valid.unset_nulls(&values, &positions);
            }
        }
        Ok(true)
    }

    /// Inlined, so that a step of one tick needs no division.
    #[inline(always)]
    fn find_positions(&self, groups: &[u32], ticks: &[i64], ticks_in_a_step: u64, positions: &mut [usize]) -> bool {
        let mut all_fit = true;
        for ((position, &group), &tick) in positions.iter_mut().zip(groups).zip(ticks) {
            let SeriesRange { first_tick, steps } = &self.series[group as usize];
            let distance = tick.wrapping_sub(*first_tick) as u64;
            let step = (distance / ticks_in_a_step) as usize;
            all_fit &= distance.is_multiple_of(ticks_in_a_step) & (step < steps.end - steps.start);
            *position = steps.start.wrapping_add(step);
        }
        all_fit
    }
}
