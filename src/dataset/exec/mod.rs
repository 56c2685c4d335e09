//! The tables that execute a dataset's steps. Each reads only the rows and columns that it needs from the table below.

mod chained;
mod converted;
mod gathered;
mod interleave;
mod known_groups;
mod mapped;
mod selected;
mod series_slices;
mod taken;

pub(super) use chained::Chained;
pub(super) use converted::{Conversion, Conversions, with_growth};
pub(super) use gathered::{GatheredTable, Grouper, groups_changed};
pub(super) use known_groups::{ChunkGroups, KnownGroups};
pub(super) use mapped::{Mapped, Mapping};
pub(super) use selected::Selected;
pub(crate) use series_slices::{SeriesSlice, SeriesSlices};
pub(super) use taken::Taken;

use std::sync::Arc;

use super::selection::Selection;

/// How a dataset's rows map to the rows of its parents.
pub(super) enum RowMap {
    Same,
    Kept(Arc<Selection>),
    Taken(Arc<[u64]>),
    /// The rows of all the parents, concatenated.
    Chained,
    /// Files and groups have new rows, which are not a parent's.
    Own,
}
