"""Made-up data that several topics read."""

import functools

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from harness import written


def offsets_of(lengths):
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)


def ragged(lengths, items):
    return pa.ListArray.from_arrays(offsets_of(lengths), items)


def vectors(matrix):
    return pa.FixedSizeListArray.from_arrays(matrix.reshape(-1), matrix.shape[1])


def names(numbers, prefix):
    return (
        pl.select(prefix + pl.Series(numbers.astype(np.int64) * 2654435761 % 2**32).cast(pl.String))
        .to_series()
        .to_arrow()
    )


def zipf(rng, count, size):
    return (size ** rng.random(count)).astype(np.int32) - 1


@functools.cache
def lexicon():
    rng = np.random.default_rng(0)
    syllables = [a + b + c for a in "bcdfghklmnprstvw" for b in "aeiou" for c in ["", "n", "r", "s"]] + ["é", "ün"]
    words = ["".join(syllables[i] for i in rng.integers(0, 322, 1 + (n > 50) + (n > 4000))) for n in range(40_000)]
    marks = ["{}"] * 12 + ["{},", "{}.", '"{}"', "{}'s"]
    return pa.array([marks[n % 16].format(word.title() if n % 11 == 5 else word) for n, word in enumerate(words)])


def sentences(rng, count, least, most):
    lengths = rng.integers(least, most + 1, count)
    return pc.binary_join(ragged(lengths, lexicon().take(zipf(rng, lengths.sum(), 40_000))), " ")


def numeric_table(rng, count):
    """Twelve ordinary columns."""
    return pa.table(
        {
            "id": np.arange(count),
            "time": (1_700_000_000_000_000 + np.cumsum(rng.integers(1, 10**6, count))).view("datetime64[us]"),
            "user": rng.integers(0, 200_000, count),
            "item": zipf(rng, count, 50_000),
            "label": rng.integers(0, 10, count, np.int32),
            "clicked": rng.random(count) < 0.1,
            "price": rng.integers(100, 50_000, count) / 100,
            "weight": rng.exponential(size=count),
        }
        | {f"f{n}": rng.standard_normal(count, np.float32) for n in range(4)}
    )


def token_table(rng, count, typical):
    lengths = rng.lognormal(np.log(typical), 0.6, count).astype(int).clip(2, 8 * typical)
    return pa.table({"input_ids": ragged(lengths, zipf(rng, lengths.sum(), 50_000) + 1)})


@written("events.parquet")
def events(path, rng):
    pq.write_table(numeric_table(rng, 1_250_000), path, row_group_size=125_000)


@written("tokens.parquet")
def tokens(path, rng):
    pq.write_table(token_table(rng, 128_000, 128), path, row_group_size=2000)


@written("small.parquet")
def small(path, rng):
    pq.write_table(numeric_table(rng, 1000), path)


@written("prompts.parquet")
def prompts(path, rng):
    pq.write_table(token_table(rng, 40_000, 64), path)


def million(rng):
    return numeric_table(rng, 1_000_000)


@written("visits.parquet")
def visits(path, rng):
    count = 1_250_000
    days = pa.array(np.datetime64("2021-01-01") + np.arange(1200)).cast(pa.string())
    user = rng.integers(0, 100_000, count)
    columns = {
        "user": user,
        "name": names(np.arange(100_000), "user-").take(user),
        "country": pa.array([f"country {n}" for n in range(60)]).take(zipf(rng, count, 60)),
        "day": days.take(rng.integers(0, 1200, count)),
        "score": rng.random(count),
        "label": zipf(rng, count, 20),
        "x": rng.standard_normal(count, np.float32),
    }
    pq.write_table(pa.table(columns), path, row_group_size=250_000)


def rollout(rng, count):
    shapes = {"obs": (count, 17), "action": (count, 6), "reward": (count,), "value": (count,)}
    return {name: rng.random(shape, np.float32) for name, shape in shapes.items()}
