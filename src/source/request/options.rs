//! The options that decide which files are read, in what order, and how.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::format::Format;
use super::specs::DeclaredSpecs;
use crate::warning::Warnings;

/// The order in which a dataset reads its files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SortFiles {
    /// By path, as text: `part.10` comes before `part.2`.
    Name,
    /// By path, with runs of digits read as numbers: `part.2` comes before `part.10`.
    Number,
    /// In the order of the list that was given. The files of a folder or a glob in it go by path, as text.
    AsListed,
}

/// How a missing column or join key is handled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Missing {
    /// It is an error.
    #[default]
    Error,
    /// It is null.
    Null,
}

/// It has no `Debug`, since `storage_options` contains secrets.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct OpenOptions {
    pub format: Option<Format>,
    #[serde(skip)]
    pub storage_options: Vec<(String, String)>,
    pub cache: Option<PathBuf>,
    pub split: Option<String>,
    /// One of the `configs` of a dataset card.
    pub config: Option<String>,
    /// The columns of a file with no header.
    pub names: Option<Vec<String>>,
    /// The name of an added column with each row's file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file_column: Option<String>,
    /// A Delta table's version, or the id of an Iceberg table's snapshot. None is the latest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<i64>,
    /// The condition of `where`, by which the files of a Delta or Iceberg table are skipped before they are opened.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub condition: Option<String>,
    /// None keeps a list's order, and sorts the numbered files of each folder or glob by number.
    pub sort_files: Option<SortFiles>,
    pub missing: Missing,
    pub specs: DeclaredSpecs,
    #[serde(skip)]
    pub warnings: Warnings,
}
