//! Removes a copy of a folder inside itself, which results from archiving a folder together with its own contents.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::choose::Chosen;
use crate::error::Result;
use crate::memory::try_map;
use crate::source::formats::table::Family;
use crate::source::storage::listing::FoundFile;

/// How many of a folder's files are compared with their originals, and how many bytes of each. All sizes must match.
const PROBES: usize = 16;
const PROBED_BYTES: u64 = 1 << 20;

/// Drops `copy/train/a.png` if it is the same as `train/a.png`.
pub(super) fn drop_copies(at: &mut Chosen) -> Result<()> {
    if at.card.is_some() {
        return Ok(());
    }
    let mut copies = HashSet::new();
    for pairs in possible_copies(at).into_values() {
        let probes = Vec::from_iter(pairs.iter().step_by(pairs.len().div_ceil(PROBES)));
        let is_same = |pair: &&(&FoundFile, &FoundFile)| -> Result<bool> {
            Ok(pair.0.start(PROBED_BYTES)? == pair.1.start(PROBED_BYTES)?)
        };
        if is_same(&probes[0])? && try_map(&probes[1..], is_same)?.into_iter().all(|same| same) {
            copies.extend(pairs.iter().map(|(copy, _)| copy.path.clone()));
        }
    }
    if !copies.is_empty() {
        at.listing.files.retain(|file| !copies.contains(&file.path));
        at.left_out.extend(copies);
    }
    Ok(())
}

/// For each folder, pairs its files with those that have the same size, and the same path but for that folder.
fn possible_copies(at: &Chosen) -> BTreeMap<&str, Vec<(&FoundFile, &FoundFile)>> {
    let runs = || at.listing.files.chunk_by(|a, b| a.folder() == b.folder());
    let folders: HashSet<&str> = runs().map(|run| run[0].folder()).collect();
    let mut by_path: Option<HashMap<&str, &FoundFile>> = None;
    let mut found: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for run in runs() {
        let folder = run[0].folder();
        let top = run[0].path.len() - run[0].below(&at.listing.base).len();
        for inner in run[0].folders().filter(|inner| inner.len() > top) {
            let (parent, name) = inner.split_at(inner[..inner.len() - 1].rfind('/').map_or(0, |slash| slash + 1));
            let original = format!("{parent}{}", &folder[inner.len()..]);
            // A partition or class folder gives its files a value that the originals lack.
            let is_value = name.contains('=') || (at.format.family() == Family::FilePerRow && inner == folder);
            if is_value || !folders.contains(original.as_str()) {
                continue;
            }
            let by_path =
                by_path.get_or_insert_with(|| at.listing.files.iter().map(|it| (it.path.as_str(), it)).collect());
            for file in run {
                let other = by_path.get(format!("{original}{}", file.file_name()).as_str());
                if let Some(&other) = other.filter(|other| other.blob.size() == file.blob.size()) {
                    found.entry(inner).or_default().push((file, other));
                }
            }
        }
    }
    found
}
