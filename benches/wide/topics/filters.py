"""Filters."""

import numpy as np
import polars as pl
import sheaf
from baselines import shuffled
from harness import Race, again, row
from made_up import names, visits


def filtered(path, where, condition, columns):
    return Race(
        lambda: sheaf.Loader(sheaf.Dataset(path, where=where, columns=columns), 512, shuffle=True),
        lambda: shuffled(pl.scan_parquet(path).filter(condition).select(columns).collect(), 512),
    )


@row
def where_selective(inputs):
    return again(filtered(visits(inputs), "score < 0.001", pl.col("score") < 0.001, ["user", "label", "x"]), 5)


@row
def where_in_integers(inputs):
    users = list(range(0, 100_000, 100))
    where = f"user IN ({', '.join(map(str, users))})"
    return filtered(visits(inputs), where, pl.col("user").is_in(users), ["user", "label", "x"])


@row
def where_in_strings(inputs):
    users = names(np.arange(0, 100_000, 500), "user-").to_pylist()
    where = f"name IN ({', '.join(map(repr, users))})"
    return filtered(visits(inputs), where, pl.col("name").is_in(users), ["user", "label", "x"])


@row
def where_string(inputs):
    return again(filtered(visits(inputs), "country = 'country 3'", pl.col("country") == "country 3", ["label", "x"]), 3)


@row
def where_text_dates(inputs):
    where, condition = "day >= '2023-06-01'", pl.col("day") >= "2023-06-01"
    return again(filtered(visits(inputs), where, condition, ["label", "x"]))
