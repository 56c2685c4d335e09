"""Where images come from, and how they go with lists, windows, packs, ranks, resuming and keeping."""

import itertools
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
from images import decoded, encoded, flat, scene
from model import assert_same_batches
from servers import Web, serving
from sheaf import Image, Pad, Windows

SCENES = pa.table({"id": range(24), "x": [encoded(scene(n, 20 + n, 30), "JPEG") for n in range(24)]})
AUGMENT = Image(8, crop="random_resized", flip=0.5, boxes=True)
KEPT = [Image(8, resize=12), Image(8, resize=12, crop="random", flip=0.5), Image(5, resize=9, crop="random_resized")]


def levels(values):
    return values[..., 0, 0, 0].tolist()


def write_files(folder, count=3):
    (folder / "images").mkdir(parents=True)
    for n in range(count):
        (folder / f"images/{n}.jpg").write_bytes(flat(n + 1))  # The suffix is wrong.
    return [f"images/{n}.jpg" for n in range(count)]


@pytest.mark.parametrize(
    "column",
    [
        lambda paths: pa.array([flat(1), flat(2), flat(3)], pa.large_binary()),
        lambda paths: [{"bytes": flat(n), "path": "not/here.png"} for n in (1, 2, 3)],
        lambda paths: [{"path": paths[0]}, {"bytes": flat(2)}, {"path": paths[2]}],
        lambda paths: [{"bytes": None, "path": path} for path in paths],
        lambda paths: paths,
        lambda paths: pa.array(paths).dictionary_encode(),
    ],
)
def test_a_cell_is_bytes_a_struct_or_a_path(tmp_path, column):
    pq.write_table(pa.table({"x": column(write_files(tmp_path)), "n": [1, 2, 3]}), tmp_path / "index.parquet")
    loader = sheaf.Loader(tmp_path / "index.parquet", 3, decode={"x": Image((4, 6))})
    (batch,) = loader
    assert list(batch) == ["x", "n"] and levels(batch["x"]) == [1, 2, 3]
    assert loader.spec["x"] == sheaf.Spec((3, 4, 6), "uint8") and loader.stats.seconds_decoding > 0


def test_paths_stay_under_their_root(tmp_path):
    paths, secret = write_files(tmp_path / "root"), tmp_path / "secret.png"
    secret.write_bytes(flat(9))
    assert levels(decoded(paths, Image(root=tmp_path / "root"))["x"]) == [1, 2, 3]
    for path in ["../secret.png", str(secret)]:
        with pytest.raises(ValueError, match=r"row 1.*outside"):
            decoded([paths[0], path], Image(root=tmp_path / "root", damaged="mask"))
    with pytest.raises(ValueError, match="root="):
        decoded(paths, Image())


@pytest.mark.parametrize("format", ["images", "parquet"])
def test_each_part_of_a_concat_or_mix_finds_its_own_files(tmp_path, monkeypatch, format):
    monkeypatch.chdir(tmp_path)
    for level, folder in enumerate([tmp_path / "a", tmp_path / "ab"], 1):
        folder.mkdir()
        (folder / "same.png").write_bytes(flat(level))
        if format == "parquet":
            pq.write_table(pa.table({"image": ["same.png"]}), folder / "index.parquet")
    parts = [sheaf.Dataset(folder, format=format) for folder in ("a", "ab")]
    for data in [sheaf.concat(parts, source="part"), sheaf.mix(parts, [1, 1], rows=6, source="part")]:
        (batch,) = sheaf.Loader(data, 6, shuffle=True, decode={"image": Image(resize=(2, 2))})
        assert levels(batch["image"]) == (batch["part"] + 1).tolist()


def test_a_missing_or_damaged_file_is_named_or_masked(tmp_path):
    paths = write_files(tmp_path)
    (tmp_path / paths[1]).unlink()
    (tmp_path / paths[2]).write_bytes(flat(1)[:40])
    with pytest.raises(FileNotFoundError, match=r"'x', row 1.*images/1\.jpg"):
        decoded(paths, Image(root=tmp_path))
    with pytest.raises(ValueError, match=r"'x', row 0.*images/2\.jpg.*truncated"):
        decoded(paths[2:], Image(root=tmp_path))
    assert decoded(paths, Image(root=tmp_path, damaged="mask"))["x_mask"].tolist() == [True, False, False]


def test_remote_images_are_fetched_once_when_cached_and_never_when_skipped(monkeypatch):
    asked = []

    class Counting(Web):
        def do_GET(self):
            asked.append(self.path)
            super().do_GET()

    with serving(monkeypatch) as serve:
        url = serve(Counting, {f"/set/{n}.png": flat(n) for n in range(12)})
        image = Image(resize=(2, 2), root=f"{url}/set")
        first, later = (sheaf.Loader({"x": [f"{n}.png" for n in range(12)]}, 4, decode={"x": image}) for _ in "ab")
        assert [levels(batch["x"]) for batch in first] == np.arange(12).reshape(3, 4).tolist()
        assert len(list(itertools.islice(first, 2))) == 2 and len(asked) == 12
        asked.clear()
        later.load_state_dict(first.state_dict())
        assert [levels(batch["x"]) for batch in later] == [[8, 9, 10, 11]] and len(asked) == 4


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ({"x": [1]}, "found int64"),
        ({"x": [{"bytes": b"", "label": 1}]}, "found a struct with 'x.bytes', 'x.label'"),
        ({"x": [{"path": "a.mp4", "timestamp": "0"}]}, "not a number of seconds"),
        ({"y": [b""]}, "decode names 'x', which is not a column"),
    ],
)
def test_a_column_that_holds_no_images_is_rejected_at_once(data, words):
    with pytest.raises(sheaf.SheafError, match=words):
        sheaf.Loader(pa.table(data), 1, decode={"x": Image()})


def test_nested_columns_patterns_and_casts():
    table = pa.table({"seen": [{"top": flat(1), "wrist": flat(2), "n": 3}], "raw": [flat(4)]})
    decode = {"seen.*p": Image(2), "seen.wrist": Image(2, mode="gray")}
    (batch,) = sheaf.Loader(table, 1, decode=decode, cast={"seen.t*": "float32"})
    assert batch["seen"]["top"].dtype == "float32" and batch["seen"]["wrist"].shape == (1, 1, 2, 2)
    assert (levels(batch["seen"]["top"]), batch["raw"]) == ([1], [flat(4)])
    (arrow,) = sheaf.Loader(table, 1, decode={"raw": Image(2)}, to="arrow")
    assert arrow["raw"].to_numpy_ndarray().shape == (1, 3, 2, 2)


@pytest.mark.parametrize(
    ("pad", "expected", "mask"),
    [
        (Pad(), [[1, 2, 3], [4, 0, 0], [0, 0, 0]], [[1, 1, 1], [1, 0, 0], [0, 0, 0]]),
        (Pad(side="left", fill="edge"), [[1, 2, 3], [4, 4, 4], [0, 0, 0]], [[1, 1, 1], [0, 0, 1], [0, 0, 0]]),
        (Pad(length=2, keep="end"), [[2, 3], [4, 0], [0, 0]], [[1, 1], [1, 0], [0, 0]]),
    ],
)
def test_lists_of_images_are_padded_and_masked(pad, expected, mask):
    batch = decoded([[flat(1), flat(2), flat(3)], [flat(4)], None], Image(), pad=pad)
    assert (levels(batch["x"]), batch["x_mask"].tolist()) == (expected, mask)
    assert (batch["x_size"] == np.where(np.array(expected)[..., None], [4, 6], 0)).all()


def test_a_lists_images_share_one_crop_and_flip_and_columns_do_not():
    clips = [[SCENES["x"][0].as_py()] * 3] * 16
    (batch,) = sheaf.Loader(pa.table({"x": clips, "y": clips}), 16, decode={"*": AUGMENT})
    assert batch["x"].shape == (16, 3, 3, 8, 8) and (batch["x"] == batch["x"][:, :1]).all()
    assert len(np.unique(batch["x_box"], axis=0)) > 12 and (batch["x_box"] != batch["y_box"]).any()


def test_windows_decode_only_the_cells_that_they_hold():
    frames = [{"bytes": flat(n) if n != 3 else b"never read", "path": f"{n}.png"} for n in range(1, 7)]
    data = sheaf.Dataset(pa.table({"episode": [0] * 4 + [1] * 2, "x": frames}), group_by="episode")
    windows = Windows({"x": [-3, 0], "next": ("x", [2]), "raw": ("x", [0])}, sample="last")
    (batch,) = sheaf.Loader(data, 2, windows=windows, decode={"x": Image(2), "next": Image(3)}, pad=Pad(fill="edge"))
    assert (levels(batch["x"]), batch["x_mask"].tolist()) == ([[1, 4], [5, 6]], [[True, True], [False, True]])
    assert batch["next"].shape == (2, 1, 3, 3, 3) and levels(batch["next"]) == levels(batch["raw"]) == [[4], [6]]


def test_a_column_that_windows_leave_out_cannot_be_decoded():
    with pytest.raises(ValueError, match="which the batch does not hold"):
        sheaf.Loader(pa.table({"x": [[flat(1)]], "y": [[1]]}), 1, windows=Windows({"y": [0]}), decode={"x": Image()})


def test_packs_and_buckets_carry_their_rows_images():
    table = pa.table({"x": [flat(1), flat(2), flat(3)], "tokens": [[1, 1, 1], [2], [3, 3]]})
    (batch,) = sheaf.Loader(table, 2, pack=sheaf.Pack(3, strategy="concat"), decode={"x": Image(2, boxes=True)})
    assert (levels(batch["x"]), batch["x_mask"].tolist()) == ([[1, 0], [2, 3]], [[True, False], [True, True]])
    assert batch["x_box"].tolist() == [[[1, 2, 2, 2], [0, 0, 0, 0]], [[1, 2, 2, 2]] * 2]
    batches = sheaf.Loader(table, bucket="tokens", max_tokens=4, decode={"x": Image(2)})
    assert [levels(batch["x"]) for batch in batches] == [[2, 3], [1]]


def augmenting(batch_size=4, **options):
    return sheaf.Loader(SCENES, batch_size, decode={"x": AUGMENT}, **{"shuffle": True} | options)


def test_draws_are_the_same_on_any_threads_or_ranks_and_after_a_resume():
    expected = list(augmenting(threads=1))
    assert_same_batches(augmenting(threads=5), expected)
    assert_same_batches([batch for rank in range(3) for batch in augmenting(rank=rank, world_size=3)], expected)
    assert (next(iter(augmenting(8)))["x"][4:] == expected[1]["x"]).all()
    first, later = augmenting(), augmenting()
    list(itertools.islice(first, 2))
    later.load_state_dict(first.state_dict())
    assert_same_batches(pickle.loads(pickle.dumps(later)), expected[2:])


def test_each_epoch_and_seed_draws_afresh():
    loader, other = (augmenting(24, shuffle=False, seed=seed) for seed in (0, 1))
    boxes = [next(batches)["x_box"] for batches in (iter(loader), iter(loader), iter(other))]
    assert all((a != b).any(1).sum() > 20 for a, b in itertools.combinations(boxes, 2))


@pytest.mark.parametrize("image", KEPT)
def test_keeping_changes_no_value(tmp_path, image):
    def two_epochs(**options):
        data = sheaf.Dataset(tmp_path / "scenes.parquet", cache=options.pop("cache", None))
        loader = sheaf.Loader(data, 5, decode={"x": image}, **options)
        return [*loader, *loader]

    pq.write_table(SCENES, tmp_path / "scenes.parquet")
    size, cache = SCENES.nbytes, tmp_path / "cache"
    never_cached = two_epochs(memory=size // 2)
    assert_same_batches(two_epochs(), never_cached)
    assert_same_batches(two_epochs(memory=(size + 3000) * 8 // 7, cache=cache), never_cached)
    assert 0 < len(list(cache.iterdir())) < 24
    for file in list(cache.iterdir())[::2]:
        file.write_bytes(file.read_bytes()[:-50] + bytes(50))
    assert_same_batches(two_epochs(memory=size // 2, cache=cache), never_cached)


def test_images_are_cached_as_far_as_memory_allows_and_in_the_cache_beyond(tmp_path):
    def kept(name, **options):
        paths = write_files(tmp_path / name, 20)
        data = sheaf.Dataset({"x": paths}, cache=options.pop("cache", None))
        image = Image(resize=(20, 20), root=tmp_path / name, damaged="mask")
        loader = sheaf.Loader(data, 20, decode={"x": image}, **options)
        list(loader)
        for path in paths:
            (tmp_path / name / path).unlink()
        return next(iter(loader))["x_mask"].sum()

    assert kept("all") == 20
    assert 4 <= kept("some", memory=6 * 1200 + 800) <= 6
    assert kept("cached", memory=6 * 1200, cache=tmp_path / "cache") == 20
