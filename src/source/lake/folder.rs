//! Finds the files that a table's log names, with the dataset's own storage options and cache.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use crate::error::{Result, error};
use crate::source::storage::blob::start_of;
use crate::source::storage::lister::Lister;
use crate::source::storage::listing::{FoundFile, Listing, LocationKind};
use crate::source::storage::names::{Hidden, as_url};
use crate::source::storage::remote::{DiskCache, RemoteFile};
use crate::source::storage::secrets::without_secrets;

/// Has no `Debug`, since `storage_options` contains secrets.
pub(super) struct TableFolder {
    root: String,
    /// The files that are known without a request, by their path from the root.
    listed: BTreeMap<String, FoundFile>,
    storage_options: Vec<(String, String)>,
    disk: Option<Arc<DiskCache>>,
}

impl TableFolder {
    pub fn new(listing: Listing, storage_options: &[(String, String)], disk: Option<Arc<DiskCache>>) -> Self {
        let above_metadata = listing.base.strip_suffix("/metadata").filter(|_| listing.kind == LocationKind::File);
        let root = above_metadata.unwrap_or(&listing.base).to_owned();
        let listed = listing.files.into_iter().map(|file| (file.below(&root).to_owned(), file)).collect();
        Self { root, listed, storage_options: storage_options.to_vec(), disk }
    }

    pub fn root(&self) -> &str {
        &self.root
    }

    pub fn listed(&self) -> &BTreeMap<String, FoundFile> {
        &self.listed
    }

    /// The full path of a location in the log.
    pub fn path_of(&self, location: &str) -> String {
        // Hadoop writes `file:/data` for `file:///data`.
        let path = location.strip_prefix("file://").or(location.strip_prefix("file:")).unwrap_or(location);
        let is_full = as_url(Path::new(path)).is_some() || Path::new(path).has_root();
        if is_full { path.to_owned() } else { format!("{}/{path}", self.root) }
    }

    pub fn find(&self, location: &str) -> Result<FoundFile> {
        let path = self.path_of(location);
        let below = path.strip_prefix(&self.root).and_then(|below| below.strip_prefix('/'));
        if let Some(file) = below.and_then(|below| self.listed.get(below)) {
            return Ok(file.clone());
        }
        // A shallow clone names another table's files. But a log must not make sheaf contact a server of its choice,
        // send one store's credentials to another, or make a remote table read local files.
        let store = kind_of_store(&self.root);
        if below.is_none() && (kind_of_store(&path) != store || store == Some("http")) {
            let cause = "the table names this file outside its own store; files in other stores are not supported";
            return Err(error!(Value, "{cause}").in_file(without_secrets(&path)));
        }
        let (mut listing, name) = Lister::new(&self.storage_options).list(Path::new(&path), Hidden::Dots)?;
        let file = listing.files.pop().filter(|_| listing.kind == LocationKind::File);
        file.ok_or_else(|| error!(NotFound, "there is no such file").in_file(name))
    }

    /// The handle through which a remote file shares requests and the cache. None for a local file.
    pub fn shared(&self, file: &FoundFile) -> Option<Arc<RemoteFile>> {
        RemoteFile::new(&file.blob, self.disk.as_ref())
    }

    pub fn read(&self, file: &FoundFile) -> Result<Bytes> {
        let blob = self.shared(file).map_or_else(|| file.blob.clone(), |remote| remote as _);
        start_of(&*blob, u64::MAX).map_err(|error| error.in_file(&file.name))
    }
}

/// One name for all the URL schemes of a store. None for this machine.
fn kind_of_store(path: &str) -> Option<&str> {
    Some(match as_url(Path::new(path))?.split(':').next()? {
        "s3a" => "s3",
        "azure" | "abfs" | "abfss" => "az",
        "https" => "http",
        scheme => scheme,
    })
}
