"""Cells that are not whole images give an error with their place, or are masked. None ends the process."""

import random
import struct
import subprocess
import sys
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
from images import decoded, encoded, flat, scene
from sheaf import Image

SMALL = scene(0, 24, 32)
WHOLE = {
    "jpeg": encoded(SMALL, "JPEG", 6),
    "progressive jpeg": encoded(SMALL, "JPEG", progressive=True),
    "grey jpeg": encoded(SMALL.convert("L"), "JPEG", restart_marker_blocks=2),
    "cmyk jpeg": encoded(SMALL.convert("CMYK"), "JPEG"),
    "png": encoded(SMALL, "PNG", 3),
    "palette png": encoded(SMALL.quantize(4), transparency=1),
    "webp": encoded(scene(0, 24, 32, "RGBA"), "WEBP", 8),
    "lossless webp": encoded(SMALL.quantize(16), "WEBP", lossless=True),
    "animated webp": encoded(SMALL, "WEBP", save_all=True, append_images=[scene(1, 24, 32)]),
    "bmp": encoded(SMALL, "BMP"),
    "gif": encoded(SMALL, "GIF"),
    "tiff": encoded(SMALL, "TIFF"),
}


def with_checksums(data):
    """A PNG whose chunks have the right checksums, so that its decoder reads on."""
    data, at = bytearray(data), 8
    while data[1:4] == b"PNG" and (end := at + 8 + int.from_bytes(data[at : at + 4])) + 4 <= len(data):
        data[end : end + 4], at = zlib.crc32(data[at + 4 : end]).to_bytes(4), end + 4
    return bytes(data)


def claiming(format, side):
    """A small file whose header says that it is a square of `side`."""
    data = bytearray(encoded(SMALL, format, lossless=True, exif=b"Exif\0\0II*\0"))
    if format == "JPEG":
        struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, side, side)
    elif format == "PNG":
        struct.pack_into(">II", data, 16, side, side)
    else:
        data[24:30] = (side - 1).to_bytes(3, "little") * 2
    return with_checksums(data)


BAD = {
    "null": (None, "null.*damaged='mask'"),
    "empty": (b"", "empty"),
    "text": (b"<html>\x1b[0m 404", r'start "<html>\\x1b'),
    "cut jpeg": (WHOLE["jpeg"][:-40], "JPEG image is truncated"),
    "cut png": (WHOLE["png"][:-40], "PNG image is truncated"),
    "cut webp": (WHOLE["webp"][:-40], "WebP image is truncated"),
    "cut jpeg, filled with zeros": (WHOLE["jpeg"][:-40] + bytes(400), "JPEG image is truncated"),
    **{f"cut {format}": (encoded(SMALL, format)[:-40], f"{format} image is") for format in ["GIF", "BMP", "TIFF"]},
    "AVIF": (encoded(SMALL, "AVIF"), "format AVIF, which is not"),
    **{f"huge {format}": (claiming(format, 60_000), r"2\^28 pixels") for format in ["JPEG", "PNG", "WEBP"]},
    **{f"large {format}": (claiming(format, 16_000), "bytes cannot contain") for format in ["JPEG", "PNG"]},
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_cell_names_its_file_column_and_row(tmp_path, name):
    cell, words = BAD[name]
    for file, cells in {"a": [flat(1)] * 3, "b": [flat(1), flat(2), cell]}.items():
        pq.write_table(pa.table({"x": [{"bytes": cell, "path": None} for cell in cells]}), tmp_path / f"{file}.parquet")
    with pytest.raises(ValueError, match=words) as caught:
        list(sheaf.Loader(tmp_path, 4, shuffle=True, decode={"x": Image(4)}))
    assert (caught.value.file, caught.value.column, caught.value.row) == (str(tmp_path / "b.parquet"), "x", 2)


@pytest.mark.parametrize("size", [None, (4, 6)])
def test_bad_cells_are_masked_and_counted(size):
    cells = [flat(255), *(cell for cell, _ in BAD.values()), flat(255)]
    image = Image(size, damaged="mask", dtype="float32", mean=0.5, boxes=True)
    loader = sheaf.Loader(pa.table({"x": cells}), len(cells) + 3, tail="pad", decode={"x": image})
    (batch,) = loader
    assert batch["x_mask"][: len(cells)].tolist() == [True, *[False] * len(BAD), True]
    assert (batch["x"] == 0.5 * batch["x_mask"][:, None, None, None]).all()
    assert (batch["x_box"] == np.outer(batch["x_mask"], [0, 0, 4, 6])).all()
    assert loader.stats.pictures_damaged == len(BAD)


@pytest.mark.parametrize("name", WHOLE)
def test_a_cut_is_found_wherever_the_crop_is(name):
    # A PNG's last chunks hold no pixels, nor do the last bytes of a JPEG or a GIF.
    cuts = range(0, len(WHOLE[name]) - (20 if "png" in name else {"jpeg": 2, "gif": 4}.get(name.split()[-1], 0)), 3)
    assert not decoded([WHOLE[name][:cut] for cut in cuts], Image(2, crop="random", damaged="mask"))["x_mask"].any()


@pytest.mark.parametrize("zeros", [0, 64])
@pytest.mark.parametrize("name", [name for name in WHOLE if "png" in name or "jpeg" in name])
def test_a_file_that_lacks_only_its_closing_mark_is_decoded(name, zeros):
    unclosed = WHOLE[name][: -12 if "png" in name else -2] + bytes(zeros)
    whole, found = decoded([WHOLE[name], unclosed], Image(8))["x"]
    assert (found == whole).all()


def test_a_progressive_jpeg_that_lacks_its_last_scan_is_cut_off():
    data = WHOLE["progressive jpeg"]
    with pytest.raises(ValueError, match="truncated"):
        decoded([data[: data.rindex(b"\xff\xc4")]], Image())


WITH_A_FULL_DISK = """
import resource, sys, sheaf
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
data = sheaf.Dataset(sys.argv[1], cache=sys.argv[2])
loader = sheaf.Loader(data, 1, memory="16KiB", decode={"x": sheaf.Image(resize=60)})
print([int(batch["x"][0, 0, 0, 0]) for _ in range(2) for batch in loader])
"""


def test_images_that_the_cache_has_no_room_for_are_decoded_again(tmp_path):
    pq.write_table(pa.table({"x": [flat(level) for level in range(20)]}), tmp_path / "rows.parquet")
    command = [sys.executable, "-c", WITH_A_FULL_DISK, tmp_path / "rows.parquet", tmp_path / "cache"]
    assert subprocess.check_output(command, text=True).strip() == str(list(range(20)) * 2)


def test_an_image_smaller_than_a_random_crop_names_the_fix():
    with pytest.raises(ValueError, match=r"row 0.*4 high and 6 wide.*resize="):
        decoded([flat(1)], Image(5, crop="random"))


def test_a_batch_past_the_limit_is_rejected():
    with pytest.raises(ValueError, match="4 GiB"):
        decoded([flat(1, 1, 30_000), flat(1, 30_000, 1)], Image())
    with pytest.raises(ValueError, match=r"once it is resized.*2\^28"):
        decoded([flat(1, 1, 30_000)], Image(resize=256))


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        at, length = rng.randrange(min(len(data), rng.choice([60, 700, 10**6]))), rng.choice([1, 1, 1, 2, 4])
        start = rng.randrange(len(data))
        changes = [rng.randbytes(length), b"\xff" * length, bytes(length), b"", data[start : start + 12]]
        data[at : at + length] = rng.choices(changes, [8, 2, 2, 1, 1])[0]
    return with_checksums(data)


UNDER_A_CAP = """
import itertools, resource, sys, sheaf
images = [
    sheaf.Image(8, crop="random_resized", flip=0.5, damaged="mask"),
    sheaf.Image(6, resize=(7, 9), mode="rgba", dtype="float32", damaged="mask"),
    sheaf.Image((30, 5), mode="gray", channels="last", damaged="mask"),
]
loaders = [sheaf.Loader(sys.argv[1], 1, decode={"x": image}, threads=2) for image in images]
for loader in loaders:
    # Enough to start its threads, whose stacks and heaps would count against the cap.
    list(itertools.islice(loader, 20))
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + 2**28, size + 2**28))
for loader in loaders:
    batches, whole = iter(loader), 0
    for _ in range(len(batches)):
        try:
            whole += int(next(batches)["x_mask"][0])
        except MemoryError:
            pass
    print(whole)
"""


@pytest.mark.parametrize("seed", [0])
def test_no_mutated_file_ends_the_process_or_passes_a_memory_cap(tmp_path, seed):
    rng = random.Random(seed)
    large = [claiming(format, side) for format in ["JPEG", "PNG", "WEBP"] for side in [16_000, 60_000]]
    cells = [flat(1), *(mutated(data, rng) for data in WHOLE.values() for _ in range(150)), *large]
    pq.write_table(pa.table({"x": cells}), tmp_path / "mutated.parquet")
    done = subprocess.run([sys.executable, "-c", UNDER_A_CAP, tmp_path], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert all(100 < int(whole) < len(cells) - 100 for whole in done.stdout.split()) and done.stdout
