"""Windows against a naive model."""

import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
from model import assert_same, assert_same_batches, column, numbered, window
from sheaf import Pad, Windows


def only_batch(data, windows, **options):
    (batch,) = sheaf.Loader(data, 10_000, windows=windows, **options)
    return batch


@pytest.mark.parametrize("seed", range(150))
@pytest.mark.filterwarnings("ignore:Windows. stride=. has no effect", "ignore:.*too short for a window")
def test_windows_equal_the_model(seed):
    rng = random.Random(seed)
    table = numbered([40, *(rng.choice([0, 1, 2, 5, 9, 20]) for _ in range(30))])
    spans = {
        "x": range(rng.randrange(-6, 1), rng.randrange(1, 6)),
        "y": rng.choices(range(-9, 9), k=rng.randrange(1, 6)),
    }
    sample, count, stride = rng.choice(["all", "random", "last", "next"]), rng.randrange(1, 4), rng.randrange(1, 4)
    past, future, holdout, fill = rng.randrange(1, 4), rng.randrange(4), rng.choice([0, 3]), rng.choice([0, -1, "edge"])
    count = count if sample in ("random", "last") else 1
    past -= future > 0 and sample != "next"
    options = {"count": count, "stride": stride, "min_past": past, "min_future": future, "holdout": holdout}
    windows = Windows({"x": spans["x"], "y": ("x", spans["y"])}, sample=sample, **options)
    memory, shuffle = rng.choice(["1GiB", 700]), rng.random() < 0.5
    loader = sheaf.Loader(
        table, 7, windows=windows, pad=Pad(fill=fill), shuffle=shuffle, memory=memory, row_index="row"
    )

    series, found = [steps[: max(len(steps) - holdout, 0)] for steps in table["x"].to_pylist()], []
    length, batches = len(loader), list(loader)
    for batch in batches:
        assert batch["row"].tolist() == batch["id"].tolist()
        for slot, (row, anchor) in enumerate(zip(batch["id"].tolist(), batch["anchor"].tolist(), strict=True)):
            found.append((row, anchor))
            for name, offsets in spans.items():
                ours = batch[name][slot].tolist(), batch[f"{name}_mask"][slot].tolist()
                assert ours == window(series[row], anchor, offsets, fill)

    allowed = [range(past, len(steps) - future + 1) for steps in series]
    anchors = {
        "all": [each[::stride] for each in allowed],
        "random": [each[::stride] for each in allowed],
        "last": [each[::-stride][:count][::-1] for each in allowed],
        "next": [[len(steps)] * (len(steps) >= past) for steps in series],
    }[sample]
    expected = [(row, anchor) for row, each in enumerate(anchors) for anchor in each]
    if sample == "random":
        assert set(found) <= set(expected)
        assert Counter(row for row, _ in found) == {row: count for row, each in enumerate(anchors) if each}
    else:
        assert (sorted(found) if shuffle else found) == expected
    assert (length, loader.stats.series_left_out) == (len(batches), sum(not each for each in anchors))


@pytest.mark.parametrize("fill", [0, "edge"])
def test_windows_of_vectors_stored_as_lists_equal_the_model(fill):
    series, offsets = numbered([1, 6, 3])["x"].to_pylist(), [-2, -1, 0, 1, 4]
    vectors = pa.table({"id": range(3), "x": [[[value, -value] for value in steps] for steps in series]})
    batch = only_batch(vectors, Windows({"x": offsets}), pad=Pad(fill=fill))
    expected = [window(series[row], t, offsets, fill) for row, t in zip(batch["id"], batch["anchor"], strict=True)]
    values, mask = (np.array(part)[..., None] for part in zip(*expected, strict=True))
    assert_same(batch["x"], values * [1, -1])
    assert_same(batch["x_mask"], mask.repeat(2, axis=2))


def test_short_series_are_counted():
    loader = sheaf.Loader(numbered([0, 1, 5, 6, 7]), 8, windows=Windows({"x": [0]}, min_past=4, min_future=2))
    (batch,) = loader
    assert (batch["id"].tolist(), batch["anchor"].tolist(), loader.stats.series_left_out) == ([3, 4, 4], [4, 4, 5], 3)


def test_no_window_at_all_is_an_error_with_the_lengths():
    with pytest.raises(ValueError, match="lengths from 2 to 5"):
        only_batch(numbered([2, 5]), Windows.forecast("x", past=3, future=5))


def test_random_anchors_cover_the_range_and_change_each_epoch():
    loader = sheaf.Loader(numbered([12]), 500, windows=Windows({"x": [0]}, sample="random", count=500, min_past=2))
    first, second = column(loader, "anchor"), column(loader, "anchor")
    assert set(first) == set(range(2, 12)) and first != second and first == column(loader.epoch(0), "anchor")


def test_no_value_comes_from_another_episode():
    episode = np.repeat(range(4), [3, 5, 2, 4])
    data = sheaf.Dataset({"episode": episode, "v": episode + 1}, where="episode IN (1, 3)", group_by="episode")
    batch = only_batch(data, Windows({"v": [-2, 0, 2]}))
    assert batch["episode"].tolist() == [1] * 5 + [3] * 4 and batch["v_mask"].sum() == 11 + 8
    assert_same(batch["v"], (batch["episode"][:, None] + 1) * batch["v_mask"])


@pytest.mark.parametrize("memory", ["1GiB", "4MiB"])
@pytest.mark.parametrize(("files", "group"), [(1, 10**6), (1, 7000), (2, 10**6)])
def test_a_long_episode_gives_the_same_windows_however_it_is_stored(tmp_path, files, group, memory):
    sizes = [200_000, *[100_000] * 5]
    table = pa.table({"episode": np.repeat(range(6), sizes), "v": np.arange(sum(sizes))})
    for part, rows in enumerate([table] if files == 1 else [table.slice(0, 123_456), table.slice(123_456)]):
        pq.write_table(rows, tmp_path / f"{part}.parquet", row_group_size=group)
    windows = Windows({"v": [-1, 0, 5000]}, stride=499)
    batch = only_batch(sheaf.Dataset(tmp_path, group_by="episode"), windows, memory=memory)
    anchors = [(episode, anchor) for episode, size in enumerate(sizes) for anchor in range(0, size, 499)]
    assert list(zip(batch["episode"], batch["anchor"], strict=True)) == anchors
    steps = batch["anchor"][:, None] + [-1, 0, 5000]
    mask = (steps >= 0) & (steps < np.take(sizes, batch["episode"])[:, None])
    assert_same(batch["v_mask"], mask)
    assert_same(batch["v"], (np.cumsum([0, *sizes])[batch["episode"], None] + steps) * mask)


def test_a_short_covariate_is_named(tmp_path):
    pq.write_table(pa.table({"y": [[1, 2, 3]] * 3, "c": [[1, 2, 3, 4], [1, 2, 3], [1, 2]]}), tmp_path / "s.parquet")
    with pytest.raises(ValueError, match=r"s\.parquet.*'c'.*row 2.*at least 3 time steps.*found 2"):
        only_batch(tmp_path, Windows.forecast("y", past=1, future=1, known=["c"]))


SERIES = pa.table(
    {
        "y": [[1.0, np.nan, 3.0, 4.0, None]],
        "known": [[[10, 11, 12, 13, 14, 15], [20, 21, 22, 23, 24, 25]]],
        "seen": [[5, 6, 7, 8, 9]],
        "tags": [[1, 2]],
        "name": ["a"],
    }
)


def test_a_forecast_has_its_past_and_future():
    options = {"known": ["known"], "observed": ["seen"], "time_axis": {"known": 1}, "keep": ["tags"]}
    batch = only_batch(SERIES, Windows.forecast("y", past=3, future=2, sample="next", **options))
    assert {key: np.array(value)[0].tolist() for key, value in batch.items()} == {
        "past_y": [0, 3, 4],
        "past_y_mask": [False, True, True],
        "future_y": [0, 0],
        "future_y_mask": [False, False],
        "past_known": [[11, 21], [12, 22], [13, 23]],
        "past_known_mask": [[True, True]] * 3,
        "future_known": [[14, 24], [15, 25]],
        "future_known_mask": [[True, True]] * 2,
        "past_seen": [6, 7, 8],
        "past_seen_mask": [True] * 3,
        "tags": [1, 2],
        "tags_mask": [True, True],
        "name": "a",
        "anchor": 4,
    }


def test_a_known_column_must_reach_the_horizon():
    windows = Windows.forecast("y", past=3, future=2, sample="next", known=["seen"])
    with pytest.raises(ValueError, match=r"'seen'.*row 0.*horizon.*expected 6 time steps, found 5"):
        only_batch(SERIES, windows)


def test_pad_and_cast_take_a_windows_names():
    options = {"pad": {"past_y": Pad(fill=-1), "y": Pad(fill=-2)}, "cast": {"future_y": "float16"}}
    batch = only_batch(SERIES, Windows.forecast("y", past=2, future=4), **options)
    assert_same(batch["past_y"], np.array([[-1.0, 1.0]]))
    assert_same(batch["future_y"], np.array([[-2, 3, 4, -2]], "float16"))


def test_steps_may_be_vectors_structs_and_text():
    kinds = {"v": pa.list_(pa.float32(), 2), "s": pa.struct({"n": pa.int8()}), "word": pa.string()}
    steps = {"v": [[1, 2], [3, 4]], "s": [{"n": 5}, {"n": 6}], "word": ["a", "b"]}
    table = pa.table({name: pa.array([steps[name]], pa.list_(kind)) for name, kind in kinds.items()})
    batch = only_batch(table, Windows(dict.fromkeys(kinds, (0, 1))), pad={"v": Pad(fill="edge")})
    assert batch["v"].tolist() == [[[1, 2], [3, 4]], [[3, 4], [3, 4]]]
    assert batch["v_mask"].tolist() == batch["s"]["n_mask"].tolist() == [[True, True], [True, False]]
    assert (batch["s"]["n"].tolist(), batch["word"]) == ([[5, 6], [6, 0]], [["a", "b"], ["b", None]])


def test_streaming_draws_the_same_random_windows():
    windows = Windows({"x": range(3)}, sample="random", count=3)
    assert_same_batches(*(sheaf.Loader(numbered([30] * 40), 8, windows=windows, memory=size) for size in (10**6, 1000)))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Windows({}), "span"),
        (lambda: Windows({"x": []}), "no offsets"),
        (lambda: Windows({"x": [0]}, stride=0), "stride"),
        (lambda: Windows({"x": [0]}, sample="first"), "sample"),
        (lambda: Windows({"id": [0]}), "group_by"),
        (lambda: Windows({"xx": [0]}), "did you mean 'x'"),
        (lambda: Windows({"anchor": ("x", [0])}), "two arrays under the key 'anchor'"),
        (lambda: Windows.forecast("x", past=0, future=1), "past"),
        (lambda: Windows({"x": range(10**12)}), "limit"),
    ],
)
def test_bad_windows_are_rejected_when_the_loader_is_built(make, words):
    with pytest.raises(sheaf.SheafError, match=words):
        sheaf.Loader(numbered([3]), 1, windows=make())


def test_holdout_cuts_the_kept_lists_that_run_along_time():
    rows = {"x": [[1, 2, 7, 7]], "price": [[5, 6, 7, 7]], "note": [["a", "b", "c", "d"]], "tags": [[1, 2, 3]]}
    rows["features"] = [[[1, 2, 7, 7, 7], [3, 4, 7, 7, 7]]]
    windows = Windows({"now": ("x", [0])}, sample="last", holdout=2, keep=list(rows), time_axis={"features": 1})
    batch = only_batch(rows, windows)
    found = {name: np.asarray(batch[name][0]).tolist() for name in rows}
    assert found == {"x": [1, 2], "price": [5, 6], "note": ["a", "b"], "tags": [1, 2, 3], "features": [[1, 2], [3, 4]]}

    blocks = {"x": np.array([[1, 2, 7]]), "price": np.array([[5, 6, 7]]), "place": np.array([[3, 4]])}
    batch = only_batch(blocks, Windows({"x": [0]}, sample="last", holdout=1, keep=["price", "place"]))
    assert (batch["price"][batch["price_mask"]].tolist(), batch["place"].tolist()) == ([5, 6], [[3, 4]])


@pytest.mark.parametrize("windows", [Windows({"sold": [-1, 0]}), None])
def test_a_value_that_fails_a_cast_is_named_by_its_own_file_and_row(tmp_path, windows):
    pq.write_table(pa.table({"shop": [1, 1], "day": [0, 1], "sold": [3, 4]}), tmp_path / "early.parquet")
    pq.write_table(pa.table({"shop": [1, 1], "day": [2, 3], "sold": [5, 999]}), tmp_path / "late.parquet")
    data = sheaf.Dataset(tmp_path, group_by="shop", order_by="day")
    with pytest.raises(ValueError, match=r"late\.parquet, column 'sold', row 1"):
        list(sheaf.Loader(data, 4, windows=windows, cast={"sold": "int8"}))


def test_edge_padding_does_not_copy_future_text_into_an_empty_past():
    windows = Windows.forecast("y", past=2, future=1, observed=["word"], min_past=0)
    batch = only_batch({"y": [[1.0, 2.0]], "word": [["a", "b"]]}, windows, pad=Pad(fill="edge"))
    assert batch["past_word"] == [[None, None], ["a", "a"]]
