//! Dataset cards: the `configs` at the top of a `README.md`, which assign files to splits.

use std::collections::HashMap;

use glob::{MatchOptions, Pattern};
use yaml_rust2::parser::Parser;
use yaml_rust2::{Event, Yaml, YamlLoader};

use super::split_names::{Purpose, quoted};
use crate::error::{Result, bail, error};
use crate::source::request::options::OpenOptions;
use crate::source::storage::listing::{FoundFile, Listing, LocationKind};

const MAX_CARD_BYTES: u64 = 16 << 20;
const MAX_CARD_DEPTH: usize = 256;

/// The split was selected by a card, so file names are not used to infer it.
pub(super) struct CardSplit {
    /// The training split of the same config, if a different split was selected.
    pub training: Option<String>,
}

/// Keeps the files of the config and split in `options`. The paths of the other files are added to `left_out`.
///
/// A card may also list the `metadata` files, which are no longer in `listing`.
pub(super) fn keep(
    listing: &mut Listing,
    metadata: &[FoundFile],
    options: &OpenOptions,
    left_out: &mut Vec<String>,
) -> Result<Option<CardSplit>> {
    let is_card = |file: &&FoundFile| listing.kind == LocationKind::Folder && file.below(&listing.base) == "README.md";
    let card = listing.files.iter().find(is_card);
    let configs = card.map(|card| configs_in(card).map_err(|error| error.in_file(&card.name))).transpose()?;
    let Some(config) = choose_config(configs.as_deref().unwrap_or_default(), options.config.as_deref())? else {
        return Ok(None);
    };
    let folder = config["data_dir"].as_str().unwrap_or_default();
    let splits = splits_in(&config["data_files"]);
    let (paths, chosen) = match splits.is_empty() {
        true => (vec!["**"], None),
        false => {
            let (name, paths) = choose_split(&splits, options.split.as_deref())?;
            let names = splits.iter().map(|(name, _)| name);
            let training = names.filter(|other| *other != name && Purpose::of_word(other) == Some(Purpose::Training));
            (paths.clone(), Some(CardSplit { training: training.min().cloned() }))
        }
    };
    let mut rest = std::mem::take(&mut listing.files);
    for path in paths {
        let pattern = pattern(folder, path)?;
        let rules = MatchOptions { require_literal_separator: true, ..Default::default() };
        let is_match = |file: &FoundFile| {
            let below = file.below(&listing.base);
            pattern.matches_with(below, rules) || pattern.as_str() == below
        };
        let found: Vec<FoundFile> = rest.extract_if(.., |file| is_match(file)).collect();
        if found.is_empty() && !listing.files.iter().chain(metadata).any(is_match) {
            bail!(
                NotFound,
                "its README.md lists '{pattern}', which matches no file; fetch it, or pass a glob of the files"
            );
        }
        listing.files.extend(found);
    }
    left_out.extend(rest.into_iter().map(|file| file.path));
    Ok(chosen)
}

fn configs_in(card: &FoundFile) -> Result<Vec<Yaml>> {
    let bytes = card.start(MAX_CARD_BYTES)?;
    let text = String::from_utf8_lossy(&bytes);
    let header = text.trim_start_matches(['\u{feff}', '\r', '\n']).strip_prefix("---");
    let header = header.and_then(|rest| Some(rest.split_once("\n---")?.0));
    let Some(header) = header.filter(|header| header.contains("configs")) else { return Ok(Vec::new()) };
    check_size(header)?;
    let documents = YamlLoader::load_from_str(header)
        .map_err(|cause| error!(Value, "its YAML cannot be parsed: {cause}; fix it, or pass a glob of the files"))?;
    let configs = documents.first().and_then(|document| document["configs"].as_vec());
    // Old cards list only names.
    Ok(configs.into_iter().flatten().filter(|config| config.is_hash()).cloned().collect())
}

/// The YAML loader recurses into nested values, and copies the value of each alias, with no limit on either.
fn check_size(yaml: &str) -> Result<()> {
    let mut parser = Parser::new_from_str(yaml);
    let mut size = 0;
    let mut open_collections = Vec::new();
    let mut anchor_sizes = HashMap::new();
    while let Ok((event, _)) = parser.next_token() {
        match event {
            Event::StreamEnd => break,
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                open_collections.push((anchor, size));
                size += 1;
            }
            Event::SequenceEnd | Event::MappingEnd => {
                anchor_sizes.extend(open_collections.pop().map(|(anchor, start)| (anchor, size - start)));
            }
            Event::Scalar(text, _, anchor, _) => {
                anchor_sizes.insert(anchor, 1 + text.len());
                size += 1 + text.len();
            }
            Event::Alias(anchor) => size += anchor_sizes.get(&anchor).copied().unwrap_or(1),
            _ => {}
        }
        if open_collections.len() > MAX_CARD_DEPTH || size > MAX_CARD_BYTES as usize {
            bail!(
                Limit,
                "its YAML is nested more than {MAX_CARD_DEPTH} deep, or its aliases expand to more than 16 MiB; pass a \
                 glob of the files"
            );
        }
    }
    Ok(())
}

fn choose_config<'a>(configs: &'a [Yaml], asked: Option<&str>) -> Result<Option<&'a Yaml>> {
    let name = |config: &Yaml| text_of(&config["config_name"]).unwrap_or_else(|| "default".to_owned());
    let is_wanted = |config: &&Yaml| match asked {
        Some(asked) => name(config) == asked,
        None => configs.len() == 1 || name(config) == "default" || config["default"].as_bool() == Some(true),
    };
    let known = || quoted(configs.iter().map(name));
    match (configs.iter().find(is_wanted), asked) {
        (Some(config), _) => Ok(Some(config)),
        (None, None) if configs.is_empty() => Ok(None),
        (None, None) => bail!(Value, "its README.md lists the configs {}; choose one with config=", known()),
        (None, Some(asked)) if configs.is_empty() => {
            bail!(Value, "config is '{asked}', but this is not a folder whose README.md lists configs; leave it out")
        }
        (None, Some(asked)) => bail!(Value, "config is '{asked}'; expected one of {}", known()),
    }
}

/// The name and the patterns of each split.
fn splits_in(data_files: &Yaml) -> Vec<(String, Vec<&str>)> {
    fn patterns(paths: &Yaml) -> Vec<&str> {
        paths.as_str().into_iter().chain(paths.as_vec().into_iter().flatten().filter_map(Yaml::as_str)).collect()
    }
    let named = |name: &Yaml, paths| Some((text_of(name)?, patterns(paths)));
    match data_files {
        _ if !patterns(data_files).is_empty() => vec![("train".to_owned(), patterns(data_files))],
        Yaml::Array(splits) => splits.iter().filter_map(|split| named(&split["split"], &split["path"])).collect(),
        Yaml::Hash(splits) => splits.iter().filter_map(|(name, paths)| named(name, paths)).collect(),
        _ => Vec::new(),
    }
}

fn choose_split<'a, T>(splits: &'a [(String, T)], asked: Option<&str>) -> Result<&'a (String, T)> {
    let known = || quoted(splits.iter().map(|(name, _)| name));
    let Some(asked) = asked else {
        return match splits {
            [only] => Ok(only),
            _ => bail!(Value, "its README.md lists the splits {}; choose one with split=", known()),
        };
    };
    let has_purpose =
        |(name, _): &&(String, T)| Purpose::of_word(name).is_some_and(|own| Purpose::of_word(asked) == Some(own));
    let found = splits.iter().find(|(name, _)| name == asked).or_else(|| splits.iter().find(has_purpose));
    found.ok_or_else(|| error!(Value, "split is '{asked}'; expected one of {}", known()))
}

/// YAML parses a name such as a year as a number.
fn text_of(name: &Yaml) -> Option<String> {
    match name {
        Yaml::String(text) | Yaml::Real(text) => Some(text.clone()),
        Yaml::Integer(number) => Some(number.to_string()),
        _ => None,
    }
}

fn pattern(folder: &str, path: &str) -> Result<Pattern> {
    let names = folder.split('/').chain(path.split('/')).filter(|name| !["", "."].contains(name));
    // fsspec treats `**.csv` as `**/*.csv`.
    let normalized = |name: &str| match name.split_once("**") {
        Some(("", "")) | None => name.to_owned(),
        Some(("", after)) => format!("**/*{after}"),
        Some(_) => name.replace("**", "*"),
    };
    Pattern::new(&names.map(normalized).collect::<Vec<_>>().join("/"))
        .map_err(|cause| error!(Value, "its README.md lists '{path}', which is not a valid glob: {cause}"))
}
