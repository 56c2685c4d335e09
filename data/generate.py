"""Writes the small made-up samples in this folder: python data/generate.py"""

import io
import json
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile
from PIL import Image, ImageDraw


def reviews(rng: np.random.Generator, rows: int = 1000) -> pa.Table:
    """One review a row. Low token ids are common, and the more stars, the more of them are even."""
    stars = rng.choice(np.arange(1, 6, dtype=np.int8), rows, p=[0.1, 0.1, 0.15, 0.3, 0.35])
    lengths = np.clip(rng.lognormal(np.log(24), 0.7, rows), 3, 128).astype(int)
    tokens = [
        2 * np.exp(rng.random(length) * np.log(250)).astype(np.int32) - (rng.random(length) > star / 6)
        for length, star in zip(lengths, stars, strict=True)
    ]
    user = {"age": rng.integers(18, 80, rows, dtype=np.int32), "country": rng.choice(["BR", "DE", "JP", "US"], rows)}
    return pa.table(
        {
            "id": np.arange(rows),
            "input_ids": pa.array(tokens, pa.list_(pa.int32())),
            "stars": stars,
            "user": pa.StructArray.from_arrays(list(user.values()), list(user)),
        }
    )


def sales(rng: np.random.Generator, stores: int = 12) -> pa.Table:
    """One store and day a row. Stores open on different days, and sell more at weekends and at low prices."""
    tables = []
    for store in range(stores):
        day = np.arange(np.datetime64("2024-01-01") + 14 * store, np.datetime64("2025-01-01"))
        price = np.where(rng.random(len(day)) < 0.15, 3.5, 5.0).astype(np.float32)
        expected = rng.uniform(20, 80) * np.where(np.is_busday(day), 1.0, 1.5) * 5.0 / price
        columns = {
            "store": np.full(len(day), store, np.int32),
            "region": [["north", "south", "west"][store % 3]] * len(day),
            "day": day,
            "sales": rng.poisson(expected).astype(np.float32),
            "price": price,
        }
        tables.append(pa.table(columns))
    return pa.concat_tables(tables)


def episodes(rng: np.random.Generator, count: int = 30) -> pa.Table:
    """One frame a row. The state is a position and a goal in the plane, and each action steps towards the goal."""
    frames = []
    for episode in range(count):
        position, goal, length = rng.uniform(-1, 1, 2), rng.uniform(-1, 1, 2), int(rng.integers(40, 100))
        for frame in range(length):
            action = 0.06 * (goal - position) + rng.normal(0, 0.005, 2)
            state, position = [*position, *goal], position + action
            reward = -np.linalg.norm(goal - position)
            frames.append((episode, frame, state, list(action), reward, frame == length - 1))
    types = {
        "episode": pa.int64(),
        "frame": pa.int64(),
        "state": pa.list_(pa.float32(), 4),
        "action": pa.list_(pa.float32(), 2),
        "reward": pa.float32(),
        "done": pa.bool_(),
    }
    return pa.table(list(zip(*frames, strict=True)), schema=pa.schema(types))


def shapes(rng: np.random.Generator, rows: int = 96) -> pa.Table:
    """One JPEG a row, as Hugging Face stores pictures: a light shape on a dark ground."""
    cells, labels = [], rng.integers(0, 3, rows)
    for number, label in enumerate(labels):
        picture = Image.new("RGB", rng.integers(40, 64, 2).tolist(), tuple(rng.integers(0, 90, 3).tolist()))
        circle = (picture.width / 2, picture.height / 2, rng.uniform(12, 19))
        colour = tuple(rng.integers(140, 256, 3).tolist())
        ImageDraw.Draw(picture).regular_polygon(circle, [40, 4, 3][label], rng.uniform(0, 90), colour)
        picture.save(file := io.BytesIO(), "JPEG")
        cells.append({"bytes": file.getvalue(), "path": f"{number}.jpg"})
    return pa.table({"image": cells, "label": labels})


def write_picture_folder(root: Path, table: pa.Table) -> None:
    """The pictures of `shapes` as files, in a folder for each label, and a table of them beside those."""
    lines = ["file,corners"]
    for row in table.to_pylist():
        name, corners = [("disc", 0), ("square", 4), ("triangle", 3)][row["label"]]
        (root / name).mkdir(parents=True, exist_ok=True)
        (root / name / row["image"]["path"]).write_bytes(row["image"]["bytes"])
        lines.append(f"{name}/{row['image']['path']},{corners}")
    (root / "labels.csv").write_text("\n".join(lines) + "\n")


def write_scenes(root: Path, rng: np.random.Generator) -> None:
    """Images of up to three shapes, each with a mask of their classes and with their boxes."""
    lines = []
    for folder in ("images", "masks"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    for number in range(8):
        image = Image.new("RGB", rng.integers(52, 80, 2).tolist(), tuple(rng.integers(0, 90, 3).tolist()))
        mask, objects = Image.new("L", image.size), []
        for label in rng.integers(0, 3, number % 3 + 1).tolist():
            shape = Image.new("1", image.size)
            circle = (*rng.uniform(12, np.subtract(image.size, 12)), rng.uniform(7, 12))
            ImageDraw.Draw(shape).regular_polygon(circle, [40, 4, 3][label], rng.uniform(0, 90), 1)
            image.paste(tuple(rng.integers(140, 256, 3).tolist()), mask=shape)
            mask.paste(label + 1, mask=shape)
            left, top, right, bottom = shape.getbbox()
            objects.append({"bbox": [left, top, right - left, bottom - top], "category": label})
        row = {"file_name": f"images/{number}.jpg", "mask_file_name": f"masks/{number}.png", "objects": objects}
        image.save(root / row["file_name"])
        mask.save(root / row["mask_file_name"])
        lines.append(json.dumps(row))
    (root / "metadata.jsonl").write_text("\n".join(lines) + "\n")


def write_robot(root: Path, frames: pa.Table, count: int = 4, fps: int = 30) -> None:
    """The first of `episodes` in LeRobot's format 2.1, with a camera that shows the position and the goal."""
    for folder in ("meta", "data", "videos"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    grid = np.moveaxis(np.mgrid[-1.2:1.2:48j, -1.2:1.2:48j], 0, -1)
    for episode in range(count):
        own = frames.filter(frames["episode"].to_numpy() == episode)
        columns = {
            "episode_index": own["episode"],
            "frame_index": own["frame"],
            "timestamp": (own["frame"].to_numpy() / fps).astype(np.float32),
            "task_index": np.zeros(len(own), np.int64),
            "observation.state": own["state"],
            "action": own["action"],
        }
        pq.write_table(pa.table(columns), root / f"data/{episode}.parquet", compression="zstd")
        with av.open(str(root / f"videos/{episode}.mp4"), "w") as video:
            stream = video.add_stream("libx264", fps, width=48, height=48)
            for state in own["state"].to_pylist():
                position, goal = (np.exp(-20 * ((grid - place) ** 2).sum(-1)) for place in (state[:2], state[2:]))
                pixels = (255 * np.stack([goal, position, position], -1)).astype(np.uint8)
                video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
            video.mux(stream.encode())
    info = {
        "codebase_version": "v2.1",
        "fps": fps,
        "data_path": "data/{episode_index}.parquet",
        "video_path": "videos/{episode_index}.mp4",
        "features": {
            "observation.state": {"dtype": "float32", "shape": [4]},
            "action": {"dtype": "float32", "shape": [2]},
            "observation.images.top": {"dtype": "video", "shape": [48, 48, 3]},
        },
    }
    (root / "meta/info.json").write_text(json.dumps(info, indent=2) + "\n")
    (root / "meta/episodes.jsonl").write_text("".join(json.dumps({"episode_index": n}) + "\n" for n in range(count)))
    (root / "meta/tasks.jsonl").write_text(json.dumps({"task_index": 0, "task": "Reach the red spot."}) + "\n")


def write_speech(root: Path, rng: np.random.Generator, rate: int = 8000) -> None:
    """Clips of one to four words. Each word is a hummed note of its own pitch."""
    root.mkdir(exist_ok=True)
    pitches = {"cat": 220, "dog": 330, "fox": 495, "owl": 740}
    time = np.arange(rate // 5) / rate
    lines = ["file_name,text"]
    for number in range(12):
        words = rng.choice(list(pitches), number % 4 + 1)
        notes = [0.3 * np.sin(2 * np.pi * pitches[word] * time) * np.hanning(len(time)) for word in words]
        soundfile.write(root / f"{number}.flac", np.concatenate(notes), rate)
        lines.append(f"{number}.flac,{' '.join(words)}")
    (root / "metadata.csv").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    for make in (reviews, sales, episodes, shapes):
        path = Path(__file__).with_name(f"{make.__name__}.parquet")
        pq.write_table(make(np.random.default_rng(0)), path, compression="zstd")
    write_picture_folder(Path(__file__).with_name("pictures"), shapes(np.random.default_rng(0)).slice(0, 12))
    write_scenes(Path(__file__).with_name("scenes"), np.random.default_rng(0))
    write_robot(Path(__file__).with_name("robot"), episodes(np.random.default_rng(0)))
    write_speech(Path(__file__).with_name("speech"), np.random.default_rng(0))
