"""Classifies the Python objects in a dict of columns for the native module, which converts them to Arrow."""

import datetime
import decimal
import importlib.util
import itertools
import sys
from collections.abc import Mapping
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from sheaf._arguments import MAX_DEPTH
from sheaf._frameworks import is_array, is_instance, pandas_na
from sheaf._types import Array
from sheaf.errors import SheafTypeError, SheafValueError

_EPOCH = datetime.datetime(1970, 1, 1)
_ZONED_EPOCH = _EPOCH.replace(tzinfo=datetime.UTC)
_MICROSECOND = datetime.timedelta(microseconds=1)
_INTEGERS = {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
#: What pyarrow raises for a pandas column that it cannot convert.
CONVERSION_ERRORS = (ValueError, TypeError, OverflowError, NotImplementedError)

Described = tuple[Literal["plain", "numbers", "time", "zoned", "masked", "text", "bytes", "objects"], object]


class Slices:
    """Reads row slices of an h5py or Zarr array, for python/src/dataset/sliced.rs."""

    def __init__(self, array: Array) -> None:
        self.rows: int = array.shape[0]
        # h5py returns strings as bytes by default.
        is_text = is_instance(array, "h5py", "Dataset") and array.dtype.kind == "O"
        self.array = array.asstr() if is_text and sys.modules["h5py"].check_string_dtype(array.dtype) else array

    def __len__(self) -> int:
        return self.rows

    def __call__(self, start: int, stop: int) -> Array:
        return self.array[start:stop]


def zarr_members(group: Array) -> dict[str, object] | None:
    """Returns a Zarr group's members, sorted because a store lists them in any order, or None for any other value."""
    return {name: group[name] for name in sorted(group)} if is_instance(group, "zarr", "Group") else None


def sliced_leaves(columns: Mapping[str, object]) -> list[tuple[list[str], object, bool]] | None:
    """Returns each leaf's path, its values and whether it is read by slicing, or None if no leaf is."""
    if "h5py" not in sys.modules and "zarr" not in sys.modules:
        return None
    leaves: list[tuple[list[str], object, bool]] = []
    unread: list[tuple[list[str], Array]] = [([], columns)]
    while unread:
        names, given = unread.pop()
        values: Array = zarr_members(given) or given
        # An invalid dict is reported later, when it is read as a column.
        if (
            isinstance(values, Mapping)
            and values
            and len(names) < MAX_DEPTH
            and all(isinstance(key, str) for key in values)
        ):
            unread += reversed([([*names, name], below) for name, below in values.items()])
        elif (is_instance(values, "h5py", "Dataset") or is_instance(values, "zarr", "Array")) and values.shape:
            leaves.append((names, Slices(values), True))
        else:
            leaves.append((names, values, False))
    return leaves if any(is_sliced for *_, is_sliced in leaves) else None


def describe_column(values: Array) -> tuple[Literal["arrow", "frame", "tensor", "rows"], object]:
    """Classifies a column for `read_column` in python/src/dataset/columns.rs."""
    if is_instance(values, "pandas", "DataFrame") or is_instance(values, "polars", "DataFrame"):
        return "rows", _exact_matrix(values)
    if hasattr(values, "combine_chunks"):
        values = _one_chunk(values)
    if hasattr(values, "__arrow_c_array__"):
        return "arrow", values
    if is_instance(values, "polars", "Series") and _polars_needs_arrow(values):
        return "frame", values.to_frame()
    if hasattr(values, "to_numpy"):
        if hasattr(getattr(values, "dtype", None), "pyarrow_dtype"):
            array: Array = getattr(values, "array", values)
            backing = _one_chunk(array.__arrow_array__())
            if _has_null_integers(backing):
                return "arrow", backing
        if _pandas_needs_arrow(values):
            series = sys.modules["pandas"].Series(values).reset_index(drop=True)
            if getattr(values.dtype, "ordered", False) or importlib.util.find_spec("pyarrow"):
                return "frame", series.to_frame("values")
            return "rows", series.tolist()
        values = values.to_numpy()
    if isinstance(values, np.ndarray) and values.dtype.kind == "O" and values.ndim == 1:
        return "rows", values.tolist()
    if is_array(values) and values.ndim > 0:
        return ("rows" if isinstance(values, np.ndarray) else "tensor"), values
    if isinstance(values, list | tuple | range):
        return "rows", values
    raise SheafTypeError(f"expected an array or a list with one item per row, found {type(values).__name__}")


def _exact_matrix(frame: Array) -> Array:
    """Converts a pandas or Polars frame to a matrix, without the rounding of integers that `to_numpy` allows."""
    matrix = frame.to_numpy()
    if matrix.dtype.kind != "f":
        return matrix
    integers = [_IntegerColumn(frame, position) for position, dtype in enumerate(frame.dtypes) if _is_integer(dtype)]
    if 0 < len(integers) == matrix.shape[1] and (dtype := _common_integer([column.values for column in integers])):
        exact = np.zeros(matrix.shape, dtype)
        for position, column in enumerate(integers):
            exact[column.rows, position] = column.values
        return np.ma.masked_array(exact, np.isnan(matrix))
    for column in integers:
        floats = column.values.astype(matrix.dtype)
        for at in np.flatnonzero(np.abs(floats) >= 2.0 ** (np.finfo(matrix.dtype).nmant + 1)):
            if int(floats[at]) != int(column.values[at]):
                raise SheafValueError(
                    f"the frame's common dtype, {matrix.dtype}, would round the integer {column.values[at]} in row "
                    f"{column.rows[at]} of {column.name!r}; cast the frame to floats, or pass its columns separately, "
                    "as {str(name): frame[name] for name in frame.columns}"
                )
    return matrix


class _IntegerColumn:
    """The non-null values of an integer column of a frame, and their rows."""

    def __init__(self, frame: Array, position: int) -> None:
        is_polars = is_instance(frame, "polars", "DataFrame")
        series = frame.to_series(position) if is_polars else frame.iloc[:, position]
        self.name = series.name
        self.rows = np.flatnonzero((series.is_not_null() if is_polars else series.notna()).to_numpy())
        self.values = (series.drop_nulls() if is_polars else series.dropna()).to_numpy()


def _is_integer(dtype: Array) -> bool:
    """Whether a pandas or Polars dtype holds integers, directly or as categories."""
    of_values = getattr(getattr(dtype, "categories", None), "dtype", dtype)
    return getattr(of_values, "kind", None) in ("i", "u") or str(of_values).lower() in _INTEGERS


def _common_integer(columns: list[Array]) -> str | None:
    """Returns an integer dtype that holds every value, if there is one."""
    promoted = np.result_type(*{column.dtype for column in columns})
    if promoted.kind in "iu":
        return promoted.name
    if all(int(column.max(initial=0)) < 2**63 for column in columns):
        return "int64"
    return "uint64" if all(column.min(initial=0) >= 0 for column in columns) else None


def _one_chunk(chunks: Array) -> Array:
    arrow = sys.modules.get("pyarrow")
    if arrow and isinstance(chunks, arrow.ChunkedArray) and arrow.types.is_dictionary(chunks.type):
        # The combined dictionary may have more entries than the chunks' index type can address.
        chunks = chunks.cast(arrow.dictionary(arrow.int32(), chunks.type.value_type, chunks.type.ordered))
    return chunks.combine_chunks()


def _polars_needs_arrow(series: Array) -> bool:
    """Whether `to_numpy` would lose field names, a time zone or a category order, or turn integers into floats."""
    item = series.dtype
    while is_instance(item, "polars", "List") or is_instance(item, "polars", "Array"):
        item = item.inner
    if str(item).lower() in _INTEGERS:
        return bool(item != series.dtype or series.has_nulls())
    has_no_numpy_dtype = any(is_instance(item, "polars", name) for name in ("Struct", "Enum", "Decimal", "Time"))
    return has_no_numpy_dtype or getattr(item, "time_zone", None) is not None


def columns_with_tools(frame: Array) -> dict[str, object] | None:
    """Splits a pandas frame into columns if its chats have tools, which pyarrow would force into one struct type."""
    if not is_instance(frame, "pandas", "DataFrame"):
        return None
    if not any(column.dtype == object and _has_tools(column) for _, column in frame.items()):
        return None
    return {str(name): column for name, column in frame.reset_index(drop=not any(frame.index.names)).items()}


def split_frame(frame: Array) -> dict[str, object]:
    """Splits a pandas frame into pyarrow columns, and the pandas columns that pyarrow cannot convert."""
    arrow = sys.modules["pyarrow"]
    columns: dict[str, object] = {}
    for name, column in frame.reset_index(drop=not any(frame.index.names)).items():
        try:
            columns[str(name)] = arrow.array(column)
        except CONVERSION_ERRORS:
            columns[str(name)] = column
    return columns


def _has_tools(column: Array) -> bool:
    if not isinstance(next((cell for cell in column if cell is not None), None), list):
        return False
    items = (item for cell in column if isinstance(cell, list) for item in cell)
    dicts = itertools.takewhile(lambda item: isinstance(item, dict), items)
    return any(
        not item.keys().isdisjoint(("tool_calls", "function_call", "function", "input_schema")) for item in dicts
    )


def _pandas_needs_arrow(series: Array) -> bool:
    """Like `_polars_needs_arrow`, for a pandas Series, index or array."""
    if not hasattr(series, "isna") or not hasattr(series, "dtype"):
        return False
    dtype = series.dtype
    if getattr(dtype, "ordered", False) or getattr(getattr(dtype, "pyarrow_dtype", dtype), "tz", None) is not None:
        return True
    of_values = dtype.categories.dtype if hasattr(dtype, "categories") else dtype
    return of_values.kind in "iub" and bool(series.isna().any())


def _has_null_integers(array: Array) -> bool:
    """Whether a pyarrow array has null integers at any depth, which `to_numpy` would turn into floats."""
    name = str(array.type)
    if name.startswith(("list<", "large_list<", "fixed_size_list<")):
        return _has_null_integers(array.flatten())
    if name.startswith("struct<"):
        return any(map(_has_null_integers, array.flatten()))
    return name in _INTEGERS and array.null_count > 0


def describe_value(value: object) -> Described:
    """Classifies a value for `read_described` in python/src/values/cells.rs."""
    if isinstance(value, datetime.date | datetime.timedelta):
        return _describe_time(value)
    if isinstance(value, np.ndarray | np.generic):
        return _describe_array(np.asanyarray(value))
    if is_array(value):
        return "numbers", value
    if isinstance(value, Mapping):
        return "plain", dict(value)
    if value is pandas_na():
        return "plain", None
    if isinstance(value, range):
        return "plain", list(value)
    if isinstance(value, decimal.Decimal):
        # Databases return integers as decimals with no places, and a float would round the long ones.
        return "plain", int(value) if value.as_tuple().exponent == 0 else float(value)
    raise SheafTypeError(f"expected numbers, text, times, lists or dicts, found {type(value).__name__}")


def _describe_time(time: datetime.date | datetime.timedelta) -> Described:
    # pandas has NaT, which does not equal itself, and times with finer resolution than Python's.
    if time != time:
        return "plain", None
    zone = _zone_of(time) if isinstance(time, datetime.datetime) else None
    if hasattr(time, "to_numpy"):
        exact = time.to_numpy()
        is_finer = getattr(time, "nanosecond", 0) or getattr(time, "nanoseconds", 0)
        exact = exact if is_finer else exact.astype(f"{exact.dtype.kind}8[us]")
        return ("zoned", (exact, zone)) if zone else ("numbers", exact)
    if isinstance(time, datetime.timedelta):
        if abs(count := time // _MICROSECOND) >= 2**63:
            raise SheafValueError(f"expected a duration that fits timedelta64[us], found {time}")
        return "time", ("timedelta64[us]", count)
    if not isinstance(time, datetime.datetime):
        return "time", ("datetime64[D]", (time - _EPOCH.date()).days)
    if zone:
        return "zoned", (np.datetime64((time - _ZONED_EPOCH) // _MICROSECOND, "us"), zone)
    return "time", ("datetime64[us]", (time - _EPOCH) // _MICROSECOND)


def _zone_of(time: datetime.datetime) -> str | None:
    """Returns the zoneinfo or pytz name of the time zone, or else its UTC offset."""
    if time.utcoffset() is None:
        return None
    offset = time.strftime("%z")
    return getattr(time.tzinfo, "key", None) or getattr(time.tzinfo, "zone", None) or f"{offset[:3]}:{offset[3:5]}"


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
            unit = "s"  # Zero fits any unit, and the coarsest lets the other rows decide.
        # A unit may be a multiple, such as 15 minutes.
        values = values.astype(f"{kind}8[{unit}]", copy=False)
    if np.ma.is_masked(array):
        return "masked", (values, ~np.ma.getmaskarray(array))
    return "numbers", values
