//! Requests to one web server, with retries. Redirects never send the server's token to another host.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use reqwest::Response;
use reqwest::header::{ACCEPT_ENCODING, AUTHORIZATION, HeaderValue, RANGE};
use url::{Origin, Url};

use super::client_options::connect;
use super::runtime::RequestLimiter;
use super::settings::{MAX_BACKOFF, Settings};
use super::shared::SharedClients;
use crate::error::{Error, ErrorKind, Result, error};
use crate::memory::{PerProcess, reserve};
use crate::source::digest::hash_of;

const MAX_REDIRECTS: usize = 10;
const FIRST_BACKOFF: Duration = Duration::from_millis(100);

/// Why one attempt failed.
pub(super) enum AttemptError {
    /// Worth retrying, after the delay that the server asked for.
    Transient(Error, Duration),
    /// The server accepts no requests for this long.
    RateLimited(Error, Duration),
    Permanent(Error),
}

pub(super) type Attempt<T> = Result<T, AttemptError>;

impl From<Error> for AttemptError {
    fn from(error: Error) -> Self {
        Self::Permanent(error)
    }
}

impl From<std::io::Error> for AttemptError {
    fn from(error: std::io::Error) -> Self {
        Self::Permanent(error.into())
    }
}

pub(super) struct Client {
    settings: Settings,
    /// The only scheme, host and port that the token is sent to.
    origin: Origin,
    authorization: Option<HeaderValue>,
    client: PerProcess<reqwest::Client>,
    pub limiter: RequestLimiter,
}

impl Client {
    pub fn shared(server: &Url, settings: Settings) -> Result<Arc<Self>> {
        static CLIENTS: SharedClients<Client> = SharedClients::new();
        CLIENTS.get_or_make(hash_of(&(server.origin(), settings.hash_of_options())), || Self::new(server, settings))
    }

    fn new(server: &Url, settings: Settings) -> Result<Self> {
        let header = settings.token().map(|token| HeaderValue::try_from(format!("Bearer {token}")));
        let mut authorization = header.transpose().map_err(|_| error!(Value, "the token is not one line of text"))?;
        authorization.iter_mut().for_each(|header| header.set_sensitive(true));
        let client = Self {
            settings,
            origin: server.origin(),
            authorization,
            client: PerProcess::new(),
            limiter: RequestLimiter::new(),
        };
        client.connected()?;
        Ok(client)
    }

    fn connected(&self) -> Result<&reqwest::Client> {
        self.client.get_or_make(|| connect(&self.settings))
    }

    /// Retries `attempt` on transient errors, for as long as the settings allow.
    pub async fn retrying<T>(&self, mut attempt: impl AsyncFnMut() -> Attempt<T>) -> Result<T> {
        let mut first_failure = None;
        let mut backoff = FIRST_BACKOFF;
        let mut may_wait = self.settings.rate_limit_wait();
        loop {
            let (error, asked) = match attempt().await {
                Ok(value) => return Ok(value),
                Err(AttemptError::Permanent(error)) => return Err(error),
                Err(AttemptError::RateLimited(error, wait)) => {
                    let wait = wait.max(MAX_BACKOFF / 2);
                    may_wait = may_wait.checked_sub(wait).ok_or(error)?;
                    tokio::time::sleep(wait).await;
                    continue;
                }
                Err(AttemptError::Transient(error, asked)) => (error, asked),
            };
            let left = self.settings.retry().saturating_sub(first_failure.get_or_insert_with(Instant::now).elapsed());
            if left.is_zero() {
                return Err(error);
            }
            tokio::time::sleep(backoff.max(asked).min(left)).await;
            backoff = MAX_BACKOFF.min(2 * backoff);
        }
    }

    /// Follows all redirects and returns the final response, which may have an error status.
    ///
    /// Redirects are followed here because `reqwest` sends the token again on the second hop within another host.
    pub async fn get(&self, url: &Url, range: Option<&Range<u64>>) -> Attempt<Response> {
        let mut url = url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let mut request = self.connected()?.get(url.clone()).header(ACCEPT_ENCODING, "identity");
            if let Some(range) = range {
                request = request.header(RANGE, format!("bytes={}-{}", range.start, range.end - 1));
            }
            if let Some(authorization) = self.authorization.as_ref().filter(|_| url.origin() == self.origin) {
                request = request.header(AUTHORIZATION, authorization);
            }
            let response = request.send().await.map_err(|cause| self.classify(cause))?;
            match (response.status().as_u16(), header(&response, "location")) {
                (301..=303 | 307 | 308, Some(location)) => {
                    url = url.join(location).map_err(|_| error!(Io, "the server redirects to an invalid URL"))?;
                    // A connection is reused only if its response has been read.
                    finish(response).await;
                }
                (429, _) if let Some(wait) = rate_limit_reset(&response) => {
                    let hint =
                        format!("its rate limit ends in {} s, and retry_seconds says how long to wait", wait.as_secs());
                    return Err(AttemptError::RateLimited(
                        status_error(&response).reworded(|cause| format!("{cause}; {hint}")),
                        wait,
                    ));
                }
                (408 | 429 | 500 | 502.., _) => {
                    let seconds = header(&response, "retry-after").and_then(|seconds| seconds.parse().ok());
                    return Err(AttemptError::Transient(
                        status_error(&response),
                        Duration::from_secs(seconds.unwrap_or(0)),
                    ));
                }
                _ => return Ok(response),
            }
        }
        Err(error!(Io, "the server redirects more than {MAX_REDIRECTS} times").into())
    }

    /// The next bytes of a body, or None at its end.
    pub async fn next_bytes(&self, response: &mut Response) -> Attempt<Option<Bytes>> {
        response.chunk().await.map_err(|cause| self.classify(cause))
    }

    pub async fn body(&self, mut response: Response) -> Attempt<Bytes> {
        let mut bytes = Vec::new();
        reserve(&mut bytes, response.content_length().unwrap_or(0) as usize)?;
        while let Some(frame) = self.next_bytes(&mut response).await? {
            reserve(&mut bytes, frame.len())?;
            bytes.extend_from_slice(&frame);
        }
        Ok(bytes.into())
    }

    fn classify(&self, cause: reqwest::Error) -> AttemptError {
        let is_permanent = cause.is_builder();
        let error = self.settings.error(ErrorKind::Io, &cause);
        if is_permanent { AttemptError::Permanent(error) } else { AttemptError::Transient(error, Duration::ZERO) }
    }
}

/// Drains the little that should remain of a response, so that its connection can be reused.
pub(super) async fn finish(mut response: Response) {
    for _ in 0..4 {
        if !matches!(response.chunk().await, Ok(Some(_))) {
            return;
        }
    }
}

pub(super) fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    std::str::from_utf8(response.headers().get(name)?.as_bytes()).ok()
}

/// The time until exhausted rate limits reset, from a header such as `RateLimit: "api";r=0;t=55`.
fn rate_limit_reset(response: &Response) -> Option<Duration> {
    let of_limit = |limit: &str| {
        let value =
            |name| limit.split(';').find_map(|parameter| parameter.trim().strip_prefix(name)?.parse::<u64>().ok());
        value("t=").filter(|_| value("r=").is_none_or(|remaining| remaining == 0))
    };
    header(response, "ratelimit")?.split(',').filter_map(of_limit).max().map(Duration::from_secs)
}

/// The error for an unsuccessful response. The Hub sends its reason in a header.
pub(super) fn status_error(response: &Response) -> Error {
    let status = response.status();
    match (header(response, "x-error-code"), status.as_u16()) {
        (Some("RepoNotFound"), _) => {
            error!(NotFound, "the Hub has no such repository; if it is private, run `hf auth login` or set HF_TOKEN")
        }
        (Some("RevisionNotFound"), _) => error!(NotFound, "the repository has no such revision"),
        (Some("GatedRepo"), _) => {
            error!(Io, "the repository is gated; accept its terms on the Hub, and run `hf auth login` or set HF_TOKEN")
        }
        (_, 404 | 410) => error!(NotFound, "there is no such file"),
        (_, 401) => error!(Io, "the server answered {status}; it needs a valid token"),
        _ => error!(Io, "the server answered {status}"),
    }
}
