"""Times ReplayBuffer against hand-written NumPy, cpprb and TorchRL on a million steps.

pip install cpprb torchrl
python benches/replay.py
"""

import itertools

import cpprb
import numpy as np
import sheaf
import torch
from tensordict import TensorDict
from timing import compare
from torchrl import data as torchrl

STEPS, BATCH, ALPHA, BETA = 1_000_000, 256, 0.6, 0.4
COLUMNS = {
    "obs": ((17,), np.float32),
    "action": ((6,), np.float32),
    "reward": ((), np.float32),
    "next_obs": ((17,), np.float32),
    "done": ((), np.bool_),
}

rng = np.random.default_rng(0)
steps = {name: rng.random((STEPS, *shape), np.float32).astype(dtype) for name, (shape, dtype) in COLUMNS.items()}
steps["done"] = rng.random(STEPS) < 0.002
# As an environment gives it: arrays, a Python float and a Python bool.
step = {name: column[0].copy() if column.ndim > 1 else column[0].item() for name, column in steps.items()}
priorities = itertools.cycle(rng.random((64, BATCH), np.float32) + 0.01)


def with_sheaf(alpha):
    specs = {name: sheaf.Spec(*column) for name, column in COLUMNS.items()}
    replay = sheaf.ReplayBuffer(specs, STEPS, episode_end="done", alpha=alpha)
    replay.extend(steps)

    def learn():
        _, info = replay.sample(BATCH, beta=BETA)
        replay.update_priorities(info.index, next(priorities))

    return learn if alpha else lambda: replay.sample(BATCH), lambda: replay.add(step)


def with_cpprb(alpha):
    layout = {name: {"shape": shape or 1, "dtype": dtype} for name, (shape, dtype) in COLUMNS.items()}
    replay = cpprb.PrioritizedReplayBuffer(STEPS, layout, alpha=alpha) if alpha else cpprb.ReplayBuffer(STEPS, layout)
    replay.add(**steps)

    def learn():
        replay.update_priorities(replay.sample(BATCH, beta=BETA)["indexes"], next(priorities))

    return learn if alpha else lambda: replay.sample(BATCH), lambda: replay.add(**step)


def with_torchrl(alpha):
    sampler = torchrl.PrioritizedSampler(STEPS, alpha, BETA) if alpha else torchrl.RandomSampler()
    replay = torchrl.ReplayBuffer(storage=torchrl.LazyTensorStorage(STEPS), sampler=sampler, batch_size=BATCH)
    replay.extend(TensorDict(steps, batch_size=[STEPS]))
    ready_step = TensorDict({name: column[0] for name, column in steps.items()}, batch_size=[])

    def learn():
        _, info = replay.sample(return_info=True)
        replay.update_priority(info["index"], torch.from_numpy(next(priorities)))

    return learn if alpha else replay.sample, lambda: replay.add(ready_step)


def numpy_sample():
    rows = rng.integers(STEPS, size=BATCH)
    return {name: column.take(rows, axis=0) for name, column in steps.items()}


def main():
    torch.set_num_threads(1)
    makers = {"sheaf": with_sheaf, "cpprb": with_cpprb, "TorchRL": with_torchrl}
    for alpha, kind, job in [(None, "uniform", "sample"), (ALPHA, "prioritised", "sample and update")]:
        calls = {name: make(alpha) for name, make in makers.items()}
        by_hand = {} if alpha else {"NumPy take": numpy_sample}
        compare(f"{kind} {job}", {name: sample for name, (sample, _) in calls.items()} | by_hand)
        compare(f"{kind} add", {name: add for name, (_, add) in calls.items()})
        del calls


if __name__ == "__main__":
    main()
