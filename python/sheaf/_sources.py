"""Classifies the source that a user passes to `Dataset`."""

import types
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from sheaf._arguments import is_arrow_stream, is_collection, location
from sheaf._columns import CONVERSION_ERRORS, columns_with_tools, split_frame
from sheaf._frameworks import is_instance
from sheaf._lakes import DeltaTable, IcebergTable
from sheaf._types import Array, ArrowStream, StrPath
from sheaf.errors import SheafTypeError, SheafValueError

if TYPE_CHECKING:
    import datasets


class HuggingFaceDataset(Protocol):
    """A `datasets.Dataset`. That package declares no types, so annotating with its class would accept any value."""

    @property
    def cache_files(self) -> object: ...


Source: TypeAlias = (
    StrPath
    | Iterable[StrPath]
    | ArrowStream
    | Mapping[str, object]
    | Iterable[Mapping[str, object]]
    | HuggingFaceDataset
    | DeltaTable
    | IcebergTable
)


class DescribedSource(NamedTuple):
    kind: Literal["location", "locations", "table", "stream", "arrays", "frame", "records"]
    contents: object


def describe(source: object) -> DescribedSource:
    if (columns := columns_with_tools(source)) is not None:
        return DescribedSource("frame", columns)
    if is_instance(source, "pandas", "DataFrame") and is_arrow_stream(source):
        return _describe_frame(source)
    if is_arrow_stream(source):
        # The attributes that give the size of an in-memory table in pyarrow, Polars and pandas.
        resident = any(hasattr(type(source), name) for name in ("nbytes", "estimated_size", "memory_usage"))
        return DescribedSource("table" if resident else "stream", source)
    if _is_of_datasets(source, "DatasetDict", "IterableDatasetDict") and isinstance(source, Mapping):
        raise SheafTypeError(f"a source is one split of a {type(source).__name__}: choose among {list(source)}")
    if _is_of_datasets(source, "IterableDataset"):
        raise SheafTypeError("an IterableDataset cannot be read in place: pass its files, or an hf://datasets/ URL")
    if is_instance(source, "h5py", "Dataset") or is_instance(source, "zarr", "Array"):
        raise SheafTypeError("an array needs a column name: pass a dict, such as {'x': array}")
    if isinstance(source, Mapping):
        return DescribedSource("arrays", source)
    expected = "source is a file, folder, glob or URL, a list of them, Arrow data, a dict of arrays or a list of dicts"
    if is_collection(source):
        items = list(source)
        if items and all(isinstance(item, Mapping) for item in items):
            return DescribedSource("records", items)
        return DescribedSource("locations", [location(one, expected) for one in items])
    return DescribedSource("location", [location(source, expected)])


def _describe_frame(frame: Array) -> DescribedSource:
    """Converts a pandas frame to Arrow, one column at a time if some column cannot be converted."""
    try:
        stream = frame.__arrow_c_stream__()
    except CONVERSION_ERRORS:
        if not frame.columns.is_unique:
            raise
        return DescribedSource("frame", split_frame(frame))
    return DescribedSource("table", types.SimpleNamespace(__arrow_c_stream__=lambda: stream))


def _is_of_datasets(source: object, *names: str) -> bool:
    """Whether `source` is an instance of one of these classes of `datasets`, without importing that package."""
    return any(is_instance(source, "datasets", name) for name in names)


class StoredRows(NamedTuple):
    """The rows of a `datasets.Dataset`: its Arrow files if they match its table exactly, or else the table."""

    rows: list[str] | ArrowStream
    indices: NDArray[np.uint64] | None
    #: The columns that its format selects, or None for all.
    columns: list[tuple[str]] | None


def stored_rows(source: object) -> StoredRows | None:
    """None unless `source` is a `datasets.Dataset`."""
    if not _is_of_datasets(source, "Dataset"):
        return None
    data: datasets.Dataset = source
    if data.format["type"] == "custom":
        raise SheafValueError(
            "the dataset's set_transform cannot be applied to its stored rows; pass data.with_format(None), "
            "and give the function to map or to a loader's transform="
        )
    indices = None if data._indices is None else data._indices.column(0).to_numpy()
    shown = [
        (name,) for name in data.column_names if data.format["output_all_columns"] or name in data.format["columns"]
    ]
    columns = shown if len(shown) < len(data.column_names) else None
    blocks = getattr(data.data, "blocks", [[data.data]])
    files = [row[0].path for row in blocks if len(row) == 1 and _is_as_stored(row[0])]
    # A file that is listed twice would be read once.
    return StoredRows(files if len(set(files)) == len(blocks) else data.data.table, indices, columns)


def _is_as_stored(block: "datasets.table.Table") -> bool:
    changes = [name for name, *_ in getattr(block, "replays", ())]
    return hasattr(block, "path") and set(changes) <= {"replace_schema_metadata"} and len(block) > 0
