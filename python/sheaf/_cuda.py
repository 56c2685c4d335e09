"""Prefetches a loader's batches to a CUDA device, one batch ahead of the consumer.

Copies are asynchronous on a side stream, so no extra thread is needed: the thread that takes a batch starts the next
copy.
"""

import copy
import sys
from collections.abc import Callable, MutableMapping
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
    """Copies batches to a device on a side stream."""

    def __init__(self, device: "torch.device") -> None:
        self._cuda = sys.modules["torch"].cuda
        self._stream = self._cuda.Stream(device)

    @classmethod
    def if_asked(cls, options: SimpleNamespace) -> Self | None:
        """Returns None unless the options select a CUDA device."""
        if options.to != "torch":
            return None
        device = torch_device(options.device)
        return cls(device) if device.type == "cuda" else None

    def start(self, batch: Batch) -> _Copy:
        device = self._stream.device

        def start_copy(tensor: "torch.Tensor") -> "torch.Tensor":
            # `collate` may return tensors that are already on a device, and only host memory can be pinned.
            return (tensor.pin_memory() if tensor.is_cpu else tensor).to(device, non_blocking=True)

        with self._cuda.stream(self._stream):
            batch = _map_tensors(start_copy, batch)
        return _Copy(batch, self._stream.record_event())

    def finish(self, pending: _Copy) -> Batch:
        """Returns the batch, ready for use on this thread's current stream."""
        consumer = self._cuda.current_stream(self._stream.device)
        consumer.wait_event(pending.done)
        # The memory belongs to the side stream, which could otherwise reuse it while the consumer still reads it.
        _map_tensors(lambda tensor: tensor.record_stream(consumer), pending.batch)
        return pending.batch

    def sharing_the_consumers_stream(self) -> Callable[[], None]:
        """Returns a worker initializer that uses the consumer's stream, so its kernels run after the transform's."""
        return partial(self._cuda.set_stream, self._cuda.current_stream(self._stream.device))


def mover(options: SimpleNamespace, copier: Copier | None) -> Callable[[Batch], Batch] | None:
    """Returns a function that moves the output of `collate` to the loader's device, or None without a device."""
    if copier is not None:
        return lambda batch: copier.finish(copier.start(batch))
    if options.to != "torch" or options.device is None:
        return None
    device = torch_device(options.device)
    return partial(_map_tensors, lambda tensor: tensor.to(device))


def _map_tensors(function: Callable[["torch.Tensor"], object], batch: Batch) -> Batch:
    if isinstance(batch, sys.modules["torch"].Tensor):
        return function(batch)
    if isinstance(batch, MutableMapping):
        # Copying preserves the class, such as transformers' `BatchEncoding`.
        mapped = copy.copy(batch)
        mapped.update({key: _map_tensors(function, value) for key, value in batch.items()})
        return mapped
    if isinstance(batch, list | tuple) and batch and not isinstance(batch[0], str | bytes):
        return getattr(batch, "_make", type(batch))([_map_tensors(function, item) for item in batch])
    return batch
