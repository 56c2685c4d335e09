//! The options for sequence packing.

use serde::{Deserialize, Serialize};

use crate::column::ColumnPath;
use crate::error::{Result, bail};

/// How a [`Pack`] chooses the rows to pack together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Strategy {
    /// Keeps rows whole: longest first, each into the fullest packed row that has room.
    #[default]
    BestFit,
    /// Fills every position, and splits rows at the ends.
    Concat,
}

/// What [`Strategy::BestFit`] does with a row longer than the pack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Overflow {
    /// Raises an error.
    #[default]
    Error,
    /// Splits the row into several segments.
    Split,
    /// Truncates the row, and counts it in the loader's statistics.
    Truncate,
}

/// Concatenates several rows into each row of a batch.
///
/// ```
/// let pack = sheaf::Pack::new(1024).overflow(sheaf::Overflow::Split).blank_first(["labels"]);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[must_use]
pub struct Pack {
    pub(crate) length: usize,
    pub(crate) strategy: Strategy,
    pub(crate) overflow: Overflow,
    pub(crate) max_segments: Option<usize>,
    #[serde(skip)]
    pub(crate) blank_first: Vec<ColumnPath>,
    pub(crate) mask: Option<ColumnPath>,
}

impl Pack {
    /// Packed rows of `length` positions.
    pub fn new(length: usize) -> Self {
        Self {
            length,
            strategy: Strategy::default(),
            overflow: Overflow::default(),
            max_segments: None,
            blank_first: Vec::new(),
            mask: None,
        }
    }

    /// How rows are chosen.
    pub fn strategy(self, strategy: Strategy) -> Self {
        Self { strategy, ..self }
    }

    /// How a row that is too long is handled.
    pub fn overflow(self, overflow: Overflow) -> Self {
        Self { overflow, ..self }
    }

    /// The most segments in a packed row.
    pub fn max_segments(self, segments: usize) -> Self {
        Self { max_segments: Some(segments), ..self }
    }

    /// Columns that get their fill at each segment's first position. The fill of `labels` is -100.
    pub fn blank_first(mut self, paths: impl IntoIterator<Item = impl Into<ColumnPath>>) -> Self {
        self.blank_first.extend(paths.into_iter().map(Into::into));
        self
    }

    /// A list that is 0 at stored padding, such as `attention_mask`. That padding is not packed.
    pub fn mask(self, path: impl Into<ColumnPath>) -> Self {
        Self { mask: Some(path.into()), ..self }
    }

    /// Rejects options that are invalid for any data. Building a loader also does this.
    pub fn check(&self) -> Result<()> {
        if self.length == 0 || self.max_segments == Some(0) {
            bail!(
                Value,
                "Pack's {} must be at least 1, and is 0",
                if self.length == 0 { "length" } else { "max_segments" }
            );
        }
        if self.strategy == Strategy::Concat && self.overflow == Overflow::Truncate {
            bail!(
                Value,
                "Pack's overflow='truncate' needs strategy='best_fit', since strategy='concat' splits long rows"
            );
        }
        Ok(())
    }
}
