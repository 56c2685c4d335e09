//! Random access to a dataset's rows, without a loader.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use crate::collate::{Batch, Chunks, DatasetLookup, collate};
use crate::dataset::{Dataset, locate, ranges_of};
use crate::error::Result;
use crate::layout::{BatchPicks, Layout, Options};
use crate::memory::Threads;
use crate::source::{Sizing, Table, total_bytes};
use crate::tensor::Index;

/// The most decoded data that a reader caches.
const MAX_CACHED_BYTES: u64 = 64 << 20;
/// About how much is decoded to read a few rows: one page.
const READ_BYTES: u64 = 1 << 20;
/// The most data that a reader caches a second time, as one collated batch.
const MAX_COLLATED_BYTES: u64 = 16 << 20;

impl Dataset {
    /// The rows selected by an integer, a slice, an index array or a mask, as a padded batch. No other rows are read.
    ///
    /// The rows of a mix are those of its parts, concatenated.
    ///
    /// ```
    /// let data = sheaf::Dataset::open("data/reviews.parquet")?;
    /// assert_eq!(data.getitem(&(2..5).into())?.num_rows(), 3);
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn getitem(&self, index: &Index) -> Result<Batch> {
        RowReader { cached_rows: OnceLock::from(None), ..RowReader::new(self)? }.get(index)
    }
}

/// [`Dataset::getitem`] for many calls. It caches a small dataset once its reads have cost as much as a full read.
#[doc(hidden)]
pub struct RowReader {
    data: Dataset,
    layout: Arc<Layout>,
    /// The number of row ranges read so far.
    reads: AtomicU64,
    /// None if the rows are never to be cached.
    cached_rows: OnceLock<Option<CachedRows>>,
}

struct CachedRows {
    chunks: Chunks,
    bytes: u64,
    /// Every row as one batch, if no row needs padding.
    collated: OnceLock<Option<Batch>>,
}

impl RowReader {
    /// Fails if the dataset's columns cannot be batched. Nothing is read.
    pub fn new(data: &Dataset) -> Result<Self> {
        let layout = Arc::new(Layout::new(&data.schema(), &Options::default())?);
        crate::source::check(layout.wanted.fields(), "")?;
        Ok(Self { data: data.clone(), layout, reads: AtomicU64::new(0), cached_rows: OnceLock::new() })
    }

    /// The dataset that is read.
    pub fn dataset(&self) -> &Dataset {
        &self.data
    }

    /// Whether all the rows are cached, so that a read is only a copy.
    pub fn is_cached(&self) -> bool {
        self.cached_rows().is_some()
    }

    fn cached_rows(&self) -> Option<&CachedRows> {
        self.cached_rows.get()?.as_ref()
    }

    /// The rows that `index` selects.
    pub fn get(&self, index: &Index) -> Result<Batch> {
        if let Some(cached_rows) = self.cached_rows() {
            return self.gather(cached_rows, index.rows(cached_rows.chunks.len())?);
        }
        Threads::shared().run(|| {
            let rows = index.rows(self.data.row_count()?)?;
            self.layout.check_rows(rows.len() as u64)?;
            let mut read = rows.clone();
            read.sort_unstable();
            read.dedup();
            let ranges = ranges_of(read.iter().copied());
            let table = self.data.own_table()?;
            if let Some(cached_rows) = self.cache_if_worthwhile(&*table, ranges.len() as u64) {
                return self.gather(cached_rows, rows);
            }
            let picks = BatchPicks::of_rows(rows.iter().map(|row| read.partition_point(|other| other < row) as u64));
            let position = |row: u64| read[row as usize];
            Chunks::in_parallel(&self.layout, &table.read(&ranges, &self.layout.wanted)?)
                .and_then(|chunks| self.collate(&chunks, &picks))
                .map_err(|error| locate(&*table, error, position))
        })
    }

    /// A batch that contains the row at `position` exactly as [`Self::get`] would return it, and the row's index there.
    pub fn find_collated(&self, position: i64) -> Option<(&Batch, usize)> {
        let cached_rows = self
            .cached_rows()
            .filter(|cached_rows| cached_rows.bytes <= MAX_COLLATED_BYTES && self.layout.has_unpadded_rows())?;
        let all = cached_rows
            .collated
            .get_or_init(|| self.gather(cached_rows, (0..cached_rows.chunks.len()).collect()).ok())
            .as_ref()?;
        let row = if position < 0 { position + all.num_rows() as i64 } else { position };
        Some((all, usize::try_from(row).ok().filter(|&row| row < all.num_rows())?))
    }

    fn gather(&self, cached_rows: &CachedRows, rows: Vec<u64>) -> Result<Batch> {
        self.layout.check_rows(rows.len() as u64)?;
        self.collate(&cached_rows.chunks, &BatchPicks::of_rows(rows))
            .or_else(|error| Threads::shared().run(|| Err(locate(&*self.data.own_table()?, error, |row| row))))
    }

    fn collate(&self, chunks: &Chunks, picks: &BatchPicks) -> Result<Batch> {
        let is_categorical = |path: &[String]| self.data.has_vocabulary_at(path);
        collate(&self.layout, chunks, picks, DatasetLookup { is_categorical: &is_categorical, ..Default::default() })
    }

    /// `ranges` is the number of row ranges about to be read.
    fn cache_if_worthwhile(&self, table: &dyn Table, ranges: u64) -> Option<&CachedRows> {
        let reads = self.reads.fetch_add(ranges, Relaxed) + ranges;
        if reads < 2 || self.cached_rows.get().is_some() {
            return self.cached_rows();
        }
        let stated = total_bytes(&table.sections(&self.layout.wanted));
        if stated > MAX_CACHED_BYTES || !self.data.is_cheap_to_read() {
            let _ = self.cached_rows.set(None);
        } else if reads.saturating_mul(READ_BYTES) >= stated {
            // A bad value in another row must not fail this read.
            let _ = self.cached_rows.set(self.read_all(table).ok().flatten());
        }
        self.cached_rows()
    }

    fn read_all(&self, table: &dyn Table) -> Result<Option<CachedRows>> {
        let sections = table.sections_by(&self.layout.wanted, Sizing::Measured { memory: MAX_CACHED_BYTES })?;
        let bytes = total_bytes(&sections);
        if bytes > MAX_CACHED_BYTES {
            return Ok(None);
        }
        let all = 0..sections.iter().map(|section| section.rows).sum();
        let chunks = Chunks::in_parallel(&self.layout, &table.read(&[all], &self.layout.wanted)?)?;
        Ok(Some(CachedRows { chunks, bytes, collated: OnceLock::new() }))
    }
}

impl std::fmt::Debug for RowReader {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RowReader").field("data", &self.data).finish_non_exhaustive()
    }
}
