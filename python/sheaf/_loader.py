"""The loader, which gives a dataset as batches."""

import json
from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any, Literal

import numpy as np

from sheaf import _native
from sheaf._cuda import open_core
from sheaf._dataset import Dataset, Path, as_dataset
from sheaf._frameworks import _require
from sheaf._options import Pack, Pad, Windows
from sheaf.errors import SheafTypeError, SheafValueError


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
        seed: The seed of the order and of random windows.
        tail: `"keep"` a short last batch, `"drop"` it, or `"pad"` it with repeats that `row_mask` marks.
        pad: One `Pad` for all lists, or a dict of them by path, with `"*"` for the rest.
        cast: Dtypes by path or by the dtype that a column has.
        windows: Makes each row of a batch a window of a series.
        bucket: Puts rows of similar length in this column together.
        max_tokens: With `bucket`, bounds each batch's rows times its padded length.
        pack: Lays several rows end to end in each row of a batch.
        rank: Which share of each epoch this loader gives.
        world_size: How many loaders share each epoch.
        memory: The most decoded data that it holds, as bytes or text. Larger data is streamed.
        threads: By default, one for each core.
        row_index: The name of an added column with each row's position in `data`.
        transform: A function applied to each batch as it is handed over.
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
        bucket: Path | None = None,
        max_tokens: int | None = None,
        pack: Pack | None = None,
        rank: int = 0,
        world_size: int = 1,
        memory: int | str = "2GiB",
        threads: int | None = None,
        row_index: str | None = None,
        transform: Callable[[Any], Any] | None = None,
        to: Literal["numpy", "torch", "jax", "arrow"] = "numpy",
        device: Any = None,
    ) -> None:
        options = {name: value for name, value in locals().items() if name not in ("self", "data")}
        if transform is not None and not callable(transform):
            raise SheafTypeError(f"transform must be a function, and is {transform!r}")
        self._open(as_dataset(data), SimpleNamespace(**options))

    def _open(self, data: Dataset, options: SimpleNamespace) -> None:
        self._data, self._options, self._core = data, options, open_core(data, options)

    def __iter__(self) -> Iterator[Any]:
        batches, transform = self._core.iterate(), self._options.transform
        return batches if transform is None else _Transformed(batches, transform)

    def __len__(self) -> int:
        """The number of batches that this rank gets in the coming epoch."""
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
        """The latest epoch's `rows`, `batches`, `padding`, `rows_cut`, `series_left_out` and `seconds_waiting`."""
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
        return vars(self) | {"_core": self._core.coming_state()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open(self._data, self._options)
        self._core.load_state(state["_core"])

    def __repr__(self) -> str:
        defaults = {"batch_size": None} | (Loader.__init__.__kwdefaults__ or {})
        given = (f", {name}={value!r}" for name, value in vars(self._options).items() if value != defaults[name])
        return f"Loader({self._data!r}{''.join(given)})"


class _Transformed(Iterator[Any]):
    def __init__(self, batches: _native.Batches, transform: Callable[[Any], Any]) -> None:
        self._batches, self._transform = batches, transform

    def __next__(self) -> Any:
        batch = next(self._batches)
        try:
            return self._transform(batch)
        except StopIteration as error:
            raise RuntimeError("transform raised StopIteration, which would end the epoch in silence") from error

    def __len__(self) -> int:
        return len(self._batches)


def _rows(data: Dataset, index: Any) -> Any:
    batch = _native.dataset_rows(data, index)
    is_integer = hasattr(index, "__index__") and np.ndim(index) == 0
    return _first_row(batch) if is_integer else batch


def _first_row(batch: dict[str, Any]) -> dict[str, Any]:
    return {key: _first_row(value) if isinstance(value, dict) else value[0] for key, value in batch.items()}


def _record_batch(schema: object, array: object) -> Any:
    exported = SimpleNamespace(__arrow_c_array__=lambda requested_schema=None: (schema, array))
    return _require("pyarrow", "to='arrow'").record_batch(exported)
