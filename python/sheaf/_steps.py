"""The steps that choose a dataset's rows and make its columns."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sheaf import _arguments as check
from sheaf import _map, _statistics
from sheaf._derived import DatasetBase
from sheaf._sources import Source
from sheaf._types import ColumnPath, ColumnPaths, DType
from sheaf.errors import SheafTypeError

if TYPE_CHECKING:
    from sheaf._dataset import Dataset


class Steps(DatasetBase):
    def select(self, columns: ColumnPaths | Mapping[str, ColumnPath]) -> "Dataset":
        """Keeps only some columns, and may rename them.

        Args:
            columns: The paths to keep, or a dict of new name to path.

        Examples:
            >>> list(sheaf.Dataset("data/reviews.parquet").select({"age": "user.age"}).spec)
            ['age']
        """
        picks = check.columns(columns, "select")
        given = dict(columns) if isinstance(columns, Mapping) else [path for _, path in picks]
        return self._after(self._core.steps().select(picks), "select", given)

    def drop(self, columns: ColumnPaths) -> "Dataset":
        """Leaves some columns out.

        Args:
            columns: The paths to leave out.
        """
        paths = check.paths(columns, "drop")
        return self._after(self._core.steps().drop(paths), "drop", paths)

    def filter(self, where: str) -> "Dataset":
        """Keeps the rows that meet a condition, as they now are.

        Args:
            where: A SQL-style condition. After grouping, `length(x)` counts time steps.

        Examples:
            >>> sheaf.Dataset({"x": [1, 5, 9]}).filter("x > 2")[:]["x"].tolist()
            [5, 9]
        """
        if callable(where):
            raise SheafTypeError("filter takes a condition such as 'stars >= 4'; map can make a column to filter by")
        return self._after(self._core.steps().filter(check.text(where, "where")), "filter", where)

    def take(self, indices: ArrayLike | slice) -> "Dataset":
        """Keeps the rows at some positions, in that order.

        Args:
            indices: An index array, a range, a slice or a mask.
        """
        if not isinstance(indices, slice):
            indices = _index_array(indices)
        return self._after(self._core.steps().take(indices), "take", indices)

    def number(self, name: str = "row") -> "Dataset":
        """Adds each row's present position as int64, which later filters and splits keep.

        Args:
            name: The name of the new column.
        """
        return self._after(self._core.steps().number(check.text(name, "name")), "number", name)

    def map(self, function: _map.MapFunction, columns: ColumnPaths | None = None, key: str | None = None) -> "Dataset":
        """Adds the columns that `function` makes, in the place of any of the same name.

        Args:
            function: Takes a `pyarrow.RecordBatch`, and returns Arrow data or a dict of arrays with as many rows. It is
                called on the first rows at once, to learn their types, and later on the loader's threads.
            columns: The paths that it is given. By default it is given all.
            key: Text that stands for the function in fingerprints. Only with it is the result kept in `cache`.

        Examples:
            >>> data = sheaf.Dataset({"x": [1, 2]}).map(lambda rows: {"y": rows["x"].to_numpy() * 10})
            >>> data[:]["y"].tolist()
            [10, 20]
        """
        if not callable(function):
            raise SheafTypeError(f"map takes a function, found {type(function).__name__}")
        paths = None if columns is None else check.paths(columns, "columns")
        key = check.optional_text(key, "key")
        core = self._core.steps().map(_map.on_capsules(function), _map.name_of(function), paths, key)
        return self._after(core, "map", function, paths, key)

    def join(self, other: Source, on: ColumnPaths, missing: Literal["error", "null"] = "error") -> "Dataset":
        """Adds the columns of a small table, looked up by key.

        Args:
            other: A dataset, or anything that `Dataset` accepts, which fits in memory and has each key once.
            on: The key: one path or several. A key in a list column is looked up item by item, and gives lists.
            missing: What a null key, or one that `other` lacks, gives: an error, or nulls.

        Examples:
            >>> prices = {"item": ["tea", "jam"], "price": [2, 5]}
            >>> sheaf.Dataset({"item": ["jam", "jam", "tea"]}).join(prices, on="item")[:]["price"].tolist()
            [5, 5, 2]
        """
        from sheaf._dataset import as_dataset

        table, keys = as_dataset(other), check.paths(on, "on")
        return self._after(self._core.steps().join(table, keys, missing), "join", table, keys, missing)

    def stack(self, name: str, columns: ColumnPaths, dtype: DType = "float32") -> "Dataset":
        """Replaces numeric columns by one vector column: `[B, C]`, or `[B, L, C]` where they are lists of one length.

        A null float is NaN.

        Args:
            name: The name of the new column.
            columns: The paths to stack, in order. A vector among them adds all its values.
            dtype: The dtype of the new column.

        Examples:
            >>> sheaf.Dataset({"a": [1, 2], "b": [3, 4]}).stack("x", ["a", "b"])[:]["x"].tolist()
            [[1.0, 3.0], [2.0, 4.0]]
        """
        paths = check.paths(columns, "columns")
        core = self._core.steps().stack(check.text(name, "name"), paths, dtype)
        return self._after(core, "stack", name, paths, dtype)

    def scale(
        self,
        columns: ColumnPaths,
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

        Examples:
            >>> train, test = sheaf.Dataset({"x": [0, 10]}), sheaf.Dataset({"x": [5, 20]})
            >>> test.scale("x", train.stats(), method="range")[:]["x"].tolist()
            [0.0, 3.0]
        """
        paths = check.paths(columns, "columns")
        given = None if stats is None else _statistics.copied(stats)
        fill = None if fill is None else check.number(fill, "fill")
        pairs = None if given is None else _statistics.pairs(given, method)
        core = self._core.steps().scale(paths, pairs, check.text(method, "method"), fill)
        return self._after(core, "scale", paths, given, method, fill)

    def weighted(self, column: ColumnPath, rows: int | None = None) -> "Dataset":
        """Draws rows afresh each epoch, each in proportion to its weight.

        Args:
            column: The weights. One that is negative, null or not finite is an error.
            rows: The rows of an epoch. By default, as many as there are.
        """
        return self._after(self._core.steps().weighted(column, epoch_rows(rows)), "weighted", column, rows)

    def balanced(self, column: ColumnPaths, rows: int | None = None) -> "Dataset":
        """Draws rows afresh each epoch, with each value of a column equally likely.

        Args:
            column: The path of the classes, or several.
            rows: The rows of an epoch. By default, as many as there are.
        """
        paths = check.paths(column, "column")
        return self._after(self._core.steps().balanced(paths, epoch_rows(rows)), "balanced", paths, rows)

    def split(self, fraction: float, seed: int = 0, stratify: ColumnPaths | None = None) -> tuple["Dataset", "Dataset"]:
        """Two disjoint datasets of the rows, drawn at random. A group is one row.

        Args:
            fraction: The share that the second gets.
            seed: The seed of the draw.
            stratify: A column, or several, each of whose values keeps its share to within one row.

        Examples:
            >>> train, test = sheaf.Dataset("data/reviews.parquet").split(0.1)
            >>> len(train), len(test)
            (900, 100)
        """
        fraction = check.number(fraction, "fraction")
        seed = check.whole_number(seed, "seed", 0, 2**64 - 1)
        paths = None if stratify is None else check.paths(stratify, "stratify")
        cores = self._core.steps().split(fraction, seed, paths)
        first, second = self._after_split(cores, "split", fraction, seed, paths)
        return first, second


def _index_array(indices: ArrayLike) -> NDArray[np.generic]:
    """A copy, which the user's later changes do not reach."""
    try:
        array = np.asarray(indices).copy()
    except ValueError as error:
        raise SheafTypeError(f"take is given a flat list of positions: {error}") from error
    if array.ndim == 0 and array.dtype.kind in "iu":
        raise SheafTypeError(f"take is given positions; for the first {array} rows, pass range({array})")
    if array.ndim == 0:
        raise SheafTypeError(f"take is given a list of positions, a slice or a mask, found {type(indices).__name__}")
    return array if array.size else array.astype(np.int64)


def epoch_rows(rows: int | None) -> int | None:
    return None if rows is None else check.whole_number(rows, "rows", 1, 2**63 - 1)
