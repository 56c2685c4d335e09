//! Parallel work whose error does not depend on timing.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rayon::prelude::*;

use crate::error::Result;

/// The results in order, or the error of the first item that fails. Items after a failure are not started.
pub(crate) fn try_map<T: Sync, U: Send>(items: &[T], work: impl Fn(&T) -> Result<U> + Sync) -> Result<Vec<U>> {
    let failed = AtomicUsize::new(usize::MAX);
    let work_on = |(index, item): (usize, &T)| {
        if index >= failed.load(Relaxed) {
            return None;
        }
        let result = work(item);
        if result.is_err() {
            failed.fetch_min(index, Relaxed);
        }
        Some(result)
    };
    let results: Vec<Result<U>> = items.par_iter().enumerate().filter_map(work_on).collect();
    results.into_iter().collect()
}
