"""Streaming is planned from the true size of rows, whatever the files' metadata suggests."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import sheaf
from model import assert_same_batches, column

ROWS = 20_000
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def planned_bytes(data, memory="1MiB", **options):
    """The size that a shuffled loader plans its pools from, or None if it holds the data whole."""
    fingerprint = sheaf.Loader(data, 64, shuffle=True, memory=memory, **options).state_dict()["fingerprint"]
    return int(fingerprint["columns"].split()[0]) if "columns" in fingerprint else None


def texts(words, chances=None):
    keys = np.random.default_rng(0).choice(len(words), ROWS, p=chances).astype(np.int32)
    return pa.table({"id": np.arange(ROWS), "text": pa.DictionaryArray.from_arrays(keys, words)})


def plain(table):
    return table.set_column(1, "text", table["text"].cast(pa.string()))


WRITERS = {
    "categorical": pq.write_table,
    "no statistics": lambda table, path: pq.write_table(plain(table), path, write_statistics=False),
    "duckdb": lambda table, path: duckdb.from_arrow(plain(table)).write_parquet(str(path)),
    "polars": lambda table, path: pl.from_arrow(plain(table)).write_parquet(path),
    "polars categorical": lambda table, path: pl.from_arrow(table).write_parquet(path),
}
WORDS = {
    "alike": ([f"{word:03}" * 100 for word in range(50)], None),
    "a long one is usual": (["x" * 400, *(f"{word:040}" for word in range(49))], [0.902] + [0.002] * 49),
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
@pytest.mark.parametrize("words", WORDS.values(), ids=WORDS)
def test_dictionary_strings_count_at_their_decoded_size(tmp_path, write, words):
    table = texts(*words)
    write(table, tmp_path / "a.parquet")
    assert planned_bytes(tmp_path) == pytest.approx(plain(table).nbytes, rel=0.2)
    assert sorted(column(sheaf.Loader(tmp_path, 64, shuffle=True, memory="1MiB"))) == list(range(ROWS))


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_long_entries_that_are_rare_leave_the_data_in_memory(tmp_path, write):
    write(texts(["", *(f"{word:03}" * 300 for word in range(20))], [0.998] + [0.0001] * 20), tmp_path / "a.parquet")
    assert planned_bytes(tmp_path) is None


def test_text_that_becomes_codes_counts_as_codes(tmp_path):
    WRITERS["duckdb"](texts(*WORDS["alike"]), tmp_path / "a.parquet")
    assert planned_bytes(sheaf.Dataset(tmp_path, vocabulary={"text": "auto"})) is None


def with_lengths(lengths, kind):
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    values = np.random.default_rng(0).integers(256, size=offsets[-1], dtype=np.int32)
    cells = pa.ListArray.from_arrays(offsets, values)
    if kind == "bytes":
        cells = pa.array([values[start:end].tobytes() for start, end in itertools.pairwise(offsets)])
    return pa.table({"id": np.arange(len(lengths)), "size": lengths, "x": cells})


def test_a_filter_that_keeps_the_long_rows_counts_their_size(tmp_path):
    table = with_lengths(np.where(np.arange(ROWS) % 20 == 0, 1000, 5), "list")
    pq.write_table(table, tmp_path / "a.parquet")
    expected = table.filter(np.asarray(table["size"]) > 5).nbytes
    assert planned_bytes(sheaf.Dataset(tmp_path, where="size > 5")) == pytest.approx(expected, rel=0.2)


@pytest.mark.parametrize("kind", ["list", "bytes"])
@pytest.mark.parametrize("name", ["plain.parquet", "indexed.parquet", "a.arrow"])
def test_long_rows_that_are_stored_together_are_spread_over_the_pools(tmp_path, kind, name):
    lengths = np.full(ROWS, 3)
    lengths[9000:9200] = 10_000
    table, pages = with_lengths(lengths, kind), {"data_page_size": 4096, "write_batch_size": 1, "use_dictionary": False}
    if name == "a.arrow":
        pyarrow.feather.write_feather(table, tmp_path / name, "uncompressed")
    else:
        pq.write_table(table, tmp_path / name, write_page_index=name == "indexed.parquet", **pages)
    ids = np.array(column(sheaf.Loader(tmp_path, 4, shuffle=True, memory="1MiB")))
    assert sorted(ids) == list(range(ROWS))
    long = np.flatnonzero(lengths[ids] > 3)
    assert long[-20] - long[20] > ROWS / 2


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


@linux_only
@pytest.mark.parametrize("name", ["cells.parquet", "zstd.arrow", "lz4.arrow"])
def test_large_pages_are_decoded_once_and_change_no_batch(tmp_path, name):
    rng = np.random.default_rng(0)
    table = pa.table({"id": np.arange(1000), "x": [rng.bytes(20_000) for _ in range(1000)]})
    if name == "cells.parquet":
        pq.write_table(table, tmp_path / name, row_group_size=100)
    else:
        pyarrow.feather.write_feather(table, tmp_path / name, name.split(".")[0], chunksize=100)
    before = bytes_read()
    for batch in sheaf.Loader(tmp_path, 50, shuffle=True, memory="2MiB"):
        assert batch["x"] == table["x"].take(batch["id"]).to_pylist()
    assert bytes_read() - before <= 4 * table.nbytes


@pytest.mark.parametrize("world", [2, 3, 4])
@pytest.mark.parametrize("rows", [3, 1000, 1024])
def test_ranks_take_turns_at_batches_that_are_sorted_by_length(rows, world):
    table = with_lengths(np.random.default_rng(0).integers(1, 200, rows), "list")
    alone = list(sheaf.Loader(table, 8, bucket="x"))
    ranks = [
        list(sheaf.Loader(table, 8, bucket="x", rank=rank, world_size=world, tail="keep")) for rank in range(world)
    ]
    in_turns = [own[step] for step in range(len(ranks[-1])) for own in ranks if step < len(own)]
    assert_same_batches(in_turns, alone)


@linux_only
def test_the_ranks_on_one_machine_share_its_cores():
    program = """
import contextlib, pathlib, numpy, sheaf
# A few rows would be read on the caller's thread.
loader = sheaf.Loader({"x": numpy.arange(10**6)}, 4096, shuffle=True)
list(loader)
names = set()
for task in pathlib.Path("/proc/self/task").iterdir():
    with contextlib.suppress(OSError):  # A short-lived thread may end meanwhile.
        names.add((task / "comm").read_text())
print(sum(name.startswith("sheaf-") for name in names))
"""
    found = subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"LOCAL_WORLD_SIZE": "4096"})
    assert int(found) == 1
