"""What a loader rejects in a process group, and under frameworks that would batch or shard it again."""

import json
import subprocess
import sys

import pytest
import sheaf
import torch
from accelerate.data_loader import prepare_data_loader
from model import column
from torch.utils.data import DataLoader

ROWS = {"id": range(16)}


@pytest.fixture
def in_group(monkeypatch):
    for name, value in {"is_initialized": True, "get_rank": 1, "get_world_size": 2}.items():
        monkeypatch.setattr(torch.distributed, name, lambda value=value: value)


@pytest.mark.parametrize("options", [{"shuffle": True}, {"world_size": 2}])
def test_a_plain_loader_must_be_told_its_share(in_group, options):
    loader = sheaf.Loader(ROWS, 2, **options)
    with pytest.raises(sheaf.SheafError, match="rank= and world_size="):
        iter(loader)
    assert len(column(sheaf.Loader(ROWS, 2, shuffle=True, rank=1, world_size=2))) == 8
    assert len(column(sheaf.Loader(ROWS, 2, shuffle=True, world_size=1))) == len(column(sheaf.Loader(ROWS, 2))) == 16


@pytest.mark.filterwarnings("ignore:.*os.fork")
@pytest.mark.parametrize("workers", [0, 1])
def test_a_data_loader_may_not_add_an_axis(workers):
    with pytest.raises(sheaf.SheafError, match="batch_size=None"):
        list(DataLoader(sheaf.torch.Loader(ROWS, 2), num_workers=workers))
    assert column(DataLoader(sheaf.torch.Loader(ROWS, 2), collate_fn=lambda batches: batches[0])) == [*range(16)]


@pytest.mark.parametrize("batch_size", [None, 1])
def test_accelerate_may_not_shard_a_share_again(batch_size):
    share = DataLoader(sheaf.torch.Loader(ROWS, 2, rank=0, world_size=2), batch_size=batch_size)
    with pytest.raises(sheaf.SheafError, match="prepare"):
        list(prepare_data_loader(share, num_processes=2, process_index=0))


def test_accelerate_may_not_shard_a_transformers_loader_that_is_only_iterated():
    loader = sheaf.transformers.Loader({"input_ids": [[1, 2]] * 16}, 2, rank=0, world_size=2)
    with pytest.raises(sheaf.SheafError, match="prepare"):
        next(iter(prepare_data_loader(DataLoader(loader, batch_size=1), num_processes=2, process_index=0)))


PROGRAM = """
import json, sys, sheaf
from torch import distributed

rank, folder = int(sys.argv[1]), sys.argv[2]

def look(loader):
    if rank == 0:
        next(iter(loader))

def look_and_return(loader):
    look(loader)
    loader.set_epoch(0)

def break_off(loader):
    next(iter(loader))

cases = {
    "alike": ({}, len),
    "seed": ({"seed": rank}, len),
    "epoch": ({}, lambda loader: loader.set_epoch(rank)),
    "look": ({}, look),
    "look and return": ({}, look_and_return),
    "look, unshuffled": ({"shuffle": False}, look),
    "break off": ({}, break_off),
}
found = {}
for name, (options, before) in cases.items():
    distributed.init_process_group("gloo", f"file://{folder}/{len(found)}", rank=rank, world_size=2)
    loader = sheaf.torch.Loader({"id": range(33)}, 4, **{"shuffle": True} | options)
    try:
        before(loader)
        found[name] = [row for batch in loader for row in batch["id"].tolist()]
    except sheaf.SheafError as error:
        found[name] = str(error)
    distributed.barrier()
    distributed.destroy_process_group()
print(json.dumps(found))
"""


def test_ranks_that_disagree_are_rejected(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    ranks = [subprocess.Popen([sys.executable, "-c", PROGRAM, rank, tmp_path], stdout=subprocess.PIPE) for rank in "01"]
    try:
        first, second = (json.loads(rank.communicate(timeout=300)[0].splitlines()[-1]) for rank in ranks)
    finally:
        for rank in ranks:
            rank.kill()
    for name in ("alike", "look and return", "look, unshuffled", "break off"):
        assert sorted(first[name] + second[name]) == list(range(33))
    for name, words in {"seed": "differ in seed", "epoch": "differ in epoch", "look": "set_epoch"}.items():
        assert any(words in str(found[name]) for found in (first, second))
