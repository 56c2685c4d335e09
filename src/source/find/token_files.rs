//! Separates token files from the other files in their folder, and finds the Megatron index of each.

use std::collections::HashSet;
use std::path::Path;

use crate::error::{ErrorKind, Result, bail};
use crate::memory::try_map;
use crate::source::formats::tokens::index_path;
use crate::source::request::format::Format;
use crate::source::request::token_options::TokenOptions;
use crate::source::storage::listing::{FoundFile, Listing, LocationKind};
use crate::source::storage::names::as_url;

/// Only the files with the first of these suffixes that occurs in a folder are read.
const SUFFIXES: [&str; 4] = [".bin", ".npy", ".ds", ".tokens"];

/// The token format, if the listing has pairs of `.bin` and `.idx` files and no table.
pub(super) fn of_megatron(listing: &Listing, has_index: impl Fn(&str) -> bool) -> Option<Format> {
    let paths: HashSet<&str> = listing.files.iter().map(|file| file.path.as_str()).collect();
    let is_indexed = |file: &FoundFile| match listing.kind {
        LocationKind::Folder => paths.contains(index_path(&file.path).as_str()),
        LocationKind::File | LocationKind::Glob => has_index(&index_path(&file.path)),
    };
    let first = listing.files.iter().find(|file| file.path.ends_with(".bin"))?;
    // Megatron stores its shuffle indexes beside them as `.npy` files.
    let has_no_table =
        listing.files.iter().all(|file| matches!(Format::of_name(&file.path), None | Some(Format::NumPy { .. })));
    (has_no_table && is_indexed(first)).then(|| Format::Tokens(TokenOptions::default()))
}

/// Keeps the files that contain token ids.
pub(super) fn keep(Listing { kind, files, .. }: &mut Listing) -> Result<()> {
    if *kind == LocationKind::File && files[0].path.ends_with(".idx") {
        bail!(Value, "this is the index of a token file; pass the .bin file beside it");
    }
    files.retain(|file| !file.path.ends_with(".idx"));
    let occurs = |suffix: &&str| files.iter().any(|file| file.path.ends_with(suffix));
    match (*kind, SUFFIXES.into_iter().find(occurs)) {
        (LocationKind::Folder | LocationKind::Glob, Some(suffix)) => files.retain(|file| file.path.ends_with(suffix)),
        (LocationKind::Folder, None) => {
            bail!(NotFound, "no .bin or .npy file is there; pass a glob of the token files, such as '*.dat'")
        }
        _ => {}
    }
    Ok(())
}

/// The index files of the token files in `files`. A remote index is requested only if it is needed.
pub(super) fn indexes(
    files: &[(FoundFile, Format)],
    list: impl Fn(&Path) -> Result<Listing> + Sync,
) -> Result<Vec<FoundFile>> {
    let is_wanted = |(file, format): &&(FoundFile, Format)| match format {
        Format::Tokens(TokenOptions { dtype: Some(_), rows: Some(_) }) => as_url(Path::new(&file.path)).is_none(),
        other => matches!(other, Format::Tokens(_)),
    };
    let index_of = |(file, _): &&(FoundFile, Format)| match list(Path::new(&index_path(&file.path))) {
        Ok(listing) => Ok(listing.files.into_iter().next().filter(|_| listing.kind == LocationKind::File)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    };
    Ok(try_map(&Vec::from_iter(files.iter().filter(is_wanted)), index_of)?.into_iter().flatten().collect())
}
