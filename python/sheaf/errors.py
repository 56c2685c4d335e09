"""sheaf's exceptions. Each is both a `SheafError` and the matching built-in exception."""


class SheafWarning(UserWarning):
    """Something is allowed but probably unintended. The result is still correct, and the warning is emitted once.

    The message gives the cause and the option that resolves it. Ordinary use emits no warnings, so a training run can
    turn them into errors with `warnings.simplefilter("error", sheaf.SheafWarning)`.

    Attributes:
        file: The file concerned, or None.
        column: The path of the column concerned, or None.
        row: The row concerned, counted from 0 within its file, or None.
    """

    file: str | None = None
    column: str | None = None
    row: int | None = None


class SheafError(Exception):
    """The base class of every error that sheaf raises. Each is also the matching built-in exception.

    The message names the file, the column and the row, and says what was expected and what was found.

    Attributes:
        file: The file that caused the error, or None.
        column: The path of the column that caused the error, or None.
        row: The row that caused the error, counted from 0 within its file, or None.

    Examples:
        >>> try:
        ...     sheaf.Dataset("data/reviews.parquet", columns=["star"])
        ... except sheaf.SheafError as error:
        ...     print(isinstance(error, KeyError), "did you mean 'stars'?" in str(error))
        True True
    """

    file: str | None = None
    column: str | None = None
    row: int | None = None


class SheafValueError(SheafError, ValueError):
    """An option or a data value is invalid, or exceeds a limit."""


class SheafIndexError(SheafError, IndexError):
    """An index or an axis is out of range."""


class SheafKeyError(SheafError, KeyError):
    """A path or a key matches nothing."""

    def __str__(self) -> str:
        # KeyError would print the message's repr.
        return Exception.__str__(self)


class SheafTypeError(SheafError, TypeError):
    """A value or a column has the wrong type."""


class SheafOSError(SheafError, OSError):
    """The operating system or an object store failed to read or write."""


class SheafFileNotFoundError(SheafOSError, FileNotFoundError):
    """A file, folder or glob matches nothing."""


class DamagedFileError(SheafOSError, ValueError):
    """A file is truncated or corrupt."""


class SheafMemoryError(SheafError, MemoryError, ValueError):
    """Memory could not be allocated."""


class SheafBugError(SheafError, RuntimeError):
    """An internal error in sheaf, not caused by the data or the options."""


def _wrap_cause(cause: BaseException, message: str) -> SheafError:
    """Wraps an exception from a user's function in a `SheafError` that also has its built-in class."""
    # This class has two built-in bases, and the search below would keep only one.
    if isinstance(cause, DamagedFileError):
        return DamagedFileError(message)
    # These have different constructor arguments, or would silently end an epoch.
    unfit = (UnicodeError, ExceptionGroup, StopIteration, StopAsyncIteration)
    for kind in type(cause).__mro__:
        if kind.__module__ == "builtins" and issubclass(kind, Exception) and not issubclass(kind, unfit):
            return _raised_as(kind, message)
    return SheafValueError(message)


def _raised_as(builtin: type[Exception], message: str) -> SheafError:
    if builtin is Exception or builtin is ValueError:
        return SheafValueError(message)
    members = {
        "__module__": __name__,
        "__str__": lambda self: message,
        "__reduce__": lambda self: (_raised_as, (builtin, message), vars(self)),
    }
    error: SheafError = type(f"Sheaf{builtin.__name__}", (SheafError, builtin), members)(message)
    return error
