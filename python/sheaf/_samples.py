"""Batches of samples that are already in memory."""

import datetime
import functools
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from sheaf import _native, _reprs
from sheaf._arguments import integer, is_arrow_stream
from sheaf._dataset import Dataset
from sheaf._frameworks import holds_numbers, is_array, require
from sheaf._options import Pads
from sheaf._types import Array, ArrowArray, ArrowStream, Batch, Casts, ColumnPath, Device, DType, Framework, Tree
from sheaf.errors import SheafTypeError, SheafValueError
from sheaf.tree import Namespace
from sheaf.tree._nodes import deeper, with_attributes

# The column that a sample makes if it has no keys of its own.
_LONE = "value"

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
    """One padded batch of samples that are in memory, like those that a `Loader` makes.

    An array or a list is padded along its first axis and masked, unless `spec` fixes its shape. A tuple sample gives a
    tuple of batched items; only a dict has room for masks.

    Args:
        samples: A list of nested samples, or Arrow data.
        spec: A `Spec` by path, or a tree of specs like a sample. Values are cast to it and checked against it.
        pad: One `Pad` for all lists, or a dict of them by path, with `"*"` for the rest.
        cast: Dtypes by path or by the dtype that a column has.
        to: The framework whose arrays the batch holds.

    Examples:
        >>> batch = sheaf.collate([{"ids": [5, 6, 7]}, {"ids": [8]}])
        >>> batch["ids"].tolist(), batch["ids_mask"].tolist()
        ([[5, 6, 7], [8, 0, 0]], [[True, True, True], [True, False, False]])
    """
    if spec is None and pad is None and cast is None and to in ("numpy", "torch"):
        return _with_no_options(to)(samples)
    return Collate(spec=spec, pad=pad, cast=cast, to=to)(samples)


class Collate:
    """`collate` with its options set, for `collate_fn=`. It can be pickled.

    Args:
        spec: A `Spec` by path, or a tree of specs like a sample. Values are cast to it and checked against it.
        pad: One `Pad` for all lists, or a dict of them by path, with `"*"` for the rest.
        cast: Dtypes by path or by the dtype that a column has.
        to: The framework whose arrays the batch holds.
    """

    def __init__(
        self, *, spec: object = None, pad: Pads | None = None, cast: Casts | None = None, to: Framework = "numpy"
    ) -> None:
        self.__setstate__({"spec": spec, "pad": pad, "cast": cast, "to": to})

    def __getstate__(self) -> dict[str, Any]:
        return self._options

    def __setstate__(self, options: dict[str, Any]) -> None:
        self._options = options
        self._specs = {} if options["spec"] is None else dict(_specs_by_path(options["spec"], ()))
        self._core = _native.CoreCollate(self._specs, options["pad"], options["cast"], str(options["to"]))

    def __repr__(self) -> str:
        return _reprs.call("Collate", options=self._options, defaults=Collate.__init__.__kwdefaults__ or {})

    def __call__(self, samples: Samples) -> Batch:
        """What `collate` gives for these samples."""
        if is_arrow_stream(samples):
            return self._core.table(Dataset(samples, spec=self._specs))
        if hasattr(samples, "__arrow_c_array__"):
            # An array of structs has no stream of its own.
            return self(require("pyarrow", "collating an Arrow array").chunked_array([samples]))
        listed = _listed(samples)
        batch, are_plain_dicts = self._core.samples(listed)
        if are_plain_dicts or self._options["to"] == "arrow":
            return batch
        first = next((sample for sample in listed if sample is not None), None)
        if _fields(first) is None:
            return _without_masks(batch, [_LONE])[0]
        return _restore(batch, listed)


@functools.cache
def _with_no_options(to: Framework) -> Collate:
    return Collate(to=to)


def _listed(samples: Any) -> list[Any]:
    if type(samples) is list and samples:
        return samples.copy()
    if isinstance(samples, str | bytes | Mapping) or not np.iterable(samples):
        raise SheafTypeError(f"expected a list of samples, found {type(samples).__name__}")
    if not (listed := list(samples)):
        raise SheafValueError("expected at least one sample, found none")
    return listed


def _fields(node: object) -> Mapping[Any, Any] | None:
    """The children of a container whose parts are batched one by one."""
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
        yield _LONE, specs
    elif len(path) == 1:
        yield path[0], specs  # As text it may have dots, and so reach a nested column.
    else:
        yield path, specs


def _restore(batch: Batch, samples: list[object]) -> Batch:
    """Gives a batch of plain dicts the containers and the keys that its samples had."""
    present = [sample for sample in samples if sample is not None]
    if not isinstance(batch, dict) or not present or _fields(present[0]) is None:
        return batch
    first = present[0]
    fields = [_fields(sample) or {} for sample in present]
    # A container with no leaves makes no column.
    children = {key: _restore(batch.get(str(key), {}), [own.get(key) for own in fields]) for key in fields[0]}
    batch = batch | {str(key): child for key, child in children.items()}
    if isinstance(first, tuple):
        return tuple.__new__(type(first), _without_masks(batch, map(str, children)))
    keys = {str(key): key for key in children}
    entries = {keys.get(name, name): value for name, value in batch.items()}
    return with_attributes(type(first), entries, None) if isinstance(first, Namespace) else entries


def _without_masks(batch: dict[str, Array], names: Iterable[str]) -> list[Array]:
    """The values of samples that have no keys to put masks under. Anything else that is left was asked for."""
    values = {name: batch.pop(name) for name in names}
    if left := batch.keys() - {f"{name}_mask" for name in values}:
        raise SheafValueError(f"only samples that are dicts have room for '{min(left)}' in their batch")
    return list(values.values())


def plain(value: Any) -> tuple[object, bool]:
    """What the native reader takes in place of a value that it does not know, and whether that is an array."""
    if (fields := _fields(value)) is not None:
        return dict(fields), False
    if is_array(value):
        return (value, True) if holds_numbers(value) else (value.tolist(), False)
    if isinstance(value, datetime.datetime) and value.tzinfo is not None:
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    if isinstance(value, datetime.date | datetime.timedelta):
        # The times of pandas have finer units than Python's.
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
    """A copy of an array with zeros added until `axis` has `size`. It never cuts, and keeps the dtype.

    Args:
        x: The array.
        size: The size that the axis should have.
        axis: The axis to pad.
        is_right_pad: Whether the zeros come after the values, or before them.
        to: The framework whose arrays it gives.
        device: The device of PyTorch or JAX that they go to.

    Examples:
        >>> sheaf.pad_to_size(np.array([1, 2]), 4, is_right_pad=False)
        array([0, 0, 1, 2])
    """
    size, axis = _clamped(integer(size, "size")), _clamped(integer(axis, "axis"))
    return _native.Arrays(str(to), device).pad_to_size(x, max(size, 0), axis, bool(is_right_pad))


def _clamped(number: int) -> int:
    """One that fits 64 bits, so that the core can say what is wrong with it."""
    return max(-(2**62), min(number, 2**62))


class _Default(str):
    """A default that can be told from the same value given by a caller."""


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
    """Joins arrays on a new first axis, with no mask.

    Lists and tuples are transposed into a list with one stacked entry for each position. Anything else is handed back
    as it is.

    Args:
        data: The arrays.
        dtype: What arrays are cast to, floats to integers toward zero. None keeps their own.
        variable_length: Pads their first axes with zeros to the longest, and to at least 1.
        is_right_pad: Whether the zeros come after the values, or before them.
        to: The framework whose arrays it gives.
        device: The device of PyTorch or JAX that they go to.
    """
    return _native.Arrays(str(to), device).stack(_listed(data), False, dtype, bool(variable_length), bool(is_right_pad))


def is_stackable(value: object) -> bool:
    """Whether `stack` joins values like this one, or hands them back. The native module asks."""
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
    """Applies `stack` to a list of dicts, key by key, with the keys of the first. Further keys are ignored.

    Args:
        data: The dicts.
        dtype: What arrays are cast to, floats to integers toward zero. None keeps their own. Unless it is given, an
            integer that `float32` would round is an error.
        variable_length: Pads their first axes with zeros to the longest, and to at least 1.
        is_right_pad: Whether the zeros come after the values, or before them.
        to: The framework whose arrays it gives.
        device: The device of PyTorch or JAX that they go to.

    Examples:
        >>> sheaf.batchify([{"x": np.array([1, 2])}, {"x": np.array([3])}], variable_length=True)["x"].tolist()
        [[1.0, 2.0], [3.0, 0.0]]
    """
    arrays = _native.Arrays(str(to), device)
    batch: dict[Key, Batch] = arrays.stack(
        _listed(data), True, ... if dtype is _FLOAT32 else dtype, bool(variable_length), bool(is_right_pad)
    )
    return batch
