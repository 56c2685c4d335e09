"""Race sheaf on further jobs from raw files: python race.py DIR [--jobs ...] [--only ...].

../racing.py has the method. Each job is a module with `write`, `keys`, `check` and its `CONTESTANTS`, and its files are
written under DIR on first use. A contestant opens a folder and returns `epoch(n)`, that epoch's shuffled batches.
"""

import importlib
import os
import sys
from collections import deque
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).resolve().parents[1]))
import racing

JOBS = {name: importlib.import_module(name) for name in ["masked", "shards", "clips", "speech", "voices", "clicks"]}
CONTESTANTS = {
    name: (None, None, [job for job, module in JOBS.items() if name in module.CONTESTANTS])
    for module in JOBS.values()
    for name in module.CONTESTANTS
}


def drain(job, batches):
    keys, held = [], deque(maxlen=8)
    for batch in batches:
        keys.append(np.array(job.keys(batch)))
        held.append(batch)
    return np.concatenate(keys), held[0]


def measure(name, job, folder):
    os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_DISABLE_PROGRESS_BARS="1")
    job = JOBS[job]
    modules, opener = job.CONTESTANTS[name]
    for module in modules:
        importlib.import_module(module)
    figures, epochs = racing.two_epochs(lambda: opener(folder), lambda batches: drain(job, batches))
    assert not np.array_equal(epochs[0][0], epochs[1][0]), "two epochs came in one order"
    for keys, batch in epochs:
        assert np.array_equal(np.sort(keys), np.arange(job.ROWS)), "not every row came once"
        job.check(folder, {key: np.asarray(value) for key, value in batch.items()})
    return figures


def write(root, job):
    (draft := root / f"{job}.draft").mkdir(parents=True, exist_ok=True)
    JOBS[job].write(draft, np.random.default_rng(0))
    draft.rename(root / job)


if __name__ == "__main__":
    args = racing.arguments(__doc__, JOBS, CONTESTANTS, list(CONTESTANTS)).parse_args()
    for job in [] if args.child else args.jobs:
        if not (args.dir / job).exists():
            write(args.dir, job)
    racing.run(args, CONTESTANTS, measure)
