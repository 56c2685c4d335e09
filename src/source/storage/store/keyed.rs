//! What a bucket and a repository have in common.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::LocalBoxFuture;

use crate::error::Result;
use crate::source::storage::blob::Blob;

/// A bucket or a repository: files under keys, with `/` between folders.
pub(super) trait Store: Send + Sync {
    /// What each file's URL starts with. On the Hub, it holds the commit.
    fn url(&self) -> &str;

    fn file(&self, key: &str) -> Result<Entry>;

    /// All the files in a folder and below it. A folder that does not exist has none.
    fn files_below(&self, folder: &str) -> Result<Vec<Entry>>;

    /// All of a file, in one request.
    fn read<'a>(&'a self, key: &'a str) -> LocalBoxFuture<'a, Result<Bytes>>;
}

/// A file that was found.
pub(super) struct Entry {
    pub key: String,
    /// Changes when the file does.
    pub stamp: u64,
    pub blob: Arc<dyn Blob>,
}
