"""Says what the objects in a dict of columns are, where the native module cannot tell. The core lays them out."""

import datetime
from collections.abc import Mapping
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from sheaf._frameworks import is_array, is_instance
from sheaf._types import Array, ArrowArray
from sheaf._warnings import warn
from sheaf.errors import SheafTypeError, SheafValueError

_EPOCH = datetime.datetime(1970, 1, 1)
_ZONED_EPOCH = _EPOCH.replace(tzinfo=datetime.UTC)
_MICROSECOND = datetime.timedelta(microseconds=1)
_INTEGERS = {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}

Described = tuple[Literal["plain", "numbers", "time", "masked", "text", "bytes", "objects"], object]


def describe_column(values: Array, path: str) -> tuple[Literal["arrow", "frame", "tensor", "rows"], object]:
    """For `read_column` in python/src/dataset/columns.rs."""
    if hasattr(values, "combine_chunks"):
        values = values.combine_chunks()
    if hasattr(values, "__arrow_c_array__"):
        return "arrow", values
    if hasattr(values, "to_numpy"):
        # `to_numpy` makes floats of a list of integers that holds a null, which a batch's mask can show instead.
        if _is_polars_of_integer_lists(values):
            return "frame", values.to_frame()
        if (lists := _pandas_integer_lists_with_nulls(values)) is not None:
            return "arrow", lists
        values = _series_to_numpy(values, path)
    if isinstance(values, np.ndarray) and values.dtype.kind == "O" and values.ndim == 1:
        return "rows", values.tolist()
    if is_array(values) and values.ndim > 0:
        return ("rows" if isinstance(values, np.ndarray) else "tensor"), values
    if isinstance(values, list | tuple | range):
        return "rows", values
    raise SheafTypeError(f"expected an array or a list with an item a row, found {type(values).__name__}")


def _is_polars_of_integer_lists(series: Array) -> bool:
    if not is_instance(series, "polars", "Series"):
        return False
    item = series.dtype
    while is_instance(item, "polars", "List"):
        item = item.inner
    return item != series.dtype and str(item).lower() in _INTEGERS


def _pandas_integer_lists_with_nulls(series: Array) -> ArrowArray | None:
    """The Arrow array behind a Series of pandas, or behind its `array`, if it is one of those."""
    if not hasattr(getattr(series, "dtype", None), "pyarrow_dtype"):
        return None
    array: Array = getattr(series, "array", series)
    lists: ArrowArray = array.__arrow_array__().combine_chunks()
    items: Array = lists
    while str(items.type).startswith(("list<", "large_list<")):
        items = items.flatten()
    return lists if items is not lists and str(items.type) in _INTEGERS and items.null_count else None


def _series_to_numpy(series: Array, path: str) -> Array:
    """pandas and Polars make floats of integers among which there are nulls."""
    array = series.to_numpy()
    holds_integers = str(getattr(series, "dtype", "")).lower().removeprefix("array(").startswith(("int", "uint"))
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
    if hasattr(time, "to_numpy"):
        exact = time.to_numpy()
        is_finer = getattr(time, "nanosecond", 0) or getattr(time, "nanoseconds", 0)
        return "numbers", exact if is_finer else exact.astype(f"{exact.dtype.kind}8[us]")
    if isinstance(time, datetime.timedelta):
        if abs(count := time // _MICROSECOND) >= 2**63:
            raise SheafValueError(f"expected a duration that fits timedelta64[us], found {time}")
        return "time", ("timedelta64[us]", count)
    if not isinstance(time, datetime.datetime):
        return "time", ("datetime64[D]", (time - _EPOCH.date()).days)
    epoch = _EPOCH if time.utcoffset() is None else _ZONED_EPOCH
    return "time", ("datetime64[us]", (time - epoch) // _MICROSECOND)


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
        if unit == "generic" and not values.view(np.int64).any():
            unit = "s"  # Zero needs no unit, and the coarsest leaves the choice to the other rows.
        # A unit may be a multiple, such as 15 minutes.
        values = values.astype(f"{kind}8[{unit}]", copy=False)
    if np.ma.is_masked(array):
        return "masked", (values, ~np.ma.getmaskarray(array))
    return "numbers", values
