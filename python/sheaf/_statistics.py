"""The statistics of a dataset's columns."""

from collections.abc import Mapping
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sheaf._types import Array, ColumnPath
from sheaf.errors import SheafTypeError

Statistics: TypeAlias = Mapping[str, Mapping[str, ArrayLike]]
Pair: TypeAlias = tuple[NDArray[np.float64], NDArray[np.float64]]
#: A column path, the scaling method's two statistics, the minimum and maximum, and the names of stacked columns.
GivenColumn: TypeAlias = tuple[ColumnPath, Pair | None, Pair | None, list[str]]

Key = TypeVar("Key")

_OUTER_QUANTILES = [0.01, 0.99]


class ColumnStatistics(dict[str, Array]):
    """One column's statistics by name. Values are stored as plain Python for JSON, and indexing returns NumPy."""

    def __getitem__(self, name: str) -> Array:
        value = super().__getitem__(name)
        return value if name in ("shares", "columns") else np.asarray(value)[()]


def of_column(
    statistics: Mapping[str, NDArray[np.generic]],
    quantiles: list[NDArray[np.generic]],
    stacked: list[str],
    levels: list[float],
) -> ColumnStatistics:
    column = ColumnStatistics({name: value.tolist() for name, value in statistics.items()})
    if levels:
        column.update(quantiles=np.stack(quantiles).tolist(), shares=list(levels))
    if stacked:
        column.update(columns=stacked)
    return column


def for_method(stats: Statistics, method: str) -> list[GivenColumn]:
    """Extracts the statistics that `method` needs for each column, with None for any that are missing."""
    if not isinstance(stats, Mapping) or not all(isinstance(column, Mapping) for column in stats.values()):
        raise SheafTypeError("stats must be the result of a dataset's stats(): a dict of statistics for each column")
    given: list[GivenColumn] = []
    for path, column in stats.items():
        try:
            numbers = {name: np.array(value, np.float64) for name, value in column.items() if name != "columns"}
            by_level = dict(zip(numbers.get("shares", ()), numbers.get("quantiles", ()), strict=False))
        except (TypeError, ValueError) as error:
            raise SheafTypeError(f"the statistics of {path!r} are not numbers: {error}") from error
        extremes = _pair(numbers, ["min", "max"])
        pairs = {"quantile": _pair(by_level, _OUTER_QUANTILES), "range": extremes}
        stacked = list(map(str, np.ravel(column.get("columns", []))))
        given.append((path, pairs.get(method, _pair(numbers, ["mean", "std"])), extremes, stacked))
    return given


def _pair(numbers: Mapping[Key, ArrayLike], names: list[Key]) -> Pair | None:
    if not all(name in numbers for name in names):
        return None
    return np.array(numbers[names[0]], np.float64), np.array(numbers[names[1]], np.float64)


def as_numbers(values: ArrayLike) -> NDArray[np.float64]:
    """Converts an array from any framework or device, or nested lists, to float64. Nulls become NaN."""
    try:
        return np.array(
            values if isinstance(values, np.ndarray) else getattr(values, "tolist", lambda: values)(), float
        )
    except (TypeError, ValueError) as error:
        raise SheafTypeError(f"expected an array of numbers: {error}") from error
