//! Emits the core's warnings as `sheaf.SheafWarning`.

use pyo3::prelude::*;
use sheaf::Warning;

/// Call this when a method returns. It raises if the user's filters turn warnings into errors.
pub fn show(py: Python<'_>, warnings: Vec<Warning>) -> PyResult<()> {
    for warning in warnings {
        let arguments = (warning.to_string(), warning.file(), warning.column(), warning.row());
        py.import("sheaf._warnings")?.call_method1("warn", arguments)?;
    }
    Ok(())
}
