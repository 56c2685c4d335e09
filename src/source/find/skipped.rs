//! Raises an error if a skipped file looks like the data that is read, so that no rows are dropped silently.

use std::collections::{BTreeSet, HashMap, HashSet};

use arrow_schema::Schema;
use serde_json::{Deserializer, Map, Value};

use super::choose::{Chosen, by_magic, two_formats};
use crate::error::{Error, Result, error};
use crate::memory::try_map;
use crate::source::formats::compression::{decompressed_start, without_compression};
use crate::source::formats::table::{Family, suffix};
use crate::source::request::format::Format;
use crate::source::request::options::OpenOptions;
use crate::source::storage::listing::FoundFile;

/// Suffixes of checksums, indexes and backups, which are named after a data file.
const COMPANIONS: [&str; 15] = [
    "crc", "md5", "sha1", "sha256", "sha512", "sig", "idx", "index", "lock", "metadata", "meta", "dvc", "bak", "old",
    "txt",
];
/// For each format of media files, the noun for messages, and the suffixes that cannot be decoded.
const UNDECODABLE: [(&str, &str, &[&str]); 3] = [
    ("images", "image", &["avif", "heic", "heif", "jxl", "jp2", "ppm", "pgm", "pbm"]),
    ("audio", "audio file", &["sph", "wma", "amr", "ape", "wv", "au", "caf"]),
    ("videos", "video", &["mpg", "mpeg", "wmv", "flv", "ogv", "3gp", "mts"]),
];
/// How many files of each suffix are inspected, and how many in total.
const PROBES_PER_SUFFIX: usize = 8;
const MAX_PROBES: usize = 64;

/// Text files that are skipped, but may have the same columns as the files that are read.
pub(in crate::source) struct SkippedFiles(Vec<SkippedFile>);

struct SkippedFile {
    columns: BTreeSet<String>,
    rejection: Error,
}

impl SkippedFiles {
    /// Fails at once for the cases that do not depend on the columns.
    pub(super) fn of(chosen: &mut [Chosen], options: &OpenOptions) -> Result<Self> {
        let has_others = chosen.iter().any(|at| !at.others.is_empty());
        let of_tables = chosen.iter().filter(|at| has_others && at.format.family() != Family::FilePerRow);
        let read: HashSet<&str> = of_tables.flat_map(|at| &at.listing.files).map(|file| file.path.as_str()).collect();
        let mut candidates = Vec::new();
        for at in chosen.iter().filter(|at| !at.others.is_empty() && !at.listing.files.is_empty()) {
            let probes = check_names(at, &read, options.format.is_some())?;
            candidates.extend(
                try_map(&probes, |(file, format)| probe(file, *format, at, options.format.is_some()))?
                    .into_iter()
                    .flatten(),
            );
        }
        chosen.iter_mut().for_each(|at| at.others.clear());
        Ok(Self(candidates))
    }

    /// An error if a skipped file has exactly the columns of `schema`.
    pub fn check(&self, schema: &Schema) -> Result<()> {
        let names = schema.fields().iter().map(|field| field.name().as_str());
        let columns: BTreeSet<&str> =
            names.filter(|name| !name.is_empty() && !name.starts_with("__index_level_")).collect();
        let is_same =
            |candidate: &&SkippedFile| !columns.is_empty() && candidate.columns.iter().eq(columns.iter().copied());
        self.0.iter().find(is_same).map_or(Ok(()), |candidate| Err(candidate.rejection.clone()))
    }
}

/// Rejects what the names alone show to be data. Returns the files whose contents must be inspected.
fn check_names<'a>(
    at: &'a Chosen,
    read: &HashSet<&str>,
    is_asked: bool,
) -> Result<Vec<&'a (FoundFile, Option<Format>)>> {
    let family = at.format.family();
    let name = at.format.name();
    let stems: HashSet<&str> = at.listing.files.iter().filter(|_| family != Family::FilePerRow).map(stem).collect();
    let mut probes = Vec::new();
    let mut counts = HashMap::new();
    for other @ (file, format) in at.others.iter().filter(|(file, _)| !read.contains(file.path.as_str())) {
        let (inner, last) = file.file_name().rsplit_once('.').unwrap_or((file.file_name(), ""));
        let last = last.to_ascii_lowercase();
        let extends_read = read.contains(format!("{}{inner}", file.folder()).as_str()) && last.parse::<u64>().is_err();
        let is_wanted = |inner: &str| Format::of_suffix(inner).is_some_and(|own| own.name() == at.format.name());
        let is_companion =
            extends_read || (COMPANIONS.contains(&last.as_str()) && (last != "txt" || inner.contains('.')));
        let undecodable = UNDECODABLE.iter().find(|(own, _, suffixes)| *own == name && suffixes.contains(&&*last));
        if let Some((_, what, _)) = undecodable {
            return Err(rejection(file, at, &format!("this {what} is in a format that cannot be decoded; convert it")));
        }
        let is_probed = match (family, format) {
            (Family::FilePerRow, _) => false,
            // A table in another format with the same name is a copy.
            (_, Some(own)) if own.family() != Family::Archive => {
                !is_asked && own.family() == Family::TextTable && !stems.contains(stem(file))
            }
            _ if is_companion => false,
            (Family::PlainText, None) => true,
            _ if inner.split('.').skip(1).any(is_wanted) => return Err(wrong_suffix(file, at)),
            _ => !stems.contains(stem(file)),
        };
        let count = counts.entry(last).or_insert(0);
        if is_probed && *count < PROBES_PER_SUFFIX && probes.len() < MAX_PROBES {
            *count += 1;
            probes.push(other);
        }
    }
    Ok(probes)
}

fn probe(file: &FoundFile, format: Option<Format>, at: &Chosen, is_asked: bool) -> Result<Option<SkippedFile>> {
    // An unreadable file is not the user's data.
    let Ok(start) = decompressed_start(&*file.blob) else { return Ok(None) };
    let is_data = match at.format.family() {
        Family::PlainText => !start.is_empty() && !start.contains(&0) && !start.starts_with(b"%PDF"),
        _ => by_magic(file)?.is_some_and(|own| own.name() == at.format.name()),
    };
    if is_data {
        return Err(wrong_suffix(file, at));
    }
    let text = String::from_utf8_lossy(&start);
    let text = text.trim_start_matches('\u{feff}').trim_start();
    let own = Format::of_suffix(if text.starts_with(['[', '{']) { "json" } else { "csv" });
    // An explicit format means that files of other formats are not wanted.
    if is_asked && own.is_none_or(|own| own.name() != at.format.name()) {
        return Ok(None);
    }
    let rejection = match format {
        Some(format) => two_formats((&at.listing.files[0].name, at.format), (&file.name, format)).in_file(&at.name),
        None => wrong_suffix(file, at),
    };
    Ok(columns_in(text).map(|columns| SkippedFile { columns, rejection }))
}

/// The keys of the first record of JSON, or the cells of the first line of other text.
fn columns_in(text: &str) -> Option<BTreeSet<String>> {
    if !text.starts_with(['[', '{']) {
        let (header, _) = text.split_once(['\n', '\r'])?;
        let separator = [',', '\t', ';', '|'].into_iter().max_by_key(|&one| header.matches(one).count())?;
        let cells = header.split(separator).map(|cell| cell.trim().trim_matches('"'));
        return Some(cells.filter(|cell| !cell.is_empty()).map(str::to_owned).collect());
    }
    let mut records = Deserializer::from_str(text.trim_start_matches('[')).into_iter::<Map<String, Value>>();
    let first = records.next()?.ok()?;
    // A single object of objects describes the columns, as a file of statistics does.
    let is_description = text.starts_with('{') && records.next().is_none() && first.values().all(Value::is_object);
    (!is_description).then(|| first.into_iter().map(|(key, _)| key).collect())
}

fn stem(file: &FoundFile) -> &str {
    let name = without_compression(file.file_name());
    name.rsplit_once('.').map_or(name, |(stem, _)| stem)
}

fn wrong_suffix(file: &FoundFile, at: &Chosen) -> Error {
    rejection(file, at, "this seems to be data, but its suffix is not that of the other files; rename or unpack it")
}

fn rejection(file: &FoundFile, at: &Chosen, cause: &str) -> Error {
    let first = &at.listing.files[0];
    let ending = suffix(&first.path).map_or("", |_| &first.file_name()[stem(first).len()..]);
    error!(Value, "{cause}, or pass a glob of the files to read, such as '**/*{ending}'").in_file(&file.name)
}
