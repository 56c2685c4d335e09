"""A state that a release saved resumes with the same negatives."""

import json
import zlib

import pytest
import sheaf
from paths import KEPT
from sheaf import Negatives, Vocabulary

#: Each way of drawing: uniform, by count, with most codes excluded, for a list, and among more than 2^20 codes.
CASES = {
    "uniform": (Vocabulary(reserved=2, unknown=1), Negatives("item", 5)),
    "by count": (Vocabulary(reserved=1), Negatives("item", 300, power=0.75)),
    "excluding": (Vocabulary(), Negatives("item", 70, power=1, exclude="seen")),
    "of a list": (Vocabulary(reserved=1), Negatives("seen", 3, exclude="item")),
    "hashed": (Vocabulary([], buckets=3_000_000), Negatives("item", 5)),
}


def loader_of(name):
    vocabulary, negatives = CASES[name]
    rows = {"item": [row * row % 13 for row in range(12)], "seen": [list(range(row)) for row in range(12)]}
    data = sheaf.Dataset(rows).encode(["item", "seen"], vocabulary, shared=True)
    return sheaf.Loader(data, 4, shuffle=True, seed=11, transform=negatives)


def summary(batch):
    (drawn,) = (values for key, values in batch.items() if key.endswith("_negatives"))
    return {"first": drawn.ravel()[:8].tolist(), "crc32": zlib.crc32(drawn.astype("<i8").tobytes())}


@pytest.mark.parametrize("name", CASES)
def test_a_saved_state_resumes_with_the_same_negatives(name):
    fixture = json.loads((KEPT / "state-v2-negatives.json").read_text())[name]
    loader = loader_of(name)
    loader.load_state_dict(fixture["state"])
    assert [summary(batch) for batch in loader] == fixture["batches"]
