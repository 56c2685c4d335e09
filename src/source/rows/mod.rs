//! The traits through which rows are read from a file or a table.

pub(super) mod reader;
pub(super) mod sizing;
pub(super) mod table;
