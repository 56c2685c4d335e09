//! Keeps decoded cells for later epochs: in memory while there is room, and then in the cache folder.

use std::any::Any;
use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, Hash};
use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow_array::RecordBatch;
use twox_hash::XxHash64;

use crate::error::{Result, bail};
use crate::memory::PerProcess;
use crate::source::Cache;

/// About what an entry takes beside its values.
const ENTRY_BYTES: u64 = 128;

/// A decoded cell that can be cached.
pub(crate) trait Cached: Any + Send + Sync + Sized {
    fn bytes(&self) -> usize;

    /// What is only [held](DecodedCache::hold) in memory needs neither this nor [`Self::from_record`].
    fn to_record(&self) -> Result<RecordBatch> {
        bail!(Bug, "it is not kept on disk")
    }

    fn from_record(_: &RecordBatch) -> Option<Self> {
        None
    }
}

/// One loader's decoded cells of one type. It evicts none itself: under a shuffle, any choice is met equally often.
pub(crate) struct DecodedCache<T> {
    store: Arc<Store>,
    entries: PhantomData<T>,
}

/// What the caches of one loader share, so that together they stay within its `memory`.
pub(super) struct Store {
    room: Arc<AtomicU64>,
    held: PerProcess<Mutex<Held>>,
    cache: Cache,
    /// Set once the folder has refused a write. Cells that are not cached by then are decoded again.
    is_folder_full: AtomicBool,
}

#[derive(Default)]
struct Held {
    cells: HashMap<u64, Arc<dyn Any + Send + Sync>>,
    bytes: u64,
    is_full: bool,
    /// The key of each file's cell by the key of its path, so that a cached one is not read again.
    paths: HashMap<u64, u64>,
}

impl Store {
    pub fn new(cache: Cache, room: Arc<AtomicU64>) -> Self {
        Self { room, held: PerProcess::new(), cache, is_folder_full: false.into() }
    }
}

impl<T: Cached> DecodedCache<T> {
    pub(super) fn new(store: Arc<Store>) -> Self {
        Self { store, entries: PhantomData }
    }

    /// A key for everything that decides a cell's values.
    pub fn key(deciders: &impl Hash) -> u64 {
        BuildHasherDefault::<XxHash64>::default().hash_one(deciders)
    }

    /// Whether another cell would be cached.
    pub fn has_room(&self) -> bool {
        self.folder_has_room() || self.has_memory()
    }

    pub fn has_memory(&self) -> bool {
        self.store.room.load(Relaxed) > 0 && !self.held().is_full
    }

    pub fn get_from_memory(&self, key: u64) -> Option<Arc<T>> {
        self.held().cells.get(&key)?.clone().downcast().ok()
    }

    pub fn get(&self, key: u64) -> Option<Arc<T>> {
        if let Some(cell) = self.get_from_memory(key) {
            return Some(cell);
        }
        let cell = Arc::new(T::from_record(&self.store.cache.get(key)?)?);
        self.hold(key, &cell);
        Some(cell)
    }

    pub fn insert(&self, key: u64, cell: &Arc<T>) {
        if !self.hold(key, cell)
            && self.folder_has_room()
            && cell.to_record().and_then(|record| self.store.cache.put(key, &record)).is_err()
        {
            self.store.is_folder_full.store(true, Relaxed);
        }
    }

    pub fn is_in_memory(&self, key: u64) -> bool {
        self.held().cells.contains_key(&key)
    }

    /// Lets go of a cell to make room for another. Says whether it was in memory.
    pub fn release(&self, key: u64) -> bool {
        let mut held = self.held();
        let Some(cell) = held.cells.remove(&key) else { return false };
        held.bytes -= cell.downcast_ref().map_or(0, T::bytes) as u64 + ENTRY_BYTES;
        true
    }

    /// Whether a cell could be found at all, which says whether its key is worth working out.
    pub fn is_in_use(&self) -> bool {
        self.has_folder() || self.store.room.load(Relaxed) > 0
    }

    pub fn key_of_path(&self, path: u64) -> Option<u64> {
        self.held().paths.get(&path).copied()
    }

    pub fn note_path(&self, path: u64, key: u64) {
        let mut held = self.held();
        if self.folder_has_room() || held.cells.contains_key(&key) {
            held.paths.insert(path, key);
        }
    }

    fn folder_has_room(&self) -> bool {
        self.has_folder() && !self.store.is_folder_full.load(Relaxed)
    }

    fn has_folder(&self) -> bool {
        self.store.cache.folder().is_some()
    }

    /// Says whether the cell is now in memory.
    pub fn hold(&self, key: u64, cell: &Arc<T>) -> bool {
        let mut held = self.held();
        if held.cells.contains_key(&key) {
            return true;
        }
        let bytes = held.bytes + cell.bytes() as u64 + ENTRY_BYTES;
        if bytes > self.store.room.load(Relaxed) {
            held.is_full = true;
            return false;
        }
        held.bytes = bytes;
        held.cells.insert(key, cell.clone());
        true
    }

    fn held(&self) -> MutexGuard<'_, Held> {
        let held = self.store.held.get_or_make(|| Ok(Mutex::default())).expect("making it cannot fail");
        held.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
