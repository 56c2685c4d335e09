"""States that a release saved still resume with the batches that it gave. This pins the order too."""

import json
import zlib

import pytest
import sheaf
from model import column
from paths import KEPT
from sheaf import Pack, Windows
from torchdata.stateful_dataloader import StatefulDataLoader

ROWS = KEPT / "state-v1.parquet"

FORMS = {
    "rows": {},
    "rows in order": {"shuffle": False},
    "total windows": {"windows": Windows({"x": [0]}, sample="random", total=101)},
    "all windows": {"windows": Windows({"x": [0]})},
    "random windows": {"windows": Windows({"x": [0]}, sample="random", count=500)},
    "buckets": {"bucket": "x"},
    "sorted buckets": {"bucket": "x", "shuffle": False},
    "budget": {"bucket": "x", "max_tokens": 30},
    "best fit": {"pack": Pack(8, overflow="split")},
    "concat": {"pack": Pack(8, strategy="concat")},
}
DATA = {
    "file": lambda: sheaf.Dataset(ROWS),
    "filtered": lambda: sheaf.Dataset(ROWS, where="id >= 9"),
    "grouped": lambda: sheaf.Dataset(ROWS, columns={"id": "group", "x": "id"}, group_by="id", order_by="x"),
    "mixed": lambda: sheaf.mix(sheaf.Dataset(ROWS).split(0.2, 5), [1, 1]),
    "mixed in fractions": lambda: sheaf.mix(sheaf.Dataset(ROWS).split(0.2, 5), [0.986, 0.014], rows=100),
    "mixed lengths": lambda: sheaf.mix([DATA["in memory"](), {"id": [100, 101], "x": [[1] * 50] * 2}], [1, 1]),
    # Its strings are stored in a dictionary, and its long lists together.
    "understated": lambda: sheaf.Dataset(KEPT / "understated.parquet"),
    "in memory": lambda: sheaf.Dataset({"id": list(range(99)), "x": [[row] * (row % 9) for row in range(99)]}),
}


def open_loader(data, form, memory, **ranks):
    return sheaf.Loader(DATA[data](), 4, seed=11, memory=memory, **{"shuffle": True} | FORMS[form], **ranks)


def summary(batches):
    """The number of batches, the first one's ids, and a checksum of all their values."""
    batches = list(batches)
    values = [column(batches, name) for name in ("id", "x", "anchor") if name in batches[0]]
    return [len(batches), batches[0]["id"].tolist(), zlib.crc32(json.dumps(values).encode())]


LINES = [line for file in sorted(KEPT.glob("state-v*.jsonl")) for line in file.read_text().splitlines()]


@pytest.mark.parametrize("line", LINES, ids=lambda line: line[10:50])
def test_a_saved_state_resumes(line):
    fixture = json.loads(line)
    loader = open_loader(*fixture["case"], rank=1, world_size=3)
    loader.load_state_dict(fixture["state"])
    assert summary(loader) == fixture["epochs"][0]
    saved, loader = loader.state_dict(), open_loader(*fixture["case"], rank=1, world_size=3)
    loader.load_state_dict(saved)
    assert summary(loader) == fixture["epochs"][1]
    assert loader.state_dict()["order_version"] == fixture["state"]["order_version"]


@pytest.mark.filterwarnings("ignore:.*(set_vital|os.fork)")
def test_an_earlier_order_outlasts_the_worker_that_loaded_its_state():
    fixture = next(
        fixture for fixture in map(json.loads, LINES) if fixture["case"] == ["file", "rows in order", "1GiB"]
    )
    loader = sheaf.torch.Loader(ROWS, 4, seed=11, rank=1, world_size=3, to="numpy")
    batches = StatefulDataLoader(loader, batch_size=None, num_workers=1, collate_fn=dict)
    state = batches.state_dict()
    state["_snapshot"]["_worker_snapshots"]["worker_0"]["dataset_state"] = fixture["state"]
    batches.load_state_dict(state)
    assert [summary(batches), summary(batches)] == fixture["epochs"]


@pytest.mark.parametrize("name", ["plain", "mixed"])
def test_a_state_from_a_copy_of_a_dataset_resumes_over_the_dataset(name):
    """It was saved when a dataset that was the source of another was copied, as any stream is."""
    fixture = json.loads((KEPT / "state-v1-copies.json").read_text())[name]
    data = sheaf.Dataset(sheaf.Dataset(ROWS, where="id >= 9"), where="id < 150")
    loader = sheaf.Loader(sheaf.mix(data.split(0.3), [1, 1]) if name == "mixed" else data, 4, shuffle=True)
    loader.load_state_dict(fixture["state"])
    assert column(loader) == fixture["rest"]
