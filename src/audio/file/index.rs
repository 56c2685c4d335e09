//! Caches the results of scanning a whole file, so that a long recording is scanned only once.

use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::AsArray;
use arrow::datatypes::UInt64Type;
use arrow_array::{ArrayRef, RecordBatch, UInt64Array};
use twox_hash::XxHash64;

use super::input::Input;
use crate::error::Result;
use crate::memory::MemoMap;
use crate::source::Cache;

/// Scanning a file of up to this size costs about as much as reading its header.
pub(super) const SMALL_BYTES: u64 = 256 << 10;
/// The index of a smaller file is not cached, so that memory does not grow with a corpus of short clips.
const MIN_CACHED_BYTES: u64 = 1 << 20;

pub(super) struct Index {
    /// The total number of decoded samples, and how many of them are encoder delay.
    pub samples: u64,
    pub delay: u64,
    /// Where an MP3 file's frames start, at regular intervals.
    pub offsets: Vec<u64>,
}

#[derive(Default)]
pub(in crate::audio) struct Indexes {
    known: MemoMap<u64, Arc<Mutex<Option<Arc<Index>>>>>,
    cache: Cache,
}

impl Indexes {
    pub fn new(cache: Cache) -> Self {
        Self { cache, ..Self::default() }
    }

    /// The index of a file that is decoded at `rate`. Only one thread runs `scan`, and the others wait for it.
    pub(super) fn get(&self, input: &Input, rate: u32, scan: impl FnOnce() -> Result<Index>) -> Result<Arc<Index>> {
        let scan = || scan().and_then(|index| input.check().map(|()| index));
        let Some(version) = input.version.filter(|_| input.size >= MIN_CACHED_BYTES) else {
            return scan().map(Arc::new);
        };
        let key = XxHash64::oneshot(version, &rate.to_le_bytes());
        let slot = self.known.get_or_make(key, || Ok(Arc::default()))?;
        let mut slot = slot.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(index) = &*slot {
            return Ok(index.clone());
        }
        let index = match self.cache.get(key).and_then(|record| Index::from_record(&record)) {
            Some(index) => index,
            // If the cache folder is full, a later run just scans again.
            None => scan().inspect(|index| _ = index.to_record().and_then(|record| self.cache.put(key, &record)))?,
        };
        Ok(slot.insert(Arc::new(index)).clone())
    }
}

impl Index {
    fn to_record(&self) -> Result<RecordBatch> {
        let numbers = UInt64Array::from([&[self.samples, self.delay], &self.offsets[..]].concat());
        Ok(RecordBatch::try_from_iter([("index", Arc::new(numbers) as ArrayRef)])?)
    }

    fn from_record(record: &RecordBatch) -> Option<Self> {
        let numbers = record.columns().first()?.as_primitive_opt::<UInt64Type>()?.values();
        let (&[samples, delay], offsets) = numbers.split_first_chunk()?;
        Some(Self { samples, delay, offsets: offsets.to_vec() })
    }
}
