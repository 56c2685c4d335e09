"""Datasets: rows of files or of data in memory, filtered, reshaped and grouped."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from sheaf import _arguments as check
from sheaf import _native, _pickles, _sources, _statistics
from sheaf._columns import sliced_leaves
from sheaf._frameworks import require
from sheaf._map import Function, MapFunction
from sheaf._sources import Source
from sheaf._specs import Spec
from sheaf._statistics import ColumnStatistics, as_numbers
from sheaf._steps import Steps
from sheaf._text import TextSteps
from sheaf._time import Duplicates, Every, TimeSteps, group_options
from sheaf._types import Array, ByPath, ColumnPath, ColumnPaths, Index, Place, StorageOptions, Tree
from sheaf._vocabulary import Vocabulary, Word, as_vocabulary
from sheaf.errors import SheafTypeError, SheafValueError

if TYPE_CHECKING:
    import pyarrow


class Dataset(Steps, TimeSteps, TextSteps):
    """Rows of Parquet, Arrow, JSON Lines or CSV files, of an Arrow object, or of a nested dict of arrays.

    Opening checks every option. Filters, groups and vocabularies cost one pass over their own columns, at first use.
    `where` and the paths in `columns` use the files' names; every other option uses the names after renaming.
    Each step, such as `filter` or `join`, gives a new dataset and reads nothing yet.

    A path is a string such as `"user.age"`, or a tuple of names. A `*` in it stands for any text within one name.

    Args:
        source: A file, folder, glob or URL, or a list of them; anything with `__arrow_c_stream__`; a dict of
            arrays; a list of records; a `datasets.Dataset`; a `Buffer`; or another `Dataset`.
        columns: The paths to keep, or a dict of new name to path.
        where: A SQL condition on the rows to keep, in the language of `compute`.
        spec: A `Spec` by path, which that column is cast to and checked against.
        vocabulary: A `Vocabulary`, or just its values, by path. That column becomes int64 codes.
        group_by: The keys of `group_by`.
        order_by: As in `group_by`. Alone, it makes the whole table one series.
        every: As in `group_by`.
        duplicates: As in `group_by`.
        static: As in `group_by`.
        format: `"parquet"`, `"arrow"`, `"json"`, `"csv"`, `"tsv"`, `"text"`, `"webdataset"`, `"coco"`,
            `"images"`, `"audio"` or `"videos"`, where the files' names do not say. A format's options follow a colon.
        names: The columns of CSV files that have no header.
        file_column: The name of an added column with each row's file, as its path from the folder that holds them all.
        split: One split of a folder in the style of the Hugging Face Hub or of `save_to_disk`, such as `"train"`.
        config: One of the `configs` of a dataset card, whose `data_files` decide the splits.
        sort_files: `"name"`, `"number"` (`part.2` before `part.10`) or False, for no sorting across places. Left
            out, a list keeps its order, and the numbered files of a folder or a glob come by number.
        missing: `"null"` reads a column or a field as nulls in the files that lack it.
        storage_options: The settings of an object store.
        cache: A folder that keeps what passes find, and the bytes of remote files, for other ranks and later runs.

    Examples:
        >>> data = sheaf.Dataset("data/reviews.parquet", columns=["id", "stars"], where="id < 100")
        >>> len(data), data[:3]["id"].tolist()
        (100, [0, 1, 2])
        >>> stores = sheaf.Dataset("data/sales.parquet", group_by="store", order_by="day")
        >>> len(stores), stores[0]["sales"].shape
        (12, (366,))
    """

    _rows: _native.CoreRows | None = None

    def __init__(
        self,
        source: Source,
        *,
        columns: ColumnPaths | Mapping[str, ColumnPath] | None = None,
        where: str | None = None,
        spec: ByPath[Spec | Mapping[str, object]] | None = None,
        vocabulary: ByPath[Vocabulary | Iterable[Word]] | None = None,
        group_by: ColumnPaths | None = None,
        order_by: ColumnPaths | None = None,
        every: Every | None = None,
        duplicates: Duplicates | None = None,
        static: ColumnPaths | None = None,
        format: str | None = None,
        names: Iterable[str] | None = None,
        file_column: str | None = None,
        split: str | None = None,
        config: str | None = None,
        sort_files: Literal["name", "number", False] | None = None,
        missing: Literal["error", "null"] = "error",
        storage_options: StorageOptions | None = None,
        cache: Place | None = None,
    ) -> None:
        is_grouped = group_by is not None or any(own is not None for own in (every, duplicates))
        is_grouped = is_grouped or bool(check.paths(order_by, "order_by"))
        if not is_grouped and check.paths(static, "static"):
            raise SheafValueError("static names columns with one value a group, so it needs group_by")
        options: dict[str, object] = {
            "columns": None if columns is None else check.columns(columns, "columns"),
            "filter": check.optional_text(where, "where"),
            "specs": list(check.by_path(spec, "spec")),
            "vocabularies": [
                (path, as_vocabulary(values)) for path, values in check.by_path(vocabulary, "vocabulary", nested=False)
            ],
            "groups": group_options(group_by, order_by, static, every, duplicates) if is_grouped else None,
            "format": check.optional_text(format, "format"),
            "split": check.optional_text(split, "split"),
            "config": check.optional_text(config, "config"),
            "names": None if names is None else _names(names),
            "file_column": check.optional_text(file_column, "file_column"),
            "sort_files": sort_files,
            "missing": missing,
            "storage_options": check.storage_options(storage_options),
            "cache": check.cache(cache),
        }
        if stored := _sources.stored_rows(source):
            source = Dataset(stored.rows, columns=stored.columns, format="arrow", sort_files=False)
            if stored.indices is not None:
                source = source.take(stored.indices)
        kind: str
        kind, contents = ("dataset", source) if isinstance(source, Dataset) else _sources.describe(source)
        if isinstance(source, Mapping) and (leaves := sliced_leaves(source)):
            kind, contents = "sliced", leaves
        self._core = _native.CoreDataset(kind, contents, options)
        self._functions = source._functions if isinstance(source, Dataset) else ()
        self._core.show_warnings()

    @staticmethod
    def _opened(source: Source) -> "Dataset":
        return Dataset(source)

    def __len__(self) -> int:
        """Its rows. A group is one."""
        return self._core.rows()

    def __getitem__(self, index: Index) -> dict[str, Array]:
        """A padded batch of the rows at a slice, index array or mask, or one row for an int."""
        if self._rows is None:
            self._rows = _native.CoreRows(self._core)
        return self._rows.get(index)

    @property
    def columns(self) -> list[str]:
        """The names of its columns."""
        return self._core.columns()

    @property
    def spec(self) -> dict[str, Tree]:
        """The shapes and dtypes of one row, as a nested dict of `Spec`."""
        return self._core.spec()

    @property
    def schema(self) -> "pyarrow.Schema":
        """The `pyarrow.Schema` of the rows."""
        return require("pyarrow", "Dataset.schema").schema(self)

    @property
    def vocabulary(self) -> dict[str, Vocabulary]:
        """Each column's vocabulary with its values, ready to be given to another dataset."""
        found = self._core.vocabulary()
        return {path: Vocabulary._of(own | {"_is_of_dataset": True}) for path, own in found.items()}

    @property
    def preparation(self) -> "Preparation":
        """The steps that make its columns, with all that was fitted, to prepare new rows in the same way."""
        return Preparation._of(self._core.preparation(), self._functions)

    def stats(self, columns: ColumnPaths | None = None, quantiles: Iterable[float] = ()) -> dict[str, ColumnStatistics]:
        """The `count`, `nulls`, `min`, `max`, `mean` and `std` of numeric leaves, by path, skipping NaN.

        Each is a number, or an array over the leaf's fixed trailing dimensions. A stacked column has the names of its
        `"columns"` too. The result goes through `json.dumps` as it is.

        Args:
            columns: The paths to describe. By default, every numeric leaf.
            quantiles: Shares from 0 to 1. They add `"shares"` and `"quantiles"`, whose first axis follows them and
                whose values are within 0.1% of the right rank.

        Examples:
            >>> float(sheaf.Dataset({"x": [1, 2, 6]}).stats()["x"]["mean"])
            3.0
        """
        if not check.is_collection(quantiles):
            raise SheafTypeError(f"quantiles is a list of shares from 0 to 1, found {quantiles!r}")
        shares = [check.number(share, "a quantile") for share in quantiles]
        found = self._core.stats(check.paths(columns, "columns"), shares)
        return {path: _statistics.of_column(*own, shares) for path, own in found.items()}

    def write(self, path: Place) -> None:
        """Streams its rows to a Parquet file, with what the columns mean. Opening that gives the same batches.

        Args:
            path: A local file. It appears whole or not at all, and must not be one that the dataset reads.
        """
        self._core.write(check.place(path, "path is the name of a file"))

    def _repr_html_(self) -> str:
        """The table that a notebook shows."""
        return self._core.to_html()

    def __arrow_c_schema__(self) -> object:
        """The schema, by Arrow's PyCapsule interface."""
        return self._core.schema()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """The rows, by Arrow's PyCapsule interface, so that `pyarrow.table(data)` works."""
        return self._core.stream(self._functions)

    def __getstate__(self) -> _pickles.Pickled:
        return _pickles.dump(self._core, self._functions)

    def __setstate__(self, pickled: _pickles.Pickled) -> None:
        self._core, self._functions = _pickles.load(pickled), tuple(pickled.functions)

    def __copy__(self) -> "Dataset":
        return self

    def __deepcopy__(self, memo: object) -> "Dataset":
        return self

    def __repr__(self) -> str:
        """Its source, steps and columns, and its rows unless counting them takes a pass over more than 64 MiB."""
        return self._core.describe()


class Preparation:
    """The steps that make a dataset's columns, with all that was fitted, to be applied to new rows.

    `Dataset.preparation` gives one. Filters, splits, weights and the source are not in it.

    Examples:
        >>> train = sheaf.Dataset({"age": [20, 40], "city": ["Oslo", "Rome"]}).encode("city").scale("age")
        >>> prepare = sheaf.Preparation.from_json(train.preparation.to_json())
        >>> batch = prepare([{"city": "Rome", "age": 50}])[:]
        >>> batch["age"].tolist(), batch["city"].tolist(), prepare.invert("age", batch["age"]).tolist()
        ([2.0], [1], [50.0])
    """

    _core: _native.CorePreparation
    _functions: tuple[Function, ...]

    def __init__(self) -> None:
        raise SheafTypeError("a Preparation comes from a dataset's preparation, or from Preparation.from_json")

    @classmethod
    def _of(cls, core: _native.CorePreparation, functions: Iterable[Function]) -> Self:
        preparation = cls.__new__(cls)
        preparation._core, preparation._functions = core, tuple(functions)
        return preparation

    def __call__(self, source: Source) -> Dataset:
        """The rows of `source`, prepared as the training rows were.

        Columns are found by name and read as training's types. A step whose columns are all absent, as the label's
        are, is passed over. An absent input of `stack` is an error.

        Args:
            source: A dataset, or anything that `Dataset` accepts, such as a list of records.
        """
        if isinstance(source, list) and source and all(isinstance(record, Mapping) for record in source):
            return Dataset._of(self._core.apply_to_records(source), *self._functions)
        data = as_dataset(source)
        return data._after(self._core.apply(data._core), *self._functions)

    def invert(self, column: ColumnPath, values: ArrayLike) -> Array:
        """Undoes `scale`, which gives a float64 array, or decodes a vocabulary, which gives nested lists.

        Args:
            column: The prepared column that the values are of.
            values: An array of any framework, or nested lists, with any leading axes.
        """
        numbers = as_numbers(values)
        found = self._core.invert(column, numbers)
        return np.array(found, object).reshape(numbers.shape).tolist() if isinstance(found, list) else found

    def to_json(self) -> str:
        """Text that `from_json` reads, in this release and every later one, and in Rust."""
        return self._core.to_json()

    @classmethod
    def from_json(cls, text: str, functions: Mapping[str, MapFunction] | None = None) -> Self:
        """The preparation that was saved. Loading runs no code.

        Args:
            text: What `to_json` gave.
            functions: The function of each `map`, by its `key`.
        """
        if not isinstance(functions, Mapping | None) or not all(map(callable, (functions or {}).values())):
            raise SheafTypeError("functions is a dict of each map's key to its function")
        calls = [Function(function, check.text(key, "a key")) for key, function in (functions or {}).items()]
        return cls._of(_native.CorePreparation.from_json(check.text(text, "text"), calls), calls)

    def __reduce__(self) -> tuple[object, ...]:
        functions = {call.key: call.function for call in self._functions if call.key is not None}
        return self.from_json, (self.to_json(), functions)

    def __repr__(self) -> str:
        return self._core.describe()


def as_dataset(data: Source) -> Dataset:
    return data if isinstance(data, Dataset) else Dataset(data)


def _names(names: Iterable[str]) -> list[str]:
    if not check.is_collection(names):
        raise SheafTypeError(f"names is a list of the columns' names, found {names!r}")
    return [check.text(name, "each of names") for name in names]
