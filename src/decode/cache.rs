//! Caches decoded cells for later epochs: in memory while there is room, and then in the cache folder.

use std::any::Any;
use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, Hash};
use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use arrow_array::RecordBatch;
use twox_hash::XxHash64;

use crate::error::{Result, bail};
use crate::memory::{PerProcess, lock};
use crate::source::Cache;

/// The approximate overhead of an entry, besides its values.
const ENTRY_BYTES: u64 = 128;

/// A decoded cell that can be cached.
pub(crate) trait Cached: Any + Send + Sync + Sized {
    fn bytes(&self) -> usize;

    /// A type that is only [cached in memory](DecodedCache::insert_in_memory) needs neither this nor
    /// [`Self::from_record`].
    fn to_record(&self) -> Result<RecordBatch> {
        bail!(Bug, "it is not cached on disk")
    }

    fn from_record(_: &RecordBatch) -> Option<Self> {
        None
    }
}

/// One loader's decoded cells of one type. It never evicts by itself: with shuffling, all cells are hit equally often.
pub(crate) struct DecodedCache<T> {
    store: Arc<Store>,
    entries: PhantomData<T>,
}

/// The storage that all caches of one loader share, so that together they stay within its `memory`.
pub(super) struct Store {
    room: Arc<AtomicU64>,
    in_memory: PerProcess<Mutex<InMemory>>,
    cache: Cache,
    /// Set after a write to the cache folder fails. Cells that are not cached by then are decoded again.
    is_folder_full: AtomicBool,
}

#[derive(Default)]
struct InMemory {
    cells: HashMap<u64, Arc<dyn Any + Send + Sync>>,
    bytes: u64,
    is_full: bool,
    /// Maps the key of a path to the key of the file's contents, so that a cached file is not read again.
    paths: HashMap<u64, u64>,
}

impl Store {
    pub fn new(cache: Cache, room: Arc<AtomicU64>) -> Self {
        Self { room, in_memory: PerProcess::new(), cache, is_folder_full: false.into() }
    }
}

impl<T: Cached> DecodedCache<T> {
    pub(super) fn new(store: Arc<Store>) -> Self {
        Self { store, entries: PhantomData }
    }

    /// Hashes everything that affects a cell's values.
    pub fn key(inputs: &impl Hash) -> u64 {
        BuildHasherDefault::<XxHash64>::default().hash_one(inputs)
    }

    /// Whether another cell would be cached.
    pub fn has_room(&self) -> bool {
        self.folder_has_room() || self.has_memory()
    }

    pub fn has_memory(&self) -> bool {
        self.store.room.load(Relaxed) > 0 && !self.in_memory().is_full
    }

    pub fn get_from_memory(&self, key: u64) -> Option<Arc<T>> {
        self.in_memory().cells.get(&key)?.clone().downcast().ok()
    }

    pub fn get(&self, key: u64) -> Option<Arc<T>> {
        if let Some(cell) = self.get_from_memory(key) {
            return Some(cell);
        }
        let cell = Arc::new(T::from_record(&self.store.cache.get(key)?)?);
        self.insert_in_memory(key, &cell);
        Some(cell)
    }

    pub fn insert(&self, key: u64, cell: &Arc<T>) {
        if !self.insert_in_memory(key, cell)
            && self.folder_has_room()
            && cell.to_record().and_then(|record| self.store.cache.put(key, &record)).is_err()
        {
            self.store.is_folder_full.store(true, Relaxed);
        }
    }

    pub fn is_in_memory(&self, key: u64) -> bool {
        self.in_memory().cells.contains_key(&key)
    }

    /// Evicts a cell from memory to make room for another. Returns whether it was in memory.
    pub fn release(&self, key: u64) -> bool {
        let mut in_memory = self.in_memory();
        let Some(cell) = in_memory.cells.remove(&key) else { return false };
        in_memory.bytes -= cell.downcast_ref().map_or(0, T::bytes) as u64 + ENTRY_BYTES;
        true
    }

    /// Whether the cache is enabled at all. If not, keys are not worth computing.
    pub fn is_in_use(&self) -> bool {
        self.has_folder() || self.store.room.load(Relaxed) > 0
    }

    pub fn key_of_path(&self, path: u64) -> Option<u64> {
        self.in_memory().paths.get(&path).copied()
    }

    pub fn note_path(&self, path: u64, key: u64) {
        let mut in_memory = self.in_memory();
        if self.folder_has_room() || in_memory.cells.contains_key(&key) {
            in_memory.paths.insert(path, key);
        }
    }

    fn folder_has_room(&self) -> bool {
        self.has_folder() && !self.store.is_folder_full.load(Relaxed)
    }

    fn has_folder(&self) -> bool {
        self.store.cache.folder().is_some()
    }

    /// Returns whether the cell is now in memory.
    pub fn insert_in_memory(&self, key: u64, cell: &Arc<T>) -> bool {
        let mut in_memory = self.in_memory();
        if in_memory.cells.contains_key(&key) {
            return true;
        }
        let bytes = in_memory.bytes + cell.bytes() as u64 + ENTRY_BYTES;
        if bytes > self.store.room.load(Relaxed) {
            in_memory.is_full = true;
            return false;
        }
        in_memory.bytes = bytes;
        in_memory.cells.insert(key, cell.clone());
        true
    }

    fn in_memory(&self) -> MutexGuard<'_, InMemory> {
        lock(self.store.in_memory.get_or_make(|| Ok(Mutex::default())).expect("making it cannot fail"))
    }
}
