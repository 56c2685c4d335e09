"""Times in text mean the same in every source and condition, and times keep the zone that they were given in."""

import datetime as dt
import random
import zoneinfo

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sheaf import Dataset, SheafError

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def read(source, **options):
    return pa.table(Dataset(source, **options)).to_pydict()


def saved(frame, suffix):
    text = frame.assign(t=frame.t.map(pd.Timestamp.isoformat))
    {"csv": text.to_csv, "json": text.to_json}[suffix](f"a.{suffix}", index=False, **LINES[suffix])
    return f"a.{suffix}"


LINES = {"csv": {}, "json": {"orient": "records", "lines": True}}
SOURCES = {
    "csv": lambda frame: saved(frame, "csv"),
    "json": lambda frame: saved(frame, "json"),
    "text": lambda frame: {"t": [time.isoformat() for time in frame.t], "x": frame.x},
    "series": lambda frame: dict(frame),
    "polars": lambda frame: pl.from_pandas(frame).to_dict(),
    "timestamps": lambda frame: frame.to_dict("records"),
    "datetimes": lambda frame: {"t": [time.to_pydatetime() for time in frame.t], "x": frame.x},
    "offsets": lambda frame: {"t": [dt.datetime.fromisoformat(str(time)) for time in frame.t], "x": frame.x},
}


@pytest.mark.parametrize("zone", ["Asia/Kolkata", "Europe/London", "America/Denver", "Australia/Adelaide"])
@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_local_midnights_keep_their_day_across_a_change_of_the_clocks(source, zone):
    frame = pd.DataFrame({"t": pd.date_range("2023-03-01", periods=50, tz=zone), "x": range(50)})
    data = Dataset(source(frame), order_by="t", every="1d")
    row = data.calendar(["hour", "weekday"])[0]
    assert row["hour"].tolist() == [0] * 50 and row["weekday"].tolist() == frame.t.dt.weekday.tolist()
    assert data.split_time("2023-04-10")[0][0]["x"].tolist() == frame.x[frame.t < "2023-04-10"].tolist()


def test_times_with_and_without_a_zone_are_rejected():
    zoned = dt.datetime(2024, 1, 1, 8, tzinfo=zoneinfo.ZoneInfo("Asia/Tokyo"))
    assert read({"t": [None, zoned]}) == {"t": [None, zoned]}
    with pytest.raises(SheafError, match=r"'t', row 2: .*zone"):
        read({"t": [zoned, None, zoned.replace(tzinfo=None)]})


PATTERNS = ["%Y-%m-%d", "%Y/%m/%d", "%m/%d/%Y", "%d.%m.%Y", "%d-%b-%y", "%B %d, %Y", "%Y-%m-%d %H:%M", "%Y-%-m-%-d"]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_dates_in_parquet_text_are_read_as_those_of_csv(pattern):
    days = [dt.date(2023, 12, 30), dt.date(2024, 1, 2), dt.date(2023, 12, 31)]
    pq.write_table(pa.table({"day": [day.strftime(pattern) for day in days], "x": [1, 3, 2]}), "a.parquet")
    assert Dataset("a.parquet", order_by="day", every="1d")[0]["x"].tolist() == [1, 2, 0, 3]
    assert read("a.parquet", where="day < '2024-01'")["x"] == [1, 2]
    assert read("a.parquet", where="day >= '2023-12-31T00:00:00'")["x"] == [3, 2]


def test_where_takes_a_month_beside_dates_and_rejects_a_day_that_could_be_a_month():
    days = [dt.date(2024, 1, 31), dt.date(2024, 2, 1)]
    assert read({"day": days}, where="day >= '2024-02'") == read({"day": days}, where="day > '31/01/2024'")
    assert read({"day": days}, where="day >= 'Feb-24'") == {"day": days[1:]}
    with pytest.raises(SheafError, match=r"'day'.*'01/02/2024' is ambiguous"):
        read({"day": ["01/02/2024"]}, where="day > '2024-01-15'")


def test_row_groups_are_skipped_only_where_no_date_format_could_meet_the_condition():
    draw = random.Random(0)
    days = [dt.date(2023, 6, 1) + dt.timedelta(draw.randrange(500)) for _ in range(600)]
    patterns = ["%Y-%m-%d"] * 6 + ["%Y-%-m-%-d", "%Y Q4", "%Y-%m", "%Y-%m-%dT23:00-05:00", "%Y-%m-%d?"]
    table = pa.table({"t": sorted(day.strftime(draw.choice(patterns)) for day in days), "row": range(600)})
    pq.write_table(table, "a.parquet", row_group_size=3)
    for day in days[:20]:
        for where in [f"t < '{day}'", f"t >= '{day}T01:00Z'", f"t > '{day:%b %Y}'"]:
            assert read("a.parquet", where=where) == read(table, where=where)


@pytest.mark.parametrize("pattern", ["%d/%m/%Y", "%m/%d/%y", "%b-%y", "%Y-%-m-%-d", "%d %B %Y"])
def test_text_is_ordered_by_time_as_its_whole_column_shows(pattern):
    days = [dt.date(2023, 1, 5) + dt.timedelta(31 * n) for n in range(24)]
    rows = random.Random(0).sample(range(24), 24)
    pq.write_table(pa.table({"t": [days[n].strftime(pattern) for n in rows], "x": rows}), "a.parquet", row_group_size=1)
    assert read("a.parquet", order_by="t")["x"] == [list(range(24))]
    assert sorted(read("a.parquet", where="t < '2024-01-01'")["x"]) == list(range(12))


DAYS = pd.date_range("2023-03-25", periods=3, tz="Europe/Paris")
KEYS = {
    "zoned": DAYS,
    "dates": list(DAYS.date),
    "text": list(DAYS.strftime("%d/%m/%Y")),
    "text with offsets": [day.isoformat() for day in DAYS],
}


@pytest.mark.parametrize("other", KEYS)
@pytest.mark.parametrize("one", ["zoned", "dates"])
def test_days_join_however_they_are_stored(one, other):
    for ours, theirs in [(KEYS[one], KEYS[other]), (KEYS[other], KEYS[one])]:
        joined = Dataset({"day": ours}).join({"day": theirs[::-1], "n": [2, 1, 0]}, on="day")
        assert read(joined)["n"] == [0, 1, 2]


def test_a_request_gives_a_time_in_text_with_or_without_its_offset():
    prepare = Dataset({"day": DAYS}).preparation
    assert read(prepare([{"day": "2023-03-24T23:00Z"}, {"day": "2023-03-26"}]))["day"] == list(DAYS[:2])
