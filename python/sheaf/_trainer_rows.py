"""Gives a collator the rows that it would get from a `datasets.Dataset` under transformers' `Trainer`."""

import dataclasses
from collections.abc import Callable, Collection

import numpy as np

from sheaf._dataset import Dataset
from sheaf._loader import LoaderOptions
from sheaf._trainer_batches import LABELS
from sheaf._trainer_decoded import decoded_keys, named_columns
from sheaf._transform import added_keys
from sheaf._types import Array, Batch

Row = dict[str, Array]
Collator = Callable[..., Batch]


def real_rows(rows: list[Row]) -> list[Row]:
    """Without those that fill up a tail, unless there are no others."""
    return [row for row in rows if row.get("row_mask", True)] or rows


def as_lists(value: Array) -> Array:
    """TRL's collators join ids with `+`, which would add arrays. A struct's null fields are those of other rows."""
    if isinstance(value, dict):
        return {key: as_lists(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [as_lists(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray) else value


@dataclasses.dataclass
class _WithLists:
    collator: Collator
    keys: Collection[str]
    #: The keys whose arrays stay arrays.
    decoded: Collection[str]

    def __call__(self, rows: list[Row]) -> Batch:
        return self.collator([self._converted(row) for row in real_rows(rows)])

    def _converted(self, row: Row) -> Row:
        return {key: own if key in self.decoded else as_lists(own) for key, own in row.items() if key in self.keys}


def for_collator(
    data: Dataset, collator: Collator, wanted: Collection[str] | None, keep: Collection[str], options: LoaderOptions
) -> tuple[Dataset, LoaderOptions]:
    """The dataset and options of a loader whose rows go to `collator`.

    They hold the `wanted` columns. Data that has no input among those is raw, and the collator gets all of it.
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
