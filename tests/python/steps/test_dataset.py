"""Opening a dataset, choosing its columns, declaring their specs, and passing it between processes."""

import multiprocessing
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
from model import assert_ends_cleanly
from sheaf import BoundedSpec, Dataset, Spec

ROWS = [
    {"id": 0, "user": {"age": 30, "name": "a"}, "items": [{"sku": 1, "price": 1.5}], "a.b": 5},
    {"id": 1, "user": None, "items": None, "a.b": 6},
    {"id": 2, "user": {"age": None, "name": "c"}, "items": [None, {"sku": 3, "price": 2.5}], "a.b": 7},
    {"id": 3, "user": {"age": 50, "name": None}, "items": [], "a.b": 8},
]


def rows_of(data):
    return pa.table(data).to_pylist()


@pytest.fixture(params=["file", "memory", "sliced"])
def source(request, tmp_path):
    table = pa.Table.from_pylist(ROWS)
    if request.param == "file":
        pq.write_table(table, tmp_path / "rows.parquet", row_group_size=3)
        return tmp_path / "rows.parquet"
    return table if request.param == "memory" else pa.Table.from_pylist(ROWS[::-1][:3] + ROWS).slice(3)


def test_gives_its_rows_schema_and_spec(source):
    data = Dataset(source)
    assert (len(data), rows_of(data)) == (4, ROWS)
    assert data.schema.names == list(ROWS[0])
    assert data.spec["items"]["price"] == Spec((None,), "float64")


def test_columns_keep_their_nesting_in_the_order_given(source):
    data = Dataset(source, columns=["items.price", "a.b", ("user", "age")])
    assert data.schema.names == ["items", "a.b", "user"]
    assert rows_of(data)[2] == {"items": [None, {"price": 2.5}], "a.b": 7, "user": {"age": None}}


def test_a_tuple_that_is_no_path_is_several_columns(source):
    assert Dataset(source, columns=("user", "id")).schema.names == ["user", "id"]
    with pytest.raises(KeyError, match=r"did you mean 'user\.age'"):
        Dataset(source, columns=("user", "agee"))


def test_renaming_lifts_fields_out_of_structs_and_lists(source):
    data = Dataset(source, columns={"age": "user.age", "who": "user", "p.q": "items.price"}, where="id != 3")
    assert pa.table(data).to_pydict() == {
        "age": [30, None, None],
        "who": [row["user"] for row in ROWS[:3]],
        "p.q": [[1.5], None, [None, 2.5]],
    }


def test_a_null_struct_hides_what_its_child_holds():
    user = pa.StructArray.from_arrays([pa.array([1, 999])], ["age"], mask=pa.array([False, True]))
    data = Dataset(pa.table({"user": user}), columns={"age": "user.age"})
    assert rows_of(data) == [{"age": 1}, {"age": None}]
    assert (
        len(Dataset(pa.table({"user": user}), where="user.age > 0", spec={"user": BoundedSpec((), "int8", 0, 5)})) == 1
    )


def test_chunks_are_never_joined():
    """Together they have more items than a list's offsets can count."""
    chunk = pa.ListArray.from_arrays([0, 1, 2**26], pa.nulls(2**26))
    data = Dataset(pa.table({"x": pa.chunked_array([chunk] * 40)}), columns={"y": "x"})
    batches = list(pa.RecordBatchReader.from_stream(data))
    assert sum(map(len, batches)) == len(data) == 80
    assert [len(batch["y"].values) for batch in batches] == [2**26] * 40


def test_a_spec_casts_and_shapes(source):
    spec = {"user": {"age": Spec((), "float32")}, "items.sku": BoundedSpec((None,), "int16", 0, 3)}
    data = Dataset(source, spec=spec)
    assert rows_of(data) == ROWS
    assert (data.spec["user"]["age"], data.spec["items"]["sku"]) == (spec["user"]["age"], spec["items.sku"])
    assert Dataset({"x": [[1, 2], [3, 4]]}, spec={"x": Spec((2,))}).schema.field("x").type == pa.list_(pa.float32(), 2)


def test_a_row_that_breaks_its_spec_is_named_in_its_own_file(tmp_path):
    for name, lengths in [("a", [2] * 5), ("b", [1, 2, 2, 2, 3])]:
        table = pa.table({"keep": [0, 1, 0, 1, 1], "v": [[{"x": [0.5] * n}] * 2 for n in lengths]})
        pq.write_table(table, tmp_path / f"{name}.parquet", row_group_size=2)
    data = Dataset(tmp_path, where="keep = 1", columns={"w": "v"}, spec={"w.x": Spec((None, 2))})
    with pytest.raises(ValueError, match=r"b\.parquet, column 'w\.x', row 4: expected a list of 2") as raised:
        data.stats()
    assert isinstance(raised.value, sheaf.SheafError)
    with pytest.raises(pa.ArrowException, match=r"b\.parquet, column 'w\.x', row 4"):
        pa.table(data)


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"columns": ["idd"]}, KeyError, "did you mean 'id'"),
        ({"columns": []}, ValueError, "columns is empty"),
        ({"columns": [3]}, TypeError, "a path must be a string"),
        ({"columns": {"n": "id"}, "group_by": "id"}, KeyError, "group_by names 'id'"),
        ({"where": 3}, TypeError, "where must be a string"),
        ({"spec": {"id": "int8"}}, TypeError, "expected a Spec"),
        ({"spec": {"items.sku": Spec(())}}, ValueError, "starts with as many None"),
        ({"spec": ["id"]}, TypeError, "spec must be a dict"),
        ({"static": "id"}, ValueError, "needs group_by"),
        ({"group_by": "items"}, TypeError, "one value per row"),
        ({"group_by": 1}, TypeError, "group_by must be a path"),
        ({"format": "xls"}, ValueError, "format is 'xls'"),
        ({"cache": 1}, TypeError, "cache must be a folder"),
    ],
)
def test_bad_options_are_rejected_on_opening(options, kind, message):
    with pytest.raises(kind, match=message) as raised:
        Dataset(pa.Table.from_pylist(ROWS), **options)
    assert isinstance(raised.value, sheaf.SheafError)


@pytest.mark.parametrize("source", [3, None, [1], np.zeros(3), pa.chunked_array([[1]])])
def test_what_is_no_source_is_rejected(source):
    with pytest.raises(sheaf.errors.SheafTypeError):
        Dataset(source)


def test_other_libraries_and_datasets_are_sources():
    import duckdb
    import polars as pl

    table = pa.table({"x": [1, 2, 3], "s": ["a", None, "c"]})
    for source in [
        pl.from_arrow(table),
        table.to_pandas(),
        duckdb.from_arrow(table),
        table.to_reader(),
        Dataset(table),
    ]:
        assert rows_of(Dataset(source, where="x > 1")) == table.slice(1).to_pylist()


def kinds_of_dataset(path):
    table = pq.read_table(path)
    whole = Dataset(path, where="id > 0", vocabulary={"user.name": "auto"})
    yield whole
    yield Dataset(table.to_reader(), columns=["user"], where="id > 0")
    yield Dataset({"k": np.array([1, 2, 1]), "x": np.eye(3)}, group_by="k")
    yield whole.split(0.4, seed=3)[1]
    yield sheaf.mix(whole.split(0.4), [1, 3], rows=9)


def test_pickles_even_into_another_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pq.write_table(pa.Table.from_pylist(ROWS), "rows.parquet")
    saved = [(pickle.dumps(data), rows_of(data)) for data in kinds_of_dataset("rows.parquet")]
    monkeypatch.chdir(tmp_path.parent)
    for pickled, rows in saved:
        assert rows_of(pickle.loads(pickle.dumps(pickle.loads(pickled)))) == rows


@pytest.mark.filterwarnings("ignore:.*fork")
def test_works_after_a_fork(tmp_path):
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "rows.parquet")
    used, fresh = (Dataset(tmp_path, where="id > 0", group_by="id") for _ in range(2))
    assert len(used) == 3
    context = multiprocessing.get_context("fork")
    answers = context.SimpleQueue()
    child = context.Process(target=lambda: answers.put([data.stats()["id"]["mean"] for data in (used, fresh)]))
    child.start()
    assert_ends_cleanly(child)
    assert answers.get() == [2, 2]


def test_the_repr_has_no_secret(source):
    assert "hunter2" not in repr(Dataset(source, storage_options={"aws_secret_access_key": "hunter2"}))


def test_the_cache_keeps_each_pass_until_the_files_change(tmp_path):
    path, cache = tmp_path / "rows.parquet", tmp_path / "cache"
    options = {"where": "x != 2", "group_by": "k", "vocabulary": {"k": "auto"}}

    def entries():
        return {entry: entry.stat().st_ino for entry in cache.iterdir()}

    pq.write_table(pa.table({"k": ["b", "a", "b", "b"], "x": [0, 1, 2, 3]}), path)
    expected = [{"k": 1, "x": [0, 3]}, {"k": 0, "x": [1]}]
    assert rows_of(Dataset(path, cache=cache, **options)) == expected
    kept = entries()
    assert len(kept) == 3
    assert rows_of(Dataset(path, cache=cache, **options)) == expected
    assert entries() == kept
    assert rows_of(Dataset(path, cache=cache, **options | {"where": "x != 1"})) == [{"k": 0, "x": [0, 2, 3]}]
    pq.write_table(pa.table({"k": ["c", "c", "b", "d"], "x": [0, 1, 3, 2]}), path)
    assert rows_of(Dataset(path, cache=cache, **options)) == [{"k": 1, "x": [0, 1]}, {"k": 0, "x": [3]}]
