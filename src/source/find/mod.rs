//! Selects the data files among all the files of a source, and orders them.

mod card;
mod choose;
mod classes;
mod copies;
pub(super) mod hive;
mod names;
mod nested;
pub(super) mod order;
mod shards;
mod skipped;
mod spark;
mod split_names;
mod splits;
mod tables;
mod token_files;

use std::path::{Path, PathBuf};

use self::choose::Chosen;
use self::hive::above_partitions;
pub(in crate::source) use self::skipped::SkippedFiles;
use super::digest::hash_all;
use super::formats::context::Annotations;
use super::formats::table::Family;
use super::lake::LakeFormat;
use super::request::format::Format;
use super::request::options::OpenOptions;
use super::storage::braces;
use super::storage::lister::Lister;
use super::storage::listing::{FoundFile, Listing};
use super::storage::names::{Hidden, common_ancestor};
use crate::error::{Result, error};
use crate::memory::try_map;

/// Lists another path or URL, or returns None if it cannot be listed.
type ListFn<'a> = dyn Fn(&str) -> Option<Listing> + Sync + 'a;

pub(in crate::source) enum Discovered {
    Files(Box<FoundFiles>),
    /// A table whose log lists its files. `name` is its path in messages.
    Lake {
        format: LakeFormat,
        listing: Listing,
        name: String,
    },
}

/// The files that a dataset reads.
pub(in crate::source) struct FoundFiles {
    pub files: Vec<(FoundFile, Format)>,
    /// The common parent folder of the files.
    pub root: String,
    pub annotations: Annotations,
    pub skipped: SkippedFiles,
    /// A hash of `split` and the file order for fingerprints of format 1, if either had an effect.
    pub choice: Option<u64>,
    /// The name of the source's training split, if a different split was selected.
    pub training_split: Option<String>,
    /// Whether a path of the source is the root of a LeRobot dataset.
    pub is_lerobot: bool,
}

pub(in crate::source) fn find(locations: &[PathBuf], is_list: bool, options: &OpenOptions) -> Result<Discovered> {
    let has_file_rows = options.format.is_some_and(|format| format.family() == Family::FilePerRow);
    // Cameras name their images `_DSC0001.JPG`, and a class may be `_background`.
    // Roboflow calls its file `_annotations.coco.json`.
    let is_coco = matches!(options.format, Some(Format::Coco(_)));
    let hidden = if has_file_rows || is_coco { Hidden::Dots } else { Hidden::DotsAndUnderscores };
    let storage = Lister::new(&options.storage_options);
    let list = |location: &Path| storage.list(location, hidden);
    // A web server cannot be listed, and the Hub has a rate limit.
    let has_no_logs =
        |location: &str| ["http://", "https://", "hf://"].iter().any(|scheme| location.starts_with(scheme));
    let try_list = |location: &str| if has_no_logs(location) { None } else { Some(list(Path::new(location)).ok()?.0) };
    let mut listings = try_map(&braces::expand_all(locations)?, |location| list(location))?;
    if let [(listing, name)] = &listings[..]
        && let Some(format) = LakeFormat::detect(listing).map_err(|error| error.in_file(name))?
    {
        let (listing, name) = listings.remove(0);
        return Ok(Discovered::Lake { format, listing, name });
    }
    let mut chosen = try_map(listings, |(listing, name)| {
        choose::choose(listing, &name, options, &try_list).map_err(|error| error.in_file(name))
    })?;
    tables::check_files_are_live(&chosen, is_list, options, &try_list)?;
    let root = common_folder(&chosen)?;
    let training_split = match &options.split {
        Some(split) => splits::keep(split, &mut chosen, &root)?,
        None => chosen.iter().try_for_each(splits::check_single_split).map(|()| None)?,
    };
    copies::drop_repeated(&mut chosen)?;
    chosen.iter_mut().try_for_each(nested::drop_copies)?;
    chosen.iter().try_for_each(shards::check_complete)?;
    let skipped = SkippedFiles::of(&mut chosen, options)?;
    let mut annotations = if has_file_rows { classes::annotations(&mut chosen)? } else { Annotations::default() };
    let is_lerobot = chosen.iter().any(|at| at.is_lerobot);
    if options.sort_files.is_none() {
        chosen.iter_mut().for_each(order::sort_numbered);
    }
    let with_format = |at: Chosen| at.listing.files.into_iter().map(move |file| (file, at.format));
    let mut files: Vec<_> = chosen.into_iter().flat_map(with_format).collect();
    order::sort(&mut files, options.sort_files);
    annotations.metadata.extend(token_files::indexes(&files, |location| Ok(list(location)?.0))?);
    let split = options.split.as_ref().map(|split| hash_all(split.bytes().map(u64::from)));
    let choices: Vec<u64> = split.into_iter().chain(order::order_hash(&files)).collect();
    let choice = (!choices.is_empty()).then(|| hash_all(choices));
    let found = FoundFiles { files, root, annotations, skipped, choice, training_split, is_lerobot };
    Ok(Discovered::Files(Box::new(found)))
}

/// The common parent folder. For a list of paths it is above their partitions, even those that all the paths share.
fn common_folder(chosen: &[Chosen]) -> Result<String> {
    let first = chosen.first().ok_or_else(|| error!(Value, "the source is an empty list"))?;
    if chosen.len() == 1 {
        return Ok(first.listing.base.clone());
    }
    let common = common_ancestor(chosen.iter().map(|at| at.listing.base.as_str()));
    Ok(above_partitions(common.unwrap_or_default()).to_owned())
}
