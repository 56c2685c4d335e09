//! Chooses the data files among all that a source reaches.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::blob::{Blob, start_of};
use super::format::{Format, extension};
use super::local;
use super::options::OpenOptions;
use super::parallel::try_map;
use crate::error::{Result, bail, error};

/// What tools write beside their data, in a format that data can have too.
const SIDECARS: [&str; 6] =
    ["metadata.json", "dataset_info.json", "dataset_infos.json", "info.json", "schema.json", "manifest.json"];

/// A file that a source reaches.
pub(super) struct Found {
    /// What messages call it. It holds no secret.
    pub name: String,
    /// Where it is, in full, with `/` between folders.
    pub path: String,
    /// A hash of its size and its date or version.
    pub stamp: u64,
    pub blob: Arc<dyn Blob>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reach {
    File,
    Folder,
    Glob,
}

/// The files at one place.
pub(super) struct Listing {
    pub reach: Reach,
    /// The folder that was searched, spelled as the start of each file's `path`.
    pub base: String,
    pub files: Vec<Found>,
}

/// The data files in sorted order, and the folder below which partitions are named.
pub(super) fn find(places: &[PathBuf], options: &OpenOptions) -> Result<(Vec<(Found, Format)>, String)> {
    #[cfg(feature = "cloud")]
    let stores = super::store::Stores::new(&options.storage_options);
    let list_one = |place: &PathBuf| {
        let (listing, name) = match as_url(place) {
            #[cfg(feature = "cloud")]
            Some(url) => stores.list(url)?,
            #[cfg(not(feature = "cloud"))]
            Some(_) => bail!(Value, "this build reads no URLs; turn on the cargo feature 'cloud'"),
            None => (local::list(place).map_err(|error| error.in_file(place.display()))?, place.display().to_string()),
        };
        let base = listing.base.clone();
        Ok((choose(listing, options.format).map_err(|error| error.in_file(&name))?, base))
    };
    let (files, bases): (Vec<_>, Vec<_>) = try_map(places, list_one)?.into_iter().unzip();
    let mut files: Vec<_> = files.into_iter().flatten().collect();
    files.sort_by(|(a, _), (b, _)| a.path.cmp(&b.path));
    let first = bases.first().ok_or_else(|| error!(Value, "the source is an empty list"))?;
    // Files that are listed one by one keep their partitions, even those that all of them share.
    let is_root = |folder: &&Path| {
        let is_partition = folder.file_name().is_some_and(|name| name.as_encoded_bytes().contains(&b'='));
        bases.len() == 1 || (!is_partition && bases.iter().all(|base| Path::new(base).starts_with(folder)))
    };
    let root = Path::new(first).ancestors().find(is_root).unwrap_or(Path::new(""));
    Ok((files, root.to_string_lossy().into_owned()))
}

/// The place as a URL, unless it is on this machine.
pub(super) fn as_url(place: &Path) -> Option<&str> {
    let is_remote = |scheme: &str| scheme != "file" && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric());
    place.to_str().filter(|text| text.split_once("://").is_some_and(|(scheme, _)| is_remote(scheme)))
}

/// Whether a file or folder of this name holds no data, by the custom of Spark and Hive.
pub(super) fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || name.starts_with("~$") || (name.starts_with('_') && !name.contains('='))
}

/// The folder before the first wildcard and the pattern from there on, if there is a wildcard.
pub(super) fn split_glob(place: &str) -> Option<(&str, &str)> {
    let wildcard = place.find(['*', '?', '['])?;
    Some(place.split_at(place[..wildcard].rfind('/').map_or(0, |slash| slash + 1)))
}

fn choose(listing: Listing, asked: Option<Format>) -> Result<Vec<(Found, Format)>> {
    let Listing { reach, base, mut files } = listing;
    if reach == Reach::File {
        let file = files.remove(0);
        let format = match asked.or_else(|| by_name(&file)) {
            Some(format) => Some(format),
            None => by_magic(&file)?,
        };
        let unknown =
            || error!(Value, "its name does not tell its format; pass format='parquet', 'arrow', 'json' or 'csv'");
        return Ok(vec![(file, format.ok_or_else(unknown)?)]);
    }
    refuse_tables(&files, &base, reach)?;
    keep_saved_files(&mut files)?;
    if files.iter().any(|file| !SIDECARS.contains(&file_name(file))) {
        files.retain(|file| !SIDECARS.contains(&file_name(file)));
    }
    // Hive and Athena write Parquet with no suffix.
    let format_of = |file: &Found| match by_name(file) {
        None if extension(&file.path).is_none() => by_magic(file),
        known => Ok(known),
    };
    let mut formats: Vec<Option<Format>> = try_map(&files, format_of)?;
    if formats.iter().all(Option::is_none) && asked.is_none() {
        formats = try_map(&files, by_magic)?;
    }
    let format = match asked {
        Some(format) => format,
        None => main_format(&files, &formats, reach)?,
    };
    let is_meant = |found: &Option<Format>| found.is_some_and(|found| found.name() == format.name());
    let take_all = !formats.iter().any(is_meant);
    let chosen = files.into_iter().zip(&formats).filter(|(_, found)| take_all || is_meant(found));
    let chosen: Vec<_> = chosen.map(|(file, _)| (file, format)).collect();
    if chosen.is_empty() {
        bail!(NotFound, "no {} file is there", format.name());
    }
    Ok(chosen)
}

fn file_name(file: &Found) -> &str {
    file.path.rsplit('/').next().unwrap_or_default()
}

fn by_name(file: &Found) -> Option<Format> {
    Format::of_extension(extension(&file.path)?)
}

fn by_magic(file: &Found) -> Result<Option<Format>> {
    let start = start_of(&*file.blob, Format::MAGIC_BYTES).map_err(|error| error.in_file(&file.name))?;
    Ok(Format::of_magic(&start))
}

/// Text beside Parquet or Arrow files describes them, and so does `.json` beside other text.
fn main_format(files: &[Found], formats: &[Option<Format>], reach: Reach) -> Result<Format> {
    let rank = |file: &Found, format: Format| (format.is_text(), extension(&file.path) == Some("json"));
    let known = || files.iter().zip(formats).filter_map(|(file, &format)| Some((file, format?)));
    let Some((first, format)) = known().min_by_key(|&(file, format)| rank(file, format)) else {
        match (files.first(), reach) {
            (None, Reach::Glob) => bail!(NotFound, "no file matches this pattern"),
            (None, _) => bail!(NotFound, "this folder has no data file"),
            (Some(file), _) => bail!(
                NotFound,
                "no Parquet, Arrow, JSON or CSV file is there; to read files such as {}, pass format=",
                file.name
            ),
        }
    };
    match known().find(|&(file, other)| other != format && rank(file, other) == rank(first, format)) {
        None => Ok(format),
        Some((file, other)) => bail!(
            Value,
            "there are files of two formats, such as {} and {}; choose with format='{}' or format='{}'",
            first.name,
            file.name,
            format.name(),
            other.name()
        ),
    }
}

/// Refuses folders whose files are not simply the rows of one table.
fn refuse_tables(files: &[Found], base: &str, reach: Reach) -> Result<()> {
    for file in files {
        let below = file.path.get(base.len()..).unwrap_or_default();
        let live_files = if below.contains("/_delta_log/") {
            "a Delta table, whose folder can hold deleted rows; pass its live files, deltalake.DeltaTable(path).file_uris()"
        } else if below.contains("/metadata/") && below.ends_with(".metadata.json") {
            "an Iceberg table, whose folder can hold deleted rows; pass its live files, \
             [task.file.file_path for task in table.scan().plan_files()]"
        } else if reach == Reach::Folder && file_name(file) == "dataset_dict.json" {
            bail!(
                Value,
                "this holds the splits of a Hugging Face dataset; pass the folder of one split, such as train"
            );
        } else {
            continue;
        };
        bail!(Value, "this is {live_files}, or a glob such as '**/*.parquet' if no row was ever deleted or rewritten");
    }
    Ok(())
}

/// Hugging Face's `save_to_disk` lists its files in `state.json`, and `map` later leaves others beside them.
fn keep_saved_files(files: &mut Vec<Found>) -> Result<()> {
    let folder_of = |file: &Found| file.path[..file.path.len() - file_name(file).len()].to_owned();
    let (mut folders, mut saved) = (HashSet::new(), HashSet::new());
    for state in files.iter().filter(|file| file_name(file) == "state.json") {
        let text = start_of(&*state.blob, 16 << 20).map_err(|error| error.in_file(&state.name))?;
        let json: serde_json::Value = serde_json::from_slice(&text).unwrap_or_default();
        if let Some(listed) = json["_data_files"].as_array() {
            saved.extend(listed.iter().filter_map(|entry| Some(folder_of(state) + entry["filename"].as_str()?)));
            folders.insert(folder_of(state));
        }
    }
    files.retain(|file| saved.remove(&file.path) || !folders.contains(&folder_of(file)));
    match saved.iter().min() {
        Some(missing) => Err(error!(NotFound, "state.json lists this file, but it is missing").in_file(missing)),
        None => Ok(()),
    }
}
