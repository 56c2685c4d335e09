//! Parallel work whose error does not depend on timing.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rayon::prelude::*;

use crate::error::Result;

/// The results in order, or the error of the first item that fails. Items after a failure are not started.
pub(super) fn try_map<T: Sync, U: Send>(items: &[T], work: impl Fn(&T) -> Result<U> + Sync) -> Result<Vec<U>> {
    let failed = AtomicUsize::new(usize::MAX);
    let work_on = |(index, item): (usize, &T)| {
        (index < failed.load(Relaxed)).then(|| work(item).inspect_err(|_| _ = failed.fetch_min(index, Relaxed)))
    };
    items.par_iter().enumerate().filter_map(work_on).collect::<Vec<_>>().into_iter().collect()
}
