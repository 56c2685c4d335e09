"""Buckets over several columns, and `*` in the loader's paths."""

import random

import pytest
import sheaf
from sheaf import Pad, Windows


def pairs(seed):
    rng = random.Random(seed)
    return {"id": range(200)} | {name: [[1] * rng.randrange(40) for _ in range(200)] for name in ("source", "target")}


@pytest.mark.parametrize("seed", range(16))
def test_the_budget_holds_for_each_column(seed):
    rng = random.Random(seed)
    pads = [Pad(), Pad(max_length=9), Pad(multiple_of=4), Pad(multiple_of=6), Pad(length=20)]
    options = {"pad": {"source": rng.choice(pads), "target": rng.choice(pads)}, "memory": rng.choice(["1GiB", 9000])}
    loader = sheaf.Loader(pairs(seed), bucket=["source", "target"], max_tokens=128, shuffle=True, **options)
    count, batches = len(loader), list(loader)
    assert count == len(batches) < 80 and sorted(row for batch in batches for row in batch["id"]) == list(range(200))
    assert all(max(batch["source"].size, batch["target"].size) <= 128 for batch in batches)


@pytest.mark.parametrize("bucket", [["source", "target"], ("target", "source")])
def test_a_row_is_as_long_as_its_longest_column_once_that_is_cut(bucket):
    data = pairs(0)
    (batch,) = sheaf.Loader(data, 200, bucket=bucket, pad={"source": Pad(max_length=15)})
    assert batch["id"].tolist() == sorted(
        range(200), key=lambda row: max(min(len(data["source"][row]), 15), len(data["target"][row]))
    )


def test_a_row_past_the_budget_and_a_bad_path_are_named():
    with pytest.raises(ValueError, match=r"'a, b', row 1.*max_tokens=2"):
        list(sheaf.Loader({"a": [[1], [1]], "b": [[1], [1, 2, 3]]}, bucket=["a", "b"], max_tokens=2))
    with pytest.raises(sheaf.SheafError, match="did you mean 'target'"):
        sheaf.Loader(pairs(0), 4, bucket=["source", "targte"])
    with pytest.raises(ValueError, match="at least one path"):
        sheaf.Loader(pairs(0), 4, bucket=[])


@pytest.mark.parametrize("other", [{"bucket": "source"}, {"pad": Pad(max_length=9)}])
def test_a_state_is_rejected_once_the_pairs_lengths_change(other):
    options = {"bucket": ["source", "target"], "shuffle": True}
    state = sheaf.Loader(pairs(0), 4, **options).state_dict()
    with pytest.raises(ValueError, match=f"differs in {next(iter(other))}"):
        sheaf.Loader(pairs(0), 4, **options | other).load_state_dict(state)


def test_a_pattern_reaches_the_columns_that_fit_and_a_full_name_wins():
    rows = {"x1": [[1], []], "x2": [[2], []], "y": [[3], []]}
    pad, cast = {"x2": Pad(fill=-2), "x*": Pad(fill=-1)}, {"x1": "int8", "x*": "float32"}
    (batch,) = sheaf.Loader(rows, 2, pad=pad, cast=cast)
    assert [(batch[name][1, 0], batch[name].dtype) for name in rows] == [(-1, "int8"), (-2, "float32"), (0, "int64")]
    assert batch["x2_mask"].dtype == bool


def test_a_forecasts_pattern_gives_each_column_its_own_keys():
    rows = {"x1": [[1, 2]], "x2": [[3, 4]], "y": [[5, 6]]}
    (batch,) = sheaf.Loader(rows, 1, windows=Windows.forecast("y", past=1, future=1, known=["x*"]))
    assert [batch[key].item() for key in ("past_x1", "future_x1", "past_x2", "future_x2")] == [1, 2, 3, 4]
