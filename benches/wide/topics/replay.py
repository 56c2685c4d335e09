"""Replay buffers."""

import numpy as np
import pyarrow.parquet as pq
import sheaf
from baselines import by_hand
from harness import Race, calls, row
from made_up import rollout
from summaries import in_order


def replay_of(steps, count):
    return sheaf.ReplayBuffer(sheaf.spec_of(steps, from_dim=1), count)


@row
def replay_extend(inputs):
    steps, times = rollout(np.random.default_rng(inputs.seed), 1000), 5000
    capacity = 500 * len(steps["obs"])

    def ours():
        replay = replay_of(steps, capacity)
        for _ in range(times):
            replay.extend(steps)
        batch, info = replay.sample(20_000)
        return [batch | {"index": info.index}]

    def theirs():
        ring = {name: np.empty((capacity, *x.shape[1:]), x.dtype) for name, x in steps.items()}
        for start in range(0, times * 1000, 1000):
            for name, x in steps.items():
                ring[name][start % capacity :][:1000] = x
        index = np.random.default_rng(0).integers(0, capacity, 20_000)
        return [{name: x.take(index, 0) for name, x in ring.items()} | {"index": index}]

    def summary(batches):
        """One draw of each of the steps that were added."""
        (batch,) = batches
        _, firsts = np.unique(batch.pop("index") % 1000, return_index=True)
        return {name: x[firsts] for name, x in batch.items()}

    return Race(ours, theirs, summary)


def saved_replay(inputs):
    steps = rollout(np.random.default_rng(inputs.seed), 400_000)
    replay, folder = replay_of(steps, 400_000), inputs.folder / "replay"
    replay.extend(steps)
    folder.mkdir(parents=True, exist_ok=True)
    return steps, replay, folder / "sheaf", folder / "numpy.npz"


@row
def replay_save(inputs):
    steps, replay, folder, file = saved_replay(inputs)

    def ours():
        replay.save(folder)
        return [lambda: by_hand(pq.read_table(folder / "steps.parquet"), 400_000)]

    def theirs():
        np.savez(file, **steps)
        return [lambda: [dict(np.load(file))]]

    return Race(ours, theirs, lambda readers: in_order(readers[0]()))


@row
def replay_load(inputs):
    steps, replay, folder, file = saved_replay(inputs)
    replay.save(folder)
    np.savez(file, **steps)
    index = sheaf.ReplayBuffer.load(folder).sample(256)[1].index
    return calls(
        lambda: sheaf.ReplayBuffer.load(folder).sample(256)[0],
        lambda: {name: x[index] for name, x in np.load(file).items()},
        2,
    )
