"""Collates samples that are already in memory."""

import datetime
import functools
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from sheaf import _native, _reprs
from sheaf._arguments import integer, is_arrow_stream
from sheaf._dataset import Dataset
from sheaf._frameworks import holds_numbers, is_array, pandas_na, require
from sheaf._options import Pads
from sheaf._types import (
    Array,
    ArrowArray,
    ArrowStream,
    Batch,
    Casts,
    ColumnPath,
    Device,
    DType,
    Framework,
    State,
    Tree,
    TreeKey,
)
from sheaf.errors import SheafTypeError, SheafValueError
from sheaf.tree import Namespace
from sheaf.tree._nodes import deeper, with_attributes

# The column name used for a sample that has no keys.
_VALUE_KEY = "value"

Key = TypeVar("Key")
Samples = Iterable[object] | ArrowStream | ArrowArray


def collate(
    samples: Samples,
    *,
    spec: object = None,
    pad: Pads | None = None,
    cast: Casts | None = None,
    to: Framework = "numpy",
) -> Batch:
    """Collates in-memory samples into one padded batch, in the same format as a `Loader`.

    Arrays and lists are padded along their first axis and get a mask, unless `spec` fixes their shape. Tuple samples
    produce a tuple of batched items. Masks are returned only for dict samples.

    Args:
        samples: A list of nested samples, or Arrow data.
        spec: A dict from path to `Spec`, or a tree of specs shaped like a sample. Values are cast to the specs and
            validated against them.
        pad: One `Pad` for all list columns, or a dict from column path to `Pad`, with `"*"` for the others.
        cast: A dict from a column path or a source dtype to the dtype to cast to.
        to: The framework of the arrays in the batch.

    Examples:
        >>> batch = sheaf.collate([{"ids": [5, 6, 7]}, {"ids": [8]}])
        >>> batch["ids"].tolist(), batch["ids_mask"].tolist()
        ([[5, 6, 7], [8, 0, 0]], [[True, True, True], [True, False, False]])
    """
    if spec is None and pad is None and cast is None and to in ("numpy", "torch"):
        return _with_no_options(to)(samples)
    return Collate(spec=spec, pad=pad, cast=cast, to=to)(samples)


class Collate:
    """A picklable `collate` with fixed options, for use as a `collate_fn`.

    Args:
        spec: A dict from path to `Spec`, or a tree of specs shaped like a sample. Values are cast to the specs and
            validated against them.
        pad: One `Pad` for all list columns, or a dict from column path to `Pad`, with `"*"` for the others.
        cast: A dict from a column path or a source dtype to the dtype to cast to.
        to: The framework of the arrays in the batch.
    """

    def __init__(
        self, *, spec: object = None, pad: Pads | None = None, cast: Casts | None = None, to: Framework = "numpy"
    ) -> None:
        self.__setstate__({"spec": spec, "pad": pad, "cast": cast, "to": to})

    def __getstate__(self) -> State:
        return self._options

    def __setstate__(self, options: State) -> None:
        self._options = options
        self._specs = {} if options["spec"] is None else dict(_specs_by_path(options["spec"], ()))
        self._core = _native.CoreCollate(self._specs, options["pad"], options["cast"], str(options["to"]))

    def __repr__(self) -> str:
        return _reprs.call("Collate", options=self._options, defaults=Collate.__init__.__kwdefaults__ or {})

    def __call__(self, samples: Samples) -> Batch:
        """Collates the samples, as `collate` does."""
        if is_arrow_stream(samples):
            return self._core.table(Dataset(samples, spec=self._specs))
        if hasattr(samples, "__arrow_c_array__"):
            # A struct array does not implement the stream interface.
            return self(require("pyarrow", "collating an Arrow array").chunked_array([samples]))
        listed = _listed(samples)
        batch, are_plain_dicts = self._core.samples(listed)
        if are_plain_dicts or self._options["to"] == "arrow":
            return batch
        na = pandas_na()
        first = next((sample for sample in listed if sample is not None and sample is not na), None)
        if _fields(first) is None:
            return _without_masks(batch, [_VALUE_KEY])[0]
        return _restore(batch, listed)


@functools.cache
def _with_no_options(to: Framework) -> Collate:
    return Collate(to=to)


def _listed(samples: object) -> list[object]:
    if type(samples) is list and samples:
        return samples.copy()
    if isinstance(samples, str | bytes | Mapping) or not np.iterable(samples):
        raise SheafTypeError(f"expected a list of samples, found {type(samples).__name__}")
    if not (listed := list(samples)):
        raise SheafValueError("expected at least one sample, found none")
    return listed


def _fields(node: object) -> Mapping[TreeKey, Tree] | None:
    """Returns the children of a container that is batched field by field, or None for any other value."""
    if isinstance(node, tuple):
        return dict(zip(getattr(node, "_fields", range(len(node))), node, strict=True))
    if isinstance(node, Namespace):
        return vars(node)
    return node if isinstance(node, Mapping) else None


def _specs_by_path(specs: object, path: tuple[str, ...]) -> Iterator[tuple[ColumnPath, Tree]]:
    fields = _fields(specs)
    if fields is not None:
        deeper(len(path))
        for key, child in fields.items():
            names = key if isinstance(key, tuple) else (key,)
            yield from _specs_by_path(child, (*path, *map(str, names)))
    elif not path:
        yield _VALUE_KEY, specs
    elif len(path) == 1:
        yield path[0], specs  # A string may contain dots, and so name a nested column.
    else:
        yield path, specs


def _restore(batch: Batch, samples: list[object]) -> Batch:
    """Restores the samples' container types and keys in a batch of plain dicts."""
    if not isinstance(batch, dict):
        return batch
    na = pandas_na()
    present = [sample for sample in samples if sample is not None and sample is not na]
    if not present or _fields(present[0]) is None:
        return batch
    first = present[0]
    fields = [_fields(sample) or {} for sample in present]
    # A container with no leaves has no column in the batch.
    children = {key: _restore(batch.get(str(key), {}), [field.get(key) for field in fields]) for key in fields[0]}
    batch = batch | {str(key): child for key, child in children.items()}
    if isinstance(first, tuple):
        return tuple.__new__(type(first), _without_masks(batch, map(str, children)))
    keys = {str(key): key for key in children}
    entries = {keys.get(name, name): value for name, value in batch.items()}
    return with_attributes(type(first), entries, None) if isinstance(first, Namespace) else entries


def _without_masks(batch: dict[str, Array], names: Iterable[str]) -> list[Array]:
    """Drops the masks of non-dict samples. Any other extra column was requested explicitly, so it is an error."""
    values = {name: batch.pop(name) for name in names}
    if left := batch.keys() - {f"{name}_mask" for name in values}:
        raise SheafValueError(f"'{min(left)}' needs a key of its own in the batch, so the samples must be dicts")
    return list(values.values())


def plain(value: Tree) -> tuple[object, bool]:
    """Converts a value that the native reader does not recognize. Also returns whether the result is an array."""
    if (fields := _fields(value)) is not None:
        return dict(fields), False
    if value is pandas_na():
        return None, False
    if isinstance(value, np.datetime64 | np.timedelta64) and np.isnat(value):
        # A NaT may have no unit. The core gives it the unit of the other samples.
        return value.astype(f"{value.dtype.kind}8[ns]"), True
    if is_array(value):
        return (value, True) if holds_numbers(value) else (value.tolist(), False)
    if isinstance(value, datetime.datetime) and value.tzinfo is not None:
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    if isinstance(value, datetime.date | datetime.timedelta):
        # pandas times have finer resolution than Python's.
        if hasattr(value, "to_numpy"):
            return value.to_numpy(), True
        return (np.timedelta64(value) if isinstance(value, datetime.timedelta) else np.datetime64(value)), True
    if hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
        return np.asarray(value), False
    if isinstance(value, numbers.Number) and not isinstance(value, complex):
        return float(value), False  # type: ignore[arg-type]
    if isinstance(value, bytearray):
        return bytes(value), False
    if isinstance(value, Sequence):
        return list(value), False
    raise SheafTypeError(
        f"expected an array, a number, a string, or a list, tuple or dict, found {type(value).__name__}"
    )


def pad_to_size(
    x: ArrayLike,
    size: int,
    axis: int = 0,
    is_right_pad: bool = True,
    *,
    to: Framework = "numpy",
    device: Device | None = None,
) -> Array:
    """Returns a copy of an array, zero-padded along `axis` to `size`. It never truncates, and keeps the dtype.

    Args:
        x: The array.
        size: The target size of the axis.
        axis: The axis to pad.
        is_right_pad: Whether to pad after the values (True) or before them (False).
        to: The framework of the returned arrays.
        device: The PyTorch or JAX device to put the arrays on.

    Examples:
        >>> sheaf.pad_to_size(np.array([1, 2]), 4, is_right_pad=False)
        array([0, 0, 1, 2])
    """
    size = _clamped(integer(size, "size"))
    axis = _clamped(integer(axis, "axis"))
    return _native.Arrays(str(to), device).pad_to_size(x, max(size, 0), axis, bool(is_right_pad))


def _clamped(number: int) -> int:
    """Clamps to 64 bits, so that the core can report what is wrong with the number."""
    return max(-(2**62), min(number, 2**62))


class _Default(str):
    """A default value that is distinguishable from the same value passed explicitly."""


_FLOAT32 = _Default("float32")


def stack(
    data: Iterable[object],
    dtype: DType | None = "float32",
    variable_length: bool = False,
    is_right_pad: bool = True,
    *,
    to: Framework = "numpy",
    device: Device | None = None,
) -> Batch:
    """Stacks arrays along a new first axis, without a mask.

    Lists and tuples are transposed into a list with one stacked entry per position. Any other values are returned
    unchanged.

    Args:
        data: The arrays.
        dtype: The dtype to cast to. Floats are cast to integers by rounding toward zero. None keeps the input dtype.
        variable_length: Zero-pads the first axis of each array to the longest, and to at least 1.
        is_right_pad: Whether to pad after the values (True) or before them (False).
        to: The framework of the returned arrays.
        device: The PyTorch or JAX device to put the arrays on.
    """
    return _native.Arrays(str(to), device).stack(_listed(data), False, dtype, bool(variable_length), bool(is_right_pad))


def is_stackable(value: object) -> bool:
    """Whether `stack` stacks values like this one, or returns them unchanged. Called by the native module."""
    return holds_numbers(value) and not isinstance(value, np.generic)


def batchify(
    data: Iterable[Mapping[Key, object]],
    dtype: DType | None = _FLOAT32,
    variable_length: bool = False,
    is_right_pad: bool = True,
    *,
    to: Framework = "numpy",
    device: Device | None = None,
) -> dict[Key, Batch]:
    """Applies `stack` to a list of dicts, for each key of the first dict. Other keys are ignored.

    Args:
        data: The dicts.
        dtype: The dtype to cast to. Floats are cast to integers by rounding toward zero. None keeps the input dtype.
            With the default, an integer that `float32` cannot represent exactly is an error.
        variable_length: Zero-pads the first axis of each array to the longest, and to at least 1.
        is_right_pad: Whether to pad after the values (True) or before them (False).
        to: The framework of the returned arrays.
        device: The PyTorch or JAX device to put the arrays on.

    Examples:
        >>> sheaf.batchify([{"x": np.array([1, 2])}, {"x": np.array([3])}], variable_length=True)["x"].tolist()
        [[1.0, 2.0], [3.0, 0.0]]
    """
    arrays = _native.Arrays(str(to), device)
    batch: dict[Key, Batch] = arrays.stack(
        _listed(data), True, ... if dtype is _FLOAT32 else dtype, bool(variable_length), bool(is_right_pad)
    )
    return batch
