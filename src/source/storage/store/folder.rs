//! A folder in a store or on a web server, whose files are opened by path.

use std::sync::Arc;

use bytes::Bytes;
use futures::StreamExt;
use percent_encoding::percent_decode_str;
use url::Url;

use super::http::Client;
use super::keyed::Store;
use super::runtime::wait;
use super::web::Link;
use crate::error::{Error, Result, bail, error};
use crate::source::storage::blob::Blob;
use crate::source::storage::names::{names_below, outside};
use crate::source::storage::secrets::without_secrets;

/// How many whole files one call requests concurrently.
const CONCURRENT_REQUESTS: usize = 16;

pub(in crate::source) struct RemoteFolder {
    target: Target,
    /// The folder's URL, with no secrets and no trailing slash.
    url: String,
}

impl RemoteFolder {
    pub(super) fn new(target: Target) -> Result<Self> {
        let url = match &target {
            Target::Key { key, .. } if names_below(key).is_none() => bail!(Value, "this leads outside its store"),
            Target::Key { store, key, .. } => format!("{}/{key}", store.url()),
            Target::Web { url, .. } => without_secrets(url.as_str()),
        };
        Ok(Self { url: url.trim_end_matches('/').to_owned(), target })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// The name of the file at `path` in messages.
    pub fn name_of(&self, path: &str) -> String {
        if path.contains("://") { without_secrets(path) } else { format!("{}/{path}", self.url) }
    }

    /// The file, and a hash that changes when it does.
    pub fn open(&self, path: &str) -> Result<(Arc<dyn Blob>, u64)> {
        match &self.target {
            Target::Key { store, prefix, key } => {
                let entry = store.file(&self.key_of(path, [store.url(), prefix], key)?)?;
                Ok((entry.blob, entry.stamp))
            }
            Target::Web { client, url } => Link::new(client.clone(), self.url_of(path, url)?).open(),
        }
    }

    /// Reads whole files, with one request for each.
    pub fn read_all(&self, paths: &[&str]) -> Vec<Result<Bytes>> {
        let reads = futures::stream::iter(paths).map(|path| self.read(path)).buffered(CONCURRENT_REQUESTS);
        wait(async { Ok(reads.collect().await) }).unwrap_or_else(|error| vec![Err(error); paths.len()])
    }

    async fn read(&self, path: &str) -> Result<Bytes> {
        match &self.target {
            Target::Key { store, prefix, key } => store.read(&self.key_of(path, [store.url(), prefix], key)?).await,
            Target::Web { client, url } => Link::new(client.clone(), self.url_of(path, url)?).read().await,
        }
    }

    /// The key of the file at `path`. If `path` is a URL, it must start with one of the store's `prefixes`.
    fn key_of(&self, path: &str, prefixes: [&str; 2], folder: &str) -> Result<String> {
        let whole = match path.contains("://") || path.starts_with('/') {
            true => {
                let unpinned = prefixes[0].strip_prefix("hf://").and(prefixes[0].split('@').next());
                let mut prefixes = prefixes.into_iter().chain(unpinned);
                prefixes.find_map(|store| path.strip_prefix(store)?.strip_prefix('/')).map(str::to_owned)
            }
            false => Some(format!("{folder}/{path}")),
        };
        let folder = names_below(folder).unwrap_or_default();
        let names = whole.as_deref().and_then(names_below).filter(|names| names.starts_with(&folder));
        match names {
            Some(names) if names.len() > folder.len() => Ok(names.join("/")),
            Some(_) => Err(not_a_file()),
            None => Err(self.outside()),
        }
    }

    /// The URL of the file at `path`. A full URL is used unchanged, since it may be signed.
    fn url_of(&self, path: &str, folder: &Url) -> Result<Url> {
        if path.contains("://") {
            let url = Url::parse(path).map_err(|cause| error!(Value, "this is not a valid URL: {cause}"))?;
            let below = url.path().strip_prefix(folder.path().trim_end_matches('/')).filter(|b| b.starts_with('/'));
            // A server may treat an escaped slash as a slash.
            let stays = |below| names_below(&percent_decode_str(below).decode_utf8_lossy()).is_some();
            let is_inside = url.origin() == folder.origin() && below.is_some_and(stays);
            return if is_inside { Ok(url) } else { Err(self.outside()) };
        }
        let names = names_below(path).filter(|_| !path.starts_with('/')).ok_or_else(|| self.outside())?;
        if names.is_empty() {
            return Err(not_a_file());
        }
        // URL parsing drops tabs and line breaks, which could leave '..'.
        if path.contains(['\t', '\n', '\r']) {
            bail!(Value, "a path on a web server cannot contain a tab or a line break");
        }
        let mut url = folder.clone();
        url.path_segments_mut().map_err(|()| self.outside())?.pop_if_empty().extend(names);
        Ok(url)
    }

    fn outside(&self) -> Error {
        outside(&self.url)
    }
}

fn not_a_file() -> Error {
    error!(Value, "expected a file, found a folder")
}

/// What a URL points at.
pub(super) enum Target {
    /// `prefix` is the store's part of the URL, as the user wrote it.
    Key {
        store: Arc<dyn Store>,
        prefix: String,
        key: String,
    },
    Web {
        client: Arc<Client>,
        url: Url,
    },
}
