"""States that were saved over datasets with steps resume with the rows and values that they would have got."""

import json
import zlib

import numpy as np
import pytest
import sheaf
from paths import KEPT
from sheaf import Dataset, Vocabulary, Windows

#: It has part-2.parquet and part-10.parquet, which orders 1 and 2 read by name.
SHOPS = KEPT / "shops"
RENTS = {"shop": list(range(8)), "rent": [shop * 1.5 for shop in range(8)]}
FREQUENT = {"city": Vocabulary(reserved=1, unknown=0, min_count=9)}


def rows(**options):
    return Dataset([SHOPS / "part-10.parquet"], **options)


def series(**options):
    return rows(group_by="shop", order_by="day", **options)


def features(data):
    return data.stack("x", ["price", "sold"]).scale("x", fill=0)


def repeated():
    return sheaf.concat([rows(), rows().filter("shop < 3")])


DATA = {
    "folder": lambda: Dataset(SHOPS),
    "glob": lambda: Dataset(f"{SHOPS}/part-*.parquet", where="shop <> 2"),
    "list": lambda: Dataset([SHOPS / "part-2.parquet", SHOPS / "part-10.parquet"]),
    "folder, split": lambda: features(Dataset(SHOPS, vocabulary=FREQUENT)).split(0.3, 4)[0],
    "folder, groups": lambda: Dataset(SHOPS, group_by="shop", order_by="day"),
    "vocabulary": lambda: rows(vocabulary={"city": "auto"}),
    "vocabulary, split": lambda: rows(vocabulary=FREQUENT).split(0.3)[0],
    "vocabulary, filter": lambda: rows(vocabulary={"shop": Vocabulary(reserved=2)}).filter("shop > 4"),
    "hashed": lambda: rows(vocabulary={"city": Vocabulary(max_size=2, buckets=3)}).number(),
    "renamed": lambda: rows(columns={"id": "id", "cost": "price"}).select({"id": "id", "x": "cost"}).scale("x"),
    "stack": lambda: rows().stack("x", ["sold", "price"]).drop("city"),
    "scale, filter": lambda: features(rows()).filter("day > 1"),
    "filter on scaled": lambda: rows().scale("sold").filter("sold > 0"),
    "scale, split": lambda: features(rows()).split(0.3, 1)[0],
    "split, scale": lambda: features(rows().split(0.5, 1)[1]),
    "given statistics": lambda: rows().split(0.5)[1].scale("price", rows().split(0.5)[0].stats("price")),
    "range": lambda: rows().scale(["price", "day"], method="range").take(range(70, 5, -1)),
    "quantile": lambda: rows().scale("price", method="quantile").split(0.2, stratify="shop")[0],
    "join": lambda: rows().join(RENTS, on="shop").filter("rent > 2").scale("rent"),
    "join of codes": lambda: rows().join(Dataset(RENTS, vocabulary={"shop": "auto"}), on="shop").split(0.2)[0],
    "map": lambda: rows().map(lambda rows: {"y": rows["sold"].to_numpy() % 3}, "sold", "rest").filter("y > 0"),
    "groups": lambda: features(series(vocabulary={"shop": "auto"})).join(RENTS, on="shop"),
    "groups of a dataset": lambda: Dataset(features(rows()), group_by="shop", order_by="day").split(0.25)[0],
    "split_time": lambda: features(series(vocabulary=FREQUENT)).split_time(6)[0],
    "split_time, later": lambda: features(series().split_time(4, 8)[1]),
    "every": lambda: series(every=1).extend(2).scale("price"),
    "holdout": lambda: series().scale("price"),
    "repeats, split": lambda: repeated().split(0.3)[0],
    "balanced, split": lambda: rows().balanced("shop").split(0.5)[1],
    "weighted": lambda: rows().weighted("sold", rows=60).scale("price"),
    "mix": lambda: sheaf.mix([features(rows()), features(Dataset(SHOPS))], [3, 1], rows=90, source="part"),
    "mix, split": lambda: sheaf.mix([rows(), rows().filter("shop < 3")], [1, 1]).scale("price").split(0.3)[0],
}
OPTIONS = {
    "folder": {"shuffle": False},
    "folder, groups": {"batch_size": 1},
    "groups": {"batch_size": 1},
    "groups of a dataset": {"batch_size": 1},
    "split_time": {"windows": Windows({"id": [0], "x": [-1, 0]})},
    "split_time, later": {"windows": Windows({"id": [0], "x": [-1, 0]})},
    "every": {"windows": Windows({"id": [0], "price": [0, 1]}, sample="random", count=5)},
    "holdout": {"windows": Windows({"id": [0], "price": [0]}, holdout=3)},
}


def open_loader(case):
    return sheaf.Loader(DATA[case](), **{"batch_size": 8, "shuffle": True, "seed": 5} | OPTIONS.get(case, {}))


def summary(batches):
    """The ids in order, and for each column a checksum of its values."""
    batches = list(batches)

    def checksum(name):
        values = np.concatenate([np.ravel(batch[name]) for batch in batches])
        return zlib.crc32(json.dumps(values.tolist()).encode())

    ids = [row for batch in batches for row in np.ravel(batch["id"]).tolist()]
    return {"ids": ids, "checksums": {name: checksum(name) for name in batches[0]}}


SAVED = [
    json.loads(line) for file in sorted(KEPT.glob("chains-state-v*.jsonl")) for line in file.read_text().splitlines()
]


@pytest.mark.parametrize(
    "fixture", SAVED, ids=lambda fixture: f"{fixture['state']['format_version']}: {fixture['case']}"
)
def test_a_saved_state_resumes_and_so_does_the_next_one_saved(fixture):
    state = fixture["state"]
    for epoch in fixture["epochs"]:
        loader = open_loader(fixture["case"])
        loader.load_state_dict(state)
        assert summary(loader) == epoch
        state = loader.state_dict()
