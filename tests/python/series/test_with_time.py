"""`with_time`, against the same series as a long table."""

import datetime as dt
import json
import zoneinfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sheaf
from chains import bits
from programs import plain, run
from sheaf import Dataset, Loader, Windows


@pytest.mark.parametrize(
    ("start", "every", "frequency", "zone"),
    [
        ("2024-02-27", "1d", "D", None),
        (dt.date(2024, 2, 27), "6h", "6h", None),
        (np.datetime64("2024-01-31"), "1mo", "ME", None),
        ("2024-01-06", "1b", "B", None),
        ("2024-01", "1q", "QS", None),
        (dt.datetime(2024, 3, 29, 9, tzinfo=zoneinfo.ZoneInfo("Europe/Paris")), "1d", "D", "Europe/Paris"),
        (dt.datetime(2024, 3, 29, 9, tzinfo=zoneinfo.ZoneInfo("CET")), "1d", "D", "CET"),
        (pd.Timestamp("2024-11-02 23:00", tz="America/New_York"), dt.timedelta(hours=1), "h", "America/New_York"),
    ],
)
def test_times_are_those_of_pandas(start, every, frequency, zone):
    expected = pd.date_range(start, periods=8, freq=frequency)
    rows = {"x": [[1] * 6, [2] * 2], "start": pa.array([expected[0]] * 2)}
    for given in (start, "start"):
        table = pa.table(Dataset(rows).with_time("x", given, every, name="t").extend(2))
        assert [list(map(pd.Timestamp, times)) for times in table["t"].to_pylist()] == [[*expected], [*expected[:4]]]
        assert getattr(table["t"].type.value_type, "tz", None) == zone


@pytest.mark.parametrize(
    ("start", "first"),
    [
        ("2024/03/09T10:00+01:00", "2024-03-09T10:00:00+01:00"),
        ("2024/03/09 10:00 Europe/Paris", "2024-03-09T10:00:00+01:00"),
        ("2024-03-10 02:30[America/New_York]", "2024-03-10T03:30:00-04:00"),
        ("2024-01-31T09:30:00.123456-03:00[America/Argentina/Buenos_Aires]", "2024-01-31T09:30:00.123456-03:00"),
    ],
)
def test_a_start_in_text_may_end_in_an_offset_or_a_zone(start, first):
    (times,) = pa.table(Dataset({"x": [[1]]}).with_time("x", start, "1h"))["time"].to_pylist()
    assert times[0].isoformat() == first


def wide_and_long():
    values = np.random.default_rng(0).normal(size=(9, 40)).astype("float32")
    wide = Dataset({"id": range(9)} | {f"d_{day + 1}": values[:, day] for day in range(40)})
    days = np.datetime64("2024-01-29") + np.arange(40)
    long = Dataset({"id": np.repeat(range(9), 40), "y": values.ravel(), "time": np.tile(days, 9)})
    return wide.stack("y", "d_*"), long.group_by("id", "time", every="1d")


@pytest.mark.parametrize(
    "steps",
    [
        lambda data: data.calendar("weekday"),
        lambda data: data.scale("y").calendar("weekday").split_time("2024-02-20")[1],
        lambda data: data.split_time(last=7)[0].filter("id > 2").scale("y").calendar("weekday"),
        lambda data: sheaf.concat([data.take([5, 1]), data]).extend(3).calendar("weekday"),
    ],
)
def test_a_wide_table_gives_the_batches_of_the_long_one(steps):
    wide, long = wide_and_long()
    windows = Windows.forecast("y", past=5, future=3, known=["time", "weekday"])
    found, expected = (
        bits(Loader(steps(data), 64, shuffle=True, windows=windows))
        for data in (wide.with_time("y", "2024-01-29", "1d"), long)
    )
    assert found == expected


def test_a_scale_before_it_is_fitted_on_the_training_time_steps():
    wide, long = wide_and_long()
    found = wide.scale("y").with_time("y", "2024-01-29", "1d").split_time(last=9)[1]
    np.testing.assert_allclose(found[:]["y"], long.scale("y").split_time(last=9)[1][:]["y"], atol=1e-6)
    lists = Dataset({"y": [[1, 2, 3]], "k": [1]}).scale("y").drop("k").with_time("y", 0, 1)
    with pytest.raises(ValueError, match="call with_time first"):
        lists.split_time(2)


def test_an_earlier_scale_of_another_column_is_fitted_on_the_series_that_are_trained_on():
    data = Dataset({"y": [[1, 2], [1, 2], [3]], "start": [0, 0, 5], "size": [0, 2, 50]}).scale("size").drop([])
    train, _ = data.with_time("y", "start", 1).split_time(4)
    assert train[:]["size"].tolist() == [-1, 1]


def test_gluonts_json_lines(tmp_path):
    rows = [
        {"start": "2021-01-01 22:00:00", "target": [1.0, None, 3.0], "feat_dynamic_real": [[1, 2, 3], [4, 5, 6]]},
        {"start": "2021-01-01 23:00:00", "target": [4.0, 5.0], "feat_dynamic_real": [[7, 8], [9, 10]]},
    ]
    (tmp_path / "data.jsonl").write_text("\n".join(map(json.dumps, rows)))
    data = Dataset(tmp_path / "data.jsonl").with_time("target", "start", "1h").calendar("hour")
    options = {"known": ["hour", "feat_dynamic_real"], "time_axis": {"feat_dynamic_real": 1}}
    (batch,) = Loader(
        data.split_time("2021-01-02")[1], 8, windows=Windows.forecast("target", past=1, future=1, **options)
    )
    assert batch["future_hour"].tolist() == [[0], [0]] and batch["future_target"].tolist() == [[3], [5]]
    assert batch["future_feat_dynamic_real"].tolist() == [[[3, 6]], [[8, 10]]]


def test_starts_in_text_and_arrays_of_vectors():
    x = np.arange(24).reshape(2, 3, 2, 2)
    data = Dataset({"x": x, "start": ["13/01/2024", "01/02/2024"]}).with_time("x", "start", "1d")
    assert data[:]["x"].tolist() == x.tolist() and data.split_time(last=1)[1][:]["x"].tolist() == x[:, 2:].tolist()
    assert data[:]["time"][:, 0].astype("datetime64[D]").astype(str).tolist() == ["2024-01-13", "2024-02-01"]


def test_groups_in_the_files_order_get_a_time():
    data = Dataset({"k": [1, 2, 1], "x": [5, 6, 7]}).group_by("k").with_time("x", 10, 5).extend(1)
    assert pa.table(data)["time"].to_pylist() == [[10, 15, 20], [10, 15]]


@pytest.mark.parametrize("is_long_table", [False, True])
def test_a_series_longer_than_a_pool_streams(is_long_table):
    data = Dataset({"x": np.arange(6000)}).group_by([]) if is_long_table else Dataset({"x": [list(range(6000))]})
    windows = Windows({"x": [0], "time": [0]})
    batches = list(Loader(data.with_time("x", 7, 2), 500, shuffle=True, windows=windows, memory="32KiB"))
    x, time = (np.concatenate([batch[name][:, 0] for batch in batches]) for name in ("x", "time"))
    assert sorted(x) == list(range(6000)) and (time == 7 + 2 * x).all()


@pytest.mark.parametrize(
    ("columns", "start", "every", "words"),
    [
        ("n", 0, 1, "stack"),
        ("x", "soon", "1d", "a column, a time"),
        ("x", "n", 1, "n IS NOT NULL"),
        ("x", "2024-01-01", 1, "has no unit"),
        (["x", "short"], 0, 1, "expected 2 time steps as in 'x', found 0"),
        ("short", 0, 1, r"filter\('length\(short\) > 0'\)"),
    ],
)
def test_errors(columns, start, every, words):
    with pytest.raises(sheaf.SheafError, match=words):
        Dataset({"x": [[1], [1, 2]], "short": [[1], []], "n": [1, None]}).with_time(columns, start, every)[:]


def test_the_command_has_each_step(tmp_path):
    (tmp_path / "wide.csv").write_text("id,d_1,d_2,d_3,d_4\n1,4,,6,9\n2,1,2,,\n")
    (tmp_path / "prices.csv").write_text("id,day,price\n1,2024-01-02,5\n2,2024-01-01,7\n")
    flags = f"""batch {tmp_path}/wide.csv --with-time y=d_* --start 2024-01-01 --interval 1b --time-name day --extend 1
        --join id={tmp_path}/prices.csv --as-of day --within 2d --fill-forward y --fill-limit 1
        --target y --past 2 --future 1 --known price --window-scale mean --batch-size 99 --json"""
    data = Dataset(tmp_path / "wide.csv").stack("y", "d_*").with_time("y", "2024-01-01", "1b", "day").extend(1)
    data = data.join(tmp_path / "prices.csv", "id", as_of="day", within="2d").fill_forward("y", 1)
    (expected,) = Loader(data, 99, windows=Windows.forecast("y", past=2, future=1, known=["price"], scale="mean"))
    found = json.loads(run(" ".join(flags.split())))
    assert found.keys() == expected.keys()
    for name, values in plain(expected).items():
        np.testing.assert_allclose(found[name], values, rtol=1e-6, err_msg=name)
    (tmp_path / "long.csv").write_text("t,x\n1,1\n3,2\n12,4\n")
    found = run(f"batch {tmp_path}/long.csv --order-by t --every 5 --round down --duplicates sum --json")
    assert json.loads(found)["x"] == [[3, 0, 4]]


def with_other_lists():
    rows = {"x": [[1, 2, 3, 4]], "y": [[4.0, 5.0, 6.0, 700.0]], "features": [[[1, 2, 3, 4], [5, 6, 7, 8]]]}
    return Dataset(rows, spec={"y": sheaf.Spec((None,), "float32")}).with_time("x", 0, 1)


def test_windows_over_other_lists_end_at_the_cut():
    train, test = with_other_lists().split_time(last=2)
    windows = Windows({"x": [0], "y": [0, 1], "features": [1]}, time_axis={"features": 1})
    (batch,) = Loader(train, 8, windows=windows)
    assert batch["y"].tolist() == [[4, 5], [5, 0]] and batch["features"].tolist() == [[[2, 6]], [[0, 0]]]
    assert next(iter(Loader(test, 8, windows=windows)))["y"].tolist() == [[6, 700], [700, 0]]
    (ahead,) = Loader(train, 8, windows=Windows.forecast("x", past=1, future=2, known=["y"], sample="next"))
    assert ahead["future_y"].tolist() == [[6, 700]]


def test_other_lists_give_no_anchors_or_statistics_from_after_the_cut():
    train, _ = with_other_lists().scale("y").split_time(last=2)
    with pytest.raises(sheaf.SheafError, match="anchors in its held-out time steps"):
        Loader(train, 8, windows=Windows.forecast("y", past=1, future=1))
    with pytest.raises(sheaf.SheafError, match="fitted on its held-out time steps"):
        Loader(train, 8, windows=Windows.forecast("x", past=1, future=1, observed=["y"]))
    windows = Windows.forecast("x", past=1, future=1, observed=["y"], holdout=2)
    assert next(iter(Loader(with_other_lists().scale("y"), 8, windows=windows)))["past_y"].tolist() == [[-1]]
