//! The tables that steps lay over each other. Each reads from the one below only what it is asked for.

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

/// Which rows of its parents a dataset's rows are.
pub(super) enum RowMap {
    Same,
    Kept(Arc<Selection>),
    Taken(Arc<[u64]>),
    /// Those of all its parents, end to end.
    Chained,
    /// Files and groups have rows of their own.
    Own,
}
