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
    "budget": {"bucket": "x", "max_tokens": 30},
    "best fit": {"pack": Pack(8, overflow="split")},
    "concat": {"pack": Pack(8, strategy="concat")},
}
DATA = {
    "file": lambda: sheaf.Dataset(ROWS),
    "filtered": lambda: sheaf.Dataset(ROWS, where="id >= 9"),
    "grouped": lambda: sheaf.Dataset(ROWS, columns={"id": "group", "x": "id"}, group_by="id", order_by="x"),
    "mixed": lambda: sheaf.mix(sheaf.Dataset(ROWS).split(0.2, 5), [1, 1]),
    "in memory": lambda: sheaf.Dataset({"id": list(range(99)), "x": [[row] * (row % 9) for row in range(99)]}),
}


def open_loader(data, form, memory, **ranks):
    return sheaf.Loader(DATA[data](), 4, shuffle=True, seed=11, memory=memory, **FORMS[form], **ranks)


def summary(batches):
    """The number of batches, the first one's ids, and a checksum of all their values."""
    batches = list(batches)
    values = [column(batches, name) for name in ("id", "x", "anchor") if name in batches[0]]
    return [len(batches), batches[0]["id"].tolist(), zlib.crc32(json.dumps(values).encode())]


@pytest.mark.parametrize("line", (KEPT / "state-v1.jsonl").read_text().splitlines(), ids=lambda line: line[10:50])
def test_a_state_of_version_1_resumes(line):
    kept = json.loads(line)
    loader = open_loader(*kept["case"], rank=1, world_size=3)
    loader.load_state_dict(kept["state"])
    assert [summary(loader), summary(loader)] == kept["epochs"]
