"""A preparation and a loader's state with the steps over time, as they were stored."""

import datetime as dt
import json

import numpy as np
import pyarrow as pa
import sheaf
from paths import KEPT
from sheaf import Dataset, Loader

WIDE = {"shop": [1, 2], "start": ["31/01/2024", "01/02/2024"], "y": [[1.0, None, None, 4.0], [None, 6.0, None]]}
LONG = {"shop": [1, 1, 1], "day": [dt.date(2024, 2, day) for day in (2, 3, 6)], "y": [1.0, 3.0, 5.0]}
PRICES = {"shop": [1, 2], "day": [dt.date(2024, 2, 1)] * 2, "price": [10, 20]}


def datasets():
    series = {
        "start_column": Dataset(WIDE).with_time("y", "start", "1b", "day").fill_forward("y", limit=1),
        "start_time": Dataset(WIDE).with_time("y", "2024-01-31", "1d", "day").fill_forward("y"),
        "rounded": Dataset(LONG).group_by("shop", "day", every="1b", round="down", duplicates="mean"),
    }
    return {name: data.join(PRICES, "shop", as_of="day", within="1d") for name, data in series.items()}


def loader():
    data = sheaf.concat([data.select(["y", "price"]) for data in datasets().values()])
    windows = sheaf.Windows.forecast("y", past=2, future=1, known=["price"], scale="mean")
    return Loader(data, 3, shuffle=True, seed=5, windows=windows, row_index="row")


def test_preparations_keep_their_time_steps():
    stored = json.loads((KEPT / "preparations-v1-time.json").read_text())

    def prepared(name, rows):
        table = pa.table(sheaf.Preparation.from_json(json.dumps(stored[name]))(rows)).to_pydict()
        return [[day.day for day in days] for days in table["day"]], table["y"], table["price"]

    assert prepared("start_column", WIDE) == (
        [[31, 1, 2, 5], [1, 2, 5]],
        [[1, 1, None, 4], [None, 6, 6]],
        [[None, 10, 10, None], [20, 20, None]],
    )
    assert prepared("start_time", WIDE) == (
        [[31, 1, 2, 3], [31, 1, 2]],
        [[1, 1, 1, 4], [None, 6, 6]],
        [[None, 10, 10, None], [None, 20, 20]],
    )
    assert prepared("rounded", LONG) == ([[2, 5, 6]], [[2, None, 5]], [[10, None, None]])


def test_an_as_of_join_keeps_the_date_order_and_the_zone_of_its_text():
    # Trained on times like "31/03/2024 09:00+09:00". The price became 20 at 00:00 UTC on 1 April, and 30 at 05:00.
    prepare = sheaf.Preparation.from_json((KEPT / "preparation-v1-as-of.json").read_text())
    assert prepare({"at": ["01/04/2024 08:59", "01/04/2024 09:00"]})[:]["price"].tolist() == [10, 20]


def test_a_state_resumes_with_the_windows_that_followed_it():
    stored = json.loads((KEPT / "state-v2-time.json").read_text())
    resumed = loader()
    resumed.load_state_dict(stored["state"])
    assert [np.c_[batch["row"], batch["anchor"]].tolist() for batch in resumed] == stored["rest"]
