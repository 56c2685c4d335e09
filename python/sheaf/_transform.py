"""Runs a loader's `transform`, on the consumer's thread or on workers ahead of it."""

import inspect
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Protocol

import numpy as np

from sheaf import _native
from sheaf.errors import SheafTypeError, SheafValueError

_AHEAD_FOR_A_WORKER = 2


class BatchSource(Protocol):
    """An epoch's batches, which do not count as given until they are handed over."""

    def __len__(self) -> int: ...
    def take(self) -> tuple[object, int]:
        """The next batch, and the seed of its generator."""


class Transform:
    """The user's function, which is given `rng` if it has such a parameter."""

    def __init__(self, function: Callable[..., object] | None) -> None:
        self._function = function
        self._takes_rng = function is not None and takes_rng(function)

    def __call__(self, batch: object, seed: int) -> tuple[object, float]:
        """What the function gives, and the seconds that it took."""
        if self._function is None:
            return batch, 0.0
        start = time.perf_counter()
        try:
            keywords = {"rng": np.random.default_rng(seed)} if self._takes_rng else {}
            result = self._function(batch, **keywords)
        except StopIteration as error:
            raise RuntimeError("transform raised StopIteration, which would end the epoch in silence") from error
        return result, time.perf_counter() - start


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


class OnConsumer(Iterator[object]):
    """Transforms each batch as it is asked for."""

    def __init__(self, source: BatchSource, receipts: _native.Receipts, transform: Transform) -> None:
        self._source, self._receipts, self._transform = source, receipts, transform

    def __len__(self) -> int:
        return len(self._source)

    def __next__(self) -> object:
        self._receipts.show_warnings()
        left, start = len(self._source), time.perf_counter()
        if not left:
            self._receipts.finish()
            raise StopIteration
        try:
            batch, seed = self._source.take()
        finally:
            # A batch that fails has had its turn, and one whose wait is interrupted has not.
            if len(self._source) < left:
                self._receipts.hand_over()
        waited = time.perf_counter() - start
        result, seconds = self._transform(batch, seed)
        self._receipts.add_time(waited, seconds)
        return result


class OnWorkers(Iterator[object]):
    """Transforms batches on threads, ahead of the consumer, and gives them in order."""

    def __init__(
        self,
        source: BatchSource,
        receipts: _native.Receipts,
        transform: Transform,
        workers: int,
        start_worker: Callable[[], None] | None,
    ) -> None:
        self._receipts = receipts
        self._queue = _Queue(source, transform)
        self._pool = ThreadPoolExecutor(workers, "sheaf-transform", start_worker)
        self._most_ahead = _AHEAD_FOR_A_WORKER * workers
        self._unasked = len(source)
        self._ahead: deque[Future[tuple[object, float]]] = deque()
        self._process: int | None = None
        self._stop = weakref.finalize(self, self._pool.shutdown, wait=False, cancel_futures=True)

    def __len__(self) -> int:
        return self._unasked + len(self._ahead)

    def __next__(self) -> object:
        self._process = self._process or os.getpid()
        if self._process != os.getpid():
            raise SheafValueError("this epoch's workers did not survive a fork: call iter on the loader again")
        self._receipts.show_warnings()
        if not len(self):
            self._receipts.finish()
            self._stop()
            raise StopIteration
        self._ask_ahead()
        start = time.perf_counter()
        self._ahead[0].exception()  # It waits. After an interrupt the batch is still the next.
        waited = time.perf_counter() - start
        oldest = self._ahead.popleft()
        self._receipts.hand_over()
        self._ask_ahead()
        result, seconds = oldest.result()
        self._receipts.add_time(waited, seconds)
        return result

    def _ask_ahead(self) -> None:
        while self._unasked and len(self._ahead) < self._most_ahead:
            self._ahead.append(self._queue.ask(self._pool))
            self._unasked -= 1


class _Queue:
    """What the workers share. It does not refer to the iterator, so that dropping that stops them."""

    def __init__(self, source: BatchSource, transform: Transform) -> None:
        self._source, self._transform = source, transform
        self._turn = threading.Lock()
        self._unserved: deque[Future[tuple[object, float]]] = deque()

    def ask(self, pool: ThreadPoolExecutor) -> Future[tuple[object, float]]:
        """Asks for one more batch."""
        place: Future[tuple[object, float]] = Future()
        self._unserved.append(place)
        pool.submit(self._serve_next)
        return place

    def _serve_next(self) -> None:
        try:
            # Workers start in any order, so each takes the next batch and the next place together.
            with self._turn:
                place = self._unserved.popleft()
                batch, seed = self._source.take()
            place.set_result(self._transform(batch, seed))
        except BaseException as error:  # It is raised in that batch's own place.
            place.set_exception(error)
