//! Lists a path, a glob or a URL, wherever it is stored.

use std::path::Path;

use super::listing::Listing;
use super::local;
use super::names::{Hidden, as_url};
#[cfg(feature = "cloud")]
use super::store::Stores;
use crate::error::Result;

/// Lists the places of one source, which share their clients.
pub(in crate::source) struct Places<'a> {
    #[cfg(feature = "cloud")]
    stores: Stores<'a>,
    #[cfg(not(feature = "cloud"))]
    _storage_options: &'a [(String, String)],
}

impl<'a> Places<'a> {
    pub fn new(storage_options: &'a [(String, String)]) -> Self {
        Self {
            #[cfg(feature = "cloud")]
            stores: Stores::new(storage_options),
            #[cfg(not(feature = "cloud"))]
            _storage_options: storage_options,
        }
    }

    /// Every file at `place`, and the name of the place in messages.
    pub fn list(&self, place: &Path, hidden: Hidden) -> Result<(Listing, String)> {
        match as_url(place) {
            #[cfg(feature = "cloud")]
            Some(url) => self.stores.list(url, hidden),
            #[cfg(not(feature = "cloud"))]
            Some(_) => Err(crate::error::error!(Value, "this build reads no URLs; turn on the cargo feature 'cloud'")),
            None => {
                let listing = local::list(place, hidden).map_err(|error| error.in_file(place.display()))?;
                Ok((listing, place.display().to_string()))
            }
        }
    }
}
