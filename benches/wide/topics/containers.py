"""WebDataset shards and COCO's annotations."""

import io
import json
import os
import tarfile
from collections import defaultdict
from glob import glob
from pathlib import Path

import numpy as np
import sheaf
from baselines import spans
from harness import Race, row, written
from made_up import sentences


def write_shards(path, rng, mode, suffix, count):
    os.mkdir(path)
    captions = sentences(rng, count, 4, 30).to_pylist()
    for shard, span in enumerate(spans(count, 500)):
        with tarfile.open(f"{path}/{shard:05}.{suffix}", mode) as archive:
            for key in range(count)[span]:
                notes = {"id": key, "url": f"images/{key}.jpg", "similarity": rng.random(), "width": 256}
                members = {
                    "jpg": rng.bytes(rng.integers(8000, 40_000)),
                    "txt": captions[key],
                    "json": json.dumps(notes),
                }
                for name, contents in members.items():
                    contents = contents.encode() if isinstance(contents, str) else contents
                    header = tarfile.TarInfo(f"{key:09}.{name}")
                    header.size = len(contents)
                    archive.addfile(header, io.BytesIO(contents))


def shards_row(name, mode, suffix, count):
    def race(inputs):
        import webdataset

        path = written(name)(lambda path, rng: write_shards(path, rng, mode, suffix, count))(inputs)
        paths = sorted(glob(f"{path}/*"))

        def batch(samples):
            return {
                "id": np.array([own["json"]["id"] for own in samples]),
                "size": np.array([len(own["jpg"]) for own in samples]),
            }

        def ours():
            data = sheaf.Dataset(
                path, columns={"id": "json.id", "jpg": "jpg", "txt": "txt"}, where="json.similarity > 0.1"
            )
            for own in sheaf.Loader(data, 64, shuffle=True):
                yield {"id": own["id"], "size": np.array([len(image) for image in own["jpg"]])}

        def with_webdataset():
            samples = webdataset.WebDataset(paths, shardshuffle=len(paths)).decode().shuffle(1000)
            return samples.select(lambda own: own["json"]["similarity"] > 0.1).batched(64, collation_fn=batch)

        def with_tarfile():
            by_key = defaultdict(dict)
            for shard in paths:
                with tarfile.open(shard) as archive:
                    for member in archive:
                        key, suffix = member.name.split(".")
                        contents = archive.extractfile(member).read()
                        by_key[key][suffix] = {"jpg": bytes, "txt": bytes.decode, "json": json.loads}[suffix](contents)
            kept = [own for own in by_key.values() if own["json"]["similarity"] > 0.1]
            np.random.default_rng(0).shuffle(kept)
            return (batch(kept[span]) for span in spans(len(kept), 64))

        return Race(ours, [with_webdataset, with_tarfile])

    row[name] = race


shards_row("tar_shards", "w", "tar", 4000)
shards_row("tgz_shards", "w:gz", "tgz", 2000)


@written("instances.json")
def instances(path, rng):
    ids = rng.permutation(100_000)[:8000].tolist()
    annotations = [
        {
            "segmentation": [rng.uniform(0, 480, 2 * rng.integers(6, 44)).round(2).tolist()],
            "area": rng.uniform(10, 90_000),
            "iscrowd": 0,
            "image_id": ids[number % len(ids)],
            "bbox": rng.uniform(0, 240, 4).round(2).tolist(),
            "category_id": int(rng.integers(1, 81)),
            "id": number,
        }
        for number in rng.permutation(60_000).tolist()
    ]
    images = [{"id": id, "file_name": f"{id:012}.jpg", "height": 480, "width": 640} for id in ids]
    categories = [{"id": id, "name": f"thing {id}"} for id in range(1, 81)]
    Path(path).write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))


@row
def coco_boxes(inputs):
    path = instances(inputs)

    def ours():
        for batch in sheaf.Loader(sheaf.Dataset(path, format="coco"), 16, shuffle=True, pad=sheaf.Pad(length=8)):
            yield {"id": batch["image_id"], "bbox": batch["objects"]["bbox"], "category": batch["objects"]["category"]}

    def theirs():
        contents, by_image = json.loads(Path(path).read_bytes()), defaultdict(list)
        for annotation in contents["annotations"]:
            by_image[annotation["image_id"]].append(annotation)
        ids = np.random.default_rng(0).permutation([image["id"] for image in contents["images"]])
        for span in spans(len(ids), 16):
            boxes, categories = np.zeros((len(ids[span]), 8, 4)), np.zeros((len(ids[span]), 8), np.int64)
            for place, id in enumerate(ids[span].tolist()):
                own = by_image[id]
                boxes[place, : len(own)] = [one["bbox"] for one in own]
                categories[place, : len(own)] = [one["category_id"] - 1 for one in own]
            yield {"id": ids[span], "bbox": boxes, "category": categories}

    return Race(ours, theirs)
