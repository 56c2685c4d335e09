"""Finding files, partitions, and joining files that differ a little."""

import datetime as dt
import os
import shutil
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import sheaf


def write(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)
    return path


def read(source, **options):
    return pa.table(sheaf.Dataset(source, **options))


def test_a_folder_is_searched_in_sorted_order_without_its_sidecars(tmp_path):
    for number, name in [(2, "b/deep/part.parquet"), (0, "a.parquet"), (1, "b/000000_0"), (3, "c.PARQUET")]:
        write(tmp_path / name, x=[number])
    for name in ["_metadata", ".hidden.parquet", "_temporary/0/part.parquet", ".ipynb_checkpoints/a.parquet"]:
        write(tmp_path / name, x=[99])
    for name in ["_SUCCESS", "README.md", "LICENSE", "meta/tasks.jsonl", "info.json"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text('{"task": 99}')
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    for source in [tmp_path, f"{tmp_path}/*", f"{tmp_path}/**", tmp_path.as_uri()]:
        assert read(source)["x"].to_pylist()[:1] == [0]
    assert read(tmp_path)["x"].to_pylist() == [0, 1, 2, 3]
    assert read(f"{tmp_path}/**/*.parquet")["x"].to_pylist() == [0, 2]
    assert read([tmp_path / "c.PARQUET", tmp_path / "a.parquet"])["x"].to_pylist() == [3, 0]


def test_odd_names_are_taken_as_they_are(tmp_path, monkeypatch):
    write(tmp_path / "run [1] é" / "a [2].parquet", x=[1])
    monkeypatch.chdir(tmp_path)
    names = ["run [1] é", "run [1] é/a [2].parquet", "run [1] é/*.parquet", "*/a*", "./**/*.parquet", "."]
    datasets = [sheaf.Dataset(name) for name in names]
    monkeypatch.chdir("/")
    assert [pa.table(data)["x"].to_pylist() for data in datasets] == [[1]] * len(names)


@pytest.mark.parametrize("name", ["missing.parquet", "*.parquet", "missing/*.csv", ""])
def test_nothing_there_is_named(tmp_path, name):
    with pytest.raises(FileNotFoundError, match=tmp_path.name):
        sheaf.Dataset(str(tmp_path / name))


def test_two_formats_need_a_choice(tmp_path):
    (tmp_path / "a.csv").write_text("x\n1\n")
    (tmp_path / "b.jsonl").write_text('{"x": 2}\n')
    (tmp_path / "c.txt").write_text("x\n3\n")
    for source in [tmp_path, tmp_path / "c.txt"]:
        with pytest.raises(ValueError, match="format="):
            sheaf.Dataset(source)
    assert read(tmp_path, format="jsonl")["x"].to_pylist() == [2]
    assert read(f"{tmp_path}/*.txt", format="csv")["x"].to_pylist() == [3]


@pytest.mark.parametrize(("marker", "kind"), [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg")])
def test_a_table_with_a_log_is_rejected(tmp_path, marker, kind):
    write(tmp_path / "table" / "k=a" / "0.parquet", x=[0])
    (tmp_path / "table" / marker).parent.mkdir()
    (tmp_path / "table" / marker).write_text("{}")
    for folder in [tmp_path, tmp_path / "table" / "k=a", f"{tmp_path}/table/**/*.parquet"]:
        with pytest.raises(ValueError, match=f"{kind} table.*live files"):
            sheaf.Dataset(folder)


@pytest.mark.parametrize(
    ("names", "values"),
    [
        (["01", "12"], [1, 12]),
        (["-1", "__HIVE_DEFAULT_PARTITION__"], [-1, None]),
        (["007", "7"], ["007", "7"]),
        (["0.5", "1"], [0.5, 1.0]),
        (["12e4", "34e5"], ["12e4", "34e5"]),
        (["2024-01-31", "2024-02-01"], [dt.date(2024, 1, 31), dt.date(2024, 2, 1)]),
        (["false", "true"], [False, True]),
        (["A%2FA", "B%20%C3%A9"], ["A/A", "B é"]),
    ],
)
def test_partitions_are_typed(tmp_path, names, values):
    for name in names:
        write(tmp_path / "run=outside" / f"k={name}" / "part.parquet", x=[0])
    found = read(tmp_path / "run=outside")
    assert found.equals(pa.table({"x": [0, 0], "k": values}).cast(found.schema))
    assert found["k"].type == pa.array(values).type
    assert read(tmp_path / "run=outside", columns=["k"])["k"].to_pylist() == values


def test_where_does_not_read_other_partitions(tmp_path):
    write(tmp_path / "year=2023" / "part.parquet", x=[1])
    write(tmp_path / "year=2024" / "part.parquet", x=[2])
    data = sheaf.Dataset(tmp_path, where="year = 2024 AND x > 0")
    shutil.rmtree(tmp_path / "year=2023")
    assert pa.table(data).to_pylist() == [{"x": 2, "year": 2024}]


def struct(*fields):
    return pa.struct([(name, kind) for name, kind in fields])


NOON = dt.datetime(2024, 1, 1, 12)
WIDENED = [
    (pa.int32(), [1], pa.int64(), [2**62 + 3], pa.int64()),
    (pa.uint8(), [255], pa.int8(), [-1], pa.int16()),
    (pa.int32(), [2**31 - 1], pa.float32(), [0.5], pa.float64()),
    (pa.int64(), [2**53], pa.float64(), [0.5], pa.float64()),
    (pa.null(), [None], pa.list_(pa.int8()), [[1]], pa.list_(pa.int8())),
    (pa.list_(pa.null()), [[]], pa.list_(pa.string()), [["a"]], pa.list_(pa.string())),
    (pa.list_(pa.int32()), [[1], None], pa.large_list(pa.int64()), [[2, None]], pa.large_list(pa.int64())),
    (pa.list_(pa.int8(), 2), [[1, 2]], pa.list_(pa.int16()), [[3]], pa.list_(pa.int16())),
    (pa.string(), ["a"], pa.large_string(), ["b"], pa.large_string()),
    (pa.dictionary(pa.int8(), pa.string()), ["red", "blue"], pa.string(), ["blue"], pa.string()),
    (pa.timestamp("ms"), [NOON], pa.timestamp("us"), [NOON], pa.timestamp("us")),
    (pa.decimal128(4, 1), [Decimal("123.5")], pa.decimal128(3, 2), [Decimal("1.25")], pa.decimal128(5, 2)),
    (
        pa.map_(pa.string(), pa.int8()),
        [[("a", 1)]],
        pa.map_(pa.string(), pa.int64()),
        [[("b", 2)]],
        pa.map_(pa.string(), pa.int64()),
    ),
    (
        pa.list_(struct(("a", pa.int32()), ("b", pa.string()))),
        [[{"a": 1, "b": "x"}]],
        pa.list_(struct(("b", pa.string()), ("a", pa.int64()))),
        [[None, {"a": 2, "b": "y"}]],
        pa.list_(struct(("a", pa.int64()), ("b", pa.string()))),
    ),
]


@pytest.mark.parametrize("case", WIDENED, ids=lambda case: f"{case[0]}+{case[2]}")
@pytest.mark.parametrize("save", [pq.write_table, pa.feather.write_feather])
def test_files_that_differ_a_little_are_widened(tmp_path, case, save):
    first_type, first, second_type, second, joined = case
    save(pa.table({"x": pa.array(first, first_type), "n": [0] * len(first)}), tmp_path / "a")
    save(pa.table({"n": [1] * len(second), "x": pa.array(second, second_type)}), tmp_path / "b")
    found = read(tmp_path)
    assert found["x"].type == joined
    assert found.to_pydict() == {"x": first + second, "n": [0] * len(first) + [1] * len(second)}


def test_nullability_and_files_without_rows_do_not_matter(tmp_path):
    write(tmp_path / "a.parquet", other=pa.array([], pa.string()))
    pq.write_table(pa.table({"x": [1]}, pa.schema([pa.field("x", pa.int64(), False)])), tmp_path / "b.parquet")
    write(tmp_path / "c.parquet", x=[None, 2])
    assert read(tmp_path).to_pydict() == {"x": [1, None, 2]}
    assert read(tmp_path / "a.parquet").to_pydict() == {"other": []}


@pytest.mark.parametrize(
    ("first", "second", "column"),
    [
        ({"x": [["a"]]}, {"x": pa.array([[1]], pa.list_(pa.int32()))}, "x"),
        ({"x": [1]}, {}, "x"),
        ({}, {"x": [1]}, "x"),
        ({"x": [{"a": 1, "b": 1}]}, {"x": [{"a": 1}]}, "x.b"),
        ({"x": pa.array([1], pa.uint64())}, {"x": [-1]}, "x"),
        ({"x": [NOON]}, {"x": [NOON.replace(tzinfo=dt.UTC)]}, "x"),
    ],
)
def test_a_conflict_is_rejected_on_opening_unless_it_is_left_out(tmp_path, first, second, column):
    write(tmp_path / "first.parquet", n=[0], **first)
    write(tmp_path / "second.parquet", n=[1], **second)
    with pytest.raises(sheaf.SheafError) as rejection:
        sheaf.Dataset(tmp_path)
    assert all(word in str(rejection.value) for word in ["first.parquet", "second.parquet", f"'{column}'"])
    assert read(tmp_path, columns=["n"])["n"].to_pylist() == [0, 1]


def test_an_integer_that_a_float_would_change_is_rejected(tmp_path):
    write(tmp_path / "a.parquet", x=[2**62 + 3])
    write(tmp_path / "b.parquet", x=[0.5])
    with pytest.raises(sheaf.SheafError, match=rf"a\.parquet.*'x'.*{2**62 + 3}"):
        sheaf.Dataset(tmp_path).stats()


def test_what_cannot_be_batched_is_rejected_unless_it_is_left_out():
    union = pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1])])
    turned = pa.FixedShapeTensorArray.from_numpy_ndarray(np.zeros((1, 2, 3)).transpose(0, 2, 1))
    table = pa.table([union, turned, [1], [2], [3]], names=["union", "turned", "twice", "twice", "fine"])
    for name, reason in [("union", "union"), ("turned", "row-major"), ("twice", "two columns")]:
        with pytest.raises(sheaf.SheafError, match=f"'{name}'.*{reason}"):
            sheaf.Dataset(table, columns=[name])
    assert read(table, columns=["fine"]).to_pydict() == {"fine": [3]}


def test_a_file_that_changes_after_opening_is_an_error(tmp_path):
    path = write(tmp_path / "a.parquet", x=[1])
    data = sheaf.Dataset(path)
    write(path, x=[2])
    os.utime(path, (0, 0))
    with pytest.raises(OSError, match=r"a\.parquet.*changed"):
        data.stats()
