"""Resuming, ranks and streaming."""

import collections
import itertools

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import sheaf
from baselines import PARQUET, by_hand, permutation, shuffled, spans
from harness import Race, again, each, row, written
from made_up import numeric_table, tokens
from summaries import in_order

from topics.parquet import scan


def rows_of(loader):
    """The rows that a loader with `row_index="row"` gives, so that a baseline can give the same ones."""
    return np.concatenate([batch["row"] for batch in loader])


def chosen(table, size, rows):
    """Those rows of a shuffled epoch. It draws a permutation too, as it would have to."""
    permutation(len(table))
    return by_hand(table, size, rows)


def row_groups_of(path, rows, size):
    """Reads only the row groups, of 2,000 rows each, that hold those rows."""
    groups, places = np.unique(rows // 2000, return_inverse=True)
    return by_hand(pq.ParquetFile(path).read_row_groups(groups.tolist()), size, places * 2000 + rows % 2000)


def share(path, skipped=0, **options):
    """A part of an epoch. The baseline is told which rows sheaf gives."""
    loader = sheaf.Loader(path, 50, row_index="row", **options)
    rows = rows_of(loader.epoch(0))[skipped * 50 :]
    loader = sheaf.Loader(path, 50, **options)
    collections.deque(itertools.islice(loader, skipped), 0)
    state = loader.state_dict()

    def ours():
        loader = sheaf.Loader(path, 50, **options)
        if skipped:
            loader.load_state_dict(state)
        return loader

    if options.get("shuffle"):
        return again(Race(ours, each(PARQUET, lambda read: chosen(read(path), 50, rows)), in_order))
    return again(Race(ours, lambda: row_groups_of(path, rows, 50), in_order), 5)


@row
def resume_late_shuffled(inputs):
    return share(tokens(inputs), skipped=2432, shuffle=True)


@row
def resume_late_in_order(inputs):
    return share(tokens(inputs), skipped=2432)


@row
def rank_of_64_shuffled(inputs):
    return share(tokens(inputs), shuffle=True, rank=37, world_size=64, tail="drop")


@row
def rank_of_64_in_order(inputs):
    return share(tokens(inputs), rank=37, world_size=64, tail="keep")


def streamed(path, size, memory, groups_a_pool):
    """The baseline shuffles pools of whole row groups, of 3/8 of `memory` as sheaf's are, so it mixes fewer places."""

    def theirs():
        file = pq.ParquetFile(path)
        groups = permutation(file.num_row_groups).tolist()
        for span in spans(len(groups), groups_a_pool):
            yield from shuffled(file.read_row_groups(groups[span]), size)

    return Race(lambda: sheaf.Loader(path, size, shuffle=True, memory=memory), theirs)


@row
def stream_tokens(inputs):
    return streamed(tokens(inputs), 50, "16MiB", 5)


@written("events_zstd.parquet")
def events_zstd(path, rng):
    pl.from_arrow(numeric_table(rng, 562_500)).write_parquet(path, row_group_size=62_500)


@row
def stream_zstd_numbers(inputs):
    return streamed(events_zstd(inputs), 500, "32MiB", 3)


@row
def stream_in_order(inputs):
    return scan(tokens(inputs), 50, memory="16MiB")
