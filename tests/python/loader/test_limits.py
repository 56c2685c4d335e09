"""Input past a limit is rejected before the memory is taken."""

import gzip
import subprocess
import sys

import pyarrow as pa
import pyarrow.ipc
import pyarrow.parquet as pq
import pytest
import sheaf

OPEN_UNDER_A_CAP = """
import resource, sys
import sheaf

sheaf.Dataset({"x": [1]}).stats()  # starts the threads, whose stacks count too
used = next(int(line.split()[1]) << 10 for line in open("/proc/self/status") if line.startswith("VmData"))
resource.setrlimit(resource.RLIMIT_DATA, (used + (96 << 20),) * 2)
try:
    eval(sys.argv[2], {'sheaf': sheaf, 'data': sheaf.Dataset(sys.argv[1])})
except sheaf.SheafError as error:
    print(error)
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")


def output_under_a_cap(path, call):
    return subprocess.check_output([sys.executable, "-c", OPEN_UNDER_A_CAP, path, call], text=True)


def rejection_under_a_cap(path):
    rejection = output_under_a_cap(path, "data.stats()")
    assert path.name in rejection
    return rejection


@pytest.mark.parametrize(("name", "start"), [("long.jsonl.gz", b'{"x": "a"}\n{"x": "'), ("long.csv.gz", b"x\n")])
def test_a_line_of_4_gib(tmp_path, name, start):
    (tmp_path / name).write_bytes(gzip.compress(start) + gzip.compress(b"a" * (16 << 20)) * 256)
    assert "line 2: a line or a row is longer than the limit of 256 MiB" in rejection_under_a_cap(tmp_path / name)


def test_long_lines_within_the_limit_are_read(tmp_path):
    (tmp_path / "long.csv").write_text("x\n" + "a" * (9 << 20) + "\nb\n")
    assert [len(text) for text in pa.table(sheaf.Dataset(tmp_path / "long.csv"))["x"].to_pylist()] == [9 << 20, 1]


def test_a_row_of_millions_of_cells(tmp_path):
    (tmp_path / "wide.csv").write_text("," * (30 << 20))
    assert "more cells than the limit" in rejection_under_a_cap(tmp_path / "wide.csv")


@pytest.mark.parametrize("opening", ["[", '{"a":'])
def test_json_nested_a_million_deep(tmp_path, opening):
    (tmp_path / "deep.json").write_text('{"x":' + opening * 1_000_000)
    assert "nested more than 64 deep" in rejection_under_a_cap(tmp_path / "deep.json")


def test_json_is_read_to_the_limit_of_depth(tmp_path):
    path = tmp_path / "deep.json"
    path.write_text('{"x":' + "[" * 64 + "7" + "]" * 64 + "}")
    assert sheaf.Dataset(path).stats()["x"]["max"] == 7
    path.write_text('{"x":' + "[" * 65 + "7" + "]" * 65 + "}")
    with pytest.raises(ValueError, match="nested more than 64 deep"):
        sheaf.Dataset(path)


@pytest.mark.parametrize("depth", [65, 1000])
def test_an_arrow_schema_nested_too_deep(tmp_path, depth):
    nested = pa.int8()
    for _ in range(depth):
        nested = pa.list_(nested)
    pa.ipc.new_stream(tmp_path / "deep.arrows", pa.schema({"x": nested})).close()
    assert "nested more than 64 deep" in rejection_under_a_cap(tmp_path / "deep.arrows")


def test_a_compressed_arrow_batch_that_claims_a_terabyte(tmp_path):
    table, path = pa.table({"x": [7] * 1001}), tmp_path / "claims.arrow"
    with pa.ipc.new_file(path, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as file:
        file.write_table(table)
    zstd = b"\x28\xb5\x2f\xfd"
    path.write_bytes(
        path.read_bytes().replace((8008).to_bytes(8, "little") + zstd, (1 << 40).to_bytes(8, "little") + zstd)
    )
    assert "limit of 4 GiB" in rejection_under_a_cap(path)


def test_an_arrow_batch_whose_size_overflows(tmp_path):
    table, path = pa.table({"x": [7] * 1001}), tmp_path / "claims.arrow"
    with pa.ipc.new_file(path, table.schema) as file:
        file.write_table(table)
    path.write_bytes(path.read_bytes().replace((1001).to_bytes(8, "little"), (1 << 62).to_bytes(8, "little")))
    with pytest.raises(sheaf.errors.DamagedFileError, match=r"claims\.arrow.*claim more than"):
        sheaf.Dataset(path)


def test_a_parquet_schema_nested_too_deep(tmp_path):
    nested = pa.int8()
    for _ in range(70):
        nested = pa.struct({"a": nested})
    pq.write_table(pa.table({"x": pa.nulls(1, nested)}), tmp_path / "deep.parquet", store_schema=False)
    assert "nested more than 64 deep" in rejection_under_a_cap(tmp_path / "deep.parquet")


def test_a_parquet_page_that_claims_more_than_1_gib(tmp_path):
    path = tmp_path / "claims.parquet"
    pq.write_table(pa.table({"x": range(5)}), path, compression="zstd", use_dictionary=False, write_statistics=False)
    # The first page's header starts with its type, and then its size as a number that takes one byte here.
    whole = path.read_bytes()
    assert whole[4:7:2] == b"\x15\x15" and whole[7] < 0x80
    path.write_bytes(whole[:7] + b"\x80\x80\x80\x80\x0c" + whole[8:])
    assert "limit is 1 GiB" in rejection_under_a_cap(path)


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        ([[1] * 100_000] + [[]] * 9999, ""),
        ([[[1] * 100_000] + [[]] * 9999], ""),
        ([["a" * 10**6] * 2], "windows=sheaf.Windows({'x': [0] * 5000})"),
        ([[1]], "pack=sheaf.Pack(2**28)"),
    ],
    ids=["one long row", "one long inner list", "repeated text", "a long pack"],
)
def test_a_batch_of_more_than_4_gib(tmp_path, rows, options):
    pq.write_table(pa.table({"x": rows}), tmp_path / "rows.parquet")
    assert "limit of 4 GiB" in output_under_a_cap(tmp_path, f"list(sheaf.Loader(data, 10_000, threads=1, {options}))")
