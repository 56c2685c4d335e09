//! A store's configuration, from the environment and `storage_options`.

use std::time::Duration;

use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::{BackoffConfig, ClientOptions, ObjectStore, RetryConfig};

use super::region::RegionWatch;
use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::source::digest::hash_of;
use crate::source::storage::remote::SIZE_OPTION;
use crate::source::storage::secrets::without_secrets;

const RETRY_SECONDS: f64 = 60.0;
/// How long to wait for rate limits, unless `retry_seconds` is set. The Hub's limits last up to five minutes.
const RATE_LIMIT_WAIT: Duration = Duration::from_secs(15 * 60);
/// The longest backoff between two attempts, unless the server asks for more.
pub(super) const MAX_BACKOFF: Duration = Duration::from_secs(2);
/// A slow download may take any time, but must not stall for this long.
pub(super) const READ_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq)]
pub(in crate::source) enum Service {
    S3,
    Google,
    Azure,
    Hub,
    Web,
}

/// Has no `Debug`, since it contains secrets.
pub(super) struct Settings {
    service: Service,
    /// The bucket's URL, or the server's.
    url: String,
    /// Later options override earlier ones.
    options: Vec<(String, String)>,
    retry: Duration,
    rate_limit_wait: Duration,
}

fn is_endpoint(key: &str) -> bool {
    ["endpoint", "endpoint_url", "endpoint_url_s3", "storage_endpoint", "base_url"].contains(&unprefixed(key))
}

fn is_secret(key: &str) -> bool {
    ["key", "secret", "token", "proxy_url"].iter().any(|word| key.contains(word))
}

/// Whether the option identifies the caller.
fn is_credential(key: &str) -> bool {
    let words =
        ["key", "secret", "token", "credential", "service_account", "role_arn", "client_id", "msi", "azure_cli"];
    words.iter().any(|word| key.contains(word)) && !key.contains("sse_") && !key.contains("encryption")
}

fn unprefixed(key: &str) -> &str {
    ["aws_", "google_", "azure_", "hf_"].iter().find_map(|prefix| key.strip_prefix(prefix)).unwrap_or(key)
}

impl Service {
    pub fn of(url: &str) -> Result<Self> {
        let scheme = url.split_once("://").unwrap_or_default().0;
        Ok(match scheme.to_ascii_lowercase().as_str() {
            "s3" | "s3a" => Self::S3,
            "gs" => Self::Google,
            "az" | "azure" | "abfs" | "abfss" => Self::Azure,
            "hf" => Self::Hub,
            "http" | "https" => Self::Web,
            _ => bail!(
                Value,
                "expected a URL that starts with s3://, gs://, az://, hf:// or https://, found {scheme}://"
            ),
        })
    }

    fn knows(self, key: &str) -> bool {
        match self {
            Self::S3 => key.parse::<object_store::aws::AmazonS3ConfigKey>().is_ok(),
            Self::Google => key.parse::<object_store::gcp::GoogleConfigKey>().is_ok(),
            Self::Azure => key.parse::<object_store::azure::AzureConfigKey>().is_ok(),
            Self::Hub => {
                ["hf_token", "hf_endpoint"].contains(&key) || key.parse::<object_store::ClientConfigKey>().is_ok()
            }
            Self::Web => key == "bearer_token" || key.parse::<object_store::ClientConfigKey>().is_ok(),
        }
    }

    fn reads_variable(self, name: &str) -> bool {
        self.knows(name)
            && match self {
                Self::S3 => name.starts_with("aws_"),
                Self::Google => name.starts_with("google_"),
                Self::Azure => name.starts_with("azure_") || name == "identity_endpoint",
                Self::Hub => name.starts_with("hf_"),
                Self::Web => false,
            }
    }

    /// The canonical name of an option, given its name here or in fsspec.
    fn option_name(self, name: &str) -> String {
        match (self, name.to_ascii_lowercase().as_str()) {
            (Self::S3, "key") => "access_key_id",
            (Self::S3, "secret") => "secret_access_key",
            (Self::Google, "endpoint" | "endpoint_url") => "base_url",
            (Self::Hub, "token" | "bearer_token") => "hf_token",
            (Self::Hub, "endpoint") => "hf_endpoint",
            (_, "anon") => "skip_signature",
            (_, other) => other,
        }
        .to_owned()
    }
}

impl Settings {
    pub fn new(
        service: Service,
        url: &str,
        environment: impl Iterator<Item = (String, String)>,
        storage_options: &[(String, String)],
    ) -> Result<Self> {
        let mut given = Vec::new();
        let mut retry = Duration::from_secs_f64(RETRY_SECONDS);
        let mut rate_limit_wait = RATE_LIMIT_WAIT;
        for (name, value) in storage_options {
            // A token that is read from a file ends in a line break.
            let value = value.trim();
            match service.option_name(name) {
                key if key == "retry_seconds" => {
                    let seconds = value.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
                    retry =
                        seconds.ok_or_else(|| error!(Value, "expected a number for retry_seconds, found '{value}'"))?;
                    rate_limit_wait = retry;
                }
                key if key == SIZE_OPTION => {}
                // An unset shell or template variable expands to an empty value.
                key if service.knows(&key) && value.is_empty() => {}
                key if service.knows(&key) => given.push((key, value.to_owned())),
                _ => return Err(error!(Value, "storage_options has '{name}', which is not an option of this store")),
            }
        }
        // Explicit keys must not be mixed with the environment's session token.
        let is_overridden = |key: &str| {
            [is_credential, is_endpoint].iter().any(|is_kind| is_kind(key) && given.iter().any(|(own, _)| is_kind(own)))
        };
        let mut options: Vec<_> = environment
            .map(|(name, value)| (name.to_ascii_lowercase(), value.trim().to_owned()))
            .filter(|(key, value)| service.reads_variable(key) && !value.is_empty() && !is_overridden(key))
            .collect();
        options.extend(given);
        let is_document = |key: &str| key.ends_with("service_account_key") || key.ends_with("certificate");
        if let Some((key, _)) =
            options.iter().find(|(key, value)| !is_document(key) && value.contains(char::is_control))
        {
            bail!(Value, "the store's option {key} is not one line of text");
        }
        let endpoint = options.iter().rfind(|(key, _)| is_endpoint(key)).map(|(_, endpoint)| endpoint.as_str());
        let mut defaults = Vec::new();
        if endpoint.unwrap_or(url).starts_with("http://") {
            defaults.push(("allow_http".into(), "true".into()));
        }
        // The cloud's metadata service has no credentials for a server that is not the cloud's.
        if endpoint.is_some() && service != Service::Hub && !options.iter().any(|(key, _)| is_credential(key)) {
            defaults.push(("skip_signature".into(), "true".into()));
        }
        Ok(Self { service, url: url.to_owned(), options: [defaults, options].concat(), retry, rate_limit_wait })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn options(&self) -> impl Iterator<Item = (&str, &str)> {
        self.options.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    pub fn hash_of_options(&self) -> u64 {
        hash_of(&(&self.options, self.retry, self.rate_limit_wait))
    }

    /// A hash that identifies the bucket and its server.
    pub fn hash_of_location(&self) -> u64 {
        hash_of(&(&self.url, self.options.iter().filter(|(key, _)| is_endpoint(key)).collect::<Vec<_>>()))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.options.iter().rfind(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn endpoint(&self) -> Option<&str> {
        self.get("hf_endpoint")
    }

    /// The bearer token for the Hub or a web server. Python's `False` means no token, as in `huggingface_hub`.
    pub fn token(&self) -> Option<&str> {
        self.get("hf_token").or(self.get("bearer_token")).filter(|token| *token != "False")
    }

    /// How long a transient error is retried.
    pub fn retry(&self) -> Duration {
        self.retry
    }

    /// The longest total wait for a server's rate limits.
    pub fn rate_limit_wait(&self) -> Duration {
        self.rate_limit_wait
    }

    pub fn retrying_at_most(self, retry: Duration) -> Self {
        Self { retry: self.retry.min(retry), ..self }
    }

    /// Builds a bucket's client. `region` overrides any region in the options. This makes no request.
    pub fn connect(&self, watch: &RegionWatch, region: Option<&str>) -> Result<Box<dyn ObjectStore>> {
        let backoff = BackoffConfig { max_backoff: MAX_BACKOFF, ..Default::default() };
        let retry = RetryConfig { backoff, max_retries: usize::MAX, retry_timeout: self.retry };
        let client = ClientOptions::new().with_timeout_disabled().with_read_timeout(READ_TIMEOUT);
        let invalid = |cause: object_store::Error| self.error(ErrorKind::Value, &cause);
        macro_rules! build {
            ($builder:expr) => {{
                let mut builder = $builder.with_url(&self.url).with_retry(retry).with_client_options(client);
                for (key, value) in self.options().chain(region.map(|region| ("region", region))) {
                    builder = builder.with_config(key.parse().map_err(invalid)?, value);
                }
                Box::new(builder.build().map_err(invalid)?)
            }};
        }
        Ok(match self.service {
            Service::S3 => build!(AmazonS3Builder::new().with_http_connector(watch.clone())),
            Service::Google => build!(GoogleCloudStorageBuilder::new()),
            Service::Azure => build!(MicrosoftAzureBuilder::new()),
            Service::Hub | Service::Web => bail!(Bug, "a web server was treated as a bucket"),
        })
    }

    /// An error that describes `cause` and its root cause, with secrets redacted.
    pub fn error(&self, kind: ErrorKind, cause: &dyn std::error::Error) -> Error {
        let mut text = cause.to_string();
        let root = std::iter::successors(cause.source(), |cause| cause.source()).last().map(ToString::to_string);
        text.extend(root.filter(|root| !text.contains(root)).map(|root| format!(": {root}")));
        Error::new(kind, self.redacted(&text))
    }

    fn redacted(&self, text: &str) -> String {
        // A server's response can echo the request, so only its error code is included.
        let code = text.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<')).unwrap_or_default().0;
        let response = text.find("status code: ").map(|at| at + "status code: ".len());
        let end = response.and_then(|at| Some(at + text[at..].find(':')?)).unwrap_or(text.len());
        let mut text = format!("{} {code}", &text[..end]);
        for (_, secret) in self.options.iter().filter(|(key, value)| is_secret(key) && value.len() > 3) {
            text = text.replace(secret, "***");
        }
        let words =
            text.split_whitespace().map(|word| if word.contains("://") { without_secrets(word) } else { word.into() });
        words.collect::<Vec<_>>().join(" ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(pairs: &[(&str, &str)]) -> Vec<(String, String)> {
        pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
    }

    fn options(service: Service, environment: &[(&str, &str)], given: &[(&str, &str)]) -> Vec<(String, String)> {
        Settings::new(service, "s3://bucket", pairs(environment).into_iter(), &pairs(given)).unwrap().options
    }

    #[test]
    fn an_endpoint_without_credentials_is_asked_anonymously() {
        let anonymous = ("skip_signature".to_owned(), "true".to_owned());
        for service in [Service::S3, Service::Google, Service::Azure] {
            assert!(options(service, &[], &[("endpoint", "http://127.0.0.1:9")]).contains(&anonymous));
            assert!(!options(service, &[], &[]).contains(&anonymous));
        }
        let keys = [("AWS_ENDPOINT_URL", "http://127.0.0.1:9"), ("AWS_ACCESS_KEY_ID", "dummy")];
        assert!(options(Service::S3, &keys[..1], &[]).contains(&anonymous));
        assert!(!options(Service::S3, &keys, &[]).contains(&anonymous));
    }

    #[test]
    fn given_keys_replace_all_those_of_the_environment() {
        let environment = [("AWS_SESSION_TOKEN", "old"), ("AWS_REGION", "here"), ("TOKEN", "other")];
        let expected = [("aws_region", "here"), ("access_key_id", "a"), ("secret_access_key", "b")];
        assert_eq!(options(Service::S3, &environment, &[("key", "a"), ("SECRET", "b")]), pairs(&expected));
    }
}
