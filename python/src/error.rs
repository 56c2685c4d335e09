//! Raises the core's errors as the exceptions of `sheaf.errors`.

use pyo3::prelude::*;
use sheaf::{Error, ErrorKind};

/// The result of a function that Python calls. `?` accepts both the core's errors and Python's.
pub type Result<T> = std::result::Result<T, Failure>;

pub enum Failure {
    Core(Error),
    Python(PyErr),
}

/// `bail!(Value, "expected {a}")` returns an error that is raised as `SheafValueError`.
macro_rules! bail {
    ($kind:ident, $($message:tt)+) => {
        return Err(sheaf::Error::new(sheaf::ErrorKind::$kind, format_args!($($message)+)).into())
    };
}
pub(crate) use bail;

impl Failure {
    /// Attaches a column to a core error, unless `path` is empty.
    pub fn in_column(self, path: &str) -> Self {
        match self {
            Self::Core(error) if !path.is_empty() => error.in_column(path).into(),
            other => other,
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Core(error)
    }
}

impl From<arrow_schema::ArrowError> for Failure {
    fn from(error: arrow_schema::ArrowError) -> Self {
        Self::Core(error.into())
    }
}

/// Errors raised by sheaf's own Python code become core errors, so that a column and a row can be attached.
impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Python::attach(|py| {
            let is_raised = |kind: &ErrorKind| class(py, *kind).is_ok_and(|class| error.get_type(py).is(class));
            match [ErrorKind::Type, ErrorKind::Value].into_iter().find(is_raised) {
                Some(kind) => Self::Core(Error::new(kind, error.value(py))),
                None => Self::Python(error),
            }
        })
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Python(error) => error,
            Failure::Core(error) => Python::attach(|py| exception(py, &error).map_or_else(|e| e, PyErr::from_value)),
        }
    }
}

fn exception<'py>(py: Python<'py>, error: &Error) -> PyResult<Bound<'py, PyAny>> {
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<PyErr>());
    let exception = match cause {
        // Re-raise Ctrl-C as is: it is not a failure of the work that it interrupted.
        Some(cause) if !cause.is_instance_of::<pyo3::exceptions::PyException>(py) => return Err(cause.clone_ref(py)),
        Some(cause) => py.import("sheaf.errors")?.call_method1("_wrap_cause", (cause.value(py), error.to_string()))?,
        None => class(py, error.kind())?.call1((error.to_string(),))?,
    };
    exception.setattr("file", error.file())?;
    exception.setattr("column", error.column())?;
    exception.setattr("row", error.row())?;
    if let Some(cause) = cause {
        exception.setattr("__cause__", cause.clone_ref(py).into_value(py))?;
    }
    Ok(exception)
}

fn class(py: Python<'_>, kind: ErrorKind) -> PyResult<Bound<'_, PyAny>> {
    let name = match kind {
        ErrorKind::Index => "SheafIndexError",
        ErrorKind::Key => "SheafKeyError",
        ErrorKind::Type => "SheafTypeError",
        ErrorKind::NotFound => "SheafFileNotFoundError",
        ErrorKind::Io => "SheafOSError",
        ErrorKind::Damaged => "DamagedFileError",
        ErrorKind::Memory => "SheafMemoryError",
        ErrorKind::Bug => "SheafBugError",
        _ => "SheafValueError",
    };
    py.import("sheaf.errors")?.getattr(name)
}
