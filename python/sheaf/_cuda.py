"""Copies a loader's batches to a CUDA device, one batch ahead of the consumer."""

import sys
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, cast

from sheaf import _native
from sheaf._frameworks import torch_device


def open_core(data: object, options: SimpleNamespace) -> _native.CoreLoader:
    """The native loader, within one that copies ahead if the options ask for a CUDA device."""
    if options.to != "torch" or (device := torch_device(options.device)).type != "cuda":
        return _native.CoreLoader(data, options)
    on_host = _native.CoreLoader(data, SimpleNamespace(**vars(options) | {"device": None}))
    return cast(_native.CoreLoader, _CopyingCore(on_host, device))


@dataclass
class _Progress:
    """What the native loader reported before it read ahead."""

    state: str
    stats: dict[str, Any]


class _CopyingCore:
    """A native loader whose state and statistics leave out the batch that is being copied ahead."""

    def __init__(self, core: _native.CoreLoader, device: Any) -> None:
        self._core, self._stream = core, sys.modules["torch"].cuda.Stream(device)
        self._latest: _Progress | None = None
        self._within_latest = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._core, name)

    def iterate(self) -> "_CopiedBatches":
        batches = _CopiedBatches(self._core, self._stream)
        self._latest, self._within_latest = batches.progress, True
        return batches

    def set_epoch(self, epoch: int) -> None:
        self._core.set_epoch(epoch)
        self._within_latest = False

    def load_state(self, json: str) -> None:
        self._core.load_state(json)
        self._within_latest = False

    def state(self) -> str:
        return self._latest.state if self._latest and self._within_latest else self._core.state()

    def stats(self) -> dict[str, Any]:
        return dict(self._latest.stats) if self._latest else self._core.stats()


class _CopiedBatches(Iterator[Any]):
    def __init__(self, core: _native.CoreLoader, stream: Any) -> None:
        self._core, self._batches, self._stream = core, core.iterate(), stream
        self._copies: deque[tuple[Any, Any, _Progress] | Exception] = deque()
        self.progress = _Progress(core.state(), core.stats())

    def __len__(self) -> int:
        return len(self._batches) + len(self._copies)

    def __next__(self) -> Any:
        while len(self._copies) < 2 and len(self._batches):
            try:
                self._copies.append(self._start_copy())
            except Exception as error:  # It is raised in that batch's own place.
                self._copies.append(error)
        if not self._copies:
            raise StopIteration
        copy = self._copies.popleft()
        if isinstance(copy, Exception):
            raise copy
        batch, copied, progress = copy
        consumer = sys.modules["torch"].cuda.current_stream(self._stream.device)
        consumer.wait_event(copied)
        # The memory belongs to the side stream, which could otherwise reuse it while the consumer still reads it.
        _map_tensors(lambda tensor: tensor.record_stream(consumer), batch)
        self.progress.state, self.progress.stats = progress.state, progress.stats
        return batch

    def _start_copy(self) -> tuple[Any, Any, _Progress]:
        batch, stream = next(self._batches), self._stream
        with sys.modules["torch"].cuda.stream(stream):
            batch = _map_tensors(lambda tensor: tensor.pin_memory().to(stream.device, non_blocking=True), batch)
        return batch, stream.record_event(), _Progress(self._core.state(), self._core.stats())


def _map_tensors(function: Callable[[Any], Any], batch: Any) -> Any:
    if isinstance(batch, dict):
        return {key: _map_tensors(function, value) for key, value in batch.items()}
    return batch if isinstance(batch, list) else function(batch)
