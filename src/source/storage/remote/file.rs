//! A remote file that deduplicates concurrent requests for the same bytes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use bytes::Bytes;

use super::disk::{CachedFile, DiskCache};
use crate::error::{Error, Result, bail, error};
use crate::memory::{Block, PerProcess, lock};
use crate::source::storage::blob::{Access, Blob, Remote};

pub(in crate::source) struct RemoteFile {
    stored: Arc<dyn Blob>,
    cached: Option<CachedFile>,
    /// The fetches that any claim holds, by start offset. They do not overlap.
    spans: PerProcess<Mutex<BTreeMap<u64, Weak<Fetch>>>>,
}

/// Bytes that are downloaded or in flight.
struct Fetch {
    range: Range<u64>,
    bytes: OnceLock<Result<Bytes>>,
}

/// Pins byte ranges of the file in memory: while it is alive, reading them makes no new request.
pub(in crate::source) struct Claim<'a> {
    file: &'a RemoteFile,
    spans: BTreeMap<u64, Arc<Fetch>>,
    /// The fetches that no earlier claim had, which this claim must download.
    own: Vec<Arc<Fetch>>,
}

impl RemoteFile {
    /// Returns None if `stored` is local.
    pub fn new(stored: &Arc<dyn Blob>, cache: Option<&Arc<DiskCache>>) -> Option<Arc<Self>> {
        let version = stored.remote_version()?;
        let cached = cache.map(|cache| CachedFile::new(cache.clone(), version, stored.size()));
        Some(Arc::new(Self { stored: stored.clone(), cached, spans: PerProcess::new() }))
    }

    /// Other threads may wait for the claimed bytes, so call [`Claim::download`] next.
    pub fn claim(&self, ranges: &[Range<u64>]) -> Result<Claim<'_>> {
        let mut all = lock(self.spans.get_or_make(|| Ok(Mutex::default()))?);
        all.retain(|_, span| span.strong_count() > 0);
        let mut claim = Claim { file: self, spans: BTreeMap::new(), own: Vec::new() };
        for range in ranges {
            let mut at = range.start;
            while at < range.end {
                let before = all.range(..=at).next_back().and_then(|(_, span)| span.upgrade());
                let span = before.filter(|span| span.range.end > at).unwrap_or_else(|| {
                    let end = all.range(at + 1..range.end).next().map_or(range.end, |(&start, _)| start);
                    let span = Arc::new(Fetch { range: at..end, bytes: OnceLock::new() });
                    all.insert(at, Arc::downgrade(&span));
                    claim.own.push(span.clone());
                    span
                });
                at = span.range.end;
                claim.spans.insert(span.range.start, span);
            }
        }
        Ok(claim)
    }

    fn request(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        if ranges.is_empty() {
            return Ok(Vec::new());
        }
        let fetched = self.stored.open()?.read_ranges(ranges)?;
        if !fetched.iter().map(|bytes| bytes.len() as u64).eq(ranges.iter().map(|range| range.end - range.start)) {
            bail!(Io, "the store did not send the bytes that were asked for");
        }
        Ok(fetched)
    }
}

impl Claim<'_> {
    /// The number of bytes that no earlier claim had.
    pub fn own_bytes(&self) -> u64 {
        self.own.iter().map(|span| span.range.end - span.range.start).sum()
    }

    /// Waits until all the claimed bytes have arrived. An error is returned to whoever reads them.
    pub fn download(&self) {
        let ranges: Vec<_> = self.own.iter().map(|span| span.range.clone()).collect();
        let fetched = match &self.file.cached {
            Some(cached) if !ranges.is_empty() => cached.read(&ranges, |missing| self.file.request(missing)),
            _ => self.file.request(&ranges),
        };
        match fetched {
            Ok(fetched) => self.own.iter().zip(fetched).for_each(|(span, bytes)| _ = span.bytes.set(Ok(bytes))),
            Err(error) => self.fail(|| error.clone()),
        }
        self.spans.values().for_each(|span| _ = span.bytes.wait());
    }

    fn fail(&self, error: impl Fn() -> Error) {
        self.own.iter().for_each(|span| _ = span.bytes.get_or_init(|| Err(error())));
    }

    /// Reads one of the claimed ranges. It is copied only if it spans several fetches.
    fn read(&self, range: &Range<u64>) -> Result<Bytes> {
        let part = |span: &Arc<Fetch>| {
            let within = |at: u64| (at.clamp(span.range.start, span.range.end) - span.range.start) as usize;
            Ok(span.bytes.wait().as_ref().map_err(Clone::clone)?.slice(within(range.start)..within(range.end)))
        };
        let backwards = self.spans.range(..range.end).rev().map(|(_, span)| span);
        let mut parts: Vec<Bytes> =
            backwards.take_while(|span| span.range.end > range.start).map(part).collect::<Result<_>>()?;
        if parts.len() <= 1 {
            return Ok(parts.pop().unwrap_or_default());
        }
        let mut joined = Block::recycled((range.end - range.start) as usize)?;
        let mut filled = 0;
        for part in parts.iter().rev() {
            joined[filled..filled + part.len()].copy_from_slice(part);
            filled += part.len();
        }
        Ok(Bytes::from(joined.freeze()))
    }
}

/// Wakes the waiting threads if the download never ran, as after a panic.
impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.fail(|| error!(Bug, "a download was abandoned"));
    }
}

impl Blob for RemoteFile {
    fn size(&self) -> u64 {
        self.stored.size()
    }

    fn open(&self) -> Result<Access<'_>> {
        Ok(Access::Remote(self))
    }
}

impl Remote for RemoteFile {
    fn fetch(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let claim = self.claim(ranges)?;
        claim.download();
        ranges.iter().map(|range| claim.read(range)).collect()
    }
}
