"""The loader, which iterates over a dataset in batches."""

import difflib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Literal, Never, TypedDict, get_args

from sheaf import _native, _reprs
from sheaf._arguments import integer
from sheaf._audio import Audio
from sheaf._callers import check_caller, check_ranks_given
from sheaf._cuda import Copier
from sheaf._dataset import Dataset, Preparation, as_dataset
from sheaf._image import Image
from sheaf._options import Pack, Pads, Windows
from sheaf._sources import Source
from sheaf._transform import Transformed, Transforms, check_collate, has_functions, split
from sheaf._types import Batch, ByPath, Casts, ColumnPath, Device, Framework, State, Tree
from sheaf._warnings import warn
from sheaf.errors import SheafTypeError, SheafValueError

_MAX_WORKERS = 1024
#: The equivalent of each option of PyTorch's `DataLoader`.
_COUNTERPARTS = {
    "dataset": "the data is the first argument, data",
    "drop_last": "tail='drop' drops an incomplete last batch, and tail='keep' keeps it",
    "num_workers": "threads= sets how many threads read and decode, and workers= how many run collate or a transform",
    "collate_fn": "collate= takes the same function; without it sheaf pads, and transform= changes a finished batch",
    "sampler": "shuffle=True shuffles the rows, rank= and world_size= shard them, and a dataset's take, weighted and "
    "balanced select rows",
    "batch_sampler": "bucket= and max_tokens= put rows of similar length together",
    "generator": "seed= determines the order",
    "pin_memory": "to='torch' with device='cuda' pins each batch and prefetches it",
    "pin_memory_device": "to='torch' with device='cuda' pins each batch and prefetches it",
    "prefetch_factor": "batches are always prefetched, as far as memory= allows",
    "persistent_workers": "its threads last as long as the loader, so leave it out",
    "worker_init_fn": "there are threads and no processes; a transform with a parameter rng gets a seeded generator",
    "multiprocessing_context": "there are threads and no processes, so leave it out",
    "timeout": "storage_options= sets how long a dataset waits for a store",
    "in_order": "batches always come in order, so leave it out",
}


class Stats(dict[str, float]):
    """Statistics of a loader's latest epoch. This is a dict whose entries are also available as attributes.

    Attributes:
        rows: The number of rows yielded, excluding the filler rows of `tail="pad"`.
        batches: The number of batches yielded.
        padding: The fraction of list positions, and of audio samples or frames, that is padding.
        rows_cut: The number of rows truncated by `length`, `max_length`, `overflow="truncate"` or `Audio.seconds`.
        series_left_out: The number of series that were too short for a window, across all ranks.
        pictures_damaged: The number of images and audio clips that were masked as null or undecodable.
        seconds_waiting: The time that the consumer waited for batches. If this is a large part of the epoch, the loader
            is the bottleneck.
        seconds_decoding: The time spent decoding images and audio, summed over threads.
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

    if not TYPE_CHECKING:  # Hidden from type checkers, which would otherwise allow any attribute.

        def __getattr__(self, name):
            if name not in self:
                raise AttributeError(f"a loader's stats have no {name!r}, only {', '.join(self)}")
            return self[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]


class LoaderOptions(TypedDict, total=False):
    """The options of `Loader` that its subclasses forward unchanged."""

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
    """Iterates over a dataset in batches, which are nested dicts of arrays. Each `iter` runs the next epoch.

    Batches are deterministic: they depend only on the data, the options, the seed and the epoch.

    Args:
        data: A `Dataset`, or anything that `Dataset` accepts.
        batch_size: The number of rows per batch. With `max_tokens` it is an optional upper limit.
        shuffle: Shuffles the rows, in an order determined by `seed` and the epoch.
        seed: The random seed for shuffling, windows and augmentations.
        tail: How to handle the rows that do not fill a last batch. `"even"`, the default on several ranks, spreads them
            over smaller batches so that every rank gets the same number of batches. `"keep"`, the default on one rank,
            yields one smaller batch. `"drop"` discards them. `"pad"` fills the batch with repeated rows, which are
            false in `row_mask`.
        pad: One `Pad` for all list columns, or a dict from column path to `Pad`, with `"*"` for the others.
        cast: A dict from a column path or a source dtype to the dtype to cast to.
        windows: Samples windows from time series, so that each row of a batch is one window.
        bucket: Batches together rows of similar length in this column, which is a list, decoded audio, or a number that
            gives the length. With several list columns, the longest is used. An image column with a list of sizes is
            bucketed by aspect ratio.
        max_tokens: With `bucket`, the token budget of a batch: its number of rows times its padded length.
        pack: Packs several rows end to end into each row of a batch.
        decode: A dict from column path to an `Image` (for images and video) or an `Audio`. `{key: (path, decoder)}`
            adds a view of the column under that key. Several views of one image decode it only once.
        rank: The rank whose shard of each epoch this loader yields.
        world_size: The number of ranks that share each epoch. It defaults to 1, but a shuffled loader in a
            multi-process group must set it explicitly.
        memory: The memory budget for decoded data, in bytes or as a string such as `"2GiB"`. Larger data is streamed.
        threads: The number of threads that read, decode and pad. By default, the machine's cores are divided
            among its ranks.
        row_index: Adds a column of this name with each row's index in `data`.
        collate: A function that builds a batch from a list of rows, like `DataLoader`'s `collate_fn`. Each row is an
            unpadded dict in which lists of numbers are NumPy arrays and `decode` columns are already decoded. Ids that
            TRL concatenates with `+`, such as `prompt_ids` and `chosen_ids`, are Python lists.
        transform: Applied to each batch: a built-in `MaskTokens` or `Negatives`, a function, or a list of these with
            the functions last. A function with an `rng` parameter receives a `numpy.random.Generator` seeded by the
            seed, the epoch and the batch.
        workers: The number of threads that run `collate` and the `transform` functions ahead of the consumer. With 0,
            they run on the consumer's thread.
        to: The framework of the arrays in each batch.
        device: The PyTorch or JAX device to put the arrays on.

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
        self._data = data
        self._options = options
        self._copier = copier

    def __iter__(self) -> Iterator[Batch]:
        """Runs the next epoch. If a batch fails, its error is raised when iteration reaches that batch."""
        options = self._options
        check_caller(self, options.world_size)
        check_ranks_given(options)
        if not has_functions(options) and self._copier is None:
            return self._core.iterate(self._data._functions)
        return Transformed(self._core, options, self._copier, self._data._functions)

    def __len__(self) -> int:
        """The number of batches that this rank gets in the next epoch."""
        check_caller(self, self._options.world_size)
        return self._core.batches()

    def epoch(self, number: int) -> Iterator[Batch]:
        """Runs the given epoch. A later `iter` continues with the epoch after it.

        Args:
            number: The epoch, counted from 0.
        """
        self.set_epoch(number)
        return iter(self)

    def set_epoch(self, number: int) -> None:
        """Sets the epoch that the next `iter` runs. For the epoch of a loaded state, the saved position is kept.

        Args:
            number: The epoch, counted from 0.
        """
        self._core.set_epoch(number)

    @property
    def spec(self) -> dict[str, Tree]:
        """A nested dict with the `Spec` of each array in a batch, without the batch axis."""
        return self._core.spec()

    @property
    def preparation(self) -> Preparation:
        """The fitted preprocessing of the batches. With a `holdout`, it is fitted without the held-out time steps."""
        return Preparation._of(self._core.preparation(), self._data._functions)

    @property
    def stats(self) -> Stats:
        """The latest epoch's counts, such as `rows` and `rows_cut`, and times, such as `seconds_waiting`."""
        return Stats(self._core.stats())

    def state_dict(self) -> State:
        """Returns the position after the last batch yielded, as a JSON-serializable dict."""
        state: State = json.loads(self._core.state())
        return state

    def load_state_dict(self, state: Mapping[str, object]) -> None:
        """Makes the next `iter` resume from a saved position, using this loader's `world_size`.

        Args:
            state: A dict returned by `state_dict`. A state saved with different data or options is rejected.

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

    def __getstate__(self) -> State:
        return vars(self) | {"_core": self._core.coming_state(), "_copier": None}

    def __setstate__(self, state: State) -> None:
        vars(self).update(state)
        self._open(self._data, self._options)
        self._core.load_state(state["_core"])

    def __repr__(self) -> str:
        return _reprs.call(type(self).__name__, self._data, options=vars(self._options), defaults=defaults())


def defaults() -> dict[str, object]:
    """Returns every loader option with its default value."""
    return {"batch_size": None} | (Loader.__init__.__kwdefaults__ or {})


def _unknown_option(name: str, known: Iterable[str]) -> SheafTypeError:
    if name in _COUNTERPARTS:
        return SheafTypeError(f"{name} is an option of DataLoader, and not of this Loader: {_COUNTERPARTS[name]}")
    nearest = difflib.get_close_matches(name, known, 1)
    return SheafTypeError(f"Loader has no option {name!r}" + (f"; did you mean {nearest[0]!r}?" if nearest else ""))


def _check_workers(options: SimpleNamespace) -> None:
    workers = options.workers
    if workers is not None and not 0 <= integer(workers, "workers") <= _MAX_WORKERS:
        raise SheafValueError(f"workers must be from 0 to {_MAX_WORKERS}, found {workers}")
    if workers and not has_functions(options):
        warn(f"workers={workers} has no effect without a function to run; threads= sets how many read and decode")
