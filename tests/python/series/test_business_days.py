"""`every="1b"` and `round="down"`, against pandas and Polars."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from programs import run
from sheaf import Dataset, Loader, Windows


def lists_of(data):
    return pa.table(data).to_pylist()


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(
    ("start", "zone"),
    [("2024-02-16", None), ("1969-12-10 16:00", None), ("2024-03-04 16:00", "America/New_York"), ("2024-10-18", "CET")],
)
def test_business_days_are_those_of_pandas(start, zone, count):
    times = pd.date_range(start, periods=35, freq=f"{count}B").tz_localize(zone)
    rows = np.random.default_rng(0).permutation([0, 29, *range(2, 29, 3), *range(3, 29, 3)])
    data = Dataset(pd.DataFrame({"t": times[rows], "x": rows}), order_by="t", every=f"{count}b")
    (found,) = lists_of(data.extend(5).calendar("weekday"))
    assert found["t"] == times.tolist() and found["weekday"] == times.weekday.tolist()
    assert found["x"] == [step if step in rows else None for step in range(35)]


def test_windows_and_splits_count_business_days():
    days = pd.bdate_range("2024-01-01", periods=15)
    data = Dataset({"day": days.date.tolist(), "x": range(15)}, where="x <> 8", order_by="day", every="1b")
    train, test = data.split_time("2024-01-13")
    assert train[0]["x"].shape == (10,) and data.split_time(last=5)[1][0]["day"][0] == np.datetime64("2024-01-15")
    batch = next(iter(Loader(test, 1, windows=Windows.forecast("x", past=3, future=2))))
    assert batch["past_x_mask"].tolist() == [[True, False, True]] and batch["future_x"].tolist() == [[10, 11]]
    (batch,) = Loader(data.extend(2), 1, windows=Windows.forecast("x", past=1, future=2, known=["day"], sample="next"))
    assert batch["future_day"].astype(str).tolist() == [["2024-01-22", "2024-01-23"]]


@pytest.mark.parametrize("days", [[5, 6, 8], [6, 8, 9]])
def test_a_weekend_is_no_business_day(days):
    data = Dataset({"day": [dt.date(2024, 1, day) for day in days], "x": [1, 2, 3]}, order_by="day", every="1b")
    with pytest.raises(ValueError, match=r"2024-01-06, which is on a weekend.*round='down'"):
        data[0]


def test_inspect_recognises_business_days(tmp_path):
    (tmp_path / "days.csv").write_text("day,x\n" + "".join(f"2024-01-{day:02},1\n" for day in [3, 4, 5, 8, 9]))
    assert "1b" in run(f"inspect {tmp_path}/days.csv --order-by day")


def readings(start, zone, hours):
    """Two sensors with irregular times, in no order."""
    rng = np.random.default_rng(0)
    seconds = rng.choice(hours * 3600, 120, replace=False)
    times = pd.Timestamp(start, tz=zone) + pd.to_timedelta(seconds, "s")
    return pd.DataFrame({"k": rng.integers(2, size=120), "t": times, "x": rng.normal(size=120)})


@pytest.mark.parametrize("rule", ["first", "last", "mean"])
@pytest.mark.parametrize(
    ("every", "frequency", "start", "zone", "hours"),
    [
        ("15min", "15min", "1969-12-31 20:07", None, 12),
        ("1h", "h", "2024-11-02 12:34", "America/New_York", 40),
        ("1h", "h", "2024-01-01 00:10", "Asia/Kolkata", 40),
        ("1d", "D", "2024-03-10 07:00", "Europe/Berlin", 900),
        ("1b", "B", "2024-01-06 09:00", None, 900),
        ("1mo", "MS", "2023-01-31 12:00", "Australia/Sydney", 20_000),
        ("1q", "QS", "1968-05-20", None, 40_000),
    ],
)
def test_rounding_down_is_resampling(every, frequency, start, zone, hours, rule):
    frame = readings(start, zone, hours)
    for row in lists_of(Dataset(frame).group_by("k", "t", every=every, round="down", duplicates=rule)):
        expected = frame[frame["k"] == row["k"]].set_index("t")["x"].sort_index().resample(frequency).agg(rule)
        assert pd.DatetimeIndex(row["t"]).as_unit("s").asi8.tolist() == expected.index.as_unit("s").asi8.tolist()
        np.testing.assert_allclose(np.array(row["x"], float), expected)


@pytest.mark.parametrize("every", ["1w", "2w", "3d", "5h", "1y"])
def test_intervals_start_where_polars_truncates(every):
    frame = pl.from_pandas(readings("2023-12-20", None, 1500)).sort("t")
    (row,) = lists_of(Dataset(frame, order_by="t", every=every, round="down", duplicates="sum"))
    expected = frame.group_by(pl.col("t").dt.truncate(every), maintain_order=True).agg(pl.col("k").sum())
    assert [(t, k) for t, k in zip(row["t"], row["k"], strict=True) if k is not None] == expected.rows()


def test_rounding_in_a_zone_whose_first_midnight_is_skipped():
    times = pd.to_datetime(["2018-11-04 10:00", "2018-11-05 10:00"]).tz_localize("America/Sao_Paulo")
    data = Dataset(pd.DataFrame({"t": times}), order_by="t", every="1d", round="down").extend(1)
    assert data.calendar("hour")[0]["hour"].tolist() == [1, 0, 0]


def test_rounded_integers_are_split_and_extended_on_their_grid():
    data = Dataset({"t": [-7, 3, 4, 21], "x": [1, 2, 3, 4]}, order_by="t", every=10, round="down", duplicates="sum")
    assert lists_of(data.extend(1)) == [{"t": [-10, 0, 10, 20, 30], "x": [1, 5, None, 4, None]}]
    assert lists_of(data.split_time(1)[0]) == [{"t": [-10, 0], "x": [1, 5]}]


def test_rounding_needs_an_interval_and_a_rule_for_duplicates():
    rows = {"t": [1, 2], "x": [1, 2]}
    with pytest.raises(ValueError, match="needs an interval"):
        Dataset(rows, order_by="t", round="down")
    with pytest.raises(ValueError, match="round must be one of 'down'"):
        Dataset(rows, order_by="t", every=5, round="up")
    with pytest.raises(ValueError, match="two time steps at 0 after rounding; duplicates="):
        Dataset(rows, order_by="t", every=5, round="down")[0]


def test_hours_keep_their_length_across_daylight_saving_as_in_pandas():
    frame = pd.DataFrame({"t": pd.date_range("2024-03-30 01:10", periods=70, freq="50min", tz="Europe/Berlin"), "x": 1})
    expected = frame.resample("6h", on="t")["x"].sum()
    found = lists_of(Dataset(frame).group_by([], "t", every="6h", round="down", duplicates="sum"))
    assert found == [{"t": expected.index.tolist(), "x": expected.tolist()}]
