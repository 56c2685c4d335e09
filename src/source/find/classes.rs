//! Infers class labels and finds the metadata files of a folder in which each file is a row.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::choose::Chosen;
use super::split_names::SplitName;
use crate::error::Result;
use crate::source::formats::compression::decompressed_start;
use crate::source::formats::context::Annotations;
use crate::source::formats::table::Family;
use crate::source::request::format::Format;
use crate::source::storage::listing::FoundFile;

pub(super) fn annotations(chosen: &mut [Chosen]) -> Result<Annotations> {
    let tables: Vec<FoundFile> = chosen.iter_mut().flat_map(|at| std::mem::take(&mut at.metadata)).collect();
    let mut left_out: HashSet<String> = chosen.iter_mut().flat_map(|at| std::mem::take(&mut at.left_out)).collect();
    let mut metadata = Vec::new();
    if !tables.is_empty() {
        let files = || chosen.iter().flat_map(|at| &at.listing.files);
        files().for_each(|file| _ = left_out.remove(&file.path));
        let folders: HashSet<&str> = files().flat_map(FoundFile::folders).collect();
        let mut seen = HashSet::new();
        for table in tables {
            if folders.contains(table.folder()) && seen.insert(table.path.clone()) && may_name_files(&table)? {
                metadata.push(table);
            }
        }
    }
    Ok(Annotations { labels: labels(chosen), metadata, left_out })
}

/// Many folders have a `metadata.csv` of another kind, which must not cause an error if it is malformed.
fn may_name_files(table: &FoundFile) -> Result<bool> {
    if Format::of_name(&table.path).is_some_and(|format| format.family() == Family::Columnar) {
        return Ok(true);
    }
    let start = decompressed_start(&*table.blob).map_err(|error| error.in_file(&table.name))?;
    Ok(String::from_utf8_lossy(&start).contains("file_name"))
}

/// As in torchvision, a file's class is the first folder below the source, skipping folders that wrap all classes.
fn labels(chosen: &[Chosen]) -> HashMap<String, String> {
    let are_classes = chosen.iter().any(|at| at.listing.base != chosen[0].listing.base);
    let mut labels = HashMap::new();
    for Chosen { listing, format, .. } in chosen {
        let base = &listing.base;
        let files: Vec<&FoundFile> =
            listing.files.chunk_by(|a, b| a.folder() == b.folder()).map(|run| &run[0]).collect();
        let own_name = base.rsplit('/').next().unwrap_or_default();
        let mut folders: Vec<Vec<&str>> = files.iter().map(|file| file.folders_below(base)).collect();
        start_at_split(&mut folders);
        let is_class = are_classes && folders.iter().any(Vec::is_empty);
        let depth = wrappers(&folders, own_name, *format);
        let inner = inner_wrappers(&folders, depth);
        for (file, folders) in files.iter().zip(&folders) {
            let depth = depth + usize::from(folders.get(depth).is_some_and(|folder| inner.contains(folder)));
            let label = if is_class { Some(&own_name) } else { folders.get(depth).or(folders.last()) };
            labels.extend(label.map(|label| (file.folder().to_owned(), (*label).to_owned())));
        }
    }
    // Unlabelled files are stored in folders such as `images` and `test`.
    let distinct: HashSet<&String> = labels.values().collect();
    if distinct.iter().all(|label| is_generic(label, chosen[0].format)) {
        labels.clear();
    }
    labels
}

/// Whether a folder's name only gives the kind of its files or their split.
fn is_generic(folder: &str, format: Format) -> bool {
    let kinds: &[&str] = match format {
        Format::Audio(_) => &["audio", "audios", "sounds", "clips", "recordings", "wav", "wavs", "flac"],
        Format::Videos(_) => &["video", "videos", "clips"],
        _ => &[],
    };
    let rest = SplitName::of(folder).rest;
    (rest.is_empty() || kinds.contains(&rest.as_str())) && folder.contains(char::is_alphabetic)
}

/// If a split has several folders, such as `train` and `more/train`, drops the folders above them. Those are kept
/// if they may be the classes, as in `bottle/train/good` and `cable/train/good`.
fn start_at_split(folders: &mut [Vec<&str>]) {
    let split_at = |own: &Vec<&str>| own.iter().position(|folder| !SplitName::of(folder).words.is_empty());
    let Some(depths) = folders.iter().map(split_at).collect::<Option<Vec<_>>>() else { return };
    let mut by_parent: HashMap<&[&str], BTreeSet<&str>> = HashMap::new();
    for (own, &depth) in folders.iter().zip(&depths) {
        if own[depth] != folders[0][depths[0]] {
            return;
        }
        let class =
            own.get(depth + 1).filter(|class| !SplitName::of(class).rest.is_empty() || class.parse::<u64>().is_ok());
        by_parent.entry(&own[..depth]).or_default().extend(class);
    }
    let Some((outer, classes)) = by_parent.iter().min_by_key(|(parent, _)| parent.len()) else { return };
    let is_nested = by_parent.keys().all(|parent| parent.starts_with(outer));
    if by_parent.len() > 1 && (is_nested || (classes.len() > 1 && by_parent.values().all(|own| own == classes))) {
        folders.iter_mut().zip(depths).for_each(|(own, depth)| drop(own.drain(..depth)));
    }
}

/// The folders at `depth` that only contain several of the classes again, such as `flowers/rose` beside `rose`.
fn inner_wrappers<'a>(folders: &[Vec<&'a str>], depth: usize) -> HashSet<&'a str> {
    let classes: HashSet<&str> = folders.iter().filter(|own| own.len() == depth + 1).map(|own| own[depth]).collect();
    let mut within: HashMap<&str, HashSet<&str>> = HashMap::new();
    for own in folders.iter().filter(|own| own.len() > depth + 1 && !classes.contains(own[depth])) {
        within.entry(own[depth]).or_default().insert(own[depth + 1]);
    }
    within.into_iter().filter(|(_, own)| own.len() > 1 && own.is_subset(&classes)).map(|(folder, _)| folder).collect()
}

/// Counts the folders that wrap all the files. Below a split, a single folder is a class, unless it is like `images`.
fn wrappers(folders: &[Vec<&str>], source_name: &str, format: Format) -> usize {
    let nested = || folders.iter().filter(|own| !own.is_empty());
    let Some(first) = nested().next() else { return 0 };
    let shared = nested().map(|own| own.iter().zip(first).take_while(|(a, b)| a == b).count()).min().unwrap_or(0);
    let mut is_in_split = SplitName::of(source_name).is_plain();
    let wraps = |folder: &&&str| {
        let name = SplitName::of(folder);
        let wraps = !is_in_split || is_generic(folder, format) || !name.words.is_empty();
        is_in_split |= name.is_plain();
        wraps
    };
    first[..shared].iter().take_while(wraps).count()
}
