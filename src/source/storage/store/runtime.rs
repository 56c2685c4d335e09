//! Runs async requests from synchronous code.

use std::ops::Range;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use tokio::runtime::Runtime;
use tokio::sync::Semaphore;

use crate::error::Result;
use crate::memory::PerProcess;
use crate::source::storage::remote::MAX_REQUESTS;

/// Blocks on `requests`, using this process's Tokio runtime.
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

/// Limits one client's concurrent range requests, across all threads, to [`MAX_REQUESTS`].
pub(super) struct RequestLimiter(PerProcess<Semaphore>);

impl RequestLimiter {
    pub fn new() -> Self {
        Self(PerProcess::new())
    }

    /// The bytes of each range, fetched concurrently.
    pub fn fetch_each(
        &self,
        ranges: &[Range<u64>],
        fetch: impl AsyncFn(Range<u64>) -> Result<Bytes>,
    ) -> Result<Vec<Bytes>> {
        let limiter = self.0.get_or_make(|| Ok(Semaphore::new(MAX_REQUESTS)))?;
        let with_permit = async |range: &Range<u64>| {
            let _permit = limiter.acquire().await;
            fetch(range.clone()).await
        };
        wait(futures::stream::iter(ranges).map(with_permit).buffered(MAX_REQUESTS).try_collect())
    }
}
