"""Parquet from writers with slips and habits of their own gives the values that were written."""

import base64
import datetime as dt
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyarrow.parquet.encryption as pe
import pytest
import sheaf
from paths import ROOT

INPUTS = ROOT / "tests/inputs"
NOON = dt.datetime(2024, 1, 1, 12, tzinfo=dt.UTC)


pytestmark = pytest.mark.usefixtures("in_tmp_path")


def write(columns, **options):
    pq.write_table(pa.table(columns), "a.parquet", **options)
    return "a.parquet"


def read(source, **options):
    return pa.table(sheaf.Dataset(source, **options)).to_pydict()


@pytest.mark.parametrize("name", ["pyarrow2_page_v2_snappy", "pyarrow2_page_v2_gzip", "nanoparquet_unaligned_schema"])
def test_files_that_bend_the_format_give_pyarrows_values(name):
    path = INPUTS / f"{name}.parquet"
    assert read(path) == pq.read_table(path).to_pydict()


@pytest.mark.parametrize(
    ("name", "where", "rows"),
    [
        ("pyarrow2_decimal_bounds", "price < 1", {"price": [0.5]}),
        ("polars1_decimal_bounds", "price < 1", {"price": [-5]}),
        ("polars1_null_count", "label IS NOT NULL", {"label": ["x", "y", "x"]}),
        ("polars1_null_count", "label = 'y'", {"label": ["y"]}),
    ],
)
def test_wrong_statistics_lose_no_rows(name, where, rows):
    assert read(INPUTS / f"{name}.parquet", where=where) == rows


@pytest.mark.parametrize(
    ("writer", "is_categorical", "is_trusted"),
    [
        ("parquet-cpp-arrow version 14.0.2", True, True),
        ("parquet-cpp-arrow version 5.0.0", False, True),
        ("parquet-cpp-arrow version 5.0.0", True, False),
        ("parquet-cpp version 1.5.1", False, False),
        ("parquet-mr version 1.13.1", False, True),
        ("parquet-mr version 1.7.0", False, False),
        ("fastparquet-python version 1.0", False, False),
        ("Polars", False, False),
    ],
)
def test_statistics_are_used_only_from_writers_that_get_them_right(writer, is_categorical, is_trusted):
    values = pa.array(["apple", "pear"])
    path = Path(write({"x": values.dictionary_encode() if is_categorical else values}, compression="none"))
    whole, own = path.read_bytes(), pq.read_metadata(path).created_by.encode()
    start = len(whole) - 8 - int.from_bytes(whole[-8:-4], "little")
    footer = whole[start:].replace(b"pear", b"bean").replace(own, writer.encode().ljust(len(own)))
    path.write_bytes(whole[:start] + footer)
    assert read(path, where="x = 'pear'") == {"x": [] if is_trusted else ["pear"]}


@pytest.mark.parametrize(
    ("unit", "options"),
    [("s", {}), ("ns", {"coerce_timestamps": "ms"}), ("us", {"use_deprecated_int96_timestamps": True})],
)
def test_a_zone_survives_a_change_of_unit(unit, options):
    kind = pa.timestamp(unit, "Asia/Tokyo")
    found = pa.table(
        sheaf.Dataset(write({"t": pa.array([NOON], kind), "ts": pa.array([[NOON]], pa.list_(kind))}, **options))
    )
    assert found["t"].type.tz == found["ts"].type.value_type.tz == "Asia/Tokyo"
    assert found.to_pydict() == {"t": [NOON], "ts": [[NOON]]}


@pytest.mark.parametrize("has_dictionary", [False, True])
def test_int96_keeps_its_nanoseconds(has_dictionary):
    options = {"use_deprecated_int96_timestamps": True, "use_dictionary": has_dictionary}
    times, spec = np.array(["2024-01-01T00:00:00.000000999"], "datetime64[ns]"), {"t": sheaf.Spec((), "datetime64[ns]")}
    for has_schema in (False, True):
        assert np.array_equal(sheaf.Dataset(write({"t": times}, store_schema=has_schema, **options))[:]["t"], times)
    late = np.concatenate([np.zeros(5000, times.dtype), times])
    path = write({"t": late}, store_schema=False, row_group_size=5000, **options)
    with pytest.raises(sheaf.SheafError, match=r"'t'.*datetime64\[ns\]"):
        sheaf.Dataset(path)[:]
    assert np.array_equal(sheaf.Dataset(path, spec=spec)[:]["t"], late)
    assert sheaf.Dataset(path, spec={"t": sheaf.Spec((), "datetime64[us]")})[-1]["t"] == times.astype("datetime64[us]")
    path = write({"t": np.array(["9999-01-01"], "datetime64[us]")}, store_schema=False, **options)
    with pytest.raises(sheaf.SheafError, match="1677 to 2262"):
        sheaf.Dataset(path, spec=spec)[:]


def test_an_interval_keeps_its_months():
    duckdb.sql("COPY (SELECT unnest([INTERVAL '14 months 3 days 5 seconds', NULL]) AS t) TO 'a.parquet'")
    assert read("a.parquet") == {"t": [pa.MonthDayNano([14, 3, 5 * 10**9]), None]}


@pytest.mark.parametrize(
    "values", [[True, False, None], [Decimal("1.5"), Decimal("2.5")], [dt.date(2024, 1, 1)], [b"a", None], [0.5, 2.0]]
)
def test_a_categorical_of_any_type_is_read(values):
    pd.DataFrame({"x": pd.Categorical(values)}).to_parquet("a.parquet")
    assert read("a.parquet") == {"x": values}


@pytest.mark.parametrize("sizes", [[128], [100, 100]])
def test_a_dictionary_with_int8_keys_may_be_full(sizes):
    parts = [[f"v{part}-{number}" for number in range(size)] for part, size in enumerate(sizes)]
    chunks = [pa.DictionaryArray.from_arrays(pa.array(range(len(part)), pa.int8()), part) for part in parts]
    assert read(write({"x": pa.chunked_array(chunks)})) == {"x": [value for part in parts for value in part]}


class PlainKeys(pe.KmsClient):
    def wrap_key(self, key, master):
        return base64.b64encode(key)


def test_an_encrypted_column_is_called_encrypted():
    settings = pe.EncryptionConfiguration(footer_key="f", column_keys={"k": ["salary"]}, plaintext_footer=True)
    keys = pe.CryptoFactory(lambda _: PlainKeys()).file_encryption_properties(pe.KmsConnectionConfig(), settings)
    path = write({"x": [1, 2], "salary": [10, 20]}, encryption_properties=keys)
    assert read(path, columns=["x"]) == {"x": [1, 2]}
    with pytest.raises(sheaf.SheafError, match=r"'salary'.*encrypted"):
        sheaf.Dataset(path)[:]


def test_photographs_that_pyarrow_puts_in_one_page_of_over_1_gib_are_read():
    rows, size = 1024, 1_100_000
    cells = np.zeros((rows, size), np.uint8)
    cells[:, :2] = np.arange(rows, dtype="<u2").view(np.uint8).reshape(rows, 2)
    buffers = [None, pa.py_buffer(np.arange(rows + 1, dtype=np.int32) * size), pa.py_buffer(cells)]
    path = write({"photo": pa.Array.from_buffers(pa.binary(), rows, buffers)})
    photos = (photo for batch in sheaf.Loader(path, 16) for photo in batch["photo"])
    assert all(photo == cell.tobytes() for photo, cell in zip(photos, cells, strict=True))


CAPPED = """
import resource
import sheaf

list(sheaf.Loader({"x": [1, 2]}, 1, threads=2))
with open("/proc/self/status") as status:
    cap = next(int(line.split()[1]) << 10 for line in status if line.startswith("VmSize")) + (256 << 20)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
try:
    print(sum(len(batch["x"]) for batch in sheaf.Loader("a.parquet", 100, shuffle=True, threads=2)))
except (MemoryError, sheaf.SheafError):
    print("rejected")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS and /proc")
@pytest.mark.parametrize("store_schema", [False, True])
def test_a_dictionary_that_expands_past_a_cap_on_memory_is_an_exception(store_schema):
    text = pa.DictionaryArray.from_arrays(np.arange(10_000, dtype=np.int32) % 2, ["a" * 10_000, "b" * 10_000])
    write({"x": pa.chunked_array([text] * 10)}, store_schema=store_schema)
    child = subprocess.run([sys.executable, "-c", CAPPED], capture_output=True, text=True, timeout=120)
    assert child.returncode == 0, child.stderr[:500]
    assert child.stdout.strip() in ("rejected", "100000")


@pytest.mark.parametrize(("converted", "logical"), [(0, 4), (4, 1), (4, 4)])
def test_an_enum_is_text_under_either_annotation(converted, logical):
    path = Path(write({"colour": ["red", "blue"]}, store_schema=False))
    # In Thrift: the name, converted_type, and the member of the logicalType union.
    old, new = (b"colour" + bytes([0x25, 2 * a, 0x4C, 16 * b + 12]) for a, b in [(0, 1), (converted, logical)])
    assert path.read_bytes().count(old) == 1
    path.write_bytes(path.read_bytes().replace(old, new))
    assert read(path) == {"colour": ["red", "blue"]}


def test_row_labels_of_pandas_are_left_out_unless_they_are_named():
    frame = pd.DataFrame({"a": range(5)}).query("a != 2")
    frame.to_parquet("a.parquet")
    assert read(frame) == read("a.parquet") == {"a": [0, 1, 3, 4]}
    assert read("a.parquet", columns={"row": "__index_level_0__"}) == {"row": [0, 1, 3, 4]}
    assert read(frame.rename_axis("id"))["id"] == [0, 1, 3, 4]


def test_a_partition_that_is_declared_as_text_keeps_its_zeros():
    pq.write_to_dataset(pa.table({"v": [0, 1], "zip": ["02139", "10001"]}), "parts", partition_cols=["zip"])
    assert read("parts", spec={"zip": sheaf.Spec((), "str")})["zip"] == ["02139", "10001"]
