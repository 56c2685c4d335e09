//! The output folder of a Spark stream, whose log lists the files of finished tasks and not those of failed ones.

use std::collections::{HashMap, HashSet};

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::ListFn;
use super::hive::above_partitions;
use crate::error::{Result, error};
use crate::memory::try_map;
use crate::source::storage::listing::{FoundFile, Listing, LocationKind};

const LOG: &str = "/_spark_metadata/";

/// Drops the files that the log of their stream does not list.
pub(super) fn keep_committed(listing: &mut Listing, try_list: &ListFn) -> Result<()> {
    let mut logs: Vec<FoundFile> = listing.files.extract_if(.., |file| file.path.contains(LOG)).collect();
    let outer = above_partitions(&listing.base);
    if logs.is_empty() && (listing.kind == LocationKind::Glob || outer != listing.base) {
        logs.extend(try_list(&format!("{outer}{LOG}")).into_iter().flat_map(|log| log.files));
    }
    let mut by_sink: HashMap<&str, Vec<&FoundFile>> = HashMap::new();
    for log in &logs {
        by_sink.entry(log.path.split(LOG).next().unwrap_or_default()).or_default().push(log);
    }
    for (sink, logs) in by_sink {
        let mut committed = committed_files(sink, logs)?;
        let is_in_sink = |file: &FoundFile| file.path.strip_prefix(sink).is_some_and(|below| below.starts_with('/'));
        listing.files.retain(|file| !is_in_sink(file) || committed.remove(&file.path));
        let is_wanted =
            |path: &&String| listing.kind == LocationKind::Folder && path.starts_with(&format!("{}/", listing.base));
        if let Some(missing) = committed.iter().filter(is_wanted).min() {
            let cause =
                "the log of its Spark stream lists this file, but it is missing; pass a glob to read the others";
            return Err(error!(NotFound, "{cause}").in_file(missing));
        }
    }
    Ok(())
}

/// The paths in the log, rebased to the folder's current location `sink`.
fn committed_files(sink: &str, mut logs: Vec<&FoundFile>) -> Result<HashSet<String>> {
    let batch = |log: &FoundFile| log.file_name().trim_end_matches(".compact").parse::<u64>().ok();
    // A compacted batch lists the files of all earlier batches.
    let compacted = logs.iter().filter(|log| log.path.ends_with(".compact")).filter_map(|log| batch(log)).max();
    logs.retain(|log| batch(log).is_some() && batch(log) >= compacted);
    let texts = try_map(&logs, |log| log.start(u64::MAX))?;
    let entries = texts.iter().flat_map(|text| text.split(|&byte| byte == b'\n'));
    let entries = entries.filter_map(|line| serde_json::from_slice::<Value>(line).ok());
    let path_of = |entry: Value| {
        let logged = percent_decode_str(entry["path"].as_str()?).decode_utf8_lossy().into_owned();
        let (folder, _) = logged.rsplit_once('/')?;
        // The sink's own name may look like a partition.
        let own_partitions = &sink[above_partitions(sink).len()..];
        let below = &logged[above_partitions(folder).len()..];
        (entry["action"] != "delete").then(|| format!("{sink}{}", below.strip_prefix(own_partitions).unwrap_or(below)))
    };
    Ok(entries.filter_map(path_of).collect())
}
