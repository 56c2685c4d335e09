//! One stored object, read by ranges.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta, ObjectStore};
use tokio::runtime::Runtime;

use super::settings::Settings;
use crate::error::{Error, ErrorKind, Result, error};
use crate::memory::PerProcess;
use crate::source::blob::{Access, Blob, HeldFile, Remote};

/// How many requests one fetch has in flight.
const CONCURRENT_REQUESTS: usize = 16;

/// A bucket or a server.
pub(super) struct Store {
    settings: Settings,
    client: PerProcess<Box<dyn ObjectStore>>,
}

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

fn changed() -> Error {
    error!(Io, "the object has changed since the dataset was opened")
}

/// Whether the answer was that the range lies past the object's end.
pub(super) fn is_out_of_range(cause: &object_store::Error) -> bool {
    cause.to_string().contains("status code: 416")
}

impl Store {
    pub fn new(settings: Settings) -> Self {
        Self { settings, client: PerProcess::new() }
    }

    pub fn client(&self) -> Result<&dyn ObjectStore> {
        Ok(self.client.get_or_make(|| self.settings.connect())?)
    }

    pub fn error(&self, cause: object_store::Error) -> Error {
        match cause {
            object_store::Error::Precondition { .. } => changed(),
            _ if is_out_of_range(&cause) => changed(),
            object_store::Error::NotFound { .. } => error!(NotFound, "there is no such object"),
            _ => self.settings.error(ErrorKind::Io, &cause),
        }
    }

    /// All of an object, in a temporary file.
    pub async fn download(&self, path: &Path) -> Result<(ObjectMeta, Arc<dyn Blob>)> {
        let answer = self.client()?.get_opts(path, GetOptions::new()).await.map_err(|cause| self.error(cause))?;
        let (meta, mut body, mut file) = (answer.meta.clone(), answer.into_stream(), tempfile::tempfile()?);
        while let Some(bytes) = body.try_next().await.map_err(|cause| self.error(cause))? {
            file.write_all(&bytes)?;
        }
        Ok((meta, Arc::new(HeldFile::new(file)?)))
    }
}

/// What changes when an object does. Listings and answers spell the same tag differently.
pub(super) fn version(meta: &ObjectMeta) -> (u64, Option<&str>, Option<i64>) {
    let tag = meta.e_tag.as_deref().map(|tag| tag.trim_start_matches("W/").trim_matches('"'));
    (meta.size, tag, tag.is_none().then(|| meta.last_modified.timestamp()))
}

pub(super) struct Object {
    pub store: Arc<Store>,
    pub meta: ObjectMeta,
}

impl Object {
    async fn fetch_one(&self, range: Range<u64>) -> Result<Bytes> {
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        // Web servers may give weak tags, which never match.
        let tag = version(&self.meta).1.filter(|_| !self.store.settings.is_web()).map(|tag| format!("\"{tag}\""));
        let options = GetOptions::new().with_range(Some(range.clone())).with_if_match(tag);
        let answer = self.store.client()?.get_opts(&self.meta.location, options).await;
        let answer = answer.map_err(|cause| self.store.error(cause))?;
        if version(&answer.meta) != version(&self.meta) {
            return Err(changed());
        }
        let bytes = answer.bytes().await.map_err(|cause| self.store.error(cause))?;
        match bytes.len() as u64 == range.end - range.start {
            true => Ok(bytes),
            false => Err(error!(Io, "asked the store for the bytes {range:?}, and got {}", bytes.len())),
        }
    }
}

impl Blob for Object {
    fn size(&self) -> u64 {
        self.meta.size
    }

    fn open(&self) -> Result<Access<'_>> {
        Ok(Access::Remote(self))
    }
}

impl Remote for Object {
    fn fetch(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let requests = futures::stream::iter(ranges).map(|range| self.fetch_one(range.clone()));
        wait(requests.buffered(CONCURRENT_REQUESTS).try_collect())
    }
}
