//! Opens a source's files, and unifies their schemas.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::RecordBatch;

use super::opened::Opened;
use super::{Files, Provenance, class_labels, lake};
use crate::error::{Result, bail};
use crate::memory::Threads;
use crate::source::digest::hash_of;
use crate::source::find::hive::{above_partitions, partitions};
use crate::source::find::{Discovered, FoundFiles, find};
use crate::source::formats::arrays::Arrays;
use crate::source::formats::context::OpenContext;
use crate::source::formats::fragment::Fragment;
use crate::source::formats::in_memory::InMemoryTable;
use crate::source::formats::metadata;
use crate::source::formats::spill::Spill;
use crate::source::formats::stream::drain;
use crate::source::formats::table::Family;
use crate::source::request::format::Format;
use crate::source::request::input::{Input, Source};
use crate::source::request::options::OpenOptions;
use crate::source::storage::cache::Cache;
use crate::source::storage::listing::FoundFile;
use crate::source::storage::location::DataLocation;
use crate::source::storage::names::as_url;
use crate::source::storage::remote::{DiskCache, RemoteFile, WAITING};

const VERSION_IS_FOR_TABLES: &str = "version is for a Delta or Iceberg table, and this source is neither; leave it out";
const NAMES_ARE_FOR_CSV: &str = "names is for CSV files with no header; leave it out, or rename with columns=";

/// Reads the footers of Parquet and Arrow files. Text files and streams are read in full.
pub(crate) fn open(source: Source, options: &OpenOptions) -> Result<Opened> {
    let cache = Cache::new(options.cache.as_deref())?;
    if !matches!(source.0, Input::Locations { .. }) {
        reject_file_options(options)?;
    }
    let mut opened = match source.0 {
        Input::Locations { locations, is_list } if locations.iter().any(|location| as_url(location).is_some()) => {
            let disk = DiskCache::new(&cache, &options.storage_options)?;
            WAITING.run(|| open_locations(&locations, is_list, options, &cache, disk))
        }
        Input::Locations { locations, is_list } => {
            Threads::shared().run(|| open_locations(&locations, is_list, options, &cache, None))
        }
        Input::Batches(batches) => Opened::new(in_memory(batches), Vec::new()),
        // Runs on the caller's thread, which a reader that calls into Python may need.
        Input::Stream { reader, resident } => Opened::of_reader(drain(reader, resident, &cache)?),
        Input::Arrays(columns) => Opened::of_reader(Arc::new(Arrays::of_sliced(columns)?)).map(|mut opened| {
            // There is no way to tell whether the arrays changed since an earlier run, so its cache entries are not
            // reused.
            opened.provenance.stamp = RandomState::new().hash_one(0);
            opened
        }),
        Input::Mixed => bail!(Type, "a list of sources must contain only paths and URLs, or only record batches"),
    }?;
    opened.provenance.data_location.storage_options = options.storage_options.clone();
    opened.options = options.clone();
    opened.is_foreign = true;
    Ok(opened)
}

/// Rejects the options that apply only to a source of files.
fn reject_file_options(options: &OpenOptions) -> Result<()> {
    let rejections = [
        (options.split.is_some(), "split chooses among files, and this source has none; leave it out"),
        (options.config.is_some(), "config chooses among files, and this source has none; leave it out"),
        (options.file_column.is_some(), "file_column names each row's file, and this source has none; leave it out"),
        (options.names.is_some(), NAMES_ARE_FOR_CSV),
        (options.version.is_some(), VERSION_IS_FOR_TABLES),
    ];
    match rejections.into_iter().find(|(is_given, _)| *is_given) {
        Some((_, message)) => bail!(Value, "{message}"),
        None => Ok(()),
    }
}

/// The rows that were written to `spill`, as a table whose errors name no file.
pub(crate) fn open_spill(spill: Spill) -> Result<Files> {
    Opened::of_reader(Arc::new(spill.into_file("")?))?.select(None)
}

/// The rows that were spilled under `key`, if the cache has them.
pub(crate) fn find_spill(cache: &Cache, key: u64) -> Option<Files> {
    Opened::of_reader(Arc::new(Spill::find_file(cache, key)?)).ok()?.select(None).ok()
}

fn in_memory(batches: Vec<RecordBatch>) -> Vec<Fragment> {
    let labels = |batch: &RecordBatch| batch.schema_ref().metadata().get(class_labels::KEY).cloned();
    let alike = batches.chunk_by(|a, b| a.schema_ref().fields() == b.schema_ref().fields() && labels(a) == labels(b));
    alike.map(|run| Fragment::new(None, Arc::new(InMemoryTable::new(run[0].schema(), run.to_vec())))).collect()
}

fn open_locations(
    locations: &[PathBuf],
    is_list: bool,
    options: &OpenOptions,
    cache: &Cache,
    disk: Option<Arc<DiskCache>>,
) -> Result<Opened> {
    let found = match find(locations, is_list, options)? {
        Discovered::Lake { format, listing, name } => return lake::open_log(format, listing, &name, options, disk),
        Discovered::Files(_) if options.version.is_some() => bail!(Value, "{VERSION_IS_FOR_TABLES}"),
        Discovered::Files(found) => found,
    };
    let FoundFiles { mut files, root, annotations, skipped, choice, training_split, is_lerobot } = *found;
    if options.names.is_some() && !files.iter().any(|(_, format)| matches!(format, Format::Csv(_))) {
        bail!(Value, "{NAMES_ARE_FOR_CSV}");
    }
    let described = annotations.metadata.iter().map(|file| file.stamp).collect::<Vec<_>>();
    let stamps: Vec<_> = files.iter().map(|(file, format)| (file.stamp, format)).collect();
    let outer_partitions = &root[above_partitions(&root).len()..];
    let stamp = hash_of(&(stamps, described, choice, options.missing, &options.names, outer_partitions));
    let cache = cache.stamped(|| stamp);
    let has_file_rows = files.iter().any(|(_, format)| format.family() == Family::FilePerRow);
    // The paths in a metadata file are relative to that file's folder.
    let are_metadata = !has_file_rows && files.iter().all(|(file, _)| metadata::is_metadata(file));
    let one_folder = files.iter().all(|(file, _)| file.folder() == files[0].0.folder());
    let own_folder = files.first().filter(|_| are_metadata && one_folder).map(|(file, _)| file.folder().to_owned());
    let mut fragments = Vec::new();
    let mut warnings = Vec::new();
    let mut cells_folder = None;
    let mut decimal_commas = HashSet::new();
    for alike in files.chunk_by_mut(|a, b| a.1 == b.1) {
        let format = alike[0].1;
        let remotes: Vec<_> = alike.iter_mut().map(|(file, _)| share_if_remote(file, disk.as_ref())).collect();
        let files: Vec<&FoundFile> = alike.iter().map(|(file, _)| file).collect();
        let context =
            OpenContext { files: &files, format, root: &root, annotations: &annotations, cache: &cache, options };
        let mut contents = context.open()?;
        if matches!(format.family(), Family::Columnar | Family::Archive) {
            contents.fragments.iter_mut().zip(remotes).for_each(|(fragment, remote)| fragment.remote = remote);
        }
        if are_metadata && !one_folder && contents.fragments.iter().all(metadata::names_files) {
            let from_root = |(fragment, file)| metadata::with_paths_from_root(fragment, file, &context, None);
            contents.fragments =
                contents.fragments.into_iter().zip(files.iter().copied()).map(from_root).collect::<Result<_>>()?;
        }
        fragments.extend(contents.fragments);
        warnings.extend(contents.warnings);
        decimal_commas.extend(contents.decimal_commas);
        cells_folder = cells_folder.or(contents.folder);
    }
    fragments.first().map_or(Ok(()), |fragment| skipped.check(fragment.reader.schema()))?;
    let is_described = fragments.first().is_some_and(metadata::names_files);
    let paths: Vec<&str> = files.iter().filter(|_| !has_file_rows).map(|(file, _)| file.path.as_str()).collect();
    let outer = if is_list { above_partitions(&root) } else { &root };
    let mut opened = Opened::new(fragments, partitions(&paths, &root, outer, &options.specs))?;
    if let Some(name) = &options.file_column {
        let names = files.iter().filter(|_| !has_file_rows).map(|(file, _)| file.below(&root));
        opened.add_file_column(name, names.collect())?;
    }
    opened.warnings = warnings;
    opened.is_lerobot = is_lerobot;
    let folder = own_folder.filter(|_| is_described).map_or(root, |folder| folder.trim_end_matches('/').to_owned());
    let data_location = DataLocation {
        folder: cells_folder.or(Some(folder)),
        disk,
        follows_links: has_file_rows,
        ..DataLocation::default()
    };
    let paths = paths.into_iter().map(str::to_owned).collect();
    let csv = match files.first() {
        Some(&(_, first @ Format::Csv(csv))) if files.iter().all(|(_, format)| *format == first) => Some(csv),
        _ => None,
    };
    opened.provenance = Provenance {
        data_location,
        stamp,
        choice,
        training_split,
        paths,
        csv,
        decimal_commas,
        ..Provenance::default()
    };
    Ok(opened)
}

/// Wraps a remote file's blob in a [`RemoteFile`], through which all later reads go.
fn share_if_remote(file: &mut FoundFile, disk: Option<&Arc<DiskCache>>) -> Option<Arc<RemoteFile>> {
    RemoteFile::new(&file.blob, disk).inspect(|remote| file.blob = remote.clone())
}
