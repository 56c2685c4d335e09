//! Repositories on the Hugging Face Hub.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::LocalBoxFuture;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use reqwest::{Response, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;

use super::http::{Client, header, status_error};
use super::keyed::{Entry, Store};
use super::runtime::wait;
use super::settings::Settings;
use super::web::Link;
use crate::error::{ErrorKind, Result, bail, error};
use crate::source::digest::hash_of;
use crate::source::storage::hugging_face::is_offline;

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const PREFIX: &str = "hf://datasets/";
/// A model's name may be a mistyped path on a machine with no network, which should be reported quickly.
const MODEL_RETRY: Duration = Duration::from_secs(10);
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// A parsed `hf://datasets/owner/name[@revision]/key`.
pub(super) struct HubUrl<'a> {
    pub repository: &'a str,
    pub revision: String,
    /// The part of the URL before the key.
    pub prefix: &'a str,
    pub key: &'a str,
}

impl<'a> HubUrl<'a> {
    pub fn parse(url: &'a str) -> Result<Self> {
        let malformed = || error!(Value, "expected hf://datasets/owner/name[@revision]/path");
        let has_prefix = url.get(..PREFIX.len()).is_some_and(|start| start.eq_ignore_ascii_case(PREFIX));
        let rest = url.get(PREFIX.len()..).filter(|_| has_prefix).ok_or_else(malformed)?;
        let names: Vec<&str> = rest.split('/').collect();
        // These revisions are known to contain slashes, so they need not be escaped.
        let count = match names[..] {
            [_, name, "convert" | "pr", _, ..] if name.ends_with("@refs") => 4,
            [_, _, ..] => 2,
            _ => return Err(malformed()),
        };
        let len = names[..count].iter().map(|name| name.len() + 1).sum::<usize>() - 1;
        let (repository, revision) = split_revision(&rest[..len]).ok_or_else(malformed)?;
        if !repository.contains('/') {
            return Err(malformed());
        }
        let (prefix, key) = url.split_at(PREFIX.len() + len);
        Ok(Self { repository, revision, prefix, key: key.strip_prefix('/').unwrap_or(key) })
    }
}

/// Splits `owner/name[@revision]` into repository and revision, if it is well formed.
fn split_revision(text: &str) -> Option<(&str, String)> {
    let (repository, revision) = text.split_once('@').unwrap_or((text, "main"));
    let is_name = |name: &str| {
        !name.starts_with('.')
            && !name.is_empty()
            && name.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_.".contains(&c))
    };
    let revision = match percent_decode_str(revision).decode_utf8().ok()?.as_ref() {
        "" | "." | ".." => return None,
        // The shorthand of DuckDB and Polars for the Hub's automatic Parquet conversion.
        "~parquet" => "refs/convert/parquet".to_owned(),
        other => other.to_owned(),
    };
    (repository.matches('/').count() <= 1 && repository.split('/').all(is_name)).then_some((repository, revision))
}

fn is_commit(revision: &str) -> bool {
    revision.len() == 40 && revision.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// `url` at the commit of `pinned`, if both are in one repository on the Hub.
pub(in crate::source) fn pinned_like(url: &str, pinned: &str) -> Option<String> {
    let url = HubUrl::parse(url).ok()?;
    let pinned = HubUrl::parse(pinned).ok()?;
    let is_same = url.repository == pinned.repository && is_commit(&pinned.revision);
    is_same.then(|| format!("{}/{}", pinned.prefix, url.key))
}

pub(super) struct Repository {
    client: Arc<Client>,
    endpoint: String,
    /// `datasets/owner/name`, or `owner/name` for a model.
    path: String,
    revision: String,
    url: String,
}

#[derive(Deserialize)]
struct Revision {
    sha: String,
}

#[derive(Deserialize)]
struct TreeItem {
    #[serde(rename = "type")]
    kind: String,
    path: String,
    #[serde(default)]
    size: u64,
}

impl Repository {
    /// Opens a dataset, pinned to the commit that its revision currently points to.
    pub fn dataset(url: &HubUrl, settings: Settings) -> Result<Self> {
        if is_offline() {
            bail!(
                Io,
                "HF_HUB_OFFLINE forbids requests to the Hub; unset it, or pass the folder that `hf download` gave"
            );
        }
        let mut dataset = Self::new(format!("datasets/{}", url.repository), url.revision.clone(), settings)?;
        if !is_commit(&dataset.revision) {
            let (Revision { sha }, _) = dataset.send(&dataset.api("revision", "?expand=sha")?)?;
            if !is_commit(&sha) {
                bail!(Io, "the Hub names no commit for the revision '{}'", url.revision);
            }
            dataset.revision = sha;
        }
        dataset.url = format!("hf://{}@{}", dataset.path, dataset.revision);
        Ok(dataset)
    }

    /// A model, whose files are fetched by name. This makes no request.
    pub fn model(name: &str, settings: Settings) -> Result<Self> {
        let malformed = || error!(NotFound, "'{name}' is not the name of a model on the Hub, such as 'owner/name'");
        let (repository, revision) = split_revision(name).ok_or_else(malformed)?;
        Self::new(repository.to_owned(), revision, settings.retrying_at_most(MODEL_RETRY))
    }

    fn new(path: String, revision: String, settings: Settings) -> Result<Self> {
        let endpoint = settings.endpoint().unwrap_or(DEFAULT_ENDPOINT).trim().trim_end_matches('/').to_owned();
        let server = Url::parse(&endpoint).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let server = server.ok_or_else(|| error!(Value, "the Hub's endpoint (HF_ENDPOINT) is not an http(s) URL"))?;
        let url = format!("hf://{path}");
        Ok(Self { client: Client::shared(&server, settings)?, endpoint, path, revision, url })
    }

    fn api(&self, action: &str, rest: &str) -> Result<Url> {
        parsed(format!("{}/api/{}/{action}/{}{rest}", self.endpoint, self.path, escaped(&self.revision)))
    }

    fn link(&self, key: &str) -> Result<Link> {
        if key.split('/').any(|name| matches!(name, "." | "..")) {
            bail!(Value, "a path on the Hub cannot have '.' or '..' as a folder, as '{key}' has");
        }
        let key = key.split('/').map(escaped).collect::<Vec<_>>().join("/");
        let url = parsed(format!("{}/{}/resolve/{}/{key}", self.endpoint, self.path, escaped(&self.revision)))?;
        Ok(Link::new(self.client.clone(), url).pinned(is_commit(&self.revision)))
    }

    /// Fetches one page of an API response, and returns it with the URL of the next page.
    fn send<T: DeserializeOwned>(&self, url: &Url) -> Result<(T, Option<Url>)> {
        let (body, next) = wait(self.client.retrying(async || {
            let response = self.client.get(url, None).await?;
            match (response.status(), header(&response, "x-error-code")) {
                (StatusCode::OK, _) => {}
                // The Hub does not reveal to unauthorised users whether a repository exists.
                (StatusCode::UNAUTHORIZED, None) => Err(error!(
                    Io,
                    "the Hub answered 401: there is no such repository, or your token (of `hf auth login` or HF_TOKEN) does not read it"
                ))?,
                _ => Err(status_error(&response))?,
            }
            let next = next_page(&response)?;
            Ok((self.client.body(response).await?, next))
        }))?;
        let unreadable = |cause| error!(Io, "the Hub's response cannot be read: {cause}");
        Ok((serde_json::from_slice(&body).map_err(unreadable)?, next))
    }
}

impl Store for Repository {
    fn url(&self) -> &str {
        &self.url
    }

    fn file(&self, key: &str) -> Result<Entry> {
        let (blob, stamp) = self.link(key)?.open()?;
        Ok(Entry { key: key.to_owned(), stamp, blob })
    }

    fn files_below(&self, folder: &str) -> Result<Vec<Entry>> {
        let below = if folder.is_empty() { String::new() } else { format!("/{}", escaped(folder)) };
        let mut next = Some(self.api("tree", &format!("{below}?recursive=true"))?);
        let mut entries = Vec::new();
        let mut seen = HashSet::new();
        while let Some(page) = next {
            if !seen.insert(page.clone()) {
                bail!(Io, "the Hub's list of files leads back to an earlier page");
            }
            let items: Vec<TreeItem>;
            (items, next) = match self.send(&page) {
                Err(error) if error.kind() == ErrorKind::NotFound && seen.len() == 1 && !folder.is_empty() => break,
                response => response?,
            };
            for TreeItem { path, size, .. } in items.into_iter().filter(|item| item.kind == "file") {
                let stamp = hash_of(&(&self.url, &path));
                let blob = self.link(&path)?.of_size(size);
                entries.push(Entry { key: path, stamp, blob });
            }
        }
        Ok(entries)
    }

    fn read<'a>(&'a self, key: &'a str) -> LocalBoxFuture<'a, Result<Bytes>> {
        Box::pin(async move { self.link(key)?.read().await })
    }
}

fn escaped(name: &str) -> String {
    utf8_percent_encode(name, RESERVED).to_string()
}

fn parsed(url: String) -> Result<Url> {
    Url::parse(&url).map_err(|cause| error!(Value, "this is not a valid path on the Hub: {cause}"))
}

/// The target of `<URL>; rel="next"` in the `Link` headers.
fn next_page(response: &Response) -> Result<Option<Url>> {
    let headers = response.headers().get_all("link").into_iter().filter_map(|value| value.to_str().ok());
    let mut links = headers.flat_map(|links| links.split('<')).filter_map(|link| link.split_once('>'));
    let is_next = |parameters: &str| parameters.replace(['"', ' '], "").split([';', ',']).any(|one| one == "rel=next");
    let next = links.find(|(_, parameters)| is_next(parameters)).map(|(target, _)| response.url().join(target));
    next.transpose().map_err(|_| error!(Io, "the next page of the Hub's list of files has no valid URL"))
}
