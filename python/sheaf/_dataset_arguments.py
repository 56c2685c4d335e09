"""Checks the arguments of a dataset and of its steps, and gives each one form."""

import numbers
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeGuard

from sheaf.errors import SheafTypeError, SheafValueError

Path = str | tuple[str, ...]
Paths = Path | Iterable[Path]


def is_collection(value: object) -> TypeGuard[Iterable[Any]]:
    is_one_thing = isinstance(value, str | bytes | Mapping) or hasattr(value, "__arrow_c_stream__")
    return isinstance(value, Iterable) and not is_one_thing


def place(value: object, expected: str) -> str:
    if not isinstance(value, str | os.PathLike):
        raise SheafTypeError(f"{expected}, found {type(value).__name__}")
    return os.fsdecode(value)


def text(value: object, option: str) -> str:
    if not isinstance(value, str):
        raise SheafTypeError(f"{option} is a string, found {type(value).__name__}")
    return value


def optional_text(value: object, option: str) -> str | None:
    return None if value is None else text(value, option)


def number(value: object, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise SheafTypeError(f"{name} is a number, found {value!r}")
    return float(value)


def paths(value: Paths | None, option: str) -> list[Path]:
    if value is None:
        return []
    if isinstance(value, str | tuple):
        return [value]
    if isinstance(value, bytes | Mapping) or not isinstance(value, Iterable):
        raise SheafTypeError(f"{option} is a path or a list of paths, found {type(value).__name__}")
    return list(value)


def columns(value: Paths | Mapping[str, Path], option: str) -> list[tuple[str | None, Path]]:
    """Each path, with its new name if it has one."""
    if not isinstance(value, Mapping):
        return [(None, path) for path in paths(value, option)]
    if not all(isinstance(name, str) for name in value):
        raise SheafTypeError(f"the keys of {option} are the new names, found {list(value)}")
    return list(value.items())


def by_path(
    entries: object, option: str, *, nested: bool = True, parent: tuple[str, ...] = ()
) -> Iterator[tuple[Path, object]]:
    if entries is None:
        return
    if not isinstance(entries, Mapping):
        raise SheafTypeError(f"{option} is a dict, found {type(entries).__name__}")
    if len(parent) > 64:
        raise SheafValueError(f"{option} is nested more than 64 deep, which is the limit")
    for key, value in entries.items():
        path = (*parent, *(key if isinstance(key, tuple) else (key,)))
        if nested and isinstance(value, Mapping):
            yield from by_path(value, option, parent=path)
        else:
            yield path if parent else key, value
