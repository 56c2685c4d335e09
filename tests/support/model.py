"""What batches should hold, worked out one value at a time from Python's own lists."""

import numpy as np
import pyarrow as pa


def assert_same(found, expected):
    """Equal keys, shapes, dtypes and values."""
    if isinstance(expected, dict):
        assert sorted(found) == sorted(expected)
        for key, value in expected.items():
            assert_same(found[key], value)
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(found, expected, strict=True)
    else:
        assert found == expected


def assert_same_batches(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert_same(ours, theirs)


def padded(rows, dtype, depth=1, *, side="right", fill=0, length=None, max_length=None, keep="start", multiple_of=1):
    """The values and mask of lists nested `depth` deep. The sizes are for the outer level."""
    most = min((size for size in (length, max_length) if size), default=None)
    rows = [(row or [])[:most] if keep == "start" or not most else (row or [])[-most:] for row in rows]
    shape, lists = [len(rows)], rows
    for _ in range(depth):
        shape.append(max([1, *(len(items or []) for items in lists)]))
        lists = [item for items in lists for item in items or []]
    shape[1] = length or -(-shape[1] // multiple_of) * multiple_of
    values, mask = np.full(shape, fill, dtype), np.zeros(shape, bool)

    def put(item, place):
        if item is not None and len(place) == len(shape):
            values[place], mask[place] = item, True
        elif item is not None:
            for at, inner in enumerate(item, shape[len(place)] - len(item) if side == "left" else 0):
                put(inner, (*place, at))

    for number, row in enumerate(rows):
        put(row, (number,))
    return values, mask


def window(series, anchor, offsets, fill=0):
    """The values and mask at `anchor + offsets`."""
    mask = [0 <= anchor + offset < len(series) for offset in offsets]
    nearest = [series[min(max(anchor + offset, 0), len(series) - 1)] for offset in offsets]
    return [value if real or fill == "edge" else fill for value, real in zip(nearest, mask, strict=True)], mask


def numbered(lengths, first=0):
    """A table with an `id`, and a list `x` whose values tell their row and place."""
    rows = range(first, first + len(lengths))
    lists = [[1000 * row + at + 1 for at in range(length)] for row, length in zip(rows, lengths, strict=True)]
    return pa.table({"id": pa.array(rows, pa.int64()), "x": pa.array(lists, pa.list_(pa.int32()))})


def column(batches, name="id"):
    return [value for batch in batches for value in batch[name].tolist()]


def assert_ends_cleanly(child):
    child.join(60)
    child.kill()  # One that hangs would keep pytest from exiting.
    assert child.exitcode == 0
