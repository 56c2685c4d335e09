"""A few rows at a time: by index, and through a preparation."""

import dataclasses

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import sheaf
from baselines import PARQUET, by_hand, converted, permutation
from harness import Race, calls, each, row
from made_up import prompts, small, visits
from summaries import in_order


@row
def index_batches(inputs):
    path, indices = prompts(inputs), permutation(40_000)[: 50 * 32].reshape(50, 32)

    def ours():
        data = sheaf.Dataset(path)
        return (data[index] for index in indices)

    return Race(ours, each(PARQUET, lambda read: by_hand(read(path), 32, indices.reshape(-1))), in_order)


@row
def index_rows_in_memory(inputs):
    table, indices = pq.read_table(small(inputs)), permutation(1000)[:500]

    def ours():
        data = sheaf.Dataset(table)
        return (data[index] for index in indices.tolist())

    def theirs():
        columns = {name: table[name].to_numpy() for name in table.column_names}
        return ({name: column[index] for name, column in columns.items()} for index in indices.tolist())

    return Race(ours, theirs, lambda rows: in_order(converted(rows, np.atleast_1d)))


@row
def prepare_one_row(inputs):
    """A server's request. The baseline keeps its fitted steps as Polars expressions, which also take any batch."""
    frame, numbers = pl.read_parquet(visits(inputs), columns=["country", "score", "x"], n_rows=2000), ["score", "x"]
    prepare = sheaf.Dataset(frame).encode("country").stack("features", numbers).scale("features").preparation
    country = pl.col("country").cast(pl.Enum(frame["country"].unique().sort())).to_physical()
    scaled = [(pl.col(name) - frame[name].mean()) / frame[name].std(ddof=0) for name in numbers]
    request = frame[:1].to_dicts()

    def theirs():
        prepared = pl.from_dicts(request).select(country, *scaled)
        return {"country": prepared["country"].to_numpy(), "features": prepared.select(numbers).to_numpy()}

    return dataclasses.replace(calls(lambda: prepare(request)[:], theirs, 300), atol=1e-5)
