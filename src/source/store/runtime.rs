//! Waits for requests.

use std::ops::Range;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use tokio::runtime::Runtime;

use crate::error::Result;
use crate::memory::PerProcess;

/// How many requests one call has in flight.
pub(super) const CONCURRENT_REQUESTS: usize = 16;

/// Waits for `requests`, which the process's own runtime drives.
pub(super) fn wait<T>(requests: impl Future<Output = Result<T>>) -> Result<T> {
    static RUNTIME: PerProcess<Runtime> = PerProcess::new();
    let start = || {
        Ok(tokio::runtime::Builder::new_multi_thread()
            .thread_name("sheaf-io")
            .worker_threads(2)
            .enable_all()
            .build()?)
    };
    RUNTIME.get_or_make(start)?.block_on(requests)
}

/// The bytes of each range, fetched concurrently.
pub(super) fn fetch_each(
    ranges: &[Range<u64>],
    fetch: impl AsyncFn(Range<u64>) -> Result<Bytes>,
) -> Result<Vec<Bytes>> {
    let requests = futures::stream::iter(ranges).map(|range| fetch(range.clone()));
    wait(requests.buffered(CONCURRENT_REQUESTS).try_collect())
}
