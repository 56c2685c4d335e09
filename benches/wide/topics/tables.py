"""Expressions, splits by key, the first rows, writing, and NumPy's files."""

import tempfile

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import sheaf
from baselines import by_hand, gathered, permutation, shuffled
from harness import Race, again, row, written
from made_up import events, visits
from summaries import in_order, only


@row
def compute_numbers(inputs):
    path = events(inputs)
    expressions = {"unit": "price / (abs(weight) + 1)", "f*": "CASE WHEN _ > 0 THEN sqrt(_) ELSE _ * 2 END"}
    columns = ["price", "weight", "f0", "f1", "f2", "f3"]

    def ours():
        return sheaf.Loader(sheaf.Dataset(path, columns=columns).compute(expressions), 1024, shuffle=True)

    def theirs():
        each = pl.col(columns[2:])
        changed = pl.when(each > 0).then(each.cast(pl.Float64).sqrt()).otherwise(each * 2)
        frame = pl.scan_parquet(path).select(columns)
        return shuffled(
            frame.with_columns(changed, unit=pl.col("price") / (pl.col("weight").abs() + 1)).collect(), 1024
        )

    return Race(ours, theirs)


@row
def where_text_function(inputs):
    path = visits(inputs)

    def ours():
        return sheaf.Loader(sheaf.Dataset(path, columns="score", where="upper(name) LIKE '%7' AND score * 2 > 1"), 1024)

    def theirs():
        is_kept = pl.col("name").str.to_uppercase().str.ends_with("7") & (pl.col("score") * 2 > 1)
        return by_hand(pl.scan_parquet(path).filter(is_kept).select("score").collect(), 1024)

    return again(Race(ours, theirs, in_order))


@row
def split_by_key(inputs):
    """The hashes differ, so only the shares are compared."""
    path = visits(inputs)

    def ours():
        _, test = sheaf.Dataset(path).split(0.2, by="name")
        return [{"rows": sum(len(batch["score"]) for batch in sheaf.Loader(test.select("score"), 1024))}]

    def theirs():
        test = pl.scan_parquet(path).filter(pl.col("name").hash(0) % 5 == 0).select("score").collect()
        return [{"rows": sum(len(batch["score"]) for batch in by_hand(test, 1024))}]

    return again(Race(ours, theirs, only, rtol=0.05))


@row
def head_of_filter(inputs):
    path, columns = events(inputs), ["price", "f0"]

    def ours():
        return [sheaf.Dataset(path, columns=columns, where="f0 > 1").head()[:]]

    def theirs():
        return by_hand(pl.scan_parquet(path).select(columns).filter(pl.col("f0") > 1).head().collect(), 5)

    return again(Race(ours, theirs, in_order), 20)


@row
def write_parquet(inputs):
    path = events(inputs)

    def by(write):
        def run():
            with tempfile.TemporaryDirectory() as folder:
                write(f"{folder}/out.parquet")
                return [{"rows": pq.read_metadata(f"{folder}/out.parquet").num_rows}]

        return run

    theirs = [
        by(lambda out: pl.scan_parquet(path).filter(pl.col("f0") > -1).sink_parquet(out, compression="snappy")),
        by(lambda out: pq.write_table(pq.read_table(path, filters=[("f0", ">", -1)]), out)),
    ]
    return Race(by(lambda out: sheaf.Dataset(path, where="f0 > -1").write(out)), theirs, only)


@written("features.npz")
def features(path, rng):
    np.savez(path, x=rng.random((400_000, 64), np.float32), y=rng.integers(0, 10, 400_000))


@row
def npz_shuffled(inputs):
    path = features(inputs)

    def theirs():
        return gathered(dict(np.load(path)), 256, permutation(400_000))

    return Race(lambda: sheaf.Loader(path, 256, shuffle=True), theirs)
