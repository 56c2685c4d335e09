"""The default on several ranks: every row once, in equally many batches, none empty and none with filler."""

import itertools
import json
import random

import numpy as np
import pyarrow.parquet as pq
import pytest
import sheaf
from model import column, numbered
from sheaf import Pack, Windows

FORMS = {
    "rows": {},
    "windows": {"windows": Windows({"x": [0]})},
    "buckets": {"bucket": "x"},
    "budget": {"bucket": "x", "max_tokens": 24},
    "best fit": {"pack": Pack(16)},
    "concat": {"pack": Pack(8, strategy="concat")},
}


def on_ranks(data, world, *arguments, **options):
    return [sheaf.Loader(data, *arguments, rank=rank, world_size=world, **options) for rank in range(world)]


def values(batch):
    return batch["x"][batch["x_mask"] & batch.get("row_mask", np.True_)[..., None]].tolist()


def can_be_even(form, batches, world):
    """The naive model: whether these batches have enough that can be parted for equally many on each rank."""
    if form in ("best fit", "concat"):
        parts = sum(
            int(batch["segment_ids"].max(1).sum() if form == "best fit" else len(values(batch))) for batch in batches
        )
    else:
        parts = sum(len(batch["x"]) for batch in batches)
    return parts >= -(-len(batches) // world) * world


def can_be_joined(batches, world, options):
    """Whether the rows fit a token budget in one step fewer."""
    sizes = []
    for length in sorted(length for batch in batches for length in batch["x_mask"].sum(1)):
        if sizes and sizes[-1] < options["batch_size"] and (sizes[-1] + 1) * length <= options["max_tokens"]:
            sizes[-1] += 1
        else:
            sizes.append(1)
    return len(sizes) <= len(batches) // world * world


@pytest.mark.parametrize("seed", range(300))
def test_every_row_comes_once_in_equally_many_batches(tmp_path, seed):
    rng = random.Random(seed)
    table = numbered([rng.randrange(1, 12) for _ in range(rng.choice([1, 3, 9, 17, 40, 93]))])
    pq.write_table(table, tmp_path / "rows.parquet", row_group_size=8)
    data, form = sheaf.Dataset(tmp_path), rng.choice(list(FORMS))
    if len(table) > 3 and form != "windows" and rng.random() < 0.2:
        parts = data.split(0.3, seed)
        data = sheaf.mix(parts, [len(part) for part in parts])
    options = {"batch_size": rng.choice([1, 2, 2, 3, 4, 8]), "shuffle": rng.random() < 0.7, "seed": seed}
    options |= {"memory": rng.choice(["1GiB", 900]), **FORMS[form]}
    state, found = None, []

    def resumed(world, tail=None):
        loaders = on_ranks(data, world, tail=tail, **options)
        for loader in loaders if state else ():
            loader.load_state_dict(state)
        return loaders

    world = rng.randrange(2, 7)
    while state is None or state["epoch"] == 0:
        world = rng.choice([world, rng.randrange(2, 7)])
        uneven = [batch for loader in resumed(world, "keep") for batch in loader]
        loaders = resumed(world)
        is_parted = can_be_even(form, uneven, world)
        if not is_parted and not (form == "budget" and can_be_joined(uneven, world, options)):
            with pytest.raises(sheaf.SheafError, match="tail='pad'"):
                len(loaders[0])
            found += [value for loader in resumed(world, "pad") for batch in loader for value in values(batch)]
            break
        (count,) = {len(loader) for loader in loaders}
        assert count == (-(-len(uneven) // world) if is_parted else len(uneven) // world)
        steps = rng.choice([count, max(1, count - 1), rng.randint(1, count)])
        for loader in loaders:
            batches = list(itertools.islice(loader, steps))
            assert len(batches) == steps
            for batch in batches:
                assert "row_mask" not in batch and batch["x_mask"].any(1).all()
                assert 1 <= len(batch["x"]) <= options["batch_size"]
                assert batch["x"].size <= options.get("max_tokens", np.inf)
                found += values(batch)
        (state,) = map(json.loads, {json.dumps(loader.state_dict()) for loader in loaders})
    assert sorted(found) == table["x"].combine_chunks().flatten().to_pylist()


@pytest.mark.parametrize(
    ("rows", "sizes"),
    [
        (3, [[1], [2]]),
        (10, [[4, 1], [4, 1]]),
        (13, [[4, 2], [4, 3]]),
        (16, [[4, 4], [4, 4]]),
        (17, [[4, 2, 2], [4, 2, 3]]),
    ],
)
def test_only_the_last_batches_are_short(rows, sizes):
    assert [[len(batch["id"]) for batch in loader] for loader in on_ranks({"id": range(rows)}, 2, 4)] == sizes


@pytest.mark.parametrize(("rows", "size", "cause"), [(2, 4, "a row for each rank"), (7, 1, "batch_size to 2")])
def test_rows_that_cannot_be_shared_evenly_are_rejected_before_the_first_batch(rows, size, cause):
    with pytest.raises(sheaf.SheafError, match=f"{cause}.*tail='pad'"):
        iter(sheaf.Loader({"id": range(rows)}, size, rank=0, world_size=3))
    padded = on_ranks({"id": range(rows)}, 3, size, tail="pad")
    assert sorted(row for loader in padded for batch in loader for row in batch["id"][batch["row_mask"]]) == [
        *range(rows)
    ]


@pytest.mark.parametrize("rows", [8, 33, 45])
@pytest.mark.parametrize("later_world", [7, 3])
def test_a_streamed_token_budget_with_few_rows_for_each_rank(tmp_path, rows, later_world):
    rng = random.Random(0)
    table = numbered([rng.randint(1, 12) for _ in range(rows)])
    pq.write_table(table, tmp_path / "rows.parquet")
    options = {"bucket": "x", "max_tokens": 40, "shuffle": True, "memory": 300}
    loaders = on_ranks(tmp_path, 7, **options)
    (count,) = {len(loader) for loader in loaders}
    batches = [batch for loader in loaders for batch in itertools.islice(loader, max(1, count - 1))]
    for loader in on_ranks(tmp_path, later_world, **options) if count > 1 else ():
        loader.load_state_dict(loaders[0].state_dict())
        batches += loader
    assert all(0 < batch["x"].size <= 40 for batch in batches)
    assert sorted(value for batch in batches for value in values(batch)) == [
        *table["x"].combine_chunks().flatten().to_pylist()
    ]


def test_a_drop_that_leaves_no_batch_is_rejected():
    with pytest.raises(sheaf.SheafError, match="batch_size, or tail='even'"):
        iter(sheaf.Loader({"id": range(3)}, 4, tail="drop"))
    assert column(sheaf.Loader({"id": range(3)}, 4, tail="even")) == [0, 1, 2]


def test_a_row_keeps_its_random_crop_on_any_number_of_ranks():
    options = {"shuffle": True, "decode": {"image": sheaf.Image(8, crop="random_resized")}, "row_index": "row"}
    data = sheaf.Dataset("data/shapes.parquet").take(range(21))

    def images(world):
        batches = itertools.chain(*on_ranks(data, world, 4, **options))
        return {
            row: image.tobytes() for batch in batches for row, image in zip(batch["row"], batch["image"], strict=True)
        }

    assert images(1) == images(2) == images(4)
