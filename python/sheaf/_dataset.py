"""Datasets: rows of files or of data in memory, filtered, reshaped and grouped."""

import copy
import importlib
import numbers
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal

from sheaf import _native
from sheaf._columns import plan_table
from sheaf._frameworks import _require
from sheaf._vocabulary import Vocabulary, whole_number
from sheaf.errors import SheafTypeError, SheafValueError

Path = str | tuple[str, ...]
Paths = Path | Iterable[Path]


class Dataset:
    """Rows of Parquet, Arrow, JSON Lines or CSV files, of an Arrow object, or of a nested dict of arrays.

    Opening checks every option. Filters, groups and vocabularies cost one pass over their own columns, at first use.
    `where` and the paths in `columns` use the files' names; every other option uses the names after renaming.

    Args:
        source: A file, folder, glob or URL, or a list of them; anything with `__arrow_c_stream__`; or a dict.
        columns: The paths to keep, or a dict of new name to path.
        where: A SQL-style condition on the rows to keep.
        spec: A `Spec` by path, which that column is cast to and checked against.
        vocabulary: A `Vocabulary`, or just its values, by path. That column becomes int64 codes.
        group_by: One path or several. Rows with the same keys become one row of lists.
        order_by: One path or several, by which each group's rows are sorted.
        static: The paths that have one value a group, and so do not become lists.
        format: `"parquet"`, `"arrow"`, `"json"`, `"csv"` or `"tsv"`, where the files' names do not say.
        split: One split of a folder in the style of the Hugging Face Hub or of `save_to_disk`, such as `"train"`.
        sort_files: `"name"`, `"number"` (`part.2` before `part.10`) or False, for a list's own order. Left out, it
            is by name, with a warning where another order is probably meant.
        missing: `"null"` reads a column or a field as nulls in the files that lack it.
        storage_options: The settings of an object store.
        cache: A folder that keeps what passes over the data find, for other ranks and later runs.
    """

    _core: _native.CoreDataset
    # Gives a function and the arguments with which it makes this dataset again.
    _remake: Callable[[], tuple[Any, ...]]

    def __init__(
        self,
        source: Any,
        *,
        columns: Paths | Mapping[str, Path] | None = None,
        where: str | None = None,
        spec: Mapping[Any, Any] | None = None,
        vocabulary: Mapping[Any, Any] | None = None,
        group_by: Paths | None = None,
        order_by: Paths | None = None,
        static: Paths | None = None,
        format: str | None = None,
        split: str | None = None,
        sort_files: Literal["name", "number", False] | None = None,
        missing: Literal["error", "null"] = "error",
        storage_options: Mapping[str, Any] | None = None,
        cache: str | os.PathLike[str] | None = None,
    ) -> None:
        options = {
            "columns": None if columns is None else _columns(columns),
            "filter": _text(where, "where"),
            "specs": list(_by_path(spec, "spec")),
            "vocabularies": [
                (path, _vocabulary(values)) for path, values in _by_path(vocabulary, "vocabulary", nested=False)
            ],
            "group_by": _paths(group_by, "group_by"),
            "order_by": _paths(order_by, "order_by"),
            "constants": _paths(static, "static"),
            "format": _text(format, "format"),
            "split": _text(split, "split"),
            "sort_files": sort_files,
            "missing": missing,
            "storage_options": [
                (str(key), str(value))
                for key, value in _by_path(storage_options, "storage_options", nested=False)
                if value is not None
            ],
            "cache": None if cache is None else os.path.abspath(_place(cache, "cache is a folder")),
        }
        self._open(*_source(source), options)
        self._core.settle_warnings(shown=True)

    def _open(self, kind: str, source: Any, options: dict[str, Any]) -> None:
        core = self._core = _native.CoreDataset(kind, source, options)
        if kind == "places":
            folder = os.getcwd()
            self._remake = lambda: (_reopen_places, (source, folder, options))
        else:
            self._remake = lambda: (_reopen, ("pickled", core.pickled_source(), options))

    def __len__(self) -> int:
        return self._core.rows()

    def __getitem__(self, index: Any) -> Any:
        """A padded batch of the rows at a slice, index array or mask, or one row for an int."""
        return importlib.import_module("sheaf._loader")._rows(self, index)

    @property
    def spec(self) -> dict[str, Any]:
        """The shapes and dtypes of one row, as a nested dict of `Spec`."""
        return self._core.spec()

    @property
    def schema(self) -> Any:
        """The `pyarrow.Schema` of the rows."""
        return _require("pyarrow", "Dataset.schema").schema(self)

    @property
    def vocabulary(self) -> dict[str, Vocabulary]:
        """Each column's vocabulary with its values, ready to be given to another dataset."""
        return {path: Vocabulary(*found) for path, found in self._core.vocabulary().items()}

    def stats(self) -> dict[str, dict[str, Any]]:
        """The `count`, `nulls`, `min`, `max`, `mean` and `std` of each numeric leaf, skipping NaN.

        Each is a number, or an array over the leaf's fixed trailing dimensions.
        """
        return self._core.stats()

    def split(self, fraction: float, seed: int = 0) -> tuple["Dataset", "Dataset"]:
        """Two disjoint datasets. The second has `fraction` of the rows or groups, drawn at random."""
        fraction, seed = _number(fraction, "fraction"), whole_number(seed, "seed", 0, 2**64 - 1)
        first, second = self._core.split(fraction, seed)
        return _derived(first, _side, self, fraction, seed, 0), _derived(second, _side, self, fraction, seed, 1)

    def __arrow_c_schema__(self) -> object:
        return self._core.schema()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._core.stream()

    def __reduce__(self) -> tuple[Any, ...]:
        return self._remake()

    def __copy__(self) -> "Dataset":
        return self

    def __deepcopy__(self, memo: object) -> "Dataset":
        return self

    def __repr__(self) -> str:
        return f"Dataset(columns={self._core.names()})"


def mix(datasets: Iterable[Any], weights: Iterable[float], rows: int | None = None) -> Dataset:
    """A dataset of `rows` rows an epoch, drawn from `datasets` in proportion to `weights`.

    `rows` defaults to the sum of their lengths. A part repeats a row only after it has given all of its rows.
    """
    if not _is_collection(datasets) or not _is_collection(weights):
        raise SheafTypeError("mix takes a list of datasets and a list of weights")
    parts, shares = [as_dataset(part) for part in datasets], [_number(weight, "a weight") for weight in weights]
    rows = None if rows is None else whole_number(rows, "rows", 1, 2**63 - 1)
    return _derived(_native.CoreDataset.mix(parts, shares, rows), mix, parts, shares, rows)


def as_dataset(data: Any) -> Dataset:
    return data if isinstance(data, Dataset) else Dataset(data)


def _derived(core: _native.CoreDataset, make: Callable[..., Dataset], *arguments: Any) -> Dataset:
    dataset = Dataset.__new__(Dataset)
    dataset._core, dataset._remake = core, lambda: (make, arguments)
    core.settle_warnings(shown=True)
    return dataset


def _side(whole: Dataset, fraction: float, seed: int, side: int) -> Dataset:
    return whole.split(fraction, seed)[side]


def _reopen(kind: str, source: Any, options: dict[str, Any]) -> Dataset:
    dataset = Dataset.__new__(Dataset)
    dataset._open(kind, source, options)
    dataset._core.settle_warnings(shown=False)
    return dataset


def _reopen_places(places: list[str], folder: str, options: dict[str, Any]) -> Dataset:
    if folder != os.getcwd():
        places = [place if "://" in place or place.startswith("~") else os.path.join(folder, place) for place in places]
    return _reopen("places", places, options)


def _source(source: Any) -> tuple[str, Any]:
    if hasattr(source, "__arrow_c_stream__"):
        # What pyarrow, Polars and pandas call the size of a table that is in memory.
        resident = any(hasattr(type(source), name) for name in ("nbytes", "estimated_size", "memory_usage"))
        return "table" if resident else "stream", source
    if isinstance(source, Mapping):
        return "arrays", plan_table(source)
    expected = "source is a file, folder, glob or URL, a list of them, Arrow data or a dict of arrays"
    return "places", [_place(place, expected) for place in (source if _is_collection(source) else [source])]


def _is_collection(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | Dataset)


def _place(place: Any, expected: str) -> str:
    if not isinstance(place, str | os.PathLike):
        raise SheafTypeError(f"{expected}, found {type(place).__name__}")
    return os.fsdecode(place)


def _text(value: Any, option: str) -> str | None:
    if value is not None and not isinstance(value, str):
        raise SheafTypeError(f"{option} is a string, found {type(value).__name__}")
    return value


def _number(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise SheafTypeError(f"{name} is a number, found {value!r}")
    return float(value)


def _paths(paths: Any, option: str) -> list[Any]:
    if isinstance(paths, str):
        return [paths]
    if paths is not None and not _is_collection(paths):
        raise SheafTypeError(f"{option} is a path or a list of paths, found {type(paths).__name__}")
    return [] if paths is None else [paths] if isinstance(paths, tuple) else list(paths)


def _columns(columns: Any) -> list[tuple[str | None, Any]]:
    if not isinstance(columns, Mapping):
        return [(None, path) for path in _paths(columns, "columns")]
    if not all(isinstance(name, str) for name in columns):
        raise SheafTypeError(f"the keys of columns are the new names, found {list(columns)}")
    return list(columns.items())


def _by_path(
    entries: Any, option: str, *, nested: bool = True, parent: tuple[Any, ...] = ()
) -> Iterator[tuple[Any, Any]]:
    if entries is not None and not isinstance(entries, Mapping):
        raise SheafTypeError(f"{option} is a dict, found {type(entries).__name__}")
    if len(parent) > 64:
        raise SheafValueError(f"{option} is nested more than 64 deep, which is the limit")
    for key, value in (entries or {}).items():
        path = (*parent, *(key if isinstance(key, tuple) else (key,)))
        if nested and isinstance(value, Mapping):
            yield from _by_path(value, option, parent=path)
        else:
            yield path if parent else key, value


def _vocabulary(values: Any) -> Vocabulary:
    return copy.deepcopy(values) if isinstance(values, Vocabulary) else Vocabulary(values)
