//! A fallible parallel map, whose error is deterministic.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rayon::prelude::*;

use crate::error::Result;

/// The results in order, or the error of the first item that fails. Items after a failure are not started.
///
/// Items may differ widely in cost, so each is a separate task.
pub(crate) fn try_map<T: Send, U: Send>(
    items: impl IntoParallelIterator<Item = T, Iter: IndexedParallelIterator>,
    work: impl Fn(T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    let failed = AtomicUsize::new(usize::MAX);
    let work_on = |(index, item): (usize, T)| {
        if index >= failed.load(Relaxed) {
            return None;
        }
        let result = work(item);
        if result.is_err() {
            failed.fetch_min(index, Relaxed);
        }
        Some(result)
    };
    let results: Vec<Option<Result<U>>> = items.into_par_iter().with_max_len(1).enumerate().map(work_on).collect();
    results.into_iter().flatten().collect()
}
