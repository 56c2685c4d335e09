"""Describes a nested dict of arrays and lists as Arrow columns, which the native module then builds."""

import datetime
from collections.abc import Mapping, Sequence
from types import UnionType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sheaf._arguments import MAX_DEPTH
from sheaf._frameworks import is_array, to_contiguous
from sheaf._types import Array
from sheaf._warnings import warn
from sheaf.errors import SheafError, SheafTypeError, SheafValueError

_KINDS: dict[str, type | UnionType] = {
    "text": str,
    "bytes": bytes,
    "struct": Mapping,
    "number": int | float | np.number | np.bool_,
    "time": datetime.date | np.datetime64,
    "list": list | tuple | range,
}


class ColumnPlan(NamedTuple):
    """What `build` in python/src/dataset/columns.rs takes."""

    kind: str
    contents: object
    valid: NDArray[np.bool_] | None = None


def plan_table(columns: Mapping[str, object]) -> ColumnPlan:
    return _column(columns, "", 0)[1]


def _column(values: Any, path: str, depth: int) -> tuple[int, ColumnPlan]:
    """The number of rows in `values`, and their plan."""
    if depth > MAX_DEPTH:
        raise SheafValueError(f"column {path!r}: it is nested more than {MAX_DEPTH} deep, which is the limit")
    if isinstance(values, Mapping):
        return _struct(values, path, depth, None)
    if hasattr(values, "combine_chunks"):
        values = values.combine_chunks()
    if hasattr(values, "__arrow_c_array__"):
        return len(values), ColumnPlan("arrow", values)
    if hasattr(values, "to_numpy"):
        values = _from_series(values, path)
    if is_array(values) and values.ndim > 0:
        return len(values), _array(values, path, depth)
    if isinstance(values, list | tuple | range):
        return len(values), _items(values, path, depth)
    raise SheafTypeError(
        f"column {path!r}: expected an array or a list with an item a row, found {type(values).__name__}"
    )


def _from_series(series: Any, path: str) -> Array:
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


def _struct(
    fields: Mapping[str, object], path: str, depth: int, valid: NDArray[np.bool_] | None
) -> tuple[int, ColumnPlan]:
    if not fields:
        raise SheafValueError(f"column {path!r}: it is an empty dict" if path else "the dict has no columns")
    plans, counts = [], {}
    for name, values in fields.items():
        if not isinstance(name, str):
            raise SheafTypeError(f"a column's name is a string, found {name!r}")
        below = f"{path}.{name}" if path else name
        counts[below], plan = _column(values, below, depth + 1)
        plans.append((name, plan))
    first, rows = next(iter(counts.items()))
    for other, count in counts.items():
        if count != rows:
            raise SheafValueError(f"column {other!r}: expected {rows} rows as in {first!r}, found {count}")
    return rows, ColumnPlan("struct", plans, valid)


def _array(array: Array, path: str, depth: int) -> ColumnPlan:
    if array.ndim > 1:
        rows, size, *rest = array.shape
        return ColumnPlan("fixed", (rows, size, _array(array.reshape(rows * size, *rest), path, depth + 1)))
    if not isinstance(array, np.ndarray):
        return ColumnPlan("numbers", array)
    if array.dtype.kind == "O":
        return _items(array.tolist(), path, depth)
    if array.dtype.kind in "SUT":
        return ColumnPlan("bytes" if array.dtype.kind == "S" else "text", array.tolist())
    missing = np.ma.getmask(array)
    array = np.ma.getdata(array)
    if array.dtype.kind in "mM":
        missing = missing | np.isnat(array)
        array = _in_arrow_unit(array)
    try:
        to_contiguous(array[:0])
    except SheafError as error:
        raise SheafTypeError(f"column {path!r}: {error}") from error
    return ColumnPlan("numbers", array, np.asarray(~missing) if missing.any() else None)


def _in_arrow_unit(times: NDArray[Any]) -> NDArray[Any]:
    unit, _ = np.datetime_data(times.dtype)
    if times.dtype.kind == "M" and unit in ("Y", "M", "W", "D"):
        return times.astype("M8[D]", copy=False)
    return times.astype(f"{times.dtype.kind}8[s]") if unit in ("W", "D", "h", "m") else times


def _kind(item: object) -> str:
    if isinstance(item, datetime.timedelta | np.timedelta64):
        return "duration"
    for kind, classes in _KINDS.items():
        if isinstance(item, classes):
            return kind
    if is_array(item):
        return "list" if item.ndim else "number"
    return type(item).__name__


def _items(items: Sequence[Any], path: str, depth: int) -> ColumnPlan:
    present = [item for item in items if item is not None]
    if not present:
        return ColumnPlan("null", len(items))
    valid = np.array([item is not None for item in items]) if len(present) < len(items) else None
    one_of_each_type = {type(item): item for item in present}.values()
    kinds = sorted({_kind(item) for item in one_of_each_type})
    match kinds:
        case ["text" | "bytes" as kind]:
            return ColumnPlan(kind, items)
        case ["struct"]:
            names = {name: None for item in present for name in item}
            fields = {name: [None if item is None else item.get(name) for item in items] for name in names}
            return _struct(fields, path, depth, valid)[1]
        case ["list"]:
            lengths = [0 if item is None else len(item) for item in items]
            return ColumnPlan("list", (lengths, _column(_joined(present), path, depth + 1)[1]), valid)
        case ["number" | "time" | "duration" as kind]:
            values = _scalars([present[0] if item is None else item for item in items], kind, path)
            return _array(values if valid is None else np.ma.masked_array(values, ~valid), path, depth)
    raise SheafTypeError(f"column {path!r}: expected numbers, text, times, lists or dicts, found {' and '.join(kinds)}")


def _scalars(items: list[Any], kind: str, path: str) -> NDArray[Any]:
    if kind != "number":
        return np.array([_plain_time(item) for item in items], dtype="M8" if kind == "time" else "m8")
    values = np.array(items)
    if values.dtype.kind == "f" and all(isinstance(item, int | np.integer) for item in items):
        # NumPy makes floats of signed and unsigned integers together.
        integers = [int(item) for item in items]
        values = np.array(integers, np.uint64 if min(integers) >= 0 and max(integers) >= 2**63 else None)
        fits = values.dtype.kind != "f"
    else:
        fits = values.dtype.kind != "O"
    if not fits:
        raise SheafValueError(f"column {path!r}: its integers do not all fit int64 or all fit uint64")
    return values


def _plain_time(item: Any) -> object:
    """NumPy refuses the NaT of pandas, drops its nanoseconds, and warns of any zone."""
    if isinstance(item, datetime.datetime) and item != item:
        return "NaT"
    if getattr(item, "nanosecond", 0) or getattr(item, "nanoseconds", 0):
        return item.to_numpy()
    if getattr(item, "tzinfo", None) is not None:
        return item.astimezone(datetime.UTC).replace(tzinfo=None)
    return item


def _joined(rows: list[Any]) -> Any:
    """The items of all the rows. Arrays that agree on their other axes keep them as fixed dimensions."""
    filled = [row for row in rows if len(row)] or rows[:1]
    if all(is_array(row) for row in filled) and len({(row.shape[1:], row.dtype) for row in filled}) == 1:
        if any(isinstance(row, np.ma.MaskedArray) for row in filled):
            return np.ma.concatenate(filled)  # type: ignore[no-untyped-call]
        return np.concatenate([row if isinstance(row, np.ndarray) else _to_numpy(row) for row in filled])
    return [item for row in filled for item in row]


def _to_numpy(tensor: Array) -> NDArray[Any]:
    array, dtype = to_contiguous(tensor)
    if dtype != "bfloat16":
        return array
    # A bfloat16 is the upper half of a float32.
    return (array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
