//! Removes files that a source includes more than once.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::choose::Chosen;
use crate::error::Result;
use crate::memory::try_map;
use crate::source::formats::compression::{decompressed_start, without_compression};
use crate::source::formats::table::Family;
use crate::source::storage::listing::FoundFile;

/// Keeps each file once, however many paths, links and compressed copies of it there are.
pub(super) fn drop_repeated(chosen: &mut [Chosen]) -> Result<()> {
    let files: Vec<(&FoundFile, Family)> =
        chosen.iter().flat_map(|at| at.listing.files.iter().map(|file| (file, at.format.family()))).collect();
    let mut is_kept = first_visits(&files, chosen.len() > 1);
    let mut by_plain_path: HashMap<&str, Vec<usize>> = HashMap::new();
    let may_be_compressed =
        |&(index, (_, family)): &(usize, &(_, Family))| is_kept[index] && *family != Family::FilePerRow;
    for (index, (file, _)) in files.iter().enumerate().filter(may_be_compressed) {
        by_plain_path.entry(without_compression(&file.path)).or_default().push(index);
    }
    // URLs that differ only in their query have one path, and are different files.
    let has_copies = |group: &Vec<usize>| group.iter().any(|&index| files[index].0.path != files[group[0]].0.path);
    let groups: Vec<Vec<usize>> = by_plain_path.into_values().filter(has_copies).collect();
    for copy in try_map(&groups, |group| copies_among(group, &files))?.into_iter().flatten() {
        is_kept[copy] = false;
    }
    let mut is_kept = is_kept.into_iter();
    chosen.iter_mut().for_each(|at| at.listing.files.retain(|_| is_kept.next() == Some(true)));
    Ok(())
}

/// All links to an unlisted file are kept, since the Hub's cache stores different files with equal bytes that way.
/// So are links among the images of one folder, which put an image in several classes.
fn first_visits(files: &[(&FoundFile, Family)], is_list: bool) -> Vec<bool> {
    let mut stamps: HashMap<u64, usize> = HashMap::new();
    files.iter().for_each(|(file, _)| *stamps.entry(file.stamp).or_default() += 1);
    let entry_of = |&(file, family): &(&FoundFile, Family)| {
        let may_repeat = stamps[&file.stamp] > 1 && (is_list || family != Family::FilePerRow);
        let real = || Path::new(file.folder()).canonicalize().map(|folder| folder.join(file.file_name()));
        may_repeat.then(|| real().unwrap_or_else(|_| file.path.clone().into()))
    };
    let entries: Vec<Option<PathBuf>> = files.iter().map(entry_of).collect();
    let listed: HashSet<&PathBuf> = entries.iter().flatten().collect();
    let mut seen = HashSet::new();
    let is_first = |(&(file, family), entry): (&(&FoundFile, Family), &Option<PathBuf>)| {
        let Some(entry) = entry else { return true };
        let target = (family != Family::FilePerRow).then(|| entry.canonicalize().ok()).flatten();
        let is_link = target.is_some_and(|target| target != *entry && listed.contains(&target));
        !is_link && seen.insert((entry.clone(), file.stamp))
    };
    files.iter().zip(&entries).map(is_first).collect()
}

/// Finds duplicates among files such as `a.csv` and `a.csv.gz` by their first bytes. The longest is kept, or else the
/// uncompressed one.
fn copies_among(group: &[usize], files: &[(&FoundFile, Family)]) -> Result<Vec<usize>> {
    let start = |&index: &usize| match files[index] {
        (_, Family::Columnar) => Ok((index, Vec::new())),
        (file, _) => Ok((index, decompressed_start(&*file.blob).map_err(|error| error.in_file(&file.name))?)),
    };
    let mut starts = group.iter().map(start).collect::<Result<Vec<_>>>()?;
    starts.sort_by_key(|(index, start)| (std::cmp::Reverse(start.len()), files[*index].0.path.len()));
    let is_copy = |&at: &usize| starts[..at].iter().any(|(_, longer)| longer.starts_with(&starts[at].1));
    Ok((1..starts.len()).filter(is_copy).map(|at| starts[at].0).collect())
}
