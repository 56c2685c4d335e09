//! The one error type, which knows the file, column and row at fault.

use std::fmt::{self, Write};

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
    file: Option<String>,
    column: Option<String>,
    row: Option<u64>,
}

impl Error {
    /// An error with no place yet.
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        let message = message.to_string();
        Self(Box::new(Details { kind, message, file: None, column: None, row: None }))
    }

    /// Names the file, unless one is named already.
    pub fn in_file(mut self, file: impl fmt::Display) -> Self {
        self.0.file.get_or_insert_with(|| file.to_string());
        self
    }

    /// Names the column, unless one is named already.
    pub fn in_column(mut self, path: impl fmt::Display) -> Self {
        self.0.column.get_or_insert_with(|| path.to_string());
        self
    }

    /// Names the row, in place of any named before.
    pub fn at_row(mut self, row: u64) -> Self {
        self.0.row = Some(row);
        self
    }

    /// The cause.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What was expected and what was found, without the place.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The file at fault.
    pub fn file(&self) -> Option<&str> {
        self.0.file.as_deref()
    }

    /// The path of the column at fault.
    pub fn column(&self) -> Option<&str> {
        self.0.column.as_deref()
    }

    /// The row at fault, counted from 0 within its file.
    pub fn row(&self) -> Option<u64> {
        self.0.row
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place: Vec<String> = [
            self.file().map(str::to_owned),
            self.column().map(|path| format!("column '{path}'")),
            self.row().map(|row| format!("row {row}")),
        ]
        .into_iter()
        .flatten()
        .collect();
        if !place.is_empty() {
            write!(f, "{}: ", Printable(&place.join(", ")))?;
        }
        write!(f, "{}", Printable(self.message()))
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        let kind = match error.kind() {
            std::io::ErrorKind::NotFound => ErrorKind::NotFound,
            std::io::ErrorKind::UnexpectedEof | std::io::ErrorKind::InvalidData => ErrorKind::Damaged,
            _ => ErrorKind::Io,
        };
        Self::new(kind, error)
    }
}

impl From<arrow_schema::ArrowError> for Error {
    fn from(error: arrow_schema::ArrowError) -> Self {
        match error {
            arrow_schema::ArrowError::ExternalError(inner) => match inner.downcast::<Error>() {
                Ok(ours) => *ours,
                Err(other) => Self::new(ErrorKind::Value, other),
            },
            arrow_schema::ArrowError::IoError(_, inner) => inner.into(),
            other => Self::new(ErrorKind::Value, other),
        }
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

/// Runs a dependency's decoder, whose assertions can depend on what a file holds.
pub(crate) fn catch_panic<T>(decode: impl FnOnce() -> Result<T>) -> Result<T> {
    thread_local!(static CATCHING: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });
    static QUIET_HOOK: std::sync::Once = std::sync::Once::new();
    QUIET_HOOK.call_once(|| {
        let previous = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |info| {
            if !CATCHING.get() {
                previous(info);
            }
        }));
    });
    let outer = CATCHING.replace(true);
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(decode));
    CATCHING.set(outer);
    outcome.unwrap_or_else(|panic| bail!(Damaged, "the data is damaged: {}", panic_text(&*panic)))
}

pub(crate) fn panic_text(panic: &(dyn std::any::Any + Send)) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("no reason given")
}
