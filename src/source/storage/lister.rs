//! Lists a path, a glob or a URL, wherever it is stored.

use std::path::Path;

use super::listing::Listing;
use super::local;
use super::names::{Hidden, as_url};
#[cfg(feature = "cloud")]
use super::store::Stores;
use crate::error::Result;

/// Lists the paths and URLs of one source, which share their clients.
pub(in crate::source) struct Lister<'a> {
    #[cfg(feature = "cloud")]
    stores: Stores<'a>,
    #[cfg(not(feature = "cloud"))]
    _storage_options: &'a [(String, String)],
}

impl<'a> Lister<'a> {
    pub fn new(storage_options: &'a [(String, String)]) -> Self {
        Self {
            #[cfg(feature = "cloud")]
            stores: Stores::new(storage_options),
            #[cfg(not(feature = "cloud"))]
            _storage_options: storage_options,
        }
    }

    /// Every file at `location`, and its name in messages.
    pub fn list(&self, location: &Path, hidden: Hidden) -> Result<(Listing, String)> {
        match as_url(location) {
            #[cfg(feature = "cloud")]
            Some(url) => self.stores.list(url, hidden),
            #[cfg(not(feature = "cloud"))]
            Some(_) => Err(crate::error::error!(Value, "this build reads no URLs; turn on the cargo feature 'cloud'")),
            None => {
                let listing = local::list(location, hidden).map_err(|error| error.in_file(location.display()))?;
                Ok((listing, location.display().to_string()))
            }
        }
    }
}
