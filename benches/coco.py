"""Opens a COCO annotation file as large as that of train2017, beside json.load: python benches/coco.py DIR

Each contestant has a process of its own. Its memory is the peak, less what it had after its imports.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np

IMAGES, ANNOTATIONS, CATEGORIES = 118_287, 860_001, 80
CONTESTANTS = {
    "json.load": "len(json.load(open(path))['images'])",
    "sheaf": "len(sheaf.Dataset(path, format='coco'))",
    "sheaf, with masks": "len(sheaf.Dataset(path, format='coco:masks'))",
}
PROGRAM = """
import json, re, sys, time, sheaf
def peak(): return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
path, before, wall, cpu = sys.argv[1], peak(), time.perf_counter(), time.process_time()
print({}, time.perf_counter() - wall, time.process_time() - cpu, peak() - before)
"""


def write(path):
    rng = np.random.default_rng(0)
    # Drawing each outline afresh would only take longer.
    outlines = [json.dumps([rng.uniform(0, 480, 2 * rng.integers(6, 44)).round(2).tolist()]) for _ in range(5000)]
    images = [
        {"license": 3, "file_name": f"{id:012}.jpg", "height": 480, "width": 640, "id": id} for id in range(IMAGES)
    ]
    categories = [{"id": id, "name": f"thing {id}"} for id in range(CATEGORIES)]
    owners, boxes = rng.integers(IMAGES, size=ANNOTATIONS).tolist(), rng.uniform(0, 240, (ANNOTATIONS, 4)).round(2)
    with path.open("w") as file:
        file.write(f'{{"images": {json.dumps(images)}, "annotations": [')
        for id, (image, box) in enumerate(zip(owners, boxes.tolist(), strict=True)):
            file.write(
                f'{", " * (id > 0)}{{"segmentation": {outlines[id % len(outlines)]}, "area": {box[2] * box[3]}, '
                f'"iscrowd": 0, "image_id": {image}, "bbox": {box}, "category_id": {id % CATEGORIES}, "id": {id}}}'
            )
        file.write(f'], "categories": {json.dumps(categories)}}}')


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="DIR", type=Path)
    path = parser.parse_args().folder / "instances_train.json"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write(draft := path.with_suffix(".draft"))
        draft.rename(path)
    print(f"{f'{path.stat().st_size / 1e6:.0f} MB':<20}{'seconds':>9}{'CPU':>9}{'MiB':>9}")
    for name, call in CONTESTANTS.items():
        rows, wall, cpu, memory = subprocess.check_output([sys.executable, "-c", PROGRAM.format(call), path]).split()
        assert int(rows) == IMAGES
        print(f"{name:<20}{float(wall):>9.2f}{float(cpu):>9.2f}{float(memory):>9.0f}")
