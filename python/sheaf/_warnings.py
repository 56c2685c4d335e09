"""Gives a `SheafWarning` at the line of the user's own code."""

import contextlib
import inspect
import warnings
from collections.abc import Iterator
from contextvars import ContextVar

from sheaf.errors import SheafWarning

_is_quiet = ContextVar("is_quiet", default=False)


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    token = _is_quiet.set(True)
    try:
        yield
    finally:
        _is_quiet.reset(token)


def warn(message: str, file: str | None = None, column: str | None = None, row: int | None = None) -> None:
    if _is_quiet.get():
        return
    warning = SheafWarning(message)
    warning.file, warning.column, warning.row = file, column, row
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "sheaf":
        frame, level = frame.f_back, level + 1
    warnings.warn(warning, stacklevel=level)
