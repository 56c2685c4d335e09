"""Writes Delta logs and Iceberg delete files by hand, for the features that deltalake and pyiceberg only read."""

import base64
import json
import struct
import uuid
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import sheaf

_BASE85 = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~"
_Z85 = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"


def read(source, **options):
    return pa.table(sheaf.Dataset(source, **options))


def by_id(table):
    return sorted(pa.table(table).to_pylist(), key=lambda row: row["id"])


def batches(loader):
    return [{name: values.tolist() for name, values in batch.items()} for batch in loader]


def bitmap(rows):
    """A 64-bit roaring bitmap of at most 4,096 positions below 65,536, in the portable format."""
    return struct.pack(f"<qIIIHHI{len(rows)}H", 1, 0, 12346, 1, 0, len(rows) - 1, 16, *rows)


def deletion_vector(rows):
    payload = struct.pack("<i", 1681511377) + bitmap(rows)
    text = base64.b85encode(payload, pad=True).translate(bytes.maketrans(_BASE85, _Z85)).decode()
    return {"storageType": "i", "pathOrInlineDv": text, "sizeInBytes": len(payload), "cardinality": len(rows)}


def field(name, kind, **metadata):
    return {"name": name, "type": kind, "nullable": True, "metadata": metadata}


def struct_of(*fields):
    return {"type": "struct", "fields": list(fields)}


def protocol(*features):
    versions = {"minReaderVersion": 3, "minWriterVersion": 7}
    return {"protocol": versions | {"readerFeatures": features, "writerFeatures": features}}


def metadata(*fields, partitions=(), **configuration):
    about = {"id": "t", "format": {"provider": "parquet", "options": {}}, "configuration": configuration}
    return {"metaData": about | {"schemaString": json.dumps(struct_of(*fields)), "partitionColumns": partitions}}


def add(path, table, written=None, **details):
    """Writes a data file of the Delta table `table/`, and returns the action that adds it."""
    file = Path("table", path)
    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(table), file, **(written or {}))
    about = {"path": path, "size": file.stat().st_size, "modificationTime": 0, "dataChange": True}
    return {"add": about | {"partitionValues": {}} | details}


def commit(*actions):
    log = Path("table/_delta_log")
    log.mkdir(parents=True, exist_ok=True)
    (log / f"{len(list(log.iterdir())):020}.json").write_text("\n".join(map(json.dumps, actions)))


def iceberg_table(schema, folder=".", **properties):
    """An empty table, whose folder is `folder/table`."""
    from pyiceberg.catalog.sql import SqlCatalog

    catalog = SqlCatalog("tests", uri="sqlite:///:memory:", warehouse=Path(folder).absolute().as_uri())
    catalog.create_namespace("db")
    location = Path(folder, "table").absolute().as_uri()
    return catalog.create_table("db.table", schema, location=location, properties=properties)


def position_deletes(table, rows_by_file):
    path = f"{table.location()}/data/{uuid.uuid4()}-deletes.parquet"
    rows = [{"file_path": file, "pos": row} for file, own in rows_by_file.items() for row in own]
    pq.write_table(pa.Table.from_pylist(rows), path.removeprefix("file://"))
    return path


def puffin_deletes(table, data_file, rows):
    payload = bytes.fromhex("d1d33964") + bitmap(rows)
    blob = struct.pack(">i", len(payload)) + payload + bytes(4)
    about = {"type": "deletion-vector-v1", "fields": [], "snapshot-id": -1, "sequence-number": -1}
    about |= {"offset": 4, "length": len(blob), "properties": {"referenced-data-file": data_file}}
    footer = json.dumps({"blobs": [about]}).encode()
    path = f"{table.location()}/data/{uuid.uuid4()}.puffin"
    contents = b"PFA1" + blob + b"PFA1" + footer + struct.pack("<ii", len(footer), 0) + b"PFA1"
    Path(path.removeprefix("file://")).write_bytes(contents)
    return path


def commit_iceberg_file(table, path, content, file_format="PARQUET"):
    """Adds a file to an unpartitioned table, whatever it contains."""
    from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
    from pyiceberg.typedef import Record

    file = DataFile.from_args(
        content=DataFileContent[content],
        file_path=path,
        file_format=FileFormat(file_format),
        partition=Record(),
        record_count=1,
        file_size_in_bytes=Path(path.removeprefix("file://")).stat().st_size,
    )
    file.spec_id = 0
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as snapshot:
        snapshot.append_data_file(file)
