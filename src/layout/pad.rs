//! How lists are truncated, padded and masked.

use serde::{Deserialize, Serialize};

use super::FillRule;
use super::sources::expand_all;
use crate::column::{ColumnPath, Names};
use crate::error::{Result, bail};
use crate::tensor::{DType, Scalar};

/// The end of a row at which padding is added.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Side {
    /// Before the values.
    Left,
    /// After the values.
    #[default]
    Right,
}

/// The end of a row that truncation keeps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Keep {
    /// The first values.
    #[default]
    Start,
    /// The last values.
    End,
}

/// A size for each level of a nested list, outermost first. One number means the outer level.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Levels(Vec<Option<usize>>);

impl From<usize> for Levels {
    fn from(outer: usize) -> Self {
        Self(vec![Some(outer)])
    }
}

impl<const N: usize> From<[usize; N]> for Levels {
    fn from(sizes: [usize; N]) -> Self {
        Self(sizes.map(Some).into())
    }
}

impl From<Vec<Option<usize>>> for Levels {
    fn from(sizes: Vec<Option<usize>>) -> Self {
        Self(sizes)
    }
}

impl Levels {
    fn at(&self, level: usize) -> Option<usize> {
        self.0.get(level).copied().flatten()
    }
}

/// The value for padding and nulls.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fill {
    Number(Scalar),
    Edge,
}

impl Fill {
    /// The fill of a column of `dtype`.
    pub fn in_dtype(self, dtype: DType) -> Result<FillRule> {
        match self {
            Self::Edge => Ok(FillRule::Edge),
            Self::Number(number) => match number.to_bytes(dtype) {
                Ok(element) => Ok(FillRule::Fill(element)),
                Err(_) => bail!(Value, "Pad's fill must fit {dtype}, and is {number}"),
            },
        }
    }
}

/// How one column is padded.
///
/// ```
/// let pad = sheaf::Pad::new().side(sheaf::Side::Left).fill(-100).max_length(512).mask_name("attention_mask");
/// pad.check()?;
/// # Ok::<(), sheaf::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Pad {
    side: Side,
    keep: Keep,
    length: Levels,
    max_length: Levels,
    multiple_of: Levels,
    pub(crate) fill: Fill,
    /// Whether `fill` was set explicitly. Otherwise a column uses its own padding value, if it has one.
    pub(crate) has_fill: bool,
    pub(crate) mask: bool,
    pub(crate) mask_name: Option<String>,
    pub(crate) mask_nan: Option<bool>,
    pub(crate) lengths: bool,
    pub(crate) jagged: bool,
}

impl Default for Pad {
    fn default() -> Self {
        Self {
            side: Side::default(),
            keep: Keep::default(),
            length: Levels::default(),
            max_length: Levels::default(),
            multiple_of: Levels::default(),
            fill: Fill::Number(Scalar::Int(0)),
            has_fill: false,
            mask: true,
            mask_name: None,
            mask_nan: None,
            lengths: false,
            jagged: false,
        }
    }
}

impl Pad {
    /// Pads on the right, up to the longest row of the batch, with a mask.
    ///
    /// The fill is the tokenizer's padding id for token ids, -100 for their labels, and otherwise 0.
    pub fn new() -> Self {
        Self::default()
    }

    /// Where the padding goes.
    pub fn side(self, side: Side) -> Self {
        Self { side, ..self }
    }

    /// The number to use for padding and nulls.
    pub fn fill(self, number: impl Into<Scalar>) -> Self {
        Self { fill: Fill::Number(number.into()), has_fill: true, ..self }
    }

    /// Fills with the nearest real value, or with 0 in a row that has none.
    pub fn fill_edge(self) -> Self {
        Self { fill: Fill::Edge, has_fill: true, ..self }
    }

    /// Pads or truncates to exactly this length.
    pub fn length(self, length: impl Into<Levels>) -> Self {
        Self { length: length.into(), ..self }
    }

    /// Truncates longer rows to this length.
    pub fn max_length(self, max_length: impl Into<Levels>) -> Self {
        Self { max_length: max_length.into(), ..self }
    }

    /// The end of a row that truncation keeps.
    pub fn keep(self, keep: Keep) -> Self {
        Self { keep, ..self }
    }

    /// Rounds the padded length up to a multiple of this.
    pub fn multiple_of(self, multiple_of: impl Into<Levels>) -> Self {
        Self { multiple_of: multiple_of.into(), ..self }
    }

    /// Whether the batch has the column's mask.
    pub fn mask(self, mask: bool) -> Self {
        Self { mask, ..self }
    }

    /// The mask's key, instead of `<column>_mask`.
    pub fn mask_name(self, name: impl Into<String>) -> Self {
        Self { mask_name: Some(name.into()), ..self }
    }

    /// Whether NaN counts as null, in a mask of the values' full shape.
    pub fn mask_nan(self, mask_nan: bool) -> Self {
        Self { mask_nan: Some(mask_nan), ..self }
    }

    /// Whether the batch has `<column>_length`.
    pub fn lengths(self, lengths: bool) -> Self {
        Self { lengths, ..self }
    }

    /// Whether the batch has flat values and `<column>_offsets` instead of padding.
    pub fn jagged(self, jagged: bool) -> Self {
        Self { jagged, ..self }
    }

    /// Rejects options that are invalid for any column. Building a loader also does this.
    pub fn check(&self) -> Result<()> {
        for (name, levels) in self.sizes() {
            if levels.0.contains(&Some(0)) {
                bail!(Value, "Pad's {name} must be at least 1, and is 0");
            }
        }
        if self.jagged && self.length.at(0).is_some() {
            bail!(Value, "a jagged column is not padded, so Pad cannot have a length: max_length truncates it");
        }
        if self.jagged && self.axis(0).multiple_of > 1 {
            bail!(Value, "a jagged column is not padded, so Pad cannot have multiple_of: leave it out");
        }
        for Axis { length, multiple_of, .. } in (0..self.length.0.len()).map(|level| self.axis(level)) {
            if let Some(length) = length.filter(|length| length % multiple_of != 0) {
                bail!(
                    Value,
                    "Pad's length={length} is not a multiple of multiple_of={multiple_of}: give max_length={length} instead, or leave out multiple_of"
                );
            }
        }
        Ok(())
    }

    /// The `Pad` for batches that are unpadded again. It still truncates, fills nulls and counts towards a token
    /// budget.
    pub(crate) fn for_rows(&self) -> Self {
        Self { side: Side::Right, mask: false, jagged: false, ..self.clone() }
    }

    fn sizes(&self) -> [(&'static str, &Levels); 3] {
        [("length", &self.length), ("max_length", &self.max_length), ("multiple_of", &self.multiple_of)]
    }

    /// The name of an option that sets the size of one of these levels.
    pub(crate) fn size_option(&self, levels: std::ops::Range<usize>) -> Option<&'static str> {
        let sets = |name: &str, sizes: &Levels| {
            let idle = |size: usize| name == "multiple_of" && size == 1;
            sizes.0.iter().take(levels.end).skip(levels.start).flatten().any(|&size| !idle(size))
        };
        self.sizes().into_iter().find(|(name, sizes)| sets(name, sizes)).map(|(name, _)| name)
    }

    /// Rejects an option that sets the size of one of these levels, since a window runs along them.
    pub(crate) fn check_for_window(&self, levels: std::ops::Range<usize>) -> Result<()> {
        match self.size_option(levels).or(self.jagged.then_some("jagged")) {
            Some(option) => {
                bail!(Value, "Pad's {option} does not go with a window, whose offsets set its length: leave it out")
            }
            None => Ok(()),
        }
    }

    /// The key of the mask of the column `name`.
    pub(crate) fn mask_key(&self, name: &str) -> String {
        self.mask_name.clone().unwrap_or_else(|| format!("{name}_mask"))
    }

    /// The rule for one ragged level.
    pub(crate) fn axis(&self, level: usize) -> Axis {
        let length = self.length.at(level);
        Axis {
            length,
            cut: length.into_iter().chain(self.max_length.at(level)).min().unwrap_or(usize::MAX),
            multiple_of: self.multiple_of.at(level).unwrap_or(1),
            pad_left: self.side == Side::Left,
            keep_end: self.keep == Keep::End,
            holdout: Holdout::Never,
        }
    }
}

/// How one level of a list is truncated and padded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Axis {
    pub length: Option<usize>,
    pub cut: usize,
    pub multiple_of: usize,
    pub pad_left: bool,
    pub keep_end: bool,
    pub holdout: Holdout,
}

/// Whether a list in `keep` loses the time steps that the windows' `holdout` hides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Holdout {
    Never,
    Always,
    /// The list is assumed to run along time only if it is as long as its row's series.
    IfAsLong,
}

impl Axis {
    pub fn fixed(size: usize) -> Self {
        Self {
            length: Some(size),
            cut: size,
            multiple_of: 1,
            pad_left: false,
            keep_end: false,
            holdout: Holdout::Never,
        }
    }

    /// The padded length of a batch whose longest row has `longest` values.
    pub fn width(&self, longest: usize) -> usize {
        let rounded = || longest.min(self.cut).max(1).checked_next_multiple_of(self.multiple_of);
        self.length.or_else(rounded).unwrap_or(usize::MAX)
    }

    /// Where `len` values start in a row that is padded to `width`.
    #[inline]
    pub fn start(&self, len: usize, width: usize) -> usize {
        if self.pad_left { width - len } else { 0 }
    }
}

/// A [`Pad`] for each column. A single `Pad` converts to a `Padding` that applies to every list.
///
/// ```
/// use sheaf::{Pad, Padding};
/// let padding = Padding::from(Pad::new().max_length(128)).column("labels", Pad::new().max_length(128).fill(-100));
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Padding {
    columns: Vec<(ColumnPath, Pad)>,
    rest: Pad,
}

impl From<Pad> for Padding {
    fn from(rest: Pad) -> Self {
        Self { columns: Vec::new(), rest }
    }
}

impl Padding {
    /// Sets the `Pad` of a column and all its fields. It inherits nothing from any other `Pad`.
    pub fn column(mut self, path: impl Into<ColumnPath>, pad: Pad) -> Self {
        self.columns.push((path.into(), pad));
        self
    }

    /// The pads by exact path, and the default for the other lists.
    pub(crate) fn resolve(&self, known: &[Names]) -> Result<(Vec<(Names, &Pad)>, &Pad)> {
        self.rest.check()?;
        for (path, pad) in &self.columns {
            pad.check().map_err(|error| error.in_column(path))?;
        }
        Ok((expand_all(&self.columns, known, "pad")?, &self.rest))
    }
}
