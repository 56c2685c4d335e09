"""The loader, which gives a dataset as batches."""

import difflib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, Literal, Never

import numpy as np

from sheaf import _cuda, _native
from sheaf._arguments import integer
from sheaf._dataset import Dataset, Path, as_dataset
from sheaf._frameworks import _require
from sheaf._image import Image
from sheaf._options import Pack, Pad, Windows
from sheaf._trainer_warnings import check_caller
from sheaf._transform import OnConsumer, OnWorkers, Transform
from sheaf._warnings import warn
from sheaf.errors import SheafTypeError, SheafValueError

_MAX_WORKERS = 1024
#: What the options of PyTorch's `DataLoader` are here.
_COUNTERPARTS = {
    "dataset": "the data is the first argument, data",
    "drop_last": "tail='drop' leaves out a short last batch, and tail='keep' gives it",
    "num_workers": "threads= sets how many threads read and decode, and workers= how many run a transform",
    "collate_fn": "pad= says how rows are padded, and transform= is a function of each finished batch",
    "sampler": "shuffle=True draws an order, rank= and world_size= share it, and a dataset's take, weighted and "
    "balanced choose rows",
    "batch_sampler": "bucket= and max_tokens= put rows of similar length together",
    "generator": "seed= decides the order",
    "pin_memory": "to='torch' with device='cuda' pins each batch and copies it ahead",
    "pin_memory_device": "to='torch' with device='cuda' pins each batch and copies it ahead",
    "prefetch_factor": "batches are always made ahead, as far as memory= allows",
    "persistent_workers": "its threads last as long as the loader, so leave it out",
    "worker_init_fn": "there are threads and no processes; a transform with a parameter rng gets a seeded generator",
    "multiprocessing_context": "there are threads and no processes, so leave it out",
    "timeout": "storage_options= sets how long a dataset waits for a store",
    "in_order": "batches always come in order, so leave it out",
}


class Stats(dict[str, Any]):
    """A dict whose entries are attributes too."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


class Loader:
    """Gives a dataset as nested dicts of arrays. Each `iter` runs the next epoch.

    The batches are a pure function of the data, the options, the seed and the epoch.

    Args:
        data: A `Dataset`, or anything that one accepts.
        batch_size: The rows of a batch. With `max_tokens` it is an optional cap.
        shuffle: Gives rows in an order drawn from `seed` and the epoch.
        seed: The seed of the order, and of random windows and crops.
        tail: `"keep"` a short last batch, `"drop"` it, or `"pad"` it with repeats that `row_mask` marks.
        pad: One `Pad` for all lists, or a dict of them by path, with `"*"` for the rest.
        cast: Dtypes by path or by the dtype that a column has.
        windows: Makes each row of a batch a window of a series.
        bucket: Puts rows of similar length in this column together. With several, the longest counts.
        max_tokens: With `bucket`, bounds each batch's rows times its padded length.
        pack: Lays several rows end to end in each row of a batch.
        decode: An `Image` for each column of pictures or video frames that is to be decoded, by path.
        rank: Which share of each epoch this loader gives.
        world_size: How many loaders share each epoch.
        memory: The most decoded data that it holds, as bytes or text. Larger data is streamed.
        threads: By default, one for each core.
        row_index: The name of an added column with each row's position in `data`.
        transform: A function that each batch goes through. If it has a parameter `rng`, that is a
            `numpy.random.Generator` keyed by the seed, the epoch and the batch.
        workers: The threads that run `transform` ahead of the consumer. With 0 it runs on the consumer's own.
        to: The framework whose arrays a batch holds.
        device: The device of PyTorch or JAX that they go to.
    """

    def __init__(
        self,
        data: Any,
        batch_size: int | None = None,
        *,
        shuffle: bool = False,
        seed: int = 0,
        tail: Literal["keep", "drop", "pad"] | None = None,
        pad: Pad | Mapping[Any, Pad] | None = None,
        cast: Mapping[Any, Any] | None = None,
        windows: Windows | None = None,
        bucket: Path | Sequence[Path] | None = None,
        max_tokens: int | None = None,
        pack: Pack | None = None,
        decode: Mapping[str, Image] | Mapping[Path, Image] | None = None,
        rank: int = 0,
        world_size: int = 1,
        memory: int | str = "2GiB",
        threads: int | None = None,
        row_index: str | None = None,
        transform: Callable[..., object] | None = None,
        workers: int = 0,
        to: Literal["numpy", "torch", "jax", "arrow"] = "numpy",
        device: Any = None,
        **unknown: Never,
    ) -> None:
        options = {name: value for name, value in locals().items() if name not in ("self", "data", "unknown")}
        if unknown:
            raise _unknown_option(next(iter(unknown)), options)
        _check_transform(transform, workers)
        self._open(as_dataset(data), SimpleNamespace(**options))

    def _open(self, data: Dataset, options: SimpleNamespace) -> None:
        stream = _cuda.side_stream(options)
        on_host = options if stream is None else SimpleNamespace(**vars(options) | {"device": None})
        self._data, self._options, self._core, self._stream = data, options, _native.CoreLoader(data, on_host), stream

    def __iter__(self) -> Iterator[Any]:
        check_caller(self, self._options.world_size)
        batches, options, stream = self._core.iterate(), self._options, self._stream
        if options.transform is None and stream is None:
            return batches
        source = batches if stream is None else _cuda.CopiedBatches(batches, stream)
        if options.transform is None or not options.workers:
            return OnConsumer(source, batches.receipts(), Transform(options.transform))
        start_worker = None if stream is None else _cuda.sharing_the_consumers_stream(stream)
        return OnWorkers(source, batches.receipts(), Transform(options.transform), options.workers, start_worker)

    def __len__(self) -> int:
        """The number of batches that this rank gets in the coming epoch."""
        check_caller(self, self._options.world_size)
        return self._core.batches()

    def epoch(self, number: int) -> Iterator[Any]:
        """Runs that epoch, and makes the one after it the next."""
        self.set_epoch(number)
        return iter(self)

    def set_epoch(self, number: int) -> None:
        """Chooses the next epoch. A loaded state's own epoch keeps its place."""
        self._core.set_epoch(number)

    @property
    def spec(self) -> dict[str, Any]:
        """A nested dict with the `Spec` of each array of a batch, without the axis of rows."""
        return self._core.spec()

    @property
    def stats(self) -> Stats:
        """The latest epoch's counts, such as `rows` and `rows_cut`, and times, such as `seconds_waiting`."""
        return Stats(self._core.stats())

    def state_dict(self) -> dict[str, Any]:
        """Its place after the batches handed over, ready for JSON."""
        state: dict[str, Any] = json.loads(self._core.state())
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next `iter` go on with the batch after that place, under this loader's `world_size`."""
        try:
            text = json.dumps(dict(state))
        except (TypeError, ValueError) as error:
            raise SheafValueError(f"this is not a loader's state: {error}") from error
        self._core.load_state(text)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_core": self._core.coming_state(), "_stream": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # A loader of an earlier release lacks the later options.
        self._open(self._data, SimpleNamespace(**_defaults() | vars(self._options)))
        self._core.load_state(state["_core"])

    def __repr__(self) -> str:
        defaults = _defaults()
        given = (f", {name}={value!r}" for name, value in vars(self._options).items() if value != defaults[name])
        return f"Loader({self._data!r}{''.join(given)})"


def _defaults() -> dict[str, object]:
    return {"batch_size": None} | (Loader.__init__.__kwdefaults__ or {})


def _unknown_option(name: str, known: Iterable[str]) -> SheafTypeError:
    if name in _COUNTERPARTS:
        return SheafTypeError(f"{name} is an option of DataLoader, and not of this Loader: {_COUNTERPARTS[name]}")
    nearest = difflib.get_close_matches(name, known, 1)
    return SheafTypeError(f"Loader has no option {name!r}" + (f"; did you mean {nearest[0]!r}?" if nearest else ""))


def _check_transform(transform: object, workers: object) -> None:
    if transform is not None and not callable(transform):
        raise SheafTypeError(f"transform must be a function, and is {transform!r}")
    if workers is not None and not 0 <= integer(workers, "workers") <= _MAX_WORKERS:
        raise SheafValueError(f"workers must be from 0 to {_MAX_WORKERS}, and is {workers}")
    if workers and transform is None:
        warn(f"workers={workers} has no effect without a transform; threads= sets how many threads read and decode")


def _rows(data: Dataset, index: Any) -> Any:
    batch = _native.dataset_rows(data, index)
    is_integer = hasattr(index, "__index__") and np.ndim(index) == 0
    return _first_row(batch) if is_integer else batch


def _first_row(batch: dict[str, Any]) -> dict[str, Any]:
    return {key: _first_row(value) if isinstance(value, dict) else value[0] for key, value in batch.items()}


def _record_batch(schema: object, array: object) -> Any:
    exported = SimpleNamespace(__arrow_c_array__=lambda requested_schema=None: (schema, array))
    return _require("pyarrow", "to='arrow'").record_batch(exported)
