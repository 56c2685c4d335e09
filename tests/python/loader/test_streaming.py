"""Ranks, resuming and streaming, with every kind of batch."""

import itertools
import json
import random
import shutil
import subprocess
import sys
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
from model import assert_same_batches, column, numbered
from sheaf import Pack, Pad, Windows

FORMS = {
    "rows": {},
    "windows": {"windows": Windows({"x": [0]})},
    "buckets": {"bucket": "x"},
    "budget": {"bucket": "x", "max_tokens": 20},
    "best fit": {"pack": Pack(8, overflow="split")},
    "concat": {"pack": Pack(8, strategy="concat")},
}
any_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


def write(folder, counts, group=16):
    """Files of those many rows. Gives all their rows."""
    tables = []
    for part, (first, count) in enumerate(zip(itertools.accumulate([0, *counts]), counts, strict=False)):
        tables.append(numbered([1 + row * 7 % 11 for row in range(first, first + count)], first))
        pq.write_table(tables[-1], folder / f"{part:02}.parquet", row_group_size=group, data_page_size=64)
    return pa.concat_tables(tables)


def values(batches):
    """Every value of `x` that is neither padding nor in a repeated row."""
    real = (batch["x"][batch["x_mask"] & batch.get("row_mask", np.True_)[..., None]] for batch in batches)
    return [value for each in real for value in each.tolist()]


def all_values(table):
    return table["x"].combine_chunks().flatten().to_pylist()


@any_form
@pytest.mark.parametrize("memory", ["1GiB", 800])
@pytest.mark.parametrize("tail", ["keep", "drop", "pad"])
@pytest.mark.parametrize(("where", "rows"), [(None, 101), ("id < 50", 50), ("id < 2", 2)])
def test_ranks_share_an_epoch_evenly(tmp_path, form, memory, tail, where, rows):
    expected = all_values(write(tmp_path, [1, 7, 93]).slice(0, rows))
    data, options = sheaf.Dataset(tmp_path, where=where), {"shuffle": True, "tail": tail, "memory": memory, **form}
    loaders = [sheaf.Loader(data, 4, rank=rank, world_size=4, **options) for rank in range(4)]
    if tail == "drop" and rows == 2:
        with pytest.raises(ValueError, match="batch_size, or tail='even'"):
            len(loaders[0])
        return
    lengths, ranks = [len(loader) for loader in loaders], [list(loader) for loader in loaders]
    assert lengths == [len(batches) for batches in ranks] and max(lengths) - min(lengths) <= (tail == "keep")
    found = sorted(value for batches in ranks for value in values(batches))
    if tail == "drop":
        whole = sheaf.Loader(data, 4, world_size=4, **options | {"tail": "pad"})
        assert len(set(found)) == len(found) and set(found) <= set(expected) and lengths[0] >= len(whole) - 1
    else:
        assert found == expected
    if tail != "keep" and "max_tokens" not in form:
        assert all(len(batch["x"]) == 4 for batches in ranks for batch in batches)


@pytest.mark.parametrize("seed", range(150))
def test_every_row_comes_once_however_an_epoch_is_interrupted(tmp_path, seed):
    rng = random.Random(seed)
    counts = [rng.choice([0, 1, 7, 40, 93]) for _ in range(rng.randrange(4))]
    table, least = write(tmp_path, [*counts, 30], rng.choice([5, 1000])), rng.choice([0, 9])
    data, expected = sheaf.Dataset(tmp_path, where=f"id >= {least}" if least else None), all_values(table.slice(least))
    parts = data.split(0.3, seed) if rng.random() < 0.25 else None
    options = {"batch_size": rng.randrange(1, 9), "shuffle": rng.random() < 0.8, "seed": seed}
    options |= {"memory": rng.choice(["1GiB", 2000, 500]), **rng.choice(list(FORMS.values()))}
    if parts:
        weights = [len(all_values(pa.table(part)) if "windows" in options else part) for part in parts]
        data = sheaf.mix(parts, weights)
    state, found = None, []
    while state is None or state["epoch"] == 0:
        world, steps, tail = rng.randrange(1, 6), rng.randrange(12), rng.choice(["keep", "pad"])
        loaders = [sheaf.Loader(data, rank=rank, world_size=world, tail=tail, **options) for rank in range(world)]
        for loader in loaders:
            if state:
                loader.load_state_dict(state)
            count = len(loader)
            batches = list(itertools.islice(loader, steps))
            assert len(batches) == min(count, steps)
            found += values(batches)
        state = json.loads(json.dumps(loaders[-1].state_dict()))
        assert tail == "keep" or all(loader.state_dict() == state for loader in loaders)
    assert sorted(found) == expected


@any_form
@pytest.mark.parametrize("memory", ["1GiB", 500])
def test_a_state_from_any_step_goes_on_exactly(tmp_path, form, memory):
    def resumed(state):
        loader = sheaf.Loader(tmp_path, 6, shuffle=True, rank=1, world_size=2, memory=memory, **form)
        loader.load_state_dict(state or loader.state_dict())
        return loader

    def endless(loader):
        return itertools.chain.from_iterable(itertools.repeat(loader))

    write(tmp_path, [20, 30])
    loader, run, states = resumed(None), [], []
    batches, count = endless(loader), len(loader) + 2
    for _ in range(count + 3):
        states.append(loader.state_dict())
        run.append(next(batches))
    for step, state in enumerate(states[:count]):
        once = resumed(state)
        first = next(endless(once))
        assert_same_batches([first, *itertools.islice(endless(resumed(once.state_dict())), 2)], run[step : step + 3])


def test_a_state_resumes_in_another_process_and_folder(tmp_path):
    (tmp_path / "here").mkdir()
    write(tmp_path / "here", [40, 40])
    loader = sheaf.Loader(tmp_path / "here", 4, shuffle=True, memory=900)
    batches = loader.epoch(3)
    list(itertools.islice(batches, 7))
    program = """
import json, sys, sheaf
loader = sheaf.Loader(sys.argv[1], 4, shuffle=True, memory=900, threads=3)
loader.load_state_dict(json.loads(sys.argv[2]))
loader.set_epoch(3)
print([row for batch in loader for row in batch["id"].tolist()])
"""
    arguments = [shutil.copytree(tmp_path / "here", tmp_path / "there"), json.dumps(loader.state_dict())]
    assert json.loads(subprocess.check_output([sys.executable, "-c", program, *arguments])) == column(batches)


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"data": numbered([2] * 10)}, "data"),
        ({"data": sheaf.Dataset(numbered([1] * 10), where="id > 0")}, "data"),
        ({"batch_size": 3}, "batch_size"),
        ({"seed": 1}, "seed"),
        ({"shuffle": False}, "shuffle"),
        ({"bucket": "x"}, "bucket"),
        ({"pack": Pack(4)}, "pack"),
        ({"windows": Windows({"x": [0]})}, "windows"),
        ({"memory": 50}, "memory"),
    ],
)
def test_another_loaders_state_is_rejected_by_name(change, name):
    options = {"data": numbered([1] * 10), "batch_size": 2, "shuffle": True}
    with pytest.raises(ValueError, match=rf"differs in .*{name} \("):
        sheaf.Loader(**options | change).load_state_dict(sheaf.Loader(**options).state_dict())


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"format_version": 3}, "later release"),
        ({"order_version": 2}, "damaged"),
        ({"order_version": 5}, "later release"),
        ({"epoch": -1}, "not a loader's state"),
        ({"history": [[0, 1]]}, "damaged"),
    ],
)
def test_a_damaged_or_later_state_is_rejected(change, words):
    loader = sheaf.Loader(numbered([1]), 1)
    with pytest.raises(ValueError, match=words):
        loader.load_state_dict(loader.state_dict() | change)


BASES = {
    "rows": {},
    "streamed": {"memory": 900},
    "in order": {"shuffle": False},
    "windows": {"windows": Windows({"x": [0]}, sample="last", count=2)},
    "next": {"windows": Windows({"x": [0]}, sample="next")},
    "buckets": {"bucket": "x"},
    "budget": {"bucket": "x", "max_tokens": 24},
    "pack": {"pack": Pack(12)},
}
CHANGES = {
    "batch_size": [3],
    "shuffle": [True, False],
    "seed": [1],
    "tail": ["keep", "pad", "drop", "even"],
    "pad": [Pad(max_length=4), Pad(length=12), Pad(multiple_of=4), Pad(fill=7), Pad(mask_nan=True), Pad(side="left")],
    "cast": [{"x": "float32"}],
    "windows": [
        Windows({"x": [0]}, **{"sample": "last", "count": 2} | change)
        for change in ({"count": 3}, {"stride": 2}, {"min_past": 1}, {"min_future": 0}, {"holdout": 1})
    ]
    + [Windows({"y": [0]}, sample="last", count=2), Windows({"x": [0]}, sample="random", count=2)],
    "bucket": ["x", "y", ["x", "y"]],
    "max_tokens": [30],
    "pack": [Pack(13), Pack(12, strategy="concat"), Pack(12, max_segments=2), Pack(12, blank_first=["x"])],
    "memory": [700, "1MiB"],
    "threads": [3],
    "row_index": ["position"],
    "transform": [dict],
    "to": ["torch"],
}


def test_every_option_has_a_change_to_try():
    with_tests_of_their_own = {"rank", "world_size", "workers", "device", "decode", "collate"}
    assert set(CHANGES) | with_tests_of_their_own == set(sheaf._loader.defaults())


@pytest.mark.parametrize("base", BASES.values(), ids=BASES)
def test_a_state_is_rejected_or_exact_after_any_change_of_an_option(base):
    rng = random.Random(0)
    rows = {"id": range(61)} | {name: [[1.0] * rng.randrange(2, 12) for _ in range(61)] for name in "xy"}
    if "pack" in base:
        rows["y"] = rows["x"]
    for row in rows["x"][::3]:
        row[-1] = float("nan")
    base = {"batch_size": 4, "shuffle": True, "rank": 1, "world_size": 2} | base

    def ids(batches):
        return [batch["id"].tolist() for batch in batches]

    saved = sheaf.Loader(rows, **base)
    begun, verdicts = ids(itertools.islice(saved, 2)), Counter()
    for name, value in ((name, value) for name, values in CHANGES.items() for value in values):
        with warnings.catch_warnings(action="ignore"):
            try:
                loader = sheaf.Loader(rows, **base | {name: value})
                unbroken = ids(loader)
            except sheaf.SheafError:
                continue
            try:
                loader.load_state_dict(saved.state_dict())
            except sheaf.SheafError as error:
                assert f"{name} (" in str(error)
                verdicts["rejected"] += 1
            else:
                assert begun + ids(loader) == unbroken, (name, value)
                verdicts["exact"] += 1
    assert min(verdicts["rejected"], verdicts["exact"]) >= 2


def test_a_mix_carries_on_across_epochs_when_streamed():
    parts = [numbered([3] * 30), numbered([3] * 200, first=1000)]
    loader = sheaf.Loader(sheaf.mix(parts, [1, 1], rows=100), 10, shuffle=True, memory=1500)
    counts = Counter(row for _ in range(4) for row in column(loader))
    assert {counts[row] for row in range(30)} == {6, 7} and all(counts[row] == 1 for row in range(1000, 1200))


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


@pytest.fixture(scope="module", params=[1, 10], ids=["one row group", "ten"])
def labelled(request, tmp_path_factory):
    """64 files of 10 MiB, each with one label."""
    folder, rows = tmp_path_factory.mktemp("labelled"), 10_240
    x = pa.FixedSizeListArray.from_arrays(np.random.default_rng(0).integers(2**62, size=rows * 128), 128)
    for label in range(64):
        table = pa.table({"label": np.full(rows, label), "x": x})
        pq.write_table(table, folder / f"{label:02}.parquet", row_group_size=rows // request.param)
    yield folder, sum(path.stat().st_size for path in folder.iterdir())
    shutil.rmtree(folder)


@pytest.mark.skipif(sys.platform != "linux", reason="the count of bytes read is Linux's")
def test_streamed_batches_are_well_mixed(labelled):
    (folder, size), before = labelled, bytes_read()
    labels = [len(set(batch["label"].tolist())) for batch in sheaf.Loader(folder, 256, shuffle=True, memory="64MiB")]
    assert min(np.mean(span) for span in np.array_split(labels, 20)) >= 50
    assert bytes_read() - before <= 4 * size


@pytest.mark.skipif(sys.platform != "linux", reason="the count of bytes read is Linux's")
def test_a_rank_reads_about_its_share(labelled):
    def read_by(**ranks):
        before = bytes_read()
        sum(1 for _ in sheaf.Loader(labelled[0], 256, shuffle=True, memory="64MiB", **ranks))
        return bytes_read() - before

    assert read_by(rank=2, world_size=4) <= read_by() / 3


def test_a_group_too_large_for_a_pool_is_named():
    data = sheaf.Dataset({"store": np.repeat([1, 2, 3], [10, 5000, 10]), "v": np.arange(5020)}, group_by="store")
    with pytest.raises(ValueError, match=r"store=2.*raise memory"):
        list(sheaf.Loader(data, 1, memory="20KiB"))
