"""States that a release saved still resume with the batches that it gave. This pins the order too."""

import json
import zlib
from pathlib import Path

import pytest
import sheaf
from model import column
from sheaf import Pack, Windows

KEPT = Path(__file__).resolve().parents[1] / "kept"
ROWS = KEPT / "state-v1.parquet"

FORMS = {
    "rows": {},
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
    # Its strings lie in a dictionary, and its long lists together.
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
def test_a_kept_state_resumes(line):
    kept = json.loads(line)
    loader = open_loader(*kept["case"], rank=1, world_size=3)
    loader.load_state_dict(kept["state"])
    assert [summary(loader), summary(loader)] == kept["epochs"]
    assert loader.state_dict()["order_version"] == kept["state"]["order_version"]


class Stream:
    """Hides that it is a dataset, whose rows are then copied as any stream's are."""

    def __init__(self, data):
        self.__arrow_c_stream__ = data.__arrow_c_stream__


@pytest.mark.parametrize("then", [lambda data: data, lambda data: sheaf.mix(data.split(0.3), [1, 1])])
def test_a_state_from_a_copy_of_a_dataset_resumes_over_the_dataset(then):
    inner = sheaf.Dataset(ROWS, where="id >= 9")
    saved, loader = (
        sheaf.Loader(then(sheaf.Dataset(source, where="id < 150")), 4, shuffle=True)
        for source in (Stream(inner), inner)
    )
    batches = iter(saved)
    next(batches)
    loader.load_state_dict(saved.state_dict())
    assert column(loader) == column(batches)
