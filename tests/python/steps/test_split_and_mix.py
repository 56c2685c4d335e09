"""Splitting a dataset, and mixing several."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
import sheaf
from sheaf import Dataset, mix


def ids(data):
    return pa.table(data)["id"].to_pylist()


@pytest.mark.parametrize(("rows", "fraction", "held_out"), [(3, 0.2, 1), (10, 0.3, 3), (100_000, 0.12345, 12_345)])
def test_sides_are_disjoint_exact_and_in_order(rows, fraction, held_out):
    first, second = Dataset({"id": np.arange(rows)}).split(fraction)
    assert (len(first), len(second)) == (rows - held_out, held_out) == (len(ids(first)), len(ids(second)))
    assert ids(first) == np.setdiff1d(np.arange(rows), ids(second)).tolist()


def test_the_seed_alone_decides_and_every_row_has_its_chance():
    data = Dataset({"id": np.arange(20)})
    assert ids(data.split(0.25, seed=7)[1]) == [3, 8, 11, 17, 18]
    counts = Counter(row for seed in range(400) for row in ids(data.split(0.25, seed)[1]))
    assert all(65 < counts[row] < 135 for row in range(20))


@pytest.mark.parametrize("use", [len, lambda data: list(sheaf.Loader(data, 2))])
@pytest.mark.parametrize(("fraction", "side", "fix"), [(0.1, "second", "raise"), (0.9, "first", "lower")])
def test_an_empty_side_is_rejected(use, fraction, side, fix):
    data, message = Dataset({"x": [1, 2, 3, 4]}), f"{side} dataset empty, since len is 4; {fix} the fraction"
    with pytest.raises(ValueError, match=message):
        data.split(fraction)
    # A filter's rows are not counted until they are needed.
    first, second = data.filter("x > 0").split(fraction)
    with pytest.raises(ValueError, match=message):
        use(first if side == "first" else second)


def test_a_side_can_be_split_again_under_the_same_seed():
    rest, test = Dataset({"id": np.arange(1000)}).split(0.2)
    train, validation = rest.split(0.25)
    assert sorted(ids(train) + ids(validation) + ids(test)) == list(range(1000))
    assert 400 < np.mean(ids(validation)) < 600


@pytest.mark.parametrize("fraction", [0, 1, -0.1, 20, float("nan"), "0.2"])
def test_a_bad_fraction_is_rejected(fraction):
    with pytest.raises(sheaf.SheafError, match="fraction"):
        Dataset({"id": [1]}).split(fraction)


def test_parts_give_exact_shares_and_repeat_only_when_spent():
    few, many = Dataset({"id": [0, 1, 2]}), Dataset({"id": np.arange(100, 200)})
    assert len(mix([few, many], [1, 1])) == 103
    assert ids(mix([few, many], [2, 1], rows=11)) == [0, 1, 2, 0, 1, 2, 0, 100, 101, 102, 103]
    assert ids(mix([mix([few, many], [1, 1]), {"id": [7]}, few], [2, 2, 0], rows=4)) == [0, 100, 7, 7]


def test_columns_are_matched_by_name():
    one, other = pa.table({"x": [[1]], "s": [{"a": "p", "b": 1}]}), {"s": {"b": [2], "a": ["q"]}, "x": [[2, 3]]}
    expected = [{"x": [1], "s": {"a": "p", "b": 1}}, {"x": [2, 3], "s": {"a": "q", "b": 2}}]
    assert pa.table(mix([one, other], [1, 1])).to_pylist() == expected


def test_a_mix_splits_part_by_part():
    first, second = mix([{"id": np.arange(10)}, {"id": np.arange(10, 40)}], [1, 1], rows=200).split(0.2)
    assert (len(first), len(second), len(set(ids(second)))) == (160, 40, 8)
    assert not set(ids(first)) & set(ids(second))


@pytest.mark.parametrize(
    ("other", "weights", "message"),
    [
        ({"x": ["b"]}, [1], "a weight for each"),
        ({"x": ["b"]}, [1, -1], "not negative"),
        ({"x": ["b"]}, [0, 0], "not all zero"),
        ({"x": ["b"]}, [1, float("inf")], "finite"),
        ({"y": ["b"]}, [1, 1], "column 'x': only one"),
        ({"x": [1.0]}, [1, 1], "column 'x': expected"),
        ({"x": np.array([], str)}, [1, 1], "has no rows"),
    ],
)
def test_parts_that_do_not_agree_are_rejected(other, weights, message):
    with pytest.raises(sheaf.errors.SheafValueError, match=message):
        mix([{"x": ["a"]}, other], weights)


def test_vocabularies_must_agree():
    with pytest.raises(ValueError, match=r"column 'x'.*different vocabularies"):
        mix([Dataset({"x": [word]}, vocabulary={"x": "auto"}) for word in "ab"], [1, 1])
    assert (
        len(mix([Dataset({"x": [word]}, vocabulary={"x": ["a", "b"]}) for word in "ab"], [1, 1]).vocabulary["x"]) == 2
    )


def test_a_part_of_less_than_a_row_an_epoch_gets_its_share_over_the_epochs():
    mixed = mix([{"id": [0] * 50}, {"id": [1] * 50}], [999, 1])
    assert ids(mixed) == [0] * 100
    loader = sheaf.Loader(mixed, 100)
    assert sum(batch["id"].sum() for epoch in range(30) for batch in loader.epoch(epoch)) == 3


@pytest.mark.parametrize("fraction", [0.1, 0.5, 0.77])
def test_a_stratified_split_keeps_each_share_to_within_a_row(fraction):
    labels = [*np.random.default_rng(0).zipf(1.6, 2000).tolist(), None, None, None]
    data = Dataset({"id": np.arange(len(labels)), "label": labels})
    first, second = data.split(fraction, 3, stratify="label")
    assert sorted(ids(first) + ids(second)) == list(range(len(labels)))
    assert len(second) == len(ids(second)) == int(fraction * len(labels) + 0.5)
    found = Counter(labels[row] for row in ids(second))
    assert all(abs(found[label] - count * fraction) < 1 for label, count in Counter(labels).items())
    assert ids(second) != ids(data.split(fraction, 4, stratify="label")[1])


def drawn(data, **options):
    return np.concatenate([batch["id"] for batch in sheaf.Loader(data, 500, **options)])


@pytest.mark.parametrize("memory", ["2GiB", "4KiB"])
def test_rows_are_drawn_afresh_in_proportion_to_their_weights(memory):
    weights = np.random.default_rng(0).exponential(1, 2000) * (np.arange(2000) % 5 > 0)
    loader = sheaf.Loader(Dataset({"id": np.arange(2000), "w": weights}).weighted("w", 9000), 500, memory=memory)
    first, second = (np.concatenate([batch["id"] for batch in loader]) for _ in range(2))
    counts = np.bincount(first, minlength=2000)
    assert len(first) == 9000 and not counts[weights == 0].any()
    assert np.abs(counts - 9000 * weights / weights.sum()).max() < 2
    assert sorted(first) != sorted(second) and abs(first[:500].mean() - 1000) < 150


@pytest.mark.parametrize("memory", ["2GiB", "16KiB"])
def test_balanced_batches_mix_a_rare_class_stored_at_the_end(memory):
    data = Dataset({"id": np.arange(10_000), "label": np.arange(10_000) >= 9900}).balanced("label")
    shares = [batch["label"].mean() for batch in sheaf.Loader(data, 500, shuffle=True, memory=memory)]
    assert len(shares) == 20 and min(shares) > 0.35 and max(shares) < 0.65
    assert pa.table(data)["label"].to_numpy().mean() == pytest.approx(0.5, abs=0.001)


@pytest.mark.parametrize("bad", [-1.0, None, float("nan"), float("inf")])
def test_a_bad_weight_names_its_row(bad):
    with pytest.raises(ValueError, match=r"column 'w', row 2: expected a finite weight"):
        drawn(Dataset({"id": [0, 1, 2], "w": [1.0, 2.0, bad]}).weighted("w"))


def test_weights_compose_with_filters_splits_and_mixes():
    data = Dataset({"id": np.arange(100), "w": np.arange(100) % 2 * 2 + 1}).weighted("w", 4000)
    kept = drawn(data.filter("id < 10"))
    assert len(kept) == 4000 and kept.max() == 9 and (kept % 2).mean() == pytest.approx(0.75, abs=0.01)
    first, second = (drawn(side) for side in data.split(0.25))
    assert len(first) == 3000 and len(set(first)) == 75 and second.tolist() == sorted(set(range(100)) - set(first))
    odd = sum(row % 2 for row in set(first))
    assert (first % 2).mean() == pytest.approx(3 * odd / (3 * odd + 75 - odd), abs=0.01)
    mixed = drawn(mix([data, {"id": [-1], "w": [0]}], [3, 1], rows=2000), shuffle=True)
    assert (mixed < 0).sum() == 500 and (mixed[mixed >= 0] % 2).mean() == pytest.approx(0.75, abs=0.02)


def test_steps_over_a_mix_keep_its_weights():
    mixed = mix([{"id": np.arange(10)}, {"id": np.arange(10, 100)}], [1, 1], rows=200, source="part")
    for data in (mixed.number(), mixed.filter("id <> 3"), Dataset(mixed, columns=["id"])):
        assert (drawn(data, shuffle=True) < 10).sum() == 100
    assert set(drawn(mixed.filter("part = 0"))) == set(range(10))


def test_concat_widens_columns_and_minds_only_those_that_are_read():
    first = {"id": np.array([1, 2], np.int8), "x": np.array([0.5, 1.5], np.float32), "odd": ["a", "b"], "lone": [1, 2]}
    both = sheaf.concat([first, {"x": [2.5], "id": [2**40], "odd": [7]}], source="part")
    expected = {"id": [1, 2, 2**40], "x": [0.5, 1.5, 2.5], "part": [0, 0, 1]}
    assert pa.table(both.drop(["odd", "lone"])).to_pydict() == expected
    with pytest.raises(ValueError, match="column 'odd': expected one type in datasets 0 and 1"):
        drawn(both)
    with pytest.raises(ValueError, match="column 'lone': only one"):
        both.scale("lone")


def test_too_many_sampled_rows_to_list_are_rejected():
    with pytest.raises(sheaf.SheafError, match="lower rows="):
        Dataset(Dataset({"w": [1.0, 2.0]}).weighted("w", rows=10**13), group_by="w")
