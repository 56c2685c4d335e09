//! The steps that make series, or change their time steps.

mod checks;
mod extend;
mod fill_forward;
mod group;
mod order;
mod regular;
mod split_time;
mod with_time;

pub(crate) use extend::{Extend, Extension};
pub(crate) use fill_forward::{FillForward, Filling};
pub(crate) use group::Group;
pub use group::GroupBy;
pub(crate) use order::{ParseTimes, Rank};
pub use regular::Duplicates;
pub(crate) use regular::{Regular, Rules};
pub use split_time::Cut;
pub(crate) use split_time::{Cuts, FoundCuts, SplitTime};
pub(crate) use with_time::{TimeAxis, WithTime};

pub(crate) use crate::dataset::groups::Grouping;
