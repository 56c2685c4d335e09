"""The steps that choose a dataset's rows and make its columns."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from sheaf import _dataset_arguments as check
from sheaf import _map, _native, _statistics
from sheaf._dataset_arguments import Path, Paths
from sheaf._derived import Derived
from sheaf._sources import Source
from sheaf._vocabulary import whole_number
from sheaf.errors import SheafTypeError

if TYPE_CHECKING:
    from sheaf._dataset import Dataset


class Steps(Derived):
    def select(self, columns: Paths | Mapping[str, Path]) -> "Dataset":
        """Only these paths, or those of a dict of new name to path."""
        picks = check.columns(columns, "select")
        given = dict(columns) if isinstance(columns, Mapping) else [path for _, path in picks]
        return self._after(self._core.steps().select(picks), "select", given)

    def drop(self, columns: Paths) -> "Dataset":
        """All but these paths."""
        paths = check.paths(columns, "drop")
        return self._after(self._core.steps().drop(paths), "drop", paths)

    def filter(self, where: str) -> "Dataset":
        """The rows that meet a SQL-style condition, as they now are. After grouping, `length(x)` counts steps."""
        if callable(where):
            raise SheafTypeError("filter takes a condition such as 'stars >= 4'; map can make a column to filter by")
        return self._after(self._core.steps().filter(check.text(where, "where")), "filter", where)

    def take(self, indices: ArrayLike | slice) -> "Dataset":
        """The rows at an index array, a slice or a mask, in that order."""
        if not isinstance(indices, slice):
            if np.ndim(indices) == 0:
                raise SheafTypeError(
                    f"take is given positions; for the first {indices!r} rows, pass range({indices!r})"
                )
            indices = np.array(indices, None if np.size(indices) else np.int64)
        return self._after(self._core.steps().take(indices), "take", indices)

    def number(self, name: str = "row") -> "Dataset":
        """Adds each row's present position as int64, which later filters and splits keep."""
        return self._after(self._core.steps().number(check.text(name, "name")), "number", name)

    def map(self, function: _map.MapFunction, columns: Paths | None = None, key: str | None = None) -> "Dataset":
        """Adds the columns that `function` makes, in the place of any of the same name.

        Args:
            function: Takes a `pyarrow.RecordBatch`, and returns Arrow data or a dict of arrays with as many rows. It is
                called on the first rows at once, to learn their types, and later on the loader's threads.
            columns: The paths that it is given. By default it is given all.
            key: Text that stands for the function in fingerprints. Only with it is the result kept in `cache`.
        """
        if not callable(function):
            raise SheafTypeError(f"map takes a function, found {type(function).__name__}")
        paths, key = None if columns is None else check.paths(columns, "columns"), check.optional_text(key, "key")
        core = self._core.steps().map(_map.on_capsules(function), _map.name_of(function), paths, key)
        return self._after(core, "map", function, paths, key)

    def join(self, other: "Source | Dataset", on: Paths, missing: Literal["error", "null"] = "error") -> "Dataset":
        """Adds the columns of `other`, which fits in memory and has each key once.

        A key in a list column is looked up item by item, and gives lists. `missing="null"` allows keys that `other`
        lacks.
        """
        from sheaf._dataset import as_dataset

        table, keys = as_dataset(other), check.paths(on, "on")
        return self._after(self._core.steps().join(table, keys, missing), "join", table, keys, missing)

    def stack(self, name: str, columns: Paths, dtype: DTypeLike = "float32") -> "Dataset":
        """Replaces numeric columns by one vector column: `[B, C]`, or `[B, L, C]` where they are lists of one length.

        A null float is NaN.
        """
        paths = check.paths(columns, "columns")
        return self._after(
            self._core.steps().stack(check.text(name, "name"), paths, dtype), "stack", name, paths, dtype
        )

    def scale(
        self,
        columns: Paths,
        stats: _statistics.Statistics | None = None,
        method: Literal["standard", "range", "quantile"] = "standard",
        fill: float | None = None,
    ) -> "Dataset":
        """Makes numeric columns float32 on a common scale, for each fixed trailing dimension. A constant becomes 0.

        Args:
            columns: The paths to scale.
            stats: What `stats()` gave for the training part. By default, this dataset's own.
            method: `(x - mean) / std`; or the range, or that from the 1% to the 99% quantile, mapped to -1 and 1.
            fill: Replaces nulls and NaN afterwards.
        """
        paths, given = check.paths(columns, "columns"), None if stats is None else _statistics.copied(stats)
        fill = None if fill is None else check.number(fill, "fill")
        pairs = None if given is None else _statistics.pairs(given, method)
        core = self._core.steps().scale(paths, pairs, check.text(method, "method"), fill)
        return self._after(core, "scale", paths, given, method, fill)

    def weighted(self, column: Path, rows: int | None = None) -> "Dataset":
        """Each epoch draws `rows` rows afresh, by default as many as it has, each in proportion to its weight."""
        return self._after(self._core.steps().weighted(column, epoch_rows(rows)), "weighted", column, rows)

    def balanced(self, column: Paths, rows: int | None = None) -> "Dataset":
        """As `weighted`, with each value of `column` equally likely."""
        paths = check.paths(column, "column")
        return self._after(self._core.steps().balanced(paths, epoch_rows(rows)), "balanced", paths, rows)

    def split(self, fraction: float, seed: int = 0, stratify: Paths | None = None) -> tuple["Dataset", "Dataset"]:
        """Two disjoint datasets. The second has `fraction` of the rows or groups, drawn at random.

        With `stratify`, each value of that column keeps its share, to within one row.
        """
        fraction, seed = check.number(fraction, "fraction"), whole_number(seed, "seed", 0, 2**64 - 1)
        paths = None if stratify is None else check.paths(stratify, "stratify")
        cores: list[_native.CoreDataset] = self._core.steps().split(fraction, seed, paths)
        first, second = self._parts(cores, "split", fraction, seed, paths)
        return first, second


def epoch_rows(rows: int | None) -> int | None:
    return None if rows is None else whole_number(rows, "rows", 1, 2**63 - 1)
