"""Datasets: rows of files or of data in memory, filtered, reshaped and grouped."""

import copy
import datetime
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Literal

import numpy as np

from sheaf import _arguments as check
from sheaf import _native, _sources
from sheaf._derived import Recipe, derived, remake
from sheaf._frameworks import require
from sheaf._sources import Source
from sheaf._specs import Spec
from sheaf._statistics import ColumnStatistics
from sheaf._steps import Steps, epoch_rows
from sheaf._text import TextSteps
from sheaf._time import TimeSteps, every_as_text
from sheaf._types import Array, ByPath, ColumnPath, ColumnPaths, Index, Place, StorageOptions, Tree
from sheaf._vocabulary import Vocabulary, Word
from sheaf.errors import SheafTypeError

if TYPE_CHECKING:
    import pyarrow

# What a pickle of an earlier release has no word on.
_LATER_OPTIONS = {
    "one_series": False,
    "every": None,
    "duplicates": None,
    "split": None,
    "sort_files": None,
    "missing": "error",
}


class Dataset(Steps, TimeSteps, TextSteps):
    """Rows of Parquet, Arrow, JSON Lines or CSV files, of an Arrow object, or of a nested dict of arrays.

    Opening checks every option. Filters, groups and vocabularies cost one pass over their own columns, at first use.
    `where` and the paths in `columns` use the files' names; every other option uses the names after renaming.
    Each step, such as `filter` or `join`, gives a new dataset and reads nothing yet.

    A path is a string such as `"user.age"`, or a tuple of names. A `*` in it stands for any text within one name.

    Args:
        source: A file, folder, glob or URL, or a list of them; anything with `__arrow_c_stream__`; a dict of
            arrays; a `datasets.Dataset`; a `Buffer`; or another `Dataset`.
        columns: The paths to keep, or a dict of new name to path.
        where: A SQL-style condition on the rows to keep.
        spec: A `Spec` by path, which that column is cast to and checked against.
        vocabulary: A `Vocabulary`, or just its values, by path. That column becomes int64 codes.
        group_by: One path or several. Rows with the same keys become one row of lists. `[]` makes one series.
        order_by: One path or several, by which each group's rows are sorted. Alone, it makes one series.
        every: The interval, such as `"1d"`, `"15min"` or an int. Missing time steps are put in, with nulls.
        duplicates: What becomes of rows with the same keys and time. Left out, they are an error with `every`, and
            are otherwise kept with a warning.
        static: The paths that have one value a group, and so do not become lists.
        format: `"parquet"`, `"arrow"`, `"json"`, `"csv"`, `"tsv"`, `"text"` or `"images"`, where the files' names do
            not say. The options of CSV and of text follow a colon.
        names: The columns of CSV files that have no header.
        split: One split of a folder in the style of the Hugging Face Hub or of `save_to_disk`, such as `"train"`.
        config: One of the `configs` of a dataset card, whose `data_files` decide the splits.
        sort_files: `"name"`, `"number"` (`part.2` before `part.10`) or False, for a list's own order. Left out, it
            is by name, with a warning where another order is probably meant.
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
        every: str | int | datetime.timedelta | None = None,
        duplicates: Literal["error", "first", "last", "sum", "mean", "keep"] | None = None,
        static: ColumnPaths | None = None,
        format: str | None = None,
        names: Iterable[str] | None = None,
        split: str | None = None,
        config: str | None = None,
        sort_files: Literal["name", "number", False] | None = None,
        missing: Literal["error", "null"] = "error",
        storage_options: StorageOptions | None = None,
        cache: Place | None = None,
    ) -> None:
        keys = check.paths(group_by, "group_by")
        options: dict[str, object] = {
            "columns": None if columns is None else check.columns(columns, "columns"),
            "filter": check.optional_text(where, "where"),
            "specs": list(check.by_path(spec, "spec")),
            "vocabularies": [
                (path, _vocabulary(values)) for path, values in check.by_path(vocabulary, "vocabulary", nested=False)
            ],
            "group_by": keys,
            "one_series": group_by is not None and not keys,
            "order_by": check.paths(order_by, "order_by"),
            "every": every_as_text(every),
            "duplicates": check.optional_text(duplicates, "duplicates"),
            "constants": check.paths(static, "static"),
            "format": check.optional_text(format, "format"),
            "split": check.optional_text(split, "split"),
            "config": check.optional_text(config, "config"),
            "names": None if names is None else _names(names),
            "sort_files": sort_files,
            "missing": missing,
            "storage_options": check.storage_options(storage_options),
            "cache": check.cache(cache),
        }
        if stored := _sources.stored_rows(source):
            source = Dataset(stored.rows, format="arrow", sort_files=False)
            if stored.indices is not None:
                source = source.take(stored.indices)
        if isinstance(source, Dataset):
            self._open("dataset", source, options)
        else:
            self._open(*_sources.describe(source), options)

    def _open(self, kind: str, source: object, options: dict[str, object]) -> None:
        core = self._core = _native.CoreDataset(kind, source, _LATER_OPTIONS | options)
        if kind in ("place", "places") and isinstance(source, list):
            places, folder = [core.pinned(place) for place in source], os.getcwd()
            self._recipe = lambda: (_reopen_places, (places, folder, options, kind))
        elif kind == "dataset":
            self._recipe = lambda: (_reopen, (kind, source, options))
        else:
            self._recipe = lambda: (_reopen, ("pickled", core.pickled_source(), options))
        core.show_warnings()

    def __len__(self) -> int:
        """Its rows. A group is one."""
        return self._core.rows()

    def __getitem__(self, index: Index) -> dict[str, Array]:
        """A padded batch of the rows at a slice, index array or mask, or one row for an int. Only those are read."""
        batch = _native.dataset_rows(self, index)
        is_integer = hasattr(index, "__index__") and getattr(index, "ndim", 0) == 0
        return _first_row(batch) if is_integer else batch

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
        return {path: Vocabulary._of(found) for path, found in self._core.vocabulary().items()}

    def stats(self, columns: ColumnPaths | None = None, quantiles: Iterable[float] = ()) -> dict[str, ColumnStatistics]:
        """The `count`, `nulls`, `min`, `max`, `mean` and `std` of numeric leaves, by path, skipping NaN.

        Each is a number, or an array over the leaf's fixed trailing dimensions.

        Args:
            columns: The paths to describe. By default, every numeric leaf.
            quantiles: Shares from 0 to 1. They add `"quantiles"`, whose first axis follows them, and whose values are
                within 0.1% of the right rank.

        Examples:
            >>> float(sheaf.Dataset({"x": [1, 2, 6]}).stats()["x"]["mean"])
            3.0
        """
        if not check.is_collection(quantiles):
            raise SheafTypeError(f"quantiles is a list of shares from 0 to 1, found {quantiles!r}")
        shares = [check.number(share, "a quantile") for share in quantiles]
        all_stats = {}
        for path, (own, at_shares) in self._core.stats(check.paths(columns, "columns"), shares).items():
            column = ColumnStatistics(own)
            column.shares = shares
            if shares:
                column["quantiles"] = np.stack(at_shares)
            all_stats[path] = column
        return all_stats

    def __arrow_c_schema__(self) -> object:
        """The schema, by Arrow's PyCapsule interface."""
        return self._core.schema()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """The rows, by Arrow's PyCapsule interface, so that `pyarrow.table(data)` works."""
        return self._core.stream()

    def __reduce__(self) -> Recipe:
        return remake, self._recipe()

    def __copy__(self) -> "Dataset":
        return self

    def __deepcopy__(self, memo: object) -> "Dataset":
        return self

    def __repr__(self) -> str:
        """Its source, steps and columns, and its rows unless counting them takes a pass over more than 64 MiB."""
        return self._core.describe()


def mix(
    datasets: Iterable[Source], weights: Iterable[float], rows: int | None = None, source: str | None = None
) -> Dataset:
    """A dataset whose epochs draw rows from several, in fixed shares.

    A part repeats a row only after it has given all of its rows.

    Args:
        datasets: The parts: datasets, or anything that `Dataset` accepts.
        weights: A number for each part, in proportion to which it is drawn.
        rows: The rows of an epoch. By default, the sum of the parts' lengths.
        source: The name of an added int64 column with each row's part.

    Examples:
        >>> mixed = sheaf.mix([{"x": [1, 2]}, {"x": [7]}], [3, 1], rows=8, source="part")
        >>> (batch,) = sheaf.Loader(mixed, 8)
        >>> np.bincount(batch["part"]).tolist()
        [6, 2]
    """
    if not check.is_collection(datasets) or not isinstance(weights, Iterable) or isinstance(weights, str | Mapping):
        raise SheafTypeError("mix takes a list of datasets and a list of weights")
    parts = [as_dataset(part) for part in datasets]
    shares = [check.number(weight, "a weight") for weight in weights]
    rows = epoch_rows(rows)
    source = check.optional_text(source, "source")
    return derived(_native.CoreDataset.mix(parts, shares, rows, source), mix, parts, shares, rows, source)


def concat(datasets: Iterable[Source], source: str | None = None) -> Dataset:
    """The rows of several datasets, end to end. Columns are matched by name.

    Args:
        datasets: The parts: datasets, or anything that `Dataset` accepts.
        source: The name of an added int64 column with each row's part.

    Examples:
        >>> sheaf.concat([{"x": [1, 2]}, {"x": [7]}])[:]["x"].tolist()
        [1, 2, 7]
    """
    if not check.is_collection(datasets):
        raise SheafTypeError("concat takes a list of datasets")
    parts = [as_dataset(part) for part in datasets]
    source = check.optional_text(source, "source")
    return derived(_native.CoreDataset.concat(parts, source), concat, parts, source)


def as_dataset(data: Source) -> Dataset:
    return data if isinstance(data, Dataset) else Dataset(data)


def _names(names: Iterable[str]) -> list[str]:
    if not check.is_collection(names):
        raise SheafTypeError(f"names is a list of the columns' names, found {names!r}")
    return [check.text(name, "each of names") for name in names]


def _first_row(batch: dict[str, Array]) -> dict[str, Array]:
    return {key: _first_row(value) if isinstance(value, dict) else value[0] for key, value in batch.items()}


def _side(whole: Dataset, fraction: float, seed: int, side: int) -> Dataset:
    """Pickles of earlier releases name it."""
    return whole.split(fraction, seed)[side]


def _reopen(kind: str, source: object, options: dict[str, object]) -> Dataset:
    dataset = Dataset.__new__(Dataset)
    dataset._open(kind, source, options)
    return dataset


def _reopen_places(places: list[str], folder: str, options: dict[str, object], kind: str | None = None) -> Dataset:
    if folder != os.getcwd():
        places = [place if "://" in place or place.startswith("~") else os.path.join(folder, place) for place in places]
    return _reopen(kind or ("place" if len(places) == 1 else "places"), places, options)


def _vocabulary(values: object) -> Vocabulary:
    if isinstance(values, Vocabulary):
        return copy.deepcopy(values)
    return Vocabulary(values)  # type: ignore[arg-type]  # It checks them.
