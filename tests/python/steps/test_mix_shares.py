"""The weights of a mix are shares of what is trained on: over epochs, and under windows."""

import random
import sys
from collections import Counter

import numpy as np
import pytest
import sheaf
from model import column, numbered
from sheaf import Pack, Windows

any_memory = pytest.mark.parametrize("memory", ["1GiB", 2000])


@any_memory
@pytest.mark.parametrize("seed", range(12))
def test_fractions_of_a_row_carry_over_epochs(seed, memory):
    rng = random.Random(seed)
    weights = [rng.choice([0, 0.004, 0.014, 0.3, 1]) for _ in range(rng.randrange(1, 6))] + [1]
    parts = [numbered([2] * 40, first=100 * part) for part in range(len(weights))]
    loader = sheaf.Loader(sheaf.mix(parts, weights, rows=37), 10, shuffle=seed % 2, memory=memory)
    counts = Counter()
    for epochs in range(1, 30):
        counts.update(rows := column(loader))
        assert len(rows) == 37
        for part, weight in enumerate(weights):
            own = [counts[100 * part + row] for row in range(40)]
            assert abs(sum(own) - epochs * 37 * weight / sum(weights)) < 2 and max(own) - min(own) <= 1


def test_a_share_of_under_one_window_an_epoch_is_drawn():
    mixed = sheaf.mix([{"x": [[0] * 9]}, {"x": [[1] * 9]}], [0.99, 0.01])
    loader = sheaf.Loader(mixed, 10, windows=Windows({"x": [0]}, sample="random", total=10))
    assert sum(batch["x"].sum() for _ in range(50) for batch in loader) == pytest.approx(5, abs=1)


@any_memory
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("weights", [(1, 1), (1, 9), (97, 3)])
def test_weights_are_shares_of_the_windows(weights, shuffle, memory):
    long, short = numbered([60, 10, 35, 50, 25] * 2), numbered([3, 0, 8, 9] * 2, first=50)
    loader = sheaf.Loader(
        sheaf.mix([long, short], weights), 16, shuffle=shuffle, memory=memory, windows=Windows({"x": [0]})
    )
    counts = Counter()
    for epochs in range(1, 12):
        batches = list(loader)
        counts.update(zip(column(batches), column(batches, "anchor"), strict=True))
        for part, weight in zip((long, short), weights, strict=True):
            rows = part.to_pylist()
            own = [[counts[row["id"], anchor] for anchor in range(len(row["x"]))] for row in rows if row["x"]]
            assert sum(map(sum, own)) == pytest.approx(epochs * 400 * weight / sum(weights), abs=5)
            assert all(max(series) - min(series) <= 1 for series in own)


def test_rows_with_weights_keep_their_parts_share_of_the_windows():
    long = sheaf.Dataset({"x": [[0] * 90, [1] * 90], "weight": [3, 1]}).weighted("weight")
    mixed = sheaf.mix([long, {"x": [[2] * 10] * 2, "weight": [1, 1]}], [1, 1])
    loader = sheaf.Loader(mixed, 500, shuffle=True, windows=Windows({"x": [0]}))
    shares = np.bincount(np.concatenate([batch["x"][:, 0] for _ in range(100) for batch in loader])) / 20_000
    assert shares == pytest.approx([3 / 8, 1 / 8, 1 / 2], abs=0.05)


def test_a_part_with_a_weight_and_no_window_is_rejected():
    mixed = sheaf.mix([{"x": [[1] * 9]}, {"x": [[2]]}], [1, 1])
    with pytest.raises(sheaf.SheafError, match="dataset 1 of the mix"):
        iter(sheaf.Loader(mixed, 4, windows=Windows({"x": [0]}, min_past=3)))


@pytest.mark.parametrize("options", [{}, {"pack": Pack(4)}, {"memory": 20}, {"windows": Windows({"x": [0]})}])
def test_an_epoch_too_long_to_plan_is_rejected(options):
    mixed = sheaf.mix([{"x": [[1]] * 9}, {"x": [[2, 3]] * 9}], [1, 1], rows=sys.maxsize // 2)
    with pytest.raises(sheaf.SheafError, match="fewer rows="):
        next(iter(sheaf.Loader(mixed, 2, shuffle=True, **options)))


@pytest.mark.parametrize("sample", ["last", "next"])
def test_a_series_with_no_window_to_evaluate_is_warned_of(sample):
    loader = sheaf.Loader(numbered([5, 1, 6, 2]), 4, windows=Windows({"x": [0]}, sample=sample, min_past=3))
    with pytest.warns(sheaf.SheafWarning, match="2 series are too short.*min_past"):
        assert column(loader) == [0, 2]
