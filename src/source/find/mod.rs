//! Chooses the data files among all that a source reaches, and their order.

mod choose;
pub(super) mod impostors;
mod names;
mod order;
pub(super) mod pictures;
mod shards;
mod splits;
mod tables;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(super) use self::names::{as_url, is_hidden, is_searched, split_glob};
use super::blob::Blob;
use super::digest::hash_all;
use super::format::Format;
use super::local;
use super::options::OpenOptions;
use super::parallel::try_map;
use crate::error::{Result, error};
use crate::warning::Warning;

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

impl Found {
    /// Its path from `folder`, which holds it.
    pub fn below(&self, folder: &str) -> &str {
        self.path.strip_prefix(folder).unwrap_or(&self.path).trim_start_matches('/')
    }

    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// Its folder, with a `/` at the end.
    pub fn folder(&self) -> &str {
        &self.path[..self.path.len() - self.file_name().len()]
    }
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

/// The data files at one place, by name.
struct Chosen {
    listing: Listing,
    format: Format,
    is_lerobot: bool,
}

/// The files that a dataset reads.
pub(super) struct Finding {
    pub files: Vec<(Found, Format)>,
    /// The folder that holds them all.
    pub root: String,
    /// Stands for `split` and `sort_files` in fingerprints, if they changed anything.
    pub choice: Option<u64>,
    pub order_warning: Option<Warning>,
    /// Whether a place is the root of a LeRobot dataset.
    pub is_lerobot: bool,
}

pub(super) fn find(places: &[PathBuf], options: &OpenOptions) -> Result<Finding> {
    let mut chosen = choose_at_each(places, options)?;
    let root = common_folder(&chosen)?;
    match &options.split {
        Some(split) => splits::keep(split, &mut chosen, &root)?,
        None => chosen.iter().find_map(splits::merged).into_iter().for_each(|merged| options.warnings.give(merged)),
    }
    let incomplete = chosen.iter().zip(places).find_map(|(at, place)| shards::incomplete(&at.listing, place));
    let is_lerobot = chosen.iter().any(|at| at.is_lerobot);
    let with_format = |at: Chosen| at.listing.files.into_iter().map(move |file| (file, at.format));
    let mut files: Vec<_> = chosen.into_iter().flat_map(with_format).collect();
    let order_warning = order::sort(&mut files, options.sort_files);
    for warning in incomplete.into_iter().chain(shards::repeated(&files)) {
        options.warnings.give(warning);
    }
    let split = options.split.as_ref().map(|split| hash_all(split.bytes().map(u64::from)));
    let choices: Vec<u64> = split.into_iter().chain(order::departure(&files)).collect();
    let choice = (!choices.is_empty()).then(|| hash_all(choices));
    Ok(Finding { files, root, choice, order_warning, is_lerobot })
}

fn choose_at_each(places: &[PathBuf], options: &OpenOptions) -> Result<Vec<Chosen>> {
    #[cfg(feature = "cloud")]
    let stores = super::store::Stores::new(&options.storage_options);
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

/// `folder` without the partitions, such as `year=2024`, that it ends with.
pub(super) fn above_partitions(mut folder: &str) -> &str {
    while let Some((parent, _)) = folder.rsplit_once('/').filter(|(_, name)| name.contains('=')) {
        folder = parent;
    }
    folder
}
