"""Hands a loader's `transform` to the core, with threads for its workers to run on."""

import atexit
import inspect
import threading
import weakref
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from sheaf import _native
from sheaf._cuda import Copier
from sheaf._types import Batch
from sheaf.errors import SheafTypeError

_THREADS: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
_EPOCHS: "weakref.WeakSet[Transformed]" = weakref.WeakSet()


def check_transform(transform: object) -> None:
    if transform is not None and not callable(transform):
        raise SheafTypeError(f"transform must be a function, and is {transform!r}")


def takes_rng(function: Callable[..., object]) -> bool:
    if isinstance(function, partial) and "rng" in function.keywords:
        return False
    try:
        # A PyTorch module passes on any arguments, and its `forward` says which it takes.
        return "rng" in inspect.signature(getattr(function, "forward", function)).parameters
    except (TypeError, ValueError):  # Many built-ins have no signature.
        return False


class _Call:
    """The user's function, which is given `rng` if it has such a parameter."""

    def __init__(self, function: Callable[..., object] | None, copier: Copier | None) -> None:
        self._function, self._copier = function, copier
        self._takes_rng = function is not None and takes_rng(function)

    def __call__(self, batch: Batch, seed: int) -> object:
        if self._copier is not None:
            batch = self._copier.finish(batch)
        if self._function is None:
            return batch
        try:
            return self._function(batch, **({"rng": np.random.default_rng(seed)} if self._takes_rng else {}))
        except StopIteration as error:
            raise RuntimeError("transform raised StopIteration, which would end the epoch in silence") from error


class Transformed(Iterator[object]):
    """One epoch's batches, copied to a device and transformed."""

    def __init__(
        self,
        loader: _native.CoreLoader,
        function: Callable[..., object] | None,
        workers: int,
        copier: Copier | None,
        maps: object,
    ) -> None:
        self._maps = maps  # The core holds the dataset's functions weakly too.
        self._call = _Call(function, copier)
        # The collector cannot see the core's reference, so a strong one could leak a cycle through the function.
        self._results = loader.transform(weakref.proxy(self._call), workers, None if copier is None else copier.start)
        self._start_worker = None if copier is None else copier.sharing_the_consumers_stream()
        self._unstarted = workers

    def __len__(self) -> int:
        return len(self._results)

    def __next__(self) -> object:
        while self._unstarted:
            arguments = self._start_worker, self._results.worker()
            thread = threading.Thread(target=_work, args=arguments, name="sheaf-transform", daemon=True)
            _EPOCHS.add(self)
            thread.start()
            _THREADS.add(thread)
            self._unstarted -= 1
        return next(self._results)


def _work(start: Callable[[], None] | None, worker: _native.Worker) -> None:
    if start is not None:
        start()
    worker()


@atexit.register
def _end_workers() -> None:
    """Python would end a worker in the middle of the core's code, which aborts the process."""
    for epoch in list(_EPOCHS):
        epoch._results.close()
    for thread in list(_THREADS):
        thread.join()
