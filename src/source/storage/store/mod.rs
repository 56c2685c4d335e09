//! Finds and reads files in S3, Google Cloud Storage and Azure, on the Hugging Face Hub and on web servers.

mod bucket;
mod client_options;
mod folder;
mod http;
mod hub;
mod keyed;
mod region;
mod runtime;
mod search;
mod settings;
mod shared;
mod web;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use url::Url;

pub(in crate::source) use self::folder::RemoteFolder;
pub(in crate::source) use self::hub::pinned_like;
pub(in crate::source) use self::settings::Service;

use self::bucket::Bucket;
use self::folder::Target;
use self::http::Client;
use self::hub::{HubUrl, Repository};
use self::keyed::Store;
use self::settings::Settings;
use super::listing::{FoundFile, Listing, LocationKind};
use super::names::Hidden;
use super::secrets::without_secrets;
use crate::error::{Result, bail, error};
use crate::memory::lock;
use crate::source::digest::hash_of;

/// The clients of one source, which its URLs share.
pub(in crate::source) struct Stores<'a> {
    storage_options: &'a [(String, String)],
    stores: Mutex<HashMap<String, Result<Arc<dyn Store>>>>,
    servers: Mutex<HashMap<String, Arc<Client>>>,
}

impl<'a> Stores<'a> {
    pub fn new(storage_options: &'a [(String, String)]) -> Self {
        Self { storage_options, stores: Mutex::default(), servers: Mutex::default() }
    }

    /// Returns every file that `url` matches, and the URL's name for messages.
    pub fn list(&self, url: &str, hidden: Hidden) -> Result<(Listing, String)> {
        let name = public_name(url)?;
        let listing = self.target(url).and_then(|target| match target {
            Target::Key { store, prefix, key } => search::search(&*store, &prefix, &key, hidden),
            Target::Web { client, url } => web_listing(client, url, &name),
        });
        Ok((listing.map_err(|error| error.in_file(&name))?, name))
    }

    /// The folder at `url`. The only request is to the Hub, to resolve the commit.
    pub fn folder(&self, url: &str) -> Result<RemoteFolder> {
        let name = public_name(url)?;
        self.target(url).and_then(RemoteFolder::new).map_err(|error| error.in_file(name))
    }

    /// The files of a model on the Hub, which is named `owner/name[@revision]`.
    pub fn model(&self, name: &str) -> Result<RemoteFolder> {
        let store = Arc::new(Repository::model(name, self.settings(Service::Hub, name)?)?);
        RemoteFolder::new(Target::Key { store, prefix: name.to_owned(), key: String::new() })
    }

    fn target(&self, url: &str) -> Result<Target> {
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        match Service::of(url)? {
            Service::Web => {
                let url = Url::parse(url).map_err(|cause| error!(Value, "this is not a valid URL: {cause}"))?;
                Ok(Target::Web { client: self.server(&url)?, url })
            }
            Service::Hub => {
                let hub = HubUrl::parse(url)?;
                let connect = || Ok(Arc::new(Repository::dataset(&hub, self.settings(Service::Hub, url)?)?) as _);
                let store = self.store(&format!("{}@{}", hub.repository, hub.revision), connect)?;
                Ok(Target::Key { store, prefix: hub.prefix.to_owned(), key: hub.key.to_owned() })
            }
            service => {
                let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
                let prefix = format!("{}://{bucket}", scheme.to_ascii_lowercase());
                let connect = || Ok(Arc::new(Bucket::new(self.settings(service, &prefix)?)?) as _);
                Ok(Target::Key { store: self.store(&prefix, connect)?, prefix, key: key.to_owned() })
            }
        }
    }

    /// The lock is held while connecting, so that all the URLs of one revision resolve to the same commit.
    fn store(&self, name: &str, connect: impl FnOnce() -> Result<Arc<dyn Store>>) -> Result<Arc<dyn Store>> {
        let mut stores = lock(&self.stores);
        stores.entry(name.to_owned()).or_insert_with(connect).clone()
    }

    fn server(&self, url: &Url) -> Result<Arc<Client>> {
        let origin = url.origin().ascii_serialization();
        let mut servers = lock(&self.servers);
        if let Some(client) = servers.get(&origin) {
            return Ok(client.clone());
        }
        let client = Client::shared(url, self.settings(Service::Web, &origin)?)?;
        servers.insert(origin, client.clone());
        Ok(client)
    }

    fn settings(&self, service: Service, url: &str) -> Result<Settings> {
        let environment =
            std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        // The saved token comes first, so that `HF_TOKEN` overrides it.
        let saved = (service == Service::Hub).then(super::hugging_face::saved_token).flatten();
        let saved = saved.map(|token| ("hf_token".to_owned(), token));
        Settings::new(service, url, saved.into_iter().chain(environment), self.storage_options)
    }
}

/// The URL's name for messages. A URL with credentials that cannot be stripped is rejected.
fn public_name(url: &str) -> Result<String> {
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
    let has_query =
        key.split_once('?').is_some_and(|(_, query)| query.split('/').next().is_some_and(|q| q.contains('=')));
    let service = Service::of(url)?;
    let has_secret = match service {
        Service::Web => Url::parse(url).map_or(rest.contains('@'), |url| url.authority().contains('@')),
        _ => bucket.contains([':', '?']) || has_query,
    };
    if has_secret {
        bail!(Value, "a {scheme}:// URL contains credentials; pass them in storage_options instead");
    }
    Ok(if service == Service::Web { without_secrets(url) } else { url.to_owned() })
}

fn web_listing(client: Arc<Client>, url: Url, name: &str) -> Result<Listing> {
    if url.path().contains('*') {
        bail!(Value, "a web server cannot be searched; pass a list of URLs");
    }
    let (blob, version) = web::Link::new(client, url.clone()).open()?;
    // The path lacks the query, which may be all that distinguishes two files.
    let stamp = hash_of(&(url.as_str(), version));
    let file = FoundFile { name: name.to_owned(), path: name.to_owned(), stamp, blob };
    let base = name.rsplit_once('/').unwrap_or_default().0.to_owned();
    Ok(Listing { kind: LocationKind::File, base, files: vec![file] })
}
