"""Runs the function of `Dataset.map`."""

import atexit
import contextlib
import inspect
import os
import threading
import zlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import TYPE_CHECKING, TypeAlias

from sheaf import _native
from sheaf._arguments import is_arrow_stream
from sheaf._frameworks import record_batch, require
from sheaf._sources import DescribedSource, describe
from sheaf._types import ArrowStream
from sheaf.errors import SheafTypeError

if TYPE_CHECKING:
    import pyarrow

MapFunction: TypeAlias = Callable[["pyarrow.RecordBatch"], ArrowStream | Mapping[str, object]]

#: The engine threads that are currently inside a user's function.
_CALLERS: list[int] = []


def _interrupt_calls() -> None:
    """Interrupts running calls at exit, when Python kills threads. Killing an engine thread aborts the process."""
    for thread in set(_CALLERS):
        import ctypes

        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(SystemExit))


atexit.register(_native.finish_calls, _interrupt_calls)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_native.forget_calls)


class Function:
    """Wraps a user's function for the engine to call."""

    def __init__(self, function: MapFunction, key: str | None) -> None:
        require("pyarrow", "map")
        self.function = function
        self.key = key
        self.name: str = getattr(function, "__name__", type(function).__name__)
        # A callable object's code is in its class.
        contents = _contents((function, inspect.getattr_static(function, "__call__", None)), set())
        #: Invalidates the cache when the function changes but its key does not.
        self.code = zlib.crc32(repr(contents).encode())

    def __call__(self, schema: object, array: object) -> DescribedSource:
        _CALLERS.append(threading.get_ident())
        try:
            output = self.function(record_batch(schema, array, "map"))
        finally:
            _CALLERS.remove(threading.get_ident())
        if not isinstance(output, Mapping) and not is_arrow_stream(output):
            raise SheafTypeError(f"it must return a table or a dict of arrays by name, found {type(output).__name__}")
        return describe(output)


def _contents(value: object, seen: set[int]) -> object:
    """Collects a function's code, with the constants and same-module functions that it uses, for hashing."""
    if isinstance(value, int | float | str | bytes | None):
        return value
    if isinstance(value, tuple | frozenset):
        items = [_contents(item, seen) for item in value]
        return items if isinstance(value, tuple) else sorted(map(repr, items))
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, _contents(value.co_consts, seen)
    if isinstance(value, partial):
        return _contents((value.func, value.args, tuple(value.keywords.items())), seen)
    function = value.__func__ if isinstance(value, MethodType) else value
    if not isinstance(function, FunctionType):
        # Decorators such as `functools.cache` return an object that wraps the function.
        function = inspect.getattr_static(function, "__wrapped__", None)
    if not isinstance(function, FunctionType) or id(function) in seen:
        return None
    seen.add(id(function))
    used = [function.__globals__.get(name) for name in _names(function.__code__)]
    used = [item for item in used if getattr(item, "__module__", function.__module__) == function.__module__]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # The cell is still empty.
            used.append(cell.cell_contents)
    keywords = tuple((function.__kwdefaults__ or {}).items())
    return _contents((function.__code__, function.__defaults__, keywords, *used), seen)


def _names(code: CodeType) -> Iterator[str]:
    """Yields the names that code uses, including those in its comprehensions, lambdas and inner functions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
