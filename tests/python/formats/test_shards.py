"""WebDataset shards, held against the webdataset library."""

import gzip
import io
import json
import lzma
import os
import pickle
import random
import re
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import PIL.Image
import pyarrow as pa
import pytest
import sheaf
import soundfile
import webdataset
from archives import npy, tar_of
from images import flat
from paths import ROOT
from servers import S3, Traffic, Web, serving

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def shard(members, name="0.tar", **options):
    contents = members if isinstance(members, bytes) else tar_of(members, **options)
    Path(name).write_bytes(gzip.compress(contents, 1) if name.endswith("gz") else contents)
    return name


def rows(source, **options):
    return pa.table(sheaf.Dataset(source, **options)).to_pylist()


def numbered(first, count, size):
    """Members whose bytes follow from their number."""
    members = {}
    for number in range(first, first + count):
        members[f"{number:05}.bin"] = random.Random(number).randbytes(size)
        members[f"{number:05}.cls"] = b"%d" % number
        members[f"{number:05}.json"] = json.dumps({"score": number % 10}).encode()
    return members


def checked_numbers(batches):
    numbers = []
    for batch in batches:
        for number, contents in zip(batch["cls"].tolist(), batch["bin"], strict=True):
            assert contents == random.Random(number).randbytes(len(contents))
            numbers.append(number)
    return numbers


@pytest.mark.parametrize("suffix", ["tar", "tgz"])
@pytest.mark.parametrize("cache", [None, "cache"])
def test_rows_are_those_of_webdataset(suffix, cache):
    rng, paths = np.random.default_rng(0), [f"{number:02}.{suffix}" for number in range(3)]
    for part, path in enumerate(paths):
        with open(path, "wb") as file, webdataset.TarWriter(file, compress=suffix == "tgz") as writer:
            for row in range(12):
                sample = {
                    "__key__": f"v1.0/{'long' * 40 * (row == 3)}é{part}-{row}",
                    "txt": "a café\n" * int(rng.choice([0, 1, 50, 10_000])),
                    "cls": int(rng.integers(-5, 1000)),
                    "json": {"size": [row, 1.5], "by": {"name": f"n{row}"}, "pad": "x" * 70_000 * (row == 5)},
                    "depth.npy": rng.random((3, 40), np.float32),
                    "bin": rng.bytes(int(rng.choice([0, 100, 512, 3000, 40_000, 300_000]))),
                    "only.cls": row,
                }
                writer.write({key: sample[key] for key in sample if key != "only.cls" or (part and row % 2)})
    expected = [
        {"only.cls": None} | {key: sample[key] for key in sample if key not in ("__url__", "__local_path__")}
        for sample in webdataset.WebDataset(paths, shardshuffle=False).decode()
    ]
    expected = [sample | {"depth.npy": sample["depth.npy"].tolist()} for sample in expected]
    for source in ["{00..02}." + suffix, "."]:
        assert rows(source, cache=cache) == expected
    data = sheaf.Dataset(paths, columns=["json.by.name", "bin"], where="json.by.name IN ('n1', 'n7')", cache=cache)
    assert data[:]["bin"] == [sample["bin"] for sample in expected if sample["json"]["by"]["name"] in ("n1", "n7")]


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_an_archive_of_a_folder(format):
    long = "d" * 90 + "/" + "e" * 90
    members = {
        "set.v2": {"type": tarfile.DIRTYPE},
        "set.v2/a.JPG": b"A" * 600,
        "set.v2/._a.JPG": b"attributes",
        f"{long}.jpg": b"B",
        "LICENSE": b"",
        "__meta__/info.json": b"{}",
        "set.v2/a.txt": b"first",
        "../up.jpg": {"type": tarfile.LNKTYPE, "linkname": "set.v2/a.JPG"},
        "link.jpg": {"type": tarfile.SYMTYPE, "linkname": "0.tar"},
    }
    joined = tar_of(members, format) + tar_of({"z.txt": b"last"})
    for name in ["0.tar", "0.tar.gz"]:
        assert rows(shard(joined, name)) == [
            {"__key__": "set.v2/a", "jpg": b"A" * 600, "txt": "first"},
            {"__key__": long, "jpg": b"B", "txt": None},
            {"__key__": "../up", "jpg": b"A" * 600, "txt": None},
            {"__key__": "z", "jpg": None, "txt": "last"},
        ]
    assert sorted(os.listdir()) == ["0.tar", "0.tar.gz"] and not Path("../up.jpg").exists()


def test_arrays_keep_their_values_and_shapes():
    rng = np.random.default_rng(0)
    columns = {
        "fixed": [rng.random((2, 3), np.float32) for _ in range(3)],
        "frames": [rng.integers(0, 99, (length, 4), np.int16) for length in (0, 70, 2)],
        "turned": [np.asfortranarray(rng.random((2, 3, length))) for length in (4, 5, 1)],
        "big": [rng.integers(0, 9999, 3).astype(">i4") for _ in range(3)],
        "widened": [np.array(1, np.uint8), np.array(-2, np.int8), np.array(3, np.int16)],
        "flags": [rng.random(length) < 0.5 for length in (9, 1, 3)],
    }
    members = {f"{row}.{name}.npy": npy(arrays[row]) for row in range(3) for name, arrays in columns.items()}
    data = sheaf.Dataset(shard(members | {"3.txt": b""}))
    for name, arrays in columns.items():
        assert pa.table(data)[f"{name}.npy"].to_pylist() == [array.tolist() for array in arrays] + [None]
    batch = data[:3]
    assert batch["fixed.npy"].dtype == np.float32 and batch["fixed.npy"].shape == (3, 2, 3)
    assert batch["frames.npy"].shape == (3, 70, 4) and batch["frames.npy_mask"].sum(1).tolist() == [0, 70, 2]


def test_compressed_members_on_request():
    members = {"a.txt.gz": b"hello" * 99_999, "a.json.gz": b"[1, 2]", "a.npy.gz": npy(np.arange(500))}
    members = {name: gzip.compress(contents) for name, contents in members.items()}
    assert rows(shard(members)) == [{"__key__": "a"} | {name[2:]: contents for name, contents in members.items()}]
    assert rows("0.tar", format="webdataset:decompress") == [
        {"__key__": "a", "txt.gz": "hello" * 99_999, "json.gz": [1, 2], "npy.gz": list(range(500))}
    ]


def test_images_are_decoded_and_a_missing_one_is_located():
    PIL.Image.new("L", (4, 4), 77).save(file := io.BytesIO(), "PNG")
    data = sheaf.Dataset(shard({"a.png": file.getvalue(), "b.cls": b"1", "c.png": b"junk"}), columns=["png"])
    with pytest.raises(sheaf.SheafError, match=r"0\.tar, column 'png', row 1"):
        list(sheaf.Loader(data, 3, decode={"png": sheaf.Image(2)}))
    (batch,) = sheaf.Loader(data, 3, decode={"png": sheaf.Image(2, damaged="mask")})
    assert batch["png"][:, 0, 0, 0].tolist() == [77, 0, 0] and batch["png_mask"].tolist() == [True, False, False]


def test_clips_are_decoded():
    video = next(ROOT.glob("data/robot/**/*.mp4"))
    (batch,) = sheaf.Loader(shard({"a.mp4": video.read_bytes()}), 1, decode={"mp4": sheaf.Image(8, frames=3)})
    (expected,) = sheaf.Loader({"mp4": [video.name]}, 1, decode={"mp4": sheaf.Image(8, frames=3, root=video.parent)})
    np.testing.assert_array_equal(batch["mp4"], expected["mp4"])


def test_audio_clips_are_decoded():
    samples = np.linspace(-0.5, 0.5, 900)
    soundfile.write(file := io.BytesIO(), samples, 8000, format="FLAC")
    (batch,) = sheaf.Loader(shard({"a.flac": file.getvalue()}), 1, decode={"flac": sheaf.Audio(8000)})
    np.testing.assert_allclose(batch["flac"][0], samples, atol=1e-4)


@pytest.mark.parametrize("suffix", ["tar", "tgz"])
def test_streaming_on_ranks_with_a_resume(suffix):
    paths = [shard(numbered(100 * part, 100, 2000), f"{part}.{suffix}") for part in range(4)]
    data = sheaf.Dataset(paths, where="json.score < 9")

    def loader(data, rank):
        return sheaf.Loader(data, 20, shuffle=True, memory="256KiB", rank=rank, world_size=2)

    first, second = (checked_numbers(loader(data, rank)) for rank in (0, 1))
    assert len(data) == 360 and sorted(first + second) == [number for number in range(400) if number % 10 < 9]
    assert len({number // 100 for number in first[:20]}) > 2

    next(iter(stopped := loader(data, 1)))
    for later in [
        loader(pickle.loads(pickle.dumps(data)), 1),
        loader(sheaf.Dataset(paths, where="json.score < 9", cache="cache"), 1),
    ]:
        later.load_state_dict(stopped.state_dict())
        assert checked_numbers(later) == second[20:]

    shard(numbered(1, 100, 2000), paths[0])
    with pytest.raises(sheaf.SheafError, match="data"):
        loader(sheaf.Dataset(paths, where="json.score < 9"), 1).load_state_dict(stopped.state_dict())


def test_a_shard_that_changes_is_never_misread():
    data = sheaf.Dataset(shard(numbered(0, 3, 900)), cache="cache")
    shard(numbered(5, 30, 700))
    with pytest.raises(sheaf.SheafError, match=r"0\.tar.*has changed"):
        data[:]
    assert checked_numbers([sheaf.Dataset("0.tar", cache="cache")[:]]) == list(range(5, 35))
    for entry in Path("cache").iterdir():
        entry.write_bytes(b"\xff" + entry.read_bytes()[1:])
    assert checked_numbers([sheaf.Dataset("0.tar", cache="cache")[:]]) == list(range(5, 35))


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="counts open files")
@pytest.mark.parametrize("cache", [None, "cache"])
def test_many_shards_hold_few_files_open(cache):
    paths = [shard(numbered(part, 1, 300), f"{part}.tgz") for part in range(150)]
    before = len(os.listdir("/proc/self/fd"))
    data = sheaf.Dataset(paths, cache=cache)
    assert len(os.listdir("/proc/self/fd")) < before + 10
    assert checked_numbers([data[:]]) == list(range(150))


@pytest.mark.parametrize("name", ["0.tar", "0.tgz"])
@pytest.mark.parametrize(("end", "key"), [(2048 + 100, "a"), (2048, "a"), (2560 + 700, "b"), (4096, "b")])
def test_a_cut_shard_names_its_key(name, end, key):
    whole = tar_of({"a.bin": bytes(1500), "b.bin": bytes(1500), "c.bin": b"1"})
    with pytest.raises(sheaf.SheafError, match=f"{name}.*the key '{key}'.*truncated"):
        sheaf.Dataset(shard(whole[:end], name))


def test_other_damage_to_a_shard():
    whole = tar_of(numbered(0, 9, 5000))
    for contents, cause in [
        (b"", "truncated"),
        (gzip.compress(whole)[:-5], "truncated"),
        (whole[:5632] + bytes(512) + whole[6144:], "after the member '00000.bin'.*expected a tar header"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (tar_of({f"photo.{number}.jpg": b"" for number in range(1001)}), "more than 1000 suffixes"),
    ]:
        with pytest.raises(sheaf.SheafError, match=rf"0\.tar.*{cause}"):
            sheaf.Dataset(shard(contents))


@pytest.mark.parametrize("between", [[], [("c.jpg", b"")]])
def test_a_repeated_member_is_rejected(between):
    with pytest.raises(sheaf.SheafError, match=r"0\.tar, column 'jpg', row 1: the key 'b' has two members"):
        sheaf.Dataset(shard([("a.jpg", b""), ("b.jpg", b"1"), *between, ("b.JPG", b"2")]))


@pytest.mark.parametrize("name", ["0.tar", "0.tgz"])
@pytest.mark.parametrize("kind", [tarfile.REGTYPE, tarfile.GNUTYPE_LONGNAME, tarfile.XHDTYPE])
@pytest.mark.parametrize("size", [1 << 30, 1 << 40, (1 << 64) - 1])
def test_a_huge_claim_is_rejected(name, kind, size):
    header = tarfile.TarInfo("a.txt")
    header.type, header.size = kind, size
    with pytest.raises(sheaf.SheafError, match=r"truncated|over the limit"):
        sheaf.Dataset(shard(header.tobuf(tarfile.GNU_FORMAT) + bytes(2048), name))


@pytest.mark.parametrize(
    ("suffix", "good", "bad", "cause"),
    [
        ("cls", b" 7\n", b"cat", "expected an integer, found 'cat'"),
        ("txt", b"a", b"caf\xe9", "UTF-8"),
        ("json", b"{}", b'{"a": ', "not valid JSON"),
        ("json", b"[]", b"[" * 50_000, "not valid JSON"),
        ("npy", npy([1]), npy(np.array([{}])), "pickle"),
        ("npy", npy([1]), npy([[1]]), "axes"),
        ("npy", npy([1]), npy([1]).replace(b"(1,), }       ", b"(99999999,), }"), "claims the shape"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_member_spoils_only_its_column(suffix, good, bad, cause):
    shard({f"a.{suffix}": good, f"b.{suffix}": bad, "b.bin": b"1"})
    with pytest.raises(
        sheaf.SheafError, match=rf"0\.tar, column '{suffix}', row 1: at the key 'b'.*{cause}"
    ) as rejection:
        next(iter(sheaf.Loader("0.tar", 1)))
    assert rows("0.tar", columns=["bin"]) == [{"bin": None}, {"bin": b"1"}]
    spec = eval(re.search("spec=(.*)", str(rejection.value))[1])
    assert rows("0.tar", spec=spec)[1][suffix] in (bad, bad.decode("latin1"))


def test_json_of_mixed_kinds_spoils_only_its_field():
    shard({"a.json": b'{"n": 1, "id": 5}', "b.json": b'{"n": 2.5, "id": "x", "cut": "\\ud83d"}'})
    with pytest.raises(sheaf.SheafError, match=r"column 'json.id', row 1: expected a number as in row 0"):
        rows("0.tar")
    assert sheaf.Dataset("0.tar", columns={"n": "json.n"})[:]["n"].tolist() == [1, 2.5]
    assert rows("0.tar", spec={"json.id": sheaf.Spec((), str)})[0]["json"] == {"n": 1, "id": "5", "cut": None}


def test_changed_bytes_give_rows_or_an_error():
    members = {"a.json": b'{"a": [{"n": 1}, {"b": "c"}]}', "a.npy": npy(np.ones((2, 2), order="F")), "a.cls": b"1"}
    whole = tar_of(members | {"b" * 101 + ".txt": b"text"}).rstrip(b"\0") + bytes(1020)
    rng, outcomes = random.Random(0), set()
    for _ in range(400):
        changed = bytearray(whole)
        for at in rng.sample([at for at, byte in enumerate(whole) if byte], 2):
            changed[at] = rng.choice([rng.randrange(256), *b"0179xLKS1 ,"])
        # Without the right sum, no change to a header would get past it.
        for at in [at for at in range(0, len(whole), 512) if whole[at + 257 : at + 262] == b"ustar"]:
            changed[at + 148 : at + 156] = b"%06o\0 " % tarfile.calc_chksums(changed[at : at + 512])[0]
        try:
            data = sheaf.Dataset(shard(bytes(changed)))
            table = pa.table(data)
            table.validate(full=True)
            outcomes.add(len(table) == len(data))
        except sheaf.SheafError as error:
            outcomes.add(type(error) is not sheaf.errors.SheafBugError and "rejected")
    assert outcomes == {True, "rejected"}


@pytest.fixture
def served(monkeypatch):
    """Four shards of 3 MB, by their URL's braces, and their server's traffic."""
    files, traffic = {f"/{part}.tar": tar_of(numbered(100 * part, 100, 30_000)) for part in range(4)}, Traffic()
    with serving(monkeypatch) as serve:
        yield serve(traffic.watch(Web), files) + "/{0..3}.tar", traffic, sum(map(len, files.values()))


def test_remote_shards_are_read_once_an_epoch_in_large_ranges(served):
    url, traffic, size = served
    data = sheaf.Dataset(url, where="json.score >= 0")
    assert len(data) == 400 and sum(traffic.sizes) < 1.01 * size and len(traffic.sizes) <= 16
    for memory in ["1GiB", "8MB"]:
        traffic.clear()
        assert sorted(checked_numbers(sheaf.Loader(data, 50, shuffle=True, memory=memory))) == list(range(400))
        assert sum(traffic.sizes) < 1.1 * size and len(traffic.sizes) <= 16
    traffic.clear()
    assert len(checked_numbers(sheaf.Loader(data, 50, shuffle=True, memory="8MB", rank=1, world_size=4))) == 100
    assert sum(traffic.sizes) < 0.3 * size


def test_ranks_index_each_remote_shard_once_into_a_cache(served):
    url, traffic, size = served

    def open_it(url):
        return sheaf.Dataset(url, cache="cache", storage_options={"cache_size": "0"})

    with ThreadPoolExecutor(3) as ranks:
        assert [len(data) for data in ranks.map(open_it, [url] * 3)] == [400] * 3
    assert sum(traffic.sizes) < 1.01 * size
    traffic.clear()
    assert open_it(url.replace("0..3", "1..2")).select("cls")[:]["cls"].tolist() == list(range(100, 300))
    assert traffic.sizes == [1, 1]


def test_large_remote_members_are_skipped_on_opening(monkeypatch):
    files, traffic = {"set/0.tar": tar_of(numbered(0, 4, 3 << 20))}, Traffic()
    files["set/1.tgz"] = gzip.compress(tar_of(numbered(4, 2, 900)))
    with serving(monkeypatch) as serve:
        endpoint = serve(traffic.watch(S3), files)
        options = {"endpoint": endpoint, "access_key_id": "dummy", "secret_access_key": "dummy"}
        data = sheaf.Dataset("s3://bucket/set/", storage_options=options)
        assert sum(traffic.sizes) < 1 << 20
        assert checked_numbers([data[:]]) == list(range(6))


@pytest.mark.parametrize(
    ("start", "end", "where"), [(10_000, None, "00001.bin"), (7680, 7680 * 20, "00000.json"), (0, None, "")]
)
def test_the_zeros_of_an_unfinished_download_are_rejected(start, end, where):
    contents = bytearray(tar_of(numbered(0, 30, 5000)))
    contents[start:end] = bytes(len(contents[start:end]))
    with pytest.raises(sheaf.SheafError, match=rf"0\.tar.*{where}.*zeros in place of members"):
        sheaf.Dataset(shard(bytes(contents)))


@pytest.mark.parametrize("blocks", [1, 20, 126, 2048])
def test_joined_archives_of_any_record_size_are_read(blocks, monkeypatch):
    monkeypatch.setattr(tarfile, "RECORDSIZE", 512 * blocks)
    joined = tar_of(numbered(0, 2, 5000)) + tar_of(numbered(2, 1, 5000))
    assert [row["cls"] for row in rows(shard(joined))] == [0, 1, 2]


@pytest.mark.parametrize("order", [[0, 1, 2], [1, 0, 2], [2, 1, 0]])
def test_an_array_made_of_an_empty_list_goes_with_any_other(order):
    arrays = [np.array([]), np.arange(8, dtype=np.int16).reshape(2, 4), np.ones((2, 4), np.int16)]
    data = sheaf.Dataset([shard({"a.npy": npy(arrays[number])}, f"{place}.tar") for place, number in enumerate(order)])
    assert pa.table(data)["npy"].to_pylist() == [arrays[number].tolist() for number in order]
    assert data[:]["npy"].dtype == np.int16 and data[:]["npy"].shape == (3, 2, 4)


def test_images_under_several_suffixes_are_joined_as_the_error_says():
    data = sheaf.Dataset(shard({"a.jpg": flat(10), "b.png": flat(20)}))
    with pytest.raises(sheaf.SheafError, match=re.escape("compute({'image': 'coalesce(jpg, png)'})")):
        list(sheaf.Loader(data, 2, decode={"jpg": sheaf.Image()}))
    (batch,) = sheaf.Loader(data.compute({"image": "coalesce(jpg, png)"}), 2, decode={"image": sheaf.Image()})
    assert batch["image"][:, 0, 0, 0].tolist() == [10, 20]


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_keys_that_are_not_utf_8_stay_apart(format):
    keys = [b"caf\xe9", b"caf\xe8", rb"caf\xe9", rb"caf\x5cxe9", "café".encode(), rb"a\b"]
    members = {f"{key.decode(errors='surrogateescape')}.cls": b"%d" % at for at, key in enumerate(keys)}
    found = rows(shard(members, format=format))
    shown = [r"caf\xe9", r"caf\xe8", r"caf\x5cxe9", r"caf\x5cx5cxe9", "café", r"a\b"]
    assert found == [{"__key__": key, "cls": at} for at, key in enumerate(shown)]


def test_a_shard_packed_with_xz_says_what_to_do():
    Path("0.tar.xz").write_bytes(lzma.compress(tar_of({"a.cls": b"1"})))
    for source in ("0.tar.xz", "."):
        with pytest.raises(sheaf.SheafError, match=r"`xz -d`, which makes a \.tar"):
            sheaf.Dataset(source)
