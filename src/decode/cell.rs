//! The inputs of a decoder.

use std::any::Any;
use std::borrow::Cow;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use rayon::prelude::*;

use super::Motion;
use crate::error::{Result, bail};
use crate::memory::Threads;
use crate::source::Root;

/// How many remote files are read by range at once.
const RANGE_READERS: usize = 32;

/// The time range of a recording that a cell refers to, in seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Segment {
    /// A null start is read as 0.
    pub start: f64,
    /// None means until the end.
    pub duration: Option<f64>,
}

impl Segment {
    pub(crate) fn checked(self) -> Result<Self> {
        let Self { start, duration } = self;
        if start < 0.0 || start.is_nan() {
            bail!(Damaged, "a segment's start must be 0 seconds or more, and is {start}");
        }
        if let Some(duration) = duration.filter(|duration| *duration <= 0.0 || duration.is_nan()) {
            bail!(Damaged, "a segment's duration must be above 0 seconds, or a null for the rest, and is {duration}");
        }
        Ok(self)
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Content<'a> {
    Null,
    Bytes(&'a [u8]),
    Path(&'a str),
    /// `depth` describes how a depth camera's pixel values map to distances.
    Frame {
        path: &'a str,
        timestamp: f64,
        depth: Option<&'a str>,
    },
}

/// One value of a decoded column: the bytes of a file, or its path.
#[derive(Clone, Copy)]
pub struct Cell<'a> {
    pub(crate) content: Content<'a>,
    pub(crate) root: &'a Root,
    pub(crate) segment: Option<Segment>,
    key: u64,
    download: Option<&'a Result<Bytes>>,
    motion: Option<&'a dyn Motion>,
}

impl<'a> Cell<'a> {
    pub(crate) fn new(content: Content<'a>, root: &'a Root, key: u64) -> Self {
        Self { content, root, segment: None, key, download: None, motion: None }
    }

    pub(crate) fn within(self, segment: Option<Segment>) -> Self {
        Self { segment, ..self }
    }

    pub(crate) fn moved_by(self, motion: Option<&'a dyn Motion>) -> Self {
        Self { motion, ..self }
    }

    /// The geometric transform of the cell that this cell follows, such as a mask's image.
    pub(crate) fn motion(&self) -> Option<&'a dyn Motion> {
        self.motion
    }

    /// The seed for the cell's random draws, derived from the loader's seed, the epoch,
    /// the row's position and the column.
    ///
    /// All cells in one row's list or window share the seed.
    pub fn key(&self) -> u64 {
        self.key
    }

    /// Whether the cell has neither bytes nor a path.
    pub fn is_null(&self) -> bool {
        matches!(self.content, Content::Null)
    }

    /// The cell's path as it is stored. None if the cell contains bytes.
    pub fn path(&self) -> Option<&'a str> {
        match self.content {
            Content::Path(path) | Content::Frame { path, .. } => Some(path),
            Content::Null | Content::Bytes(_) => None,
        }
    }

    /// The time in the file, in seconds, if the cell is a struct of `path` and `timestamp`.
    pub fn timestamp(&self) -> Option<f64> {
        match self.content {
            Content::Frame { timestamp, .. } => Some(timestamp),
            _ => None,
        }
    }

    /// The time range in the file, if the cell is a struct with `start`.
    pub fn segment(&self) -> Option<Segment> {
        self.segment
    }

    /// Whether the cell's file is already downloaded, so that reading all of it is free.
    pub(crate) fn is_downloaded(&self) -> bool {
        self.download.is_some()
    }

    /// The cell's bytes, or the contents of the file that it names. A null is an error.
    pub fn read(&self) -> Result<Cow<'a, [u8]>> {
        match (self.content, self.download) {
            (Content::Null, _) => bail!(Value, "expected bytes or a path to decode, found a null"),
            (Content::Bytes(bytes), _) => Ok(bytes.into()),
            (_, Some(download)) => download.as_deref().map(Cow::from).map_err(Clone::clone),
            (Content::Path(path) | Content::Frame { path, .. }, None) => Ok(Vec::from(self.root.read(path)?).into()),
        }
    }
}

/// The cells of one column of a batch, and the threads that decode them.
pub struct Cells<'a> {
    cells: Vec<Cell<'a>>,
    pub(crate) threads: &'a Threads,
    nanoseconds: AtomicU64,
    cut: Vec<AtomicBool>,
    motions: Vec<OnceLock<Arc<dyn Motion>>>,
    /// The results, if they were decoded together with other views.
    pub(super) ready: OnceLock<Box<dyn Any + Send + Sync>>,
}

impl<'a> Cells<'a> {
    pub(crate) fn new(cells: Vec<Cell<'a>>, threads: &'a Threads) -> Self {
        let cut = cells.iter().map(|_| false.into()).collect();
        let motions = cells.iter().map(|_| OnceLock::new()).collect();
        Self { cells, threads, nanoseconds: AtomicU64::new(0), cut, motions, ready: OnceLock::new() }
    }

    /// The cells, by their index.
    pub fn as_slice(&self) -> &[Cell<'a>] {
        &self.cells
    }

    /// Runs `work` on each cell and its index, on the loader's threads.
    ///
    /// The remote files of the cells that `will_read` accepts are first downloaded together.
    pub fn for_each(&self, will_read: impl Fn(&Cell) -> bool, work: impl Fn(usize, &Cell) + Sync) -> Result<()> {
        let mut downloads = vec![None; self.cells.len()];
        for (root, indices) in self.by_root(|cell| cell.root.is_remote() && will_read(cell)) {
            let paths: Vec<&str> = indices.iter().filter_map(|&index| self.cells[index].path()).collect();
            for (index, download) in indices.into_iter().zip(root.read_all(&paths)) {
                downloads[index] = Some(download);
            }
        }
        self.in_parallel(&|index| work(index, &Cell { download: downloads[index].as_ref(), ..self.cells[index] }))
    }

    /// As [`Self::for_each`], for work that reads byte ranges of files. Remote files use more threads, to hide latency.
    pub(crate) fn for_each_by_range(&self, work: impl Fn(usize, &Cell) + Sync) -> Result<()> {
        static FETCH_THREADS: Threads = Threads::new(Some(RANGE_READERS));
        let is_remote = self.has_remote_files();
        self.on_threads(if is_remote { &FETCH_THREADS } else { self.threads }, &|index| work(index, &self.cells[index]))
    }

    pub(crate) fn has_remote_files(&self) -> bool {
        self.cells.iter().any(|cell| cell.path().is_some() && cell.root.is_remote())
    }

    /// Records that a cell was truncated, for the loader's statistics.
    pub(crate) fn note_cut(&self, index: usize) {
        self.cut[index].store(true, Relaxed);
    }

    pub(crate) fn is_cut(&self, index: usize) -> bool {
        self.cut[index].load(Relaxed)
    }

    /// Records a cell's geometric transform, for the columns that follow it.
    pub(crate) fn note_motion(&self, index: usize, motion: Arc<dyn Motion>) {
        self.motions[index].get_or_init(|| motion);
    }

    pub(crate) fn motion(&self, index: usize) -> Option<&Arc<dyn Motion>> {
        self.motions[index].get()
    }

    /// The indices of the cells that have a path and that `is_wanted` accepts, grouped by root.
    pub(crate) fn by_root(&self, is_wanted: impl Fn(&Cell) -> bool) -> Vec<(&'a Root, Vec<usize>)> {
        let mut groups: Vec<(&Root, Vec<usize>)> = Vec::new();
        for (index, cell) in self.cells.iter().enumerate().filter(|(_, cell)| cell.path().is_some() && is_wanted(cell))
        {
            match groups.iter_mut().find(|(root, _)| std::ptr::eq(*root, cell.root)) {
                Some((_, indices)) => indices.push(index),
                None => groups.push((cell.root, vec![index])),
            }
        }
        groups
    }

    pub(super) fn in_parallel(&self, work: &(dyn Fn(usize) + Sync)) -> Result<()> {
        self.on_threads(self.threads, work)
    }

    fn on_threads(&self, threads: &Threads, work: &(dyn Fn(usize) + Sync)) -> Result<()> {
        let timed = |index| {
            let start = Instant::now();
            work(index);
            self.add_time(start.elapsed());
        };
        threads.run(|| {
            (0..self.cells.len()).into_par_iter().with_max_len(1).for_each(timed);
            Ok(())
        })
    }

    pub(crate) fn add_time(&self, time: Duration) {
        self.nanoseconds.fetch_add(time.as_nanos() as u64, Relaxed);
    }

    /// The decoding time, summed over all threads.
    pub(crate) fn time(&self) -> Duration {
        Duration::from_nanos(self.nanoseconds.load(Relaxed))
    }
}
