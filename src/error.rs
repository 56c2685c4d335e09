//! The one error type, which knows the file, column and row at fault.

use std::fmt::{self, Write};
use std::sync::Arc;

use arrow_schema::ArrowError;

/// The result of any call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The cause of an [`Error`]. Each has a Python exception of its own.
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
    /// A file is cut short or breaks the rules of its format.
    Damaged,
    /// The input passes one of the documented limits.
    Limit,
    /// The system has no memory to give.
    Memory,
    /// sheaf itself is at fault.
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
    /// The position in the row's list, until a table of groups turns that into a row of its own.
    item: Option<u64>,
    source: Option<Arc<Cause>>,
}

#[derive(Debug)]
struct Cause(Box<dyn std::error::Error + Send + Sync>);

/// A cause is only ever read, so an error may cross `catch_unwind`.
impl std::panic::RefUnwindSafe for Cause {}

impl Error {
    /// An error with no place yet.
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        let message = message.to_string();
        Self(Box::new(Details { kind, message, location: Location::default(), item: None, source: None }))
    }

    /// Keeps the error that led to this one, which [`std::error::Error::source`] then gives.
    pub fn caused_by(mut self, source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        self.0.source = Some(Arc::new(Cause(source.into())));
        self
    }

    /// Names the file, unless one is named already.
    pub fn in_file(mut self, file: impl fmt::Display) -> Self {
        self.0.location.file.get_or_insert_with(|| file.to_string());
        self
    }

    /// Names the column, unless one is named already.
    pub fn in_column(mut self, path: impl fmt::Display) -> Self {
        self.0.location.column.get_or_insert_with(|| path.to_string());
        self
    }

    /// Names the row, in place of any named before.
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

    /// The same error about an item that is `steps` further on in its list.
    pub(crate) fn after_steps(self, steps: u64) -> Self {
        let item = self.item().map(|item| item + steps);
        self.at_item(item)
    }

    /// The same error in other words.
    pub(crate) fn reworded(mut self, reword: impl FnOnce(&str) -> String) -> Self {
        self.0.message = reword(&self.0.message);
        self
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What was expected and what was found, without the place.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The file at fault.
    pub fn file(&self) -> Option<&str> {
        self.0.location.file.as_deref()
    }

    /// The path of the column at fault.
    pub fn column(&self) -> Option<&str> {
        self.0.location.column.as_deref()
    }

    /// The row at fault, counted from 0 within its file.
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

/// What goes before a message: nothing, or the place and a colon.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let column = self.column.as_ref().map(|path| format!("column '{path}'"));
        let row = self.row.map(|row| format!("row {row}"));
        let parts: Vec<String> = [self.file.clone(), column, row].into_iter().flatten().collect();
        if parts.is_empty() { Ok(()) } else { write!(f, "{}: ", Printable(&parts.join(", "))) }
    }
}

/// Users' text with its control characters spelled out, so that it cannot steer a terminal.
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

/// `error!(Value, "expected {a}")` makes an [`Error`] of that kind.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format_args!($($message)+))
    };
}

/// Returns what [`error!`] makes.
macro_rules! bail {
    ($($error:tt)+) => {
        return Err($crate::error::error!($($error)+))
    };
}

pub(crate) use {bail, error};
