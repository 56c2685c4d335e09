"""Copies a loader's batches to a CUDA device, one batch ahead of the consumer."""

import sys
from collections import deque
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

from sheaf import _native
from sheaf._frameworks import torch_device


def side_stream(options: SimpleNamespace) -> Any:
    """A stream to copy on, if the options ask for a CUDA device."""
    if options.to != "torch" or (device := torch_device(options.device)).type != "cuda":
        return None
    return sys.modules["torch"].cuda.Stream(device)


def sharing_the_consumers_stream(stream: Any) -> Callable[[], None]:
    """What a worker calls first, so that the consumer's kernels come after those of its transform."""
    cuda = sys.modules["torch"].cuda
    return partial(cuda.set_stream, cuda.current_stream(stream.device))


class CopiedBatches:
    """An epoch's batches on the device of `stream`."""

    def __init__(self, batches: _native.Batches, stream: Any) -> None:
        self._batches, self._stream = batches, stream
        self._copies: deque[tuple[object, int, object] | Exception] = deque()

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
        batch, seed, copied = copy
        consumer = sys.modules["torch"].cuda.current_stream(self._stream.device)
        consumer.wait_event(copied)
        # The memory belongs to the side stream, which could otherwise reuse it while the consumer still reads it.
        _map_tensors(lambda tensor: tensor.record_stream(consumer), batch)
        return batch, seed

    def _start_copy(self) -> tuple[object, int, object]:
        (batch, seed), stream = self._batches.take(), self._stream
        with sys.modules["torch"].cuda.stream(stream):
            batch = _map_tensors(lambda tensor: tensor.pin_memory().to(stream.device, non_blocking=True), batch)
        return batch, seed, stream.record_event()


def _map_tensors(function: Callable[[Any], Any], batch: Any) -> Any:
    if isinstance(batch, dict):
        return {key: _map_tensors(function, value) for key, value in batch.items()}
    return batch if isinstance(batch, list) else function(batch)
