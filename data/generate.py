"""Writes the small made-up samples in this folder: python data/generate.py"""

import io
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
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


if __name__ == "__main__":
    for make in (reviews, sales, episodes, shapes):
        path = Path(__file__).with_name(f"{make.__name__}.parquet")
        pq.write_table(make(np.random.default_rng(0)), path, compression="zstd")
