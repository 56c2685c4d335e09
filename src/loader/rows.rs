//! Rows of a dataset by position, with no loader.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use crate::collate::{Batch, Chunks, collate};
use crate::dataset::{Dataset, locate};
use crate::error::Result;
use crate::layout::{BatchPicks, Layout, Options};
use crate::memory::Threads;
use crate::source::{Sizing, Table, total_bytes};
use crate::tensor::Index;

/// The most decoded data that a reader holds.
const MAX_HELD_BYTES: u64 = 64 << 20;
/// About what is decoded for a few rows: one page.
const READ_BYTES: u64 = 1 << 20;
/// The most that it holds a second time, as one batch.
const MAX_COLLATED_BYTES: u64 = 16 << 20;

impl Dataset {
    /// The rows that an integer, a slice, an index array or a mask chooses, as a padded batch. Only they are read.
    ///
    /// The rows of a mix are those of its parts, end to end.
    ///
    /// ```
    /// let data = sheaf::Dataset::open("data/reviews.parquet")?;
    /// assert_eq!(data.getitem(&(2..5).into())?.num_rows(), 3);
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn getitem(&self, index: &Index) -> Result<Batch> {
        RowReader { held: OnceLock::from(None), ..RowReader::new(self)? }.get(index)
    }
}

/// [`Dataset::getitem`] for many calls. It holds a small dataset's rows, once it has decoded about as much as that takes.
#[doc(hidden)]
pub struct RowReader {
    data: Dataset,
    layout: Arc<Layout>,
    /// The ranges of rows that have been read.
    reads: AtomicU64,
    /// None if the rows are never to be held.
    held: OnceLock<Option<Held>>,
}

struct Held {
    chunks: Chunks,
    bytes: u64,
    /// Every row, if none is padded.
    collated: OnceLock<Option<Batch>>,
}

impl RowReader {
    /// An error if no batch can hold the dataset's columns. Nothing is read.
    pub fn new(data: &Dataset) -> Result<Self> {
        let layout = Arc::new(Layout::new(&data.schema(), &Options::default())?);
        crate::source::check(layout.wanted.fields(), "")?;
        Ok(Self { data: data.clone(), layout, reads: AtomicU64::new(0), held: OnceLock::new() })
    }

    /// The dataset that it reads.
    pub fn dataset(&self) -> &Dataset {
        &self.data
    }

    /// Whether it holds all the rows, and so only copies them.
    pub fn is_held(&self) -> bool {
        self.held().is_some()
    }

    fn held(&self) -> Option<&Held> {
        self.held.get()?.as_ref()
    }

    /// The rows that `index` chooses.
    pub fn get(&self, index: &Index) -> Result<Batch> {
        if let Some(held) = self.held() {
            return self.gather(held, index.rows(held.chunks.len())?);
        }
        Threads::shared().run(|| {
            let rows = index.rows(self.data.row_count()?)?;
            self.layout.check_rows(rows.len() as u64)?;
            let mut read = rows.clone();
            read.sort_unstable();
            read.dedup();
            let ranges: Vec<Range<u64>> =
                read.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[run.len() - 1] + 1).collect();
            let table = self.data.own_table()?;
            if let Some(held) = self.hold_if_due(&*table, ranges.len() as u64) {
                return self.gather(held, rows);
            }
            let picks = BatchPicks::of_rows(rows.iter().map(|row| read.partition_point(|other| other < row) as u64));
            let position = |row: u64| read[row as usize];
            Chunks::in_parallel(&self.layout, &table.read(&ranges, &self.layout.wanted)?)
                .and_then(|chunks| collate(&self.layout, &chunks, &picks, &position, &|_, _| None))
                .map_err(|error| locate(&*table, error, position))
        })
    }

    /// A batch that has the row at `position` just as [`Self::get`] would give it, and its place there.
    pub fn find_collated(&self, position: i64) -> Option<(&Batch, usize)> {
        let held = self.held().filter(|held| held.bytes <= MAX_COLLATED_BYTES && self.layout.has_unpadded_rows())?;
        let all = held.collated.get_or_init(|| self.gather(held, (0..held.chunks.len()).collect()).ok()).as_ref()?;
        let row = if position < 0 { position + all.num_rows() as i64 } else { position };
        Some((all, usize::try_from(row).ok().filter(|&row| row < all.num_rows())?))
    }

    fn gather(&self, held: &Held, rows: Vec<u64>) -> Result<Batch> {
        self.layout.check_rows(rows.len() as u64)?;
        collate(&self.layout, &held.chunks, &BatchPicks::of_rows(rows), &|row| row, &|_, _| None)
            .or_else(|error| Threads::shared().run(|| Err(locate(&*self.data.own_table()?, error, |row| row))))
    }

    /// `ranges` are about to be read.
    fn hold_if_due(&self, table: &dyn Table, ranges: u64) -> Option<&Held> {
        let reads = self.reads.fetch_add(ranges, Relaxed) + ranges;
        if reads < 2 || self.held.get().is_some() {
            return self.held();
        }
        let stated = total_bytes(&table.sections(&self.layout.wanted));
        if stated > MAX_HELD_BYTES || !self.data.is_cheap_to_read() {
            let _ = self.held.set(None);
        } else if reads.saturating_mul(READ_BYTES) >= stated {
            // A fault in another row is no error for these.
            let _ = self.held.set(self.read_all(table).ok().flatten());
        }
        self.held()
    }

    fn read_all(&self, table: &dyn Table) -> Result<Option<Held>> {
        let sections = table.sections_by(&self.layout.wanted, Sizing::Measured { memory: MAX_HELD_BYTES })?;
        let bytes = total_bytes(&sections);
        if bytes > MAX_HELD_BYTES {
            return Ok(None);
        }
        let all = 0..sections.iter().map(|section| section.rows).sum();
        let chunks = Chunks::in_parallel(&self.layout, &table.read(&[all], &self.layout.wanted)?)?;
        Ok(Some(Held { chunks, bytes, collated: OnceLock::new() }))
    }
}

impl std::fmt::Debug for RowReader {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RowReader").field("data", &self.data).finish_non_exhaustive()
    }
}
