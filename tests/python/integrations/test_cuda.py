"""Copying ahead to a CUDA device, against a stand-in for CUDA that records what it is asked to do."""

import contextlib
import pickle
import threading
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
import sheaf
import torch
from torch.utils.data import DataLoader

TABLE = pa.table({"id": range(8), "user": [{"name": str(row), "tags": [row] * row} for row in range(8)]})


class Stream:
    def __init__(self, device):
        self.device, self.copies, self.awaited = torch.device(device), [], []

    def record_event(self):
        return list(self.copies)

    def wait_event(self, copies):
        self.awaited = copies


class Cuda:
    """Tensors stay on the host, and carry notes of what was done to them."""

    def __init__(self, monkeypatch):
        self.default, self.of_thread = Stream("cuda:0"), threading.local()
        self.copies, cuda, empty = [], self, torch.empty

        def pin_memory(tensor):
            assert tensor.is_cpu, "only dense CPU tensors can be pinned"
            pinned = tensor.clone()
            pinned.pinned = True
            return pinned

        def to(tensor, device, non_blocking=False):
            assert (tensor.is_meta or tensor.pinned) and non_blocking and device == torch.device("cuda:0")
            copy = tensor.clone()
            copy.copied_on = cuda.current
            cuda.current.copies.append(copy)
            cuda.copies.append(copy)
            return copy

        monkeypatch.setattr(torch, "empty", lambda *shape, device=None, **options: empty(*shape, **options))
        monkeypatch.setattr(torch.Tensor, "pin_memory", pin_memory)
        monkeypatch.setattr(torch.Tensor, "to", to)
        monkeypatch.setattr(torch.Tensor, "record_stream", lambda tensor, stream: setattr(tensor, "used_on", stream))
        monkeypatch.setattr(torch.cuda, "Stream", Stream)
        monkeypatch.setattr(torch.cuda, "stream", self.stream)
        monkeypatch.setattr(torch.cuda, "current_stream", lambda device: self.current)
        monkeypatch.setattr(torch.cuda, "set_stream", self.set_stream)

    @property
    def current(self):
        return getattr(self.of_thread, "stream", self.default)

    def set_stream(self, stream):
        self.of_thread.stream = stream

    @contextlib.contextmanager
    def stream(self, stream):
        earlier = self.current
        self.set_stream(stream)
        yield
        self.set_stream(earlier)


@pytest.fixture
def cuda(monkeypatch):
    return Cuda(monkeypatch)


@pytest.fixture(params=["sheaf.Loader", "sheaf.torch.Loader"])
def make(request, cuda):
    loader = sheaf.Loader if request.param == "sheaf.Loader" else sheaf.torch.Loader
    return lambda data=TABLE, **options: loader(data, 2, to="torch", device="cuda:0", **options)


def test_each_batch_is_copied_one_step_ahead_on_a_side_stream(cuda, make):
    for step, batch in enumerate(make(transform=lambda batch: batch | {"seen_on": batch["id"].used_on}), 1):
        tensors = [batch["id"], batch["user"]["tags"], batch["user"]["tags_mask"]]
        assert len(cuda.copies) == 3 * min(step + 1, 4)
        # The consumer waits for this batch's copies, and not for the next one's.
        assert list(map(id, cuda.default.awaited[3 * step - 3 :])) == list(map(id, tensors))
        assert all(tensor.copied_on is not cuda.default and tensor.used_on is cuda.default for tensor in tensors)
        assert batch["user"]["name"] == [str(row) for row in batch["id"].tolist()]
        assert batch["seen_on"] is cuda.default
    assert step == 4


def test_the_batch_that_is_ahead_is_not_counted(make):
    loader, plain = make(shuffle=True), sheaf.Loader(TABLE, 2, shuffle=True)
    for _ in range(2):
        batches, expected = iter(loader), iter(plain)
        assert loader.state_dict() == plain.state_dict()
        for ours, theirs in zip(batches, expected, strict=True):
            assert ours["id"].tolist() == theirs["id"].tolist()
            assert (loader.state_dict(), loader.stats.rows) == (plain.state_dict(), plain.stats.rows)
            assert len(batches) == len(expected)
    next(plain.epoch(5))
    loader.load_state_dict(plain.state_dict())
    assert loader.state_dict() == plain.state_dict() and len(list(pickle.loads(pickle.dumps(loader)))) == 3
    next(iter(loader))
    loader.set_epoch(9)
    assert loader.state_dict()["epoch"] == 9


def test_workers_transform_on_the_stream_that_was_current_at_iter(cuda, make):
    consumer = Stream("cuda:0")
    with cuda.stream(consumer):
        seen = list(make(transform=lambda batch: (batch["id"], cuda.current), workers=2))
    assert [ids.tolist() for ids, _ in seen] == [[0, 1], [2, 3], [4, 5], [6, 7]]
    assert all(stream is consumer and ids.used_on is consumer for ids, stream in seen)
    assert not cuda.default.awaited


@pytest.mark.parametrize("workers", [0, 2])
def test_no_thread_is_made_for_a_batch(make, workers):
    loader = make({"x": np.arange(400)}, transform=lambda batch: batch, workers=workers)
    batches = iter(loader)
    # Each call of the native loader that may wait runs on a new thread, so that it can be interrupted.
    loader._core = mock.Mock(wraps=loader._core)
    with mock.patch.object(threading.Thread, "start", autospec=True, side_effect=threading.Thread.start) as start:
        assert len(list(batches)) == 200
    assert start.call_count <= workers and not loader._core.mock_calls


def test_collate_may_return_tensors_that_are_already_on_a_device(cuda, make):
    on_device = torch.empty_strided((2,), (1,), device="meta")
    batch = next(iter(make(collate=lambda rows: {"host": torch.ones(2), "device": on_device})))
    assert batch["device"].is_meta and batch["host"].tolist() == [1, 1]
    assert all(tensor.used_on is cuda.default for tensor in batch.values())


def test_an_error_ahead_waits_for_its_own_batch(make):
    batches = iter(make({"x": np.array([1, 2, 300, 4])}, cast={"x": "int8"}))
    assert next(batches)["x"].tolist() == [1, 2]
    with pytest.raises(sheaf.SheafError, match="300"):
        next(batches)


@pytest.mark.filterwarnings("ignore:.*os.fork")
def test_workers_reject_a_cuda_device(cuda):
    with pytest.raises(sheaf.SheafError, match="pin_memory=True"):
        list(DataLoader(sheaf.torch.Loader(TABLE, 2, device="cuda:0"), batch_size=None, num_workers=1))
