//! Finds objects in S3, Google Cloud Storage and Azure, and on web servers.

mod object;
mod settings;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta, ObjectStoreExt};

use self::object::{Object, Store, is_out_of_range, version, wait};
use self::settings::{Service, Settings, public_url};
use super::blob::Blob;
use super::digest::hash_of;
use super::find::{Found, Listing, Reach, is_hidden, split_glob};
use crate::error::{Result, bail, error};

/// The clients of one source, which its URLs share.
pub(super) struct Stores<'a> {
    storage_options: &'a [(String, String)],
    known: Mutex<HashMap<String, Arc<Store>>>,
}

impl<'a> Stores<'a> {
    pub fn new(storage_options: &'a [(String, String)]) -> Self {
        Self { storage_options, known: Mutex::default() }
    }

    /// Every object that `url` reaches, and what messages may call that place.
    pub fn list(&self, url: &str) -> Result<(Listing, String)> {
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let service = match scheme.to_ascii_lowercase().as_str() {
            "s3" | "s3a" => Service::S3,
            "gs" => Service::Google,
            "az" | "azure" | "abfs" | "abfss" => Service::Azure,
            "http" | "https" => Service::Web,
            _ => bail!(Value, "expected a URL that starts with s3://, gs://, az:// or https://, found {scheme}://"),
        };
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        let has_query =
            key.split_once('?').is_some_and(|(_, query)| query.split('/').next().is_some_and(|q| q.contains('=')));
        let has_secret = match service {
            Service::Web => url::Url::parse(url).map_or(rest.contains('@'), |url| url.authority().contains('@')),
            _ => bucket.contains([':', '?']) || has_query,
        };
        if has_secret {
            bail!(Value, "a {scheme}:// URL holds credentials; pass them in storage_options instead");
        }
        let name = if service == Service::Web { public_url(url) } else { url.to_owned() };
        let listing = match service {
            Service::Web => self.web_file(url, &name),
            _ => self.objects(service, &format!("{}://{bucket}", scheme.to_ascii_lowercase()), key),
        };
        Ok((listing.map_err(|error| error.in_file(&name))?, name))
    }

    fn store(&self, service: Service, url: &str) -> Result<Arc<Store>> {
        let mut known = self.known.lock().expect("nothing panics under this lock");
        if let Some(store) = known.get(url) {
            return Ok(store.clone());
        }
        let environment =
            std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let store = Arc::new(Store::new(Settings::new(service, url, environment, self.storage_options)?));
        store.client()?;
        known.insert(url.to_owned(), store.clone());
        Ok(store)
    }

    fn web_file(&self, url: &str, name: &str) -> Result<Listing> {
        let url = url::Url::parse(url).map_err(|cause| error!(Value, "this is not a valid URL: {cause}"))?;
        if url.path().contains('*') {
            bail!(Value, "a web server cannot be searched; pass a list of URLs");
        }
        // A signature covers the path as it is spelled.
        let (store, path) = match (url.query(), Path::from_url_path(url.path())) {
            (None, Ok(path)) => (self.store(Service::Web, &url.origin().ascii_serialization())?, path),
            _ => (self.store(Service::Web, url.as_str())?, Path::default()),
        };
        let (meta, blob) = wait(async {
            // Not a HEAD request, for which a signed URL is not valid.
            match store.client()?.get_opts(&path, GetOptions::new().with_range(Some(0..1))).await {
                Ok(answer) => {
                    Ok((answer.meta.clone(), Arc::new(Object { store: store.clone(), meta: answer.meta }) as _))
                }
                Err(object_store::Error::NotSupported { .. }) => store.download(&path).await,
                Err(cause) if is_out_of_range(&cause) => store.download(&path).await,
                Err(cause) => Err(store.error(cause)),
            }
        })?;
        let base = name.rsplit_once('/').unwrap_or_default().0.to_owned();
        Ok(Listing { reach: Reach::File, base, files: vec![found(name.to_owned(), &meta, blob)] })
    }

    fn objects(&self, service: Service, bucket: &str, key: &str) -> Result<Listing> {
        let store = self.store(service, bucket)?;
        let (folder, pattern) = split_glob(key).map_or((key, None), |(folder, pattern)| (folder, Some(pattern)));
        let wildcard = pattern.map(glob::Pattern::new).transpose();
        let wildcard = wildcard.map_err(|cause| error!(Value, "this is not a valid glob: {cause}"))?;
        let prefix = Path::parse(folder).map_err(|cause| error!(Value, "this is not a valid key: {cause}"))?;
        let listing = |reach, folder: &str, objects: Vec<ObjectMeta>| {
            let file = |meta: ObjectMeta| {
                let blob = Arc::new(Object { store: store.clone(), meta: meta.clone() });
                found(format!("{bucket}/{}", meta.location), &meta, blob)
            };
            let base = format!("{bucket}/{folder}").trim_end_matches('/').to_owned();
            Listing { reach, base, files: objects.into_iter().map(file).collect() }
        };
        let single = |meta| listing(Reach::File, key.rsplit_once('/').unwrap_or_default().0, vec![meta]);
        wait(async {
            let mut empty = None;
            if pattern.is_none() && !key.is_empty() && !key.ends_with('/') {
                match store.client()?.head(&prefix).await {
                    Ok(meta) if meta.size > 0 => return Ok(single(meta)),
                    // Some stores mark a folder with an empty object.
                    Ok(meta) => empty = Some(meta),
                    Err(object_store::Error::NotFound { .. }) => {}
                    Err(cause) => return Err(store.error(cause)),
                }
            }
            let is_wanted = |meta: &ObjectMeta| {
                let below = meta.location.as_ref().get(prefix.as_ref().len()..).unwrap_or_default();
                std::future::ready(is_reached(below.trim_start_matches('/'), wildcard.as_ref()))
            };
            let objects = store.client()?.list(Some(&prefix)).try_filter(is_wanted).try_collect().await;
            let objects = without_folders(objects.map_err(|cause| store.error(cause))?);
            Ok(match empty.filter(|_| objects.is_empty()) {
                Some(meta) => single(meta),
                None => listing(if pattern.is_some() { Reach::Glob } else { Reach::Folder }, folder, objects),
            })
        })
    }
}

fn found(name: String, meta: &ObjectMeta, blob: Arc<dyn Blob>) -> Found {
    Found { path: name.clone(), name, stamp: hash_of(&version(meta)), blob }
}

/// Whether a search finds the object at this path below its folder, by the same rules as for local files.
fn is_reached(below: &str, wildcard: Option<&glob::Pattern>) -> bool {
    let is_searched = |path: &str| !path.split('/').any(|name| is_hidden(name) && name != "_delta_log");
    let Some(wildcard) = wildcard else { return !below.is_empty() && is_searched(below) };
    let options = glob::MatchOptions { require_literal_separator: true, ..Default::default() };
    let has_hidden = |path: &str| path.split('/').any(is_hidden);
    below.match_indices('/').map(|(slash, _)| slash).chain([below.len()]).any(|end| {
        let (matched, rest) = below.split_at(end);
        wildcard.matches_with(matched, options)
            && (has_hidden(wildcard.as_str()) || !has_hidden(matched))
            && is_searched(rest)
    })
}

/// Leaves out the empty objects that only mark a folder.
fn without_folders(mut objects: Vec<ObjectMeta>) -> Vec<ObjectMeta> {
    let parents = objects.iter().filter_map(|meta| Some(meta.location.as_ref().rsplit_once('/')?.0.to_owned()));
    let parents: std::collections::HashSet<String> = parents.collect();
    objects.retain(|meta| {
        meta.size > 0 || (meta.location.extension().is_some() && !parents.contains(meta.location.as_ref()))
    });
    objects
}
