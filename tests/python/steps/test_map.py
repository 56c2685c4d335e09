"""`Dataset.map`: its results, its errors, and the GIL."""

import pickle
import signal
import subprocess
import sys

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import sheaf
from sheaf import Dataset, Loader


@pytest.fixture
def path(tmp_path):
    table = pa.table({"x": np.arange(1000), "word": [f"w{row}" for row in range(1000)]})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=300)
    return tmp_path / "a.parquet"


@pytest.mark.parametrize(
    "function",
    [
        lambda rows: {"x": rows["x"].to_numpy() * 2, "loud": pc.utf8_upper(rows["word"])},
        lambda rows: pa.table(
            {"x": pc.multiply(rows["x"], 2), "loud": pc.utf8_upper(rows["word"]).dictionary_encode()}
        ),
        lambda rows: pl.from_arrow(rows).select(pl.col("x") * 2, loud=pl.col("word").str.to_uppercase()),
    ],
    ids=["dict", "pyarrow", "polars"],
)
def test_columns_are_replaced_and_added(path, function):
    data = Dataset(path).map(function)
    expected = {
        "x": list(range(0, 2000, 2)),
        "word": [f"w{n}" for n in range(1000)],
        "loud": [f"W{n}" for n in range(1000)],
    }
    assert pa.table(data).to_pydict() == expected
    assert pl.DataFrame(data).to_dict(as_series=False) == expected


def test_a_buffer_that_the_function_uses_again_changes_no_row(path):
    scratch = np.zeros(1000)

    def halve(rows):
        return {"half": np.divide(rows["x"].to_numpy(), 2, out=scratch[: len(rows)])}

    batches = Loader(Dataset(path).map(halve, "x"), 1000, threads=1)
    assert np.array_equal(next(iter(batches))["half"], np.arange(1000) / 2)


@pytest.mark.parametrize("bad", [5, 777])
def test_an_exception_names_the_row_and_keeps_its_class(path, bad):
    data = Dataset(path).filter("x <> 3").map(lambda rows: {"y": [1 / (x - bad) for x in rows["x"].to_pylist()]}, "x")
    with pytest.raises(ZeroDivisionError, match="division by zero") as caught:
        list(Loader(data, 64, shuffle=True))
    error = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(error, sheaf.SheafError) and (error.file, error.row) == (str(path), bad)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda rows: rows.slice(1), "as many rows"),
        (lambda rows: rows["x"].to_numpy(), "table or a dict"),
        (lambda rows: {"y": [x if x < 500 else x / 2 for x in rows["x"].to_pylist()]}, "row 300.*one type"),
        (lambda rows: next(iter(())), "StopIteration"),
    ],
)
def test_a_result_that_does_not_fit_is_rejected(path, function, message):
    with pytest.raises(sheaf.SheafError, match=message):
        list(Loader(Dataset(path).map(function), 64))


def test_the_type_of_a_column_that_starts_with_nulls_is_found(path):
    data = Dataset(path).map(lambda rows: {"y": pa.array([x if x > 900 else None for x in rows["x"].to_pylist()])})
    assert data.stats("y")["y"]["count"] == 99


def test_only_a_function_with_a_key_is_cached(path, tmp_path):
    def rows_seen(key, sign=1):
        seen = []

        def signed(rows):
            seen.append(len(rows))
            return {"y": sign * rows["x"].to_numpy()}

        data = Dataset(path, cache=tmp_path / "cache").map(signed, "x", key)
        # Building the step tries the function on a few rows.
        assert 0 < sum(seen) < 200
        seen.clear()
        assert sum(len(batch["y"]) for batch in Loader(data.filter("y > 0"), 100)) == (999 if sign > 0 else 0)
        return sum(seen)

    assert rows_seen(None) >= 1000 and rows_seen(None, sign=-1) >= 1000
    assert rows_seen("v1") >= 1000 and rows_seen("v1") == 0 and rows_seen("v2") >= 1000


def test_the_function_may_use_sheaf(path):
    table = Dataset({"square": np.arange(1000) ** 2})
    data = Dataset(path).map(lambda rows: table[rows["x"].to_numpy()], "x")
    assert data.stats("square")["square"]["max"] == 999**2


CHILD = """
import sys, time
import numpy as np, sheaf

def slow(rows):
    if rows["x"][0].as_py() > 2000:
        print("inside", flush=True)
        time.sleep(float(sys.argv[1]))
    return {"y": rows["x"]}

loader = sheaf.Loader(sheaf.Dataset({"x": np.arange(100_000)}).map(slow), 100, memory="64KiB", threads=2)
try:
    batches = iter(loader)
    list(batches) if sys.argv[2] == "all" else next(batches)
except KeyboardInterrupt:
    print("interrupted")
"""


def test_python_exits_while_the_function_runs():
    assert subprocess.run([sys.executable, "-c", CHILD, "0.2", "one"], timeout=120).returncode == 0


def test_ctrl_c_ends_a_wait_for_a_function_that_never_returns():
    def with_default_interrupt():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    command = [sys.executable, "-c", CHILD, "1000", "all"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, preexec_fn=with_default_interrupt) as child:
        while "inside" not in child.stdout.readline():
            assert child.poll() is None
        child.send_signal(signal.SIGINT)
        assert "interrupted" in child.communicate(timeout=120)[0] and child.returncode == 0
