"""Every real data file loads, with the values that pyarrow or the standard library reads."""

import json
from datetime import datetime

import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset
import pyarrow.ipc
import pyarrow.json
import pyarrow.parquet as pq
import pytest
import sheaf
from paths import REAL

SPARK = REAL / "writers" / "spark"
DELTA = ["delta-0.8.0-partitioned", "delta-0.8.0-null-partition", "delta-0.8.0-special-partition"]
DELTA += ["data-reader-array-primitives"]
FOLDERS = [SPARK / "split", SPARK / "spark-date-empty-rg.parq", *REAL.glob("robot/*/data")]


def files(*patterns):
    found = sorted(path for pattern in patterns for path in REAL.glob(pattern) if path.is_file())
    assert found, f"nothing in {REAL} matches {patterns}"
    return pytest.mark.parametrize("path", found, ids=lambda path: str(path.relative_to(REAL)))


def comparable(value):
    """NaN equals nothing, so it is spelled out."""
    if isinstance(value, dict):
        return {key: comparable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [comparable(item) for item in value]
    return "NaN" if isinstance(value, float) and value != value else value


def assert_same(source, expected, **options):
    found = pa.table(sheaf.Dataset(source, **options))
    assert found.column_names == expected.column_names
    for name in expected.column_names:
        ours, theirs = found[name], expected[name]
        assert pa.types.is_floating(ours.type) == pa.types.is_floating(theirs.type), name
        assert ours.equals(theirs) or comparable(ours.to_pylist()) == comparable(theirs.to_pylist()), name


@files(
    "series/*.parquet", "tokens/*.parquet", "robot/*.parquet", "writers/spark/*.parq*", "writers/*-testing/*.parquet"
)
def test_parquet(path):
    try:
        expected = pq.ParquetFile(path, coerce_int96_timestamp_unit="us").read()
        if path.name == "int96_from_spark.parquet":
            # pyarrow wraps the last time, in the year 290,000.
            last = pa.array([9089380393200000000], expected[0].type)
            expected = pa.table([pa.chunked_array([*expected[0][:-1].chunks, last])], schema=expected.schema)
    except (OSError, pa.ArrowException):
        assert pa.table(sheaf.Dataset(path)).num_rows > 0
    else:
        assert_same(path, expected)


@files("**/*.arrow")
def test_arrow(path):
    is_file = path.read_bytes().startswith(b"ARROW1")
    assert_same(path, (pa.ipc.open_file if is_file else pa.ipc.open_stream)(path).read_all())


@files("**/*.csv")
def test_csv(path):
    assert_same(path, pa.csv.read_csv(path))


@files("robot/**/*.jsonl", "series/exchange_rate_nips/train/*.json")
def test_json_lines(path):
    assert_same(path, pa.json.read_json(path))


@files("series/deepar_nan_strings/*/*.json")
def test_deepar_with_nan_as_text(path):
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    expected = [{**row, "start": datetime.fromisoformat(row["start"])} for row in rows]
    assert comparable(pa.table(sheaf.Dataset(path)).to_pylist()) == expected


def read_folder(folder):
    return pa.dataset.dataset(folder, partitioning="hive").to_table()


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: str(folder.relative_to(REAL)))
def test_folder(folder):
    assert_same(folder, read_folder(folder))


@pytest.mark.parametrize("name", DELTA)
def test_a_glob_of_a_delta_tables_live_files(name):
    # pyarrow has month=12 before month=2.
    assert_same(f"{SPARK / name}/**/*.parquet", read_folder(SPARK / name), sort_files="name")


def test_metadata_beside_the_data_is_passed_over():
    assert len(sheaf.Dataset(REAL / "robot" / "unitree_g1")) == 35_965
    assert len(sheaf.Dataset(REAL / "series" / "exchange_rate_nips")) == 8
