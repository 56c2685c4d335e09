"""The command."""

import itertools

from harness import Race, python, row
from made_up import tokens, visits

INSPECT = """
import sys, polars as pl
frame = pl.scan_parquet(sys.argv[1])
lists = [name for name, dtype in frame.collect_schema().items() if dtype == pl.List]
found = frame.select(pl.len(), pl.all().null_count()).collect()
print(found["len"][0], "rows", frame.collect_schema(), found)
for name in lists:
    print(frame.select(pl.col(name).list.len()).collect()[name].hist(bin_count=10))
"""


def inspected(path):
    def summary(batches):
        words = batches[0]["printed"]
        return {"rows": next(int(a.replace(",", "")) for a, b in itertools.pairwise(words) if b.startswith("rows"))}

    return Race(python("from sheaf.__main__ import main; main()", "inspect", path), python(INSPECT, path), summary)


@row
def inspect_table(inputs):
    return inspected(visits(inputs))


@row
def inspect_tokens(inputs):
    return inspected(tokens(inputs))
