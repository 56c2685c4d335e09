"""Copies a loader's batches to a CUDA device, one batch ahead of the consumer.

The copies are only queued on a stream, so whichever thread takes a batch starts the next, and none is made for it.
"""

import sys
from collections import deque
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, NamedTuple

from sheaf import _native
from sheaf._frameworks import torch_device
from sheaf._types import Batch

if TYPE_CHECKING:
    import torch


def side_stream(options: SimpleNamespace) -> "torch.cuda.Stream | None":
    """A stream to copy on, if the options ask for a CUDA device."""
    if options.to != "torch":
        return None
    device = torch_device(options.device)
    return sys.modules["torch"].cuda.Stream(device) if device.type == "cuda" else None


def sharing_the_consumers_stream(stream: "torch.cuda.Stream") -> Callable[[], None]:
    """What a worker calls first, so that the consumer's kernels come after those of its transform."""
    cuda = sys.modules["torch"].cuda
    return partial(cuda.set_stream, cuda.current_stream(stream.device))


class _Copy(NamedTuple):
    batch: Batch
    seed: int
    done: "torch.cuda.Event"


class CopiedBatches:
    """An epoch's batches on the device of `stream`."""

    def __init__(self, batches: _native.Batches, stream: "torch.cuda.Stream") -> None:
        self._batches, self._stream = batches, stream
        self._copies: deque[_Copy | Exception] = deque()

    def __len__(self) -> int:
        return len(self._batches) + len(self._copies)

    def take(self) -> tuple[object, int]:
        while len(self._copies) < 2 and len(self._batches):
            try:
                self._copies.append(self._start_copy())
            except Exception as error:  # It is raised in that batch's own place.
                self._copies.append(error)
        copy = self._copies.popleft()
        if isinstance(copy, Exception):
            raise copy
        consumer = sys.modules["torch"].cuda.current_stream(self._stream.device)
        consumer.wait_event(copy.done)
        # The memory belongs to the side stream, which could otherwise reuse it while the consumer still reads it.
        _map_tensors(lambda tensor: tensor.record_stream(consumer), copy.batch)
        return copy.batch, copy.seed

    def _start_copy(self) -> _Copy:
        stream = self._stream
        batch, seed = self._batches.take()
        with sys.modules["torch"].cuda.stream(stream):
            batch = _map_tensors(lambda tensor: tensor.pin_memory().to(stream.device, non_blocking=True), batch)
        return _Copy(batch, seed, stream.record_event())


def _map_tensors(function: Callable[["torch.Tensor"], object], batch: Batch) -> Batch:
    if isinstance(batch, dict):
        return {key: _map_tensors(function, value) for key, value in batch.items()}
    # A list holds strings.
    return batch if isinstance(batch, list) else function(batch)
