//! The tables that steps lay over each other. Each reads from the one below only what it is asked for.

mod chained;
mod gathered;
mod mapped;
mod reshaped;
mod selected;
mod stretches;
mod taken;

pub(super) use chained::Chained;
pub(super) use gathered::{GatheredTable, Grouper, groups_changed};
pub(super) use mapped::{Mapped, Mapping};
pub(super) use reshaped::{Change, Changes, with_growth};
pub(super) use selected::Selected;
pub(crate) use stretches::{Stretch, Stretches};
pub(super) use taken::Taken;
