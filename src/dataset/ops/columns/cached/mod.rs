//! Caches the output of an expensive step, piece by piece: in memory if it all fits, and in the cache folder if there
//! is one.

#[cfg(any(feature = "cli", feature = "text"))]
mod progress;
mod row_warnings;
mod store;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::BooleanBufferBuilder;
use arrow::compute::{concat_batches, filter_record_batch};
use arrow_array::{Array, BooleanArray, RecordBatch};
use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef};

use super::bound::BoundStep;
use crate::column::prune;
use crate::dataset::Dataset;
use crate::dataset::nested::{batch_of, lift};
use crate::dataset::scan::{clipped, locate, nth_row, pieces_where, push_range, total_rows};
use crate::error::Result;
use crate::memory::{Budget, detached, in_order, try_map};
use crate::source::{RowSource, Section, Sizing, Table, total_bytes};
#[cfg(any(feature = "cli", feature = "text"))]
use progress::StepProgress;
pub(super) use row_warnings::RowWarning;
use row_warnings::RowWarnings;
use store::PieceStore;

/// About how much input a piece has, unless that would give more than [`MAX_PIECES`]. One thread computes a piece.
const PIECE_BYTES: u64 = 512 << 10;
/// If a step's output is more than this many times its input, its pieces have about [`MADE_BYTES`] of output instead.
const MAX_GROWTH: u64 = 4;
const MADE_BYTES: u64 = 256 << 10;
const MAX_PIECES: u64 = 1 << 16;
/// About this much input is read at once.
const READ_BYTES: u64 = 8 << 20;

pub(super) struct CachedTable {
    bound: Arc<BoundStep>,
    input: Arc<dyn Table>,
    /// The step's uncached table, which serves everything but the columns that the step computes.
    plain: Arc<dyn Table>,
    /// The schema of a cached piece: the step's columns, and then a flag for each row warning.
    stored: SchemaRef,
    pieces: Vec<Range<u64>>,
    pieces_per_read: usize,
    store: PieceStore,
    row_warnings: RowWarnings,
    #[cfg(any(feature = "cli", feature = "text"))]
    progress: StepProgress,
}

/// The rows that one read needs from one piece.
struct PieceRequest {
    piece: usize,
    rows: Vec<Range<u64>>,
}

/// Rows that have been read, and that the step has yet to run on.
struct PieceJob<'a> {
    request: &'a PieceRequest,
    /// Whether the rows are the whole piece, which is then cached, or only those of the request.
    is_whole: bool,
    rows: Vec<Range<u64>>,
    chunks: Vec<RecordBatch>,
}

impl CachedTable {
    pub fn over(own: &Dataset, bound: Arc<BoundStep>, plain: Arc<dyn Table>) -> Result<Arc<dyn Table>> {
        let input = own.input().table()?;
        let made = plain.sections_by(&bound.made, Sizing::FOR_PIECES)?;
        let read = input.sections_by(&bound.read, Sizing::FOR_PIECES)?;
        let grows = total_bytes(&made) / MAX_GROWTH > total_bytes(&read);
        let (sections, bytes) = if grows { (&made, MADE_BYTES) } else { (&read, PIECE_BYTES) };
        let pieces = pieces_where(sections, bytes.max(total_bytes(sections) / MAX_PIECES), |_| true);
        let piece_reads = match grows {
            true => (total_bytes(&read) / pieces.len().max(1) as u64).clamp(1, PIECE_BYTES),
            false => PIECE_BYTES,
        };
        let flags = (0..bound.row_warnings.len())
            .map(|at| Arc::new(Field::new(format!("remark {at}"), DataType::Boolean, false)));
        let fields: Vec<FieldRef> = bound.made.fields().iter().cloned().chain(flags).collect();
        let rows = pieces.last().map_or(0, |piece| piece.end);
        Ok(Arc::new(Self {
            pieces_per_read: (READ_BYTES / piece_reads) as usize,
            store: PieceStore::new(own, &pieces, total_bytes(&made)),
            row_warnings: RowWarnings::new(&bound.row_warnings, rows, own.warnings().clone()),
            #[cfg(any(feature = "cli", feature = "text"))]
            progress: StepProgress::new(&bound.step.describe(), rows),
            stored: Arc::new(Schema::new(fields)),
            bound,
            input,
            plain,
            pieces,
        }))
    }

    /// The stored columns of `ranges`, as a chunk for each piece.
    fn read_made(&self, ranges: &[Range<u64>]) -> Result<Vec<RecordBatch>> {
        self.bound.step.prepare(&Vec::from_iter(0..self.bound.made.fields().len()))?;
        let first = self.pieces.partition_point(|piece| ranges.first().is_none_or(|range| piece.end <= range.start));
        let end = self.pieces.partition_point(|piece| ranges.last().is_some_and(|range| piece.start < range.end));
        let requests = (first..end).map(|piece| PieceRequest { piece, rows: clipped(ranges, &self.pieces[piece]) });
        let requests: Vec<PieceRequest> = requests.filter(|request| !request.rows.is_empty()).collect();
        let serve = |requests: &[PieceRequest]| match self.serve(requests, true) {
            // The error may be in a row that was not requested.
            Err(_) if requests.iter().any(|request| !self.is_whole(request)) => self.serve(requests, false),
            served => served,
        };
        // A piece takes several times its size while it is computed, so the memory budget limits concurrency too.
        let reads = Vec::from_iter(requests.chunks(self.pieces_per_read));
        let fitting = Budget::current().reading() / READ_BYTES;
        let mut chunks = Vec::new();
        in_order(
            &reads,
            fitting.max(1) as usize,
            |requests| serve(requests),
            |more| {
                chunks.extend(more);
                Ok(())
            },
        )?;
        Ok(chunks)
    }

    fn is_whole(&self, request: &PieceRequest) -> bool {
        request.rows[0] == self.pieces[request.piece]
    }

    /// With `may_widen`, a piece that is partly requested may be computed whole, so that it can be cached.
    fn serve(&self, requests: &[PieceRequest], may_widen: bool) -> Result<Vec<RecordBatch>> {
        let mut served = try_map(requests, |request| self.read_cached(request))?;
        let missing = requests.iter().zip(&served).filter(|(_, found)| found.is_none()).map(|(request, _)| request);
        let jobs = self.read_jobs(missing, may_widen)?;
        // Pieces that another process is computing are left until last.
        let made = try_map(&jobs[..], |job| self.run(job, false))?;
        let made = try_map(jobs.iter().zip(made).collect::<Vec<_>>(), |(job, made)| match made {
            Some(made) => Ok(Some(made)),
            None => self.run(job, true),
        })?;
        for (slot, made) in served.iter_mut().filter(|found| found.is_none()).zip(made) {
            *slot = made;
        }
        Ok(served.into_iter().flatten().collect())
    }

    fn read_cached(&self, request: &PieceRequest) -> Result<Option<RecordBatch>> {
        let whole = self.store.get(request.piece, &self.stored);
        whole.map(|whole| self.requested_rows(request, &whole)).transpose()
    }

    fn read_jobs<'a>(
        &self,
        requests: impl Iterator<Item = &'a PieceRequest>,
        may_widen: bool,
    ) -> Result<Vec<PieceJob<'a>>> {
        let mut jobs = Vec::new();
        let mut ranges = Vec::new();
        for request in requests {
            let is_worth_caching = self.store.is_worth_caching(request.piece, total_rows(&request.rows));
            let is_whole = is_worth_caching && (may_widen || self.is_whole(request));
            let rows = if is_whole { vec![self.pieces[request.piece].clone()] } else { request.rows.clone() };
            for range in &rows {
                push_range(&mut ranges, range.clone());
            }
            jobs.push(PieceJob { request, is_whole, rows, chunks: Vec::new() });
        }
        if !jobs.is_empty() {
            let mut chunks = ChunkCursor::new(self.input.read(&ranges, &self.bound.read)?);
            for job in &mut jobs {
                job.chunks = chunks.take(total_rows(&job.rows) as usize);
            }
        }
        Ok(jobs)
    }

    /// Returns None if another process is computing the piece, unless `waits` is set.
    fn run(&self, job: &PieceJob, waits: bool) -> Result<Option<RecordBatch>> {
        if !job.is_whole {
            return self.make(job).map(Some);
        }
        let Some(_claim) = self.store.claim(job.request.piece, waits) else { return Ok(None) };
        if let Some(made_meanwhile) = self.read_cached(job.request)? {
            return Ok(Some(made_meanwhile));
        }
        let whole = self.make(job)?;
        self.store.put(job.request.piece, &whole)?;
        #[cfg(any(feature = "cli", feature = "text"))]
        self.progress.show();
        self.requested_rows(job.request, &whole).map(Some)
    }

    fn make(&self, job: &PieceJob) -> Result<RecordBatch> {
        let mut made = Vec::new();
        let mut done = 0;
        for chunk in &job.chunks {
            let apply = || self.bound.checked(self.bound.step.apply(chunk)?, self.stored.fields(), chunk.num_rows());
            let mut arrays =
                apply().map_err(|error| locate(&*self.input, error, |row| nth_row(&job.rows, done + row)))?;
            // An array that grew as it was built may have twice the capacity that it needs.
            arrays.iter_mut().for_each(Array::shrink_to_fit);
            made.push(batch_of(&self.stored, arrays, chunk.num_rows())?);
            done += chunk.num_rows() as u64;
        }
        Ok(concat_batches(&self.stored, &made)?)
    }

    /// Extracts the request's rows from their whole piece.
    fn requested_rows(&self, request: &PieceRequest, whole: &RecordBatch) -> Result<RecordBatch> {
        #[cfg(any(feature = "cli", feature = "text"))]
        if self.store.is_first_use(request.piece) {
            self.progress.advance(whole.num_rows() as u64);
        }
        let start = self.pieces[request.piece].start;
        if let [rows] = &request.rows[..] {
            let own = whole.slice((rows.start - start) as usize, (rows.end - rows.start) as usize);
            // A zero-copy view would keep alive a whole piece that is not otherwise cached.
            return if self.is_whole(request) || self.store.caches_in_memory() { Ok(own) } else { detached(&own) };
        }
        let mut mask = BooleanBufferBuilder::new(whole.num_rows());
        for rows in &request.rows {
            mask.resize((rows.start - start) as usize);
            mask.append_n((rows.end - rows.start) as usize, true);
        }
        mask.resize(whole.num_rows());
        Ok(filter_record_batch(whole, &BooleanArray::new(mask.finish(), None))?)
    }
}

impl Table for CachedTable {
    fn schema(&self) -> &SchemaRef {
        self.plain.schema()
    }

    fn sections_by(&self, wanted: &SchemaRef, sizing: Sizing) -> Result<Vec<Section>> {
        self.plain.sections_by(wanted, sizing)
    }

    fn read(&self, ranges: &[Range<u64>], wanted: &SchemaRef) -> Result<Vec<RecordBatch>> {
        if self.bound.wanted_of(wanted).is_empty() {
            return self.plain.read(ranges, wanted);
        }
        let made = self.read_made(ranges)?;
        self.row_warnings.report(&made, |row| self.input.source_of(nth_row(ranges, row), None));
        let passed = prune(self.input.schema(), &self.bound.passed(wanted));
        let others = match passed.fields().is_empty() {
            true => vec![batch_of(&passed, Vec::new(), total_rows(ranges) as usize)?],
            false => self.input.read(ranges, &passed)?,
        };
        let mut others = ChunkCursor::new(others);
        let mut joined = Vec::new();
        for chunk in made {
            let mut done = 0;
            for other in others.take(chunk.num_rows()) {
                let own = chunk.slice(done, other.num_rows());
                let column = |field: &FieldRef| match self.bound.made.fields().find(field.name()) {
                    Some((at, _)) => lift(own.column(at), &[], field.data_type()),
                    None => Ok(other.column_by_name(field.name()).expect("the column passes through").clone()),
                };
                joined.push(batch_of(
                    wanted,
                    wanted.fields().iter().map(column).collect::<Result<_>>()?,
                    own.num_rows(),
                )?);
                done += own.num_rows();
            }
        }
        Ok(joined)
    }

    fn read_slices(&self, row: u64, steps: &[Range<u64>], wanted: &SchemaRef) -> Result<Vec<RecordBatch>> {
        self.plain.read_slices(row, steps, wanted)
    }

    fn materialize(&self, wanted: &SchemaRef, memory: u64) -> Result<()> {
        self.store.limit_to(memory);
        self.plain.materialize(wanted, memory)
    }

    fn is_scattered(&self) -> bool {
        self.plain.is_scattered()
    }

    fn source_of(&self, row: u64, step: Option<u64>) -> RowSource<'_> {
        self.plain.source_of(row, step)
    }
}

/// Takes consecutive rows from some chunks, without copying them.
struct ChunkCursor {
    /// The next chunk is the last element.
    reversed: Vec<RecordBatch>,
}

impl ChunkCursor {
    fn new(chunks: Vec<RecordBatch>) -> Self {
        Self { reversed: chunks.into_iter().filter(|chunk| chunk.num_rows() > 0).rev().collect() }
    }

    fn take(&mut self, mut rows: usize) -> Vec<RecordBatch> {
        let mut taken = Vec::new();
        while rows > 0 {
            let chunk = self.reversed.pop().expect("a table returns the requested rows");
            let count = rows.min(chunk.num_rows());
            if count < chunk.num_rows() {
                self.reversed.push(chunk.slice(count, chunk.num_rows() - count));
            }
            taken.push(chunk.slice(0, count));
            rows -= count;
        }
        taken
    }
}
