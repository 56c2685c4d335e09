//! Objects in S3, Google Cloud Storage and Azure.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use futures::future::LocalBoxFuture;
use object_store::path::{Error as PathError, Path};
use object_store::{GetOptions, GetResult, ObjectMeta, ObjectStore, ObjectStoreExt};

use super::keyed::{Entry, Store};
use super::region::RegionWatch;
use super::runtime::{RequestLimiter, wait};
use super::settings::Settings;
use super::shared::SharedClients;
use crate::error::{Error, ErrorKind, Result, error};
use crate::memory::{PerProcess, reserve};
use crate::source::digest::hash_of;
use crate::source::storage::blob::{Access, Blob, Remote, changed};

#[derive(Clone)]
pub(super) struct Bucket(Arc<Clients>);

struct Clients {
    settings: Settings,
    watch: RegionWatch,
    as_configured: PerProcess<Box<dyn ObjectStore>>,
    in_own_region: PerProcess<Box<dyn ObjectStore>>,
    limiter: RequestLimiter,
}

/// Marks an error as caused by the store's access policy.
#[derive(Debug)]
struct Forbidden;

impl std::fmt::Display for Forbidden {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the store forbids the request")
    }
}

impl std::error::Error for Forbidden {}

pub(super) fn is_forbidden(error: &Error) -> bool {
    std::error::Error::source(error).is_some_and(|cause| cause.is::<Forbidden>())
}

impl Bucket {
    pub fn new(settings: Settings) -> Result<Self> {
        static CLIENTS: SharedClients<Clients> = SharedClients::new();
        let key = hash_of(&(settings.url(), settings.hash_of_options()));
        let bucket = Self(CLIENTS.get_or_make(key, || {
            Ok(Clients {
                settings,
                watch: RegionWatch::default(),
                as_configured: PerProcess::new(),
                in_own_region: PerProcess::new(),
                limiter: RequestLimiter::new(),
            })
        })?);
        bucket.client(None)?;
        Ok(bucket)
    }

    fn client(&self, region: Option<&str>) -> Result<&dyn ObjectStore> {
        let Clients { settings, watch, as_configured, in_own_region, .. } = &*self.0;
        let client = if region.is_some() { in_own_region } else { as_configured };
        Ok(client.get_or_make(|| settings.connect(watch, region))?)
    }

    /// Sends a request, and retries it if the response says that the bucket is in another region.
    async fn send<T>(&self, request: impl AsyncFn(&dyn ObjectStore) -> object_store::Result<T>) -> Result<T> {
        let known = self.0.watch.region();
        let mut response = request(self.client(known)?).await;
        if let (Err(_), None, Some(region)) = (&response, known, self.0.watch.region()) {
            response = request(self.client(Some(region))?).await;
        }
        response.map_err(|cause| self.error(cause))
    }

    fn error(&self, cause: object_store::Error) -> Error {
        let described = self.0.settings.error(ErrorKind::Io, &cause);
        match (cause, self.0.watch.region()) {
            (object_store::Error::Precondition { .. }, _) => changed(),
            _ if described.message().contains("status code: 416") => changed(),
            (object_store::Error::NotFound { .. }, _) => error!(NotFound, "there is no such object"),
            (object_store::Error::InvalidPath { source }, _) => invalid_key(source),
            (object_store::Error::PermissionDenied { .. }, _) => described.caused_by(Forbidden),
            (_, Some(region)) => error!(Io, "{} (the bucket is in the region {region})", described.message()),
            (_, None) => described,
        }
    }

    async fn body(&self, response: GetResult) -> Result<Bytes> {
        let mut bytes = Vec::new();
        reserve(&mut bytes, (response.range.end - response.range.start) as usize)?;
        let mut parts = response.into_stream();
        while let Some(frame) = parts.try_next().await.map_err(|cause| self.error(cause))? {
            bytes.extend_from_slice(&frame);
        }
        Ok(bytes.into())
    }

    fn entry(&self, meta: ObjectMeta) -> Entry {
        let key = meta.location.to_string();
        let stamp = hash_of(&version(&meta));
        Entry { key, stamp, blob: Arc::new(Object { bucket: self.clone(), meta }) }
    }
}

fn invalid_key(cause: PathError) -> Error {
    match cause {
        PathError::EmptySegment { path } => error!(
            Value,
            "the key '{path}' has two slashes in a row, which cannot be read; if an object has that key, rename it"
        ),
        PathError::BadSegment { path, .. } => error!(
            Value,
            "the key '{path}' has a control character, or '.' or '..' as a folder, which cannot be read; \
             if an object has that key, rename it"
        ),
        other => error!(Value, "this is not a valid key: {other}"),
    }
}

impl Store for Bucket {
    fn url(&self) -> &str {
        self.0.settings.url()
    }

    fn file(&self, key: &str) -> Result<Entry> {
        let path = Path::parse(key).map_err(invalid_key)?;
        Ok(self.entry(wait(self.send(async |client| client.head(&path).await))?))
    }

    fn files_below(&self, folder: &str) -> Result<Vec<Entry>> {
        let prefix = Path::parse(format!("{folder}/")).map_err(invalid_key)?;
        let objects: Vec<ObjectMeta> = wait(self.send(async |client| client.list(Some(&prefix)).try_collect().await))?;
        Ok(objects.into_iter().map(|meta| self.entry(meta)).collect())
    }

    fn read<'a>(&'a self, key: &'a str) -> LocalBoxFuture<'a, Result<Bytes>> {
        Box::pin(async move {
            let path = Path::parse(key).map_err(invalid_key)?;
            self.body(self.send(async |client| client.get(&path).await).await?).await
        })
    }
}

/// The values that change when an object does. Listings and responses quote the same ETag differently.
fn version(meta: &ObjectMeta) -> (u64, Option<&str>, Option<i64>) {
    let tag = meta.e_tag.as_deref().map(|tag| tag.trim_start_matches("W/").trim_matches('"'));
    (meta.size, tag, tag.is_none().then(|| meta.last_modified.timestamp()))
}

struct Object {
    bucket: Bucket,
    meta: ObjectMeta,
}

impl Object {
    async fn fetch_one(&self, range: Range<u64>) -> Result<Bytes> {
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        let tag = version(&self.meta).1.map(|tag| format!("\"{tag}\""));
        let options = GetOptions::new().with_range(Some(range.clone())).with_if_match(tag);
        let response =
            self.bucket.send(async |client| client.get_opts(&self.meta.location, options.clone()).await).await;
        // The object existed when it was listed.
        let response = response.map_err(|error| if error.kind() == ErrorKind::NotFound { gone() } else { error })?;
        if version(&response.meta) != version(&self.meta) {
            return Err(changed());
        }
        let bytes = self.bucket.body(response).await?;
        match bytes.len() as u64 == range.end - range.start {
            true => Ok(bytes),
            false => Err(error!(Io, "asked the store for the bytes {range:?}, and got {}", bytes.len())),
        }
    }
}

fn gone() -> Error {
    error!(NotFound, "the object has been removed since the dataset was opened")
}

impl Blob for Object {
    fn size(&self) -> u64 {
        self.meta.size
    }

    fn open(&self) -> Result<Access<'_>> {
        Ok(Access::Remote(self))
    }

    fn remote_version(&self) -> Option<u64> {
        Some(hash_of(&(self.bucket.0.settings.hash_of_location(), &self.meta.location, version(&self.meta))))
    }
}

impl Remote for Object {
    fn fetch(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.bucket.0.limiter.fetch_each(ranges, async |range| self.fetch_one(range).await)
    }
}
