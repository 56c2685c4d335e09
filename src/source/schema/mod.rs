//! The few Arrow types that the engine knows: how to reach them, join them and tell their size.

pub(super) mod conform;
pub(super) mod json;
pub(crate) mod long_integers;
pub(super) mod normal;
pub(super) mod pickle;
pub(super) mod size;
pub(super) mod widen;
