//! What a place's or a file's name says by itself.

use std::path::Path;

use super::cache::ENTRY_PREFIX;
use crate::error::{Error, error};

/// The place as a URL, unless it is on this machine.
pub(crate) fn as_url(place: &Path) -> Option<&str> {
    let is_remote = |scheme: &str| scheme != "file" && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric());
    place.to_str().filter(|text| text.split_once("://").is_some_and(|(scheme, _)| is_remote(scheme)))
}

/// Which names a search passes over.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::source) enum Hidden {
    Dots,
    /// By the custom of Spark and Hive.
    DotsAndUnderscores,
}

impl Hidden {
    pub fn has(self, name: &str) -> bool {
        let is_marked = self == Self::DotsAndUnderscores && name.starts_with('_') && !name.contains('=');
        is_marked || name.starts_with('.') || name.starts_with("~$") || name.starts_with(ENTRY_PREFIX)
    }

    /// Whether the search of a folder takes in this name. A table's log is listed, since it shows what the folder is.
    pub fn is_searched(self, name: &str) -> bool {
        !self.has(name) || is_log(name)
    }
}

pub(in crate::source) fn is_log(name: &str) -> bool {
    name == "_delta_log" || name == "_spark_metadata" || name.starts_with(".hoodie")
}

/// The folder before the first wildcard and the pattern from there on, if there is a wildcard.
pub(crate) fn split_glob(place: &str) -> Option<(&str, &str)> {
    let wildcard = place.find(['*', '?', '['])?;
    Some(place.split_at(place[..wildcard].rfind('/').map_or(0, |slash| slash + 1)))
}

/// The folders and the file that a relative path goes through, unless it climbs above its start.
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

pub(in crate::source) fn outside(root: &str) -> Error {
    error!(Value, "it leads outside {root}; if that is meant, pass a root= that holds it")
}
