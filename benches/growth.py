"""Shapes whose time or memory grows more than it should: python benches/growth.py [part of a name ...]

Each shape is written by one forked child and loaded by another, with memory="64MiB". A row gives the name, the measure,
its value and the target. It runs on Linux.
"""

import io
import json
import os
import sys
import tempfile
import time
import traceback
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import sheaf
from PIL import Image
from sheaf import Dataset, Windows

TOKENIZER = Path(__file__).resolve().parents[1] / "data/tokenizer"
FILE = "rows.parquet"
# The budget, a quarter more for data that only just fits, and the 50 MiB that streaming.md allows beside it.
MOST_MIB = 130
rng = np.random.default_rng(0)


def write(columns, path=FILE, **options):
    pq.write_table(pa.table(columns), path, **({"row_group_size": 100_000} | options))


def epoch(data, batch_size=256, memory="64MiB", **options):
    for _ in sheaf.Loader(data, batch_size, shuffle=True, memory=memory, **options):
        pass


def number_in(file, name):
    return next(int(line.split()[1]) for line in Path("/proc/self", file).read_text().splitlines() if name in line)


def in_a_child(work):
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            Path("/proc/self/clear_refs").write_text("5")
            cpu, resident, read = time.process_time(), number_in("status", "VmRSS"), number_in("io", "rchar")
            work()
            found = {"cpu": time.process_time() - cpu, "mib": (number_in("status", "VmHWM") - resident) / 1024}
            os.write(writing, json.dumps(found | {"read": number_in("io", "rchar") - read}).encode())
        except BaseException:
            traceback.print_exc()
        os._exit(0)
    os.close(writing)
    os.waitpid(child, 0)
    with os.fdopen(reading) as pipe:
        return json.load(pipe)


def measure(make, load):
    start = os.getcwd()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        try:
            in_a_child(make)
            size = sum(file.stat().st_size for file in Path().rglob("*.parquet"))
            found = in_a_child(load)
        finally:
            os.chdir(start)
    return found | {"reads": found["read"] / size}


def tenfold(make, load, size):
    small, large = (measure(lambda n=n: make(n), lambda n=n: load(n))["cpu"] for n in (size, 10 * size))
    yield f"CPU time at {10 * size:,} over that at {size:,}", large / small, 15


def long_series():
    def run(times):
        columns = [f"c{i}" for i in range(16)]
        return measure(
            lambda: write({"t": times} | {name: rng.random(len(times)) for name in columns}),
            lambda: epoch(Dataset(FILE, order_by="t"), 1024, windows=Windows({name: [-1, 0] for name in columns})),
        )

    times = np.arange(600_000)
    forwards, backwards = run(times), run(times[::-1].copy())
    yield "newest first: CPU time over oldest first", backwards["cpu"] / forwards["cpu"], 3
    yield "newest first: MiB", backwards["mib"], MOST_MIB + 24 * len(times) / 2**20
    yield "oldest first: times that the file is read", forwards["reads"], 5


def newest_first_on_one_thread():
    found = measure(
        lambda: write({"t": np.arange(500_000)[::-1].copy(), "x": rng.random(500_000), "y": rng.random(500_000)}),
        lambda: epoch(Dataset(FILE, order_by="t"), 4096, "2MiB", threads=1, windows=Windows({"x": [-1, 0], "y": [0]})),
    )
    yield "MiB with memory=2MiB", found["mib"], 65


def keyed_map_of_embeddings():
    def embed(rows):
        return {"vector": pa.FixedSizeListArray.from_arrays(np.ones(rows.num_rows * 512, "float32"), 512)}

    def run(key):
        return measure(
            lambda: write({"id": np.arange(200_000)}),
            lambda: epoch(Dataset(FILE, cache="cache").map(embed, "id", key=key)),
        )

    plain, keyed = run(None), run("embed")
    yield "CPU time over no key", keyed["cpu"] / plain["cpu"], 3
    yield "MiB", keyed["mib"], MOST_MIB


def chats_under_a_long_system_prompt():
    chat = [{"role": role, "content": "a good book"} for role in ("user", "assistant")]
    template = "A long system prompt. " * 100 + "{% for message in messages %}{{ message.content }}{% endfor %}"
    found = measure(
        lambda: write({"messages": [chat] * 50_000}),
        lambda: epoch(Dataset(FILE).chat("messages", TOKENIZER, template=template, labels="all"), 32),
    )
    yield "MiB", found["mib"], MOST_MIB


def two_million_tiny_series():
    count = 2_000_000
    found = measure(
        lambda: write({"g": np.arange(count).repeat(3), "t": np.tile([0, 1, 3], count), "x": rng.random(3 * count)}),
        lambda: epoch(
            Dataset(FILE, group_by="g", order_by="t", every=1).split_time(2)[1].extend(1),
            4096,
            windows=Windows({"x": [-1, 0]}),
        ),
    )
    yield "MiB, allowing 32 bytes a series", found["mib"], MOST_MIB + 32 * count / 2**20


def commonest_of_two_million_values():
    def make():
        write({"user": pc.binary_join_element_wise("user-", pa.array(rng.permutation(2_000_000)).cast("string"), "")})

    vocabulary = sheaf.Vocabulary(max_size=1000, unknown=0, reserved=1)
    found = measure(make, lambda: epoch(Dataset(FILE, vocabulary={"user": vocabulary}), 4096))
    yield "MiB, allowing 48 bytes a value", found["mib"], MOST_MIB + 48 * 2_000_000 / 2**20


def tokenising_on_64_threads():
    def make():
        texts = [" ".join(rng.choice(["a", "good", "book", "was", "over"], 100)) for _ in range(500)]
        write({"text": pa.array(texts).take(rng.integers(0, 500, 60_000))}, use_dictionary=False, row_group_size=10_000)

    yield (
        "MiB",
        measure(make, lambda: epoch(Dataset(FILE).tokenize("text", TOKENIZER), 64, threads=64))["mib"],
        MOST_MIB,
    )


def hundred_thousand_small_files():
    def make():
        write({"x": np.arange(10), "y": rng.random(10)}, sink := io.BytesIO())
        for number in range(100_000):
            Path(f"{number:06}.parquet").write_bytes(sink.getvalue())

    yield "MiB, allowing 1 KiB a file", measure(make, lambda: epoch("."))["mib"], MOST_MIB + 100_000 / 1024


def folders_of_images_in_a_concat():
    def make(count):
        for number in range(count):
            os.mkdir(str(number))
            Image.new("RGB", (8, 8)).save(f"{number}/0.png")
            write({"image": ["0.png"] * 50}, f"{number}/{FILE}")

    def load(count):
        parts = sheaf.concat([f"{number}/{FILE}" for number in range(count)])
        epoch(parts, decode={"image": sheaf.Image(8, resize=8)})

    return tenfold(make, load, 100)


def make_wide(count):
    write({f"c{i}": rng.integers(0, 9, 100) for i in range(count)} | {"key": np.arange(100)})


def columns_of_a_joined_table():
    return tenfold(make_wide, lambda _: epoch(Dataset({"key": [0]}).join(FILE, "key")), 800)


def columns_with_a_vocabulary():
    return tenfold(make_wide, lambda _: epoch(Dataset(FILE, vocabulary={"c*": "auto"})), 600)


SHAPES = [
    long_series,
    newest_first_on_one_thread,
    keyed_map_of_embeddings,
    chats_under_a_long_system_prompt,
    two_million_tiny_series,
    commonest_of_two_million_values,
    tokenising_on_64_threads,
    hundred_thousand_small_files,
    folders_of_images_in_a_concat,
    columns_of_a_joined_table,
    columns_with_a_vocabulary,
]

if __name__ == "__main__":
    held = []
    for shape in SHAPES:
        if not sys.argv[1:] or any(part in shape.__name__ for part in sys.argv[1:]):
            for what, value, target in shape():
                held.append(value <= target)
                verdict = "ok" if held[-1] else "MISSED"
                print(f"{shape.__name__:34} {what:44} {value:7.1f}  target {target:4.0f}  {verdict}", flush=True)
    print(f"{sum(held)}/{len(held)} hold")
    sys.exit(not all(held))
