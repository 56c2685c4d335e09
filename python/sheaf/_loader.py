"""The loader, which gives a dataset as batches."""

import difflib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Literal, Never, TypedDict, get_args

from sheaf import _native, _reprs
from sheaf._arguments import integer
from sheaf._audio import Audio
from sheaf._callers import check_caller, check_ranks_given
from sheaf._cuda import Copier
from sheaf._dataset import Dataset, Preparation, as_dataset
from sheaf._frameworks import record_batch
from sheaf._image import Image
from sheaf._options import Pack, Pads, Windows
from sheaf._sources import Source
from sheaf._transform import Transformed, Transforms, check_collate, has_functions, split
from sheaf._types import Batch, ByPath, Casts, ColumnPath, Device, Framework, State, Tree
from sheaf._warnings import warn
from sheaf.errors import SheafTypeError, SheafValueError

_MAX_WORKERS = 1024
#: What the options of PyTorch's `DataLoader` are here.
_COUNTERPARTS = {
    "dataset": "the data is the first argument, data",
    "drop_last": "tail='drop' leaves out a short last batch, and tail='keep' gives it",
    "num_workers": "threads= sets how many threads read and decode, and workers= how many run collate or a transform",
    "collate_fn": "collate= takes the same function; without it sheaf pads, and transform= changes a finished batch",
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


class Stats(dict[str, float]):
    """What a loader's latest epoch did. It is a dict, whose entries are attributes too.

    Attributes:
        rows: The rows handed over, without those that fill up a tail.
        batches: The batches handed over.
        padding: The share of the lists' positions, and of audio's samples or frames, that is padding.
        rows_cut: The rows that lost values to `length`, `max_length`, `overflow="truncate"` or an `Audio`'s `seconds`.
        series_left_out: The series too short for a window, among those of all ranks.
        pictures_damaged: The images and audio clips that were masked as null or undecodable.
        seconds_waiting: How long the consumer waited. If that is much of the epoch, the loader is the bottleneck.
        seconds_decoding: The time spent on images and audio, summed over threads.
        seconds_transforming: The time spent in `collate` and `transform`, summed over threads.
    """

    rows: int
    batches: int
    padding: float
    rows_cut: int
    series_left_out: int
    pictures_damaged: int
    seconds_waiting: float
    seconds_decoding: float
    seconds_transforming: float

    if not TYPE_CHECKING:  # A type checker would then allow any name.

        def __getattr__(self, name):
            if name not in self:
                raise AttributeError(f"a loader's stats have no {name!r}, only {', '.join(self)}")
            return self[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]


class LoaderOptions(TypedDict, total=False):
    """The options of `Loader` that its subclasses pass on as they are."""

    shuffle: bool
    seed: int
    tail: Literal["even", "keep", "drop", "pad"] | None
    pad: Pads | None
    cast: Casts | None
    windows: Windows | None
    bucket: ColumnPath | Sequence[ColumnPath] | None
    max_tokens: int | None
    pack: Pack | None
    decode: ByPath[Image | Audio | tuple[ColumnPath, Image | Audio]] | None
    memory: int | str
    threads: int | None
    row_index: str | None
    collate: Callable[..., object] | None
    transform: Transforms | None
    workers: int
    to: Framework
    device: Device | None


class Loader:
    """Gives a dataset as nested dicts of arrays. Each `iter` runs the next epoch.

    The batches are a pure function of the data, the options, the seed and the epoch.

    Args:
        data: A `Dataset`, or anything that one accepts.
        batch_size: The rows of a batch. With `max_tokens` it is an optional cap.
        shuffle: Gives rows in an order drawn from `seed` and the epoch.
        seed: The seed of the order, and of random windows and crops.
        tail: What becomes of the last rows. `"even"`, the default on several ranks, shares them out as shorter
            batches, so that each rank has as many. `"keep"`, the default on one, gives one short batch, `"drop"`
            leaves them out, and `"pad"` fills up with repeats that `row_mask` marks.
        pad: One `Pad` for all lists, or a dict of them by path, with `"*"` for the rest.
        cast: Dtypes by path or by the dtype that a column has.
        windows: Makes each row of a batch a window of a series.
        bucket: Puts rows of similar length in this column together: a list, decoded audio, or a number that is
            the length. With several lists, the longest counts.
        max_tokens: With `bucket`, bounds each batch's rows times its padded length.
        pack: Lays several rows end to end in each row of a batch.
        decode: An `Image` for each column of images or video frames to decode, or an `Audio` for sound, by path.
            `{key: (path, decoder)}` is a view under that key, and the views of one image share one decode.
        rank: Which share of each epoch this loader gives.
        world_size: How many loaders share each epoch. By default one, but in a process group of several a shuffled
            loader must be told.
        memory: The most decoded data that it holds, as bytes or text. Larger data is streamed.
        threads: The threads that read, decode and pad. By default, one for each core.
        row_index: The name of an added column with each row's position in `data`.
        collate: A function that makes a batch of a list of rows, as `DataLoader`'s `collate_fn` does. A row is a dict
            with no padding, whose lists of numbers are NumPy arrays and whose `decode` columns are decoded. The ids
            that TRL joins with `+`, such as `prompt_ids` and `chosen_ids`, are Python lists.
        transform: What each batch goes through: `MaskTokens` or `Negatives`, which run in the engine, a function, or
            a list of those with the functions last. If a function has a parameter `rng`, that is a
            `numpy.random.Generator` keyed by the seed, the epoch and the batch.
        workers: The threads that run `collate` and `transform`'s functions ahead of the consumer. 0 is its own thread.
        to: The framework whose arrays a batch holds.
        device: The device of PyTorch or JAX that they go to.

    Examples:
        >>> loader = sheaf.Loader("data/reviews.parquet", batch_size=64, shuffle=True)
        >>> for batch in loader:
        ...     ids, mask = batch["input_ids"], batch["input_ids_mask"]
        >>> loader.stats.batches, loader.stats.rows
        (16, 1000)
    """

    def __init__(
        self,
        data: Source,
        batch_size: int | None = None,
        *,
        shuffle: bool = False,
        seed: int = 0,
        tail: Literal["even", "keep", "drop", "pad"] | None = None,
        pad: Pads | None = None,
        cast: Casts | None = None,
        windows: Windows | None = None,
        bucket: ColumnPath | Sequence[ColumnPath] | None = None,
        max_tokens: int | None = None,
        pack: Pack | None = None,
        decode: ByPath[Image | Audio | tuple[ColumnPath, Image | Audio]] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        memory: int | str = "2GiB",
        threads: int | None = None,
        row_index: str | None = None,
        collate: Callable[..., object] | None = None,
        transform: Transforms | None = None,
        workers: int = 0,
        to: Framework = "numpy",
        device: Device | None = None,
        **unknown: Never,
    ) -> None:
        options = {name: value for name, value in locals().items() if name not in ("self", "data", "unknown")}
        if unknown:
            raise _unknown_option(next(iter(unknown)), options)
        check_collate(collate)
        chosen = SimpleNamespace(**options)
        if isinstance(transform, list):
            chosen.transform = list(transform)
        _check_workers(chosen)
        if collate is not None and to in ("jax", "arrow"):
            warn(f"to={to!r} has no effect with collate, whose function makes the batch; leave it out")
        self._open(as_dataset(data), chosen)

    def _open(self, data: Dataset, options: SimpleNamespace) -> None:
        copier = Copier.if_asked(options)
        in_core = SimpleNamespace(**vars(options))
        in_core.transform, _ = split(options.transform)
        if options.collate is not None and options.to in get_args(Framework):
            in_core.to = "numpy"
        if copier is not None or in_core.to != options.to:
            in_core.device = None
        self._core = _native.CoreLoader(data, in_core)
        self._data, self._options, self._copier = data, options, copier

    def __iter__(self) -> Iterator[Batch]:
        """Runs the next epoch. A batch that cannot be made raises its error in its own place."""
        options = self._options
        check_caller(self, options.world_size)
        check_ranks_given(options)
        if not has_functions(options) and self._copier is None:
            return self._core.iterate(self._data._functions)
        return Transformed(self._core, options, self._copier, self._data._functions)

    def __len__(self) -> int:
        """The number of batches that this rank gets in the coming epoch."""
        check_caller(self, self._options.world_size)
        return self._core.batches()

    def epoch(self, number: int) -> Iterator[Batch]:
        """Runs that epoch, and makes the one after it the next.

        Args:
            number: The epoch, counted from 0.
        """
        self.set_epoch(number)
        return iter(self)

    def set_epoch(self, number: int) -> None:
        """Chooses the next epoch. A loaded state's own epoch keeps its place.

        Args:
            number: The epoch, counted from 0.
        """
        self._core.set_epoch(number)

    @property
    def spec(self) -> dict[str, Tree]:
        """A nested dict with the `Spec` of each array of a batch, without the axis of rows."""
        return self._core.spec()

    @property
    def preparation(self) -> Preparation:
        """The preparation of its batches. Under a `holdout` it is fitted on what that leaves visible."""
        return Preparation._of(self._core.preparation(), self._data._functions)

    @property
    def stats(self) -> Stats:
        """The latest epoch's counts, such as `rows` and `rows_cut`, and times, such as `seconds_waiting`."""
        return Stats(self._core.stats())

    def state_dict(self) -> State:
        """Its place after the batches handed over, ready for JSON."""
        state: State = json.loads(self._core.state())
        return state

    def load_state_dict(self, state: Mapping[str, object]) -> None:
        """Makes the next `iter` go on with the batch after that place, under this loader's `world_size`.

        Args:
            state: What `state_dict` gave. One of other data or options is refused.

        Examples:
            >>> loader, later = (sheaf.Loader({"x": range(6)}, 2) for _ in range(2))
            >>> first = next(iter(loader))
            >>> later.load_state_dict(loader.state_dict())
            >>> [batch["x"].tolist() for batch in later]
            [[2, 3], [4, 5]]
        """
        try:
            text = json.dumps(dict(state))
        except (TypeError, ValueError) as error:
            raise SheafValueError(f"this is not a loader's state: {error}") from error
        self._core.load_state(text)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_core": self._core.coming_state(), "_copier": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open(self._data, self._options)
        self._core.load_state(state["_core"])

    def __repr__(self) -> str:
        return _reprs.call(type(self).__name__, self._data, options=vars(self._options), defaults=defaults())


def defaults() -> dict[str, object]:
    """Every option of a loader, with its default."""
    return {"batch_size": None} | (Loader.__init__.__kwdefaults__ or {})


def _unknown_option(name: str, known: Iterable[str]) -> SheafTypeError:
    if name in _COUNTERPARTS:
        return SheafTypeError(f"{name} is an option of DataLoader, and not of this Loader: {_COUNTERPARTS[name]}")
    nearest = difflib.get_close_matches(name, known, 1)
    return SheafTypeError(f"Loader has no option {name!r}" + (f"; did you mean {nearest[0]!r}?" if nearest else ""))


def _check_workers(options: SimpleNamespace) -> None:
    workers = options.workers
    if workers is not None and not 0 <= integer(workers, "workers") <= _MAX_WORKERS:
        raise SheafValueError(f"workers must be from 0 to {_MAX_WORKERS}, and is {workers}")
    if workers and not has_functions(options):
        warn(f"workers={workers} has no effect without a function to run; threads= sets how many read and decode")


def _record_batch(schema: object, array: object) -> Batch:
    """How the native module makes a batch for `to="arrow"`."""
    return record_batch(schema, array, "to='arrow'")
