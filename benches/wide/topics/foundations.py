"""Collating, trees, indexing, casting and specs."""

import jax
import numpy as np
import pyarrow.parquet as pq
import sheaf
import torch
from baselines import gathered, permutation
from harness import Race, again, calls, row
from made_up import rollout, small
from summaries import means


@row
def collate_scalars(inputs):
    samples = pq.read_table(small(inputs)).drop_columns("time")[:32].to_pylist()
    return calls(
        lambda: sheaf.collate(samples), lambda: {k: np.array([one[k] for one in samples]) for k in samples[0]}, 2000
    )


@row
def collate_image_tensors(inputs):
    generator = torch.Generator().manual_seed(inputs.seed)
    samples = [{"image": torch.rand(3, 128, 128, generator=generator), "label": n} for n in range(32)]
    collate = sheaf.Collate(spec={"image": sheaf.Spec((3, 128, 128), "float32")}, to="torch")
    return calls(lambda: collate(samples), lambda: torch.utils.data.default_collate(samples), 120)


@row
def collate_small_arrays(inputs):
    rng = np.random.default_rng(inputs.seed)
    samples = [{"obs": rng.random(17, np.float32), "action": rng.random(6, np.float32)} for _ in range(64)]
    collate = sheaf.Collate(spec=sheaf.spec_of(samples[0]))
    return calls(lambda: collate(samples), lambda: {k: np.array([one[k] for one in samples]) for k in samples[0]}, 2000)


def parameters():
    layer = {"attention": {name: {"weight": np.ones(2), "bias": np.zeros(2)} for name in "qkvo"}, "norm": np.ones(2)}
    return {f"layer{n}": layer for n in range(12)}


@row
def tree_map(inputs):
    tree = parameters()
    return calls(lambda: sheaf.tree.map(max_of, tree, tree), lambda: jax.tree.map(max_of, tree, tree), 300)


def max_of(first, second):
    return first if len(first) >= len(second) else second


@row
def tree_flatten(inputs):
    tree = parameters()

    def round_trip(module):
        leaves, structure = module.flatten(tree)
        return module.unflatten(structure, leaves)

    return calls(lambda: round_trip(sheaf.tree), lambda: round_trip(jax.tree), 400)


@row
def getitem_tree(inputs):
    arrays, index = rollout(np.random.default_rng(inputs.seed), 4096), permutation(4096)[:64]
    return calls(lambda: sheaf.getitem(arrays, index), lambda: {k: v[index] for k, v in arrays.items()}, 8000)


@row
def getitem_columns(inputs):
    x, index = np.random.default_rng(inputs.seed).random((20_000, 64), np.float32), np.s_[:, ::2]
    return calls(lambda: {"x": sheaf.getitem(x, index)}, lambda: {"x": x[index].copy()}, 60)


@row
def setitem_rows(inputs):
    rng = np.random.default_rng(inputs.seed)
    x, index, rows = rng.random((4096, 17), np.float32), permutation(4096)[:512], rng.random((512, 17), np.float32)

    def theirs():
        copy = x.copy()
        copy[index] = rows
        return {"x": copy}

    return calls(lambda: {"x": sheaf.setitem(x, index, rows)}, theirs, 10_000)


@row
def buffer_rollout(inputs):
    step = rollout(np.random.default_rng(inputs.seed), 8)

    def ours():
        buffer = sheaf.Buffer.zeros(sheaf.spec_of(step, from_dim=1), (2048, 8))
        for t in range(2048):
            buffer[t] = step
        return buffer.minibatches(64, axes=2)

    def theirs():
        buffer = {name: np.zeros((2048, *value.shape), value.dtype) for name, value in step.items()}
        for t in range(2048):
            for name, value in step.items():
                buffer[name][t] = value
        return gathered({name: value.reshape(-1, *value.shape[2:]) for name, value in buffer.items()}, 64)

    return again(Race(ours, theirs), 10)


@row
def cast_to_torch(inputs):
    batch = {name: x.astype(np.float64) for name, x in rollout(np.random.default_rng(inputs.seed), 256).items()}
    return calls(
        lambda: sheaf.cast(batch, "float32", to="torch"),
        lambda: {name: torch.from_numpy(x.astype(np.float32)) for name, x in batch.items()},
        5000,
    )


@row
def spec_validate(inputs):
    batch = rollout(np.random.default_rng(inputs.seed), 256)
    specs = {name: sheaf.BoundedSpec(x.shape[1:], "float32", minimum=0, maximum=1) for name, x in batch.items()}
    shapes = {name: x.shape[1:] for name, x in batch.items()}

    def theirs():
        assert batch.keys() == shapes.keys()
        for name, x in batch.items():
            assert x.dtype == np.float32 and x.shape[1:] == shapes[name] and x.min() >= 0 and x.max() <= 1
        return batch

    return calls(lambda: sheaf.validate(specs, batch, from_dim=1), theirs, 5000)


@row
def spec_sample(inputs):
    spec, rng = sheaf.BoundedSpec((6,), "float32", minimum=1, maximum=3), np.random.default_rng(inputs.seed)
    return Race(
        lambda: ({"x": spec.sample(outer_dims=(64,))} for _ in range(1000)),
        lambda: ({"x": rng.random((64, 6), np.float32) * 2 + 1} for _ in range(1000)),
        means,
        rtol=0.01,
        times=25,
    )
