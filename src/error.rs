//! The crate's error type, which records the file, column and row.

use std::fmt::{self, Write};
use std::sync::Arc;

use arrow_schema::ArrowError;

/// The result of any call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The cause of an [`Error`]. Each kind maps to its own Python exception.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An option or a value in the data is not allowed.
    Value,
    /// An index or an axis is out of range.
    Index,
    /// A path or a key matches nothing.
    Key,
    /// A value or a column has the wrong type.
    Type,
    /// A file, folder or glob matches nothing.
    NotFound,
    /// The system or a store failed to read or write.
    Io,
    /// A file is truncated or violates its format.
    Damaged,
    /// The input exceeds one of the documented limits.
    Limit,
    /// Memory cannot be allocated.
    Memory,
    /// A bug in sheaf.
    Bug,
}

/// What went wrong, and where.
///
/// ```
/// let error = sheaf::Error::new(sheaf::ErrorKind::Value, "expected 3, found 4")
///     .in_file("a.parquet")
///     .in_column("x")
///     .at_row(7);
/// assert_eq!(error.to_string(), "a.parquet, column 'x', row 7: expected 3, found 4");
/// ```
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    message: String,
    location: Location,
    /// The position in the row's list, until a grouped table converts it to a source row.
    item: Option<u64>,
    source: Option<Arc<Cause>>,
}

#[derive(Debug)]
struct Cause(Box<dyn std::error::Error + Send + Sync>);

/// A cause is only ever read, so an error may cross `catch_unwind`.
impl std::panic::RefUnwindSafe for Cause {}

impl Error {
    /// An error with no location yet.
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        let message = message.to_string();
        Self(Box::new(Details { kind, message, location: Location::default(), item: None, source: None }))
    }

    /// Sets the underlying error, which [`std::error::Error::source`] returns.
    pub fn caused_by(mut self, source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        self.0.source = Some(Arc::new(Cause(source.into())));
        self
    }

    /// Sets the file, unless one is already set.
    pub fn in_file(mut self, file: impl fmt::Display) -> Self {
        self.0.location.file.get_or_insert_with(|| file.to_string());
        self
    }

    /// Sets the column, unless one is already set.
    pub fn in_column(mut self, path: impl fmt::Display) -> Self {
        self.0.location.column.get_or_insert_with(|| path.to_string());
        self
    }

    /// Sets the row, replacing any earlier row.
    pub fn at_row(mut self, row: u64) -> Self {
        self.0.location.row = Some(row);
        self
    }

    pub(crate) fn at_item(mut self, item: Option<u64>) -> Self {
        self.0.item = item;
        self
    }

    pub(crate) fn item(&self) -> Option<u64> {
        self.0.item
    }

    /// The same error, with its position in the list advanced by `steps`.
    pub(crate) fn after_steps(self, steps: u64) -> Self {
        let item = self.item().map(|item| item + steps);
        self.at_item(item)
    }

    /// The same error with another message.
    pub(crate) fn reworded(mut self, reword: impl FnOnce(&str) -> String) -> Self {
        self.0.message = reword(&self.0.message);
        self
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What was expected and what was found, without the location.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The file that caused the error.
    pub fn file(&self) -> Option<&str> {
        self.0.location.file.as_deref()
    }

    /// The path of the column that caused the error.
    pub fn column(&self) -> Option<&str> {
        self.0.location.column.as_deref()
    }

    /// The row that caused the error, counted from 0 within its file.
    pub fn row(&self) -> Option<u64> {
        self.0.location.row
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.0.location, Printable(self.message()))
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_ref().map(|cause| &*cause.0 as _)
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        let kind = match error.kind() {
            std::io::ErrorKind::NotFound => ErrorKind::NotFound,
            std::io::ErrorKind::UnexpectedEof | std::io::ErrorKind::InvalidData => ErrorKind::Damaged,
            std::io::ErrorKind::OutOfMemory => ErrorKind::Memory,
            _ => ErrorKind::Io,
        };
        Self::new(kind, &error).caused_by(error)
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        match error {
            ArrowError::ExternalError(inner) => match inner.downcast::<Error>() {
                Ok(ours) => *ours,
                Err(other) => Self::new(ErrorKind::Value, &other).caused_by(other),
            },
            ArrowError::IoError(_, inner) => inner.into(),
            other => Self::new(ErrorKind::Value, &other).caused_by(other),
        }
    }
}

/// The file, column and row that an error or a warning concerns.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Location {
    pub file: Option<String>,
    pub column: Option<String>,
    pub row: Option<u64>,
}

/// The prefix of a message: nothing, or the location and a colon.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let column = self.column.as_ref().map(|path| format!("column '{path}'"));
        let row = self.row.map(|row| format!("row {row}"));
        let parts: Vec<String> = [self.file.clone(), column, row].into_iter().flatten().collect();
        if parts.is_empty() { Ok(()) } else { write!(f, "{}: ", Printable(&parts.join(", "))) }
    }
}

/// User text with its control characters escaped, so that it cannot control a terminal.
pub(crate) struct Printable<'a>(pub &'a str);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => write!(f, "{}", c.escape_unicode()),
            c if c.is_control() => write!(f, "{}", c.escape_default()),
            c => f.write_char(c),
        })
    }
}

/// `error!(Value, "expected {a}")` creates an [`Error`] of that kind.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format_args!($($message)+))
    };
}

/// Returns early with an [`error!`].
macro_rules! bail {
    ($($error:tt)+) => {
        return Err($crate::error::error!($($error)+))
    };
}

pub(crate) use {bail, error};
