//! What only a pass over a whole file can tell, kept so that a long recording has just one.

use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::AsArray;
use arrow::datatypes::UInt64Type;
use arrow_array::{ArrayRef, RecordBatch, UInt64Array};
use twox_hash::XxHash64;

use super::input::Input;
use crate::error::Result;
use crate::memory::Remembered;
use crate::source::Cache;

/// A pass over a file of up to this size costs about as much as reading its header.
pub(super) const SMALL_BYTES: u64 = 256 << 10;
/// The index of a smaller file is found again, so that a corpus of short clips needs no memory for each.
const LEAST_KEPT_BYTES: u64 = 1 << 20;

pub(super) struct Index {
    /// All that the file decodes to, and how many of those are the encoder's delay.
    pub samples: u64,
    pub delay: u64,
    /// Where an MP3 file's frames start, at regular intervals.
    pub offsets: Vec<u64>,
}

#[derive(Default)]
pub(in crate::audio) struct Indexes {
    known: Remembered<u64, Arc<Mutex<Option<Arc<Index>>>>>,
    cache: Cache,
}

impl Indexes {
    pub fn new(cache: Cache) -> Self {
        Self { cache, ..Self::default() }
    }

    /// The index of a file that is decoded at `rate`. Other threads that want it wait for the one `scan`.
    pub(super) fn get(&self, input: &Input, rate: u32, scan: impl FnOnce() -> Result<Index>) -> Result<Arc<Index>> {
        let scan = || scan().and_then(|index| input.check().map(|()| index));
        let Some(version) = input.version.filter(|_| input.size >= LEAST_KEPT_BYTES) else {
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
            // A full folder only costs a later run the scan.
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
