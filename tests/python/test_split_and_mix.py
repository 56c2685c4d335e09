"""Splitting a dataset, and mixing several."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
import sheaf
from sheaf import Dataset, mix


def ids(data):
    return pa.table(data)["id"].to_pylist()


@pytest.mark.parametrize(("rows", "fraction", "held_out"), [(1, 0.2, 0), (10, 0.3, 3), (100_000, 0.12345, 12_345)])
def test_sides_are_disjoint_exact_and_in_order(rows, fraction, held_out):
    first, second = Dataset({"id": np.arange(rows)}).split(fraction)
    assert (len(first), len(second)) == (rows - held_out, held_out) == (len(ids(first)), len(ids(second)))
    assert ids(first) == np.setdiff1d(np.arange(rows), ids(second)).tolist()


def test_the_seed_alone_decides_and_every_row_has_its_chance():
    data = Dataset({"id": np.arange(20)})
    assert ids(data.split(0.25, seed=7)[1]) == [3, 8, 11, 17, 18]
    counts = Counter(row for seed in range(400) for row in ids(data.split(0.25, seed)[1]))
    assert all(65 < counts[row] < 135 for row in range(20))


def test_a_side_can_be_split_again_under_the_same_seed():
    rest, test = Dataset({"id": np.arange(1000)}).split(0.2)
    train, validation = rest.split(0.25)
    assert sorted(ids(train) + ids(validation) + ids(test)) == list(range(1000))
    assert 400 < np.mean(ids(validation)) < 600


@pytest.mark.parametrize("fraction", [0, 1, -0.1, 20, float("nan"), "0.2"])
def test_a_bad_fraction_is_refused(fraction):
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
def test_parts_that_do_not_agree_are_refused(other, weights, message):
    with pytest.raises(sheaf.errors.SheafValueError, match=message):
        mix([{"x": ["a"]}, other], weights)


def test_vocabularies_must_agree():
    with pytest.raises(ValueError, match=r"column 'x'.*different vocabularies"):
        mix([Dataset({"x": [word]}, vocabulary={"x": "auto"}) for word in "ab"], [1, 1])
    assert (
        len(mix([Dataset({"x": [word]}, vocabulary={"x": ["a", "b"]}) for word in "ab"], [1, 1]).vocabulary["x"]) == 2
    )
