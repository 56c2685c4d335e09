"""Delta Lake tables. The rows that end in `as_folder` compare with sheaf itself, on the same files without the log."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import sheaf
from baselines import shuffled
from deltalake import DeltaTable, write_deltalake
from harness import Race, row, written


def write_table(path, rng, commits, rows):
    """Writes `table`, and `folder` with a copy of its data files."""
    for commit in range(commits):
        columns = {"id": np.arange(rows) + commit * rows, "day": rng.integers(0, 8, rows)}
        columns |= {f"x{number}": rng.standard_normal(rows, np.float32) for number in range(8)}
        write_deltalake(f"{path}/table", pa.table(columns), mode="append", partition_by=["day"])
    shutil.copytree(Path(path, "table"), Path(path, "folder"), ignore=shutil.ignore_patterns("_delta_log"))


@written("delta_of_large_files")
def large_files(path, rng):
    write_table(path, rng, 4, 1_000_000)


@written("delta_of_small_files")
def small_files(path, rng):
    write_table(path, rng, 50, 80_000)


def epoch(source, **options):
    return lambda: sheaf.Loader(sheaf.Dataset(source, **options), 1024, shuffle=True)


def by_deltalake(table):
    return [lambda: shuffled(pa.table(DeltaTable(table).scan()), 1024), lambda: shuffled(pl.read_delta(table), 1024)]


@row
def delta_table(inputs):
    table = f"{large_files(inputs)}/table"
    return Race(epoch(table), by_deltalake(table))


@row
def delta_table_where(inputs):
    table = f"{small_files(inputs)}/table"
    condition = (pl.col("day") == 3) & (pl.col("id") >= 2_000_000)
    theirs = [
        lambda: shuffled(DeltaTable(table).to_pyarrow_table(filters=[("day", "=", 3), ("id", ">=", 2_000_000)]), 1024),
        lambda: shuffled(pl.scan_delta(table).filter(condition).collect(), 1024),
    ]
    return Race(epoch(table, where="day = 3 AND id >= 2000000"), theirs)


@row
def delta_table_as_folder(inputs):
    return Race(epoch(f"{large_files(inputs)}/table"), epoch(f"{large_files(inputs)}/folder"))


@row
def delta_table_of_small_files_as_folder(inputs):
    return Race(epoch(f"{small_files(inputs)}/table"), epoch(f"{small_files(inputs)}/folder"))
