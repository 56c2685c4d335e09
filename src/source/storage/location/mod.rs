//! Where a dataset's files are stored, and how the file paths in its cells are resolved.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use self::folder::LocalFolder;
use super::blob::Blob;
use super::names::as_url;
use super::remote::{DiskCache, RemoteFile};
use super::secrets::without_secrets;
#[cfg(feature = "cloud")]
use super::store::{RemoteFolder, Service, Stores, pinned_like};
use crate::error::{Error, Result, error};

mod folder;

/// Has no `Debug`, since `storage_options` contains secrets.
#[derive(Clone, Default)]
pub(crate) struct DataLocation {
    /// The folder or URL that contains all the files. In-memory data has none.
    pub folder: Option<String>,
    pub storage_options: Vec<(String, String)>,
    /// Whether the cells' paths come from listing the folder, in which case symbolic links may point anywhere.
    pub follows_links: bool,
    /// Caches the byte ranges that are read from remote files.
    pub(in crate::source) disk: Option<Arc<DiskCache>>,
}

impl DataLocation {
    /// The folder that paths are relative to: `other`, or else the dataset's own.
    ///
    /// A dataset with no folder fails only when a path is read, since its cells may contain no paths.
    pub fn root(&self, other: Option<&str>) -> Result<Root> {
        if let Some(other) = other {
            return Root::at(other, self.options_for(other), self.follows_links).map(|root| self.with_disk_cache(root));
        }
        // Files from several stores have no common folder.
        let own = self.folder.as_deref().filter(|folder| Path::new(folder).is_absolute() || folder.contains("://"));
        let own = own.ok_or_else(|| error!(Value, "the dataset has no folder in which to find it; pass root="));
        let root = own.and_then(|folder| Root::at(folder, &self.storage_options, self.follows_links));
        Ok(self.with_disk_cache(root.unwrap_or_else(Root::unknown)))
    }

    fn with_disk_cache(&self, root: Root) -> Root {
        Root { disk: self.disk.clone(), ..root }
    }

    /// Pins one of the dataset's sources so that it matches the same files later: on the Hub, by adding the commit.
    pub fn pinned(&self, location: &str) -> String {
        #[cfg(feature = "cloud")]
        if let Some(pinned) = self.folder.as_deref().and_then(|folder| pinned_like(location, folder)) {
            return pinned;
        }
        location.to_owned()
    }

    /// One kind of store never receives the options, and so the secrets, that are meant for another.
    #[cfg_attr(not(feature = "cloud"), expect(unused_variables))]
    fn options_for(&self, location: &str) -> &[(String, String)] {
        #[cfg(feature = "cloud")]
        if let Some(Ok(own)) = self.folder.as_deref().map(Service::of)
            && Service::of(location).is_ok_and(|other| other != own)
        {
            return &[];
        }
        &self.storage_options
    }
}

/// A local or remote folder whose files are read by path. No path can escape it.
///
/// Errors include the path in their message. The caller adds the file, column and row.
#[derive(Clone)]
pub(crate) struct Root {
    folder: Arc<Folder>,
    disk: Option<Arc<DiskCache>>,
}

enum Folder {
    Local(LocalFolder),
    #[cfg(feature = "cloud")]
    Remote(RemoteFolder),
    /// The error to return for every path.
    Unknown(Error),
}

impl Root {
    fn of(folder: Folder) -> Self {
        Self { folder: Arc::new(folder), disk: None }
    }

    /// A root under which reading any path returns this error.
    pub fn unknown(error: Error) -> Self {
        Self::of(Folder::Unknown(error))
    }

    pub fn new(location: &str, storage_options: &[(String, String)]) -> Result<Self> {
        Self::at(location, storage_options, false)
    }

    /// The files of the model `owner/name[@revision]` on the Hugging Face Hub.
    pub fn of_model(name: &str) -> Result<Self> {
        #[cfg(feature = "cloud")]
        return Ok(Self::of(Folder::Remote(Stores::new(&[]).model(name)?)));
        #[cfg(not(feature = "cloud"))]
        Err(error!(Value, "this build cannot fetch '{name}' from the Hub; turn on the cargo feature 'cloud'"))
    }

    #[cfg_attr(not(feature = "cloud"), expect(unused_variables))]
    fn at(location: &str, storage_options: &[(String, String)], follows_links: bool) -> Result<Self> {
        let folder = match as_url(Path::new(location)) {
            #[cfg(feature = "cloud")]
            Some(url) => Folder::Remote(Stores::new(storage_options).folder(url)?),
            #[cfg(not(feature = "cloud"))]
            Some(_) => return Err(error!(Value, "this build reads no URLs; turn on the cargo feature 'cloud'")),
            None => Folder::Local(LocalFolder::new(location, follows_links).map_err(|error| error.in_file(location))?),
        };
        Ok(Self::of(folder))
    }

    /// The folder's full path or URL, with no secrets. On the Hub, it includes the commit.
    pub fn location(&self) -> &str {
        match &*self.folder {
            Folder::Local(folder) => folder.location(),
            #[cfg(feature = "cloud")]
            Folder::Remote(folder) => folder.url(),
            Folder::Unknown(_) => "",
        }
    }

    pub fn is_remote(&self) -> bool {
        !matches!(&*self.folder, Folder::Local(_) | Folder::Unknown(_))
    }

    /// The name of the file at `path` in messages.
    pub fn name_of(&self, path: &str) -> String {
        match &*self.folder {
            #[cfg(feature = "cloud")]
            Folder::Remote(folder) => folder.name_of(path),
            _ if path.contains("://") => without_secrets(path),
            _ => Path::new(self.location()).join(path).display().to_string(),
        }
    }

    /// Reads a whole file, in one request.
    pub fn read(&self, path: &str) -> Result<Bytes> {
        self.read_all(&[path]).remove(0)
    }

    /// Reads whole files concurrently.
    pub fn read_all(&self, paths: &[&str]) -> Vec<Result<Bytes>> {
        let files = match &*self.folder {
            Folder::Local(folder) => paths.iter().map(|path| folder.read(path)).collect(),
            #[cfg(feature = "cloud")]
            Folder::Remote(folder) => folder.read_all(paths),
            Folder::Unknown(error) => vec![Err(error.clone()); paths.len()],
        };
        files.into_iter().zip(paths).map(|(file, path)| file.map_err(|error| self.read_error(path, error))).collect()
    }

    /// Opens a file for range reads.
    pub fn open(&self, path: &str) -> Result<Arc<dyn Blob>> {
        Ok(self.open_stamped(path)?.0)
    }

    /// As [`Self::open`], and also returns the file's [stamp](Self::stamp).
    pub fn open_stamped(&self, path: &str) -> Result<(Arc<dyn Blob>, u64)> {
        let (blob, stamp) = self.find(path)?;
        Ok((RemoteFile::new(&blob, self.disk.as_ref()).map_or(blob, |remote| remote as _), stamp))
    }

    /// A hash that changes when the file does.
    pub fn stamp(&self, path: &str) -> Result<u64> {
        Ok(self.find(path)?.1)
    }

    fn find(&self, path: &str) -> Result<(Arc<dyn Blob>, u64)> {
        let found = match &*self.folder {
            Folder::Local(folder) => folder.open(path),
            #[cfg(feature = "cloud")]
            Folder::Remote(folder) => folder.open(path),
            Folder::Unknown(error) => Err(error.clone()),
        };
        found.map_err(|error| self.read_error(path, error))
    }

    fn read_error(&self, path: &str, error: Error) -> Error {
        let message = format!("{} cannot be read: {}", self.name_of(path), error.message());
        Error::new(error.kind(), message).caused_by(error)
    }
}
