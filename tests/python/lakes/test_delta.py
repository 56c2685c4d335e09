"""Delta Lake tables, compared with deltalake's own reads where it has the feature."""

import json
import multiprocessing
import pickle
import shutil
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import sheaf
from deltalake import DeltaTable, write_deltalake
from lake_tables import add, batches, by_id, commit, deletion_vector, field, metadata, protocol, read, struct_of
from servers import S3, serving
from sheaf._native import run_command

pytestmark = pytest.mark.usefixtures("in_tmp_path")

START = datetime(2024, 1, 1, tzinfo=UTC)


def events(ids):
    return pa.table(
        {
            "id": ids,
            "city": [["Oslo", "a b/c%", None][row % 3] for row in ids],
            "day": [date(2024, 1, 1 + row % 2) for row in ids],
            "at": [START + timedelta(microseconds=1001 * row + 7) for row in ids],
            "price": pa.array([Decimal(row) / 4 for row in ids], pa.decimal128(10, 2)),
            "score": [None if row % 5 == 0 else row / 7 for row in ids],
            "tags": [[row] * (row % 3) for row in ids],
            "user": [{"age": row, "name": f"user {row:02}"} for row in ids],
        }
    )


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """A partitioned table, after an append, an update, a delete, a checkpoint and a new column."""
    folder = tmp_path_factory.mktemp("delta") / "my table"
    write_deltalake(folder, events(range(20)), partition_by=["city", "day"])
    write_deltalake(folder, events(range(20, 40)), mode="append")
    DeltaTable(folder).update({"score": "-1.0"}, predicate="id < 4")
    DeltaTable(folder).delete("id % 7 = 0")
    DeltaTable(folder).create_checkpoint()
    wider = events(range(40, 46)).append_column("extra", pa.array(range(6), pa.int16()))
    write_deltalake(folder, wider, mode="append", schema_mode="merge")
    return folder


@pytest.mark.parametrize("version", [0, 2, 3, None])
def test_each_version_has_deltalakes_rows_and_types(history, version):
    table = DeltaTable(history, version=version)
    expected = pa.table(table.scan())
    ours = read(history, version=version)
    assert by_id(ours) == by_id(expected) == by_id(read(table))
    assert ours.schema.equals(pa.schema(table.schema()))


@pytest.mark.parametrize(
    "where",
    [
        "city = 'a b/c%'",
        "city IS NULL AND day > '2024-01-01'",
        "NOT city = 'Oslo'",
        "id >= 39",
        "score IS NULL",
        "score < 0",
        "extra IS NULL",
        "extra = 3",
        "\"at\" >= '2024-01-01 00:00:00.045052Z'",
        "price = 11.25",
        "user.name > 'user 44'",
    ],
)
def test_skipping_files_loses_no_row(history, where):
    expected = by_id(sheaf.Dataset(DeltaTable(history).scan(), where=where))
    assert expected
    assert by_id(read(history, where=where)) == by_id(sheaf.Dataset(history).filter(where)) == expected


@pytest.mark.parametrize("value", ["", True, -1.5, Decimal("1.50"), START + timedelta(microseconds=1)], ids=repr)
def test_a_partition_value_is_read_as_it_was_written(value):
    rows = pa.table({"id": [0, 1], "part": [value, None]})
    write_deltalake("table", rows, partition_by=["part"])
    assert by_id(read("table")) == rows.to_pylist()


def test_skipped_files_are_not_opened(history):
    shutil.copytree(history, "table")
    for file in Path("table").glob("city=Oslo/*/*"):
        file.unlink()
    assert read("table", where="city IS NULL") == read(history, where="city IS NULL")
    assert len(read("table", where="id > 45")) == len(read("table", where="user.age < 0", file_column="file")) == 0
    with pytest.raises(FileNotFoundError, match=r"city=Oslo.*version=4.*missing"):
        sheaf.Dataset("table")


def test_partition_columns_and_file_names_can_be_read_alone(history):
    rows = read(history, columns=["city"], file_column="file").to_pylist()
    assert len(rows) == len(read(history))
    assert all((row["city"] == "Oslo") == row["file"].startswith("city=Oslo/") for row in rows)


def test_a_dataset_stays_on_its_version_while_the_table_is_written_to():
    write_deltalake("table", pa.table({"id": range(30)}))
    write_deltalake("table", pa.table({"id": range(30, 50)}), mode="append")
    data = sheaf.Dataset("table", where="id != 3")
    pickled = pickle.dumps(data)
    loader = sheaf.Loader(data, 8, shuffle=True)
    whole = batches(sheaf.Loader(data, 8, shuffle=True))
    next(iter(loader))
    state = json.loads(json.dumps(loader.state_dict()))

    DeltaTable("table").create_checkpoint()
    write_deltalake("table", pa.table({"id": [99]}), mode="overwrite")
    assert pa.table(data) == pa.table(pickle.loads(pickled))
    with pytest.raises(ValueError, match="open it with version=1, not version=2"):
        sheaf.Loader(sheaf.Dataset("table", where="id != 3"), 8, shuffle=True).load_state_dict(state)
    resumed = sheaf.Loader(sheaf.Dataset("table", version=1, where="id != 3"), 8, shuffle=True)
    resumed.load_state_dict(state)
    assert batches(resumed) == whole[1:]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_reads_the_same_version():
    commit(protocol(), metadata(field("id", "long")), add("a.parquet", {"id": [1, 2]}))
    data = sheaf.Dataset("table")
    commit(add("b.parquet", {"id": [3]}))
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(target=lambda: results.put((data[:]["id"].tolist(), len(sheaf.Dataset("table")))))
    child.start()
    assert results.get(timeout=120) == ([1, 2], 3)
    child.join()


def with_deleted_rows():
    """Returns the live ids. One row group is deleted whole, and `odd` is null in the deleted rows alone."""
    deleted = sorted({0, 1, 5999, *range(1000, 2100), *np.random.default_rng(0).integers(0, 6000, 900).tolist()})
    gone = np.isin(np.arange(6000), deleted)
    rows = {"id": range(6000), "x": [[row] * (row % 4) for row in range(6000)], "odd": pa.array(~gone, mask=gone)}
    items = {"type": "array", "elementType": "long", "containsNull": True}
    pages = {"row_group_size": 1000, "data_page_size": 256, "write_batch_size": 50}
    commit(
        protocol("deletionVectors"),
        metadata(field("id", "long"), field("x", items), field("odd", "boolean")),
        add("a.parquet", rows, pages, deletionVector=deletion_vector(deleted)),
    )
    return np.flatnonzero(~gone).tolist()


def test_deletion_vectors_apply_to_every_way_of_reading():
    live = with_deleted_rows()
    data = sheaf.Dataset("table")
    assert pa.table(data)["id"].to_pylist() == live == sorted(pa.table(DeltaTable("table").scan())["id"].to_pylist())
    assert data[[3000, 5, 900]]["id"].tolist() == [live[3000], live[5], live[900]]
    assert (len(data.filter("odd IS NULL")), len(data.filter("id < 3"))) == (0, sum(row < 3 for row in live))
    ranks = [sheaf.Loader(data, 100, shuffle=True, memory="64KiB", rank=rank, world_size=2) for rank in range(2)]
    assert sorted(row for rank in ranks for batch in rank for row in batch["id"].tolist()) == live
    for source in ["table/*.parquet", "table/a.parquet"]:
        with pytest.raises(ValueError, match=r"deletion vectors remove.*pass just '.*/table'"):
            sheaf.Dataset(source)


def test_an_error_names_the_row_in_the_file():
    rows = add("a.parquet", {"id": [0, 1, 2, 300]}, deletionVector=deletion_vector([0, 1]))
    commit(protocol("deletionVectors"), metadata(field("id", "long")), rows)
    with pytest.raises(sheaf.SheafError, match=r"a\.parquet, column 'id', row 3"):
        sheaf.Dataset("table", spec={"id": sheaf.Spec((), "int8")})[:]


def test_a_table_in_a_store_gives_the_same_batches(monkeypatch):
    with_deleted_rows()
    files = {path.as_posix(): path.read_bytes() for path in Path("table").rglob("*.*")}
    streamed = {"batch_size": 100, "shuffle": True, "memory": "64KiB"}
    with serving(monkeypatch) as start:
        options = {"endpoint": start(S3, files), "key": "dummy", "secret": "dummy", "region": "us-east-1"}
        remote = sheaf.Loader(sheaf.Dataset("s3://bucket/table", storage_options=options, cache="cache"), **streamed)
        local = sheaf.Loader("table", **streamed)
        assert remote.state_dict() == local.state_dict()
        assert batches(remote) == batches(local)


@pytest.mark.parametrize("mode", ["name", "id"])
def test_renamed_and_dropped_columns_follow_the_column_mapping(mode):
    def mapped(name, kind, number):
        return field(name, kind, **{"delta.columnMapping.id": number, "delta.columnMapping.physicalName": f"c{number}"})

    def stored(kind, number):
        # Under ids, a file's own names do not count.
        return pa.field(
            f"c{number}" if mode == "name" else f"c{9 - number}", kind, True, {"PARQUET:field_id": f"{number}"}
        )

    def declare(first, second, note):
        point = struct_of(mapped(first, "long", 3), mapped(second, "long", 4))
        points = {"type": "array", "elementType": point, "containsNull": True}
        columns = [mapped("id", "long", 1), mapped("points", points, 2), note, mapped("part", "integer", 6)]
        settings = {"delta.columnMapping.mode": mode, "delta.columnMapping.maxColumnId": "7"}
        return metadata(*columns, partitions=["part"], **settings)

    points = pa.list_(pa.struct([stored(pa.int64(), 3), stored(pa.int64(), 4)]))
    schema = pa.schema([stored(pa.int64(), 1), stored(points, 2), stored(pa.string(), 5)])
    rows = pa.table([[1, 2], pa.array([[(10, 20), None], None], points), ["old", "old"]], schema=schema)
    first = declare("x", "y", mapped("note", "string", 5))
    commit(protocol("columnMapping"), first, add("ab/a.parquet", rows, partitionValues={"c6": "7"}))
    commit(declare("y", "x", mapped("note", "string", 7)))

    assert read("table", version=0).to_pylist()[0] == {
        "id": 1,
        "points": [{"x": 10, "y": 20}, None],
        "note": "old",
        "part": 7,
    }
    expected = {"id": [1, 2], "points": [[{"y": 10, "x": 20}, None], None], "note": [None, None], "part": [7, 7]}
    assert read("table").to_pydict() == read("table", where="part = 7 AND note IS NULL").to_pydict() == expected
    assert read("table", columns=["points.x"]).to_pydict() == {"points": [[{"x": 20}, None], None]}


def test_stored_types_become_the_declared_ones():
    narrow = {"id": pa.array([1], pa.int8()), "X": pa.array([0.1], pa.float32()), "at": [datetime(1500, 1, 1)]}
    bounds = {"numRecords": 1, "minValues": {"x": 0.1}, "maxValues": {"x": 0.1}}
    commit(
        protocol("typeWidening"),
        metadata(field("id", "long"), field("x", "double"), field("at", "timestamp")),
        add("a.parquet", narrow, {"use_deprecated_int96_timestamps": True}, stats=json.dumps(bounds)),
    )
    expected = pa.table({"id": [1], "x": [float(np.float32(0.1))], "at": [datetime(1500, 1, 1, tzinfo=UTC)]})
    assert read("table") == read("table", where="x > 0.1") == expected


def test_an_unsupported_feature_is_named():
    commit(protocol("teleportation"), metadata(field("id", "long")), add("a.parquet", {"id": [1]}))
    with pytest.raises(ValueError, match="teleportation"):
        sheaf.Dataset("table")


def test_a_column_that_cannot_be_read_can_be_left_out():
    columns = metadata(field("id", "long"), field("v", "variant"), field("n", "long"))
    commit(protocol("variantType"), columns, add("a.parquet", {"id": [1], "n": ["1"]}))
    assert read("table", columns=["id"]).to_pydict() == {"id": [1]}
    with pytest.raises(sheaf.SheafError, match=r"'v'.*variant"):
        sheaf.Dataset("table", columns=["v"])[:]
    with pytest.raises(sheaf.SheafError, match=r"a\.parquet, column 'n'.*declares int64"):
        sheaf.Dataset("table", columns=["n"])


@pytest.mark.parametrize(
    ("details", "message"),
    [
        ({"size": 5}, "5 bytes"),
        ({"deletionVector": deletion_vector([4])}, "deletes row 4"),
        ({"path": "http://127.0.0.1:1/a.parquet"}, "outside its own store"),
    ],
)
def test_a_log_that_does_not_fit_its_files_is_an_error(details, message):
    commit(
        protocol("deletionVectors"),
        metadata(field("id", "long")),
        {"add": add("a.parquet", {"id": [1]})["add"] | details},
    )
    with pytest.raises(sheaf.SheafError, match=message):
        sheaf.Dataset("table")


def test_files_of_a_table_are_read_directly_only_while_they_are_live():
    commit(protocol(), metadata(field("id", "long")), add("day=1/old.parquet", {"id": [1, 2]}))
    old, new = "table/day=1/old.parquet", "table/day=1/new.parquet"
    assert read("table/*/*.parquet")["id"].to_pylist() == read([old])["id"].to_pylist() == [1, 2]
    commit({"remove": {"path": "day=1/old.parquet", "dataChange": True}}, add("day=1/new.parquet", {"id": [2]}))
    for source in ["table/*/*.parquet", "table/day=*", [old, new], [old], "table/day=1", ".", "*", ["table", "table"]]:
        with pytest.raises(ValueError, match=r"Delta table.*pass just '.*/table'"):
            sheaf.Dataset(source)
    assert (read([new])["id"].to_pylist(), read(old)["id"].to_pylist()) == ([2], [1, 2])


def test_options_that_do_not_apply_are_errors(history):
    with pytest.raises(ValueError, match=r"no version 9.*latest is version=4"):
        sheaf.Dataset(history, version=9)
    with pytest.raises(ValueError, match="split does not apply"):
        sheaf.Dataset(history, split="train")
    for source in [{"x": [1]}, next(history.rglob("part*.parquet")), sheaf.Dataset(history)]:
        with pytest.raises(ValueError, match="version is for a Delta or Iceberg table"):
            sheaf.Dataset(source, version=0)


def test_write_does_not_change_a_table():
    commit(protocol(), metadata(field("id", "long")), add("a.parquet", {"id": [1]}))
    Path("link").symlink_to("table")
    for path in ["table/a.parquet", "table/b.parquet", "table/new/b.parquet", "link/b.parquet"]:
        with pytest.raises(ValueError, match=r"cannot change the Delta or Iceberg table '.*/table'"):
            sheaf.Dataset({"id": [2]}).write(path)
    assert sorted(path.name for path in Path("table").iterdir()) == ["_delta_log", "a.parquet"]
    write_deltalake("table", sheaf.Dataset({"id": [2]}), mode="append")
    assert read("table")["id"].to_pylist() == [1, 2]


def test_the_command_takes_a_version(history):
    assert (
        run_command(["sheaf", "write", str(history), "--version", "0", "--columns", "id", "--out", "out.parquet"]) == 0
    )
    assert sorted(read("out.parquet")["id"].to_pylist()) == list(range(20))
