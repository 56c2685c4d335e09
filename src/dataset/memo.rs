//! Caches the result of a pass: in this process, and in the cache folder if there is one.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use arrow::datatypes::UInt64Type;
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch, UInt64Array};
use twox_hash::XxHash64;

use crate::error::Result;
use crate::source::Cache;

/// The value in `cell`, computed first if necessary.
///
/// No lock is held while it is computed: a waiting rayon thread may steal a job that needs the same value,
/// and a lock that is held at a `fork` stays held in the child. So two threads may both compute it.
pub(crate) fn once<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    if let Some(made) = cell.get() {
        return Ok(made);
    }
    let made = make()?;
    Ok(cell.get_or_init(|| made))
}

/// A cache entry, for a result that depends on the options hashed into its key.
#[derive(Clone, Default)]
pub(super) struct Memo {
    /// None if there is no folder.
    pub cache: Option<Cache>,
    pub key: u64,
}

impl Memo {
    /// The entry for a result that also depends on `option`.
    pub fn with(&self, option: impl Hash) -> Self {
        let Some(cache) = self.cache.clone() else { return Self::default() };
        let mut hasher = XxHash64::with_seed(self.key);
        option.hash(&mut hasher);
        Self { cache: Some(cache), key: hasher.finish() }
    }

    /// The cached value, or else the result of `find`, which is then cached.
    pub fn get_or_compute<T>(
        &self,
        load: impl FnOnce(&ArrayRef) -> Option<T>,
        store: impl FnOnce(&T) -> ArrayRef,
        find: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let Some(cache) = &self.cache else { return find() };
        if let Some(cached) = cache.get(self.key).and_then(|batch| load(batch.columns().first()?)) {
            return Ok(cached);
        }
        let found = find()?;
        cache.put(self.key, &RecordBatch::try_from_iter([("found", store(&found))])?)?;
        Ok(found)
    }

    /// As [`Self::get_or_compute`], for a value that serializes to integers.
    pub fn get_or_compute_words<T>(
        &self,
        load: impl FnOnce(&[u64]) -> Option<T>,
        store: impl FnOnce(&T) -> Vec<u64>,
        find: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let load = |array: &ArrayRef| load(array.as_primitive_opt::<UInt64Type>()?.values());
        self.get_or_compute(load, |found| Arc::new(UInt64Array::from(store(found))), find)
    }
}

/// A hash that is stored in saved states, so it must be the same in every release.
pub(crate) fn stable_hash(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> u64 {
    parts.into_iter().fold(0, |hash, part| XxHash64::oneshot(hash, part.as_ref()))
}

pub(crate) fn combined_hash(hashes: impl IntoIterator<Item = u64>) -> u64 {
    stable_hash(hashes.into_iter().map(u64::to_le_bytes))
}
