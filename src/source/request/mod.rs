//! The source that a user opens, and its options.

pub(super) mod format;
pub(super) mod input;
pub(super) mod options;
pub(super) mod specs;
pub(super) mod text_options;
pub(super) mod token_options;
pub(super) mod vision_options;
