//! Infers splits from file and folder names, as on the Hugging Face Hub.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::choose::Chosen;
use super::shards::Shard;
use super::split_names::{CompoundWords, Purpose, SplitName, quoted};
use crate::error::{Result, bail, error};
use crate::source::formats::compression::without_compression;
use crate::source::formats::table::Family;
use crate::source::request::format::Format;
use crate::source::storage::listing::FoundFile;

/// The split that is inferred from a file's path.
struct Split {
    /// The value of `split=` that selects it, in lower case.
    name: String,
    /// The parsed file or folder name that indicates it.
    parsed: SplitName,
}

/// Infers the splits of the files under one folder.
struct SplitParser<'a> {
    root: &'a str,
    /// How many folders below the root only wrap the splits, such as `ab_test/` around `train.csv` and `test.csv`.
    wrappers: usize,
    compounds: CompoundWords,
}

impl<'a> SplitParser<'a> {
    fn new<'f>(root: &'a str, files: impl Iterator<Item = (&'f FoundFile, Format)> + Clone) -> Self {
        let folders = |file: &'f FoundFile| file.folders_below(root).into_iter();
        let first: Vec<&str> = files.clone().take(1).flat_map(|(file, _)| folders(file)).collect();
        let shared = |(file, _)| folders(file).zip(&first).take_while(|(own, other)| own == *other).count();
        let mut names = HashSet::new();
        let mut last_folder = None;
        for (file, format) in files.clone() {
            if last_folder.replace(file.folder()) != Some(file.folder()) {
                names.extend(folders(file));
            }
            names.extend((format.family() != Family::FilePerRow).then(|| stem(file.file_name())));
        }
        let compounds = CompoundWords::among(names.into_iter());
        let inner = Self { root, wrappers: files.clone().map(shared).min().unwrap_or(0), compounds };
        let below = if inner.wrappers > 0 { inner.of_each(files) } else { Vec::new() };
        // If only `valid.csv` names a split, the other files in `train/` belong to the split `train`.
        let is_split = first[..inner.wrappers].iter().any(|folder| SplitName::of(folder).is_plain());
        let wraps = has_mixed_splits(root, &below) && !(is_split && below.iter().any(|(.., split)| split.is_none()));
        Self { wrappers: if wraps { inner.wrappers } else { 0 }, ..inner }
    }

    fn name(&self, name: &str) -> SplitName {
        SplitName::with(name, &self.compounds)
    }

    /// Each file with its split. If each file is a row, only one file of each folder is returned.
    fn of_each<'f>(
        &self,
        files: impl Iterator<Item = (&'f FoundFile, Format)>,
    ) -> Vec<(&'f FoundFile, Format, Option<Split>)> {
        let mut folders = HashSet::new();
        let counted =
            files.filter(|(file, format)| format.family() != Family::FilePerRow || folders.insert(file.folder()));
        counted.map(|(file, format)| (file, format, self.of(file, format))).collect()
    }

    /// The outermost name that indicates a split wins.
    fn of(&self, file: &FoundFile, format: Format) -> Option<Split> {
        let mut folders = file.below(self.root).split('/');
        let name = folders.next_back()?;
        let is_row = format.family() == Family::FilePerRow;
        let mut named = folders.clone().skip(self.wrappers).map(|folder| (folder, self.name(folder)));
        let Some((folder, parsed)) = named.find(|(_, name)| !name.words.is_empty()) else {
            return if is_row { None } else { of_file(name, folders.next_back(), format, &self.compounds) };
        };
        let value = folder.rsplit('=').next()?.trim_start_matches("partial-");
        let outer = value.trim_end_matches(|c: char| !c.is_alphabetic()).to_lowercase();
        // `train/valid.csv` is not for training. For images, such a name is a class.
        let mut inner = named.map(|(_, name)| name).chain([self.name(stem(name))]).filter(|_| !is_row);
        Some(match inner.find(|inner| inner.is_plain() && inner.purposes() != parsed.purposes()) {
            Some(inner) => Split { name: format!("{outer}/{}", inner.words.join("_")), parsed: inner },
            None => Split { name: outer, parsed },
        })
    }

    /// Whether a folder of the file, or its name without numbers and suffixes, equals `asked`.
    fn is_named(&self, file: &FoundFile, format: Format, asked: &str) -> bool {
        let mut folders = file.below(self.root).split('/');
        let name = folders.next_back().filter(|_| format.family() != Family::FilePerRow);
        let ends_there = |rest: &str| {
            rest.starts_with('.') || rest.trim_start_matches(['-', '_']).starts_with(|c: char| c.is_ascii_digit())
        };
        name.and_then(|name| name.strip_prefix(asked)).is_some_and(ends_there)
            || folders.any(|folder| folder.strip_prefix("split=").unwrap_or(folder) == asked)
    }
}

fn of_file(name: &str, folder: Option<&str>, format: Format, compounds: &CompoundWords) -> Option<Split> {
    let is_identifier = |text: &&str| !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || c == '_');
    let whole = |name: &str| Split { name: name.to_lowercase(), parsed: SplitName::with(name, compounds) };
    match Shard::of(name).and_then(|shard| shard.before.strip_suffix('-')).filter(is_identifier) {
        // `save_to_disk` gives every split's files this name.
        Some("data") if format == Format::Arrow => folder.map(whole),
        Some("data" | "part" | "shard") => None,
        Some(prefix) => Some(whole(prefix)),
        None => {
            let parsed = SplitName::with(stem(name), compounds);
            let name = parsed.compound.clone().filter(|_| parsed.words.len() == 1);
            let name = name.unwrap_or_else(|| parsed.words.join("_"));
            (!parsed.words.is_empty()).then_some(Split { name, parsed })
        }
    }
}

/// A file's name without its suffixes, except one that may indicate a split, as in `eng.testa`.
fn stem(name: &str) -> &str {
    let plain = without_compression(name);
    let names_split =
        |suffix: &str| (1..=suffix.len()).any(|end| suffix.get(..end).and_then(Purpose::of_word).is_some());
    let stem = plain.rsplit_once('.').filter(|(_, suffix)| !names_split(suffix)).map_or(plain, |(stem, _)| stem);
    without_compression(stem).trim_end_matches(".snappy")
}

/// Whether the files belong to splits with different purposes.
fn has_mixed_splits(root: &str, files: &[(&FoundFile, Format, Option<Split>)]) -> bool {
    let splits = || files.iter().filter_map(|(.., split)| split.as_ref());
    let purposes: BTreeSet<_> = splits().map(|split| split.parsed.purposes()).collect();
    // Among many classes, `bullet_train` and `test_tube` are not splits, and neither is `test`.
    let are_usual = 2 * splits().count() >= files.len();
    let are_classes = files.iter().any(|(_, format, _)| format.family() == Family::FilePerRow);
    if purposes.len() > 1 && are_usual && !are_classes {
        return true;
    }
    let is_held_out = |name: &SplitName| name.purposes().iter().any(|&purpose| purpose != Purpose::Training);
    // Names that differ in nothing else, such as `cars_train` and `cars_test`, or `cars` and `cars_test`.
    let mut by_rest: HashMap<String, BTreeSet<Vec<Purpose>>> = HashMap::new();
    for (file, _, split) in files {
        match split {
            Some(Split { parsed, .. }) => _ = by_rest.entry(parsed.rest.clone()).or_default().insert(parsed.purposes()),
            None if are_classes => {}
            None => {
                for name in file.below(root).split('/') {
                    by_rest.entry(SplitName::of(stem(name)).rest).or_default().insert(Vec::new());
                }
            }
        }
    }
    let has_others = purposes.len() > 1 || splits().count() < files.len();
    let has_held_out = |alike: &BTreeSet<Vec<Purpose>>| alike.iter().flatten().any(|&own| own != Purpose::Training);
    by_rest.values().any(|alike| alike.len() > 1 && has_held_out(alike))
        || (has_others
            && (are_usual || !are_classes)
            && splits().any(|own| own.parsed.is_plain() && is_held_out(&own.parsed)))
}

/// Rejects a folder or glob whose files belong to splits with different purposes.
pub(super) fn check_single_split(at: &Chosen) -> Result<()> {
    // A partition such as `split=train` is a column, which distinguishes the rows.
    let has_column = |file: &FoundFile| {
        let is_partition = |name: &str| name.contains('=') && !SplitName::of(name).words.is_empty();
        at.format.family() != Family::FilePerRow && file.below(&at.listing.base).split('/').any(is_partition)
    };
    let files =
        at.listing.files.iter().filter(|file| at.card.is_none() && !has_column(file)).map(|file| (file, at.format));
    let files = SplitParser::new(&at.listing.base, files.clone()).of_each(files);
    if !has_mixed_splits(&at.listing.base, &files) {
        return Ok(());
    }
    let known: BTreeSet<&str> = files.iter().filter_map(|(.., split)| Some(split.as_ref()?.name.as_str())).collect();
    let unnamed = files.iter().find(|(.., split)| split.is_none());
    let unnamed = unnamed.map(|(file, ..)| format!(" beside files such as {}", file.name)).unwrap_or_default();
    Err(error!(
        Value,
        "this contains the splits {}{unnamed}; choose one with split=, or pass a list of the files or folders to read",
        quoted(known)
    )
    .in_file(&at.name))
}

/// Keeps only the files of the split `asked`. Returns the name of the training split, if that is a different one.
pub(super) fn keep(asked: &str, chosen: &mut [Chosen], root: &str) -> Result<Option<String>> {
    let by_names = || chosen.iter().filter(|at| at.card.is_none());
    if by_names().next().is_none() {
        return Ok(chosen[0].card.as_ref().and_then(|card| card.training.clone()));
    }
    let files = by_names().flat_map(|at| at.listing.files.iter().map(|file| (file, at.format)));
    let parser = SplitParser::new(root, files.clone());
    let files = parser.of_each(files);
    let known: BTreeSet<(String, Vec<Purpose>)> = files
        .iter()
        .filter_map(|(.., split)| split.as_ref())
        .map(|own| (own.name.clone(), own.parsed.purposes()))
        .collect();
    let with_purpose = |purpose| known.iter().filter(move |(_, own)| *own == [purpose]).map(|(name, _)| name);
    let lowercase = asked.to_lowercase();
    let purpose = Purpose::of_word(asked);
    let is_root = root.rsplit('/').next() == Some(asked);
    let are_classes = files.iter().any(|(_, format, _)| format.family() == Family::FilePerRow);
    let is_for_another = |split: &Option<Split>| {
        let has_other = |own: &Split| purpose.is_some_and(|purpose| own.parsed.purposes() != [purpose]);
        split.as_ref().is_some_and(has_other)
    };
    let named: Vec<_> = files.iter().filter(|(file, format, _)| parser.is_named(file, *format, asked)).collect();
    let is_strict = named.iter().any(|(.., split)| !is_for_another(split));
    let alike: Vec<&String> = purpose.into_iter().flat_map(with_purpose).collect();
    let split = match &alike[..] {
        _ if is_root && (known.is_empty() || (are_classes && !has_mixed_splits(root, &files))) => return Ok(None),
        _ if known.iter().any(|(name, _)| *name == lowercase) => Some(&lowercase),
        _ if !named.is_empty() => None,
        [only] => Some(*only),
        _ if known.is_empty() => {
            bail!(Value, "split is '{asked}', but no file or folder there is named for a split; leave it out")
        }
        _ => bail!(Value, "split is '{asked}'; expected one of {}", quoted(known.iter().map(|(name, _)| name))),
    };
    let is_kept = |file: &FoundFile, format: Format| match split {
        Some(split) => parser.of(file, format).is_some_and(|own| own.name == *split),
        None => parser.is_named(file, format, asked) && !(is_strict && is_for_another(&parser.of(file, format))),
    };
    for at in chosen.iter_mut().filter(|at| at.card.is_none()) {
        let mut by_folder = HashMap::new();
        let mut is_left_out = |file: &FoundFile| match at.format.family() {
            Family::FilePerRow => {
                !*by_folder.entry(file.folder().to_owned()).or_insert_with(|| is_kept(file, at.format))
            }
            _ => !is_kept(file, at.format),
        };
        at.left_out.extend(at.listing.files.extract_if(.., |file| is_left_out(file)).map(|file| file.path));
        at.others.retain(|(file, _)| is_kept(file, at.format));
    }
    let trainings: Vec<&String> = with_purpose(Purpose::Training).collect();
    let training = match trainings[..] {
        [only] => Some(only),
        _ => trainings.into_iter().find(|name| Purpose::of_word(name).is_some()),
    };
    let is_training = parser.name(split.map_or(asked, String::as_str)).purposes() == [Purpose::Training];
    Ok(training.filter(|_| !is_training).cloned())
}
