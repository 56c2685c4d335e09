"""Files, arrays and caches that change under a dataset change no batch, and leave the process alive."""

import collections
import contextlib
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf

# More than a loader makes ahead.
ROWS = 4_000_000


def column(batches, name="x"):
    return np.concatenate([batch[name] for batch in batches])


@contextlib.contextmanager
def or_an_error_naming(name):
    try:
        yield
    except sheaf.SheafError as error:
        assert str(name) in str(error)


def arrow_bytes(values):
    table, sink = pa.table({"x": values}), pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def overwrite(path, contents):
    assert len(contents) == path.stat().st_size
    with path.open("r+b") as file:
        file.write(contents)


def test_an_arrow_file_rewritten_between_epochs_gives_the_old_values_or_an_error(tmp_path):
    """The second epoch has the values that the file had on opening, or raises an error that names it."""
    path, old = tmp_path / "rows.arrow", np.arange(ROWS)
    path.write_bytes(arrow_bytes(old))
    loader = sheaf.Loader(path, 50_000, shuffle=True)
    assert np.array_equal(np.sort(column(loader)), old)
    overwrite(path, arrow_bytes(old + ROWS))
    with or_an_error_naming(path.name):
        assert np.array_equal(np.sort(column(loader)), old)


@pytest.mark.parametrize("memory", ["2GiB", "16MiB"])
def test_an_arrow_file_rewritten_during_an_epoch_gives_the_old_values_or_an_error(tmp_path, memory):
    """No batch holds a value that was written after the epoch began; an error names the file."""
    path, old = tmp_path / "rows.arrow", np.arange(ROWS)
    path.write_bytes(arrow_bytes(old))
    batches = iter(sheaf.Loader(path, 1000, memory=memory, threads=2))
    next(batches)
    overwrite(path, arrow_bytes(old + ROWS))
    with or_an_error_naming(path.name):
        for number, batch in enumerate(batches, 1):
            assert np.array_equal(batch["x"], old[1000 * number :][:1000])


def write(path, values):
    if path.suffix == ".arrow":
        return path.write_bytes(arrow_bytes(values))
    pq.write_table(pa.table({"x": values}), path, compression="none", use_dictionary=False)


@pytest.mark.parametrize("name", ["rows.arrow", "rows.parquet"])
def test_a_rewrite_that_keeps_the_size_and_the_date_is_noticed(tmp_path, name):
    path = tmp_path / name
    write(path, np.arange(1000))
    before, data = path.stat(), sheaf.Dataset(path)
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        write(path, np.arange(1000)[::-1])
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    with pytest.raises(OSError, match=f"{name}.*has changed"):
        data[:]


def test_new_permissions_and_links_are_no_change(tmp_path):
    path = tmp_path / "rows.arrow"
    write(path, np.arange(1000))
    data = sheaf.Dataset(path)
    path.chmod(0o400)
    assert np.array_equal(data[:]["x"], np.arange(1000))
    (tmp_path / "backup").hardlink_to(path)
    assert np.array_equal(data[:]["x"], np.arange(1000))


TRUNCATED = """
import os, sys
import numpy as np, pyarrow as pa, sheaf

path, rows = sys.argv[1], 1_000_000
sources = {
    "file": lambda: path,
    "mapped table": lambda: pa.ipc.open_file(pa.memory_map(path)).read_all(),
    "mapped array": lambda: {"x": np.memmap(path, np.int64, "r", shape=rows)},
}
for name, source in sources.items():
    for memory in ["1GiB", "2MiB"]:
        with pa.ipc.new_file(path, pa.schema({"x": pa.int64()})) as file:
            file.write_table(pa.table({"x": np.arange(rows)}))
        expected = sheaf.Dataset(source())[:]["x"]
        batches = iter(sheaf.Loader(source(), 1000, memory=memory))
        found = [next(batches)["x"]]
        os.truncate(path, 100)
        try:
            found.extend(batch["x"] for batch in batches)
        except sheaf.SheafError as error:
            print(name, memory, error.file == path)
        assert np.array_equal(np.concatenate(found), expected[: 1000 * len(found)])
"""


def test_a_file_that_shrinks_leaves_the_process_alive(tmp_path):
    child = subprocess.run([sys.executable, "-c", TRUNCATED, tmp_path / "rows.arrow"], capture_output=True, text=True)
    assert (child.returncode, child.stdout) == (0, "file 1GiB True\nfile 2MiB True\n"), child.stderr


def from_tensor(values):
    return {"x": pytest.importorskip("torch").from_numpy(values)}


@pytest.mark.parametrize(
    "source",
    [
        lambda values: {"x": values},
        lambda values: {"x": pa.array(values)},
        from_tensor,
        lambda values: pa.table({"x": values}),
        lambda values: pa.record_batch({"x": values}),
        lambda values: pa.table({"x": values}).to_reader(30),
        lambda values: pd.DataFrame({"x": values}, copy=False),
        lambda values: pl.DataFrame({"x": values}),
    ],
    ids=["numpy", "arrow array", "torch", "table", "batch", "stream", "pandas", "polars"],
)
def test_a_dataset_keeps_the_values_that_its_source_had(source):
    values = np.arange(100)
    data = sheaf.Dataset(source(values))
    values[:] = -1
    assert data[:]["x"].tolist() == list(range(100))


def test_offsets_and_dictionaries_that_change_steer_no_read():
    offsets, keys, words = np.array([0, 2, 3], np.int32), np.array([1, 0], np.int32), np.array([7, 8])
    columns = {"x": pa.ListArray.from_arrays(offsets, [1, 2, 3]), "y": pa.DictionaryArray.from_arrays(keys, words)}
    data = sheaf.Dataset(pa.table(columns))
    offsets[:] = keys[:] = words[:] = 2**30
    assert pa.table(data).to_pydict() == {"x": [[1, 2], [3]], "y": [8, 7]}


@pytest.mark.parametrize(("batches", "rows"), [(3, 10), (50, 100_000)])
def test_a_stream_may_fill_one_buffer_again_and_again(batches, rows):
    def refilled(buffer):
        for number in range(batches):
            buffer[:] = number
            yield pa.record_batch({"x": buffer})

    reader = pa.RecordBatchReader.from_batches(pa.schema({"x": pa.int64()}), refilled(np.zeros(rows, np.int64)))
    assert np.array_equal(pa.table(sheaf.Dataset(reader))["x"], np.arange(batches).repeat(rows))


def test_an_epoch_keeps_the_values_that_its_arrays_had():
    values = np.arange(ROWS)
    batches = iter(sheaf.Loader({"x": values}, 50_000, threads=2))
    next(batches)
    values[:] = -1
    assert np.array_equal(column(batches), np.arange(50_000, ROWS))


def test_a_tensor_that_is_resized_while_it_is_collated_is_an_error():
    torch = pytest.importorskip("torch")
    first = torch.arange(4)

    class Meddling(collections.UserDict):
        def __getitem__(self, key):
            first.resize_(1_000_000)
            return super().__getitem__(key)

    with pytest.raises(ValueError, match="resized"):
        sheaf.collate([{"x": first}, Meddling(x=torch.arange(4))])


@pytest.fixture
def cached_groups(tmp_path):
    """A function that gives an epoch of groups that had to be rewritten, their values, and the rewritten file."""
    path, cache, values = tmp_path / "rows.parquet", tmp_path / "cache", 10**16 + np.arange(50_000)
    pq.write_table(pa.table({"series": np.arange(len(values)) % 500, "x": values}), path)

    def epoch():
        return column(sheaf.Loader(sheaf.Dataset(path, group_by="series", cache=cache), 50, memory="256KiB"))

    expected = values.reshape(-1, 500).T
    assert np.array_equal(epoch(), expected)
    return epoch, expected, max(cache.iterdir(), key=lambda path: path.stat().st_size)


def flip(path, place):
    contents = bytearray(path.read_bytes())
    contents[place] ^= 0x40
    overwrite(path, contents)


def test_a_damaged_value_in_the_cache_is_named_and_made_anew(cached_groups):
    epoch, expected, entry = cached_groups
    flip(entry, entry.read_bytes().index(expected[251, 30].tobytes()))
    # Damage near the file's index is found on opening, and repaired at once.
    with or_an_error_naming(entry):
        assert np.array_equal(epoch(), expected)
    assert np.array_equal(epoch(), expected)


def test_no_damage_to_the_cache_changes_a_batch(cached_groups):
    epoch, expected, entry = cached_groups
    rejections = 0
    for place in [8, 200, -1, -8, -20, -400, *range(20_000, entry.stat().st_size, 90_000)]:
        flip(entry, place)
        try:
            assert np.array_equal(epoch(), expected)
        except sheaf.SheafError as error:
            assert error.file == str(entry) and "removed" in str(error)
            assert np.array_equal(epoch(), expected)
            rejections += 1
    assert rejections


def test_damaged_text_in_the_cache_is_named_and_made_anew(tmp_path):
    path, cache, values = tmp_path / "rows.csv", tmp_path / "cache", 10**16 + np.arange(36_000)
    path.write_text("x,text\n" + "".join(f"{value},{'a' * 1000}\n" for value in values))

    def read():
        return sheaf.Dataset(path, columns=["x"], cache=cache)[:]["x"]

    assert np.array_equal(read(), values)
    [entry] = cache.iterdir()
    flip(entry, entry.read_bytes().index(values[23_456].tobytes()))
    with or_an_error_naming(entry):
        assert np.array_equal(read(), values)
    assert np.array_equal(read(), values)
