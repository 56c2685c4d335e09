//! Chooses the data files among all that a source reaches, and their order.

mod choose;
pub(super) mod hive;
pub(in crate::source) mod impostors;
mod names;
mod order;
mod shards;
mod splits;
mod tables;

use std::path::{Path, PathBuf};

use self::choose::Chosen;
use self::hive::above_partitions;
use super::digest::hash_all;
use super::request::format::Format;
use super::request::options::OpenOptions;
use super::storage::listing::Found;
use super::storage::local;
use super::storage::names::as_url;
use crate::error::{Result, error};
use crate::memory::try_map;

/// The files that a dataset reads.
pub(in crate::source) struct Finding {
    pub files: Vec<(Found, Format)>,
    /// The folder that holds them all.
    pub root: String,
    /// Stands for `split` and `sort_files` in fingerprints, if they changed anything.
    pub choice: Option<u64>,
    /// The training split of the same places, if another was chosen.
    pub training_split: Option<String>,
    /// Whether a place is the root of a LeRobot dataset.
    pub is_lerobot: bool,
}

pub(in crate::source) fn find(places: &[PathBuf], options: &OpenOptions) -> Result<Finding> {
    let mut chosen = choose_at_each(places, options)?;
    let root = common_folder(&chosen)?;
    let training_split = options.split.as_ref().and_then(|split| splits::training(split, &chosen, &root));
    match &options.split {
        Some(split) => splits::keep(split, &mut chosen, &root)?,
        None => {
            if let Some(warning) = chosen.iter().find_map(splits::merged) {
                options.warnings.give(warning);
            }
        }
    }
    let incomplete = chosen.iter().zip(places).find_map(|(at, place)| shards::incomplete(&at.listing, place));
    let is_lerobot = chosen.iter().any(|at| at.is_lerobot);
    if options.sort_files.is_none() {
        chosen.iter_mut().for_each(order::sort_numbered);
    }
    let with_format = |at: Chosen| at.listing.files.into_iter().map(move |file| (file, at.format));
    let mut files: Vec<_> = chosen.into_iter().flat_map(with_format).collect();
    order::sort(&mut files, options.sort_files);
    for warning in incomplete.into_iter().chain(shards::repeated(&files)) {
        options.warnings.give(warning);
    }
    let split = options.split.as_ref().map(|split| hash_all(split.bytes().map(u64::from)));
    let choices: Vec<u64> = split.into_iter().chain(order::departure(&files)).collect();
    let choice = (!choices.is_empty()).then(|| hash_all(choices));
    Ok(Finding { files, root, choice, training_split, is_lerobot })
}

fn choose_at_each(places: &[PathBuf], options: &OpenOptions) -> Result<Vec<Chosen>> {
    #[cfg(feature = "cloud")]
    let stores = crate::source::storage::store::Stores::new(&options.storage_options);
    let list = |place: &Path| match as_url(place) {
        #[cfg(feature = "cloud")]
        Some(url) => stores.list(url),
        #[cfg(not(feature = "cloud"))]
        Some(_) => Err(error!(Value, "this build reads no URLs; turn on the cargo feature 'cloud'")),
        None => Ok((local::list(place).map_err(|error| error.in_file(place.display()))?, place.display().to_string())),
    };
    let choose_at = |place: &PathBuf| {
        let (mut listing, name) = list(place)?;
        listing.files.sort_by(|a, b| a.path.cmp(&b.path));
        let chosen = tables::refuse(&listing, &|place| Some(list(Path::new(place)).ok()?.0))
            .and_then(|()| choose::choose(listing, options));
        chosen.map_err(|error| error.in_file(name))
    };
    try_map(places, choose_at)
}

/// Places that are listed one by one keep their partitions below it, even those that all of them share.
fn common_folder(chosen: &[Chosen]) -> Result<String> {
    let first = chosen.first().ok_or_else(|| error!(Value, "the source is an empty list"))?;
    if chosen.len() == 1 {
        return Ok(first.listing.base.clone());
    }
    let holds_all = |folder: &&Path| chosen.iter().all(|at| Path::new(&at.listing.base).starts_with(folder));
    let common = Path::new(&first.listing.base).ancestors().find(holds_all).unwrap_or(Path::new(""));
    Ok(above_partitions(&common.to_string_lossy()).to_owned())
}
