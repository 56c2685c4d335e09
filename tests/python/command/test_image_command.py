"""Images in `sheaf inspect` and `sheaf batch`, and the example that trains on them."""

import json
import re
import subprocess
import sys

import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import sheaf
from images import encoded, flat, scene
from paths import ROOT
from programs import output_of, run

SHAPES = ROOT / "data/shapes.parquet"


def test_inspect_counts_formats_sizes_and_faults(tmp_path):
    jpeg = encoded(scene(0, 20, 30), "JPEG", orientation=6)
    cells = [jpeg, jpeg, jpeg, flat(1), encoded(scene(0), "AVIF"), jpeg[:-9], None]
    columns = {"image": [{"bytes": cell, "path": None} for cell in cells], "note": ["a.jpg"] * 7, "blob": [b"x"] * 7}
    pq.write_table(pa.table(columns | {"clip": [{"frames": [flat(1)] * 2}] * 7}), tmp_path / "a.parquet")
    output = output_of("inspect", tmp_path)
    assert "image: 3 JPEG, 1 AVIF (not supported), 1 PNG, 1 damaged\n  Height: min 4, median 30, max 30\n" in output
    assert "Images of clip.frames: 14 PNG\n  Height: all 4\n  Width: all 6\n" in output
    assert output.count("Images of") == 2


def test_inspect_samples_a_folders_files(tmp_path):
    for number in range(600):
        (tmp_path / f"{number}.png").write_bytes(flat(1))
    assert "Images of image, in a sample: 512 PNG" in output_of("inspect", tmp_path, "--format=images")


def test_each_flag_is_the_option_of_its_name():
    flags = "--size=3,4 --resize=20 --crop=random-resized --crop-scale=0.5,0.9 --crop-ratio=1,2 --flip=0.5 --mode=gray"
    flags += " --image-dtype=float64 --mean=0.5 --std=0.25 --channels=last --boxes --damaged=mask"
    printed = json.loads(output_of("batch", SHAPES, "-b6", "--limit=1", "--json", "--decode=image", *flags.split()))
    crop = {"resize": 20, "crop": "random_resized", "scale": (0.5, 0.9), "ratio": (1, 2), "flip": 0.5, "boxes": True}
    image = sheaf.Image((3, 4), mode="gray", dtype=float, mean=0.5, std=0.25, channels="last", damaged="mask", **crop)
    batch = next(iter(sheaf.Loader(SHAPES, 6, decode={"image": image})))
    assert printed == {name: values.tolist() for name, values in batch.items()}


def test_a_sheet_shows_the_first_batch_with_normalising_undone(tmp_path):
    flags = ["--decode=image", "--size=10,12", "--crop=random", "--image-dtype=float32", "--mean=.4,.5,.6", "--std=.2"]
    assert "5 rows in 1 batch" in output_of("batch", SHAPES, "-b5", *flags, "--sheet", tmp_path / "sheet.png")
    sheet = np.asarray(PIL.Image.open(tmp_path / "sheet.png").convert("RGB"))
    batch = next(iter(sheaf.Loader(SHAPES, 5, decode={"image": sheaf.Image((10, 12), crop="random", channels="last")})))
    assert sheet.shape == (2 * 12 + 2, 3 * 14 + 2, 3)
    for number, image in enumerate(batch["image"]):
        assert (sheet[2 + number // 3 * 12 :][:10, 2 + number % 3 * 14 :][:, :12] == image).all()


def test_a_crop_that_images_lack_is_a_usage_error():
    assert "expected one of center, random," in run("batch shapes.parquet --decode image --crop middle", 2)
    assert "--rate" in run("batch shapes.parquet --decode image --crop start", 2)


def test_the_example_learns_from_a_folder_and_from_parquet():
    lines = subprocess.check_output([sys.executable, ROOT / "examples/images.py", "--steps=80"], text=True).splitlines()
    assert [line.split(":")[0] for line in lines] == ["shapes", "shapes.parquet"]
    for error, naive in (map(float, re.findall(r"\d\.\d+", line)) for line in lines):
        assert error < 0.5 * naive
