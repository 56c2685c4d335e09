"""`Negatives`, held against the chances that NumPy works out."""

import pickle

import numpy as np
import pytest
import sheaf
from sheaf import Negatives, Pack, Pad, Vocabulary, Windows

COUNTS = np.array([60, 1, 25, 8, 6])
ITEMS = np.repeat(list("abcde"), COUNTS).tolist()


def assert_drawn_by(codes, weights):
    """Within five standard deviations, and so never where the weight is 0."""
    chances = np.asarray(weights) / np.sum(weights)
    found, expected = np.bincount(codes.ravel(), minlength=len(chances)), chances * codes.size
    assert (abs(found - expected) <= 5 * np.sqrt(expected * (1 - chances))).all(), (found, expected)


@pytest.mark.parametrize("power", [0, 0.75, 4, -1])
@pytest.mark.parametrize("values", ["auto", list("abcde")])
def test_codes_come_by_their_counts_but_never_the_rows_own_or_a_reserved_one(power, values):
    data = sheaf.Dataset({"item": ITEMS}).encode("item", Vocabulary(values, reserved=2, unknown=1))
    loader = sheaf.Loader(data, 100, transform=Negatives("item", 1000, power))
    (batch,) = loader
    assert loader.spec["item_negatives"] == sheaf.Spec((1000,), "int64")
    for own in range(2, 7):
        weights = np.r_[0, 0, COUNTS ** float(power)]
        weights[own] = 0
        assert_drawn_by(batch["item_negatives"][batch["item"] == own], weights)


@pytest.mark.parametrize("power", [0, 1])
@pytest.mark.parametrize("pad", [Pad(), Pad(max_length=1), Pad(jagged=True), Pad(side="left", mask=False)])
def test_the_whole_list_is_excluded_and_its_padding_is_not(power, pad):
    rows = {"item": [5, 0, 7], "seen": [[*range(1, 298)] * 2, [], [3, 4, 299, 298]]}
    data = sheaf.Dataset(rows).encode(["item", "seen"], shared=True)
    counts = np.array(data.vocabulary["item"].counts, float)
    (batch,) = sheaf.Loader(data, 3, pad=pad, transform=Negatives("item", 30_000, power, exclude="seen"))
    for drawn, item, seen in zip(batch["item_negatives"], rows["item"], rows["seen"], strict=True):
        weights = counts**power
        weights[[item, *seen]] = 0
        assert_drawn_by(drawn, weights)


def test_each_value_of_a_list_or_a_pack_gets_its_own():
    data = sheaf.Dataset({"items": [["a", "b"], ["c"]]}).encode("items", Vocabulary(reserved=1))
    (batch,) = sheaf.Loader(data, 2, transform=Negatives("items", 40))
    assert [[set(drawn) for drawn in row] for row in batch["items_negatives"]] == [[{3}, {3}], [{1, 2}, {0}]]
    (batch,) = sheaf.Loader(data, 1, pack=Pack(4, strategy="concat"), transform=Negatives("items", 40))
    assert [set(drawn) for drawn in batch["items_negatives"][0]] == [{3}, {3}, {1, 2}, {0}]
    (batch,) = sheaf.Loader(data, 2, pad=Pad(jagged=True), transform=Negatives("items", 40), to="arrow")
    assert [len(row) for row in batch["items_negatives"]] == [2, 1]


def test_a_window_excludes_what_another_window_shows():
    data = sheaf.Dataset({"item": [list("abcd")]}).encode("item")
    windows = Windows({"item": [-2, -1], "next": ("item", [0])})
    (batch,) = sheaf.Loader(data, 4, windows=windows, transform=Negatives("next", 60, exclude="item"))
    assert [set(row[0]) for row in batch["next_negatives"]] == [{1, 2, 3}, {2, 3}, {3}, {0}]


def test_hashed_codes_are_drawn_too():
    data = sheaf.Dataset({"item": ITEMS}).encode("item", Vocabulary([], reserved=1, buckets=7))
    (batch,) = sheaf.Loader(data, 100, transform=Negatives("item", 500, 1))
    weights = np.bincount(batch["item"], minlength=8)
    weights[batch["item"][0]] = 0
    assert_drawn_by(batch["item_negatives"][:60], weights)


def test_millions_of_codes_are_drawn_evenly():
    data = sheaf.Dataset({"item": ["a"]}).encode("item", Vocabulary([], buckets=3_000_000))
    (batch,) = sheaf.Loader(data, 1, transform=Negatives("item", 30_000))
    assert_drawn_by(batch["item_negatives"] // 300_000, np.ones(10))


def test_draws_follow_from_the_seed_the_epoch_and_the_rows_place():
    data = sheaf.Dataset({"item": ITEMS, "other": ITEMS}).encode(["item", "other"])

    def drawn(size, epoch=0, key="item_negatives", **options):
        loader = sheaf.Loader(data, size, transform=[Negatives("item", 3), Negatives("other", 3)], **options)
        return [row for batch in pickle.loads(pickle.dumps(loader)).epoch(epoch) for row in batch[key].tolist()]

    first = drawn(2)
    assert sorted(first) == sorted(row for rank in range(3) for row in drawn(8, rank=rank, world_size=3, threads=1))
    assert first not in [drawn(2, epoch=1), drawn(2, seed=1), drawn(2, key="other_negatives")]


def test_what_cannot_be_drawn_is_named(tmp_path):
    (tmp_path / "log.jsonl").write_text('{"item": 1, "seen": []}\n{"item": 2, "seen": [1]}\n')
    log, negatives = sheaf.Dataset(tmp_path / "log.jsonl"), Negatives("item", 2, exclude="seen")
    with pytest.raises(sheaf.SheafError, match=r"encode\(\['item', 'seen'\], shared=True\)"):
        sheaf.Loader(log, 2, transform=negatives)
    with pytest.raises(sheaf.SheafError, match=r"different codes.*shared=True"):
        iter(sheaf.Loader(log.encode(["item", "seen"]), 2, transform=negatives))
    with pytest.raises(sheaf.SheafError, match="no negative can be drawn") as caught:
        list(sheaf.Loader(log.encode(["item", "seen"], shared=True), 2, transform=negatives))
    assert caught.value.row == 1 and caught.value.file.endswith("log.jsonl")
    for options in [{"count": 0}, {"count": 2**62}, {"count": 1, "power": float("nan")}]:
        with pytest.raises(sheaf.SheafError):
            Negatives("item", **options)


@pytest.mark.parametrize("max_length", [None, 2])
def test_a_null_excludes_no_code(max_length):
    data = sheaf.Dataset({"seen": [["c", None, "b"]]}).encode("seen", list("abc"))
    (batch,) = sheaf.Loader(data, 1, pad=Pad(max_length=max_length), transform=Negatives("seen", 3))
    assert batch["seen_negatives"][0, 0].tolist() == [0, 0, 0]


@pytest.mark.parametrize("key", ["user.item_negatives", ("user", "item_negatives")])
def test_negatives_of_a_nested_column_are_cast(key):
    data = sheaf.Dataset({"user": {"item": list("abc")}}).encode("user.item")
    (batch,) = sheaf.Loader(data, 3, transform=Negatives("user.item", 2), cast={key: "int32"})
    assert batch["user"]["item_negatives"].dtype == np.int32
