"""Batches by hand, as a competent user of NumPy, pyarrow and Polars would make them."""

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import sheaf
from harness import Race, each
from numpy.lib.stride_tricks import sliding_window_view


def permutation(count):
    return np.random.default_rng(0).permutation(count)


def spans(count, size):
    return (slice(start, start + size) for start in range(0, count, size))


def sliced(columns, size):
    """Batches that are views of whole columns."""
    for span in spans(len(next(iter(columns.values()))), size):
        yield {name: column[span] for name, column in columns.items()}


def gathered(columns, size, order=None):
    """Batches of NumPy columns. Scalars are put in order once, which is faster than for each batch."""
    order = permutation(len(next(iter(columns.values())))) if order is None else order
    scalars = {name: column.take(order) for name, column in columns.items() if column.ndim == 1}
    vectors = {name: column for name, column in columns.items() if column.ndim > 1}
    for span in spans(len(order), size):
        batch = {name: column[span] for name, column in scalars.items()}
        for name, column in vectors.items():
            batch[name] = column.take(order[span], 0)
        yield batch


class Lists:
    """Pads rows of a list column with one copy a row, out of a view of all windows over its values."""

    def __init__(self, lengths, parts):
        self.lengths, self.starts = lengths, np.cumsum(lengths) - lengths
        self.places = np.arange(max(1, lengths.max()), dtype=lengths.dtype)
        self.values = np.concatenate([*parts, np.zeros(len(self.places), parts[0].dtype)])
        self.windows = sliding_window_view(self.values, len(self.places))

    @classmethod
    def of(cls, column, field=None):
        parts = [chunk.flatten() if field is None else chunk.flatten().field(field) for chunk in column.chunks]
        return cls(pc.list_value_length(column).to_numpy(), [part.to_numpy(zero_copy_only=False) for part in parts])

    def padded(self, rows):
        lengths = self.lengths[rows]
        longest = max(1, lengths.max())
        mask = self.places[:longest] < lengths[:, None]
        padded = self.windows[self.starts[rows], :longest]
        padded *= mask
        return padded, mask


def to_numpy(column):
    if pa.types.is_fixed_size_list(column.type):
        parts = [chunk.flatten().to_numpy() for chunk in column.chunks]
        return (parts[0] if len(parts) == 1 else np.concatenate(parts)).reshape(len(column), -1)
    if pa.types.is_decimal(column.type):
        return pl.from_arrow(column).cast(pl.Float64).to_numpy()
    return column.to_numpy()


def by_hand(table, size, order=None):
    """What a loader makes of an Arrow table or a Polars frame: its rows in `order`, or else as they are."""
    strings, lists, numbers = {}, {}, {}
    if isinstance(table, pl.DataFrame):
        strings = {name: table[name] for name, dtype in table.schema.items() if dtype == pl.String}
        count, table = len(table), table.drop(strings).to_arrow()
    else:
        count = len(table)
    for name, column in zip(table.column_names, table.columns, strict=True):
        kind = column.type
        if kind in (pa.string(), pa.large_string(), pa.string_view()):
            strings[name] = pl.from_arrow(column)
        elif not (pa.types.is_list(kind) or pa.types.is_large_list(kind)):
            numbers[name] = to_numpy(column)
        elif pa.types.is_struct(kind.value_type):
            lists |= {f"{name}.{field.name}": Lists.of(column, field.name) for field in kind.value_type}
        else:
            lists[name] = Lists.of(column)
    if order is not None:
        strings, count = {name: column.gather(order) for name, column in strings.items()}, len(order)
    plain = numbers and (sliced(numbers, size) if order is None else gathered(numbers, size, order))
    for span in spans(count, size):
        batch = next(plain) if plain else {}
        for name, column in lists.items():
            batch[name], batch[f"{name}_mask"] = column.padded(span if order is None else order[span])
        for name, column in strings.items():
            batch[name] = column.slice(span.start, size).to_list()
        yield batch


def shuffled(table, size):
    return by_hand(table, size, permutation(len(table)))


def converted(batches, convert):
    return ({name: convert(value) for name, value in batch.items()} for batch in batches)


PARQUET = [pq.read_table, pl.read_parquet]


def shuffled_epoch(path, size, readers=PARQUET, **options):
    return Race(
        lambda: sheaf.Loader(path, size, shuffle=True, **options),
        each(readers, lambda read: shuffled(read(path), size)),
    )


def arrays_of(path, columns):
    return {column.name: column.to_numpy() for column in pl.read_parquet(path, columns=columns)}
