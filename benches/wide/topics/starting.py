"""The time to a first batch, and small files."""

import os

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import sheaf
from baselines import PARQUET, by_hand, shuffled_epoch, spans
from harness import Race, again, calls, each, python, row, written
from made_up import events, numeric_table, small, tokens
from summaries import in_order, only


@row
def import_and_first_batch(inputs):
    path, start = small(inputs), "import sys; path = sys.argv[1]; "
    ours = "import sheaf; b = next(iter(sheaf.Loader(path, 64)))"
    arrow = "import pyarrow.parquet as pq; t = pq.ParquetFile(path).read()[:64]; b = {'user': t['user'].to_pylist()}"
    polars = "import polars as pl; b = {c.name: c.to_numpy() for c in pl.read_parquet(path)[:64]}"
    ours, *theirs = (python(f"{start}{code}; print(sum(b['user']))", path) for code in (ours, arrow, polars))
    return Race(ours, theirs, only)


@row
def first_batch_in_order(inputs):
    path = tokens(inputs)

    def theirs():
        return next(by_hand(pa.table(next(pq.ParquetFile(path).iter_batches(64))), 64))

    return calls(lambda: next(iter(sheaf.Loader(path, 64))), theirs, 6)


@row
def first_batch_shuffled(inputs):
    path = events(inputs)
    rows = next(iter(sheaf.Loader(path, 256, shuffle=True, row_index="row")))["row"]
    theirs = each(PARQUET, lambda read: by_hand(read(path), 256, rows))
    return Race(lambda: [next(iter(sheaf.Loader(path, 256, shuffle=True)))], theirs, in_order)


@row
def small_file_epochs(inputs):
    return again(shuffled_epoch(small(inputs), 64, [lambda path: pq.ParquetFile(path).read(), pl.read_parquet]), 60)


@written("shards")
def shards(path, rng):
    os.mkdir(path)
    table = numeric_table(rng, 120_000)
    for number, span in enumerate(spans(len(table), 200)):
        pq.write_table(table[span], f"{path}/part-{number:05}.parquet")


@row
def many_small_files(inputs):
    return shuffled_epoch(shards(inputs), 256)
