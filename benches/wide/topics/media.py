"""Images and video."""

import io
import os
from pathlib import Path

import av
import cv2
import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import sheaf
from baselines import gathered, permutation, sliced, spans
from harness import Race, each, row, written
from summaries import thumbnails

cv2.setNumThreads(1)


def scene(rng, height, width):
    """Smooth shapes, finer detail and a little grain, which compress about as a photograph does."""
    image = rng.standard_normal((height, width, 1), np.float32) * 3 + 128
    for cells, strength in [(4, 40), (max(8, width // 12), 12)]:
        coarse = rng.standard_normal((cells, cells, 3), np.float32) * strength
        image = image + cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)
    return image.clip(0, 255).astype(np.uint8)


def encoded_images(rng, count, height, width, **options):
    """Up to 48 different images, repeated."""
    files = [io.BytesIO() for _ in range(min(count, 48))]
    for file in files:
        PIL.Image.fromarray(scene(rng, height, width)).save(file, **options)
    return [files[number % len(files)].getvalue() for number in range(count)]


def with_opencv(data, side):
    image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)
    return image if side is None else cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA)


def with_pillow(data, side):
    image = PIL.Image.open(io.BytesIO(data))
    if side is not None:
        image.draft("RGB", (side, side))
        image = image.resize((side, side), PIL.Image.BILINEAR)
    return np.asarray(image)


def decoded(cells, decode, side, size):
    order = permutation(len(cells))
    for span in spans(len(order), size):
        images = [decode(cells[index], side).transpose(2, 0, 1) for index in order[span].tolist()]
        yield {"id": order[span], "image": np.ascontiguousarray(np.stack(images))}


def image_row(name, count, height, width, side, normalise=False, **options):
    def write(path, rng):
        table = pa.table({"id": np.arange(count), "image": encoded_images(rng, count, height, width, **options)})
        pq.write_table(table, path, use_dictionary=False, row_group_size=max(100, count // 10))

    mean, std = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    scale, shift = (np.float32(x)[:, None, None] for x in (1 / (255 * np.array(std)), np.divide(mean, std)))
    as_floats = {"dtype": "float32", "mean": mean, "std": std} if normalise else {}
    image = sheaf.Image(side or (height, width), resize=side and (side, side), **as_floats)

    def make(inputs):
        path = written(f"{name}.parquet")(write)(inputs)

        def theirs(decode):
            for batch in decoded(pq.read_table(path)["image"].to_pylist(), decode, side, 32):
                if normalise:
                    batch["image"] = batch["image"] * scale
                    batch["image"] -= shift
                yield batch

        return Race(
            lambda: sheaf.Loader(path, 32, shuffle=True, decode={"image": image}),
            each([with_opencv, with_pillow], theirs),
            thumbnails,
            atol=0.03 if normalise else 1.5,
        )

    row[name] = make


image_row("png_32", 6000, 32, 32, None, format="PNG")
image_row("png_large", 12, 900, 1200, 224, format="PNG", compress_level=3)
image_row("webp", 96, 375, 500, 224, format="WEBP", quality=80, method=0)
image_row("jpeg_progressive", 96, 375, 500, 224, format="JPEG", quality=90, progressive=True)
image_row("jpeg_float32", 400, 224, 224, None, normalise=True, format="JPEG", quality=90)


@written("image_folder")
def image_folder(path, rng):
    for number, data in enumerate(encoded_images(rng, 4000, 64, 64, format="JPEG", quality=90)):
        file = Path(path, f"class{number % 20:02}", f"{number:05}.jpg")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)


@row
def jpeg_folder(inputs):
    path = image_folder(inputs)

    def ours():
        data = sheaf.Dataset(path, format="images", vocabulary={"label": "auto"})
        return sheaf.Loader(data, 64, shuffle=True, decode={"image": sheaf.Image(64)}, row_index="id")

    def from_file(file, side):
        with open(file, "rb", buffering=0) as opened:
            return with_opencv(opened.read(), side)

    def theirs():
        folders = enumerate(sorted(os.listdir(path)))
        found = [(f"{path}/{name}/{file}", n) for n, name in folders for file in sorted(os.listdir(f"{path}/{name}"))]
        files, codes = [file for file, _ in found], np.array([code for _, code in found])
        return (batch | {"label": codes[batch["id"]]} for batch in decoded(files, from_file, None, 64))

    return Race(ours, theirs, thumbnails, atol=0.9)


FRAMES, RATE = 500, 25


@written("long_gops.mp4")
def long_gops(path, rng):
    """A slow pan, with x264's usual key frame every 250 frames."""
    wall = scene(rng, 240 + FRAMES, 320 + FRAMES)
    with av.open(path, "w") as file:
        options = {"preset": "veryfast", "g": "250", "sc_threshold": "0"}
        stream = file.add_stream("libx264", RATE, options, width=320, height=240)
        for n in range(FRAMES):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(wall[n : n + 240, n : n + 320].copy())))
        file.mux(stream.encode())


def frames(inputs, numbers, shuffle, resize):
    path, wanted = Path(long_gops(inputs)), set(numbers.tolist())
    table = {"id": numbers, "image": {"path": [path.name] * len(numbers), "timestamp": numbers / RATE}}
    image = sheaf.Image(resize or (240, 320), resize=resize, root=str(path.parent))

    def theirs():
        """Decodes the video once, and holds the frames that are wanted, as the default `memory` would allow."""
        height, width = resize or (240, 320)
        held, reformatter = (
            np.empty((len(numbers), 3, height, width), np.uint8),
            av.video.reformatter.VideoReformatter(),
        )
        with av.open(path) as file:
            kept = (frame for number, frame in enumerate(file.decode(video=0)) if number in wanted)
            for place, frame in zip(held, kept, strict=False):
                original = reformatter.reformat(frame, format="rgb24").to_ndarray()
                if resize:
                    original = cv2.resize(original, (width, height), interpolation=cv2.INTER_AREA)
                place[:] = original.transpose(2, 0, 1)
        return (gathered if shuffle else sliced)({"id": numbers, "image": held}, 32)

    return Race(lambda: sheaf.Loader(table, 32, shuffle=shuffle, decode={"image": image}), theirs, thumbnails, atol=2.5)


@row
def h264_in_order(inputs):
    return frames(inputs, np.arange(FRAMES), False, None)


@row
def h264_shuffled(inputs):
    return frames(inputs, np.arange(FRAMES), True, None)


@row
def h264_shuffled_resized(inputs):
    return frames(inputs, np.arange(FRAMES), True, (120, 160))


@row
def h264_every_fifth_resized(inputs):
    return frames(inputs, np.arange(0, FRAMES, 5), True, (120, 160))
