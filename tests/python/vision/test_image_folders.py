"""Folders of images as rows, held against torchvision and datasets."""

import json
from pathlib import Path

import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def touch(folder, *names):
    for name in names:
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).touch()


def grey(path, level):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.new("L", (2, 2), level).save(path)


def save(path, rows):
    if path.endswith(".parquet"):
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.endswith(".jsonl"):
        Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        Path(path).write_text("".join(",".join(cells) + "\n" for cells in [rows[0], *(row.values() for row in rows)]))


def read(source, **options):
    return pa.table(sheaf.Dataset(source, format="images", **options)).to_pydict()


def levels(data, column):
    (batch,) = sheaf.Loader(data, 8, decode={column: sheaf.Image(2)})
    return batch[column][:, 0, 0, 0].tolist()


def test_splits_and_classes():
    names = ["train/cat/1.jpg", "train/cat/_DSC2.JPG", "train/dog/1.png", "val/cat/1.webp", "val/train/1.jpeg"]
    touch("pets", *names, "train/cat/._1.jpg", "train/README.md")
    assert read("pets", split="train") == {"image": names[:3], "label": ["cat", "cat", "dog"]}
    assert read("pets/val") == {"image": ["cat/1.webp", "train/1.jpeg"], "label": ["cat", "train"]}
    assert read("pets/train/dog") == {"image": ["1.png"]}
    assert read(["pets/train", "pets/val"]) == {"image": names, "label": ["cat", "cat", "dog", "cat", "train"]}
    assert read(["pets/train/dog", "pets/train/cat"])["label"] == ["dog", "cat", "cat"]
    with pytest.raises(sheaf.SheafError, match="split="):
        read("pets")
    with pytest.raises(sheaf.SheafError, match="format='images'"):
        sheaf.Dataset("pets")
    touch("pets", "val/cat/2.avif")
    with pytest.raises(sheaf.SheafError, match=r"2\.avif.*glob"):
        read("pets", split="val")
    assert len(read("pets", split="train")["image"]) == 3


@pytest.mark.parametrize(
    "names",
    [
        ["fox/0.png", "fox/monday/1.png", "owl/monday/night/1.png"],
        ["fox/monday/0.png", "fox/tuesday/0.png"],
        ["_background/0.png", "fox/0.bmp", "owl/0.tiff"],
        ["n01/images/1.JPEG", "n02/Images/2.JPEG", "n03/3.JPEG"],
        ["0/a.png", "1/a.png"],
        [f"{name}/0.png" for name in ["apple", "bus", "train"]],
        [f"{name}/0.png" for name in ["canoe", "freight_train", "test_tube"]],
    ],
)
def test_labels_are_torchvisions(names):
    torchvision = pytest.importorskip("torchvision")
    touch("data/train", *names)
    touch("data/test", "other/0.png")
    theirs = torchvision.datasets.ImageFolder("data/train")
    expected = [theirs.classes[target] for target in theirs.targets]
    for source, split in [("data/train", None), ("data/train", "train"), ("data", "train")]:
        assert read(source, split=split)["label"] == expected


def test_folders_that_hold_every_class_or_none_are_no_labels():
    touch("wrapped", "PetImages/Cat/0.png", "PetImages/Dog/0.png")
    touch("doubled", "seg_train/seg_train/sea/0.png", "seg_train/seg_train/sky/0.png", "seg_test/seg_test/sea/0.png")
    touch("plain", "train/images/0.png", "test/0.png")
    assert read("wrapped")["label"] == ["Cat", "Dog"]
    assert (read("doubled", split="train")["label"], read("doubled", split="test")["label"]) == (
        ["sea", "sky"],
        ["sea"],
    )
    assert list(read("plain", split="train")) == list(read("plain", split="test")) == ["image"]


@pytest.mark.parametrize(("folder", "split"), [("train/", "train"), ("", None)])
def test_a_folder_within_itself_is_no_class_and_its_copies_are_read_once(folder, split):
    names = [f"{folder}NORMAL/1.bmp", f"{folder}PNEUMONIA/1.bmp"]
    for level, name in enumerate(names):
        grey(f"data/{name}", level)
        grey(f"data/chest_xray/{name}", level)
    if split:
        grey("data/test/NORMAL/1.bmp", 9)
    assert read("data", split=split) == {"image": names, "label": ["NORMAL", "PNEUMONIA"]}
    for name in names:
        grey(f"data/chest_xray/{name}", 7)
    assert read("data", split=split)["label"] == ["NORMAL", "PNEUMONIA"] * 2


def test_a_split_in_several_folders():
    touch("sites", *(f"{site}/train/{kind}/0.png" for site in "ab" for kind in ["cat", "dog"]))
    touch("parts", "bottle/train/good/0.png", "cable/train/good/0.png")
    assert read("sites", split="train")["label"] == ["cat", "dog"] * 2
    assert read("parts", split="train")["label"] == ["bottle", "cable"]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_metadata_gives_the_rows_that_datasets_gives(suffix):
    datasets = pytest.importorskip("datasets")
    for split, level in [("train", 50), ("test", 200)]:
        grey(f"photos/{split}/day/a.png", level)
        grey(f"photos/{split}/b.png", level + 1)
        rows = [{"file_name": "day/a.png", "text": f"{split} a"}, {"file_name": "./b.png", "text": f"{split} b"}]
        save(f"photos/{split}/metadata.{suffix}", rows)
    theirs = datasets.load_dataset("imagefolder", data_dir="photos", split="test", cache_dir="cache")
    ours = sheaf.Dataset("photos", format="images", split="test")
    assert ours.schema.names == theirs.column_names
    assert ours[:]["text"] == list(theirs["text"])
    assert levels(ours, "image") == [image.getpixel((0, 0)) for image in theirs["image"]]

    assert levels(sheaf.Dataset("photos", split="train"), "file_name") == [50, 51]
    assert levels(sheaf.Dataset(["photos/train", "photos/test"]), "file_name") == [50, 51, 200, 201]


def test_one_metadata_file_serves_all_splits_and_names_several_images():
    touch("photos", "train/a.png", "train/mask.png", "test/a.png")
    rows = [
        {"file_name": "test/a.png", "mask_file_name": None, "view_file_names": []},
        {"file_name": "train/a.png", "mask_file_name": "train/mask.png", "view_file_names": ["train/a.png"]},
    ]
    save("photos/metadata.jsonl", rows)
    assert read("photos", split="train") == {
        "image": ["train/a.png"],
        "mask": ["train/mask.png"],
        "view": [["train/a.png"]],
    }
    assert read("photos", split="test")["image"] == ["test/a.png"]


def test_metadata_of_another_kind_is_passed_over_and_metadata_for_some_folders_is_rejected():
    touch("photos", "fox/a.png", "owl/a.png")
    save("photos/metadata.csv", [{"id": "a", "age": "3"}])
    assert read("photos")["label"] == ["fox", "owl"]
    save("photos/fox/metadata.csv", [{"file_name": "a.png", "text": "red"}])
    with pytest.raises(sheaf.SheafError, match=r"owl/a\.png.*metadata.*glob"):
        read("photos")
    assert read("photos/**/*.png")["label"] == ["fox", "owl"]


@pytest.mark.parametrize(
    ("format", "column", "suffix", "other"), [("audio", "audio", "FLAC", "sph"), ("videos", "video", "mkv", "wmv")]
)
def test_audio_clips_and_videos_are_listed_as_images_are(format, column, suffix, other):
    def rows(source, **options):
        return pa.table(sheaf.Dataset(source, format=format, **options)).to_pydict()

    names = [f"train/no/1.{suffix}", f"train/yes/1.{suffix}", f"test/clips/1.{suffix}"]
    touch("words", *names, "train/yes/cover.jpg")
    assert rows("words", split="train") == {column: names[:2], "label": ["no", "yes"]}
    assert rows("words", split="test") == {column: names[2:]}
    with pytest.raises(sheaf.SheafError, match=f"pass format='{format}'"):
        sheaf.Dataset("words/test")

    for table in ["metadata.parquet", "metadata.jsonl", "metadata.csv"]:
        save(f"words/test/{table}", [{"file_name": f"clips/1.{suffix}", "text": table}])
        assert rows("words", split="test") == {column: names[2:], "text": [table]}
        Path(f"words/test/{table}").unlink()

    touch("words", f"train/no/2.{other}")
    with pytest.raises(sheaf.SheafError, match=f"2.{other}.*cannot be decoded"):
        rows("words", split="train")


def test_videos_count_as_audio_only_where_there_are_no_others():
    touch("talks", "a.webm", "b.mp4")
    assert sheaf.Dataset("talks", format="audio")[:]["audio"] == ["a.webm", "b.mp4"]
    touch("talks", "a.wav")
    assert sheaf.Dataset("talks", format="audio")[:]["audio"] == ["a.wav"]


def test_two_metadata_files_in_one_folder_are_rejected():
    grey("photos/a.png", 9)
    save("photos/metadata.csv", [{"file_name": "a.png", "text": "old"}])
    save("photos/metadata.parquet", [{"id": "of another kind"}])
    assert read("photos")["text"] == ["old"]
    save("photos/metadata.jsonl", [{"file_name": "a.png", "text": "new"}])
    with pytest.raises(ValueError, match=r"metadata\.csv and .*metadata\.jsonl .*remove one, or open"):
        read("photos")
    assert levels(sheaf.Dataset("photos/metadata.jsonl"), "file_name") == [9]


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_nested_file_names_are_those_of_datasets(suffix):
    def shown(value):
        if isinstance(value, dict):
            return {key: shown(item) for key, item in value.items()}
        if isinstance(value, list):
            return [shown(item) for item in value]
        if isinstance(value, str) and value.endswith(".png"):
            value = PIL.Image.open(f"photos/{value}")
        return value.getpixel((0, 0)) if isinstance(value, PIL.Image.Image) else value

    datasets = pytest.importorskip("datasets")
    for level, name in enumerate("abc"):
        grey(f"photos/set/{name}.png", level)
    pair = {"mask_file_name": "a.png", "note": "x", "view_file_names": ["b.png", "c.png"]}
    save(f"photos/set/metadata.{suffix}", [{"pair": pair, "turns": [{"file_name": "c.png"}, {"file_name": "b.png"}]}])
    theirs = datasets.load_dataset("imagefolder", data_dir="photos", split="train", cache_dir="cache")
    ours = sheaf.Dataset("photos", format="images")
    assert shown(pa.table(ours).to_pylist()) == shown(list(theirs))
    (batch,) = sheaf.Loader(ours, 1, decode={"turns.image": sheaf.Image(2)})
    assert batch["turns"]["image"][0, :, 0, 0, 0].tolist() == [2, 1]


def test_nested_file_names_choose_the_rows_of_a_split():
    touch("photos", "train/a.png", "test/a.png")
    save("photos/metadata.jsonl", [{"views": [{"file_name": f"{split}/a.png"}]} for split in ("train", "test")])
    assert read("photos", split="test") == {"views": [[{"image": "test/a.png"}]]}


def test_a_glob_that_matches_both_an_image_and_its_folders_lists_it_once():
    touch("i", "a/1.png", "b/c/2.png")
    assert sheaf.Dataset("i/**/*", format="images")[:]["image"] == ["a/1.png", "b/c/2.png"]


def test_absolute_paths_in_metadata_choose_the_rows_of_a_split():
    touch("i", "train/1.png", "test/2.png")
    root = Path("i").absolute().as_posix()
    Path("i/metadata.csv").write_text(f"file_name,y\n{root}/train/1.png,1\n{root}/test/2.png,2\n")
    assert sheaf.Dataset("i", format="images", split="train")[:]["y"].tolist() == [1]
