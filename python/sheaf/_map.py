"""Runs the function of `Dataset.map`."""

import atexit
import os
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import TYPE_CHECKING, TypeAlias

from sheaf import _native
from sheaf._frameworks import _require
from sheaf._sources import ArrowStream, Described, describe
from sheaf.errors import SheafTypeError

if TYPE_CHECKING:
    import pyarrow

MapFunction: TypeAlias = Callable[["pyarrow.RecordBatch"], ArrowStream | Mapping[str, object]]

atexit.register(_native.finish_maps)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_native.forget_maps)


def on_capsules(function: MapFunction) -> Callable[[object, object], Described]:
    """`function` as the engine calls it."""
    record_batch = _require("pyarrow", "map").record_batch

    def call(schema: object, array: object) -> Described:
        made = function(record_batch(SimpleNamespace(__arrow_c_array__=lambda requested_schema=None: (schema, array))))
        if not isinstance(made, Mapping) and not hasattr(made, "__arrow_c_stream__"):
            raise SheafTypeError(f"it must return a table or a dict of arrays by name, found {type(made).__name__}")
        return describe(made)

    return call


def name_of(function: MapFunction) -> str:
    return getattr(function, "__name__", type(function).__name__)
