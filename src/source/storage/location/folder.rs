//! A local folder whose files are opened by path.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

use crate::error::{Result, bail};
use crate::source::storage::blob::Blob;
use crate::source::storage::local::{LocalFile, expanded};
use crate::source::storage::names::{as_url, names_below, outside};

pub(super) struct LocalFolder {
    /// Absolute, with symbolic links unresolved.
    location: String,
    /// The canonical path.
    real: PathBuf,
    /// The folders where the Hub's client stores the files that this folder links to.
    blobs: Vec<PathBuf>,
    follows_links: bool,
}

impl LocalFolder {
    pub fn new(location: &str, follows_links: bool) -> Result<Self> {
        let location = std::path::absolute(expanded(Path::new(location)).join("."))?;
        let real = location.canonicalize()?;
        let location = location.components().as_path().to_string_lossy().into_owned();
        Ok(Self { location, blobs: hub_blobs(&real), real, follows_links })
    }

    pub fn location(&self) -> &str {
        &self.location
    }

    /// The file, and a hash that changes when it does.
    pub fn open(&self, path: &str) -> Result<(Arc<dyn Blob>, u64)> {
        let file = self.file(path)?;
        let stamp = file.stamp();
        Ok((Arc::new(file), stamp))
    }

    pub fn read(&self, path: &str) -> Result<Bytes> {
        let file = self.file(path)?;
        let bytes = file.open()?.read_range(0..file.size())?;
        file.check_unchanged()?;
        Ok(bytes)
    }

    fn file(&self, path: &str) -> Result<LocalFile> {
        if as_url(Path::new(path)).is_some() {
            return Err(outside(&self.location));
        }
        let path = if path.starts_with("file://") { expanded(Path::new(path)) } else { path.into() };
        let real = match self.real.join(&path).canonicalize() {
            Ok(real) if real.starts_with(&self.real) => real,
            _ if !self.is_lexically_inside(&path) => return Err(outside(&self.location)),
            Ok(real) if self.follows_links || self.blobs.iter().any(|blobs| real.starts_with(blobs)) => real,
            Ok(real) => bail!(
                Value,
                "it is a link that leads outside {}, to {}; to allow that, pass a root= that contains the target",
                self.location,
                real.display()
            ),
            Err(cause) => return Err(cause.into()),
        };
        let metadata = real.metadata()?;
        if !metadata.is_file() {
            bail!(Value, "expected a file, found a folder, a pipe or a device");
        }
        LocalFile::new(&real, &metadata)
    }

    /// Whether the path would be inside the folder if there were no symbolic links.
    fn is_lexically_inside(&self, path: &Path) -> bool {
        let below = path.strip_prefix(&self.location).or_else(|_| path.strip_prefix(&self.real)).unwrap_or(path);
        below.is_relative() && names_below(&below.to_string_lossy()).is_some()
    }
}

/// A download from the Hub is `<cache>/<repository>/snapshots/<commit>`, whose files are links into `blobs`.
fn hub_blobs(folder: &Path) -> Vec<PathBuf> {
    let snapshots = folder.ancestors().filter(|folder| folder.ends_with("snapshots"));
    let is_repository = |folder: &&Path| folder.file_name().is_some_and(|name| name.to_string_lossy().contains("--"));
    let repository = snapshots.filter_map(Path::parent).find(is_repository);
    repository.into_iter().flat_map(|repository| repository.ancestors().take(2)).map(|one| one.join("blobs")).collect()
}
