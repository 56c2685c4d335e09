//! What a user asks to have opened, and how.

pub(super) mod format;
pub(super) mod input;
pub(super) mod options;
pub(super) mod specs;
pub(super) mod text_options;
pub(super) mod token_options;
pub(super) mod vision_options;
