//! The rows of interleaved groups, with those of each group brought together and still in their own order.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::compute::interleave_record_batch;
use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use rayon::prelude::*;

use super::Census;
use super::keys::{Keys, Numbering};
use crate::column::{Names, prune};
use crate::dataset::memo::{Memo, once};
use crate::dataset::nested::{conform, leaf_paths};
use crate::dataset::scan::{STEP_BYTES, push_range, share, steps_where};
use crate::error::{Error, Result, bail};
use crate::source::{OpenOptions, Section, Spill, Table, open};

/// Unless a loader says otherwise, rewriting takes about this much memory, and a quarter of it is held unwritten.
pub(in crate::dataset) const DEFAULT_MEMORY: u64 = 256 << 20;

pub(super) struct Gathered {
    scattered: Arc<dyn Table>,
    key_paths: Vec<Names>,
    keys: Keys,
    census: Arc<Census>,
    memo: Memo,
    settled: OnceLock<Arc<dyn Table>>,
}

/// Chunks, and the order that brings each group's rows in them together.
struct Sorted {
    chunks: Vec<RecordBatch>,
    /// A group's number, a chunk, and a row of that chunk.
    order: Vec<(u32, u32, u32)>,
}

impl Sorted {
    fn new(chunks: Vec<RecordBatch>, keys: &Keys, numbering: &mut Numbering) -> Result<Self> {
        let mut order = Vec::with_capacity(chunks.iter().map(RecordBatch::num_rows).sum());
        for (chunk, index) in chunks.iter().zip(0..) {
            let (runs, firsts) = keys.runs(chunk)?;
            for (run, key) in runs.into_iter().zip(&firsts) {
                let group = numbering.number(key)? as u32;
                order.extend(run.map(|row| (group, index, row as u32)));
            }
        }
        order.par_sort_unstable();
        Ok(Self { chunks, order })
    }

    fn pieces(&self, rows: usize) -> impl IndexedParallelIterator<Item = Result<RecordBatch>> {
        let chunks: Vec<_> = self.chunks.iter().collect();
        self.order.par_chunks(rows).map(move |piece| {
            let places: Vec<_> = piece.iter().map(|&(_, chunk, row)| (chunk as usize, row as usize)).collect();
            Ok(interleave_record_batch(&chunks, &places)?)
        })
    }

    fn write(&self, piece_rows: usize, spill: &mut Spill) -> Result<()> {
        self.pieces(piece_rows).collect::<Result<Vec<_>>>()?.iter().try_for_each(|piece| spill.write(piece).map(drop))
    }
}

impl Gathered {
    pub fn new(scattered: Arc<dyn Table>, key_paths: &[Names], census: Arc<Census>, memo: Memo) -> Result<Self> {
        let keys = Keys::new(scattered.schema().fields(), key_paths)?;
        Ok(Self { scattered, key_paths: key_paths.to_vec(), keys, census, memo, settled: OnceLock::new() })
    }

    fn whole(&self, wanted: &SchemaRef) -> Section {
        let bytes = self.scattered.sections(wanted).iter().map(|section| section.bytes).sum();
        Section { rows: self.census.offsets[self.census.len()], bytes }
    }

    /// How many rows have about `bytes`, counting their place in a sort.
    fn rows_in(&self, bytes: u64, wanted: &SchemaRef) -> u64 {
        let whole = self.whole(wanted);
        share(whole.rows, bytes, whole.bytes + 12 * whole.rows).max(1)
    }

    fn read_all(&self, wanted: &SchemaRef) -> Result<Vec<RecordBatch>> {
        let needed = prune(self.schema(), &[leaf_paths(wanted.fields()), self.key_paths.clone()].concat());
        let chunks = self.scattered.read(std::slice::from_ref(&(0..self.whole(wanted).rows)), &needed)?;
        let sorted = Sorted::new(chunks, &self.keys, &mut Numbering::default())?;
        sorted.pieces(self.rows_in(STEP_BYTES, &needed) as usize).map(|piece| conform(&piece?, wanted)).collect()
    }

    /// The rows in their new order, in memory if they are few and else in a file.
    pub fn settled(&self, memory: u64) -> Result<&Arc<dyn Table>> {
        once(&self.settled, || {
            let whole = self.whole(self.schema());
            let kept = self.memo.cache.as_ref().and_then(|cache| Spill::find(cache, self.memo.key));
            Ok(Arc::new(match kept {
                Some(files) => files,
                None if whole.bytes <= memory / 4 => {
                    open(self.read_all(self.schema())?.into(), &OpenOptions::default())?.select(None)?
                }
                None => self.rewrite(memory.clamp(1 << 20, 1 << 30) / 8)?.finish()?,
            }))
        })
    }

    /// Sorts loads of about `load` bytes into one file, and then joins each bucket of groups from all the loads.
    fn rewrite(&self, load: u64) -> Result<Spill> {
        let (schema, offsets) = (self.schema(), &self.census.offsets);
        let (bucket_rows, piece_rows) =
            (self.rows_in(load, schema), self.rows_in(load.min(STEP_BYTES / 8), schema) as usize);
        let bucket_of = |group: u32| (offsets[group as usize] / bucket_rows) as usize;
        let mut buckets = vec![Vec::new(); bucket_of(self.census.len() as u32) + 1];
        let (cache, mut numbering, mut written) =
            (self.memo.cache.clone().unwrap_or_default(), Numbering::default(), 0);

        let mut loads = Spill::create(&cache, None, schema)?;
        for step in steps_where(&self.scattered.sections(schema), load, |_| true) {
            let sorted = Sorted::new(self.scattered.read(&[step], schema)?, &self.keys, &mut numbering)?;
            if sorted.order.last().is_some_and(|&(group, ..)| group as usize >= self.census.len()) {
                bail!(Value, "the data has changed since its groups were found");
            }
            for same in sorted.order.chunk_by(|a, b| bucket_of(a.0) == bucket_of(b.0)) {
                push_range(&mut buckets[bucket_of(same[0].0)], written..written + same.len() as u64);
                written += same.len() as u64;
            }
            sorted.write(piece_rows, &mut loads)?;
        }

        let (loads, mut joined) = (loads.finish()?, Spill::create(&cache, Some(self.memo.key), schema)?);
        for ranges in buckets.iter().filter(|ranges| !ranges.is_empty()) {
            let chunks = loads
                .read(ranges, loads.schema())?
                .iter()
                .map(|chunk| conform(chunk, schema))
                .collect::<Result<_>>()?;
            Sorted::new(chunks, &self.keys, &mut numbering)?.write(piece_rows, &mut joined)?;
        }
        Ok(joined)
    }
}

impl Table for Gathered {
    fn schema(&self) -> &SchemaRef {
        self.scattered.schema()
    }

    fn sections(&self, wanted: &SchemaRef) -> Vec<Section> {
        vec![self.whole(wanted)]
    }

    fn read(&self, ranges: &[Range<u64>], wanted: &SchemaRef) -> Result<Vec<RecordBatch>> {
        let asked: u64 = ranges.iter().map(|range| range.end - range.start).sum();
        if self.settled.get().is_none() && asked == self.census.offsets[self.census.len()] {
            return self.read_all(wanted);
        }
        let settled = self.settled(DEFAULT_MEMORY)?;
        let chunks = settled.read(ranges, &prune(settled.schema(), &leaf_paths(wanted.fields())))?;
        chunks.iter().map(|chunk| conform(chunk, wanted)).collect()
    }

    /// Names the first row of the group that `row` is in.
    fn locate(&self, row: u64, error: Error) -> Error {
        self.scattered.locate(self.census.first_row(self.census.group_of(row)), error)
    }
}
