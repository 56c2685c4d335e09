"""A state is rejected, or goes on exactly, after any one step or the rows of a file have changed."""

import itertools
import json

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import sheaf
from chains import SHOPS, bits, raw_rows, twice
from sheaf import Dataset, Loader, Vocabulary, Windows


def step(name, *arguments, **options):
    return lambda data: getattr(data, name)(*arguments, **options)


def part(number, name, *arguments, **options):
    return lambda data: getattr(data, name)(*arguments, **options)[number]


def halves(join, *arguments, first="shop < 6", second="shop >= 6", **options):
    return lambda data: join([data.filter(first), data.filter(second)], *arguments, **options)


def left_out(data):
    return data


KEYS = {name: name for name in ("id", "shop", "day", "grade", "city", "brand", "rain")}
#: For each place in a chain, the step that the state was saved with, and then the others that are tried there.
ROWS = {
    "select": [step("select", KEYS | {"a": a, "b": b}) for a, b in [("price", "sold"), ("sold", "price")]],
    "filter": [step("filter", "id > 3"), step("filter", "id > 4"), step("filter", "id < 110"), left_out],
    "take": [step("take", range(100)), step("take", range(99, -1, -1)), step("take", range(1, 101)), left_out],
    "number": [step("number"), step("number", "place"), left_out],
    "join": [
        step("join", SHOPS, on="shop"),
        step("join", SHOPS | {"rent": SHOPS["rent"][::-1]}, on="shop"),
        step("join", {"grade": range(12), "rent": SHOPS["rent"], "region": SHOPS["region"]}, on="grade"),
        step("join", SHOPS, on="shop", missing="null"),
    ],
    "encode": [
        step("encode", ["city", "region"], Vocabulary(**options), shared=shared)
        for options, shared in [
            ({}, False),
            ({}, True),
            ({"reserved": 1}, False),
            ({"reserved": 1, "unknown": 0, "min_count": 5}, False),
            ({"max_size": 2, "buckets": 3}, False),
        ]
    ],
    "map": [step("map", twice, "a", "twice"), step("map", twice, "b", "twice"), step("map", twice, "a", "again")],
    "stack": [
        step("stack", "x", ["a", "b"]),
        step("stack", "x", ["b", "a"]),
        step("stack", "x", ["a", "b"], "float64"),
    ],
    "scale": [
        step("scale", ["x", "rain"]),
        step("scale", "x"),
        step("scale", ["x", "rain"], method="range"),
        step("scale", ["x", "rain"], fill=0),
        step("scale", "x", {"x": {"mean": [0, 0], "std": [1, 2]}}),
    ],
    "union": [
        halves(sheaf.concat),
        halves(sheaf.concat, first="shop >= 6", second="shop < 6"),
        halves(sheaf.concat, source="part"),
        halves(sheaf.mix, [1, 1]),
    ],
    "split": [
        part(0, "split", 0.5),
        part(1, "split", 0.5),
        part(0, "split", 0.5, seed=1),
        part(0, "split", 0.4),
        part(0, "split", 0.5, stratify="grade"),
    ],
    "drop": [step("drop", "brand"), step("drop", "day"), left_out],
}
DRAWS = {
    "weighted": [step("weighted", "sold"), step("weighted", "brand"), step("weighted", "sold", 50), left_out],
    "mix": [halves(sheaf.mix, weights, rows) for weights, rows in [([1, 1], 80), ([1, 2], 80), ([1, 1], 90)]],
}
CLASSES = {"balanced": [step("balanced", "grade"), step("balanced", "shop"), step("balanced", "grade", 50)]}
SERIES = {
    "group_by": [
        step("group_by", "shop", order_by="day", every=1),
        step("group_by", "grade", order_by="day", every=1, duplicates="first"),
        step("group_by", "shop", order_by="id", every=1),
    ],
    "extend": [step("extend", 1), step("extend", 2), left_out],
    "split_time": [
        part(0, "split_time", 6),
        part(1, "split_time", 6),
        part(0, "split_time", 7),
        part(0, "split_time", 0.5),
        part(0, "split_time", last=6),
    ],
}
CHAINS = {"rows": ROWS, "draws": DRAWS, "classes": CLASSES, "series": SERIES}


def open_loader(chain, changes):
    data = Dataset(raw_rows(0))
    for place, steps in CHAINS[chain].items():
        data = changes.get(place, steps[0])(data)
    windows = Windows({"id": [0], "price": [-1, 0]}) if chain == "series" else None
    return Loader(data, 8, shuffle=True, windows=windows)


def is_rejected(saved, loader):
    """If it takes the state, it must go on as the saved loader would have."""
    batches = iter(saved)
    list(itertools.islice(batches, 2))
    try:
        loader.load_state_dict(json.loads(json.dumps(saved.state_dict())))
    except sheaf.SheafError as error:
        assert "differs in data" in str(error)
        return True
    assert bits(loader) == bits(batches) != []
    return False


@pytest.mark.parametrize("chain", CHAINS)
def test_the_same_steps_take_the_state(chain):
    assert not is_rejected(open_loader(chain, {}), open_loader(chain, {}))


@pytest.mark.parametrize(("chain", "place"), [(chain, place) for chain, places in CHAINS.items() for place in places])
def test_another_step_rejects_it(chain, place):
    others = CHAINS[chain][place][1:]
    assert [is_rejected(open_loader(chain, {}), open_loader(chain, {place: other})) for other in others] == [
        True
    ] * len(others)


def write_lines(table, path):
    path.write_text("".join(json.dumps(row) + "\n" for row in table.to_pylist()))


WRITERS = {
    "rows.parquet": lambda table, path: pq.write_table(table, path, compression="none", use_dictionary=False),
    "rows.arrow": lambda table, path: pyarrow.feather.write_feather(table, path, "uncompressed"),
    "rows.csv": pyarrow.csv.write_csv,
    "rows.jsonl": write_lines,
}
REWRITES = {
    "shuffled": lambda rows: np.random.default_rng(0).permutation(rows),
    "rotated": lambda rows: np.roll(rows, 1),
    "two swapped": lambda rows: np.r_[rows[:140], rows[141], rows[140], rows[142:]],
    "one replaced": lambda rows: np.r_[rows[:140], rows[141], rows[141:]],
}


@pytest.mark.parametrize("rewrite", REWRITES)
@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("is_joined", [False, True], ids=["source", "joined"])
def test_other_rows_in_a_file_of_the_same_size_reject_it(tmp_path, name, rewrite, is_joined):
    def written(folder, values):
        (tmp_path / folder).mkdir()
        WRITERS[name](pa.table({"id": range(300), "x": values}), path := tmp_path / folder / name)
        return Loader(Dataset({"id": range(300)}).join(path, on="id") if is_joined else path, 64, shuffle=True)

    values = np.arange(100, 400)
    assert not is_rejected(written("first", values), written("copy", values))
    assert is_rejected(written("second", values), written("rewritten", REWRITES[rewrite](values)))
    assert len({path.stat().st_size for path in tmp_path.glob("*/*")}) == 1


def test_it_is_rejected_once_the_bucketed_name_is_another_columns():
    rows = {"id": range(8), "rising": [[1] * n for n in range(1, 9)], "falling": [[1] * n for n in range(8, 0, -1)]}
    first, later = (
        Loader(Dataset(rows, columns={"id": "id", "tokens": name}), 2, bucket="tokens")
        for name in ("rising", "falling")
    )
    assert is_rejected(first, later)
