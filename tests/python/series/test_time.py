"""`every`, `duplicates`, `calendar` and `extend`, against pandas and Polars."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
from sheaf import Dataset

GRIDS = [
    ("1d", "D", "2024-02-20", None),
    ("1d", "D", "1969-12-20 06:00", None),
    ("2w", "14D", "1899-01-01", None),
    ("15min", "15min", "1969-12-31 21:00", None),
    ("1mo", "ME", "2023-02-28", None),
    ("1mo", "MS", "1968-11-01", None),
    ("1q", "QE", "2023-06-30", None),
    ("1y", "YE-FEB", "2001-02-28", None),
    ("1d", "D", "2024-03-20 12:00", "Europe/Berlin"),
    ("1d", "D", "2024-10-20", "America/New_York"),
    ("1h", "h", "2024-03-30 12:00", "Europe/Berlin"),
    ("1h", "h", "2024-11-02 12:00", "America/New_York"),
    ("1mo", "ME", "2024-01-31", "Australia/Sydney"),
]


def with_gaps(times, seed=0):
    kept = np.random.default_rng(seed).random(len(times)) < 0.7
    kept[[0, -1]] = True
    return pd.DataFrame({"t": times[kept], "x": np.arange(len(times), dtype=float)[kept]})


def only_row(data):
    return {name: column[0].values.to_pandas() for name, column in zip(data.schema.names, pa.table(data), strict=True)}


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
@pytest.mark.parametrize(("every", "frequency", "start", "zone"), GRIDS)
def test_gaps_and_future_steps_are_those_of_pandas(every, frequency, start, zone, unit):
    times = pd.date_range(start, periods=45, freq=frequency, tz=zone, unit=unit)
    frame = with_gaps(times[:40])
    data = Dataset(frame.sample(frac=1, random_state=0).reset_index(drop=True), order_by="t", every=every)
    expected, found = frame.set_index("t").asfreq(frequency), only_row(data)
    assert found["t"].tolist() == expected.index.tolist()
    np.testing.assert_array_equal(found["x"], expected["x"])

    features = ["minute", "hour", "weekday", "day", "day_of_year", "week", "month", "quarter", "year"]
    found = only_row(data.extend(5).calendar(features))
    assert found["t"].tolist() == times.tolist() and found["x"][40:].isna().all()
    for name in features:
        assert found[name].tolist() == list(times.isocalendar().week if name == "week" else getattr(times, name)), name


@pytest.mark.parametrize(("every", "theirs"), [("1d", "1d"), ("1mo", "1mo"), (3, "3i")])
def test_interleaved_series_are_polars_upsampled(every, theirs):
    times = pl.date_range(dt.date(1969, 1, 15), dt.date(1975, 1, 1), every if every != 3 else "1d", eager=True)[:60]
    times = pl.Series(np.arange(-30, 150, 3)) if every == 3 else times
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"t": times}).join(pl.DataFrame({"k": ["a", "b", "c"]}), how="cross")
    frame = frame.with_row_index("x").filter(rng.random(len(frame)) < 0.6)
    for row in pa.table(Dataset(frame, group_by="k", order_by="t", every=every)).to_pylist():
        expected = frame.filter(pl.col("k") == row["k"]).sort("t").upsample("t", every=theirs)
        assert (row["t"], row["x"]) == (expected["t"].to_list(), expected["x"].to_list())


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (["2023-01-30", "2023-04-30"], ["2023-01-30", "2023-02-28", "2023-03-30", "2023-04-30"]),
        (["2023-02-28", "2023-04-28"], ["2023-02-28", "2023-03-28", "2023-04-28"]),
        (["2024-02-29", "2024-04-30"], ["2024-02-29", "2024-03-31", "2024-04-30"]),
    ],
)
def test_a_month_has_the_day_that_the_series_shows(given, expected):
    found = Dataset({"t": given}, order_by="t", every="1mo")[0]["t"]
    assert found.astype("datetime64[D]").astype(str).tolist() == expected


def test_a_day_whose_midnight_is_skipped_is_on_the_grid():
    times = pd.to_datetime(["2018-11-04 01:00", "2018-11-06 00:00"]).tz_localize("America/Sao_Paulo")
    found = only_row(Dataset(pd.DataFrame({"t": times}), order_by="t", every="1d"))["t"]
    assert [str(time)[:16] for time in found] == ["2018-11-04 01:00", "2018-11-05 00:00", "2018-11-06 00:00"]


REPEATS = {"k": [1, 2, 1, 1, 2, 1], "t": [3, 0, 0, 3, 0, 3], "n": [100, 7, 1, None, 8, 101], "word": list("abcdef")}


@pytest.mark.parametrize("every", [None, 1])
@pytest.mark.parametrize("rule", ["first", "last", "sum", "mean"])
def test_duplicates_are_merged_as_pandas_does(rule, every):
    table = pa.table(REPEATS).cast(pa.schema({"k": pa.int8(), "t": pa.int8(), "n": pa.int8(), "word": pa.string()}))
    data = Dataset(table, group_by="k", order_by="t", every=every, duplicates=rule, vocabulary={"word": "auto"})
    merged = pd.DataFrame(REPEATS).groupby(["k", "t"]).agg({"n": rule, "word": "last" if rule == "last" else "first"})
    for row in pa.table(data).to_pylist():
        real = [at for at, word in enumerate(row["word"]) if word is not None]
        assert len(row["t"]) == (row["t"][-1] + 1 if every else len(real))
        assert [row["n"][at] for at in real] == merged.loc[row["k"], "n"].tolist()
        assert data.vocabulary["word"].decode(row["word"][at] for at in real) == merged.loc[row["k"], "word"].tolist()


@pytest.mark.parametrize("memory", ["2GiB", 250])
@pytest.mark.parametrize("order", [range(6), [2, 0, 3, 5, 1, 4]], ids=["interleaved", "sorted"])
def test_duplicates_are_kept_but_windows_need_a_rule_for_them(order, memory):
    table = pa.table(REPEATS).take(list(order)).drop(["word"])
    data, windows = Dataset(table, group_by="k", order_by="t"), sheaf.Windows({"t": [0]})
    loader = sheaf.Loader(data, 1, memory=memory)
    assert [batch["t"][0].tolist() for _ in range(2) for batch in loader] == [[0, 3, 3, 3], [0, 0]] * 2
    with pytest.raises(ValueError, match=r"column 't'.*two rows at t=3; .*duplicates='keep'"):
        next(iter(sheaf.Loader(data, 1, windows=windows, memory=memory)))
    steps = sheaf.Loader(
        Dataset(table, group_by="k", order_by="t", duplicates="keep"), 1, windows=windows, memory=memory
    )
    assert [batch["t"].item() for batch in steps] == [0, 3, 3, 3, 0, 0]
    kept = Dataset(table, group_by="k", order_by="t", every=1, duplicates="keep")
    assert pa.table(kept)["t"].to_pylist() == [[0, 1, 2, 3, 3, 3], [0, 0]]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (dt.datetime(2024, 1, 3, 12), "whole number of every=1d"),
        (dt.datetime(2024, 1, 2), "two time steps at"),
        (None, "found null"),
        (dt.datetime(9999, 1, 1), "has a gap from"),
    ],
)
def test_a_bad_time_names_the_series_the_file_and_the_row(tmp_path, bad, message):
    days = [dt.datetime(2024, 1, day) for day in (5, 1, 2)]
    pq.write_table(pa.table({"shop": ["x", "y"] * 3, "t": np.repeat(days, 2).tolist()}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"shop": ["x", "y"], "t": [dt.datetime(2024, 1, 4), bad]}), tmp_path / "b.parquet")
    with pytest.raises(ValueError, match=message) as caught:
        Dataset(tmp_path, group_by="shop", order_by="t", every="1d")[:]
    assert (caught.value.file, caught.value.column, caught.value.row) == (str(tmp_path / "b.parquet"), "t", 1)
    assert "shop=y" in str(caught.value)


@pytest.mark.parametrize(
    ("time", "every", "message"),
    [
        ([1], "1d", "every is an integer"),
        ([dt.date(2024, 1, 1)], 1, "no unit"),
        ([dt.date(2024, 1, 1)], "1h", "cannot hold"),
        ([dt.date(2024, 1, 1)], "1m", "such as '15min'"),
        ([dt.date(2024, 1, 1)], "0d", "above 0"),
        ([0.5], 1, "spec="),
    ],
)
def test_a_step_that_does_not_suit_the_time_is_rejected(time, every, message):
    with pytest.raises(sheaf.SheafError, match=message):
        Dataset({"t": time}, order_by="t", every=every)


def test_a_whole_table_is_one_series():
    assert pa.table(Dataset({"x": [3, 1, 2]}, group_by=[]))["x"].to_pylist() == [[3, 1, 2]]
    assert pa.table(Dataset({"x": [3, 1, 2]}, order_by="x"))["x"].to_pylist() == [[1, 2, 3]]
    assert [part[0]["x"].tolist() for part in Dataset({"x": [3, 1, 2]}, group_by=[]).split_time(0.7)] == [[3, 1], [2]]


def test_steps_that_were_put_in_are_masked_after_stacking():
    data = Dataset({"t": [0, 2], "a": [1.0, None], "b": [2.0, 3.0]}, order_by="t", every=1).stack("x", ["a", "b"])
    assert data[0]["x_mask"].tolist() == [True, False, True]


def test_the_appended_time_steps_are_not_filled():
    a, b, c = [1.0, None, 4.0], [3.0, 1.0, 0.0], [0.5, None, 1, 2, None]
    series = sheaf.Dataset({"t": [0, 1, 2], "a": a, "b": b}, order_by="t", every=1)

    def filled(values):
        values = pd.Series(values, dtype=float)
        return ((values - values.mean()) / values.std(ddof=0)).fillna(0).tolist()

    for data in (series.scale("a", fill=0).extend(2), series.extend(2).scale("a", fill=0)):
        (row,) = pa.table(data.join({"t": range(5), "c": c}, on="t").scale("c", fill=0)).to_pylist()
        assert row["a"] == pytest.approx([*filled(a), None, None]) and row["c"] == pytest.approx(filled(c))
    row = series.extend(2).stack("x", ["a", "b"]).scale("x", fill=0)[0]
    assert row["x_mask"].tolist() == [True, True, True, False, False]
    np.testing.assert_allclose(row["x"][:3].T, [filled(a), filled(b)], rtol=1e-6)


@pytest.mark.parametrize(
    ("every", "frequency", "pattern"),
    [("1mo", "M", pattern) for pattern in ["%Y-%m", "%Y/%m", "%m/%Y", "%YM%m", "%b %Y", "%B-%Y", "%Y %b", "%b. %Y"]]
    + [("1q", "Q", pattern) for pattern in ["%Y Q%q", "%YQ%q", "%Y-q%q", "Q%q %Y"]],
)
def test_months_and_quarters_in_text_stand_for_their_start(tmp_path, every, frequency, pattern):
    periods = pd.period_range("1949-01", periods=14, freq=frequency)
    table = pd.DataFrame({"period": periods.strftime(pattern), "value": range(14)}).drop(5).iloc[::-1]
    table.to_csv(tmp_path / "series.csv", index=False)
    data = Dataset(tmp_path / "series.csv", order_by="period", every=every)

    assert data[0]["period"].tolist() == list(periods.start_time)
    assert data[0]["value"][data[0]["value_mask"]].tolist() == [value for value in range(14) if value != 5]
    _, later = data.split_time(periods[10].strftime(pattern))
    assert later[0]["value"].tolist() == [10, 11, 12, 13]

    pd.DataFrame({"period": periods.strftime(pattern), "price": range(14)}).to_csv(tmp_path / "known.csv", index=False)
    earlier, _ = data.split_time(periods[12].strftime(pattern))
    assert earlier.extend(2).join(tmp_path / "known.csv", on="period")[0]["price"].tolist() == list(range(14))


@pytest.mark.parametrize("rows_a_group", [1, 3, 100])
@pytest.mark.parametrize(
    ("frequency", "pattern"),
    [("M", "%Y-%m"), ("M", "%b %Y"), ("M", "%m/%Y"), ("Q", "Q%q %Y"), ("Q", "%Y Q%q"), ("M", "%Y-%m-01")],
)
def test_where_orders_months_and_quarters_by_time(tmp_path, frequency, pattern, rows_a_group):
    periods = pd.period_range("2015-01", periods=20, freq=frequency)
    table = pa.table({"period": [*periods.strftime(pattern), None], "n": range(21)})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=rows_a_group)

    def kept(where):
        return Dataset(tmp_path / "a.parquet", where=where, columns=["n"])[:]["n"].tolist()

    for spell in (
        lambda at: at.strftime(pattern),
        lambda at: at.start_time.date(),
        lambda at: f"{at.start_time:%B %Y}",
    ):
        low, high = spell(periods[4]), spell(periods[13])
        assert kept(f"period < '{low}'") == list(range(4))
        assert kept(f"'{high}' < period") == list(range(14, 20))
        assert kept(f"period BETWEEN '{low}' AND '{high}'") == list(range(4, 14))
        assert kept(f"NOT period >= '{high}'") == list(range(13))


def test_where_compares_other_text_and_equality_by_characters():
    table = {"case": ["2024-01", "2024-1", "2024-15", "zebra"]}
    assert Dataset(table, where="case = '2024-01'")[:]["case"] == ["2024-01"]
    assert Dataset(table, where="case > '2024-12'")[:]["case"] == ["2024-15", "zebra"]
    assert Dataset({"day": ["2024-02-29", "2024-03-01"]}, where="day >= '2024-03'")[:]["day"] == ["2024-03-01"]


def test_a_joined_time_that_is_none_names_its_place(tmp_path):
    (tmp_path / "known.csv").write_text("month,price\nSept 2024,1\nTotal,1\n")
    data = Dataset({"month": ["Sep 2024"]}, order_by="month", every="1mo")
    with pytest.raises(sheaf.SheafError, match=r"known\.csv, column 'month', row 1: .*found 'Total'"):
        data.join(tmp_path / "known.csv", on="month")[0]
    assert Dataset({"month": ["Oct 2024", "Sep 2024"]}, order_by="month")[0]["month"] == ["Sep 2024", "Oct 2024"]


@pytest.mark.parametrize(
    "text", ["2024-13", "2024 Q5", "2024 Q0", "202401", "2024 W01", "2024.1", "2024", "é2024", "Jan 24"]
)
def test_text_that_is_no_month_or_quarter_is_rejected(text):
    with pytest.raises(sheaf.SheafError, match=f"row 1.*2024 Q1, found '{text}'"):
        Dataset({"period": ["2023-12", text]}, order_by="period", every="1mo")[0]


def test_an_offset_with_seconds_gets_a_named_zone():
    data = sheaf.Dataset({"t": ["1900-01-01 00:09:21 Europe/Paris"]}).group_by([], "t", every="1d")
    assert data[0]["t"].astype("datetime64[s]").astype(str).tolist() == ["1900-01-01T00:00:00"]


def test_an_offset_far_down_a_column_of_text_is_not_ignored():
    times = [*pd.date_range("2024-01-01", periods=300, freq="h").astype(str), "2024-02-01 09:00+09:00"]
    with pytest.raises(sheaf.SheafError, match=r"column 't', row 300.*UTC offset"):
        Dataset({"t": times}).group_by([], "t", every="1h")[0]


@pytest.mark.parametrize("dtype", [pa.time32("s"), pa.time64("ns")])
def test_a_time_of_day_ends_at_midnight(dtype):
    data = Dataset(pa.table({"t": pa.array([dt.time(22)], dtype), "y": [[1, 2, 3]]}))
    series = data.drop("y").group_by([], "t", every="1h")
    assert pa.table(series.extend(1))["t"].to_pylist() == [[dt.time(22), dt.time(23)]]
    for late, name in [(series.extend(2), "t"), (data.with_time("y", "t", "1h"), "time")]:
        with pytest.raises(ValueError, match=f"column '{name}'.*reaches midnight"):
            pa.table(late)


@pytest.mark.parametrize(
    "step",
    [
        lambda data: data.group_by([], "t", every=1),
        lambda data: data.group_by([], "t").split_time(0.5)[0],
        lambda data: data.with_time("y", "t", 1),
        lambda data: data.join({"t": np.zeros(1, "uint64"), "x": [1]}, as_of="t"),
        lambda data: Dataset({"t": np.zeros(1, "uint64")}).join(data, as_of="t"),
    ],
)
def test_an_integer_time_is_below_2_to_the_63(step):
    data = Dataset({"t": np.array([2**63 - 1, 2**63], "uint64"), "y": [[1], [2]]})
    with pytest.raises(sheaf.SheafError, match=rf"column 't', row 1.*below 2\*\*63, found {2**63}; subtract"):
        step(data)[:]
    assert len(step(data.compute({"t": f"t - {2**63 - 1}"}))[:]["t"]) > 0
