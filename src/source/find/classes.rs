//! The classes and the metadata files of a folder in which each file is a row.

use std::collections::{HashMap, HashSet};

use super::choose::Chosen;
use super::split_names::SplitName;
use crate::error::Result;
use crate::source::formats::opening::Annotations;
use crate::source::formats::packed::unpacked_start;
use crate::source::formats::table::Family;
use crate::source::request::format::Format;
use crate::source::storage::listing::Found;

pub(super) fn annotations(chosen: &mut [Chosen]) -> Result<Annotations> {
    let tables: Vec<Found> = chosen.iter_mut().flat_map(|at| std::mem::take(&mut at.metadata)).collect();
    let mut left_out: HashSet<String> = chosen.iter_mut().flat_map(|at| std::mem::take(&mut at.left_out)).collect();
    let mut metadata = Vec::new();
    if !tables.is_empty() {
        let files = || chosen.iter().flat_map(|at| &at.listing.files);
        files().for_each(|file| _ = left_out.remove(&file.path));
        let mut folders: HashSet<&str> = files().flat_map(Found::folders).collect();
        for table in tables {
            // A folder's first will do, since any other is the same in another format.
            if folders.contains(table.folder()) && may_name_files(&table)? {
                folders.remove(table.folder());
                metadata.push(table);
            }
        }
    }
    Ok(Annotations { labels: labels(chosen), metadata, left_out })
}

/// Many folders have a `metadata.csv` of another kind, whose faults must not matter.
fn may_name_files(table: &Found) -> Result<bool> {
    if Format::of_name(&table.path).is_some_and(|format| format.family() == Family::Columnar) {
        return Ok(true);
    }
    let start = unpacked_start(&*table.blob).map_err(|error| error.in_file(&table.name))?;
    Ok(String::from_utf8_lossy(&start).contains("file_name"))
}

/// A file's class is the first folder below its place, as in torchvision, once folders that wrap all classes are passed.
fn labels(chosen: &[Chosen]) -> HashMap<String, String> {
    let are_classes = chosen.iter().any(|at| at.listing.base != chosen[0].listing.base);
    let mut labels = HashMap::new();
    for Chosen { listing, .. } in chosen {
        let base = &listing.base;
        let files: Vec<&Found> = listing.files.chunk_by(|a, b| a.folder() == b.folder()).map(|run| &run[0]).collect();
        let own_name = base.rsplit('/').next().unwrap_or_default();
        let folders: Vec<Vec<&str>> = files.iter().map(|file| folders_of(file, base)).collect();
        let is_class = are_classes && folders.iter().any(Vec::is_empty);
        let depth = wrappers(&folders, own_name);
        for (file, folders) in files.iter().zip(&folders) {
            let label = if is_class { Some(&own_name) } else { folders.get(depth).or(folders.last()) };
            labels.extend(label.map(|label| (file.folder().to_owned(), (*label).to_owned())));
        }
    }
    // Unlabelled pictures lie in folders such as `images` and `test`.
    let distinct: HashSet<&String> = labels.values().collect();
    if distinct.iter().all(|label| SplitName::of(label).rest.is_empty() && label.contains(char::is_alphabetic)) {
        labels.clear();
    }
    labels
}

fn folders_of<'a>(file: &'a Found, base: &str) -> Vec<&'a str> {
    file.below(base).rsplit_once('/').map(|(folders, _)| folders.split('/').collect()).unwrap_or_default()
}

/// How many folders hold all the files and are no class. Below a split, a single folder is one, unless it is `images`.
fn wrappers(folders: &[Vec<&str>], place: &str) -> usize {
    let nested = || folders.iter().filter(|own| !own.is_empty());
    let Some(first) = nested().next() else { return 0 };
    let shared = nested().map(|own| own.iter().zip(first).take_while(|(a, b)| a == b).count()).min().unwrap_or(0);
    let mut is_in_split = SplitName::of(place).is_plain();
    let wraps = |folder: &&&str| {
        let name = SplitName::of(folder);
        let is_generic = name.rest.is_empty() && folder.contains(char::is_alphabetic);
        let wraps = !is_in_split || is_generic || !name.words.is_empty();
        is_in_split |= name.is_plain();
        wraps
    };
    first[..shared].iter().take_while(wraps).count()
}
