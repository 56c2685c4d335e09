"""Measures what streaming costs: memory, the bytes that a rank reads, and planning and resuming a huge epoch.

python benches/streaming.py

Each figure comes from a new process. It reads /proc, so it needs Linux.
"""

import json
import re
import shutil
import tempfile
import time
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np
import sheaf

MIB = 1 << 20
MEMORY = 64 * MIB


def counter(file, name):
    return int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self", file).read_text())[1])


def measured(work, *arguments):
    """Seconds, MiB of growth at the peak, MiB read, and the result."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    resident, read, start = counter("status", "VmRSS"), counter("io", "rchar"), time.perf_counter()
    result = work(*arguments)
    seconds, growth = time.perf_counter() - start, (counter("status", "VmHWM") - resident) / 1024
    return seconds, growth, (counter("io", "rchar") - read) / MIB, result


def in_a_new_process(work, *arguments):
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        return pool.submit(measured, work, *arguments).result()


def write_tokens(path, rows, row_group):
    import pyarrow.parquet as pq
    from race.workloads import tokens

    pq.write_table(tokens(np.random.default_rng(0), rows, 0), path, row_group_size=row_group)


def epoch(path, options, pause=0.0):
    held = deque(maxlen=8)
    for number, batch in enumerate(sheaf.Loader(path, batch_size=64, shuffle=True, memory=MEMORY, **options)):
        held.append(batch)
        if pause and number % 10 == 0:
            time.sleep(pause)


def memory_and_ranks(folder):
    path = folder / "tokens.parquet"
    print(f"memory={MEMORY // MIB} MiB, so the process may grow by {1.5 * MEMORY / MIB + 64:.0f} MiB")
    for rows, row_group in [(750_000, 1000), (750_000, 10_000), (750_000, 750_000), (2_250_000, 10_000)]:
        in_a_new_process(write_tokens, path, rows, row_group)
        _, growth, alone, _ = in_a_new_process(epoch, path, {}, 0.003)
        most = max(in_a_new_process(epoch, path, {"rank": rank, "world_size": 4})[2] for rank in range(4))
        print(
            f"  {rows:>9,} rows in row groups of {row_group:>7,}: grew by {growth:3.0f} MiB, read the file "
            f"{alone * MIB / path.stat().st_size:.2f} times; one of 4 ranks reads {most / alone:.2f} of that"
        )


def write_billion_rows(folder):
    """Constant rows of 1 KiB compress to nearly nothing, so the footers describe a terabyte."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    rows = pa.FixedSizeListArray.from_arrays(np.zeros(100_000 * 256, np.int32), 256)
    pq.write_table(pa.table({"x": rows}), folder / "0.parquet", row_group_size=25_000, compression="zstd")
    for number in range(1, 10_000):
        shutil.copy(folder / "0.parquet", folder / f"{number}.parquet")


def huge_loader(data):
    return sheaf.Loader(data, batch_size=256, shuffle=True, rank=300, world_size=512, memory="256MiB")


def open_and_plan(folder):
    opening = measured(sheaf.Dataset, folder)
    return opening[:2], measured(lambda: len(huge_loader(opening[3])))


def state_near_the_end(folder):
    loader = huge_loader(folder)
    steps = len(loader) * 8 // 10
    deque(islice(loader, steps), maxlen=0)
    return json.dumps(loader.state_dict())


def first_batch(folder, state):
    loader = huge_loader(folder)
    if state:
        loader.load_state_dict(json.loads(state))
    next(iter(loader))


def planning_and_resuming(folder):
    in_a_new_process(write_billion_rows, folder)
    opening, (seconds, growth, _, batches) = in_a_new_process(open_and_plan, folder)[3]
    print("a billion rows in 10,000 files, for one of 512 ranks")
    print("  reading the footers: {:.2f} s, {:.0f} MiB".format(*opening))
    print(f"  planning its {batches:,} batches: {seconds:.2f} s, {growth:.0f} MiB")
    for label, state in [("the start", None), ("80% of the epoch", in_a_new_process(state_near_the_end, folder)[3])]:
        seconds = np.median([in_a_new_process(first_batch, folder, state)[0] for _ in range(5)])
        print(f"  opening and a first batch at {label}: {seconds:.2f} s")


if __name__ == "__main__":
    for benchmark in (memory_and_ranks, planning_and_resuming):
        with tempfile.TemporaryDirectory() as scratch:
            benchmark(Path(scratch))
