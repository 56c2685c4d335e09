"""Iceberg tables, compared with pyiceberg's own reads."""

import json
import pickle
import shutil
import sys
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
from lake_tables import batches, by_id, commit_iceberg_file, iceberg_table, position_deletes, puffin_deletes, read
from pyiceberg.manifest import DataFile, write_manifest_list
from pyiceberg.types import LongType, StringType
from servers import S3, serving
from sheaf.errors import DamagedFileError

pytestmark = pytest.mark.usefixtures("in_tmp_path")

IDS = pa.schema({"id": pa.int64()})


def events(ids):
    return pa.table(
        {
            "id": pa.array(ids, pa.int32()),
            "city": [["Oslo", "a b/c%", None][row % 3] for row in ids],
            "day": [date(2024, 1, 1 + row) for row in ids],
            "at": [datetime(2024, 1, 1, row, tzinfo=UTC) for row in ids],
            "price": pa.array([Decimal(row) / 4 for row in ids], pa.decimal128(10, 2)),
            "note": [f"note {row}" for row in ids],
            "user": [{"a": row, "b": -row} if row % 4 else None for row in ids],
            "points": [[{"x": row, "y": 0.5}] * (row % 3) for row in ids],
            "counts": pa.array(
                [[("k", {"n": row})] for row in ids], pa.map_(pa.string(), pa.struct({"n": pa.int64()}))
            ),
        }
    )


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """A table after a new partitioning, a delete, renames, a widened type, and a column dropped and added again."""
    table = iceberg_table(events([1, 2]).schema, tmp_path_factory.mktemp("iceberg"))
    table.append(events(range(12)))
    with table.update_spec() as spec:
        spec.add_identity("city")
    table.append(events(range(12, 24)))
    table.delete("id == 2 or id == 13")
    with table.update_schema() as schema:
        schema.rename_column("user.a", "c")
        schema.rename_column("points.element.x", "z")
        schema.rename_column("counts.value.n", "m")
        schema.rename_column("day", "date")
        schema.update_column("id", LongType())
        schema.delete_column("note")
    with table.update_schema() as schema:
        schema.rename_column("user.b", "a")
        schema.add_column("note", StringType())
    return table


def folder_of(table):
    return table.location().removeprefix("file://")


def test_a_table_its_folder_and_its_metadata_file_have_pyicebergs_rows(history):
    expected = history.scan().to_arrow()
    for source in [history, folder_of(history), history.metadata_location]:
        ours = read(source)
        assert by_id(ours) == by_id(expected)
        assert (ours.column_names, ours["id"].type) == (expected.column_names, pa.int64())
    assert by_id(read(history, columns=["id", "user.a"]))[1] == {"id": 1, "user": {"a": -1}}


def test_a_snapshot_is_read_under_its_own_schema(history):
    for snapshot in (own.snapshot_id for own in history.snapshots()):
        assert by_id(read(history, version=snapshot)) == by_id(history.scan(snapshot_id=snapshot).to_arrow())
    with pytest.raises(ValueError, match=r"no version 1 .*snapshot's id"):
        sheaf.Dataset(history, version=1)


@pytest.mark.parametrize(
    "where",
    ["city IS NULL", "city != 'Oslo'", "id > 22", "user.a = -5", "price >= 5.5", "note IS NULL", "date < '2024-01-02'"],
)
def test_skipping_files_loses_no_row(history, where):
    expected = by_id(sheaf.Dataset(history.scan().to_arrow(), where=where))
    assert expected
    assert by_id(read(history, where=where)) == expected


def test_a_copy_is_read_in_its_own_folder_and_skipped_files_are_not_opened(history):
    shutil.copytree(folder_of(history), "copy")
    shutil.rmtree("copy/data/city=Oslo")
    for where in ["city = 'a b/c%'", "id > 21"]:
        assert read("copy", where=where) == read(history, where=where)
    with pytest.raises(FileNotFoundError, match="copy/data/city=Oslo"):
        sheaf.Dataset("copy")


def test_a_table_in_a_store_is_read_with_the_datasets_options(history, monkeypatch):
    folder = Path(folder_of(history))
    files = {path.relative_to(folder.parent).as_posix(): path.read_bytes() for path in folder.rglob("*.*")}
    with serving(monkeypatch) as start:
        options = {"endpoint": start(S3, files), "key": "dummy", "secret": "dummy", "region": "us-east-1"}
        assert read("s3://bucket/table", storage_options=options) == read(history)


def test_a_dataset_stays_on_its_snapshot_while_the_table_is_written_to():
    table = iceberg_table(IDS)
    assert read(table).to_pydict() == {"id": []}
    table.append(pa.table({"id": range(20)}))
    table.append(pa.table({"id": range(20, 30)}))
    snapshot = table.current_snapshot().snapshot_id
    data = sheaf.Dataset("table")
    pickled = pickle.dumps(data)
    loader = sheaf.Loader(data, 8, shuffle=True)
    whole = batches(sheaf.Loader(data, 8, shuffle=True))
    next(iter(loader))
    state = json.loads(json.dumps(loader.state_dict()))

    table.overwrite(pa.table({"id": [99]}))
    assert pa.table(pickle.loads(pickled))["id"].to_pylist() == list(range(30))
    with pytest.raises(ValueError, match=f"open it with version={snapshot}"):
        sheaf.Loader(table, 8, shuffle=True).load_state_dict(state)
    resumed = sheaf.Loader(sheaf.Dataset(table, version=snapshot), 8, shuffle=True)
    resumed.load_state_dict(state)
    assert batches(resumed) == whole[1:]


def test_position_deletes_and_deletion_vectors_remove_rows():
    table = iceberg_table(IDS)
    table.append(pa.table({"id": range(6)}))
    table.append(pa.table({"id": range(6, 12)}))
    second, first = (task.file.file_path for task in table.scan().plan_files())
    commit_iceberg_file(table, position_deletes(table, {first: [0, 4], second: [5]}), "POSITION_DELETES")
    commit_iceberg_file(table, puffin_deletes(table, first, [0, 1, 4]), "POSITION_DELETES", "PUFFIN")
    expected = [2, 3, 5, 6, 7, 8, 9, 10]
    assert read(table)["id"].to_pylist() == sorted(table.scan().to_arrow()["id"].to_pylist()) == expected
    with pytest.raises(ValueError, match="delete files or deletion vectors remove"):
        sheaf.Dataset([first])


@pytest.mark.parametrize(
    ("content", "file_format", "name"),
    [("EQUALITY_DELETES", "PARQUET", "equality deletes"), ("DATA", "ORC", "ORC files")],
)
def test_an_unsupported_feature_is_named(content, file_format, name):
    table = iceberg_table(IDS)
    table.append(pa.table({"id": [1]}))
    commit_iceberg_file(table, position_deletes(table, {"any": [0]}), content, file_format)
    with pytest.raises(ValueError, match=name):
        sheaf.Dataset(table)


def test_files_without_field_ids_follow_the_name_mapping():
    pq.write_table(pa.table({"id": [1, 2]}), "imported.parquet")
    table = iceberg_table(IDS)
    table.add_files([Path("imported.parquet").absolute().as_uri()])
    with table.update_schema() as schema:
        schema.rename_column("id", "key")
    assert read(table).to_pydict() == table.scan().to_arrow().to_pydict() == {"key": [1, 2]}
    table.transaction().remove_properties("schema.name-mapping.default").commit_transaction()
    with pytest.raises(ValueError, match=r"imported\.parquet.*no field ids"):
        sheaf.Dataset(table)


def test_a_new_column_has_its_default_in_old_files():
    table = iceberg_table(IDS)
    table.append(pa.table({"id": [1]}))
    file = Path(table.metadata_location.removeprefix("file://"))
    about = json.loads(file.read_text())
    added = {"id": 2, "name": "since", "type": "date", "required": True, "initial-default": "2020-02-03"}
    about["schemas"][0]["fields"].append(added)
    file.write_text(json.dumps(about))
    assert read("table", where="since < '2021-01-01'").to_pydict() == {"id": [1], "since": [date(2020, 2, 3)]}


def test_files_of_a_table_are_read_directly_only_while_they_are_live():
    table = iceberg_table(IDS)
    table.append(pa.table({"id": [1]}))
    old = [task.file.file_path for task in table.scan().plan_files()]
    assert read("table/data/*.parquet") == read(old) == read(table)
    table.overwrite(pa.table({"id": [2]}))
    assert read([task.file.file_path for task in table.scan().plan_files()]) == read(table)
    for source in [old, "table/data/*.parquet", "table/data", "."]:
        with pytest.raises(ValueError, match=r"Iceberg table.*pass just '.*/table'"):
            sheaf.Dataset(source)


@pytest.mark.parametrize("deleted", [[], ["00000", "00001"]])
def test_the_folder_of_a_table_that_was_created_twice_is_ambiguous(deleted):
    dropped = iceberg_table(IDS)
    dropped.append(pa.table({"id": [1]}))
    dropped.append(pa.table({"id": [2]}))
    for number in deleted:
        next(Path("table/metadata").glob(f"{number}-*.json")).unlink()
    again = iceberg_table(IDS)
    with pytest.raises(ValueError, match="several metadata files") as error:
        sheaf.Dataset("table")
    assert Path(dropped.metadata_location).name not in str(error.value)
    assert len(sheaf.Dataset(again)) == 0


def test_a_column_that_is_dropped_and_added_again_is_other_data():
    table = iceberg_table(pa.schema({"id": pa.int64(), "x": pa.int64()}))
    table.append(pa.table({"id": [1, 2], "x": [1, 2]}))
    assert len(read(table, where="x + 0 > 1", cache="cache")) == 1
    state = sheaf.Loader(table, 1).state_dict()
    with table.update_schema() as schema:
        schema.delete_column("x")
    with table.update_schema() as schema:
        schema.add_column("x", LongType())
    assert len(read(table, where="x + 0 > 1", cache="cache")) == 0
    with pytest.raises(ValueError, match="open it with version="):
        sheaf.Loader(table, 1).load_state_dict(state)


def test_a_nested_null_count_may_leave_out_the_rows_whose_struct_is_null():
    rows = pa.table({"id": [1, 2], "user": [{"score": 0.5}, None]})
    written = iceberg_table(rows.schema)
    written.append(rows)
    (task,) = written.scan().plan_files()
    kept = ["content", "file_path", "file_format", "partition", "record_count", "file_size_in_bytes"]
    nulls = {written.schema().find_field("user.score").field_id: 0}
    file = DataFile.from_args(null_value_counts=nulls, **{name: getattr(task.file, name) for name in kept})
    file.spec_id = 0
    Path("other").mkdir()
    table = iceberg_table(rows.schema, "other")
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as snapshot:
        snapshot.append_data_file(file)
    assert read(table, where="user.score IS NULL")["id"].to_pylist() == [2]


@pytest.mark.parametrize("pattern", ["snap-*.avro", "*-m0.avro"])
def test_a_truncated_manifest_is_an_error_that_names_it(pattern):
    table = iceberg_table(IDS)
    table.append(pa.table({"id": [1]}))
    (file,) = Path("table/metadata").glob(pattern)
    contents = file.read_bytes()
    # The header and each block end with the same 16 bytes.
    header_end = contents.index(contents[-16:]) + 16
    for size in [0, header_end]:
        file.write_bytes(contents[:size])
        with pytest.raises(DamagedFileError, match=file.name):
            sheaf.Dataset(table)


@pytest.mark.parametrize(("kind", "lost"), [("data", 1), ("delete", 0)])
def test_a_manifest_list_that_is_truncated_between_two_blocks_is_an_error(kind, lost):
    table = iceberg_table(IDS)
    table.append(pa.table({"id": [1, 2]}))
    (task,) = table.scan().plan_files()
    commit_iceberg_file(table, position_deletes(table, {task.file.file_path: [0]}), "POSITION_DELETES")
    snapshot = table.current_snapshot()
    manifests = snapshot.manifests(table.io)
    file = Path(snapshot.manifest_list.removeprefix("file://"))
    file.unlink()
    output = table.io.new_output(snapshot.manifest_list)
    with write_manifest_list(2, output, snapshot.snapshot_id, None, snapshot.sequence_number, "null") as writer:
        writer.add_manifests([manifests[1 - lost]]).add_manifests([manifests[lost]])
    assert read(table)["id"].to_pylist() == [2]
    contents = file.read_bytes()
    file.write_bytes(contents[: contents.rindex(contents[-16:], 0, -16) + 16])
    with pytest.raises(DamagedFileError, match=f"{file.name}.*0 of the snapshot's 1 {kind} files"):
        sheaf.Dataset(table)


def test_write_does_not_change_a_table():
    iceberg_table(IDS)
    with pytest.raises(ValueError, match="outside its folder"):
        sheaf.Dataset({"id": [1]}).write("table/data/more.parquet")


def test_the_extra_is_named_if_pyiceberg_is_missing(history, monkeypatch):
    monkeypatch.setitem(sys.modules, "sheaf._iceberg", None)
    with pytest.raises(ValueError, match=r"arrow-sheaf\[iceberg\]"):
        sheaf.Dataset(folder_of(history))
