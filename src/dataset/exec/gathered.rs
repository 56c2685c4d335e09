//! The rows of interleaved groups, with those of each group brought together and still in their own order.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::compute::interleave_record_batch;
use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use rayon::prelude::*;

use crate::column::{Names, prune};
use crate::dataset::memo::{Memo, once};
use crate::dataset::nested::{leaf_paths, project};
use crate::dataset::scan::{DEFAULT_MEMORY, PORTION_BYTES, is_most, portions, portions_where, push_range, scan, share};
use crate::error::{Error, Result, error};
use crate::memory::{Block, LINES_IN_FLIGHT, prefetch, try_map, typed_mut};
use crate::source::{OpenOptions, RowSource, Section, Sizing, Spill, Table, find_spill, open, open_spill, total_bytes};

/// Tells which group each row is in.
pub(in crate::dataset) trait Grouper: Send + Sync {
    /// The columns that it reads.
    fn paths(&self) -> Vec<Names>;

    fn groups(&self, chunk: &RecordBatch) -> Result<Vec<u32>>;
}

pub(in crate::dataset) struct GatheredTable {
    scattered: Arc<dyn Table>,
    /// The columns that can be read. The others only have a size.
    kept: SchemaRef,
    grouper: Arc<dyn Grouper>,
    /// Where each group starts, and then the number of rows.
    offsets: Arc<[u64]>,
    memo: Memo,
    settled: OnceLock<Arc<dyn Table>>,
}

/// A chunk, and a row of that chunk.
type CompactPlace = [u32; 2];

pub(in crate::dataset) fn groups_changed() -> Error {
    error!(Value, "the data has changed since its groups were found")
}

/// The rows of `chunks` at each piece of places.
fn gather(chunks: &[RecordBatch], pieces: Vec<&[CompactPlace]>) -> Result<Vec<RecordBatch>> {
    let chunks: Vec<&RecordBatch> = chunks.iter().collect();
    try_map(pieces, |piece| {
        let places: Vec<_> = piece.iter().map(|&[chunk, row]| (chunk as usize, row as usize)).collect();
        Ok(interleave_record_batch(&chunks, &places)?)
    })
}

impl GatheredTable {
    pub fn new(
        scattered: Arc<dyn Table>,
        kept: SchemaRef,
        grouper: Arc<dyn Grouper>,
        offsets: Arc<[u64]>,
        memo: Memo,
    ) -> Self {
        Self { scattered, kept, grouper, offsets, memo, settled: OnceLock::new() }
    }

    fn rows(&self) -> u64 {
        self.offsets[self.offsets.len() - 1]
    }

    fn bytes(&self, wanted: &SchemaRef, sizing: Sizing) -> Result<u64> {
        Ok(total_bytes(&self.scattered.sections_by(wanted, sizing)?))
    }

    /// How many rows have about `bytes`, counting their place in a sort.
    fn rows_in(&self, bytes: u64, wanted: &SchemaRef) -> Result<u64> {
        Ok(share(self.rows(), bytes, self.bytes(wanted, Sizing::FOR_PORTIONS)? + 12 * self.rows()).max(1))
    }

    fn with_keys(&self, wanted: &SchemaRef) -> SchemaRef {
        prune(self.schema(), &[leaf_paths(wanted.fields()), self.grouper.paths()].concat())
    }

    /// Reads all the rows and gives those in `ranges`. Each group's size is known, so each row's place is too.
    fn read_in_memory(&self, ranges: &[Range<u64>], wanted: &SchemaRef) -> Result<Vec<RecordBatch>> {
        let (needed, mut chunks) = (self.with_keys(wanted), Vec::new());
        // On huge pages, since each group's places are written at once.
        let (mut next, mut block) =
            (self.offsets.to_vec(), Block::zeroed(self.rows() as usize * size_of::<CompactPlace>())?);
        let places: &mut [CompactPlace] = typed_mut(&mut block).as_chunks_mut().0;
        let find = |_, chunk: &RecordBatch| Ok((project(chunk, wanted)?, self.grouper.groups(chunk)?));
        scan(&*self.scattered, &needed, &portions(&*self.scattered, &needed)?, find, |(chunk, groups)| {
            for (row, &group) in groups.iter().enumerate() {
                if let Some(&later) = groups.get(row + LINES_IN_FLIGHT) {
                    prefetch(places.as_ptr().wrapping_add(next[later as usize] as usize));
                }
                let next = &mut next[group as usize];
                *places.get_mut(*next as usize).ok_or_else(groups_changed)? = [chunks.len() as u32, row as u32];
                *next += 1;
            }
            chunks.push(chunk);
            Ok(())
        })?;
        if next[..next.len() - 1] != self.offsets[1..] {
            return Err(groups_changed());
        }
        let piece_rows = self.rows_in(PORTION_BYTES, wanted)? as usize;
        let pieces =
            ranges.iter().flat_map(|range| places[range.start as usize..range.end as usize].chunks(piece_rows));
        if ranges.len() == 1 {
            return gather(&chunks, pieces.collect());
        }
        gather(&chunks, pieces.collect::<Vec<_>>().concat().chunks(piece_rows).collect())
    }

    /// The rows in their new order, in memory if they are few and else in a file.
    fn settled(&self, memory: u64) -> Result<&Arc<dyn Table>> {
        once(&self.settled, || {
            if let Some(files) = self.memo.cache.as_ref().and_then(|cache| find_spill(cache, self.memo.key)) {
                return Ok(Arc::new(files) as _);
            }
            self.scattered.settle(&self.with_keys(&self.kept), memory)?;
            if self.bytes(&self.kept, Sizing::FOR_PORTIONS)? > memory / 4 {
                return Ok(Arc::new(open_spill(self.rewrite(memory.clamp(1 << 20, 1 << 30) / 8)?)?) as _);
            }
            let chunks = self.read_in_memory(std::slice::from_ref(&(0..self.rows())), &self.kept)?;
            Ok(Arc::new(open(chunks.into(), &OpenOptions::default())?.select(None)?) as _)
        })
    }

    /// Writes the `wanted` columns of some chunks by group, and gives the group of each row that is written.
    fn write_sorted(
        &self,
        chunks: &[RecordBatch],
        wanted: &SchemaRef,
        piece_rows: u64,
        spill: &mut Spill,
    ) -> Result<Vec<u32>> {
        let mut order: Vec<(u32, CompactPlace)> = Vec::new();
        for (groups, chunk) in try_map(&chunks[..], |chunk| self.grouper.groups(chunk))?.into_iter().zip(0..) {
            order.extend(groups.into_iter().zip(0..).map(|(group, row)| (group, [chunk, row])));
        }
        order.par_sort_unstable();
        let (groups, places): (Vec<u32>, Vec<CompactPlace>) = order.into_iter().unzip();
        let chunks = chunks.iter().map(|chunk| project(chunk, wanted)).collect::<Result<Vec<_>>>()?;
        for piece in gather(&chunks, places.chunks(piece_rows as usize).collect())? {
            spill.write(&piece)?;
        }
        Ok(groups)
    }

    /// Sorts loads of about `load` bytes into one file, and then joins each bucket of groups from all the loads.
    fn rewrite(&self, load: u64) -> Result<Spill> {
        let schema = &self.with_keys(&self.kept);
        let (bucket_rows, piece_rows) =
            (self.rows_in(load, schema)?, self.rows_in(load.min(PORTION_BYTES / 8), schema)?);
        let bucket_of = |group: u32| (self.offsets[group as usize] / bucket_rows) as usize;
        let mut buckets = vec![Vec::new(); (self.rows() / bucket_rows) as usize + 1];
        let (cache, mut written) = (self.memo.cache.clone().unwrap_or_default(), 0);

        let mut loads = Spill::create(&cache, None, schema)?;
        for portion in portions_where(&self.scattered.sections_by(schema, Sizing::FOR_PORTIONS)?, load, |_| true) {
            let groups =
                self.write_sorted(&self.scattered.read(&[portion], schema)?, schema, piece_rows, &mut loads)?;
            for same in groups.chunk_by(|&a, &b| bucket_of(a) == bucket_of(b)) {
                push_range(&mut buckets[bucket_of(same[0])], written..written + same.len() as u64);
                written += same.len() as u64;
            }
        }

        let (loads, mut joined) = (open_spill(loads)?, Spill::create(&cache, Some(self.memo.key), &self.kept)?);
        for ranges in buckets.iter().filter(|ranges| !ranges.is_empty()) {
            self.write_sorted(&loads.read(ranges, loads.schema())?, &self.kept, piece_rows, &mut joined)?;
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
        let settled = self.settled(DEFAULT_MEMORY)?;
        let chunks = settled.read(ranges, &prune(settled.schema(), &leaf_paths(wanted.fields())))?;
        chunks.iter().map(|chunk| project(chunk, wanted)).collect()
    }

    fn settle(&self, _wanted: &SchemaRef, memory: u64) -> Result<()> {
        self.settled(memory).map(drop)
    }

    fn is_scattered(&self) -> bool {
        self.settled.get().is_none()
    }

    /// Its owner knows where rows come from.
    fn source_of(&self, _row: u64, _step: Option<u64>) -> RowSource<'_> {
        RowSource::default()
    }
}
