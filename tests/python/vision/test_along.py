"""Masks keep their ids, and masks, boxes and points stay on their objects."""

import json
import struct
import subprocess
import sys
import zlib

import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
from archives import npy
from images import decoded, encoded, flat, scene

# What gives the stored image of an upright one, for each orientation.
STORING = [None, None, "FLIP_LEFT_RIGHT", "ROTATE_180", "FLIP_TOP_BOTTOM", "TRANSPOSE", "ROTATE_90", "TRANSVERSE"]
STORING += ["ROTATE_270"]
BOXES = [(4, 6, 16, 12), (28, 18, 14, 16)]


def stored(image, orientation):
    return image.transpose(PIL.Image.Transpose[STORING[orientation]]) if STORING[orientation] else image


def with_palette(ids):
    image = PIL.Image.fromarray(ids.astype(np.uint8), "P")
    image.putpalette(np.random.default_rng(0).integers(0, 256, 768, np.uint8).tobytes())
    return image


def objects():
    """Ids 1 and 2 within their boxes, on a ground of 7."""
    ids = np.full((40, 48), 7)
    for id, (left, top, width, height) in enumerate(BOXES, 1):
        ids[top : top + height, left : left + width] = id
    return ids


def annotated(orientations):
    """Each object is a white channel of the image, which no shear or shift changes."""
    ids = objects()
    image = PIL.Image.fromarray(np.uint8(255) * np.dstack([ids == 1, ids == 2, ids == 7]))
    return pa.table(
        {
            "image": [encoded(stored(image, turn), orientation=turn) for turn in orientations],
            "mask": [encoded(with_palette(ids))] * len(orientations),
            "objects": [[{"bbox": box, "category": at} for at, box in enumerate(BOXES)]] * len(orientations),
            "corners": [[(x, y, x + w, y + h) for x, y, w, h in BOXES]] * len(orientations),
            "points": [[(x + w / 2, y + h / 2) for x, y, w, h in BOXES]] * len(orientations),
        }
    )


ALONG = {"mask": "mask", "objects.bbox": "xywh", "corners": "xyxy", "points": "xy"}


@pytest.mark.parametrize("format", ["PNG", "GIF", "BMP", "TIFF"])
def test_index_gives_the_stored_values_of_a_palette(format):
    ids = np.random.default_rng(0).integers(0, 256, (5, 7))
    batch = decoded([encoded(with_palette(ids), format, optimize=False)], sheaf.Image(mode="index"))
    assert batch["x"].dtype == np.int64 and np.array_equal(batch["x"], [ids])


def test_index_gives_the_stored_values_of_any_depth():
    ids = np.random.default_rng(0).integers(0, 65536, (5, 7))
    deep, bilevel = PIL.Image.fromarray(ids.astype(np.uint16)), PIL.Image.fromarray(ids % 2 == 1)
    gray = PIL.Image.fromarray(ids.astype(np.uint8))
    cases = [(encoded(deep, format), 65536) for format in ("PNG", "TIFF")]
    cases += [(encoded(bilevel, format), 2) for format in ("PNG", "TIFF", "BMP")]
    cases += [(encoded(gray.convert(mode)), 256) for mode in ("L", "LA", "RGB", "RGBA")]
    cases += [(encoded(with_palette(ids % 2**bits), bits=bits, transparency=0), 2**bits) for bits in (1, 2, 4)]
    batch = decoded([cell for cell, _ in cases], sheaf.Image((5, 7), mode="index", dtype="int32"))
    assert np.array_equal(batch["x"], [ids % values for _, values in cases])
    resized = decoded([encoded(deep)], sheaf.Image(resize=(9, 4), mode="index", dtype="uint16"))["x"][0]
    assert np.array_equal(resized, deep.resize((4, 9), PIL.Image.NEAREST))
    with pytest.raises(ValueError, match="does not fit in uint8: pass dtype='int32'"):
        decoded([encoded(deep)], sheaf.Image(mode="index", dtype="uint8"))
    with pytest.raises(sheaf.SheafError, match=r"row 0.*found one of colours"):
        decoded([encoded(scene(0))], sheaf.Image(mode="index"))


GEOMETRIES = [
    {},
    {"resize": (30, 60)},
    {"size": 24, "resize": 30},
    {"size": (50, 30)},
    {"size": 24, "crop": "random", "padding": 6},
    {"size": (24, 32), "crop": "random_resized"},
    {"size": 32, "crop": "random_resized", "resize": 60},
    {"size": [(32, 32), (24, 30)], "crop": "random"},
]


@pytest.mark.parametrize("policy", [None, "rand", "trivial"])
@pytest.mark.parametrize("geometry", GEOMETRIES, ids=str)
def test_masks_boxes_and_points_stay_on_their_objects(geometry, policy):
    image = sheaf.Image(**geometry, flip=0.5, policy=policy, along=ALONG, filter="nearest")
    (batch,) = sheaf.Loader(annotated([*range(1, 9)] * 2), 16, decode={"image": image})
    boxes, corners, points = batch["objects"]["bbox"], batch["corners"], batch["points"]
    assert set(np.unique(batch["mask"])) <= {0, 1, 2, 7} and boxes.dtype == np.float32
    assert np.allclose(np.dstack([boxes[..., :2], boxes[..., :2] + boxes[..., 2:]]), corners, atol=1e-4)
    assert np.array_equal(batch["objects"]["bbox_mask"], batch["corners_mask"])
    for row, (pixels, mask) in enumerate(zip(batch["image"], batch["mask"], strict=True)):
        height, width = mask.shape
        assert (corners[row] >= 0).all() and (corners[row] <= [width, height] * 2).all()
        for at, id in enumerate([1, 2]):
            rows, columns = np.nonzero(mask == id)
            if not policy:
                assert np.array_equal(pixels[at] == 255, mask == id)
            elif len(rows) and not (pixels == pixels[0]).all():
                # A policy may change the colours, and then still gives one object mostly one colour.
                assert (np.median(pixels[:, rows, columns], 1) == pixels[:, rows, columns].T).all(1).mean() > 0.3
            if len(rows) > 20:
                assert batch["corners_mask"][row, at]
                bounds = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
                assert np.abs(corners[row, at] - bounds).max() <= (4.5 if policy else 2)
            if not batch["corners_mask"][row, at]:
                assert len(rows) <= max(mask.shape) and not batch["points_mask"][row, at]
            if batch["points_mask"][row, at]:
                x, y = points[row, at].astype(int)
                assert id in mask[max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2]


def test_a_policy_moves_a_mask_exactly_as_its_image():
    ids = np.random.default_rng(0).integers(1, 256, (12, 16)).astype(np.uint8)
    cells = [encoded(PIL.Image.fromarray(ids))] * 200
    image = sheaf.Image(mode="gray", policy="trivial", along={"mask": ("mask", -100)})
    (batch,) = sheaf.Loader(pa.table({"image": cells, "mask": cells}), 200, decode={"image": image})
    is_moved = (batch["mask"] != ids).any((1, 2))
    assert 45 < is_moved.sum() < 95 and batch["mask"].min() == -100
    assert np.array_equal(batch["mask"][is_moved].clip(0), batch["image"][is_moved, 0])


def test_a_mask_is_turned_by_its_own_orientation_or_by_its_images_if_only_that_fits():
    ids, table = objects(), annotated([6, 6, 3, 1])
    mask = with_palette(ids)
    masks = [encoded(stored(mask, 6), orientation=6), encoded(stored(mask, 6)), encoded(mask)]
    masks += [encoded(with_palette(ids[::2, ::2]))]
    table = pa.table({"image": table["image"], "mask": masks})
    loader = sheaf.Loader(table, 4, decode={"image": sheaf.Image(resize=40, along={"mask": "mask"})})
    for epoch in range(2):
        assert (next(iter(loader.epoch(epoch)))["mask"] == ids).all()


def test_boxes_take_any_list_type_and_null_ones_are_masked():
    fixed = pa.list_(pa.float32(), 4)
    table = pa.table(
        {
            "image": [flat(1, 10, 20)] * 3,
            "plain": [[[1, 2, 3, 4], None, [-5, -5, 10, 100]], [], None],
            "fixed": pa.array([[[1, 2, 3, 4]], [[1, None, 3, 4], [30, 0, 5, 5]], []], pa.list_(fixed)),
            "one": [[1.0, 2, 3, 4], None, [0, 0, float("nan"), 1]],
            "joints": pa.array([[[[0, 0], [21, 3]]]] * 3, pa.list_(pa.list_(pa.list_(pa.int16(), 2), 2))),
        }
    )
    along = {"plain": "xywh", "fixed": "xywh", "one": "xywh", "joints": "xy"}
    options = {"decode": {"image": sheaf.Image(resize=20, flip=1, along=along)}, "cast": {"one": "float16"}}
    (batch,) = sheaf.Loader(table, 3, **options)
    assert batch["plain"][0].tolist() == [[32, 4, 6, 8], [0, 0, 0, 0], [30, 0, 10, 20]]
    assert batch["plain_mask"].tolist() == [[True, False, True], [False] * 3, [False] * 3]
    assert batch["fixed_mask"].tolist() == [[True, False], [False, False], [False, False]]
    assert batch["one"][0].tolist() == [32, 4, 6, 8] and batch["one_mask"].tolist() == [True, False, False]
    assert batch["joints"][0].tolist() == [[[40, 0], [-2, 6]]] and batch["joints_mask"][0].tolist() == [[True, False]]
    loader = sheaf.Loader(table, 1, **options)
    for batch in loader:
        assert batch["one"].dtype == np.float16 and batch["plain"].shape[2] == loader.spec["plain"].shape[1] == 4
    (rows,) = sheaf.Loader(table, 3, collate=list, **options)
    assert rows[0]["plain_mask"].tolist() == [True, False, True] and rows[1]["fixed"].shape == (2, 4)


def test_a_list_of_masks_and_a_window_follow_their_rows_draw():
    table = annotated([1] * 4)
    image = sheaf.Image(16, crop="random_resized", flip=0.5, along={"mask": "mask"})
    (single,) = sheaf.Loader(table.select(["image", "mask"]), 4, decode={"image": image})
    several = pa.table({"image": table["image"], "mask": [[table["mask"][0].as_py()] * n for n in (2, 1, 0, 2)]})
    (batch,) = sheaf.Loader(several, 4, decode={"image": image})
    assert np.array_equal(batch["mask"], single["mask"][:, None] * batch["mask_mask"][..., None, None])

    series = sheaf.Dataset(table.append_column("key", pa.array([0] * 4))).group_by("key")
    image = sheaf.Image(16, crop="random_resized", filter="nearest", along={"mask": "mask", "corners": "xyxy"})
    windows = sheaf.Windows({name: [-1, 0] for name in ("image", "mask", "corners")})
    (batch,) = sheaf.Loader(series, 4, windows=windows, decode={"image": image})
    assert np.array_equal(batch["image"][:, :, 0] == 255, batch["mask"] == 1)
    assert batch["corners"].shape == (4, 2, 2, 4) and np.array_equal(batch["corners"][1:, 0], batch["corners"][1:, 1])


def claiming(height, width):
    """A PNG of a few bytes that says that it has this size."""
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    small = encoded(PIL.Image.new("L", (4, 4)))
    return small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (None, "expected a mask, found a null"),
        (encoded(with_palette(objects()))[:-40], "truncated"),
        (encoded(with_palette(objects()[:30])), "the mask is 30 high and 48 wide, and its image is 40 high"),
        (claiming(10_000, 12_000), "cannot contain an image"),
        (claiming(100_000, 120_000), "exceeds the limit"),
    ],
    ids=range(5),
)
def test_a_bad_mask_is_located_or_masked(cell, message, tmp_path):
    table = annotated([1] * 3)
    good_image, good_mask = table["image"][0].as_py(), table["mask"][0].as_py()
    table = table.set_column(1, "mask", pa.array([good_mask, cell, good_mask]))
    pq.write_table(table, tmp_path / "a.parquet")
    with pytest.raises(sheaf.SheafError, match=rf"a\.parquet.*column 'mask'.*row 1.*{message}"):
        list(sheaf.Loader(tmp_path, 3, decode={"image": sheaf.Image(40, along=ALONG)}))
    table = table.set_column(0, "image", pa.array([good_image, good_image, b"junk"]))
    loader = sheaf.Loader(table, 3, decode={"image": sheaf.Image(40, along=ALONG, damaged="mask")})
    (batch,) = loader
    assert batch["image_mask"].tolist() == [True, True, False] and batch["mask_mask"].tolist() == [True, False, False]
    assert batch["corners_mask"].tolist() == [[True, True], [True, True], [False, False]]
    assert loader.stats.pictures_damaged == 2 and not batch["mask"][1:].any()


def test_what_cannot_be_moved_is_rejected():
    table = pa.table({"x": [flat(1)] * 2, "y": [flat(1)] * 2, "label": [1, 2], "box": [[1, 2, 3, 4], [1, 2, 3]]})
    moving = sheaf.Image(along={"box": "xyxy"})
    for decode, message in [
        ({"x": moving}, r"column 'box'.*row 1.*the 4 numbers of one box, found 3"),
        ({"x": sheaf.Image(along={"boxes": "xyxy"})}, "along.*boxes"),
        ({"x": sheaf.Image(along={"label": "xy"})}, "the 2 of one point"),
        ({"x": sheaf.Image(along={"label": "mask"})}, "column 'label'.*expected bytes"),
        ({"x": sheaf.Image(along={"y": "mask"}), "y": sheaf.Image()}, "which decode names too"),
        ({"x": moving, "y": moving}, "for both 'x' and 'y'"),
    ]:
        with pytest.raises(sheaf.SheafError, match=message):
            list(sheaf.Loader(table, 2, decode=decode))
    with pytest.raises(ValueError, match="one row to have one size"):
        list(sheaf.Loader(pa.table({"x": [[flat(1), flat(1, 9, 9)]], "box": [[1, 2, 3, 4]]}), 1, decode={"x": moving}))


def run(*arguments):
    return subprocess.check_output([sys.executable, "-m", "sheaf", "batch", *map(str, arguments)], text=True)


def test_a_sheet_draws_masks_boxes_and_points(tmp_path):
    table = annotated([1]).set_column(0, "image", pa.array([flat(100, 40, 48)]))
    pq.write_table(
        table.set_column(1, "mask", pa.array([encoded(with_palette(objects() % 7))])), tmp_path / "a.parquet"
    )
    along = "--along=mask=mask,objects.bbox=xywh,points=xy"
    run(tmp_path / "a.parquet", "--decode=image", along, "--sheet", tmp_path / "sheet.png")
    sheet = np.asarray(PIL.Image.open(tmp_path / "sheet.png").convert("RGB"))[2:-2, 2:-2]
    assert np.array_equal((sheet != 100).any(2), objects() != 7)
    assert (sheet[6, 4:20] == (255, 0, 0)).all() and (sheet[6:18, 19] == (255, 0, 0)).all()
    assert (sheet[11, 11] == (0, 255, 0)).all() and (sheet[8, 6] != sheet[20, 30]).any()


def test_each_flag_is_the_option_of_its_name(tmp_path):
    pq.write_table(annotated([1, 6] * 4).select(["image", "mask"]), path := tmp_path / "a.parquet")
    flags = "--size=4,6 --size=6,4 --crop=random --padding=1 --resize-filter=bicubic --policy=rand,3,20 --no-exif"
    flags += " --jitter=.1,.2,.3,.1 --gray=.3 --blur=.5 --erase=.5 --along=mask=mask:255 --views=a=image"
    printed = json.loads(run(path, "-b8", "--json", "--decode=image", "--damaged=mask", *flags.split()))
    options = {"crop": "random", "padding": 1, "filter": "bicubic", "policy": ("rand", 3, 20), "exif": False}
    options |= {"jitter": (0.1, 0.2, 0.3, 0.1), "gray": 0.3, "blur": 0.5, "erase": 0.5, "damaged": "mask"}
    image = sheaf.Image([(4, 6), (6, 4)], along={"mask": ("mask", 255)}, **options)
    (batch,) = sheaf.Loader(path, 8, decode={"a": ("image", image)})
    assert printed == {name: values.tolist() for name, values in batch.items()}


def ids_of(value, height=4, width=6):
    return encoded(PIL.Image.fromarray(np.full((height, width), value, np.uint16)))


@pytest.mark.parametrize("masks", [[None, ids_of(1)], [[], [ids_of(1)]]])
def test_a_missing_mask_has_its_fill_and_the_size_of_its_image(masks):
    image = sheaf.Image(along={"mask": ("mask", 255)}, damaged="mask")
    (batch,) = sheaf.Loader({"image": [flat(0, 8, 9), flat(0)], "mask": masks}, 2, decode={"image": image})
    expected = np.full((2, 8, 9), 255)
    expected[1, :4, :6] = 1
    assert batch["mask"].squeeze().tolist() == expected.tolist()


def test_a_bucket_of_only_damaged_images_has_a_listed_size():
    image = sheaf.Image([(8, 16), (16, 8)], along={"mask": ("mask", -100)}, damaged="mask")
    rows = {"image": [b"junk", flat(0, 6, 4)], "mask": [None, ids_of(1, 6, 4)]}
    batches = sheaf.Loader(rows, 2, bucket="image", decode={"image": image})
    found = [(batch["image"].shape, batch["mask"].shape, np.unique(batch["mask"]).tolist()) for batch in batches]
    assert sorted(found) == [((1, 3, 8, 16), (1, 8, 16), [-100]), ((1, 3, 16, 8), (1, 16, 8), [1])]


def test_an_id_that_does_not_fit_its_cast_is_located(tmp_path):
    pq.write_table(pa.table({"image": [flat(0)] * 2, "mask": [ids_of(1), ids_of(300)]}), tmp_path / "a.parquet")
    loader = sheaf.Loader(tmp_path, 2, decode={"image": sheaf.Image(along={"mask": "mask"})}, cast={"mask": "uint8"})
    with pytest.raises(sheaf.SheafError, match=r"a\.parquet, column 'mask', row 1.*300"):
        list(loader)


def test_boxes_in_json_that_are_all_empty_or_of_mixed_kinds(tmp_path):
    def batch_of(*boxes):
        (tmp_path / "a.png").write_bytes(flat(0))
        (tmp_path / "a.jsonl").write_text("\n".join(json.dumps({"image": "a.png", "bbox": own}) for own in boxes))
        (batch,) = sheaf.Loader(tmp_path / "a.jsonl", 2, decode={"image": sheaf.Image(along={"bbox": "xywh"})})
        return batch

    batch = batch_of([], [])
    assert batch["bbox"].shape == (2, 1, 4) and batch["bbox_mask"].tolist() == [[False], [False]]
    with pytest.raises(sheaf.SheafError, match=r"a\.jsonl, column 'bbox': line 2"):
        batch_of([[0, 0, 1, 1]], "none")


def test_a_tiff_of_32_bit_integers_is_a_mask_with_pillows_ids():
    ids = np.random.default_rng(0).integers(-1, 2**24, (4, 6), np.int32)
    ids[0, :2] = -1, 2**24
    mask = encoded(PIL.Image.fromarray(ids), "TIFF", compression="tiff_lzw")
    (batch,) = sheaf.Loader({"x": [flat(0)], "mask": [mask]}, 1, decode={"x": sheaf.Image(along={"mask": "mask"})})
    assert np.array_equal(batch["mask"], [ids])
    assert np.array_equal(decoded([mask], sheaf.Image(mode="gray", dtype="float32"))["x"], [[ids]])
    for cell, image, words in [
        (mask, sheaf.Image(), "mode='index'"),
        (mask, sheaf.Image(mode="index", dtype="uint32"), "id -1"),
        (encoded(PIL.Image.fromarray(ids + 1), "TIFF"), sheaf.Image(mode="index"), "id 16777217"),
    ]:
        with pytest.raises(sheaf.SheafError, match=words):
            decoded([cell], image)


@pytest.mark.parametrize("masks", [np.zeros((1, 4, 6), "u1"), [npy(np.zeros((4, 6), "u1"))]], ids=["array", "npy"])
def test_a_mask_that_is_an_array_says_how_to_store_it(masks):
    with pytest.raises(sheaf.SheafError, match=r"column 'mask'.*PNG"):
        list(sheaf.Loader({"x": [flat(0)], "mask": masks}, 1, decode={"x": sheaf.Image(along={"mask": "mask"})}))
