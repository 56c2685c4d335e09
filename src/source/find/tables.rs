//! Rejects sources that would read the files of a table format directly, since those can contain deleted rows.

use std::collections::{BTreeMap, HashMap};

use super::ListFn;
use super::choose::Chosen;
use super::hive::above_partitions;
use super::names::split_digits;
use crate::error::{Error, Result, error};
use crate::memory::try_map;
use crate::source::lake::{Lake, LakeFormat, iceberg_summary};
use crate::source::request::format::Format;
use crate::source::request::options::OpenOptions;
use crate::source::storage::listing::{FoundFile, Listing, LocationKind};

/// Each folder that may be a table's root costs a store a few requests.
const MAX_REMOTE_ROOTS: usize = 16;

/// Files in a table that were chosen by name or by a glob.
struct Selection<'a> {
    root: &'a str,
    log: Vec<FoundFile>,
    files: &'a [(&'a FoundFile, LocationKind)],
    storage_options: &'a [(String, String)],
}

struct TableFormat {
    name: &'static str,
    /// Whether a path below a folder shows that the folder contains such a table.
    is_marker: fn(&[&str]) -> bool,
    /// What to look for in the table's root, when the source is inside the table.
    in_root: Option<&'static str>,
    support: Support,
}

enum Support {
    Read(LakeFormat),
    /// With what to do instead.
    Unsupported(&'static str),
}

const MAY_BE_DEAD: &str = "its files can hold deleted rows";
const ARE_DEAD: &str = "some of these files have been deleted or replaced, or were never committed";
const HAS_DELETES: &str = "delete files or deletion vectors remove rows of its files";

const FORMATS: [TableFormat; 6] = [
    TableFormat {
        name: "a Delta table",
        is_marker: |names| names.contains(&"_delta_log"),
        in_root: Some("_delta_log/"),
        support: Support::Read(LakeFormat::Delta),
    },
    TableFormat {
        name: "an Iceberg table",
        is_marker: |names| matches!(names, [.., "metadata", file] if file.contains(".metadata.json")),
        in_root: Some("metadata/*.metadata.json*"),
        support: Support::Read(LakeFormat::Iceberg),
    },
    TableFormat {
        name: "a Hudi table",
        is_marker: |names| names.iter().any(|name| name.starts_with(".hoodie")),
        in_root: Some(".hoodie/hoodie.properties"),
        support: Support::Unsupported("pass what a Hudi reader returns for its latest snapshot"),
    },
    TableFormat {
        name: "a Paimon table",
        is_marker: |names| {
            matches!(names, [.., "manifest", file] if file.starts_with("manifest-list-")) || is_snapshot(names)
        },
        in_root: Some("manifest/manifest-list-*"),
        support: Support::Unsupported("pass what a Paimon reader returns for its latest snapshot"),
    },
    TableFormat {
        name: "a DuckLake table",
        is_marker: |names| matches!(names, [.., file] if file.starts_with("ducklake-") && file.ends_with(".parquet")),
        in_root: None,
        support: Support::Unsupported("pass the result of a DuckDB query on it, or a list of its live files"),
    },
    TableFormat {
        name: "a transactional Hive table",
        is_marker: |names| names.iter().any(|name| is_hive_delta(name)),
        in_root: None,
        support: Support::Unsupported("export its rows with Hive"),
    },
];

impl TableFormat {
    /// `relation` says how the source relates to the table at `root`.
    fn error(&self, relation: &str, root: &str, cause: &str) -> Error {
        match self.support {
            Support::Read(_) => error!(
                Value,
                "this {relation} {}, and {cause}; to read its live files, pass just '{root}', and choose rows with where=",
                self.name
            ),
            Support::Unsupported(hint) => error!(Value, "this {relation} {}, and {cause}; {hint}", self.name),
        }
    }

    /// The root of the table that `marker` is in.
    fn root_above<'a>(&self, marker: &'a FoundFile) -> &'a str {
        let log_folder = self.in_root.and_then(|pattern| pattern.split('/').next()).unwrap_or_default();
        marker.path.rsplit_once(&format!("/{log_folder}/")).unwrap_or_default().0
    }
}

fn is_snapshot(names: &[&str]) -> bool {
    let is_numbered = |file: &str| file.strip_prefix("snapshot-").is_some_and(|number| number.parse::<u64>().is_ok());
    matches!(names, [.., "snapshot", file] if is_numbered(file))
}

/// A folder such as `delta_0000002_0000002_0000`.
fn is_hive_delta(name: &str) -> bool {
    let Some(range) = name.trim_start_matches("delete_").strip_prefix("delta_") else { return false };
    let (first, rest) = split_digits(range);
    first.len() == 7 && rest.strip_prefix('_').is_some_and(|last| split_digits(last).0.len() == 7)
}

/// Rejects a folder or a glob that contains a table, and a folder inside a table.
pub(super) fn check_folder(listing: &Listing, try_list: &ListFn) -> Result<()> {
    for file in &listing.files {
        let names: Vec<&str> = file.below(&listing.base).split('/').collect();
        if let Some(format) = FORMATS.iter().find(|format| (format.is_marker)(&names)) {
            return Err(format.error("contains", format.root_above(file), MAY_BE_DEAD));
        }
    }
    let is_above = |root: &&str| listing.kind == LocationKind::Folder && root.len() < listing.base.len();
    match roots_of(&listing.base).filter(is_above).find_map(|root| Some((table_at(root, try_list)?.0, root))) {
        Some((format, root)) => Err(format.error("is part of", root, MAY_BE_DEAD)),
        None => Ok(()),
    }
}

/// Rejects Parquet files of a table that a list or a glob names, unless its log shows that all their rows are live.
pub(super) fn check_files_are_live(
    chosen: &[Chosen],
    is_list: bool,
    options: &OpenOptions,
    try_list: &ListFn,
) -> Result<()> {
    // A user who names one file means that file, live or not.
    let is_one_file = !is_list && chosen.iter().all(|at| at.listing.kind == LocationKind::File);
    let mut by_root: BTreeMap<&str, Vec<(&FoundFile, LocationKind)>> = BTreeMap::new();
    for at in chosen.iter().filter(|at| at.format == Format::Parquet && at.listing.kind != LocationKind::Folder) {
        for file in &at.listing.files {
            let folders = file.folders().map(|folder| folder.trim_end_matches('/'));
            let searched = folders.filter(|folder| folder.len() >= at.listing.base.len());
            let mut roots: Vec<&str> = searched.flat_map(roots_of).collect();
            roots.sort_unstable();
            roots.dedup();
            roots.into_iter().for_each(|root| by_root.entry(root).or_default().push((file, at.listing.kind)));
        }
    }
    let mut roots: Vec<_> = by_root.into_iter().collect();
    roots.sort_by_key(|(root, _)| root.len());
    let mut remote = 0..MAX_REMOTE_ROOTS;
    roots.retain(|(root, _)| !root.contains("://") || remote.next().is_some());
    let check = |(root, files): &(&str, Vec<(&FoundFile, LocationKind)>)| {
        let Some((format, log)) = table_at(root, try_list) else { return Ok(()) };
        let selection = Selection { root, log, files, storage_options: &options.storage_options };
        let problem = match format.support {
            Support::Read(LakeFormat::Delta) => selection.problem_in(LakeFormat::Delta).unwrap_or(Some(MAY_BE_DEAD)),
            Support::Read(LakeFormat::Iceberg) => selection.problem_in_iceberg(is_one_file)?,
            Support::Unsupported(_) => Some(MAY_BE_DEAD),
        };
        let problem = problem.filter(|&cause| !is_one_file || cause == HAS_DELETES);
        problem.map_or(Ok(()), |cause| Err(format.error("is part of", root, cause).in_file(&files[0].0.name)))
    };
    try_map(&roots, check).map(drop)
}

/// The folders that can be the root of a table with data in `folder`.
fn roots_of(folder: &str) -> impl Iterator<Item = &str> {
    // Paimon has buckets below its partitions, and Iceberg has its partitions in a folder of this name.
    let unbucketed = folder.rsplit_once('/').filter(|(_, name)| name.starts_with("bucket-"));
    let table = above_partitions(unbucketed.map_or(folder, |(parent, _)| parent));
    [table].into_iter().chain(table.strip_suffix("/data"))
}

/// The format of the table that has this root, and the files of its log.
fn table_at(root: &str, try_list: &ListFn) -> Option<(&'static TableFormat, Vec<FoundFile>)> {
    let with_log = |format: &'static TableFormat| {
        let log = format.in_root.and_then(|marker| try_list(&format!("{root}/{marker}")));
        Ok(log.filter(|log| !log.files.is_empty()).map(|log| (format, log.files)))
    };
    try_map(&FORMATS.each_ref(), |format| with_log(format)).ok()?.into_iter().flatten().next()
}

impl Selection<'_> {
    /// Why the files have rows that the table's latest version lacks, if they do. An error if the log cannot be read.
    fn problem_in(&self, format: LakeFormat) -> Result<Option<&'static str>> {
        let listing = Listing { kind: LocationKind::Folder, base: self.root.to_owned(), files: self.log.clone() };
        let options = OpenOptions { storage_options: self.storage_options.to_vec(), ..OpenOptions::default() };
        let live: HashMap<String, bool> =
            Lake::open(format, listing, self.root, &options, None)?.live_files().collect();
        Ok(self.files.iter().find_map(|(file, _)| match live.get(&file.path) {
            Some(has_deletions) => has_deletions.then_some(HAS_DELETES),
            None => Some(ARE_DEAD),
        }))
    }

    /// Without pyiceberg, only the totals in the metadata are known. A list is then assumed to come from another reader.
    fn problem_in_iceberg(&self, is_one_file: bool) -> Result<Option<&'static str>> {
        let summary = iceberg_summary(&self.log)?;
        let total = |key: &str| summary[key].as_str()?.parse::<usize>().ok();
        let is_glob = self.files.iter().any(|(_, kind)| *kind == LocationKind::Glob);
        Ok(match (total("total-delete-files"), total("total-data-files")) {
            (Some(1..), _) => Some(HAS_DELETES),
            (_, Some(live)) if self.files.len() > live => Some(ARE_DEAD),
            _ if is_one_file => None,
            _ => self.problem_in(LakeFormat::Iceberg).unwrap_or(is_glob.then_some(MAY_BE_DEAD)),
        })
    }
}
