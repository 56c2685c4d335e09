//! Stores finished pieces, and lets processes that share a cache agree on which computes each.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

use crate::dataset::Dataset;
use crate::dataset::memo::combined_hash;
use crate::error::Result;
use crate::memory::Budget;
use crate::source::{Cache, EntryLock};

/// A loader's default `memory`, which applies until a loader with less streams the rows.
const MAX_MEMORY_BYTES: u64 = Budget::DEFAULT.memory;
/// A piece is computed whole once one in this many of its rows has been requested, so reading one row stays cheap.
const MIN_REQUESTED_SHARE: u64 = 16;
/// After this long, the process that claimed a piece is assumed to be stuck, and the piece is computed again.
const CLAIM_TIMEOUT: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(2);

pub(super) struct PieceStore {
    slots: Vec<PieceSlot>,
    /// The estimated size of all pieces.
    bytes: u64,
    uses_memory: AtomicBool,
    cache: Cache,
}

#[derive(Default)]
struct PieceSlot {
    key: u64,
    rows: u64,
    in_memory: OnceLock<RecordBatch>,
    rows_asked_for: AtomicU64,
    is_used: AtomicBool,
}

impl PieceStore {
    pub fn new(own: &Dataset, pieces: &[Range<u64>], bytes: u64) -> Self {
        let slot = |rows: &Range<u64>| PieceSlot {
            key: combined_hash([rows.start, rows.end]),
            rows: rows.end - rows.start,
            ..PieceSlot::default()
        };
        Self {
            slots: pieces.iter().map(slot).collect(),
            bytes,
            uses_memory: (bytes <= MAX_MEMORY_BYTES).into(),
            cache: own.cache(),
        }
    }

    pub fn caches_in_memory(&self) -> bool {
        self.uses_memory.load(Relaxed)
    }

    pub fn limit_to(&self, memory: u64) {
        self.uses_memory.fetch_and(self.bytes <= memory, Relaxed);
    }

    /// Records that `rows` more rows of a missing piece are requested, and returns whether to compute all of it.
    pub fn is_worth_caching(&self, piece: usize, rows: u64) -> bool {
        let slot = &self.slots[piece];
        let asked_for = slot.rows_asked_for.fetch_add(rows, Relaxed) + rows;
        (self.uses_memory.load(Relaxed) || self.cache.folder().is_some())
            && asked_for >= slot.rows / MIN_REQUESTED_SHARE
    }

    pub fn is_first_use(&self, piece: usize) -> bool {
        !self.slots[piece].is_used.swap(true, Relaxed)
    }

    pub fn get(&self, piece: usize, schema: &SchemaRef) -> Option<RecordBatch> {
        let slot = &self.slots[piece];
        if let Some(in_memory) = slot.in_memory.get() {
            return Some(in_memory.clone());
        }
        let is_right = |found: &RecordBatch| found.schema_ref() == schema && found.num_rows() as u64 == slot.rows;
        let found = self.cache.get(slot.key).filter(is_right)?;
        self.store_in_memory(slot, &found);
        Some(found)
    }

    pub fn put(&self, piece: usize, made: &RecordBatch) -> Result<()> {
        self.store_in_memory(&self.slots[piece], made);
        self.cache.put(self.slots[piece].key, made)
    }

    fn store_in_memory(&self, slot: &PieceSlot, made: &RecordBatch) {
        if self.uses_memory.load(Relaxed) {
            slot.in_memory.get_or_init(|| made.clone());
        }
    }

    /// Claims the right to compute a piece. None if another process has the claim and `waits` is false.
    pub fn claim(&self, piece: usize, waits: bool) -> Option<Option<EntryLock>> {
        let start = Instant::now();
        loop {
            match self.cache.try_lock(self.slots[piece].key) {
                None if !waits => return None,
                None if start.elapsed() < CLAIM_TIMEOUT => std::thread::sleep(POLL),
                lock => return Some(lock),
            }
        }
    }
}
