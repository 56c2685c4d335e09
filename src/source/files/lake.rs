//! Opens a Delta or Iceberg table in two stages, so that a filter can skip files before their footers are read.

use std::sync::Arc;

use super::Provenance;
use super::opened::Opened;
use crate::column::Names;
use crate::error::{Result, bail};
use crate::memory::Threads;
use crate::source::digest::hash_of;
use crate::source::find::order::comparison;
use crate::source::formats::fragment::Fragment;
use crate::source::formats::in_memory::InMemoryTable;
use crate::source::lake::{Lake, LakeFile, LakeFormat};
use crate::source::request::format::Format;
use crate::source::request::options::OpenOptions;
use crate::source::storage::listing::Listing;
use crate::source::storage::location::DataLocation;
use crate::source::storage::remote::{DiskCache, WAITING};

/// Reads the table's log. The result has the declared columns, and no rows until [`open_files`] has run.
pub(super) fn open_log(
    format: LakeFormat,
    listing: Listing,
    name: &str,
    options: &OpenOptions,
    disk: Option<Arc<DiskCache>>,
) -> Result<Opened> {
    let for_files = [
        ("format", options.format.is_some_and(|format| format != Format::Parquet)),
        ("split", options.split.is_some()),
        ("config", options.config.is_some()),
        ("names", options.names.is_some()),
    ];
    if let Some((option, _)) = for_files.iter().find(|(_, is_given)| *is_given) {
        bail!(Value, "{option} does not apply to a Delta or Iceberg table; leave it out, and choose rows with where=");
    }
    let mut lake = Lake::open(format, listing, name, options, disk.clone())?;
    if let Some(compare) = options.sort_files.and_then(comparison) {
        lake.sort_by_path(compare);
    }
    let mut opened = Opened::of_reader(Arc::new(InMemoryTable::new(lake.schema(), Vec::new())))?;
    if let Some(column) = &options.file_column {
        opened.add_file_column(column, vec![""])?;
    }
    opened.provenance = Provenance {
        data_location: DataLocation { folder: Some(lake.root().to_owned()), disk, ..DataLocation::default() },
        paths: lake.live_files().map(|(path, _)| path).collect(),
        // Computed before any file is skipped, so that it does not depend on which files the statistics rule out.
        fingerprint: Some(lake.fingerprint()),
        table_version: Some(lake.version().clone()),
        ..Provenance::default()
    };
    opened.lake = Some(Box::new(lake));
    Ok(opened)
}

/// Opens the files of `lake` that were not skipped. `log` is the result of [`open_log`].
pub(super) fn open_files(log: Opened, lake: &Lake, wanted: Option<&[Names]>) -> Result<Opened> {
    let threads = if lake.root().contains("://") { &WAITING } else { Threads::shared() };
    let files = threads.run(|| lake.open_files(wanted, &log.options))?;
    if files.is_empty() {
        return Ok(log);
    }
    let (found, fragments): (Vec<_>, Vec<Fragment>) =
        files.into_iter().map(|LakeFile { found, fragment }| (found, fragment)).unzip();
    let mut opened = Opened::new(fragments, Vec::new())?;
    if let Some(column) = &log.options.file_column {
        opened.add_file_column(column, found.iter().map(|file| file.below(lake.root())).collect())?;
    }
    let stamps: Vec<_> = found.iter().map(|file| (file.file_name(), file.stamp)).collect();
    opened.provenance = Provenance { stamp: hash_of(&stamps), ..log.provenance };
    opened.options = log.options;
    Ok(opened)
}
