//! Classifies paths, URLs and file names by their text alone.

use std::path::Path;

use super::cache::ENTRY_PREFIX;
use crate::error::{Error, error};

/// `location` as a URL, unless it is local.
pub(crate) fn as_url(location: &Path) -> Option<&str> {
    let is_remote = |scheme: &str| scheme != "file" && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric());
    location.to_str().filter(|text| text.split_once("://").is_some_and(|(scheme, _)| is_remote(scheme)))
}

/// Which names a listing skips.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::source) enum Hidden {
    Dots,
    /// The convention of Spark and Hive.
    DotsAndUnderscores,
}

impl Hidden {
    pub fn has(self, name: &str) -> bool {
        let is_marked = self == Self::DotsAndUnderscores && name.starts_with('_') && !name.contains('=');
        is_marked || name.starts_with('.') || name.starts_with("~$") || name.starts_with(ENTRY_PREFIX)
    }

    /// Whether listing a folder includes this name. A table's log is included, since it identifies the kind of folder.
    pub fn is_searched(self, name: &str) -> bool {
        !self.has(name) || is_log(name)
    }
}

pub(in crate::source) fn is_log(name: &str) -> bool {
    name == "_delta_log" || name == "_spark_metadata" || name.starts_with(".hoodie")
}

/// The folder before the first wildcard and the pattern from there on, if there is a wildcard.
pub(in crate::source) fn split_glob(location: &str) -> Option<(&str, &str)> {
    let wildcard = location.find(['*', '?', '['])?;
    Some(location.split_at(location[..wildcard].rfind('/').map_or(0, |slash| slash + 1)))
}

/// The components of a relative path with `.` and `..` resolved, or None if it escapes its starting folder.
pub(in crate::source) fn names_below(path: &str) -> Option<Vec<&str>> {
    let mut names = Vec::new();
    for name in path.split('/') {
        match name {
            "" | "." => {}
            ".." => _ = names.pop()?,
            name => names.push(name),
        }
    }
    Some(names)
}

/// The innermost folder that is, or contains, each of `folders`. None if there are no folders, or no such folder.
pub(in crate::source) fn common_ancestor<'a>(folders: impl Iterator<Item = &'a str> + Clone) -> Option<&'a str> {
    let contains_all = |outer: &&Path| folders.clone().all(|folder| Path::new(folder).starts_with(outer));
    Path::new(folders.clone().next()?).ancestors().find(contains_all)?.to_str()
}

pub(in crate::source) fn outside(root: &str) -> Error {
    error!(Value, "it leads outside {root}; to allow that, pass a root= that contains it")
}
