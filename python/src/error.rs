//! Raises the core's errors as the exceptions of `sheaf.errors`.

use pyo3::prelude::*;
use sheaf::{Error, ErrorKind};

/// The result of a function that Python calls: `?` takes both the core's errors and Python's.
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

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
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
    let class = match error.kind() {
        ErrorKind::Index => "SheafIndexError",
        ErrorKind::Key => "SheafKeyError",
        ErrorKind::Type => "SheafTypeError",
        ErrorKind::NotFound => "SheafFileNotFoundError",
        ErrorKind::Io => "SheafOSError",
        ErrorKind::Damaged => "DamagedFileError",
        ErrorKind::Memory => "SheafMemoryError",
        _ => "SheafValueError",
    };
    py.import("sheaf.errors")?.getattr(class)?.call1((error.to_string(),))
}
