"""Batches of samples that are already in memory."""

import datetime
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from sheaf import _native
from sheaf._arguments import holds_numbers, integer
from sheaf._dataset import Dataset
from sheaf._frameworks import _require, is_array
from sheaf.errors import SheafError, SheafKeyError, SheafTypeError, SheafValueError
from sheaf.tree import Namespace
from sheaf.tree._nodes import deeper, with_attributes

# The column that a sample makes if it has no keys of its own.
_LONE = "value"


def collate(samples: Any, *, spec: Any = None, pad: Any = None, cast: Any = None, to: str = "numpy") -> Any:
    """One padded batch of a list of nested samples, or of Arrow data.

    An array or a list is padded along its first axis and masked, unless `spec` fixes its shape. `spec` is a `Spec` by
    path, or a tree of specs like a sample. `pad`, `cast` and `to` are as for `Loader`. A tuple sample gives a tuple of
    batched items; only a dict has room for masks.
    """
    return Collate(spec=spec, pad=pad, cast=cast, to=to)(samples)


class Collate:
    """`collate` with its options set, for `collate_fn=`. It can be pickled."""

    def __init__(self, *, spec: Any = None, pad: Any = None, cast: Any = None, to: str = "numpy") -> None:
        self.__setstate__({"spec": spec, "pad": pad, "cast": cast, "to": to})

    def __getstate__(self) -> dict[str, Any]:
        return self._options

    def __setstate__(self, options: dict[str, Any]) -> None:
        self._options = options
        self._specs = {} if options["spec"] is None else dict(_specs_by_path(options["spec"], ()))
        self._core = _native.CoreCollate(self._specs, options["pad"], options["cast"], str(options["to"]))

    def __repr__(self) -> str:
        return f"Collate({', '.join(f'{name}={value!r}' for name, value in self._options.items())})"

    def __call__(self, samples: Any) -> Any:
        if hasattr(samples, "__arrow_c_stream__"):
            return self._core.table(Dataset(samples, spec=self._specs))
        if hasattr(samples, "__arrow_c_array__"):
            # An array of structs has no stream of its own.
            return self(_require("pyarrow", "collating an Arrow array").chunked_array([samples]))
        samples = _samples(samples)
        batch, are_plain_dicts = self._core.samples(samples)
        if are_plain_dicts or self._options["to"] == "arrow":
            return batch
        first = next((sample for sample in samples if sample is not None), None)
        return _restore(batch, samples) if _fields(first) is not None else _only(batch, [_LONE])[0]


def _samples(samples: Any) -> list[Any]:
    if isinstance(samples, str | bytes | Mapping) or not np.iterable(samples):
        raise SheafTypeError(f"expected a list of samples, found {type(samples).__name__}")
    if not (listed := list(samples)):
        raise SheafValueError("expected at least one sample, found none")
    return listed


def _fields(node: Any) -> Mapping[Any, Any] | None:
    """The children of a container whose parts are batched one by one."""
    if isinstance(node, tuple):
        return dict(zip(getattr(node, "_fields", range(len(node))), node, strict=True))
    return vars(node) if isinstance(node, Namespace) else node if isinstance(node, Mapping) else None


def _specs_by_path(specs: Any, path: tuple[str, ...]) -> Iterator[tuple[Any, Any]]:
    if (fields := _fields(specs)) is None:
        yield path if len(path) > 1 else path[0] if path else _LONE, specs
        return
    deeper(len(path))
    for key, child in fields.items():
        yield from _specs_by_path(child, (*path, *map(str, key if isinstance(key, tuple) else [key])))


def _restore(batch: Any, samples: list[Any]) -> Any:
    """Gives a batch of plain dicts the containers and the keys that its samples had."""
    present = [sample for sample in samples if sample is not None]
    if not isinstance(batch, dict) or not present or _fields(present[0]) is None:
        return batch
    first, fields = present[0], [_fields(sample) or {} for sample in present]
    # A container with no leaves makes no column.
    children = {key: _restore(batch.get(str(key), {}), [own.get(key) for own in fields]) for key in fields[0]}
    batch = batch | {str(key): child for key, child in children.items()}
    if isinstance(first, tuple):
        return tuple.__new__(type(first), _only(batch, map(str, children)))
    keys = {str(key): key for key in children}
    entries = {keys.get(name, name): value for name, value in batch.items()}
    return with_attributes(type(first), entries, None) if isinstance(first, Namespace) else entries


def _only(batch: dict[str, Any], names: Iterable[str]) -> list[Any]:
    """The values of samples that have no keys to put masks under. Anything else that is left was asked for."""
    values = {name: batch.pop(name) for name in names}
    if left := batch.keys() - {f"{name}_mask" for name in values}:
        raise SheafValueError(f"only samples that are dicts have room for '{min(left)}' in their batch")
    return list(values.values())


def plain(value: Any) -> tuple[Any, bool]:
    """What the native reader takes in place of a value that it does not know, and whether that is an array."""
    if (fields := _fields(value)) is not None:
        return dict(fields), False
    if is_array(value):
        return (value, True) if holds_numbers(value) else (value.tolist(), False)
    if isinstance(value, datetime.datetime) and value.tzinfo is not None:
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    if isinstance(value, datetime.date | datetime.timedelta):
        # The times of pandas have finer units than Python's.
        convert = np.timedelta64 if isinstance(value, datetime.timedelta) else np.datetime64
        return value.to_numpy() if hasattr(value, "to_numpy") else convert(value), True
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
    x: Any, size: int, axis: int = 0, is_right_pad: bool = True, *, to: str = "numpy", device: Any = None
) -> Any:
    """A copy of an array with zeros added until `axis` has `size`. It never cuts, and keeps the dtype."""
    size, axis = (max(-(2**62), min(integer(value, name), 2**62)) for value, name in [(size, "size"), (axis, "axis")])
    return _native.Arrays(str(to), device).pad_to_size(x, max(size, 0), axis, bool(is_right_pad))


def stack(
    data: Iterable[Any],
    dtype: Any = "float32",
    variable_length: bool = False,
    is_right_pad: bool = True,
    *,
    to: str = "numpy",
    device: Any = None,
) -> Any:
    """Joins arrays on a new first axis and casts them, floats to integers toward zero.

    With `variable_length`, their first axes are padded to the longest, and to at least 1. Lists and tuples are
    transposed into a list with one stacked entry for each position. Anything else is handed back as it is.
    """
    options = (dtype, bool(variable_length), bool(is_right_pad))
    return _stack(_samples(data), _native.Arrays(str(to), device), options, 0)


def _stack(items: Sequence[Any], arrays: _native.Arrays, options: tuple[Any, bool, bool], depth: int) -> Any:
    first = items[0]
    if holds_numbers(first) and not isinstance(first, np.generic):
        return arrays.stack(items, *options)
    if not isinstance(first, list | tuple):
        return items
    for row, item in enumerate(items):
        if not isinstance(item, list | tuple) or len(item) != len(first):
            found = len(item) if isinstance(item, list | tuple) else type(item).__name__
            raise SheafValueError(f"row {row}: expected a list or tuple of {len(first)} items, found {found}")
    return [_stack(position, arrays, options, deeper(depth)) for position in zip(*items, strict=True)]


def batchify(
    data: Iterable[Mapping[Any, Any]],
    dtype: Any = "float32",
    variable_length: bool = False,
    is_right_pad: bool = True,
    *,
    to: str = "numpy",
    device: Any = None,
) -> dict[Any, Any]:
    """Applies `stack` to a list of dicts, key by key, with the keys of the first. Further keys are ignored."""
    samples, arrays = _samples(data), _native.Arrays(str(to), device)
    for row, sample in enumerate(samples):
        if not isinstance(sample, Mapping):
            raise SheafTypeError(f"row {row}: expected a dict, found {type(sample).__name__}")
        if missing := [key for key in samples[0] if key not in sample]:
            raise SheafKeyError(f"row {row}: expected the key {missing[0]!r}, which the first sample has")
    options, batch = (dtype, bool(variable_length), bool(is_right_pad)), {}
    for key in samples[0]:
        try:
            batch[key] = _stack([sample[key] for sample in samples], arrays, options, 0)
        except SheafError as error:
            raise type(error)(f"column {key!r}, {error}") from None
    return batch
