//! Stores each shard's index, and the members of a compressed shard, in `cache` or else in one shared temporary file.
//!
//! ```text
//! an entry of the cache: decompressed members | records | the index as JSON | offsets of the last two (8, 8)
//! ```

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};

use super::SHARDS_AT_ONCE;
use super::index::{Index, scan};
use super::shard::Shard;
use crate::error::{Result, error};
use crate::memory::in_order;
use crate::panics::catch_bug;
use crate::source::digest::hash_of;
use crate::source::formats::context::OpenContext;
use crate::source::formats::spill::MAX_HELD_BYTES;
use crate::source::formats::wrong_type;
use crate::source::storage::blob::{Access, Blob, Remote};
use crate::source::storage::cache::{Cache, Draft, unwritable};
use crate::source::storage::listing::FoundFile;
use crate::system::FileExt;

const KIND: &str = "shard";
/// With more shards than this, cache entries are reopened for each read, since a process may have only 1,024 open
/// files.
const MAX_OPEN_ENTRIES: usize = 128;
/// How long to wait for another process to index a shard, and how often to poll for its entry.
const LOCK_TIMEOUT: Duration = Duration::from_secs(600);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Indexes each file. Ranks that share a cache share the work: each first takes the shards that no other rank has
/// locked.
pub(super) fn index_all(context: &OpenContext) -> Result<Vec<Shard>> {
    let store = Store {
        // Not stamped with the dataset, since a shard's index is valid for any set of shards that includes it.
        cache: Cache::new(context.cache.folder())?,
        scratch: OnceLock::new(),
        held_bytes: AtomicU64::new(0),
        keeps_entries_open: context.files.len() <= MAX_OPEN_ENTRIES,
    };
    let mut shards: Vec<Option<Shard>> = context.files.iter().map(|_| None).collect();
    for timeout in [None, Some(LOCK_TIMEOUT)] {
        let missing: Vec<usize> = (0..shards.len()).filter(|&number| shards[number].is_none()).collect();
        let index_one = |&number: &usize| {
            let file = context.files[number];
            Ok((number, catch_bug(|| store.shard(file, timeout)).map_err(|error| error.in_file(&file.name))?))
        };
        in_order(&missing, SHARDS_AT_ONCE, index_one, |(number, shard)| {
            shards[number] = shard;
            Ok(())
        })?;
    }
    Ok(shards.into_iter().flatten().collect())
}

struct Store {
    cache: Cache,
    scratch: OnceLock<Result<Arc<Scratch>>>,
    held_bytes: AtomicU64,
    keeps_entries_open: bool,
}

impl Store {
    /// Returns None if another process is indexing the shard and there is no `timeout`.
    fn shard(&self, file: &FoundFile, timeout: Option<Duration>) -> Result<Option<Shard>> {
        if self.cache.folder().is_none() {
            return self.index_without_cache(file).map(Some);
        }
        let key = hash_of(&(KIND, &file.path, file.stamp));
        let find = || self.cache.open(key, KIND).and_then(|entry| self.read_entry(file, key, entry));
        let start = Instant::now();
        loop {
            if let Some(shard) = find() {
                return Ok(Some(shard));
            }
            match (self.cache.try_lock(key), timeout) {
                (None, None) => return Ok(None),
                (None, Some(timeout)) if start.elapsed() < timeout => std::thread::sleep(POLL_INTERVAL),
                (_lock, _) => return find().map_or_else(|| self.index_into_cache(file, key), Ok).map(Some),
            }
        }
    }

    fn index_without_cache(&self, file: &FoundFile) -> Result<Shard> {
        let mut sink = Sink { store: self, entry: None };
        let (index, records) = scan_file(file, &mut sink)?;
        let members = if index.is_decompressed && self.scratch.get().is_some() {
            self.scratch()?.clone()
        } else {
            file.blob.clone()
        };
        if self.may_hold(records.len() as u64) {
            return Ok(Shard { index, records: Arc::new(InMemoryBlob(records.into())), records_at: 0, members });
        }
        let records_at = sink.append(&records)?;
        Ok(Shard { index, records: self.scratch()?.clone(), records_at, members })
    }

    fn index_into_cache(&self, file: &FoundFile, key: u64) -> Result<Shard> {
        let mut sink = Sink { store: self, entry: Some((self.cache.draft(Some(key), KIND)?, 0)) };
        let (index, records) = scan_file(file, &mut sink)?;
        let records_at = sink.append(&records)?;
        let index_at = sink.append(&serde_json::to_vec(&index).expect("it is plain data"))?;
        sink.append([records_at, index_at].map(u64::to_le_bytes).as_flattened())?;
        let (draft, _) = sink.entry.expect("the sink was made with one");
        self.read_entry(file, key, draft.finish()?).ok_or_else(|| error!(Io, "its index cannot be read back"))
    }

    /// None if the entry is damaged.
    fn read_entry(&self, file: &FoundFile, key: u64, entry: Arc<dyn Blob>) -> Option<Shard> {
        let read = |range| entry.open().and_then(|access| access.read_range(range)).ok();
        let index_end = entry.size().checked_sub(16)?;
        let mut trailer = read(index_end..entry.size())?;
        let records_at = trailer.get_u64_le();
        let index_at = Some(trailer.get_u64_le()).filter(|at| (records_at..index_end).contains(at))?;
        let index: Index = serde_json::from_slice(&read(index_at..index_end)?).ok()?;
        let held = if self.may_hold(index_at - records_at) { Some(read(records_at..index_at)?) } else { None };
        let entry = match self.keeps_entries_open {
            true => entry,
            false => Arc::new(ReopenedEntry { cache: self.cache.clone(), key, size: entry.size() }),
        };
        let members = if index.is_decompressed { entry.clone() } else { file.blob.clone() };
        Some(match held {
            Some(records) => Shard { index, records: Arc::new(InMemoryBlob(records)), records_at: 0, members },
            None => Shard { index, records: entry, records_at, members },
        })
    }

    fn may_hold(&self, bytes: u64) -> bool {
        self.held_bytes.fetch_add(bytes, Relaxed) + bytes <= MAX_HELD_BYTES
    }

    fn scratch(&self) -> Result<&Arc<Scratch>> {
        let make = || Ok(Arc::new(Scratch { file: self.cache.scratch()?, len: AtomicU64::new(0) }));
        self.scratch.get_or_init(make).as_ref().map_err(Clone::clone)
    }
}

fn scan_file(file: &FoundFile, sink: &mut Sink) -> Result<(Index, Vec<u8>)> {
    let scanned = scan(&file.blob, sink).map_err(|error| wrong_type::explain_archive(error, &*file.blob));
    file.blob.check_unchanged().and(scanned)
}

/// Receives the bytes to store for one shard.
pub(super) struct Sink<'a> {
    store: &'a Store,
    /// The cache entry and its length, if there is a cache.
    entry: Option<(Draft, u64)>,
}

impl Sink<'_> {
    /// Reserves the next `len` bytes and returns their offset. They must then be written in order.
    pub fn reserve(&mut self, len: u64) -> Result<u64> {
        Ok(match &mut self.entry {
            Some((_, end)) => std::mem::replace(end, *end + len),
            None => self.store.scratch()?.len.fetch_add(len, Relaxed),
        })
    }

    pub fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        let written = match &mut self.entry {
            Some((draft, _)) => draft.write_all(bytes),
            None => self.store.scratch()?.file.write_all_at(bytes, offset),
        };
        written.map_err(|cause| unwritable(&self.store.cache.scratch_folder(), cause))
    }

    fn append(&mut self, bytes: &[u8]) -> Result<u64> {
        let offset = self.reserve(bytes.len() as u64)?;
        self.write(offset, bytes).map(|()| offset)
    }
}

struct Scratch {
    file: File,
    len: AtomicU64,
}

impl Blob for Scratch {
    fn size(&self) -> u64 {
        self.len.load(Relaxed)
    }

    fn open(&self) -> Result<Access<'_>> {
        Ok(Access::Local(self.file.try_clone()?))
    }
}

struct InMemoryBlob(Bytes);

impl Blob for InMemoryBlob {
    fn size(&self) -> u64 {
        self.0.len() as u64
    }

    fn open(&self) -> Result<Access<'_>> {
        Ok(Access::Remote(self))
    }
}

impl Remote for InMemoryBlob {
    fn fetch(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        Ok(ranges.iter().map(|range| self.0.slice(range.start as usize..range.end as usize)).collect())
    }

    fn is_slow(&self) -> bool {
        false
    }
}

/// A cache entry that keeps no file descriptor open.
struct ReopenedEntry {
    cache: Cache,
    key: u64,
    size: u64,
}

impl Blob for ReopenedEntry {
    fn size(&self) -> u64 {
        self.size
    }

    fn open(&self) -> Result<Access<'_>> {
        Ok(Access::Remote(self))
    }
}

impl Remote for ReopenedEntry {
    fn fetch(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let entry = self.cache.open(self.key, KIND).filter(|entry| entry.size() == self.size);
        let entry =
            entry.ok_or_else(|| error!(Io, "its index has been removed from the cache; open the dataset again"))?;
        entry.open()?.read_ranges(ranges)
    }

    fn is_slow(&self) -> bool {
        false
    }
}
