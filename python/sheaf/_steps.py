"""The dataset methods that select rows and compute columns."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sheaf import _arguments as check
from sheaf import _map, _statistics
from sheaf._base import DatasetBase
from sheaf._sources import Source
from sheaf._time import Every, age_as_text
from sheaf._types import ColumnPath, ColumnPaths, DType
from sheaf._vocabulary import Vocabulary, Word, as_vocabulary
from sheaf.errors import SheafTypeError, SheafValueError


class Steps(DatasetBase):
    @staticmethod
    @abstractmethod
    def _opened(source: Source) -> DatasetBase: ...

    def select(self, columns: ColumnPaths | Mapping[str, ColumnPath]) -> Self:
        """Keeps only the given columns, optionally renaming them.

        Args:
            columns: The column paths to keep, or a dict from new name to path.

        Examples:
            >>> list(sheaf.Dataset("data/reviews.parquet").select({"age": "user.age"}).spec)
            ['age']
        """
        return self._after(self._core.steps().select(check.columns(columns, "select")))

    def drop(self, columns: ColumnPaths) -> Self:
        """Removes the given columns.

        Args:
            columns: The column paths to remove.
        """
        paths = check.paths(columns, "drop")
        return self._after(self._core.steps().drop(paths))

    def filter(self, where: str) -> Self:
        """Keeps the rows that satisfy a condition on the current columns.

        Args:
            where: A SQL condition, in the same syntax as `compute`. After grouping, `length(x)` counts time steps. An
                encoded column is compared by its original values, not by its codes.

        Examples:
            >>> sheaf.Dataset({"x": [1, 5, 9]}).filter("x > 2")[:]["x"].tolist()
            [5, 9]
        """
        if callable(where):
            raise SheafTypeError(
                "filter takes a condition such as 'stars >= 4'; compute or map can make a column for it"
            )
        return self._after(self._core.steps().filter(check.text(where, "where")))

    def take(self, indices: ArrayLike | slice) -> Self:
        """Keeps the rows at the given indices, in that order.

        Args:
            indices: An index array, a range, a slice or a boolean mask.
        """
        if not isinstance(indices, slice):
            indices = _index_array(indices)
        return self._after(self._core.steps().take(indices))

    def head(self, count: int = 5) -> Self:
        """Keeps the first rows, without reading the rest. A notebook displays the result as a table.

        Args:
            count: The number of rows. A shorter dataset keeps all of its rows.

        Examples:
            >>> sheaf.Dataset("data/reviews.parquet").head(3)[:]["id"].tolist()
            [0, 1, 2]
        """
        return self._after(self._core.steps().head(check.whole_number(count, "count", 0, 2**63 - 1)))

    def compute(self, columns: Mapping[str, str]) -> Self:
        """Adds columns from SQL expressions with DuckDB's semantics, replacing any columns of the same name.

        On a list column, an expression is applied elementwise. An expression sees the existing columns as they were
        before this call, and any new names defined earlier in the dict.

        Args:
            columns: A dict from column name to expression. A name containing `*` applies the expression to every
                matching column, which the expression refers to as `_`.

        Examples:
            >>> data = sheaf.Dataset({"fare": [9.0, 8.0], "family": [2, None]})
            >>> data.compute({"each": "fare / (coalesce(family, 0) + 1)"}).select("each")[:]["each"].tolist()
            [3.0, 8.0]
        """
        if not isinstance(columns, Mapping):
            found = type(columns).__name__
            raise SheafTypeError(f"compute takes a dict such as {{'total': 'price * count'}}, found {found}")
        pairs = [(check.text(name, "a name"), check.text(text, "an expression")) for name, text in columns.items()]
        return self._after(self._core.steps().compute(pairs))

    def number(self, name: str = "row") -> Self:
        """Adds an int64 column with each row's current index. Later filters and splits do not renumber it.

        Args:
            name: The name of the new column.
        """
        return self._after(self._core.steps().number(check.text(name, "name")))

    def map(
        self,
        function: _map.MapFunction,
        columns: ColumnPaths | None = None,
        key: str | None = None,
        whole: bool = False,
    ) -> Self:
        """Adds the columns that `function` returns, replacing any columns of the same name.

        Args:
            function: Takes a `pyarrow.RecordBatch`, and returns Arrow data or a dict of arrays with the same number of
                rows. It is called immediately on a few rows to infer the output types, and later on the loader's
                threads.
            columns: The column paths to pass to the function. By default, all columns.
            key: A string that identifies the function in fingerprints. Without a key, the result is not stored in
                `cache` and the step cannot be saved in a preparation.
            whole: Calls the function once on the whole dataset, so that it can use other rows. All rows must fit in
                memory.

        Examples:
            >>> data = sheaf.Dataset({"x": [1, 2]}).map(lambda rows: {"y": rows["x"].to_numpy() * 10})
            >>> data[:]["y"].tolist()
            [10, 20]
        """
        if not callable(function):
            raise SheafTypeError(f"map takes a function, found {type(function).__name__}")
        paths = None if columns is None else check.paths(columns, "columns")
        call = _map.Function(function, check.optional_text(key, "key"))
        return self._after(self._core.steps().map(call, paths, bool(whole)), call)

    def encode(
        self, columns: ColumnPaths, vocabulary: Vocabulary | Iterable[Word] = "auto", shared: bool = False
    ) -> Self:
        """Encodes categorical string or integer columns as int64 codes.

        Args:
            columns: The column paths to encode.
            vocabulary: A `Vocabulary`, or a list of its values. Values that are inferred from the data come from the
                training set only, except that a plain `"auto"` before a split includes every value.
            shared: Uses one vocabulary for all the columns, such as a candidate item and a history of items.

        Examples:
            >>> data = sheaf.Dataset({"seen": [["tea", "jam"]], "next": ["bun"]}).encode(["seen", "next"], shared=True)
            >>> data[0]["seen"].tolist(), data.vocabulary["next"].values
            ([2, 1], ['bun', 'jam', 'tea'])
        """
        paths = check.paths(columns, "columns")
        return self._after(self._core.steps().encode(paths, as_vocabulary(vocabulary), bool(shared)))

    def join(
        self,
        other: Source,
        on: ColumnPaths | None = None,
        missing: Literal["error", "null"] | None = None,
        *,
        as_of: ColumnPath | None = None,
        within: Every | float | None = None,
    ) -> Self:
        """Adds the columns of a small lookup table, matched by key.

        Args:
            other: A dataset, or anything that `Dataset` accepts. It must fit in memory. Without `as_of`, its keys must
                be unique.
            on: One or more key columns. A list column is looked up elementwise, and the added columns are then lists.
            missing: Whether a row with no match raises an error or gets nulls. The default is `"error"`, or `"null"`
                with `as_of`.
            as_of: A time column of both datasets. Each row gets the latest row of `other` with the same keys at or
                before its time, like `pandas.merge_asof`. Neither needs to be sorted, and `on` is optional.
            within: The maximum age of an `as_of` match, such as `"7d"`, a `timedelta` or a number.

        Examples:
            >>> prices = {"item": ["tea", "jam"], "price": [2, 5]}
            >>> sheaf.Dataset({"item": ["jam", "jam", "tea"]}).join(prices, on="item")[:]["price"].tolist()
            [5, 5, 2]
        """
        table = other if isinstance(other, DatasetBase) else self._opened(other)
        steps = self._core.steps()
        keys = check.paths(on, "on")
        if as_of is not None:
            age = None if within is None else age_as_text(within)
            core = steps.join_as_of(table._core, keys, "null" if missing is None else missing, as_of, age)
        elif within is not None:
            raise SheafValueError("within limits the age of a match, so it needs as_of")
        else:
            core = steps.join(table._core, keys, "error" if missing is None else missing)
        return self._after(core, *table._functions)

    def stack(self, name: str, columns: ColumnPaths, dtype: DType = "float32") -> Self:
        """Replaces numeric columns with one vector column: `[B, C]`, or `[B, L, C]` for lists of equal length.

        Null floats become NaN.

        Args:
            name: The name of the new column.
            columns: The column paths to stack, in order. A vector column contributes all of its elements.
            dtype: The dtype of the new column.

        Examples:
            >>> sheaf.Dataset({"a": [1, 2], "b": [3, 4]}).stack("x", ["a", "b"])[:]["x"].tolist()
            [[1.0, 3.0], [2.0, 4.0]]
        """
        paths = check.paths(columns, "columns")
        core = self._core.steps().stack(check.text(name, "name"), paths, dtype)
        return self._after(core)

    def scale(
        self,
        columns: ColumnPaths,
        stats: _statistics.Statistics | None = None,
        method: Literal["standard", "range", "quantile"] = "standard",
        fill: float | None = None,
    ) -> Self:
        """Normalizes numeric columns to float32, separately along fixed trailing dimensions. A constant becomes 0.

        Args:
            columns: The column paths to scale.
            stats: Statistics returned by `stats()`. By default they are fitted on the training set, whether the split
                comes before or after this step.
            method: `"standard"` is `(x - mean) / std`. `"range"` maps the minimum and maximum to -1 and 1, and
                `"quantile"` maps the 1% and 99% quantiles to -1 and 1.
            fill: The value that replaces nulls and NaN after scaling.

        Examples:
            >>> train, test = sheaf.Dataset({"x": [0, 10]}), sheaf.Dataset({"x": [5, 20]})
            >>> test.scale("x", train.stats(), method="range")[:]["x"].tolist()
            [0.0, 3.0]
        """
        paths = check.paths(columns, "columns")
        fill = None if fill is None else check.number(fill, "fill")
        pairs = None if stats is None else _statistics.for_method(stats, method)
        core = self._core.steps().scale(paths, pairs, check.text(method, "method"), fill)
        return self._after(core)

    def weighted(self, column: ColumnPath, rows: int | None = None) -> Self:
        """Resamples the rows in each epoch, each in proportion to its weight.

        Args:
            column: The column of weights. A negative, null or non-finite weight is an error.
            rows: The number of rows per epoch. By default, the length of the dataset.
        """
        return self._after(self._core.steps().weighted(column, epoch_rows(rows)))

    def balanced(self, column: ColumnPaths, rows: int | None = None) -> Self:
        """Resamples the rows in each epoch so that every class is equally likely.

        Args:
            column: The column, or columns, whose values define the classes.
            rows: The number of rows per epoch. By default, the length of the dataset.
        """
        paths = check.paths(column, "column")
        return self._after(self._core.steps().balanced(paths, epoch_rows(rows)))

    def split(
        self, fraction: float, seed: int = 0, stratify: ColumnPaths | None = None, by: ColumnPaths | None = None
    ) -> tuple[Self, Self]:
        """Splits the rows at random into a training set and a held-out set. A group counts as one row.

        Steps before and after the split are fitted on the training set, and sampling weights apply only to that set.

        Args:
            fraction: The fraction of rows that goes to the second, held-out dataset.
            seed: The random seed.
            stratify: One or more columns to stratify by. Each value keeps its proportion, to within one row.
            by: A group key, such as a patient id, whose rows all go to the same side. The side is chosen by hashing the
                key and the seed, so it is stable when rows are added or removed, and `fraction` is the approximate
                fraction of keys. With `stratify`, keys are instead assigned so as to balance the classes.

        Examples:
            >>> train, test = sheaf.Dataset("data/reviews.parquet").split(0.1)
            >>> len(train), len(test)
            (900, 100)
        """
        options = _split_arguments(seed, by, stratify)
        first, second = self._core.steps().split(check.number(fraction, "fraction"), options)
        return self._after(first), self._after(second)

    def folds(
        self, count: int, seed: int = 0, by: ColumnPaths | None = None, stratify: ColumnPaths | None = None
    ) -> list[tuple[Self, Self]]:
        """Returns a `(train, valid)` pair for each fold of k-fold cross-validation. Each row is in one `valid`.

        Steps before and after this one are fitted on each pair's `train`.

        Args:
            count: The number of folds.
            seed: The random seed.
            by: A group key, such as a patient id, whose rows all go to the same fold.
            stratify: One or more columns to stratify by. Each value is spread evenly over the folds.

        Examples:
            >>> [(len(train), len(valid)) for train, valid in sheaf.Dataset({"x": range(5)}).folds(2)]
            [(2, 3), (3, 2)]
        """
        options = _split_arguments(seed, by, stratify)
        folds = self._core.steps().folds(check.whole_number(count, "count", 2, 2**32 - 1), options)
        return [(self._after(train), self._after(valid)) for train, valid in folds]


def _split_arguments(
    seed: int, by: ColumnPaths | None, stratify: ColumnPaths | None
) -> tuple[int, list[ColumnPath] | None, list[ColumnPath] | None]:
    return (
        check.whole_number(seed, "seed", 0, 2**64 - 1),
        None if by is None else check.paths(by, "by"),
        None if stratify is None else check.paths(stratify, "stratify"),
    )


def _index_array(indices: ArrayLike) -> NDArray[np.generic]:
    """Returns a copy, so that the caller's later changes do not affect the dataset."""
    try:
        array = np.asarray(indices).copy()
    except ValueError as error:
        raise SheafTypeError(f"take expects a flat list of positions: {error}") from error
    if array.ndim == 0 and array.dtype.kind in "iu":
        raise SheafTypeError(f"take expects positions; for the first {array} rows, pass range({array})")
    if array.ndim == 0:
        raise SheafTypeError(f"take expects a list of positions, a slice or a mask, found {type(indices).__name__}")
    return array if array.size else array.astype(np.int64)


def epoch_rows(rows: int | None) -> int | None:
    return None if rows is None else check.whole_number(rows, "rows", 1, 2**63 - 1)
