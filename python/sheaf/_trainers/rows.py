"""Passes a collator the same rows that it would get from a `datasets.Dataset` in transformers' `Trainer`."""

import dataclasses
from collections.abc import Callable, Collection

import numpy as np

from sheaf._dataset import Dataset
from sheaf._loader import LoaderOptions
from sheaf._trainers.batches import LABELS
from sheaf._trainers.decoded import decoded_keys, named_columns
from sheaf._transform import added_keys
from sheaf._types import Array, Batch

Row = dict[str, Array]
Collator = Callable[..., Batch]


def real_rows(rows: list[Row]) -> list[Row]:
    """Drops the filler rows of `tail="pad"`, unless there are no others."""
    return [row for row in rows if row.get("row_mask", True)] or rows


def as_lists(value: Array) -> Array:
    """Converts arrays to lists, which TRL concatenates with `+`. Drops null fields, which belong to other rows."""
    if isinstance(value, dict):
        return {key: as_lists(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [as_lists(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray) else value


@dataclasses.dataclass
class _WithLists:
    collator: Collator
    keys: Collection[str]
    #: The keys whose arrays are not converted to lists.
    decoded: Collection[str]

    def __call__(self, rows: list[Row]) -> Batch:
        return self.collator([self._converted(row) for row in real_rows(rows)])

    def _converted(self, row: Row) -> Row:
        return {
            key: value if key in self.decoded else as_lists(value) for key, value in row.items() if key in self.keys
        }


def for_collator(
    data: Dataset, collator: Collator, wanted: Collection[str] | None, keep: Collection[str], options: LoaderOptions
) -> tuple[Dataset, LoaderOptions]:
    """Returns the dataset and options for a loader whose rows go to `collator`.

    Rows contain the `wanted` columns. If none of those is a model input, the data is raw and all columns are passed.
    """
    columns = list(data.spec)
    decoded = decoded_keys(columns, options)
    keys = columns
    if wanted is not None and any(name in wanted and name not in LABELS for name in columns):
        keys = [name for name in columns if name in wanted or name in keep]
    read = list(dict.fromkeys([*keys, *named_columns(columns, options)]))
    keys = [*keys, *decoded, *added_keys(options.get("transform")), *filter(None, [options.get("row_index")])]
    options = options.copy()
    options["collate"] = _WithLists(collator, keys, decoded)
    return data if set(read) == set(columns) else Dataset(data, columns=read), options
