"""Copies a loader's batches to a CUDA device, one batch ahead of the consumer.

The copies are only queued on a stream, so whichever thread takes a batch starts the next, and none is made for it.
"""

import sys
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, NamedTuple, Self

from sheaf._frameworks import torch_device
from sheaf._types import Batch

if TYPE_CHECKING:
    import torch


class _Copy(NamedTuple):
    batch: Batch
    done: "torch.cuda.Event"


class Copier:
    """Copies batches to a device on a stream of its own."""

    def __init__(self, device: "torch.device") -> None:
        self._cuda = sys.modules["torch"].cuda
        self._stream = self._cuda.Stream(device)

    @classmethod
    def if_asked(cls, options: SimpleNamespace) -> Self | None:
        """None unless the options ask for a CUDA device."""
        if options.to != "torch":
            return None
        device = torch_device(options.device)
        return cls(device) if device.type == "cuda" else None

    def start(self, batch: Batch) -> _Copy:
        device = self._stream.device
        with self._cuda.stream(self._stream):
            batch = _map_tensors(lambda tensor: tensor.pin_memory().to(device, non_blocking=True), batch)
        return _Copy(batch, self._stream.record_event())

    def finish(self, copy: _Copy) -> Batch:
        """The batch, for use on this thread's current stream."""
        consumer = self._cuda.current_stream(self._stream.device)
        consumer.wait_event(copy.done)
        # The memory belongs to the side stream, which could otherwise reuse it while the consumer still reads it.
        _map_tensors(lambda tensor: tensor.record_stream(consumer), copy.batch)
        return copy.batch

    def sharing_the_consumers_stream(self) -> Callable[[], None]:
        """What a worker calls first, so that the consumer's kernels come after those of its transform."""
        return partial(self._cuda.set_stream, self._cuda.current_stream(self._stream.device))


def _map_tensors(function: Callable[["torch.Tensor"], object], batch: Batch) -> Batch:
    if isinstance(batch, dict):
        return {key: _map_tensors(function, value) for key, value in batch.items()}
    # A list holds strings.
    return batch if isinstance(batch, list) else function(batch)
