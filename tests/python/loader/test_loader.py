"""Epochs, order, tails and statistics, on data that fits in memory."""

import pickle

import numpy as np
import pytest
import sheaf
from model import assert_same_batches, column, numbered

TABLE = numbered([row % 7 for row in range(101)])


def test_without_shuffle_rows_keep_their_order():
    loader = sheaf.Loader(TABLE, 10, row_index="row")
    batches = list(loader)
    assert column(batches) == column(batches, "row") == list(range(101))
    assert len(loader) == len(batches) == 11


def test_each_iter_runs_the_next_epoch():
    loader = sheaf.Loader(TABLE, 10, shuffle=True)
    epochs = [column(loader) for _ in range(4)]
    assert all(sorted(epoch) == list(range(101)) for epoch in epochs) and len(set(map(tuple, epochs))) == 4
    assert [column(loader.epoch(1)), column(loader)] == epochs[1:3]
    loader.set_epoch(0)
    assert column(loader) == epochs[0]


def test_the_seed_and_the_epoch_are_not_interchangeable():
    first, second = (sheaf.Loader(TABLE, 10, shuffle=True, seed=seed) for seed in (0, 1))
    assert column(first.epoch(1)) != column(second.epoch(0))


@pytest.mark.parametrize("memory", ["2GiB", 600])
@pytest.mark.parametrize("threads", [2, 8])
def test_threads_play_no_part(threads, memory):
    assert_same_batches(*(sheaf.Loader(TABLE, 3, shuffle=True, threads=n, memory=memory) for n in (1, threads)))


def test_every_row_is_as_likely_in_every_place():
    loader, counts = sheaf.Loader({"id": np.arange(6)}, 6, shuffle=True), np.zeros((6, 6))
    for _ in range(1200):
        counts[np.arange(6), column(loader)] += 1
    # With 25 degrees of freedom, 60 is passed once in ten thousand.
    assert ((counts - 200) ** 2 / 200).sum() < 60


def test_a_tail_is_kept_dropped_or_padded():
    assert [len(batch["id"]) for batch in sheaf.Loader(TABLE, 50)] == [50, 50, 1]
    assert column(sheaf.Loader(TABLE, 50, tail="drop")) == list(range(100))
    filled = sheaf.Loader(TABLE, 50, tail="pad")
    assert column(filled) == [*range(100), *[100] * 50]
    assert column(filled, "row_mask") == [True] * 101 + [False] * 49
    assert filled.stats.rows == 101


def test_no_rows_give_no_batches():
    loader = sheaf.Loader(TABLE.slice(0, 0), 4, shuffle=True)
    assert len(loader) == 0 and list(loader) == []


def test_the_spec_describes_a_row_of_a_batch():
    loader = sheaf.Loader(TABLE, 4, pad=sheaf.Pad(length=8, lengths=True), cast={"id": "int16"})
    expected = {"id": ((), "int16"), "x": ((8,), "int32"), "x_mask": ((8,), "bool"), "x_length": ((), "int64")}
    assert loader.spec == {key: sheaf.Spec(*parts) for key, parts in expected.items()}
    assert sheaf.Loader(TABLE, 4).spec["x"] == sheaf.Spec((None,), "int32")


def test_stats_count_what_was_handed_over():
    loader = sheaf.Loader(TABLE, 10, pad=sheaf.Pad(max_length=4))
    masks = np.concatenate([batch["x_mask"].ravel() for batch in loader])
    stats = loader.stats
    assert (stats.rows, stats.batches, stats.rows_cut, stats.series_left_out) == (101, 11, 28, 0)
    assert stats["padding"] == pytest.approx(1 - masks.mean()) and stats.seconds_waiting > 0
    next(iter(loader))
    assert (loader.stats.rows, loader.stats.batches) == (10, 1)


def test_a_transform_gets_each_batch_and_cannot_end_the_epoch():
    assert list(sheaf.Loader(TABLE, 50, transform=lambda batch: len(batch["id"]))) == [50, 50, 1]
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(sheaf.Loader(TABLE, 50, transform=lambda batch: next(iter(()))))


def test_a_batch_that_fails_does_not_end_the_epoch():
    batches = iter(sheaf.Loader({"id": np.array([1, 300, 3])}, 1, cast={"id": "int8"}))
    assert column([next(batches)]) == [1]
    with pytest.raises(ValueError, match="300"):
        next(batches)
    assert column(batches) == [3]


def test_two_epochs_run_side_by_side():
    loader = sheaf.Loader(TABLE, 10, shuffle=True)
    first, second = zip(*zip(loader, loader, strict=True), strict=True)
    assert [column(first), column(second)] == [column(loader.epoch(0)), column(loader)]


def test_a_pickled_loader_goes_on_with_the_next_epoch():
    loader = sheaf.Loader(TABLE, 10, shuffle=True, pad=sheaf.Pad(fill=-1))
    list(loader)
    assert_same_batches(pickle.loads(pickle.dumps(loader)), loader)


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"batch_size": None}, ValueError, "needs batch_size"),
        ({"batch_size": 0}, ValueError, "batch_size"),
        ({"batch_size": -1}, ValueError, "batch_size"),
        ({"batch_size": 1.5}, TypeError, "batch_size"),
        ({"tail": "cut"}, ValueError, "tail.*keep"),
        ({"rank": 2, "world_size": 2}, ValueError, "rank must be below"),
        ({"memory": "lots"}, ValueError, "512MiB"),
        ({"threads": 0}, ValueError, "threads"),
        ({"to": "tensorflow"}, ValueError, "'numpy', 'torch', 'jax' or 'arrow'"),
        ({"max_tokens": 10}, ValueError, "needs bucket"),
        ({"bucket": "x", "pack": sheaf.Pack(8)}, ValueError, "exclude each other"),
        ({"transform": 1}, TypeError, "transform"),
    ],
)
def test_a_bad_option_is_named(options, kind, words):
    with pytest.raises(kind, match=words) as caught:
        sheaf.Loader(TABLE, **{"batch_size": 4} | options)
    assert isinstance(caught.value, sheaf.SheafError)
