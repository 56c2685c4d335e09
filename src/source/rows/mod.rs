//! What a file and a table are to those who read their rows.

pub(super) mod part;
pub(super) mod sizing;
pub(super) mod table;
