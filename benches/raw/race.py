"""Race sheaf on raw data: python race.py DIR [--jobs ...] [--only ...].

DIR is written by workloads.py, and ../racing.py has the method. The consumer
holds the last eight batches. What was timed is checked afterwards.
"""

import importlib
import sys
from collections import deque
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).resolve().parents[1]))
import racing
from checks import check, keys_of
from contestants import BATCH, CONTESTANTS


def drain(batches, job):
    keys, held = [], deque(maxlen=8)
    for batch in batches:
        keys.append(keys_of(batch, job))
        held.append(batch)
    return np.concatenate(keys), held[0]


def measure(name, job, folder):
    modules, opener, _ = CONTESTANTS[name]
    for module in modules:
        importlib.import_module(module)
    figures, epochs = racing.two_epochs(lambda: opener(job, folder), lambda batches: drain(batches, job))
    check(job, folder, epochs, exact=name == "sheaf")
    return figures


if __name__ == "__main__":
    usual = [name for name in CONTESTANTS if name != "lerobot"]
    racing.run(racing.arguments(__doc__, BATCH, CONTESTANTS, usual).parse_args(), CONTESTANTS, measure)
