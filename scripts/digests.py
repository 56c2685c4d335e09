"""Runs every kind of job on the samples in data/, and prints a digest of each one's batches.

Two builds that print the same lines give the same batches in the same order. It needs only sheaf, NumPy and av, so it
also shows that an installed wheel works.
"""

import hashlib
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import sheaf

DATA = Path(__file__).resolve().parents[1] / "data"
Job = tuple[str, Iterable[object]]


def shuffled(data: sheaf.Dataset, batch_size: int, **options: object) -> Iterator[object]:
    loader = sheaf.Loader(data, batch_size, shuffle=True, seed=7, **options)
    for _ in range(2):
        yield from loader


def tables() -> Iterator[Job]:
    reviews = sheaf.Dataset(DATA / "reviews.parquet", vocabulary={"user.country": "auto"})
    yield "padded", shuffled(reviews.filter("stars >= 3"), 64)
    yield "streamed on a rank", shuffled(reviews, 16, memory="32KiB", rank=1, world_size=3)
    yield "buckets", shuffled(reviews, 64, bucket="input_ids")
    yield "token budget", shuffled(reviews, 64, bucket="input_ids", max_tokens=1024)
    yield "stacked and scaled", shuffled(reviews.stack("x", ["id", "user.age"]).scale("x"), 64)
    yield "stratified and balanced", shuffled(reviews.split(0.2, stratify="stars")[0].balanced("stars"), 64)
    yield "mixed", shuffled(sheaf.mix(list(reviews.split(0.5)), weights=[1, 3]), 64)


def series() -> Iterator[Job]:
    sales = sheaf.Dataset(DATA / "sales.parquet", group_by="store", order_by="day", every="1d")
    train, _ = sales.calendar("weekday").split_time("2024-11-01")
    yield "forecast", shuffled(train, 64, windows=sheaf.Windows.forecast("sales", past=28, future=7, known=["weekday"]))
    yield (
        "random windows",
        shuffled(train, 64, windows=sheaf.Windows.forecast("sales", past=28, future=7, sample="random", total=500)),
    )


def text() -> Iterator[Job]:
    notes = sheaf.Dataset(DATA / "notes.jsonl").tokenize("text", DATA / "tokenizer", append=0)
    yield "packed text", shuffled(notes, 8, pack=sheaf.Pack(128))
    yield "chats", shuffled(sheaf.Dataset(DATA / "chats.jsonl").chat("messages", DATA / "tokenizer"), 8)


def images() -> Iterator[Job]:
    augment = sheaf.Image(24, crop="random_resized", flip=0.5, mean=0.5, std=0.25, dtype="float32")
    yield "cropped images", shuffled(sheaf.Dataset(DATA / "shapes.parquet"), 16, decode={"image": augment})
    named = sheaf.Dataset(DATA / "pictures/labels.csv")
    yield "images named in a CSV", shuffled(named, 4, decode={"file": sheaf.Image(16)})
    robot, camera = sheaf.lerobot(DATA / "robot"), "observation.images.top"
    windows = sheaf.Windows({camera: [-1, 0], "action": range(8)})
    yield "video", shuffled(robot, 32, windows=windows, decode={camera: sheaf.Image(resize=(24, 24))})


def audio() -> Iterator[Job]:
    """At the files' own rate, since an FFT rounds differently on each kind of processor."""
    clips, crop = sheaf.Dataset(DATA / "speech", format="audio"), sheaf.Audio(8000, seconds=0.5, crop="random")
    yield "cropped audio", shuffled(clips.select("audio"), 4, bucket="audio", decode={"audio": crop})


def replay() -> Iterator[Job]:
    specs = {"obs": sheaf.Spec((4,)), "done": sheaf.Spec((), "bool")}
    buffer = sheaf.ReplayBuffer(specs, 64, episode_end="done", alpha=0.6, seed=7)
    for time in range(100):
        buffer.add({"obs": np.full(4, time), "done": time % 20 == 19})
    buffer.update_priorities(buffer.sample(32)[1].index, np.arange(1.0, 33))
    with tempfile.TemporaryDirectory() as folder:
        buffer.save(folder)
        restored = sheaf.ReplayBuffer.load(folder)
    yield "replay", [restored.sample(32)[0] for _ in range(4)]
    yield "collate", [sheaf.collate([{"ids": np.arange(length)} for length in range(9)])]


def digest(batches: Iterable[object]) -> str:
    total = hashlib.sha256()
    for batch in batches:
        for leaf in sheaf.tree.leaves(batch):
            array = np.asarray(leaf)
            total.update(f"{array.dtype}{array.shape}".encode() + array.tobytes())
    return total.hexdigest()[:16]


if __name__ == "__main__":
    for jobs in (tables, series, text, images, audio, replay):
        for name, batches in jobs():
            print(digest(batches), name)
