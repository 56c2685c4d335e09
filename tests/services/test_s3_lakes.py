"""Delta and Iceberg tables that their own libraries write to an S3 server."""

import pickle
import uuid

import pyarrow as pa
import sheaf
from deltalake import DeltaTable, write_deltalake
from lake_tables import by_id, read
from pyiceberg.catalog.sql import SqlCatalog

ROWS = pa.table({"id": range(3000), "city": ["Oslo", "a b", "Rome"] * 1000})


def test_delta(s3):
    url = f"s3://data/{uuid.uuid4().hex}"
    options = s3.environment | {"AWS_ALLOW_HTTP": "true", "AWS_S3_ALLOW_UNSAFE_RENAME": "true"}
    write_deltalake(url, ROWS, partition_by=["city"], storage_options=options)
    table = DeltaTable(url, storage_options=options)
    pickled = pickle.dumps(sheaf.Dataset(table))
    table.delete("id % 10 = 0")
    table.create_checkpoint()
    assert by_id(read(table)) == by_id(read(url, storage_options=s3.options)) == by_id(table.scan())
    assert by_id(pickle.loads(pickled)) == by_id(ROWS)
    assert len(read(url, where="city = 'a b'", storage_options=s3.options)) == 900


def test_iceberg(s3):
    properties = {f"s3.{name.replace('_', '-')}": value for name, value in s3.options.items()}
    catalog = SqlCatalog("tests", uri="sqlite:///:memory:", warehouse=f"s3://data/{uuid.uuid4().hex}", **properties)
    catalog.create_namespace("db")
    table = catalog.create_table("db.table", ROWS.schema)
    with table.update_spec() as spec:
        spec.add_identity("city")
    table.append(ROWS)
    pickled = pickle.dumps(sheaf.Dataset(table))
    table.delete("id < 300")
    expected = by_id(table.scan().to_arrow())
    assert by_id(read(table)) == by_id(read(table.location(), storage_options=s3.options)) == expected
    assert by_id(pickle.loads(pickled)) == by_id(ROWS)
    assert len(read(table, where="city = 'a b'")) == 900
