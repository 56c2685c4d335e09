"""Emits a `SheafWarning` that points at the user's own line of code."""

import inspect
import warnings

from sheaf.errors import SheafWarning


def warn(message: str, file: str | None = None, column: str | None = None, row: int | None = None) -> None:
    warning = SheafWarning(message)
    warning.file, warning.column, warning.row = file, column, row
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "sheaf":
        frame, level = frame.f_back, level + 1
    warnings.warn(warning, stacklevel=level)
