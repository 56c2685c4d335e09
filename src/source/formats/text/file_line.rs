//! A line of a file, for errors and warnings.

use crate::error::{Error, error};
use crate::source::storage::listing::FoundFile;
use crate::warning::{Warning, WarningKind};

/// Where something was first seen.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FileLine {
    pub file: usize,
    pub line: u64,
}

impl FileLine {
    pub fn error(self, files: &[&FoundFile], message: impl std::fmt::Display) -> Error {
        error!(Value, "line {}: {message}", self.line).in_file(&files[self.file].name)
    }

    pub fn warning(self, files: &[&FoundFile], cause: impl std::fmt::Display, hint: &str) -> Warning {
        Warning::new(WarningKind::Data, format_args!("line {}: {cause}", self.line), hint)
            .in_file(&files[self.file].name)
    }
}

/// A cell to show in a message.
#[derive(Clone)]
pub(super) struct Example {
    pub file_line: FileLine,
    pub cell: String,
}
