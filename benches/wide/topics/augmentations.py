"""Augmented images, with their masks and boxes."""

import io

import cv2
import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import sheaf
from baselines import permutation, spans
from harness import Race, row, written
from summaries import means

from topics.media import encoded_images, with_opencv

SIDE = 224


def jpegs(name, count, shapes):
    @written(f"{name}.parquet")
    def write(path, rng):
        share = count // len(shapes)
        cells = [cell for shape in shapes for cell in encoded_images(rng, share, *shape, format="JPEG", quality=90)]
        pq.write_table(pa.table({"image": cells}), path, use_dictionary=False)

    return write


photos = jpegs("augmented", 256, [(375, 500)])
tiles = jpegs("augmented_32", 6000, [(32, 32)])
shaped = jpegs("augmented_shapes", 192, [(375, 500), (500, 375), (400, 400)])


def batched(path, size, make):
    """Shuffled batches of what `make` gives for each row, as a dict of arrays."""
    rows = pq.read_table(path).to_pylist()
    order = permutation(len(rows))
    for span in spans(len(order), size):
        made = [make(rows[index]) for index in order[span].tolist()]
        yield {key: np.stack([one[key] for one in made]) for key in made[0]}


def loader(path, size, decode, **options):
    return lambda: sheaf.Loader(path, size, shuffle=True, decode=decode, **options)


def with_torchvision(path, steps, keys):
    from torchvision.transforms import v2

    recipe = v2.Compose([*steps(v2), v2.PILToTensor()])

    def make(cells):
        image = PIL.Image.open(io.BytesIO(cells["image"]))
        return {key: recipe(image).numpy() for key in keys}

    return lambda: batched(path, 32, make)


@row
def rand_augment(inputs):
    path = photos(inputs)
    image = sheaf.Image(SIDE, crop="random_resized", flip=0.5, filter="bicubic", policy="rand")

    def steps(v2):
        crop = v2.RandomResizedCrop(SIDE, interpolation=v2.InterpolationMode.BICUBIC)
        return [crop, v2.RandomHorizontalFlip(), v2.RandAugment()]

    return Race(loader(path, 32, {"image": image}), with_torchvision(path, steps, ["image"]), means, rtol=0.08)


@row
def two_jittered_views(inputs):
    path = photos(inputs)
    image = sheaf.Image(SIDE, crop="random_resized", flip=0.5, jitter=(0.4, 0.4, 0.2, 0.1), gray=0.2, blur=0.5)
    rng = np.random.default_rng(0)

    def blur(image):
        return PIL.Image.fromarray(cv2.GaussianBlur(np.asarray(image), (0, 0), rng.uniform(0.1, 2)))

    def steps(v2):
        colours = [v2.ColorJitter(0.4, 0.4, 0.2, 0.1), v2.RandomGrayscale(0.2), v2.RandomApply([blur], 0.5)]
        return [v2.RandomResizedCrop(SIDE), v2.RandomHorizontalFlip(), *colours]

    ours = loader(path, 32, {key: ("image", image) for key in "ab"})
    return Race(ours, with_torchvision(path, steps, "ab"), means, rtol=0.08)


@row
def padded_crop_32(inputs):
    path = tiles(inputs)
    rng = np.random.default_rng(0)

    def theirs():
        for batch in batched(path, 128, lambda cells: {"image": with_opencv(cells["image"], None)}):
            padded = np.pad(batch["image"].transpose(0, 3, 1, 2), [(0, 0), (0, 0), (4, 4), (4, 4)])
            crops = np.lib.stride_tricks.sliding_window_view(padded, (32, 32), (2, 3))
            images = crops[np.arange(len(crops)), :, *rng.integers(0, 9, (2, len(crops)))]
            flipped = rng.random(len(images)) < 0.5
            images[flipped] = images[flipped, ..., ::-1]
            yield {"image": images}

    image = sheaf.Image(32, crop="random", padding=4, flip=0.5)
    return Race(loader(path, 128, {"image": image}), theirs, means, rtol=0.02)


@written("annotated.parquet")
def annotated(path, rng):
    masks, boxes = [], np.dstack([rng.integers(0, 250, (256, 8, 2)), rng.integers(20, 125, (256, 8, 2))])
    for own in boxes:
        ids = np.zeros((375, 500), np.uint8)
        for number, (left, top, width, height) in enumerate(own, 1):
            ids[top : top + height, left : left + width] = number
        masks.append(cv2.imencode(".png", ids)[1].tobytes())
    images = encoded_images(rng, 256, 375, 500, format="JPEG", quality=90)
    pq.write_table(pa.table({"image": images, "mask": masks, "bbox": boxes.tolist()}), path, use_dictionary=False)


@row
def masks_and_boxes(inputs):
    path = annotated(inputs)
    rng = np.random.default_rng(0)

    def make(cells):
        top, left = rng.integers(375 - 320 + 1), rng.integers(500 - 320 + 1)
        step = -1 if rng.random() < 0.5 else 1
        image = with_opencv(cells["image"], None)[top : top + 320, left : left + 320][:, ::step]
        mask = cv2.imdecode(np.frombuffer(cells["mask"], np.uint8), 0)[top : top + 320, left : left + 320][:, ::step]
        boxes = np.float32(cells["bbox"])
        boxes[:, 2:] += boxes[:, :2]
        boxes = (boxes - np.float32([left, top, left, top])).clip(0, 320)
        if step < 0:
            boxes[:, ::2] = 320 - boxes[:, 2::-2]
        boxes[:, 2:] -= boxes[:, :2]
        kept = (boxes[:, 2:] > 0).all(1)
        pixels = {"image": np.stack(cv2.split(image)), "mask": mask.astype(np.int64)}
        return pixels | {"bbox": boxes * kept[:, None], "bbox_mask": kept}

    image = sheaf.Image(320, crop="random", flip=0.5, along={"mask": "mask", "bbox": "xywh"})
    return Race(loader(path, 16, {"image": image}), lambda: batched(path, 16, make), means, rtol=0.1)


@row
def aspect_buckets(inputs):
    path = shaped(inputs)
    sizes = np.array([(256, 256), (224, 288), (288, 224)])

    def covering(cell, size):
        image = with_opencv(cell, None)
        height, width = (np.array(image.shape[:2]) * (size / image.shape[:2]).max()).round().astype(int)
        image = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
        top, left = ((height, width) - size) // 2
        return np.stack(cv2.split(image[top : top + size[0], left : left + size[1]]))

    def theirs():
        cells = pq.read_table(path)["image"].to_pylist()
        ratios = np.log([np.divide(*PIL.Image.open(io.BytesIO(cell)).size) for cell in cells])
        chosen = np.abs(ratios[:, None] - np.log(sizes[:, 1] / sizes[:, 0])).argmin(1)
        order = permutation(len(cells))
        for number, size in enumerate(sizes):
            own = order[chosen[order] == number]
            for span in spans(len(own), 16):
                yield {"image": np.stack([covering(cells[index], size) for index in own[span]])}

    def summary(batches):
        return means({"image": batch["image"].mean((1, 2, 3))} for batch in batches)

    return Race(loader(path, 16, {"image": sheaf.Image(sizes.tolist())}, bucket="image"), theirs, summary, rtol=0.01)
