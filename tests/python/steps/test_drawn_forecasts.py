"""Whatever the steps over time, no later value reaches a forecast's inputs, and the steps are saved and resumed."""

import pickle
import random

import numpy as np
import pyarrow as pa
import pytest
import sheaf
from chains import bits
from sheaf import Dataset, Loader, Windows

SEEDS = range(40)
DAYS, CUT = 300, 240


def tables(seed, changed_from=np.inf):
    """Sales and prices at irregular hours. The values from the day `changed_from` on are replaced."""
    rng = np.random.default_rng(seed)

    def table(name, count):
        hours, values = rng.integers(DAYS * 24, size=count), rng.normal(50, 20, count)
        values = np.where(hours >= changed_from * 24, values * -900, values)
        values = pa.array(np.where(rng.random(count) < 0.1, np.nan, values), mask=rng.random(count) < 0.2)
        return pa.table({"shop": rng.integers(2, size=count), "time": hours, name: values})

    return table("y", 900), table("price", 80)


def chain(seed, sales, prices):
    """The draws never depend on the values."""
    draw = random.Random(seed)
    data = Dataset(sales).group_by("shop", "time", every=24, round="down", duplicates=draw.choice(["last", "mean"]))
    within = draw.choice([None, 100])
    steps = [lambda data: data.join(prices, "shop", as_of="time", within=within)]
    for name in ("y", "price"):
        limit = draw.choice([None, 1, 4])
        steps += [lambda data, name=name, limit=limit: data.fill_forward(name, limit)] * draw.randint(0, 1)
        steps += [lambda data, name=name: data.scale(name)] * draw.randint(0, 1)
    steps.insert(draw.randint(0, len(steps)), lambda data: data.split_time(CUT * 24)[1])
    for step in steps:
        data = step(data)
    scale = draw.choice([None, "standard", "mean"])
    windows = Windows.forecast("y", past=9, future=3, known=["time"], observed=["price"], scale=scale)
    return data, {
        "windows": windows,
        "memory": draw.choice(["4KiB", "1GiB"]),
        "pad": sheaf.Pad(fill=draw.choice([0, "edge"])),
    }


@pytest.mark.parametrize("seed", SEEDS)
def test_a_later_value_changes_no_input_of_a_forecast(seed):
    day = CUT + seed
    batches = []
    for rows in (tables(seed), tables(seed, day)):
        data, options = chain(seed, *rows)
        batches.append(next(iter(Loader(data, 1000, **options))))
    before, after = batches
    is_earlier = before["future_time"][:, 0] <= day * 24
    assert is_earlier.any() and not np.array_equal(before["past_y"], after["past_y"])
    for name in before.keys() - {"future_y"}:
        np.testing.assert_array_equal(before[name][is_earlier], after[name][is_earlier], name)


@pytest.mark.parametrize("seed", SEEDS[:10])
def test_the_steps_stream_pickle_resume_and_serve(seed):
    sales, prices = tables(seed)
    data, options = chain(seed, sales, prices)
    expected = bits(Loader(data, 16, **options | {"memory": "1GiB"}))
    first, second = Loader(data, 16, **options), Loader(pickle.loads(pickle.dumps(data)), 16, **options)
    head = bits([next(iter(first))])
    second.load_state_dict(first.state_dict())
    assert head + bits(second) == expected
    served = sheaf.Preparation.from_json(data.preparation.to_json())(sales)
    assert bits(Loader(served.split_time(CUT * 24)[1], 16, **options)) == expected
