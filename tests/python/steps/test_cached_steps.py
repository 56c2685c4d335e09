"""A costly step runs once for each row: in memory, or through a cache that runs and ranks share."""

import json
import os
import pty
import signal
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
from text_samples import TOKENIZER, columns_of

ROWS = 6000

#: Logs how many rows its step is called on: SOURCE CACHE LOG SECONDS [ROWS TO DIE AT]
#: If its standard input names another run's log, it finishes no piece until that run has started one.
PROGRAM = """
import os, signal, sys, time
import sheaf

source, cache, log, seconds, *last = sys.argv[1:]
# The cache's key has the numbers and texts that a function reads as globals, and these differ between runs.
run = {"log": log, "seconds": float(seconds), "done": 0, "other_log": ""}

def copy(rows):
    run["done"] += len(rows)
    if last and run["done"] > int(last[0]):
        os.kill(os.getpid(), signal.SIGKILL)
    with open(run["log"], "a") as file:
        file.write(f"{len(rows)}\\n")
    time.sleep(run["seconds"])
    while run["other_log"] and not os.path.getsize(run["other_log"]):
        time.sleep(0.01)
    return {"copy": rows["id"]}

data = sheaf.Dataset(source, cache=cache).map(copy, key="copy").select(["copy"])
print("ready", flush=True)
run["other_log"] = sys.stdin.readline()
assert [row for batch in sheaf.Loader(data, 1000, threads=2) for row in batch["copy"]] == list(range(len(data)))
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """6 MB of text, which makes a dozen pieces."""
    path = tmp_path_factory.mktemp("kept") / "texts.parquet"
    table = pa.table({"id": range(ROWS), "text": [f"{row:<1000}" for row in range(ROWS)]})
    pq.write_table(table, path, row_group_size=1700, use_dictionary=False)
    return path


class Counted:
    """A function for `map` that counts its rows, without the few that show what it makes."""

    def __init__(self, source, **options):
        self.sizes = []
        self.data = sheaf.Dataset(source, **options).map(self, ["text"], key="stripped")
        self.data.spec  # noqa: B018
        self.sizes.clear()

    def __call__(self, rows):
        self.sizes.append(len(rows))
        return {"number": np.array([int(text) for text in rows["text"].to_pylist()]), "text": rows["text"]}

    def run(self, data=None, **options):
        loader = sheaf.Loader(self.data if data is None else data, 500, shuffle=True, **options)
        for epoch in range(2):
            assert all((batch["id"] == batch["number"]).all() for batch in loader.epoch(epoch))
        return sum(self.sizes)


def test_what_fits_in_memory_is_made_once_for_all_loaders(source):
    counted = Counted(source)
    assert counted.data[17]["number"] == 17 and counted.sizes == [1]
    assert counted.run() == ROWS + 1
    for part in (*counted.data.split(0.3), counted.data.take([5, 5000, 7])):
        assert counted.run(part) == ROWS + 1


def test_streamed_rows_are_made_once_only_with_a_cache(source, tmp_path):
    assert Counted(source).run(memory="1MiB") == 2 * ROWS
    assert ROWS <= Counted(source, cache=tmp_path).run(memory="1MiB") < 1.1 * ROWS
    assert Counted(source, cache=tmp_path).run(memory="1MiB") == 0

    damaged = max(tmp_path.iterdir(), key=lambda file: file.stat().st_size)
    damaged.write_bytes(damaged.read_bytes().replace(b"  ", b" 1", 1))
    assert 0 < Counted(source, cache=tmp_path).run() < ROWS / 8


def test_a_plain_streamed_batch_needs_no_pass(source, tmp_path):
    counted = Counted(source, cache=tmp_path)
    loader = sheaf.Loader(counted.data, 10, memory="512KiB")
    assert len(loader) == ROWS / 10 and not counted.sizes
    next(iter(loader))
    assert sum(counted.sizes) < ROWS / 3


def start(source, folder, log, *arguments, **options):
    command = [sys.executable, "-c", PROGRAM, source, folder / "cache", folder / log, *map(str, arguments)]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options)
    assert process.stdout.readline() == b"ready\n"
    (folder / log).write_text("")
    return process


def finish(*processes):
    for process in processes:
        process.stdin.close()
    return [process.wait() for process in processes]


def rows_in(log):
    return sum(map(int, log.read_text().split()))


def test_a_killed_run_goes_on_from_where_it_was(source, tmp_path):
    assert finish(start(source, tmp_path, "killed", 0, ROWS * 2 // 3)) == [-signal.SIGKILL]
    assert finish(start(source, tmp_path, "again", 0)) == [0]
    assert 0 < rows_in(tmp_path / "again") < ROWS * 2 // 3


def test_ranks_that_share_a_cache_share_the_work(source, tmp_path):
    ranks = [start(source, tmp_path, log, 0) for log in "ab"]
    for rank, other in zip(ranks, "ba", strict=True):
        rank.stdin.write(os.fsencode(tmp_path / other))
    assert finish(*ranks) == [0, 0]
    shares = [rows_in(tmp_path / log) for log in "ab"]
    assert sum(shares) == ROWS and min(shares) > 0


def test_a_terminal_shows_the_progress(source, tmp_path):
    terminal, screen = pty.openpty()
    assert finish(start(source, tmp_path, "log", 0.4, stderr=screen, env=os.environ | {"TERM": "xterm"})) == [0]
    os.set_blocking(terminal, False)
    assert b"/6,000 rows" in os.read(terminal, 1 << 16)


def test_ids_and_their_warnings_are_the_same_from_the_cache(tmp_path):
    def packs(tokenizer=TOKENIZER, **options):
        data = sheaf.Dataset(TOKENIZER.parent / "notes.jsonl", **options).tokenize("text", tokenizer, max_length=40)
        with pytest.warns(sheaf.SheafWarning, match="were truncated to max_length=40"):
            loader = sheaf.Loader(data, 4, pack=sheaf.Pack(64), shuffle=True, memory="16KiB")
            return [batch["input_ids"].tolist() for batch in loader], columns_of(data)

    assert packs() == packs(cache=tmp_path / "cache") == packs(cache=tmp_path / "cache")

    other = json.loads((TOKENIZER / "tokenizer.json").read_text()) | {"normalizer": {"type": "Lowercase"}}
    (tmp_path / "tokenizer.json").write_text(json.dumps(other))
    assert packs(tmp_path, cache=tmp_path / "cache") == packs(tmp_path) != packs()
