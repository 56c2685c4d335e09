"""Datasets: rows of files or of data in memory, filtered, reshaped and grouped."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from sheaf import _arguments as check
from sheaf import _lakes, _native, _pickles, _sources, _statistics
from sheaf._columns import sliced_leaves, zarr_members
from sheaf._frameworks import require
from sheaf._map import Function, MapFunction
from sheaf._sources import Source
from sheaf._specs import Spec
from sheaf._statistics import ColumnStatistics, as_numbers
from sheaf._steps import Steps
from sheaf._text import TextSteps
from sheaf._time import Duplicates, Every, Round, TimeSteps, group_options
from sheaf._types import Array, ByPath, ColumnPath, ColumnPaths, Index, StorageOptions, StrPath, Tree
from sheaf._vocabulary import Vocabulary, Word, as_vocabulary
from sheaf.errors import SheafTypeError, SheafValueError

if TYPE_CHECKING:
    import pyarrow


class Dataset(Steps, TimeSteps, TextSteps):
    """A lazy table that is read in place, from files (Parquet, JSON, CSV, media and more) or in-memory data.

    Opening validates every option. Filters, groups and vocabularies each scan the columns that they need once, at first
    use. `where` and the paths in `columns` use the names in the files; every other option uses the names after
    renaming. Steps such as `filter` and `join` are lazy: each returns a new dataset and reads nothing yet.

    A column path is a string such as `"user.age"`, or a tuple of names. `*` matches any text within one name.

    Args:
        source: A file, folder, glob or URL, or a list of them; anything with `__arrow_c_stream__`; a dict of
            arrays; a list of records; a `datasets.Dataset`; a `Buffer`; or another `Dataset`. A Delta Lake or
            Iceberg table is given by its folder or URL, as a `deltalake.DeltaTable`, or as a pyiceberg `Table`.
        columns: The column paths to keep, or a dict from new name to path.
        where: A SQL condition that selects the rows to keep, in the same syntax as `compute`.
        spec: A dict from column path to `Spec`. Each of these columns is cast to its spec and validated against it.
        vocabulary: A dict from column path to a `Vocabulary`, or to a list of its values. Each of these categorical
            columns is encoded as int64 codes.
        group_by: The key columns, as in the `group_by` method.
        order_by: As in `group_by`. Without keys, it makes the whole table one series.
        every: As in `group_by`.
        duplicates: As in `group_by`.
        round: As in `group_by`.
        static: As in `group_by`.
        format: `"parquet"`, `"arrow"`, `"json"`, `"csv"`, `"tsv"`, `"text"`, `"npy"`, `"tokens"`, `"webdataset"`,
            `"coco"`, `"images"`, `"audio"` or `"videos"`. By default it is inferred from the file names. Format
            options follow a colon, as in `"csv:no_header"`.
        names: The column names for CSV files that have no header.
        file_column: Adds a column of this name with each row's file path, relative to the files' common folder.
        split: The split to read, such as `"train"`, from a folder laid out like the Hugging Face Hub or `save_to_disk`.
        config: The entry to use from a dataset card's `configs`. Its `data_files` define the splits.
        version: The version of a Delta table, or the snapshot id of an Iceberg table. The default is the latest.
        sort_files: `"name"`, `"number"` (`part.2` before `part.10`), or False to keep the sources in the order listed.
            By default a list keeps its order, and the numbered files of a folder or glob are sorted by number.
        missing: With `"null"`, a column or field that some files lack is read as null for those files.
        storage_options: Settings for the object store, such as credentials.
        cache: A folder that caches the results of scans and the bytes of remote files, for other ranks and later runs.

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
        round: Round | None = None,
        static: ColumnPaths | None = None,
        format: str | None = None,
        names: Iterable[str] | None = None,
        file_column: str | None = None,
        split: str | None = None,
        config: str | None = None,
        version: int | None = None,
        sort_files: Literal["name", "number", False] | None = None,
        missing: Literal["error", "null"] = "error",
        storage_options: StorageOptions | None = None,
        cache: StrPath | None = None,
    ) -> None:
        is_grouped = group_by is not None or any(option is not None for option in (every, duplicates, round))
        is_grouped = is_grouped or bool(check.paths(order_by, "order_by"))
        if not is_grouped and check.paths(static, "static"):
            raise SheafValueError("static names columns with one value per group, so it needs group_by")
        store = check.storage_options(storage_options)
        if table := _lakes.table_location(source):
            source = table.location
            version = table.version if version is None else version
            store = check.storage_options(table.storage_options) + store
        options: dict[str, object] = {
            "columns": None if columns is None else check.columns(columns, "columns"),
            "filter": check.optional_text(where, "where"),
            "specs": list(check.by_path(spec, "spec")),
            "vocabularies": [
                (path, as_vocabulary(values)) for path, values in check.by_path(vocabulary, "vocabulary", nested=False)
            ],
            "groups": group_options(group_by, order_by, static, every, duplicates, round) if is_grouped else None,
            "format": check.optional_text(format, "format"),
            "split": check.optional_text(split, "split"),
            "config": check.optional_text(config, "config"),
            "version": None if version is None else check.whole_number(version, "version", -(2**63), 2**63 - 1),
            "names": None if names is None else _names(names),
            "file_column": check.optional_text(file_column, "file_column"),
            "sort_files": sort_files,
            "missing": missing,
            "storage_options": store,
            "cache": check.cache(cache),
        }
        if stored := _sources.stored_rows(source):
            source = Dataset(stored.rows, columns=stored.columns, format="arrow", sort_files=False)
            if stored.indices is not None:
                source = source.take(stored.indices)
        source = zarr_members(source) or source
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
        """The number of rows. After grouping, each group counts as one row."""
        return self._core.rows()

    def __getitem__(self, index: Index) -> dict[str, Array]:
        """Returns one row for an int, or a padded batch for a slice, index array or boolean mask."""
        if self._rows is None:
            self._rows = _native.CoreRows(self._core)
        return self._rows.get(index)

    @property
    def columns(self) -> list[str]:
        """The column names."""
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
        """A dict from column path to its fitted `Vocabulary`, which can be passed to another dataset."""
        found = self._core.vocabulary()
        return {path: Vocabulary._of(attributes | {"_is_of_dataset": True}) for path, attributes in found.items()}

    @property
    def preparation(self) -> "Preparation":
        """The column steps and everything fitted for them, for applying the same preprocessing to new rows."""
        return Preparation._of(self._core.preparation(), self._functions)

    def stats(self, columns: ColumnPaths | None = None, quantiles: Iterable[float] = ()) -> dict[str, ColumnStatistics]:
        """Returns the `count`, `nulls`, `min`, `max`, `mean` and `std` of numeric columns by path, skipping NaN.

        Each statistic is a number, or an array over the column's fixed trailing dimensions. A stacked column also lists
        its source columns under `"columns"`. The result can be passed directly to `json.dumps`.

        Args:
            columns: The column paths to describe. By default, every numeric leaf column.
            quantiles: Levels from 0 to 1. The result then has the levels under `"shares"` and their values along the
                first axis of `"quantiles"`. Each value is within 0.1% of the exact rank.

        Examples:
            >>> float(sheaf.Dataset({"x": [1, 2, 6]}).stats()["x"]["mean"])
            3.0
        """
        if not check.is_collection(quantiles):
            raise SheafTypeError(f"quantiles must be a list of numbers from 0 to 1, found {quantiles!r}")
        levels = [check.number(level, "a quantile") for level in quantiles]
        found = self._core.stats(check.paths(columns, "columns"), levels)
        return {path: _statistics.of_column(*column, levels) for path, column in found.items()}

    def write(self, path: StrPath) -> None:
        """Streams the rows to a Parquet file, with their column metadata. Reopening it yields the same batches.

        Args:
            path: A local file, which is written atomically. It must not be a file that this dataset reads.
        """
        self._core.write(check.location(path, "path must be a file name"))

    def _repr_html_(self) -> str:
        """The table that a notebook shows."""
        return self._core.to_html()

    def __arrow_c_schema__(self) -> object:
        """Exports the schema through the Arrow PyCapsule interface."""
        return self._core.schema()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Exports the rows through the Arrow PyCapsule interface, so that `pyarrow.table(data)` works."""
        return self._core.stream(self._functions)

    def __getstate__(self) -> _pickles.Pickled:
        return _pickles.dump(self._core, self._functions)

    def __setstate__(self, pickled: _pickles.Pickled) -> None:
        self._core = _pickles.load(pickled)
        self._functions = tuple(pickled.functions)

    def __copy__(self) -> "Dataset":
        return self

    def __deepcopy__(self, memo: object) -> "Dataset":
        return self

    def __repr__(self) -> str:
        """Shows the source, steps and columns, and the row count unless counting would scan more than 64 MiB."""
        return self._core.describe()


class Preparation:
    """A dataset's fitted preprocessing: its column steps, vocabularies and statistics, for use on new rows.

    Get one from `Dataset.preparation`. It does not include filters, splits, weights or the source.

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
        preparation._core = core
        preparation._functions = tuple(functions)
        return preparation

    def __call__(self, source: Source) -> Dataset:
        """Returns a dataset of the rows of `source`, preprocessed in the same way as the training rows.

        Columns are matched by name and cast to the types that they had in training. A step is skipped if all of its
        input columns are absent, as the label usually is. A missing input of `stack` is an error.

        Args:
            source: A dataset, or anything that `Dataset` accepts, such as a list of records.
        """
        if isinstance(source, list) and source and all(isinstance(record, Mapping) for record in source):
            return Dataset._of(self._core.apply_to_records(source), *self._functions)
        data = as_dataset(source)
        return data._after(self._core.apply(data._core), *self._functions)

    def invert(self, column: ColumnPath, values: ArrayLike) -> Array:
        """Undoes `scale` and returns a float64 array, or decodes vocabulary codes and returns nested lists.

        Args:
            column: The prepared column that the values belong to.
            values: An array from any framework, or nested lists, with any number of leading axes.
        """
        numbers = as_numbers(values)
        found = self._core.invert(column, numbers)
        return np.array(found, object).reshape(numbers.shape).tolist() if isinstance(found, list) else found

    def to_json(self) -> str:
        """Serializes to JSON that `from_json` reads in this release and every later one, from Python or Rust."""
        return self._core.to_json()

    @classmethod
    def from_json(cls, text: str, functions: Mapping[str, MapFunction] | None = None) -> Self:
        """Loads a saved preparation. Loading runs no code.

        Args:
            text: The JSON returned by `to_json`.
            functions: A dict from each `map` step's `key` to its function.
        """
        if not isinstance(functions, Mapping | None) or not all(map(callable, (functions or {}).values())):
            raise SheafTypeError("functions must be a dict from each map's key to its function")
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
        raise SheafTypeError(f"names must be a list of column names, found {names!r}")
    return [check.text(name, "each of names") for name in names]
