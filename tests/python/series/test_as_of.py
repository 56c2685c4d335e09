"""`join(as_of=)`, against pandas and Polars."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sheaf
from sheaf import Dataset

START = pd.Timestamp("2024-03-25", tz="Europe/Berlin")
TIMES = {
    "zoned": (lambda hours: START + pd.to_timedelta(hours, "h"), dt.timedelta(days=1)),
    "naive": (lambda hours: pd.to_datetime(hours * 3600 - 500_000, unit="s"), dt.timedelta(hours=7)),
    "int": (lambda hours: hours - 100, 5),
    "exact": (lambda hours: hours, 0),
    "float": (lambda hours: hours / 2 - 50, 2.5),
}


def frames(times):
    """Unsorted, with ties, with keys that only one side has, and with NaN among the joined values."""
    rng = np.random.default_rng(0)

    def side(count, shops):
        keys = {"shop": rng.choice(shops, count), "item": rng.integers(2, size=count)}
        return pd.DataFrame(keys | {"t": times(rng.integers(300, size=count))})

    price = np.where(rng.random(200) < 0.1, np.nan, np.arange(200))
    return side(400, ["a", "b", "c"]).assign(id=range(400)), side(200, ["b", "c", "d"]).assign(price=price)


@pytest.mark.parametrize("is_grouped", [False, True])
@pytest.mark.parametrize("has_limit", [False, True])
@pytest.mark.parametrize("on", [[], ["shop"], ["shop", "item"]])
@pytest.mark.parametrize("kind", TIMES)
def test_matches_are_those_of_pandas(kind, on, has_limit, is_grouped):
    left, right = frames(TIMES[kind][0])
    right, within = right[[*on, "t", "price"]], TIMES[kind][1] if has_limit else None
    ordered = (frame.sort_values("t", kind="stable") for frame in (left, right))
    expected = pd.merge_asof(*ordered, on="t", by=on or None, tolerance=within).sort_values("id")
    data = Dataset(left).group_by("shop", "t") if is_grouped else Dataset(left)
    found = pl.DataFrame(data.join(right, on, as_of="t", within=within).select(["id", "price"]))
    found = found.explode("id", "price") if is_grouped else found
    np.testing.assert_array_equal(found.sort("id")["price"], expected["price"])


def test_null_keys_and_times_match_nothing_as_in_polars():
    left = pl.DataFrame({"k": [1, None, 1, 1], "t": [None, 5.0, 5.0, 9.0]})
    right = pl.DataFrame({"k": [1, None, 1], "t": [None, 1.0, 2.0], "x": [10, 20, 30]})
    expected = left.join_asof(right, on="t", by="k", check_sortedness=False)
    assert pl.DataFrame(Dataset(left).join(right, "k", as_of="t")).rows() == expected.rows()
    found = Dataset({"t": np.array([np.nan, 3.0])}).join({"t": np.array([1.0, np.nan]), "x": [1, 2]}, as_of="t")
    assert pa.table(found)["x"].to_pylist() == [None, 1]


def joined(times, other_times, **options):
    data = Dataset({"t": times}).join({"t": other_times, "x": range(len(other_times))}, as_of="t", **options)
    return pa.table(data)["x"].to_pylist()


def test_dates_text_and_finer_units_are_compared_as_times():
    days = [dt.date(2024, 1, day) for day in (1, 2, 3)]
    assert joined(days, [dt.datetime(2024, 1, 2, 0, 0, 0, 1)]) == [None, None, 0]
    assert joined(days, ["Jan 3, 2024", "2024/1/2"]) == [None, 1, 0]
    assert joined(["2024-01-10", "2024-1-9"], ["2024-01-10", "2024-01-02"]) == [0, 1]
    midnight = pd.Timestamp("2024-01-02", tz="Asia/Tokyo")
    assert joined(pa.array([midnight - pd.Timedelta("1s"), midnight]), days) == [0, 1]


def test_within_follows_the_calendar_in_months_and_business_days():
    friday = [dt.date(2024, 1, 5)]
    assert joined([dt.date(2024, 1, day) for day in (7, 8, 9)], friday, within="1b") == [0, 0, None]
    assert joined([dt.date(2024, 2, day) for day in (5, 6)], friday, within="1mo") == [0, None]


def test_an_empty_table_matches_nothing():
    other = pa.table({"k": ["a"], "t": [1], "x": [1]}).slice(0, 0)
    assert pa.table(Dataset({"k": ["a"], "t": [1]}).join(other, "k", as_of="t"))["x"].to_pylist() == [None]


def test_an_encoded_key_is_matched_by_value():
    data = Dataset({"k": ["b", "a"], "t": [5, 5]}).encode("k")
    assert data.join({"k": ["c", "a", "b"], "t": [1, 1, 1], "x": [1, 2, 3]}, "k", as_of="t")[:]["x"].tolist() == [3, 2]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"as_of": "t", "missing": "error"}, r"row 1.*no row as of t=1|no row as of t=1.*row 1"),
        ({"as_of": "t", "within": "1d"}, "within is an integer"),
        ({"as_of": "t", "within": "soon"}, "within is a count"),
        ({"as_of": "t", "on": "t"}, "leave it out of on"),
        ({"on": "t", "within": 1}, "needs as_of"),
        ({}, "at least one key"),
    ],
)
def test_errors(options, words):
    with pytest.raises(sheaf.SheafError, match=words):
        Dataset({"t": [3, 1]}).join({"t": [2], "x": [1]}, **options)[:]


@pytest.mark.parametrize(("within", "days"), [(np.timedelta64(36, "h"), 2), (np.timedelta64(0, "D"), 1)])
def test_within_may_be_a_numpy_interval(within, days):
    times = np.arange("2024-01-05", "2024-01-09", dtype="datetime64[D]")
    for same in (within, within.astype("timedelta64[ns]")):
        assert joined(times, times[:1], within=same) == [0] * days + [None] * (4 - days)


def test_the_date_order_of_text_is_that_of_its_whole_column():
    data = Dataset({"t": ["1/2/2024", "1/20/2024"]}).join({"t": ["13/1/2024", "1/1/2024"], "x": [1, 2]}, as_of="t")
    assert [data[0]["x"], data[1]["x"]] == [2, 1]
    assert sheaf.Preparation.from_json(data.preparation.to_json())([{"t": "1/3/2024"}])[0]["x"] == 2


def test_the_date_order_of_a_key_in_text_is_that_of_its_whole_column():
    days = [dt.date(2024, 1, 2), dt.date(2024, 2, 1), dt.date(2024, 2, 20)]
    data = Dataset({"day": ["1/2/2024", "20/2/2024"]}).join({"day": days, "x": [1, 2, 3]}, "day")
    assert [data[0]["x"], data[1]["x"]] == [2, 3]


def test_text_without_offsets_is_in_the_zone_of_the_other_text():
    assert joined(["2024-01-02 00:00", "2024-01-02 05:00"], ["2024-01-02 05:00+09:00"]) == [None, 0]
    assert joined(["2024-01-02 00:00-05:00"], ["2024-01-02 00:00", "2024-01-02 03:00"]) == [0]
    assert joined(["2024-01-02 00:00+01:00"], ["2024-01-01 22:30Z", "2024-01-01 23:30Z"]) == [0]


def test_a_scaled_time_is_rejected():
    with pytest.raises(sheaf.SheafError, match="join before scale"):
        Dataset({"t": [0.0, 10.0]}).scale("t").join({"t": [0.0], "x": [1]}, as_of="t")


@pytest.mark.parametrize("by", [{"as_of": "t"}, {"on": "t"}])
def test_held_out_times_do_not_reach_the_scale_of_a_joined_column(by):
    series = Dataset({"t": [0, 1, 2]}).group_by([], "t")
    other = Dataset({"t": [0, 1, 2], "x": [1.0, 3.0, 1000.0]})
    with pytest.raises(sheaf.SheafError, match="call scale after join"):
        series.join(other.scale("x"), **by).split_time(last=1)
    for part in series.split_time(last=1):
        with pytest.raises(sheaf.SheafError, match="call scale after join"):
            part.join(other.scale("x"), **by)
    assert series.join(other, **by).scale("x").split_time(last=1)[0][0]["x"].tolist() == [-1, 1]


def nanoseconds(times, zone=None):
    return pa.array(pd.DatetimeIndex(times, tz=zone).as_unit("ns"))


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
@pytest.mark.parametrize("kind", ["text", "date32", "date64", "timestamp"])
def test_dates_beyond_the_range_of_nanoseconds_join(kind, zone):
    days = pa.array([dt.date(1600, 1, 1), dt.date(1, 1, 1), dt.date(2024, 1, 2), dt.date(9999, 12, 31)])
    if kind == "timestamp":
        days = days.cast(pa.timestamp("us", zone and "UTC"))
        zone = zone and "UTC"
    else:
        days = days.cast(pa.string() if kind == "text" else kind)
    times = nanoseconds(["2024-01-01 23:59:59.999999999", "2024-01-02", "2262-01-01"], zone)
    assert joined(times, days) == [0, 2, 2]
    assert joined(times, days, within="400y") == [None, 2, 2]
    assert joined(times, days, within="160000d") == [0, 2, 2]
    assert joined(days, times) == [None, None, 1, 2]
    assert joined(days, times, within="1y") == joined(days, times, within="365d") == [None, None, 1, None]
    for ours, theirs, expected in [(times, days, [None, 2, None]), (days, times, [None, None, 1, None])]:
        data = Dataset({"t": ours}).join({"t": theirs, "x": range(len(theirs))}, "t", missing="null")
        assert pa.table(data)["x"].to_pylist() == expected


@pytest.mark.parametrize("by", [{"as_of": "t"}, {"on": "t"}])
@pytest.mark.parametrize("zoned", [["2024-01-01 09:00+09:00"], nanoseconds(["2024-01-01 09:00"], "Asia/Tokyo")])
def test_times_with_an_offset_do_not_join_times_with_none(zoned, by):
    naive = Dataset({"t": [dt.datetime(2024, 1, 1)], "x": [1]})
    other = Dataset({"t": zoned, "y": [2]})
    for left, right in [(naive, other), (other, naive)]:
        with pytest.raises(sheaf.SheafError, match=r"column 't'.*UTC offset.*to_timestamp\(epoch\(x\)\)"):
            left.join(right, **by)[0]
    assert naive.compute({"t": "to_timestamp(epoch(t))"}).join(other, **by)[0]["y"] == 2


@pytest.mark.parametrize("by", [{"as_of": "t"}, {"on": "t"}])
def test_nanoseconds_in_text_are_matched_exactly(by):
    texts = ["2024-01-01 09:00:00", "2024-01-01 09:00:00.000000001"]
    times = Dataset({"t": nanoseconds(texts), "x": [0, 1]})
    assert Dataset({"t": texts}).join(times, **by)[:]["x"].tolist() == [0, 1]
    assert times.join({"t": texts, "y": [0, 1]}, **by)[:]["y"].tolist() == [0, 1]
    assert Dataset({"t": texts}).join({"t": texts, "y": [0, 1]}, **by)[:]["y"].tolist() == [0, 1]
    coarse = {"t": [dt.datetime(2024, 1, 1, 9)], "x": [0]}
    exact = Dataset({"t": texts}).join(coarse, **by, missing="null")
    assert pa.table(exact)["x"].to_pylist() == [0, 0 if "as_of" in by else None]
    later = Dataset(coarse).join({"t": texts[1:], "y": [1]}, **by, missing="null")
    assert pa.table(later)["y"].to_pylist() == [None]
