//! Applies the client options of `object_store` to the HTTP client for web servers and the Hub.

use std::time::Duration;

use object_store::ClientConfigKey as Key;
use reqwest::tls::Certificate;
use reqwest::{ClientBuilder, NoProxy, Proxy};

use super::settings::{READ_TIMEOUT, Settings};
use crate::error::{ErrorKind, Result, bail, error};

/// Builds a client that does not follow redirects. This makes no request.
pub(super) fn connect(settings: &Settings) -> Result<reqwest::Client> {
    let invalid = |cause: reqwest::Error| settings.error(ErrorKind::Value, &cause);
    let is_on = |key: Key| settings.get(key.as_ref()).map(|value| flag(key, value)).transpose();
    let mut builder = ClientBuilder::new()
        .user_agent(concat!("sheaf/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .no_gzip()
        .no_brotli()
        .no_zstd()
        .no_deflate()
        .connect_timeout(Duration::from_secs(5))
        .read_timeout(READ_TIMEOUT)
        .https_only(is_on(Key::AllowHttp)? != Some(true));
    if is_on(Key::Http2Only)? == Some(true) {
        builder = builder.http2_prior_knowledge();
    } else if is_on(Key::Http1Only)? != Some(false) {
        builder = builder.http1_only();
    }
    let certificate = settings.get(Key::ProxyCaCertificate.as_ref()).map(|pem| Certificate::from_pem(pem.as_bytes()));
    let certificate = certificate.transpose().map_err(invalid)?;
    builder = match is_on(Key::NoSystemCertificates)? {
        Some(true) => builder.tls_certs_only(certificate),
        _ => builder.tls_certs_merge(certificate),
    };
    for (key, value) in settings.options().filter_map(|(name, value)| Some((name.parse().ok()?, value))) {
        builder = match key {
            Key::AllowInvalidCertificates => builder.danger_accept_invalid_certs(flag(key, value)?),
            Key::ConnectTimeout => builder.connect_timeout(duration(key, value)?),
            Key::ReadTimeout => builder.read_timeout(duration(key, value)?),
            Key::Timeout => builder.timeout(duration(key, value)?),
            Key::PoolIdleTimeout => builder.pool_idle_timeout(duration(key, value)?),
            Key::PoolMaxIdlePerHost => builder.pool_max_idle_per_host(count(key, value)? as usize),
            Key::Http2KeepAliveInterval => builder.http2_keep_alive_interval(duration(key, value)?),
            Key::Http2KeepAliveTimeout => builder.http2_keep_alive_timeout(duration(key, value)?),
            Key::Http2KeepAliveWhileIdle => builder.http2_keep_alive_while_idle(flag(key, value)?),
            Key::Http2MaxFrameSize => builder.http2_max_frame_size(count(key, value)?),
            Key::UserAgent => builder.user_agent(value),
            Key::ProxyUrl => {
                let excluded = settings.get(Key::ProxyExcludes.as_ref()).and_then(NoProxy::from_string);
                builder.proxy(Proxy::all(value).map_err(invalid)?.no_proxy(excluded))
            }
            _ => builder,
        };
    }
    builder.build().map_err(invalid)
}

fn flag(key: Key, value: &str) -> Result<bool> {
    match value.to_ascii_lowercase().as_str() {
        "1" | "true" | "on" | "yes" | "y" => Ok(true),
        "0" | "false" | "off" | "no" | "n" => Ok(false),
        _ => bail!(Value, "expected true or false for {}, found '{value}'", key.as_ref()),
    }
}

fn duration(key: Key, value: &str) -> Result<Duration> {
    let invalid = |_| error!(Value, "expected a time such as '30s' for {}, found '{value}'", key.as_ref());
    humantime::parse_duration(value).map_err(invalid)
}

fn count(key: Key, value: &str) -> Result<u32> {
    value.parse().map_err(|_| error!(Value, "expected a whole number for {}, found '{value}'", key.as_ref()))
}
