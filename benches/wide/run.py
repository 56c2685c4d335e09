"""Times each of sheaf's features beside what a competent user would write without it.

    python benches/wide/run.py DIR [--seed N] [--only NAME...]

Inputs are written under DIR once. In a row, each contestant opens its source afresh and gives batches. One run of each,
not timed, checks that they give the same values. Then they take turns, and the best of three counts. Where a row has
several baselines, the fastest of the first turn goes on. Times are CPU seconds of all threads and child processes, and
the ratio is the baseline's over sheaf's, so more than 1 means that sheaf is faster. A NAME may hold `*`.

The target is a geometric mean of 2, with at most one row in ten under 1 and none under 0.5.
"""

import argparse
import fnmatch
import gc
import importlib
import os
import pkgutil
import sys
import traceback
from pathlib import Path

# Idle OpenMP threads spin, which would count as work.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("JAX_PLATFORMS", "cpu")

import harness
import numpy as np
import topics

MEAN_WANTED = 2


def all_rows():
    for module in pkgutil.iter_modules(topics.__path__):
        importlib.import_module(f"topics.{module.name}")
    return harness.row


def main():
    rows = all_rows()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", metavar="DIR", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", metavar="NAME", default=["*"])
    arguments = parser.parse_args()
    if unknown := [pattern for pattern in arguments.only if not fnmatch.filter(rows, pattern)]:
        parser.error(f"no row is called {', '.join(unknown)}; there are {', '.join(rows)}")
    inputs = harness.Inputs(arguments.folder.resolve() / f"seed-{arguments.seed}", arguments.seed)

    gc.freeze()  # Collections would otherwise walk all that the imports made, at the cost of Python's baselines.
    print(f"{'row':<28}{'sheaf':>9}{'baseline':>10}{'ratio':>8}")
    ratios, failed = [], 0
    for name in dict.fromkeys(name for pattern in arguments.only for name in fnmatch.filter(rows, pattern)):
        try:
            ours, theirs = harness.measure(rows[name](inputs))
        except Exception:
            traceback.print_exc()
            print(f"{name:<28}   FAILED", flush=True)
            failed += 1
            continue
        ratios.append(theirs / ours)
        print(f"{name:<28}{ours:>9.3f}{theirs:>10.3f}{ratios[-1]:>8.2f}", flush=True)
    under = [sum(ratio < bar for ratio in ratios) for bar in (2, 1)]
    mean, least = np.exp(np.log(ratios).mean()), min(ratios, default=0)
    print(
        f"{len(ratios)} rows: {under[0]} under 2, {under[1]} under 1, least {least:.2f}, geometric mean {mean:.2f}"
        + (f"; {failed} failed" if failed else "")
    )
    gc.unfreeze()
    sys.exit(bool(failed or mean < MEAN_WANTED or least < 0.5 or under[1] > max(1, len(ratios) // 10)))


if __name__ == "__main__":
    main()
