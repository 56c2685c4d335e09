"""Validates and normalizes arguments, raising sheaf's own exception types."""

import numbers
import operator
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import SupportsIndex, TypeGuard

from sheaf._types import ArrowStream, ColumnPath, ColumnPaths
from sheaf.errors import SheafTypeError, SheafValueError

#: The maximum nesting depth of columns, options and trees.
MAX_DEPTH = 64


def is_arrow_stream(value: object) -> TypeGuard[ArrowStream]:
    return hasattr(value, "__arrow_c_stream__")


def is_collection(value: object) -> TypeGuard[Iterable[object]]:
    is_single_value = isinstance(value, str | bytes | Mapping) or is_arrow_stream(value)
    return isinstance(value, Iterable) and not is_single_value


def location(value: object, expected: str) -> str:
    if not isinstance(value, str | os.PathLike):
        raise SheafTypeError(f"{expected}, found {type(value).__name__}")
    return os.fsdecode(value)


def text(value: object, option: str) -> str:
    if not isinstance(value, str):
        raise SheafTypeError(f"{option} must be a string, found {type(value).__name__}")
    return value


def optional_text(value: object, option: str) -> str | None:
    return None if value is None else text(value, option)


def number(value: object, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise SheafTypeError(f"{name} must be a number, found {value!r}")
    return float(value)


def integer(value: object, name: str) -> int:
    """Accepts anything that Python accepts as an index, including a bool."""
    try:
        return operator.index(value)  # type: ignore[arg-type]
    except TypeError:
        raise SheafTypeError(f"expected an integer for {name}, found {value!r}") from None


def unsigned(value: object, name: str, bits: int = 63) -> int:
    checked = value if type(value) is int else integer(value, name)
    if checked >> bits:
        raise SheafValueError(f"expected {name} from 0 to 2**{bits} - 1, found {checked}")
    return checked


def whole_number(value: object, name: str, minimum: int, maximum: int) -> int:
    """Accepts an integer, but not a bool, within the inclusive bounds."""
    if isinstance(value, bool) or not isinstance(value, SupportsIndex):
        raise SheafTypeError(f"{name} must be an integer, found {value!r}")
    if not minimum <= operator.index(value) <= maximum:
        raise SheafValueError(f"{name} must be from {minimum} to {maximum}, found {value}")
    return operator.index(value)


def paths(value: ColumnPaths | None, option: str) -> list[ColumnPath]:
    if value is None:
        return []
    if isinstance(value, str | tuple):
        return [value]
    if isinstance(value, bytes | Mapping) or not isinstance(value, Iterable):
        raise SheafTypeError(f"{option} must be a path or a list of paths, found {type(value).__name__}")
    return list(value)


def columns(value: ColumnPaths | Mapping[str, ColumnPath], option: str) -> list[tuple[str | None, ColumnPath]]:
    """Returns a `(new name or None, path)` pair for each column."""
    if not isinstance(value, Mapping):
        return [(None, path) for path in paths(value, option)]
    if not all(isinstance(name, str) for name in value):
        raise SheafTypeError(f"the keys of {option} must be the new names, found {list(value)}")
    return list(value.items())


def by_path(
    entries: object, option: str, *, nested: bool = True, parent: tuple[str, ...] = ()
) -> Iterator[tuple[ColumnPath, object]]:
    """Yields the entries of a dict. With `nested`, entries of inner dicts are yielded under their full paths."""
    if entries is None:
        return
    if not isinstance(entries, Mapping):
        raise SheafTypeError(f"{option} must be a dict, found {type(entries).__name__}")
    if len(parent) > MAX_DEPTH:
        raise SheafValueError(f"{option} is nested more than {MAX_DEPTH} deep, which is the limit")
    for key, value in entries.items():
        path = parent + (key if isinstance(key, tuple) else (key,))
        if nested and isinstance(value, Mapping):
            yield from by_path(value, option, parent=path)
        else:
            yield (path if parent else key), value


def storage_options(options: object) -> list[tuple[str, str]]:
    entries = by_path(options, "storage_options", nested=False)
    return [(str(key), str(value)) for key, value in entries if value is not None]


def cache(folder: object) -> str | None:
    return None if folder is None else os.path.abspath(location(folder, "cache must be a folder"))
