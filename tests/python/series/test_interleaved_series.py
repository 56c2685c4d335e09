"""Many series stored by time, with gaps and a calendar, against series that are built one by one."""

import datetime as dt

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
from sheaf import Dataset, Windows

DAYS, START = 200, dt.date(2023, 11, 20)
COLUMNS = ["x", "count", "day", "holiday", "weekday"]


def date(day):
    return START + dt.timedelta(int(day))


def holiday(day):
    return None if day % 31 == 0 else day % 5


def calendar(days=range(DAYS + 40)):
    return {"day": [date(day) for day in days], "holiday": pa.array([holiday(day) for day in days], pa.int8())}


def series(stride, count=40):
    """Each one's time steps, as the day and the two values. A step with no row has two nulls."""
    rng, made = np.random.default_rng(stride), {}
    for number in range(count):
        days = range(rng.integers(0, 20), rng.integers(DAYS - 30, DAYS), stride)
        has_row = (rng.random(len(days)) > 0.2) | np.isin(days, [days[0], days[-1]])
        made[f"s{number}"] = [
            (day, float(day + number), None if rng.random() < 0.1 else number) if kept else (day, None, None)
            for day, kept in zip(days, has_row, strict=True)
        ]
    return made


def stored(folder, made, extra=()):
    rows = [(day, name, x, count) for name, steps in made.items() for day, x, count in steps if x is not None]
    day, name, x, count = zip(*sorted(rows, key=lambda row: row[0]), *extra, strict=True)
    columns = {"name": name, "day": [date(own) for own in day], "x": pa.array(x, pa.float32())}
    pq.write_table(pa.table(columns | {"count": pa.array(count, pa.int16())}), folder / "s.parquet", row_group_size=700)
    return folder / "s.parquet"


def expected(steps):
    days, x, count = zip(*steps, strict=True)
    dates = [date(day) for day in days]
    return dict(zip(COLUMNS, [x, count, dates, map(holiday, days), [own.weekday() for own in dates]], strict=True))


def with_nulls(batch, name, row):
    values, mask = batch[name][row].tolist(), batch[f"{name}_mask"][row]
    return [value if is_real else None for value, is_real in zip(values, mask, strict=True)]


@pytest.mark.parametrize("stride", [1, 3])
@pytest.mark.parametrize(("memory", "cached"), [("2GiB", False), ("2GiB", True), ("40KiB", False)])
def test_each_time_step_has_its_values_and_its_calendar(tmp_path, stride, memory, cached):
    made = series(stride)
    path, cache = stored(tmp_path, made), tmp_path / "cache" if cached else None
    for _ in range(1 + cached):
        data = Dataset(path, group_by="name", order_by="day", every=f"{stride}d", cache=cache)
        data = data.join(calendar(), on="day").calendar(["weekday"]).filter("name != 's7'")
        train, _ = data.split_time(date(150))
        seen = []
        for batch in sheaf.Loader(train, 8, shuffle=True, memory=memory, threads=3):
            for row, name in enumerate(batch["name"]):
                seen.append(name)
                for column, values in expected([step for step in made[name] if step[0] < 150]).items():
                    values, found = list(values), with_nulls(batch, column, row)
                    assert found == values + [None] * (len(found) - len(values)), (name, column)
        assert sorted(seen) == sorted(set(made) - {"s7"})


@pytest.mark.parametrize("calendar_first", [False, True])
def test_only_a_calendar_after_extend_reaches_the_future(tmp_path, calendar_first):
    made = series(1)
    data = Dataset(stored(tmp_path, made), group_by="name", order_by="day", every="1d")
    data = data.calendar(["weekday"]).extend(3) if calendar_first else data.extend(3).calendar(["weekday"])
    windows = Windows.forecast("x", past=2, future=3, known=["weekday"], sample="next")
    (batch,) = sheaf.Loader(data, 64, windows=windows)
    for row, name in enumerate(batch["name"]):
        weekdays = [date(made[name][-1][0] + step).weekday() for step in range(-1, 4)]
        assert with_nulls(batch, "past_weekday", row) == weekdays[:2]
        assert with_nulls(batch, "future_weekday", row) == ([None] * 3 if calendar_first else weekdays[2:])


@pytest.mark.parametrize(("shift", "message"), [(0, "two time steps at"), (1, "whole number of every=3d")])
def test_a_time_with_no_place_of_its_own_names_its_row(tmp_path, shift, message):
    made = series(3)
    path = stored(tmp_path, made, [(made["s5"][0][0] + shift, "s5", 1.0, 1)])
    data = Dataset(path, group_by="name", order_by="day", every="3d").calendar(["weekday"])
    with pytest.raises(ValueError, match=rf"row {pq.read_metadata(path).num_rows - 1}: .*{message}"):
        list(sheaf.Loader(data, 8, shuffle=True))


def test_a_day_that_the_calendar_lacks_names_its_file(tmp_path):
    data = Dataset(stored(tmp_path, series(1)), group_by="name", order_by="day", every="1d")
    data = data.join(calendar([day for day in range(DAYS) if day != 50]), on="day")
    with pytest.raises(ValueError, match=rf"s\.parquet.*no row for day={date(50)}"):
        list(sheaf.Loader(data, 8, shuffle=True))


@pytest.mark.parametrize("count", [50, 70_000])
def test_series_that_go_on_in_a_later_file(tmp_path, count):
    names = np.arange(count)
    pq.write_table(pa.table({"name": names, "t": names % 3, "x": names + 0.5}), tmp_path / "0.parquet")
    later = names[::-2]
    pq.write_table(pa.table({"name": later, "t": later % 3 + 2, "x": later + 0.25}), tmp_path / "1.parquet")
    batch = Dataset(tmp_path, group_by="name", order_by="t", every=1)[:]
    expected = np.column_stack([names + 0.5, 0 * names, names % 2 * (names + 0.25)])
    np.testing.assert_array_equal(batch["x"], expected)
    np.testing.assert_array_equal(batch["x_mask"], expected > 0)
    np.testing.assert_array_equal(batch["t"][1::2], names[1::2, None] % 3 + np.arange(3))
