"""The steps that choose a dataset's rows and make its columns."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sheaf import _arguments as check
from sheaf import _map, _statistics
from sheaf._base import DatasetBase
from sheaf._sources import Source
from sheaf._types import ColumnPath, ColumnPaths, DType
from sheaf._vocabulary import Vocabulary, Word, as_vocabulary
from sheaf.errors import SheafTypeError


class Steps(DatasetBase):
    @staticmethod
    @abstractmethod
    def _opened(source: Source) -> DatasetBase: ...

    def select(self, columns: ColumnPaths | Mapping[str, ColumnPath]) -> Self:
        """Keeps only some columns, and may rename them.

        Args:
            columns: The paths to keep, or a dict of new name to path.

        Examples:
            >>> list(sheaf.Dataset("data/reviews.parquet").select({"age": "user.age"}).spec)
            ['age']
        """
        return self._after(self._core.steps().select(check.columns(columns, "select")))

    def drop(self, columns: ColumnPaths) -> Self:
        """Leaves some columns out.

        Args:
            columns: The paths to leave out.
        """
        paths = check.paths(columns, "drop")
        return self._after(self._core.steps().drop(paths))

    def filter(self, where: str) -> Self:
        """Keeps the rows that meet a condition, as they now are.

        Args:
            where: A SQL condition, in the language of `compute`. After grouping, `length(x)` counts time steps. A
                column with a vocabulary is compared by its values.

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
        """Keeps the rows at some positions, in that order.

        Args:
            indices: An index array, a range, a slice or a mask.
        """
        if not isinstance(indices, slice):
            indices = _index_array(indices)
        return self._after(self._core.steps().take(indices))

    def head(self, count: int = 5) -> Self:
        """Keeps the first rows, and reads only those. A notebook shows a dataset as a table.

        Args:
            count: How many. A dataset that has fewer gives all of its rows.

        Examples:
            >>> sheaf.Dataset("data/reviews.parquet").head(3)[:]["id"].tolist()
            [0, 1, 2]
        """
        return self._after(self._core.steps().head(check.whole_number(count, "count", 0, 2**63 - 1)))

    def compute(self, columns: Mapping[str, str]) -> Self:
        """Adds columns from SQL expressions, in the place of any of the same name. They mean what they do in DuckDB.

        An expression applies to each item of a list. It sees the columns as they were, and the earlier new names.

        Args:
            columns: The expression for each name. A name with `*` stands for each column that it matches, which the
                expression calls `_`.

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
        """Adds each row's present position as int64, which later filters and splits keep.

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
        """Adds the columns that `function` makes, in the place of any of the same name.

        Args:
            function: Takes a `pyarrow.RecordBatch`, and returns Arrow data or a dict of arrays with as many rows. It is
                called on a few rows at once, to learn their types, and later on the loader's threads.
            columns: The paths that it is given. By default it is given all.
            key: Text that stands for the function in fingerprints. Only with it is the result kept in `cache`, or
                the step saved in a preparation.
            whole: Calls it once on all the rows, which must fit in memory, so that it may look at other rows.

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
        """Turns categorical columns of text or integers into int64 codes.

        Args:
            columns: The paths to encode.
            vocabulary: A `Vocabulary`, or just its values. Values that are found from the data are the training
                part's, but a plain `"auto"` before a split lists every value.
            shared: Gives all the columns one vocabulary, as a candidate and a history need.

        Examples:
            >>> data = sheaf.Dataset({"seen": [["tea", "jam"]], "next": ["bun"]}).encode(["seen", "next"], shared=True)
            >>> data[0]["seen"].tolist(), data.vocabulary["next"].values
            ([2, 1], ['bun', 'jam', 'tea'])
        """
        paths = check.paths(columns, "columns")
        return self._after(self._core.steps().encode(paths, as_vocabulary(vocabulary), bool(shared)))

    def join(self, other: Source, on: ColumnPaths, missing: Literal["error", "null"] = "error") -> Self:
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
        table = other if isinstance(other, DatasetBase) else self._opened(other)
        return self._after(self._core.steps().join(table._core, check.paths(on, "on"), missing), *table._functions)

    def stack(self, name: str, columns: ColumnPaths, dtype: DType = "float32") -> Self:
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
        return self._after(core)

    def scale(
        self,
        columns: ColumnPaths,
        stats: _statistics.Statistics | None = None,
        method: Literal["standard", "range", "quantile"] = "standard",
        fill: float | None = None,
    ) -> Self:
        """Makes numeric columns float32 on a common scale, for each fixed trailing dimension. A constant becomes 0.

        Args:
            columns: The paths to scale.
            stats: What `stats()` gave. By default, those of the training part, wherever the split stands.
            method: `(x - mean) / std`; or the range, or that from the 1% to the 99% quantile, mapped to -1 and 1.
            fill: Replaces nulls and NaN afterwards.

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
        """Draws rows afresh each epoch, each in proportion to its weight.

        Args:
            column: The weights. One that is negative, null or not finite is an error.
            rows: The rows of an epoch. By default, as many as there are.
        """
        return self._after(self._core.steps().weighted(column, epoch_rows(rows)))

    def balanced(self, column: ColumnPaths, rows: int | None = None) -> Self:
        """Draws rows afresh each epoch, with each value of a column equally likely.

        Args:
            column: The path of the classes, or several.
            rows: The rows of an epoch. By default, as many as there are.
        """
        paths = check.paths(column, "column")
        return self._after(self._core.steps().balanced(paths, epoch_rows(rows)))

    def split(
        self, fraction: float, seed: int = 0, stratify: ColumnPaths | None = None, by: ColumnPaths | None = None
    ) -> tuple[Self, Self]:
        """Two disjoint datasets of the rows, drawn at random. A group is one row.

        Earlier and later steps are fitted on the first, and weights apply to it alone.

        Args:
            fraction: The share that the second gets.
            seed: The seed of the draw.
            stratify: A column, or several, each of whose values keeps its share to within one row.
            by: A key, such as a patient, whose rows all go to one side. It goes by a hash of itself and the seed, so
                it stays there when rows come and go, and `fraction` is about the share of the keys. With `stratify`,
                the keys are shared out to balance the classes instead.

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
        """A `(train, valid)` pair for each fold of a cross-validation. Every row is in one `valid`.

        Earlier and later steps are fitted on the `train` of each pair.

        Args:
            count: The number of folds.
            seed: The seed of the draw.
            by: A key, such as a patient, whose rows all go to one fold.
            stratify: A column, or several, each of whose values is spread evenly over the folds.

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
