//! What a file and a table are to those who read their rows.

pub(super) mod reader;
pub(super) mod sizing;
pub(super) mod table;
