"""COCO's annotation files, held against pycocotools."""

import gzip
import io
import json
import pickle
import random
import re
from pathlib import Path

import numpy as np
import PIL.Image
import pyarrow as pa
import pycocotools.mask
import pytest
import sheaf
from images import flat
from pycocotools.coco import COCO

CATEGORIES = [{"id": 18, "name": "dog"}, {"id": 1, "name": "person"}, {"id": 90, "name": "brush"}]


pytestmark = pytest.mark.usefixtures("in_tmp_path")


def save(contents, path="a.json"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(contents))
    return path


def rows(source, format="coco", **options):
    return pa.table(sheaf.Dataset(source, format=format, **options)).to_pylist()


def segmentation(rng, height, width):
    """Polygons that may cross themselves and the border, or run lengths as a list or as text."""
    if (kind := rng.integers(6)) > 1:
        return [
            (rng.uniform(-0.2, 1.2, (rng.integers(3, 9), 2)) * [width, height]).round(kind % 3).ravel().tolist()
            for _ in range(rng.integers(1, 3))
        ]
    ends = np.sort(rng.integers(0, height * width, 9))
    runs = {"size": [height, width], "counts": np.diff([0, *ends, height * width]).tolist()}
    return runs | {"counts": pycocotools.mask.frPyObjects(runs, height, width)["counts"].decode()} if kind else runs


def instances(count, objects, seed=0):
    rng = np.random.default_rng(seed)
    images = [
        {
            "license": 1,
            "file_name": f"{id}.png",
            "height": int(rng.integers(9, 60)),
            "width": int(rng.integers(9, 60)),
            "id": id,
        }
        for id in rng.permutation(10 * count)[:count].tolist()
    ]
    annotations = []
    for id in range(objects):
        image = images[rng.integers(max(count - 1, 1))]
        annotations.append(
            {
                "segmentation": segmentation(rng, image["height"], image["width"]),
                "area": rng.uniform(1, 900),
                "iscrowd": int(rng.random() < 0.2),
                "image_id": image["id"],
                "bbox": rng.uniform(0, 30, 4).round(2).tolist(),
                "category_id": int(rng.choice([1, 18])),
                "id": id,
            }
        )
    return {"info": {"year": 2017}, "annotations": annotations, "images": images, "categories": CATEGORIES}


def by_image(path):
    coco = COCO(path)
    return coco, [(image, coco.loadAnns(coco.getAnnIds(image["id"]))) for image in coco.loadImgs(coco.getImgIds())]


def test_instances_are_those_of_pycocotools():
    contents = instances(300, 3000)
    contents["images"][0]["note"] = "longer than what is read at once" * 80_000
    coco, images = by_image(save(contents))
    ids = sorted(coco.getCatIds())
    expected = [
        {"image": image["file_name"], "image_id": image["id"], "height": image["height"], "width": image["width"]}
        | {
            "objects": [
                {key: one[key] for key in ("bbox", "area", "iscrowd")} | {"category": ids.index(one["category_id"])}
                for one in objects
            ]
        }
        for image, objects in images
    ]
    Path("b.json.gz").write_bytes(gzip.compress(json.dumps(contents, indent=1, sort_keys=True).encode(), 1))
    assert rows("a.json") == rows("b.json.gz") == expected and expected[-1]["objects"] == []

    data = pickle.loads(pickle.dumps(sheaf.Dataset("a.json", format="coco")))
    assert data.vocabulary["objects.category"] == ["person", "dog", "brush"]
    objects = next(iter(sheaf.Loader(data, 4)))["objects"]
    assert objects["bbox"][objects["bbox_mask"]].tolist() == [
        one["bbox"] for row in expected[:4] for one in row["objects"]
    ]


def test_captions_and_keypoints_are_those_of_pycocotools():
    contents = instances(5, 12)
    for one in contents["annotations"]:
        one["keypoints"] = [one["id"], 2.5, 2, 0, 0, 0, 7, 8, 1]
    captions = [
        {"image_id": one["image_id"], "id": one["id"], "caption": f'"é{one["id"]}"\n'}
        for one in contents["annotations"]
    ]
    _, images = by_image(save({"images": contents["images"], "annotations": captions}, "set/captions.json"))
    found = rows("set/captions.json")
    assert [row["captions"] for row in found] == [[one["caption"] for one in own] for _, own in images]
    assert list(found[0]) == ["image", "image_id", "height", "width", "captions"]

    _, images = by_image(save(contents, "set/keypoints.json"))
    objects = sheaf.Dataset("set/keypoints.json", format="coco")[:]["objects"]
    expected = np.reshape([one["keypoints"] for _, own in images for one in own], (-1, 3))
    assert objects["visibility"][objects["visibility_mask"]].tolist() == expected[:, 2].tolist()
    assert objects["keypoints"][objects["keypoints_mask"]].tolist() == expected[expected[:, 2] > 0, :2].tolist()
    with pytest.raises(sheaf.SheafError, match=r"keypoints\.json: it has keypoints, and .* has captions"):
        rows("set")


@pytest.mark.filterwarnings("ignore:__array__ implementation")
@pytest.mark.parametrize(("count", "objects"), [(150, 300), (1, 260)])
def test_masks_and_polygons_are_those_of_pycocotools(count, objects):
    contents = instances(count, objects)
    coco, images = by_image(save(contents))
    for row, (image, own) in zip(rows("a.json", "coco:masks,polygons"), images, strict=True):
        expected = np.zeros((image["height"], image["width"]), int)
        for number, one in sorted(enumerate(own, 1), key=lambda pair: -pair[1]["area"]):
            expected[coco.annToMask(one) > 0] = number
        np.testing.assert_array_equal(PIL.Image.open(io.BytesIO(row["mask"])), expected)
        for found, one in zip(row["objects"], own, strict=True):
            outlines = one["segmentation"] if isinstance(one["segmentation"], list) else None
            assert found["polygons"] == (outlines and [np.float32(line).reshape(-1, 2).tolist() for line in outlines])
    streamed = sheaf.Loader(
        sheaf.Dataset("a.json", format="coco:masks", columns=["mask"]), 8, shuffle=True, memory="64KiB"
    )
    assert sorted(mask for batch in streamed for mask in batch["mask"]) == sorted(
        row["mask"] for row in rows("a.json", "coco:masks")
    )


def one_object(image=None, **changes):
    annotation = {
        "image_id": 7,
        "category_id": 18,
        "bbox": [1, 2, 3, 4],
        "segmentation": [[0, 0, 2, 0, 2, 2]],
    } | changes
    images = [
        {"id": 3, "file_name": "b.png", "height": 2, "width": 2},
        {"id": 7, "file_name": "a.png", "height": 2, "width": 2} | (image or {}),
    ]
    return {"images": images, "annotations": [annotation], "categories": CATEGORIES}


def greys(folder, level):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name in ["a.png", "b.png"]:
        PIL.Image.new("L", (2, 2), level).save(f"{folder}/{name}")


def levels(source, root=None, **options):
    data = sheaf.Dataset(source, format="coco", **options)
    return next(iter(sheaf.Loader(data, 9, decode={"image": sheaf.Image(2, root=root)})))["image"][:, 0, 0, 0].tolist()


@pytest.mark.parametrize(
    ("file", "folder"),
    [
        ("annotations/instances_{}2017.json", "{}2017"),
        ("annotations/instances_{}2017.json", "images/{}2017"),
        ("{}/_annotations.coco.json", "{}"),
        ("{}/labels.json", "{}/data"),
    ],
)
def test_the_images_are_found_in_their_usual_folders(file, folder):
    paths = []
    for split, level in [("train", 10), ("val", 20)]:
        paths.append(save(one_object(), "set/" + file.format(split)))
        greys("set/" + folder.format(split), level)
    greys("elsewhere", 30)
    assert [row["image"] for row in rows(paths[1])] == ["b.png", "a.png"]
    assert levels(paths[1]) == levels("set", split="val") == [20, 20]
    assert levels(paths) == [10, 10, 20, 20]
    assert levels(paths[0], root="elsewhere") == [30, 30]


def test_boxes_keypoints_and_masks_move_with_their_image():
    pixels = np.zeros((40, 60), np.uint8)
    pixels[10:30, 4:20] = 255
    PIL.Image.fromarray(pixels).save("a.png")
    square = {
        "bbox": [4, 10, 16, 20],
        "segmentation": [[4, 10, 20, 10, 20, 30, 4, 30]],
        "keypoints": [6, 12, 2, 0, 0, 0],
    }
    data = sheaf.Dataset(
        save(one_object({"height": 40, "width": 60}, **square)), format="coco:masks,polygons", where="image_id = 7"
    )
    along = {"mask": "mask", "objects.bbox": "xywh", "objects.keypoints": "xy", "objects.polygons": "xy"}
    (batch,) = sheaf.Loader(data, 1, decode={"image": sheaf.Image(resize=(20, 30), flip=1, along=along)})
    np.testing.assert_array_equal(batch["mask"] == 1, batch["image"][:, 0] > 127)
    objects = batch["objects"]
    assert objects["bbox"].tolist() == [[[20, 5, 8, 10]]] and objects["polygons"][0, 0, 0, 0].tolist() == [28, 5]
    assert objects["keypoints"][objects["keypoints_mask"]].tolist() == [[27, 6]]


def test_the_categories_of_several_files_are_matched_by_name():
    other = one_object(category_id=0) | {"categories": [{"id": 0, "name": "dog"}, {"id": 1, "name": "dog"}]}
    data = sheaf.Dataset([save(one_object()), save(other, "b.json")], format="coco")
    assert data.vocabulary["objects.category"] == ["person", "dog", "brush", "dog (1)"]
    assert data[[1, 3]]["objects"]["category"].tolist() == [[1], [1]]


def test_the_files_of_other_tools():
    lvis = {"id": "x", "coco_url": "http://host.invalid/val2017/1.jpg", "height": "4", "width": 5.0}
    segments = [
        {"category_id": 90, "bbox": [0, 0, 2, 3], "iscrowd": True},
        {"category_id": 1, "bbox": [], "area": None},
    ]
    contents = {
        "images": [lvis, lvis],
        "annotations": [{"image_id": "x", "segments_info": segments}],
        "categories": CATEGORIES,
    }
    image = {"image": "val2017/1.jpg", "image_id": "x", "height": 4, "width": 5}
    objects = [
        {"bbox": [0, 0, 2, 3], "category": 2, "area": 6, "iscrowd": 1},
        {"bbox": None, "category": 0, "area": None, "iscrowd": 0},
    ]
    assert rows(save(contents)) == [image | {"objects": objects}]
    assert rows(save({"images": [lvis], "categories": CATEGORIES})) == [image]


@pytest.mark.parametrize(
    ("contents", "column", "cause"),
    [
        (one_object(category_id=5), "objects.category", "category_id 5"),
        (one_object(bbox=[1, 2, 3]), "objects.bbox", "expected 4 numbers"),
        (one_object(keypoints=[1, 2, 2, 4]), "objects.keypoints", "triples"),
        (one_object(segmentation=None), "mask", "no 'segmentation'"),
        (one_object(segmentation={"size": [2, 2], "counts": [1, 99]}), "mask", "run lengths"),
        (one_object(segmentation=[[0, 0, 1e30, 0, 2, 2]]), "mask", "limit"),
        (one_object({"height": 10**6, "width": 10**6}), "mask", "at most"),
    ],
)
def test_a_bad_annotation_spoils_only_its_column(contents, column, cause):
    with pytest.raises(sheaf.SheafError, match=rf"a\.json, column '{column}', row 1: .*{cause}"):
        rows(save(contents), "coco:masks")
    assert rows("a.json", "coco:masks", columns=["objects.area"])[0] == {"objects": []}


def test_ids_that_do_not_match_are_rejected():
    with pytest.raises(sheaf.SheafError, match="image_id \"7\", which 'images' does not list") as rejection:
        rows(save(one_object(image_id="7")))
    assert [row["objects"] for row in rows("a.json", re.search("format='(.*)'", str(rejection.value))[1])] == [[], []]
    with pytest.raises(sheaf.SheafError, match="row 1: two images have the id 3"):
        rows(save(one_object({"id": 3})))
    for other in [[{"image_id": 1}], {"data": []}]:
        with pytest.raises(sheaf.SheafError, match="expected COCO's object"):
            rows(save(other))


@pytest.mark.parametrize("fault", [{"bbox": [1, 2, 3]}, {"keypoints": [1, 2, 2, 4]}])
def test_a_skipped_annotation_may_be_malformed(fault):
    contents = one_object(keypoints=[1, 2, 2])
    expected = rows(save(contents))
    [listed] = contents["annotations"]
    contents["annotations"].insert(0, listed | fault | {"image_id": "unlisted"})
    assert rows(save(contents), "coco:skip_unlisted") == expected
    listed |= fault
    with pytest.raises(sheaf.SheafError, match="row 1: expected"):
        rows(save(contents), "coco:skip_unlisted")


def test_cut_and_changed_files_give_rows_or_an_error():
    whole = json.dumps(instances(2, 4, seed=3)).encode()
    rng, outcomes = random.Random(0), set()
    for end in rng.sample(range(1, len(whole)), 50):
        Path("a.json").write_bytes(whole[:end])
        with pytest.raises(sheaf.SheafError, match="truncated"):
            rows("a.json")
    for _ in range(400):
        changed = bytearray(whole)
        changed[rng.randrange(len(whole))] = rng.choice([rng.randrange(256), *b'0199e-."[]{},'])
        Path("a.json").write_bytes(changed)
        try:
            pa.table(sheaf.Dataset("a.json", format="coco:masks,polygons")).validate(full=True)
            outcomes.add("read")
        except sheaf.SheafError as error:
            outcomes.add(type(error) is not sheaf.errors.SheafBugError and "rejected")
    assert outcomes == {"read", "rejected"}


def test_a_file_name_may_have_backslashes(tmp_path):
    (tmp_path / "JPEGImages").mkdir()
    (tmp_path / "JPEGImages/a.png").write_bytes(flat(7))
    images = [{"id": 1, "file_name": "JPEGImages\\a.png", "height": 4, "width": 6}]
    (tmp_path / "a.json").write_text(json.dumps({"images": images}))
    (batch,) = sheaf.Loader(sheaf.Dataset(tmp_path / "a.json", format="coco"), 1, decode={"image": sheaf.Image()})
    assert (batch["image"] == 7).all()


def test_boxes_that_were_drawn_on_an_image_of_another_size_are_rejected():
    exif = PIL.Image.Exif()
    exif[274] = 6
    PIL.Image.new("RGB", (60, 40)).save("a.png", exif=exif)

    def boxes(data, **options):
        (batch,) = sheaf.Loader(data, 9, decode={"image": sheaf.Image(along={"objects.bbox": "xywh"}, **options)})
        return batch["objects"]["bbox"][batch["objects"]["bbox_mask"]].tolist()

    def annotated(height, width):
        contents = one_object({"height": height, "width": width}, bbox=[1, 2, 3, 4])
        return sheaf.Dataset([save(contents), save(contents, "b.json")], format="coco", where="image_id = 7")

    both = [[1, 2, 3, 4]] * 2
    with pytest.raises(ValueError, match=r"a\.json, column 'objects.bbox', row .*Image\(exif=False\)"):
        boxes(annotated(40, 60))
    assert boxes(annotated(40, 60), exif=False) == boxes(annotated(60, 40)) == boxes(annotated(0, 0)) == both
    with pytest.raises(ValueError, match=re.escape("the image is 60 x 40, and its row says 120 x 80")):
        boxes(annotated(120, 80))
    assert boxes(annotated(120, 80).drop(["height", "width"])) == both
    assert boxes(annotated(120, 80), damaged="mask") == []


def test_a_bad_annotation_in_a_later_file_is_an_error_too():
    save(one_object(), "a.json")
    save(one_object(category_id=7), "b.json")
    with pytest.raises(ValueError, match=r"b.json.*category_id 7"):
        rows(["a.json", "b.json"])
