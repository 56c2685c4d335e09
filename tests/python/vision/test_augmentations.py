"""Filters, augmentations, views and lists of sizes, held against torchvision and Pillow."""

import collections
import pickle

import numpy as np
import PIL.Image
import pyarrow as pa
import pytest
import sheaf
import torch
from images import decoded, distance, encoded, flat, planes, scene, upright
from scipy.stats import ks_2samp
from torchvision.transforms import v2

IMAGE = scene(1, 20, 36)
TENSOR = torch.from_numpy(planes(IMAGE).copy())


def drawn(count, image=IMAGE, **options):
    return decoded([encoded(image)] * count, sheaf.Image(**options))["x"]


def nearest(images, candidates):
    """For each image, the position of the candidate that is most like it, and their mean difference in levels."""
    flat = (torch.as_tensor(each).flatten(1).float() for each in (images, candidates))
    found = (torch.cdist(*flat, p=1) / images[0].size).min(1)
    return found.indices.numpy(), found.values.numpy()


@pytest.mark.parametrize("mode", ["rgb", "gray", "rgba"])
@pytest.mark.parametrize(("name", "levels"), [("bicubic", 0.6), ("nearest", 0)])
def test_filters_are_pillows_however_the_image_is_stored(name, levels, mode):
    cells = [encoded(scene(turn, mode="RGBA"), orientation=turn) for turn in range(1, 9)]
    filter = getattr(PIL.Image, name.upper())
    for size in [(20, 28), (9, 13), (61, 70)]:
        batch = decoded(cells, sheaf.Image(resize=size, filter=name, mode=mode))
        for ours, cell in zip(batch["x"], cells, strict=True):
            assert distance(ours, upright(cell, mode).resize(size[::-1], filter)) <= levels * (
                2 if mode == "rgba" else 1
            )
    batch = decoded(cells, sheaf.Image(16, crop="random_resized", filter=name, mode=mode, boxes=True))
    for ours, cell, (top, left, height, width) in zip(batch["x"], cells, batch["x_box"], strict=True):
        crop = upright(cell, mode).crop((left, top, left + width, top + height))
        assert distance(ours, crop.resize((16, 16), filter)) <= levels * (2 if mode == "rgba" else 1)


def test_bicubic_floats_stay_between_black_and_white():
    edge = PIL.Image.fromarray(np.repeat(np.uint16([[0, 65535]]), 4, 1).repeat(4, 0))
    values = drawn(1, edge, resize=(9, 19), filter="bicubic", mode="gray", dtype="float32")
    assert (values.min(), values.max()) == (0, 1)


@pytest.mark.parametrize("padding", [2, 7])
def test_padding_is_a_black_border_before_a_random_crop(padding):
    original = scene(0, 5, 6)
    image = sheaf.Image((5, 6), crop="random", padding=padding, flip=0.5, boxes=True)
    batch = decoded([encoded(original)] * 300, image)
    padded = np.pad(planes(original), [(0, 0), (padding, padding), (padding, padding)])
    corners = batch["x_box"][:, :2] + padding
    for ours, (top, left), flipped in zip(batch["x"], corners, batch["x_flipped"], strict=True):
        assert np.array_equal(ours[..., ::-1] if flipped else ours, padded[:, top : top + 5, left : left + 6])
    assert set(corners[:, 0]) == set(corners[:, 1]) == set(range(2 * padding + 1))


def operations(policy, magnitudes, image=TENSOR):
    """Each operation of torchvision's policy at these magnitudes, with its name and its chance."""
    for name, (values, is_signed) in policy._AUGMENTATION_SPACE.items():
        values = values(31, *image.shape[1:])
        amounts = [0.0] if values is None else [float(values[at]) for at in magnitudes]
        amounts += [-amount for amount in amounts] if is_signed else []
        for amount in amounts:
            result = policy._apply_image_or_video_transform(image, name, amount, policy.interpolation, policy._fill)
            yield name, 1 / 14 / len(amounts), result


@pytest.mark.parametrize(
    ("ours", "theirs", "magnitudes", "count"),
    [("trivial", v2.TrivialAugmentWide(), range(31), 1000)]
    + [(("rand", 1, magnitude), v2.RandAugment(), [magnitude], 250) for magnitude in (9, 15, 30)],
)
def test_a_policy_draws_torchvisions_operations_as_often(ours, theirs, magnitudes, count):
    names, chances, results = zip(*operations(theirs, magnitudes), strict=True)
    results = torch.stack(results)
    found, levels = nearest(drawn(count, policy=ours), results)
    assert levels.max() < 1
    # At the least magnitude every operation is the identity, so torchvision's draws are named in the same way.
    sampled = np.random.default_rng(0).choice(len(names), 20_000, p=chances)
    sampled = nearest(results.numpy(), results)[0][sampled]
    shares = [collections.Counter(names[at] for at in each) for each in (found, sampled)]
    for name in names:
        assert abs(shares[0][name] - count * shares[1][name] / 20_000) < 4 * (count / 12) ** 0.5, name
    assert ks_2samp(found, sampled).pvalue > 1e-3


def test_rand_applies_two_operations_in_turn():
    policy = v2.RandAugment()
    pairs = [second for *_, first in operations(policy, [9]) for *_, second in operations(policy, [9], first)]
    ours = drawn(100, policy="rand")
    assert np.quantile(nearest(ours, torch.stack(pairs))[1], 0.9) < 1
    assert np.median(nearest(ours, torch.stack([first for *_, first in operations(policy, [9])]))[1]) > 3


JITTERS = [v2.functional.adjust_brightness, v2.functional.adjust_contrast, v2.functional.adjust_saturation]
JITTERS += [v2.functional.adjust_hue]


@pytest.mark.parametrize("which", range(4))
def test_each_jitter_is_torchvisions_and_uniform(which):
    amounts = np.linspace(-0.4, 0.4, 321) + (which < 3)
    jitter = [0.4 * (at == which) for at in range(4)]
    found, levels = nearest(drawn(200, jitter=jitter), torch.stack([JITTERS[which](TENSOR, x) for x in amounts]))
    assert levels.max() < 1 and ks_2samp(amounts[found], amounts).pvalue > 1e-2


def test_jitters_come_in_any_order():
    bright, contrast = (lambda image: JITTERS[0](image, 1.8)), (lambda image: JITTERS[1](image, 0.4))
    orders = torch.stack([bright(contrast(TENSOR)), contrast(bright(TENSOR))])
    found, levels = nearest(drawn(100, jitter=[(1.8, 1.8), (0.4, 0.4), 0, 0]), orders)
    assert levels.max() < 1 and 30 < found.sum() < 70
    assert np.array_equal(drawn(4, jitter=0.3), drawn(4, jitter=(0.3, 0.3, 0.3, 0)))


def test_gray_and_blur_are_torchvisions_and_have_their_chances():
    found, levels = nearest(drawn(200, gray=0.2), torch.stack([TENSOR, v2.functional.rgb_to_grayscale(TENSOR, 3)]))
    assert levels.max() < 1 and 20 < found.sum() < 60
    sigmas = np.linspace(0.1, 2, 39)
    blurred = torch.stack([v2.functional.gaussian_blur(TENSOR, [23, 23], [sigma] * 2) for sigma in sigmas])
    found, levels = nearest(drawn(100, blur=1), blurred)
    assert levels.max() < 0.3 and ks_2samp(sigmas[found].clip(0.3), sigmas.clip(0.3)).pvalue > 1e-2
    assert 30 < (drawn(100, blur=0.5) != TENSOR.numpy()).any((1, 2, 3)).sum() < 60


@pytest.mark.parametrize("channels", ["first", "last"])
def test_erasing_zeroes_torchvisions_rectangles_after_normalising(channels):
    white = PIL.Image.new("RGB", (24, 16), "white")
    ours = drawn(500, white, erase=0.7, dtype="float32", mean=0.5, std=0.25, channels=channels)
    ours = ours if channels == "first" else ours.transpose(0, 3, 1, 2)
    torch.manual_seed(0)
    theirs = np.stack([v2.RandomErasing(0.7)(torch.full((3, 16, 24), 2.0)) for _ in range(500)])
    assert set(ours.ravel()) == {0, 2} and (ours == ours[:, :1]).all()
    for axis in (1, 2):
        lines = [(each[:, 0] == 0).any(axis) for each in (ours, theirs)]
        assert ks_2samp(*(each.sum(1) for each in lines)).pvalue > 1e-3
        assert ks_2samp(*(each.argmax(1) for each in lines)).pvalue > 1e-3


RECIPE = {"crop": "random_resized", "flip": 0.5, "policy": "rand", "jitter": (0.4, 0.4, 0.4, 0.1), "gray": 0.2}
RECIPE |= {"blur": 0.5, "erase": 0.3}


def test_a_recipe_is_the_same_in_every_layout_and_depth():
    plain = drawn(40, size=12, **RECIPE)
    assert np.array_equal(drawn(40, size=12, channels="last", **RECIPE).transpose(0, 3, 1, 2), plain)
    assert np.allclose(drawn(40, size=12, dtype="float32", **RECIPE) * 255, plain, atol=1e-3)
    assert np.array_equal(drawn(40, size=12, mode="rgba", **RECIPE)[:, :3], plain)
    gray = IMAGE.convert("L")
    deep = PIL.Image.fromarray(np.asarray(gray).astype(np.uint16) * 257)
    bytes, floats = (drawn(40, each, size=12, mode="gray", dtype="float32", **RECIPE) for each in (gray, deep))
    assert np.median(np.abs(bytes - floats).mean((1, 2, 3))) < 2 / 255


@pytest.mark.parametrize("size", [(1, 1), (1, 5), (2, 2), (4, 1)])
def test_the_smallest_images_take_every_operation(size):
    assert drawn(60, size=size, **RECIPE).shape == (60, 3, *size)


def test_batches_do_not_depend_on_threads_ranks_or_pickling():
    table = pa.table({"x": [encoded(scene(seed, 16, 16)) for seed in range(12)]})
    image = sheaf.Image(8, **RECIPE)

    def epoch(**options):
        loader = sheaf.Loader(table, 3, shuffle=True, decode={"a": ("x", image), "b": ("x", image)}, **options)
        return [np.stack([batch["a"], batch["b"]]) for batch in pickle.loads(pickle.dumps(loader))]

    assert np.array_equal(epoch(threads=1), epoch(threads=3))
    assert np.array_equal(epoch(threads=1), epoch(rank=0, world_size=2) + epoch(rank=1, world_size=2))


def test_the_images_of_a_row_share_their_draws():
    frames = decoded([[encoded(IMAGE)] * 3] * 8, sheaf.Image(8, **RECIPE))["x"]
    assert (frames == frames[:, :1]).all() and (frames != frames[:1]).any()


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_each_view_is_what_it_would_be_alone(format, tmp_path):
    names = [f"{turn}.image" for turn in (1, 3, 6, 7)]
    for name in names:
        (tmp_path / name).write_bytes(encoded(scene(0, 50, 70), format, orientation=int(name[0])))
    views = {
        "a": sheaf.Image(16, root=tmp_path, **RECIPE),
        "b": sheaf.Image(16, root=tmp_path, **RECIPE),
        "kept": sheaf.Image(20, resize=24, root=tmp_path, mode="gray", dtype="float32"),
        "part": sheaf.Image(9, crop="random", root=tmp_path),
        "stored": sheaf.Image(root=tmp_path, exif=False),
    }
    table = pa.table({"x": [{"path": name} for name in names], "id": range(4)})
    loader = sheaf.Loader(table, 4, decode={key: ("x", image) for key, image in views.items()})
    for epoch in range(2):
        (batch,) = loader.epoch(epoch)
        assert list(batch) == list(loader.spec) == [*views, "stored_size", "id"]
        for key, image in views.items():
            (alone,) = sheaf.Loader(pa.table({key: names}), 4, decode={key: image}).epoch(epoch)
            assert np.array_equal(batch[key], alone[key]), key
    assert (batch["a"] != batch["b"]).any() and (batch["stored_size"] == (50, 70)).all()


def test_a_damaged_image_is_masked_in_each_view_and_counted_once():
    table = pa.table({"x": [flat(9), b"junk"]})
    image = sheaf.Image(2, damaged="mask")
    loader = sheaf.Loader(table, 2, decode={"x": image, "b": ("x", image)})
    (batch,) = loader
    assert batch["x_mask"].tolist() == batch["b_mask"].tolist() == [True, False]
    assert loader.stats.pictures_damaged == 1
    with pytest.raises(sheaf.SheafError, match=r"column 'x'.*row 1"):
        list(sheaf.Loader(table, 2, decode={"a": ("x", image), "b": ("x", sheaf.Image(2))}))


SIZES = [(8, 8), (6, 12), (12, 6)]
SHAPES = [(10, 11), (9, 20), (30, 14), (11, 10), (7, 13)]
CHOSEN = [0, 1, 2, 0, 1]


def shaped(count):
    cells = [encoded(scene(at, *shape)) for at, shape in enumerate(SHAPES)]
    cells[2] = encoded(scene(2, 14, 30), orientation=6)
    return pa.table({"x": [cells[row % 5] for row in range(count)], "id": range(count)})


def test_each_image_covers_the_size_nearest_to_its_shape():
    table = shaped(5)
    for batch in sheaf.Loader(table, 4, bucket="x", decode={"x": sheaf.Image(SIZES)}):
        for ours, row in zip(batch["x"], batch["id"], strict=True):
            image, size = upright(table["x"][row].as_py()), SIZES[CHOSEN[row]]
            scale = max(size[0] / image.height, size[1] / image.width)
            covering = v2.Resize([round(image.height * scale), round(image.width * scale)])(image)
            assert distance(ours, v2.CenterCrop(size)(covering)) < 1
    (batch,) = sheaf.Loader(table, 5, decode={"x": sheaf.Image(SIZES, crop="random_resized")})
    assert batch["x_size"].tolist() == [list(SIZES[at]) for at in CHOSEN]


@pytest.mark.parametrize(
    "options", [{}, {"memory": 9000}, {"world_size": 3}, {"world_size": 2, "tail": "pad"}], ids=str
)
def test_a_bucketed_batch_has_one_size_and_every_row_comes_once(options):
    table, ranks = shaped(43), []
    for rank in range(options.get("world_size", 1)):
        ranked = options | {"rank": rank} if "world_size" in options else options
        loader = sheaf.Loader(table, 4, shuffle=True, bucket="x", decode={"x": sheaf.Image(SIZES)}, **ranked)
        count = len(loader)
        ranks.append(list(loader))
        assert len(ranks[-1]) == count == len(ranks[0])
    batches = [batch for batches in ranks for batch in batches]
    for batch in batches:
        assert {SIZES[CHOSEN[row % 5]] for row in batch["id"]} == {batch["x"].shape[2:]}
        assert len(batch["id"]) == 4 or "tail" not in options
    rows = np.concatenate([batch["id"][batch.get("row_mask", slice(None))] for batch in batches])
    assert sorted(rows) == list(range(43))


def test_buckets_of_sizes_resume_and_drop_short_batches():
    def loader(sizes=SIZES, batch_size=4, **options):
        image = sheaf.Image(sizes, crop="random", flip=0.5)
        return sheaf.Loader(shaped(43), batch_size, shuffle=True, bucket="x", decode={"x": image}, **options)

    first, second = loader(), loader()
    batches = iter(first)
    next(batches)
    state = first.state_dict()
    second.load_state_dict(state)
    assert all(np.array_equal(one["x"], other["x"]) for one, other in zip(batches, second, strict=True))
    with pytest.raises(sheaf.SheafError):
        loader(SIZES[:2]).load_state_dict(state)
    assert [len(batch["id"]) for batch in loader(tail="drop")] == [4] * 10
    with pytest.raises(ValueError, match="an epoch has no batch"):
        list(loader(batch_size=30, tail="drop"))
    with pytest.raises(ValueError, match="max_tokens does not go with a list of sizes"):
        loader(max_tokens=100)


def test_the_sizes_of_files_come_from_their_headers(tmp_path):
    noise = PIL.Image.fromarray(np.random.default_rng(0).integers(0, 256, (110, 220, 3), np.uint8))
    files = {"a.png": encoded(noise, orientation=6), "b.jpg": encoded(noise, "JPEG", quality=100, subsampling=0)}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    image = sheaf.Image(SIZES, root=tmp_path, damaged="mask")
    loader = sheaf.Loader(pa.table({"x": [*files, "missing.jpg"]}), 2, bucket="x", decode={"x": image})
    shapes = [batch["x"].shape[2:] for batch in loader if batch["x_mask"].all()]
    assert shapes == [(6, 12), (12, 6)] and loader.stats.pictures_damaged == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"filter": "lanczos"}, "filter must be one of"),
        ({"size": 4, "padding": 2}, "padding is only used by crop='random'"),
        ({"policy": "auto"}, "policy must be one of"),
        ({"policy": ("rand", 2, 31)}, "magnitude from 0 to 30"),
        ({"policy": ("trivial", 2, 3)}, r"\('rand', count, magnitude\)"),
        ({"jitter": -0.1}, "0 or more"),
        ({"jitter": float("nan")}, "0 or more"),
        ({"jitter": (0, 0, 0, 0.6)}, "hue must be from -0.5 to 0.5"),
        ({"jitter": (0.1, 0.2)}, "brightness, contrast, saturation, hue"),
        ({"blur": 2}, "blur must be a probability"),
        ({"mode": "index", "jitter": 0.1}, "would change the ids"),
        ({"mode": "index", "dtype": "float32"}, "must be an integer"),
        ({"size": SIZES, "resize": 8}, "resize does not go with a list of sizes"),
        ({"size": [(4, 0)]}, "at least 1"),
        ({"along": {"b": "cxcywh"}}, "along must be one of"),
    ],
)
def test_options_that_fit_no_image_are_rejected(options, message):
    with pytest.raises(sheaf.SheafError, match=message):
        sheaf.Image(**options)
