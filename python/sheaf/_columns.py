"""Says what the objects in a dict of columns are, where the native module cannot tell. The core lays them out."""

import datetime
from collections.abc import Mapping
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from sheaf._frameworks import is_array, is_instance
from sheaf._types import Array
from sheaf._warnings import warn
from sheaf.errors import SheafTypeError

_EPOCH = datetime.datetime(1970, 1, 1)
_MICROSECOND = datetime.timedelta(microseconds=1)

Described = tuple[Literal["plain", "numbers", "time", "masked", "text", "bytes", "objects"], object]


def describe_column(values: Array, path: str) -> tuple[Literal["arrow", "frame", "tensor", "rows"], object]:
    """For `read_column` in python/src/dataset/columns.rs."""
    if hasattr(values, "combine_chunks"):
        values = values.combine_chunks()
    if hasattr(values, "__arrow_c_array__"):
        return "arrow", values
    if hasattr(values, "to_numpy"):
        if _is_of_integer_lists(values):
            return "frame", values.to_frame()
        values = _series_to_numpy(values, path)
    if is_array(values) and values.ndim > 0:
        return ("rows" if isinstance(values, np.ndarray) else "tensor"), values
    if isinstance(values, list | tuple | range):
        return "rows", values
    raise SheafTypeError(f"expected an array or a list with an item a row, found {type(values).__name__}")


def _is_of_integer_lists(series: Array) -> bool:
    """Whether it has lists of integers that a null among them would turn into floats in `to_numpy`."""
    if is_instance(series, "polars", "Series") and hasattr(series.dtype, "inner"):
        item = series.dtype
        while hasattr(item, "inner"):
            item = item.inner
        return bool(item.is_integer())
    if "list" in str(getattr(getattr(series, "dtype", None), "pyarrow_dtype", "")):
        items = series.array.__arrow_array__().combine_chunks()
        while hasattr(items, "value_lengths"):
            items = items.flatten()
        return str(items.type).startswith(("int", "uint")) and items.null_count > 0
    return False


def _series_to_numpy(series: Array, path: str) -> Array:
    """pandas and Polars make floats of integers among which there are nulls."""
    array = series.to_numpy()
    holds_integers = str(getattr(series, "dtype", "")).lower().startswith(("int", "uint"))
    if holds_integers and array.dtype.kind == "f" and (abs(array) >= 2**53).any():
        warn(
            f"column {path!r}: its nulls make its integers floats, which round from 2**53 on; "
            "pass the data frame itself, and not a dict of its columns",
            column=path,
        )
    return array


def describe_value(value: object) -> Described:
    """For `read_described` in python/src/values/cells.rs."""
    if isinstance(value, datetime.date | datetime.timedelta):
        return _describe_time(value)
    if isinstance(value, np.ndarray | np.generic):
        return _describe_array(np.asanyarray(value))
    if is_array(value):
        return "numbers", value
    if isinstance(value, Mapping):
        return "plain", dict(value)
    if isinstance(value, range):
        return "plain", list(value)
    raise SheafTypeError(f"expected numbers, text, times, lists or dicts, found {type(value).__name__}")


def _describe_time(time: datetime.date | datetime.timedelta) -> Described:
    # pandas has NaT, which equals nothing, and times that are finer than Python's.
    if time != time:
        return "plain", None
    if getattr(time, "nanosecond", 0) or getattr(time, "nanoseconds", 0):
        return "numbers", time.to_numpy()  # type: ignore[union-attr]
    if isinstance(time, datetime.timedelta):
        return "time", ("timedelta64[us]", time // _MICROSECOND)
    if not isinstance(time, datetime.datetime):
        return "time", ("datetime64[D]", (time - _EPOCH.date()).days)
    if time.tzinfo is not None:
        time = time.astimezone(datetime.UTC).replace(tzinfo=None)
    return "time", ("datetime64[us]", (time - _EPOCH) // _MICROSECOND)


def _describe_array(array: NDArray[np.generic]) -> Described:
    kind = array.dtype.kind
    if kind == "O" and array.ndim == 0:
        return "plain", array.item()
    if kind in "OSUT":
        return ("objects" if kind == "O" else "bytes" if kind == "S" else "text"), np.ravel(array).tolist()
    values = np.ma.getdata(array)
    if kind in "mM":
        unit, _ = np.datetime_data(values.dtype)
        if unit == "generic" and array.ndim == 0 and np.isnat(values):
            return "plain", None
        # A unit may be a multiple, such as 15 minutes.
        values = values.astype(f"{kind}8[{unit}]", copy=False)
    if np.ma.is_masked(array):
        return "masked", (values, ~np.ma.getmaskarray(array))
    return "numbers", values
