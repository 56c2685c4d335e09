"""Times a first shuffled epoch on other kinds of data, against only reading the files.

python benches/variety.py [PARQUET...]

With no paths it writes variants of the race's tokens. The race's peers are each written for one job, so the
yardstick here is the faster of pyarrow and Polars reading into memory, which every peer must do first.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import sheaf
from race.workloads import WRITERS, tokens

RUNS, ROWS = 5, 200_000
CONTESTANTS = {
    "sheaf": lambda path: sum(1 for _ in sheaf.Loader(path, batch_size=64, shuffle=True)),
    "pyarrow": lambda path: pq.ParquetFile(path).read(),
    "polars": pl.read_parquet,
}


def variants():
    rng = np.random.default_rng(0)
    table = tokens(rng, ROWS, 0)
    ids = table["input_ids"].combine_chunks()
    values = pa.array(ids.values.to_numpy(), mask=rng.random(len(ids.values)) < 0.05)
    holed = pa.ListArray.from_arrays(ids.offsets, values, mask=pa.array(rng.random(ROWS) < 0.05))
    yield from ((f"written by {writer}", table, writer) for writer in WRITERS)
    yield "5% null rows and tokens", table.set_column(1, "input_ids", holed), "pyarrow"
    yield "int64 tokens", table.set_column(1, "input_ids", ids.cast(pa.list_(pa.int64()))), "pyarrow"
    titles = pa.array(f"document {number:x} of the crawl" for number in rng.integers(2**60, size=ROWS))
    yield "a string column", table.append_column("title", titles), "pyarrow"


def report(label, path):
    def in_a_new_process(name):
        return float(subprocess.check_output([sys.executable, __file__, "--child", name, path]))

    runs = [{name: in_a_new_process(name) for name in CONTESTANTS} for _ in range(RUNS)]
    ours, *theirs = (statistics.median(run[name] for run in runs) for name in CONTESTANTS)
    print(f"{label:40} epoch {ours:7.4f} s   reading {min(theirs):7.4f} s   {min(theirs) / ours:4.1f}x", flush=True)


match sys.argv[1:]:
    case ["--child", name, path]:
        start = time.perf_counter()
        kept = CONTESTANTS[name](path)
        print(time.perf_counter() - start)
    case []:
        with tempfile.TemporaryDirectory() as folder:
            for label, table, writer in variants():
                WRITERS[writer](table, Path(folder, "data.parquet"), row_group_size=10_000)
                report(label, Path(folder, "data.parquet"))
    case paths:
        for path in paths:
            report(Path(path).name, path)
