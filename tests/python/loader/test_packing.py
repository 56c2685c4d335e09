"""Buckets, token budgets and packs."""

import random

import numpy as np
import pyarrow as pa
import pytest
import sheaf
from model import column, numbered
from sheaf import Pack, Pad


def segments(batch):
    """Each packed row's segments as a row's id and values, once the arrays that describe them are seen to agree."""
    for slot, sizes in enumerate(batch["segment_lengths"]):
        count, spare = np.count_nonzero(sizes), batch["x"].shape[1] - sizes.sum()
        assert batch["id_mask"][slot].tolist() == [True] * count + [False] * (len(sizes) - count)
        assert batch["segment_ids"][slot].tolist() == [*np.repeat(range(1, len(sizes) + 1), sizes), *[0] * spare]
        assert batch["position_ids"][slot].tolist() == [at for size in sizes for at in range(size)] + [0] * spare
        assert (batch["x_mask"][slot] == (batch["segment_ids"][slot] > 0)).all()
        assert not batch["x"][slot, sizes.sum() :].any()
        yield [(batch["id"][slot, n], batch["x"][slot][batch["segment_ids"][slot] == n + 1]) for n in range(count)]


@pytest.mark.parametrize("seed", range(100))
def test_packs_hold_every_value_once(seed):
    rng = random.Random(seed)
    table, length = numbered([rng.choice([0, 1, 2, 3, 8, 9, 25]) for _ in range(60)]), rng.choice([1, 8, 25])
    strategy, overflow = rng.choice([("best_fit", "split"), ("best_fit", "truncate"), ("concat", "error")])
    most, memory, shuffle = rng.choice([None, 1, 3]), rng.choice(["1GiB", 900]), rng.random() < 0.5
    pack = Pack(length, strategy=strategy, overflow=overflow, max_segments=most)
    loader = sheaf.Loader(table, 4, pack=pack, shuffle=shuffle, memory=memory)
    count, batches = len(loader), list(loader)
    packed = [row for batch in batches for row in segments(batch)]
    kept = [row[: length if overflow == "truncate" else None] for row in table["x"].to_pylist()]

    found = [value for row in packed for _, values in row for value in values]
    assert (found if strategy == "concat" and not shuffle else sorted(found)) == [v for row in kept for v in row]
    assert count == len(batches) and all(batch["segment_lengths"].shape[1] == most for batch in batches if most)
    for row, values in (segment for each in packed for segment in each):
        start = values[0] - kept[row][0]
        assert values.tolist() == kept[row][start : start + (len(values) if strategy == "concat" else length)]
    if strategy == "concat":
        assert all(len(row) == most or sum(len(values) for _, values in row) == length for row in packed[:-1])
    assert loader.stats.rows_cut == sum(len(a) < len(b) for a, b in zip(kept, table["x"], strict=True))


def test_long_rows_are_split_under_a_cap():
    table = numbered([0, 3, 0, 0, 8, 9, 25, 1, 1, 1, 1, 0])
    (batch,) = sheaf.Loader(table, 100, pack=Pack(8, overflow="split", max_segments=3))
    assert max(map(len, segments(batch))) == 3 and len(set(batch["x"][batch["x_mask"]])) == batch["x_mask"].sum() == 49


def test_labels_are_blank_where_a_document_starts():
    data = sheaf.Dataset(numbered([2, 3]), columns={"x": "x", "labels": "x"})
    (batch,) = sheaf.Loader(data, 1, pack=Pack(6, blank_first=["labels"]), pad={"labels": Pad(fill=-100)})
    assert batch["x"].tolist() == [[1, 2, 1001, 1002, 1003, 0]]
    assert batch["labels"].tolist() == [[-100, 2, -100, 1002, 1003, -100]]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"pack": Pack(2)}, r"'x'.*row 1.*overflow="),
        ({"pack": Pack(8)}, r"'y'.*row 1.*one length per row"),
        ({"bucket": "x", "max_tokens": 2}, r"'x'.*row 1.*max_length"),
    ],
)
def test_a_row_that_no_batch_can_take_is_named(options, words):
    table = pa.table({"x": [[1], [1, 2, 3]], "y": [[1], [1, 2] if "one length" in words else [1, 2, 3]]})
    with pytest.raises(ValueError, match=words):
        list(sheaf.Loader(table, 4, **options))


LENGTHS = np.clip(np.random.default_rng(0).lognormal(np.log(180), 0.7, 20_000), 8, 1024).astype(int)
TOKENS = pa.table(
    {"id": range(20_000), "x": pa.ListArray.from_arrays(np.cumsum([0, *LENGTHS]), np.ones(LENGTHS.sum(), "int8"))}
)


@pytest.mark.parametrize(
    ("options", "most"),
    [
        ({"batch_size": 64, "bucket": "x"}, 0.05),
        ({"max_tokens": 16_384, "bucket": "x"}, 0.05),
        ({"batch_size": 16, "pack": Pack(1024)}, 0.01),
    ],
)
def test_little_is_wasted(options, most):
    masks = [batch["x_mask"] for batch in sheaf.Loader(TOKENS, shuffle=True, **options)]
    assert sum(mask.sum() for mask in masks) == LENGTHS.sum() > (1 - most) * sum(mask.size for mask in masks)


def test_buckets_come_in_random_order_and_differ_each_epoch():
    loader = sheaf.Loader(TOKENS, 64, bucket="x", shuffle=True)
    first, second = list(loader), list(loader)
    assert sorted(column(first)) == list(range(20_000))
    assert abs(np.corrcoef([batch["x"].shape[1] for batch in first], range(len(first)))[0, 1]) < 0.2
    assert len({frozenset(batch["id"]) for batch in first} & {frozenset(batch["id"]) for batch in second}) < 10


def test_unshuffled_buckets_come_in_order_of_length():
    assert column(sheaf.Loader(TOKENS, 64, bucket="x")) == np.argsort(LENGTHS, kind="stable").tolist()


@pytest.mark.parametrize("memory", ["1GiB", "1MiB"])
def test_a_token_budget_holds_after_padding(memory):
    pad = Pad(multiple_of=64, max_length=500)
    loader = sheaf.Loader(TOKENS, 40, bucket="x", max_tokens=4096, pad=pad, shuffle=True, memory=memory)
    count, batches = len(loader), list(loader)
    assert count == len(batches) and sorted(column(batches)) == list(range(20_000))
    assert max(batch["x"].size for batch in batches) == 4096 and max(len(batch["x"]) for batch in batches) == 40


@pytest.mark.parametrize("memory", ["1GiB", 2000])
@pytest.mark.parametrize("strategy", ["best_fit", "concat"])
def test_stored_padding_is_not_packed(memory, strategy):
    rng = random.Random(0)
    rows = [list(range(10 * row + 1, 10 * row + 1 + rng.randrange(6))) for row in range(60)]
    stored = [[0] * rng.randrange(3) + row + [0] * rng.randrange(9) for row in rows]
    data = {"x": stored, "real": [[value > 0 for value in row] for row in stored]}
    loader = sheaf.Loader(data, 4, pack=Pack(8, strategy=strategy, mask="real"), memory=memory)
    found = [value for batch in loader for value in batch["x"][batch["x_mask"]].tolist()]
    assert sorted(found) == [value for row in rows for value in row]

    with pytest.raises(ValueError, match=r"'real', row 1: .* 0 at position 1"):
        list(sheaf.Loader({"real": [[1], [1, 0, 1]]}, 1, pack=Pack(8, mask="real")))
