//! Caches the bytes of remote files on disk, up to a size limit.
//!
//! Each version of a remote file has a sparse file, with holes where it has not been read:
//!
//! ```text
//! the contents, in blocks | a checksum of each block
//! ```
//!
//! A block is valid only if it matches its checksum, which also covers the version and the offset. So readers take no
//! lock, and anything corrupt, half written or removed is simply fetched again.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;

use bytes::Bytes;
use twox_hash::XxHash64;

use crate::error::{Result, error};
use crate::memory::Block;
use crate::source::digest::hash_all;
use crate::source::storage::cache::{Cache, ENTRY_PREFIX};
use crate::system::{FileExt, bytes_on_disk, free_bytes, open_private};

/// The key of `storage_options` that limits the size.
pub(in crate::source) const SIZE_OPTION: &str = "cache_size";
const DEFAULT_SIZE: u64 = 32 << 30;
/// The disk space that is left free, whatever the limit.
const SPARE_DISK_BYTES: u64 = 1 << 30;

/// No smaller than the gaps that readers fetch through, so that bridging a gap needs no block that was not read before.
const BLOCK_BYTES: u64 = 16 << 10;
const SUM_BYTES: u64 = 8;
/// The allocation unit of most disks.
const DISK_PAGE_BYTES: u64 = 4 << 10;

const KIND: &str = "bytes";
/// The entry that records an upper bound on the space that the files take. Every writer in any process locks it.
const LEDGER: &str = "used";

/// One dataset's handle to the cache of remote bytes.
pub(in crate::source) struct DiskCache {
    cache: Cache,
    limit: u64,
    /// Files that have not been used since this time may be evicted.
    opened: SystemTime,
    /// Each epoch scans all its bytes, so evicting this dataset's own blocks would lose each before its next use.
    is_full: AtomicBool,
}

impl DiskCache {
    /// None if there is no folder, or the size is 0.
    pub fn new(cache: &Cache, storage_options: &[(String, String)]) -> Result<Option<Arc<Self>>> {
        let parse = |text: &String| {
            let invalid = |_| error!(Value, "expected a size such as '50GiB' for {SIZE_OPTION}, found '{text}'");
            text.trim().parse::<bytesize::ByteSize>().map(|size| size.0).map_err(invalid)
        };
        let given = storage_options.iter().rfind(|(key, _)| key.eq_ignore_ascii_case(SIZE_OPTION));
        let limit = given.map_or(Ok(DEFAULT_SIZE), |(_, text)| parse(text))?;
        let is_on = cache.folder().is_some() && limit > 0;
        Ok(is_on
            .then(|| Arc::new(Self { cache: cache.clone(), limit, opened: SystemTime::now(), is_full: false.into() })))
    }

    fn path(&self, key: u64, kind: &str) -> PathBuf {
        self.cache.path(key, kind).unwrap_or_default()
    }

    /// Calls `write` if there is space for `bytes` more. Once the cache is full or a write fails, nothing more is
    /// cached.
    fn add(&self, bytes: u64, write: impl FnOnce() -> io::Result<()>) {
        let under_lock = || {
            let ledger = open_private(&self.path(0, LEDGER))?;
            // Some network file systems have no locks. The limit is then only approximate.
            let _ = ledger.lock();
            let written = self.reserve(&ledger, bytes).and_then(|()| write());
            // Closing would not unlock the file while a forked child has it open too.
            let _ = ledger.unlock();
            written
        };
        if !self.is_full.load(Relaxed) && under_lock().is_err() {
            self.is_full.store(true, Relaxed);
        }
    }

    fn reserve(&self, ledger: &File, bytes: u64) -> io::Result<()> {
        let mut entry = [[0; 8]; 2];
        let is_read = ledger.read_exact_at(entry.as_flattened_mut(), 0).is_ok();
        let [noted, sum] = entry.map(u64::from_le_bytes);
        let used = match is_read && sum == hash_all([noted]) && noted.saturating_add(bytes) <= self.limit {
            true => noted + bytes,
            false => self.evict(bytes)? + bytes,
        };
        if used > self.limit || free_bytes(ledger).is_some_and(|free| free < SPARE_DISK_BYTES + bytes) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        ledger.write_all_at([used, hash_all([used])].map(u64::to_le_bytes).as_flattened(), 0)
    }

    /// Recounts the files, and evicts the least recently used if `bytes` do not fit. Returns the space that is still
    /// used.
    fn evict(&self, bytes: u64) -> io::Result<u64> {
        let mut files = Vec::new();
        for entry in fs::read_dir(self.cache.folder().ok_or(io::ErrorKind::NotFound)?)? {
            let entry = entry?;
            if entry.file_name().to_str().is_some_and(|name| name.starts_with(ENTRY_PREFIX) && name.ends_with(KIND))
                && let Ok(metadata) = entry.metadata()
            {
                files.push((metadata.modified()?, bytes_on_disk(&metadata), entry.path()));
            }
        }
        let mut used: u64 = files.iter().map(|(_, space, _)| space).sum();
        if used + bytes <= self.limit {
            return Ok(used);
        }
        files.sort();
        // Evict more than is needed now, so that the folder is not listed for every write.
        let target = (self.limit - self.limit / 16).saturating_sub(bytes);
        for (_, space, path) in files.into_iter().take_while(|(last_use, ..)| *last_use < self.opened) {
            if used > target && fs::remove_file(path).is_ok() {
                used -= space;
            }
        }
        Ok(used)
    }
}

/// The cached blocks of one version of one remote file.
pub(super) struct CachedFile {
    cache: Arc<DiskCache>,
    version: u64,
    size: u64,
    is_marked_as_used: AtomicBool,
}

/// The result of looking up a range of whole blocks.
struct Lookup {
    aligned: Range<u64>,
    /// None if none of the blocks is cached.
    bytes: Option<Block>,
    missing: Vec<Range<u64>>,
}

impl CachedFile {
    pub fn new(cache: Arc<DiskCache>, version: u64, size: u64) -> Self {
        Self { cache, version, size, is_marked_as_used: false.into() }
    }

    /// The bytes of each range. Missing blocks are downloaded with one call of `fetch`, and then cached.
    pub fn read(
        &self,
        ranges: &[Range<u64>],
        fetch: impl FnOnce(&[Range<u64>]) -> Result<Vec<Bytes>>,
    ) -> Result<Vec<Bytes>> {
        if ranges.iter().any(|range| range.end > self.size) {
            return fetch(ranges);
        }
        let lookups = self.look_up(ranges)?;
        let missing: Vec<_> = lookups.iter().flat_map(|lookup| lookup.missing.clone()).collect();
        let fetched = fetch(&missing)?;
        missing.iter().zip(&fetched).for_each(|(aligned, bytes)| self.store(aligned.start, bytes));
        let mut fetched = fetched.into_iter();
        let complete = |(range, Lookup { aligned, bytes, missing }): (&Range<u64>, Lookup)| {
            let within =
                |range: &Range<u64>| (range.start - aligned.start) as usize..(range.end - aligned.start) as usize;
            let Some(mut bytes) = bytes else { return fetched.next().unwrap_or_default().slice(within(range)) };
            missing.iter().zip(&mut fetched).for_each(|(gap, part)| bytes[within(gap)].copy_from_slice(&part));
            Bytes::from(bytes.freeze()).slice(within(range))
        };
        Ok(ranges.iter().zip(lookups).map(complete).collect())
    }

    fn look_up(&self, ranges: &[Range<u64>]) -> Result<Vec<Lookup>> {
        let file = File::open(self.path()).ok();
        if let Some(file) = file.as_ref().filter(|_| !self.is_marked_as_used.swap(true, Relaxed)) {
            // Only the file's owner may do this. Another user's file just looks older than it is.
            let _ = file.set_modified(SystemTime::now());
        }
        let look_up_one = |range: &Range<u64>| {
            let aligned =
                range.start / BLOCK_BYTES * BLOCK_BYTES..range.end.next_multiple_of(BLOCK_BYTES).min(self.size);
            let found = file.as_ref().map(|file| self.read_blocks(file, &aligned)).transpose()?.flatten();
            Ok(found.unwrap_or_else(|| Lookup { aligned: aligned.clone(), bytes: None, missing: vec![aligned] }))
        };
        ranges.iter().map(look_up_one).collect()
    }

    /// Returns None if no block of `aligned` is cached.
    fn read_blocks(&self, file: &File, aligned: &Range<u64>) -> Result<Option<Lookup>> {
        let len = aligned.end - aligned.start;
        let mut sums = vec![[0; SUM_BYTES as usize]; len.div_ceil(BLOCK_BYTES) as usize];
        let is_read = file.read_exact_at(sums.as_flattened_mut(), self.checksum_offset(aligned.start)).is_ok();
        if !is_read || sums.as_flattened().iter().all(|&byte| byte == 0) {
            return Ok(None);
        }
        let mut bytes = Block::recycled(len as usize)?;
        if file.read_exact_at(&mut bytes, aligned.start).is_err() {
            return Ok(None);
        }
        let mut missing: Vec<Range<u64>> = Vec::new();
        for ((start, block), sum) in blocks(aligned.start, &bytes).zip(sums) {
            let end = start + block.len() as u64;
            match missing.last_mut() {
                _ if sum == self.checksum(start, block) => {}
                Some(last) if last.end == start => last.end = end,
                _ => missing.push(start..end),
            }
        }
        Ok(Some(Lookup { aligned: aligned.clone(), bytes: Some(bytes), missing }))
    }

    fn store(&self, start: u64, bytes: &[u8]) {
        if self.cache.is_full.load(Relaxed) {
            return;
        }
        let sums: Vec<u8> = blocks(start, bytes).flat_map(|(start, block)| self.checksum(start, block)).collect();
        let space = |len: usize| (len as u64).next_multiple_of(DISK_PAGE_BYTES);
        // The checksums may straddle a page, and the file system needs space for its extent metadata.
        self.cache.add(space(bytes.len()) + space(sums.len()) + 2 * DISK_PAGE_BYTES, || {
            let file = open_private(&self.path())?;
            file.set_len(self.checksum_offset(self.size.next_multiple_of(BLOCK_BYTES)))?;
            file.write_all_at(bytes, start)?;
            file.write_all_at(&sums, self.checksum_offset(start))
        });
    }

    fn checksum(&self, start: u64, block: &[u8]) -> [u8; SUM_BYTES as usize] {
        XxHash64::oneshot(hash_all([self.version, self.size, start]), block).to_le_bytes()
    }

    /// The file offset of the checksum of the block that starts at `start`.
    fn checksum_offset(&self, start: u64) -> u64 {
        self.size + start / BLOCK_BYTES * SUM_BYTES
    }

    fn path(&self) -> PathBuf {
        self.cache.path(self.version, KIND)
    }
}

/// Splits `bytes`, which are at the offset `start`, into blocks with their offsets.
fn blocks(start: u64, bytes: &[u8]) -> impl Iterator<Item = (u64, &[u8])> {
    (start..).step_by(BLOCK_BYTES as usize).zip(bytes.chunks(BLOCK_BYTES as usize))
}
