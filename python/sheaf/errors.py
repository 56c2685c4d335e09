"""The exceptions that sheaf raises. Each is a `SheafError` and the built-in that fits."""


class SheafWarning(UserWarning):
    """Something is legal but probably not meant. The message names the cause, and the option that settles it.

    It has a `file`, a `column` and a `row`, as a `SheafError` has.
    """

    file: str | None = None
    column: str | None = None
    row: int | None = None


class SheafError(Exception):
    """The base of every error that sheaf raises.

    Attributes:
        file: The file at fault, or None.
        column: The path of the column at fault, or None.
        row: The row at fault, counted from 0 within its file, or None.
    """

    file: str | None = None
    column: str | None = None
    row: int | None = None


class SheafValueError(SheafError, ValueError):
    """An option or a value in the data is not allowed, or passes a limit."""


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
    """The system or a store failed to read or write."""


class SheafFileNotFoundError(SheafOSError, FileNotFoundError):
    """A file, folder or glob matches nothing."""


class DamagedFileError(SheafOSError, ValueError):
    """A file is cut short or breaks the rules of its format."""


class SheafMemoryError(SheafError, MemoryError, ValueError):
    """The system has no memory to give."""


class SheafBugError(SheafError, RuntimeError):
    """sheaf itself is at fault, and not the data or the options."""


def _like(cause: BaseException, message: str) -> SheafError:
    """The error for an exception of the user's own function. It is of that exception's built-in class too."""
    builtins = (kind for kind in type(cause).__mro__ if kind.__module__ == "builtins" and issubclass(kind, Exception))
    # These take other arguments, or would end an epoch in silence.
    unfit = (UnicodeError, ExceptionGroup, StopIteration, StopAsyncIteration)
    return _raised_as(next((kind for kind in builtins if not issubclass(kind, unfit)), Exception), message)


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
