"""Random chains of steps under random loader options, against lists of dicts.

The model's rows also hold their positions in the source, as `_source`, and at the last `scale`, as `_scaled`.
"""

import pickle
import random
import statistics

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import sheaf
from sheaf import Dataset, Loader

ITEMS = {"item": list("abcde"), "size": [3, 1, 4, 1, 5]}


def negated(rows):
    return {"x": pc.negate(rows["x"])}


def filtered(rng, data, rows):
    least = rng.randint(0, 3)
    return data.filter(f"user >= {least} OR item = 'a'"), [r for r in rows if r["user"] >= least or r["item"] == "a"]


def taken(rng, data, rows):
    chosen = rng.choices(range(len(rows)), k=len(rows))
    chosen = sorted(set(chosen)) if rng.random() < 0.5 else chosen
    return data.take(chosen), [rows[at] for at in chosen]


def numbered(rng, data, rows):
    data = data.drop("row") if "row" in rows[0] else data
    return data.number(), [row | {"row": at} for at, row in enumerate(rows)]


def mapped(rng, data, rows):
    return data.map(negated, "x"), [row | {"x": -row["x"]} for row in rows]


def joined(rng, data, rows):
    data = data.drop("size") if "size" in rows[0] else data
    return data.join(ITEMS, on="item"), [
        row | {"size": ITEMS["size"][ITEMS["item"].index(row["item"])]} for row in rows
    ]


def standardized(rows, training):
    """Fitted on the rows that `scale` was given and that reach `training`. It undoes any scale before it."""
    values = {row["_scaled"]: row["x"] for row in training}.values()
    mean, std = statistics.fmean(values), statistics.pstdev(values)
    return [row | {"x": (row["x"] - mean) / std} for row in rows]


def scaled(rng, data, rows):
    rows = [row | {"_scaled": at} for at, row in enumerate(rows)]
    return data.scale("x"), standardized(rows, rows)


def split(rng, data, rows):
    sides = data.number("at").split(0.3, rng.randrange(9), stratify=rng.choice([None, "item"]))
    first, second = (pa.table(side.select("at"))["at"].to_pylist() for side in sides)
    assert sorted(first + second) == list(range(len(rows)))
    trained, held_out = ({rows[at]["_source"] for at in side} for side in (first, second))
    assert not trained & held_out and len(held_out) == int(0.3 * len(trained | held_out) + 0.5)
    if "_scaled" in rows[0]:
        rows = standardized(rows, [rows[at] for at in first])
    assert_close(sides[1][:]["x"], [rows[at]["x"] for at in second])
    return sides[0].drop("at"), [rows[at] for at in first]


def doubled(rng, data, rows):
    return sheaf.concat([data, data.filter("user = 4")]), rows + [row for row in rows if row["user"] == 4]


def grouped(rng, data, rows):
    """Series of stacked steps, some of them filtered out."""
    series = {}
    for row in rows:
        series.setdefault(row["user"], []).append(row)
    least = rng.choice([1, len(rows) // 6])
    data = Dataset(data, columns=["user", "t", "x", "item"], group_by="user", order_by="t", duplicates="keep")
    data = data.join(ITEMS, on="item").stack("v", ["x", "size"]).drop("item").filter(f"length(v) >= {least}")
    ordered = [sorted(steps, key=lambda row: row["t"]) for steps in series.values() if len(steps) >= least]

    def vectors(steps):
        return [[row["x"], ITEMS["size"][ITEMS["item"].index(row["item"])]] for row in steps]

    return data, [
        {"user": steps[0]["user"], "t": [row["t"] for row in steps], "v": vectors(steps)} for steps in ordered
    ]


def assert_close(found, expected):
    if isinstance(expected, str):
        assert found == expected
    else:
        np.testing.assert_allclose(found, expected, atol=1e-4)


def check_rows(batch, rows):
    for slot, at in enumerate(batch["index"]):
        for name, value in rows[at].items():
            if not name.startswith("_"):
                assert_close(batch[name][slot][: len(value)] if isinstance(value, list) else batch[name][slot], value)
    return batch["index"].tolist()


def check_windows(batch, rows):
    for at, anchor, window in zip(batch["index"], batch["anchor"], batch["v"], strict=True):
        assert_close(window, rows[at]["v"][anchor - 1 : anchor + 1])
    return list(zip(batch["index"].tolist(), batch["anchor"].tolist(), strict=True))


def check_packs(batch, rows):
    seen = []
    for indices, lengths, values in zip(batch["index"], batch["segment_lengths"], batch["v"], strict=True):
        indices = indices[lengths > 0].tolist()
        assert_close(values[: lengths.sum()], [step for at in indices for step in rows[at]["v"]])
        seen += indices
    return seen


@pytest.mark.parametrize("seed", range(60))
def test_a_chain_equals_the_model(tmp_path, seed):
    rng = random.Random(seed)
    rows = [
        {"user": rng.randrange(6), "t": rng.randrange(50), "item": rng.choice("abcde"), "x": rng.gauss(5, 2)}
        for _ in range(rng.randint(80, 200))
    ]
    for part, own in enumerate((rows[:30], rows[30:])):
        pq.write_table(pa.Table.from_pylist(own), tmp_path / f"{part}.parquet", row_group_size=rng.choice([7, 100]))
    data = Dataset(tmp_path, cache=rng.choice([None, tmp_path / "_cache"]))
    rows = [row | {"_source": at} for at, row in enumerate(rows)]
    for step in rng.choices([filtered, taken, numbered, mapped, joined, scaled, split, doubled], k=rng.randint(1, 5)):
        data, rows = step(rng, data, rows)
    options = {"shuffle": rng.random() < 0.7, "seed": seed, "row_index": "index", "tail": "keep", "memory": "2GiB"}
    check, form = check_rows, rng.choice(["rows", "weights", "series", "windows", "packs"])
    if form in ("series", "windows", "packs"):
        data, rows = grouped(rng, data, rows)
    expected = list(range(len(rows)))
    if rng.random() < 0.6:
        longest = max(len(row.get("v", ())) for row in rows)
        options["memory"] = 600 if form in ("rows", "weights", "windows") else 64 * longest + 100
    if form == "weights":
        data, expected = data.weighted("user"), None
    elif form == "windows":
        options["windows"], check = sheaf.Windows({"v": [-1, 0]}, min_past=1), check_windows
        expected = [(at, anchor) for at, row in enumerate(rows) for anchor in range(1, len(row["v"]))]
    elif form == "packs":
        options["pack"], check = sheaf.Pack(400), check_packs

    world, seen = rng.choice([1, 2, 3]), []
    for rank in range(world):
        first = Loader(data, 4, rank=rank, world_size=world, **options)
        batches = iter(first)
        head = [batch for _, batch in zip(range(len(first) // 2), batches, strict=False)]
        later = Loader(pickle.loads(pickle.dumps(data)), 4, rank=rank, world_size=world, **options)
        later.load_state_dict(first.state_dict())
        seen += [unit for batch in [*head, *later] for unit in check(batch, rows)]
    if expected is None:
        weights = np.array([row["user"] for row in rows])
        assert np.abs(np.bincount(seen, minlength=len(rows)) - len(rows) * weights / weights.sum()).max() < 2
    else:
        assert sorted(seen) == expected
