//! The few Arrow types that the engine supports: converting to them, unifying schemas, and measuring sizes.

pub(super) mod categories;
pub(super) mod conform;
pub(super) mod json;
pub(crate) mod long_integers;
pub(super) mod normal;
pub(super) mod pickle;
pub(super) mod size;
pub(super) mod widen;
