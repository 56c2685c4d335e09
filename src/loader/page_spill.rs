//! Prevents a shuffled stream from decoding large pages many times.
//!
//! Writers put up to 1,024 values in a Parquet page however large they are, and compress a batch of an Arrow file
//! as a whole. Such a page is far larger than a pool's piece. The first piece that needs the page reads all of it, and
//! spills it to a temporary file that allows random access. This changes neither the order nor the values.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

use crate::dataset::{Dataset, clipped};
use crate::error::{Result, error};
use crate::layout::Layout;
use crate::memory::{PerProcess, lock, trim_heap};
use crate::ranges::merge_near;
use crate::source::{Cache, Section, Table, total_bytes};
use crate::spec::SpecType;
use crate::system::FileExt;

const ROWS_PER_PAGE: u64 = 1024;
/// A page is read in pieces of about this size, or of a pool's size if that is larger.
const PAGE_PIECE_BYTES: u64 = 64 << 20;
const BATCH_PIECE_BYTES: u64 = 16 << 20;
/// Pages of the usual size, or as small as a few pieces of a pool, are read again instead of spilled.
const SMALL_PAGE_BYTES: u64 = 3 << 19;
/// The pieces of a smaller pool are too small to request from a server one by one.
const SMALL_POOL_BYTES: u64 = 64 << 20;
/// Without a cache folder, all ranks together spill at most this much to the temporary folder.
const MAX_TEMPORARY_BYTES: u64 = 32 << 30;
/// A piece is read as about 16 runs, so that little is read beyond its ends.
const RUNS_PER_POOL: u64 = 1024;
/// Each run has a header of a few hundred bytes.
const MIN_RUN_BYTES: u64 = 32 << 10;

pub(super) struct PageSpill {
    cache: Cache,
    pool_bytes: u64,
    /// The maximum rows of a page, and about the most bytes of a page that are read at once.
    page_rows: u64,
    piece_bytes: u64,
    contents: PerProcess<Contents>,
    /// Set once a write has failed. Pages that are not spilled by then are read again each time.
    is_full: AtomicBool,
}

struct Contents {
    /// An unnamed file, which is deleted when the process exits.
    file: File,
    end: AtomicU64,
    /// The runs of each spilled page, keyed by the page's first row.
    pages: Mutex<HashMap<u64, Arc<[Run]>>>,
}

/// Consecutive rows, and the byte range of the Arrow stream message that stores them.
struct Run {
    rows: Range<u64>,
    file_range: Range<u64>,
}

/// Rows that are probably stored together, and which of them were requested.
struct Page {
    rows: Range<u64>,
    row_bytes: u64,
    wanted: Vec<Range<u64>>,
}

impl PageSpill {
    /// A spill for streamed data with these `sections`. None if its pages are small, or it is too large for the folder.
    pub fn if_it_helps(
        data: &Dataset,
        layout: &Layout,
        sections: &[Section],
        pool_bytes: u64,
        (is_shuffled, world_size): (bool, u64),
    ) -> Option<Self> {
        let has_cells = layout.readings.iter().any(|reading| !matches!(reading.leaf.content, SpecType::Tensor(_)));
        // Spilling also avoids small requests, but with several ranks each would download all the data.
        let is_remote = data.data_location().folder.as_deref().is_some_and(|folder| folder.contains("://"));
        let has_pages = !data.reads_single_rows() || (is_remote && world_size == 1 && pool_bytes < SMALL_POOL_BYTES);
        let (page_rows, piece_bytes) = match data.is_read_in_bulk() {
            true => (u64::MAX, BATCH_PIECE_BYTES),
            false if has_cells && data.data_location().folder.is_some() && has_pages => {
                (ROWS_PER_PAGE, PAGE_PIECE_BYTES)
            }
            false => return None,
        };
        // Unshuffled pools share only the pages at their ends.
        let small = if is_shuffled { SMALL_PAGE_BYTES.max(pool_bytes / 16) } else { pool_bytes };
        let has_large_pages = |section: &&Section| section.bytes / section.rows * section.rows.min(page_rows) > small;
        let in_large_pages: Vec<Section> = sections.iter().filter(has_large_pages).copied().collect();
        let bytes = total_bytes(sections);
        let cache = data.cache();
        let has_room = cache.folder().is_some() || bytes.saturating_mul(world_size) <= MAX_TEMPORARY_BYTES;
        (has_room && total_bytes(&in_large_pages) > bytes / 2).then(|| Self {
            cache,
            pool_bytes,
            page_rows,
            piece_bytes: piece_bytes.max(pool_bytes),
            contents: PerProcess::new(),
            is_full: AtomicBool::new(false),
        })
    }

    /// As [`Table::read`]. Besides the result, only one page is in memory at a time.
    pub fn read(
        &self,
        table: &dyn Table,
        sections: &[Section],
        ranges: &[Range<u64>],
        schema: &SchemaRef,
    ) -> Result<Vec<RecordBatch>> {
        let Ok(contents) = self.contents() else { return table.read(ranges, schema) };
        let mut chunks = Vec::new();
        let mut direct = Vec::<Range<u64>>::new();
        for page in self.pages(sections, ranges) {
            let wanted: u64 = page.wanted.iter().map(|rows| rows.end - rows.start).sum();
            let spilled = lock(&contents.pages).get(&page.rows.start).cloned();
            let is_most = 4 * wanted >= 3 * (page.rows.end - page.rows.start);
            if spilled.is_none() && (is_most || self.is_full.load(Relaxed)) {
                direct.extend(page.wanted);
                continue;
            }
            chunks.extend(read_joined(table, std::mem::take(&mut direct), schema)?);
            match spilled {
                Some(runs) => chunks.extend(self.read_back(contents, &runs, &page.wanted, schema)?),
                None => {
                    chunks.extend(self.spill(contents, table, &page, schema)?);
                    // Otherwise the small copies that remain would keep the freed pages between them resident.
                    trim_heap();
                }
            }
        }
        chunks.extend(read_joined(table, direct, schema)?);
        Ok(chunks)
    }

    /// The pages that contain any of `ranges`.
    fn pages(&self, sections: &[Section], mut ranges: &[Range<u64>]) -> Vec<Page> {
        let mut pages = Vec::new();
        let mut first = 0;
        for section in sections {
            let row_bytes = (section.bytes / section.rows).max(1);
            let end = first + section.rows;
            let page_rows = section.rows.min(self.page_rows);
            let step = page_rows.div_ceil((row_bytes * page_rows).div_ceil(self.piece_bytes).next_power_of_two());
            for start in (first..end).step_by(step as usize) {
                let rows = start..end.min(start + step);
                ranges = &ranges[ranges.partition_point(|range| range.end <= start)..];
                let wanted = clipped(ranges, &rows);
                if !wanted.is_empty() {
                    pages.push(Page { rows, row_bytes, wanted });
                }
            }
            first = end;
        }
        pages
    }

    /// Reads a page and writes all of it to the file. Returns copies of the requested rows, so that the page can be
    /// freed.
    fn spill(
        &self,
        contents: &Contents,
        table: &dyn Table,
        page: &Page,
        schema: &SchemaRef,
    ) -> Result<Vec<RecordBatch>> {
        let run_rows = ((self.pool_bytes / RUNS_PER_POOL).max(MIN_RUN_BYTES) / page.row_bytes).max(1) as usize;
        let mut runs = Vec::new();
        let mut chunks = Vec::new();
        let mut next = page.rows.start;
        let mut writer = StreamWriter::try_new(Vec::new(), schema)?;
        let header = std::mem::take(writer.get_mut());
        for chunk in table.read(std::slice::from_ref(&page.rows), schema)? {
            for start in (0..chunk.num_rows()).step_by(run_rows) {
                let run = chunk.slice(start, run_rows.min(chunk.num_rows() - start));
                writer.get_mut().clear();
                writer.write(&run)?;
                let message = writer.get_ref();
                let at = contents.end.fetch_add(message.len() as u64, Relaxed);
                if !self.is_full.load(Relaxed) && contents.file.write_all_at(message, at).is_err() {
                    self.is_full.store(true, Relaxed);
                }
                let rows = next..next + run.num_rows() as u64;
                chunks.extend(rows_of(&header, message, &rows, &page.wanted)?);
                next = rows.end;
                runs.push(Run { rows, file_range: at..at + message.len() as u64 });
            }
        }
        if !self.is_full.load(Relaxed) {
            lock(&contents.pages).insert(page.rows.start, runs.into());
        }
        Ok(chunks)
    }

    fn read_back(
        &self,
        contents: &Contents,
        runs: &[Run],
        wanted: &[Range<u64>],
        schema: &SchemaRef,
    ) -> Result<Vec<RecordBatch>> {
        let header = std::mem::take(StreamWriter::try_new(Vec::new(), schema)?.get_mut());
        let mut chunks = Vec::new();
        let mut message = Vec::new();
        for run in runs.iter().filter(|run| !clipped(wanted, &run.rows).is_empty()) {
            message.resize((run.file_range.end - run.file_range.start) as usize, 0);
            contents.file.read_exact_at(&mut message, run.file_range.start).map_err(|cause| {
                error!(Io, "rows that were spilled to this folder cannot be read back: {cause}")
                    .in_file(self.cache.scratch_folder().display())
            })?;
            chunks.extend(rows_of(&header, &message, &run.rows, wanted)?);
        }
        Ok(chunks)
    }

    fn contents(&self) -> Result<&Contents> {
        self.contents.get_or_make(|| {
            let file = self.cache.scratch()?;
            Ok(Contents { file, end: AtomicU64::new(0), pages: Mutex::default() })
        })
    }
}

/// Reads sorted ranges, merging those that are adjacent.
fn read_joined(table: &dyn Table, ranges: Vec<Range<u64>>, schema: &SchemaRef) -> Result<Vec<RecordBatch>> {
    let joined = merge_near(ranges, 0);
    if joined.is_empty() { Ok(Vec::new()) } else { table.read(&joined, schema) }
}

/// The requested rows of a message that contains `rows`, in a stream that starts with `header`.
fn rows_of(header: &[u8], message: &[u8], rows: &Range<u64>, wanted: &[Range<u64>]) -> Result<Vec<RecordBatch>> {
    let wanted = clipped(wanted, rows);
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    let run = StreamReader::try_new(header.chain(message), None)?.next().expect("the message is a batch")?;
    let slice = |own: &Range<u64>| run.slice((own.start - rows.start) as usize, (own.end - own.start) as usize);
    Ok(wanted.iter().map(slice).collect())
}
