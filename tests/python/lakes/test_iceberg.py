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
from pyiceberg.types import LongType, StringType
from servers import S3, serving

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


def test_the_folder_of_a_table_that_was_created_twice_is_ambiguous():
    iceberg_table(IDS).append(pa.table({"id": [1]}))
    again = iceberg_table(IDS)
    with pytest.raises(ValueError, match="several metadata files"):
        sheaf.Dataset("table")
    assert len(sheaf.Dataset(again)) == 0


def test_the_extra_is_named_if_pyiceberg_is_missing(history, monkeypatch):
    monkeypatch.setitem(sys.modules, "sheaf._iceberg", None)
    with pytest.raises(ValueError, match=r"arrow-sheaf\[iceberg\]"):
        sheaf.Dataset(folder_of(history))
