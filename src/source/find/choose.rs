//! Tells the data at one place from what lies beside it.

use std::collections::HashSet;

use crate::error::{Result, bail, error};
use crate::memory::try_map;
use crate::source::request::format::{Format, extension, without_compression};
use crate::source::request::options::OpenOptions;
use crate::source::storage::blob::start_of;
use crate::source::storage::listing::{Found, Listing, Reach};
use crate::source::storage::names::is_log;
use crate::warning::{Warning, WarningKind};

/// What tools write beside their data, in a format that data can have too.
const SIDECARS: [&str; 7] = [
    "metadata.json",
    "dataset_info.json",
    "dataset_infos.json",
    "dataset_dict.json",
    "info.json",
    "schema.json",
    "manifest.json",
];
/// Plain text that tells of a corpus, and is no part of it.
const NOTICES: [&str; 3] = ["readme", "license", "licence"];
/// Suffixes of files that tell of the data file whose name they extend, or are an earlier state of it.
const COMPANIONS: [&str; 16] = [
    "crc", "md5", "sha1", "sha256", "sha512", "sig", "idx", "index", "lock", "metadata", "meta", "dvc", "bak", "old",
    "txt", "md",
];
const OTHER_PICTURES: [&str; 10] = ["bmp", "gif", "tif", "tiff", "avif", "heic", "jxl", "jp2", "ppm", "pgm"];
/// How many suffixes that are not known are looked into, with one file each.
const MAX_PROBES: usize = 8;

pub(super) fn choose(mut listing: Listing, options: &OpenOptions) -> Result<Chosen> {
    if listing.reach == Reach::File {
        let format = options.format.map_or_else(|| format_of_one(&listing.files[0]), Ok)?;
        return Ok(Chosen { listing, format, is_lerobot: false });
    }
    let is_lerobot = is_lerobot(&listing);
    let (reach, base, mut files) = (listing.reach, &listing.base, std::mem::take(&mut listing.files));
    if reach == Reach::Folder && options.split.is_none() && files.iter().any(|f| f.file_name() == "dataset_dict.json") {
        bail!(
            Value,
            "this holds the splits of a Hugging Face dataset; pass split='train', or the folder of one split, such as train"
        );
    }
    if let Some(log) = files.iter().find(|file| file.below(base).split('/').any(|name| name == "_spark_metadata")) {
        let cause = "a Spark stream wrote this folder, and the files of its failed tasks are read as well";
        let cure = "pass the files that this log lists, or a glob such as '**/*.parquet' if no task failed";
        options.warnings.give(Warning::new(WarningKind::Files, cause, cure).in_file(&log.name));
    }
    files.retain(|file| !file.below(base).split('/').any(is_log));
    keep_saved_files(&mut files)?;
    if files.iter().any(|file| !SIDECARS.contains(&file.file_name())) {
        files.retain(|file| !SIDECARS.contains(&file.file_name()));
    }
    let prose = options.format.filter(|format| matches!(format, Format::Text(_)));
    if prose.is_some() && !files.iter().all(is_notice) {
        files.retain(|file| !is_notice(file));
    }
    drop_packed_copies(&mut files);
    if files.is_empty() && reach == Reach::Glob && options.format != Some(Format::Images) {
        bail!(NotFound, "no file matches this pattern");
    }
    let mut formats = formats_of(&files, options.format)?;
    if let Some(prose) = prose {
        mark_prose(&files, &mut formats, prose, reach);
    }
    let format = options.format.map_or_else(|| main_format(&files, &formats), Ok)?;
    let is_meant = |found: Option<Format>| found.is_some_and(|found| found.name() == format.name());
    let take_all = format != Format::Images && !formats.iter().copied().any(is_meant);
    let mut unknown = Vec::new();
    for (file, found) in files.into_iter().zip(formats) {
        if take_all || is_meant(found) {
            listing.files.push(file);
        } else if found.is_none() {
            unknown.push(file);
        }
    }
    if listing.files.is_empty() {
        let wanted = if format == Format::Images { "JPEG, PNG or WebP" } else { format.name() };
        bail!(NotFound, "no {wanted} file is there");
    }
    if let Some(warning) = passed_over(&unknown, &listing.files, format) {
        options.warnings.give(warning);
    }
    Ok(Chosen { listing, format, is_lerobot })
}

/// Plain text has any suffix, or none. It is found only on request, since `.txt` is as often a table or a note.
fn mark_prose(files: &[Found], formats: &mut [Option<Format>], prose: Format, reach: Reach) {
    let is_txt = |file: &Found| extension(&file.path).is_some_and(|suffix| suffix.eq_ignore_ascii_case("txt"));
    let takes_any_suffix = reach == Reach::Glob || !files.iter().any(is_txt);
    for (file, format) in files.iter().zip(formats) {
        if format.is_none() && (takes_any_suffix || is_txt(file)) {
            *format = Some(prose);
        }
    }
}

fn is_notice(file: &Found) -> bool {
    let stem = file.file_name().split('.').next().unwrap_or_default();
    NOTICES.iter().any(|notice| stem.eq_ignore_ascii_case(notice))
}

fn format_of_one(file: &Found) -> Result<Format> {
    match Format::of_name(&file.path) {
        Some(Format::Images) => bail!(Value, "this is a picture; pass format='images'"),
        Some(format) => Ok(format),
        None => by_magic(file)?.ok_or_else(|| {
            error!(Value, "its name does not tell its format; pass format='parquet', 'arrow', 'json', 'csv' or 'text'")
        }),
    }
}

fn formats_of(files: &[Found], asked: Option<Format>) -> Result<Vec<Option<Format>>> {
    // Hive and Athena write Parquet with no suffix.
    let format_of = |file: &Found| match Format::of_name(&file.path) {
        None if extension(&file.path).is_none() => by_magic(file),
        known => Ok(known),
    };
    let formats = try_map(files, format_of)?;
    if asked.is_some() || formats.iter().flatten().any(|&format| format != Format::Images) {
        return Ok(formats);
    }
    try_map(files, |file| Format::of_name(&file.path).map_or_else(|| by_magic(file), |known| Ok(Some(known))))
}

fn by_magic(file: &Found) -> Result<Option<Format>> {
    let start = start_of(&*file.blob, Format::MAGIC_BYTES).map_err(|error| error.in_file(&file.name))?;
    Ok(Format::of_magic(&start))
}

/// Text beside Parquet or Arrow files describes them, and so does `.json` beside other text.
fn main_format(files: &[Found], formats: &[Option<Format>]) -> Result<Format> {
    let rank = |file: &Found, format: Format| (format.is_text(), extension(&file.path) == Some("json"));
    let all = files.iter().zip(formats).filter_map(|(file, &format)| Some((file, format?)));
    let mut tables = all.filter(|&(_, format)| format != Format::Images);
    let Some((first, format)) = tables.clone().min_by_key(|&(file, format)| rank(file, format)) else {
        match files.first() {
            None => bail!(NotFound, "this folder has no data file"),
            _ if formats.contains(&Some(Format::Images)) => {
                bail!(
                    NotFound,
                    "no Parquet, Arrow, JSON or CSV file is there; to list its pictures, pass format='images'"
                )
            }
            Some(file) => bail!(
                NotFound,
                "no Parquet, Arrow, JSON or CSV file is there; to read files such as {}, pass format=, such as \
                 'text' or 'csv'",
                file.name
            ),
        }
    };
    match tables.find(|&(file, other)| other != format && rank(file, other) == rank(first, format)) {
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

/// Leaves out `a.csv.zstd` where it has been unpacked as `a.csv`. With `.gz` and `.zst` both are read, and warned of.
fn drop_packed_copies(files: &mut Vec<Found>) {
    let paths: HashSet<&str> = files.iter().map(|file| file.path.as_str()).collect();
    let is_copy = |file: &Found| {
        let plain = without_compression(&file.path);
        !["", ".gz", ".GZ", ".zst"].contains(&&file.path[plain.len()..]) && paths.contains(plain)
    };
    let mut copies = files.iter().map(is_copy).collect::<Vec<_>>().into_iter();
    files.retain(|_| copies.next() == Some(false));
}

/// Tells of a file among the `unknown` that seems to be data like the `chosen`.
fn passed_over(unknown: &[Found], chosen: &[Found], format: Format) -> Option<Warning> {
    let is_chosen = |path: &str| chosen.binary_search_by(|file| file.path.as_str().cmp(path)).is_ok();
    let is_meant = |found: Option<Format>| found.is_some_and(|found| found.name() == format.name());
    let mut probed = HashSet::new();
    let mut seems_data = |file: &&Found| {
        let is_prose = matches!(format, Format::Text(_));
        let Some((stem, suffix)) = file.file_name().rsplit_once('.') else { return is_prose };
        let suffix = suffix.to_ascii_lowercase();
        if format == Format::Images {
            return OTHER_PICTURES.contains(&suffix.as_str());
        }
        let is_archive_of_chosen = is_chosen(&format!("{}{stem}", file.folder())) && suffix.parse::<u64>().is_err();
        if (COMPANIONS.contains(&suffix.as_str()) && !(is_prose && suffix == "md")) || is_archive_of_chosen {
            return false;
        }
        if is_prose || stem.split('.').skip(1).any(|inner| is_meant(Format::of_extension(inner))) {
            return true;
        }
        !format.is_text() && probed.len() < MAX_PROBES && probed.insert(suffix) && by_magic(file).is_ok_and(is_meant)
    };
    let file = unknown.iter().find(|file| seems_data(file))?;
    let cure = match format {
        Format::Images => "convert such pictures to JPEG, PNG or WebP, or pass a glob of the others",
        Format::Text(_) => "pass a glob of the files that are meant, such as '**/*.txt' or '**/*'",
        _ => "unpack or rename such files, or pass a glob of the others",
    };
    let cause = "this seems to be data, but is passed over for its suffix";
    Some(Warning::new(WarningKind::Files, cause, cure).in_file(&file.name))
}

fn is_lerobot(listing: &Listing) -> bool {
    let has = |start: &str| listing.files.iter().any(|file| file.below(&listing.base).starts_with(start));
    has("meta/info.json") && has("data/")
}

/// Hugging Face's `save_to_disk` lists its files in `state.json`, and `map` later leaves others beside them.
fn keep_saved_files(files: &mut Vec<Found>) -> Result<()> {
    let (mut folders, mut saved) = (HashSet::new(), HashSet::new());
    for state in files.iter().filter(|file| file.file_name() == "state.json") {
        let text = start_of(&*state.blob, 16 << 20).map_err(|error| error.in_file(&state.name))?;
        let json: serde_json::Value = serde_json::from_slice(&text).unwrap_or_default();
        if let Some(listed) = json["_data_files"].as_array() {
            let names = listed.iter().filter_map(|entry| entry["filename"].as_str());
            saved.extend(names.map(|name| format!("{}{name}", state.folder())));
            folders.insert(state.folder().to_owned());
        }
    }
    files.retain(|file| saved.remove(&file.path) || !folders.contains(file.folder()));
    match saved.iter().min() {
        Some(missing) => Err(error!(NotFound, "state.json lists this file, but it is missing").in_file(missing)),
        None => Ok(()),
    }
}

/// The data files at one place, by name.
pub(super) struct Chosen {
    pub listing: Listing,
    pub format: Format,
    pub is_lerobot: bool,
}
