"""The statistics of a dataset's columns."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sheaf._types import Array, ColumnPath
from sheaf.errors import SheafTypeError

Statistics: TypeAlias = Mapping[str, Mapping[str, ArrayLike]]
Pair: TypeAlias = tuple[NDArray[np.float64], NDArray[np.float64]]

_OUTER_QUANTILES = [0.01, 0.99]


class ColumnStatistics(dict[str, Array]):
    """One column's statistics by name. `shares` says which its `"quantiles"` are."""

    shares: list[float]


def copied(stats: Statistics) -> dict[str, ColumnStatistics]:
    """A copy that the user's later changes do not reach. Statistics that went through JSON are taken too."""
    if not isinstance(stats, Mapping) or not all(isinstance(own, Mapping) for own in stats.values()):
        raise SheafTypeError("stats is what a dataset's stats() gave: a dict of statistics for each column")
    copies = {}
    for path, own in stats.items():
        try:
            copy = ColumnStatistics({name: np.array(value, np.float64) for name, value in own.items()})
        except (TypeError, ValueError) as error:
            raise SheafTypeError(f"the statistics of {path!r} are not numbers: {error}") from error
        # Two quantiles that do not say which they are can only be meant as those that scaling needs.
        is_pair = copy.get("quantiles", np.empty(0)).shape[:1] == (2,)
        copy.shares = list(getattr(own, "shares", _OUTER_QUANTILES if is_pair else []))
        copies[path] = copy
    return copies


def pairs(stats: Mapping[str, ColumnStatistics], method: str) -> list[tuple[ColumnPath, Pair | None]]:
    """The two statistics that `method` needs of each column, or None where it lacks them."""

    def pair(own: ColumnStatistics) -> Pair | None:
        try:
            if method == "quantile":
                first, second = (own["quantiles"][own.shares.index(share)] for share in _OUTER_QUANTILES)
            elif method == "range":
                first, second = own["min"], own["max"]
            else:
                first, second = own["mean"], own["std"]
        except (KeyError, ValueError):
            return None
        return np.array(first, np.float64), np.array(second, np.float64)

    return [(path, pair(own)) for path, own in stats.items()]
