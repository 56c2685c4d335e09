//! Requests to one web server, with retries. Redirects never send the server's token to another host.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use reqwest::Response;
use reqwest::header::{ACCEPT_ENCODING, AUTHORIZATION, HeaderValue, RANGE};
use url::{Origin, Url};

use super::client_options::connect;
use super::runtime::Turns;
use super::settings::{MAX_PAUSE, Settings};
use super::shared::SharedClients;
use crate::error::{Error, ErrorKind, Result, error};
use crate::memory::{PerProcess, reserve};
use crate::source::digest::hash_of;

const MAX_REDIRECTS: usize = 10;
const FIRST_PAUSE: Duration = Duration::from_millis(100);

/// Why one attempt failed.
pub(super) enum Fault {
    /// Worth retrying, after the delay that the server asked for.
    Passing(Error, Duration),
    /// The server accepts no requests for this long.
    RateLimited(Error, Duration),
    Lasting(Error),
}

pub(super) type Attempt<T> = Result<T, Fault>;

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Lasting(error)
    }
}

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Self {
        Self::Lasting(error.into())
    }
}

pub(super) struct Client {
    settings: Settings,
    /// The only scheme, host and port that the token is sent to.
    origin: Origin,
    authorization: Option<HeaderValue>,
    client: PerProcess<reqwest::Client>,
    pub turns: Turns,
}

impl Client {
    pub fn shared(server: &Url, settings: Settings) -> Result<Arc<Self>> {
        static CLIENTS: SharedClients<Client> = SharedClients::new();
        CLIENTS.get_or_make(hash_of(&(server.origin(), settings.hash_of_options())), || Self::new(server, settings))
    }

    fn new(server: &Url, settings: Settings) -> Result<Self> {
        let header = settings.token().map(|token| HeaderValue::try_from(format!("Bearer {}", token)));
        let mut authorization = header.transpose().map_err(|_| error!(Value, "the token is not one line of text"))?;
        authorization.iter_mut().for_each(|header| header.set_sensitive(true));
        let client =
            Self { settings, origin: server.origin(), authorization, client: PerProcess::new(), turns: Turns::new() };
        client.connected()?;
        Ok(client)
    }

    fn connected(&self) -> Result<&reqwest::Client> {
        self.client.get_or_make(|| connect(&self.settings))
    }

    /// Retries `attempt` on transient errors, for as long as the settings allow.
    pub async fn retrying<T>(&self, mut attempt: impl AsyncFnMut() -> Attempt<T>) -> Result<T> {
        let mut first_fault = None;
        let mut pause = FIRST_PAUSE;
        let mut may_wait = self.settings.rate_limit_wait();
        loop {
            let (error, asked) = match attempt().await {
                Ok(value) => return Ok(value),
                Err(Fault::Lasting(error)) => return Err(error),
                Err(Fault::RateLimited(error, wait)) => {
                    let wait = wait.max(MAX_PAUSE / 2);
                    may_wait = may_wait.checked_sub(wait).ok_or(error)?;
                    tokio::time::sleep(wait).await;
                    continue;
                }
                Err(Fault::Passing(error, asked)) => (error, asked),
            };
            let left = self.settings.retry().saturating_sub(first_fault.get_or_insert_with(Instant::now).elapsed());
            if left.is_zero() {
                return Err(error);
            }
            tokio::time::sleep(pause.max(asked).min(left)).await;
            pause = MAX_PAUSE.min(2 * pause);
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
            let answer = request.send().await.map_err(|cause| self.fault(cause))?;
            match (answer.status().as_u16(), header(&answer, "location")) {
                (301..=303 | 307 | 308, Some(location)) => {
                    url = url.join(location).map_err(|_| error!(Io, "the server redirects to what is not a URL"))?;
                    // A connection is reused only if its response has been read.
                    finish(answer).await;
                }
                (429, _) if let Some(wait) = rate_limit_reset(&answer) => {
                    let advice =
                        format!("its rate limit ends in {} s, and retry_seconds says how long to wait", wait.as_secs());
                    return Err(Fault::RateLimited(
                        refusal(&answer).reworded(|cause| format!("{cause}; {advice}")),
                        wait,
                    ));
                }
                (408 | 429 | 500 | 502.., _) => {
                    let seconds = header(&answer, "retry-after").and_then(|seconds| seconds.parse().ok());
                    return Err(Fault::Passing(refusal(&answer), Duration::from_secs(seconds.unwrap_or(0))));
                }
                _ => return Ok(answer),
            }
        }
        Err(error!(Io, "the server redirects more than {MAX_REDIRECTS} times").into())
    }

    /// The next bytes of a body, or None at its end.
    pub async fn part(&self, answer: &mut Response) -> Attempt<Option<Bytes>> {
        answer.chunk().await.map_err(|cause| self.fault(cause))
    }

    pub async fn body(&self, mut answer: Response) -> Attempt<Bytes> {
        let mut bytes = Vec::new();
        reserve(&mut bytes, answer.content_length().unwrap_or(0) as usize)?;
        while let Some(part) = self.part(&mut answer).await? {
            reserve(&mut bytes, part.len())?;
            bytes.extend_from_slice(&part);
        }
        Ok(bytes.into())
    }

    fn fault(&self, cause: reqwest::Error) -> Fault {
        let is_lasting = cause.is_builder();
        let error = self.settings.error(ErrorKind::Io, &cause);
        if is_lasting { Fault::Lasting(error) } else { Fault::Passing(error, Duration::ZERO) }
    }
}

/// Drains the little that should remain of a response, so that its connection can be reused.
pub(super) async fn finish(mut answer: Response) {
    for _ in 0..4 {
        if !matches!(answer.chunk().await, Ok(Some(_))) {
            return;
        }
    }
}

pub(super) fn header<'a>(answer: &'a Response, name: &str) -> Option<&'a str> {
    std::str::from_utf8(answer.headers().get(name)?.as_bytes()).ok()
}

/// The time until exhausted rate limits reset, from a header such as `RateLimit: "api";r=0;t=55`.
fn rate_limit_reset(answer: &Response) -> Option<Duration> {
    let of_limit = |limit: &str| {
        let value = |name| limit.split(';').find_map(|part| part.trim().strip_prefix(name)?.parse::<u64>().ok());
        value("t=").filter(|_| value("r=").is_none_or(|remaining| remaining == 0))
    };
    header(answer, "ratelimit")?.split(',').filter_map(of_limit).max().map(Duration::from_secs)
}

/// The error for an unsuccessful response. The Hub sends its reason in a header.
pub(super) fn refusal(answer: &Response) -> Error {
    let status = answer.status();
    match (header(answer, "x-error-code"), status.as_u16()) {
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
