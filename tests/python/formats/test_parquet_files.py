"""Parquet as other tools write it, against what pyarrow reads."""

import itertools
from datetime import datetime
from decimal import Decimal

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
from model import column

ROWS = range(3000)
TABLE = pa.table(
    {
        "id": ROWS,
        "small": pa.array([row % 100 if row % 7 else None for row in ROWS], pa.int8()),
        "float": pa.array([row / 8 for row in ROWS], pa.float32()),
        "flag": [[True, None, False][row % 3] for row in ROWS],
        "tokens": [[row * 31 % 997] * (row % 9) if row % 11 else None for row in ROWS],
        "nested": [[[row, None], None, []][: row % 4] for row in ROWS],
        "events": [[{"at": row, "kind": "é" * (row % 3)}] * (row % 3) for row in ROWS],
        "text": [f"word {row % 50}" if row % 5 else None for row in ROWS],
        "price": pa.array([Decimal(row) / 4 for row in ROWS], pa.decimal128(9, 2)),
        "time": pa.array([datetime(1500 + row // 3, 1, 1) for row in ROWS], pa.timestamp("us")),
    }
)


def assert_reads_back(path, table=TABLE):
    data = sheaf.Dataset(path)
    assert pa.table(data).to_pylist() == table.to_pylist()
    some = pa.table(data.split(0.05)[1])
    assert some.to_pylist() == table.take(some["id"]).to_pylist()


@pytest.mark.parametrize(
    ("codec", "version", "dictionary"),
    list(itertools.product(["none", "snappy", "gzip", "brotli", "zstd", "lz4"], ["1.0", "2.0"], [False, True])),
)
def test_every_codec_and_page_version(tmp_path, codec, version, dictionary):
    options = {"compression": codec, "data_page_version": version, "use_dictionary": dictionary}
    pq.write_table(
        TABLE, tmp_path / "a.parquet", data_page_size=999, write_batch_size=99, row_group_size=2000, **options
    )
    assert_reads_back(tmp_path)


@pytest.mark.parametrize(
    "options",
    [
        {"column_encoding": {"id": "DELTA_BINARY_PACKED", "text": "DELTA_BYTE_ARRAY", "float": "BYTE_STREAM_SPLIT"}},
        {"column_encoding": {"tokens.list.element": "DELTA_BINARY_PACKED", "text": "DELTA_LENGTH_BYTE_ARRAY"}},
        {"use_dictionary": True, "dictionary_pagesize_limit": 200, "write_batch_size": 50},
        {"use_deprecated_int96_timestamps": True, "store_schema": False},
        {"use_compliant_nested_type": False, "store_decimal_as_integer": True, "version": "1.0"},
        {"write_page_index": True, "write_page_checksum": True, "data_page_size": 500},
    ],
)
def test_every_encoding(tmp_path, options):
    pq.write_table(TABLE, tmp_path / "a.parquet", **{"use_dictionary": False} | options)
    assert_reads_back(tmp_path)


@pytest.mark.parametrize(
    "write",
    [
        lambda path: pl.from_arrow(TABLE).write_parquet(path),
        lambda path: duckdb.from_arrow(TABLE).write_parquet(path),
        lambda path: duckdb.from_arrow(TABLE).query("t", f"COPY t TO '{path}' (PARQUET_VERSION V2)"),
    ],
    ids=["Polars", "DuckDB", "DuckDB version 2"],
)
def test_other_writers(tmp_path, write):
    write(str(tmp_path / "a.parquet"))
    assert_reads_back(tmp_path)


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_rows_are_whole_across_tiny_pages(tmp_path, version):
    table = pa.table({"id": range(300), "x": [[row] * (row % 37) for row in range(300)]})
    pq.write_table(table, tmp_path / "a.parquet", data_page_size=256, write_batch_size=8, data_page_version=version)
    data = sheaf.Dataset(tmp_path)
    for first in range(300):
        batch = data[first : first + 3]
        assert (batch["x_mask"].sum(1) == batch["id"] % 37).all()
        assert (batch["x"] == batch["id"][:, None] * batch["x_mask"]).all()


def test_a_page_that_fails_its_checksum_is_named(tmp_path):
    path, options = tmp_path / "a.parquet", {"compression": "none", "use_dictionary": False}
    pq.write_table(pa.table({"x": np.arange(1000)}), path, write_page_checksum=True, **options)
    path.write_bytes(path.read_bytes().replace(np.int64(500).tobytes(), np.int64(501).tobytes()))
    with pytest.raises(sheaf.errors.DamagedFileError, match=r"a\.parquet.*'x'.*checksum"):
        list(sheaf.Loader(path, 10))


@pytest.mark.parametrize("memory", ["1GiB", "4KiB"])
def test_damage_in_the_second_row_group_reaches_the_consumer(tmp_path, memory):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"id": np.arange(2000)}), path, row_group_size=1000)
    with path.open("r+b") as file:
        file.seek(pq.ParquetFile(path).metadata.row_group(1).column(0).data_page_offset)
        file.write(b"\xff" * 20)
    loader = sheaf.Loader(path, 100, memory=memory)
    with pytest.raises(OSError, match=r"a\.parquet.*'id'.*damaged"):
        column(loader)


def test_files_whose_footers_are_too_many_to_hold(tmp_path):
    def rows(number):
        return pa.table({"id": [2 * number, 2 * number + 1], "text": ["a" * number, None]} | filler)

    filler = {f"c{at}": [at, -at] for at in range(400)}
    for number in range(60):
        pq.write_table(rows(number), tmp_path / f"{number:02}.parquet", row_group_size=1 + number % 2)
    data = sheaf.Dataset(tmp_path, columns=["id", "text", "c399"])
    expected = pa.concat_tables(rows(number) for number in range(60)).select(["id", "text", "c399"])
    assert pa.table(data).to_pylist() == expected.to_pylist()
    assert data.filter("id >= 117")[:]["id"].tolist() == [117, 118, 119]
    streamed = sheaf.Loader(data, 7, shuffle=True, memory="2KiB")
    assert sorted(np.concatenate([batch["id"] for batch in streamed])) == list(range(120))
    pq.write_table(rows(0), tmp_path / "59.parquet")
    with pytest.raises(sheaf.SheafError, match=r"59\.parquet.*changed"):
        data[118:]


def test_many_tiny_row_groups_keep_their_rows_and_their_places(tmp_path):
    table = pa.table({"id": range(2600), "tags": [[str(row)] * (row % 3) if row % 7 else None for row in range(2600)]})
    pq.write_table(table, tmp_path / "rows.parquet", row_group_size=2)
    (batch,) = sheaf.Loader(tmp_path, 2600, shuffle=True)
    assert [[tag for tag in tags or [] if tag] for tags in batch["tags"]] == [
        table["tags"][int(row)].as_py() or [] for row in batch["id"]
    ]
    assert sorted(batch["id"]) == list(range(2600))
    with pytest.raises(ValueError, match=r"rows\.parquet, column 'id', row (\d+): .*found \1"):
        list(sheaf.Loader(tmp_path, 2600, shuffle=True, cast={"id": "int8"}))
