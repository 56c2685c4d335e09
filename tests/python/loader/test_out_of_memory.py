"""Running out of memory is an error, and the process lives on."""

import gzip
import io
import struct
import sys
import tarfile
import zlib

import numpy as np
import PIL.Image
import pyarrow as pa
import pytest
from archives import npy, tar_of
from programs import REJECTED, capped

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS and /proc")


def count_rows(path, options=""):
    return f"sum(len(batch['x']) for batch in sheaf.Loader({str(path)!r}, 100, shuffle=True, threads=2, {options}))"


@pytest.mark.parametrize(("compression", "rows"), [("zstd", 10_000), ("zstd", 20), ("lz4", 1000)])
def test_a_compressed_arrow_file_that_is_too_large_is_rejected(tmp_path, compression, rows):
    path, text = tmp_path / "rows.arrow", pa.array(["a" * 10_000] * rows)
    table = pa.table({"x": pa.chunked_array([text] * (50_000 // rows))})
    with pa.ipc.new_file(path, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table)
    assert capped(count_rows(path)) == REJECTED


def test_an_arrow_file_with_one_large_batch_is_streamed_within_the_cap(tmp_path):
    path, values = tmp_path / "rows.arrow", pa.array(np.zeros(300_000_000, np.uint8))
    table = pa.table({"x": pa.FixedSizeListArray.from_arrays(values, 10_000)})
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table)
    assert capped(count_rows(path, "memory='32MiB'")) == "30000"


@pytest.mark.parametrize(
    "work",
    [
        "sheaf.Dataset({'x': x})",
        "sheaf.getitem(x.reshape(-1, 1000), np.arange(50_000))",
        "sheaf.getitem(x, slice(None, None, -1))",
        "sheaf.cond_take(x, mask)",
    ],
)
def test_a_copy_that_is_too_large_is_rejected(work):
    assert capped(work, "x, mask = np.zeros(50_000_000), np.ones(50_000_000, bool)") == REJECTED


OUTCOME = """
def outcome(source, **decode):
    try:
        list(sheaf.Loader(source, 1, threads=2, decode=decode))
    except sheaf.SheafError as error:
        return f"{type(error).__name__}: {error}"
def peak_mib():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) >> 10 for line in status if line.startswith("VmHWM"))
before = peak_mib()
"""


def rejections(calls):
    """The error of each call of `outcome` under the cap. Together they must touch little memory."""
    *errors, growth = capped(f"{', '.join(calls)}, peak_mib() - before, sep='\\n'", OUTCOME).splitlines()
    assert int(growth) < 100, (errors, growth)
    return errors


def header_of(name, size, kind=tarfile.REGTYPE):
    header = tarfile.TarInfo(name)
    header.size = size
    header.type = kind
    return header.tobuf(tarfile.GNU_FORMAT)


def test_a_small_shard_that_claims_a_huge_member_is_rejected(tmp_path):
    shards = {
        f"{name}-{size}.{suffix}": pack(header_of(name, size, kind) + bytes(10240))
        for name, kind in [("a.jpg", b"0"), ("a.json", b"0"), ("a.npy", b"0"), ("name", b"L"), ("pax", b"x")]
        for size in [200 << 20, (2 << 30) - 512, 1 << 60]
        for suffix, pack in [("tar", bytes), ("tgz", gzip.compress)]
    }
    shards["array.tar"] = tar_of({"a.npy": npy(np.zeros(1)).replace(b"(1,), }" + b" " * 8, b"(200000000,), }")})
    for name, contents in shards.items():
        (tmp_path / name).write_bytes(contents)
    for name, error in zip(shards, rejections([f"outcome({str(tmp_path / name)!r})" for name in shards]), strict=True):
        assert name in error and ("truncated" in error or "claim" in error), error


@pytest.mark.parametrize(("size", "cause"), [(1 << 30, "MemoryError"), (3 << 30, "limit of 2 GiB")])
def test_a_member_that_is_too_large_is_rejected(tmp_path, size, cause):
    with open(path := tmp_path / "0.tar", "wb") as file:
        file.write(header_of("a.bin", size))
        file.truncate(512 + size + 1024)
    (error,) = rejections([f"outcome({str(path)!r})"])
    assert cause in error and "0.tar" in error


def claiming(format, side):
    """An image of 16 x 16 pixels whose header says `side` x `side`."""
    PIL.Image.new("RGB", (16, 16), "teal").save(file := io.BytesIO(), format)
    data = bytearray(file.getvalue())
    if format == "png":
        struct.pack_into(">II", data, 16, side, side)
        struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    elif format == "jpeg":
        struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, side, side)
    elif format == "gif":
        struct.pack_into("<HH", data, 6, side, side)
        struct.pack_into("<HH", data, data.index(b",\0\0\0\0") + 5, side, side)
    elif format == "bmp":
        struct.pack_into("<II", data, 18, side, side)
    else:
        for tag in [256, 257, 278]:  # The width, the height and the rows of a strip.
            struct.pack_into("<I", data, data.index(struct.pack("<HHI", tag, 4, 1)) + 8, side)
    return bytes(data)


@pytest.mark.parametrize("side", [16_000, 60_000])
def test_a_small_image_that_claims_a_huge_size_is_rejected(tmp_path, side):
    uses = ["sheaf.Image()", "sheaf.Image(8, crop='random_resized')", "sheaf.Image(mode='index')"]
    calls = []
    for format in ["png", "jpeg", "gif", "bmp", "tiff"]:
        path = tmp_path / f"{format}.tar"
        path.write_bytes(tar_of({"a.huge": claiming(format, side), "a.small": claiming(format, 16)}))
        calls += [f"outcome({str(path)!r}, huge={use})" for use in uses]
        calls.append(f"outcome({str(path)!r}, small=sheaf.Image(along={{'huge': 'mask'}}))")
    for call, error in zip(calls, rejections(calls), strict=True):
        assert ".tar, column 'huge', row 0" in error, (call, error)
        assert ("DamagedFileError" if side < 1 << 14 else "2^28") in error, (call, error)
