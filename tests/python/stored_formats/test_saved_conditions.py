"""A state of format 1, when conditions and orders had other rules, resumes exactly, or is rejected."""

import datetime
import json

import pyarrow as pa
import pytest
import sheaf
from paths import KEPT
from sheaf import Dataset, Loader

ROWS = 24


def table(**options):
    times = [datetime.datetime(2024, 1, 1) + datetime.timedelta(hours=3 * row) for row in range(ROWS)]
    sizes = [row * 5 % 3 for row in range(ROWS)]
    columns = {
        "id": range(ROWS),
        "group": [row % 8 for row in range(ROWS)],
        "size": pa.DictionaryArray.from_arrays(sizes, ["low", "mid", "high"], ordered=True),
        "a": ["10", "2", "1"] * (ROWS // 3),
        "b": ["10", "7"] * (ROWS // 2),
        "time": pa.array(times, pa.timestamp("us")).cast(pa.timestamp("us", "+09:00")),
        "day": [datetime.date(2024, 1, 2)] * ROWS,
    }
    return Dataset(pa.table(columns), **options)


def joined():
    return Dataset(pa.table({"id": range(ROWS)})).join(table(), on="id")


def dated(where):
    days = [datetime.date(2024, 2, 20) + datetime.timedelta(days=row) for row in range(ROWS)]
    slashed = [day.replace(year=2023 + day.day % 3, day=min(day.day, 28)).strftime("%m/%d/%Y") for day in days]
    return Dataset(pa.table({"id": range(ROWS), "text": list(map(str, days)), "slashed": slashed}), where=where)


def encoded():
    return table(vocabulary=dict.fromkeys(["size", "a", "b"], "auto"))


PLANS = {
    "order": lambda: table(group_by="group", order_by="size"),
    "order after join": lambda: Dataset(joined(), group_by="group", order_by="size"),
    "order after concat": lambda: Dataset(sheaf.concat([table(), table()]), group_by="group", order_by="size"),
    "order after mix": lambda: Dataset(sheaf.mix([table(), table()], [1, 1]), group_by="group", order_by="size"),
    "categories": lambda: table(where="size > 'low'"),
    "categories after join": lambda: joined().filter("size > 'low'"),
    "categories after concat": lambda: sheaf.concat([table(), table()]).filter("size > 'low'"),
    "categories after encode": lambda: encoded().filter("size > 'low'"),
    "numbers after join": lambda: joined().filter('"group" > 2'),
    "encoded text": lambda: encoded().filter("size = 'low'"),
    "encoded digits": lambda: encoded().filter("a IN ('1', '2')"),
    "two vocabularies": lambda: encoded().filter("a = b"),
    "time zone": lambda: table(where="time >= day"),
    "month": lambda: dated("text > '2024-03'"),
    "month name": lambda: dated("text > 'Mar 2024'"),
    "slashes": lambda: dated("slashed < '03/15/2024'"),
    "tiny constant": lambda: table(where="id < 12 OR 1e-40 > 0"),
    "constant": lambda: table(where="id < 12 OR 1 > 2"),
}
SAVED = json.loads((KEPT / "state-conditions.json").read_text())


def loader_of(plan):
    return Loader(PLANS[plan](), batch_size=1, shuffle=True, seed=1)


def rest_of(loader):
    return [batch["id"].ravel().tolist() for batch in loader]


@pytest.mark.parametrize("plan", SAVED)
def test_a_state_never_resumes_with_other_rows(plan):
    saved = SAVED[plan]
    loader = loader_of(plan)
    if not plan.startswith("order after"):
        loader.load_state_dict(saved["state"])
        assert rest_of(loader) == saved["rest"]
    else:
        with pytest.raises(ValueError, match="the state is another loader's"):
            loader.load_state_dict(saved["state"])
