//! Refuses the folders of tables with a log, whose files are not simply their rows.

use super::hive::above_partitions;
use super::names::split_digits;
use crate::error::{Result, bail};
use crate::source::storage::listing::{Listing, Reach};

struct TableFormat {
    name: &'static str,
    /// Whether a path below a folder shows that the folder holds such a table.
    is_sign: fn(&[&str]) -> bool,
    /// What to look for in the table's root, when the source is one of its partitions.
    in_root: Option<&'static str>,
    cure: &'static str,
}

const FORMATS: [TableFormat; 6] = [
    TableFormat {
        name: "a Delta table",
        is_sign: |names| names.contains(&"_delta_log"),
        in_root: Some("_delta_log/"),
        cure: "pass its live files, deltalake.DeltaTable(path).file_uris(), unless it has deletion vectors: then even \
               those hold deleted rows, so pass what a reader that applies them gives, such as DuckDB's delta_scan",
    },
    TableFormat {
        name: "an Iceberg table",
        is_sign: |names| matches!(names, [.., "metadata", file] if file.contains(".metadata.json")),
        in_root: Some("metadata/*.metadata.json*"),
        cure: "pass its live files, [task.file.file_path for task in table.scan().plan_files()], unless it has delete \
               files or deletion vectors: then pass table.scan().to_arrow_batch_reader()",
    },
    TableFormat {
        name: "a Hudi table",
        is_sign: |names| names.iter().any(|name| name.starts_with(".hoodie")),
        in_root: Some(".hoodie/hoodie.properties"),
        cure: "pass what a Hudi reader gives for its latest snapshot",
    },
    TableFormat {
        name: "a Paimon table",
        is_sign: |names| {
            matches!(names, [.., "manifest", file] if file.starts_with("manifest-list-")) || is_snapshot(names)
        },
        in_root: Some("manifest/manifest-list-*"),
        cure: "pass what a Paimon reader gives for its latest snapshot",
    },
    TableFormat {
        name: "a DuckLake table",
        is_sign: |names| matches!(names, [.., file] if file.starts_with("ducklake-") && file.ends_with(".parquet")),
        in_root: None,
        cure: "pass the result of a DuckDB query on it",
    },
    TableFormat {
        name: "a transactional Hive table",
        is_sign: |names| names.iter().any(|name| is_hive_delta(name)),
        in_root: None,
        cure: "export its rows with Hive",
    },
];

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

/// `list` gives what another place holds, if it can be read.
pub(super) fn refuse(listing: &Listing, list: &dyn Fn(&str) -> Option<Listing>) -> Result<()> {
    if listing.reach == Reach::File {
        return Ok(());
    }
    // A glob of data files is the way to say that all of them are meant.
    let applies = |format: &&TableFormat| listing.reach == Reach::Folder || format.in_root.is_some();
    for file in &listing.files {
        let names: Vec<&str> = file.below(&listing.base).split('/').collect();
        if let Some(format) = FORMATS.iter().filter(applies).find(|format| (format.is_sign)(&names)) {
            return refusal("", format);
        }
    }
    for root in roots_above(&listing.base).into_iter().filter(|_| listing.reach == Reach::Folder) {
        let has = |sign: &str| list(&format!("{root}/{sign}")).is_some_and(|log| !log.files.is_empty());
        if let Some(format) = FORMATS.iter().find(|format| format.in_root.is_some_and(has)) {
            return refusal("part of ", format);
        }
    }
    Ok(())
}

/// The folders above `folder` that can be the root of a table that it is part of.
fn roots_above(folder: &str) -> Vec<&str> {
    let table = above_partitions(folder);
    // Iceberg's partitions lie in a folder of this name.
    let root = table.strip_suffix("/data").unwrap_or(table);
    let mut roots = vec![table, root];
    roots.dedup();
    roots.retain(|root| root.len() < folder.len());
    roots
}

fn refusal(part_of: &str, format: &TableFormat) -> Result<()> {
    bail!(
        Value,
        "this is {part_of}{}, whose folder can hold deleted rows; {}. If no row was ever deleted or rewritten, a glob \
         such as '**/*.parquet' will do",
        format.name,
        format.cure
    )
}
