"""Values of Python, NumPy and pandas in a dict of columns keep their worth, or the user is told."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sheaf

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def stored(column):
    return pa.table(sheaf.Dataset({"x": column}))["x"]


@pytest.mark.parametrize(
    "rows",
    [
        [[2**60 + 1, None], None, []],
        [[[2**60 + 1], [None, 3]], []],
        [{"id": 2**60 + 1, "score": 0.5}, {"id": None, "score": 1.5}],
        [[{"id": 2**60 + 1, "name": "a"}], [{"id": None, "name": "b"}]],
    ],
)
@pytest.mark.parametrize(
    "series",
    [pl.Series, lambda rows: pd.Series(rows, index=range(7, 7 + len(rows)), dtype=pd.ArrowDtype(pa.array(rows).type))],
)
def test_nested_integers_with_nulls_stay_integers(series, rows):
    assert stored(series(rows)).to_pylist() == rows


def test_signed_and_unsigned_integers_stay_exact():
    assert stored([np.int64(2**60 + 1), np.uint64(1)]).to_pylist() == [2**60 + 1, 1]
    assert stored([np.uint64(2**63 + 1), np.int64(1)]).to_pylist() == [2**63 + 1, 1]
    with pytest.raises(sheaf.SheafError, match="row 1: expected a value that fits uint64"):
        stored([np.uint64(2**63 + 1), np.int64(-1)])


def test_times_of_pandas_keep_their_nanoseconds_and_nulls():
    assert stored([pd.Timestamp(1_000_000_001), pd.NaT]).cast("int64").to_pylist() == [1_000_000_001, None]
    assert stored([pd.Timedelta(1)]).cast("int64").to_pylist() == [1]
    assert stored([pd.Timestamp("2024-01-01")]).type == pa.timestamp("us")


def test_times_keep_their_zone():
    times = pd.Series(pd.to_datetime(["2024-01-01T02:00+02:00", None]))
    assert stored(times).to_pylist() == [datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC), None]
    assert stored(times).type.tz == stored(times.tolist()).type.tz == "+02:00"


@pytest.mark.parametrize(
    ("indices", "message"), [(2, r"range\(2\)"), ({0, 1}, "found set"), ([[0], [0, 1]], "a flat list")]
)
def test_take_says_what_it_is_given(indices, message):
    with pytest.raises(sheaf.errors.SheafTypeError, match=message):
        sheaf.Dataset({"x": [1, 2]}).take(indices)
