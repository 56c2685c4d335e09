//! The files that a path, a glob or a URL matches.

use std::sync::Arc;

use bytes::Bytes;

use super::blob::{Blob, start_of};
use crate::error::Result;

/// A file that a source matches.
#[derive(Clone)]
pub(in crate::source) struct FoundFile {
    /// The name for messages, with no secrets.
    pub name: String,
    /// The full path or URL, with `/` between folders.
    pub path: String,
    /// A hash of the size and the modification time or version.
    pub stamp: u64,
    pub blob: Arc<dyn Blob>,
}

impl FoundFile {
    /// The first `len` bytes, or all of a shorter file. An error names the file.
    pub fn start(&self, len: u64) -> Result<Bytes> {
        start_of(&*self.blob, len).map_err(|error| error.in_file(&self.name))
    }

    /// The names of the folders between `folder` and the file.
    pub fn folders_below(&self, folder: &str) -> Vec<&str> {
        self.below(folder).rsplit_once('/').map(|(folders, _)| folders.split('/').collect()).unwrap_or_default()
    }

    /// The path relative to `folder`, which must contain the file.
    pub fn below(&self, folder: &str) -> &str {
        self.path.strip_prefix(folder).unwrap_or(&self.path).trim_start_matches('/')
    }

    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// The file's folder and all its ancestors, each with a trailing `/`.
    pub fn folders(&self) -> impl Iterator<Item = &str> {
        self.path.match_indices('/').map(|(slash, _)| &self.path[..=slash])
    }

    /// The file's folder, with a trailing `/`.
    pub fn folder(&self) -> &str {
        &self.path[..self.path.len() - self.file_name().len()]
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(in crate::source) enum LocationKind {
    File,
    Folder,
    Glob,
}

/// The files that one path, glob or URL matches.
pub(in crate::source) struct Listing {
    pub kind: LocationKind,
    /// The folder that was searched, which is a prefix of each file's `path`.
    pub base: String,
    pub files: Vec<FoundFile>,
}
