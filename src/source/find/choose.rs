//! Separates the data files at one path or URL from the other files there.

use std::collections::HashSet;

use super::card::{self, CardSplit};
use super::{ListFn, spark, tables, token_files};
use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::memory::try_map;
use crate::source::formats::metadata::is_metadata;
use crate::source::formats::table::{Family, suffix};
use crate::source::formats::wrong_type;
use crate::source::request::format::Format;
use crate::source::request::options::OpenOptions;
use crate::source::storage::listing::{FoundFile, Listing, LocationKind};
use crate::source::storage::names::is_log;

/// Metadata files that tools write beside their data, in a format that data can also have.
const SIDECARS: [&str; 7] = [
    "metadata.json",
    "dataset_info.json",
    "dataset_infos.json",
    "dataset_dict.json",
    "info.json",
    "schema.json",
    "manifest.json",
];
/// Text files that describe a corpus and are not part of it.
const NOTICES: [&str; 3] = ["readme", "license", "licence"];

/// Files that are not read, each with its format if that is known.
type Others = Vec<(FoundFile, Option<Format>)>;

/// The data files at one path or URL, sorted by name.
pub(super) struct Chosen {
    /// The path or URL as shown in messages.
    pub name: String,
    pub listing: Listing,
    pub format: Format,
    pub others: Others,
    /// Files such as `metadata.csv`, for formats in which each file is a row.
    pub metadata: Vec<FoundFile>,
    /// The paths of the files that belong to other splits.
    pub left_out: Vec<String>,
    /// Set if a dataset card selected the split.
    pub card: Option<CardSplit>,
    pub is_lerobot: bool,
}

pub(super) fn choose(mut listing: Listing, name: &str, options: &OpenOptions, try_list: &ListFn) -> Result<Chosen> {
    listing.files.sort_by(|a, b| a.path.cmp(&b.path));
    let is_lerobot = is_lerobot(&listing);
    let asked = options.format.or_else(|| token_files::of_megatron(&listing, |index| try_list(index).is_some()));
    let mut metadata = Vec::new();
    if listing.kind != LocationKind::File {
        tables::check_folder(&listing, try_list)?;
        spark::keep_committed(&mut listing, try_list)?;
        if asked.is_some_and(|format| format.family() == Family::FilePerRow) {
            metadata = listing.files.extract_if(.., |file| is_metadata(file)).collect();
        }
    }
    let mut left_out = Vec::new();
    let card = card::keep(&mut listing, &metadata, options, &mut left_out)?;
    if let Some(Format::Tokens(_)) = asked {
        token_files::keep(&mut listing)?;
    }
    let (format, others) = match listing.kind {
        LocationKind::File => (asked.map_or_else(|| format_of_one(&listing.files[0]), Ok)?, Vec::new()),
        LocationKind::Folder | LocationKind::Glob => {
            drop_sidecars(&mut listing, options)?;
            keep_one_format(&mut listing, asked)?
        }
    };
    Ok(Chosen { name: name.to_owned(), listing, format, others, metadata, left_out, card, is_lerobot })
}

fn drop_sidecars(Listing { kind, base, files }: &mut Listing, options: &OpenOptions) -> Result<()> {
    let has_splits = files.iter().any(|file| file.file_name() == "dataset_dict.json");
    if *kind == LocationKind::Folder && options.split.is_none() && has_splits {
        bail!(
            Value,
            "this contains the splits of a Hugging Face dataset; pass split='train', or the folder of one split, \
             such as train"
        );
    }
    files.retain(|file| !file.below(base).split('/').any(is_log));
    keep_saved_files(files)?;
    if files.iter().any(|file| !SIDECARS.contains(&file.file_name())) {
        files.retain(|file| !SIDECARS.contains(&file.file_name()));
    }
    if options.format.is_some_and(|format| format.family() == Family::PlainText) && !files.iter().all(is_notice) {
        files.retain(|file| !is_notice(file));
    }
    if files.is_empty() && *kind == LocationKind::Glob {
        bail!(NotFound, "no file matches this pattern");
    }
    Ok(())
}

/// Returns the format, and the files of other formats, which it removes from the listing.
fn keep_one_format(listing: &mut Listing, asked: Option<Format>) -> Result<(Format, Others)> {
    let files = std::mem::take(&mut listing.files);
    let mut formats = formats_of(&files, asked)?;
    if let Some(plain_text) = asked.filter(|format| format.family() == Family::PlainText) {
        mark_plain_text(&files, &mut formats, plain_text, listing.kind);
    }
    if let Some(audio @ Format::Audio(_)) = asked {
        mark_audio_containers(&mut formats, audio);
    }
    if let Some(coco @ Format::Coco(_)) = asked {
        formats.iter_mut().filter(|format| matches!(format, Some(Format::Json(_)))).for_each(|own| *own = Some(coco));
    }
    let format = asked.map_or_else(|| main_format(&files, &formats), Ok)?;
    let is_wanted = |found: Option<Format>| found.is_some_and(|found| found.name() == format.name());
    let take_all = format.family() != Family::FilePerRow && !formats.iter().copied().any(is_wanted);
    let mut others = Vec::new();
    for (file, found) in files.into_iter().zip(formats) {
        match take_all || is_wanted(found) {
            true => listing.files.push(file),
            false => others.push((file, found)),
        }
    }
    if listing.files.is_empty() {
        bail!(NotFound, "no file of the format '{}' is there", format.name());
    }
    Ok((format, others))
}

/// Marks files of unknown format as plain text, which can have any suffix or none.
fn mark_plain_text(files: &[FoundFile], formats: &mut [Option<Format>], plain_text: Format, kind: LocationKind) {
    let is_txt = |file: &FoundFile| suffix(&file.path).is_some_and(|suffix| suffix.eq_ignore_ascii_case("txt"));
    let takes_any_suffix = kind == LocationKind::Glob || !files.iter().any(is_txt);
    for (file, format) in files.iter().zip(formats) {
        if format.is_none() && (takes_any_suffix || is_txt(file)) {
            *format = Some(plain_text);
        }
    }
}

/// Audio is often stored in WebM or MP4. If there are audio files too, those are the videos that the audio came from.
fn mark_audio_containers(formats: &mut [Option<Format>], audio: Format) {
    if !formats.iter().any(|format| matches!(format, Some(Format::Audio(_)))) {
        formats
            .iter_mut()
            .filter(|format| matches!(format, Some(Format::Videos(_))))
            .for_each(|own| *own = Some(audio));
    }
}

fn is_notice(file: &FoundFile) -> bool {
    let stem = file.file_name().split('.').next().unwrap_or_default();
    NOTICES.iter().any(|notice| stem.eq_ignore_ascii_case(notice))
}

fn is_table(format: Format) -> bool {
    format.family() <= Family::Archive
}

fn format_of_one(file: &FoundFile) -> Result<Format> {
    match Format::of_name(&file.path) {
        Some(format) if is_table(format) => Ok(format),
        Some(format) => bail!(Value, "this is not a table; pass format='{}'", format.name()),
        None => by_magic(file)?.ok_or_else(|| match wrong_type::describe(file) {
            _ if file.path.ends_with(".bin") => error!(
                Value,
                "its format cannot be inferred from its name; if it contains token ids, pass a format such as \
                 format='tokens:uint16,block=1024'"
            ),
            Some(what) => error!(Value, "the file is {what}"),
            None => error!(Value, "its format cannot be inferred from its name; pass format='json', 'csv' or 'text'"),
        }),
    }
}

fn formats_of(files: &[FoundFile], asked: Option<Format>) -> Result<Vec<Option<Format>>> {
    // Hive and Athena write Parquet with no suffix.
    let format_of = |file: &FoundFile| match Format::of_name(&file.path) {
        None if suffix(&file.path).is_none() => by_magic(file),
        known => Ok(known),
    };
    let formats = try_map(files, format_of)?;
    if asked.is_some() || formats.iter().flatten().copied().any(is_table) {
        return Ok(formats);
    }
    try_map(files, |file| Format::of_name(&file.path).map_or_else(|| by_magic(file), |known| Ok(Some(known))))
}

pub(super) fn by_magic(file: &FoundFile) -> Result<Option<Format>> {
    Ok(Format::of_magic(&file.start(Format::MAGIC_BYTES)?))
}

/// Infers the format. Text beside Parquet or Arrow files is taken as metadata, and so is `.json` beside other text.
fn main_format(files: &[FoundFile], formats: &[Option<Format>]) -> Result<Format> {
    // The description of a Zarr array would be read as a JSON table.
    if let Some(file) = files.iter().find(|file| file.file_name() == "zarr.json")
        && files.iter().zip(formats).all(|(file, format)| format.is_none() || file.file_name() == "zarr.json")
    {
        bail!(Value, "{} describes a Zarr store; open it with zarr, as in Dataset(zarr.open(path))", file.name);
    }
    let rank = |file: &FoundFile, format: Format| (format.family(), suffix(&file.path) == Some("json"));
    let all = files.iter().zip(formats).filter_map(|(file, &format)| Some((file, format?)));
    let mut tables = all.filter(|&(_, format)| is_table(format));
    if let Some(shard) = tables.clone().find(|(file, _)| is_first_shard(file)) {
        return shards_among(tables, shard);
    }
    let Some((first, format)) = tables.clone().min_by_key(|&(file, format)| rank(file, format)) else {
        return Err(no_table(files, formats));
    };
    match tables.find(|&(file, other)| other != format && rank(file, other) == rank(first, format)) {
        None => Ok(format),
        Some((file, other)) => Err(two_formats((&first.name, format), (&file.name, other))),
    }
}

/// A name such as `00000.tar` or `train-0001.tar`. Other archives beside a table are ignored.
fn is_first_shard(file: &FoundFile) -> bool {
    let stem = file.file_name().strip_suffix(".tar").unwrap_or_default();
    stem[stem.trim_end_matches(|c: char| c.is_ascii_digit()).len()..].starts_with('0')
}

/// `.json` beside shards is metadata, and so is a table with a shard's name, which img2dataset writes.
fn shards_among<'a>(
    mut tables: impl Iterator<Item = (&'a FoundFile, Format)> + Clone,
    (shard, format): (&FoundFile, Format),
) -> Result<Format> {
    let stems: HashSet<&str> = tables.clone().filter_map(|(file, _)| file.path.strip_suffix(".tar")).collect();
    let describes = |file: &FoundFile| {
        suffix(&file.path) == Some("json") || file.path.rsplit_once('.').is_some_and(|(stem, _)| stems.contains(stem))
    };
    match tables.find(|&(file, other)| other != format && !describes(file)) {
        None => Ok(format),
        Some((file, other)) => Err(two_formats((&shard.name, format), (&file.name, other))),
    }
}

pub(super) fn two_formats((first, format): (&str, Format), (second, other): (&str, Format)) -> Error {
    error!(
        Value,
        "there are files of two formats, such as {first} and {second}; choose with format='{}' or format='{}', or pass \
         a list of the files to read both",
        format.name(),
        other.name()
    )
}

fn no_table(files: &[FoundFile], formats: &[Option<Format>]) -> Error {
    let Some(file) = files.iter().find(|file| !is_notice(file)).or(files.first()) else {
        return error!(NotFound, "this folder has no data file");
    };
    let hint = match (formats.iter().flatten().next(), wrong_type::describe(file)) {
        (Some(format), _) => format!("to list its {0}, pass format='{0}'", format.name()),
        (None, Some(what)) => format!("{} is {what}", file.name),
        (None, None) => format!("to read files such as {}, pass format=, such as 'text' or 'csv'", file.name),
    };
    Error::new(ErrorKind::NotFound, format_args!("no Parquet, Arrow, JSON or CSV file is there; {hint}"))
}

fn is_lerobot(listing: &Listing) -> bool {
    let has = |start: &str| listing.files.iter().any(|file| file.below(&listing.base).starts_with(start));
    has("meta/info.json") && has("data/")
}

/// Hugging Face's `save_to_disk` lists its files in `state.json`, and `map` later writes cache files beside them.
fn keep_saved_files(files: &mut Vec<FoundFile>) -> Result<()> {
    let mut folders = HashSet::new();
    let mut saved = HashSet::new();
    for state in files.iter().filter(|file| file.file_name() == "state.json") {
        let json: serde_json::Value = serde_json::from_slice(&state.start(16 << 20)?).unwrap_or_default();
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
