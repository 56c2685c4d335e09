"""The exceptions that sheaf raises. Each is a `SheafError` and the built-in that fits."""


class SheafError(Exception):
    """The base of every error that sheaf raises."""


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
