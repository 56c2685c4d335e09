//! A stable sort by group: makes the rows of each interleaved group contiguous, in their original order.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::array::BooleanBufferBuilder;
use arrow::compute::{filter_record_batch, interleave_record_batch};
use arrow_array::{BooleanArray, RecordBatch};
use arrow_schema::SchemaRef;
use rayon::prelude::*;

use super::KnownGroups;
use crate::column::{Names, prune};
use crate::dataset::fixed_width::{Scattered, Validity, width_of};
use crate::dataset::memo::{Memo, once};
use crate::dataset::nested::{batch_of, leaf_paths, project};
use crate::dataset::scan::{
    DEFAULT_MEMORY, PIECE_BYTES, clipped, is_most, pieces, pieces_where, push_range, scan, share,
};
use crate::error::{Error, Result, error};
use crate::memory::{Block, LINES_IN_FLIGHT, prefetch, try_map, typed_mut};
use crate::source::{OpenOptions, RowSource, Section, Sizing, Spill, Table, find_spill, open, open_spill, total_bytes};

/// Later steps process this many scattered rows at a time, which fit in the CPU cache.
const PIECE_ROWS: usize = 1 << 16;

/// Assigns each row to a group.
pub(in crate::dataset) trait Grouper: Send + Sync {
    /// The columns that decide the group.
    fn paths(&self) -> Vec<Names>;

    fn groups(&self, chunk: &RecordBatch) -> Result<Vec<u32>>;

    /// Takes the precomputed group of every row, if it is still available.
    fn take_known(&self) -> Option<KnownGroups> {
        None
    }
}

pub(in crate::dataset) struct GatheredTable {
    scattered: Arc<dyn Table>,
    /// The columns that can be read. Only the size of the others is known.
    readable: SchemaRef,
    grouper: Arc<dyn Grouper>,
    /// Where each group starts, and then the number of rows.
    offsets: Arc<[u64]>,
    memo: Memo,
    materialized: OnceLock<Arc<dyn Table>>,
}

/// A chunk's index, and a row of that chunk.
type CompactPosition = [u32; 2];

pub(in crate::dataset) fn groups_changed() -> Error {
    error!(Value, "the data has changed since its groups were found")
}

/// Gathers the rows of `chunks` into one batch for each list of positions.
fn gather(chunks: &[RecordBatch], pieces: Vec<&[CompactPosition]>) -> Result<Vec<RecordBatch>> {
    let chunks: Vec<&RecordBatch> = chunks.iter().collect();
    try_map(pieces, |piece| {
        let positions: Vec<_> = piece.iter().map(|&[chunk, row]| (chunk as usize, row as usize)).collect();
        Ok(interleave_record_batch(&chunks, &positions)?)
    })
}

impl GatheredTable {
    pub fn new(
        scattered: Arc<dyn Table>,
        readable: SchemaRef,
        grouper: Arc<dyn Grouper>,
        offsets: Arc<[u64]>,
        memo: Memo,
    ) -> Self {
        Self { scattered, readable, grouper, offsets, memo, materialized: OnceLock::new() }
    }

    fn rows(&self) -> u64 {
        self.offsets[self.offsets.len() - 1]
    }

    fn bytes(&self, wanted: &SchemaRef, sizing: Sizing) -> Result<u64> {
        Ok(total_bytes(&self.scattered.sections_by(wanted, sizing)?))
    }

    /// How many rows take about `bytes`, including their sort keys.
    fn rows_in(&self, bytes: u64, wanted: &SchemaRef) -> Result<u64> {
        Ok(share(self.rows(), bytes, self.bytes(wanted, Sizing::FOR_PIECES)? + 12 * self.rows()).max(1))
    }

    fn with_keys(&self, wanted: &SchemaRef) -> SchemaRef {
        prune(self.schema(), &[leaf_paths(wanted.fields()), self.grouper.paths()].concat())
    }

    /// Calls `put` with each chunk and the new position of each of its rows, which follows from the known group sizes.
    fn scan_positions(&self, wanted: &SchemaRef, mut put: impl FnMut(RecordBatch, &[usize]) + Send) -> Result<()> {
        let known = self.grouper.take_known();
        let needed = if known.is_some() { wanted.clone() } else { self.with_keys(wanted) };
        let find = |first: u64, chunk: &RecordBatch| {
            let groups = match &known {
                Some(known) => known.of(first, chunk.num_rows()),
                None => self.grouper.groups(chunk)?,
            };
            Ok((project(chunk, wanted)?, groups))
        };
        let mut next = self.offsets.to_vec();
        let mut positions = Vec::new();
        scan(&*self.scattered, &needed, &pieces(&*self.scattered, &needed)?, find, |(chunk, groups)| {
            let mut last = 0;
            positions.clear();
            positions.extend(groups.iter().map(|&group| {
                let position = next[group as usize];
                next[group as usize] += 1;
                last = position.max(last);
                position as usize
            }));
            if last >= self.rows() {
                return Err(groups_changed());
            }
            put(chunk, &positions);
            Ok(())
        })?;
        if next[..next.len() - 1] == self.offsets[1..] { Ok(()) } else { Err(groups_changed()) }
    }

    /// As [`Self::read_in_memory`], for fixed-width columns, whose values can be written directly to their positions.
    fn scatter(&self, ranges: &[Range<u64>], wanted: &SchemaRef) -> Result<Vec<RecordBatch>> {
        let rows = self.rows() as usize;
        let columns = wanted.fields().iter().map(|field| Scattered::new(field.data_type(), rows));
        let mut columns = columns.collect::<Result<Vec<_>>>()?;
        let mut valid = Vec::from_iter(columns.iter().map(|_| Validity::new(rows)));
        self.scan_positions(wanted, |chunk, positions| {
            for ((column, valid), values) in columns.iter_mut().zip(&mut valid).zip(chunk.columns()) {
                column.scatterer().put(values, positions);
                valid.unset_nulls(values, positions);
            }
        })?;
        let columns = columns.into_iter().zip(valid).map(|(column, valid)| column.finish(None, valid));
        let all = batch_of(wanted, columns.collect::<Result<_>>()?, rows)?;
        let piece = |start: usize| {
            let piece = all.slice(start, PIECE_ROWS.min(rows - start));
            let own = clipped(ranges, &(start as u64..(start + piece.num_rows()) as u64));
            let mut mask = BooleanBufferBuilder::new(piece.num_rows());
            for range in &own {
                mask.resize(range.start as usize - start);
                mask.append_n((range.end - range.start) as usize, true);
            }
            mask.resize(piece.num_rows());
            Ok(filter_record_batch(&piece, &BooleanArray::new(mask.finish(), None))?)
        };
        let mut pieces = try_map(Vec::from_iter((0..rows).step_by(PIECE_ROWS)), piece)?;
        pieces.retain(|piece| piece.num_rows() > 0);
        Ok(pieces)
    }

    /// Reads all the rows and returns those in `ranges`.
    fn read_in_memory(&self, ranges: &[Range<u64>], wanted: &SchemaRef) -> Result<Vec<RecordBatch>> {
        if wanted.fields().iter().all(|field| width_of(field.data_type()).is_some()) {
            return self.scatter(ranges, wanted);
        }
        let mut chunks = Vec::new();
        // Use huge pages, since the positions of all the groups are written concurrently.
        let mut block = Block::zeroed(self.rows() as usize * size_of::<CompactPosition>())?;
        let positions: &mut [CompactPosition] = typed_mut(&mut block).as_chunks_mut().0;
        self.scan_positions(wanted, |chunk, new_positions| {
            for (row, &position) in new_positions.iter().enumerate() {
                if let Some(&later) = new_positions.get(row + LINES_IN_FLIGHT) {
                    prefetch(positions.as_ptr().wrapping_add(later));
                }
                positions[position] = [chunks.len() as u32, row as u32];
            }
            chunks.push(chunk);
        })?;
        let piece_rows = self.rows_in(PIECE_BYTES, wanted)? as usize;
        let pieces =
            ranges.iter().flat_map(|range| positions[range.start as usize..range.end as usize].chunks(piece_rows));
        if ranges.len() == 1 {
            return gather(&chunks, pieces.collect());
        }
        gather(&chunks, pieces.collect::<Vec<_>>().concat().chunks(piece_rows).collect())
    }

    /// The rows in their new order: in memory if they are few, and otherwise in a spill file.
    fn materialized(&self, memory: u64) -> Result<&Arc<dyn Table>> {
        once(&self.materialized, || {
            if let Some(files) = self.memo.cache.as_ref().and_then(|cache| find_spill(cache, self.memo.key)) {
                return Ok(Arc::new(files) as _);
            }
            self.scattered.materialize(&self.with_keys(&self.readable), memory)?;
            if self.bytes(&self.readable, Sizing::FOR_PIECES)? > memory / 4 {
                drop(self.grouper.take_known());
                return Ok(Arc::new(open_spill(self.rewrite(memory.clamp(1 << 20, 1 << 30) / 8)?)?) as _);
            }
            let chunks = self.read_in_memory(std::slice::from_ref(&(0..self.rows())), &self.readable)?;
            Ok(Arc::new(open(chunks.into(), &OpenOptions::default())?.select(None)?) as _)
        })
    }

    /// Writes the `wanted` columns of some chunks sorted by group, and returns the group of each written row.
    fn write_sorted(
        &self,
        chunks: &[RecordBatch],
        wanted: &SchemaRef,
        piece_rows: u64,
        spill: &mut Spill,
    ) -> Result<Vec<u32>> {
        let mut order: Vec<(u32, CompactPosition)> = Vec::new();
        for (groups, chunk) in try_map(chunks, |chunk| self.grouper.groups(chunk))?.into_iter().zip(0..) {
            order.extend(groups.into_iter().zip(0..).map(|(group, row)| (group, [chunk, row])));
        }
        order.par_sort_unstable();
        let (groups, positions): (Vec<u32>, Vec<CompactPosition>) = order.into_iter().unzip();
        let chunks = chunks.iter().map(|chunk| project(chunk, wanted)).collect::<Result<Vec<_>>>()?;
        for piece in gather(&chunks, positions.chunks(piece_rows as usize).collect())? {
            spill.write(&piece)?;
        }
        Ok(groups)
    }

    /// External sort: writes sorted loads of about `load` bytes to one file, then merges each bucket of groups across
    /// them.
    fn rewrite(&self, load: u64) -> Result<Spill> {
        let schema = &self.with_keys(&self.readable);
        let bucket_rows = self.rows_in(load, schema)?;
        let piece_rows = self.rows_in(load.min(PIECE_BYTES / 8), schema)?;
        let bucket_of = |group: u32| (self.offsets[group as usize] / bucket_rows) as usize;
        let mut buckets = vec![Vec::new(); (self.rows() / bucket_rows) as usize + 1];
        let cache = self.memo.cache.clone().unwrap_or_default();
        let mut written = 0;

        let mut loads = Spill::create(&cache, None, schema)?;
        for piece in pieces_where(&self.scattered.sections_by(schema, Sizing::FOR_PIECES)?, load, |_| true) {
            let groups = self.write_sorted(&self.scattered.read(&[piece], schema)?, schema, piece_rows, &mut loads)?;
            for same in groups.chunk_by(|&a, &b| bucket_of(a) == bucket_of(b)) {
                push_range(&mut buckets[bucket_of(same[0])], written..written + same.len() as u64);
                written += same.len() as u64;
            }
        }

        let loads = open_spill(loads)?;
        let mut joined = Spill::create(&cache, Some(self.memo.key), &self.readable)?;
        for ranges in buckets.iter().filter(|ranges| !ranges.is_empty()) {
            self.write_sorted(&loads.read(ranges, loads.schema())?, &self.readable, piece_rows, &mut joined)?;
        }
        Ok(joined)
    }
}

impl Table for GatheredTable {
    fn schema(&self) -> &SchemaRef {
        self.scattered.schema()
    }

    fn sections_by(&self, wanted: &SchemaRef, sizing: Sizing) -> Result<Vec<Section>> {
        Ok(vec![Section { rows: self.rows(), bytes: self.bytes(wanted, sizing)? }])
    }

    fn read(&self, ranges: &[Range<u64>], wanted: &SchemaRef) -> Result<Vec<RecordBatch>> {
        if self.is_scattered() && is_most(ranges, self.rows()) {
            return self.read_in_memory(ranges, wanted);
        }
        let materialized = self.materialized(DEFAULT_MEMORY)?;
        let chunks = materialized.read(ranges, &prune(materialized.schema(), &leaf_paths(wanted.fields())))?;
        chunks.iter().map(|chunk| project(chunk, wanted)).collect()
    }

    fn materialize(&self, _wanted: &SchemaRef, memory: u64) -> Result<()> {
        self.materialized(memory).map(drop)
    }

    fn is_scattered(&self) -> bool {
        self.materialized.get().is_none()
    }

    /// The table that owns this one locates the source rows.
    fn source_of(&self, _row: u64, _step: Option<u64>) -> RowSource<'_> {
        RowSource::default()
    }
}
