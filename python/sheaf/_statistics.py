"""The statistics of a dataset's columns."""

from collections.abc import Mapping
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sheaf._types import Array, ColumnPath
from sheaf.errors import SheafTypeError

Statistics: TypeAlias = Mapping[str, Mapping[str, ArrayLike]]
Pair: TypeAlias = tuple[NDArray[np.float64], NDArray[np.float64]]
#: A path, the two statistics of a method, the least and the greatest value, and the names of what is stacked.
GivenColumn: TypeAlias = tuple[ColumnPath, Pair | None, Pair | None, list[str]]

Key = TypeVar("Key")

_OUTER_QUANTILES = [0.01, 0.99]


class ColumnStatistics(dict[str, Array]):
    """One column's statistics by name. It holds plain values, for JSON, and indexing it gives NumPy's."""

    def __getitem__(self, name: str) -> Array:
        value = super().__getitem__(name)
        return value if name in ("shares", "columns") else np.asarray(value)[()]


def of_column(
    own: Mapping[str, NDArray[np.generic]],
    quantiles: list[NDArray[np.generic]],
    stacked: list[str],
    shares: list[float],
) -> ColumnStatistics:
    column = ColumnStatistics({name: value.tolist() for name, value in own.items()})
    if shares:
        column.update(quantiles=np.stack(quantiles).tolist(), shares=list(shares))
    if stacked:
        column.update(columns=stacked)
    return column


def for_method(stats: Statistics, method: str) -> list[GivenColumn]:
    """What `method` needs of each column, with None where it is lacking."""
    if not isinstance(stats, Mapping) or not all(isinstance(own, Mapping) for own in stats.values()):
        raise SheafTypeError("stats is what a dataset's stats() gave: a dict of statistics for each column")
    given: list[GivenColumn] = []
    for path, own in stats.items():
        try:
            numbers = {name: np.array(value, np.float64) for name, value in own.items() if name != "columns"}
            at_shares = dict(zip(numbers.get("shares", ()), numbers.get("quantiles", ()), strict=False))
        except (TypeError, ValueError) as error:
            raise SheafTypeError(f"the statistics of {path!r} are not numbers: {error}") from error
        ends = _pair(numbers, ["min", "max"])
        pairs = {"quantile": _pair(at_shares, _OUTER_QUANTILES), "range": ends}
        stacked = list(map(str, np.ravel(own.get("columns", []))))
        given.append((path, pairs.get(method, _pair(numbers, ["mean", "std"])), ends, stacked))
    return given


def _pair(numbers: Mapping[Key, ArrayLike], names: list[Key]) -> Pair | None:
    if not all(name in numbers for name in names):
        return None
    return np.array(numbers[names[0]], np.float64), np.array(numbers[names[1]], np.float64)


def as_numbers(values: ArrayLike) -> NDArray[np.float64]:
    """An array of any framework and device, or nested lists. A null is NaN."""
    try:
        return np.array(
            values if isinstance(values, np.ndarray) else getattr(values, "tolist", lambda: values)(), float
        )
    except (TypeError, ValueError) as error:
        raise SheafTypeError(f"expected an array of numbers: {error}") from error
