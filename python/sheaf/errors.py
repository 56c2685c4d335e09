"""The exceptions that sheaf raises. Each is a `SheafError` and the built-in that fits."""


class SheafWarning(UserWarning):
    """Something is legal but probably not meant. The result stands, and the warning is given once.

    The message names the cause, and the option that settles it. Ordinary use gives none, so a training run can turn
    them into errors with `warnings.simplefilter("error", sheaf.SheafWarning)`.

    Attributes:
        file: The file that it is about, or None.
        column: The path of the column that it is about, or None.
        row: The row that it is about, counted from 0 within its file, or None.
    """

    file: str | None = None
    column: str | None = None
    row: int | None = None


class SheafError(Exception):
    """The base of every error that sheaf raises. Each is also the built-in exception that fits.

    The message names the file, the column and the row, and says what was expected and what was found.

    Attributes:
        file: The file at fault, or None.
        column: The path of the column at fault, or None.
        row: The row at fault, counted from 0 within its file, or None.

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
    # These take other arguments, or would end an epoch in silence.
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
