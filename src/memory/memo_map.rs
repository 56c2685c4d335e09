//! Memoizes values by key.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Mutex, OnceLock};

use super::{PerProcess, lock};
use crate::error::Result;

/// No lock is held while a value is computed, since a waiting rayon thread may steal a job that needs the same value.
/// So two threads may both compute it. A forked child starts with an empty map.
pub(crate) struct MemoMap<K: Send, T: Send>(PerProcess<Mutex<HashMap<K, T>>>);

impl<K: Send, T: Send> Default for MemoMap<K, T> {
    fn default() -> Self {
        Self(PerProcess::new())
    }
}

impl<K: Eq + Hash + Send, T: Clone + Send> MemoMap<K, T> {
    pub fn get_or_make(&self, key: K, make: impl FnOnce() -> Result<T>) -> Result<T> {
        let known = self.0.get_or_make(|| Ok(Mutex::default()))?;
        if let Some(made) = lock(known).get(&key) {
            return Ok(made.clone());
        }
        let made = make()?;
        Ok(lock(known).entry(key).or_insert(made).clone())
    }
}

/// The value in `cell`. It never waits for another thread to compute it, since that thread may be lost in a `fork`.
pub(crate) fn get_or_make<T>(cell: &OnceLock<T>, make: impl FnOnce() -> T) -> &T {
    cell.get().unwrap_or_else(|| {
        let made = make();
        cell.get_or_init(|| made)
    })
}
