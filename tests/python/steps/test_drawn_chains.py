"""Whatever the steps and wherever the splits stand, nothing held out reaches training, and serving repeats it."""

import functools
import pickle
import subprocess
import sys

import chains
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from chains import Chain, batches_of, ids_of, raw_rows

SEEDS = range(60)


@functools.cache
def drawn(seed):
    return Chain(seed, raw_rows(seed))


def changed(rows, ids, changes):
    chosen = pa.array(np.isin(rows["id"], ids))
    for name, change in changes.items():
        values = pc.if_else(chosen, change(rows[name]), rows[name]).cast(rows[name].type)
        rows = rows.set_column(rows.schema.get_field_index(name), name, values)
    return rows


@pytest.mark.parametrize("seed", SEEDS)
def test_a_held_out_value_changes_no_training_batch(seed):
    chain, numbers = drawn(seed), dict.fromkeys(["price", "sold", "rain"], lambda values: pc.multiply(values, -900))
    rows = changed(raw_rows(seed), [row for ids in chain.held_out for row in ids], numbers)
    if not chain.lists_every_value:
        # Vocabularies are fitted on the first split.
        rows = changed(rows, chain.held_out[0], {"city": lambda _: "another", "brand": lambda _: 5})
    other = Chain(seed, rows)
    assert batches_of(other.train) == batches_of(chain.train), chain.train
    assert batches_of(other.tests[0]) != batches_of(chain.tests[0])


def request(seed):
    """The training rows as they were, as records whose keys come in another order."""
    train, rows = drawn(seed).train, raw_rows(seed)
    return train.preparation.to_json(), rows.select(rows.column_names[::-1]).take(ids_of(train)).to_pylist()


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    path = tmp_path_factory.mktemp("served") / "requests.pickle"
    path.write_bytes(pickle.dumps([request(seed) for seed in SEEDS]))
    subprocess.run([sys.executable, chains.__file__, path], check=True)
    return pickle.loads(path.read_bytes())


@pytest.mark.parametrize("seed", SEEDS)
def test_a_preparation_in_another_process_gives_the_training_batches(served, seed):
    assert served[seed] == batches_of(drawn(seed).train), drawn(seed).train
