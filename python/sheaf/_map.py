"""Runs the function of `Dataset.map`."""

import atexit
import os
from collections.abc import Callable, Mapping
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

atexit.register(_native.finish_maps)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_native.forget_maps)


def on_capsules(function: MapFunction) -> Callable[[object, object], DescribedSource]:
    """`function` as the engine calls it."""
    require("pyarrow", "map")

    def call(schema: object, array: object) -> DescribedSource:
        made = function(record_batch(schema, array, "map"))
        if not isinstance(made, Mapping) and not is_arrow_stream(made):
            raise SheafTypeError(f"it must return a table or a dict of arrays by name, found {type(made).__name__}")
        return describe(made)

    return call


def name_of(function: MapFunction) -> str:
    return getattr(function, "__name__", type(function).__name__)
