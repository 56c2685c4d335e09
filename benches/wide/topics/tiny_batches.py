"""Batches of one row and of eight, where the cost of each call shows."""

import jax
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import sheaf
import sheaf.torch
import sheaf.transformers
import torch
from baselines import converted, permutation, shuffled, shuffled_epoch, sliced, to_numpy
from harness import Race, again, row, written
from made_up import prompts, vectors
from summaries import any_order


def tiny_batches(inputs, size, count, convert=None, loader=sheaf.Loader, **options):
    """A shuffled epoch of `count` batches of `size` rows."""
    rows = size * count

    @written(f"tiny-{rows}.parquet")
    def tiny(path, rng):
        x, y = vectors(rng.standard_normal((rows, 8), np.float32)), rng.integers(0, 10, rows, np.int32)
        pq.write_table(pa.table({"x": x, "y": y, "weight": rng.random(rows, np.float32)}), path)

    path = tiny(inputs)

    def columns():
        table = pq.read_table(path)
        order = permutation(len(table))
        return {name: to_numpy(table[name]).take(order, 0) for name in table.column_names}

    def arrow():
        table = pq.read_table(path)
        return table.take(permutation(len(table))).to_batches(size)

    if options.get("to") == "arrow":
        theirs = arrow
    elif convert:
        theirs = [lambda: converted(sliced(columns(), size), convert)]
    else:
        theirs = [lambda: sliced(columns(), size)]
    return Race(lambda: loader(path, size, shuffle=True, **options), theirs)


@row
def batch_1_numpy(inputs):
    return tiny_batches(inputs, 1, 40_000)


@row
def batch_8_numpy(inputs):
    return tiny_batches(inputs, 8, 40_000)


@row
def batch_1_torch(inputs):
    return tiny_batches(inputs, 1, 25_000, torch.from_numpy, to="torch")


@row
def batch_8_torch(inputs):
    return tiny_batches(inputs, 8, 25_000, torch.from_numpy, to="torch")


@row
def batch_8_torch_loader(inputs):
    return tiny_batches(inputs, 8, 25_000, torch.from_numpy, sheaf.torch.Loader)


@row
def batch_8_jax(inputs):
    return tiny_batches(inputs, 8, 1500, jax.device_put, to="jax")


@row
def batch_1_arrow(inputs):
    return tiny_batches(inputs, 1, 10_000, to="arrow")


@row
def batch_8_arrow(inputs):
    return tiny_batches(inputs, 8, 10_000, to="arrow")


@row
def batch_8_padded(inputs):
    return again(shuffled_epoch(prompts(inputs), 8))


@row
def batch_8_transformers(inputs):
    path = prompts(inputs)

    def theirs():
        for batch in shuffled(pq.read_table(path), 8):
            ids, mask = batch["input_ids"].astype(np.int64), batch["input_ids_mask"]
            yield {
                "input_ids": torch.from_numpy(ids),
                "labels": torch.from_numpy(np.where(mask, ids, -100)),
                "attention_mask": torch.from_numpy(mask.astype(np.int64)),
            }

    def summary(batches):
        return any_order(batch | {"labels": batch["labels"] + 100} for batch in batches)

    return Race(lambda: sheaf.transformers.Loader(path, 8, causal=True, shuffle=True), theirs, summary)
