"""`split_time`, `Windows(total=)` and series longer than a pool, against a naive model."""

import datetime as dt
import pickle
import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
from sheaf import Dataset, Loader, Windows


def naive_anchors(length, history, sample, count, stride, min_past, min_future, holdout):
    last = length - holdout - min_future
    if sample == "last":
        return list(range(last, max(history, min_past) - 1, -stride))[:count]
    return [anchor for anchor in range(history or min_past, last + 1, stride) if anchor >= min_past]


@pytest.mark.parametrize("seed", range(60))
def test_no_window_holds_a_value_from_the_cut_on(tmp_path, seed):
    """Each value is its own time, so a window shows where it has read."""
    rng, every = random.Random(seed), 1 if seed % 3 else None
    starts = [rng.randrange(60) for _ in range(rng.choice([1, 5]))]
    times = [
        [start, *(t for t in range(start + 1, start + rng.randint(30, 150)) if rng.random() < 0.8)] for start in starts
    ]
    rows = [{"k": k, "t": t, "y": float(t)} for k, own in enumerate(times) for t in own]
    rng.choice([rng.shuffle, lambda rows: rows.sort(key=lambda row: row["t"]), len])(rows)
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet", row_group_size=rng.choice([16, 1000]))
    steps = [list(range(own[0], own[-1] + 1)) if every else own for own in times]
    distinct, cuts = sorted({t for own in steps for t in own}), rng.choice([(0.5, 0.8), (0.7,)])
    ends = [-1, *(distinct[int(len(distinct) * share)] for share in cuts), 1000]
    cuts = rng.choice([cuts, ends[1:-1]])
    data = Dataset(tmp_path / "a.parquet", group_by="k", order_by="t", every=every, cache=rng.choice([None, tmp_path]))
    parts = pickle.loads(pickle.dumps(data.split_time(*cuts)))

    sample = rng.choice(["all", "last", "random", "total"])
    count = rng.randint(1, 4) if sample in ("last", "random") else 1
    rules = {
        "count": count,
        "stride": rng.randint(1, 3),
        "min_past": rng.randint(0, 4),
        "min_future": rng.randint(0, 2),
    }
    rules["holdout"], offsets = rng.randint(0, 1), [-7, -1, 0, 1, 5]
    drawn = {"sample": "random", "total": 50} if sample == "total" else {"sample": sample}
    world, options = rng.choice([1, 2]), {"memory": rng.choice(["2GiB", 300]), "shuffle": rng.random() < 0.5}
    for part, start, end in zip(parts, ends, ends[1:], strict=False):
        own = {k: [t for t in series if start <= t < end] for k, series in enumerate(steps)}
        own = {k: series for k, series in own.items() if series}
        assert {row["k"]: row["t"] for row in pa.table(part).to_pylist()} == own
        real = [t for k in own for t in times[k] if start <= t < end]
        assert part.stats()["y"]["mean"] == pytest.approx(np.mean(real)) and part.stats()["k"]["count"] == len(own)

        seen, windows = [], Windows({"y": offsets}, **drawn, **rules)
        visible = {k: [t for t in steps[k] if t < end] for k in own}
        for rank in range(world):
            for batch in Loader(part, 16, windows=windows, rank=rank, world_size=world, tail="keep", **options):
                for k, anchor, y, mask in zip(
                    *(batch[name].tolist() for name in ("k", "anchor", "y", "y_mask")), strict=True
                ):
                    shown = visible[k][: len(visible[k]) - rules["holdout"]]
                    found = [shown[at] if 0 <= at < len(shown) else None for at in np.add(anchor, offsets)]
                    assert [v if m else None for v, m in zip(y, mask, strict=True)] == [
                        t if t in times[k] else None for t in found
                    ]
                    seen.append((k, anchor))
        lengths = {k: (len(visible[k]), len(visible[k]) - len(own[k])) for k in own}
        allowed = [(k, anchor) for k in own for anchor in naive_anchors(*lengths[k], sample, **rules)]
        assert set(seen) <= set(allowed)
        if sample == "random":
            assert Counter(k for k, _ in seen) == {k: count for k, _ in allowed}
        else:
            assert len(seen) == 50 if sample == "total" else sorted(seen) == sorted(allowed)


@pytest.mark.parametrize(
    "cut",
    ["2024-01-03", "2024-01-02 00:00:01", dt.date(2024, 1, 3), dt.datetime(2024, 1, 2, 9), np.datetime64("2024-01-03")],
)
def test_a_cut_may_be_written_in_many_ways(cut):
    data = Dataset({"t": np.arange("2024-01-01", "2024-01-06", dtype="datetime64[D]")}, order_by="t")
    assert [len(part[0]["t"]) for part in data.split_time(cut)] == [2, 3]


def test_a_cut_is_in_the_columns_zone():
    times = pa.array(np.arange("2024-01-01T00", "2024-01-02T00", dtype="datetime64[h]").astype("datetime64[s]"))
    data = Dataset({"t": times.cast(pa.timestamp("s", "Asia/Tokyo"))}, order_by="t", every="1h")
    assert [len(data.split_time(cut)[0][0]["t"]) for cut in ("2024-01-01 12:00", "2024-01-01T12:00:00Z")] == [3, 12]


@pytest.mark.parametrize(
    ("times", "cut"), [(np.float32([0.5, 0.7, 0.9]), "0.7"), (pa.array([1, 2, 4], pa.time32("s")), "00:00:02")]
)
def test_fractional_times_and_times_of_day_are_cut_at_text(times, cut):
    train, test = Dataset({"t": times, "y": [1, 2, 3]}).group_by([], "t").split_time(cut)
    assert [train.select("y")[0]["y"].tolist(), test.select("y")[0]["y"].tolist()] == [[1], [2, 3]]


def test_cuts_that_make_no_sense_are_rejected():
    data = Dataset({"t": [1, 2, 3]}, order_by="t")
    for cuts, message in [((), "at least one"), ((3, 2), "later than"), ((1.0,), "share"), (("soon",), "a number")]:
        with pytest.raises(sheaf.SheafError, match=message):
            data.split_time(*cuts)
    for cut, part in [(9, 1), (1, 0)]:
        with pytest.raises(ValueError, match=rf"split_time\({cut}\)\[{part}\] has no time step"):
            len(data.split_time(cut)[part])


@pytest.mark.parametrize("memory", ["2GiB", "16KiB"])
@pytest.mark.parametrize("descending", [False, True])
def test_a_long_series_goes_through_every_step_in_slices(descending, memory):
    hours = np.arange(5000)
    kept = hours[(hours % 97 > 2) | (hours == 0)]
    kept = np.concatenate([kept, kept[::10]])
    kept = -np.sort(-kept) if descending else np.sort(kept)
    table = {"t": np.datetime64("2024-01-01", "s") + kept * 3600, "a": kept * 1.0, "b": kept * -2.0}
    data = (
        Dataset(table, order_by="t", every="1h", duplicates="mean").extend(24).calendar("hour").stack("x", ["a", "b"])
    )
    shape = {"past": 8, "future": 24, "known": ["hour"]}

    def loader(**anchors):
        return Loader(
            data, 256, shuffle=True, windows=Windows.forecast("x", **shape, **anchors), memory=memory, row_index="row"
        )

    whole, later = loader(stride=3), loader(stride=3)
    batches = iter(whole)
    first = next(batches)
    later.load_state_dict(whole.state_dict())
    anchors = []
    for batch in [first, *later]:
        past = batch["anchor"][:, None] + np.arange(-8, 0)
        assert np.array_equal(batch["past_x_mask"][..., 0], np.isin(past, kept)) and not batch["row"].any()
        assert np.array_equal(batch["past_x"], np.isin(past, kept)[..., None] * past[..., None] * [1, -2])
        assert np.array_equal(batch["future_hour"], (batch["anchor"][:, None] + np.arange(24)) % 24)
        anchors += batch["anchor"].tolist()
    assert sorted(anchors) == list(range(1, 5001, 3)) and np.std(first["anchor"]) > 1000
    (forecast,) = loader(sample="next")
    assert forecast["anchor"].tolist() == [5000] and forecast["future_hour"][0, 0] == 5000 % 24


def series(lengths, part):
    return {"y": [[float(part)] * length for length in lengths]}


def test_a_total_draws_each_anchor_equally_often():
    loader = Loader(
        series([10, 0, 30], 0), 999, windows=Windows({"y": [0]}, sample="random", total=8000), row_index="row"
    )
    drawn = Counter(pair for batch in loader for pair in zip(batch["row"], batch["anchor"], strict=True))
    assert (loader.stats.rows, loader.stats.series_left_out, len(drawn)) == (8000, 1, 40)
    assert min(drawn.values()) > 140 and max(drawn.values()) < 260


def test_the_weights_of_a_mix_are_shares_of_its_windows():
    mixed = sheaf.mix([series([490] * 4, 0), series([10] * 4, 1)], [1, 1])
    (batch,) = Loader(mixed, 1000, windows=Windows({"y": [0]}, sample="random", total=1000))
    assert batch["y"].sum() == 500
    (batch,) = Loader(mixed, 2000, windows=Windows({"y": [0]}))
    assert (len(batch["y"]), batch["y"].sum()) == (2000, 1000)
