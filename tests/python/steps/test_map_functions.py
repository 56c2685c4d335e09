"""Functions for `map` that look at other rows, change under one key, are slow, or hold their dataset."""

import gc
import subprocess
import sys
import weakref

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
from model import column
from sheaf import Dataset, Loader

VALUES = np.arange(1000.0)
OF_ALL_ROWS = {
    "lag": lambda x: np.concatenate([[0.0], x[:-1]]),
    "centre": lambda x: x - x.mean(),
    "codes": lambda x: pd.factorize(x % 7)[0],
}


@pytest.fixture
def path(tmp_path):
    pq.write_table(pa.table({"x": VALUES}), tmp_path / "a.parquet", row_group_size=100)
    return tmp_path / "a.parquet"


@pytest.mark.parametrize("function", OF_ALL_ROWS.values(), ids=OF_ALL_ROWS)
def test_a_function_that_looks_at_other_rows_needs_whole(path, function):
    def made(rows):
        return {"y": function(rows["x"].to_numpy())}

    with pytest.raises(sheaf.SheafError, match="whole=True"):
        list(Loader(Dataset(path).map(made), 64))
    data, expected = Dataset(path).map(made, whole=True), function(VALUES)
    assert column(Loader(data, 64), "y") == expected.tolist()
    assert data.filter("x >= 650")[[5, 0]]["y"].tolist() == expected[[655, 650]].tolist()


FACTOR = 2


def by_factor(rows):
    return {"y": rows["x"].to_numpy() * FACTOR}


def test_the_cache_notices_other_code_and_other_globals_under_one_key(path, tmp_path, monkeypatch):
    def last(function):
        return column(Loader(Dataset(path, cache=tmp_path / "cache").map(function, key="y"), 500), "y")[-1]

    assert last(by_factor) == 999 * 2
    assert last(lambda rows: {"y": rows["x"].to_numpy() + FACTOR}) == 999 + 2
    monkeypatch.setitem(globals(), "FACTOR", 3)
    assert last(by_factor) == 999 * 3


@pytest.mark.parametrize(
    "source",
    [
        "def function(rows): return {'y': list(min(x, LIMIT) for x in rows['x'].to_pylist())}",
        "class Clip:\n def __call__(self, rows): return {'y': rows['x'].to_numpy().clip(0, LIMIT)}\nfunction = Clip()",
        "import functools\nlimit = functools.cache(lambda: LIMIT)\n"
        "def function(rows): return {'y': rows['x'].to_numpy().clip(0, limit())}",
    ],
    ids=["generator", "object", "decorated"],
)
def test_the_cache_notices_a_global_that_is_used_indirectly(path, tmp_path, source):
    for limit in (800.0, 900.0):
        module = {"__name__": "steps", "LIMIT": limit}
        exec(source, module)
        data = Dataset(path, cache=tmp_path / "cache").map(module["function"], key="y")
        assert column(Loader(data, 500), "y")[-1] == limit


LEAVING = """
import sys, threading, time, sheaf

is_slow = threading.Event()

def copy(rows):
    while rows["x"][0].as_py() > 40_000 and is_running:
        is_slow.set()
        time.sleep(0.001)
    return {"y": rows["x"]}

is_running = False
data = sheaf.Dataset(sys.argv[1]).map(copy)
is_running = True
batches = iter(sheaf.Loader(data, 64, memory="640KiB"))
# A pool has 20,000 rows. Once the second is in use, the endless third is read ahead.
for _ in range(400):
    next(batches)
is_slow.wait()
"""


def test_a_process_ends_cleanly_while_an_endless_function_works_ahead(tmp_path):
    pq.write_table(pa.table({"x": np.arange(200_000)}), tmp_path / "rows.parquet", row_group_size=10_000)
    ended = subprocess.run([sys.executable, "-c", LEAVING, tmp_path / "rows.parquet"], capture_output=True, timeout=60)
    assert (ended.returncode, ended.stderr) == (0, b"")


def test_an_object_that_maps_with_its_own_method_is_freed():
    class Experiment:
        def __init__(self):
            self.loader = Loader(Dataset({"x": [1, 2]}).map(self.copy), 2)

        def copy(self, rows):
            return {"y": rows["x"]}

    experiment = weakref.ref(Experiment())
    gc.collect()
    assert experiment() is None
