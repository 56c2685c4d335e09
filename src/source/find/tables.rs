//! Refuses tables with a log, whose files are not simply their rows.

use std::collections::{BTreeMap, HashMap};

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::Lister;
use super::choose::Chosen;
use super::hive::above_partitions;
use super::names::split_digits;
use crate::error::{Error, Result, error};
use crate::memory::try_map;
use crate::source::formats::compression::decompressed;
use crate::source::request::format::Format;
use crate::source::storage::blob::start_of;
use crate::source::storage::listing::{FoundFile, Listing, PlaceKind};

/// Each folder that may be a table's root costs a store a few requests.
const MAX_REMOTE_ROOTS: usize = 16;

/// Files that were chosen by name or by a glob, and lie in a table.
struct Selection<'a> {
    root: &'a str,
    log: Vec<FoundFile>,
    files: &'a [(&'a FoundFile, PlaceKind)],
    look: &'a Lister<'a>,
}

struct TableFormat {
    name: &'static str,
    /// Whether a path below a folder shows that the folder holds such a table.
    is_sign: fn(&[&str]) -> bool,
    /// What to look for in the table's root, when the source lies within it.
    in_root: Option<&'static str>,
    /// Why some files of the table may give deleted rows, if they may.
    doubt: fn(&Selection) -> Result<Option<&'static str>>,
    hint: &'static str,
}

const MAY_BE_DEAD: &str = "its files can hold deleted rows";
const ARE_DEAD: &str = "some of these files have been deleted or replaced";
const HAS_VECTORS: &str = "deletion vectors remove rows of its files";
const HAS_DELETES: &str = "delete files or deletion vectors remove rows of its files";

const FORMATS: [TableFormat; 6] = [
    TableFormat {
        name: "a Delta table",
        is_sign: |names| names.contains(&"_delta_log"),
        in_root: Some("_delta_log/"),
        doubt: delta_doubt,
        hint: "pass its live files, deltalake.DeltaTable(path).file_uris(), or if it has deletion vectors, what a reader \
               that applies them gives, such as DuckDB's delta_scan",
    },
    TableFormat {
        name: "an Iceberg table",
        is_sign: |names| matches!(names, [.., "metadata", file] if file.contains(".metadata.json")),
        in_root: Some("metadata/*.metadata.json*"),
        doubt: iceberg_doubt,
        hint: "pass its live files, [task.file.file_path for task in table.scan().plan_files()], or if it has delete \
               files or deletion vectors, table.scan().to_arrow_batch_reader()",
    },
    TableFormat {
        name: "a Hudi table",
        is_sign: |names| names.iter().any(|name| name.starts_with(".hoodie")),
        in_root: Some(".hoodie/hoodie.properties"),
        doubt: |_| Ok(Some(MAY_BE_DEAD)),
        hint: "pass what a Hudi reader gives for its latest snapshot",
    },
    TableFormat {
        name: "a Paimon table",
        is_sign: |names| {
            matches!(names, [.., "manifest", file] if file.starts_with("manifest-list-")) || is_snapshot(names)
        },
        in_root: Some("manifest/manifest-list-*"),
        doubt: |_| Ok(Some(MAY_BE_DEAD)),
        hint: "pass what a Paimon reader gives for its latest snapshot",
    },
    TableFormat {
        name: "a DuckLake table",
        is_sign: |names| matches!(names, [.., file] if file.starts_with("ducklake-") && file.ends_with(".parquet")),
        in_root: None,
        doubt: |_| Ok(Some(MAY_BE_DEAD)),
        hint: "pass the result of a DuckDB query on it, or a list of its live files",
    },
    TableFormat {
        name: "a transactional Hive table",
        is_sign: |names| names.iter().any(|name| is_hive_delta(name)),
        in_root: None,
        doubt: |_| Ok(Some(MAY_BE_DEAD)),
        hint: "export its rows with Hive",
    },
];

impl TableFormat {
    fn refusal(&self, part_of: &str, cause: &str) -> Error {
        error!(Value, "this is {part_of}{}, and {cause}; {}", self.name, self.hint)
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

/// Refuses a folder or a glob that holds a table, and a folder that is part of one.
pub(super) fn refuse_folder(listing: &Listing, look: &Lister) -> Result<()> {
    for file in &listing.files {
        let names: Vec<&str> = file.below(&listing.base).split('/').collect();
        if let Some(format) = FORMATS.iter().find(|format| (format.is_sign)(&names)) {
            return Err(format.refusal("", MAY_BE_DEAD));
        }
    }
    let is_above = |root: &&str| listing.kind == PlaceKind::Folder && root.len() < listing.base.len();
    match roots_of(&listing.base).filter(is_above).find_map(|root| table_at(root, look)) {
        Some((format, _)) => Err(format.refusal("part of ", MAY_BE_DEAD)),
        None => Ok(()),
    }
}

/// Refuses Parquet files of a table that a list or a glob names, unless its log shows that all their rows are live.
pub(super) fn refuse_dead_files(chosen: &[Chosen], is_list: bool, look: &Lister) -> Result<()> {
    // Whoever names one file means that one, live or not.
    let is_one_file = !is_list && chosen.iter().all(|at| at.listing.kind == PlaceKind::File);
    let mut by_root: BTreeMap<&str, Vec<(&FoundFile, PlaceKind)>> = BTreeMap::new();
    for at in chosen.iter().filter(|at| at.format == Format::Parquet && at.listing.kind != PlaceKind::Folder) {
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
    let check = |(root, files): &(&str, Vec<(&FoundFile, PlaceKind)>)| {
        let Some((format, log)) = table_at(root, look) else { return Ok(()) };
        let doubt = (format.doubt)(&Selection { root, log, files, look })?;
        let doubt = doubt.filter(|cause| !is_one_file || [HAS_VECTORS, HAS_DELETES].contains(cause));
        doubt.map_or(Ok(()), |cause| Err(format.refusal("part of ", cause).in_file(&files[0].0.name)))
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

/// The kind of table that has this root, and its log.
fn table_at(root: &str, look: &Lister) -> Option<(&'static TableFormat, Vec<FoundFile>)> {
    let with_log = |format: &'static TableFormat| {
        let log = format.in_root.and_then(|sign| look(&format!("{root}/{sign}")));
        Ok(log.filter(|log| !log.files.is_empty()).map(|log| (format, log.files)))
    };
    try_map(&FORMATS.each_ref(), |format| with_log(format)).ok()?.into_iter().flatten().next()
}

fn read(file: &FoundFile) -> Result<bytes::Bytes> {
    start_of(&*file.blob, u64::MAX).map_err(|error| error.in_file(&file.name))
}

fn delta_doubt(Selection { root, log, files, look }: &Selection) -> Result<Option<&'static str>> {
    let version = |file: &FoundFile| file.file_name().strip_suffix(".json")?.parse::<u64>().ok();
    let mut commits: Vec<&FoundFile> = log.iter().filter(|file| version(file).is_some()).collect();
    commits.sort_by_key(|file| version(file));
    // What is wrong with each file that the commits name, by its path from the root.
    let mut faults: HashMap<String, Option<&str>> = HashMap::new();
    for text in try_map(&commits, |file| read(file))? {
        let actions: Vec<Value> =
            serde_json::Deserializer::from_slice(&text).into_iter().map_while(Result::ok).collect();
        for (kind, action) in
            ["remove", "add"].into_iter().flat_map(|kind| actions.iter().map(move |all| (kind, &all[kind])))
        {
            let Some(path) = action["path"].as_str() else { continue };
            let fault = match kind {
                "add" => action["deletionVector"].is_object().then_some(HAS_VECTORS),
                _ => Some(ARE_DEAD),
            };
            faults.insert(percent_decode_str(path).decode_utf8_lossy().into_owned(), fault);
        }
    }
    let is_whole = commits.first().is_some_and(|first| version(first) == Some(0));
    let has_vectors = !is_whole && look(&format!("{root}/deletion_vector_*")).is_some_and(|all| !all.files.is_empty());
    Ok(files.iter().find_map(|(file, kind)| match faults.get(file.below(root)) {
        Some(fault) => *fault,
        None if is_whole => Some("its log does not list some of these files"),
        // The rest is in a checkpoint. A list is taken to come from a reader that knows it.
        None if has_vectors => Some(HAS_VECTORS),
        None => (*kind == PlaceKind::Glob).then_some(MAY_BE_DEAD),
    }))
}

fn iceberg_doubt(Selection { log, files, .. }: &Selection) -> Result<Option<&'static str>> {
    let version = |file: &&FoundFile| split_digits(file.file_name().trim_start_matches('v')).0.parse::<u64>().ok();
    let Some(newest) = log.iter().max_by_key(version) else { return Ok(None) };
    let text = std::io::BufReader::new(decompressed(std::io::Cursor::new(read(newest)?))?);
    let table: Value = serde_json::from_reader(text).unwrap_or_default();
    let snapshots = table["snapshots"].as_array().map(Vec::as_slice).unwrap_or_default();
    let current = snapshots.iter().find(|snapshot| snapshot["snapshot-id"] == table["current-snapshot-id"]);
    let total = |key: &str| current?["summary"][key].as_str()?.parse::<usize>().ok();
    let only_grew = current.is_some() && snapshots.iter().all(|snapshot| snapshot["summary"]["operation"] == "append");
    let is_glob = files.iter().any(|(_, kind)| *kind == PlaceKind::Glob);
    Ok(match (total("total-delete-files"), total("total-data-files")) {
        (Some(1..), _) => Some(HAS_DELETES),
        (_, Some(live)) if files.len() > live => Some(ARE_DEAD),
        _ => (is_glob && !only_grew).then_some(MAY_BE_DEAD),
    })
}
