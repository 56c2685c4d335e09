//! The files that a path, a glob or a URL reaches.

use std::sync::Arc;

use super::blob::Blob;

/// A file that a source reaches.
#[derive(Clone)]
pub(in crate::source) struct FoundFile {
    /// What messages call it. It holds no secret.
    pub name: String,
    /// Where it is, in full, with `/` between folders.
    pub path: String,
    /// A hash of its size and its date or version.
    pub stamp: u64,
    pub blob: Arc<dyn Blob>,
}

impl FoundFile {
    /// Its path from `folder`, which holds it.
    pub fn below(&self, folder: &str) -> &str {
        self.path.strip_prefix(folder).unwrap_or(&self.path).trim_start_matches('/')
    }

    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// Its folder and all those above it, each with a `/` at the end.
    pub fn folders(&self) -> impl Iterator<Item = &str> {
        self.path.match_indices('/').map(|(slash, _)| &self.path[..=slash])
    }

    /// Its folder, with a `/` at the end.
    pub fn folder(&self) -> &str {
        &self.path[..self.path.len() - self.file_name().len()]
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(in crate::source) enum PlaceKind {
    File,
    Folder,
    Glob,
}

/// The files at one place.
pub(in crate::source) struct Listing {
    pub kind: PlaceKind,
    /// The folder that was searched, spelled as the start of each file's `path`.
    pub base: String,
    pub files: Vec<FoundFile>,
}
