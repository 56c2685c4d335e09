//! The interface that buckets and Hub repositories share.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::LocalBoxFuture;

use crate::error::Result;
use crate::source::storage::blob::Blob;

/// A bucket or a repository: files under keys, with `/` between folders.
pub(super) trait Store: Send + Sync {
    /// The prefix of each file's URL. On the Hub, it includes the commit.
    fn url(&self) -> &str;

    fn file(&self, key: &str) -> Result<Entry>;

    /// Lists a folder recursively. A folder that does not exist is empty.
    fn files_below(&self, folder: &str) -> Result<Vec<Entry>>;

    /// Reads a whole file, in one request.
    fn read<'a>(&'a self, key: &'a str) -> LocalBoxFuture<'a, Result<Bytes>>;
}

/// A listed file.
pub(super) struct Entry {
    pub key: String,
    /// Changes when the file does.
    pub stamp: u64,
    pub blob: Arc<dyn Blob>,
}
