"""Passes a loader's `collate` and `transform` to the core, and provides the threads that run them."""

import atexit
import inspect
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from types import SimpleNamespace

import numpy as np

from sheaf import _native
from sheaf._cuda import Copier, mover
from sheaf._engine_transforms import MaskTokens, Negatives
from sheaf._types import Batch
from sheaf.errors import SheafTypeError, SheafValueError

EngineTransform = MaskTokens | Negatives
#: The values that `transform=` accepts.
Transforms = EngineTransform | Callable[..., object] | Sequence[EngineTransform | Callable[..., object]]

#: TRL's collators concatenate these columns with `+`, which would add arrays elementwise, so they are passed as lists.
_JOINED_IDS = ("prompt_ids", "chosen_ids", "rejected_ids", "completion_ids", "KL_completion_ids")

_THREADS: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
_EPOCHS: "weakref.WeakSet[Transformed]" = weakref.WeakSet()


def split(transform: Transforms | None) -> tuple[list[EngineTransform], Callable[..., object] | None]:
    """Returns the built-in transforms, and a single function that chains the Python functions after them."""
    in_engine: list[EngineTransform] = []
    functions: list[Callable[..., object]] = []
    for item in [] if transform is None else transform if isinstance(transform, list | tuple) else [transform]:
        if item is MaskTokens or item is Negatives:
            raise SheafTypeError(f"transform needs an instance, as in sheaf.{item.__name__}(...), not the class")
        if callable(item):
            functions.append(item)
        elif not isinstance(item, EngineTransform):
            raise SheafTypeError(
                f"transform must be a function, a MaskTokens, a Negatives or a list of those, found {item!r}"
            )
        elif functions:
            raise SheafValueError(f"{item!r} runs in the engine, before any function: put it first in transform's list")
        else:
            in_engine.append(item)
    if len(functions) < 2:
        return in_engine, next(iter(functions), None)
    chain = Chain(functions)
    return in_engine, chain if chain.takes_rng else partial(chain, rng=None)


def added_keys(transform: Transforms | None) -> list[str]:
    """Returns the keys that the built-in transforms add for top-level columns."""
    in_engine, _ = split(transform)
    return ["labels" if isinstance(item, MaskTokens) else f"{item.column}_negatives" for item in in_engine]


def check_collate(collate: object) -> None:
    if collate is not None and not callable(collate):
        raise SheafTypeError(f"collate must be a function of a list of rows, found {collate!r}")


def has_functions(options: SimpleNamespace) -> bool:
    return options.collate is not None or split(options.transform)[1] is not None


def takes_rng(function: Callable[..., object]) -> bool:
    if isinstance(function, partial) and "rng" in function.keywords:
        return False
    try:
        # A PyTorch module's `__call__` accepts anything, so inspect its `forward`.
        return "rng" in inspect.signature(getattr(function, "forward", function)).parameters
    except (TypeError, ValueError):  # Many built-ins have no signature.
        return False


def is_from(collator: object, *packages: str) -> bool:
    """Whether `collator` is a function or class from one of `packages`, or a direct instance of such a class."""
    return str(getattr(collator, "__module__", "")).partition(".")[0] in packages


class Chain:
    """Applies functions in order. Those with an `rng` parameter share one generator."""

    def __init__(self, functions: Iterable[Callable[..., object]]) -> None:
        self._functions = [(function, takes_rng(function)) for function in functions]
        self.takes_rng = any(takes for _, takes in self._functions)

    def __call__(self, batch: Batch, rng: np.random.Generator | None = None) -> object:
        for function, takes in self._functions:
            batch = function(batch, rng=rng) if takes else function(batch)
        return batch


def _with_joinable_ids(rows: list[dict[str, object]]) -> list[dict[str, object]]:
    for name in _JOINED_IDS:
        for row in rows if rows and name in rows[0] else ():
            if isinstance(ids := row[name], np.ndarray):
                row[name] = ids.tolist()
    return rows


class _Call:
    """All the Python steps that are applied to a batch, in order."""

    def __init__(self, options: SimpleNamespace, copier: Copier | None) -> None:
        steps: list[Callable[..., object] | None]
        if options.collate is None:
            steps = [None if copier is None else copier.finish]
        else:
            steps = [_with_joinable_ids, options.collate, mover(options, copier)]
        self._chain = Chain(step for step in [*steps, split(options.transform)[1]] if step is not None)

    def __call__(self, batch: Batch, seed: int) -> object:
        try:
            return self._chain(batch, np.random.default_rng(seed) if self._chain.takes_rng else None)
        except StopIteration as error:
            raise RuntimeError(
                "collate or transform raised StopIteration, which would silently end the epoch"
            ) from error


class Transformed(Iterator[object]):
    """One epoch's batches, collated, copied to a device and transformed."""

    def __init__(
        self, loader: _native.CoreLoader, options: SimpleNamespace, copier: Copier | None, maps: object
    ) -> None:
        self._maps = maps  # Keeps the dataset's `map` functions alive: the core references them weakly.
        self._call = _Call(options, copier)
        workers = (options.workers or 0) if has_functions(options) else 0
        start_copy = copier.start if copier is not None and options.collate is None else None
        # The garbage collector cannot see the core's reference, so a strong one could leak a cycle through the
        # function.
        self._results = loader.transform(weakref.proxy(self._call), workers, start_copy)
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
    """Stops the workers before exit, when Python would kill them inside native code and abort the process."""
    for epoch in list(_EPOCHS):
        epoch._results.close()
    for thread in list(_THREADS):
        thread.join()
