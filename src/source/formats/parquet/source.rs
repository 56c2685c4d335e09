//! Positioned reads of one file, local or remote.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use crate::error::{Result, bail};
use crate::memory::zeros;
use crate::ranges::merge_near;
use crate::source::storage::blob::{Access, Blob, Remote};
use crate::system::FileExt;

/// Ranges this close are fetched as one, since the gap costs less than a request.
pub(super) const MAX_GAP: u64 = 16 << 10;
/// Longer ranges are split into concurrent requests.
const MAX_REQUEST: u64 = 8 << 20;
pub(super) const MIN_READ_AHEAD: u64 = 16 << 10;

/// An open file.
pub(super) struct OpenFile<'a> {
    access: Access<'a>,
    size: u64,
}

impl<'a> OpenFile<'a> {
    pub fn open(blob: &'a dyn Blob) -> Result<Self> {
        Ok(Self { access: blob.open()?, size: blob.size() })
    }

    pub fn is_remote(&self) -> bool {
        matches!(self.access, Access::Remote(_))
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// A reader that will be asked for `ranges`. A remote file prefetches them concurrently.
    pub fn reader_of(&self, ranges: impl IntoIterator<Item = Range<u64>>) -> Result<RangeReader<'_>> {
        let mut reader =
            RangeReader { source: self, fetched: Arc::new([]), ahead: (0, Bytes::new()), end: self.size, position: 0 };
        reader.prefetch(ranges)?;
        Ok(reader)
    }

    /// The bytes in `range`.
    pub fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        self.reader_of([range.clone()])?.read(range)
    }

    fn fetch(&self, remote: &dyn Remote, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        ranges.iter().try_for_each(|range| self.check(range))?;
        let fetched = if ranges.is_empty() { Vec::new() } else { remote.fetch(ranges)? };
        if !fetched.iter().map(|bytes| bytes.len() as u64).eq(ranges.iter().map(|range| range.end - range.start)) {
            bail!(Io, "the store did not send the bytes that were asked for");
        }
        Ok(fetched)
    }

    fn check(&self, range: &Range<u64>) -> Result<()> {
        if range.start > range.end || range.end > self.size {
            bail!(Damaged, "the file is truncated or damaged: it has {} bytes, and refers to {range:?}", self.size);
        }
        Ok(())
    }
}

/// Sorts ranges, merges those that are close, and splits those that are long.
pub(super) fn requests(ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    let split = |Range { start, end }: Range<u64>| {
        (start..end).step_by(MAX_REQUEST as usize).map(move |at| at..end.min(at + MAX_REQUEST))
    };
    merge_near(ranges, MAX_GAP).into_iter().flat_map(split).collect()
}

/// One thread's reader of an [`OpenFile`]. Clones share the prefetched bytes.
#[derive(Clone)]
pub(super) struct RangeReader<'a> {
    source: &'a OpenFile<'a>,
    /// Sorted by file offset.
    fetched: Arc<[(u64, Bytes)]>,
    /// The latest read-ahead, for bytes that were not prefetched.
    ahead: (u64, Bytes),
    /// Read-ahead stops at this offset.
    end: u64,
    /// Where the last read ended.
    position: u64,
}

impl RangeReader<'_> {
    /// Drops the prefetched bytes, and prefetches `ranges` of a remote file concurrently.
    pub fn prefetch(&mut self, ranges: impl IntoIterator<Item = Range<u64>>) -> Result<()> {
        if let Access::Remote(remote) = self.source.access {
            self.fetched = Arc::new([]);
            let requests = requests(ranges.into_iter().collect());
            self.fetched =
                requests.iter().map(|range| range.start).zip(self.source.fetch(remote, &requests)?).collect();
        }
        Ok(())
    }

    /// Whether `range` can be read without a request.
    pub fn has_fetched(&self, mut range: Range<u64>) -> bool {
        while let Some(fetched) = self.fetched_at(range.start).filter(|_| !range.is_empty()) {
            range.start += fetched.len() as u64;
        }
        range.is_empty() || !self.source.is_remote()
    }

    pub fn stop_at(&mut self, end: u64) {
        self.end = end;
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn read(&mut self, range: Range<u64>) -> Result<Vec<u8>> {
        self.source.check(&range)?;
        let mut bytes = zeros((range.end - range.start) as usize)?;
        self.read_at(range.start, &mut bytes)?;
        Ok(bytes)
    }

    pub fn read_at(&mut self, mut at: u64, mut out: &mut [u8]) -> Result<()> {
        self.source.check(&(at..at.saturating_add(out.len() as u64)))?;
        self.position = at + out.len() as u64;
        let remote = match &self.source.access {
            Access::Local(file) => return Ok(file.read_exact_at(out, at)?),
            Access::Remote(remote) => *remote,
        };
        while !out.is_empty() {
            let Some(fetched) = self.fetched_at(at) else {
                self.fetch_ahead(remote, at, out.len() as u64)?;
                continue;
            };
            let len = fetched.len().min(out.len());
            out[..len].copy_from_slice(&fetched[..len]);
            at += len as u64;
            out = &mut out[len..];
        }
        Ok(())
    }

    /// The fetched bytes that start at the file offset `at`, if there are any.
    fn fetched_at(&self, at: u64) -> Option<&[u8]> {
        let before = &self.fetched[..self.fetched.partition_point(|(start, _)| *start <= at)];
        let mut candidates = before.last().into_iter().chain([&self.ahead]);
        candidates
            .find_map(|(start, bytes)| bytes.get(at.checked_sub(*start)? as usize..).filter(|rest| !rest.is_empty()))
    }

    /// Doubles the read-ahead while reads are nearly sequential, as with small pages.
    fn fetch_ahead(&mut self, remote: &dyn Remote, at: u64, len: u64) -> Result<()> {
        let start = self.ahead.0;
        let last = self.ahead.1.len() as u64;
        let follows = (start..start + last + MAX_GAP).contains(&at);
        let ahead = MIN_READ_AHEAD.max(if follows { (2 * last).min(MAX_REQUEST) } else { 0 });
        let range = at..(at + len).max(self.end.min(at + ahead));
        self.ahead = (at, self.source.fetch(remote, &[range])?.remove(0));
        Ok(())
    }
}
