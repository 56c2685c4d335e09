//! Lists what a key matches in a store, by the same rules as a local path.

use std::collections::HashSet;

use super::keyed::{Entry, Store};
use crate::error::{ErrorKind, Result, error};
use crate::source::storage::listing::{FoundFile, Listing, LocationKind};
use crate::source::storage::names::{Hidden, split_glob};

/// Lists `key` as a file, a folder or a glob. File names start with `prefix`.
pub(super) fn search(store: &dyn Store, prefix: &str, key: &str, hidden: Hidden) -> Result<Listing> {
    let listing = |kind, folder: &str, entries: Vec<Entry>| {
        let found = |Entry { key, stamp, blob }| FoundFile {
            name: format!("{prefix}/{key}"),
            path: format!("{}/{key}", store.url()),
            stamp,
            blob,
        };
        let base = format!("{}/{folder}", store.url()).trim_end_matches('/').to_owned();
        Listing { kind, base, files: entries.into_iter().map(found).collect() }
    };
    let key = key.strip_prefix('/').unwrap_or(key);
    let single = |entry| listing(LocationKind::File, key.rsplit_once('/').unwrap_or_default().0, vec![entry]);
    let may_be_file = !key.is_empty() && !key.ends_with('/') && !key.contains('*');
    // Some stores mark a folder with an empty object, and some policies forbid requesting a folder as an object.
    let unless_folder = match may_be_file.then(|| store.file(key)) {
        Some(Ok(entry)) if entry.blob.size() > 0 => return Ok(single(entry)),
        Some(Err(error)) if error.kind() == ErrorKind::NotFound => None,
        Some(Err(error)) if !super::bucket::is_forbidden(&error) => return Err(error),
        other => other,
    };
    match (search_folders(store, key, hidden), unless_folder) {
        (Ok(Matches { entries, .. }), Some(file)) if entries.is_empty() => file.map(single),
        (Ok(Matches { kind, folder, entries }), _) => Ok(listing(kind, folder, entries)),
        (Err(error), _) => Err(error),
    }
}

struct Matches<'a> {
    kind: LocationKind,
    /// The folder that was searched.
    folder: &'a str,
    entries: Vec<Entry>,
}

/// Lists `key` as a folder or a glob.
fn search_folders<'a>(store: &dyn Store, key: &'a str, hidden: Hidden) -> Result<Matches<'a>> {
    let plain = split_glob(key).map_or(key.len(), |(folder, _)| folder.len());
    // A folder that exists is taken literally, even if its name contains brackets.
    let ends = key.match_indices('/').map(|(slash, _)| slash + 1).chain((!key.ends_with('/')).then_some(key.len()));
    let literal = ends.filter(|&end| end > plain && !key[..end].contains('*'));
    let mut folder = "";
    let mut entries = Vec::new();
    for end in literal.rev().chain([plain]) {
        folder = &key[..end];
        entries = store.files_below(folder.strip_suffix('/').unwrap_or(folder))?;
        if !entries.is_empty() {
            break;
        }
    }
    let pattern = key[folder.len()..].trim_end_matches('/');
    let wildcard = (!pattern.is_empty()).then(|| glob::Pattern::new(pattern)).transpose();
    let wildcard = wildcard.map_err(|cause| error!(Value, "this is not a valid glob: {cause}"))?;
    let mut entries = without_folders(entries);
    entries.retain(|entry| {
        let below = entry.key.get(folder.len()..).unwrap_or_default();
        is_match(below.trim_start_matches('/'), wildcard.as_ref(), hidden)
    });
    let kind = if wildcard.is_some() { LocationKind::Glob } else { LocationKind::Folder };
    Ok(Matches { kind, folder, entries })
}

/// Whether the search matches the file at this path, which is relative to the searched folder.
fn is_match(below: &str, wildcard: Option<&glob::Pattern>, hidden: Hidden) -> bool {
    let is_searched = |path: &str| path.split('/').all(|name| hidden.is_searched(name));
    let Some(wildcard) = wildcard else { return !below.is_empty() && is_searched(below) };
    let options = glob::MatchOptions { require_literal_separator: true, ..Default::default() };
    let has_hidden = |path: &str| path.split('/').any(|name| hidden.has(name));
    below.match_indices('/').map(|(slash, _)| slash).chain([below.len()]).any(|end| {
        let (matched, rest) = below.split_at(end);
        wildcard.matches_with(matched, options)
            && (has_hidden(wildcard.as_str()) || !has_hidden(matched))
            && is_searched(rest)
    })
}

/// Removes the empty objects that only mark a folder.
fn without_folders(mut entries: Vec<Entry>) -> Vec<Entry> {
    let parents = entries.iter().filter_map(|entry| Some(entry.key.rsplit_once('/')?.0.to_owned()));
    let parents: HashSet<String> = parents.collect();
    entries.retain(|entry| {
        let has_suffix = std::path::Path::new(&entry.key).extension().is_some();
        entry.blob.size() > 0 || (has_suffix && !parents.contains(&entry.key))
    });
    entries
}
