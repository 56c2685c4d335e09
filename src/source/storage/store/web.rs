//! One file on a web server. It is read by ranges where that is safe, and otherwise downloaded.

use std::hash::Hasher;
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use reqwest::{Response, StatusCode};
use tokio::sync::Mutex;
use twox_hash::XxHash64;
use url::Url;

use super::http::{Attempt, AttemptError, Client, finish, header, status_error};
use super::runtime::wait;
use crate::error::{Result, error};
use crate::memory::{Block, PerProcess};
use crate::source::digest::hash_of;
use crate::source::storage::blob::{Access, AnonymousFile, Blob, Remote, changed};

/// How many times to request a new signed URL when the redirect's target rejects it.
const SIGNING_ATTEMPTS: usize = 3;

/// A file's URL.
pub(super) struct Link {
    client: Arc<Client>,
    url: Url,
    /// Whether the URL's contents are immutable, as when it includes a commit.
    is_pinned: bool,
    /// The last redirect target, which may be the URL itself. Locked while one request resolves it for all.
    target: PerProcess<Mutex<Option<Url>>>,
}

impl Link {
    pub fn new(client: Arc<Client>, url: Url) -> Self {
        Self { client, url, is_pinned: false, target: PerProcess::new() }
    }

    pub fn pinned(self, is_pinned: bool) -> Self {
        Self { is_pinned, ..self }
    }

    /// The file of a pinned link, whose size is known.
    pub fn of_size(self, size: u64) -> Arc<dyn Blob> {
        Arc::new(WebFile { link: self, size, validator: None })
    }

    pub async fn read(&self) -> Result<Bytes> {
        self.client.retrying(async || self.client.body(self.get_whole().await?).await).await
    }

    /// The file, and a hash that changes when it does.
    pub fn open(self) -> Result<(Arc<dyn Blob>, u64)> {
        Ok(match wait(self.client.retrying(async || self.probe().await))? {
            Probed::Downloaded { file, checksum } => (Arc::new(file), checksum),
            Probed::Ranged { size, validator } => {
                // Some servers derive their ETags from only the modification time and size.
                let stamp = hash_of(&(self.url.as_str(), size, &validator));
                (Arc::new(WebFile { link: self, size, validator }), stamp)
            }
        })
    }

    async fn probe(&self) -> Attempt<Probed> {
        // Not a HEAD request, for which a signed URL is not valid.
        let response = self.get(Some(&(0..1))).await?;
        let validator = Validator::of(&response).filter(|_| !self.is_pinned);
        match (response.status(), content_range(&response)) {
            // With no validator, ranges of an old and a new version of the file could not be distinguished.
            (StatusCode::PARTIAL_CONTENT, Some((_, Some(size)))) if self.is_pinned || validator.is_some() => {
                finish(response).await;
                Ok(Probed::Ranged { size, validator })
            }
            (StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE, _) => {
                finish(response).await;
                self.download(self.get_whole().await?).await
            }
            (StatusCode::OK, _) => self.download(response).await,
            _ => Err(status_error(&response).into()),
        }
    }

    async fn download(&self, mut response: Response) -> Attempt<Probed> {
        let mut file = tempfile::tempfile()?;
        let mut hasher = XxHash64::default();
        while let Some(frame) = self.client.next_bytes(&mut response).await? {
            hasher.write(&frame);
            file.write_all(&frame)?;
        }
        Ok(Probed::Downloaded { file: AnonymousFile::new(file)?, checksum: hasher.finish() })
    }

    async fn get_whole(&self) -> Attempt<Response> {
        let response = self.get(None).await?;
        if response.status() == StatusCode::OK { Ok(response) } else { Err(status_error(&response).into()) }
    }

    /// Requests the last redirect target directly. If that fails, as when a signed URL expires, resolves the URL again.
    async fn get(&self, range: Option<&Range<u64>>) -> Attempt<Response> {
        let target = self.target.get_or_make(|| Ok(Mutex::default()))?;
        let mut failed = None;
        for _ in 0..SIGNING_ATTEMPTS {
            let mut known = target.lock().await;
            let Some(url) = known.clone().filter(|url| Some(url) != failed.as_ref()) else {
                // If this request fails, the others must not queue up to fail one by one.
                *known = Some(self.url.clone());
                let response = self.get_uncached(range).await?;
                if response.status().is_success() {
                    *known = Some(response.url().clone());
                }
                return Ok(response);
            };
            drop(known);
            if url == self.url {
                break;
            }
            match self.client.get(&url, range).await {
                Ok(response) if response.status().is_success() => return Ok(response),
                _ => failed = Some(url),
            }
        }
        let response = self.get_uncached(range).await?;
        if response.status().is_success() && *response.url() != self.url {
            *target.lock().await = Some(response.url().clone());
        }
        Ok(response)
    }

    async fn get_uncached(&self, range: Option<&Range<u64>>) -> Attempt<Response> {
        let mut response = self.client.get(&self.url, range).await?;
        for _ in 1..SIGNING_ATTEMPTS {
            if response.url().query().is_some() && *response.url() != self.url && is_expiry(response.status()) {
                response = self.client.get(&self.url, range).await?;
            }
        }
        Ok(response)
    }
}

/// Whether some store uses this status for an expired signature.
fn is_expiry(status: StatusCode) -> bool {
    matches!(status.as_u16(), 400 | 401 | 403 | 410)
}

enum Probed {
    Ranged { size: u64, validator: Option<Validator> },
    Downloaded { file: AnonymousFile, checksum: u64 },
}

/// The header that changes when a file does.
#[derive(Hash)]
struct Validator {
    name: &'static str,
    value: String,
    /// Set if the file was modified in the same second as the response. It may change again with the same
    /// `Last-Modified`, so this time makes the cache key unique and later datasets do not reuse the cached bytes.
    fresh_at: Option<SystemTime>,
}

impl Validator {
    fn of(response: &Response) -> Option<Self> {
        let named = |name| {
            let value = Self::value_in(response, name)?;
            let fresh_at = (header(response, "date") == Some(value)).then(SystemTime::now);
            Some(Self { name, value: value.to_owned(), fresh_at })
        };
        named("etag").or_else(|| named("last-modified"))
    }

    fn value_in<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
        let value = header(response, name)?.trim_start_matches("W/").trim_matches('"');
        (!value.is_empty()).then_some(value)
    }

    fn matches(&self, response: &Response) -> bool {
        Self::value_in(response, self.name) == Some(&self.value)
    }
}

/// The offset of a response's first byte, and the size of the file if the server knows it.
fn content_range(response: &Response) -> Option<(u64, Option<u64>)> {
    let (range, size) = header(response, "content-range")?.strip_prefix("bytes")?.split_once('/')?;
    let first = range.trim_start_matches([' ', '=']).split_once('-')?.0.parse().ok()?;
    Some((first, size.trim().parse().ok()))
}

struct WebFile {
    link: Link,
    size: u64,
    /// None if the link is pinned.
    validator: Option<Validator>,
}

impl WebFile {
    async fn fetch_one(&self, range: Range<u64>) -> Result<Bytes> {
        let mut bytes = Block::recycled((range.end - range.start) as usize)?;
        let mut filled = 0;
        while filled < bytes.len() {
            let start = range.start + filled as u64;
            let rest = &mut bytes[filled..];
            filled += self.link.client.retrying(async || self.read_some(start, rest).await).await?;
        }
        Ok(Bytes::from(bytes.freeze()))
    }

    /// Fills at least one byte of `out`, and returns how many. A server may send fewer or more bytes than requested.
    async fn read_some(&self, start: u64, out: &mut [u8]) -> Attempt<usize> {
        let mut response = self.link.get(Some(&(start..start + out.len() as u64))).await?;
        let (first, size) = match (response.status(), content_range(&response)) {
            (StatusCode::PARTIAL_CONTENT, Some((first, size))) if first <= start => (first, size),
            (StatusCode::PARTIAL_CONTENT, _) => Err(error!(Io, "the server sent other bytes than were asked for"))?,
            (StatusCode::OK, _) => (0, response.content_length()),
            (StatusCode::RANGE_NOT_SATISFIABLE, _) => Err(changed())?,
            _ => Err(status_error(&response))?,
        };
        let is_same = self.validator.as_ref().is_none_or(|validator| validator.matches(&response));
        if !is_same || size.is_some_and(|size| size != self.size) {
            return Err(changed().into());
        }
        let mut unwanted = start - first;
        let mut filled = 0;
        while filled < out.len() {
            let frame = match self.link.client.next_bytes(&mut response).await {
                Ok(Some(frame)) => frame,
                _ if filled > 0 => return Ok(filled),
                Ok(None) => {
                    return Err(AttemptError::Transient(
                        error!(Io, "the server's response is truncated"),
                        Duration::ZERO,
                    ));
                }
                Err(error) => return Err(error),
            };
            let skipped = unwanted.min(frame.len() as u64) as usize;
            let taken = (frame.len() - skipped).min(out.len() - filled);
            out[filled..filled + taken].copy_from_slice(&frame[skipped..skipped + taken]);
            unwanted -= skipped as u64;
            filled += taken;
        }
        finish(response).await;
        Ok(filled)
    }
}

impl Blob for WebFile {
    fn size(&self) -> u64 {
        self.size
    }

    fn open(&self) -> Result<Access<'_>> {
        Ok(Access::Remote(self))
    }

    /// The query is included, since it may be all that distinguishes two files of the same size and date.
    fn remote_version(&self) -> Option<u64> {
        Some(hash_of(&(self.link.url.as_str(), self.size, &self.validator)))
    }
}

impl Remote for WebFile {
    fn fetch(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.link.client.limiter.fetch_each(ranges, async |range| self.fetch_one(range).await)
    }
}
