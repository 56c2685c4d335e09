"""sheaf.torch.Loader gives sheaf.Loader's batches: directly, in a DataLoader and in a StatefulDataLoader."""

import copy
import itertools
import multiprocessing
import pickle
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
import torch
from model import assert_ends_cleanly
from torch.utils.data import DataLoader, IterableDataset
from torchdata.stateful_dataloader import StatefulDataLoader

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*(set_vital|os.fork)")

ROWS, BATCHES = 96, 12
OPTIONS = {"batch_size": 8, "shuffle": True, "seed": 3}
WORKERS = {
    "none": {},
    "one": {"num_workers": 1},
    "three": {"num_workers": 3},
    "persistent": {"num_workers": 2, "persistent_workers": True},
}
any_workers = pytest.mark.parametrize("workers", WORKERS.values(), ids=WORKERS)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("torch") / "rows.parquet"
    pq.write_table(pa.table({"id": range(ROWS), "tokens": [[row] * (row % 5) for row in range(ROWS)]}), path)
    return path


@pytest.fixture(scope="module")
def epochs(path):
    loader = sheaf.Loader(path, **OPTIONS)
    return [ids(loader) for _ in range(8)]


@pytest.fixture
def make(path):
    return lambda **options: sheaf.torch.Loader(path, **OPTIONS | options)


def ids(batches, count=None):
    return [batch["id"].tolist() for batch in itertools.islice(batches, count)]


def test_frameworks_are_imported_on_first_use():
    program = """
import sys, sheaf
assert not {"torch", "jax", "ray", "pyarrow"} & set(sys.modules)
assert not hasattr(sheaf, "tensorflow")
assert sheaf.jax.__name__ == "sheaf.jax" and "jax" in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_it_gives_the_plain_loaders_batches_as_tensors(path, make):
    loader, plain = make(), sheaf.Loader(path, **OPTIONS)
    assert isinstance(loader, IterableDataset) and len(loader) == BATCHES
    for _ in range(2):
        for ours, theirs in zip(loader, plain, strict=True):
            torch.testing.assert_close(ours, {key: torch.from_numpy(value) for key, value in theirs.items()})
            assert loader.state_dict() == plain.state_dict()


@any_workers
@pytest.mark.parametrize("wrapper", [DataLoader, StatefulDataLoader])
def test_epochs_advance_and_can_be_chosen(make, epochs, wrapper, workers):
    loader = make()
    batches = wrapper(loader, batch_size=None, **workers)
    assert [ids(batches), ids(batches, 2), ids(batches), ids(loader), ids(batches)] == [
        epochs[0],
        epochs[1][:2],
        *epochs[2:5],
    ]
    assert loader.state_dict()["epoch"] == 5
    loader.set_epoch(np.int64(1))
    assert [ids(batches), ids(batches)] == epochs[1:3]


@any_workers
def test_a_loaded_state_reaches_the_workers(make, epochs, workers):
    saved, loader = make(), make()
    ids(saved.epoch(4), 5)
    batches = DataLoader(loader, batch_size=None, **workers)
    assert ids(batches) == epochs[0]
    loader.load_state_dict(saved.state_dict())
    loader.set_epoch(4)
    assert len(loader) == BATCHES - 5
    assert ids(batches) == epochs[4][5:]
    assert len(batches) == BATCHES
    loader.set_epoch(4)
    assert ids(batches) == epochs[4]


@pytest.mark.parametrize("workers", [0, 1, 3])
def test_one_row_group_on_two_ranks_gives_each_row_once(make, workers):
    ranks = [ids(DataLoader(make(rank=rank, world_size=2), batch_size=None, num_workers=workers)) for rank in (0, 1)]
    assert np.shape(ranks) == (2, BATCHES // 2, 8)
    assert sorted(np.ravel(ranks)) == list(range(ROWS))


@pytest.mark.parametrize("workers", [0, 2])
def test_ranks_end_evenly_in_workers_and_after_a_resume_on_more_ranks(make, workers):
    def on_ranks(world):
        loaders = (make(batch_size=7, rank=rank, world_size=world, memory=900) for rank in range(world))
        return [DataLoader(loader, batch_size=None, num_workers=workers) for loader in loaders]

    first, later = [batches.dataset for batches in on_ranks(2)], on_ranks(5)
    seen = [ids(loader, 3) for loader in first]
    for batches in later:
        batches.dataset.load_state_dict(first[0].state_dict())
    rest = [ids(batches) for batches in later]
    assert [len(batches) for batches in rest] == [2] * 5
    assert sorted(row for batches in seen + rest for batch in batches for row in batch) == list(range(ROWS))


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_loader_in_use_goes_on_in_workers(make, epochs, method):
    loader = make()
    held = iter(loader)
    assert ids(held, 1) == epochs[0][:1]
    batches = DataLoader(
        loader, batch_size=None, num_workers=1, multiprocessing_context=method, persistent_workers=True
    )
    assert [ids(batches), ids(batches)] == epochs[1:3]
    loader.set_epoch(6)
    assert [ids(batches), ids(loader)] == epochs[6:8]
    assert ids(held) == epochs[0][1:]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda loader: pickle.loads(pickle.dumps(loader))])
def test_a_copy_goes_on_alone(make, epochs, duplicate):
    loader = make()
    ids(DataLoader(loader, batch_size=None, num_workers=1))
    batches = DataLoader(duplicate(loader), batch_size=None, num_workers=1)
    assert [ids(batches), ids(batches), ids(loader)] == [epochs[1], epochs[2], epochs[1]]


def test_a_forked_process_and_its_workers_go_on_alone(make, epochs):
    loader, context = make(), multiprocessing.get_context("fork")
    loader.set_epoch(2)
    torch.ones(1 << 20).sum()  # As in training: PyTorch's own threads have started, and the child lacks them.
    results, batches = context.SimpleQueue(), DataLoader(loader, batch_size=None, num_workers=1)
    child = context.Process(target=lambda: results.put([ids(batches), ids(batches)]))
    child.start()
    loader.set_epoch(6)
    assert_ends_cleanly(child)
    assert [*results.get(), ids(loader)] == [epochs[2], epochs[3], epochs[6]]


def test_the_state_is_rejected_while_workers_read_ahead(make):
    loader = make()
    batches = iter(DataLoader(loader, batch_size=None, num_workers=1))
    next(batches)
    with pytest.raises(sheaf.SheafError, match="StatefulDataLoader"):
        loader.state_dict()


@any_workers
@pytest.mark.parametrize("taken", [0, 5, BATCHES, None], ids=["before", "within", "at the last batch", "after"])
def test_a_stateful_data_loader_resumes(make, epochs, workers, taken):
    def resumed(batches):
        fresh = StatefulDataLoader(make(), batch_size=None, **workers)
        fresh.load_state_dict(copy.deepcopy(batches.state_dict()))
        return fresh

    batches = StatefulDataLoader(make(), batch_size=None, **workers)
    seen = ids(batches) + ids(batches, taken)
    batches = resumed(resumed(batches))
    if taken is not None:
        seen += ids(batches)
    assert seen == epochs[0] + epochs[1]
    assert ids(batches) == epochs[2]


@any_workers
def test_a_state_taken_before_the_loop_does_not_stop_later_ones(make, epochs, workers):
    first, second = (StatefulDataLoader(make(), batch_size=None, **workers) for _ in range(2))
    first.state_dict()
    first.dataset.set_epoch(0)
    seen = ids(first, 5)
    second.load_state_dict(first.state_dict())
    assert seen + ids(second) == epochs[0]


def test_an_error_in_a_worker_reaches_the_consumer():
    loader = sheaf.torch.Loader({"x": np.arange(1000)}, 10, cast={"x": "int8"})
    with pytest.raises(sheaf.errors.SheafValueError, match="128"):
        list(DataLoader(loader, batch_size=None, num_workers=2))


@pytest.fixture
def join_group(monkeypatch):
    def join():
        for name, value in {"is_initialized": True, "get_rank": 1, "get_world_size": 3}.items():
            monkeypatch.setattr(torch.distributed, name, lambda value=value: value)

    return join


@any_workers
def test_ranks_come_from_a_process_group_made_before_or_after(path, make, join_group, workers):
    early = make()
    early.set_epoch(2)
    join_group()
    share = sheaf.Loader(path, **OPTIONS, rank=1, world_size=3)
    assert ids(DataLoader(make(), batch_size=None, **workers)) == ids(share)
    assert ids(DataLoader(early, batch_size=None, **workers)) == ids(share.epoch(2))
    assert len(early) == BATCHES // 3


def test_given_ranks_come_before_the_process_groups(path, make, epochs, join_group):
    join_group()
    assert ids(make(world_size=1)) == epochs[0]
    assert ids(make(rank=0, world_size=2)) == ids(sheaf.Loader(path, **OPTIONS, rank=0, world_size=2))
