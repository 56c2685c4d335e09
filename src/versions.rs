//! Reads the stored formats that are JSON with a `format_version`.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::error::{Result, bail, error};

/// Parses `text` as a `what`, with a format version up to `latest`.
pub(crate) fn from_json<T: DeserializeOwned>(text: &str, what: &str, latest: u64) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        format_version: u64,
    }

    let unreadable = |cause| error!(Value, "this is not a {what}, or it is damaged: {cause}");
    // Check the version first: a newer format may have other fields, and should not be reported as damaged.
    let found = serde_json::from_str::<Versioned>(text).map_err(unreadable)?.format_version;
    check_version(what, "format_version", found, latest)?;
    serde_json::from_str(text).map_err(unreadable)
}

/// Rejects a `what` whose version field `name` is not from 1 to `latest`.
pub(crate) fn check_version(what: &str, name: &str, found: u64, latest: u64) -> Result<()> {
    if !(1..=latest).contains(&found) {
        bail!(
            Value,
            "the {what} has {name} {found}, and this release knows {latest}: it may come from a later release"
        );
    }
    Ok(())
}
